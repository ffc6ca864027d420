//! Records of any size in sled, and samples beside it, changed in durable, atomic groups.
//!
//! sled 0.34 keeps a large value in a file of its own, and never syncs it. So a record is cut into
//! pieces: the key of each ends in its number, and its value starts with whether it is the last.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::ops::Bound;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, RwLock, Weak};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use prost::Message;
use ssdrig_model::ids::RunId;
use ssdrig_model::text::Complaint;
use ssdrig_proto::frames;

use super::journal::{Change, Changes, Journal};
use super::samples::Samples;
use super::{Result, StoreError};

const PIECE_BYTES: usize = 4000;
const CACHE_BYTES: u64 = 64 << 20;

/// The journal is emptied once it has this much, or is this old.
const JOURNAL_BYTES: u64 = 32 << 20;
const JOURNAL_AGE: Duration = Duration::from_secs(60);

/// sled's own lock can outlive its last user by a moment.
const LOCK_PATIENCE: Duration = Duration::from_secs(5);

/// Gets each frame that is committed, for as long as it lives, or until it has [`MAX_TAPPED_BYTES`].
pub(super) type Tap = Mutex<Vec<u8>>;

const MAX_TAPPED_BYTES: usize = 512 << 20;

#[derive(Debug)]
pub(super) struct Records {
    contents: Arc<Contents>,
    writer: Mutex<Writer>,
}

#[derive(Debug)]
struct Contents {
    db: sled::Db,
    file: File,
    samples: Samples,
    /// Written while changes are applied, and so keeps readers from half of one. It has the runs whose
    /// samples are not yet synced.
    unsynced: RwLock<BTreeSet<RunId>>,
}

#[derive(Debug)]
struct Writer {
    journal: Journal,
    taps: Vec<Weak<Tap>>,
    checkpoint: Option<JoinHandle<()>>,
    checkpointed: Instant,
}

fn piece_key(key: &[u8], number: usize) -> Vec<u8> {
    [key, &(number as u32).to_be_bytes()].concat()
}

impl Records {
    pub fn open(folder: &Path) -> Result<Self> {
        let (sled, samples) = (folder.join("sled"), folder.join("samples"));
        let config = sled::Config::new().path(&sled).cache_capacity(CACHE_BYTES);
        let deadline = Instant::now() + LOCK_PATIENCE;
        let db = loop {
            match config.open() {
                Err(error)
                    if error.to_string().contains("acquire lock") && Instant::now() < deadline =>
                {
                    std::thread::sleep(Duration::from_millis(10))
                }
                opened => break opened?,
            }
        };
        fs::create_dir_all(&samples)?;
        let contents = Contents {
            db,
            file: File::open(sled.join("db"))?,
            samples: Samples(samples),
            unsynced: RwLock::default(),
        };
        let journal = Journal::open(folder.join("journal"), |changes| contents.apply(changes))?;
        for path in [&sled.join("conf"), &sled, folder] {
            File::open(path)?.sync_all()?;
        }
        let writer =
            Writer { journal, taps: Vec::new(), checkpoint: None, checkpointed: Instant::now() };
        Ok(Self { contents: Arc::new(contents), writer: Mutex::new(writer) })
    }

    pub fn samples(&self) -> &Samples {
        &self.contents.samples
    }

    /// It is never within a sample.
    pub fn samples_length(&self, id: RunId) -> Result<u64> {
        let _whole = self.contents.unsynced.read();
        Ok(self.samples().length(id)?)
    }

