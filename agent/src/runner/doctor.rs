//! The health of a part's real drives: before its first step, at intervals, and after its last.

use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::sync::{Mutex, RwLock, RwLockReadGuard};
use std::time::{Duration, Instant};

use ssdrig_model::event::Event;
use ssdrig_model::health::{Checkup, Health, Moment};

use super::Emit;
use crate::errand::QUESTION_LIMIT;
use crate::guard::Enrolment;

#[derive(Debug)]
pub(super) struct Doctor {
    patients: Vec<Patient>,
    epoch: Instant,
    /// The doctor holds it alone while examining, and those who must not be disturbed share it.
    room: RwLock<()>,
}

#[derive(Debug)]
struct Patient {
    /// Its number in the run.
    bay: u32,
    drive: Enrolment,
    before: Health,
    harm: Mutex<Option<String>>,
}

impl Doctor {
    pub fn admit(drives: Vec<(u32, Enrolment)>, epoch: Instant, emit: Emit) -> Self {
        let admit = |(bay, drive)| {
            let before = examine(bay, &drive, Moment::Before, epoch, emit);
            Patient { bay, drive, before, harm: Mutex::default() }
        };
        Self { patients: drives.into_iter().map(admit).collect(), epoch, room: RwLock::new(()) }
    }

    /// While this is held, no drive is asked anything: that could break into an erase or a power cycle.
    pub fn keep_away(&self) -> RwLockReadGuard<'_, ()> {
        self.room.read().expect("the doctor does not panic")
    }

    /// Examines each drive that told anything at first, at every `interval` until `run` closes.
    pub fn make_rounds(&self, interval: Duration, run: Receiver<()>, emit: Emit) {
        let mut patients: Vec<_> =
            self.patients.iter().filter(|it| it.before.unknown_because.is_none()).collect();
        while !patients.is_empty() && run.recv_timeout(interval) == Err(RecvTimeoutError::Timeout) {
            patients.retain(|patient| {
                let (began, alone) = (Instant::now(), self.room.try_write());
                alone.iter().for_each(|_| self.follow_up(patient, Moment::During, emit));
                // One that has stopped answering would keep a thread for each question.
                began.elapsed() < QUESTION_LIMIT
            });
        }
    }

    /// Examines a drive for the last time, and says how it has come to harm.
    pub fn discharge(&self, number: u32, emit: Emit) -> Option<String> {
        let patient = self.patients.iter().find(|it| it.bay == number)?;
        self.follow_up(patient, Moment::After, emit);
        patient.harm.lock().expect("the doctor does not panic").take()
    }

    fn follow_up(&self, patient: &Patient, moment: Moment, emit: Emit) {
        if let Some(harm) = examine(patient.bay, &patient.drive, moment, self.epoch, emit)
            .harm_since(&patient.before)
        {
            *patient.harm.lock().expect("the doctor does not panic") = Some(harm);
        }
    }
}

fn examine(bay: u32, drive: &Enrolment, moment: Moment, epoch: Instant, emit: Emit) -> Health {
    let health = drive.health();
    emit(Event::Examined(Box::new(Checkup {
        bay,
        moment,
        elapsed: epoch.elapsed(),
        health: health.clone(),
    })));
    health
}
