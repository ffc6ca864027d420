//! A `scaling` report, which shows how the total throughput grows with the number of bays, and
//! where the host becomes the limit.
//!
//! A *bay* is one drive's position in a run, so the number of bays is the number of drives that
//! work at once. A *level* is the result with one number of bays. A *volume* is several drives that
//! are striped as RAID-0, and those drives are its *members*.

use indexmap::IndexMap;
use serde_json::{Value, json};
use ssdrig_model::doubt::Doubts;
use ssdrig_model::metric::Metric;
use ssdrig_model::note::Validity;
use ssdrig_model::plan::{BAYS_KEY, Report, StepOutline};
use ssdrig_model::results::{DirectionTotal, GroupTotal, Results, Row};
use ssdrig_model::text::counted;

use super::{ReportLine, ReportTable};
use crate::chart::{
    Axis, Chart, Colour, Curve, CurveStyle, LinePlot, MAX_CURVES, Plot, left_out_sentence,
};
use crate::display;
use crate::footnotes::Footnotes;
use crate::json;
use crate::step::{self, PointKey};
use crate::table::{Column, Table};

/// If the efficiency is below this, something is holding the drives back.
const MIN_EFFICIENCY: f64 = 0.9;

/// When more bays join, a bay counts as slowed down if it keeps less than this share of its rate.
const UNDISTURBED_SHARE: f64 = 0.95;

/// One step, run with more and more bays while its other settings stay the same.
#[derive(Debug)]
struct BaySweep<'a> {
    /// The step, with `bays` removed from its matrix point.
    step: StepOutline,
    is_simulated: bool,
    /// The levels whose totals can be trusted, with the fewest bays first.
    levels: Vec<Level<'a>>,
    /// The number of levels that were tried, including those whose totals cannot be trusted.
    levels_tried: usize,
    /// The rows of results of every level that was tried.
    rows: Vec<&'a Row<'a>>,
}

/// What was measured with one number of bays.
#[derive(Debug)]
struct Level<'a> {
    bays: usize,
    rows: Vec<&'a Row<'a>>,
    /// Whether all the level's drives are the same product.
    is_one_drive_model: bool,
    /// The combined rate over the time in which all the bays were working.
    total_mb_per_s: f64,
    /// The sum of the bays' own averages.
    sum_mb_per_s: f64,
    /// Each bay's own average. The list is empty for a volume, whose members have no averages of
    /// their own.
    each_mb_per_s: Vec<f64>,
    /// The total as a share of the ideal, which is `bays` times the rate per bay of the first
    /// level.
    efficiency: f64,
}

/// The first level of a sweep whose efficiency is too low, and the level before it.
struct Shortfall<'a> {
    previous: &'a Level<'a>,
    level: &'a Level<'a>,
}

pub(super) fn table(report: &Report, results: &Results, footnotes: &mut Footnotes) -> ReportTable {
    let table = Table::new([
        Column::text("step"),
        Column::figures("bays"),
        Column::figures("total"),
        Column::figures("sum"),
        Column::figures("efficiency"),
        Column::figures("fairness"),
        Column::text("each bay"),
        Column::text("notes"),
    ]);
    let mut report_table = ReportTable { table, ..ReportTable::default() };

    for sweep in sweeps(report, results) {
        for (index, level) in sweep.levels.iter().enumerate() {
            let label = if index == 0 { sweep.label() } else { String::new() };
            report_table.table.add_row(level.cells(label, &sweep.levels[0], footnotes));
        }
        if let Some(sentence) = sweep.levels_left_out() {
            report_table.remarks.push(format!("For `{}`, {sentence}", sweep.label()));
        }
        let line = ReportLine {
            subject: sweep.label(),
            finding: sweep.finding(),
            doubts: Doubts::from_rows(sweep.rows.iter().copied()),
            json: sweep.json(),
        };
        report_table.add_line(line, footnotes);
    }
    report_table
}

pub(super) fn charts(report: &Report, results: &Results) -> Vec<Chart> {
    sweeps(report, results).iter().filter_map(|sweep| sweep.chart(report)).collect()
}

/// Groups the totals of the report's steps into sweeps. The totals of one sweep differ only in
/// their number of bays.
fn sweeps<'a>(report: &Report, results: &'a Results) -> Vec<BaySweep<'a>> {
    let mut sweeps = IndexMap::new();
    for total in results.totals.iter().filter(|total| report.steps.contains(&total.step.name)) {
        let step = total.step;
        let point = step.point.without(BAYS_KEY);
        let is_simulated = total.is_simulated();
        let position = (step.position.round, step.position.repeat, &step.position.stream);
        let key = (&step.name, PointKey::new(&point), position, is_simulated);
        let sweep = sweeps.entry(key).or_insert_with(|| BaySweep {
            step: StepOutline { point, ..step.clone() },
            is_simulated,
            levels: Vec::new(),
            levels_tried: 0,
            rows: Vec::new(),
        });

        sweep.levels_tried += 1;
        sweep.rows.extend(total.row_indices.iter().map(|index| &results.rows[*index]));
        if let Some(level) = Level::new(total, results) {
            sweep.levels.push(level);
        }
    }

    for sweep in sweeps.values_mut() {
        sweep.sort_levels_and_set_efficiencies();
    }
    sweeps.into_values().collect()
}

