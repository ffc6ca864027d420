//! A receipt is a small file that says which run a spool (the append-only file of a run's events)
//! belongs to, and how much of the spool is durable. Without it, a spool that was cut short or
//! deleted would look like a run that had simply got no further.
//!
//! A receipt is written after each fsync of its spool, and is never fsynced itself. So a receipt
//! never overstates what is durable. It may understate that, or be unreadable, and then some damage
//! to the spool can go unnoticed.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use prost::Message;
use ssdrig_model::damage::Damage;
use ssdrig_model::ids::RunId;
use ssdrig_proto::frames;

use super::{DISOWNED_EXTENSION, EXTENSION};
use crate::files;

const RECEIPT_EXTENSION: &str = "receipt";

/// The message in a receipt's only frame.
#[derive(Message)]
struct ReceiptRecord {
    #[prost(uint64, tag = "1")]
    run: u64,
    #[prost(uint64, tag = "2")]
    durable_bytes: u64,
    /// How many events there are in the durable bytes.
    #[prost(uint64, tag = "3")]
    durable_events: u64,
}

/// The open receipt of a spool that this process is writing.
#[derive(Debug)]
pub(super) struct Receipt {
    file: File,
    run: RunId,
}

impl Receipt {
    /// Creates an empty receipt for the spool at `spool`, in place of any earlier receipt.
    pub fn create(spool: &Path, run: RunId) -> io::Result<Self> {
        let path = receipt_path(spool);
        fs::create_dir_all(path.parent().expect("a receipt is in a folder"))?;
        Ok(Self { file: File::create(path)?, run })
    }

    /// Records how much of the spool is durable. Call this only after the spool has been synced.
    pub fn update(&self, durable_bytes: u64, durable_events: u64) {
        let mut frame = Vec::new();
        frames::push(&mut frame, &ReceiptRecord { run: self.run.0, durable_bytes, durable_events });
        // A receipt is allowed to understate what is durable, so a failure here does not fail the
        // run.
        let _ = self.file.write_all_at(&frame, 0);
    }
}

/// Returns the folder of receipts that lies beside `spool_folder`.
fn receipt_folder(spool_folder: &Path) -> PathBuf {
    spool_folder.with_extension("receipts")
}

fn receipt_path(spool: &Path) -> PathBuf {
    let spool_folder = spool.parent().expect("a spool is in a folder");
    let spool_name = spool.file_name().expect("a spool has a file name");
    receipt_folder(spool_folder).join(spool_name).with_extension(RECEIPT_EXTENSION)
}

/// Reads the receipt at `path`. Returns `None` if it is missing, unreadable or damaged.
fn read(path: &Path) -> Option<ReceiptRecord> {
    let mut file = File::open(path).ok()?;
    let Ok(Some(payload)) = frames::read(&mut file) else { return None };
    ReceiptRecord::decode(&payload[..]).ok()
}

/// Returns how many bytes of `spool` are known to have been durable, or 0 if it has no receipt.
pub(super) fn durable_bytes(spool: &Path) -> u64 {
    read(&receipt_path(spool)).map_or(0, |receipt| receipt.durable_bytes)
}

/// Returns how many events of `spool` are known to have been durable, or 0 if it has no receipt.
pub(super) fn durable_events(spool: &Path) -> u64 {
    read(&receipt_path(spool)).map_or(0, |receipt| receipt.durable_events)
}

/// Returns the run that the receipt of `spool` names. This serves when the spool's own header is
/// damaged.
pub(crate) fn run_in_receipt(spool: &Path) -> Option<RunId> {
    read(&receipt_path(spool)).map(|receipt| RunId(receipt.run))
}

/// Deletes the receipt of `spool`, if it has one.
pub(super) fn remove(spool: &Path) -> io::Result<()> {
    files::remove(&receipt_path(spool))
}

/// A spool that no longer exists, although its receipt does.
struct MissingSpool {
    run: RunId,
    path: PathBuf,
}

/// Reports each spool that `folder` should have according to the receipts, but does not.
pub fn find_missing(folder: &Path) -> io::Result<Vec<Damage>> {
    let mut damage = Vec::new();
    for spool in missing_spools(folder)? {
        let description = format!("its spool {} is missing", spool.path.display());
        damage.push(Damage::new(Some(spool.run), description));
    }
    Ok(damage)
}

/// Deletes the receipts of the spools that are missing from `folder`, so that those are not
/// reported again.
pub(crate) fn forget_missing(folder: &Path) -> io::Result<()> {
    for spool in missing_spools(folder)? {
        remove(&spool.path)?;
    }
    Ok(())
}

fn missing_spools(folder: &Path) -> io::Result<Vec<MissingSpool>> {
    let mut spools = Vec::new();
    for receipt_path in files::list(&receipt_folder(folder), RECEIPT_EXTENSION)? {
        let name = receipt_path.file_name().expect("a receipt has a file name");
        let path = folder.join(name).with_extension(EXTENSION);

        // The spool is checked before its receipt is read, so that a spool that is being deleted
        // never seems to be missing. Deletion goes in the opposite order: the receipt, and then the
        // spool.
        if !path.exists()
            && !path.with_extension(DISOWNED_EXTENSION).exists()
            && let Some(receipt) = read(&receipt_path)
        {
            spools.push(MissingSpool { run: RunId(receipt.run), path });
        }
    }
    Ok(spools)
}
