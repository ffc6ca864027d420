//! A scaling report: how the total grows with the number of bays, and where the host becomes the
//! limit.

use indexmap::IndexMap;
use ssdrig_model::note::Validity;
use ssdrig_model::plan::{Metric, Point, Report};
use ssdrig_model::results::{Rates, Results, Total};

use crate::section::measure;
use crate::words::{figure, percent};

/// Below this efficiency, the drives are being held back.
const EFFICIENT: f64 = 0.9;

/// One step at one point, with more and more bays.
#[derive(Debug)]
pub(crate) struct Curve<'a> {
    pub step: &'a str,
    /// Without its `bays`.
    pub point: Point,
    pub simulated: bool,
    /// Fewest bays first. A count whose total cannot be trusted has none.
    pub levels: Vec<Level>,
    /// Whether all of its drives are of one model.
    alike: bool,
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
        let curve = curves.entry(key).or_insert(Curve {
            step,
            point,
            simulated,
            levels: Vec::new(),
            alike: true,
        });
        curve.alike &= total.drives.iter().all(|drive| drive.model == total.drives[0].model);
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

    /// The first level at which the drives are held back.
    pub fn limit(&self) -> Option<&Level> {
        self.levels.iter().find(|level| level.efficiency < EFFICIENT)
    }

    pub fn finding(&self) -> Option<String> {
        let [_, .., last] = &self.levels[..] else { return None };
        let reach = |it: &Level| {
            format!("{} MB/s, {} of the ideal", figure(it.mb_per_s), percent(it.efficiency))
        };
        Some(match self.limit() {
            Some(limit) if self.alike => {
                format!("The host is the limit from {} bays: {}.", limit.bays, reach(limit))
            }
            Some(limit) => format!(
                "It falls short from {} bays: {}. The drives differ, so that need not be the host.",
                limit.bays,
                reach(limit)
            ),
            None => format!("It scales to all {} bays: {}.", last.bays, reach(last)),
        })
    }
}
