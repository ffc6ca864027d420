//! The values of the store's records, as protobuf messages. This is a stored format, so a field's
//! tag and type never change. [`keys`](super::keys) says under which key each value is stored.
//! A campaign's record is defined with the campaigns, in `campaign/record.rs`.

use std::collections::BTreeMap;
use std::fmt;
use std::time::SystemTime;

use prost::Message;
use ssdrig_proto::{unix_ns, v1};

use super::keys::{Table, name_and_number};
use crate::campaign::StoredCampaign;

/// A message that has a table to itself, and from whose fields its key can be made.
pub(crate) trait Record: Message + Default {
    const TABLE: Table;

    /// Returns the record's key without the table's byte.
    fn key(&self) -> Vec<u8>;
}

/// A page, which is a group of consecutive events of a run. Samples are stored separately, and are
/// never in a page.
#[derive(Message)]
pub(super) struct EventPage {
    #[prost(message, repeated, tag = "1")]
    pub entries: Vec<v1::Entry>,
}

/// How much the store has received from the agent of one attempt at a part (one agent's share of a
/// run).
#[derive(Message)]
pub(super) struct PartProgress {
    /// The number of events that are stored. The [`EventPosition`] that is kept with the part's
    /// samples may have a higher, more recent count.
    #[prost(uint64, tag = "1")]
    pub count: u64,
    /// Whether those events include the agent's report that the part has ended.
    #[prost(bool, tag = "2")]
    pub complete: bool,
}

/// What the sample file of a bay (a drive's position in a run) should hold. Comparing the file with
/// this record shows what the file has lost.
#[derive(Clone, Copy, Message)]
pub(super) struct BayFileRecord {
    /// The checksum seed of the file's frames.
    #[prost(fixed32, tag = "1")]
    pub seed: u32,
    /// The file's committed length. Anything after that was left by a crash, and is overwritten.
    #[prost(uint64, tag = "2")]
    pub bytes: u64,
    /// The number of samples that were written to the file, including any that are now lost.
    #[prost(uint64, tag = "3")]
    pub samples: u64,
    /// The number of samples that a repair has recorded as lost.
    #[prost(uint64, tag = "4")]
    pub lost_samples: u64,
    /// How many of the part's events were stored when the file's last sample was committed.
    #[prost(message, required, tag = "5")]
    pub event_position: EventPosition,
}

impl BayFileRecord {
    /// Returns the record of an empty file. The seed comes from `unique_name`, which must differ
    /// for each file so that a frame of one file fails its checksum in another.
    pub fn new(unique_name: &[u8]) -> Self {
        Self { seed: crc32fast::hash(unique_name), ..Self::default() }
    }
}

/// How many events of an attempt at a part are stored. Samples count as events. A position is
/// committed together with some samples, and includes them.
///
/// An agent's message that has only samples does not update the part's `PartProgress`, because that
/// would cost a write to sled for each message. The count is kept with the bay's samples instead.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Message)]
pub(crate) struct EventPosition {
    #[prost(uint32, tag = "1")]
    pub attempt: u32,
    #[prost(uint64, tag = "2")]
    pub events: u64,
}

/// Records that the store was restored from a backup.
///
/// The store has forgotten the runs after `last_run` that were submitted before the restore, so it
/// accepts those runs from their agents.
#[derive(Clone, Copy, Message)]
pub(super) struct RestoreRecord {
    /// The time of the restore.
    #[prost(uint64, tag = "1")]
    pub unix_ns: u64,
    /// The highest number of a run in the backup.
    #[prost(uint64, tag = "2")]
    pub last_run: u64,
}

