//! What a run's gates say.

use serde_json::{Value, json};
use ssdrig_model::event::Cell;
use ssdrig_model::run::Run;
use ssdrig_model::verdict::Answer;

use crate::document::Section;
use crate::words::{self, NOT_AVAILABLE};

pub(crate) fn json(run: &Run) -> Value {
    let answer = |Answer { bay, title, metric, value, outcome, reason }: &Answer| {
        let drive = run.drive(Cell { bay: *bay, step: 0, attempt: 1 });
        json!({
            "host": drive.map(|it| &it.host),
            "drive": drive.map(|it| &it.name),
            "simulated": drive.map(|it| it.is_simulated()),
            "step": title,
            "metric": metric.name(),
            "value": value.map(|it| it.0),
            "verdict": outcome.verdict(),
            "reason": reason,
        })
    };
    run.answers.iter().map(answer).collect()
}

pub(super) fn section(run: &Run) -> Section {
    let line = |Answer { bay, title, metric, value, outcome, reason }: &Answer| {
        let value = value.map_or(NOT_AVAILABLE.to_owned(), |it| words::value(*metric, it.0));
        let drive = words::drive(run.drive(Cell { bay: *bay, step: 0, attempt: 1 }));
        vec![
            drive,
            title.clone(),
            value,
            words::unit(*metric).to_owned(),
            outcome.verdict().to_owned(),
            reason.clone(),
        ]
    };
    let columns = ["drive", "step", ">figure", "unit", "?verdict", "why"];
    Section::new("Gates", &columns, run.answers.iter().map(line).collect())
}
