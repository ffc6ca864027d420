//! The I/Os that a job has outstanding, each in a slot, and the time that it has spent waiting for them.

use std::time::Duration;

use super::{Io, Op};

/// The `sent_ns` of a slot that holds nothing.
const FREE: u64 = u64::MAX;

#[derive(Debug)]
pub(super) struct Queue {
    slots: Vec<Slot>,
    /// The slots that hold nothing, and then those that were filled since the last `sent`.
    free: Vec<usize>,
    filling: usize,
    /// When it last stopped being empty, and when it last did that or had a completion.
    busy_since_ns: u64,
    heard_ns: u64,
    /// Before `busy_since_ns`.
    busy_ns: u64,
    pub longest_silence_ns: u64,
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Slot {
    pub io: Io,
    pub sent_ns: u64,
    /// When it should have been sent, if that was planned.
    pub due_ns: Option<u64>,
    pub is_from_warmup: bool,
}

impl Queue {
    pub fn new(depth: usize) -> Self {
        let free = Slot { io: Io::FLUSH, sent_ns: FREE, due_ns: None, is_from_warmup: false };
        Self {
            slots: vec![free; depth],
            free: (0..depth).collect(),
            filling: 0,
            busy_since_ns: 0,
            heard_ns: 0,
            busy_ns: 0,
            longest_silence_ns: 0,
        }
    }

    pub fn depth(&self) -> usize {
        self.slots.len()
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.free.len() == self.slots.len()
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.slots.len() - self.free.len() + self.filling
    }

    /// The slot that the next `fill` takes.
    #[inline]
    pub fn vacancy(&self) -> Option<usize> {
        self.free.get(self.free.len().wrapping_sub(self.filling + 1)).copied()
    }

    #[inline]
    pub fn fill(&mut self, slot: usize, io: Io, due_ns: Option<u64>, is_from_warmup: bool) {
        self.slots[slot] = Slot { io, sent_ns: 0, due_ns, is_from_warmup };
        self.filling += 1;
    }

    /// Notes that whatever was filled since the last call goes out at the time that `clock` gives.
    #[inline]
    pub fn sent(&mut self, clock: impl FnOnce() -> u64) {
        if self.filling == 0 {
            return;
        }
        let now_ns = clock();
        if self.is_empty() {
            (self.busy_since_ns, self.heard_ns) = (now_ns, now_ns);
        }
        let left = self.free.len() - std::mem::take(&mut self.filling);
        self.free[left..].iter().for_each(|slot| self.slots[*slot].sent_ns = now_ns);
        self.free.truncate(left);
    }

    #[inline]
    pub fn complete(&mut self, slot: usize, now_ns: u64) -> Slot {
        let held = self.slots[slot];
        self.slots[slot].sent_ns = FREE;
        self.free.push(slot);
        self.longest_silence_ns = self.longest_silence_ns.max(now_ns - self.heard_ns);
        self.heard_ns = now_ns;
        if self.is_empty() {
            self.busy_ns += now_ns.saturating_sub(self.busy_since_ns);
        }
        held
    }

    pub fn get(&self, slot: usize) -> Slot {
        self.slots[slot]
    }

    /// Starts the present silence again, because the host was not listening until `now_ns`.
    pub fn listen_from(&mut self, now_ns: u64) {
        self.heard_ns = now_ns;
    }

    #[inline]
    pub fn has_clash_with(&self, io: Io) -> bool {
        self.slots.iter().any(|slot| slot.sent_ns != FREE && slot.io.clashes_with(io))
    }

    /// The I/O that has been outstanding for longest.
    pub fn oldest(&self) -> Option<Slot> {
        self.slots
            .iter()
            .filter(|slot| slot.sent_ns != FREE)
            .min_by_key(|slot| slot.sent_ns)
            .copied()
    }

    pub fn silence_ns(&self, now_ns: u64) -> u64 {
        if self.is_empty() { 0 } else { now_ns.saturating_sub(self.heard_ns) }
    }

    /// The time in which anything was outstanding.
    pub fn busy_ns(&self, now_ns: u64) -> u64 {
        self.busy_ns + if self.is_empty() { 0 } else { now_ns.saturating_sub(self.busy_since_ns) }
    }

    /// Forgets the times before `at_ns`.
    pub fn restart(&mut self, at_ns: u64) {
        (self.busy_ns, self.longest_silence_ns) = (0, 0);
        self.busy_since_ns = self.busy_since_ns.max(at_ns);
    }
}

/// The time in which a read was outstanding, and that in which a write was.
#[derive(Debug, Default)]
pub(super) struct BusyByDirection {
    busy_ns: [u64; 2],
    counted_to_ns: [u64; 2],
}

impl BusyByDirection {
    /// Takes in an I/O that has just left `queue`.
    pub fn completed(&mut self, done: Slot, queue: &Queue, now_ns: u64) {
        let direction = |slot: &Slot| match slot.io.op {
            Op::Read => Some(0),
            Op::Write { .. } => Some(1),
            _ => None,
        };
        let Some(index) = direction(&done) else { return };
        let alike = queue.slots.iter().filter(|slot| direction(slot) == Some(index));
        let since_ns = alike.fold(done.sent_ns, |since_ns, slot| since_ns.min(slot.sent_ns));
        self.busy_ns[index] +=
            now_ns - since_ns.max(std::mem::replace(&mut self.counted_to_ns[index], now_ns));
    }

    pub fn reading_and_writing(&self) -> (Duration, Duration) {
        self.busy_ns.map(Duration::from_nanos).into()
    }
}
