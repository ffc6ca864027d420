//! The format of a backup file.
//!
//! A backup begins with the line `ssdrig backup FORMAT`. Then come [frames](super::frame), each of
//! which holds one [`BackupSegment`], in this order:
//!
//! 1. The lab's own records (tokens, hosts, campaigns and so on), with an index of all the rest.
//! 2. For each run, its samples and then its records.
//! 3. Each of the files in the home (ssdrig's state folder), such as `lab.toml` and the traces.
//! 4. A second copy of the lab's own records and the index.
//! 5. A trailer.
//!
//! No segment is shared between runs or files, so damage to a segment affects only one of them.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use prost::Message;
use ssdrig_proto::v1;

use super::FORMAT;
use super::commit::RecordChange;

/// The start of a backup's first line.
const MAGIC: &str = "ssdrig backup ";

/// Only this much of a file is read to find its first line.
const MAX_FIRST_LINE_BYTES: u64 = 64;

/// The value from which each frame's header checksum starts. This seed is the format's version, so
/// a frame is intact only when it is read as the format in which it was written.
pub(super) const BACKUP_SEED: u32 = FORMAT;

/// The contents of one frame of a backup. A segment belongs to a run if `run` is set, and to a file
/// if `file` is set. If neither is set, it has the lab's own records, or the trailer.
#[derive(Message)]
pub(super) struct BackupSegment {
    #[prost(uint64, optional, tag = "1")]
    pub run: Option<u64>,
    /// The file's path, relative to the home.
    #[prost(string, optional, tag = "2")]
    pub file: Option<String>,
    /// The segment's position, from 0, in its sequence. The lab's own records make one sequence, as
    /// do each run's records and each file. Segments of samples are not numbered.
    #[prost(uint64, tag = "3")]
    pub number: u64,
    /// Whether this segment is the last of that numbered sequence.
    #[prost(bool, tag = "4")]
    pub is_last: bool,
    /// Records of the lab or of the run. A run that was pruned during the backup has none.
    #[prost(message, repeated, tag = "5")]
    pub records: Vec<RecordChange>,
    /// Part of the file, or a [block](super::block) of the run's samples.
    #[prost(bytes, tag = "6")]
    pub bytes: Vec<u8>,
    /// If `bytes` has samples, the number of the first one among all the samples of its drive in
    /// the run.
    #[prost(uint64, optional, tag = "7")]
    pub first_sample: Option<u64>,
    /// The index, which is in the first segment of each copy of the lab's records.
    #[prost(message, optional, tag = "8")]
    pub index: Option<BackupIndex>,
    /// The trailer, which is in the backup's very last segment.
    #[prost(message, optional, tag = "9")]
    pub trailer: Option<BackupTrailer>,
}

/// Lists what a backup should contain, so that a restore can name whatever is missing.
#[derive(Clone, Message)]
pub(super) struct BackupIndex {
    #[prost(uint64, tag = "1")]
    pub taken_unix_ns: u64,
    #[prost(uint64, repeated, tag = "2")]
    pub runs: Vec<u64>,
    #[prost(string, repeated, tag = "3")]
    pub files: Vec<String>,
}

/// Marks the end of a backup.
#[derive(Message)]
pub(super) struct BackupTrailer {
    /// The unrepaired damage that the store had when the backup was taken.
    #[prost(message, repeated, tag = "1")]
    pub damage: Vec<v1::Damage>,
}

/// The first line of a backup file.
#[derive(Debug, Clone, Copy)]
pub(super) struct FirstLine {
    pub format: u32,
    /// The line's length, which is the offset of the first frame.
    pub bytes: u64,
}

impl FirstLine {
    /// Returns the line with which this release begins a backup.
    pub fn current_text() -> String {
        format!("{MAGIC}{FORMAT}\n")
    }

    /// Reads the first line of the file at `path`. Returns `None` if the line does not mark the
    /// file as a backup.
    pub fn read(path: &Path) -> io::Result<Option<Self>> {
        let mut line = Vec::new();
        let mut start_of_file = BufReader::new(File::open(path)?).take(MAX_FIRST_LINE_BYTES);
        start_of_file.read_until(b'\n', &mut line)?;
        Ok(Self::parse(&line))
    }

    fn parse(line: &[u8]) -> Option<Self> {
        let version = str::from_utf8(line).ok()?.strip_prefix(MAGIC)?;
        Some(Self { format: version.trim().parse().ok()?, bytes: line.len() as u64 })
    }
}

/// Returns the offset of the first frame in a backup of the current format.
pub(super) fn first_frame_offset() -> u64 {
    FirstLine::current_text().len() as u64
}
