//! Writing a runner's events to its spool on another thread, so that no I/O ever waits for that.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use ssdrig_model::event::{Entry, Event, Halt, Outcome};

use crate::spool::Spool;
use crate::stop::Stop;

/// How many events may wait for the spool: hours of a real drive's. Past that, the runner waits.
const MAX_WAITING: usize = 16_384;

/// Events are gathered for this long, so that a fast simulation does not sync for each one.
const GATHER: Duration = Duration::from_millis(100);

/// Runs `work`, and spools each event that it emits. `seen` gets each batch, and the number of
/// durable events if the batch became durable. If the spool cannot be written, the work is asked to
/// `stop`, and its events wait in `spool` for a later [`Spool::sync`].
pub(crate) fn keep(
    spool: &mut Spool,
    stop: &Stop,
    mut seen: impl FnMut(Vec<Entry>, Option<u64>),
    work: impl FnOnce(&(dyn Fn(u32, Event) + Sync)) + Send,
) {
    let (sender, events) = mpsc::sync_channel(MAX_WAITING);
    std::thread::scope(|scope| {
        // The receiver lives until the work is done, so sending cannot fail.
        scope.spawn(move || work(&|part, event| drop(sender.send(Entry { part, event }))));
        while let Ok(first) = events.recv() {
            let (mut batch, until) = (vec![first], Instant::now() + GATHER);
            while let Some(wait) = until.checked_duration_since(Instant::now()) {
                match events.recv_timeout(wait) {
                    Ok(entry) => batch.push(entry),
                    Err(RecvTimeoutError::Timeout | RecvTimeoutError::Disconnected) => break,
                }
            }
            batch.iter().for_each(|entry| spool.append(entry));
            let durable = spool.sync().inspect_err(|error| {
                let reason =
                    format!("results cannot be written to {}: {error}", spool.path().display());
                stop.request(Halt::new(Outcome::RigFailed, reason));
            });
            seen(batch, durable.ok());
        }
    });
}
