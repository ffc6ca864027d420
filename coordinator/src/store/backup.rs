//! A backup of the whole lab, taken while the store is in use.
//!
//! It is the line `ssdrig backup FORMAT`, and then [frames](super::frame) that each have a [`Piece`]. Each
//! run and each file has pieces of its own, so damage to one costs only that one. The lab's own records,
//! which list all the others, are there twice: at the start and at the end.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::time::SystemTime;

use prost::Message;
use ssdrig_model::damage::Damage;
use ssdrig_model::ids::RunId;
use ssdrig_proto::transport::PAGE_BYTES;
use ssdrig_proto::{unix_ns, v1};

use super::block::Block;
use super::contents::Change;
use super::layout::{BayFile, FORMAT, Table, bay_key, number};
use super::{BayReader, Result, Store, frame};
use crate::config;

pub(super) const MAGIC: &str = "ssdrig backup ";

/// The seed of a backup's frames.
pub(super) const SEED: u32 = FORMAT;

/// A piece has about this many samples, which is also the most that a flipped bit costs.
const SAMPLES_PER_PIECE: u64 = 1024;

/// It is of a run if it has one, of a file if it has one, and otherwise of the lab.
#[derive(Message)]
pub(super) struct Piece {
    #[prost(uint64, optional, tag = "1")]
    pub run: Option<u64>,
    /// By its path from the home.
    #[prost(string, optional, tag = "2")]
    pub file: Option<String>,
    /// Pieces of records, and those of a file, count from 0. A run's samples come before its records.
    #[prost(uint64, tag = "3")]
    pub number: u64,
    #[prost(bool, tag = "4")]
    pub is_last: bool,
    /// A run that was pruned during the backup has none.
    #[prost(message, repeated, tag = "5")]
    pub records: Vec<Change>,
    /// Of a file, or else a block of samples from `first_sample` on.
    #[prost(bytes, tag = "6")]
    pub bytes: Vec<u8>,
    #[prost(uint64, optional, tag = "7")]
    pub first_sample: Option<u64>,
    /// In the lab's first piece.
    #[prost(message, optional, tag = "8")]
    pub index: Option<Index>,
    /// In the backup's very last piece.
    #[prost(message, optional, tag = "9")]
    pub end: Option<End>,
}

#[derive(Clone, Message)]
pub(super) struct Index {
    #[prost(uint64, tag = "1")]
    pub taken_unix_ns: u64,
    #[prost(uint64, repeated, tag = "2")]
    pub runs: Vec<u64>,
    #[prost(string, repeated, tag = "3")]
    pub files: Vec<String>,
}

#[derive(Message)]
pub(super) struct End {
    /// What the backup lacks because the store did, and no repair had dealt with.
    #[prost(message, repeated, tag = "1")]
    pub damage: Vec<v1::Damage>,
}

/// All of a run that can change, as it was at one moment.
struct RunSnapshot {
    records: Vec<Change>,
    last_page: u64,
    bays: Vec<BayReader>,
}

struct Writer<F> {
    send: F,
    offset: u64,
    unsent: Vec<u8>,
}

impl<F: FnMut(&[u8]) -> io::Result<()>> Writer<F> {
    fn add(&mut self, piece: &Piece) -> io::Result<()> {
        let frame = frame::encode(SEED, self.offset, &piece.encode_to_vec());
        self.offset += frame.len() as u64;
        self.unsent.extend(frame);
        if self.unsent.len() >= PAGE_BYTES { self.flush() } else { Ok(()) }
    }

    fn flush(&mut self) -> io::Result<()> {
        std::mem::take(&mut self.unsent).chunks(PAGE_BYTES).try_for_each(&mut self.send)
    }

    /// `first` says whose they are.
    fn add_records(
        &mut self,
        first: Piece,
        records: impl Iterator<Item = Result<Change>>,
    ) -> Result<()> {
        let (mut piece, mut bytes) = (first, 0);
        for record in records {
            if bytes >= PAGE_BYTES {
                self.add(&piece)?;
                (piece, bytes) =
                    (Piece { run: piece.run, number: piece.number + 1, ..Piece::default() }, 0);
            }
            let record = record?;
            bytes += record.encoded_len();
            piece.records.push(record);
        }
        Ok(self.add(&Piece { is_last: true, ..piece })?)
    }
}

