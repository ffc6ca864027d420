//! A plan's `[target]`: which of a lab's drives run it, and how they share the rig.

use std::time::Duration;

use crate::drive::Isolation;
use crate::selector::Selector;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Target {
    /// Empty where the plan leaves the choice to the user.
    pub select: Selector,
    pub count: Count,
    pub isolate: Isolation,
    /// The drives are leased at once, and start each step at a barrier.
    pub together: bool,
    /// The drives form one RAID-0 volume with stripes of this size. They then run together.
    pub stripe_bytes: Option<u64>,
    /// How many more attempts a part gets in a lab, if its agent dies.
    pub retries: u32,
    /// How long a host waits for the others of its group, at each step.
    pub barrier_timeout: Duration,
}

/// How many of the selected drives run.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Count {
    Exactly(u32),
    All,
}
