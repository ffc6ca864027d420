//! A scaling report: how the total grows with the number of bays, and where the host becomes the
//! limit.

use indexmap::IndexMap;
use ssdrig_model::note::Validity;
use ssdrig_model::plan::{Metric, Point, Report};
use ssdrig_model::results::{Rates, Results, Total};

use crate::section::measure;
use crate::words::figure;

/// Below this efficiency, the drives are being held back.
const EFFICIENT: f64 = 0.9;

/// A bay that keeps this share of its rate was not slowed by another.
const UNDISTURBED: f64 = 0.95;

/// One step at one point, with more and more bays.
#[derive(Debug)]
pub(crate) struct Curve<'a> {
    pub step: &'a str,
    /// Without its `bays`.
    pub point: Point,
    pub simulated: bool,
    /// Fewest bays first. A count whose total cannot be trusted has none.
    pub levels: Vec<Level>,
}

#[derive(Debug)]
pub(crate) struct Level {
    pub bays: usize,
    /// While all of them were working.
    pub mb_per_s: f64,
    pub sum_mb_per_s: f64,
    /// Each bay's own average. The members of a volume have none.
    pub each_mb_per_s: Vec<f64>,
    /// The total, against this many times a bay's rate at the first level.
    pub efficiency: f64,
}

pub(crate) fn curves<'a>(report: &Report, results: &'a Results) -> Vec<Curve<'a>> {
    let mut curves = IndexMap::new();
    for total in results.totals.iter().filter(|total| report.steps.contains(&total.step.name)) {
        let (step, point, simulated) =
            (total.step.name.as_str(), total.step.point.without_bays(), total.is_simulated());
        let key = (step, point.to_string(), simulated);
        let curve =
            curves.entry(key).or_insert(Curve { step, point, simulated, levels: Vec::new() });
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

impl Level {
    fn of(total: &Total, results: &Results) -> Option<Self> {
        let directions = || total.read.iter().chain(&total.write);
        let mb_per_s = directions().map(|rates| rates.mb_per_s).sum::<Option<f64>>();
        let rows = results.rows.iter().filter(|row| {
            (row.cell.step, row.cell.attempt) == (total.cell.step, total.cell.attempt)
                && row.drive.is_some_and(|drive| total.drives.contains(&drive))
        });
        Some(Self {
            bays: total.drives.len(),
            mb_per_s: mb_per_s.filter(|rate| *rate > 0.0 && total.validity != Validity::Invalid)?,
            sum_mb_per_s: directions().map(|Rates { sum_mb_per_s, .. }| sum_mb_per_s).sum(),
            each_mb_per_s: rows
                .filter_map(|row| measure(Metric::MbPerS, row.measurement?))
                .collect(),
            efficiency: 1.0,
        })
    }

    /// The slowest bay's average as a share of the fastest's.
    pub fn fairness(&self) -> Option<f64> {
        let each = || self.each_mb_per_s.iter().copied();
        Some(each().reduce(f64::min)? / each().reduce(f64::max)?)
    }
}

impl Curve<'_> {
    pub fn label(&self) -> String {
        let simulated = if self.simulated { " (simulated)" } else { "" };
        format!("{}{simulated}", format!("{} {}", self.step, self.point).trim_end())
    }

    /// The first level that falls short, and the one before it.
    fn shortfall(&self) -> Option<&[Level; 2]> {
        self.levels.array_windows().find(|[_, level]| level.efficiency < EFFICIENT)
    }

    /// The first level at which the host is seen to be the limit: the bays that were working already
    /// slowed down. A volume does not show that.
    pub fn host_limit(&self) -> Option<&Level> {
        let [before, level] = self.shortfall()?;
        let mut pairs = before.each_mb_per_s.iter().zip(&level.each_mb_per_s);
        pairs.any(|(then, now)| *now < then * UNDISTURBED).then_some(level)
    }

    pub fn finding(&self) -> Option<String> {
        let [first, .., last] = &self.levels[..] else { return None };
        let reach = |it: &Level| {
            let (rate, times) = (figure(it.mb_per_s), it.mb_per_s / first.mb_per_s);
            format!("{} bays: {rate} MB/s, {times:.2} times the rate of {}", it.bays, first.bays)
        };
        Some(match (self.host_limit(), self.shortfall()) {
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
        })
    }
}
