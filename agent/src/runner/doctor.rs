//! The health of a part's real drives: before its first step, at intervals, and after its last.

use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::sync::{RwLock, RwLockReadGuard};
use std::time::{Duration, Instant};

use ssdrig_model::event::Event;
use ssdrig_model::health::{Checkup, Health, Moment};

use super::Emit;
use crate::guard::Enrolment;

#[derive(Debug)]
pub(super) struct Doctor {
    /// Each with its number in the run, and how it was found.
    patients: Vec<(u32, Enrolment, Health)>,
    epoch: Instant,
    /// The doctor holds it alone while examining, and those who must not be disturbed share it.
    room: RwLock<()>,
}

impl Doctor {
    pub fn admit(drives: Vec<(u32, Enrolment)>, epoch: Instant, emit: Emit) -> Self {
        let admit = |(bay, drive)| {
            let health = examine(bay, &drive, Moment::Before, epoch, emit);
            (bay, drive, health)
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
            self.patients.iter().filter(|(.., health)| health.unknown_because.is_none()).collect();
        while !patients.is_empty() && run.recv_timeout(interval) == Err(RecvTimeoutError::Timeout) {
            // One that has stopped answering would keep a thread for each question.
            patients.retain(|(bay, drive, _)| match self.room.try_write() {
                Ok(_alone) => {
                    examine(*bay, drive, Moment::During, self.epoch, emit).unknown_because.is_none()
                }
                Err(_) => true,
            });
        }
    }

    /// Examines a drive for the last time, and says how it has come to harm.
    pub fn discharge(&self, number: u32, emit: Emit) -> Option<String> {
        let (bay, drive, before) = self.patients.iter().find(|(bay, ..)| *bay == number)?;
        examine(*bay, drive, Moment::After, self.epoch, emit).harm_since(before)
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