impl<'a> Level<'a> {
    /// Returns the level for `total`, or `None` if the total cannot be trusted. The efficiency is
    /// set later, once the sweep's first level is known.
    fn new(total: &GroupTotal, results: &'a Results) -> Option<Self> {
        let directions: Vec<&DirectionTotal> =
            [&total.read, &total.write].into_iter().flatten().collect();
        let total_mb_per_s: f64 =
            directions.iter().map(|rates| rates.mb_per_s).sum::<Option<_>>()?;
        let can_be_trusted = total_mb_per_s > 0.0 && total.validity != Validity::Invalid;
        if !can_be_trusted {
            return None;
        }

        let rows: Vec<&Row> = total.row_indices.iter().map(|index| &results.rows[*index]).collect();
        let is_volume = results.run.header.target.stripe_bytes.is_some();
        let each_mb_per_s = if is_volume {
            Vec::new()
        } else {
            rows.iter().filter_map(|row| Metric::MB_PER_S.value_from(row.measurement?)).collect()
        };
        Some(Self {
            bays: total.drives.len(),
            rows,
            is_one_drive_model: total
                .drives
                .iter()
                .all(|drive| drive.model == total.drives[0].model),
            total_mb_per_s,
            sum_mb_per_s: directions.iter().map(|rates| rates.sum_mb_per_s).sum(),
            each_mb_per_s,
            efficiency: 1.0,
        })
    }

    /// Returns the slowest bay's average as a share of the fastest bay's.
    fn fairness(&self) -> Option<f64> {
        let slowest = self.each_mb_per_s.iter().copied().reduce(f64::min)?;
        let fastest = self.each_mb_per_s.iter().copied().reduce(f64::max)?;
        Some(slowest / fastest)
    }

    fn cells(&self, label: String, first_level: &Self, footnotes: &mut Footnotes) -> [String; 8] {
        let each: Vec<String> =
            self.each_mb_per_s.iter().map(|rate| format!("{rate:.0}")).collect();
        // The efficiency depends on the first level too, so the table's row also gets the first
        // level's notes (the warnings on its figures).
        let doubts = Doubts::from_rows(first_level.rows.iter().chain(&self.rows).copied());
        [
            label,
            self.bays.to_string(),
            display::figure(self.total_mb_per_s),
            display::figure(self.sum_mb_per_s),
            display::percent(self.efficiency),
            self.fairness().map(display::percent).unwrap_or_default(),
            each.join(" "),
            footnotes.mark(&doubts),
        ]
    }

    fn json(&self) -> Value {
        json!({
            "bays": self.bays,
            "mb_per_s": self.total_mb_per_s,
            "sum_mb_per_s": self.sum_mb_per_s,
            "each_mb_per_s": self.each_mb_per_s,
            "efficiency": self.efficiency,
            "fairness": self.fairness(),
            "notes": json::doubts(&Doubts::from_rows(self.rows.iter().copied())),
        })
    }

    /// Returns a phrase such as "3 bays: the total is 600.0 MB/s, or 2.10 times the rate of 1 bay".
    fn describe(&self, first_level: &Self) -> String {
        format!(
            "{} bays: the total is {} MB/s, or {:.2} times the rate of {}",
            self.bays,
            display::figure(self.total_mb_per_s),
            self.total_mb_per_s / first_level.total_mb_per_s,
            counted(first_level.bays, "bay")
        )
    }
}

impl Shortfall<'_> {
    /// Whether a bay that was already working slowed down, which shows that the host is the limit.
    /// A volume never shows that, because its members have no rates of their own.
    fn is_limited_by_host(&self) -> bool {
        let mut rates = self.previous.each_mb_per_s.iter().zip(&self.level.each_mb_per_s);
        rates.any(|(before, after)| *after < before * UNDISTURBED_SHARE)
    }
}

