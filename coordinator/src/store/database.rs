//! The wrapper around sled, the embedded database. It works around two of sled's weaknesses.
//!
//! **sled hides damage.** It takes a bad checksum for the end of its data, and reports nothing. So
//! closing the store writes a [`Seal`] with the checksum of sled's files, and the files are used
//! again only if they still match it. Otherwise sled is rebuilt from the write-ahead log.
//!
//! **sled handles large values badly.** It keeps such a value in a file of its own, and rewrites
//! the neighbouring values along with that value. So each record is split into *chunks*. A chunk's
//! key is the record's key followed by the chunk's number, and the first byte of its value says
//! whether it is the record's last chunk.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::ops::Bound;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::time::{Duration, Instant};

use prost::Message;

use super::folder::{StoreFolder, files_in, sync_path, try_lock};
use super::frame::{self, FrameReader};
use super::log::Log;
use super::{OpenedFor, Result, StoreError};

/// A chunk holds at most this much of a record.
const CHUNK_BYTES: usize = 4000;

/// The two values of a chunk's first byte.
const MORE_CHUNKS: u8 = 0;
const LAST_CHUNK: u8 = 1;

/// The size of sled's cache. sled counts each cached page by its size on disk, so the cache really
/// takes several times this much memory.
const CACHE_BYTES: u64 = 16 << 20;

/// How long to wait for sled's threads, which can outlive its last handle by a moment.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);

/// The checksum seed of the seal's one frame.
const SEAL_SEED: u32 = 0;

/// The size of the reads with which sled's files are checksummed.
const READ_BUFFER_BYTES: usize = 256 << 10;

/// An open sled database that holds records of any size.
#[derive(Debug)]
pub(super) struct Database {
    sled: sled::Db,
    /// The digest of what sled should hold. Every write updates it.
    pub digest: ChunkDigest,
}

/// The total size and checksum of a set of chunks. The order in which they are added does not
/// matter, so the digest can be kept up to date as chunks come and go.
#[derive(Clone, Copy, PartialEq, Message)]
pub(super) struct ChunkDigest {
    #[prost(uint64, tag = "1")]
    pub bytes: u64,
    #[prost(uint64, tag = "2")]
    checksum: u64,
}

impl ChunkDigest {
    fn add(&mut self, key: &[u8], chunk: &[u8]) {
        self.bytes += (key.len() + chunk.len()) as u64;
        self.checksum = self.checksum.wrapping_add(chunk_checksum(key, chunk));
    }

    fn subtract(&mut self, key: &[u8], chunk: &[u8]) {
        self.bytes = self.bytes.saturating_sub((key.len() + chunk.len()) as u64);
        self.checksum = self.checksum.wrapping_sub(chunk_checksum(key, chunk));
    }
}

fn chunk_checksum(key: &[u8], chunk: &[u8]) -> u64 {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(key);
    hasher.update(chunk);
    hasher.finalize().into()
}

/// The contents of the file `sled.seal`, which describe sled as it was when it was closed.
#[derive(Message)]
pub(super) struct Seal {
    /// The generation of the log that sled reflects. Each rewrite of the log starts a new
    /// generation.
    #[prost(uint32, tag = "1")]
    pub generation: u32,
    /// The length of that log. sled has applied every commit up to there.
    #[prost(uint64, tag = "2")]
    pub log_bytes: u64,
    #[prost(message, required, tag = "3")]
    digest: ChunkDigest,
    #[prost(uint32, tag = "4")]
    files_checksum: u32,
    /// Whether sled was open for so long that its files may have been damaged before they were
    /// sealed. If so, the next opening reads every chunk, and compares them with `digest`.
    #[prost(bool, tag = "5")]
    was_open_for_long: bool,
}

impl Seal {
    /// Reads the store's seal. Returns `None` if it is missing or damaged.
    pub fn read(store: &StoreFolder) -> io::Result<Option<Self>> {
        let Some(payload) = FrameReader::open(&store.seal(), SEAL_SEED)?.read(0) else {
            return Ok(None);
        };
        Ok(Self::decode(&payload[..]).ok())
    }

    /// Returns whether sled's files are still as they were when they were sealed.
    pub fn matches_files(&self, store: &StoreFolder) -> bool {
        files_checksum(&store.sled()).is_ok_and(|checksum| checksum == self.files_checksum)
    }
}

