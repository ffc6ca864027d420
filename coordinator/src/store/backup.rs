//! Taking a backup of the whole lab while the store is in use.
//!
//! Commits are blocked only while the lab's own records (those that belong to no run) and the open
//! runs (those that are queued or running) are read. The runs that have ended are read afterwards,
//! one at a time. [`backup_format`](super::backup_format) describes the backup file.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::time::SystemTime;

use prost::Message;
use ssdrig_model::damage::Damage;
use ssdrig_model::ids::RunId;
use ssdrig_proto::transport::BATCH_BYTES;
use ssdrig_proto::{unix_ns, v1};

use super::backup_format::{BACKUP_SEED, BackupIndex, BackupSegment, BackupTrailer, FirstLine};
use super::bays::BayPosition;
use super::block::SampleBlock;
use super::commit::RecordChange;
use super::keys::{Table, bay_key, event_page_key, last_number, trailing_run_id};
use super::layout::BayFileRecord;
use super::{BayReader, Result, Store, frame};
use crate::config;

/// A backup is a series of segments, each with its own checksum. A segment of samples holds about
/// this many, which limits how many samples one flipped bit can destroy.
const SAMPLES_PER_SEGMENT: u64 = 1024;

/// The tables of the lab's own records, except the audit log, which is read separately. A night is
/// one scheduled execution of a campaign, and `Losses` lists the times at which data was given up
/// as lost. [`Table`] describes the rest.
const LAB_TABLES: [Table; 10] = [
    Table::Identity,
    Table::Tokens,
    Table::Hosts,
    Table::Baselines,
    Table::Campaigns,
    Table::Nights,
    Table::OpenNights,
    Table::Restores,
    Table::HighestRetiredRunId,
    Table::Losses,
];

/// Everything in the lab that can change, as it was between two commits.
struct LabSnapshot {
    open_runs: BTreeMap<RunId, RunSnapshot>,
    records: Vec<RecordChange>,
    last_run_id: RunId,
    /// The key after that of the last audit entry. Entries never change, so they are read later.
    audit_end_key: Vec<u8>,
}

/// Everything in a run that can change, as it was at one moment. The run's events are stored in
/// numbered groups, called pages. Those pages, and the samples that are already in files, never
/// change, so the snapshot only says how many there are.
struct RunSnapshot {
    records: Vec<RecordChange>,
    last_page: u64,
    bays: Vec<BayReader>,
}

impl Store {
    /// Takes a backup of the lab as it is now, and passes its bytes to `send` in order. Returns the
    /// unrepaired damage that it found, which the backup's trailer also lists.
    pub fn back_up(&self, send: impl FnMut(&[u8]) -> io::Result<()>) -> Result<Vec<Damage>> {
        let mut damage = Vec::new();
        let files = self.list_files_to_back_up(&mut damage)?;
        let mut lab = self.snapshot_lab()?;
        let ended_runs = self.list_ended_runs(&lab)?;
        self.collect_recorded_damage(&mut lab, &ended_runs, &mut damage)?;
        let runs = ended_runs.keys().chain(lab.open_runs.keys()).map(|id| id.0).collect();
        let index = BackupIndex { taken_unix_ns: unix_ns(SystemTime::now()), runs, files };

        let mut writer = BackupWriter::new(send);
        self.write_lab(&mut writer, &lab, &index)?;
        writer.flush()?;

        for (id, ended_key) in ended_runs {
            // The lock keeps the run from being pruned halfway through its snapshot.
            let maintenance_guard = self.inner.lock_maintenance()?;
            let mut snapshot = self.snapshot_run(id)?;
            drop(maintenance_guard);
            // `snapshot_run` leaves out the run's record in `Table::Ended`. That record's key holds
            // all of its information, so its value is empty.
            snapshot.records.push(RecordChange::new(ended_key, Some(Vec::new())));
            damage.extend(self.write_run(&mut writer, id, snapshot)?);
        }
        for (id, snapshot) in std::mem::take(&mut lab.open_runs) {
            damage.extend(self.write_run(&mut writer, id, snapshot)?);
        }
        for name in &index.files {
            writer.write_file(name, File::open(self.home().join(name))?)?;
        }

        // The lab's own records and the index are written a second time, far from their first copy,
        // so that one patch of damage cannot destroy both copies.
        self.write_lab(&mut writer, &lab, &index)?;
        let trailer = BackupTrailer { damage: damage.iter().map(Into::into).collect() };
        writer.write(&BackupSegment { trailer: Some(trailer), ..BackupSegment::default() })?;
        writer.flush()?;
        Ok(damage)
    }

