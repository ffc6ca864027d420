//! A plan's `[target]`: which of a lab's drives run it, and how they share their test machines.

use std::time::Duration;

use crate::drive::{Drive, Isolation};
use crate::selector::Selector;

/// Which drives run a plan, and how they share their test machines.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Target {
    /// The drives that may run the plan. This is empty if the plan leaves the choice to the user.
    pub select: Selector,
    pub count: DriveCount,
    pub isolate: Isolation,
    /// Whether the drives are all assigned to the run at once, and start each step at the same
    /// moment.
    pub together: bool,
    /// The stripe size, if the drives form one RAID-0 volume. Striped drives always run together.
    pub stripe_bytes: Option<u64>,
    /// How many times a lab retries an agent's share of the run, if that agent dies.
    pub retries: u32,
    pub on_interrupt: OnInterrupt,
    /// Whether the run holds its drives until it is verified. This is the key `verifiable`, at the
    /// top of the plan.
    pub is_verifiable: bool,
    /// If the drives run together on several hosts, how long a host waits for the other hosts
    /// before each step.
    pub barrier_timeout: Duration,
    /// Whether the plan is known to do nothing but read and idle, so that a read-only drive will do.
    /// This is no key of the plan. A lab's coordinator works it out from the steps and their traces.
    pub only_reads: bool,
}

impl Target {
    /// Whether `drive` permits what the plan does.
    pub fn is_permitted_on(&self, drive: &Drive) -> bool {
        self.only_reads || !drive.is_read_only
    }
}

/// How many of the selected drives run the plan.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum DriveCount {
    Exactly(u32),
    All,
}

/// What a lab does after a crash or a reboot has interrupted a run.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum OnInterrupt {
    /// The run starts again from its last purge (a step that erases the drive).
    #[default]
    Retry,
    /// The run goes on from the step that was interrupted.
    Resume,
    /// The run ends, and leaves the drives as they are.
    Stop,
}

impl OnInterrupt {
    pub const NAMES: [(&str, Self); 3] =
        [("retry", Self::Retry), ("resume", Self::Resume), ("stop", Self::Stop)];
}
