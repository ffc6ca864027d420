//! Stores packed traces, which are I/O traces in ssdrig's own binary format. They are kept in
//! `traces/` under a home (the folder with all of ssdrig's state). Each file's name is its SHA-256.
//!
//! A file starts with [`MAGIC`]. After that, each request is four LEB128 numbers:
//!
//! 1. the nanoseconds since the previous request;
//! 2. the offset in bytes;
//! 3. the length in bytes;
//! 4. the queue depth (0 if it is unknown) times four, plus the number of the operation.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};
use ssdrig_model::ids::TraceHash;
use ssdrig_model::plan::{TraceFacts, TraceRef};
use tempfile::NamedTempFile;

use super::{TraceOp, TraceRequest, TraceStats, synthetic};

/// The first bytes of a packed trace. The number is the version of the format.
const MAGIC: &[u8] = b"ssdrig trace 1\n";

/// The start of the name of a draft, which is a file that is still being written.
const DRAFT_PREFIX: &str = ".tmp";

const BUFFER_BYTES: usize = 64 << 10;

/// The operations, in the order of their numbers.
const OPS: [TraceOp; 4] = [TraceOp::Read, TraceOp::Write, TraceOp::Trim, TraceOp::Flush];
const OP_COUNT: u64 = OPS.len() as u64;

/// Every offset, and every time in nanoseconds, that a valid trace file can give is below this
/// limit.
const OFFSET_AND_TIME_LIMIT: u64 = 1 << 61;

/// The longest request that a trace file can give, which is one piece of a long TRIM.
const MAX_REQUEST_BYTES: u64 = 1 << 31;

/// The packed traces of one home. Several processes may use the same library at once.
#[derive(Debug, Clone)]
pub struct TraceLibrary {
    folder: PathBuf,
}

/// Writes one packed trace into a library.
///
/// The caller passes the file's bytes to [`add`](Self::add) in order, and then calls
/// [`finish`](Self::finish). A writer that is dropped before that leaves no file behind.
#[derive(Debug)]
pub struct PackedTraceWriter {
    library: TraceLibrary,
    draft: BufWriter<NamedTempFile>,
    hasher: Sha256,
}

/// The requests of a packed or synthetic trace, in order.
pub type TraceRequests = Box<dyn Iterator<Item = io::Result<TraceRequest>> + Send>;

impl TraceLibrary {
    /// Returns the library of a home. Its folder is created when the first trace is written.
    pub fn in_home(home: &Path) -> Self {
        Self { folder: home.join("traces") }
    }

    /// Returns the path of the file for this hash, whether or not the file exists.
    pub fn path(&self, hash: TraceHash) -> PathBuf {
        self.folder.join(hash.to_string())
    }

    /// Returns whether the library has a file for this hash. The file's contents are not checked.
    pub fn has(&self, hash: TraceHash) -> bool {
        self.path(hash).is_file()
    }

    /// Starts to write a new packed trace.
    pub fn create_writer(&self) -> io::Result<PackedTraceWriter> {
        fs::create_dir_all(&self.folder)?;
        // The lock on the folder stops another process from removing the new draft as abandoned, in
        // the moment before the draft has its own lock.
        let folder = File::open(&self.folder)?;
        folder.lock()?;
        self.remove_abandoned_drafts()?;

        let draft = tempfile::Builder::new().prefix(DRAFT_PREFIX).tempfile_in(&self.folder)?;
        draft.as_file().lock()?;
        Ok(PackedTraceWriter {
            library: self.clone(),
            draft: BufWriter::new(draft),
            hasher: Sha256::new(),
        })
    }

    /// Removes the drafts that killed processes left behind. A writer keeps its draft locked, so a
    /// draft that can be locked has been abandoned.
    fn remove_abandoned_drafts(&self) -> io::Result<()> {
        for entry in fs::read_dir(&self.folder)? {
            let entry = entry?;
            let is_draft =
                entry.file_name().as_encoded_bytes().starts_with(DRAFT_PREFIX.as_bytes());
            if is_draft && File::open(entry.path()).is_ok_and(|draft| draft.try_lock().is_ok()) {
                let _ = fs::remove_file(entry.path());
            }
        }
        Ok(())
    }