    /// Returns the paths, relative to the home (ssdrig's state folder), of the configuration files
    /// and the intact traces. Traces that are missing or damaged are added to `damage`.
    fn list_files_to_back_up(&self, damage: &mut Vec<Damage>) -> Result<Vec<String>> {
        let mut files = config::files_to_back_up(self.home());
        damage.extend(self.missing_traces()?);
        for hash in self.library().hashes()? {
            if self.library().file_matches_hash(hash).unwrap_or(false) {
                files.push(format!("traces/{hash}"));
            } else {
                let path = self.library().path(hash);
                damage.push(Damage::new(None, format!("the trace {} is damaged", path.display())));
            }
        }
        Ok(files)
    }

    fn snapshot_lab(&self) -> Result<LabSnapshot> {
        // The leases (grants of drives to runs), the queue and the campaigns' records must agree,
        // so no commit may come between the reads below.
        let _writer_guard = self.records().lock_writer()?;

        let mut open_runs = BTreeMap::new();
        for key in self.keys(Table::OpenRuns) {
            let id = trailing_run_id(&key?);
            open_runs.insert(id, self.snapshot_run(id)?);
        }
        let last_run_id = self.highest_stored_run_id()?;
        let mut records = Vec::new();
        for table in LAB_TABLES {
            for key in self.keys(table) {
                records.push(self.copy_record(key?)?);
            }
        }
        let next_audit_number = last_number(self.keys(Table::Audit))? + 1;
        let audit_end_key = Table::Audit.key(&next_audit_number.to_be_bytes());
        Ok(LabSnapshot { open_runs, records, last_run_id, audit_end_key })
    }

    /// Returns the runs that had ended when `lab` was taken, each with its key in [`Table::Ended`].
    fn list_ended_runs(&self, lab: &LabSnapshot) -> Result<BTreeMap<RunId, Vec<u8>>> {
        let mut ended_runs = BTreeMap::new();
        for key in self.keys(Table::Ended) {
            let key = key?;
            let id = trailing_run_id(&key);
            if id <= lab.last_run_id && !lab.open_runs.contains_key(&id) {
                ended_runs.insert(id, key);
            }
        }
        Ok(ended_runs)
    }

    /// Adds to `damage` the unrepaired damage to runs that the store has on record.
    ///
    /// A run's damage records are normally backed up with the run. A run that is lost altogether
    /// has no segments in the backup, so its damage records are added to `lab.records` instead.
    fn collect_recorded_damage(
        &self,
        lab: &mut LabSnapshot,
        ended_runs: &BTreeMap<RunId, Vec<u8>>,
        damage: &mut Vec<Damage>,
    ) -> Result<()> {
        for recorded in self.all::<v1::Damage>()? {
            let Some(id) = recorded.run.map(RunId) else { continue };
            if !ended_runs.contains_key(&id) && !lab.open_runs.contains_key(&id) {
                for key in self.keys_under(&Table::Damage.run_key(id)) {
                    lab.records.push(self.copy_record(key?)?);
                }
            }
            if !recorded.repaired {
                damage.push(recorded.into());
            }
        }
        Ok(())
    }

    /// Reads a record, and returns the change that recreates it in another store.
    fn copy_record(&self, key: Vec<u8>) -> Result<RecordChange> {
        let value = self.records().get_bytes(&key)?;
        Ok(RecordChange::new(key, value))
    }

    fn snapshot_run(&self, id: RunId) -> Result<RunSnapshot> {
        let bays = self.bays(id)?;
        let mut records = Vec::new();
        let handled_separately = [Table::Events.run_key(id), Table::Bays.run_key(id)];
        for prefix in self.run_key_prefixes(id)? {
            if handled_separately.contains(&prefix) {
                continue;
            }
            for key in self.keys_under(&prefix) {
                records.push(self.copy_record(key?)?);
            }
        }

        // Each bay (a drive's position in a run) has a file of samples, and more samples buffered
        // in memory. A restore puts them all in the file, so the record must count the buffered
        // samples too.
        for bay in &bays {
            let record = BayFileRecord {
                samples: bay.total_samples(),
                event_position: bay.event_position(),
                ..bay.file
            };
            records.push(RecordChange::new(bay_key(id, bay.bay), Some(record.encode_to_vec())));
        }
        Ok(RunSnapshot { records, last_page: self.last_event_page(id)?, bays })
    }

    /// Writes one copy of the index, the lab's own records and the audit log.
    fn write_lab(
        &self,
        writer: &mut BackupWriter<impl FnMut(&[u8]) -> io::Result<()>>,
        lab: &LabSnapshot,
        index: &BackupIndex,
    ) -> Result<()> {
        let audit_keys = self.records().keys(&Table::Audit.start(), &lab.audit_end_key);
        let audit_records = audit_keys.map(|key| self.copy_record(key?));
        let first_segment =
            BackupSegment { index: Some(index.clone()), ..BackupSegment::default() };
        writer
            .write_records(first_segment, lab.records.iter().cloned().map(Ok).chain(audit_records))
    }

