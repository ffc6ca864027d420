//! Remembers the writes that are still in a drive's volatile buffer, so that a power cut can take
//! them back. Here a *unit* is always 4 KiB of the host's addresses, and a *stamp* stands in for a
//! write's data.

use std::collections::VecDeque;

use crate::command::StampMode;

/// The time at which a write is safe, for as long as it waits in a page that is not full.
const NOT_YET_NS: u64 = u64::MAX;

/// The recent writes of one SSD or hard disk, oldest first.
///
/// Writes become safe in order. A real drive can recover its map only up to the first write that is
/// missing, so a later write that has reached the medium is lost all the same.
#[derive(Debug, Default)]
pub(crate) struct VolatileBuffer {
    writes: VecDeque<BufferedWrite>,
    /// When the power was cut, if it is off.
    pub cut_ns: Option<u64>,
}

/// The write of one unit.
#[derive(Debug, Clone, Copy)]
pub(crate) struct BufferedWrite {
    pub unit: u64,
    /// What the unit held before.
    pub old_stamp: Option<u64>,
    safe_ns: u64,
}

impl VolatileBuffer {
    /// Returns an empty buffer, if a simulation in this `mode` keeps one.
    pub fn for_mode(mode: StampMode) -> Option<Box<Self>> {
        if mode == StampMode::KeepWithBuffers { Some(Box::default()) } else { None }
    }

    /// Adds a write, which is not safe until [`make_safe`](Self::make_safe) says so.
    pub fn push(&mut self, unit: u64, old_stamp: Option<u64>) {
        self.writes.push_back(BufferedWrite { unit, old_stamp, safe_ns: NOT_YET_NS });
    }

    /// Records that the writes which were waiting will be safe at `safe_ns`, apart from the last
    /// `still_waiting` of them.
    pub fn make_safe(&mut self, safe_ns: u64, still_waiting: usize) {
        let newest_first = self.writes.iter_mut().rev().skip(still_waiting);
        for write in newest_first.take_while(|write| write.safe_ns == NOT_YET_NS) {
            write.safe_ns = safe_ns;
        }
    }

    /// Forgets the writes that no power cut from `now_ns` on can lose.
    pub fn forget_safe(&mut self, now_ns: u64) {
        let until_ns = self.cut_ns.map_or(now_ns, |cut_ns| cut_ns.min(now_ns));
        while self.writes.pop_front_if(|write| write.safe_ns <= until_ns).is_some() {}
    }

    /// Forgets every write, because the drive has been erased.
    pub fn clear(&mut self) {
        self.writes.clear();
    }

    /// Turns the power on again, and returns the writes that the cut has lost, newest first.
    pub fn restore_power(&mut self) -> Vec<BufferedWrite> {
        let Some(cut_ns) = self.cut_ns else { return Vec::new() };
        self.forget_safe(cut_ns);
        self.cut_ns = None;
        self.writes.drain(..).rev().collect()
    }
}
