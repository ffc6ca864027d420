//! Streams a run to a client, and can go on sending new data for as long as the run is open (queued
//! or running).
//!
//! Each reader pulls from the store at its client's pace, one message at a time. So a slow client
//! holds nobody up, and a long run takes no more memory than a short one.

use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::time::Duration;
use std::{fmt, iter};

use prost::Message;
use ssdrig_model::damage::Damage;
use ssdrig_model::event::{Entry, Event, RowId};
use ssdrig_model::header::Header;
use ssdrig_model::ids::RunId;
use ssdrig_model::measurement::Sample;
use ssdrig_proto::transport::BATCH_BYTES;
use ssdrig_proto::v1::{self, ReadRunResponse};
use tokio::sync::{OwnedSemaphorePermit, watch};

use super::access::Viewer;
use super::lab::{CoordinatorState, MAX_READERS, run_blocking};
use crate::error::Error;
use crate::owner::Command;
use crate::store::{BayReader, SampleCursor, Store, StoreError};

/// A reader that has caught up with an open run waits at least this long before it reads again.
const MIN_POLL_INTERVAL: Duration = Duration::from_millis(50);

/// A reader of an open run reads again after this long even if it was not notified, because new
/// samples cause no notification.
const MAX_POLL_INTERVAL: Duration = Duration::from_millis(250);

const SAMPLES_PER_MESSAGE: usize = 2000;

/// What a client wants of a run, besides its header and its events.
#[derive(Debug, Clone, Copy)]
pub(crate) struct ReadOptions {
    /// Whether to send each bay's timeline. A bay is a drive's position in the run, and a timeline
    /// is a summary of its samples for charts.
    pub timelines: bool,
    /// Whether to send the samples that are stored already.
    pub samples: bool,
    /// Whether to go on sending new events and samples until the run ends.
    pub follow: bool,
    /// Whether the client reads the messages' reports of damage (corrupt or lost data in the
    /// store). If it does not, the stream of a damaged run ends with an error instead.
    pub accepts_damage: bool,
    /// Whether to send the updates of the ledgers, which say what each drive should hold. A client of
    /// the first release cannot read them.
    pub ledgers: bool,
}

/// Messages for the client. The iterator reads the store as it goes, so `next` blocks.
type Messages = Box<dyn Iterator<Item = Result<ReadRunResponse, Error>> + Send>;

/// Produces the messages of one `ReadRun` call.
///
/// [`Viewer::open_run_reader`] makes the reader, and the caller calls [`Self::next_message`] until
/// it returns `None` or an error. The header comes first, and then the stored events, timelines and
/// samples. A reader that follows the run then sends whatever is new, until the run has ended and
/// the last of it has been sent.
pub(crate) struct RunReader {
    /// The messages that are to be sent before the reader next looks for new data.
    pending: Messages,
    /// How far the reader has come. Only a reader that still follows the run has a cursor.
    cursor: Option<FollowCursor>,
    /// Says what the run is waiting for, and changes whenever events of the run are committed. The
    /// field is `None` once the run is known to have ended.
    run_watch: Option<watch::Receiver<Option<String>>>,
    accepts_damage: bool,
    /// The first damage that was found, if the client has to learn of it from a final error.
    unreported_damage: Option<Damage>,
    _permit: Option<OwnedSemaphorePermit>,
}

/// How much of an open run a reader has read.
struct FollowCursor {
    store: Store,
    header: Header,
    /// The store keeps a run's events in numbered batches, called pages. This is the last page that
    /// has been read.
    last_page: u64,
    /// Where each bay's unread samples begin, by the bay's number.
    sample_cursors: HashMap<u32, SampleCursor>,
    /// Whether the last read filled its message, so that more samples may be waiting.
    is_behind: bool,
    sends_ledgers: bool,
}

