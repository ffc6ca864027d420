//! The store's format: what each key holds. Numbers in keys are big-endian, so that they sort, and
//! values are protobuf.

use prost::Message;
use ssdrig_model::ids::{PartId, RunId, RunKey};
use ssdrig_proto::v1;

pub(super) const FORMAT: u32 = 1;

/// The first byte of a key.
#[derive(Debug, Clone, Copy)]
pub(super) enum Table {
    /// By run: a `RunHeader`.
    Headers = b'r' as isize,
    /// By run: a `RunSummary`.
    Summaries = b'l' as isize,
    /// By run, until it ends: whether it was cancelled.
    Open = b'o' as isize,
    /// By run and a rising number: a [`Page`] of all its entries but the samples.
    Events = b'e' as isize,
    /// Likewise, its samples. They are apart so that a report need not read them.
    Samples = b's' as isize,
    /// By run key: the run's number.
    Ids = b'k' as isize,
    /// By part: its [`Progress`].
    Progress = b'p' as isize,
    /// By name: a `Hello` with no parts.
    Hosts = b'h' as isize,
    /// By a token's SHA-256: its [`Grant`].
    Tokens = b't' as isize,
}

impl Table {
    pub fn key(self, rest: &[u8]) -> Vec<u8> {
        [&[self as u8], rest].concat()
    }

    /// A key past all of this table's.
    pub fn end(self) -> Vec<u8> {
        vec![self as u8 + 1]
    }

    pub fn run(self, id: RunId) -> Vec<u8> {
        self.key(&id.0.to_be_bytes())
    }

    pub fn page(self, id: RunId, number: u64) -> Vec<u8> {
        [self.run(id), number.to_be_bytes().to_vec()].concat()
    }
}

pub(super) fn id_key(run: RunKey) -> Vec<u8> {
    Table::Ids.key(&run.0)
}

pub(super) fn progress_key(part: PartId) -> Vec<u8> {
    Table::Progress.key(&[&part.run.0[..], &part.index.to_be_bytes()].concat())
}

/// The number that a key ends in: of a run, or of a page.
pub(super) fn number(key: &[u8]) -> u64 {
    key.last_chunk().map_or(0, |bytes| u64::from_be_bytes(*bytes))
}

#[derive(Message)]
pub(super) struct Page {
    #[prost(message, repeated, tag = "1")]
    pub entries: Vec<v1::Entry>,
}

#[derive(Message)]
pub(super) struct Progress {
    #[prost(uint64, tag = "1")]
    pub count: u64,
    #[prost(bool, tag = "2")]
    pub complete: bool,
}

/// A grant with neither field allows nothing.
#[derive(Message)]
pub(super) struct Grant {
    #[prost(bool, tag = "1")]
    pub operator: bool,
    #[prost(string, optional, tag = "2")]
    pub agent_of: Option<String>,
}
