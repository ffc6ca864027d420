//! One time that a campaign came due.

use std::collections::BTreeMap;
use std::time::SystemTime;

use crate::event::Outcome;
use crate::ids::RunId;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Night {
    pub campaign: String,
    /// From 1.
    pub number: u64,
    pub due: SystemTime,
    pub finish_by: SystemTime,
    pub runs: Vec<RunId>,
    /// `None` until it has ended.
    pub outcome: Option<Outcome>,
    /// Whether a drive or a gate has failed. This is known before the night ends.
    pub has_failed: bool,
    /// The worst comes first.
    pub reasons: Vec<String>,
    /// How many reasons it did not keep. If there are any, the last of `reasons` says so.
    pub reasons_left_out: u32,
    /// The code of each note on a figure that a gate judged, with the number of drives that have it.
    pub notes: BTreeMap<String, u32>,
    /// How many drives were selected, how many must pass, and how many did.
    pub drives: u32,
    pub min_drives: u32,
    pub passed: u32,
    /// The worst that each drive did, by its address.
    pub outcomes: BTreeMap<String, Outcome>,
    pub simulated: bool,
    pub webhook_attempts: u32,
    pub webhook_delivered: bool,
}

impl Night {
    /// How many reasons it has after its first `shown`, whether it kept them or not.
    pub fn reasons_after(&self, shown: usize) -> usize {
        // The line that counts those that were left out is not a reason itself.
        let kept = self.reasons.len().saturating_sub(usize::from(self.reasons_left_out > 0));
        (kept + self.reasons_left_out as usize).saturating_sub(shown)
    }
}