impl Viewer {
    pub fn open_run_reader(&self, id: RunId, options: ReadOptions) -> Result<RunReader, Error> {
        let mut permit = None;
        let mut run_watch = None;
        if let Some(coordinator) = &self.lab.coordinator {
            permit = Some(take_reader_permit(coordinator)?);
            run_watch = coordinator.owner.request(|reply| Command::Watch { id, reply })?;
        }

        // The order matters: the last page of events is found before the bays' samples are opened.
        // A step's samples are stored no later than the event that ends the step, so the client
        // gets all the samples of every step whose end it gets.
        let store = &self.lab.store;
        let last_page = store.last_event_page(id)?;
        let bays = store.bays(id)?;
        let mut wire_header = store.header(id)?.ok_or_else(|| store.missing_run_error(id))?;
        let header = Header::try_from(wire_header.clone())?;
        // Every later client accepts damage.
        if !options.accepts_damage {
            ssdrig_proto::remove_reports_unknown_to_first_release(&mut wire_header);
        }

        let mut cursor = None;
        if options.follow && run_watch.is_some() {
            cursor = Some(FollowCursor::new(store, &header, last_page, &bays, options.ledgers));
        }

        let mut damage = store.recorded_damage(id)?;
        let bay_messages = timelines_and_samples(store, header, bays, options, &mut damage)?;
        let header_message = ReadRunResponse {
            header: Some(wire_header),
            damage: damage.iter().map(Into::into).collect(),
            ..Default::default()
        };
        let events = event_messages(store, id, 1..=last_page, options.ledgers);
        Ok(RunReader {
            pending: Box::new(iter::once(Ok(header_message)).chain(events).chain(bay_messages)),
            cursor,
            run_watch,
            accepts_damage: options.accepts_damage,
            unreported_damage: None,
            _permit: permit,
        })
    }
}

fn take_reader_permit(coordinator: &CoordinatorState) -> Result<OwnedSemaphorePermit, Error> {
    coordinator.reader_permits.clone().try_acquire_owned().map_err(|_| {
        Error::LimitReached(format!(
            "{MAX_READERS} runs are being read or watched already; try again later"
        ))
    })
}

impl RunReader {
    /// Returns the next message and hands the reader back, or returns `None` after the last one.
    /// The reader is passed by value because it moves to a blocking thread for each read.
    pub async fn next_message(mut self) -> Result<Option<(ReadRunResponse, Self)>, Error> {
        loop {
            let (message, reader) = run_blocking(move || {
                let message = self.pending.next().transpose()?;
                Ok((message, self))
            })
            .await?;
            self = reader;
            if let Some(mut message) = message {
                self.before_sending(&mut message);
                return Ok(Some((message, self)));
            }

            if let Some(cursor) = self.cursor.take() {
                self.follow(cursor).await?;
            } else if let Some(damage) = self.unreported_damage {
                return Err(Error::Damaged(damage.to_string()));
            } else {
                return Ok(None);
            }
        }
    }

    /// Adds what the run is waiting for to `message`, and remembers any damage that `message` has.
    fn before_sending(&mut self, message: &mut ReadRunResponse) {
        if let Some(run_watch) = &mut self.run_watch {
            message.waiting = run_watch.borrow_and_update().clone();
        }
        if !self.accepts_damage && self.unreported_damage.is_none() {
            self.unreported_damage = message.damage.first().cloned().map(Damage::from);
        }
    }

    /// Refills the pending messages with what is new in the run. Keeps `cursor` if there may be
    /// more to read later.
    async fn follow(&mut self, mut cursor: FollowCursor) -> Result<(), Error> {
        if !cursor.is_behind {
            self.wait_for_change().await;
        }
        let (messages, cursor) = run_blocking(move || {
            let messages = cursor.read_new()?;
            Ok((messages, cursor))
        })
        .await?;
        self.pending = messages;

        // Once the run has ended, the first read that catches up has the last of its data.
        let is_run_open = self.run_watch.is_some();
        if is_run_open || cursor.is_behind {
            self.cursor = Some(cursor);
        }
        Ok(())
    }

    /// Waits until the run has new events or ends, or until it is time to poll for samples.
    async fn wait_for_change(&mut self) {
        let Some(run_watch) = &mut self.run_watch else { return };
        tokio::time::sleep(MIN_POLL_INTERVAL).await;
        let change =
            tokio::time::timeout(MAX_POLL_INTERVAL - MIN_POLL_INTERVAL, run_watch.changed());

        // The owner thread closes the channel when the run ends.
        if let Ok(Err(_closed)) = change.await {
            self.run_watch = None;
        }
    }
}

impl fmt::Debug for RunReader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RunReader").finish_non_exhaustive()
    }
}

impl FollowCursor {
    /// Makes a cursor that starts after `last_page`, and after the samples that `bays` have now.
    fn new(
        store: &Store,
        header: &Header,
        last_page: u64,
        bays: &[BayReader],
        sends_ledgers: bool,
    ) -> Self {
        Self {
            store: store.clone(),
            header: header.clone(),
            last_page,
            sample_cursors: bays.iter().map(|bay| (bay.bay, bay.cursor_at_end())).collect(),
            is_behind: false,
            sends_ledgers,
        }
    }

