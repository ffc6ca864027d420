//! The barrier of a group that spans hosts. The coordinator keeps it, and this is one host's place at it.

use std::sync::{Arc, Condvar, Mutex};
use std::time::{Duration, Instant, SystemTime};

use ssdrig_model::event::{Event, Halt, Outcome};
use ssdrig_model::run::Header;
use ssdrig_model::units::duration;

use super::Emit;
use crate::stop::Stop;

const STOP_INTERVAL: Duration = Duration::from_millis(100);

/// Clones share the last step that the group is ready for.
#[derive(Debug, Clone, Default)]
pub(crate) struct Rendezvous(Arc<(Mutex<Option<u32>>, Condvar)>);

impl Rendezvous {
    pub fn release(&self, step: u32) {
        let (released, changed) = &*self.0;
        let mut released = released.lock().expect("nothing panics with it");
        *released = Some(step).max(*released);
        changed.notify_all();
    }

    /// Returns once all are ready for `step`, or with a stop requested.
    pub(super) fn meet(&self, step: u32, header: &Header, stop: &Stop, emit: Emit) {
        let (released, changed) = &*self.0;
        let began = Instant::now();
        let limit = header.target.barrier_timeout;
        emit(Event::Arrived(step));
        let mut released = released.lock().expect("nothing panics with it");
        while *released < Some(step) && stop.requested().is_none() {
            if began.elapsed() >= limit {
                let name = header.outline.steps[step as usize].label();
                let reason = format!(
                    "the other hosts were not ready for `{name}` within the barrier_timeout of {}",
                    duration(limit)
                );
                return stop.request(Halt::new(Outcome::RigFailed, reason));
            }
            released =
                changed.wait_timeout(released, STOP_INTERVAL).expect("nothing panics with it").0;
        }
        drop(released);
        emit(Event::Released(step, SystemTime::now()));
    }
}
