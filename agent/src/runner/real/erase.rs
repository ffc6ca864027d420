//! A purge by the drive's own erase.

use std::sync::Arc;
use std::sync::mpsc::RecvTimeoutError;
use std::time::{Duration, Instant};

use ssdrig_model::drive::EraseMethod;
use ssdrig_model::event::{Halt, Outcome};
use ssdrig_model::measurement::Measurement;
use ssdrig_model::note::Note;

use super::{Clock, RealBench, Trouble, Turn, cannot};
use crate::engine::End;
use crate::errand;
use crate::guard::Quarantine;
use crate::hardware::Progress;

const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// Past the deadline, the time for Linux to reset the drive and for its password to be removed.
const GRACE: Duration = Duration::from_secs(120);

/// How long a run that is told to stop still waits, since an erase cannot be stopped.
const STOP_PATIENCE: Duration = Duration::from_secs(5);

impl RealBench {
    pub(super) fn erase(
        &self,
        working: usize,
        method: EraseMethod,
        timeout: Option<Duration>,
        clock: &mut Clock,
        turn: Turn,
    ) -> Result<Measurement, Trouble> {
        let _undisturbed = turn.doctor.keep_away();
        for index in 0..working {
            let tick =
                |share: f64| clock.tick((index as f64 + share) / working as f64, &self.bay, turn);
            self.erase_one(index, method, timeout, tick, turn).map_err(|end| (end, index))?;
        }
        Ok(Measurement { erased_by: Some(method), ..Measurement::default() })
    }

    fn erase_one(
        &self,
        index: usize,
        method: EraseMethod,
        timeout: Option<Duration>,
        mut tick: impl FnMut(f64),
        turn: Turn,
    ) -> Result<(), End> {
        let claim = &self.members[index].claim;
        let name = &claim.enrolment().name;
        let controls = claim.controls().expect("it is open").clone();
        let asked = controls.clone();
        let refused = |why| {
            End::Stopped(Halt::new(
                Outcome::Refused,
                format!("drive {name} can no longer be erased: {why}"),
            ))
        };
        let mut erase = errand::ask(move || asked.prepare_erase(method)).map_err(refused)?;
        erase.deadline = timeout.unwrap_or(erase.deadline);
        let record = |quarantine| {
            claim
                .records
                .set_quarantine(quarantine)
                .map_err(|why| End::Stopped(cannot("keep a record of the erase", why)))
        };
        record(Some(Quarantine { reason: erase.caution(), erasing: true }))?;

        let progress = Arc::new(Progress::default());
        let began = Instant::now();
        let mut told_to_stop = None;
        let (shared, lock) = (Arc::clone(&progress), Arc::clone(&claim.lock));
        let result = errand::send(move || {
            let _held_until_it_ends = lock;
            erase.perform(&controls, &shared)
        });
        loop {
            match result.recv_timeout(POLL_INTERVAL) {
                Ok(Ok(())) => return record(None),
                Ok(Err(why)) => return Err(End::Failed(Note::erase_failed(&why))),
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