/// A host, as the coordinator remembers it across restarts.
#[derive(Message)]
pub(super) struct StoredHost {
    /// The host's name, agent and drives. The message's list of parts is left empty.
    #[prost(message, required, tag = "1")]
    pub hello: v1::Hello,
    /// Whether an operator has stopped new runs from starting on the host.
    #[prost(bool, tag = "2")]
    pub drained: bool,
    /// The owner of each reservation, by the name of the reserved drive.
    #[prost(btree_map = "string, string", tag = "3")]
    pub reservations: BTreeMap<String, String>,
    /// The hold that a verifiable run has on each drive, by the drive's identity.
    #[prost(btree_map = "string, message", tag = "4")]
    pub holds: BTreeMap<String, v1::Outage>,
    /// Who drained the host. The first release did not record this, or the two times below.
    #[prost(string, optional, tag = "5")]
    pub drained_by: Option<String>,
    #[prost(uint64, tag = "6")]
    pub drained_unix_ns: u64,
    #[prost(uint64, optional, tag = "7")]
    pub offline_since_unix_ns: Option<u64>,
}

/// A token's name, role and expiry. The secret itself is not stored.
#[derive(Clone, Message)]
pub(crate) struct StoredToken {
    /// The SHA-256 of the token's secret.
    #[prost(bytes, tag = "1")]
    pub digest: Vec<u8>,
    #[prost(message, required, tag = "2")]
    pub info: v1::TokenInfo,
    /// This list is empty except in a join token, with which new hosts join the lab. It names the
    /// tokens that were revoked while the join token was valid. Hosts with those names cannot use
    /// the join token to join again.
    #[prost(string, repeated, tag = "3")]
    pub barred: Vec<String>,
}

impl StoredToken {
    /// Whether the token has yet to expire. Only join tokens ever do.
    pub fn is_unexpired(&self) -> bool {
        self.info.expires_unix_ns.is_none_or(|expiry_ns| unix_ns(SystemTime::now()) < expiry_ns)
    }
}

/// Marks a night (one scheduled execution of a campaign) that is still running, or whose summary
/// has yet to be sent to the webhook.
#[derive(Clone, Message)]
pub(super) struct OpenNightRecord {
    #[prost(string, tag = "1")]
    pub campaign: String,
    #[prost(uint64, tag = "2")]
    pub night: u64,
    /// The webhook is not tried again before this time.
    #[prost(uint64, tag = "3")]
    pub retry_unix_ns: u64,
}

/// One run in a drive's history: the few figures that the drive's trend needs.
#[derive(Clone, Message)]
pub(crate) struct HistoryEntry {
    /// The key that identifies the drive across runs, from `Drive::history_key`.
    #[prost(string, tag = "1")]
    pub drive: String,
    #[prost(uint64, tag = "2")]
    pub run: u64,
    #[prost(uint64, tag = "3")]
    pub submitted_unix_ns: u64,
    #[prost(string, tag = "4")]
    pub plan: String,
    /// A hash of the run's steps. Runs with the same hash measured the drive in the same way.
    #[prost(fixed64, tag = "5")]
    pub method_hash: u64,
    #[prost(enumeration = "v1::Outcome", tag = "6")]
    pub outcome: i32,
    #[prost(string, optional, tag = "7")]
    pub firmware: Option<String>,
    #[prost(message, optional, tag = "8")]
    pub health: Option<v1::Health>,
    #[prost(message, repeated, tag = "9")]
    pub rates: Vec<StepRate>,
    /// The codes of the notes (warnings) on `rates`, such as `host-bound`.
    #[prost(string, repeated, tag = "10")]
    pub notes: Vec<String>,
    /// The number of the run's steps that moved data. The first release did not record this.
    #[prost(uint32, optional, tag = "11")]
    pub steps: Option<u32>,
    /// Where the drive was, as `HOST/DRIVE`. The first release did not record this.
    #[prost(string, optional, tag = "12")]
    pub address: Option<String>,
}

impl HistoryEntry {
    /// Returns the figures of the step that has this title.
    pub fn rate_of(&self, title: &str) -> Option<&StepRate> {
        self.rates.iter().find(|rate| rate.title == title)
    }
}