    /// Writes a run's samples and then its records. Returns any unrepaired loss of samples.
    fn write_run(
        &self,
        writer: &mut BackupWriter<impl FnMut(&[u8]) -> io::Result<()>>,
        id: RunId,
        snapshot: RunSnapshot,
    ) -> Result<Vec<Damage>> {
        let RunSnapshot { mut records, last_page, bays } = snapshot;
        let mut run_damage = Vec::new();
        for bay in &bays {
            let lost_samples = writer.write_samples(bay)?;
            if let Some(damage) = bay.describe_loss(lost_samples)
                && !damage.is_repaired
            {
                run_damage.push(damage);
            }
        }
        for page_number in 1..=last_page {
            records.push(self.copy_record(event_page_key(id, page_number))?);
        }

        // If the run was pruned meanwhile, its missing data is not damage. The index lists the run
        // already, so the run gets a segment with no records. That tells a restore that the run was
        // pruned, and not lost.
        if self.header(id)?.is_none() {
            records.clear();
            run_damage.clear();
        }
        let first_segment = BackupSegment { run: Some(id.0), ..BackupSegment::default() };
        writer.write_records(first_segment, records.into_iter().map(Ok))?;
        Ok(run_damage)
    }
}

/// Puts segments in checksummed frames, and passes the bytes to `send`, at most [`BATCH_BYTES`] at
/// a time. Call [`flush`](Self::flush) after the last segment. Each frame's checksum starts from
/// the value [`BACKUP_SEED`].
struct BackupWriter<F> {
    send: F,
    /// The offset in the backup of the next frame.
    offset: u64,
    unsent: Vec<u8>,
}

impl<F: FnMut(&[u8]) -> io::Result<()>> BackupWriter<F> {
    fn new(send: F) -> Self {
        let first_line = FirstLine::current_text().into_bytes();
        Self { send, offset: first_line.len() as u64, unsent: first_line }
    }

    fn write(&mut self, segment: &BackupSegment) -> io::Result<()> {
        let frame = frame::encode(BACKUP_SEED, self.offset, &segment.encode_to_vec());
        self.offset += frame.len() as u64;
        self.unsent.extend(frame);
        if self.unsent.len() >= BATCH_BYTES {
            self.flush()?;
        }
        Ok(())
    }

    fn flush(&mut self) -> io::Result<()> {
        for chunk in std::mem::take(&mut self.unsent).chunks(BATCH_BYTES) {
            (self.send)(chunk)?;
        }
        Ok(())
    }

    /// Writes `records` in a numbered sequence of segments. `first_segment` says whether they
    /// belong to a run or to the lab.
    fn write_records(
        &mut self,
        first_segment: BackupSegment,
        records: impl Iterator<Item = Result<RecordChange>>,
    ) -> Result<()> {
        let mut segment = first_segment;
        let mut segment_bytes = 0;
        for record in records {
            if segment_bytes >= BATCH_BYTES {
                self.write(&segment)?;
                let number = segment.number + 1;
                segment = BackupSegment { run: segment.run, number, ..BackupSegment::default() };
                segment_bytes = 0;
            }
            let record = record?;
            segment_bytes += record.encoded_len();
            segment.records.push(record);
        }
        Ok(self.write(&BackupSegment { is_last: true, ..segment })?)
    }

    /// Writes all of a bay's readable samples, and returns the number that could not be read.
    fn write_samples(&mut self, bay: &BayReader) -> Result<u64> {
        let frames = bay.open_samples()?;
        let mut position = BayPosition::default();
        let mut block = SampleBlock::default();
        let mut first_in_block = 0;

        while let Some(samples) = bay.next_block(&frames, &mut position) {
            // A segment's samples are numbered consecutively, so a loss starts a new segment.
            let first_read = position.samples - samples.len() as u64;
            let is_consecutive = first_read == first_in_block + block.samples();
            if !is_consecutive || block.samples() >= SAMPLES_PER_SEGMENT {
                self.write_block(bay.run, first_in_block, std::mem::take(&mut block))?;
                first_in_block = first_read;
            }
            for (row_id, sample) in &samples {
                block.push(*row_id, sample);
            }
        }
        self.write_block(bay.run, first_in_block, block)?;
        Ok(position.lost_samples)
    }

    fn write_block(&mut self, id: RunId, first_sample: u64, block: SampleBlock) -> io::Result<()> {
        self.write(&BackupSegment {
            run: Some(id.0),
            first_sample: Some(first_sample),
            bytes: block.into_bytes(),
            ..BackupSegment::default()
        })
    }

    /// Writes one of the home's files. `name` is its path relative to the home.
    fn write_file(&mut self, name: &str, file: File) -> io::Result<()> {
        for number in 0.. {
            let mut bytes = Vec::new();
            (&file).take(BATCH_BYTES as u64).read_to_end(&mut bytes)?;
            let is_last = bytes.len() < BATCH_BYTES;
            self.write(&BackupSegment {
                file: Some(name.to_owned()),
                number,
                is_last,
                bytes,
                ..BackupSegment::default()
            })?;
            if is_last {
                break;
            }
        }
        Ok(())
    }
}
