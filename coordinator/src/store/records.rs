//! Records of any size on top of sled, written in durable, atomic groups.
//!
//! sled 0.34 keeps a large value in a file of its own, and never syncs it. So a record is cut into
//! pieces: the key of each ends in its number, and its value starts with whether it is the last.

use std::fs::File;
use std::ops::Bound;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use prost::Message;
use prost::bytes::Buf;

use super::StoreError;

const PIECE_BYTES: usize = 4000;
const CACHE_BYTES: u64 = 64 << 20;

/// sled's own lock can outlive its last user by a moment.
const LOCK_PATIENCE: Duration = Duration::from_secs(5);

#[derive(Debug, Clone)]
pub(super) struct Records {
    db: sled::Db,
    file: Arc<File>,
}

#[derive(Debug, Default)]
pub(super) struct Batch(sled::Batch);

impl Batch {
    pub fn put(&mut self, key: &[u8], message: &impl Message) {
        let bytes = message.encode_to_vec();
        let last = bytes.len().saturating_sub(1) / PIECE_BYTES;
        for number in 0..=last {
            let piece = &bytes[number * PIECE_BYTES..bytes.len().min((number + 1) * PIECE_BYTES)];
            self.0.insert(piece_key(key, number), [&[u8::from(number == last)], piece].concat());
        }
    }

    /// Removes a record of one piece.
    pub fn remove(&mut self, key: &[u8]) {
        self.0.remove(piece_key(key, 0));
    }
}

fn piece_key(key: &[u8], number: usize) -> Vec<u8> {
    [key, &(number as u32).to_be_bytes()].concat()
}

impl Records {
    pub fn open(folder: &Path) -> Result<Self, StoreError> {
        let config = sled::Config::new().path(folder).cache_capacity(CACHE_BYTES);
        let deadline = Instant::now() + LOCK_PATIENCE;
        let db = loop {
            match config.open() {
                Err(error)
                    if error.to_string().contains("acquire lock") && Instant::now() < deadline =>
                {
                    std::thread::sleep(Duration::from_millis(10));
                }
                opened => break opened?,
            }
        };
        for path in [&folder.join("conf"), folder] {
            File::open(path)?.sync_all()?;
        }
        Ok(Self { db, file: Arc::new(File::open(folder.join("db"))?) })
    }

    /// Returns once all of `batch` would survive a power cut. sled's `flush` alone does not: it
    /// calls `sync_file_range`.
    pub fn commit(&self, batch: Batch) -> Result<(), StoreError> {
        self.db.apply_batch(batch.0)?;
        self.db.flush()?;
        Ok(self.file.sync_data()?)
    }

    /// A number above all that it has given before, even before a crash.
    pub fn next_number(&self) -> Result<u64, StoreError> {
        Ok(self.db.generate_id()?)
    }

    pub fn get<M: Message + Default>(&self, key: &[u8]) -> Result<Option<M>, StoreError> {
        let mut bytes: Vec<u8> = Vec::new();
        let mut number = 0;
        loop {
            match self.db.get(piece_key(key, number))?.as_deref() {
                None if number == 0 => return Ok(None),
                Some([0, piece @ ..]) => bytes.extend(piece),
                Some([1, piece @ ..]) => return Ok(Some(M::decode(bytes[..].chain(piece))?)),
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
    ) -> impl DoubleEndedIterator<Item = Result<Vec<u8>, StoreError>> + use<> {
        let pieces =
            self.db.range::<&[u8], _>((Bound::Included(start), Bound::Excluded(end))).keys();
        let first_piece = |key: sled::IVec| key.strip_suffix(&[0; 4]).map(<[u8]>::to_vec);
        pieces.filter_map(move |key| key.map(first_piece).map_err(Into::into).transpose())
    }
}
