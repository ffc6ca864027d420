//! Work that may never return, because it waits for a drive. It gets a thread that can be left behind.

use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::Duration;

use crate::pause::Stopwatch;

/// How long a drive may take over a question, or over a change of setting.
pub(crate) const QUESTION_LIMIT: Duration = Duration::from_secs(20);

/// Starts `work`. The channel gets its result.
pub(crate) fn send<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Receiver<T> {
    let (sender, receiver) = mpsc::sync_channel(1);
    std::thread::spawn(move || drop(sender.send(work())));
    receiver
}

/// The result of `work`, which puts a question to a drive, or else why there is none.
pub(crate) fn ask<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, String> + Send + 'static,
) -> Result<T, String> {
    let waited = Stopwatch::start();
    let answer = send(work);
    loop {
        match answer.recv_timeout(Duration::from_secs(1)) {
            Ok(answer) => return answer,
            Err(RecvTimeoutError::Timeout) if waited.elapsed() < QUESTION_LIMIT => {}
            Err(_) => return Err(format!("it did not answer in {} s", QUESTION_LIMIT.as_secs())),
        }
    }
}
