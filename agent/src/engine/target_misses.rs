//! Counts the I/Os that missed a latency target through no lateness of the host. The count tells a
//! search for the highest rate whether the drive or the host was its limit.

use super::Phase;
use super::queue::{Queue, Slot};
use crate::operation::Op;

/// The I/Os of one worker that would have missed the target even on a perfect host.
#[derive(Debug)]
pub(super) struct TargetMisses {
    target_ns: u64,
    /// Whether the target is on the step's TRIMs. If not, it is on its reads and writes.
    is_on_trims: bool,
    /// The last time at which the queue had no free slot.
    last_full_ns: u64,
    pub count: u64,
}

impl TargetMisses {
    pub fn new(target_ns: u64, is_on_trims: bool) -> Self {
        Self { target_ns, is_on_trims, last_full_ns: 0, count: 0 }
    }

    /// Looks at the I/O `completed`, which has just left `queue` at `now_ns`.
    pub fn record(&mut self, completed: Slot, queue: &Queue, now_ns: u64) {
        if queue.occupied_slots() + 1 == queue.depth() {
            self.last_full_ns = now_ns;
        }
        let has_target = match completed.io.op {
            Op::Read | Op::Write { .. } => true,
            Op::Trim => self.is_on_trims,
            Op::Flush | Op::Erase => false,
        };
        if !has_target {
            return;
        }

        // An I/O that was sent late may have waited for a slot, which is the drive's doing. If the
        // queue has had room ever since the I/O was due, then only the host can have delayed it.
        let waited_from_ns = match completed.due_ns {
            Some(due_ns) if due_ns <= self.last_full_ns => due_ns,
            _ => completed.sent_ns,
        };
        if completed.phase_when_sent == Phase::Measured && now_ns - waited_from_ns > self.target_ns
        {
            self.count += 1;
        }
    }
}
