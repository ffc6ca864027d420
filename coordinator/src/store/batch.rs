//! [`Batch`] collects the changes that make up one commit.

use std::collections::{BTreeMap, HashMap};
use std::time::SystemTime;

use prost::Message;
use ssdrig_model::damage::Damage;
use ssdrig_model::event::{Entry, Event, RowId};
use ssdrig_model::header::Header;
use ssdrig_model::ids::RunId;
use ssdrig_model::measurement::Sample;
use ssdrig_model::run::RunSummary;
use ssdrig_proto::{split_into_batches, unix_ns, v1};

use super::block::{SampleBlock, push_varint};
use super::commit::{BufferedSamples, Commit, RecordChange};
use super::keys::{Table, ended_key, event_page_key, id_key, progress_key, trailing_run_id};
use super::layout::{EventPage, EventPosition, OpenNightRecord, PartProgress, Record, StoredHost};
use super::{Result, Store};
use crate::campaign::CampaignWrite;
use crate::fleet::{FleetWrite, Host};

/// Bulk work is split into commits of about this size, so that none delays other threads for long.
const BULK_COMMIT_BYTES: usize = 4 << 20;

/// Changes that are committed together, or not at all.
///
/// Start from `Batch::default()`, add changes, and pass the batch to [`Store::commit`]. Nothing is
/// written before that, and reads do not see the batch. The changes are applied in the order in
/// which they were added.
#[derive(Debug, Default)]
pub(crate) struct Batch {
    commit: Commit,
    /// Audit entries wait here without numbers, which [`Store::commit`] gives them.
    audit_entries: Vec<v1::AuditEntry>,
    /// A run's events are stored in numbered groups, called pages. This map has the last page
    /// number of each run to which the batch adds pages.
    last_pages: HashMap<RunId, u64>,
    /// The total size of the keys and values in `commit`.
    record_bytes: usize,
}

/// Whether the store can name every run that a loss of data has affected.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum LostRuns {
    AllNamed,
    /// Whole runs may have vanished without leaving any record.
    MayBeUnnamed,
}

impl Batch {
    pub fn is_empty(&self) -> bool {
        self.commit.is_empty() && self.audit_entries.is_empty()
    }

    /// Inserts `record`, or replaces the one that has the same key.
    pub fn put<R: Record>(&mut self, record: &R) {
        self.set(R::TABLE.key(&record.key()), record);
    }

    /// Removes the record that has the same key as `record`.
    pub fn remove<R: Record>(&mut self, record: &R) {
        self.remove_key(R::TABLE.key(&record.key()));
    }

    pub(super) fn set(&mut self, key: Vec<u8>, value: &impl Message) {
        self.set_or_remove(key, Some(value.encode_to_vec()));
    }

    pub(super) fn remove_key(&mut self, key: Vec<u8>) {
        self.set_or_remove(key, None);
    }

    /// Sets a record to an encoded `value`, or removes the record if `value` is `None`.
    pub(super) fn set_or_remove(&mut self, key: Vec<u8>, value: Option<Vec<u8>>) {
        self.record_bytes += key.len() + value.as_ref().map_or(0, Vec::len);
        self.commit.changes.push(RecordChange::new(key, value));
    }

    /// Removes every record whose key begins with `prefix`.
    pub(super) fn remove_prefix(&mut self, prefix: Vec<u8>) {
        self.commit.changes.push(RecordChange { key: prefix, value: None, is_prefix: true });
    }

    /// Drops `samples` from the front of the buffer of their bay (a drive's position in a run),
    /// once they are flushed or pruned.
    pub(super) fn release_samples(&mut self, samples: &BufferedSamples) {
        self.commit.released_samples.push(samples.release_all());
    }

    /// Commits the batch and empties it, if it has grown large. Use this only for work that does
    /// not have to be atomic.
    pub(super) fn commit_if_large(&mut self, store: &Store) -> Result<()> {
        if self.record_bytes >= BULK_COMMIT_BYTES {
            store.commit(std::mem::take(self))?;
        }
        Ok(())
    }

