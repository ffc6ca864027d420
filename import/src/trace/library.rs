//! A home's packed traces, each in a file that is named by its SHA-256.
//!
//! A file is [`MAGIC`], and then four LEB128 numbers for each request: the nanoseconds since the one
//! before, its offset, its length, and its depth (or 0) times four plus its kind.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};
use ssdrig_model::ids::TraceHash;
use ssdrig_model::plan::{Trace, TraceFacts};
use tempfile::NamedTempFile;

use super::{Op, Request, Stats, synthetic};

/// It ends with the format's version.
const MAGIC: &[u8] = b"ssdrig trace 1\n";
const DRAFT_PREFIX: &str = ".tmp";
const OPS: [Op; 4] = [Op::Read, Op::Write, Op::Trim, Op::Flush];

#[derive(Debug, Clone)]
pub struct Library {
    folder: PathBuf,
}

/// A packed trace that is being written. Unless it is finished, it leaves nothing behind.
#[derive(Debug)]
pub struct Incoming {
    library: Library,
    draft: BufWriter<NamedTempFile>,
    hash: Sha256,
}

pub type Requests = Box<dyn Iterator<Item = io::Result<Request>> + Send>;

impl Library {
    pub fn in_home(home: &Path) -> Self {
        Self { folder: home.join("traces") }
    }

    pub fn path(&self, hash: TraceHash) -> PathBuf {
        self.folder.join(hash.to_string())
    }

    pub fn has(&self, hash: TraceHash) -> bool {
        self.path(hash).is_file()
    }

    pub fn receive(&self) -> io::Result<Incoming> {
        fs::create_dir_all(&self.folder)?;
        // Nobody may clear the new draft away before it is locked.
        let folder = File::open(&self.folder)?;
        folder.lock()?;
        self.clear_drafts()?;
        let draft = tempfile::Builder::new().prefix(DRAFT_PREFIX).tempfile_in(&self.folder)?;
        draft.as_file().lock()?;
        Ok(Incoming { library: self.clone(), draft: BufWriter::new(draft), hash: Sha256::new() })
    }

    /// Removes the drafts of processes that were killed. One that is being written is locked.
    fn clear_drafts(&self) -> io::Result<()> {
        for entry in fs::read_dir(&self.folder)? {
            let entry = entry?;
            if entry.file_name().as_encoded_bytes().starts_with(DRAFT_PREFIX.as_bytes())
                && File::open(entry.path()).is_ok_and(|draft| draft.try_lock().is_ok())
            {
                let _ = fs::remove_file(entry.path());
            }
        }
        Ok(())
    }

    /// The inner error is the first of the `requests`' own.
    pub fn pack<E>(
        &self,
        requests: impl Iterator<Item = Result<Request, E>>,
    ) -> io::Result<Result<TraceHash, E>> {
        let mut incoming = self.receive()?;
        let mut bytes = MAGIC.to_vec();
        let mut before_ns = 0;
        for request in requests {
            let Request { at_ns, op, offset, bytes: length, depth } = match request {
                Ok(request) => request,
                Err(error) => return Ok(Err(error)),
            };
            let kind = u64::from(depth.unwrap_or(0)) * 4 + op as u64;
            for mut number in
                [at_ns - std::mem::replace(&mut before_ns, at_ns), offset, length.into(), kind]
            {
                while number >= 0x80 {
                    bytes.push(number as u8 | 0x80);
                    number >>= 7;
                }
                bytes.push(number as u8);
            }
            if bytes.len() >= 1 << 16 {
                incoming.add(&bytes)?;
                bytes.clear();
            }
        }
        incoming.add(&bytes).and_then(|()| incoming.finish()).map(Ok)
    }

