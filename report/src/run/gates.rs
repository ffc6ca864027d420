//! The verdicts of a run's gates, as a table and as JSON. A gate is a pass-or-fail limit on a
//! step's figure.

use serde_json::{Value, json};
use ssdrig_model::drive::Drive;
use ssdrig_model::event::{Outcome, RowId};
use ssdrig_model::gate_result::GateResult;
use ssdrig_model::plan::Figure;
use ssdrig_model::run::Run;

use crate::display::{self, NOT_AVAILABLE};
use crate::document::{FailedGate, Section};
use crate::footnotes::Footnotes;
use crate::json;
use crate::status::Badge;
use crate::table::{Column, Table, TableCell};

pub(super) fn section(run: &Run, footnotes: &mut Footnotes) -> Section {
    let mut table = Table::new([
        Column::text("drive"),
        Column::text("step"),
        Column::figures("measured"),
        Column::text("unit"),
        Column::text("verdict"),
        Column::text("reason"),
        Column::text("notes"),
    ]);
    for gate in &run.gate_results {
        table.add_row([
            display::drive_label(checked_drive(run, gate)).into(),
            gate.title.as_str().into(),
            checked_figure(gate).as_deref().unwrap_or(NOT_AVAILABLE).into(),
            display::unit(gate.metric).into(),
            TableCell::Badge(Badge::verdict(gate.outcome)),
            gate.reason.as_str().into(),
            footnotes.mark(&gate.doubts).into(),
        ]);
    }
    // A gate that could not decide is as much part of the answer as one that failed.
    let is_undecided = |gate: &GateResult| gate.outcome == Outcome::Unproven;
    Section {
        is_verdict: run.gate_results.iter().any(is_undecided),
        ..Section::new("Gates", table)
    }
}

/// Returns the gates that failed, as the top of a page shows them.
pub(super) fn failures(run: &Run, footnotes: &mut Footnotes) -> Vec<FailedGate> {
    let mut failures = Vec::new();
    for gate in run.gate_results.iter().filter(|gate| gate.outcome == Outcome::GateFailed) {
        let drive = checked_drive(run, gate);
        let mut label = display::drive_label(drive);
        // Whoever must pull the drive needs its slot, whatever the report calls it.
        if let Some(drive) = drive.filter(|it| it.look.is_some() && !it.is_simulated()) {
            label += &format!(" ({})", drive.address());
        }
        failures.push(FailedGate {
            drive: label,
            step: gate.title.clone(),
            figure: checked_figure(gate).unwrap_or_default(),
            unit: display::unit(gate.metric),
            limit: limit_phrase(gate),
            reason: format!("{}.", gate.reason),
            notes: footnotes.mark(&gate.doubts),
        });
    }
    failures
}

/// Says which figures pass a gate, such as "at least 250.0".
pub fn limit_phrase(gate: &GateResult) -> String {
    let format = |limit: Figure| display::metric_value(gate.metric, limit.0);
    match (gate.minimum.map(format), gate.maximum.map(format)) {
        (Some(minimum), Some(maximum)) => format!("{minimum} to {maximum}"),
        (Some(minimum), None) => format!("at least {minimum}"),
        (None, Some(maximum)) => format!("at most {maximum}"),
        (None, None) => String::new(),
    }
}

pub(super) fn to_json(run: &Run) -> Value {
    let mut gates = Vec::new();
    for gate in &run.gate_results {
        let fields = json!({
            "step": gate.title,
            "metric": gate.metric.name(),
            "direction": gate.metric.direction_name(),
            "value": gate.value.map(|figure| figure.0),
            "verdict": gate.outcome.verdict(),
            "reason": gate.reason,
            "flush_value": gate.flush_value.map(|figure| figure.0),
            "notes": json::doubts(&gate.doubts),
        });
        gates.push(json::with_drive_identity(checked_drive(run, gate), fields));
    }
    Value::Array(gates)
}

/// Formats the figure that a gate checked, or returns `None` if the step gave no figure.
pub(crate) fn checked_figure(gate: &GateResult) -> Option<String> {
    let figure = display::metric_value(gate.metric, gate.value?.0);
    let flush_figure = gate.flush_value.map(|flush| display::metric_value(gate.metric, flush.0));
    Some(display::with_flush(figure, flush_figure))
}

/// Returns the drive that the gate checked. A gate records only a bay (a position in the run), so
/// this looks up the drive that was in that bay for the run's first step.
fn checked_drive<'a>(run: &'a Run, gate: &GateResult) -> Option<&'a Drive> {
    run.drive_of_row(RowId { bay: gate.bay, step: 0, attempt: 1 })
}
