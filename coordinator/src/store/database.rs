//! The records in sled, and the seal by which sled is trusted.
//!
//! sled takes a bad checksum for the end of its data, and goes on without a word. So it is opened only
//! if its files are just as they were sealed when it was last closed. Otherwise it is rebuilt from the log.
//!
//! sled keeps a large value in a file of its own, and rewrites its neighbours with it. So a record is cut
//! into pieces: the key of each ends in its number, and its value starts with whether it is the last.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::ops::Bound;
use std::path::Path;
use std::time::{Duration, Instant};

use prost::Message;

use super::folder::{StoreFolder, files_in, sync_path, try_lock};
use super::frame::{self, Frames};
use super::{Result, StoreError};

const PIECE_BYTES: usize = 4000;

/// sled counts a page by its size on disk, and uses several times this.
const CACHE_BYTES: u64 = 16 << 20;

/// sled's threads can outlive its last user by a moment.
const CLOSING_LIMIT: Duration = Duration::from_secs(2);

#[derive(Debug)]
pub(super) struct Database {
    sled: sled::Db,
    pub sum: Sum,
}

/// The size and the checksum of all the pieces, whatever their order.
#[derive(Clone, Copy, PartialEq, Message)]
pub(super) struct Sum {
    #[prost(uint64, tag = "1")]
    pub bytes: u64,
    #[prost(uint64, tag = "2")]
    checksum: u64,
}

/// What sled held when it was closed.
#[derive(Message)]
pub(super) struct Seal {
    /// The log that it agrees with.
    #[prost(uint32, tag = "1")]
    pub generation: u32,
    #[prost(uint64, tag = "2")]
    pub log_bytes: u64,
    #[prost(message, required, tag = "3")]
    sum: Sum,
    #[prost(uint32, tag = "4")]
    files_checksum: u32,
    /// Its files may have been damaged before they were sealed, so all of it is to be read and summed.
    #[prost(bool, tag = "5")]
    was_open_for_long: bool,
}

impl Sum {
    fn of(key: &[u8], piece: &[u8]) -> Self {
        let mut hasher = crc32fast::Hasher::new();
        hasher.update(key);
        hasher.update(piece);
        Self { bytes: (key.len() + piece.len()) as u64, checksum: hasher.finalize().into() }
    }

    fn add(&mut self, other: Self) {
        self.bytes += other.bytes;
        self.checksum = self.checksum.wrapping_add(other.checksum);
    }

    fn take_away(&mut self, other: Self) {
        self.bytes = self.bytes.saturating_sub(other.bytes);
        self.checksum = self.checksum.wrapping_sub(other.checksum);
    }
}

impl Seal {
    pub fn read(store: &StoreFolder) -> io::Result<Option<Self>> {
        let payload = Frames::open(&store.seal(), 0)?.read(0);
        Ok(payload.and_then(|payload| Self::decode(&payload[..]).ok()))
    }

    /// Whether sled's files are as they were sealed.
    pub fn matches(&self, store: &StoreFolder) -> bool {
        files_checksum(&store.sled()).is_ok_and(|found| found == self.files_checksum)
    }
}

fn piece_key(key: &[u8], number: usize) -> Vec<u8> {
    [key, &(number as u32).to_be_bytes()].concat()
}

fn files_checksum(folder: &Path) -> io::Result<u32> {
    let mut hasher = crc32fast::Hasher::new();
    for path in files_in(folder)? {
        hasher.update(path.file_name().unwrap_or_default().as_encoded_bytes());
        let mut file = BufReader::with_capacity(1 << 18, File::open(path)?);
        while let bytes @ [_, ..] = file.fill_buf()? {
            let length = bytes.len();
            hasher.update(bytes);
            file.consume(length);
        }
    }
    Ok(hasher.finalize())
}

impl Database {
    /// Opens whatever is in `folder`, unchecked.
    pub fn open(folder: &Path) -> Result<Self> {
        Self::with(sled::Config::new().path(folder))
    }

    /// An empty one in shared memory, for a disk that is full.
    pub fn in_memory() -> Result<Self> {
        Self::with(sled::Config::new().temporary(true))
    }

    fn with(config: sled::Config) -> Result<Self> {
        let open = || config.cache_capacity(CACHE_BYTES).open();
        let sled = std::panic::catch_unwind(std::panic::AssertUnwindSafe(open))
            .map_err(|_| StoreError::Damaged("sled cannot read its files".into()))??;
        Ok(Self { sled, sum: Sum::default() })
    }

