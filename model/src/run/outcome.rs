//! How a run came out, and why. Every list, page and report takes its answer from here.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashSet};

use super::{Header, Run};
use crate::event::{Cell, Outcome, StepResult};
use crate::health::Moment;
use crate::results::Results;
use crate::verdict::{self, Answer};

impl Outcome {
    /// Whether a drive or a gate failed, as opposed to the rig, the plan or nothing at all.
    pub fn is_failure(self) -> bool {
        matches!(self, Self::GateFailed | Self::DriveFailed)
    }
}

impl Run {
    /// The worst outcome of its drives, its parts and its gates, once all parts have ended.
    pub fn outcome(&self) -> Option<Outcome> {
        self.ended()?;
        Some(self.worst_so_far())
    }

    /// `DriveFailed` or `GateFailed`, from the moment that either is known. The run may still be
    /// going on, but nothing that happens later can make it pass.
    pub fn failure(&self) -> Option<Outcome> {
        let worst = self.worst_so_far();
        if worst.is_failure() { Some(worst) } else { None }
    }

    fn worst_so_far(&self) -> Outcome {
        if !self.failed_bays.is_empty() {
            return Outcome::DriveFailed;
        }
        let endings = self.parts.iter().filter_map(|part| part.ending.as_ref());
        let of_parts = endings.map(|ending| ending.outcome);
        let of_gates = self.answers.iter().map(|answer| answer.outcome);
        of_parts.chain(of_gates).max().unwrap_or(Outcome::Passed)
    }

    /// The worst outcome of a bay's drive, its part and its gates, once that part has ended.
    pub fn outcome_of(&self, bay: u32) -> Option<Outcome> {
        let mut worst = self.part_of(bay).ending.as_ref()?.outcome;
        if self.drive_failure(bay).is_some() {
            return Some(Outcome::DriveFailed);
        }
        if self.is_bystander(bay) {
            worst = Outcome::Unproven;
        }
        for answer in &self.answers {
            if answer.bay == self.bay_with_rows(bay) {
                worst = worst.max(answer.outcome);
            }
        }
        Some(worst)
    }

    /// Whether the part of `bay` has failed only because of another of its drives. A part has one
    /// ending, so nothing says whether this drive would have passed.
    pub fn is_bystander(&self, bay: u32) -> bool {
        let ending = self.part_of(bay).ending.as_ref();
        let neighbours = self.header.bays_of(self.header.part_of(bay));
        ending.is_some_and(|ending| ending.outcome == Outcome::DriveFailed)
            && self.drive_failure(bay).is_none()
            && self.failed_bays.range(neighbours).next().is_some()
    }

    /// Why the drive in `bay` failed, if it has. The members of a stripe fail as one.
    pub fn drive_failure(&self, bay: u32) -> Option<&str> {
        let ending = self.part_of(bay).ending.as_ref();
        let ending = ending.filter(|ending| ending.outcome == Outcome::DriveFailed);
        let of_part = ending.and_then(|ending| ending.reason.as_deref());
        let is_alone = self.header.bays_of(self.header.part_of(bay)).len() == 1;
        match (self.failed_bays.get(&self.bay_with_rows(bay)), of_part) {
            // The ending may say the same and more, such as that the drive is now quarantined.
            (Some(of_step), Some(of_part)) if of_part.starts_with(of_step) => Some(of_part),
            (Some(of_step), _) => Some(of_step),
            // The ending is surely about this drive only if the part has no other.
            (None, _) if is_alone => of_part,
            (None, _) => None,
        }
    }

    /// A volume does its steps as bay 0, whichever of its members is asked about.
    pub fn bay_with_rows(&self, bay: u32) -> u32 {
        if self.header.target.stripe_bytes.is_some() { 0 } else { bay }
    }

    /// Every reason so far why it does not pass, each once, and the worst first.
    pub fn reasons(&self) -> Vec<&str> {
        self.reasons_with_outcomes().into_iter().map(|(_, reason)| reason).collect()
    }

