//! The events that are still to come, earliest first, and then in the order of their scheduling.

use std::collections::VecDeque;

/// There are about as many events as I/Os in flight, and a new one is nearly always the earliest or
/// among the latest. So a sorted queue beats a heap.
#[derive(Debug)]
pub(crate) struct Agenda<E>(VecDeque<(u64, E)>);

impl<E> Default for Agenda<E> {
    fn default() -> Self {
        Self(VecDeque::new())
    }
}

impl<E> Agenda<E> {
    #[inline(always)]
    pub fn schedule(&mut self, at_ns: u64, event: E) {
        if self.0.back().is_none_or(|last| last.0 <= at_ns) {
            self.0.push_back((at_ns, event));
        } else if at_ns < self.0[0].0 {
            self.0.push_front((at_ns, event));
        } else {
            self.insert(at_ns, event);
        }
    }

    #[inline(never)]
    fn insert(&mut self, at_ns: u64, event: E) {
        self.0.insert(self.0.partition_point(|other| other.0 <= at_ns), (at_ns, event));
    }

    /// Takes the next event, if it is due by `deadline_ns`.
    #[inline(always)]
    pub fn next(&mut self, deadline_ns: u64) -> Option<(u64, E)> {
        self.0.pop_front_if(|next| next.0 <= deadline_ns)
    }
}
