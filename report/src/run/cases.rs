//! A run as tests: one for its verdict, and for each drive, one for each row and each gate.

use ssdrig_model::event::Status;
use ssdrig_model::note::Validity;
use ssdrig_model::plan::Metric;
use ssdrig_model::results::{Results, Row};
use ssdrig_model::verdict::Answer;

use super::{by_drive, gates};
use crate::format::{Case, Suite, Tested};
use crate::words;

pub(super) fn suites(results: &Results) -> Vec<Suite> {
    let run = results.run;
    let why = run.outcome().map_or("it has not ended".to_owned(), |_| run.reasons().join("; "));
    let mut suites = vec![Suite {
        name: run.header.outline.name.clone(),
        cases: vec![Case::new("verdict", run.outcome(), why)],
    }];
    let mut answers = Vec::from_iter(&run.answers);
    for rows in by_drive(results) {
        let gates = answers.extract_if(.., |it| it.bay == rows[0].cell.bay).map(gate);
        let cases = rows.iter().filter(|row| row.stands).map(step).chain(gates).collect();
        suites.push(Suite { name: words::drive(rows[0].drive), cases });
    }
    suites
}

fn step(row: &Row) -> Case {
    let result = match row.status {
        Status::Done if row.validity() != Validity::Invalid => Tested::Passed,
        Status::Failed => Tested::Failed,
        Status::Interrupted => Tested::Inconclusive,
        _ => Tested::Skipped,
    };
    let rate = row
        .trusted()
        .and_then(|it| Metric::MbPerS.of(it))
        .map(|rate| format!("{} MB/s.", words::figure(rate)));
    let status = (row.status != Status::Done).then(|| format!("{}.", row.status.name()));
    let message = Vec::from_iter(
        status
            .into_iter()
            .chain(rate)
            .chain(row.notes.iter().map(|it| format!("{}: {}", it.code, it.text)))
            .chain(row.inherited_doubts().map(|it| format!("{it}: {}", it.text))),
    );
    Case {
        seconds: row.measurement.map(|it| it.elapsed.as_secs_f64()),
        ..Case::new(row.step.label(), result, message.join(" "))
    }
}

fn gate(answer: &Answer) -> Case {
    let figure = gates::figure(answer).map(|it| format!("{it}: ")).unwrap_or_default();
    let notes = words::notes(&answer.doubts).map(|it| format!(". {it}")).unwrap_or_default();
    let name = format!("gate on {} of {}", answer.metric.name(), answer.title);
    Case::new(name, Some(answer.outcome), format!("{figure}{}{notes}", answer.reason))
}
