//! Groups the rows that measure the same thing, which are a step's rounds and repeats, and computes
//! one figure from each group. Such a group is called a *series*. It is not a time series.

use std::collections::BTreeMap;

use super::{Results, Row};
use crate::doubt::Doubts;
use crate::estimate::{Estimate, NEGLIGIBLE_SHARE};
use crate::event::StepStatus;
use crate::measurement::{Latencies, Measurement};
use crate::metric::{Direction, Metric, MetricKind};
use crate::note::Note;
use crate::plan::Point;

/// One drive's rows for one step, stream and matrix point, through all of its rounds and repeats.
/// Rows that a retry has replaced are left out, and so are rounds before the steady-state window
/// (the last five rounds). A series is never empty.
#[derive(Debug, Clone)]
pub struct Series<'a>(pub Vec<&'a Row<'a>>);

/// What the rows of one series have in common.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct SeriesKey<'a> {
    bay: u32,
    step_name: &'a str,
    stream: Option<&'a str>,
    point: &'a Point,
}

impl Results<'_> {
    /// Returns every series of the run, in the order of their first rows.
    pub fn series(&self) -> Vec<Series<'_>> {
        let groups = group_into_series(&self.rows);
        groups.iter().map(|indices| Series::from_indices(&self.rows, indices)).collect()
    }
}

impl<'a> Series<'a> {
    fn from_indices(rows: &'a [Row<'a>], indices: &[usize]) -> Self {
        Self(indices.iter().map(|index| &rows[*index]).collect())
    }

    /// The last row whose step was completed, or the first row if none was.
    pub fn last(&self) -> &'a Row<'a> {
        self.0.iter().rfind(|row| row.status == StepStatus::Done).unwrap_or(&self.0[0])
    }

    /// Returns the rows of each repeat. A repeat that the run did not get through is left out.
    pub fn repeats(&self) -> impl Iterator<Item = &[&'a Row<'a>]> {
        let has_ended = |row: &&Row| matches!(row.status, StepStatus::Done | StepStatus::Failed);
        self.0
            .chunk_by(|a, b| a.step.position.repeat == b.step.position.repeat)
            .filter(move |rounds| rounds.iter().all(has_ended))
    }

    /// The series' figure, with a confidence interval if the plan was repeated. There is no figure
    /// if any row of the [repeats](Self::repeats) is invalid.
    ///
    /// A latency is computed from all of the I/Os together. Any other figure is the mean of the
    /// repeats, each of which is the mean of its rounds.
    pub fn estimate(&self, metric: Metric) -> Option<Estimate> {
        if metric.is_latency() {
            return self.latency_estimate(metric, |measured| metric.latencies_from(measured));
        }

        let mut repeat_means = Vec::new();
        for rounds in self.repeats() {
            let mut sum = 0.0;
            for row in rounds {
                sum += metric.value_from(row.usable_measurement()?)?;
            }
            repeat_means.push(sum / rounds.len() as f64);
        }
        Estimate::from_values(&repeat_means)
    }

    /// The latency figure for the series' flushes, if it has any. A write is not safe until its
    /// flush is done, so this figure is shown next to the latency of the writes.
    pub fn flush_estimate(&self, metric: Metric) -> Option<Estimate> {
        if metric.direction.is_some_and(|direction| direction != Direction::Write) {
            return None;
        }
        self.latency_estimate(metric, Measurement::flush_latencies)
    }

    /// Computes a latency from all of the I/Os that `latencies_of` selects. The confidence interval
    /// comes from how much the repeats differ, so there is none if a repeat has too few I/Os for a
    /// figure of its own.
    fn latency_estimate(
        &self,
        metric: Metric,
        latencies_of: impl Fn(&Measurement) -> Latencies,
    ) -> Option<Estimate> {
        let mut all = Latencies::default();
        let mut repeat_figures = Vec::new();
        for rounds in self.repeats() {
            let mut repeat = Latencies::default();
            for row in rounds {
                let round = latencies_of(row.usable_measurement()?);
                repeat.add(&round.tally, &round.histogram);
            }
            if repeat.tally.timed_ios() == 0 {
                return None;
            }
            repeat_figures.push(metric.latency_us_from(&repeat));
            all.add(&repeat.tally, &repeat.histogram);
        }

        let figure = metric.latency_us_from(&all)?;
        let repeat_figures: Option<Vec<f64>> = repeat_figures.into_iter().collect();
        Some(Estimate::from_values(&repeat_figures.unwrap_or(vec![figure]))?.centred_on(figure))
    }

    /// Says why the series has no figure for `metric`, worded to fit inside a longer message.
    pub fn reason_for_no_figure(&self, metric: Metric) -> String {
        let measurements: Option<Vec<_>> =
            self.0.iter().map(|row| row.usable_measurement()).collect();
        if let Some(measurements) = measurements {
            let ios: u64 =
                measurements.iter().map(|measured| metric.tally_from(measured).timed_ios()).sum();
            if ios == 0
                && let Some(direction) = metric.direction_name()
            {
                return format!("it has no {direction}s");
            }
            if let Some(percentile) = metric.percentile()
                && (1..percentile.min_ios()).contains(&ios)
            {
                let needed = percentile.min_ios();
                let noun = metric.direction_name().unwrap_or("I/O");
                return format!("{percentile} needs {needed} {noun}s, and it has only {ios}");
            }
            if metric.kind == MetricKind::WriteAmplification {
                return "its write amplification was not measured".to_owned();
            }
        }
        "it has no figure that can be trusted".to_owned()
    }

    pub fn doubts(&self) -> Doubts {
        Doubts::from_rows(self.0.iter().copied())
    }
}

/// Returns the indices of the rows of each series, with the series in the order of their first
/// rows.
fn group_into_series(rows: &[Row]) -> Vec<Vec<usize>> {
    let mut by_key: BTreeMap<SeriesKey, Vec<usize>> = BTreeMap::new();
    for (index, row) in rows.iter().enumerate() {
        if !row.is_counted {
            continue;
        }
        let key = SeriesKey {
            bay: row.id.bay,
            step_name: &row.step.name,
            stream: row.step.position.stream.as_deref(),
            point: &row.step.point,
        };
        by_key.entry(key).or_default().push(index);
    }

    let mut groups: Vec<_> = by_key.into_values().collect();
    groups.sort_unstable();
    groups
}

/// Adds the note (a warning) `noisy` to the completed rows of each series whose MB/s varies too
/// much between repeats.
pub(super) fn note_noisy_repeats(rows: &mut [Row]) {
    if rows.iter().all(|row| row.step.position.repeat.is_none()) {
        return;
    }

    for indices in group_into_series(rows) {
        let series = Series::from_indices(rows, &indices);
        let Some(estimate) = series.estimate(Metric::MB_PER_S) else { continue };
        let Some(margin) = estimate.margin() else { continue };

        let margin_share = margin / estimate.mean;
        if margin_share > NEGLIGIBLE_SHARE {
            for index in indices {
                if rows[index].status == StepStatus::Done {
                    rows[index].notes.push(Note::noisy(margin_share));
                }
            }
        }
    }
}
