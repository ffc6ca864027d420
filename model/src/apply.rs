//! Updates a [`Run`] with its events. A *part* is one agent's share of a run, and a *bay* is a
//! drive's position in the run. An *entry* is an event, with the index of its part.
//!
//! A caller starts with [`Run::new`], and passes each part's entries in the order in which they
//! happened. Entries of different parts may be interleaved. The caller uses one of two methods:
//!
//! - [`Run::apply`] keeps everything, which is what a report needs.
//! - `Run::apply_for_outcome` keeps only what decides the run's outcome, and which drives the run
//!   holds a lease on.
//!
//! An entry that names a part, bay or step which the run does not have never causes a panic. When a
//! part ends, the plan's gates (pass-or-fail limits) are checked for its drives, so the run's
//! outcome is up to date after every call.

use std::collections::BTreeMap;

use crate::drive::StripeSet;
use crate::event::{Entry, Event, Outcome, RowId, StepResult, StepStatus};
use crate::gate_result::GateResult;
use crate::header::Header;
use crate::health::HealthPhase;
use crate::results::Results;
use crate::run::Run;
use crate::timeline::TimelineDetail;
use crate::verdict;

impl Run {
    /// Builds a run by [applying](Self::apply) each of `entries`.
    pub fn from_entries(header: Header, entries: impl IntoIterator<Item = Entry>) -> Self {
        let mut run = Self::new(header);
        for entry in entries {
            run.apply(entry);
        }
        run
    }

    /// Whether this run has the part, bay and step that `entry` refers to.
    pub fn can_apply(&self, entry: &Entry) -> bool {
        if entry.part >= self.header.part_count() {
            return false;
        }
        let bays = self.header.bays_of(entry.part);
        let has_step = |step: u32| (step as usize) < self.header.outline.steps.len();

        match &entry.event {
            Event::Placed(drives) => drives.len() == bays.len(),
            Event::Started(_) | Event::Ended(_) => true,
            Event::ReachedBarrier(step)
            | Event::ReachedBarrierSteady(step)
            | Event::PassedBarrier(step, _)
            | Event::Retried(step)
            | Event::Resumed(step) => has_step(*step),
            Event::LedgerUpdated(update) => {
                bays.contains(&update.bay) && update.layers.iter().all(|layer| has_step(layer.step))
            }
            Event::HealthRead(reading) => bays.contains(&reading.bay),
            Event::StepStarted(row_id)
            | Event::Sampled(row_id, _)
            | Event::StepEnded(row_id, _) => {
                bays.contains(&row_id.bay) && row_id.attempt > 0 && has_step(row_id.step)
            }
        }
    }

    /// Updates the run with one entry. An entry that refers to a part, bay or step which the run
    /// does not have is ignored.
    pub fn apply(&mut self, entry: Entry) {
        if !self.can_apply(&entry) {
            return;
        }
        let part = &mut self.parts[entry.part as usize];

        match entry.event {
            Event::Placed(drives) => {
                if let Some(stripe_bytes) = self.header.target.stripe_bytes {
                    let stripe_set = StripeSet { members: &drives, stripe_bytes };
                    self.volumes = stripe_set.volumes_by_member_count();
                }
                part.drives = drives;
            }
            Event::Started(at) => part.started = Some(at),
            Event::ReachedBarrier(step) => {
                part.last_barrier_step = Some(step);
                part.last_needed_step = Some(step);
            }
            Event::ReachedBarrierSteady(step) => part.last_barrier_step = Some(step),
            Event::PassedBarrier(step, at) => {
                part.barrier_times.insert((part.attempt(), step), at);
            }
            Event::Ended(ending) => {
                let a_drive_failed = ending.outcome == Outcome::DriveFailed;
                part.ending = Some(ending);
                if a_drive_failed {
                    self.record_health_failures(entry.part);
                }
                self.update_gate_results(entry.part);
            }
            Event::Retried(step) | Event::Resumed(step) => {
                part.retry_from(step, matches!(entry.event, Event::Resumed(_)));
                self.forget_gate_results(entry.part);
            }
            Event::LedgerUpdated(update) => {
                self.ledgers.entry(update.bay).or_default().apply(*update, part.started);
            }
            Event::HealthRead(reading) => self.health_readings.push(*reading),
            Event::StepStarted(row_id) => {
                part.last_started_step = part.last_started_step.max(row_id.step);
                self.step_results.entry(row_id).or_default();
            }
            Event::Sampled(row_id, sample) => {
                let detail = TimelineDetail::for_all_bays(&self.header);
                self.timelines.entry(row_id.bay).or_default().push(row_id, &sample, detail);
            }
            Event::StepEnded(row_id, result) => {
                if result.status == StepStatus::Failed {
                    self.record_step_failure(row_id.bay, &result);
                }
                self.step_results.insert(row_id, Some(result));
            }
        }
    }

