//! Getting the records back when the store is opened, whatever has happened since it was last used.
//!
//! The records are in sled, an embedded database, and every commit is also in both copies of the
//! write-ahead log. A clean close writes a *seal*, which has the checksum of sled's files. A *gap*
//! is a range that both copies of the log have lost.
//!
//! | what is found | what is done |
//! |---|---|
//! | sled's files match their seal | They are used, and the log is not read |
//! | There is no seal, as after a crash | sled is rebuilt from the log |
//! | sled, or one copy of the log, is damaged | It is moved to `damaged`, rebuilt and reported |
//! | The log is needed, and has a gap | Only a repair, which accepts the loss, can open the store |
//! | The disk is full | The log is replayed into memory, so that reading and pruning still work |

use std::collections::BTreeSet;

use prost::Message;
use ssdrig_model::ids::RunId;

use super::commit::{AppliedState, Commit};
use super::database::{Database, Seal};
use super::folder::{StoreFolder, remove_if_exists};
use super::keys::{Table, trailing_run_id};
use super::log::{Log, LogItem, LogReader, LogScan};
use super::records::SledLocation;
use super::{OpenedFor, Result, StoreError};

/// Whether a store existed before this opening, according to its format files and its seal.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum StoreAge {
    New,
    Existing,
}

/// The state and the log with which a store opens.
pub(super) struct Recovered {
    pub state: AppliedState,
    pub log: Log,
    pub log_condition: LogCondition,
    /// Descriptions of the damage that recovery has repaired without any loss.
    pub harmless_damage: Vec<String>,
}

/// What remains to be done about the log once the store is open.
pub(super) enum LogCondition {
    Intact,
    /// The state is complete, but the log is damaged or still empty, and must be written afresh.
    NeedsRewrite,
    /// Commits are lost for good. `affected_runs` had not ended at the time of a lost commit.
    HasGaps {
        affected_runs: BTreeSet<RunId>,
    },
}

/// Recovers the store from its newest generation of the log. Also returns any older generations,
/// which an interrupted rewrite has left for the caller to retire.
pub(super) fn recover(
    folder: &StoreFolder,
    opened_for: OpenedFor,
    age: StoreAge,
    sled_location: SledLocation,
) -> Result<(Recovered, Vec<u32>)> {
    let mut seal = Seal::read(folder)?;
    let mut generations = Log::generations(folder)?;
    let sealed_generation = seal.as_ref().map(|seal| seal.generation);
    let generation = generations.pop().or(sealed_generation).unwrap_or(0);
    let reader = LogReader::open(folder, generation)?;

    // A power cut can bring back a deleted seal, which later commits have made out of date. Such a
    // seal is ignored.
    let is_outdated =
        |seal: &Seal| seal.generation != generation || reader.max_length() > seal.log_bytes;
    if seal.as_ref().is_some_and(is_outdated) {
        seal = None;
    }

    let recovery = Recovery { folder, opened_for, sled_location, generation, reader, seal };
    let recovered = if let Some(recovered) = recovery.use_sealed_files()? {
        recovered
    } else if age == StoreAge::New && recovery.reader.is_empty() {
        recovery.create_empty()?
    } else {
        recovery.rebuild_from_log()?
    };
    Ok((recovered, generations))
}

/// What was found in the store's folder, with a method for each way to open the store from that.
struct Recovery<'a> {
    folder: &'a StoreFolder,
    opened_for: OpenedFor,
    sled_location: SledLocation,
    /// The newest generation of the log, which `reader` reads.
    generation: u32,
    reader: LogReader,
    /// The seal, if the store was closed cleanly after its last commit.
    seal: Option<Seal>,
}

