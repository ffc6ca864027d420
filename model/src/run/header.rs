//! What was asked of a run.

use std::ops::Range;
use std::time::SystemTime;

use crate::ids::{RunId, RunKey};
use crate::plan::{Outline, Plan, PlanSource, Target};
use crate::verdict::Reference;

/// What was asked. It never changes.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Header {
    pub id: RunId,
    pub key: RunKey,
    pub submitted: SystemTime,
    pub seed: u64,
    pub source: PlanSource,
    /// The source as it was expanded then, so that reading a run never means compiling its plan.
    pub outline: Outline,
    pub target: Target,
    pub bays: u32,
    /// If they run together on several hosts, the first bay of each host but the first.
    pub split: Vec<u32>,
    pub terms: Terms,
    pub references: Vec<Reference>,
    /// The version of ssdrig that expanded the plan.
    pub version: String,
    /// The W3C `traceparent` under which the run's spans belong.
    pub trace_parent: Option<String>,
}

impl Header {
    /// The header of a new run of `plan`, which `source` compiled to. Its seed comes from its
    /// random key, and is short enough to type.
    pub fn new(
        id: RunId,
        key: RunKey,
        submitted: SystemTime,
        source: PlanSource,
        plan: &Plan,
        bays: u32,
    ) -> Self {
        let [a, b, c, d, ..] = key.0;
        Self {
            id,
            key,
            submitted,
            seed: u32::from_le_bytes([a, b, c, d]).into(),
            source,
            outline: plan.outline(),
            target: plan.target.clone(),
            bays,
            version: env!("CARGO_PKG_VERSION").to_owned(),
            trace_parent: None,
            split: Vec::new(),
            terms: Terms::default(),
            references: Vec::new(),
        }
    }

    pub fn trace_id(&self) -> Option<&str> {
        self.trace_parent.as_ref()?.split('-').nth(1)
    }

    pub fn parts(&self) -> u32 {
        if self.target.together { self.split.len() as u32 + 1 } else { self.bays }
    }

    pub fn spans_hosts(&self) -> bool {
        !self.split.is_empty()
    }

    /// How many bays do a step: all of them, unless its point says fewer.
    pub fn working_bays(&self, step: u32) -> usize {
        self.outline.steps[step as usize].point.bays().unwrap_or(self.bays).clamp(1, self.bays)
            as usize
    }

    pub fn bays_of(&self, part: u32) -> Range<u32> {
        let bound = |part: u32| {
            part.checked_sub(1)
                .map_or(0, |it| self.split.get(it as usize).copied().unwrap_or(self.bays))
        };
        if self.target.together { bound(part)..bound(part + 1) } else { part..part + 1 }
    }

    pub fn part_of(&self, bay: u32) -> u32 {
        if self.target.together {
            self.split.partition_point(|first| *first <= bay) as u32
        } else {
            bay
        }
    }
}

/// How a run was put in a lab's queue.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Terms {
    /// The name of the token, or of the campaign.
    pub submitter: Option<String>,
    /// Higher goes first.
    pub priority: i32,
    /// Whatever has not ended by then is stopped.
    pub deadline: Option<SystemTime>,
}
