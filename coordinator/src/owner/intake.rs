//! Storing samples, which are nearly all that agents send, without the owner.
//!
//! Once the owner has stored some of a part's events, it gives the intake a permit for that part. A message
//! of nothing but samples that goes on exactly where the permit says is then stored and acknowledged here.
//! Anything else goes to the owner, which takes the permit back first. So every decision is still the fleet's.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use ssdrig_model::event::{Cell, Entry, Event};
use ssdrig_model::ids::{PartId, RunId};
use ssdrig_model::measurement::Sample;
use ssdrig_model::run::Run;
use ssdrig_model::session::{FromAgent, ToAgent};
use tokio::sync::mpsc::WeakSender;

use super::{Command, Downstream, Outbox, Turn};
use crate::fleet::SessionId;
use crate::store::block::{Block, unpack};
use crate::store::layout::StreamPlace;
use crate::store::{Batch, Room, Store, StoreError};
use crate::vitals::{Vitals, vital_name};

/// Commits begin further apart the more parts there are. An agent that waits sends more at a time.
const GATHERING_PER_PART: Duration = Duration::from_micros(5);
const LEAST_GATHERING: Duration = Duration::from_millis(2);
const MOST_GATHERING: Duration = Duration::from_millis(100);

#[derive(Debug)]
pub struct Intake {
    store: Store,
    vitals: Vitals,
    /// It is held through each commit, so the count of a permit that is taken back is durable and final.
    permits: Mutex<HashMap<PartId, Permit>>,
    has_room: AtomicBool,
}

#[derive(Debug)]
struct Permit {
    session: SessionId,
    outbox: WeakSender<Downstream>,
    run: RunId,
    bays: Range<u32>,
    steps: u32,
    /// What the vitals call the drive of each of its bays.
    drives: Box<[String]>,
    /// How many of the part's events are stored.
    count: u64,
}

/// An agent's message of nothing but samples. They are packed, because after an outage thousands may wait.
#[derive(Debug)]
pub struct SampleMessage {
    host: Arc<str>,
    session: SessionId,
    part: PartId,
    first: u64,
    samples: u64,
    block: Vec<u8>,
    pub turn: Turn,
}

impl SampleMessage {
    /// `None` if `message` has anything else.
    pub fn of(host: &Arc<str>, session: SessionId, message: &FromAgent) -> Option<Self> {
        let FromAgent::Events { part, first, entries } = message else { return None };
        let mut block = Block::default();
        for entry in entries {
            match &entry.event {
                Event::Sampled(cell, sample) if entry.part == part.index => {
                    block.push(*cell, sample)
                }
                _ => return None,
            }
        }
        let (samples, block) = (block.samples(), block.into_bytes());
        Some(Self {
            host: Arc::clone(host),
            session,
            part: *part,
            first: *first,
            samples,
            block,
            turn: Turn::new(),
        })
    }

    pub(super) fn samples(&self) -> u64 {
        self.samples
    }

    fn into_command(self) -> Command {
        let Self { host, session, part, first, block, turn, .. } = self;
        let entry =
            |(cell, sample)| Entry { part: part.index, event: Event::Sampled(cell, sample) };
        let message =
            FromAgent::Events { part, first, entries: unpack(&block).map(entry).collect() };
        Command::Hear { host, session, message, turn }
    }
}

impl Permit {
    fn covers(&self, message: &SampleMessage, samples: &[(Cell, Sample)]) -> bool {
        let fits = |cell: &Cell| {
            self.bays.contains(&cell.bay)
                && cell.step < self.steps
                && cell.attempt == message.part.attempt
        };
        self.session == message.session
            && self.count == message.first
            && samples.iter().all(|(cell, _)| fits(cell))
    }
}

impl Intake {
    pub(super) fn new(store: Store, vitals: Vitals) -> Self {
        Self { store, vitals, permits: Mutex::default(), has_room: AtomicBool::new(true) }
    }

    fn permits(&self) -> MutexGuard<'_, HashMap<PartId, Permit>> {
        self.permits.lock().expect("nothing panics with it")
    }

    /// Whether the store's disk has room for results, as of the owner's last look.
    pub(crate) fn has_room(&self) -> bool {
        self.has_room.load(Relaxed)
    }

    pub(super) fn set_room(&self, room: Room) {
        self.has_room.store(room.takes_results(), Relaxed);
    }

    pub(super) fn gathering_time(&self) -> Duration {
        (GATHERING_PER_PART * self.permits().len() as u32).clamp(LEAST_GATHERING, MOST_GATHERING)
    }

    /// Lets `session` go on with a `part` of `run`, of whose events `count` are durable.
    pub(super) fn permit(
        &self,
        part: PartId,
        run: &Run,
        count: u64,
        session: SessionId,
        outbox: &Outbox,
    ) {
        let is_volume = run.header.target.stripe_bytes.is_some();
        let drives = &run.parts[part.index as usize].drives;
        let permit = Permit {
            session,
            outbox: outbox.downgrade(),
            run: run.header.id,
            bays: run.header.bays_of(part.index),
            steps: run.header.outline.steps.len() as u32,
            drives: drives.iter().map(|drive| vital_name(drive, is_volume)).collect(),
            count,
        };
        self.permits().insert(part, permit);
    }

    /// Takes a permit back, and returns how many of its part's events are stored.
    pub(super) fn revoke(&self, part: PartId) -> Option<u64> {
        self.permits().remove(&part).map(|permit| permit.count)
    }

    /// Stores and acknowledges the `messages` that it has permits for. Returns the rest, for the owner.
    pub fn take(
        &self,
        messages: Vec<SampleMessage>,
    ) -> Result<impl Iterator<Item = Command> + use<>, StoreError> {
        let (mut batch, mut stored, mut for_owner) = (Batch::default(), Vec::new(), Vec::new());
        let (mut permits, mut samples) = (self.permits(), Vec::new());
        for message in messages {
            samples.clear();
            samples.extend(unpack(&message.block));
            let Some(permit) =
                permits.get_mut(&message.part).filter(|it| it.covers(&message, &samples))
            else {
                for_owner.push(message);
                continue;
            };
            permit.count += message.samples;
            let place = StreamPlace { attempt: message.part.attempt, events: permit.count };
            batch.add_samples(
                permit.run,
                samples.iter().map(|(cell, sample)| (*cell, sample)),
                place,
            );
            // If the commit fails, the process ends, and its counts with it.
            let drive_of = |bay: u32| &permit.drives[(bay - permit.bays.start) as usize][..];
            self.vitals.take_samples(&message.host, permit.run, drive_of, &samples);
            stored.push((permit.outbox.clone(), permit.count, message));
        }
        self.store.commit(batch)?;
        drop(permits);
        for (outbox, count, message) in stored {
            let acknowledgement =
                Downstream::Message(ToAgent::Acknowledge { part: message.part, count });
            // The owner hangs up on an agent whose outbox is full.
            if outbox.upgrade().is_some_and(|outbox| outbox.try_send(acknowledgement).is_err()) {
                for_owner.push(message);
            }
        }
        Ok(for_owner.into_iter().map(SampleMessage::into_command))
    }
}
