//! Erases a drive with its own erase command, and checks that the data is gone.
//!
//! # Calling contract
//!
//! 1. The caller has the drive open for its exclusive use, and calls
//!    [`DriveControls::prepare_erase`]. That changes nothing, and returns a [`PreparedErase`] whose
//!    `deadline` the caller may replace.
//! 2. The caller saves a quarantine record on the host, which keeps other runs off the drive, with
//!    [`PreparedErase::interruption_warning`] as the reason. An erase cannot be stopped, so the
//!    drive must stay quarantined if ssdrig dies now.
//! 3. The caller runs [`PreparedErase::perform`] on a thread that it can abandon. That thread keeps
//!    the drive's lock file locked, so that no other run can take the drive even if this run gives
//!    up. Until `perform` returns, nothing else may send the drive a command or an I/O. Meanwhile
//!    any thread may call [`PreparedErase::share_done`].
//! 4. On `Ok`, the erase is done and checked. On [`EraseError::Refused`], the drive erased nothing,
//!    and another method may be tried. Either way the caller removes the quarantine. On
//!    [`EraseError::Failed`], or if `perform` overruns the deadline, the quarantine stays.
//!
//! Drives have been known to report success and erase nothing. So `perform` first writes *marks*,
//! which are blocks of test data spread across the drive, and afterwards checks that none is left.
//! The marks overwrite data even if the drive then refuses the erase.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;
use std::{fmt, io};

use memmap2::MmapMut;
use rustix::fs::{SeekFrom, seek};
use ssdrig_model::drive::EraseMethod;

use super::DriveControls;
use super::ata::{AtaDrive, UNLOCK_ADVICE};
use super::nvme::NvmeDrive;
use super::passthrough::Passthrough;
use crate::pattern::{FoundData, Pattern, SECTOR_BYTES};

/// This many marks are spread evenly from the start of the drive to its end.
const MARK_COUNT: u64 = 64;

/// The size of one mark, which is a whole number of sectors on any drive.
const MARK_BYTES: u64 = 64 << 10;

/// All test data encodes the serial number of the write that it came from. The marks use this
/// serial number.
const MARK_SERIAL: u64 = 0;

/// The default deadline is twice the drive's own estimate, but no less than this.
const MIN_DEADLINE: Duration = Duration::from_secs(30 * 60);

/// The default deadline for an ATA secure erase that has no estimate. It is long because the drive
/// may be a hard disk that overwrites every sector.
const UNESTIMATED_SECURE_ERASE_DEADLINE: Duration = Duration::from_secs(24 * 3600);

/// An erase that the drive offers, ready to be performed. The [module](self) has the contract.
#[derive(Debug, Clone, Copy)]
pub(crate) struct PreparedErase {
    method: EraseMethod,
    /// The drive's own estimate of how long the erase takes, if it gives one.
    estimate: Option<Duration>,
    /// How long the erase may take before it counts as failed.
    pub deadline: Duration,
}

/// Why an erase, or a command that it needs, did not succeed. Each variant holds the reason, worded
/// to fit inside a longer message, such as "it refused SECURITY ERASE UNIT".
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum EraseError {
    /// The drive or the kernel declined the command without acting on it. Many healthy consumer
    /// drives do that, so it is not a fault.
    Refused(String),
    /// The command went wrong, and the drive's state is unknown.
    Failed(String),
}

impl fmt::Display for EraseError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self::Refused(why) | Self::Failed(why)) = self;
        f.write_str(why)
    }
}

impl EraseError {
    /// Classifies the error of a pass-through ioctl. It is a refusal only if the errno shows that
    /// the command never reached the drive.
    pub(super) fn from_ioctl_error(command_name: &str, error: &io::Error) -> Self {
        let was_not_sent = matches!(
            error.raw_os_error(),
            Some(libc::EACCES | libc::EINVAL | libc::ENOMEM | libc::ENOTTY | libc::EPERM)
        );
        if was_not_sent {
            Self::Refused(format!("the kernel would not send {command_name}: {error}"))
        } else {
            Self::Failed(format!("{command_name} could not be sent, or had no answer: {error}"))
        }
    }
}

/// Other commands, such as Identify, are sent by the same functions as an erase, and so also fail
/// with an `EraseError`. Their callers handle a refusal and a failure alike, so only the reason is
/// kept.
impl From<EraseError> for String {
    fn from(error: EraseError) -> Self {
        error.to_string()
    }
}

/// How much of an erase the drive reports as done. The erasing thread sets it, and another thread
/// reads it.
#[derive(Debug, Default)]
pub(crate) struct EraseProgress {
    thousandths: AtomicU32,
}

impl EraseProgress {
    /// Sets the share that is done, from 0 to 1.
    pub(super) fn set(&self, share: f64) {
        self.thousandths.store((share * 1000.0) as u32, Ordering::Relaxed);
    }

    /// Returns the share that is done, from 0 to 1.
    pub(super) fn get(&self) -> f64 {
        f64::from(self.thousandths.load(Ordering::Relaxed)) / 1000.0
    }
}

