//! Storing samples without going through the owner, the thread that makes all other changes to
//! runs. Samples are nearly all that agents send. They are handled by *part*, which is one agent's
//! share of a run.
//!
//! 1. Once the owner has stored some of a part's events, it *delegates* the part to the sample
//!    writer, with the number of events that are stored.
//! 2. The sample writer then stores and acknowledges each message that has only samples, comes from
//!    the same session, and continues from exactly that number.
//! 3. Any other message goes to the owner, which *revokes* the delegation before it handles the
//!    message.
//!
//! So only one thread at a time stores a part's events, and the fleet still makes every decision.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use ssdrig_model::event::{Entry, Event, RowId};
use ssdrig_model::ids::{PartId, RunId};
use ssdrig_model::measurement::Sample;
use ssdrig_model::run::Run;
use ssdrig_model::session::{FromAgent, ToAgent};
use tokio::sync::mpsc::WeakSender;

use super::{AgentSender, Command, QueuePermits, SessionOutput};
use crate::fleet::SessionId;
use crate::live_stats::{LiveStats, stats_key};
use crate::store::block::{SampleBlock, unpack};
use crate::store::layout::EventPosition;
use crate::store::{Batch, DiskSpace, Store, StoreError};

/// Each delegated part adds this much to the time between commits. An agent that waits longer for
/// its acknowledgement sends more samples in each message, so a large lab makes fewer and larger
/// commits.
const COMMIT_INTERVAL_PER_PART: Duration = Duration::from_micros(5);
const MIN_COMMIT_INTERVAL: Duration = Duration::from_millis(2);
const MAX_COMMIT_INTERVAL: Duration = Duration::from_millis(100);

/// Stores the samples of the parts that the owner has delegated to it.
#[derive(Debug)]
pub struct SampleWriter {
    store: Store,
    live_stats: LiveStats,
    /// The delegated parts. The lock is held throughout each commit, so the count of events that
    /// [`Self::revoke`] returns is durable and final.
    delegations: Mutex<HashMap<PartId, Delegation>>,
    has_room: AtomicBool,
}

/// What the sample writer needs to check, store and acknowledge one part's samples.
#[derive(Debug)]
struct Delegation {
    session: SessionId,
    /// The channel to the agent. It is weak, so that the owner can end the session by dropping its
    /// own sender.
    to_agent: WeakSender<SessionOutput>,
    run: RunId,
    bays: Range<u32>,
    step_count: u32,
    /// The key in the live statistics of each of the part's drives, in the order of `bays`.
    stats_keys: Box<[String]>,
    /// How many of the part's events are stored.
    stored_events: u64,
}

/// A message from an agent that has only samples.
#[derive(Debug)]
pub struct SampleMessage {
    host: Arc<str>,
    session: SessionId,
    part: PartId,
    /// The number of the first sample among all of the part's events.
    first_event: u64,
    sample_count: u64,
    /// The samples, packed to save memory: after an outage, thousands of messages may be queued.
    packed_samples: Vec<u8>,
    /// The permits that the message holds until it has been handled.
    pub queue_permits: QueuePermits,
}

/// A message whose samples are in the commit that is being made, with the count of events to
/// acknowledge once that commit is durable.
struct PendingAcknowledgement {
    message: SampleMessage,
    to_agent: WeakSender<SessionOutput>,
    stored_events: u64,
}

impl SampleMessage {
    /// Packs an agent's message. Returns `None` if it has anything other than samples of its part.
    pub fn pack(host: &Arc<str>, session: SessionId, message: &FromAgent) -> Option<Self> {
        let FromAgent::Events { part, first, entries } = message else { return None };

        let mut block = SampleBlock::default();
        for entry in entries {
            let Event::Sampled(row_id, sample) = &entry.event else { return None };
            if entry.part != part.index {
                return None;
            }
            block.push(*row_id, sample);
        }

        Some(Self {
            host: Arc::clone(host),
            session,
            part: *part,
            first_event: *first,
            sample_count: block.samples(),
            packed_samples: block.into_bytes(),
            queue_permits: QueuePermits::new(),
        })
    }

    pub(super) fn sample_count(&self) -> u64 {
        self.sample_count
    }

    /// Unpacks the message, so that the owner can handle it like any other.
    fn into_command(self) -> Command {
        let part = self.part;
        let entries = unpack(&self.packed_samples)
            .map(|(row_id, sample)| Entry {
                part: part.index,
                event: Event::Sampled(row_id, sample),
            })
            .collect();
        Command::Receive {
            host: self.host,
            session: self.session,
            message: FromAgent::Events { part, first: self.first_event, entries },
            queue_permits: self.queue_permits,
        }
    }
}

impl Delegation {
    /// Returns whether the sample writer may store `message`, whose unpacked samples are `samples`.
    fn covers(&self, message: &SampleMessage, samples: &[(RowId, Sample)]) -> bool {
        let belongs_to_part = |row_id: &RowId| {
            self.bays.contains(&row_id.bay)
                && row_id.step < self.step_count
                && row_id.attempt == message.part.attempt
        };
        self.session == message.session
            && self.stored_events == message.first_event
            && samples.iter().all(|(row_id, _)| belongs_to_part(row_id))
    }

