//! The store's format: what each key holds. Numbers in keys are big-endian, so that they sort, and
//! values are protobuf.

use std::collections::BTreeMap;
use std::fmt;

use prost::Message;
use ssdrig_model::ids::{PartId, RunId, RunKey};
use ssdrig_proto::v1;

pub(super) const FORMAT: u32 = 2;

/// The first byte of a key.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Table {
    /// By run: a `RunHeader`.
    Headers = b'r' as isize,
    /// By run: a `RunSummary`.
    Summaries = b'l' as isize,
    /// By the time at which the store got a run's end, and the run: nothing.
    Ended = b'd' as isize,
    /// By run, until it ends: whether it was cancelled.
    Open = b'o' as isize,
    /// By run and a rising number: a [`Page`] of all its entries but the samples.
    Events = b'e' as isize,
    /// By run key: the run's number.
    Ids = b'k' as isize,
    /// By a part's attempt: its [`Progress`].
    Progress = b'p' as isize,
    /// By name: a [`StoredHost`].
    Hosts = b'h' as isize,
    /// By a token's SHA-256: its [`Grant`].
    Tokens = b't' as isize,
    /// By a rising number: an `AuditEntry`.
    Audit = b'a' as isize,
    /// By name: a `Baseline`.
    Baselines = b'b' as isize,
    /// By name: a [`Campaign`].
    Campaigns = b'c' as isize,
    /// By campaign, a zero and number: a `Night`.
    Nights = b'n' as isize,
    /// Likewise, until its summary needs no more sending: an [`Unsettled`].
    Unsettled = b'u' as isize,
    /// By a drive's history key, a zero and run: a [`Visit`].
    Visits = b'v' as isize,
    /// By run, from its end until its drives have their visits.
    Unvisited = b'w' as isize,
    /// By run, from then on: those drives' history keys, each followed by a zero.
    Visited = b'x' as isize,
    /// Just one: the [`Identity`].
    Identity = b'i' as isize,
    /// By run and bay: a [`BayFile`].
    Bays = b's' as isize,
    /// By run, or 0, and a checksum of its text: a `Damage` that no check could find again.
    Damage = b'z' as isize,
    /// By its time: a [`Restoration`].
    Restorations = b'g' as isize,
    /// Just one: a run number that was pruned or skipped, above which new ones begin.
    LastUsedId = b'f' as isize,
    /// By the time at which a loss was accepted: whether runs may be gone that nothing names.
    Losses = b'q' as isize,
}

/// A message that has a table to itself.
pub(crate) trait Record: Message + Default {
    const TABLE: Table;

    fn key(&self) -> Vec<u8>;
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

    /// The bay that a key of [`Self::Bays`] ends in.
    pub fn bay_in(key: &[u8]) -> u32 {
        key.last_chunk().map_or(0, |bytes| u32::from_be_bytes(*bytes))
    }

    pub fn page(self, id: RunId, number: u64) -> Vec<u8> {
        [self.run(id), number.to_be_bytes().to_vec()].concat()
    }
}

pub(super) fn ended_key(unix_ns: u64, id: RunId) -> Vec<u8> {
    Table::Ended.key(&[unix_ns.to_be_bytes(), id.0.to_be_bytes()].concat())
}

pub(super) fn bay_key(id: RunId, bay: u32) -> Vec<u8> {
    [Table::Bays.run(id), bay.to_be_bytes().to_vec()].concat()
}

pub(super) fn id_key(run: RunKey) -> Vec<u8> {
    Table::Ids.key(&run.0)
}

pub(super) fn progress_key(part: PartId) -> Vec<u8> {
    Table::Progress
        .key(&[&part.run.0[..], &part.index.to_be_bytes(), &part.attempt.to_be_bytes()].concat())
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

/// What a bay's file of samples holds. Anything after `bytes` is left from a crash.
#[derive(Clone, Copy, Message)]
pub(super) struct BayFile {
    /// That of its frames.
    #[prost(fixed32, tag = "1")]
    pub seed: u32,
    #[prost(uint64, tag = "2")]
    pub bytes: u64,
    #[prost(uint64, tag = "3")]
    pub samples: u64,
    /// How many of those a repair has found to be lost.
    #[prost(uint64, tag = "4")]
    pub lost: u64,
    #[prost(message, required, tag = "5")]
    pub place: StreamPlace,
}

impl BayFile {
    /// That of an empty file. No two files may have the same `name`.
    pub fn new(name: &[u8]) -> Self {
        Self { seed: crc32fast::hash(name), ..Self::default() }
    }
}

/// How many of its agent's events an attempt had stored, with the latest samples of a bay. A message
/// of nothing but samples does not update the part's [`Progress`], which would cost a record each.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Message)]
pub(crate) struct StreamPlace {
    #[prost(uint32, tag = "1")]
    pub attempt: u32,
    #[prost(uint64, tag = "2")]
    pub events: u64,
}

/// The store was made from a backup. It has never heard of the runs after `last_run` that were
/// submitted before this time, and takes them from their agents.
#[derive(Clone, Copy, Message)]
pub(super) struct Restoration {
    #[prost(uint64, tag = "1")]
    pub unix_ns: u64,
    #[prost(uint64, tag = "2")]
    pub last_run: u64,
}

#[derive(Message)]
pub(super) struct StoredHost {
    /// With no parts.
    #[prost(message, required, tag = "1")]
    pub hello: v1::Hello,
    #[prost(bool, tag = "2")]
    pub drained: bool,
    #[prost(btree_map = "string, string", tag = "3")]
    pub reservations: BTreeMap<String, String>,
}

#[derive(Clone, Message)]
pub(crate) struct Grant {
    #[prost(bytes, tag = "1")]
    pub digest: Vec<u8>,
    #[prost(message, required, tag = "2")]
    pub info: v1::TokenInfo,
    /// For a join token: the tokens that were revoked in its time, whose hosts it does not admit again.
    #[prost(string, repeated, tag = "3")]
    pub barred: Vec<String>,
}

#[derive(Clone, Message)]
pub struct Campaign {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(string, tag = "2")]
    pub text: String,
    #[prost(message, repeated, tag = "3")]
    pub plans: Vec<v1::PlanSource>,
    #[prost(bool, tag = "4")]
    pub paused: bool,
    /// Each of its times up to this has been dealt with.
    #[prost(uint64, tag = "5")]
    pub seen_unix_ns: u64,
    /// By a drive's identity.
    #[prost(btree_map = "string, message", tag = "6")]
    pub wear: BTreeMap<String, Wear>,
    /// The most that it has selected since it was applied.
    #[prost(uint32, tag = "7")]
    pub most_drives: u32,
}

