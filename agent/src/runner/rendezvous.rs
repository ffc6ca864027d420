//! The barrier of a group that spans hosts. The coordinator keeps it, and this is one host's place at it.

use std::sync::{Arc, Condvar, Mutex};
use std::time::{Duration, Instant, SystemTime};

use ssdrig_model::event::{Event, Halt, Outcome};
use ssdrig_model::run::Header;
use ssdrig_model::units::duration;

use super::Emit;
use crate::stop::Stop;

const STOP_INTERVAL: Duration = Duration::from_millis(100);

/// Clones share the coordinator's latest word.
#[derive(Debug, Clone, Default)]
pub(crate) struct Rendezvous(Arc<(Mutex<Option<Release>>, Condvar)>);

/// The group has reached `step`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Release {
    pub step: u32,
    /// Whether every host is steady, so that the step and the rounds after it are left out.
    pub ends_rounds: bool,
}

impl Rendezvous {
    pub fn release(&self, release: Release) {
        let (latest, changed) = &*self.0;
        let mut latest = latest.lock().expect("nothing panics with it");
        if latest.is_none_or(|latest| latest.step < release.step) {
            *latest = Some(release);
        }
        changed.notify_all();
    }

    /// Waits until all the hosts are ready for `step`, or a stop is requested. Says whether the step
    /// is to begin, which it always is if it `is_needed` here.
    pub(super) fn meet(
        &self,
        step: u32,
        is_needed: bool,
        header: &Header,
        stop: &Stop,
        emit: Emit,
    ) -> bool {
        let (latest, changed) = &*self.0;
        let began = Instant::now();
        let limit = header.target.barrier_timeout;
        emit(if is_needed { Event::Arrived(step) } else { Event::ArrivedSteady(step) });
        let mut latest = latest.lock().expect("nothing panics with it");
        while latest.is_none_or(|latest| latest.step < step) {
            if began.elapsed() >= limit {
                let name = header.outline.steps[step as usize].label();
                let reason = format!(
                    "the other hosts were not ready for `{name}` within the barrier_timeout of {}",
                    duration(limit)
                );
                stop.request(Halt::new(Outcome::RigFailed, reason));
            }
            // Beginning the step is how the bays hear of the stop.
            if stop.requested().is_some() {
                return true;
            }
            latest = changed.wait_timeout(latest, STOP_INTERVAL).expect("nothing panics with it").0;
        }
        let begins = is_needed || *latest != Some(Release { step, ends_rounds: true });
        drop(latest);
        if begins {
            emit(Event::Released(step, SystemTime::now()));
        }
        begins
    }
}