    /// Returns the events that are new since the last read, followed by one message of new samples.
    fn read_new(&mut self) -> Result<Messages, Error> {
        let store = &self.store;
        let id = self.header.id;
        let first_page = self.last_page + 1;
        self.last_page = self.last_page.max(store.last_event_page(id)?);

        let mut sample_message = ReadRunResponse::default();
        for bay in store.bays(id)? {
            let max_samples = SAMPLES_PER_MESSAGE.saturating_sub(sample_message.entries.len());
            let cursor = self.sample_cursors.entry(bay.bay).or_default();
            let (samples, lost_samples) = bay.read_after(cursor, max_samples)?;
            for (row_id, sample) in samples {
                sample_message.entries.push(sample_entry(&self.header, row_id, sample));
            }
            if let Some(damage) = store.report_lost_samples(&bay, lost_samples)? {
                sample_message.damage.push((&damage).into());
            }
        }
        self.is_behind = sample_message.entries.len() >= SAMPLES_PER_MESSAGE;

        let events = event_messages(store, id, first_page..=self.last_page, self.sends_ledgers);
        Ok(Box::new(events.chain([Ok(sample_message)])))
    }
}

/// Returns the events on some `pages` of a run. A run that was stored an event at a time has many
/// small pages, so each message gathers pages until it is full.
fn event_messages(
    store: &Store,
    id: RunId,
    pages: RangeInclusive<u64>,
    with_ledgers: bool,
) -> Messages {
    let mut pages = store.event_pages(id, pages);
    messages_from_batches(move || {
        let mut entries = Vec::new();
        let mut bytes = 0;
        while bytes < BATCH_BYTES
            && let Some(mut page) = pages.next().transpose()?
        {
            page.retain(|entry| {
                with_ledgers || !matches!(entry.event, Some(v1::entry::Event::LedgerUpdated(_)))
            });
            bytes += page.iter().map(Message::encoded_len).sum::<usize>();
            entries.extend(page);
        }
        Ok(entries)
    })
}

/// Returns the timelines of `bays` and then their stored samples, as far as `options` asks for
/// them. Any damage to the samples is added to `damage`.
fn timelines_and_samples(
    store: &Store,
    header: Header,
    bays: Vec<BayReader>,
    options: ReadOptions,
    damage: &mut Vec<Damage>,
) -> Result<Messages, Error> {
    let timeline_bays;
    let samples: Messages;
    if options.samples {
        // Reading the samples uses up `bays`, so the timelines need readers of their own.
        timeline_bays = if options.timelines { store.bays(header.id)? } else { Vec::new() };
        let (stored_samples, sample_damage) = store.samples_in(bays)?;
        damage.extend(sample_damage);
        samples = sample_messages(header.clone(), stored_samples);
    } else {
        timeline_bays = if options.timelines { bays } else { Vec::new() };
        samples = Box::new(iter::empty());
    }

    // Reading the samples does not keep the store open. Only the timelines' iterator holds a handle
    // on the store, and `chain` drops that iterator once it has ended.
    Ok(Box::new(timeline_messages(store, header, timeline_bays).chain(samples)))
}

/// Returns one message for each of `bays`, which has that bay's timeline.
fn timeline_messages(store: &Store, header: Header, bays: Vec<BayReader>) -> Messages {
    let store = store.clone();
    Box::new(bays.into_iter().map(move |bay| {
        let (timeline, damage) = store.timeline(&header, &bay)?;
        let mut message = ReadRunResponse::default();
        message.timelines.push(v1::Timeline::for_bay(bay.bay, &timeline));
        if let Some(damage) = damage {
            message.damage.push((&damage).into());
        }
        Ok(message)
    }))
}

fn sample_messages(
    header: Header,
    mut samples: impl Iterator<Item = Result<(RowId, Sample), StoreError>> + Send + 'static,
) -> Messages {
    messages_from_batches(move || {
        let mut entries = Vec::new();
        for read in samples.by_ref().take(SAMPLES_PER_MESSAGE) {
            let (row_id, sample) = read?;
            entries.push(sample_entry(&header, row_id, sample));
        }
        Ok(entries)
    })
}

fn sample_entry(header: &Header, row_id: RowId, sample: Sample) -> v1::Entry {
    let entry = Entry { part: header.part_of(row_id.bay), event: Event::Sampled(row_id, sample) };
    (&entry).into()
}

/// Makes a message of each batch of entries that `next_batch` returns, up to the first empty batch.
fn messages_from_batches(
    mut next_batch: impl FnMut() -> Result<Vec<v1::Entry>, Error> + Send + 'static,
) -> Messages {
    Box::new(iter::from_fn(move || match next_batch() {
        Ok(entries) if entries.is_empty() => None,
        Ok(entries) => Some(Ok(ReadRunResponse { entries, ..Default::default() })),
        Err(error) => Some(Err(error)),
    }))
}
