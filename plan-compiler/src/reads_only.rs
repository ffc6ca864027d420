//! Carries out a plan's `reads_only` key, which leaves out every step that a read-only drive would
//! refuse.

use ssdrig_model::plan::{Report, ReportKind, Step, StepAction};

/// Returns the `steps` that only read or idle. The streams of a step, and the steps of a `rounds`
/// step, stay or go together, because each one's figures depend on the others.
pub(crate) fn keep_reading_steps(steps: &[Step]) -> Vec<Step> {
    // A `rounds` step comes straight after its rounds.
    let belong_together = |step: &Step, next: &Step| {
        step.position.round.is_some() || next.position.runs_with_previous
    };

    let mut kept = Vec::new();
    for group in steps.chunk_by(belong_together) {
        if group.iter().all(|step| step.changes().is_empty() && !may_need_writes(step)) {
            kept.extend_from_slice(group);
        }
    }
    kept
}

/// Returns whether the step checks what it reads, which it can do only after writes, or replays a
/// trace, which may hold writes.
fn may_need_writes(step: &Step) -> bool {
    let StepAction::Transfer(transfer) = &step.action else { return false };
    transfer.options.verifies || transfer.options.replay.is_some()
}

/// Takes the steps that are no longer among `steps` out of each report, and drops the reports that
/// then have nothing to say.
pub(crate) fn trim_reports(reports: &mut Vec<Report>, steps: &[Step]) {
    reports.retain_mut(|report| {
        let listed_count = report.steps.len();
        report.steps.retain(|name| steps.iter().any(|step| step.name == *name));
        // A recovery report gives each of its steps a meaning by its place in the list.
        let has_lost_its_meaning =
            report.kind == ReportKind::Recovery && report.steps.len() < listed_count;
        !report.steps.is_empty() && !has_lost_its_meaning
    });
}

#[cfg(test)]
mod tests {
    use ssdrig_model::fixtures::source;

    use crate::compile;
    use crate::fixtures::plan;

    fn titles(steps: &str) -> Vec<String> {
        let text = format!("reads_only = true\ndefaults.duration = '1s'\nstep = [{steps}]");
        plan(&text).outline().steps.iter().map(|step| step.title()).collect()
    }

    #[test]
    fn only_the_steps_and_points_that_read_or_idle_are_kept() {
        let kept = titles(
            "{ do = 'purge' }, { do = 'fill' }, { do = 'verify' }, { do = 'flush' }, { do = 'idle' },
             { name = 'both', matrix.do = ['random-write', 'random-read'] },
             { do = 'sequential-read', write_cache = 'off' }, { do = 'replay', trace = 'a' }",
        );
        assert_eq!(kept, ["idle", "both do=random-read"]);
    }

    #[test]
    fn streams_and_rounds_go_as_a_whole_if_any_part_of_them_writes() {
        let kept = titles(
            "{ name = 'a', stream = [{ do = 'random-read' }, { do = 'random-write' }] },
             { do = 'rounds', rounds = 2, step = [{ do = 'random-read' }, { do = 'fill' }] },
             { name = 'b', do = 'rounds', rounds = 2, step = [{ name = 'c', do = 'random-read' }] }",
        );
        assert_eq!(kept, ["c", "c", "b"]);
    }

    #[test]
    fn a_report_loses_the_steps_that_were_left_out() {
        let plan = plan(
            "reads_only = true
             defaults.duration = '1s'
             step = [{ name = 'w', do = 'random-write' }, { name = 'r', do = 'random-read' }]
             report = [
                 { kind = 'table' },
                 { kind = 'table', steps = ['w'] },
                 { kind = 'recovery', steps = ['r', 'w'] },
             ]",
        );
        let covered: Vec<_> = plan.reports.iter().map(|report| report.steps.clone()).collect();
        assert_eq!(covered, [["r"]]);
    }

    #[test]
    fn a_plan_with_no_step_left_is_a_mistake() {
        let error = compile(&source("reads_only = true\nstep = [{ do = 'fill' }]")).unwrap_err();
        assert!(error.to_string().contains("no step of this plan only reads"), "{error}");
    }
}
