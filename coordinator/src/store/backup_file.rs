//! Saving a backup. It is private, and takes the place of another only once it has been read back whole.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use prost::Message;
use ssdrig_model::damage::Damage;

use super::backup::{MAGIC, Piece, SEED};
use super::folder::{sync_path, try_lock};
use super::frame::{Frames, HEADER_BYTES};
use super::layout::FORMAT;
use super::{Result, StoreError, format_1};

/// A backup that is being written. Unless it is finished, it leaves nothing behind.
#[derive(Debug)]
pub struct BackupFile {
    path: PathBuf,
    path_if_damaged: Option<PathBuf>,
    draft_path: PathBuf,
    draft: File,
}

#[derive(Debug)]
pub struct SavedBackup {
    /// Where the backup is. One with `damage` never replaces the backup at the path that was asked for.
    pub path: PathBuf,
    pub bytes: u64,
    pub damage: Vec<Damage>,
}

/// The version on the first line of the file at `path`, if that is a backup's, and the line's length.
pub(super) fn first_line(path: &Path) -> io::Result<Option<(u32, u64)>> {
    let mut line = Vec::new();
    BufReader::new(File::open(path)?).take(64).read_until(b'\n', &mut line)?;
    let format =
        str::from_utf8(&line).ok().and_then(|it| it.strip_prefix(MAGIC)?.trim().parse().ok());
    Ok(format.map(|format| (format, line.len() as u64)))
}

/// How many runs the backup at `path` lists, if it is of today's format and its start is sound.
fn count_runs(path: &Path) -> Option<usize> {
    let (_, offset) = first_line(path).ok()??;
    let payload = Frames::open(path, SEED).ok()?.read(offset)?;
    Some(Piece::decode(&payload[..]).ok()?.index?.runs.len())
}

fn refuse_unless_backup(path: &Path) -> Result<()> {
    match path.symlink_metadata() {
        Ok(found) if !found.is_file() || !matches!(first_line(path), Ok(Some(_))) => {
            Err(StoreError::Protected(format!("{} exists, and is not a backup", path.display())))
        }
        _ => Ok(()),
    }
}

fn cannot_write(path: &Path, error: io::Error) -> StoreError {
    StoreError::Unwritable(format!("cannot write {}: {error}", path.display()))
}

impl BackupFile {
    pub fn create(path: &Path) -> Result<Self> {
        refuse_unless_backup(path)?;
        // The name is fixed, so that the next backup takes over a draft that a crash has left.
        let draft_path = path.with_file_name(".ssdrig-backup.draft");
        let open = || loop {
            let flags = rustix::fs::OFlags::NOFOLLOW.bits() as i32;
            let mut options = File::options();
            let draft = options
                .append(true)
                .create(true)
                .mode(0o600)
                .custom_flags(flags)
                .open(&draft_path)?;
            if try_lock(&draft)? && is_at(&draft, &draft_path) {
                return draft.set_len(0).map(|()| draft);
            }
            // Another backup is being saved in this folder.
            draft.lock()?;
        };
        let draft = open().map_err(|error| cannot_write(path, error))?;
        Ok(Self { path: path.to_owned(), path_if_damaged: None, draft_path, draft })
    }

    /// Makes `finish` save the backup at `path` instead if it names any damage, replacing the file there.
    /// Renaming it afterwards would not do, because a crash could leave it with a sound backup's name.
    pub fn if_damaged_save_as(&mut self, path: PathBuf) {
        self.path_if_damaged = Some(path);
    }

    pub fn write(&mut self, chunk: &[u8]) -> Result<()> {
        self.draft.write_all(chunk).map_err(|error| cannot_write(&self.path, error))
    }

    pub fn finish(self) -> Result<SavedBackup> {
        let cannot = |error| cannot_write(&self.path, error);
        self.draft.sync_all().map_err(cannot)?;
        let (bytes, damage) = (self.draft.metadata()?.len(), self.read_back()?);
        let path = if damage.is_empty() {
            self.refuse_to_replace_much_larger(bytes)?;
            self.path.clone()
        } else {
            self.path_for_damaged()?
        };
        fs::rename(&self.draft_path, &path).map_err(cannot)?;
        sync_path(std::path::absolute(&path)?.parent().expect("it is a file")).map_err(cannot)?;
        Ok(SavedBackup { path, bytes, damage })
    }

    /// Chooses where a backup that names damage goes, so that it does not replace the last good one.
    fn path_for_damaged(&self) -> Result<PathBuf> {
        if let Some(path) = &self.path_if_damaged {
            return Ok(path.clone());
        }
        let mut path = self.path.clone();
        if let Ok(Some(_)) = first_line(&path) {
            path.as_mut_os_string().push(".damaged");
            refuse_unless_backup(&path)?;
        }
        Ok(path)
    }

    /// Protects the last good backup of a lab that has lost its home while its nightly backup goes on.
    fn refuse_to_replace_much_larger(&self, bytes: u64) -> Result<()> {
        let Ok(Some((format, _))) = first_line(&self.path) else { return Ok(()) };
        // A backup of format 1 takes several times the room for the same samples.
        let most_bytes = if format < FORMAT { 16 * bytes } else { 2 * bytes };
        if self.path.metadata()?.len() > most_bytes
            || count_runs(&self.path)
                .zip(count_runs(&self.draft_path))
                .is_some_and(|(old, new)| old > 2 * new)
        {
            return Err(StoreError::Protected(format!(
                "{} has over twice the size or the runs of this backup, and is kept; if this home has lost its runs, restore it, and otherwise choose another name",
                self.path.display()
            )));
        }
        Ok(())
    }

    /// Reads the draft from the disk, and returns the damage that it says its store had.
    fn read_back(&self) -> Result<Vec<Damage>> {
        let frames = Frames::open(&self.draft_path, SEED)?;
        frames.bypass_cache();
        let unsound =
            || cannot_write(&self.path, io::Error::other("it did not read back as it was sent"));
        let (format, mut offset) = first_line(&self.draft_path)?.ok_or_else(unsound)?;
        if format == 1 {
            return format_1::read_backup(&self.draft_path, |_| Ok(())).map(|()| Vec::new());
        }
        loop {
            let payload = frames.read(offset).ok_or_else(unsound)?;
            offset += HEADER_BYTES + payload.len() as u64;
            if let Some(end) = Piece::decode(&payload[..])?.end {
                return Ok(end.damage.into_iter().map(Into::into).collect());
            }
        }
    }
}

impl Drop for BackupFile {
    fn drop(&mut self) {
        if is_at(&self.draft, &self.draft_path) {
            let _ = fs::remove_file(&self.draft_path);
        }
    }
}

fn is_at(file: &File, path: &Path) -> bool {
    use std::os::unix::fs::MetadataExt;
    matches!((file.metadata(), path.metadata()), (Ok(open), Ok(named)) if open.ino() == named.ino())
}
