//! What can follow a run, or an attempt at it: another attempt, or a later check of its data.
//!
//! A *part* is one agent's share of a run, and a *bay* is a drive's position in the run. A bay's
//! *ledger* says what its drive should hold. A *chain* is the steps from one purge (a step that
//! erases the drive) to the next.

use std::ops::Range;
use std::time::SystemTime;

use super::Run;
use crate::event::{Event, Halt, Outcome, RowId, StepStatus};
use crate::plan::StepKind;
use crate::session::AttemptStart;
use crate::verified_run::{VerifiedBay, VerifiedRun};

impl Run {
    /// The parts that must start an attempt together with the part at `index`, and that one itself.
    pub fn group_of(&self, index: u32) -> Range<u32> {
        if self.header.spans_hosts() { 0..self.header.part_count() } else { index..index + 1 }
    }

    /// The bays of a part that have a ledger of their own. A striped volume has only one.
    fn bays_with_ledgers(&self, index: u32) -> Range<u32> {
        if self.header.is_striped() { 0..1 } else { self.header.bays_of(index) }
    }

    /// Returns the event that gives each part of a `group` its next attempt.
    ///
    /// With `resumes`, that attempt goes on from the step that the slowest part was in, provided that
    /// the state of every drive is known. Otherwise it starts at the beginning of that step's chain,
    /// because each step depends on the state that the earlier ones left.
    pub fn next_attempt(&self, group: Range<u32>, resumes: bool) -> Event {
        let steps = group.clone().map(|index| self.parts[index as usize].last_started_step);
        let slowest_step = steps.min().unwrap_or(0);

        let mut bays = group.flat_map(|index| self.bays_with_ledgers(index));
        if resumes && bays.all(|bay| self.is_state_known(bay)) {
            Event::Resumed(self.header.outline.resumption_start(slowest_step))
        } else {
            Event::Retried(self.header.outline.chain_start(slowest_step))
        }
    }

    /// Whether it is known what the run has left on the drive in `bay`. A simulated drive keeps
    /// nothing.
    fn is_state_known(&self, bay: u32) -> bool {
        self.ledgers.get(&bay).is_some_and(|ledger| ledger.is_whole())
            || self.drive_in(bay).is_some_and(|drive| drive.is_read_only)
            || self.header.verified_run.is_some()
    }

    /// Returns where the latest attempt at the part at `index` starts.
    pub fn attempt_start(&self, index: u32) -> AttemptStart {
        let part = &self.parts[index as usize];
        let bays = self.bays_with_ledgers(index);
        let ledgers = self.ledgers.range(bays.clone());
        let mut start = AttemptStart {
            first_step: part.first_step(),
            resumes: part.is_resumed(),
            ledgers: ledgers.map(|(bay, ledger)| (*bay, ledger.clone())).collect(),
            ..AttemptStart::default()
        };

        for (id, result) in self.step_results.range(RowId::of_bays(bays)) {
            let Some(result) = result else { continue };
            if result.missed_power_cut() {
                start.bays_with_missed_cuts.insert(id.bay);
            }
            if result.is_invalidated_by_pause() && id.attempt == part.attempt_at(id.step) {
                start.bays_with_paused_steps.insert(id.bay);
            }
        }
        start
    }

    /// Returns the parts that `ssdrig resume` goes on with, or says why there are none.
    pub fn resumable_parts(&self) -> Result<Vec<u32>, Halt> {
        let parts = self.parts_cut_short()?;
        for bay in parts.iter().flat_map(|index| self.bays_with_ledgers(*index)) {
            let Some(drive) = self.drive_in(bay) else { continue };
            if !self.is_state_known(bay) && self.may_have_written_in(bay, 1) {
                let reason = format!(
                    "run {} cannot go on, because it has no whole record of what it wrote to {}; \
                     start the plan again",
                    self.header.id,
                    drive.address()
                );
                return Err(Halt::new(Outcome::Refused, reason));
            }
        }
        Ok(parts)
    }

    /// Whether `ssdrig resume` is worth trying, as far as can be told without the run's ledgers.
    pub fn may_be_resumed(&self) -> bool {
        self.header.keeps_ledgers && !self.step_results.is_empty() && self.parts_cut_short().is_ok()
    }

