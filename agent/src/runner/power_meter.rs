//! Reads one of the operator's power meters while a step runs, and works out the step's energy.
//!
//! A simulated drive needs no meter. It counts its own energy, and the engine reads that count at
//! the exact virtual times at which a step starts and ends.

use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender, TryRecvError};
use std::thread::{Scope, ScopedJoinHandle};
use std::time::{Duration, Instant};

use ssdrig_model::note::Note;

use super::barrier::BarrierTicket;
use super::bay::{BayRunner, StreamResult};
use super::control::DriveControl;
use crate::config::{AgentConfig, Meter};
use crate::program::{self, ProgramOutput};

/// A reading above this is taken for a mistake of the meter's program.
const MAX_WATTS: f64 = 1e6;

const MICROJOULES_PER_JOULE: f64 = 1e6;

/// The threads that read a meter during one step, one for each working drive of a bay (one drive or
/// striped volume of a run).
///
/// Call [`start`](Self::start) before the step's workers start, and [`finish`](Self::finish) once
/// they have all ended.
pub(super) struct MeterThreads<'scope> {
    meter_name: &'scope str,
    /// Dropping these senders tells the threads that the step has ended.
    step_is_running: Vec<Sender<()>>,
    threads: Vec<ScopedJoinHandle<'scope, Result<f64, String>>>,
}

/// The mean power that a bay's drives drew together in one step, or why the meter failed.
pub(super) struct MeteredPower(Result<f64, Note>);

impl<'scope> MeterThreads<'scope> {
    /// Starts the threads. They wait at the barrier of `ticket`, and so begin together with the
    /// step's workers. Returns `None` if the bay's current step is not metered.
    pub fn start<D: DriveControl + Sync>(
        scope: &'scope Scope<'scope, '_>,
        bay: &'scope BayRunner<D>,
        ticket: &BarrierTicket,
        config: &'scope AgentConfig,
    ) -> Option<Self> {
        let task = bay.progress.current_task();
        let meter_name = task.meter.as_deref()?;
        // A step with several streams (concurrent workloads) is not metered, because a meter cannot
        // tell one stream's power from another's.
        if bay.progress.current().count() > 1 {
            return None;
        }
        let meter = config.meter(meter_name).expect("the preflight checks found the meter");
        let warmup =
            task.load().and_then(|load| load.options.unmeasured_time()).unwrap_or_default();

        let mut step_is_running = Vec::new();
        let mut threads = Vec::new();
        for drive in bay.drives.working() {
            let ticket = ticket.clone();
            let (sender, step_end) = mpsc::channel();
            step_is_running.push(sender);
            threads.push(scope.spawn(move || {
                ticket.wait();
                mean_watts(meter, &drive.control, &bay.progress.drive.host, warmup, &step_end)
            }));
        }
        Some(Self { meter_name, step_is_running, threads })
    }

    /// Stops the threads, and adds up the power of their drives.
    pub fn finish(self) -> MeteredPower {
        let Self { meter_name, step_is_running, threads } = self;
        drop(step_is_running);

        let readings = threads.into_iter().map(|thread| thread.join().expect("no meter panics"));
        let watts: Result<f64, String> = readings.sum();
        MeteredPower(
            watts.map_err(|why| Note::meter_failed(&format!("meter `{meter_name}` {why}"))),
        )
    }
}

impl MeteredPower {
    /// Gives `stream` its energy, or else a note (a warning on its result) that says why the meter
    /// failed.
    pub fn add_to(&self, stream: &mut StreamResult) {
        match &self.0 {
            Ok(watts) => {
                let measurement = &mut stream.result.measurement;
                let joules = watts * measurement.elapsed.as_secs_f64();
                measurement.microjoules = Some((joules * MICROJOULES_PER_JOULE).round() as u64);
            }
            Err(note) => stream.notes.push(note.clone()),
        }
    }
}

/// Reads `meter` at its interval until the channel `step_end` closes. Returns the mean of the
/// readings that were taken wholly after `warmup` and before the step ended.
fn mean_watts(
    meter: &Meter,
    drive: &impl DriveControl,
    host: &str,
    warmup: Duration,
    step_end: &Receiver<()>,
) -> Result<f64, String> {
    let drive = drive.write_control().map_err(|halt| format!("cannot be run: {halt}"))?;
    let is_step_running = || step_end.try_recv() == Err(TryRecvError::Empty);
    let mut sum_watts = 0.0;
    let mut reading_count = 0_u64;
    let mut next_reading = Instant::now() + warmup;

    loop {
        let wait = next_reading.saturating_duration_since(Instant::now());
        if step_end.recv_timeout(wait) != Err(RecvTimeoutError::Timeout) {
            break;
        }
        next_reading = Instant::now() + meter.interval;

        let output =
            program::run(drive.command(&meter.command, host)?, meter.timeout, is_step_running);
        if !is_step_running() {
            break;
        }
        let (watts, printed) =
            output.and_then(ProgramOutput::require_success)?.last_line_as_number()?;
        if !(0.0..=MAX_WATTS).contains(&watts) {
            return Err(format!("printed {printed}, which cannot be watts"));
        }
        sum_watts += watts;
        reading_count += 1;
    }

    if reading_count == 0 {
        return Err("gave no reading before the step ended".to_owned());
    }
    Ok(sum_watts / reading_count as f64)
}
