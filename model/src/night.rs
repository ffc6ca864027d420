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
    pub reasons: Vec<String>,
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
