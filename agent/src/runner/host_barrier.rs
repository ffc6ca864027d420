//! Makes drives on several hosts (a *group*) start each step together. Each host waits at a barrier
//! before the step. The coordinator counts the arrivals, and then sends each host a release. This
//! file has the host's side of that exchange, for one *part* (one agent's share of a run).

use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::time::{Duration, Instant, SystemTime};

use ssdrig_model::event::{Event, Halt, Outcome};
use ssdrig_model::units::format_duration;

use super::PartContext;

/// How often a waiting part checks for a request to stop, and for its timeout.
const STOP_POLL_INTERVAL: Duration = Duration::from_millis(100);

/// The barrier at which a part waits for the other hosts of its group.
///
/// The part's thread calls [`wait`](Self::wait) before each step. The agent's thread calls
/// [`release`](Self::release) on a clone whenever the coordinator sends a release. Releases may be
/// repeated or come out of order, because only the release for the latest step is kept.
#[derive(Debug, Clone, Default)]
pub(crate) struct HostBarrier(Arc<LatestRelease>);

#[derive(Debug, Default)]
struct LatestRelease {
    release: Mutex<Option<BarrierRelease>>,
    changed: Condvar,
}

/// The coordinator's message that every host of the group has reached `step`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct BarrierRelease {
    pub step: u32,
    /// Whether the drives of every host have reached a steady state, so that the step and the
    /// rounds after it are left out. A *round* is one repeat of the steps that a plan runs until
    /// the drives' figures settle.
    pub ends_rounds: bool,
}

/// Why a host comes to the barrier before a step.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum StepNeed {
    /// One of the host's own drives needs the step.
    Here,
    /// The host's own drives are steady, so it does the round only if another host needs it.
    OnlyElsewhere,
}

/// What a host does when it leaves the barrier.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum AfterBarrier {
    BeginStep,
    /// No host needs the step, or any of the rounds after it.
    SkipRounds,
}

impl HostBarrier {
    /// Lets the part pass the barrier before `release.step`, and any earlier barrier.
    pub fn release(&self, release: BarrierRelease) {
        let mut latest = self.latest();
        if latest.is_none_or(|latest| latest.step < release.step) {
            *latest = Some(release);
        }
        self.0.changed.notify_all();
    }

    /// Waits until all the hosts are ready for `step`, or the run must stop. If the wait passes
    /// the plan's `barrier_timeout`, this method itself stops the run.
    pub(super) fn wait(&self, step: u32, need: StepNeed, part: &PartContext) -> AfterBarrier {
        let began = Instant::now();
        let timeout = part.header.target.barrier_timeout;
        (part.emit)(match need {
            StepNeed::Here => Event::ReachedBarrier(step),
            StepNeed::OnlyElsewhere => Event::ReachedBarrierSteady(step),
        });

        let mut latest = self.latest();
        while latest.is_none_or(|latest| latest.step < step) {
            if began.elapsed() >= timeout {
                let name = part.header.outline.steps[step as usize].label();
                let reason = format!(
                    "the other hosts were not ready for `{name}` within the barrier_timeout of {}",
                    format_duration(timeout)
                );
                part.stop.request(Halt::new(Outcome::RigFailed, reason));
            }
            // Even after a request to stop, the answer is `BeginStep`, because each drive notices
            // the request as it begins the step.
            if part.stop.requested().is_some() {
                return AfterBarrier::BeginStep;
            }
            let woken = self.0.changed.wait_timeout(latest, STOP_POLL_INTERVAL);
            latest = woken.expect("nothing panics while it holds the release").0;
        }
        let are_rounds_over = *latest == Some(BarrierRelease { step, ends_rounds: true });
        drop(latest);

        if need == StepNeed::OnlyElsewhere && are_rounds_over {
            return AfterBarrier::SkipRounds;
        }
        (part.emit)(Event::PassedBarrier(step, SystemTime::now()));
        AfterBarrier::BeginStep
    }

    fn latest(&self) -> MutexGuard<'_, Option<BarrierRelease>> {
        self.0.release.lock().expect("nothing panics while it holds the release")
    }
}