    pub fn open(&self, trace: &Trace) -> io::Result<Requests> {
        if let Some(requests) = synthetic::generate(&trace.name) {
            return Ok(Box::new(requests.map(Ok)));
        }
        let hash = trace.hash.ok_or_else(|| io::Error::other("it did not come with the plan"))?;
        let (mut file, mut magic) =
            (BufReader::with_capacity(1 << 16, File::open(self.path(hash))?), [0; MAGIC.len()]);
        if file.read_exact(&mut magic).is_err() || magic != MAGIC {
            return Err(io::Error::other("it was packed by a newer ssdrig, or is damaged"));
        }
        let mut at_ns = 0;
        Ok(Box::new(std::iter::from_fn(move || unpack(&mut file, &mut at_ns).transpose())))
    }

    /// The traces that it has, sound or not.
    pub fn hashes(&self) -> io::Result<Vec<TraceHash>> {
        let entries = match fs::read_dir(&self.folder) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
            entries => entries?,
        };
        let mut hashes = Vec::new();
        for entry in entries {
            let mut hash = TraceHash([0; 32]);
            if hex::decode_to_slice(entry?.file_name().as_encoded_bytes(), &mut hash.0).is_ok() {
                hashes.push(hash);
            }
        }
        hashes.sort_unstable();
        Ok(hashes)
    }

    /// Checks its copy against the hash. A damaged one is set aside, so that it will be sent again.
    pub fn has_intact(&self, hash: TraceHash) -> io::Result<bool> {
        if !self.has(hash) {
            return Ok(false);
        }
        let is_sound = self.is_sound(hash)?;
        if !is_sound {
            fs::rename(self.path(hash), self.path(hash).with_extension("damaged"))?;
        }
        Ok(is_sound)
    }

    /// Whether its copy, which must exist, has this hash.
    pub fn is_sound(&self, hash: TraceHash) -> io::Result<bool> {
        let (mut file, mut found) =
            (BufReader::with_capacity(1 << 16, File::open(self.path(hash))?), Sha256::new());
        while let piece @ [_, ..] = file.fill_buf()? {
            let length = piece.len();
            found.update(piece);
            file.consume(length);
        }
        Ok(TraceHash(found.finalize().into()) == hash)
    }

    /// Reads a trace through, and checks it.
    pub fn survey(&self, trace: &Trace) -> io::Result<TraceFacts> {
        if trace.hash.map(|hash| self.has_intact(hash)).transpose()? == Some(false) {
            return Err(io::Error::other(
                "this machine's copy is missing or was damaged; run the plan again",
            ));
        }
        Ok(Stats::of(self.open(trace)?)?.facts)
    }
}

impl Incoming {
    pub fn add(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.hash.update(bytes);
        self.draft.write_all(bytes)
    }

    /// Of what it holds so far.
    pub fn hash(&self) -> TraceHash {
        TraceHash(self.hash.clone().finalize().into())
    }

    /// Puts it in the library durably, under the hash of what it turned out to hold.
    pub fn finish(self) -> io::Result<TraceHash> {
        let (hash, draft) = (self.hash(), self.draft.into_inner()?);
        if !self.library.has_intact(hash)? {
            draft.as_file().sync_all()?;
            draft.persist(self.library.path(hash))?;
            File::open(&self.library.folder)?.sync_all()?;
        }
        Ok(hash)
    }
}

fn unpack(file: &mut BufReader<File>, at_ns: &mut u64) -> io::Result<Option<Request>> {
    if file.fill_buf()?.is_empty() {
        return Ok(None);
    }
    let mut numbers = [0u64; 4];
    for number in &mut numbers {
        for shift in (0..64).step_by(7) {
            let mut byte = [0];
            file.read_exact(&mut byte)?;
            *number |= u64::from(byte[0] & 0x7f) << shift;
            if byte[0] < 0x80 {
                break;
            }
        }
    }
    let [gap_ns, offset, bytes, kind] = numbers;
    *at_ns = at_ns.saturating_add(gap_ns);
    if offset >> 61 != 0 || bytes > 1 << 31 || *at_ns >> 61 != 0 {
        return Err(io::ErrorKind::InvalidData.into());
    }
    let depth = Some((kind / 4) as u16).filter(|depth| *depth > 0);
    Ok(Some(Request {
        at_ns: *at_ns,
        op: OPS[kind as usize % 4],
        offset,
        bytes: bytes as u32,
        depth,
    }))
}