/// The mean throughput and latency of one step, in a drive's history.
#[derive(Clone, Message)]
pub(crate) struct StepRate {
    #[prost(string, tag = "1")]
    pub title: String,
    #[prost(double, tag = "2")]
    pub mb_per_s: f64,
    /// The step's workload in words. The first release recorded none of the fields from here on.
    #[prost(string, optional, tag = "3")]
    pub workload: Option<String>,
    /// This is set only for a step that people quote in IOPS.
    #[prost(double, optional, tag = "4")]
    pub iops: Option<f64>,
    #[prost(double, optional, tag = "5")]
    pub mean_latency_us: Option<f64>,
}

impl StepRate {
    /// Returns what a table or a chart calls the step.
    pub fn label(&self) -> &str {
        self.workload.as_ref().unwrap_or(&self.title)
    }
}

/// The secrets that identify a lab. They are in the store so that a restore brings them back.
#[derive(Clone, Message)]
#[prost(skip_debug)]
pub(crate) struct LabIdentity {
    /// Random bytes that go into the dashboard's sign-in links, run keys and backups' names.
    #[prost(bytes, tag = "1")]
    pub salt: Vec<u8>,
    /// The lab's TLS certificate, in PEM.
    #[prost(string, tag = "2")]
    pub certificate: String,
    /// The certificate's private key, in PEM.
    #[prost(string, tag = "3")]
    pub key: String,
}

/// The fields are left out, because they are secret.
impl fmt::Debug for LabIdentity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LabIdentity").finish_non_exhaustive()
    }
}

impl Record for StoredHost {
    const TABLE: Table = Table::Hosts;

    fn key(&self) -> Vec<u8> {
        self.hello.host.as_bytes().to_vec()
    }
}

impl Record for StoredToken {
    const TABLE: Table = Table::Tokens;

    fn key(&self) -> Vec<u8> {
        self.digest.clone()
    }
}

impl Record for v1::AuditEntry {
    const TABLE: Table = Table::Audit;

    fn key(&self) -> Vec<u8> {
        self.number.to_be_bytes().to_vec()
    }
}

impl Record for v1::Baseline {
    const TABLE: Table = Table::Baselines;

    fn key(&self) -> Vec<u8> {
        self.name.as_bytes().to_vec()
    }
}

impl Record for v1::RunSummary {
    const TABLE: Table = Table::Summaries;

    fn key(&self) -> Vec<u8> {
        self.id.to_be_bytes().to_vec()
    }
}

impl Record for StoredCampaign {
    const TABLE: Table = Table::Campaigns;

    fn key(&self) -> Vec<u8> {
        self.name.as_bytes().to_vec()
    }
}

impl Record for v1::Night {
    const TABLE: Table = Table::Nights;

    fn key(&self) -> Vec<u8> {
        name_and_number(&self.campaign, self.number)
    }
}

impl Record for OpenNightRecord {
    const TABLE: Table = Table::OpenNights;

    fn key(&self) -> Vec<u8> {
        name_and_number(&self.campaign, self.night)
    }
}

impl Record for HistoryEntry {
    const TABLE: Table = Table::History;

    fn key(&self) -> Vec<u8> {
        name_and_number(&self.drive, self.run)
    }
}

impl Record for LabIdentity {
    const TABLE: Table = Table::Identity;

    fn key(&self) -> Vec<u8> {
        Vec::new()
    }
}

impl Record for RestoreRecord {
    const TABLE: Table = Table::Restores;

    fn key(&self) -> Vec<u8> {
        self.unix_ns.to_be_bytes().to_vec()
    }
}

impl Record for v1::Damage {
    const TABLE: Table = Table::Damage;

    fn key(&self) -> Vec<u8> {
        let run = self.run.unwrap_or(0);
        let text_checksum = crc32fast::hash(self.what.as_bytes());
        [&run.to_be_bytes()[..], &text_checksum.to_be_bytes()].concat()
    }
}