    pub(super) fn take_audit_entries(&mut self) -> Vec<v1::AuditEntry> {
        std::mem::take(&mut self.audit_entries)
    }

    pub(super) fn into_commit(self) -> Commit {
        assert!(self.audit_entries.is_empty(), "only Store::commit can number audit entries");
        self.commit
    }

    /// Adds an entry to the audit log, which says that `who` did `what`.
    pub fn audit(&mut self, who: &str, what: String, now: SystemTime) {
        self.audit_entries.push(v1::AuditEntry {
            number: 0,
            unix_ns: unix_ns(now),
            who: who.to_owned(),
            what,
        });
    }

    /// Records damage that must be remembered, because a later check would not rediscover it.
    pub(super) fn note_damage(&mut self, damage: &Damage) {
        self.put(&v1::Damage::from(damage));
    }

    /// Records that a repair or a restore has just given up on some data as lost. A repair never
    /// clears this record.
    pub(super) fn note_loss(&mut self, lost_runs: LostRuns) {
        let key = Table::Losses.key(&unix_ns(SystemTime::now()).to_be_bytes());
        let may_include_unnamed_runs = lost_runs == LostRuns::MayBeUnnamed;
        self.set(key, &may_include_unnamed_runs);
    }

    /// Adds a write that the fleet (the scheduler of the lab's hosts and runs) has asked for.
    ///
    /// Only one thread may call this method, because a run's new event pages are numbered from the
    /// last one that `store` has.
    pub fn add_fleet_write(
        &mut self,
        store: &Store,
        write: FleetWrite,
        now: SystemTime,
    ) -> Result<()> {
        match write {
            FleetWrite::Host(host) => self.add_host(host),
            FleetWrite::HostRemoved(name) => self.remove_key(Table::Hosts.key(name.as_bytes())),
            FleetWrite::RunOpened(header) => {
                self.add_header(&header);
                let is_cancelled = false;
                self.set(Table::OpenRuns.run_key(header.id), &is_cancelled);
            }
            FleetWrite::RunReopened(header) => {
                self.forget_ending(store, header.id)?;
                self.add_fleet_write(store, FleetWrite::RunOpened(header), now)?;
            }
            FleetWrite::HeaderChanged(header) => self.add_header(&header),
            FleetWrite::Entries(id, entries) => self.add_entries(store, id, &entries)?,
            FleetWrite::PartProgress { part, count, complete } => {
                self.set(progress_key(part), &PartProgress { count, complete });
            }
            FleetWrite::RunCancelled(id) => {
                let is_cancelled = true;
                self.set(Table::OpenRuns.run_key(id), &is_cancelled);
            }
            FleetWrite::Summary(summary) if summary.ended.is_some() => {
                self.end_run(&summary, now);
                self.set(Table::HistoryBacklog.run_key(summary.id), &());
            }
            FleetWrite::Summary(summary) => self.put(&v1::RunSummary::from(&summary)),
        }
        Ok(())
    }

    /// Adds a write that the campaigns have asked for.
    pub fn add_campaign_write(&mut self, write: CampaignWrite, now: SystemTime) {
        match write {
            CampaignWrite::Campaign(campaign) => self.put(&campaign),
            CampaignWrite::Removed(name) => self.remove_key(Table::Campaigns.key(name.as_bytes())),
            CampaignWrite::Night { night, post_after } => {
                self.put(&night);
                let record = OpenNightRecord {
                    campaign: night.campaign.clone(),
                    night: night.number,
                    retry_unix_ns: post_after.map_or(0, unix_ns),
                };
                // `post_after` is the earliest time at which to send the night's summary to the
                // webhook. It is `None` once nothing is left to send.
                if post_after.is_some() {
                    self.put(&record);
                } else {
                    self.remove(&record);
                }
            }
            CampaignWrite::Audit { who, what } => self.audit(&who, what, now),
        }
    }

