//! A [`ScratchFile`] is the file that `ssdrig bench` tests in a folder. The run makes it, so it
//! needs no enrolment. It never has a name, so the kernel frees it when the process ends, however
//! that happens.

use std::io;
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use memmap2::MmapMut;
use rustix::fs::{self, FallocateFlags, OFlags};
use rustix::io::Errno;
use rustix::process::{Resource, getrlimit};
use ssdrig_model::drive::{Drive, FOLDER_IDENTITY_PREFIX, Medium, PATH_LABEL};
use ssdrig_model::event::Halt;
use ssdrig_model::units::{GIB, MIB, rough_size};

use super::facts::DriveFacts;
use super::holes::holes;
use super::{Enrolments, MIN_DRIVE_BYTES, refused, rig_failed, usage_error};
use crate::hardware::{WritableFile, memory};
use crate::pattern::{Pattern, SECTOR_BYTES};
use crate::timeout;

/// The size of each write that fills the file.
const FILL_BLOCK_BYTES: u64 = 4 * MIB;

/// A file with no name, which is open for one run to read, write and TRIM.
#[derive(Debug)]
pub(crate) struct ScratchFile {
    pub(super) file: WritableFile,
    /// The name that the run's results give the file.
    pub(super) name: String,
    pub(super) facts: DriveFacts,
    /// Whether the descriptor has `O_DIRECT`, which some file systems do not support.
    pub(super) is_direct: bool,
    /// The canonical path of the folder that the file is in.
    folder: PathBuf,
    folder_inode: u64,
}

impl ScratchFile {
    /// Makes a file of `size_bytes` in `folder`, and reserves its space. Nothing is written yet.
    pub fn create(folder: &Path, size_bytes: u64, enrolments: &Enrolments) -> Result<Self, Halt> {
        let shown = folder.display();
        let failed = |error: io::Error| refused(format!("no file can be made in {shown}: {error}"));
        if size_bytes < MIN_DRIVE_BYTES {
            return Err(usage_error("a test file must be at least 1MiB; give a larger --size"));
        }

        // With `O_EXCL`, the file can never be given a name.
        let file = WritableFile::open(folder, libc::O_TMPFILE | libc::O_EXCL)
            .map_err(|error| explain_failure_to_create(folder, error))?;
        check_room(&file, folder, size_bytes)?;
        file.set_len(size_bytes).map_err(failed)?;

        // The space is taken at once, so that another bench counts it as used. Not every file system
        // can do that.
        match fs::fallocate(&*file, FallocateFlags::empty(), 0, size_bytes) {
            Ok(()) | Err(Errno::OPNOTSUPP) => {}
            Err(errno) => {
                return Err(refused(format!(
                    "a file of {} cannot be made in {shown}: {}; give a smaller --size",
                    rough_size(size_bytes),
                    io::Error::from(errno)
                )));
            }
        }

        let metadata = file.metadata().map_err(failed)?;
        let folder = folder.canonicalize().map_err(failed)?;
        Ok(Self {
            name: enrolments.unused_name(&folder),
            facts: DriveFacts::from_writable_file(&file, &metadata, size_bytes),
            is_direct: fs::fcntl_setfl(&*file, OFlags::DIRECT).is_ok(),
            folder_inode: folder.metadata().map_err(failed)?.ino(),
            folder,
            file,
        })
    }

    pub(super) fn describe(&self, host: &str) -> Drive {
        let path = self.folder.to_string_lossy().into_owned();
        Drive {
            // The identity is the folder's, so that the runs in one folder share a history.
            identity: format!("{FOLDER_IDENTITY_PREFIX}{host}/{}{path}", self.folder_inode),
            medium: Medium::File,
            model: "temporary file".to_owned(),
            labels: [(PATH_LABEL.to_owned(), path)].into(),
            ..self.facts.to_drive(host, &self.name, None)
        }
    }

    /// Writes all of the file. `stop_reason` is called between writes, and returns why the run must
    /// stop, if it must.
    pub fn fill(&self, stop_reason: impl Fn() -> Option<Halt>) -> Result<(), Halt> {
        self.write_ranges(std::iter::once(0..self.capacity_bytes()), stop_reason)?;
        Ok(())
    }

    /// Writes the parts of the file that a TRIM has emptied, and returns their size in bytes.
    pub fn fill_holes(&self, stop_reason: impl Fn() -> Option<Halt>) -> Result<u64, Halt> {
        self.write_ranges(holes(&self.file, self.capacity_bytes()), stop_reason)
    }

    /// Returns the size of the file's whole sectors, which are all that a step can reach.
    fn capacity_bytes(&self) -> u64 {
        self.facts.size_bytes - self.facts.size_bytes % u64::from(self.facts.sector_bytes)
    }

