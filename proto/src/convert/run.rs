//! Converts what describes a run as a whole: its header, its target, its summary, and any damage
//! to its stored data.

use std::time::Duration;

use ssdrig_model::annotations::Annotations;
use ssdrig_model::damage::Damage;
use ssdrig_model::drive::Isolation;
use ssdrig_model::event::Outcome;
use ssdrig_model::header::{Header, QueueOptions};
use ssdrig_model::ids::{RunId, RunKey};
use ssdrig_model::plan::{DriveCount, MAX_BAYS, OnInterrupt, Target};
use ssdrig_model::run::{RunFilter, RunState, RunSummary};
use ssdrig_model::selector::Selector;

use super::{
    Malformed, WireEnum, convert_all, convert_required, duration_to_ns, impl_wire_enum,
    time_from_unix_ns, unix_ns,
};
use crate::v1;

impl_wire_enum!(Isolation as v1::Isolation: Drive, Link, Host);
impl_wire_enum!(OnInterrupt as v1::OnInterrupt: Retry, Resume, Stop);
impl_wire_enum!(RunState as v1::RunState: Queued, Running, Finished, Cancelled);
impl_wire_enum!(
    Outcome as v1::Outcome:
    Passed, Cancelled, RigFailed, BadPlan, Refused, DriveFailed, Interrupted, GateFailed,
    Unproven
);

/// Converts the bytes of a message's field to a run's key. There must be exactly 16 of them.
pub(super) fn parse_run_key(bytes: Vec<u8>) -> Result<RunKey, Malformed> {
    bytes.try_into().map(RunKey).map_err(|_| Malformed("run key"))
}

impl From<&Header> for v1::RunHeader {
    fn from(header: &Header) -> Self {
        Self {
            id: header.id.0,
            key: header.key.0.to_vec(),
            submitted_unix_ns: unix_ns(header.submitted),
            seed: header.seed,
            source: Some((&header.source).into()),
            outline: Some((&header.outline).into()),
            target: Some((&header.target).into()),
            bays: header.bays,
            version: header.version.clone(),
            trace_parent: header.trace_parent.clone(),
            split: header.host_boundaries.clone(),
            submitter: header.queue_options.submitter.clone(),
            priority: header.queue_options.priority,
            deadline_unix_ns: header.queue_options.deadline.map(unix_ns),
            references: header.baseline_figures.iter().map(Into::into).collect(),
            annotations: annotations_unless_empty(&header.annotations),
            keeps_ledgers: header.keeps_ledgers,
            verified_run: header.verified_run.as_deref().map(|run| Box::new(run.into())),
        }
    }
}

impl TryFrom<v1::RunHeader> for Header {
    type Error = Malformed;

    fn try_from(header: v1::RunHeader) -> Result<Self, Malformed> {
        // `bays` is the number of drives, and `split` says where each host's drives begin. Every
        // host must have at least one drive, so the boundaries must rise strictly.
        let boundaries = [&[0], &header.split[..], &[header.bays]].concat();
        let every_host_has_drives = boundaries.is_sorted_by(|start, end| start < end);
        if header.bays > MAX_BAYS || !every_host_has_drives {
            return Err(Malformed("number of bays"));
        }

        Ok(Self {
            id: RunId(header.id),
            key: parse_run_key(header.key)?,
            submitted: time_from_unix_ns(header.submitted_unix_ns),
            seed: header.seed,
            source: convert_required(header.source, "plan")?,
            outline: convert_required(header.outline, "outline")?,
            target: convert_required(header.target, "target")?,
            bays: header.bays,
            version: header.version,
            trace_parent: header.trace_parent,
            host_boundaries: header.split,
            queue_options: QueueOptions {
                submitter: header.submitter,
                priority: header.priority,
                deadline: header.deadline_unix_ns.map(time_from_unix_ns),
            },
            baseline_figures: convert_all(header.references)?,
            annotations: header.annotations.unwrap_or_default().into(),
            keeps_ledgers: header.keeps_ledgers,
            verified_run: header
                .verified_run
                .map(|run| (*run).try_into())
                .transpose()?
                .map(Box::new),
        })
    }
}

impl From<&Annotations> for v1::Annotations {
    fn from(annotations: &Annotations) -> Self {
        Self { tags: annotations.tags.clone(), note: annotations.note.clone() }
    }
}

