//! What the workers of a step share with whatever cuts their drive's power.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

/// One cut of one drive's power, or one striped volume's, with I/O in flight.
///
/// The first worker whose time is up [begins](Self::begin) the cut. The caller waits for that, runs
/// the *hook* (the external program that cycles the power), and calls
/// [`end_hook`](Self::end_hook). Meanwhile the workers keep sending I/O, until they see that the
/// power is gone, or the hook has ended.
#[derive(Debug)]
pub(crate) struct PowerCut {
    /// How long the step is measured before the cut.
    pub after: Duration,
    /// Drives that run together share this flag, because they may share an outlet.
    has_begun: Arc<AtomicBool>,
    has_stalled: AtomicBool,
    had_outage: AtomicBool,
    was_seen: AtomicBool,
    has_hook_ended: AtomicBool,
}

impl PowerCut {
    pub fn new(after: Duration, has_begun: Arc<AtomicBool>) -> Self {
        Self {
            after,
            has_begun,
            has_stalled: AtomicBool::new(false),
            had_outage: AtomicBool::new(false),
            was_seen: AtomicBool::new(false),
            has_hook_ended: AtomicBool::new(false),
        }
    }

    /// Begins the cut. Returns `false` if it had begun already.
    pub(super) fn begin(&self) -> bool {
        !self.has_begun.swap(true, SeqCst)
    }

    #[inline]
    pub fn has_begun(&self) -> bool {
        self.has_begun.load(SeqCst)
    }

    pub(super) fn record_stall(&self) {
        self.has_stalled.store(true, SeqCst);
    }

    /// Whether the drive has been silent, since the cut began, for long enough to have restarted.
    pub fn has_stalled(&self) -> bool {
        self.has_stalled.load(SeqCst)
    }

    pub(super) fn record_outage(&self) {
        self.had_outage.store(true, SeqCst);
    }

    /// Whether I/Os have waited, since the cut began, for far longer than the drive's own work would
    /// explain. That is all there is to see of a cut if the kernel sends the lost I/Os again.
    pub fn had_outage(&self) -> bool {
        self.had_outage.load(SeqCst)
    }

    pub(super) fn record_loss(&self) {
        self.was_seen.store(true, SeqCst);
    }

    /// Whether an I/O has failed since the cut began, or the drive has vanished.
    pub fn was_seen(&self) -> bool {
        self.was_seen.load(SeqCst)
    }

    /// Records that every hook which may cut this drive's power has ended.
    pub fn end_hook(&self) {
        self.has_hook_ended.store(true, SeqCst);
    }

    pub(super) fn has_hook_ended(&self) -> bool {
        self.has_hook_ended.load(SeqCst)
    }
}
