//! The events that are still to come, earliest first, and then in the order of their scheduling.

use std::collections::VecDeque;

/// There are about as many events as I/Os in flight, and a new one is nearly always among the
/// latest. So a sorted queue, searched from its back, beats a heap.
#[derive(Debug)]
pub(crate) struct Agenda<E>(VecDeque<(u64, E)>);

/// How far from the back an event is looked for one by one, before the search turns to halving.
const NEAR: usize = 8;

impl<E> Default for Agenda<E> {
    fn default() -> Self {
        Self(VecDeque::new())
    }
}

impl<E: Copy> Agenda<E> {
    #[inline]
    pub fn schedule(&mut self, at_ns: u64, event: E) {
        let length = self.0.len();
        if self.0.back().is_none_or(|last| last.0 <= at_ns) {
            return self.0.push_back((at_ns, event));
        }
        if at_ns < self.0[0].0 {
            return self.0.push_front((at_ns, event));
        }
        let near = self.0.iter().rev().take(NEAR).position(|other| other.0 <= at_ns);
        let place = near.map_or_else(
            || self.0.partition_point(|other| other.0 <= at_ns),
            |later| length - later,
        );
        self.0.insert(place, (at_ns, event));
    }

    /// Takes the next event, if it is due by `deadline_ns`.
    #[inline]
    pub fn next(&mut self, deadline_ns: u64) -> Option<(u64, E)> {
        self.0.pop_front_if(|next| next.0 <= deadline_ns)
    }
}
