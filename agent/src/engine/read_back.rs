//! Reads back one worker's recent writes and checks them, as fio's `verify_backlog` does. It
//! remembers each write itself, so unlike the ledger it works for blocks of any size.

use std::collections::BTreeMap;
use std::ops::Range;

use ssdrig_model::verification::Verification;

use crate::operation::{Io, Op};
use crate::pattern::FoundData;

/// The writes that one worker has yet to read back, and the outcome of those that it has.
///
/// The caller passes every I/O that it sends to [`record_send`](Self::record_send), and what each
/// read found to [`check_read`](Self::check_read). It must never have two overlapping I/Os in
/// flight, unless both are reads.
#[derive(Debug)]
pub(super) struct ReadBack {
    writes_per_batch: u32,
    writes_in_batch: u32,
    /// The writes that are waiting to be read back, by their addresses. No two of them overlap.
    backlog: BTreeMap<u64, PendingWrite>,
    /// What every write holds, if the step's data has no serial numbers.
    fixed_data: Option<FoundData>,
    /// For each slot of the queue that is reading a write back, that write's serial number.
    expected_serials: Vec<Option<u64>>,
    pub verification: Verification,
}

#[derive(Debug, Clone, Copy)]
struct PendingWrite {
    bytes: u32,
    serial: u64,
}

impl ReadBack {
    pub fn new(writes_per_batch: u32, depth: usize, fixed_data: Option<FoundData>) -> Self {
        Self {
            writes_per_batch,
            writes_in_batch: 0,
            backlog: BTreeMap::new(),
            fixed_data,
            expected_serials: vec![None; depth],
            verification: Verification::default(),
        }
    }

    /// Returns the next read to send, if a batch is complete or the worker `has_written_all`.
    pub fn next_read(&self, has_written_all: bool) -> Option<Io> {
        if self.writes_in_batch < self.writes_per_batch && !has_written_all {
            return None;
        }
        let (&offset, write) = self.backlog.first_key_value()?;
        Some(Io { op: Op::Read, offset, bytes: write.bytes })
    }

    /// Records that the read which [`next_read`](Self::next_read) returned was sent in `slot`.
    pub fn record_own_read(&mut self, slot: usize) {
        let (_, write) = self.backlog.pop_first().expect("the read is of the first write");
        self.expected_serials[slot] = Some(write.serial);
        if self.backlog.is_empty() {
            self.writes_in_batch = 0;
        }
    }

    /// Records that any other I/O was sent in `slot`.
    pub fn record_send(&mut self, slot: usize, io: Io) {
        self.expected_serials[slot] = None;
        if !matches!(io.op, Op::Write { .. } | Op::Trim) {
            return;
        }

        // A write that has been overwritten or trimmed, even in part, is not read back.
        while let Some((&offset, write)) = self.backlog.range(..io.range().end).next_back()
            && offset + u64::from(write.bytes) > io.offset
        {
            self.backlog.remove(&offset);
        }
        if let Op::Write { serial, .. } = io.op {
            self.backlog.insert(io.offset, PendingWrite { bytes: io.bytes, serial });
            self.writes_in_batch += 1;
        }
    }

    /// Returns whether the I/O in `slot` reads a write back.
    pub fn expects_data_in(&self, slot: usize) -> bool {
        self.expected_serials[slot].is_some()
    }

    /// Checks what the read in `slot` has `found` in a `range` of its addresses.
    pub fn check_read(&mut self, slot: usize, range: Range<u64>, found: FoundData) {
        let is_that_write = self.expected_serials[slot].map(FoundData::Written) == Some(found);
        if is_that_write || self.fixed_data == Some(found) {
            self.verification.intact_bytes += range.end - range.start;
        } else {
            found.record_as_wrong(range, &mut self.verification);
        }
    }
}
