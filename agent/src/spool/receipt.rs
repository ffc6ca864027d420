//! A spool's receipt: a small file that says which run the spool is of, and how much of it is durable.
//! Without it, a spool that was cut or deleted would pass for a run that had got no further.
//!
//! It is written after each sync of the spool, and never synced itself. So it may say too little or be
//! unreadable, which costs only that check, but it never says too much.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use prost::Message;
use ssdrig_model::damage::Damage;
use ssdrig_model::ids::RunId;
use ssdrig_proto::frames;

use super::{DISOWNED, EXTENSION};
use crate::files;

#[derive(Message)]
struct Contents {
    #[prost(uint64, tag = "1")]
    run: u64,
    #[prost(uint64, tag = "2")]
    durable_bytes: u64,
    /// How many events those bytes have.
    #[prost(uint64, tag = "3")]
    events: u64,
}

#[derive(Debug)]
pub(super) struct Receipt {
    file: File,
    run: RunId,
}

impl Receipt {
    pub fn create(spool: &Path, run: RunId) -> io::Result<Self> {
        let path = path_of(spool);
        fs::create_dir_all(path.parent().expect("it is in a folder"))?;
        Ok(Self { file: File::create(path)?, run })
    }

    pub fn note(&self, durable_bytes: u64, events: u64) {
        let mut frame = Vec::new();
        frames::push(&mut frame, &Contents { run: self.run.0, durable_bytes, events });
        let _ = self.file.write_all_at(&frame, 0);
    }
}

/// Receipts have a folder beside that of their spools.
fn folder_of(spools: &Path) -> PathBuf {
    spools.with_extension("receipts")
}

fn path_of(spool: &Path) -> PathBuf {
    let name = Path::new(spool.file_name().expect("it is a file")).with_extension("receipt");
    folder_of(spool.parent().expect("it is in a folder")).join(name)
}

fn read(path: &Path) -> Option<Contents> {
    let payload = frames::read(&mut File::open(path).ok()?).ok()??;
    Contents::decode(&payload[..]).ok()
}

/// How many bytes `spool` is known to have had.
pub(super) fn durable_bytes(spool: &Path) -> u64 {
    read(&path_of(spool)).map_or(0, |receipt| receipt.durable_bytes)
}

/// How many events its [durable bytes](durable_bytes) had.
pub(super) fn durable_events(spool: &Path) -> u64 {
    read(&path_of(spool)).map_or(0, |receipt| receipt.events)
}

/// The run that `spool` is of, for when it cannot say so itself.
pub(crate) fn run_of(spool: &Path) -> Option<RunId> {
    read(&path_of(spool)).map(|receipt| RunId(receipt.run))
}

pub(super) fn remove(spool: &Path) -> io::Result<()> {
    files::remove(&path_of(spool))
}

/// The runs whose spools `folder` should have, and does not.
pub fn missing(folder: &Path) -> io::Result<Vec<Damage>> {
    let damage = |(run, spool): (RunId, PathBuf)| {
        Damage::new(Some(run), format!("its spool {} is missing", spool.display()))
    };
    Ok(without_spools(folder)?.into_iter().map(damage).collect())
}

fn without_spools(folder: &Path) -> io::Result<Vec<(RunId, PathBuf)>> {
    let mut missing = Vec::new();
    for path in files::list(&folder_of(folder), "receipt")? {
        let spool = folder.join(path.file_name().expect("it is a file")).with_extension(EXTENSION);
        // A receipt is removed before its spool, so this order cannot be fooled by a hand-over.
        if !spool.exists()
            && !spool.with_extension(DISOWNED).exists()
            && let Some(receipt) = read(&path)
        {
            missing.push((RunId(receipt.run), spool));
        }
    }
    Ok(missing)
}

/// Gives up on the spools that are [`missing`].
pub(crate) fn forget_missing(folder: &Path) -> io::Result<()> {
    without_spools(folder)?.iter().try_for_each(|(_, spool)| remove(spool))
}