/// Returns a checksum of the names and contents of all the files in `folder`.
fn files_checksum(folder: &Path) -> io::Result<u32> {
    let mut hasher = crc32fast::Hasher::new();
    for path in files_in(folder)? {
        hasher.update(path.file_name().unwrap_or_default().as_encoded_bytes());
        let mut file = BufReader::with_capacity(READ_BUFFER_BYTES, File::open(path)?);
        loop {
            let bytes = file.fill_buf()?;
            if bytes.is_empty() {
                break;
            }
            hasher.update(bytes);
            let length = bytes.len();
            file.consume(length);
        }
    }
    Ok(hasher.finalize())
}

fn chunk_key(record_key: &[u8], chunk_number: usize) -> Vec<u8> {
    [record_key, &(chunk_number as u32).to_be_bytes()].concat()
}

/// Returns the key of the record that `chunk_key` belongs to, if that is the key of the record's
/// first chunk. Returns `None` for a later chunk.
fn record_key(chunk_key: &[u8]) -> Option<Vec<u8>> {
    chunk_key.strip_suffix(&0_u32.to_be_bytes()).map(<[u8]>::to_vec)
}

/// Returns whether `chunk` exists, and is followed by another chunk of its record.
fn has_more_chunks(chunk: Option<&[u8]>) -> bool {
    matches!(chunk, Some([MORE_CHUNKS, ..]))
}

impl Database {
    /// Opens or creates a database in `folder`, without checking what is there.
    pub fn open(folder: &Path) -> Result<Self> {
        Self::with_config(sled::Config::new().path(folder))
    }

    /// Creates an empty database in shared memory, for use when the disk is full.
    pub fn in_memory() -> Result<Self> {
        Self::with_config(sled::Config::new().temporary(true))
    }

    fn with_config(config: sled::Config) -> Result<Self> {
        // Damaged files can make sled panic.
        let open = AssertUnwindSafe(|| config.cache_capacity(CACHE_BYTES).open());
        let Ok(opened) = catch_unwind(open) else {
            return Err(StoreError::Damaged("sled cannot read its files".into()));
        };
        Ok(Self { sled: opened?, digest: ChunkDigest::default() })
    }

    /// Opens the store's database. Returns `None` unless it holds exactly what `seal` describes.
    pub fn open_sealed(store: &StoreFolder, seal: &Seal) -> Option<Self> {
        if !seal.matches_files(store) {
            return None;
        }

        // Merely opening sled changes its files. The seal must be durably gone before that, or
        // after a crash the mismatch would be reported as damage.
        fs::remove_file(store.seal()).ok()?;
        sync_path(store.path()).ok()?;

        let mut database = Self::open(&store.sled()).ok()?;
        database.digest = seal.digest;
        if seal.was_open_for_long && database.scanner().compute_digest().ok()? != seal.digest {
            return None;
        }
        Some(database)
    }

    /// Closes the database, and writes a seal which says that it reflects all of `log`.
    pub fn close_and_seal(
        self,
        store: &StoreFolder,
        log: &Log,
        opened_for: OpenedFor,
    ) -> Result<()> {
        let Self { sled, digest } = self;
        sled.flush()?;
        drop(sled);

        // sled holds a lock on this file until its last thread has stopped writing.
        let sled_file = File::open(store.sled().join("db"))?;
        wait_for_lock(&sled_file)?;

        // sled's own flush does not survive a power cut, so its files are fsynced here. Otherwise a
        // power cut could keep the seal and lose some of sled's writes, which would be reported as
        // damage.
        for path in files_in(&store.sled())? {
            sync_path(&path)?;
        }
        sync_path(&store.sled())?;

        let seal = Seal {
            generation: log.generation,
            log_bytes: log.bytes,
            digest,
            files_checksum: files_checksum(&store.sled())?,
            was_open_for_long: opened_for == OpenedFor::Coordinator,
        };
        // The seal needs no sync. If it is lost or torn, the next opening replays the log.
        Ok(fs::write(store.seal(), frame::encode(SEAL_SEED, 0, &seal.encode_to_vec()))?)
    }

    /// Makes sled write its pending changes to its files. That does not make them durable.
    pub fn flush(&self) -> Result<()> {
        self.sled.flush()?;
        Ok(())
    }

    pub fn scanner(&self) -> DatabaseScanner {
        DatabaseScanner { sled: self.sled.clone() }
    }

