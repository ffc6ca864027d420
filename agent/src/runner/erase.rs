//! Erases one drive with the drive's own command, and decides whether a bad outcome is the drive's
//! fault.
//!
//! An erase cannot be stopped. So the drive is quarantined (marked as unusable for other runs)
//! before the command is sent, and is released only when the erase is seen to succeed or to be
//! refused. A crash in between leaves the quarantine in place.

use std::sync::mpsc::RecvTimeoutError;
use std::time::{Duration, Instant};

use ssdrig_model::drive::EraseMethod;
use ssdrig_model::event::Halt;
use ssdrig_model::note::Note;

use super::control::{DriveControl, EraseCommand, EraseRoute};
use super::host_failure;
use crate::engine::JobEnd;
use crate::guard::Quarantine;
use crate::hardware::EraseError;
use crate::pause::Stopwatch;
use crate::timeout;

/// How often the runner reports an erase's progress, and looks for a request to stop.
const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// How long the runner waits past an erase's deadline, so that Linux can reset the drive and the
/// password that an ATA secure erase sets can be removed.
const DEADLINE_GRACE: Duration = Duration::from_secs(120);

/// How long a run that was asked to stop still waits for its erase to end.
const STOP_TIMEOUT: Duration = Duration::from_secs(5);

/// How an attempt to erase came out, if nothing failed.
pub(super) enum EraseOutcome {
    Erased,
    /// The drive declined, and erased nothing. The text is the reason, worded to fit inside a
    /// longer message.
    Refused(String),
    /// Nothing has been erased yet, because the engine is to send the erase.
    LeftToEngine,
}

/// Erases `drive` by `method`, and waits for the erase to end.
///
/// `on_progress` is called while the erase runs, with the share that is done. That callback returns
/// why the run must stop, if it must.
pub(super) fn erase_drive(
    drive: &impl DriveControl,
    method: EraseMethod,
    timeout: Option<Duration>,
    on_progress: impl FnMut(f64) -> Option<Halt>,
) -> Result<EraseOutcome, JobEnd> {
    let write_control = drive.write_control().map_err(JobEnd::Stopped)?;
    let command = match write_control.prepare_erase(method, timeout) {
        Ok(EraseRoute::Command(command)) => command,
        Ok(EraseRoute::ByEngine) => return Ok(EraseOutcome::LeftToEngine),
        Err(refusal) => return Ok(EraseOutcome::Refused(refusal)),
    };
    let cannot_record = |why| JobEnd::Stopped(host_failure("keep a record of the erase", why));

    let quarantine = Quarantine::new(command.advice_if_unfinished.clone(), true);
    drive.set_quarantine(Some(quarantine)).map_err(cannot_record)?;
    // An error returns from here with the quarantine still in place.
    let outcome = run_command(command, drive.name(), on_progress)?;
    drive.set_quarantine(None).map_err(cannot_record)?;
    Ok(outcome)
}

/// Sends `command`, and waits until it ends, passes its deadline, or outlasts a request to stop.
fn run_command(
    command: EraseCommand,
    drive_name: &str,
    mut on_progress: impl FnMut(f64) -> Option<Halt>,
) -> Result<EraseOutcome, JobEnd> {
    let EraseCommand { deadline, advice_if_unfinished, perform, share_done } = command;
    let stopwatch = Stopwatch::start();
    let result = timeout::spawn_detached(perform);

    let mut stop_requested_at = None;
    loop {
        match result.recv_timeout(POLL_INTERVAL) {
            Ok(Ok(())) => return Ok(EraseOutcome::Erased),
            Ok(Err(EraseError::Refused(why))) => return Ok(EraseOutcome::Refused(why)),
            Ok(Err(EraseError::Failed(why))) => {
                return Err(JobEnd::DriveFailed(Note::erase_failed(&why)));
            }
            Err(RecvTimeoutError::Timeout) if stopwatch.elapsed() < deadline + DEADLINE_GRACE => {}
            Err(_) => {
                let why = format!("it passed its deadline, so {advice_if_unfinished}");
                return Err(JobEnd::DriveFailed(Note::erase_failed(&why)));
            }
        }

        let Some(Halt { outcome, reason }) = on_progress(share_done(stopwatch.elapsed())) else {
            continue;
        };
        if stop_requested_at.get_or_insert_with(Instant::now).elapsed() >= STOP_TIMEOUT {
            let reason =
                format!("{reason}, and drive {drive_name} is quarantined: {advice_if_unfinished}");
            return Err(JobEnd::Stopped(Halt { outcome, reason }));
        }
    }
}
