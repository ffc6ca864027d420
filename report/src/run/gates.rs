//! What a run's gates say.

use serde_json::{Value, json};
use ssdrig_model::drive::Drive;
use ssdrig_model::event::Cell;
use ssdrig_model::run::Run;
use ssdrig_model::verdict::Answer;

use crate::document::Section;
use crate::footnotes::Footnotes;
use crate::words::{self, NOT_AVAILABLE};

fn drive<'a>(run: &'a Run, answer: &Answer) -> Option<&'a Drive> {
    run.drive(Cell { bay: answer.bay, step: 0, attempt: 1 })
}

/// The figure that the gate judged, if it had one.
pub(super) fn figure(answer: &Answer) -> Option<String> {
    let [own, flush] =
        [answer.value, answer.flush_value].map(|it| Some(words::value(answer.metric, it?.0)));
    Some(words::with_flush(own?, flush))
}

pub(crate) fn json(run: &Run) -> Value {
    let one = |answer: &Answer| {
        let drive = drive(run, answer);
        json!({
            "host": drive.map(|it| &it.host),
            "drive": drive.map(|it| &it.name),
            "simulated": drive.map(|it| it.is_simulated()),
            "step": answer.title,
            "metric": answer.metric.name(),
            "value": answer.value.map(|it| it.0),
            "verdict": answer.outcome.verdict(),
            "reason": answer.reason,
            "flush_value": answer.flush_value.map(|it| it.0),
            "notes": super::json::doubts(&answer.doubts),
        })
    };
    run.answers.iter().map(one).collect()
}

pub(super) fn section(run: &Run, footnotes: &mut Footnotes) -> Section {
    let line = |answer: &Answer| {
        vec![
            words::drive(drive(run, answer)),
            answer.title.clone(),
            figure(answer).unwrap_or(NOT_AVAILABLE.to_owned()),
            words::unit(answer.metric).to_owned(),
            answer.outcome.verdict().to_owned(),
            answer.reason.clone(),
            footnotes.mark(&answer.doubts),
        ]
    };
    let columns = ["drive", "step", ">figure", "unit", "?verdict", "why", "notes"];
    Section::new("Gates", &columns, run.answers.iter().map(line).collect())
}