impl From<v1::Annotations> for Annotations {
    fn from(v1::Annotations { tags, note }: v1::Annotations) -> Self {
        Self { tags, note }
    }
}

fn annotations_unless_empty(annotations: &Annotations) -> Option<v1::Annotations> {
    if annotations.is_empty() { None } else { Some(annotations.into()) }
}

impl From<&Damage> for v1::Damage {
    fn from(damage: &Damage) -> Self {
        Self {
            run: damage.run.map(|id| id.0),
            what: damage.description.clone(),
            repaired: damage.is_repaired,
        }
    }
}

impl From<v1::Damage> for Damage {
    fn from(v1::Damage { run, what, repaired }: v1::Damage) -> Self {
        Self { run: run.map(RunId), description: what, is_repaired: repaired }
    }
}

impl v1::SelectorTerm {
    /// Lists the terms of a selector (the patterns that pick drives), with one term for each
    /// pattern of each key.
    pub fn from_selector(selector: &Selector) -> Vec<Self> {
        selector
            .terms()
            .map(|(key, pattern)| Self { key: key.into(), pattern: pattern.into() })
            .collect()
    }

    /// Builds the selector that has these terms.
    pub fn parse_selector(terms: &[Self]) -> Result<Selector, Malformed> {
        let mut selector = Selector::default();
        for term in terms {
            selector.add(&term.key, &term.pattern).map_err(|_| Malformed("selector term"))?;
        }
        Ok(selector)
    }
}

impl From<&Target> for v1::Target {
    fn from(target: &Target) -> Self {
        Self {
            select: v1::SelectorTerm::from_selector(&target.select),
            count: match target.count {
                DriveCount::Exactly(count) => Some(count),
                DriveCount::All => None,
            },
            isolate: target.isolate.number(),
            stripe_bytes: target.stripe_bytes,
            retries: target.retries,
            on_interrupt: target.on_interrupt.number(),
            verifiable: target.is_verifiable,
            barrier_timeout_ns: duration_to_ns(target.barrier_timeout),
            together: target.together,
            only_reads: target.only_reads,
        }
    }
}

impl TryFrom<v1::Target> for Target {
    type Error = Malformed;

    fn try_from(target: v1::Target) -> Result<Self, Malformed> {
        Ok(Self {
            select: v1::SelectorTerm::parse_selector(&target.select)?,
            count: target.count.map_or(DriveCount::All, DriveCount::Exactly),
            isolate: Isolation::from_number(target.isolate)?,
            stripe_bytes: target.stripe_bytes.filter(|bytes| *bytes > 0),
            retries: target.retries,
            // The first release has no such key.
            on_interrupt: match target.on_interrupt {
                0 => OnInterrupt::Retry,
                number => OnInterrupt::from_number(number)?,
            },
            is_verifiable: target.verifiable,
            barrier_timeout: Duration::from_nanos(target.barrier_timeout_ns),
            together: target.together,
            only_reads: target.only_reads,
        })
    }
}

impl From<&RunFilter> for v1::RunFilter {
    fn from(filter: &RunFilter) -> Self {
        let tags = filter.tags.iter().cloned();
        Self {
            tags: tags.map(|(key, pattern)| v1::SelectorTerm { key, pattern }).collect(),
            plan: filter.plan.clone(),
            on: v1::SelectorTerm::from_selector(&filter.on),
            verdict: filter.verdict.map(str::to_owned),
            max_age_ns: filter.max_age.map(duration_to_ns),
        }
    }
}

impl TryFrom<v1::RunFilter> for RunFilter {
    type Error = Malformed;

    fn try_from(filter: v1::RunFilter) -> Result<Self, Malformed> {
        let verdict = filter.verdict.as_deref().map(Self::parse_verdict).transpose();
        Ok(Self {
            tags: filter.tags.into_iter().map(|term| (term.key, term.pattern)).collect(),
            plan: filter.plan,
            on: v1::SelectorTerm::parse_selector(&filter.on)?,
            verdict: verdict.map_err(|_| Malformed("verdict"))?,
            max_age: filter.max_age_ns.map(Duration::from_nanos),
        })
    }
}

