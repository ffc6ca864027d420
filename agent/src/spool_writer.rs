//! Writes a run's events to its spool (the file that holds them until they are in the database).
//! The writing has its own thread, so that the I/O under test never waits for the spool.

use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

use ssdrig_model::event::{Entry, Event, Halt, Outcome};
use ssdrig_model::ledger::Occasion;

use crate::spool::Spool;
use crate::stop::Stop;

/// How many events may wait for the spool before back-pressure blocks the thread that emits them. A
/// real drive takes hours to emit this many.
const MAX_QUEUED_EVENTS: usize = 16_384;

/// Events are gathered for this long, so that a fast simulation does not cause an fsync for each
/// event.
const BATCH_TIME: Duration = Duration::from_millis(100);

/// While there are no events, the spool's time of modification is renewed this often. After a crash,
/// that time says until when the run may have been writing.
const HEARTBEAT_INTERVAL: Duration = Duration::from_millis(500);

/// An event on its way to the spool.
struct QueuedEntry {
    entry: Entry,
    /// If the event's sender waits for it to be durable, this is dropped to end that wait.
    waiter: Option<Sender<()>>,
}

/// Runs `work` on a new thread, and writes each event that it emits to `spool` on this thread.
/// `work` is given a function `emit(part, event)`, where `part` is the index of the share of the
/// run that the event comes from. That function returns at once, except with an event that must be
/// durable before a drive is changed.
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
                let must_wait = matches!(&event,
                    Event::LedgerUpdated(update) if update.occasion == Occasion::BeforeChange);
                let (waiter, written) = must_wait.then(mpsc::channel).unzip();
                // The receiver lives until the work is done, so sending cannot fail.
                let _ = sender.send(QueuedEntry { entry: Entry { part, event }, waiter });
                if let Some(written) = written {
                    let _closed = written.recv();
                }
            });
        });

        while let Some(queued) = next_batch(&events, spool) {
            let (batch, waiters): (Vec<_>, Vec<_>) =
                queued.into_iter().map(|queued| (queued.entry, queued.waiter)).unzip();
            for entry in &batch {
                spool.append(entry);
            }
            let durable_count = spool.sync();
            if let Err(error) = &durable_count {
                let path = spool.path().display();
                let reason = format!("results cannot be written to {path}: {error}");
                stop.request(Halt::new(Outcome::RigFailed, reason));
            }
            drop(waiters);
            on_batch(batch, durable_count.ok());
        }
    });
}

/// Waits for an event, and returns it with all that follow it within [`BATCH_TIME`], or up to one
/// that is waited for. Returns `None` once the channel is closed and empty.
fn next_batch(events: &Receiver<QueuedEntry>, spool: &Spool) -> Option<Vec<QueuedEntry>> {
    let mut batch = Vec::new();
    while batch.is_empty() {
        match events.recv_timeout(HEARTBEAT_INTERVAL) {
            Ok(queued) => batch.push(queued),
            Err(RecvTimeoutError::Timeout) => spool.touch(),
            Err(RecvTimeoutError::Disconnected) => return None,
        }
    }

    let deadline = Instant::now() + BATCH_TIME;
    while batch.last().is_some_and(|last| last.waiter.is_none())
        && let Some(time_left) = deadline.checked_duration_since(Instant::now())
        && let Ok(queued) = events.recv_timeout(time_left)
    {
        batch.push(queued);
    }
    Some(batch)
}
