//! The progress of one *part*, which is one agent's share of a run, through all of its attempts.
//!
//! If drives on several hosts start each step at the same moment, they form a *group*, and each
//! host waits for the others at a *barrier* before each step.

use std::collections::BTreeMap;
use std::time::SystemTime;

use crate::drive::Drive;
use crate::event::Ending;

/// The share of a run that one agent carries out under one lease of drives. Except for `retries`
/// and `barrier_times`, the fields describe the latest attempt.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Part {
    /// The part's drives in the order of their positions in the run. This is empty until they have
    /// been assigned.
    pub drives: Vec<Drive>,
    pub started: Option<SystemTime>,
    pub ending: Option<Ending>,
    /// Each retry so far, with the earliest first.
    pub retries: Vec<PartRetry>,
    /// The last step that the attempt has begun.
    pub last_started_step: u32,
    /// The last step for which the attempt has reached the barrier between hosts.
    pub last_barrier_step: Option<u32>,
    /// The last step that the part's own drives needed to run. This falls behind
    /// `last_barrier_step` once those drives have reached a steady state, and the part repeats
    /// steps only for the sake of other hosts.
    pub last_needed_step: Option<u32>,
    /// When the part passed the barrier between hosts, by attempt and step.
    pub barrier_times: BTreeMap<(u32, u32), SystemTime>,
}

/// The change from one attempt at a part to the next.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PartRetry {
    /// How the earlier attempt ended.
    pub earlier_ending: Option<Ending>,
    /// The step from which the new attempt starts.
    pub first_step: u32,
    /// Whether the new attempt goes on with the drives as the earlier one left them.
    pub resumes: bool,
}

impl Part {
    /// The number of the latest attempt, from 1.
    pub fn attempt(&self) -> u32 {
        self.retries.len() as u32 + 1
    }

    /// The step from which the latest attempt starts.
    pub fn first_step(&self) -> u32 {
        self.retries.last().map_or(0, |retry| retry.first_step)
    }

    /// Whether the latest attempt goes on with the drives as the one before it left them.
    pub fn is_resumed(&self) -> bool {
        self.retries.last().is_some_and(|retry| retry.resumes)
    }

    /// The attempt whose result counts for `step`, which is the latest one that includes the step.
    pub fn attempt_at(&self, step: u32) -> u32 {
        match self.retries.iter().rposition(|retry| retry.first_step <= step) {
            // The retry at index 0 starts attempt 2.
            Some(index) => index as u32 + 2,
            None => 1,
        }
    }

    /// How the attempt with this number ended, or `None` if it has not ended.
    pub fn ending_of(&self, attempt: u32) -> Option<&Ending> {
        match self.retries.get(attempt as usize - 1) {
            Some(retry) => retry.earlier_ending.as_ref(),
            None => self.ending.as_ref(),
        }
    }

    pub fn is_queued(&self) -> bool {
        self.started.is_none() && self.ending.is_none()
    }

    pub fn is_leased(&self) -> bool {
        self.started.is_some() && self.ending.is_none()
    }

    /// Queues the part again, for an attempt that starts from `first_step`.
    pub(crate) fn retry_from(&mut self, first_step: u32, resumes: bool) {
        self.retries.push(PartRetry { earlier_ending: self.ending.take(), first_step, resumes });
        self.started = None;
        self.last_started_step = first_step;
        self.last_barrier_step = None;
        self.last_needed_step = None;
    }
}