    /// `None` unless it has just what it was sealed with.
    pub fn open_sealed(store: &StoreFolder, seal: &Seal) -> Option<Self> {
        if !seal.matches(store) {
            return None;
        }
        // Merely opening sled changes its files, and after a crash that must not pass for damage.
        fs::remove_file(store.seal()).and_then(|()| sync_path(&store.0)).ok()?;
        let database = Self { sum: seal.sum, ..Self::open(&store.sled()).ok()? };
        if seal.was_open_for_long && database.read_all()().ok()? != seal.sum {
            return None;
        }
        Some(database)
    }

    /// Closes it, and vouches that it agrees with the first `log_bytes` of this `generation` of the log.
    pub fn seal(
        self,
        store: &StoreFolder,
        generation: u32,
        log_bytes: u64,
        was_open_for_long: bool,
    ) -> Result<()> {
        let Self { sled, sum } = self;
        sled.flush()?;
        drop(sled);
        // sled gives up the lock on its file once it can write no more.
        let (file, began) = (File::open(store.sled().join("db"))?, Instant::now());
        while !try_lock(&file)? {
            if began.elapsed() > CLOSING_LIMIT {
                return Err(io::Error::other("sled is still in use").into());
            }
            std::thread::sleep(Duration::from_millis(1));
        }
        // sled's own flush does not survive a power cut, which would then pass for damage.
        for path in files_in(&store.sled())?.into_iter().chain([store.sled()]) {
            sync_path(&path)?;
        }
        let files_checksum = files_checksum(&store.sled())?;
        let seal = Seal { generation, log_bytes, sum, files_checksum, was_open_for_long };
        Ok(fs::write(store.seal(), frame::encode(0, 0, &seal.encode_to_vec()))?)
    }

    pub fn flush(&self) -> Result<()> {
        Ok(self.sled.flush().map(drop)?)
    }

    /// The work of reading and summing all of it. Commits may go on meanwhile.
    pub fn read_all(&self) -> impl FnOnce() -> Result<Sum> + use<> {
        let sled = self.sled.clone();
        move || {
            let mut sum = Sum::default();
            for key in sled.iter().keys() {
                // sled evicts only after so many look-ups, so a bare scan would fill its cache 30 times over.
                let key = key?;
                sum.add(sled.get(&key)?.map(|piece| Sum::of(&key, &piece)).unwrap_or_default());
            }
            Ok(sum)
        }
    }

    pub fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        let mut bytes = Vec::new();
        for number in 0.. {
            match self.sled.get(piece_key(key, number))?.as_deref() {
                None if number == 0 => return Ok(None),
                Some([is_last, piece @ ..]) => {
                    bytes.extend(piece);
                    if *is_last == 1 {
                        break;
                    }
                }
                _ => return Err(StoreError::Damaged("a record lacks a piece".into())),
            }
        }
        Ok(Some(bytes))
    }

    /// The keys of the records from `start` to before `end`.
    pub fn keys(
        &self,
        start: &[u8],
        end: &[u8],
    ) -> impl DoubleEndedIterator<Item = Result<Vec<u8>>> + use<> {
        let pieces =
            self.sled.range::<&[u8], _>((Bound::Included(start), Bound::Excluded(end))).keys();
        let first_piece = |key: sled::IVec| key.strip_suffix(&[0; 4]).map(<[u8]>::to_vec);
        pieces.filter_map(move |key| key.map(first_piece).map_err(Into::into).transpose())
    }

    /// With no `bytes`, it removes the record.
    pub fn set(&mut self, key: &[u8], bytes: Option<&[u8]>) -> Result<()> {
        let (mut count, mut had_more) = (0, true);
        if let Some(bytes) = bytes {
            count = bytes.len().div_ceil(PIECE_BYTES).max(1);
            for number in 0..count {
                let piece =
                    &bytes[number * PIECE_BYTES..bytes.len().min((number + 1) * PIECE_BYTES)];
                let value = [&[u8::from(number + 1 == count)], piece].concat();
                had_more = self.replace(&piece_key(key, number), Some(value))?;
            }
        }
        while had_more {
            had_more = self.replace(&piece_key(key, count), None)?;
            count += 1;
        }
        Ok(())
    }

    pub fn remove_all(&mut self, prefix: &[u8]) -> Result<()> {
        for key in self.sled.scan_prefix(prefix).keys() {
            self.replace(&key?, None)?;
        }
        Ok(())
    }

    /// Sets or removes a piece, and says whether the one that was there had more after it.
    fn replace(&mut self, key: &[u8], piece: Option<Vec<u8>>) -> Result<bool> {
        let old = match piece {
            Some(piece) => {
                self.sum.add(Sum::of(key, &piece));
                self.sled.insert(key, piece)?
            }
            None => self.sled.remove(key)?,
        };
        if let Some(old) = &old {
            self.sum.take_away(Sum::of(key, old));
        }
        Ok(old.is_some_and(|old| old.first() == Some(&0)))
    }
}