    /// Applies only as much of `entry` as can affect the run's leases and its outcome. Samples and
    /// health readings are dropped. So is a step's result, unless it keeps the run from passing or
    /// the plan has gates.
    pub fn apply_for_outcome(&mut self, entry: &Entry) {
        match &entry.event {
            Event::Sampled(..) | Event::HealthRead(_) => {}
            Event::StepStarted(row_id) => {
                if let Some(part) = self.parts.get_mut(entry.part as usize) {
                    part.last_started_step = part.last_started_step.max(row_id.step);
                }
            }
            Event::StepEnded(_, result) => {
                if result.status == StepStatus::Failed
                    || result.missed_power_cut()
                    || result.is_invalidated_by_pause()
                    || !self.header.outline.gates.is_empty()
                {
                    self.apply(entry.clone());
                }
            }
            _ => self.apply(entry.clone()),
        }
    }

    /// Records that the drive in `bay` failed a step with this `result`. A retry does not undo the
    /// failure.
    fn record_step_failure(&mut self, bay: u32, result: &StepResult) {
        // When the part ends, the reason that its agent gives begins with the words built below.
        // `drive_failure` relies on that to report the failure once, and not twice. In a striped
        // run, the drive to name is the last of `volumes`, which is the volume of all the members.
        let mut reason = match self.volumes.last().or(self.drive_in(bay)) {
            Some(drive) => format!("drive {} failed", drive.address()),
            None => "a drive failed".to_owned(),
        };
        if let Some(note) = result.notes.first() {
            reason += &format!(" ({})", note.code);
        }
        self.failed_bays.insert(bay, reason);
    }

    /// Records which drives of `part` failed because their health got worse. A health check is not
    /// a step, so such a failure appears in no step's result.
    fn record_health_failures(&mut self, part: u32) {
        let bays = self.header.bays_of(part);
        // If the part has only one drive, or one striped volume, its ending already says which
        // drive failed.
        if bays.len() == 1 || self.header.is_striped() {
            return;
        }

        let mut health_before = BTreeMap::new();
        let mut failures = BTreeMap::new();
        for reading in self.health_readings.iter().filter(|reading| bays.contains(&reading.bay)) {
            if reading.phase == HealthPhase::Before {
                health_before.insert(reading.bay, &reading.health);
            } else if let Some(before) = health_before.get(&reading.bay)
                && let Some(degradation) = reading.health.degradation_since(before)
                && let Some(drive) = self.drive_in(reading.bay)
            {
                let reason = format!("drive {} failed: {degradation}", drive.address());
                failures.insert(reading.bay, reason);
            }
        }

        for (bay, reason) in failures {
            self.failed_bays.entry(bay).or_insert(reason);
        }
    }

    /// Checks the gates that can be checked now that `part` has ended.
    fn update_gate_results(&mut self, part: u32) {
        if self.header.outline.gates.is_empty() {
            return;
        }
        if self.ended().is_some() {
            self.gate_results = verdict::check_gates(&Results::from_run(self));
        } else if !self.header.target.together {
            // If the drives do not run together, each drive has a part of its own, so the part's
            // index is also its bay.
            self.check_gates_of_bay(part);
        }
    }

    /// Checks the gates of `bay`, by copying it into a run of its own. Checking the whole run each
    /// time that one of its drives ends would take time that is quadratic in the number of drives.
    fn check_gates_of_bay(&mut self, bay: u32) {
        // A baseline may have figures for thousands of drives, so the figures are moved into the
        // one-bay run and back again, and not cloned.
        let baseline_figures = std::mem::take(&mut self.header.baseline_figures);
        let header = Header { bays: 1, baseline_figures, ..self.header.clone() };

        let mut one_bay_run = Run::new(header);
        one_bay_run.parts[0] = self.part_of(bay).clone();
        for (row_id, result) in self.step_results.range(RowId::of_bays(bay..bay + 1)) {
            one_bay_run.step_results.insert(RowId { bay: 0, ..*row_id }, result.clone());
        }

        for gate_result in verdict::check_gates(&Results::from_run(&one_bay_run)) {
            self.gate_results.push(GateResult { bay, ..gate_result });
        }
        self.header.baseline_figures = one_bay_run.header.baseline_figures;
    }

    /// Drops the gates' results that a retry of `part` may change.
    fn forget_gate_results(&mut self, part: u32) {
        if self.header.target.together {
            self.gate_results.clear();
        } else {
            self.gate_results.retain(|gate_result| gate_result.bay != part);
        }
    }
}