impl BaySweep<'_> {
    fn sort_levels_and_set_efficiencies(&mut self) {
        self.levels.sort_by_key(|level| level.bays);
        let Some(first) = self.levels.first() else { return };
        let mb_per_s_per_bay = first.total_mb_per_s / first.bays as f64;
        for level in &mut self.levels {
            level.efficiency = level.total_mb_per_s / (mb_per_s_per_bay * level.bays as f64);
        }
    }

    /// Returns the name of the sweep in the table and in its finding.
    fn label(&self) -> String {
        let StepOutline { name, position, point, .. } = &self.step;
        let stream = position.stream.as_deref().unwrap_or_default();
        let label =
            format!("{}{position}", display::join_non_empty([name, stream, &point.to_string()]));
        if self.is_simulated { display::mark_simulated(&label) } else { label }
    }

    /// Returns a sentence about the levels whose totals cannot be trusted, if there are any.
    fn levels_left_out(&self) -> Option<String> {
        let explanation =
            "Their totals cannot be trusted, and the notes on the drives' own rows say why.";
        left_out_sentence(self.levels.len(), self.levels_tried, "bay counts", explanation)
    }

    fn shortfall(&self) -> Option<Shortfall<'_>> {
        let [previous, level] =
            self.levels.array_windows().find(|[_, level]| level.efficiency < MIN_EFFICIENCY)?;
        Some(Shortfall { previous, level })
    }

    /// Says how far the throughput scales. Returns `None` if there are fewer than two levels.
    fn finding(&self) -> Option<String> {
        let [first, .., last] = &self.levels[..] else { return None };

        let mut finding = match self.shortfall() {
            None => format!("Throughput scales to all {}.", last.describe(first)),
            Some(shortfall) if shortfall.is_limited_by_host() => {
                format!(
                    "The host limits the throughput, starting at {}.",
                    shortfall.level.describe(first)
                )
            }
            Some(Shortfall { level, .. }) => {
                let is_volume = level.each_mb_per_s.is_empty();
                let cause = if is_volume {
                    "The limit is the host, a slow member, or too little I/O in flight to reach \
                     every member."
                } else {
                    "The other bays kept their speed, so the added drive may be slow."
                };
                format!("Throughput falls short of ideal from {}. {cause}", level.describe(first))
            }
        };
        if !last.is_one_drive_model {
            finding +=
                " The drives are of different models, so efficiency and fairness mean little.";
        }
        Some(finding)
    }

    fn json(&self) -> Value {
        let host_limit = self.shortfall().filter(Shortfall::is_limited_by_host);
        json!({
            "step": self.step.name,
            "point": json::point(&self.step.point),
            "repeat": self.step.position.repeat.unwrap_or(1),
            "round": self.step.position.round,
            "stream": self.step.position.stream,
            "simulated": self.is_simulated,
            "levels": self.levels.iter().map(Level::json).collect::<Value>(),
            "limited_from_bays": host_limit.map(|shortfall| shortfall.level.bays),
        })
    }

    /// Returns a chart of the total, each bay's rate and the ideal, against the number of bays.
    /// Returns `None` if there are fewer than two levels.
    fn chart(&self, report: &Report) -> Option<Chart> {
        let [first, .., last] = &self.levels[..] else { return None };

        let mut curves = vec![
            self.curve("total", CurveStyle::LineWithDots, |level| Some(level.total_mb_per_s))
                .drawn_with(Colour::Ink.into()),
        ];
        // The total's curve takes one of the chart's colours, which leaves one fewer for the bays.
        let charted_bays = last.each_mb_per_s.len().min(MAX_CURVES - 1);
        for bay in 0..charted_bays {
            let rate = |level: &Level| level.each_mb_per_s.get(bay).copied();
            let curve = self.curve(&format!("bay {}", bay + 1), CurveStyle::LineWithDots, rate);
            curves.push(match last.rows.get(bay).and_then(|row| row.drive) {
                Some(drive) => curve.standing_for(drive),
                None => curve,
            });
        }
        let ideal_rate = |level: &Level| Some(level.total_mb_per_s / level.efficiency);
        curves.push(self.curve("ideal", CurveStyle::Reference, ideal_rate));

        let x_axis = Axis::whole_numbers("bays at work", first.bays as f64, last.bays as f64);
        let plot = Plot::Lines(LinePlot::new(x_axis, "MB/s", curves));
        let title = format!(
            "{}: {}{}",
            super::title(report),
            step::title(&[&self.step]),
            step::describe_round_and_repeat(&self.step.position)
        );

        let explanation = "The table has each bay's average.";
        let bays_left_out = left_out_sentence(
            charted_bays,
            last.each_mb_per_s.len(),
            "lines for single bays",
            explanation,
        );
        let mut chart = Chart::from_rows(title, &self.rows, plot)
            .with_subtitle(["MB/s: higher is better"])
            .with_subtitle(step::details(&[&self.step]))
            .with_caption(bays_left_out)
            .with_caption(self.levels_left_out());
        chart.prepend_caption(
            "The total covers the time in which all the bays were working. Each bay's line is its \
             own average.",
        );
        Some(chart)
    }

    fn curve(&self, name: &str, style: CurveStyle, rate: impl Fn(&Level) -> Option<f64>) -> Curve {
        Curve::with_gaps(
            name,
            style,
            self.levels.iter().map(|level| (level.bays as f64, rate(level))),
        )
    }
}