    /// Packs `requests` into the library, and returns the hash of the packed trace.
    ///
    /// The outer error is a failure to write the library. The inner error is the first error among
    /// the `requests`, in which case nothing is stored.
    pub fn pack<E>(
        &self,
        requests: impl Iterator<Item = Result<TraceRequest, E>>,
    ) -> io::Result<Result<TraceHash, E>> {
        let mut writer = self.create_writer()?;
        let mut buffer = MAGIC.to_vec();
        let mut previous_ns = 0;
        for request in requests {
            let request = match request {
                Ok(request) => request,
                Err(error) => return Ok(Err(error)),
            };
            encode_request(&request, previous_ns, &mut buffer);
            previous_ns = request.at_ns;

            if buffer.len() >= BUFFER_BYTES {
                writer.add(&buffer)?;
                buffer.clear();
            }
        }

        writer.add(&buffer)?;
        Ok(Ok(writer.finish()?))
    }

    /// Starts to read a trace that a plan names. A synthetic trace is generated, and needs no file.
    pub fn open(&self, trace: &TraceRef) -> io::Result<TraceRequests> {
        if let Some(requests) = synthetic::generate(&trace.name) {
            return Ok(Box::new(requests.map(Ok)));
        }
        let Some(hash) = trace.hash else {
            return Err(io::Error::other("the trace's file was not submitted with the plan"));
        };

        let mut file = self.open_file(hash)?;
        let mut magic = [0; MAGIC.len()];
        if file.read_exact(&mut magic).is_err() || magic != MAGIC {
            return Err(io::Error::other("the file was packed by a newer ssdrig, or is damaged"));
        }
        let mut decoder = RequestDecoder { file, now_ns: 0 };
        Ok(Box::new(std::iter::from_fn(move || decoder.read_request().transpose())))
    }

    fn open_file(&self, hash: TraceHash) -> io::Result<BufReader<File>> {
        Ok(BufReader::with_capacity(BUFFER_BYTES, File::open(self.path(hash))?))
    }

    /// Lists the hashes of the library's files in order. The files' contents are not checked.
    pub fn hashes(&self) -> io::Result<Vec<TraceHash>> {
        let entries = match fs::read_dir(&self.folder) {
            Ok(entries) => entries,
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
            Err(error) => return Err(error),
        };

        let mut hashes = Vec::new();
        for entry in entries {
            // A draft, or a damaged file that was set aside, is skipped because its name is not a
            // hash.
            let mut hash = TraceHash([0; 32]);
            if hex::decode_to_slice(entry?.file_name().as_encoded_bytes(), &mut hash.0).is_ok() {
                hashes.push(hash);
            }
        }
        hashes.sort_unstable();
        Ok(hashes)
    }

    /// Returns whether the library has an undamaged file for this hash. A damaged file is renamed
    /// to `HASH.damaged`, so that the trace counts as missing and will be sent again.
    pub fn has_intact(&self, hash: TraceHash) -> io::Result<bool> {
        if !self.has(hash) {
            return Ok(false);
        }
        let is_intact = self.file_matches_hash(hash)?;
        if !is_intact {
            fs::rename(self.path(hash), self.path(hash).with_extension("damaged"))?;
        }
        Ok(is_intact)
    }

    /// Reads the file for this hash, which must exist, and returns whether its contents still have
    /// that hash.
    pub fn file_matches_hash(&self, hash: TraceHash) -> io::Result<bool> {
        let mut file = self.open_file(hash)?;
        let mut hasher = Sha256::new();
        loop {
            let chunk = file.fill_buf()?;
            if chunk.is_empty() {
                return Ok(TraceHash(hasher.finalize().into()) == hash);
            }
            let chunk_bytes = chunk.len();
            hasher.update(chunk);
            file.consume(chunk_bytes);
        }
    }

