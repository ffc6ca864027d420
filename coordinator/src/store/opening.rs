//! Opening and closing the store, and making good whatever has happened to it in between.
//!
//! | found | done |
//! |---|---|
//! | sled as it was sealed | it is used, and the log is not read |
//! | no seal, as after a crash | sled is rebuilt from the log |
//! | sled or one copy of the log damaged | it is kept aside, made again from the rest, and noted |
//! | a commit that nothing has | it is refused, until a repair accepts the loss |

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::{Arc, Mutex, RwLock};

use prost::Message;
use ssdrig_import::trace::Library;
use ssdrig_model::damage::Damage;
use ssdrig_model::ids::RunId;

use super::contents::{Commit, Contents};
use super::database::{Database, Seal};
use super::folder::{StoreFolder, StoreLock, remove_if_there, sync_path};
use super::layout::{FORMAT, Table, number};
use super::log::{Log, LogReader, LogState};
use super::records::{Records, Writer};
use super::{Batch, Result, Shared, Store, StoreError, format_1, restore};
use crate::RunIds;

/// A log is rewritten at closing only if that frees this much.
const SLACK_AT_CLOSING_BYTES: u64 = 64 << 10;

/// Why the store is opened.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    Command,
    Coordinator,
    /// It accepts the loss of what cannot be recovered.
    Repair,
}

/// A log, played back.
pub(super) struct Replayed {
    pub contents: Contents,
    pub state: LogState,
    last_commit: Vec<u8>,
    /// The runs that were open when a commit was lost.
    hit_by_gaps: BTreeSet<RunId>,
}

impl Store {
    /// Opens the store of `home`, making it or upgrading it if need be. `None` if another process has it.
    pub fn try_open(home: &Path, purpose: Purpose) -> Result<Option<Self>> {
        let folder = StoreFolder::in_home(home);
        let Some(lock) = folder.try_lock()? else { return Ok(None) };
        let is_new = check_format(&folder, purpose)?;
        folder.clear_drafts()?;
        restore::clear_leftovers(home)?;
        let store = Self::open_locked(home, folder, lock, purpose, is_new)?;
        if is_new {
            store.0.records.folder.write_format()?;
            sync_path(home)?;
        }
        // A local run takes its number from the file alone, which may have been lost.
        let _ = store.0.ids.raise_to(store.last_id()?.max(store.last_used_id()?));
        Ok(Some(store))
    }

    fn open_locked(
        home: &Path,
        folder: StoreFolder,
        lock: StoreLock,
        purpose: Purpose,
        is_new: bool,
    ) -> Result<Self> {
        let is_in_memory = folder.room()?.is_full();
        let seal = Seal::read(&folder)?;
        let mut older = Log::generations(&folder)?;
        let generation = older.pop().or(seal.as_ref().map(|seal| seal.generation)).unwrap_or(0);
        let reader = LogReader::open(&folder, generation)?;
        // A power cut can bring back a seal that later commits have outdated.
        let seal = seal.filter(|seal| {
            seal.generation == generation && reader.lengths().iter().all(|it| *it <= seal.log_bytes)
        });
        let sealed = seal.as_ref().filter(|_| !is_in_memory).and_then(|seal| {
            Some((Contents::of(Database::open_sealed(&folder, seal)?), seal.log_bytes))
        });

        let (mut found, mut hit_by_gaps) = (Vec::new(), None);
        let (contents, log, log_is_sound) = if let Some((contents, log_bytes)) = sealed {
            (
                contents,
                Log::open(&folder, generation, log_bytes)?,
                reader.lengths() == [log_bytes; 2],
            )
        } else if is_new && reader.lengths() == [0; 2] {
            remove_if_there(&folder.sled())?;
            (
                Contents::of(Database::open(&folder.sled())?),
                Log::open(&folder, generation + 1, 0)?,
                false,
            )
        } else {
            let database = if is_in_memory {
                Database::in_memory()?
            } else {
                if seal.is_some() {
                    found.push(
                        "sled's files were damaged, and were rebuilt from the log".to_owned(),
                    );
                }
                // With a gap in the log, sled's files may be all that is left of it.
                let has_gap =
                    reader.walk(0, seal.as_ref().map(|it| it.log_bytes), |_| Ok(()))?.has_gap;
                if has_gap && purpose != Purpose::Repair {
                    return Err(lost_commits());
                }
                if has_gap || seal.is_some() {
                    folder.move_aside(&folder.sled())?;
                }
                remove_if_there(&folder.seal())?;
                remove_if_there(&folder.sled())?;
                Database::open(&folder.sled())?
            };
            let replayed = replay(&reader, seal.as_ref().map(|seal| seal.log_bytes), database)?;
            if replayed.state.has_gap && (is_in_memory || purpose != Purpose::Repair) {
                return Err(lost_commits());
            }
            let mut log = Log::open(&folder, generation, replayed.state.bytes)?;
            let log_is_sound = replayed.state.is_damaged == [false; 2];
            if log_is_sound && seal.is_none() {
                if is_in_memory && reader.lengths() != [log.bytes; 2] {
                    folder.give_up_reserve()?;
                }
                log.mend_end(&replayed.last_commit)?;
            }
            hit_by_gaps = replayed.state.has_gap.then_some(replayed.hit_by_gaps);
            (replayed.contents, log, log_is_sound)
        };
        if !is_in_memory {
            remove_if_there(&folder.seal())?;
            folder.keep_reserve()?;
        }

        let records = Records {
            folder,
            writer: Mutex::new(Writer { log, failure: None, is_in_memory }),
            contents: RwLock::new(Some(contents)),
            rewriting: Mutex::default(),
        };
        let store = Self(Arc::new(Shared::new(home, records, purpose, lock)));
        if let Some(runs) = hit_by_gaps {
            store.salvage(runs).inspect_err(|error| store.0.records.fail(error))?;
        } else if !log_is_sound && !is_in_memory {
            let fault = store.0.records.rewrite_log()?;
            found.extend(fault.map(|fault| format!("{fault}, and was written again")));
        }
        for generation in older {
            let fault = Log::retire(&store.0.records.folder, generation, None)?;
            found.extend(fault.map(|fault| format!("{fault}, and was written again")));
        }
        store.note_healed(found)?;
        Ok(store)
    }

