//! A scaling report: how the total grows with the number of bays, and where the host becomes the
//! limit.

use indexmap::IndexMap;
use serde_json::{Value, json};
use ssdrig_model::note::Validity;
use ssdrig_model::plan::{Metric, Place, Point, Report};
use ssdrig_model::results::{Doubts, Rates, Results, Row, Total};

use super::{Exhibit, first_charts};
use crate::chart::{self, Axis, Chart, Lines, Look, MAX_SERIES, Plot};
use crate::footnotes::Footnotes;
use crate::run::json::{self, point};
use crate::words::{self, figure, percent};

/// Below this efficiency, the drives are being held back.
const EFFICIENT: f64 = 0.9;

/// A bay that keeps this share of its rate was not slowed by another.
const UNDISTURBED: f64 = 0.95;

/// One step at one point, with more and more bays.
#[derive(Debug)]
struct Curve<'a> {
    step: &'a str,
    /// Without its `bays`.
    point: Point,
    place: &'a Place,
    simulated: bool,
    /// Fewest bays first. A count whose total cannot be trusted has none.
    levels: Vec<Level<'a>>,
    /// How many counts of bays were tried, and the rows of them all.
    counts: usize,
    rows: Vec<&'a Row<'a>>,
}

#[derive(Debug)]
struct Level<'a> {
    rows: Vec<&'a Row<'a>>,
    /// Whether all its drives are of one model.
    is_uniform: bool,
    bays: usize,
    /// While all of them were working.
    mb_per_s: f64,
    sum_mb_per_s: f64,
    /// Each bay's own average. The members of a volume have none.
    each_mb_per_s: Vec<f64>,
    /// The total, against this many times a bay's rate at the first level.
    efficiency: f64,
}

pub(super) fn exhibit(report: &Report, results: &Results, footnotes: &mut Footnotes) -> Exhibit {
    let mut exhibit = Exhibit::new(&[
        "step",
        ">bays",
        ">total",
        ">sum",
        ">efficiency",
        ">fairness",
        "each bay",
        "notes",
    ]);
    for curve in curves(report, results) {
        let mut label = curve.label();
        exhibit.rows.extend(
            curve
                .levels
                .iter()
                .map(|level| level.cells(std::mem::take(&mut label), &curve.levels[0], footnotes)),
        );
        exhibit.remarks.extend(
            curve.left_out().map(|sentence| format!("For `{}`, {sentence}", curve.label())),
        );
        let fields = json!({
            "step": curve.step,
            "point": point(&curve.point),
            "repeat": curve.place.repeat.unwrap_or(1),
            "round": curve.place.round,
            "stream": curve.place.stream,
            "simulated": curve.simulated,
            "levels": curve.levels.iter().map(Level::json).collect::<Value>(),
            "limited_from_bays": curve.host_limit().map(|level| level.bays),
        });
        let doubts = Doubts::of(curve.rows.iter().copied());
        exhibit.add_line(curve.label(), curve.finding(), &doubts, fields, footnotes);
    }
    exhibit
}

pub(super) fn charts(report: &Report, results: &Results) -> Vec<Chart> {
    let chart = |curve: &Curve| {
        let [first, .., last] = &curve.levels[..] else { return None };
        let line = |name: &str, look, rate: &dyn Fn(&Level) -> Option<f64>| {
            chart::Curve::with_gaps(
                name,
                look,
                curve.levels.iter().map(|it| (it.bays as f64, rate(it))),
            )
        };
        let mut lines = vec![line("total", Look::Marked, &|it| Some(it.mb_per_s))];
        let bays = 0..last.each_mb_per_s.len().min(MAX_SERIES - 1);
        let the_rest = "The table has each bay's average.";
        let bays_left_out =
            chart::left_out(bays.len(), last.each_mb_per_s.len(), "bays' own lines", the_rest);
        lines.extend(bays.map(|bay| {
            line(&format!("bay {}", bay + 1), Look::Marked, &|it| {
                it.each_mb_per_s.get(bay).copied()
            })
        }));
        lines.push(line("ideal", Look::Guide, &|it| Some(it.mb_per_s / it.efficiency)));
        let plot = Plot::Lines(Lines::new(
            Axis::counting("bays at work", first.bays as f64, last.bays as f64),
            "MB/s",
            lines,
        ));
        let title = format!("{}: {}", super::title(report), curve.label());
        let caption = "The total is over the time in which all were working, and each bay has its \
                       own average.";
        let chart = Chart::of(title, curve.rows.iter().copied(), plot);
        Some(chart.saying(bays_left_out).saying(curve.left_out()).saying(Some(caption)))
    };
    first_charts(curves(report, results).iter().filter_map(chart))
}