/// In drive writes: over all of a campaign's nights, and in the heaviest of them.
#[derive(Clone, Copy, PartialEq, Message)]
pub struct Wear {
    #[prost(double, tag = "1")]
    pub total: f64,
    #[prost(double, tag = "2")]
    pub most: f64,
}

#[derive(Clone, Message)]
pub(crate) struct Unsettled {
    #[prost(string, tag = "1")]
    pub campaign: String,
    #[prost(uint64, tag = "2")]
    pub night: u64,
    /// Its webhook is not tried again before this.
    #[prost(uint64, tag = "3")]
    pub retry_unix_ns: u64,
}

/// What one run found of one drive.
#[derive(Clone, Message)]
pub(crate) struct Visit {
    #[prost(string, tag = "1")]
    pub drive: String,
    #[prost(uint64, tag = "2")]
    pub run: u64,
    #[prost(uint64, tag = "3")]
    pub submitted_unix_ns: u64,
    #[prost(string, tag = "4")]
    pub plan: String,
    /// Runs whose steps were alike have the same.
    #[prost(fixed64, tag = "5")]
    pub method: u64,
    #[prost(enumeration = "v1::Outcome", tag = "6")]
    pub outcome: i32,
    #[prost(string, optional, tag = "7")]
    pub firmware: Option<String>,
    #[prost(message, optional, tag = "8")]
    pub health: Option<v1::Health>,
    #[prost(message, repeated, tag = "9")]
    pub rates: Vec<StepRate>,
    /// The codes of the doubts about those rates.
    #[prost(string, repeated, tag = "10")]
    pub notes: Vec<String>,
    /// How many of the run's steps moved data. The first release did not record this.
    #[prost(uint32, optional, tag = "11")]
    pub steps: Option<u32>,
}

#[derive(Clone, Message)]
pub(crate) struct StepRate {
    #[prost(string, tag = "1")]
    pub title: String,
    #[prost(double, tag = "2")]
    pub mb_per_s: f64,
}

/// What makes a lab itself, and so must come back with a backup. The certificate and its key are PEM.
#[derive(Clone, Message)]
#[prost(skip_debug)]
pub(crate) struct Identity {
    #[prost(bytes, tag = "1")]
    pub salt: Vec<u8>,
    #[prost(string, tag = "2")]
    pub certificate: String,
    #[prost(string, tag = "3")]
    pub key: String,
}

impl fmt::Debug for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Identity").finish_non_exhaustive()
    }
}

pub(super) fn numbered(name: &str, number: u64) -> Vec<u8> {
    [name.as_bytes(), &[0], &number.to_be_bytes()].concat()
}

macro_rules! records {
    ($($record:ty, in $table:ident, by |$it:pat_param| $key:expr;)+) => {
        $(impl Record for $record {
            const TABLE: Table = Table::$table;

            fn key(&self) -> Vec<u8> {
                let $it = self;
                $key.into()
            }
        })+
    };
}

records! {
    StoredHost, in Hosts, by |it| it.hello.host.as_str();
    Grant, in Tokens, by |it| &it.digest[..];
    v1::AuditEntry, in Audit, by |it| it.number.to_be_bytes();
    v1::Baseline, in Baselines, by |it| it.name.as_str();
    v1::RunSummary, in Summaries, by |it| it.id.to_be_bytes();
    Campaign, in Campaigns, by |it| it.name.as_str();
    v1::Night, in Nights, by |it| numbered(&it.campaign, it.number);
    Unsettled, in Unsettled, by |it| numbered(&it.campaign, it.night);
    Visit, in Visits, by |it| numbered(&it.drive, it.run);
    Identity, in Identity, by |_| [];
    Restoration, in Restorations, by |it| it.unix_ns.to_be_bytes();
    v1::Damage, in Damage, by |it| {
        [&it.run.unwrap_or(0).to_be_bytes()[..], &crc32fast::hash(it.what.as_bytes()).to_be_bytes()].concat()
    };
}