    /// Keeps a note of damage that has cost nothing. The disk may be failing, so someone should know.
    pub(super) fn note_healed(&self, found: impl IntoIterator<Item = String>) -> Result<()> {
        let mut batch = Batch::default();
        for what in found {
            let what = format!("{what}; nothing is lost");
            tracing::warn!(damage = what, "the store was damaged");
            batch.note_damage(&Damage::new(None, what));
        }
        self.commit(batch)
    }

    /// Files the samples and seals sled, so that the next opening is quick. Nothing works after this.
    pub fn close(&self) {
        if let Err(error) = self.0.close() {
            tracing::debug!(%error, "the store is not sealed, and sled will be rebuilt from the log");
        }
    }
}

impl Shared {
    fn new(home: &Path, records: Records, purpose: Purpose, lock: StoreLock) -> Self {
        Self {
            records,
            home: home.to_owned(),
            ids: RunIds::in_home(home),
            library: Library::in_home(home),
            purpose,
            upkeep: Mutex::default(),
            auditing: Mutex::default(),
            changing_tokens: Mutex::default(),
            findings: Mutex::default(),
            _lock: lock,
        }
    }

    fn close(&self) -> Result<()> {
        let records = &self.records;
        if records.writer()?.is_in_memory {
            return Ok(());
        }
        self.file_samples(0)?;
        if records.log_is_outdated(SLACK_AT_CLOSING_BYTES)? {
            // A damaged log stays for the next check to find.
            if records.check_log()?.is_none() {
                records.rewrite_log()?;
            }
        }
        let writer = records.writer()?;
        let contents = records.contents.write().map_err(|_| StoreError::Closed)?.take();
        let Contents { database, unfiled, .. } = contents.ok_or(StoreError::Closed)?;
        if !unfiled.is_empty() {
            return Ok(());
        }
        let was_open_for_long = self.purpose == Purpose::Coordinator;
        database.seal(&records.folder, writer.log.generation, writer.log.bytes, was_open_for_long)
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        // If it is not sealed, the next opening rebuilds sled from the log.
        let _ = self.close();
    }
}

fn lost_commits() -> StoreError {
    StoreError::Damaged("both copies of its log have lost the same commits".into())
}

/// Brings the store to this release's format, or refuses it. Returns whether it is yet to be made.
fn check_format(folder: &StoreFolder, purpose: Purpose) -> Result<bool> {
    let [format, copy] = folder.formats();
    match format.or(copy) {
        Some(newer) if newer > FORMAT => {
            let is_damage = copy == Some(FORMAT);
            if !is_damage || purpose != Purpose::Repair {
                return Err(StoreError::Format { format: newer, may_be_damage: is_damage });
            }
        }
        Some(FORMAT) => {}
        _ if format_1::is_in(folder, format) => format_1::upgrade(folder)?,
        None if !folder.seal().exists() => return Ok(true),
        _ => {}
    }
    if folder.formats() != [Some(FORMAT); 2] {
        match folder.write_format() {
            // Reading must work on a full disk, and the next opening tries again.
            Err(error) if error.kind() == std::io::ErrorKind::StorageFull => {}
            written => written?,
        }
    }
    format_1::finish_upgrade(folder)?;
    Ok(false)
}

pub(super) fn replay(reader: &LogReader, end: Option<u64>, database: Database) -> Result<Replayed> {
    let (mut contents, mut last_commit, mut hit_by_gaps) =
        (Contents::of(database), Vec::new(), BTreeSet::new());
    let state = reader.walk(0, end, |payload| {
        if let Some(payload) = payload {
            contents.apply(Commit::decode(&payload[..])?)?;
            last_commit = payload;
        } else {
            for key in contents.database.keys(&Table::Open.key(&[]), &Table::Open.end()) {
                hit_by_gaps.insert(RunId(number(&key?)));
            }
        }
        Ok(())
    })?;
    Ok(Replayed { contents, state, last_commit, hit_by_gaps })
}
