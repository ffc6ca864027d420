//! Checks a run's results against the gates of its plan. A *gate* is a pass-or-fail limit on a
//! step's figure.
//!
//! Gates are checked from a run's header and events alone, so every reader of a run comes to the
//! same verdict. A gate that cannot be decided is inconclusive, and never passes.
//!
//! A *point* is one combination of the values that a plan's matrices sweep. A *series* is one
//! drive's rows for one step and point, through all of its rounds and repeats.

mod baselines;
mod limits;

pub use baselines::{baseline_figures, baseline_problems};

use self::baselines::figures_to_compare_with;
use self::limits::{LimitCheck, allowed_range, check_limits};
use crate::baseline::BaselineFigure;
use crate::doubt::Doubts;
use crate::estimate::Estimate;
use crate::event::{Outcome, StepStatus};
use crate::gate_result::GateResult;
use crate::plan::{Figure, Gate};
use crate::results::{Results, Row, Series};

/// Checks every gate of a run. A gate has a result for each drive at each point that it covers.
pub fn check_gates(results: &Results) -> Vec<GateResult> {
    let header = &results.run.header;
    let all_series = results.series();

    let mut gate_results = Vec::new();
    for gate in &header.outline.gates {
        let covered = covered_series(gate, &all_series);
        if covered.is_empty() {
            gate_results.push(result_without_a_row(gate));
        }
        for series in covered {
            gate_results.push(check_series(gate, series, &header.baseline_figures));
        }
    }
    gate_results
}

/// Checks `gate` for one drive at one point.
fn check_series(gate: &Gate, series: &Series, baseline_figures: &[BaselineFigure]) -> GateResult {
    let row = series.last();
    let estimate = complete_estimate(gate, series);
    let mut doubts = series.doubts();

    let mut baseline_value = None;
    let check = if let (Some(drive), Some(estimate)) = (row.drive, estimate) {
        let matching = figures_to_compare_with(gate, row.step, drive, baseline_figures);
        if let Ok(figures) = &matching {
            doubts.extend(figures.iter().flat_map(|figure| figure.doubts()));
            baseline_value = Some(mean(figures));
        }
        check_limits(gate, estimate, matching.map(|figures| mean(&figures)))
    } else {
        LimitCheck::inconclusive(series.reason_for_no_figure(gate.metric))
    };
    let LimitCheck { mut outcome, mut reason } = check;

    if outcome == Outcome::GateFailed
        && gate.metric.is_latency()
        && series.0.iter().any(|row| was_paused_with_ios_due(row))
    {
        outcome = Outcome::Unproven;
        reason += ", but a pause of the host may be the cause";
    }

    let flush_value = series.flush_estimate(gate.metric).map(|flushes| Figure(flushes.mean));
    if flush_value.is_some() {
        reason += " (the gate does not check the latency of flushes)";
    }

    let (minimum, maximum) = allowed_range(gate, baseline_value);
    GateResult {
        bay: row.id.bay,
        title: row.step.title(),
        metric: gate.metric,
        value: estimate.map(|estimate| Figure(estimate.mean)),
        flush_value,
        minimum,
        maximum,
        doubts,
        outcome,
        reason,
    }
}

/// The result of a gate whose step has no row on any drive.
fn result_without_a_row(gate: &Gate) -> GateResult {
    GateResult {
        bay: 0,
        title: gate.step.clone(),
        metric: gate.metric,
        value: None,
        flush_value: None,
        minimum: gate.at_least,
        maximum: gate.at_most,
        doubts: Doubts::default(),
        outcome: Outcome::Unproven,
        reason: "no drive has a result for this step".to_owned(),
    }
}

/// Whether ssdrig was stopped, suspended or starved of CPU during a step whose I/Os were due at set
/// times. Every I/O that fell due in the pause was sent late, so even a short pause can make the
/// step miss a latency limit.
fn was_paused_with_ios_due(row: &Row) -> bool {
    let Some(measurement) = row.measurement else { return false };
    measurement.paused.is_some() && measurement.lag.is_some()
}

/// The figure that `gate` checks, provided that every row of `series` was completed. A report shows
/// whichever repeats were completed, but a gate needs all of them.
fn complete_estimate(gate: &Gate, series: &Series) -> Option<Estimate> {
    if series.0.iter().any(|row| row.status != StepStatus::Done) {
        return None;
    }
    series.estimate(gate.metric)
}

/// Selects the series whose step and point `gate` applies to.
fn covered_series<'a, 'b>(gate: &Gate, all_series: &'a [Series<'b>]) -> Vec<&'a Series<'b>> {
    let is_covered = |series: &&Series| {
        let step = series.last().step;
        gate.covers(&step.name, &step.point)
    };
    all_series.iter().filter(is_covered).collect()
}

fn mean(figures: &[&BaselineFigure]) -> f64 {
    figures.iter().map(|figure| figure.value.0).sum::<f64>() / figures.len() as f64
}