fn curves<'a>(report: &Report, results: &'a Results) -> Vec<Curve<'a>> {
    let mut curves = IndexMap::new();
    for total in results.totals.iter().filter(|total| report.steps.contains(&total.step.name)) {
        let step = total.step.name.as_str();
        let point = total.step.point.without("bays");
        let simulated = total.is_simulated();
        let place = &total.step.place;
        let key = (step, point.to_string(), place.to_string(), &place.stream, simulated);
        let curve = curves.entry(key).or_insert(Curve {
            step,
            point,
            place,
            simulated,
            levels: Vec::new(),
            counts: 0,
            rows: Vec::new(),
        });
        curve.counts += 1;
        curve.rows.extend(total.rows.iter().map(|index| &results.rows[*index]));
        curve.levels.extend(Level::of(total, results));
    }
    for Curve { levels, .. } in curves.values_mut() {
        levels.sort_by_key(|level| level.bays);
        let one_bay = levels.first().map_or(0.0, |first| first.mb_per_s / first.bays as f64);
        levels
            .iter_mut()
            .for_each(|level| level.efficiency = level.mb_per_s / (one_bay * level.bays as f64));
    }
    curves.into_values().collect()
}

impl<'a> Level<'a> {
    fn of(total: &Total, results: &'a Results) -> Option<Self> {
        let directions = || total.read.iter().chain(&total.write);
        let mb_per_s = directions().map(|rates| rates.mb_per_s).sum::<Option<f64>>();
        let is_volume = results.run.header.target.stripe_bytes.is_some();
        let rows = total.rows.iter().map(|index| &results.rows[*index]);
        Some(Self {
            rows: rows.clone().collect(),
            is_uniform: total.drives.iter().all(|it| it.model == total.drives[0].model),
            bays: total.drives.len(),
            mb_per_s: mb_per_s.filter(|rate| *rate > 0.0 && total.validity != Validity::Invalid)?,
            sum_mb_per_s: directions().map(|Rates { sum_mb_per_s, .. }| sum_mb_per_s).sum(),
            each_mb_per_s: rows
                .filter(|_| !is_volume)
                .filter_map(|row| Metric::MbPerS.of(row.measurement?))
                .collect(),
            efficiency: 1.0,
        })
    }

    /// Its efficiency rests on the curve's `first` level too.
    fn cells(&self, label: String, first: &Self, footnotes: &mut Footnotes) -> Vec<String> {
        let each: Vec<_> = self.each_mb_per_s.iter().map(|rate| format!("{rate:.0}")).collect();
        let fairness = self.fairness().map(percent).unwrap_or_default();
        vec![
            label,
            self.bays.to_string(),
            figure(self.mb_per_s),
            figure(self.sum_mb_per_s),
            percent(self.efficiency),
            fairness,
            each.join(" "),
            footnotes.mark(&Doubts::of(first.rows.iter().chain(&self.rows).copied())),
        ]
    }

    fn json(&self) -> Value {
        json!({
            "bays": self.bays,
            "mb_per_s": self.mb_per_s,
            "sum_mb_per_s": self.sum_mb_per_s,
            "each_mb_per_s": self.each_mb_per_s,
            "efficiency": self.efficiency,
            "fairness": self.fairness(),
            "notes": json::doubts(&Doubts::of(self.rows.iter().copied())),
        })
    }

    /// The slowest bay's average as a share of the fastest's.
    fn fairness(&self) -> Option<f64> {
        let each = || self.each_mb_per_s.iter().copied();
        Some(each().reduce(f64::min)? / each().reduce(f64::max)?)
    }
}

impl Curve<'_> {
    fn label(&self) -> String {
        let simulated = if self.simulated { " (simulated)" } else { "" };
        let title = words::joined([
            self.step,
            self.place.stream.as_deref().unwrap_or_default(),
            &self.point.to_string(),
        ]);
        format!("{title}{}{simulated}", self.place)
    }

    fn left_out(&self) -> Option<String> {
        let why =
            "A total is shown only if it can be trusted, and the drives' own rows say why not.";
        chart::left_out(self.levels.len(), self.counts, "counts of bays", why)
    }

    /// The first level that falls short, and the one before it.
    fn shortfall(&self) -> Option<&[Level<'_>; 2]> {
        self.levels.array_windows().find(|[_, level]| level.efficiency < EFFICIENT)
    }

    /// The first level at which the host is seen to be the limit: the bays that were working already
    /// slowed down. A volume does not show that.
    fn host_limit(&self) -> Option<&Level<'_>> {
        let [before, level] = self.shortfall()?;
        let mut pairs = before.each_mb_per_s.iter().zip(&level.each_mb_per_s);
        pairs.any(|(then, now)| *now < then * UNDISTURBED).then_some(level)
    }

    fn finding(&self) -> Option<String> {
        let [first, .., last] = &self.levels[..] else { return None };
        let reach = |it: &Level| {
            let (rate, times) = (figure(it.mb_per_s), it.mb_per_s / first.mb_per_s);
            format!("{} bays: {rate} MB/s, {times:.2} times the rate with {}", it.bays, first.bays)
        };
        let finding = match (self.host_limit(), self.shortfall()) {
            (Some(level), _) => format!("The host is the limit from {}.", reach(level)),
            (None, Some([_, level])) if level.each_mb_per_s.is_empty() => format!(
                "It falls short from {}. The limit is the host, a slow member, or too little I/O in \
                 flight to reach every member.",
                reach(level)
            ),
            (None, Some([_, level])) => format!(
                "It falls short from {}. The other bays kept their speed, so the added drive may be slow.",
                reach(level)
            ),
            (None, None) => format!("It scales to all {}.", reach(last)),
        };
        Some(
            finding
                + if last.is_uniform {
                    ""
                } else {
                    " The drives are not all alike, so efficiency and fairness mean little."
                },
        )
    }
}
