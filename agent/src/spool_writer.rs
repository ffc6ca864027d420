//! Writes a run's events to its spool (the file that holds them until they are in the database).
//! The writing has its own thread, so that the I/O under test never waits for the spool.

use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};

use ssdrig_model::event::{Entry, Event, Halt, Outcome};

use crate::spool::Spool;
use crate::stop::Stop;

/// How many events may wait for the spool before back-pressure blocks the thread that emits them. A
/// real drive takes hours to emit this many.
const MAX_QUEUED_EVENTS: usize = 16_384;

/// Events are gathered for this long, so that a fast simulation does not cause an fsync for each
/// event.
const BATCH_TIME: Duration = Duration::from_millis(100);

/// Runs `work` on a new thread, and writes each event that it emits to `spool` on this thread.
/// `work` is given a function `emit(part, event)`, where `part` is the index of the share of the
/// run that the event comes from.
///
/// `on_batch` gets each batch of events after the batch's fsync, with the number of events in the
/// spool that are now durable. If the write or the fsync failed, that number is `None`, the work is
/// asked to `stop`, and the events wait in memory for a later [`Spool::sync`].
pub(crate) fn spool_events(
    spool: &mut Spool,
    stop: &Stop,
    mut on_batch: impl FnMut(Vec<Entry>, Option<u64>),
    work: impl FnOnce(&(dyn Fn(u32, Event) + Sync)) + Send,
) {
    let (sender, events) = mpsc::sync_channel(MAX_QUEUED_EVENTS);
    std::thread::scope(|scope| {
        scope.spawn(move || {
            work(&|part, event| {
                // The receiver lives until the work is done, so sending cannot fail.
                let _ = sender.send(Entry { part, event });
            });
        });

        while let Some(batch) = next_batch(&events) {
            for entry in &batch {
                spool.append(entry);
            }
            let durable_count = spool.sync();
            if let Err(error) = &durable_count {
                let path = spool.path().display();
                let reason = format!("results cannot be written to {path}: {error}");
                stop.request(Halt::new(Outcome::RigFailed, reason));
            }
            on_batch(batch, durable_count.ok());
        }
    });
}

/// Waits for an event, and returns it with all that follow it within [`BATCH_TIME`]. Returns
/// `None` once the channel is closed and empty.
fn next_batch(events: &Receiver<Entry>) -> Option<Vec<Entry>> {
    let mut batch = vec![events.recv().ok()?];
    let deadline = Instant::now() + BATCH_TIME;
    while let Some(time_left) = deadline.checked_duration_since(Instant::now())
        && let Ok(entry) = events.recv_timeout(time_left)
    {
        batch.push(entry);
    }
    Some(batch)
}
