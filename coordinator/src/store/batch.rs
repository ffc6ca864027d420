//! Gathering the changes of one commit.

use std::collections::HashMap;
use std::time::SystemTime;

use prost::Message;
use ssdrig_model::event::{Entry, Event};
use ssdrig_model::ids::RunId;
use ssdrig_proto::{pages, unix_ns, v1};

use super::journal::{Change, Changes};
use super::layout::{Page, Progress, Record, StoredHost, Table, ended_key, id_key, progress_key};
use super::{Result, Store, last_number};
use crate::fleet::{Host, Write};

/// Only one is gathered at a time, because each counts on from what the store holds.
#[derive(Debug, Default)]
pub(crate) struct Batch {
    pub(super) changes: Changes,
    /// Where the next page, sample and audit entry go, if it has added any.
    pages: HashMap<RunId, u64>,
    sample_bytes: HashMap<RunId, u64>,
    audited: Option<u64>,
}

impl Batch {
    pub fn is_empty(&self) -> bool {
        self.changes.all.is_empty()
    }

    pub fn mark(&self) -> usize {
        self.changes.all.len()
    }

    /// Takes back the records that it was given after a `mark`.
    pub fn forget_since(&mut self, mark: usize) {
        self.changes.all.truncate(mark);
    }

    pub fn put<R: Record>(&mut self, record: &R) {
        self.set(R::TABLE.key(&record.key()), record);
    }

    pub fn remove<R: Record>(&mut self, record: &R) {
        self.unset(R::TABLE.key(&record.key()));
    }

    pub(super) fn set(&mut self, key: Vec<u8>, message: &impl Message) {
        self.changes.all.push(Change {
            key,
            bytes: Some(message.encode_to_vec()),
            ..Change::default()
        });
    }

    pub(super) fn unset(&mut self, key: Vec<u8>) {
        self.changes.all.push(Change { key, ..Change::default() });
    }

    pub fn audit(&mut self, store: &Store, who: &str, what: String) -> Result<()> {
        let last = self.audited.map_or_else(|| last_number(store.keys(Table::Audit)), Ok)?;
        let number = *self.audited.insert(last + 1);
        self.put(&v1::AuditEntry {
            number,
            unix_ns: unix_ns(SystemTime::now()),
            who: who.to_owned(),
            what,
        });
        Ok(())
    }

    pub fn write(&mut self, store: &Store, write: Write) -> Result<()> {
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
                self.set(Table::Headers.run(header.id), &v1::RunHeader::from(&*header));
                self.set(id_key(header.key), &header.id.0);
                self.set(Table::Open.run(header.id), &false);
            }
            Write::Entries(id, entries) => self.add_entries(store, id, &entries)?,
            Write::Stored { part, count, complete } => {
                self.set(progress_key(part), &Progress { count, complete })
            }
            Write::Cancelled(id) => self.set(Table::Open.run(id), &true),
            Write::Summary(summary) => {
                self.put(&v1::RunSummary::from(&summary));
                if let Some(ended) = summary.ended {
                    self.set(ended_key(unix_ns(ended), summary.id), &());
                    self.unset(Table::Open.run(summary.id));
                    self.set(Table::Unvisited.run(summary.id), &());
                }
            }
        }
        Ok(())
    }

    fn add_entries(&mut self, store: &Store, id: RunId, entries: &[Entry]) -> Result<()> {
        let chosen = |samples: bool| {
            entries
                .iter()
                .filter(move |it| matches!(it.event, Event::Sampled(..)) == samples)
                .map(v1::Entry::from)
        };
        let mut bytes = Vec::new();
        chosen(true).for_each(|entry| {
            entry.encode_length_delimited(&mut bytes).expect("a vector has room")
        });
        if !bytes.is_empty() {
            let offset = self
                .sample_bytes
                .get(&id)
                .copied()
                .map_or_else(|| store.records.samples().length(id), Ok)?;
            self.sample_bytes.insert(id, offset + bytes.len() as u64);
            self.changes.all.push(Change {
                samples_of: Some(id.0),
                offset,
                bytes: Some(bytes),
                key: Vec::new(),
            });
        }
        for entries in pages(chosen(false)) {
            let last = self
                .pages
                .get(&id)
                .copied()
                .map_or_else(|| last_number(store.page_keys(id, 0)), Ok)?;
            self.pages.insert(id, last + 1);
            self.set(Table::Events.page(id, last + 1), &Page { entries });
        }
        Ok(())
    }
}