    /// Returns the parts that could go on if their ledgers are whole, or says why there are none.
    fn parts_cut_short(&self) -> Result<Vec<u32>, Halt> {
        let id = self.header.id;
        let cannot = |why: &str| Halt::new(Outcome::BadPlan, format!("run {id} {why}"));
        if self.is_imported() {
            return Err(cannot("was imported from fio, and has no plan to go on with"));
        }
        if self.ended().is_none() {
            return Err(cannot(
                "has not ended. If its agent is down, it is retried or resumed when that is back",
            ));
        }

        let was_cut_short = |index: &u32| {
            let part = &self.parts[*index as usize];
            let has_failed = self.failed_bays.range(self.header.bays_of(*index)).next().is_some();
            !has_failed
                && part.ending.as_ref().is_some_and(|ending| match ending.outcome {
                    Outcome::Interrupted | Outcome::Cancelled | Outcome::RigFailed => true,
                    // A drive may be refused because it is missing for now.
                    Outcome::Refused => part.attempt() > 1,
                    _ => false,
                })
        };
        let parts: Vec<u32> = (0..self.header.part_count()).filter(was_cut_short).collect();
        if parts.is_empty() {
            let why = match self.failure() {
                Some(_) => "has failed, and going on would overwrite the evidence",
                None if self.outcome() == Some(Outcome::Unproven) => {
                    "is inconclusive for a reason that going on cannot mend; its report says why"
                }
                None => "was not interrupted, so there is nothing to go on with",
            };
            return Err(cannot(why));
        }
        if self.header.spans_hosts() && parts.len() < self.parts.len() {
            return Err(cannot("ran on several hosts together, and only some of them can go on"));
        }

        for bay in parts.iter().flat_map(|index| self.bays_with_ledgers(*index)) {
            if self.drive_in(bay).is_some_and(|drive| !drive.outlives_run()) {
                return Err(cannot(
                    "cannot go on, because only an enrolled drive keeps its state; run it again",
                ));
            }
        }
        Ok(parts)
    }

    /// Returns all that a later run needs to check this run's data, or says why it cannot.
    pub fn to_verified_run(&self) -> Result<VerifiedRun, Halt> {
        let header = &self.header;
        let id = header.id;
        if self.ended().is_none() {
            return Err(Halt::new(Outcome::BadPlan, format!("run {id} has not ended")));
        }
        if let Some(verified) = &header.verified_run {
            let reason = format!(
                "run {id} wrote nothing; to repeat its check, run `ssdrig verify {}`",
                verified.id
            );
            return Err(Halt::new(Outcome::BadPlan, reason));
        }

        let mut bays = Vec::new();
        for (&bay, ledger) in self.ledgers.iter().filter(|(_, ledger)| ledger.has_data_to_check()) {
            let drives = if header.is_striped() {
                self.drives().take(ledger.head.stripe_members as usize).cloned().collect()
            } else {
                Vec::from_iter(self.drive_in(bay).cloned())
            };
            if !ledger.is_whole() {
                let reason = format!(
                    "it is not known what run {id} last wrote to {}, because some of its events \
                     never arrived",
                    drives.first().map_or("its drive".to_owned(), |drive| drive.address())
                );
                return Err(Halt::new(Outcome::Unproven, reason));
            }
            bays.push(VerifiedBay { bay, drives, ledger: ledger.clone() });
        }

        if bays.is_empty() {
            let why =
                if self.drives().all(|drive| drive.is_simulated() || drive.is_temporary_file()) {
                    "left no data to verify, because its drives ended with it"
                } else {
                    "has no record of data to verify. A run has one if its plan verifies, or has \
                 `verifiable = true`"
                };
            return Err(Halt::new(Outcome::BadPlan, format!("run {id} {why}")));
        }
        let source = header.source.clone();
        Ok(VerifiedRun {
            id,
            key: header.key,
            seed: header.seed,
            source,
            bay_count: header.bays,
            bays,
        })
    }

    /// Whether the run may have changed the data of the drive in `bay`, in an attempt that started
    /// after `time`.
    pub fn may_have_written_since(&self, bay: u32, time: SystemTime) -> bool {
        let part = self.part_of(bay);
        let first_start =
            self.ledgers.get(&self.bay_with_rows(bay)).and_then(|ledger| ledger.started);
        if first_start.is_some_and(|started| started > time) || self.header.submitted > time {
            return self.may_have_written_in(bay, 1);
        }
        part.started.is_some_and(|started| started > time)
            && self.may_have_written_in(bay, part.attempt())
    }

    /// Whether the run may have changed the data of the drive in `bay`, from `first_attempt` on.
    fn may_have_written_in(&self, bay: u32, first_attempt: u32) -> bool {
        let bay = self.bay_with_rows(bay);
        self.step_results.range(RowId::of_bays(bay..bay + 1)).any(|(id, result)| {
            let result = result.as_deref();
            if id.attempt < first_attempt
                || result.is_some_and(|result| result.status == StepStatus::Skipped)
            {
                return false;
            }
            match self.header.outline.steps[id.step as usize].kind() {
                Some(StepKind::SequentialRead | StepKind::RandomRead | StepKind::Verify) => false,
                Some(StepKind::Idle | StepKind::Flush | StepKind::Rounds | StepKind::SelfTest) => {
                    false
                }
                // What a hook does is known only on the drive's machine, which keeps its own record.
                Some(StepKind::Hook) => false,
                Some(StepKind::Replay | StepKind::SequentialMixed | StepKind::RandomMixed) => {
                    let done = result.filter(|result| result.status == StepStatus::Done);
                    done.and_then(|result| result.measurement.as_ref()).is_none_or(|measurement| {
                        measurement.tallies.write.ios + measurement.tallies.trim.ios > 0
                    })
                }
                _ => true,
            }
        })
    }
}
