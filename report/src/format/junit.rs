//! JUnit's XML, for CI servers.

use std::collections::HashMap;

use maud::{Markup, html};
use ssdrig_model::event::Outcome;
use ssdrig_model::text::printable;

/// A `<testsuite>` element.
#[derive(Debug)]
pub struct TestSuite {
    pub(crate) name: String,
    pub(crate) cases: Vec<TestCase>,
}

/// A `<testcase>` element.
#[derive(Debug)]
pub(crate) struct TestCase {
    pub name: String,
    pub result: TestResult,
    /// Why the case did not pass, or what it measured if it did.
    pub message: String,
    pub seconds: Option<f64>,
}

/// How a [`TestCase`] ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum TestResult {
    Passed,
    Failed,
    /// The case is written as a JUnit error, so that no CI server takes it for a pass.
    Inconclusive,
    Skipped,
}

impl TestCase {
    pub fn new(name: impl Into<String>, result: TestResult, message: impl Into<String>) -> Self {
        Self { name: name.into(), result, message: message.into(), seconds: None }
    }
}

impl TestResult {
    /// Converts the outcome of a run, a gate (a pass-or-fail limit) or a campaign's night (one
    /// occasion on which it was due). A run or a night that has not ended has no outcome, and is
    /// inconclusive.
    pub fn from_outcome(outcome: Option<Outcome>) -> Self {
        match outcome {
            Some(Outcome::Passed) => Self::Passed,
            Some(Outcome::GateFailed | Outcome::DriveFailed) => Self::Failed,
            _ => Self::Inconclusive,
        }
    }
}

impl TestSuite {
    fn count(&self, result: TestResult) -> usize {
        self.cases.iter().filter(|case| case.result == result).count()
    }
}

pub(super) fn render(suites: &[TestSuite]) -> String {
    let tests: usize = suites.iter().map(|suite| suite.cases.len()).sum();
    let failures: usize = suites.iter().map(|suite| suite.count(TestResult::Failed)).sum();
    let errors: usize = suites.iter().map(|suite| suite.count(TestResult::Inconclusive)).sum();

    // Maud is made for HTML, but the markup that it writes here is XML too.
    let xml = html! {
        testsuites name="ssdrig" tests=(tests) failures=(failures) errors=(errors) {
            @for suite in suites { "\n  " (render_suite(suite)) }
            "\n"
        }
    };
    format!("<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n{}\n", xml.into_string())
}

fn render_suite<'a>(suite: &'a TestSuite) -> Markup {
    let name = printable(&suite.name);
    // A CI server merges the cases that share a name, and a pass could then hide a failure.
    let mut uses_by_name = HashMap::new();
    let mut unique_name = |case: &'a TestCase| {
        let uses = uses_by_name.entry(&case.name).and_modify(|uses| *uses += 1).or_insert(1);
        if *uses == 1 { case.name.clone() } else { format!("{} ({uses})", case.name) }
    };
    html! {
        testsuite
            name=(name)
            tests=(suite.cases.len())
            failures=(suite.count(TestResult::Failed))
            errors=(suite.count(TestResult::Inconclusive))
            skipped=(suite.count(TestResult::Skipped))
        {
            @for case in &suite.cases { "\n    " (render_case(&name, &unique_name(case), case)) }
            "\n  "
        }
    }
}

fn render_case(suite_name: &str, name: &str, case: &TestCase) -> Markup {
    let message = printable(&case.message);
    let time = case.seconds.map(|seconds| format!("{seconds:.3}"));
    html! {
        testcase classname=(suite_name) name=(printable(name)) time=[time] {
            @match case.result {
                TestResult::Passed if message.is_empty() => {}
                TestResult::Passed => { system-out { (message) } }
                TestResult::Failed => { failure message=(message) {} }
                TestResult::Inconclusive => { error message=(message) {} }
                TestResult::Skipped => { skipped message=(message) {} }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cases_of_one_name_are_numbered() {
        let cases = [TestResult::Passed, TestResult::Failed]
            .map(|result| TestCase::new("gate", result, ""));
        let xml = render(&[TestSuite { name: "drive".to_owned(), cases: cases.into() }]);
        assert!(
            xml.contains("name=\"gate\"></testcase>") && xml.contains("name=\"gate (2)\"><failure"),
            "{xml}"
        );
    }
}