impl PreparedErase {
    pub(super) fn new(method: EraseMethod, estimate: Option<Duration>) -> Self {
        let deadline = match estimate {
            Some(estimate) => MIN_DEADLINE.max(2 * estimate),
            None if method == EraseMethod::SecureErase => UNESTIMATED_SECURE_ERASE_DEADLINE,
            None => MIN_DEADLINE,
        };
        Self { method, estimate, deadline }
    }

    /// Returns the share of the erase that is done, from 0 to 1.
    pub fn share_done(self, progress: &EraseProgress, elapsed: Duration) -> f64 {
        // An ATA drive reports no progress, so its share is derived from its estimate.
        if self.method == EraseMethod::SecureErase
            && let Some(estimate) = self.estimate
        {
            return elapsed.div_duration_f64(estimate).min(0.99);
        }
        progress.get()
    }

    /// Returns what an operator must know about the drive if ssdrig does not see this erase end.
    pub fn interruption_warning(self) -> String {
        let advice = match self.method {
            EraseMethod::Format => "It may still be formatting, or need another format",
            EraseMethod::Sanitize => {
                "It refuses I/O until it is done, even after a power cycle: see `nvme sanitize-log`"
            }
            EraseMethod::SecureErase => UNLOCK_ADVICE,
        };
        format!("its {} may not have finished. {advice}", self.method.name())
    }

    /// Writes the marks, erases the drive, and checks that the marks are gone. This blocks for the
    /// whole erase.
    pub fn perform(
        self,
        controls: &DriveControls,
        progress: &EraseProgress,
    ) -> Result<(), EraseError> {
        self.perform_through(&**controls.file, &controls.file, progress)
    }

    /// Does the work of [`perform`](Self::perform). Commands go to `passthrough` and the marks go
    /// to `file`. Both are the same descriptor except in tests.
    pub(super) fn perform_through(
        self,
        passthrough: &dyn Passthrough,
        file: &File,
        progress: &EraseProgress,
    ) -> Result<(), EraseError> {
        use EraseError::{Failed, Refused};

        let marks = EraseMarks::write(file).map_err(|error| {
            Failed(format!("test data could not be written before the erase: {error}"))
        })?;

        let nvme = || NvmeDrive::new(passthrough).map_err(Refused);
        let result = match self.method {
            EraseMethod::Format => nvme()?.format(self.deadline, progress),
            EraseMethod::Sanitize => nvme()?.sanitize(self.deadline, progress),
            EraseMethod::SecureErase => AtaDrive::new(passthrough).secure_erase(self.deadline),
        };
        // The marks are not read after a failed erase, because the drive may still be erasing.
        if let Err(Failed(_)) = result {
            return result;
        }

        // The drive is believed only if the marks agree: a success must have removed all the marks,
        // and a refusal must have removed none.
        let surviving = marks
            .find_surviving(file)
            .map_err(|error| Failed(format!("it could not be read afterwards: {error}")))?;
        match result {
            Ok(()) if surviving.is_empty() => Ok(()),
            Ok(()) => Err(Failed(format!(
                "the drive reported success, but {} of the {MARK_COUNT} test blocks that were \
                 written before the erase are still on it, the first at byte {}",
                surviving.len(),
                surviving[0]
            ))),
            Err(refusal) if surviving.len() as u64 == MARK_COUNT => Err(refusal),
            Err(refusal) => Err(Failed(format!("{refusal}, and yet some of its data is gone"))),
        }
    }
}

/// Blocks of test data that are written across a drive before an erase, and looked for after it.
struct EraseMarks {
    /// A new random pattern, so that no earlier data can pass for a mark.
    pattern: Pattern,
    offsets: Vec<u64>,
    /// A buffer for one mark. It is an anonymous mapping, which is aligned for direct I/O.
    buffer: MmapMut,
}

impl EraseMarks {
    fn write(file: &File) -> io::Result<Self> {
        // The drive is divided into slots, each the size of one mark. The marks go in evenly spaced
        // slots, from the first slot to the last.
        let size_bytes = seek(file, SeekFrom::End(0))?;
        let last_slot = (size_bytes / MARK_BYTES).saturating_sub(1);
        let offsets: Vec<_> =
            (0..MARK_COUNT).map(|mark| last_slot * mark / (MARK_COUNT - 1) * MARK_BYTES).collect();

        let pattern = Pattern::random().map_err(io::Error::other)?;
        let mut buffer = MmapMut::map_anon(MARK_BYTES as usize)?;
        for &offset in &offsets {
            pattern.fill(&mut buffer, offset, MARK_SERIAL, SECTOR_BYTES);
            file.write_all_at(&buffer, offset)?;
        }
        // The marks must be on the medium, and not in a cache, when the erase begins.
        file.sync_data()?;
        Ok(Self { pattern, offsets, buffer })
    }

    /// Returns the offset of each mark that still has its test data in at least one sector.
    fn find_surviving(mut self, file: &File) -> io::Result<Vec<u64>> {
        let mut surviving = Vec::new();
        for offset in self.offsets {
            file.read_exact_at(&mut self.buffer, offset)?;
            let mut survives = false;
            self.pattern.recognise(&self.buffer, offset, &mut |_, found| {
                survives |= found == FoundData::Written(MARK_SERIAL)
            });
            if survives {
                surviving.push(offset);
            }
        }
        Ok(surviving)
    }
}
