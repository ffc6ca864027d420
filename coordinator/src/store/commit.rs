//! The format of a [`Commit`] in the write-ahead log, and the [`AppliedState`] that a sequence of
//! commits builds.

use std::collections::BTreeMap;

use prost::Message;
use ssdrig_model::ids::RunId;

use super::Result;
use super::database::Database;
use super::layout::EventPosition;

/// One atomic change to the store. Each frame of the log holds one commit.
#[derive(Message)]
pub(super) struct Commit {
    #[prost(message, repeated, tag = "1")]
    pub changes: Vec<RecordChange>,
    #[prost(message, repeated, tag = "2")]
    pub new_samples: Vec<BufferedSamples>,
    #[prost(message, repeated, tag = "3")]
    pub released_samples: Vec<ReleasedSamples>,
}

/// Sets or removes a record. Applying the same change twice does no harm.
#[derive(Clone, Message)]
pub(super) struct RecordChange {
    #[prost(bytes, tag = "1")]
    pub key: Vec<u8>,
    /// The record's new value, or `None` to remove the record.
    #[prost(bytes, optional, tag = "2")]
    pub value: Option<Vec<u8>>,
    /// Whether the change removes every record whose key begins with `key`.
    #[prost(bool, tag = "3")]
    pub is_prefix: bool,
}

/// Samples of one bay (a drive's position in a run) that are in the log and in memory, but not yet
/// in the bay's file. They come after all the samples in that file.
#[derive(Clone, Message)]
pub(super) struct BufferedSamples {
    #[prost(uint64, tag = "1")]
    pub run: u64,
    #[prost(uint32, tag = "2")]
    pub bay: u32,
    /// A sequence of [blocks](super::block), each preceded by its length in LEB128.
    #[prost(bytes, tag = "3")]
    pub blocks: Vec<u8>,
    /// The number of samples in `blocks`.
    #[prost(uint64, tag = "4")]
    pub samples: u64,
    /// How many of the agent's events were stored once the last of these samples was.
    #[prost(message, required, tag = "5")]
    pub event_position: EventPosition,
}

/// Drops samples from the front of a bay's buffer, because they have been flushed to the bay's
/// file or their run has been pruned. Samples that arrived meanwhile stay in the buffer.
#[derive(Message)]
pub(super) struct ReleasedSamples {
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
        self.changes.is_empty() && self.new_samples.is_empty() && self.released_samples.is_empty()
    }
}

impl RecordChange {
    /// Returns a change that sets one record to `value`, or removes it if `value` is `None`.
    pub fn new(key: Vec<u8>, value: Option<Vec<u8>>) -> Self {
        Self { key, value, is_prefix: false }
    }
}

impl BufferedSamples {
    /// Returns the change that drops exactly these samples from their bay's buffer.
    pub fn release_all(&self) -> ReleasedSamples {
        ReleasedSamples {
            run: self.run,
            bay: self.bay,
            bytes: self.blocks.len() as u64,
            samples: self.samples,
        }
    }
}

/// The result of applying every commit so far: the records, and the samples that are not yet in
/// their bays' files. Replaying the log builds it again.
#[derive(Debug)]
pub(super) struct AppliedState {
    pub database: Database,
    /// The buffered samples, by run and bay.
    pub buffers: BTreeMap<(RunId, u32), BufferedSamples>,
    /// The total size of the blocks in `buffers`.
    pub buffered_bytes: usize,
}

impl AppliedState {
    pub fn new(database: Database) -> Self {
        Self { database, buffers: BTreeMap::new(), buffered_bytes: 0 }
    }

    pub fn apply(&mut self, commit: Commit) -> Result<()> {
        for RecordChange { key, value, is_prefix } in commit.changes {
            if is_prefix {
                self.database.remove_prefix(&key)?;
            } else {
                self.database.set_or_remove(&key, value.as_deref())?;
            }
        }

        for samples in commit.new_samples {
            self.buffer(samples);
        }

        for released in &commit.released_samples {
            self.release(released);
        }
        // Adding up every buffer is too slow for each commit, so the total is checked only after
        // samples have been dropped.
        if !commit.released_samples.is_empty() {
            debug_assert_eq!(
                self.buffered_bytes,
                self.buffers.values().map(|buffer| buffer.blocks.len()).sum::<usize>()
            );
        }
        Ok(())
    }

    /// Appends `new` to its bay's buffer.
    fn buffer(&mut self, new: BufferedSamples) {
        self.buffered_bytes += new.blocks.len();
        let key = (RunId(new.run), new.bay);
        if let Some(buffer) = self.buffers.get_mut(&key) {
            buffer.blocks.extend(new.blocks);
            buffer.samples += new.samples;
            buffer.event_position = buffer.event_position.max(new.event_position);
        } else {
            self.buffers.insert(key, new);
        }
    }

    /// Drops samples from the front of a bay's buffer. If the log has lost a commit, the buffer may
    /// have fewer samples than `released` says, or none.
    fn release(&mut self, released: &ReleasedSamples) {
        let key = (RunId(released.run), released.bay);
        let Some(mut buffer) = self.buffers.remove(&key) else { return };
        let released_bytes = buffer.blocks.len().min(released.bytes as usize);
        self.buffered_bytes -= released_bytes;

        if released_bytes < buffer.blocks.len() {
            buffer.blocks = buffer.blocks[released_bytes..].to_vec();
            buffer.samples = buffer.samples.saturating_sub(released.samples);
            self.buffers.insert(key, buffer);
        }
    }
}
