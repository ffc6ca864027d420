//! The record of a night, which is one occasion on which a campaign was due to run, at whatever
//! time of day. A campaign is a set of plans that a lab runs on a schedule.

use std::collections::BTreeMap;
use std::time::SystemTime;

use crate::event::Outcome;
use crate::ids::RunId;

/// One occasion on which a campaign was due, with its runs and how they came out.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Night {
    pub campaign: String,
    /// The night's number within its campaign, from 1.
    pub number: u64,
    pub due: SystemTime,
    pub finish_by: SystemTime,
    pub runs: Vec<RunId>,
    /// The night's outcome, or `None` until the night has ended.
    pub outcome: Option<Outcome>,
    /// Whether a drive or a gate (a pass-or-fail limit) has failed. This is known before the night
    /// ends.
    pub has_failed: bool,
    /// Why the night did not pass, with the worst reason first.
    pub reasons: Vec<String>,
    /// How many reasons were dropped to keep `reasons` short. If any were, the last line of
    /// `reasons` says how many.
    pub reasons_left_out: u32,
    /// Counts the notes (warnings) on the figures that gates checked. Each key is a note's code,
    /// and its value is the number of drives that have that note.
    pub notes: BTreeMap<String, u32>,
    /// The number of drives that the campaign selected.
    pub drives: u32,
    /// The number of drives that must pass for the night to pass.
    pub min_drives: u32,
    /// The number of drives that passed.
    pub passed: u32,
    /// Each drive's worst outcome, by the drive's address.
    pub outcomes: BTreeMap<String, Outcome>,
    pub simulated: bool,
    /// How many times the coordinator has tried to send the night's result to the webhook.
    pub webhook_attempts: u32,
    pub webhook_delivered: bool,
}

impl Night {
    /// Counts the reasons after the first `shown`, including those that were left out.
    pub fn reasons_after(&self, shown: usize) -> usize {
        // If reasons were left out, the last line only says how many, so it is not counted.
        let kept = self.reasons.len().saturating_sub(usize::from(self.reasons_left_out > 0));
        (kept + self.reasons_left_out as usize).saturating_sub(shown)
    }
}
