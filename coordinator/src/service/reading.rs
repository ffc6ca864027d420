//! Reading a run, and following it. Each reader pulls from the store at its own pace, a message at a time,
//! so a slow one holds nobody up and a long run takes no more memory than a short one.

use std::collections::HashMap;
use std::fmt;
use std::time::Duration;

use prost::Message;
use ssdrig_model::damage::Damage;
use ssdrig_model::event::{Cell, Entry, Event};
use ssdrig_model::ids::RunId;
use ssdrig_model::measurement::Sample;
use ssdrig_model::run::{Header, Run};
use ssdrig_proto::transport::PAGE_BYTES;
use ssdrig_proto::v1::{self, ReadRunResponse};
use tokio::sync::{OwnedSemaphorePermit, watch};

use super::{MAX_READERS, Result, Viewer, blocking};
use crate::Error;
use crate::owner::Command;
use crate::store::{Bookmark, Store, StoreError};

/// A run that is followed is read at most this often, and at least this often: its samples come unannounced.
const SHORTEST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);

const SAMPLES_PER_MESSAGE: usize = 2000;

/// What a reader wants of a run, besides its header and its events.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Wanted {
    pub timelines: bool,
    /// Those that are stored already.
    pub samples: bool,
    /// All that is to come, until the run ends.
    pub follow: bool,
    /// Otherwise, it is not looking for damage in the messages, and must be told by an error.
    pub accepts_damage: bool,
}

type Messages = Box<dyn Iterator<Item = Result<ReadRunResponse>> + Send>;

pub(crate) struct Reading {
    messages: Messages,
    follower: Option<Follower>,
    /// What the run is waiting for. It closes when the run ends.
    changes: Option<watch::Receiver<Option<String>>>,
    accepts_damage: bool,
    untold_damage: Option<Damage>,
    _place: Option<OwnedSemaphorePermit>,
}

/// How far a reader that follows a run has come.
struct Follower {
    store: Store,
    header: Header,
    last_page: u64,
    bookmarks: HashMap<u32, Bookmark>,
    is_behind: bool,
}

impl Viewer {
    /// A run as it is now. Its timelines are read even if they are not wanted, to find any damage to its samples.
    pub fn run(&self, id: RunId, with_timelines: bool) -> Result<Run> {
        let store = &self.lab.store;
        let mut run = store.run(id)?.ok_or_else(|| store.no_run(id))?;
        for bay in store.bays(id)? {
            let (timeline, damage) = store.timeline(&run.header, &bay)?;
            run.damage.extend(damage);
            if with_timelines {
                run.timelines.insert(bay.bay, timeline);
            }
        }
        Ok(run)
    }

    /// How many rows a run has if none of its steps is tried twice. It is 0 if there is no such run.
    pub fn count_rows(&self, id: RunId) -> Result<usize> {
        let Some(header) = self.lab.store.header(id)? else { return Ok(0) };
        Ok(header.bays as usize * header.outline.map_or(0, |outline| outline.steps.len()))
    }

    pub fn read_run(&self, id: RunId, wanted: Wanted) -> Result<Reading> {
        let store = &self.lab.store;
        let (mut place, mut changes) = (None, None);
        if let Ok(live) = self.lab.live() {
            let crowded =
                format!("{MAX_READERS} runs are being read or watched already; try again later");
            place = Some(
                live.readers.clone().try_acquire_owned().map_err(|_| Error::Exhausted(crowded))?,
            );
            changes = live.owner.ask(|reply| Command::Watch { id, reply })?;
        }
        // The events are counted first, so that a step which has ended has all its samples.
        let last_page = store.last_page(id)?;
        let bays = store.bays(id)?;
        let wire_header = store.header(id)?.ok_or_else(|| store.no_run(id))?;
        let header = Header::try_from(wire_header.clone())?;
        let follower = (wanted.follow && changes.is_some()).then(|| Follower {
            store: store.clone(),
            header: header.clone(),
            last_page,
            bookmarks: bays.iter().map(|bay| (bay.bay, bay.bookmark())).collect(),
            is_behind: false,
        });

        let mut damage = store.damage_of(id)?;
        let (timelines, samples): (Messages, Messages) = if wanted.samples {
            let timelines = if wanted.timelines { store.bays(id)? } else { Vec::new() };
            let (samples, lost) = store.samples_in(bays)?;
            damage.extend(lost);
            (timeline_messages(store, &header, timelines), sample_messages(header, samples))
        } else {
            let bays = if wanted.timelines { bays } else { Vec::new() };
            (timeline_messages(store, &header, bays), Box::new(std::iter::empty()))
        };
        let damage = damage.iter().map(Into::into).collect();
        let first = ReadRunResponse { header: Some(wire_header), damage, ..Default::default() };
        // Each part of the chain lets go of the store when it is done, and the samples never hold it.
        let events = event_messages(store, id, 1, last_page);
        Ok(Reading {
            messages: Box::new(
                [Ok(first)].into_iter().chain(events).chain(timelines).chain(samples),
            ),
            follower,
            changes,
            accepts_damage: wanted.accepts_damage,
            untold_damage: None,
            _place: place,
        })
    }
}

