//! A commit, and the state that a series of them makes: the records, and the samples that are not yet
//! in their bays' files.

use std::collections::BTreeMap;

use prost::Message;
use ssdrig_model::ids::RunId;

use super::Result;
use super::database::Database;
use super::layout::StreamPlace;

/// One frame of the log.
#[derive(Message)]
pub(super) struct Commit {
    #[prost(message, repeated, tag = "1")]
    pub changes: Vec<Change>,
    #[prost(message, repeated, tag = "2")]
    pub samples: Vec<Unfiled>,
    #[prost(message, repeated, tag = "3")]
    pub filed: Vec<Filed>,
}

/// Sets or removes a record. To apply it twice does no harm.
#[derive(Clone, Message)]
pub(super) struct Change {
    #[prost(bytes, tag = "1")]
    pub key: Vec<u8>,
    /// Absent to remove.
    #[prost(bytes, optional, tag = "2")]
    pub bytes: Option<Vec<u8>>,
    /// It removes every record whose key begins with `key`.
    #[prost(bool, tag = "3")]
    pub is_prefix: bool,
}

/// The samples of a bay that come after those in its file.
#[derive(Clone, Message)]
pub(super) struct Unfiled {
    #[prost(uint64, tag = "1")]
    pub run: u64,
    #[prost(uint32, tag = "2")]
    pub bay: u32,
    /// [Blocks](super::block), each after its length in LEB128.
    #[prost(bytes, tag = "3")]
    pub blocks: Vec<u8>,
    #[prost(uint64, tag = "4")]
    pub samples: u64,
    #[prost(message, required, tag = "5")]
    pub place: StreamPlace,
}

/// The first of a bay's unfiled samples are in its file now, or have been pruned.
#[derive(Message)]
pub(super) struct Filed {
    #[prost(uint64, tag = "1")]
    pub run: u64,
    #[prost(uint32, tag = "2")]
    pub bay: u32,
    #[prost(uint64, tag = "3")]
    pub bytes: u64,
    #[prost(uint64, tag = "4")]
    pub samples: u64,
}

impl Commit {
    pub fn is_empty(&self) -> bool {
        self.changes.is_empty() && self.samples.is_empty() && self.filed.is_empty()
    }
}

impl Unfiled {
    pub fn all_filed(&self) -> Filed {
        Filed {
            run: self.run,
            bay: self.bay,
            bytes: self.blocks.len() as u64,
            samples: self.samples,
        }
    }
}

#[derive(Debug)]
pub(super) struct Contents {
    pub database: Database,
    pub unfiled: BTreeMap<(RunId, u32), Unfiled>,
    pub unfiled_bytes: usize,
}

impl Contents {
    pub fn of(database: Database) -> Self {
        Self { database, unfiled: BTreeMap::new(), unfiled_bytes: 0 }
    }

    pub fn apply(&mut self, Commit { changes, samples, filed }: Commit) -> Result<()> {
        for Change { key, bytes, is_prefix } in changes {
            if is_prefix {
                self.database.remove_all(&key)?;
            } else {
                self.database.set(&key, bytes.as_deref())?;
            }
        }
        for new in samples {
            self.unfiled_bytes += new.blocks.len();
            if let Some(unfiled) = self.unfiled.get_mut(&(RunId(new.run), new.bay)) {
                unfiled.blocks.extend(new.blocks);
                unfiled.samples += new.samples;
                unfiled.place = unfiled.place.max(new.place);
            } else {
                self.unfiled.insert((RunId(new.run), new.bay), new);
            }
        }
        for Filed { run, bay, bytes, samples } in filed {
            let Some(mut unfiled) = self.unfiled.remove(&(RunId(run), bay)) else { continue };
            let bytes = unfiled.blocks.len().min(bytes as usize);
            self.unfiled_bytes -= bytes;
            if bytes < unfiled.blocks.len() {
                unfiled.blocks = unfiled.blocks[bytes..].to_vec();
                unfiled.samples = unfiled.samples.saturating_sub(samples);
                self.unfiled.insert((RunId(run), bay), unfiled);
            }
        }
        Ok(())
    }
}
