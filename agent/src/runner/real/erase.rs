//! A purge by the drive's own erase.

use std::sync::Arc;
use std::sync::mpsc::RecvTimeoutError;
use std::time::{Duration, Instant};

use ssdrig_model::drive::EraseMethod;
use ssdrig_model::event::Halt;
use ssdrig_model::measurement::Measurement;
use ssdrig_model::note::Note;

use super::{Clock, RealBench, Trouble, Turn, cannot};
use crate::engine::End;
use crate::errand;
use crate::guard::Quarantine;
use crate::hardware::{EraseError, Progress};
use crate::pause::Stopwatch;

const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// Past the deadline, the time for Linux to reset the drive and for its password to be removed.
const GRACE: Duration = Duration::from_secs(120);

/// How long a run that is told to stop still waits, since an erase cannot be stopped.
const STOP_PATIENCE: Duration = Duration::from_secs(5);

/// How an erase came out, if nothing went wrong.
pub(super) enum Erased {
    Done(Box<Measurement>),
    /// The drive declined, for the reason in this clause, and is as it was.
    Refused(String),
}

impl RealBench {
    pub(super) fn erase(
        &self,
        working: usize,
        method: EraseMethod,
        timeout: Option<Duration>,
        clock: &mut Clock,
        turn: Turn,
    ) -> Result<Erased, Trouble> {
        let _undisturbed = turn.doctor.keep_away();
        for index in 0..working {
            let tick =
                |share: f64| clock.tick((index as f64 + share) / working as f64, &self.bay, turn);
            let refusal =
                self.erase_one(index, method, timeout, tick, turn).map_err(|end| (end, index))?;
            if let Some(refusal) = refusal {
                return Ok(Erased::Refused(refusal));
            }
        }
        Ok(Erased::Done(Box::new(Measurement {
            erased_by: Some(method),
            ..Measurement::default()
        })))
    }

    /// Returns the reason, if the drive refused.
    fn erase_one(
        &self,
        index: usize,
        method: EraseMethod,
        timeout: Option<Duration>,
        mut tick: impl FnMut(f64),
        turn: Turn,
    ) -> Result<Option<String>, End> {
        let claim = &self.members[index].claim;
        let name = &claim.enrolment().name;
        let controls = claim.controls().expect("it is open").clone();
        let asked = controls.clone();
        let mut erase = match errand::ask(move || asked.prepare_erase(method)) {
            Ok(erase) => erase,
            Err(why) => return Ok(Some(why)),
        };
        erase.deadline = timeout.unwrap_or(erase.deadline);
        let record = |quarantine| {
            claim
                .records
                .set_quarantine(quarantine)
                .map_err(|why| End::Stopped(cannot("keep a record of the erase", why)))
        };
        record(Some(Quarantine { reason: erase.caution(), erasing: true }))?;

        let progress = Arc::new(Progress::default());
        let began = Stopwatch::start();
        let mut told_to_stop = None;
        let (shared, lock) = (Arc::clone(&progress), Arc::clone(&claim.lock));
        let result = errand::send(move || {
            let _held_until_it_ends = lock;
            erase.perform(&controls, &shared)
        });
        loop {
            match result.recv_timeout(POLL_INTERVAL) {
                Ok(Ok(())) => return record(None).map(|()| None),
                Ok(Err(EraseError::Refused(why))) => return record(None).map(|()| Some(why)),
                Ok(Err(EraseError::Failed(why))) => {
                    return Err(End::Failed(Note::erase_failed(&why)));
                }
                Err(RecvTimeoutError::Timeout) if began.elapsed() < erase.deadline + GRACE => {}
                Err(_) => {
                    return Err(End::Failed(Note::erase_failed(&format!(
                        "it passed its deadline, so {}",
                        erase.caution()
                    ))));
                }
            }
            tick(erase.share_done(&progress, began.elapsed()));
            if let Some(Halt { outcome, reason }) = self.halt(turn)
                && told_to_stop.get_or_insert_with(Instant::now).elapsed() >= STOP_PATIENCE
            {
                let reason =
                    format!("{reason}, and drive {name} is quarantined: {}", erase.caution());
                return Err(End::Stopped(Halt { outcome, reason }));
            }
        }
    }
}
