//! Reads the health of the drives under test before the first step, at intervals, and after the
//! last step. The readings show whether a drive got worse during the run, and in which steps it was
//! hot.

use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::sync::{Mutex, MutexGuard, RwLock, RwLockReadGuard};
use std::time::{Duration, Instant};

use ssdrig_model::event::Event;
use ssdrig_model::health::{Health, HealthPhase, HealthReading};
use ssdrig_model::note::Note;

use super::Emit;
use super::control::{DriveControl, HealthPoller};
use crate::pause::Stopwatch;
use crate::timeout::COMMAND_TIMEOUT;

/// Follows the health of all the drives of one runner.
///
/// Call [`add`](Self::add) for each drive before the first step. While the steps run, one thread
/// stays in [`poll`](Self::poll), and [`take_heat_note`](Self::take_heat_note) is called for each
/// drive as its step ends. When the polling has ended, call [`finish`](Self::finish) for each
/// drive.
pub(super) struct HealthMonitor {
    drives: Vec<MonitoredDrive>,
    /// The instant from which the times of polled readings are counted.
    epoch: Instant,
    /// The lock that keeps polls away from erases and power cycles. The polling thread holds it
    /// exclusively while it polls a drive. A thread that erases a drive or cycles its power holds
    /// it shared, so that several such threads can work at once.
    polling: RwLock<()>,
}

struct MonitoredDrive {
    /// The drive's number in the run.
    drive_number: u32,
    poller: Option<HealthPoller>,
    /// The reading from before the first step, with which later readings are compared.
    before: Health,
    history: Mutex<HealthHistory>,
}

/// What a drive's readings have shown so far.
#[derive(Debug, Default)]
struct HealthHistory {
    /// How the drive has got worse, worded to fit inside a longer message. A later good reading
    /// does not clear this.
    worsening: Option<String>,
    heat: HeatTracker,
    /// The number of the newest entry of the drive's error log that a reading has covered.
    newest_error: Option<u64>,
}

/// What a drive's readings have shown of its temperature in the current step.
#[derive(Debug, Default)]
struct HeatTracker {
    /// Whether the latest reading had a temperature warning.
    is_hot: bool,
    /// The highest `throttle_count` of any reading. The count is the sum of NVMe's thermal
    /// counters, which count both events and time, so only a rise in it means anything.
    throttle_count: Option<u64>,
    was_hot_in_step: bool,
    throttled_in_step: bool,
}

impl HealthMonitor {
    pub fn new(epoch: Instant) -> Self {
        Self { drives: Vec::new(), epoch, polling: RwLock::new(()) }
    }

    /// Starts to follow `drive`, which has this `drive_number` in the run, and emits its first
    /// reading.
    pub fn add(&mut self, drive_number: u32, drive: &impl DriveControl, emit: Emit) {
        let mut history = HealthHistory::default();
        let mut before = drive.health();
        history.keep_only_new_errors(&mut before);
        emit_reading(drive_number, HealthPhase::Before, drive.now(), before.clone(), emit);

        history.heat.observe(&before);
        // A drive that reports no health now is not worth polling.
        let poller = if before.unknown_because.is_none() { drive.health_poller() } else { None };
        self.drives.push(MonitoredDrive {
            drive_number,
            poller,
            before,
            history: Mutex::new(history),
        });
    }

    /// Keeps every drive from being polled until the returned guard is dropped. A health command
    /// could interrupt an erase or a power cycle.
    pub fn pause_polling(&self) -> RwLockReadGuard<'_, ()> {
        self.polling.read().expect("the polling thread does not panic")
    }

    /// Reads the drives' health at every `interval`, until the channel `stop_polling` closes.
    pub fn poll(&self, interval: Duration, stop_polling: Receiver<()>, emit: Emit) {
        let mut polled = Vec::new();
        for drive in &self.drives {
            if let Some(poller) = &drive.poller {
                polled.push((drive, poller));
            }
        }

        while !polled.is_empty()
            && stop_polling.recv_timeout(interval) == Err(RecvTimeoutError::Timeout)
        {
            polled.retain(|(drive, poller)| {
                let stopwatch = Stopwatch::start();
                // The reading is skipped while any thread has paused the polling.
                if let Ok(_exclusive) = self.polling.try_write() {
                    let health = poller();
                    drive.record(HealthPhase::During, self.epoch.elapsed(), health, emit);
                }
                // A drive whose poll timed out is not polled again, because each poll of a hung
                // drive leaves a blocked thread behind.
                stopwatch.elapsed() < COMMAND_TIMEOUT
            });
        }
    }

    /// Returns `ran-hot`, a warning for the step's result, if the drive was hot or throttled since
    /// the last call.
    pub fn take_heat_note(&self, drive_number: u32, drive: &impl DriveControl) -> Option<Note> {
        let monitored = self.find(drive_number);
        // Of real drives, only NVMe has throttling counters, so only NVMe is read again after a
        // step. It answers quickly, which matters: a slow command between steps would give the
        // drive idle time in which to recover, and so change the next step's figures. Other drives
        // have only their polled readings.
        if monitored.before.throttle_count.is_some()
            && let Some(health) = drive.health_after_step()
        {
            monitored.history().heat.observe(&health);
        }
        monitored.history().heat.end_step()
    }

    /// Emits the drive's last reading. Returns how the drive got worse in the run, if it did.
    pub fn finish(
        &self,
        drive_number: u32,
        drive: &impl DriveControl,
        emit: Emit,
    ) -> Option<String> {
        let monitored = self.find(drive_number);
        let health = drive.health();
        monitored.record(HealthPhase::After, drive.now(), health, emit);
        monitored.history().worsening.take()
    }

    fn find(&self, drive_number: u32) -> &MonitoredDrive {
        self.drives
            .iter()
            .find(|drive| drive.drive_number == drive_number)
            .expect("the drive was added")
    }
}