    /// Checks a trace against its hash, and reads all of it to find the facts that a replay needs.
    pub fn read_facts(&self, trace: &TraceRef) -> io::Result<TraceFacts> {
        if let Some(hash) = trace.hash
            && !self.has_intact(hash)?
        {
            return Err(io::Error::other(
                "this machine's copy is missing or was damaged; run the plan again",
            ));
        }
        Ok(TraceStats::from_requests(self.open(trace)?)?.facts)
    }
}

impl PackedTraceWriter {
    /// Appends the next bytes of the packed trace.
    pub fn add(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.hasher.update(bytes);
        self.draft.write_all(bytes)
    }

    /// Returns the hash of the bytes that have been added so far.
    pub fn hash(&self) -> TraceHash {
        TraceHash(self.hasher.clone().finalize().into())
    }

    /// Stores the trace durably under the hash of its bytes, and returns that hash. If the library
    /// already has an intact copy, that copy is kept.
    pub fn finish(self) -> io::Result<TraceHash> {
        let hash = self.hash();
        let draft = self.draft.into_inner()?;
        if !self.library.has_intact(hash)? {
            draft.as_file().sync_all()?;
            draft.persist(self.library.path(hash))?;
            // The new name is durable only after an fsync of the folder.
            File::open(&self.library.folder)?.sync_all()?;
        }
        Ok(hash)
    }
}

/// Appends a request to `buffer`. `previous_ns` is the time of the request before it.
fn encode_request(request: &TraceRequest, previous_ns: u64, buffer: &mut Vec<u8>) {
    let depth = u64::from(request.depth.unwrap_or(0));
    push_leb128(request.at_ns - previous_ns, buffer);
    push_leb128(request.offset, buffer);
    push_leb128(request.bytes.into(), buffer);
    push_leb128(depth * OP_COUNT + request.op as u64, buffer);
}

/// Appends a number seven bits at a time, lowest first. Each byte but the last has its top bit set.
fn push_leb128(mut number: u64, buffer: &mut Vec<u8>) {
    while number >= 0x80 {
        buffer.push(number as u8 | 0x80);
        number >>= 7;
    }
    buffer.push(number as u8);
}

/// Reads the requests that follow the [`MAGIC`] of a packed trace.
struct RequestDecoder {
    file: BufReader<File>,
    /// The time of the last request that was read.
    now_ns: u64,
}

impl RequestDecoder {
    /// Returns the next request, or `None` at the end of the file.
    fn read_request(&mut self) -> io::Result<Option<TraceRequest>> {
        if self.file.fill_buf()?.is_empty() {
            return Ok(None);
        }
        let gap_ns = self.read_leb128()?;
        let offset = self.read_leb128()?;
        let bytes = self.read_leb128()?;
        let depth_and_op = self.read_leb128()?;
        self.now_ns = self.now_ns.saturating_add(gap_ns);

        // The numbers are checked even though the file matched its hash, because whoever submits a
        // run can upload any bytes as a trace.
        if offset >= OFFSET_AND_TIME_LIMIT
            || self.now_ns >= OFFSET_AND_TIME_LIMIT
            || bytes > MAX_REQUEST_BYTES
        {
            return Err(io::ErrorKind::InvalidData.into());
        }

        let depth = (depth_and_op / OP_COUNT) as u16;
        Ok(Some(TraceRequest {
            at_ns: self.now_ns,
            op: OPS[(depth_and_op % OP_COUNT) as usize],
            offset,
            bytes: bytes as u32,
            depth: if depth > 0 { Some(depth) } else { None },
        }))
    }

    /// Reads one number that [`push_leb128`] wrote.
    #[inline]
    fn read_leb128(&mut self) -> io::Result<u64> {
        let mut number = 0;
        for shift in (0..u64::BITS).step_by(7) {
            let mut byte = [0];
            self.file.read_exact(&mut byte)?;
            number |= u64::from(byte[0] & 0x7f) << shift;
            if byte[0] < 0x80 {
                break;
            }
        }
        Ok(number)
    }
}
