//! The time within a step in which all the drives that run together (a *group*) are working. Their
//! throughputs can be added up only over that time.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::time::Duration;

/// The value of `opened_ns` or `closed_ns` until the window has opened or closed.
const NOT_YET: u64 = u64::MAX;

/// The time from when the last of a group's workers starts to measure until any of them ends.
///
/// Each worker calls [`worker_started`](Self::worker_started) once, and later
/// [`worker_ended`](Self::worker_ended) once. The workers must share a clock, and may be on
/// different threads.
#[derive(Debug)]
pub(crate) struct OverlapWindow {
    workers_yet_to_start: AtomicUsize,
    latest_start_ns: AtomicU64,
    opened_ns: AtomicU64,
    closed_ns: AtomicU64,
}

impl OverlapWindow {
    pub fn new(workers: usize) -> Self {
        Self {
            workers_yet_to_start: AtomicUsize::new(workers),
            latest_start_ns: AtomicU64::new(0),
            opened_ns: AtomicU64::new(NOT_YET),
            closed_ns: AtomicU64::new(NOT_YET),
        }
    }

    /// Records that a worker measures from `at_ns`, which is in the future if it has a warm-up.
    pub fn worker_started(&self, at_ns: u64) {
        self.latest_start_ns.fetch_max(at_ns, SeqCst);
        let is_last_worker = self.workers_yet_to_start.fetch_sub(1, SeqCst) == 1;
        if is_last_worker {
            self.opened_ns.store(self.latest_start_ns.load(SeqCst), SeqCst);
        }
    }

    /// Records that a worker ended at `at_ns`, and returns how long the window was open.
    pub fn worker_ended(&self, at_ns: u64) -> Duration {
        let closed_ns = self.closed_ns.fetch_min(at_ns, SeqCst).min(at_ns);
        Duration::from_nanos(closed_ns.saturating_sub(self.opened_ns.load(SeqCst)))
    }

    /// Returns how long after `at_ns` the window opened, or `None` if it has not opened.
    pub fn opened_after(&self, at_ns: u64) -> Option<Duration> {
        match self.opened_ns.load(SeqCst) {
            NOT_YET => None,
            opened_ns => Some(Duration::from_nanos(opened_ns.saturating_sub(at_ns))),
        }
    }

    /// Returns whether an I/O that completes at `now_ns` does so while all the workers are working.
    #[inline]
    pub fn contains(&self, now_ns: u64) -> bool {
        self.opened_ns.load(Relaxed) < now_ns && now_ns <= self.closed_ns.load(Relaxed)
    }
}