    fn stats_key(&self, bay: u32) -> &str {
        &self.stats_keys[(bay - self.bays.start) as usize]
    }
}

impl SampleWriter {
    pub(super) fn new(store: Store, live_stats: LiveStats) -> Self {
        Self { store, live_stats, delegations: Mutex::default(), has_room: AtomicBool::new(true) }
    }

    fn lock_delegations(&self) -> MutexGuard<'_, HashMap<PartId, Delegation>> {
        self.delegations.lock().expect("no thread panics while it holds the delegations")
    }

    /// Returns whether the store's disk had room for results when the owner last checked.
    pub(crate) fn has_room(&self) -> bool {
        self.has_room.load(Relaxed)
    }

    pub(super) fn set_disk_space(&self, disk_space: DiskSpace) {
        self.has_room.store(disk_space.has_room_for_results(), Relaxed);
    }

    /// Returns how long to leave between the starts of two commits.
    pub(super) fn commit_interval(&self) -> Duration {
        let parts = self.lock_delegations().len() as u32;
        (COMMIT_INTERVAL_PER_PART * parts).clamp(MIN_COMMIT_INTERVAL, MAX_COMMIT_INTERVAL)
    }

    /// Lets the sample writer store what `session` sends next for a `part` of `run`. The part's
    /// first `stored_events` events must be durable.
    pub(super) fn delegate(
        &self,
        part: PartId,
        run: &Run,
        stored_events: u64,
        session: SessionId,
        to_agent: &AgentSender,
    ) {
        let drives = &run.parts[part.index as usize].drives;
        let delegation = Delegation {
            session,
            to_agent: to_agent.downgrade(),
            run: run.header.id,
            bays: run.header.bays_of(part.index),
            step_count: run.header.outline.steps.len() as u32,
            stats_keys: drives.iter().map(|drive| stats_key(run, drive)).collect(),
            stored_events,
        };
        self.lock_delegations().insert(part, delegation);
    }

    /// Takes a part back from the sample writer. If the part was delegated, returns how many of its
    /// events are stored.
    pub(super) fn revoke(&self, part: PartId) -> Option<u64> {
        self.lock_delegations().remove(&part).map(|delegation| delegation.stored_events)
    }

    /// Stores the `messages` that a delegation covers in one commit, and then acknowledges them.
    /// Returns the other messages, as commands that the caller must send to the owner.
    pub fn store_samples(
        &self,
        messages: Vec<SampleMessage>,
    ) -> Result<impl Iterator<Item = Command> + use<>, StoreError> {
        let mut batch = Batch::default();
        let mut to_acknowledge = Vec::new();
        let mut for_owner = Vec::new();
        let mut samples = Vec::new();

        let mut delegations = self.lock_delegations();
        for message in messages {
            samples.clear();
            samples.extend(unpack(&message.packed_samples));
            match delegations.get_mut(&message.part) {
                Some(delegation) if delegation.covers(&message, &samples) => {
                    to_acknowledge
                        .push(self.add_to_batch(&mut batch, delegation, message, &samples));
                }
                _ => for_owner.push(message),
            }
        }
        self.store.commit(batch)?;
        drop(delegations);

        for PendingAcknowledgement { message, to_agent, stored_events } in to_acknowledge {
            let Some(to_agent) = to_agent.upgrade() else { continue };
            let acknowledgement = ToAgent::Acknowledge { part: message.part, count: stored_events };
            // An agent whose channel is full must be disconnected, and only the owner can do that.
            // So the message goes to the owner, which sees it as a repeat and tries to acknowledge
            // it. If the channel is still full, the owner disconnects the agent.
            if to_agent.try_send(SessionOutput::Message(acknowledgement)).is_err() {
                for_owner.push(message);
            }
        }
        Ok(for_owner.into_iter().map(SampleMessage::into_command))
    }

    /// Adds the unpacked `samples` of a `message` to `batch`, and to the live statistics.
    fn add_to_batch(
        &self,
        batch: &mut Batch,
        delegation: &mut Delegation,
        message: SampleMessage,
        samples: &[(RowId, Sample)],
    ) -> PendingAcknowledgement {
        delegation.stored_events += message.sample_count;
        let stored_events = delegation.stored_events;
        batch.add_samples(
            delegation.run,
            samples.iter().map(|(row_id, sample)| (*row_id, sample)),
            EventPosition { attempt: message.part.attempt, events: stored_events },
        );

        // The statistics can safely change before the commit: if the commit fails, the process
        // exits, and the statistics are lost with the process.
        let key_of_bay = |bay| delegation.stats_key(bay);
        self.live_stats.record_samples(&message.host, delegation.run, key_of_bay, samples);

        PendingAcknowledgement { message, to_agent: delegation.to_agent.clone(), stored_events }
    }
}
