//! Takes over a spool (the append-only file of a run's events) whose writer has died, and ends the
//! steps and parts that the writer left unfinished. A *part* is the share of a run that one agent,
//! or one thread of `ssdrig run`, carries out.

mod salvage;

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{File, TryLockError};
use std::io::{self, Read};
use std::path::Path;
use std::time::SystemTime;

use ssdrig_model::event::{Entry, Event, Halt, Outcome, RowId, StepResult, StepStatus};
use ssdrig_model::header::Header;
use ssdrig_model::ledger::{LedgerUpdate, Occasion};
use ssdrig_model::measurement::Measurement;
use ssdrig_model::note::Note;
use ssdrig_proto::v1;

use super::{Spool, SpoolReader, receipt};

impl Spool {
    /// Takes over the spool at `path`, and ends whatever its writer left unfinished, for the reason
    /// in `halt`. Returns `None` if the spool still has a writer, or has just been removed.
    ///
    /// An agent's spool holds just one part, whose index is `only_part`. The spool of `ssdrig run`
    /// holds all the parts of its run, and `only_part` is `None`.
    ///
    /// If the spool is damaged, a copy is kept, and its intact events make a new spool. Its parts
    /// then end with a reason that names the damage, and not with `halt`.
    pub fn recover(
        path: &Path,
        only_part: Option<u32>,
        halt: &Halt,
    ) -> io::Result<Option<(Self, Header)>> {
        let Some(file) = lock_if_no_writer(path)? else { return Ok(None) };
        let last_alive = file.metadata()?.modified()?;
        let (mut reader, header) = SpoolReader::open(path)?;
        let parts = match only_part {
            Some(part) => part..part + 1,
            None => 0..header.part_count(),
        };

        let mut unfinished = UnfinishedWork::default();
        let mut event_count = 0;
        while let Some(entry) = reader.read_frame::<v1::Entry, Entry>()? {
            unfinished.record(&entry);
            event_count += 1;
        }
        let intact_bytes = reader.next.offset;
        let mut tail = Vec::new();
        reader.file.read_to_end(&mut tail)?;

        if is_damaged(path, intact_bytes, &tail) {
            let spool = salvage::rebuild(path, &header, parts)?;
            return Ok(Some((spool, header)));
        }

        file.set_len(intact_bytes)?;
        file.sync_data()?;
        let mut spool = Self::from_locked_file(path, file, &header, intact_bytes, event_count)?;
        for entry in unfinished.closing_ledger_entries(last_alive) {
            spool.append(&entry);
        }
        for part in parts {
            for entry in unfinished.closing_entries(&header, part, halt) {
                spool.append(&entry);
            }
        }
        spool.sync()?;
        Ok(Some((spool, header)))
    }
}

/// Opens and locks the spool at `path`. Returns `None` if it has a writer, or no longer exists.
fn lock_if_no_writer(path: &Path) -> io::Result<Option<File>> {
    let file = match File::options().read(true).write(true).open(path) {
        Ok(file) => file,
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        Err(error) => return Err(error),
    };
    match file.try_lock() {
        // The last writer may have deleted the spool between the opening and the locking.
        Ok(()) if path.exists() => Ok(Some(file)),
        Ok(()) | Err(TryLockError::WouldBlock) => Ok(None),
        Err(TryLockError::Error(error)) => Err(error),
    }
}

/// Returns whether a spool has lost events that were durable. The spool can be read as far as
/// `intact_bytes`, and `tail` is the rest of the file.
///
/// A tail alone is no sign of damage. After a crash, it is the remains of a write that was never
/// synced, and it may have both gaps and whole events.
fn is_damaged(path: &Path, intact_bytes: u64, tail: &[u8]) -> bool {
    match receipt::durable_bytes(path) {
        // Zero means that the spool has no usable receipt (the file that says how much of a spool
        // is durable). ssdrig's first release wrote none. In that case, a whole event in the tail
        // is taken for a sign of damage.
        0 => salvage::intact_entries(tail).next().is_some(),
        durable_bytes => intact_bytes < durable_bytes,
    }
}