    /// Its [reasons](Self::reasons), each with the outcome that it leads to.
    pub fn reasons_with_outcomes(&self) -> Vec<(Outcome, &str)> {
        let mut reasons = Vec::new();
        for reason in self.failed_bays.keys().filter_map(|bay| self.drive_failure(*bay)) {
            reasons.push((Outcome::DriveFailed, reason));
        }
        for ending in self.parts.iter().filter_map(|part| part.ending.as_ref()) {
            if let Some(reason) = &ending.reason {
                reasons.push((ending.outcome, reason.as_str()));
            }
        }
        for (outcome, reason) in
            [(Outcome::GateFailed, "a gate failed"), (Outcome::Unproven, "a gate is inconclusive")]
        {
            if self.answers.iter().any(|answer| answer.outcome == outcome) {
                reasons.push((outcome, reason));
            }
        }
        // The sort is stable, so equals stay in the order of their bays. It has only as many
        // different keys as there are outcomes, which makes it linear.
        reasons.sort_by_key(|(outcome, _)| Reverse(*outcome));
        let mut seen = HashSet::new();
        reasons.retain(|(_, reason)| seen.insert(*reason));
        reasons
    }

    /// Remembers that `bay` failed a step with this `result`. A retry does not undo that.
    pub(super) fn note_failure(&mut self, bay: u32, result: &StepResult) {
        // The agent will begin the part's ending with these words, so the two make one reason.
        let mut reason = match self.volumes.last().or(self.drive_in(bay)) {
            Some(drive) => format!("drive {} failed", drive.address()),
            None => "a drive failed".to_owned(),
        };
        if let Some(note) = result.notes.first() {
            reason += &format!(" ({})", note.code);
        }
        self.failed_bays.insert(bay, reason);
    }

    /// Remembers the drives of `part` that failed their health checks, which are no steps.
    pub(super) fn note_harm(&mut self, part: u32) {
        let bays = self.header.bays_of(part);
        if bays.len() == 1 || self.header.target.stripe_bytes.is_some() {
            return;
        }
        let mut before = BTreeMap::new();
        let mut harmed = BTreeMap::new();
        for checkup in self.checkups.iter().filter(|checkup| bays.contains(&checkup.bay)) {
            if checkup.moment == Moment::Before {
                before.insert(checkup.bay, &checkup.health);
            } else if let Some(before) = before.get(&checkup.bay)
                && let Some(harm) = checkup.health.harm_since(before)
                && let Some(drive) = self.drive_in(checkup.bay)
            {
                harmed.insert(checkup.bay, format!("drive {} failed: {harm}", drive.address()));
            }
        }
        for (bay, reason) in harmed {
            self.failed_bays.entry(bay).or_insert(reason);
        }
    }

    /// Brings the gates' answers up to date, now that `part` has ended.
    pub(super) fn judge_gates(&mut self, part: u32) {
        if self.header.outline.gates.is_empty() {
            return;
        }
        if self.ended().is_some() {
            self.answers = verdict::answers(&Results::of(self));
        } else if !self.header.target.together {
            // Drives that run apart have a part each, so the part's number is its bay's.
            self.judge_one_bay(part);
        }
    }

    /// Judges `bay` as a run of its own. To judge the whole run each time that one of its drives
    /// ends would take time in the square of their number.
    fn judge_one_bay(&mut self, bay: u32) {
        // A baseline may have figures of thousands of drives, so they are lent and not copied.
        let references = std::mem::take(&mut self.header.references);
        let mut alone = Run::new(Header { bays: 1, references, ..self.header.clone() });
        alone.parts[0] = self.part_of(bay).clone();
        let first_cell = |bay| Cell { bay, step: 0, attempt: 0 };
        for (cell, result) in self.cells.range(first_cell(bay)..first_cell(bay + 1)) {
            alone.cells.insert(Cell { bay: 0, ..*cell }, result.clone());
        }
        for answer in verdict::answers(&Results::of(&alone)) {
            self.answers.push(Answer { bay, ..answer });
        }
        self.header.references = alone.header.references;
    }

    /// Drops the answers that a retry of `part` may change.
    pub(super) fn forget_answers(&mut self, part: u32) {
        if self.header.target.together {
            self.answers.clear();
        } else {
            self.answers.retain(|answer| answer.bay != part);
        }
    }
}
