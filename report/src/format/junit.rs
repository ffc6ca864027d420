//! JUnit's XML, for CI servers.

use maud::{Markup, html};
use ssdrig_model::event::Outcome;
use ssdrig_model::text::printable;

#[derive(Debug)]
pub struct Suite {
    pub name: String,
    pub cases: Vec<Case>,
}

#[derive(Debug)]
pub struct Case {
    pub name: String,
    pub result: Tested,
    /// Why it did not pass, or else what it found.
    pub message: String,
    pub seconds: Option<f64>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Tested {
    Passed,
    Failed,
    /// An error to JUnit, so that no CI server takes it for a pass.
    Inconclusive,
    Skipped,
}

impl Case {
    pub(crate) fn new(
        name: impl Into<String>,
        result: impl Into<Tested>,
        message: impl Into<String>,
    ) -> Self {
        Self { name: name.into(), result: result.into(), message: message.into(), seconds: None }
    }
}

/// What has not ended is inconclusive.
impl From<Option<Outcome>> for Tested {
    fn from(outcome: Option<Outcome>) -> Self {
        match outcome {
            Some(Outcome::Passed) => Self::Passed,
            Some(Outcome::GateFailed | Outcome::DriveFailed) => Self::Failed,
            _ => Self::Inconclusive,
        }
    }
}

pub(super) fn render(suites: &[Suite]) -> String {
    let count = |suites: &[Suite], wanted: Option<Tested>| {
        suites
            .iter()
            .flat_map(|it| &it.cases)
            .filter(|case| wanted.is_none_or(|it| it == case.result))
            .count()
    };
    let xml = html! {
        testsuites name="ssdrig" tests=(count(suites, None)) failures=(count(suites, Some(Tested::Failed)))
            errors=(count(suites, Some(Tested::Inconclusive))) {
            @for one in suites.chunks(1) {
                @let name = printable(&one[0].name);
                "\n  "
                testsuite name=(name) tests=(count(one, None)) failures=(count(one, Some(Tested::Failed)))
                    errors=(count(one, Some(Tested::Inconclusive))) skipped=(count(one, Some(Tested::Skipped))) {
                    @for it in &one[0].cases { "\n    " (case(&name, it)) }
                    "\n  "
                }
            }
            "\n"
        }
    };
    format!("<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n{}\n", xml.0)
}

fn case(suite: &str, Case { name, result, message, seconds }: &Case) -> Markup {
    let message = printable(message);
    html! {
        testcase classname=(suite) name=(printable(name)) time=[seconds.map(|it| format!("{it:.3}"))] {
            @match result {
                Tested::Passed if message.is_empty() => {}
                Tested::Passed => { system-out { (message) } }
                Tested::Failed => { failure message=(message) {} }
                Tested::Inconclusive => { error message=(message) {} }
                Tested::Skipped => { skipped message=(message) {} }
            }
        }
    }
}