    /// Reads a record, by joining its chunks.
    pub fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        let mut value = Vec::new();
        for chunk_number in 0.. {
            match self.sled.get(chunk_key(key, chunk_number))?.as_deref() {
                None if chunk_number == 0 => return Ok(None),
                Some([marker, data @ ..]) => {
                    value.extend(data);
                    if *marker == LAST_CHUNK {
                        break;
                    }
                }
                _ => return Err(StoreError::Damaged("part of a record is missing".into())),
            }
        }
        Ok(Some(value))
    }

    /// Lists the keys of the records in `start..end`.
    pub fn keys(
        &self,
        start: &[u8],
        end: &[u8],
    ) -> impl DoubleEndedIterator<Item = Result<Vec<u8>>> + use<> {
        let range = (Bound::Included(start), Bound::Excluded(end));
        self.sled.range::<&[u8], _>(range).keys().filter_map(|chunk_key| match chunk_key {
            Ok(chunk_key) => record_key(&chunk_key).map(Ok),
            Err(error) => Some(Err(error.into())),
        })
    }

    /// Sets a record to `value`, or removes the record if `value` is `None`.
    pub fn set_or_remove(&mut self, key: &[u8], value: Option<&[u8]>) -> Result<()> {
        let mut next_chunk = 0;
        let mut old_chunks_remain = true;

        if let Some(value) = value {
            // An empty value still has one chunk.
            let chunk_count = value.len().div_ceil(CHUNK_BYTES).max(1);
            while next_chunk < chunk_count {
                let start = next_chunk * CHUNK_BYTES;
                let end = value.len().min(start + CHUNK_BYTES);
                let marker = if next_chunk + 1 == chunk_count { LAST_CHUNK } else { MORE_CHUNKS };
                let chunk = [&[marker], &value[start..end]].concat();
                let old_chunk = self.insert_chunk(&chunk_key(key, next_chunk), chunk)?;
                old_chunks_remain = has_more_chunks(old_chunk.as_deref());
                next_chunk += 1;
            }
        }

        // The old value may have had more chunks than the new one.
        while old_chunks_remain {
            let old_chunk = self.remove_chunk(&chunk_key(key, next_chunk))?;
            old_chunks_remain = has_more_chunks(old_chunk.as_deref());
            next_chunk += 1;
        }
        Ok(())
    }

    /// Removes every record whose key begins with `prefix`.
    pub fn remove_prefix(&mut self, prefix: &[u8]) -> Result<()> {
        for chunk_key in self.sled.scan_prefix(prefix).keys() {
            self.remove_chunk(&chunk_key?)?;
        }
        Ok(())
    }

    /// Stores a chunk, and returns the one that it replaced.
    fn insert_chunk(&mut self, key: &[u8], chunk: Vec<u8>) -> Result<Option<sled::IVec>> {
        assert!(chunk.len() <= 1 + CHUNK_BYTES, "a value in sled is a marker and one chunk");
        self.digest.add(key, &chunk);
        let old_chunk = self.sled.insert(key, chunk)?;
        if let Some(old_chunk) = &old_chunk {
            self.digest.subtract(key, old_chunk);
        }
        Ok(old_chunk)
    }

    /// Removes a chunk, and returns it.
    fn remove_chunk(&mut self, key: &[u8]) -> Result<Option<sled::IVec>> {
        let old_chunk = self.sled.remove(key)?;
        if let Some(old_chunk) = &old_chunk {
            self.digest.subtract(key, old_chunk);
        }
        Ok(old_chunk)
    }
}

/// Locks `file`, and fails if sled has not released it within [`CLOSE_TIMEOUT`].
fn wait_for_lock(file: &File) -> io::Result<()> {
    let began = Instant::now();
    while !try_lock(file)? {
        if began.elapsed() > CLOSE_TIMEOUT {
            return Err(io::Error::other("sled is still in use"));
        }
        std::thread::sleep(Duration::from_millis(1));
    }
    Ok(())
}

/// A second handle to a [`Database`], with which to read all of it while commits go on.
pub(super) struct DatabaseScanner {
    sled: sled::Db,
}

impl DatabaseScanner {
    /// Reads every chunk, and returns the digest of what sled really holds.
    pub fn compute_digest(self) -> Result<ChunkDigest> {
        let mut digest = ChunkDigest::default();
        for key in self.sled.iter().keys() {
            let key = key?;
            // Each value is fetched with `get`, and not taken from the iterator, because sled
            // evicts from its cache only after a number of such look-ups. A plain scan would grow
            // the cache to 30 times its limit.
            if let Some(chunk) = self.sled.get(&key)? {
                digest.add(&key, &chunk);
            }
        }
        Ok(digest)
    }
}