    fn writer(&self) -> MutexGuard<'_, Writer> {
        self.writer.lock().expect("nothing panics with it")
    }

    /// Returns once all of `changes` would survive a power cut.
    pub fn commit(&self, changes: &Changes) -> Result<()> {
        if changes.all.is_empty() {
            return Ok(());
        }
        let (mut writer, mut frame) = (self.writer(), Vec::new());
        frames::push(&mut frame, changes);
        writer.journal.append(&frame)?;
        self.contents.apply(changes)?;
        writer.taps.retain(|tap| {
            tap.upgrade().is_some_and(|tap| {
                let mut frames = tap.lock().expect("nothing panics with it");
                frames.extend(&frame);
                frames.len() < MAX_TAPPED_BYTES
            })
        });
        let is_due =
            writer.journal.bytes >= JOURNAL_BYTES || writer.checkpointed.elapsed() >= JOURNAL_AGE;
        if is_due && writer.checkpoint.as_ref().is_none_or(JoinHandle::is_finished) {
            writer.checkpoint = Some(std::thread::spawn(self.checkpoint(&mut writer)));
        }
        Ok(())
    }

    /// What it returns makes all that has been applied durable where it belongs, and drops its journal.
    fn checkpoint(&self, writer: &mut Writer) -> impl FnOnce() + use<> {
        let contents = Arc::clone(&self.contents);
        let drop_journal = writer.journal.rotate();
        writer.checkpointed = Instant::now();
        move || {
            if let Err(error) = contents.sync().and_then(|()| Ok(drop_journal()?)) {
                tracing::error!(%error, "the store keeps its journal, because it could not be synced");
            }
        }
    }

    pub fn tap(&self) -> Arc<Tap> {
        let tap = Arc::default();
        self.writer().taps.push(Arc::downgrade(&tap));
        tap
    }

    /// The frames that `tap` has got, up to and with any that is being applied.
    pub fn drain(&self, tap: Arc<Tap>) -> Result<Vec<u8>> {
        let _between_commits = self.writer();
        let frames = std::mem::take(&mut *tap.lock().expect("nothing panics with it"));
        let outrun = || {
            Complaint::new("the lab wrote too much while the backup was being read")
                .help("take it on a faster link, or in a quieter hour")
                .into()
        };
        (frames.len() < MAX_TAPPED_BYTES).then_some(frames).ok_or_else(outrun)
    }

    pub fn get<M: Message + Default>(&self, key: &[u8]) -> Result<Option<M>> {
        Ok(self.get_bytes(key)?.map(|bytes| M::decode(&bytes[..])).transpose()?)
    }

    pub fn get_bytes(&self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        let _whole = self.contents.unsynced.read();
        let mut bytes = Vec::new();
        let mut number = 0;
        loop {
            let piece = self.contents.db.get(piece_key(key, number))?;
            match piece.as_deref() {
                None if number == 0 => return Ok(None),
                Some([0, piece @ ..]) => bytes.extend(piece),
                Some([1, piece @ ..]) => return Ok(Some([&bytes, piece].concat())),
                _ => return Err(StoreError::Damaged("a record lacks a piece".into())),
            }
            number += 1;
        }
    }

    /// The keys of the records from `start` to before `end`.
    pub fn keys(
        &self,
        start: &[u8],
        end: &[u8],
    ) -> impl DoubleEndedIterator<Item = Result<Vec<u8>>> + use<> {
        let pieces = self
            .contents
            .db
            .range::<&[u8], _>((Bound::Included(start), Bound::Excluded(end)))
            .keys();
        let first_piece = |key: sled::IVec| key.strip_suffix(&[0; 4]).map(<[u8]>::to_vec);
        pieces.filter_map(move |key| key.map(first_piece).map_err(Into::into).transpose())
    }
}

impl Drop for Records {
    fn drop(&mut self) {
        let mut writer = self.writer();
        writer.checkpoint.take().map(JoinHandle::join);
        if !writer.journal.is_empty() {
            self.checkpoint(&mut writer)();
        }
    }
}

impl Contents {
    fn apply(&self, changes: &Changes) -> Result<()> {
        let mut unsynced = self.unsynced.write().expect("nothing panics with it");
        for Change { key, samples_of, offset, bytes } in &changes.all {
            unsynced.extend(samples_of.map(RunId));
            match (samples_of.map(RunId), bytes) {
                (Some(id), Some(bytes)) => self.samples.write(id, *offset, bytes)?,
                (Some(id), None) => self.samples.remove(id)?,
                (None, bytes) => self.set(key, bytes.as_deref())?,
            }
        }
        Ok(())
    }

    fn set(&self, key: &[u8], bytes: Option<&[u8]>) -> Result<()> {
        let count = bytes.map_or(0, |it| it.len().div_ceil(PIECE_BYTES).max(1));
        let mut had_more = true;
        for (number, bytes) in (0..count).zip(std::iter::repeat(bytes.unwrap_or_default())) {
            let piece = &bytes[number * PIECE_BYTES..bytes.len().min((number + 1) * PIECE_BYTES)];
            let old = self.db.insert(
                piece_key(key, number),
                [&[u8::from(number + 1 == count)], piece].concat(),
            )?;
            had_more = old.is_some_and(|it| it[0] == 0);
        }
        for number in count.. {
            if !had_more || self.db.remove(piece_key(key, number))?.is_none() {
                break;
            }
        }
        Ok(())
    }

    /// sled's `flush` alone does not survive a power cut: it calls `sync_file_range`.
    fn sync(&self) -> Result<()> {
        let unsynced = || self.unsynced.write().expect("nothing panics with it");
        let runs = std::mem::take(&mut *unsynced());
        self.samples.sync(&runs).inspect_err(|_| unsynced().extend(&runs))?;
        self.db.flush()?;
        Ok(self.file.sync_data()?)
    }
}
