//! A drive's own self-test: what a step asks for, and what came of it.

use std::fmt;
use std::time::Duration;

use crate::drive::Drive;
use crate::text::name_of;

/// A short self-test takes about this long on an SSD. NVMe allows it two minutes.
const TYPICAL_SHORT_DURATION: Duration = Duration::from_secs(60);

/// An extended self-test is taken to read the whole drive at this rate.
const TYPICAL_SCAN_BYTES_PER_S: u64 = 1_000_000_000;

/// Which of its two self-tests a drive is asked for.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum SelfTestLength {
    #[default]
    Short,
    Extended,
}

impl SelfTestLength {
    pub const NAMES: [(&str, Self); 2] = [("short", Self::Short), ("extended", Self::Extended)];

    pub fn name(self) -> &'static str {
        name_of(&Self::NAMES, self)
    }
}

/// A `self-test` step, as fitted to one drive.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct SelfTest {
    pub length: SelfTestLength,
    /// How long the step may take. `None` leaves that to the drive's own estimate.
    pub timeout: Option<Duration>,
    /// How long a drive of this size typically needs. A simulated drive needs exactly this long.
    pub typical_duration: Duration,
    pub sector_bytes: u32,
}

impl SelfTest {
    pub fn new(length: SelfTestLength, timeout: Option<Duration>, drive: &Drive) -> Self {
        let mut typical_duration = TYPICAL_SHORT_DURATION;
        if length == SelfTestLength::Extended {
            typical_duration +=
                Duration::from_secs(drive.capacity_bytes / TYPICAL_SCAN_BYTES_PER_S);
        }
        Self { length, timeout, typical_duration, sector_bytes: drive.sector_bytes }
    }

    /// How long the step lasts on a typical drive, given that its timeout may cut it short.
    pub fn expected_duration(&self) -> Duration {
        self.typical_duration.min(self.timeout.unwrap_or(Duration::MAX))
    }
}

/// How a self-test ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SelfTestOutcome {
    Passed,
    Failed,
    /// The test was refused, aborted or not seen to end, and so says nothing about the drive.
    Unfinished,
}

impl SelfTestOutcome {
    pub fn name(self) -> &'static str {
        match self {
            Self::Passed => "passed",
            Self::Failed => "failed",
            Self::Unfinished => "unfinished",
        }
    }
}

/// What one self-test came to.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct SelfTestResult {
    pub length: SelfTestLength,
    pub outcome: SelfTestOutcome,
    /// Why the test did not pass, worded to fit inside a longer message.
    pub cause: Option<String>,
    /// The first segment of an NVMe test that failed. Each vendor numbers its own segments.
    pub failing_segment: Option<u32>,
    pub failing_address: Option<FailingAddress>,
}

/// The first address at which a self-test failed. On a striped volume, this is an address of the
/// member that failed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct FailingAddress {
    pub lba: u64,
    pub offset_bytes: u64,
}

impl FailingAddress {
    /// Returns `None` for an `lba` that no drive could have, such as one of all ones.
    pub fn from_lba(lba: u64, sector_bytes: u32) -> Option<Self> {
        Some(Self { lba, offset_bytes: lba.checked_mul(sector_bytes.into())? })
    }
}

impl SelfTestResult {
    pub fn passed(length: SelfTestLength) -> Self {
        let outcome = SelfTestOutcome::Passed;
        Self { length, outcome, cause: None, failing_segment: None, failing_address: None }
    }

    pub fn failed(length: SelfTestLength, cause: impl ToString) -> Self {
        let cause = Some(cause.to_string());
        Self { outcome: SelfTestOutcome::Failed, cause, ..Self::passed(length) }
    }

    pub fn unfinished(length: SelfTestLength, cause: impl ToString) -> Self {
        Self { outcome: SelfTestOutcome::Unfinished, ..Self::failed(length, cause) }
    }
}

/// Writes words such as "short self-test failed in segment 7 at LBA 8 (byte 4096): a read failed".
impl fmt::Display for SelfTestResult {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verb = match self.outcome {
            SelfTestOutcome::Unfinished => "did not finish",
            other => other.name(),
        };
        write!(f, "{} self-test {verb}", self.length.name())?;
        if let Some(segment) = self.failing_segment {
            write!(f, " in segment {segment}")?;
        }
        if let Some(FailingAddress { lba, offset_bytes }) = self.failing_address {
            write!(f, " at LBA {lba} (byte {offset_bytes})")?;
        }
        if let Some(cause) = &self.cause {
            write!(f, ": {cause}")?;
        }
        Ok(())
    }
}
