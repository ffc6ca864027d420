//! What a drive's tasks will cost it, as far as the plan says.

use std::time::Duration;

use super::{Task, Work};
use crate::units::Share;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Cost {
    /// Whether any of the drive's data is overwritten or dropped.
    pub destroys: bool,
    /// What the steps that end by their bytes alone will write.
    pub sized_bytes: u64,
    /// How long the other steps may take, and whether any of those writes.
    pub timed: Duration,
    pub writes_while_timed: bool,
}

impl Cost {
    pub fn of(tasks: &[Task]) -> Self {
        let mut cost = Self::default();
        for task in tasks {
            match &task.work {
                Work::Transfer(load) => {
                    let (writes, bytes) =
                        (load.reads != Share::ALL, load.byte_limit().unwrap_or(0));
                    cost.destroys |= writes;
                    cost.timed += load.manner.warmup.unwrap_or_default();
                    cost.writes_while_timed |= writes && load.manner.warmup.is_some();
                    if let Some(duration) = load.duration {
                        cost.timed += duration;
                        cost.writes_while_timed |= writes;
                    } else {
                        cost.sized_bytes =
                            cost.sized_bytes.saturating_add(bytes - load.reads.of(bytes));
                    }
                }
                Work::Trim(_) | Work::Erase { .. } | Work::Hook(_) => cost.destroys = true,
                Work::Idle(duration) => cost.timed += *duration,
                Work::Flush | Work::Skip | Work::SitOut => {}
            }
        }
        cost
    }
}