    /// Writes incompressible data to `ranges`, and returns how many bytes that was.
    fn write_ranges(
        &self,
        ranges: impl Iterator<Item = Range<u64>>,
        stop_reason: impl Fn() -> Option<Halt>,
    ) -> Result<u64, Halt> {
        let failed = |why: String| {
            rig_failed(format!("the file in {} could not be written: {why}", self.folder.display()))
        };
        let pattern = Pattern::random().map_err(|error| failed(error.to_string()))?;
        // An anonymous mapping is page-aligned, as direct I/O requires.
        let mut buffer = MmapMut::map_anon(FILL_BLOCK_BYTES as usize)
            .map_err(|error| failed(error.to_string()))?;

        let mut written_bytes = 0;
        for range in ranges {
            for offset in range.clone().step_by(FILL_BLOCK_BYTES as usize) {
                if let Some(halt) = stop_reason() {
                    return Err(halt);
                }
                let bytes = FILL_BLOCK_BYTES.min(range.end - offset) as usize;
                pattern.fill(&mut buffer[..bytes], offset, 1, SECTOR_BYTES);

                let file = self.file.clone();
                let write = move || match file.write_all_at(&buffer[..bytes], offset) {
                    Ok(()) => Ok(buffer),
                    Err(error) => Err(error.to_string()),
                };
                buffer = timeout::run_drive_command(write).map_err(failed)?;
                written_bytes += bytes as u64;
            }
        }
        Ok(written_bytes)
    }
}

fn explain_failure_to_create(folder: &Path, error: io::Error) -> Halt {
    let shown = folder.display();
    // A kernel that is too old to know `O_TMPFILE` gives `EISDIR`.
    if matches!(error.raw_os_error(), Some(libc::EOPNOTSUPP | libc::EISDIR)) {
        return refused(format!(
            "the file system of {shown} cannot make a file with no name (O_TMPFILE), so a run that \
             was killed would leave its file behind; choose another folder, or make a file to keep \
             with `ssdrig enroll FILE --name NAME --create SIZE`"
        ));
    }
    refused(format!(
        "no file can be made in {shown}: {error}; choose a folder that you can write to, or name a \
         file to read"
    ))
}

/// Refuses a size that would nearly fill the file system of the new `file`, or that the process may
/// not write.
fn check_room(file: &WritableFile, folder: &Path, size_bytes: u64) -> Result<(), Halt> {
    let refuse = |why: String, max_bytes: u64| {
        let advice = match max_bytes / MIB {
            0 => "choose another folder".to_owned(),
            max_mib => format!("give --size {max_mib}MiB or less, or choose another folder"),
        };
        let size = rough_size(size_bytes);
        Err(refused(format!("a file of {size} in {} {why}; {advice}", folder.display())))
    };

    // A file system with no size limit, such as ramfs, reports no blocks at all.
    if let Ok(file_system) = fs::fstatvfs(&**file)
        && file_system.f_blocks > 0
    {
        let total_bytes = file_system.f_blocks.saturating_mul(file_system.f_frsize);
        let free_bytes = file_system.f_bavail.saturating_mul(file_system.f_frsize);
        let max_bytes = max_file_bytes(total_bytes, free_bytes);
        if size_bytes > max_bytes {
            let free = rough_size(free_bytes);
            return refuse(
                format!("would nearly fill its file system, which has {free} free"),
                max_bytes,
            );
        }
    }
    // A tmpfs may be allowed more than the machine has.
    if memory::is_in_memory(file)
        && let Some(free_bytes) = memory::free_bytes()
        && size_bytes > free_bytes / 2
    {
        let free = rough_size(free_bytes);
        return refuse(format!("would be in RAM, of which only {free} is free"), free_bytes / 2);
    }
    // The kernel kills a process that goes past this limit.
    if let Some(limit_bytes) = getrlimit(Resource::Fsize).current
        && size_bytes > limit_bytes
    {
        return refuse("would be larger than `ulimit -f` allows".to_owned(), limit_bytes);
    }
    Ok(())
}

/// Returns the size of the largest file that leaves room for other programs. It leaves a tenth of
/// the free space, and also 1 GiB, or a tenth of the file system if that is less.
fn max_file_bytes(total_bytes: u64, free_bytes: u64) -> u64 {
    let spare_bytes = (free_bytes / 10).max(GIB.min(total_bytes / 10));
    free_bytes.saturating_sub(spare_bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_leaves_a_tenth_of_the_free_space_and_a_gib_or_a_tenth_of_the_file_system() {
        assert_eq!(max_file_bytes(1000 * GIB, 100 * GIB), 90 * GIB);
        assert_eq!(max_file_bytes(1000 * GIB, 3 * GIB), 2 * GIB);
        assert_eq!(max_file_bytes(1000 * GIB, 900 * MIB), 0);
        assert_eq!(max_file_bytes(100 * MIB, 50 * MIB), 40 * MIB);
    }
}