impl From<&RunSummary> for v1::RunSummary {
    fn from(summary: &RunSummary) -> Self {
        Self {
            id: summary.id.0,
            plan: summary.plan.clone(),
            submitted_unix_ns: unix_ns(summary.submitted),
            state: summary.state.number(),
            outcome: summary.outcome.map(Outcome::number),
            drives: summary.drives.clone(),
            ended_unix_ns: summary.ended.map(unix_ns),
            reason: summary.reason.clone(),
            more_reasons: Some(summary.more_reasons),
            failure: summary.failure.map(Outcome::number),
            submitter: summary.submitter.clone(),
            priority: summary.priority,
            waiting: summary.waiting.clone(),
            annotations: annotations_unless_empty(&summary.annotations),
            bays: summary.bays,
            simulated: summary.simulated,
            imported: summary.imported,
        }
    }
}

impl TryFrom<v1::RunSummary> for RunSummary {
    type Error = Malformed;

    fn try_from(mut summary: v1::RunSummary) -> Result<Self, Malformed> {
        // Only an older version leaves `more_reasons` out.
        if summary.more_reasons.is_none() {
            upgrade_old_summary(&mut summary);
        }
        Ok(Self {
            id: RunId(summary.id),
            plan: summary.plan,
            submitted: time_from_unix_ns(summary.submitted_unix_ns),
            state: RunState::from_number(summary.state)?,
            outcome: summary.outcome.map(Outcome::from_number).transpose()?,
            drives: summary.drives,
            ended: summary.ended_unix_ns.map(time_from_unix_ns),
            reason: summary.reason,
            more_reasons: summary.more_reasons.unwrap_or(0),
            failure: summary.failure.map(Outcome::from_number).transpose()?,
            submitter: summary.submitter,
            priority: summary.priority,
            waiting: summary.waiting,
            annotations: summary.annotations.unwrap_or_default().into(),
            bays: summary.bays,
            simulated: summary.simulated,
            imported: summary.imported,
        })
    }
}

/// Corrects a summary from a version that did not count reasons, so that its reason is the worst
/// one. The old version gave the reason from the first agent's share of the run, so it might say
/// that a host was offline when the outcome was that a drive failed.
fn upgrade_old_summary(summary: &mut v1::RunSummary) {
    // Only the wording tells which kind of reason the old version kept. Depending on the wording is
    // safe here, because that version can no longer change.
    let reason = summary.reason.as_deref().unwrap_or_default();
    let (worst_reason, already_has_worst_reason) = match summary.outcome() {
        v1::Outcome::DriveFailed => {
            ("a drive failed", reason.starts_with("drive ") && reason.contains(" failed"))
        }
        v1::Outcome::GateFailed => ("a gate failed", reason == "a gate failed"),
        _ => return,
    };

    summary.failure = summary.outcome;
    if !already_has_worst_reason {
        // The reason that is replaced counts as one of the others.
        summary.more_reasons = Some(u32::from(summary.reason.is_some()));
        summary.reason = Some(worst_reason.to_owned());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Reads a summary that has only the fields of the first release.
    fn read_old_summary(outcome: Outcome, reason: &str) -> RunSummary {
        let stored = v1::RunSummary {
            state: RunState::Cancelled.number(),
            outcome: Some(outcome.number()),
            reason: Some(reason.to_owned()),
            ..Default::default()
        };
        stored.try_into().unwrap()
    }

    #[test]
    fn an_old_summary_takes_its_failure_from_its_outcome() {
        assert_eq!(read_old_summary(Outcome::GateFailed, "").failure, Some(Outcome::GateFailed));
        assert_eq!(read_old_summary(Outcome::Cancelled, "").failure, None);
    }

    #[test]
    fn an_old_summary_does_not_blame_a_host_for_a_failed_drive() {
        let summary = read_old_summary(Outcome::DriveFailed, "rig2 is offline");
        assert_eq!(summary.reason.unwrap(), "a drive failed");
        assert_eq!(summary.more_reasons, 1);
    }

    #[test]
    fn an_old_summary_that_names_the_failed_drive_keeps_its_reason() {
        let reason = "drive rig1/a failed (drive-lost)";
        assert_eq!(read_old_summary(Outcome::DriveFailed, reason).reason.unwrap(), reason);
    }
}
