//! The I/Os that a job (one worker in one step) has outstanding, and the time that the job has
//! spent waiting for them.

use std::time::Duration;

use super::Phase;
use crate::operation::{Io, Op};

/// The `sent_ns` of a slot that holds no I/O.
const FREE: u64 = u64::MAX;

/// A fixed number of slots, each of which is free or holds one outstanding I/O.
///
/// # Calling contract
///
/// To send a batch, call [`next_free_slot`](Self::next_free_slot) and [`stage`](Self::stage) for
/// each I/O, and then [`mark_staged_as_sent`](Self::mark_staged_as_sent) once. The whole batch thus
/// costs one reading of the clock. Call [`complete`](Self::complete) for each I/O as it ends, but
/// never in the middle of a batch.
#[derive(Debug)]
pub(super) struct Queue {
    slots: Vec<Slot>,
    /// The indices of the slots that are not in flight, as a stack. The top `staged` of them have
    /// been filled, and are about to be sent.
    free: Vec<usize>,
    staged: usize,
    /// When the queue last went from empty to busy.
    busy_since_ns: u64,
    /// When the current silence began, which is at `busy_since_ns` or at the last completion. A
    /// *silence* is a time in which I/Os are outstanding and none completes.
    silent_since_ns: u64,
    /// The total busy time, not counting a busy period that is still going on.
    earlier_busy_ns: u64,
    /// The longest silence that has ended.
    pub longest_silence_ns: u64,
}

/// An outstanding I/O, with the times that its latency is worked out from.
#[derive(Debug, Clone, Copy)]
pub(super) struct Slot {
    pub io: Io,
    pub sent_ns: u64,
    /// When the I/O should have been sent, if a rate limit or a trace gave it a time.
    pub due_ns: Option<u64>,
    /// Whether the I/O was sent in the warm-up, or in the measured phase.
    pub phase_when_sent: Phase,
}

impl Queue {
    pub fn new(depth: usize) -> Self {
        // The flush is only a placeholder. `FREE` is what marks the slot as empty.
        let free_slot =
            Slot { io: Io::FLUSH, sent_ns: FREE, due_ns: None, phase_when_sent: Phase::Measured };
        Self {
            slots: vec![free_slot; depth],
            free: (0..depth).collect(),
            staged: 0,
            busy_since_ns: 0,
            silent_since_ns: 0,
            earlier_busy_ns: 0,
            longest_silence_ns: 0,
        }
    }

    pub fn depth(&self) -> usize {
        self.slots.len()
    }

    /// Returns whether no I/O is in flight. Staged I/Os do not count.
    #[inline]
    pub fn has_none_in_flight(&self) -> bool {
        self.free.len() == self.slots.len()
    }

    /// Returns how many I/Os are in flight or staged.
    #[inline]
    pub fn occupied_slots(&self) -> usize {
        self.slots.len() - self.free.len() + self.staged
    }

    /// Returns the slot that the next call of `stage` must use, or `None` if the queue is full.
    #[inline]
    pub fn next_free_slot(&self) -> Option<usize> {
        // In a full queue the subtraction wraps round, and `get` finds nothing.
        let below_staged = self.free.len().wrapping_sub(self.staged + 1);
        self.free.get(below_staged).copied()
    }

    /// Puts `io` in `slot`, as part of the batch that is about to be sent.
    #[inline]
    pub fn stage(&mut self, slot: usize, io: Io, due_ns: Option<u64>, phase_when_sent: Phase) {
        self.slots[slot] = Slot { io, sent_ns: 0, due_ns, phase_when_sent };
        self.staged += 1;
    }

    /// Records that the staged I/Os go out now. `read_clock` is called only if there are any.
    #[inline]
    pub fn mark_staged_as_sent(&mut self, read_clock: impl FnOnce() -> u64) {
        if self.staged == 0 {
            return;
        }

        let now_ns = read_clock();
        if self.has_none_in_flight() {
            self.busy_since_ns = now_ns;
            self.silent_since_ns = now_ns;
        }

        let still_free = self.free.len() - self.staged;
        for &slot in &self.free[still_free..] {
            self.slots[slot].sent_ns = now_ns;
        }
        self.free.truncate(still_free);
        self.staged = 0;
    }