impl Recovery<'_> {
    /// Opens sled's files as they are. Returns `None` if they have no seal or do not match it, or
    /// if the disk is too full to open them.
    fn use_sealed_files(&self) -> Result<Option<Recovered>> {
        let Some(seal) = &self.seal else { return Ok(None) };
        if self.sled_location == SledLocation::InMemory {
            return Ok(None);
        }
        let Some(database) = Database::open_sealed(self.folder, seal) else { return Ok(None) };

        // Only the log's length is checked here. Reading the whole log is left to `Store::check`.
        let log_condition = if self.reader.both_copies_end_at(seal.log_bytes) {
            LogCondition::Intact
        } else {
            LogCondition::NeedsRewrite
        };
        Ok(Some(Recovered {
            state: AppliedState::new(database),
            log: Log::open(self.folder, self.generation, seal.log_bytes)?,
            log_condition,
            harmless_damage: Vec::new(),
        }))
    }

    fn create_empty(&self) -> Result<Recovered> {
        remove_if_exists(&self.folder.sled())?;
        Ok(Recovered {
            state: AppliedState::new(Database::open(&self.folder.sled())?),
            log: Log::open(self.folder, self.generation + 1, 0)?,
            // A log must not be empty. Rewriting the new log gives it a first commit, and syncs its
            // folder.
            log_condition: LogCondition::NeedsRewrite,
            harmless_damage: Vec::new(),
        })
    }

    fn rebuild_from_log(&self) -> Result<Recovered> {
        let is_in_memory = self.sled_location == SledLocation::InMemory;
        let mut harmless_damage = Vec::new();
        let database = if is_in_memory {
            Database::in_memory()?
        } else {
            // A crash leaves no seal. So if there is a seal and sled must still be rebuilt, sled's
            // files were damaged.
            if self.seal.is_some() {
                harmless_damage
                    .push("sled's files were damaged, and were rebuilt from the log".to_owned());
            }
            self.replace_sled_with_empty()?
        };

        let replayed = replay(&self.reader, self.sealed_log_bytes(), database)?;
        // Only a repair may give up on lost commits. Even a repair cannot on a full disk, because
        // it would have to rewrite the log.
        if replayed.scan.has_gap && (is_in_memory || self.opened_for != OpenedFor::Repair) {
            return Err(lost_commits_error());
        }

        let mut log = Log::open(self.folder, self.generation, replayed.scan.end_offset)?;
        let has_crashed = self.seal.is_none();
        if has_crashed && replayed.scan.is_intact() {
            if is_in_memory && !self.reader.both_copies_end_at(log.bytes) {
                // `repair_end` may have to add the last commit to the log's second copy, so space
                // is freed for that on the full disk.
                self.folder.delete_reserve()?;
            }
            log.repair_end(&replayed.last_commit)?;
        }

        let log_condition = if replayed.scan.has_gap {
            LogCondition::HasGaps { affected_runs: replayed.runs_open_at_gaps }
        } else if replayed.scan.is_intact() {
            LogCondition::Intact
        } else {
            LogCondition::NeedsRewrite
        };
        Ok(Recovered { state: replayed.state, log, log_condition, harmless_damage })
    }

    /// Clears sled's files away, and opens an empty database in their place.
    fn replace_sled_with_empty(&self) -> Result<Database> {
        // The log is checked first. If it has a gap, sled's files may be all that is left of the
        // lost commits. So only a repair may touch those files, and even a repair keeps them, in
        // the `damaged` folder.
        let has_gap = self.reader.verify(self.sealed_log_bytes())?.has_gap;
        if has_gap && self.opened_for != OpenedFor::Repair {
            return Err(lost_commits_error());
        }
        if has_gap || self.seal.is_some() {
            self.folder.move_to_damaged(&self.folder.sled())?;
        }

        remove_if_exists(&self.folder.seal())?;
        remove_if_exists(&self.folder.sled())?;
        Database::open(&self.folder.sled())
    }

    /// Returns the log's true length, which is known only if the store was closed cleanly.
    fn sealed_log_bytes(&self) -> Option<u64> {
        self.seal.as_ref().map(|seal| seal.log_bytes)
    }
}

fn lost_commits_error() -> StoreError {
    StoreError::Damaged("both copies of its log have lost the same commits".into())
}

/// The result of applying a whole log to an empty database.
pub(super) struct ReplayedLog {
    pub state: AppliedState,
    scan: LogScan,
    /// The payload of the last intact commit.
    last_commit: Vec<u8>,
    /// The runs that had not ended where the log has a gap, and so may have lost data.
    runs_open_at_gaps: BTreeSet<RunId>,
}

/// Applies every intact commit to `database`. `end` is the log's length, if that is known.
pub(super) fn replay(
    reader: &LogReader,
    end: Option<u64>,
    database: Database,
) -> Result<ReplayedLog> {
    let mut state = AppliedState::new(database);
    let mut last_commit = Vec::new();
    let mut runs_open_at_gaps = BTreeSet::new();

    let scan = reader.scan(0, end, |item| {
        match item {
            LogItem::Commit(payload) => {
                state.apply(Commit::decode(&payload[..])?)?;
                last_commit = payload;
            }
            LogItem::Gap => {
                for key in state.database.keys(&Table::OpenRuns.start(), &Table::OpenRuns.end()) {
                    runs_open_at_gaps.insert(trailing_run_id(&key?));
                }
            }
        }
        Ok(())
    })?;
    Ok(ReplayedLog { state, scan, last_commit, runs_open_at_gaps })
}
