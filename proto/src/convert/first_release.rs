//! Makes a run's header readable for the first release of ssdrig, which refuses a message that has
//! an enum value that it does not know.

use crate::v1;

/// The highest values of these two enums in the first release.
const LAST_METRIC: v1::Metric = v1::Metric::BusySeconds;
const LAST_REPORT_KIND: v1::ReportKind = v1::ReportKind::SteadyState;

fn is_known_metric(metric: i32) -> bool {
    metric <= LAST_METRIC as i32
}

fn is_known_report(report: &v1::Report) -> bool {
    report.kind <= LAST_REPORT_KIND as i32 && is_known_metric(report.metric)
}

/// Removes the reports that a client of the first release cannot read. Gates stay, because a run
/// must not be shown without a gate that it failed.
pub fn remove_reports_unknown_to_first_release(header: &mut v1::RunHeader) {
    if let Some(outline) = &mut header.outline {
        outline.reports.retain(is_known_report);
    }
}

/// Returns `header` without its reports, gates and tracked figures, if any of them has a kind or a
/// metric that the first release lacks.
///
/// An agent of that release drops its connection when it cannot read an assignment, and would get
/// the same assignment each time that it came back. With the reduced header it gets as far as
/// compiling the plan, which it refuses with a reason.
pub(super) fn reduced_for_first_release(header: &v1::RunHeader) -> Option<v1::RunHeader> {
    let outline = header.outline.as_ref()?;
    let tracked = outline.steps.iter().flat_map(|step| &step.rounds).flat_map(|step| &step.tracked);
    let mut metrics =
        tracked.map(|figure| figure.metric).chain(outline.gates.iter().map(|gate| gate.metric));

    let is_known = metrics.all(is_known_metric) && outline.reports.iter().all(is_known_report);
    if is_known {
        return None;
    }

    let mut outline = v1::Outline { reports: Vec::new(), gates: Vec::new(), ..outline.clone() };
    for rounds in outline.steps.iter_mut().flat_map(|step| &mut step.rounds) {
        rounds.tracked.clear();
    }
    Some(v1::RunHeader { outline: Some(outline), references: Vec::new(), ..header.clone() })
}