impl MonitoredDrive {
    /// Emits a reading, and compares it with the reading from before the first step.
    fn record(&self, phase: HealthPhase, elapsed: Duration, mut health: Health, emit: Emit) {
        self.history().keep_only_new_errors(&mut health);
        emit_reading(self.drive_number, phase, elapsed, health.clone(), emit);

        let mut history = self.history();
        history.heat.observe(&health);
        if let Some(worsening) = health.degradation_since(&self.before) {
            history.worsening = Some(worsening);
        }
    }

    fn history(&self) -> MutexGuard<'_, HealthHistory> {
        self.history.lock().expect("nothing panics while it holds a drive's history")
    }
}

pub(super) fn emit_reading(
    drive_number: u32,
    phase: HealthPhase,
    elapsed: Duration,
    health: Health,
    emit: Emit,
) {
    emit(Event::HealthRead(Box::new(HealthReading { bay: drive_number, phase, elapsed, health })));
}

impl HealthHistory {
    /// Removes from a reading the entries of the error log that are older than the run, or that an
    /// earlier reading has. Each new entry is then stored once, however long the run is.
    fn keep_only_new_errors(&mut self, health: &mut Health) {
        let Some(log) = &mut health.error_log else { return };
        let newest = log.entries.first().map_or(log.count, |entry| entry.number.max(log.count));
        let covered = self.newest_error.unwrap_or(newest);
        log.entries.retain(|entry| entry.number > covered);
        self.newest_error = Some(newest.max(covered));
    }
}

impl HeatTracker {
    fn observe(&mut self, health: &Health) {
        if health.unknown_because.is_some() {
            return;
        }
        self.is_hot = health.temperature_warning == Some(true);
        if self.is_hot {
            self.was_hot_in_step = true;
        }
        if self.throttle_count.is_some() && health.throttle_count > self.throttle_count {
            self.throttled_in_step = true;
        }
        self.throttle_count = self.throttle_count.max(health.throttle_count);
    }

    /// Returns the note for the step that has ended, if the drive was hot or throttled in it.
    fn end_step(&mut self) -> Option<Note> {
        let note = if self.throttled_in_step {
            Some(Note::ran_hot("counted time that it spent throttled or too hot"))
        } else if self.was_hot_in_step {
            Some(Note::ran_hot("warned that it was past a temperature threshold"))
        } else {
            None
        };

        // A drive that is still hot begins the next step hot.
        self.was_hot_in_step = self.is_hot;
        self.throttled_in_step = false;
        note
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cool(throttle_count: u64) -> Health {
        Health {
            temperature_warning: Some(false),
            throttle_count: Some(throttle_count),
            ..Health::default()
        }
    }

    fn hot(throttle_count: u64) -> Health {
        Health { temperature_warning: Some(true), ..cool(throttle_count) }
    }

    /// Returns whether each step gets a note, given a reading before the run and after each step.
    fn noted_steps(before: Health, after_each_step: &[Health]) -> Vec<bool> {
        let mut heat = HeatTracker::default();
        heat.observe(&before);

        let mut noted = Vec::new();
        for reading in after_each_step {
            heat.observe(reading);
            noted.push(heat.end_step().is_some());
        }
        noted
    }

    #[test]
    fn the_steps_on_both_sides_of_a_hot_reading_are_noted() {
        let readings = [cool(0), hot(0), cool(0), cool(0)];
        assert_eq!(noted_steps(cool(0), &readings), [false, true, true, false]);
    }

    #[test]
    fn only_the_step_in_which_the_drive_throttled_is_noted() {
        let readings = [cool(70), cool(73), cool(73)];
        assert_eq!(noted_steps(cool(70), &readings), [false, true, false]);
    }
}
