//! Puts a timeout on work that waits for a drive. A system call on a hung drive cannot be
//! cancelled, so the work gets a thread of its own, which the caller can leave behind.

use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::Duration;

use crate::pause::Stopwatch;

/// How long a drive may take to answer a query, or to change a setting.
pub(crate) const COMMAND_TIMEOUT: Duration = Duration::from_secs(20);

/// How often a caller that is waiting checks whether the timeout has passed.
const POLL_INTERVAL: Duration = Duration::from_secs(1);

/// Starts `work` on a thread that nothing joins. The returned channel gets the result.
pub(crate) fn spawn_detached<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> Receiver<T> {
    let (sender, receiver) = mpsc::sync_channel(1);
    std::thread::spawn(move || {
        // The receiver is gone if the caller has given up.
        let _ = sender.send(work());
    });
    receiver
}

/// Runs `command`, which waits for a drive, and returns its result. Gives up after
/// [`COMMAND_TIMEOUT`], not counting any time for which the host was paused, as by a suspend or
/// Ctrl-Z.
pub(crate) fn run_drive_command<T: Send + 'static>(
    command: impl FnOnce() -> Result<T, String> + Send + 'static,
) -> Result<T, String> {
    let stopwatch = Stopwatch::start();
    let receiver = spawn_detached(command);
    loop {
        match receiver.recv_timeout(POLL_INTERVAL) {
            Ok(result) => return result,
            Err(RecvTimeoutError::Timeout) if stopwatch.elapsed() < COMMAND_TIMEOUT => {}
            Err(_) => return Err(format!("it did not answer in {} s", COMMAND_TIMEOUT.as_secs())),
        }
    }
}