    fn add_host(&mut self, host: Host) {
        let Host {
            name,
            agent_id,
            version,
            drives,
            drained,
            drained_by,
            offline_since,
            reservations,
            holds,
        } = host;
        let hello = v1::Hello {
            host: name,
            agent_id,
            version,
            drives: drives.iter().map(Into::into).collect(),
            ..Default::default()
        };
        let holds = holds.into_iter().map(|(identity, hold)| (identity, hold.into())).collect();
        let (drained_by, drained_at) = drained_by.unzip();
        self.put(&StoredHost {
            hello,
            drained,
            reservations,
            holds,
            drained_by,
            drained_unix_ns: drained_at.map_or(0, unix_ns),
            offline_since_unix_ns: offline_since.map(unix_ns),
        });
    }

    /// Stores a run's header, and the mapping from the run's key to its number.
    pub(super) fn add_header(&mut self, header: &Header) {
        self.set(Table::Headers.run_key(header.id), &v1::RunHeader::from(header));
        self.set(id_key(header.key), &header.id.0);
    }

    /// Stores a run's final summary, and marks the run as ended. Retention counts the run's age
    /// from `now`, and not from the summary's end time, because the agent's clock may be far out.
    pub(super) fn end_run(&mut self, summary: &RunSummary, now: SystemTime) {
        self.put(&v1::RunSummary::from(summary));
        self.set(ended_key(unix_ns(now), summary.id), &());
        self.remove_key(Table::OpenRuns.run_key(summary.id));
    }

    /// Takes a run off the list of those that have ended, from which old runs are pruned.
    pub(super) fn forget_ending(&mut self, store: &Store, id: RunId) -> Result<()> {
        // The list is in the order of time, and a run is usually resumed soon after its end.
        for key in store.keys(Table::Ended).rev() {
            let key = key?;
            if trailing_run_id(&key) == id {
                self.remove_key(key);
                break;
            }
        }
        Ok(())
    }

    /// Adds a run's samples to their bays' buffers, and its other events to new pages.
    fn add_entries(&mut self, store: &Store, id: RunId, entries: &[Entry]) -> Result<()> {
        let samples = entries.iter().filter_map(|entry| match &entry.event {
            Event::Sampled(row_id, sample) => Some((*row_id, sample)),
            _ => None,
        });
        // These samples need no count of stored events, because the fleet records that count
        // separately, with `FleetWrite::PartProgress`.
        self.add_samples(id, samples, EventPosition::default());

        let others = entries.iter().filter(|entry| !matches!(entry.event, Event::Sampled(..)));
        for entries in split_into_batches(others.map(v1::Entry::from)) {
            let last_page = match self.last_pages.get(&id) {
                Some(last_page) => *last_page,
                None => store.last_event_page(id)?,
            };
            let page_number = last_page + 1;
            self.last_pages.insert(id, page_number);
            self.set(event_page_key(id, page_number), &EventPage { entries });
        }
        Ok(())
    }

    /// Adds samples of run `id`. `event_position` says how many events of their part (one agent's
    /// share of a run) are stored once these samples are.
    pub fn add_samples<'a>(
        &mut self,
        id: RunId,
        samples: impl Iterator<Item = (RowId, &'a Sample)>,
        event_position: EventPosition,
    ) {
        let mut blocks_by_bay = BTreeMap::<u32, SampleBlock>::new();
        for (row_id, sample) in samples {
            blocks_by_bay.entry(row_id.bay).or_default().push(row_id, sample);
        }

        for (bay, block) in blocks_by_bay {
            let samples = block.samples();
            let packed = block.into_bytes();
            // Four bytes hold the length prefix of any block under 256 MiB.
            let mut blocks = Vec::with_capacity(4 + packed.len());
            push_varint(&mut blocks, packed.len() as u64);
            blocks.extend(packed);
            let buffered = BufferedSamples { run: id.0, bay, blocks, samples, event_position };
            self.commit.new_samples.push(buffered);
        }
    }
}
