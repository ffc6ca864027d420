//! Tells the steps that test a drive from those that only prepare it.

use std::collections::HashSet;

use ssdrig_model::plan::{Outline, ReportKind, StepKind};
use ssdrig_model::units::Share;

/// An ordinary write prepares the drive if its author gave it a name that has one of these in it.
const PREPARING_NAMES: [&str; 4] = ["precondition", "prefill", "warmup", "warm-up"];

/// What a step is for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// The step erases, fills, trims or preconditions the drive, or sends it no load.
    Preparation,
    /// The step wears the drive in for a later test. Its course is worth a chart, but its mean is
    /// no result.
    Wear,
    Test,
}

/// Decides the roles of one plan's steps.
#[derive(Debug)]
pub struct Roles<'a> {
    outline: &'a Outline,
    /// The names of the steps that a report or a gate is about.
    judged: HashSet<&'a str>,
    /// The index of the last step that a report is about.
    last_reported: Option<usize>,
    has_steady_state_report: bool,
}

impl<'a> Roles<'a> {
    pub fn new(outline: &'a Outline) -> Self {
        let reports = &outline.reports;
        let mut judged: HashSet<&str> =
            reports.iter().flat_map(|report| &report.steps).map(String::as_str).collect();
        let last_reported = outline.steps.iter().rposition(|step| judged.contains(&*step.name));
        judged.extend(outline.gates.iter().map(|gate| gate.step.as_str()));
        let has_steady_state_report =
            reports.iter().any(|report| report.kind == ReportKind::SteadyState);
        Self { outline, judged, last_reported, has_steady_state_report }
    }

    /// Returns the role of the plan's step at `index`.
    pub fn of(&self, index: u32) -> Role {
        let step = &self.outline.steps[index as usize];
        let Some(kind) = step.kind() else { return Role::Preparation };
        let name = step.name.to_lowercase();
        if matches!(kind, StepKind::Precondition | StepKind::Purge | StepKind::Rounds)
            || PREPARING_NAMES.iter().any(|word| name.contains(word))
        {
            return Role::Preparation;
        }
        if self.judged.contains(&*step.name) {
            return Role::Test;
        }
        if !kind.is_workload() && !matches!(kind, StepKind::Replay | StepKind::Hook) {
            return Role::Preparation;
        }

        let is_tracked = self.has_steady_state_report && step.position.round.is_some();
        let changes_drive = kind.is_workload() && kind.fixed_read_share() != Some(Share::ALL);
        let precedes_a_test = self.last_reported.is_some_and(|last| (index as usize) < last);
        if changes_drive && precedes_a_test && !is_tracked { Role::Wear } else { Role::Test }
    }
}
