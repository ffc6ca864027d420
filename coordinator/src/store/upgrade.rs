//! Upgrading a store of [format 1](super::format_1), which the first release wrote, in place. The
//! upgrade may be killed at any moment, and has three stages:
//!
//! 1. [`build_new_store`] converts the old store into a new one under `upgrade/`, and moves the new
//!    log and sample files into the store's folder. Format 1 uses neither of those names, so the
//!    old store is still whole. If this stage is killed, it starts again.
//! 2. The file `format` is changed. From then on, the new store is the real one.
//! 3. [`clear_away_old_store`] swaps in the new sled (the embedded database), and removes the old
//!    files. If this stage is killed, the next opening carries on with it.

use std::fs::{self, File};
use std::io;
use std::path::Path;

use ssdrig_model::units::rough_size;

use super::folder::{StoreFolder, files_in, remove_if_exists, sync_path};
use super::format_1::Converter;
use super::{OpenedFor, Result, Store, StoreError};

/// Format 1's folder of the commits that were not yet synced in sled.
const JOURNAL_FOLDER: &str = "journal";

/// Format 1's folder of sample files.
const SAMPLES_FOLDER: &str = "samples";

/// The temporary home (ssdrig's state folder) in which the new store is built. It exists until the
/// upgrade is finished.
const UPGRADE_FOLDER: &str = "upgrade";

/// The old sled and journal are kept in this folder. Damage can make sled lose its last records
/// silently, so the upgrade cannot be sure that it has converted everything.
const OLD_FILES_FOLDER: &str = "format-1";

/// A file of this name in [`UPGRADE_FOLDER`] says that the old store was damaged, and that its
/// samples must therefore be kept too.
const KEEP_OLD_MARKER: &str = "keep-old";

/// To estimate the space that the upgrade needs, each file is rounded up to blocks of this size.
const FILE_BLOCK_BYTES: u64 = 4096;

/// The upgrade needs this much free space on top of its estimate.
const SPARE_BYTES: u64 = 4 << 20;

/// Returns whether `folder` has a store of format 1. The argument `format` is the version that was
/// read from the file `format`. That file may be damaged, so the folder's contents count too.
pub(super) fn is_needed(folder: &StoreFolder, format: Option<u32>) -> bool {
    let looks_like_format_1 = format == Some(1) || folder.join(JOURNAL_FOLDER).exists();
    // A log shows that the store has format 2, unless a killed upgrade has put it there.
    looks_like_format_1 && (folder.join(UPGRADE_FOLDER).exists() || !folder.logs().exists())
}

/// Converts the old store in `folder`, and switches the folder to the current format.
pub(super) fn build_new_store(folder: &StoreFolder) -> Result<()> {
    let new_home = folder.join(UPGRADE_FOLDER);
    // These three folders may be left from a killed upgrade. `upgrade/` is deleted last, because it
    // is what shows that `log/` and `bays/` are such leftovers, and not a finished store.
    remove_if_exists(&folder.logs())?;
    remove_if_exists(&folder.bays())?;
    remove_if_exists(&new_home)?;
    check_free_space(folder)?;

    tracing::warn!("the store is being upgraded to format 2, which earlier releases cannot open");
    // `upgrade/` is what marks a new log as unfinished, so that folder must be durable before the
    // log is moved into place.
    fs::create_dir(&new_home)?;
    sync_path(folder.path())?;

    let store = Store::try_open(&new_home, OpenedFor::Command)?.ok_or(StoreError::Closed)?;
    let mut converter = Converter::new(&store, folder.join(SAMPLES_FOLDER));
    converter.copy_records(&folder.sled(), &new_home.join("old-sled"))?;
    converter.apply_journal(&folder.join(JOURNAL_FOLDER))?;
    converter.finish()?;
    if !store.known_damage().is_empty() {
        File::create(new_home.join(KEEP_OLD_MARKER))?;
    }
    let new_folder = store.folder().clone();
    drop(store);

    // The converter did not sync its sample files. All of the new store must be durable, and in its
    // place, before the file `format` says that it is the real one.
    rustix::fs::syncfs(File::open(&new_home)?).map_err(io::Error::from)?;
    fs::create_dir_all(new_folder.bays())?;
    fs::rename(new_folder.bays(), folder.bays())?;
    fs::rename(new_folder.logs(), folder.logs())?;
    sync_path(folder.path())?;
    Ok(folder.write_format()?)
}

/// Finishes an upgrade once the file `format` has changed. Does nothing if none is in progress.
pub(super) fn clear_away_old_store(folder: &StoreFolder) -> io::Result<()> {
    let new_home = folder.join(UPGRADE_FOLDER);
    if !new_home.exists() {
        return Ok(());
    }
    let new_folder = StoreFolder::in_home(&new_home);
    let keeps_old_samples = new_home.join(KEEP_OLD_MARKER).exists();

    // If the new sled is still in `upgrade/`, the sled in the store's folder is the old one. If
    // not, an earlier attempt has already swapped them.
    if new_folder.sled().exists() {
        move_to_old_files(folder, &folder.sled())?;
    }
    move_to_old_files(folder, &folder.join(JOURNAL_FOLDER))?;
    if keeps_old_samples {
        move_to_old_files(folder, &folder.join(SAMPLES_FOLDER))?;
    } else {
        remove_if_exists(&folder.join(SAMPLES_FOLDER))?;
    }

    if new_folder.sled().exists() {
        fs::rename(new_folder.sled(), folder.sled())?;
    }
    if new_folder.seal().exists() {
        fs::rename(new_folder.seal(), folder.seal())?;
    }
    // The upgrade's folder is deleted last, because it is what makes the next opening resume this
    // stage.
    remove_if_exists(&new_home)?;
    sync_path(folder.path())
}

/// Moves `path` into [`OLD_FILES_FOLDER`], if it exists.
fn move_to_old_files(folder: &StoreFolder, path: &Path) -> io::Result<()> {
    if !path.exists() {
        return Ok(());
    }
    let old_files = folder.join(OLD_FILES_FOLDER);
    fs::create_dir_all(&old_files)?;
    fs::rename(path, old_files.join(path.file_name().expect("the path ends in a folder's name")))
}

/// Fails unless the disk has room for the new store beside the old one.
fn check_free_space(folder: &StoreFolder) -> Result<()> {
    let record_bytes = disk_usage(&folder.sled())? + disk_usage(&folder.join(JOURNAL_FOLDER))?;
    let sample_bytes = disk_usage(&folder.join(SAMPLES_FOLDER))?;
    // The records are written four times: to a copy of the old sled, to the new sled, and to both
    // copies of the log.
    let needed_bytes = 4 * record_bytes + sample_bytes + SPARE_BYTES;

    let free_bytes = folder.disk_space()?.free_bytes;
    if free_bytes < needed_bytes {
        return Err(StoreError::Full(format!(
            "upgrading the store needs {} free on its disk, which has {}; \
             make room there, or prune with the earlier ssdrig. The store is unchanged",
            rough_size(needed_bytes),
            rough_size(free_bytes)
        )));
    }
    Ok(())
}

/// Estimates how many bytes of the disk the files in `folder` take.
fn disk_usage(folder: &Path) -> io::Result<u64> {
    let mut bytes = 0;
    for path in files_in(folder)? {
        bytes += path.metadata()?.len().next_multiple_of(FILE_BLOCK_BYTES);
    }
    Ok(bytes)
}