/// The steps and parts that a spool's events begin, but do not end.
#[derive(Default)]
struct UnfinishedWork {
    /// The steps that have no result, each on one drive, with the sum of their samples if there are
    /// any.
    unfinished_steps: BTreeMap<RowId, Option<Measurement>>,
    ended_parts: BTreeSet<u32>,
    /// The bays whose ledgers lack their last update, each with its part. A *bay* is a drive's
    /// position in the run, and its *ledger* says what the drive should hold.
    open_ledgers: BTreeMap<u32, u32>,
    /// The bay and the number of each step that has read wrong data and has no result, with its
    /// part. The check of an earlier attempt's data has the number of a step that has yet to begin.
    steps_with_wrong_data: BTreeMap<(u32, u32), u32>,
}

impl UnfinishedWork {
    /// Takes in the spool's next event.
    fn record(&mut self, entry: &Entry) {
        match &entry.event {
            Event::StepStarted(row_id) => {
                self.unfinished_steps.entry(*row_id).or_default();
            }
            Event::Sampled(row_id, sample) => {
                let measurement = self.unfinished_steps.entry(*row_id).or_default();
                measurement.get_or_insert_default().add_sample(sample);
            }
            Event::StepEnded(row_id, _) => {
                self.unfinished_steps.remove(row_id);
                self.steps_with_wrong_data.remove(&(row_id.bay, row_id.step));
            }
            Event::Ended(_) => {
                self.ended_parts.insert(entry.part);
                self.steps_with_wrong_data.retain(|_, part| *part != entry.part);
            }
            Event::Retried(_) | Event::Resumed(_) => {
                self.ended_parts.remove(&entry.part);
            }
            Event::LedgerUpdated(update) => match update.occasion {
                Occasion::End(_) => {
                    self.open_ledgers.remove(&update.bay);
                }
                Occasion::WrongData(step) => {
                    self.steps_with_wrong_data.insert((update.bay, step), entry.part);
                }
                Occasion::Progress | Occasion::BeforeChange => {
                    self.open_ledgers.insert(update.bay, entry.part);
                }
            },
            _ => {}
        }
    }

    /// Returns the events that say that the open ledgers are complete, and that the writer was
    /// `last_alive` at this time. That is true only of a spool that has lost no durable event.
    fn closing_ledger_entries(&self, last_alive: SystemTime) -> Vec<Entry> {
        let mut entries = Vec::new();
        for (&bay, &part) in &self.open_ledgers {
            if !self.ended_parts.contains(&part) {
                let update = LedgerUpdate::without_changes(bay, Occasion::End(last_alive));
                entries.push(Entry { part, event: Event::LedgerUpdated(Box::new(update)) });
            }
        }
        entries
    }

    /// Returns the events that end `part` and its unfinished steps with `halt`, or none if the part
    /// has ended. An interrupted step keeps what its samples measured.
    fn closing_entries(&self, header: &Header, part: u32, halt: &Halt) -> Vec<Entry> {
        if self.ended_parts.contains(&part) {
            return Vec::new();
        }

        let bays = header.bays_of(part);
        let mut ending = halt.clone();
        if self.steps_with_wrong_data.values().any(|other| *other == part) {
            ending = halt.after_wrong_data_in_check();
        }
        let mut entries = Vec::new();
        for (row_id, measurement) in &self.unfinished_steps {
            if bays.contains(&row_id.bay) {
                let mut result = StepResult {
                    status: StepStatus::Interrupted,
                    notes: vec![Note::not_completed(&halt.reason)],
                    measurement: measurement.clone(),
                };
                if self.steps_with_wrong_data.contains_key(&(row_id.bay, row_id.step)) {
                    result.notes.insert(0, Note::wrong_data_before_crash());
                    if header.verified_run.is_none() {
                        result.status = StepStatus::Failed;
                        let reason = format!("a drive returned wrong data, and then {halt}");
                        ending = Halt::new(Outcome::DriveFailed, reason);
                    }
                }
                entries.push(Entry { part, event: Event::StepEnded(*row_id, Box::new(result)) });
            }
        }
        entries.push(Entry { part, event: Event::Ended(ending.into_ending(SystemTime::now())) });
        entries
    }
}
