//! The keys of the store's records. This is a stored format.
//!
//! A key's first byte names its [`Table`]. Numbers in keys are big-endian, so that keys sort by
//! them. The values are protobuf messages, which [`layout`](super::layout) defines.

use ssdrig_model::ids::{PartId, RunId, RunKey};

use super::Result;

/// The length of a table's byte followed by a run's number.
const RUN_PREFIX_BYTES: usize = 1 + size_of::<u64>();

/// A kind of record. The variant's value is the first byte of each such record's key.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Table {
    /// Maps a run to its `RunHeader`.
    Headers = b'r' as isize,
    /// Maps a run to its `RunSummary`.
    Summaries = b'l' as isize,
    /// Lists the runs that have ended, oldest first. The key is the time at which the store
    /// received the run's end, and then the run. The value is empty.
    Ended = b'd' as isize,
    /// Maps each open run (one that is queued or running) to whether it was cancelled.
    OpenRuns = b'o' as isize,
    /// Maps a run and a page number, from 1, to an `EventPage`, which is a group of the run's
    /// events.
    Events = b'e' as isize,
    /// Maps a run's key (its random identity) to its number.
    RunIds = b'k' as isize,
    /// Maps an attempt at a part (one agent's share of a run) to its `PartProgress`.
    Progress = b'p' as isize,
    /// Maps a host's name to its `StoredHost`.
    Hosts = b'h' as isize,
    /// Maps a token's SHA-256 to its `StoredToken`.
    Tokens = b't' as isize,
    /// Maps a sequence number to an `AuditEntry`.
    Audit = b'a' as isize,
    /// Maps a baseline's name to its `Baseline`.
    Baselines = b'b' as isize,
    /// Maps a campaign's name to its `StoredCampaign`.
    Campaigns = b'c' as isize,
    /// Maps a campaign's name and a night's number to a `Night`. A night is one scheduled execution
    /// of a campaign.
    Nights = b'n' as isize,
    /// Maps a campaign's name and a night's number to an `OpenNightRecord`, for as long as the
    /// night's summary has yet to be sent.
    OpenNights = b'u' as isize,
    /// Maps the key that identifies a drive (`Drive::history_key`) and a run to a `HistoryEntry`.
    History = b'v' as isize,
    /// Lists the runs that have ended, but are not yet in their drives' histories.
    HistoryBacklog = b'w' as isize,
    /// Maps a run to the `Drive::history_key` of each of its drives, each followed by a zero byte.
    /// Pruning uses this to find the run's entries in [`Self::History`].
    HistoryKeys = b'x' as isize,
    /// Maps a run that has ended to its `Drives`, so that a search need not read its events.
    Drives = b'm' as isize,
    /// Holds one record: the `LabIdentity`.
    Identity = b'i' as isize,
    /// Maps a run and a bay (a drive's position in a run) to a `BayFileRecord`.
    Bays = b's' as isize,
    /// Holds each `Damage` that must be remembered, because a later check would not rediscover it.
    /// The key is the run, or 0 if there is none, and then a checksum of the text.
    Damage = b'z' as isize,
    /// Maps the time of a restore to its `RestoreRecord`.
    Restores = b'g' as isize,
    /// Holds one record: the highest run number that was pruned, or that was skipped after a
    /// restore from a backup. New runs are numbered above it.
    HighestRetiredRunId = b'f' as isize,
    /// Lists the times at which a repair or a restore gave up on some data as lost. The value says
    /// whether runs may have vanished without any record that names them.
    Losses = b'q' as isize,
}

impl Table {
    /// Returns the full key of the record that has `key_in_table`.
    pub fn key(self, key_in_table: &[u8]) -> Vec<u8> {
        [&[self as u8], key_in_table].concat()
    }

    /// Returns the table's lowest key. A table that holds only one record has it there.
    pub fn start(self) -> Vec<u8> {
        vec![self as u8]
    }

    /// Returns a key that sorts after all of the table's keys.
    pub fn end(self) -> Vec<u8> {
        vec![self as u8 + 1]
    }

    /// Returns the key of a run's record, or the prefix of its records if it has several.
    pub fn run_key(self, id: RunId) -> Vec<u8> {
        self.key(&id.0.to_be_bytes())
    }
}

pub(super) fn event_page_key(id: RunId, page_number: u64) -> Vec<u8> {
    [Table::Events.run_key(id), page_number.to_be_bytes().to_vec()].concat()
}

pub(super) fn ended_key(unix_ns: u64, id: RunId) -> Vec<u8> {
    Table::Ended.key(&[unix_ns.to_be_bytes(), id.0.to_be_bytes()].concat())
}

pub(super) fn bay_key(id: RunId, bay: u32) -> Vec<u8> {
    [Table::Bays.run_key(id), bay.to_be_bytes().to_vec()].concat()
}

pub(super) fn id_key(run: RunKey) -> Vec<u8> {
    Table::RunIds.key(&run.0)
}

pub(super) fn progress_key(part: PartId) -> Vec<u8> {
    let PartId { run, index, attempt } = part;
    Table::Progress.key(&[&run.0[..], &index.to_be_bytes(), &attempt.to_be_bytes()].concat())
}

/// Returns what every [`name_and_number`] of `name` begins with. The zero byte keeps the keys of
/// one name apart from those of a longer name that begins the same way.
pub(super) fn name_prefix(name: &str) -> Vec<u8> {
    [name.as_bytes(), &[0]].concat()
}

/// Returns the key, within its table, of a campaign's night or of a drive's history entry.
pub(super) fn name_and_number(name: &str, number: u64) -> Vec<u8> {
    [&name_prefix(name)[..], &number.to_be_bytes()].concat()
}

/// Returns the name in a full key that was made from [`name_and_number`].
pub(super) fn leading_name(key: &[u8]) -> String {
    let name = key[1..].split(|byte| *byte == 0).next().unwrap_or_default();
    String::from_utf8_lossy(name).into_owned()
}

/// Returns the run in a key that begins with a [`Table::run_key`].
pub(super) fn leading_run_id(key: &[u8]) -> RunId {
    trailing_run_id(&key[..RUN_PREFIX_BYTES])
}

/// Returns the 64-bit number that `key` ends in, such as that of a run, a page or a night.
pub(super) fn trailing_number(key: &[u8]) -> u64 {
    key.last_chunk().map_or(0, |bytes| u64::from_be_bytes(*bytes))
}

pub(super) fn trailing_run_id(key: &[u8]) -> RunId {
    RunId(trailing_number(key))
}

/// Returns the bay in a [`bay_key`].
pub(super) fn trailing_bay(key: &[u8]) -> u32 {
    key.last_chunk().map_or(0, |bytes| u32::from_be_bytes(*bytes))
}

/// Returns the number that the last of `keys` ends in, or 0 if there are no keys.
pub(super) fn last_number(
    mut keys: impl DoubleEndedIterator<Item = Result<Vec<u8>>>,
) -> Result<u64> {
    match keys.next_back() {
        Some(key) => Ok(trailing_number(&key?)),
        None => Ok(0),
    }
}

/// Counts `keys`, and fails at the first one that cannot be read.
pub(super) fn count_keys(keys: impl Iterator<Item = Result<Vec<u8>>>) -> Result<usize> {
    let mut count = 0;
    for key in keys {
        key?;
        count += 1;
    }
    Ok(count)
}
