//! A run's header: everything that was decided when the run was submitted.
//!
//! A *bay* is a drive's position in the run, counted from 0. A *part* is one agent's share of a
//! run. If the drives run *together* (start each step at the same moment), a part is all of them
//! that are on one host. Otherwise each drive is a part.

use std::ops::Range;
use std::time::SystemTime;

use crate::annotations::Annotations;
use crate::baseline::BaselineFigure;
use crate::ids::{RunId, RunKey};
use crate::plan::{Outline, Plan, PlanSource, Target};
use crate::verified_run::VerifiedRun;

/// What a run was asked to do. Only its annotations can change once the run has been submitted.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Header {
    pub id: RunId,
    pub key: RunKey,
    pub submitted: SystemTime,
    /// The seed of the run's random addresses, like fio's `randseed`.
    pub seed: u64,
    pub source: PlanSource,
    /// The plan's steps as they were expanded at submission, so that reading a run never means
    /// compiling its plan.
    pub outline: Outline,
    pub target: Target,
    /// The number of drives in the run.
    pub bays: u32,
    /// If the drives run together on several hosts, this lists the bay at which each host's drives
    /// begin, leaving out the first host. For example, two hosts with four drives each give `[4]`.
    /// The list is empty for any other run.
    pub host_boundaries: Vec<u32>,
    pub queue_options: QueueOptions,
    /// The figures from earlier runs (baselines) that the plan's pass-or-fail limits (gates)
    /// compare with.
    pub baseline_figures: Vec<BaselineFigure>,
    /// The version of ssdrig that expanded the plan.
    pub version: String,
    /// The W3C `traceparent` under which the run's OpenTelemetry spans belong.
    pub trace_parent: Option<String>,
    pub annotations: Annotations,
    /// Whether the run's store takes the ledger's updates, as every release but the first does.
    pub keeps_ledgers: bool,
    /// The earlier run whose data this run checks, if `ssdrig verify` made this run.
    pub verified_run: Option<Box<VerifiedRun>>,
}

impl Header {
    /// Makes the header of a new run. `plan` must be what `source` compiles to.
    pub fn new(
        id: RunId,
        key: RunKey,
        submitted: SystemTime,
        source: PlanSource,
        plan: &Plan,
        bays: u32,
    ) -> Self {
        // The key is random, and four of its bytes give a seed that is short enough to type.
        let [a, b, c, d, ..] = key.0;
        let seed = u32::from_le_bytes([a, b, c, d]);

        Self {
            id,
            key,
            submitted,
            seed: seed.into(),
            source,
            outline: plan.outline(),
            target: plan.target.clone(),
            bays,
            version: env!("CARGO_PKG_VERSION").to_owned(),
            trace_parent: None,
            host_boundaries: Vec::new(),
            queue_options: QueueOptions::default(),
            baseline_figures: Vec::new(),
            annotations: Annotations::default(),
            keeps_ledgers: true,
            verified_run: None,
        }
    }

    /// The ID of the run's OpenTelemetry trace, which is the second field of a `traceparent`.
    pub fn trace_id(&self) -> Option<&str> {
        self.trace_parent.as_ref()?.split('-').nth(1)
    }

    /// The key of the run that may have left a hold on this run's drives, and yet does not keep this
    /// run off them. That is the run itself, or the one that it verifies.
    pub fn holding_run(&self) -> RunKey {
        self.verified_run.as_ref().map_or(self.key, |verified| verified.key)
    }

    /// The number of parts: one for each host if the drives run together, or else one for each
    /// drive.
    pub fn part_count(&self) -> u32 {
        if self.target.together { self.host_boundaries.len() as u32 + 1 } else { self.bays }
    }

    /// Whether the run's drives run together on more than one host.
    pub fn spans_hosts(&self) -> bool {
        !self.host_boundaries.is_empty()
    }

    /// Whether the run's drives are the members of one RAID-0 volume.
    pub fn is_striped(&self) -> bool {
        self.target.stripe_bytes.is_some()
    }

    /// The number of bays that run `step`. That is all of them, unless the plan's matrix sweeps the
    /// key `bays` (the number of drives in use), and gives the step a smaller number.
    pub fn working_bays(&self, step: u32) -> usize {
        let wanted = self.outline.steps[step as usize].point.bays().unwrap_or(self.bays);
        wanted.clamp(1, self.bays) as usize
    }

    /// The bays that belong to `part`.
    pub fn bays_of(&self, part: u32) -> Range<u32> {
        if !self.target.together {
            return part..part + 1;
        }
        self.first_bay_of_host(part)..self.first_bay_of_host(part + 1)
    }

    /// For drives that run together, the first bay of a host. Past the last host, this is the
    /// number of bays.
    fn first_bay_of_host(&self, host_index: u32) -> u32 {
        if host_index == 0 {
            return 0;
        }
        self.host_boundaries.get(host_index as usize - 1).copied().unwrap_or(self.bays)
    }

    /// The index of the part that `bay` belongs to.
    pub fn part_of(&self, bay: u32) -> u32 {
        if self.target.together {
            self.host_boundaries.partition_point(|first_bay| *first_bay <= bay) as u32
        } else {
            bay
        }
    }
}

/// Who put a run in a lab's queue, and how the queue is to treat the run.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct QueueOptions {
    /// The name of the access token, or of the campaign (a scheduled set of plans), that submitted
    /// the run.
    pub submitter: Option<String>,
    /// A run with a higher priority starts first.
    pub priority: i32,
    /// The time at which the coordinator stops whatever is still queued or running.
    pub deadline: Option<SystemTime>,
}