/// A run that came an event at a time has many small pages, which are sent together.
fn event_messages(store: &Store, id: RunId, first_page: u64, last_page: u64) -> Messages {
    let mut pages = store.pages(id, first_page..=last_page);
    let mut next = move || {
        let (mut entries, mut bytes) = (Vec::new(), 0);
        while bytes < PAGE_BYTES
            && let Some(page) = pages.next().transpose()?
        {
            bytes += page.iter().map(Message::encoded_len).sum::<usize>();
            entries.extend(page);
        }
        Ok((!entries.is_empty()).then(|| ReadRunResponse { entries, ..Default::default() }))
    };
    Box::new(std::iter::from_fn(move || next().transpose()))
}

fn timeline_messages(
    store: &Store,
    header: &Header,
    bays: Vec<crate::store::BayReader>,
) -> Messages {
    let (store, header) = (store.clone(), header.clone());
    Box::new(bays.into_iter().map(move |bay| {
        let (timeline, damage) = store.timeline(&header, &bay)?;
        Ok(ReadRunResponse {
            timelines: vec![v1::Timeline::of(bay.bay, &timeline)],
            damage: damage.iter().map(Into::into).collect(),
            ..Default::default()
        })
    }))
}

fn sample_messages(
    header: Header,
    mut samples: impl Iterator<Item = std::result::Result<(Cell, Sample), StoreError>> + Send + 'static,
) -> Messages {
    let mut next = move || {
        let mut entries = Vec::new();
        for sample in samples.by_ref().take(SAMPLES_PER_MESSAGE) {
            entries.push(sample_entry(&header, sample?));
        }
        Ok((!entries.is_empty()).then(|| ReadRunResponse { entries, ..Default::default() }))
    };
    Box::new(std::iter::from_fn(move || next().transpose()))
}

fn sample_entry(header: &Header, (cell, sample): (Cell, Sample)) -> v1::Entry {
    (&Entry { part: header.part_of(cell.bay), event: Event::Sampled(cell, sample) }).into()
}

impl Follower {
    /// The events that have come since it last looked, and then a message's worth of the samples.
    fn news(&mut self) -> Result<Messages> {
        let (store, id) = (&self.store, self.header.id);
        let first_page = self.last_page + 1;
        self.last_page = self.last_page.max(store.last_page(id)?);
        let mut message = ReadRunResponse::default();
        for bay in store.bays(id)? {
            let room = SAMPLES_PER_MESSAGE.saturating_sub(message.entries.len());
            let (samples, lost) = bay.read_on(self.bookmarks.entry(bay.bay).or_default(), room)?;
            message.entries.extend(samples.into_iter().map(|it| sample_entry(&self.header, it)));
            message.damage.extend(store.found_lost(&bay, lost)?.iter().map(Into::into));
        }
        self.is_behind = message.entries.len() >= SAMPLES_PER_MESSAGE;
        Ok(Box::new(event_messages(store, id, first_page, self.last_page).chain([Ok(message)])))
    }
}

impl Reading {
    /// The next message, with the reading from which to go on.
    pub async fn next(mut self) -> Result<Option<(ReadRunResponse, Self)>> {
        loop {
            let message;
            (message, self) =
                blocking(move || Ok((self.messages.next().transpose()?, self))).await?;
            if let Some(mut message) = message {
                message.waiting =
                    self.changes.as_mut().and_then(|it| it.borrow_and_update().clone());
                if !self.accepts_damage && self.untold_damage.is_none() {
                    self.untold_damage = message.damage.first().cloned().map(Damage::from);
                }
                return Ok(Some((message, self)));
            }
            let Some(mut follower) = self.follower.take() else {
                return self
                    .untold_damage
                    .map_or(Ok(None), |damage| Err(Error::Damaged(damage.to_string())));
            };
            if !follower.is_behind {
                self.await_change().await;
            }
            (self.messages, follower) = blocking(move || Ok((follower.news()?, follower))).await?;
            // Once the run has ended, the look that catches up has the last of it.
            if self.changes.is_some() || follower.is_behind {
                self.follower = Some(follower);
            }
        }
    }

    async fn await_change(&mut self) {
        let Some(changes) = &mut self.changes else { return };
        tokio::time::sleep(SHORTEST_PAUSE).await;
        if let Ok(Err(_)) =
            tokio::time::timeout(LONGEST_PAUSE - SHORTEST_PAUSE, changes.changed()).await
        {
            self.changes = None;
        }
    }
}

impl fmt::Debug for Reading {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reading").finish_non_exhaustive()
    }
}
