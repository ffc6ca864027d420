//! Erasing a drive, and finding out whether it did.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;
use std::{fmt, io};

use memmap2::MmapMut;
use rustix::fs::{SeekFrom, seek};
use ssdrig_model::drive::EraseMethod;

use super::Controls;
use super::ata::{Ata, UNLOCK_ADVICE};
use super::nvme::Nvme;
use super::passthrough::Port;
use crate::pattern::{Found, Pattern, SECTOR_BYTES};

/// This many marks are spread from the start of the drive to its end. Each is whole sectors of any drive.
const MARKS: u64 = 64;
const MARK_BYTES: u64 = 64 << 10;

/// The usual deadline is twice the drive's estimate, and at least this.
const LEAST_DEADLINE: Duration = Duration::from_secs(30 * 60);

/// The deadline for a secure erase with no estimate, which may be overwriting a hard disk.
const LONG_DEADLINE: Duration = Duration::from_secs(24 * 3600);

/// An erase that the drive can do.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Erase {
    method: EraseMethod,
    estimate: Option<Duration>,
    pub deadline: Duration,
}

/// Why a drive was not erased. Each reason is a clause.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum EraseError {
    /// The drive or the kernel declined the command, and the drive is as it was. Many healthy
    /// consumer drives do that, so it is no fault.
    Refused(String),
    Failed(String),
}

impl fmt::Display for EraseError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self::Refused(why) | Self::Failed(why)) = self;
        f.write_str(why)
    }
}

impl EraseError {
    /// Sorts out an error from the kernel, for the command of this `name`.
    pub(super) fn unanswered(name: &str, error: &io::Error) -> Self {
        let was_not_sent = [libc::EACCES, libc::EINVAL, libc::ENOMEM, libc::ENOTTY, libc::EPERM];
        if error.raw_os_error().is_some_and(|errno| was_not_sent.contains(&errno)) {
            Self::Refused(format!("the kernel would not send {name}: {error}"))
        } else {
            Self::Failed(format!("{name} could not be sent, or had no answer: {error}"))
        }
    }
}

/// Most commands are only questions, for which it does not matter why there was no answer.
impl From<EraseError> for String {
    fn from(error: EraseError) -> Self {
        error.to_string()
    }
}

/// How much of an erase the drive says is done, in thousandths.
#[derive(Debug, Default)]
pub(crate) struct Progress(AtomicU32);

impl Progress {
    pub(super) fn set(&self, share: f64) {
        self.0.store((share * 1000.0) as u32, Ordering::Relaxed);
    }

    pub(super) fn get(&self) -> f64 {
        f64::from(self.0.load(Ordering::Relaxed)) / 1000.0
    }
}

impl Erase {
    pub(super) fn new(method: EraseMethod, estimate: Option<Duration>) -> Self {
        let deadline = match estimate {
            None if method == EraseMethod::SecureErase => LONG_DEADLINE,
            _ => LEAST_DEADLINE.max(2 * estimate.unwrap_or_default()),
        };
        Self { method, estimate, deadline }
    }

    /// The share that is done. An ATA drive says nothing, so that goes by its estimate.
    pub fn share_done(self, progress: &Progress, elapsed: Duration) -> f64 {
        match self.estimate.filter(|_| self.method == EraseMethod::SecureErase) {
            Some(estimate) => elapsed.div_duration_f64(estimate).min(0.99),
            None => progress.get(),
        }
    }

    /// What an operator must know if it is cut short.
    pub fn caution(self) -> String {
        let advice = match self.method {
            EraseMethod::Format => "It may still be formatting, or need another format",
            EraseMethod::Sanitize => {
                "It refuses I/O until it is done, even after a power cycle: see `nvme sanitize-log`"
            }
            EraseMethod::SecureErase => UNLOCK_ADVICE,
        };
        format!("its {} was not seen to its end. {advice}", self.method.name())
    }

    pub fn perform(self, controls: &Controls, progress: &Progress) -> Result<(), EraseError> {
        self.perform_through(&*controls.file, &controls.file, progress)
    }

    /// Drives have been known to report success and erase nothing, so it must remove some marks.
    pub(super) fn perform_through(
        self,
        port: &dyn Port,
        file: &File,
        progress: &Progress,
    ) -> Result<(), EraseError> {
        use EraseError::{Failed, Refused};
        let marks = Marks::write(file)
            .map_err(|error| Failed(format!("it could not be marked beforehand: {error}")))?;
        let nvme = || Nvme::new(port).map_err(Refused);
        let answer = match self.method {
            EraseMethod::Format => nvme()?.format(self.deadline, progress),
            EraseMethod::Sanitize => nvme()?.sanitize(self.deadline, progress),
            EraseMethod::SecureErase => Ata(port).erase(self.deadline),
        };
        if let Err(Failed(_)) = answer {
            return answer;
        }
        let survivors = marks
            .survivors(file)
            .map_err(|error| Failed(format!("it could not be read afterwards: {error}")))?;
        match (answer, survivors.first()) {
            (Ok(()), None) => Ok(()),
            (Ok(()), Some(first)) => Err(Failed(format!(
                "the drive reported success, and {} of {MARKS} marks are still on it, the first at byte {first}",
                survivors.len()
            ))),
            (Err(refusal), _) if survivors.len() as u64 == MARKS => Err(refusal),
            (Err(refusal), _) => {
                Err(Failed(format!("{refusal}, and yet some of its data is gone")))
            }
        }
    }
}

struct Marks {
    pattern: Pattern,
    offsets: Vec<u64>,
    buffer: MmapMut,
}

impl Marks {
    fn write(file: &File) -> io::Result<Self> {
        let last = (seek(file, SeekFrom::End(0))? / MARK_BYTES).saturating_sub(1);
        let offsets: Vec<_> =
            (0..MARKS).map(|mark| last * mark / (MARKS - 1) * MARK_BYTES).collect();
        let pattern = Pattern::random().map_err(io::Error::other)?;
        let mut buffer = MmapMut::map_anon(MARK_BYTES as usize)?;
        for offset in &offsets {
            pattern.fill(&mut buffer, *offset, 0, SECTOR_BYTES);
            file.write_all_at(&buffer, *offset)?;
        }
        file.sync_data().map(|()| Self { pattern, offsets, buffer })
    }

    fn survivors(mut self, file: &File) -> io::Result<Vec<u64>> {
        let mut survivors = Vec::new();
        for offset in self.offsets {
            file.read_exact_at(&mut self.buffer, offset)?;
            let mut survives = false;
            self.pattern.recognise(&self.buffer, offset, &mut |_, found| {
                survives |= found == Found::Written(0)
            });
            survivors.extend(survives.then_some(offset));
        }
        Ok(survivors)
    }
}