    /// Frees `slot`, and returns what it held.
    #[inline]
    pub fn complete(&mut self, slot: usize, now_ns: u64) -> Slot {
        let completed = self.slots[slot];
        self.slots[slot].sent_ns = FREE;
        self.free.push(slot);

        self.longest_silence_ns = self.longest_silence_ns.max(now_ns - self.silent_since_ns);
        self.silent_since_ns = now_ns;
        if self.has_none_in_flight() {
            self.earlier_busy_ns += now_ns.saturating_sub(self.busy_since_ns);
        }
        completed
    }

    pub fn get(&self, slot: usize) -> Slot {
        self.slots[slot]
    }

    /// Makes the current silence count from `now_ns`. Call this when ssdrig has not been running:
    /// the machine was suspended, or the process was stopped or frozen. That time is not the
    /// drive's fault.
    pub fn restart_silence(&mut self, now_ns: u64) {
        self.silent_since_ns = now_ns;
    }

    /// Returns whether `io` [conflicts](Io::conflicts_with) with an I/O that is in flight or
    /// staged.
    #[inline]
    pub fn has_conflict_with(&self, io: Io) -> bool {
        self.slots.iter().any(|slot| slot.sent_ns != FREE && slot.io.conflicts_with(io))
    }

    /// Returns the I/O that has been outstanding for longest.
    pub fn oldest(&self) -> Option<Slot> {
        let outstanding = self.slots.iter().filter(|slot| slot.sent_ns != FREE);
        outstanding.min_by_key(|slot| slot.sent_ns).copied()
    }

    /// Returns how long I/Os have now been outstanding without any completion.
    pub fn silence_ns(&self, now_ns: u64) -> u64 {
        if self.has_none_in_flight() { 0 } else { now_ns.saturating_sub(self.silent_since_ns) }
    }

    /// Returns the total time in which at least one I/O was outstanding.
    pub fn busy_ns(&self, now_ns: u64) -> u64 {
        if self.has_none_in_flight() {
            self.earlier_busy_ns
        } else {
            self.earlier_busy_ns + now_ns.saturating_sub(self.busy_since_ns)
        }
    }

    /// Resets the statistics when a warm-up ends: forgets the busy time before `from_ns`, and the
    /// longest silence so far.
    pub fn reset_statistics(&mut self, from_ns: u64) {
        self.earlier_busy_ns = 0;
        self.longest_silence_ns = 0;
        self.busy_since_ns = self.busy_since_ns.max(from_ns);
    }
}

/// The time in which at least one read was outstanding, and the time in which at least one write
/// was.
#[derive(Debug, Default)]
pub(super) struct BusyByDirection {
    reading: BusyTime,
    writing: BusyTime,
}

/// The busy time of one direction, which is either reading or writing.
#[derive(Debug, Default)]
struct BusyTime {
    total_ns: u64,
    /// The time of the direction's last completion. `total_ns` has all the busy time before then.
    counted_until_ns: u64,
}

impl BusyByDirection {
    /// Adds the busy time up to `now_ns`, at which the I/O `completed` has just left `queue`.
    pub fn record(&mut self, completed: Slot, queue: &Queue, now_ns: u64) {
        let busy = match completed.io.op {
            Op::Read => &mut self.reading,
            Op::Write { .. } => &mut self.writing,
            Op::Trim | Op::Flush | Op::Erase => return,
        };

        // The direction has been busy without a break since the oldest of its I/Os was sent. A free
        // slot cannot be the oldest, because `FREE` is later than any real time.
        let direction = std::mem::discriminant(&completed.io.op);
        let mut busy_since_ns = completed.sent_ns;
        for slot in &queue.slots {
            if std::mem::discriminant(&slot.io.op) == direction {
                busy_since_ns = busy_since_ns.min(slot.sent_ns);
            }
        }

        busy.total_ns += now_ns - busy_since_ns.max(busy.counted_until_ns);
        busy.counted_until_ns = now_ns;
    }

    /// Returns the busy time of reads, and that of writes.
    pub fn reading_and_writing(&self) -> (Duration, Duration) {
        (Duration::from_nanos(self.reading.total_ns), Duration::from_nanos(self.writing.total_ns))
    }
}
