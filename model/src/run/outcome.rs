//! How a run came out, and why. Every list, page and report takes the outcome from here.
//!
//! A *part* is one agent's share of a run, and a *bay* is a drive's position in the run. A part's
//! *ending* records when the part ended, its [`Outcome`] and the reason. A *gate* is a pass-or-fail
//! limit on a step's figure.

use std::cmp::Reverse;
use std::collections::HashSet;

use super::Run;
use crate::event::{Ending, Outcome};

impl Run {
    /// The worst outcome among the run's drives, parts and gates, or `None` until every part has
    /// ended.
    pub fn outcome(&self) -> Option<Outcome> {
        self.ended()?;
        Some(self.worst_so_far())
    }

    /// Returns `DriveFailed` or `GateFailed` from the moment that either is known. The run may
    /// still be going on, but nothing that happens later can make it pass.
    pub fn failure(&self) -> Option<Outcome> {
        let worst = self.worst_so_far();
        if worst.is_failure() { Some(worst) } else { None }
    }

    fn worst_so_far(&self) -> Outcome {
        if !self.failed_bays.is_empty() {
            return Outcome::DriveFailed;
        }
        let part_outcomes = self.endings().map(|ending| ending.outcome);
        let gate_outcomes = self.gate_results.iter().map(|gate| gate.outcome);
        part_outcomes.chain(gate_outcomes).max().unwrap_or(Outcome::Passed)
    }

    /// The worst outcome among a bay's drive, its part and its gates, or `None` until that part has
    /// ended.
    pub fn outcome_of(&self, bay: u32) -> Option<Outcome> {
        let mut worst = self.part_of(bay).ending.as_ref()?.outcome;
        if self.drive_failure(bay).is_some() {
            return Some(Outcome::DriveFailed);
        }
        if self.only_neighbour_failed(bay) {
            worst = Outcome::Unproven;
        }

        for gate in &self.gate_results {
            if gate.bay == self.bay_with_rows(bay) {
                worst = worst.max(gate.outcome);
            }
        }
        Some(worst)
    }

    /// Whether the part of `bay` ended with `DriveFailed` only because another of the part's drives
    /// failed. All the drives of a part share one ending, so nothing says whether this bay's drive
    /// would have passed.
    pub fn only_neighbour_failed(&self, bay: u32) -> bool {
        let bays_of_part = self.header.bays_of(self.header.part_of(bay));
        self.failed_ending(bay).is_some()
            && self.drive_failure(bay).is_none()
            && self.failed_bays.range(bays_of_part).next().is_some()
    }

    /// Why the drive in `bay` failed, or `None` if it has not. If a striped volume fails, all of
    /// its members count as failed.
    pub fn drive_failure(&self, bay: u32) -> Option<&str> {
        let part_reason = self.failed_ending(bay).and_then(|ending| ending.reason.as_deref());

        let Some(own_reason) = self.failed_bays.get(&self.bay_with_rows(bay)) else {
            // No failure is recorded for this bay, so the ending is blamed on this drive only if
            // the part has no other drive.
            let is_only_drive = self.header.bays_of(self.header.part_of(bay)).len() == 1;
            return if is_only_drive { part_reason } else { None };
        };

        // The ending's reason is preferred if it repeats the drive's own reason and adds to it, for
        // example that the drive is now quarantined. A stored ending names its drive only in its
        // sentence, so the two reasons have to be compared as text. This chooses only the wording:
        // the drive has failed either way.
        match part_reason {
            Some(part_reason) if part_reason.starts_with(own_reason) => Some(part_reason),
            _ => Some(own_reason),
        }
    }

    /// The ending of the part of `bay`, if its outcome is `DriveFailed`.
    fn failed_ending(&self, bay: u32) -> Option<&Ending> {
        let ending = self.part_of(bay).ending.as_ref()?;
        if ending.outcome == Outcome::DriveFailed { Some(ending) } else { None }
    }

    /// Every reason so far why the run does not pass. Each is given once, and the worst comes
    /// first.
    pub fn reasons(&self) -> Vec<&str> {
        self.reasons_with_outcomes().into_iter().map(|(_, reason)| reason).collect()
    }

    /// The run's [reasons](Self::reasons), each with the outcome that it leads to.
    pub fn reasons_with_outcomes(&self) -> Vec<(Outcome, &str)> {
        let mut reasons = Vec::new();
        for reason in self.failed_bays.keys().filter_map(|bay| self.drive_failure(*bay)) {
            reasons.push((Outcome::DriveFailed, reason));
        }
        for ending in self.endings() {
            if let Some(reason) = &ending.reason {
                reasons.push((ending.outcome, reason.as_str()));
            }
        }

        let any_gate_has = |outcome| self.gate_results.iter().any(|gate| gate.outcome == outcome);
        if any_gate_has(Outcome::GateFailed) {
            reasons.push((Outcome::GateFailed, "a gate failed"));
        }
        if any_gate_has(Outcome::Unproven) {
            reasons.push((Outcome::Unproven, "a gate is inconclusive"));
        }

        // The sort is stable, so reasons with the same outcome stay in the order of their bays.
        // There are only a few different outcomes to sort by, so the sort takes linear time.
        reasons.sort_by_key(|(outcome, _)| Reverse(*outcome));
        let mut seen = HashSet::new();
        reasons.retain(|(_, reason)| seen.insert(*reason));
        reasons
    }
}
