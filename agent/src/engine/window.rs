//! The stretch of a step in which all the bays of a group are working.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::time::Duration;

/// It opens when the last of their workers starts, and closes when the first one ends. They share a clock,
/// and may be on different threads.
#[derive(Debug)]
pub(crate) struct Window {
    yet_to_start: AtomicUsize,
    latest_start_ns: AtomicU64,
    opened_ns: AtomicU64,
    closed_ns: AtomicU64,
}

impl Window {
    pub fn new(workers: usize) -> Self {
        Self {
            yet_to_start: workers.into(),
            latest_start_ns: 0.into(),
            opened_ns: u64::MAX.into(),
            closed_ns: u64::MAX.into(),
        }
    }

    pub fn worker_started(&self, at_ns: u64) {
        self.latest_start_ns.fetch_max(at_ns, SeqCst);
        if self.yet_to_start.fetch_sub(1, SeqCst) == 1 {
            self.opened_ns.store(self.latest_start_ns.load(SeqCst), SeqCst);
        }
    }

    /// Returns how long the window was open.
    pub fn worker_ended(&self, at_ns: u64) -> Duration {
        let closed_ns = self.closed_ns.fetch_min(at_ns, SeqCst).min(at_ns);
        Duration::from_nanos(closed_ns.saturating_sub(self.opened_ns.load(SeqCst)))
    }

    /// How long after `at_ns` it opened, if it has.
    pub fn opened_after(&self, at_ns: u64) -> Option<Duration> {
        Some(self.opened_ns.load(SeqCst))
            .filter(|it| *it < u64::MAX)
            .map(|it| Duration::from_nanos(it.saturating_sub(at_ns)))
    }

    #[inline]
    pub fn contains(&self, now_ns: u64) -> bool {
        self.opened_ns.load(Relaxed) < now_ns && now_ns <= self.closed_ns.load(Relaxed)
    }
}
