//! A *side*, which is one drive in one run.

use indexmap::IndexMap;
use ssdrig_model::drive::Drive;
use ssdrig_model::estimate::Estimate;
use ssdrig_model::gate_result::GateResult;
use ssdrig_model::metric::Metric;
use ssdrig_model::plan::{ReportKind, StepOutline};
use ssdrig_model::results::{Results, Row, Series};
use ssdrig_model::run::Run;

use crate::step::StepKey;

/// One drive in one run.
#[derive(Debug)]
pub(crate) struct Side<'a> {
    pub run: &'a Run,
    pub drive: &'a Drive,
    /// All of the drive's rows, with those of earlier rounds and attempts.
    pub rows: &'a [Row<'a>],
    /// The drive's results for every step, in the order of the plan. A [`Series`] holds one step's
    /// rows from all its rounds and repeats.
    pub results_by_step: IndexMap<StepKey<'a>, Series<'a>>,
    pub gates: Vec<&'a GateResult>,
}

impl<'a> Side<'a> {
    /// Returns a side for each bay (each drive or striped volume) of a run. A bay that is still
    /// waiting to be given a drive is left out.
    pub fn all_in(results: &'a Results) -> Vec<Self> {
        let mut sides_by_bay = IndexMap::new();
        for series in results.series() {
            let row = series.last();
            let Some(drive) = row.drive else { continue };
            let side = sides_by_bay.entry(row.id.bay).or_insert_with(|| {
                let start = results.rows.partition_point(|other| other.id.bay < row.id.bay);
                let end = results.rows.partition_point(|other| other.id.bay <= row.id.bay);
                let rows = &results.rows[start..end];
                Self {
                    run: results.run,
                    drive,
                    rows,
                    results_by_step: IndexMap::new(),
                    gates: Vec::new(),
                }
            });
            side.results_by_step.insert(StepKey(row.step), series);
        }
        for gate in &results.run.gate_results {
            if let Some(side) = sides_by_bay.get_mut(&gate.bay) {
                side.gates.push(gate);
            }
        }
        sides_by_bay.into_values().collect()
    }

    pub fn estimate(&self, step: StepKey<'a>, metric: Metric) -> Option<Estimate> {
        self.results_by_step.get(&step)?.estimate(metric)
    }

    /// Whether this side measured `metric` in `step`, even if the figure cannot be trusted, or
    /// is a percentile for which there were too few I/Os.
    pub fn has_measured(&self, step: StepKey<'a>, metric: Metric) -> bool {
        let measurement =
            self.results_by_step.get(&step).and_then(|series| series.last().measurement);
        let Some(measurement) = measurement else { return false };
        if metric.percentile().is_some() {
            return metric.tally_from(measurement).timed_ios() > 0;
        }
        metric.value_from(measurement).is_some()
    }

    /// Returns the metric of the plan's `cliff` report about `step`, if it has one.
    pub fn cliff_metric(&self, step: &StepOutline) -> Option<Metric> {
        let mut reports = self.run.header.outline.reports.iter();
        Some(
            reports
                .find(|it| it.kind == ReportKind::Cliff && it.steps.contains(&step.name))?
                .metric,
        )
    }

    /// Whether the drive itself failed, as by an I/O error or by returning wrong data.
    pub fn has_failed(&self) -> bool {
        self.run.drive_failure(self.rows[0].id.bay).is_some()
    }

    /// Whether this side and `other` are both real or both simulated.
    pub fn is_comparable_with(&self, other: &Self) -> bool {
        self.drive.is_simulated() == other.drive.is_simulated()
    }
}
