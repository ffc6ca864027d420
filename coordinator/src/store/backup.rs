//! Backups, taken while the store is in use, and restoring one.
//!
//! A backup is the line `ssdrig backup FORMAT`, and then frames of changes. The first set every record and
//! sample, as a walk through the store found them. The next are those that were committed during that walk,
//! and make it consistent. The last has the SHA-256 of all before it, as the one change with no key.

use std::fs::{self, File};
use std::io::{self, BufRead, Read};
use std::path::Path;

use prost::Message;
use sha2::{Digest, Sha256};
use ssdrig_model::ids::RunId;
use ssdrig_model::text::Complaint;
use ssdrig_proto::frames;
use ssdrig_proto::transport::PAGE_BYTES;

use super::journal::{Change, Changes};
use super::layout::{FORMAT, Table, number};
use super::{Result, Store, StoreError, last_number, missing};
use crate::RunIds;

const MAGIC: &str = "ssdrig backup ";

/// People know the numbers of the runs that came after a backup, so a restore skips at least this many.
const SKIPPED_RUNS: u64 = 1000;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Restored {
    pub runs: u64,
    pub open_runs: u64,
}

struct Writer<F> {
    send: F,
    hash: Sha256,
    changes: Changes,
    bytes: usize,
}

impl<F: FnMut(&[u8]) -> io::Result<()>> Writer<F> {
    fn add(&mut self, change: Change) -> io::Result<()> {
        self.bytes += change.encoded_len();
        self.changes.all.push(change);
        if self.bytes >= PAGE_BYTES { self.flush() } else { Ok(()) }
    }

    fn flush(&mut self) -> io::Result<()> {
        let mut frame = Vec::new();
        if std::mem::take(&mut self.bytes) > 0 {
            frames::push(&mut frame, &std::mem::take(&mut self.changes));
        }
        self.write(&frame)
    }

    fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.hash.update(bytes);
        bytes.chunks(PAGE_BYTES).try_for_each(&mut self.send)
    }
}

impl Store {
    /// Hands `send` the bytes of a backup of the store, as it is when this returns.
    pub fn back_up(&self, send: impl FnMut(&[u8]) -> io::Result<()>) -> Result<()> {
        let tap = self.records.tap();
        let mut writer =
            Writer { send, hash: Sha256::new(), changes: Changes::default(), bytes: 0 };
        writer.write(format!("{MAGIC}{FORMAT}\n").as_bytes())?;
        for key in self.records.keys(&[0], &[0xff]) {
            let key = key?;
            writer.add(Change {
                bytes: self.records.get_bytes(&key)?,
                key,
                ..Change::default()
            })?;
        }
        for key in self.keys(Table::Headers) {
            let (id, mut offset) = (RunId(number(&key?)), 0);
            while let bytes = self.records.samples().read(id, offset, PAGE_BYTES)?
                && !bytes.is_empty()
            {
                let length = bytes.len() as u64;
                writer.add(Change {
                    samples_of: Some(id.0),
                    offset,
                    bytes: Some(bytes),
                    key: Vec::new(),
                })?;
                offset += length;
            }
        }
        writer.flush()?;
        writer.write(&self.records.drain(tap)?)?;
        writer.add(Change {
            bytes: Some(writer.hash.clone().finalize().to_vec()),
            ..Change::default()
        })?;
        Ok(writer.flush()?)
    }

    fn fill_from(&self, mut backup: impl BufRead) -> Result<()> {
        let (mut line, mut hash) = (Vec::new(), Sha256::new());
        backup.by_ref().take(64).read_until(b'\n', &mut line)?;
        match String::from_utf8_lossy(&line).strip_prefix(MAGIC).map(str::trim) {
            Some(format) if format == FORMAT.to_string() => hash.update(&line),
            Some(format) => {
                return Err(Complaint::new(format!(
                    "the backup has format {format}, and this ssdrig reads {FORMAT}"
                ))
                .help("upgrade it")
                .into());
            }
            None => return Err(Complaint::new("this is not a backup of ssdrig's").into()),
        }
        while let Some(payload) = frames::read(&mut backup)? {
            let changes = Changes::decode(&payload[..])?;
            if let [Change { key, samples_of: None, bytes: Some(digest), .. }] = &changes.all[..]
                && key.is_empty()
            {
                if digest[..] == hash.finalize()[..] {
                    return Ok(());
                }
                break;
            }
            let mut frame = Vec::new();
            frames::push(&mut frame, &changes);
            hash.update(frame);
            self.records.commit(&changes)?;
        }
        Err(Complaint::new("the backup is damaged, or cut short").into())
    }

    /// Reads every run and every sample.
    fn check(&self) -> Result<Restored> {
        let mut restored = Restored { runs: 0, open_runs: self.fleet()?.open_runs().len() as u64 };
        for key in self.keys(Table::Summaries) {
            let id = RunId(number(&key?));
            let run = self.fold(id, true, |run, entry| run.track(&entry))?.ok_or_else(missing)?;
            if run.outcome().is_some() != self.has_ended(id)? {
                return Err(StoreError::Damaged(format!("run {id} lacks some of its events")));
            }
            restored.runs += 1;
        }
        Ok(restored)
    }
}

pub fn is_backup(mut file: File) -> bool {
    let mut start = [0; MAGIC.len()];
    file.read_exact(&mut start).is_ok() && start == MAGIC.as_bytes()
}

/// Makes a store from a `backup` and checks it. If it is to `keep` that, `home` must have none with anything in it.
pub fn restore(backup: impl BufRead, home: &Path, keep: bool) -> Result<Restored> {
    let in_use = || {
        Complaint::new("this home's store is in use")
            .help("stop its coordinator, or restore into another SSDRIG_HOME")
    };
    let old = keep
        .then(|| Store::try_open(home)?.ok_or_else(|| StoreError::from(in_use())))
        .transpose()?;
    if old.as_ref().is_some_and(|it| !it.is_empty()) {
        return Err(Complaint::new("this home has a store already")
            .help("move its folder `store` away, or restore into another SSDRIG_HOME")
            .into());
    }
    let draft = tempfile::Builder::new().prefix("restoring").tempdir_in(home)?;
    let store = Store::try_open(draft.path())?.ok_or_else(in_use)?;
    let restored = store.fill_from(backup).and_then(|()| store.check())?;
    store.change(|batch| batch.audit(&store, "local", "restored a backup".to_owned()))?;
    let last = last_number(store.keys(Table::Summaries))?;
    drop(store);
    if keep {
        RunIds::in_home(home)
            .next(RunId((last + SKIPPED_RUNS).next_multiple_of(SKIPPED_RUNS) - 1))?;
        fs::rename(home.join("store"), draft.path().join("empty"))?;
        fs::rename(draft.path().join("store"), home.join("store"))?;
        File::open(home)?.sync_all()?;
    }
    Ok(restored)
}