impl Store {
    /// Hands `send` the bytes of a backup of the lab as it is now. Returns the damage that it names.
    pub fn back_up(&self, send: impl FnMut(&[u8]) -> io::Result<()>) -> Result<Vec<Damage>> {
        let mut files = config::files_to_back_up(&self.0.home);
        let mut damage = self.missing_traces()?;
        for hash in self.0.library.hashes()? {
            if self.0.library.is_sound(hash).unwrap_or(false) {
                files.push(format!("traces/{hash}"));
            } else {
                let path = self.0.library.path(hash);
                damage.push(Damage::new(None, format!("the trace {} is damaged", path.display())));
            }
        }

        // The leases, the queue and the nights must agree, so all of those are read between two commits.
        let between_commits = self.0.records.writer()?;
        let mut open = BTreeMap::new();
        for key in self.keys(Table::Open) {
            let id = RunId(number(&key?));
            open.insert(id, self.snapshot(id)?);
        }
        let (mut lab, last_id) = (Vec::new(), self.last_id()?);
        for table in [
            Table::Identity,
            Table::Tokens,
            Table::Hosts,
            Table::Baselines,
            Table::Campaigns,
            Table::Nights,
            Table::Unsettled,
            Table::Restorations,
            Table::LastUsedId,
            Table::Losses,
        ] {
            lab.extend(self.read_records(self.keys(table)).collect::<Result<Vec<_>>>()?);
        }
        let audit_end =
            Table::Audit.key(&(super::last_number(self.keys(Table::Audit))? + 1).to_be_bytes());
        drop(between_commits);

        let mut ended = BTreeMap::new();
        for key in self.keys(Table::Ended) {
            let key = key?;
            if RunId(number(&key)) <= last_id && !open.contains_key(&RunId(number(&key))) {
                ended.insert(RunId(number(&key)), key);
            }
        }
        for recorded in self.all::<v1::Damage>()? {
            let Some(id) = recorded.run.map(RunId) else { continue };
            if !ended.contains_key(&id) && !open.contains_key(&id) {
                let keys = self.keys_under(&Table::Damage.run(id));
                lab.extend(self.read_records(keys).collect::<Result<Vec<_>>>()?);
            }
            if !recorded.repaired {
                damage.push(recorded.into());
            }
        }
        let runs = Vec::from_iter(ended.keys().chain(open.keys()).map(|id| id.0));
        let index = Index { taken_unix_ns: unix_ns(SystemTime::now()), runs, files };

        let line = format!("{MAGIC}{FORMAT}\n").into_bytes();
        let mut writer = Writer { send, offset: line.len() as u64, unsent: line };
        let add_lab = |writer: &mut Writer<_>| {
            let audit = self.read_records(self.0.records.keys(&Table::Audit.key(&[]), &audit_end));
            let first = Piece { index: Some(index.clone()), ..Piece::default() };
            writer.add_records(first, lab.iter().cloned().map(Ok).chain(audit))
        };
        add_lab(&mut writer)?;
        writer.flush()?;
        for (id, key) in ended {
            let mut snapshot = {
                let _upkeep = self.0.upkeep()?;
                self.snapshot(id)?
            };
            snapshot.records.push(Change { key, bytes: Some(Vec::new()), is_prefix: false });
            damage.extend(self.add_run(&mut writer, id, snapshot)?);
        }
        for (id, snapshot) in open {
            damage.extend(self.add_run(&mut writer, id, snapshot)?);
        }
        for name in &index.files {
            add_file(&mut writer, name, File::open(self.0.home.join(name))?)?;
        }
        add_lab(&mut writer)?;
        let end = End { damage: damage.iter().map(Into::into).collect() };
        writer.add(&Piece { end: Some(end), ..Piece::default() })?;
        writer.flush()?;
        Ok(damage)
    }

    fn read_records(
        &self,
        keys: impl Iterator<Item = Result<Vec<u8>>>,
    ) -> impl Iterator<Item = Result<Change>> {
        keys.map(|key| {
            let key = key?;
            Ok(Change { bytes: self.0.records.get_bytes(&key)?, key, is_prefix: false })
        })
    }

    fn snapshot(&self, id: RunId) -> Result<RunSnapshot> {
        let (mut records, bays) = (Vec::new(), self.bays(id)?);
        let read_apart = [Table::Events.run(id), Table::Bays.run(id)];
        for prefix in self.prefixes_of(id)?.into_iter().filter(|it| !read_apart.contains(it)) {
            records
                .extend(self.read_records(self.keys_under(&prefix)).collect::<Result<Vec<_>>>()?);
        }
        for BayReader { bay, file, unfiled, .. } in &bays {
            let whole = BayFile {
                samples: file.samples + unfiled.samples,
                place: file.place.max(unfiled.place),
                ..*file
            };
            records.push(Change {
                key: bay_key(id, *bay),
                bytes: Some(whole.encode_to_vec()),
                is_prefix: false,
            });
        }
        Ok(RunSnapshot { records, last_page: self.last_page(id)?, bays })
    }

    fn add_run(
        &self,
        writer: &mut Writer<impl FnMut(&[u8]) -> io::Result<()>>,
        id: RunId,
        RunSnapshot { mut records, last_page, bays }: RunSnapshot,
    ) -> Result<Vec<Damage>> {
        let of_run = || Piece { run: Some(id.0), ..Piece::default() };
        let mut damage = Vec::new();
        for bay in &bays {
            let (frames, mut place) = (bay.frames()?, Default::default());
            let (mut block, mut first) = (Block::default(), 0);
            loop {
                let samples = bay.next_block(&frames, &mut place);
                let next = place.samples - samples.as_ref().map_or(0, Vec::len) as u64;
                let follows = next == first + block.samples();
                if samples.is_none() || !follows || block.samples() >= SAMPLES_PER_PIECE {
                    let bytes = std::mem::take(&mut block).into_bytes();
                    writer.add(&Piece { bytes, first_sample: Some(first), ..of_run() })?;
                    first = next;
                }
                let Some(samples) = samples else { break };
                samples.iter().for_each(|(cell, sample)| block.push(*cell, sample));
            }
            damage.extend(bay.damage(place.lost).filter(|it| !it.is_repaired));
        }
        let pages = (1..=last_page).map(|page| Ok(Table::Events.page(id, page)));
        records.extend(self.read_records(pages).collect::<Result<Vec<_>>>()?);
        if self.header(id)?.is_none() {
            (records, damage) = (Vec::new(), Vec::new());
        }
        writer.add_records(of_run(), records.into_iter().map(Ok))?;
        Ok(damage)
    }
}

fn add_file(
    writer: &mut Writer<impl FnMut(&[u8]) -> io::Result<()>>,
    name: &str,
    file: File,
) -> io::Result<()> {
    for number in 0.. {
        let mut bytes = Vec::new();
        let is_last = (&file).take(PAGE_BYTES as u64).read_to_end(&mut bytes)? < PAGE_BYTES;
        writer.add(&Piece {
            file: Some(name.to_owned()),
            number,
            is_last,
            bytes,
            ..Piece::default()
        })?;
        if is_last {
            break;
        }
    }
    Ok(())
}
