//! The health of a part's real drives: before its first step, at intervals, and after its last.

use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::sync::{Mutex, RwLock, RwLockReadGuard};
use std::time::{Duration, Instant};

use ssdrig_model::event::Event;
use ssdrig_model::health::{Checkup, Health, Moment};
use ssdrig_model::note::Note;

use super::Emit;
use crate::errand::{self, QUESTION_LIMIT};
use crate::guard::{Claim, Enrolment};
use crate::pause::Stopwatch;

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
    heat: Mutex<Heat>,
}

/// What a drive's readings have shown of its temperature in the present step.
#[derive(Debug, Default)]
struct Heat {
    /// The latest reading's warning and count.
    is_hot: bool,
    throttle_count: Option<u64>,
    was_hot: bool,
    has_throttled: bool,
}

impl Heat {
    fn observe(&mut self, health: &Health) {
        if health.unknown_because.is_some() {
            return;
        }
        self.is_hot = health.temperature_warning == Some(true);
        self.was_hot |= self.is_hot;
        self.has_throttled |=
            self.throttle_count.is_some() && health.throttle_count > self.throttle_count;
        self.throttle_count = self.throttle_count.max(health.throttle_count);
    }

    /// Gives the note for the step that has ended. A drive that is still hot begins the next one hot.
    fn end_step(&mut self) -> Option<Note> {
        let was_hot = std::mem::replace(&mut self.was_hot, self.is_hot);
        if std::mem::take(&mut self.has_throttled) {
            Some(Note::ran_hot("counted time that it spent throttled or too hot"))
        } else if was_hot {
            Some(Note::ran_hot("warned that it was past a temperature threshold"))
        } else {
            None
        }
    }
}

impl Doctor {
    pub fn admit(drives: Vec<(u32, Enrolment)>, epoch: Instant, emit: Emit) -> Self {
        let admit = |(bay, drive)| {
            let before = examine(bay, &drive, Moment::Before, epoch, emit);
            let mut heat = Heat::default();
            heat.observe(&before);
            Patient { bay, drive, before, harm: Mutex::default(), heat: heat.into() }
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
                let (began, alone) = (Stopwatch::start(), self.room.try_write());
                alone.iter().for_each(|_| self.follow_up(patient, Moment::During, emit));
                // One that has stopped answering would keep a thread for each question.
                began.elapsed() < QUESTION_LIMIT
            });
        }
    }

    /// Says whether a drive was hot or throttled since the last call, which was as its last step ended.
    pub fn heat_in_step(&self, number: u32, claim: &Claim) -> Option<Note> {
        let patient = self.patients.iter().find(|it| it.bay == number)?;
        // A drive that counts its throttling is an NVMe one, which answers too quickly to get a rest
        // by it. Any other is known only by its periodic readings.
        let reading = patient.before.throttle_count.and_then(|_| {
            let controls = claim.controls()?.clone();
            errand::ask(move || controls.health()).ok()
        });
        let mut heat = patient.heat.lock().expect("the doctor does not panic");
        if let Some(reading) = reading {
            heat.observe(&reading);
        }
        heat.end_step()
    }

    /// Examines a drive for the last time, and says how it has come to harm.
    pub fn discharge(&self, number: u32, emit: Emit) -> Option<String> {
        let patient = self.patients.iter().find(|it| it.bay == number)?;
        self.follow_up(patient, Moment::After, emit);
        patient.harm.lock().expect("the doctor does not panic").take()
    }

    fn follow_up(&self, patient: &Patient, moment: Moment, emit: Emit) {
        let health = examine(patient.bay, &patient.drive, moment, self.epoch, emit);
        patient.heat.lock().expect("the doctor does not panic").observe(&health);
        if let Some(harm) = health.harm_since(&patient.before) {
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

#[cfg(test)]
mod tests {
    use super::*;

    /// Whether each step gets the note, given the warning and the count at the start and after each.
    fn noted<const N: usize>(before: (bool, u64), after_each: [(bool, u64); N]) -> [bool; N] {
        let reading = |(is_hot, count)| Health {
            temperature_warning: Some(is_hot),
            throttle_count: Some(count),
            ..Health::default()
        };
        let mut heat = Heat::default();
        heat.observe(&reading(before));
        after_each.map(|after| {
            heat.observe(&reading(after));
            heat.end_step().is_some()
        })
    }

    #[test]
    fn the_steps_on_both_sides_of_a_hot_reading_are_noted() {
        let steps = [(false, 0), (true, 0), (false, 0), (false, 0)];
        assert_eq!(noted((false, 0), steps), [false, true, true, false]);
    }

    #[test]
    fn only_the_step_in_which_the_drive_throttled_is_noted() {
        assert_eq!(
            noted((false, 70), [(false, 70), (false, 73), (false, 73)]),
            [false, true, false]
        );
    }
}
