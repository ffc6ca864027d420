//! Gathering the changes of one commit.

use std::collections::{BTreeMap, HashMap};
use std::time::SystemTime;

use prost::Message;
use ssdrig_model::damage::Damage;
use ssdrig_model::event::{Cell, Entry, Event};
use ssdrig_model::ids::RunId;
use ssdrig_model::measurement::Sample;
use ssdrig_model::run::{Header, Summary};
use ssdrig_proto::{pages, unix_ns, v1};

use super::block::{Block, push_number};
use super::contents::{Change, Commit, Unfiled};
use super::layout::{
    Page, Progress, Record, StoredHost, StreamPlace, Table, Unsettled, ended_key, id_key,
    progress_key,
};
use super::{Result, Store};
use crate::campaign::CampaignWrite;
use crate::fleet::{Host, Write};

/// Work that takes many commits makes them of about this size, so that none holds the others up for long.
const BULK_COMMIT_BYTES: usize = 4 << 20;

#[derive(Debug, Default)]
pub(crate) struct Batch {
    pub(super) commit: Commit,
    /// These get their numbers when they are committed.
    pub(super) audit: Vec<v1::AuditEntry>,
    /// The last page of each run that it has added any to.
    pages: HashMap<RunId, u64>,
    bytes: usize,
}

impl Batch {
    pub fn is_empty(&self) -> bool {
        self.commit.is_empty() && self.audit.is_empty()
    }

    pub fn put<R: Record>(&mut self, record: &R) {
        self.set(R::TABLE.key(&record.key()), record);
    }

    pub fn remove<R: Record>(&mut self, record: &R) {
        self.unset(R::TABLE.key(&record.key()));
    }

    pub(super) fn set(&mut self, key: Vec<u8>, message: &impl Message) {
        self.change(key, Some(message.encode_to_vec()));
    }

    pub(super) fn unset(&mut self, key: Vec<u8>) {
        self.change(key, None);
    }

    pub(super) fn change(&mut self, key: Vec<u8>, bytes: Option<Vec<u8>>) {
        self.bytes += key.len() + bytes.as_ref().map_or(0, Vec::len);
        self.commit.changes.push(Change { key, bytes, is_prefix: false });
    }

    pub(super) fn unset_all(&mut self, prefix: Vec<u8>) {
        self.commit.changes.push(Change { key: prefix, bytes: None, is_prefix: true });
    }

    /// For work that need not be atomic: commits what it has, if that is a lot.
    pub(super) fn commit_if_large(&mut self, store: &Store) -> Result<()> {
        if self.bytes >= BULK_COMMIT_BYTES { store.commit(std::mem::take(self)) } else { Ok(()) }
    }

    pub fn audit(&mut self, who: &str, what: String, now: SystemTime) {
        self.audit.push(v1::AuditEntry {
            number: 0,
            unix_ns: unix_ns(now),
            who: who.to_owned(),
            what,
        });
    }

    pub(super) fn note_damage(&mut self, damage: &Damage) {
        self.put(&v1::Damage::from(damage));
    }

    /// Records that a loss was accepted just now. Unlike a note of damage, this outlives a repair.
    pub(super) fn note_loss(&mut self, may_include_unnamed_runs: bool) {
        let key = Table::Losses.key(&unix_ns(SystemTime::now()).to_be_bytes());
        self.set(key, &may_include_unnamed_runs);
    }

    /// Only one thread may write the fleet's runs, because their pages count on from what the store holds.
    pub fn write(&mut self, store: &Store, write: Write, now: SystemTime) -> Result<()> {
        match write {
            Write::Host(Host { name, agent_id, version, drives, drained, reservations }) => {
                let hello = v1::Hello {
                    host: name,
                    agent_id,
                    version,
                    drives: drives.iter().map(Into::into).collect(),
                    ..Default::default()
                };
                self.put(&StoredHost { hello, drained, reservations });
            }
            Write::HostGone(name) => self.unset(Table::Hosts.key(name.as_bytes())),
            Write::Opened(header) => {
                self.add_header(&header);
                self.set(Table::Open.run(header.id), &false);
            }
            Write::Entries(id, entries) => self.add_entries(store, id, &entries)?,
            Write::Stored { part, count, complete } => {
                self.set(progress_key(part), &Progress { count, complete })
            }
            Write::Cancelled(id) => self.set(Table::Open.run(id), &true),
            Write::Summary(summary) if summary.ended.is_some() => {
                self.add_end(&summary, now);
                self.set(Table::Unvisited.run(summary.id), &());
            }
            Write::Summary(summary) => self.put(&v1::RunSummary::from(&summary)),
        }
        Ok(())
    }

    pub fn write_campaign(&mut self, write: CampaignWrite, now: SystemTime) {
        match write {
            CampaignWrite::Campaign(campaign) => self.put(&campaign),
            CampaignWrite::Removed(name) => self.unset(Table::Campaigns.key(name.as_bytes())),
            CampaignWrite::Night { night, announce_from } => {
                let unsettled = Unsettled {
                    campaign: night.campaign.clone(),
                    night: night.number,
                    retry_unix_ns: announce_from.map_or(0, unix_ns),
                };
                self.put(&night);
                if announce_from.is_some() { self.put(&unsettled) } else { self.remove(&unsettled) }
            }
            CampaignWrite::Audit { who, what } => self.audit(&who, what, now),
        }
    }

    pub(super) fn add_header(&mut self, header: &Header) {
        self.set(Table::Headers.run(header.id), &v1::RunHeader::from(header));
        self.set(id_key(header.key), &header.id.0);
    }

    /// A run's age counts from `now`, because the clock of its agent may be far out.
    pub(super) fn add_end(&mut self, summary: &Summary, now: SystemTime) {
        self.put(&v1::RunSummary::from(summary));
        self.set(ended_key(unix_ns(now), summary.id), &());
        self.unset(Table::Open.run(summary.id));
    }

    fn add_entries(&mut self, store: &Store, id: RunId, entries: &[Entry]) -> Result<()> {
        let samples = entries.iter().filter_map(|entry| match &entry.event {
            Event::Sampled(cell, sample) => Some((*cell, sample)),
            _ => None,
        });
        self.add_samples(id, samples, StreamPlace::default());
        let others = entries.iter().filter(|entry| !matches!(entry.event, Event::Sampled(..)));
        for entries in pages(others.map(v1::Entry::from)) {
            let last = match self.pages.get(&id) {
                Some(last) => *last,
                None => store.last_page(id)?,
            };
            self.pages.insert(id, last + 1);
            self.set(Table::Events.page(id, last + 1), &Page { entries });
        }
        Ok(())
    }

    /// `place` is where their part's stream of events is after them.
    pub fn add_samples<'a>(
        &mut self,
        id: RunId,
        samples: impl Iterator<Item = (Cell, &'a Sample)>,
        place: StreamPlace,
    ) {
        let mut by_bay = BTreeMap::<u32, Block>::new();
        for (cell, sample) in samples {
            by_bay.entry(cell.bay).or_default().push(cell, sample);
        }
        for (bay, block) in by_bay {
            let (samples, bytes) = (block.samples(), block.into_bytes());
            let mut blocks = Vec::with_capacity(bytes.len() + 4);
            push_number(&mut blocks, bytes.len() as u64);
            blocks.extend(bytes);
            self.commit.samples.push(Unfiled { run: id.0, bay, blocks, samples, place });
        }
    }
}
