//! A run as JUnit test cases. One suite has the run's verdict. Each drive then has a suite, with a
//! case for each of its rows (its result in one step) and each of its gates (the plan's
//! pass-or-fail limits).

use ssdrig_model::event::StepStatus;
use ssdrig_model::gate_result::GateResult;
use ssdrig_model::metric::Metric;
use ssdrig_model::note::Validity;
use ssdrig_model::results::{Results, Row};
use ssdrig_model::run::Run;

use super::{gates, rows_by_drive};
use crate::display;
use crate::format::{TestCase, TestResult, TestSuite};
use crate::report_table::{batch, power_loss};

pub(super) fn suites(results: &Results) -> Vec<TestSuite> {
    let run = results.run;
    let name = run.header.outline.name.clone();
    let mut suites = vec![TestSuite { name, cases: vec![verdict_case(run)] }];
    suites.extend(batch::reports_of(run).map(|report| batch::junit_suite(report, results)));
    suites.extend(power_loss::junit_suite(results));

    // A gate's result belongs to a bay (a position in the run). One bay can hold several striped
    // volumes in turn, each with its own suite. A gate is taken off this list when it is used, so
    // that only the first volume's suite gets it.
    let mut remaining_gates: Vec<&GateResult> = run.gate_results.iter().collect();
    for rows in rows_by_drive(results) {
        let bay = rows[0].id.bay;
        let mut cases: Vec<TestCase> =
            rows.iter().filter(|row| row.is_current).map(row_case).collect();
        cases.extend(remaining_gates.extract_if(.., |gate| gate.bay == bay).map(gate_case));
        suites.push(TestSuite { name: display::drive_label(rows[0].drive), cases });
    }
    suites
}

fn verdict_case(run: &Run) -> TestCase {
    let outcome = run.outcome();
    let message = match outcome {
        Some(_) => run.reasons().join("; "),
        None => "the run has not ended".to_owned(),
    };
    TestCase::new("verdict", TestResult::from_outcome(outcome), message)
}

fn row_case(row: &Row) -> TestCase {
    let result = match row.status {
        StepStatus::Done if row.validity() != Validity::Invalid => TestResult::Passed,
        StepStatus::Failed => TestResult::Failed,
        StepStatus::Interrupted => TestResult::Inconclusive,
        _ => TestResult::Skipped,
    };

    let mut sentences = Vec::new();
    if row.status != StepStatus::Done {
        sentences.push(format!("{}.", row.status.name()));
    }
    if let Some(measurement) = row.usable_measurement()
        && let Some(mb_per_s) = Metric::MB_PER_S.value_from(measurement)
    {
        sentences.push(format!("{} MB/s.", display::figure(mb_per_s)));
    }
    for note in &row.notes {
        sentences.push(format!("{}: {}", note.code, note.text));
    }
    for doubt in row.inherited_doubts() {
        sentences.push(format!("{doubt}: {}", doubt.text));
    }

    TestCase {
        name: row.step.label(),
        result,
        message: sentences.join(" "),
        seconds: row.measurement.map(|measurement| measurement.elapsed.as_secs_f64()),
    }
}

fn gate_case(gate: &GateResult) -> TestCase {
    let mut message = match gates::checked_figure(gate) {
        Some(figure) => format!("{figure}: {}", gate.reason),
        None => gate.reason.clone(),
    };
    if let Some(notes) = display::notes_sentence(&gate.doubts) {
        message += &format!(". {notes}");
    }
    let name = format!("gate on {} of {}", gate.metric, gate.title);
    TestCase::new(name, TestResult::from_outcome(Some(gate.outcome)), message)
}
