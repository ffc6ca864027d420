//! Reading one of the operator's power meters while a step runs.

use std::path::Path;
use std::sync::mpsc::{Receiver, RecvTimeoutError, TryRecvError};
use std::time::{Duration, Instant};

use ssdrig_model::drive::Drive;

use crate::config::Meter;
use crate::program::{self, Output};

/// The mean of the readings that were taken wholly after `warmup` and before `step` closed.
pub(super) fn mean_watts(
    meter: &Meter,
    drive: &Drive,
    device: &Path,
    warmup: Duration,
    step: &Receiver<()>,
) -> Result<f64, String> {
    let mut sum = 0.0;
    let mut count = 0.0;
    let mut due = Instant::now() + warmup;
    let goes_on = || step.try_recv() == Err(TryRecvError::Empty);
    while step.recv_timeout(due.saturating_duration_since(Instant::now()))
        == Err(RecvTimeoutError::Timeout)
    {
        due = Instant::now() + meter.interval;
        let output = program::run(meter.command.command(drive, device)?, meter.timeout, goes_on);
        if !goes_on() {
            break;
        }
        match output.and_then(Output::succeeded)?.number()? {
            (watts @ 0.0..=1e6, _) => (sum, count) = (sum + watts, count + 1.0),
            (_, printed) => return Err(format!("printed {printed}, which cannot be watts")),
        }
    }
    if count > 0.0 {
        Ok(sum / count)
    } else {
        Err("gave no reading before the step ended".to_owned())
    }
}
