//! The queue of future events, which decides the order in which the simulation does things.

use std::collections::VecDeque;

/// Future events, earliest first. Events with the same time keep the order in which they were
/// scheduled.
///
/// The queue holds about as many events as there are I/Os in flight, and a new event is nearly
/// always the earliest or among the latest. A sorted deque is therefore faster than a heap.
#[derive(Debug)]
pub(crate) struct EventQueue<E> {
    events: VecDeque<Scheduled<E>>,
}

/// An event and the virtual time at which it happens.
#[derive(Debug)]
pub(crate) struct Scheduled<E> {
    pub at_ns: u64,
    pub event: E,
}

impl<E> EventQueue<E> {
    pub fn new() -> Self {
        Self { events: VecDeque::new() }
    }

    /// Adds `event` behind every event that happens at or before `at_ns`.
    #[inline(always)]
    pub fn schedule(&mut self, at_ns: u64, event: E) {
        if self.events.back().is_none_or(|last| last.at_ns <= at_ns) {
            self.events.push_back(Scheduled { at_ns, event });
        } else if at_ns < self.events[0].at_ns {
            self.events.push_front(Scheduled { at_ns, event });
        } else {
            self.insert_in_order(at_ns, event);
        }
    }

    #[inline(never)]
    fn insert_in_order(&mut self, at_ns: u64, event: E) {
        let index = self.events.partition_point(|other| other.at_ns <= at_ns);
        self.events.insert(index, Scheduled { at_ns, event });
    }

    /// Removes and returns the earliest event, unless it happens after `deadline_ns`.
    #[inline(always)]
    pub fn pop_due(&mut self, deadline_ns: u64) -> Option<Scheduled<E>> {
        self.events.pop_front_if(|earliest| earliest.at_ns <= deadline_ns)
    }
}
