//! A drive's health, in the same terms for NVMe, ATA and SCSI drives.

use std::time::Duration;

/// The [`wear_ppm`](Health::wear_ppm) of a drive that has used all of its rated life.
const WORN_OUT_PPM: u64 = 1_000_000;

/// What a drive reports about its own health. Anything that the drive does not report is `None`.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Health {
    /// Whether the drive passes its own health assessment, not counting a temperature warning.
    pub passed: Option<bool>,
    pub host_bytes_written: Option<u64>,
    pub host_bytes_read: Option<u64>,
    /// The number of reads and writes that the drive could not recover.
    pub media_errors: Option<u64>,
    /// The number of sectors that the drive has replaced with spares. SCSI calls them grown
    /// defects.
    pub reallocated_sectors: Option<u64>,
    /// The number of sectors that the drive could not read, and will replace when they are next
    /// written.
    pub pending_sectors: Option<u64>,
    /// How much of the drive's rated life is used, in millionths. This can exceed a million.
    pub wear_ppm: Option<u64>,
    pub spare_percent: Option<u64>,
    pub temperature_c: Option<i64>,
    /// Whether the drive reports that its temperature is past one of its thresholds right now.
    pub temperature_warning: Option<bool>,
    /// The sum of an NVMe drive's thermal counters, which grows whenever the drive throttles or
    /// spends time too hot. The counters mix events and times, so only the sum's growth means
    /// anything.
    pub throttle_count: Option<u64>,
    pub power_on_hours: Option<u64>,
    pub unsafe_shutdowns: Option<u64>,
    /// The drive's lifetime writes to flash, and the host's lifetime writes to the drive. Both are
    /// in the same unit, which depends on the drive.
    pub flash_and_host_writes: Option<(u64, u64)>,
    /// An NVMe drive's error log. It has no part in the drive's [status](Self::status), because a
    /// healthy drive also logs each command that it does not support.
    pub error_log: Option<ErrorLog>,
    pub ocp: Option<Box<OcpHealth>>,
    /// Why the health could not be read, worded to fit inside a longer message, as in "it is being
    /// erased".
    pub unknown_because: Option<String>,
}

/// The Error Information log of an NVMe drive.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct ErrorLog {
    /// The number of entries that the drive has made in its life.
    pub count: u64,
    /// The newest entries, with the newest first. A reading in a run has only those that are new
    /// since the run's previous reading, and so the first reading has none.
    pub entries: Vec<LoggedError>,
}

/// One entry of an [`ErrorLog`].
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct LoggedError {
    /// The drive numbers its entries from 1, over its whole life.
    pub number: u64,
    /// The Status Code Type and the Status Code, as in 0x281.
    pub status: u32,
    /// The status in words.
    pub meaning: String,
    /// Whether the drive only declined a command, which is no fault of the drive.
    pub is_refusal: bool,
    /// The submission queue of the command, if the error is about one. The admin queue is 0.
    pub queue: Option<u32>,
    pub namespace: Option<u32>,
    /// The first sector that a media error affected.
    pub lba: Option<u64>,
}

/// The extended SMART log (C0h) of a drive that follows the Open Compute Project's Datacenter NVMe
/// SSD Specification. A field that the drive marks as not kept is `None`.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct OcpHealth {
    /// The bytes that the drive has written to its flash, for the host and for itself.
    pub flash_bytes_written: Option<u64>,
    pub flash_bytes_read: Option<u64>,
    /// The number of retired flash blocks that held user data.
    pub bad_user_blocks: Option<u64>,
    /// The number of retired flash blocks that held the drive's own data.
    pub bad_system_blocks: Option<u64>,
    /// The number of times that the drive rebuilt data from its parity.
    pub parity_recoveries: Option<u64>,
    pub uncorrectable_reads: Option<u64>,
    /// The most times that any block of user data has been erased.
    pub max_erase_count: Option<u64>,
    pub min_erase_count: Option<u64>,
    /// The number of times that the drive throttled because of heat. This stops at 255.
    pub throttling_events: Option<u64>,
    /// How hard the drive is throttling now, from 0 (not at all) to 3.
    pub throttling_level: Option<u64>,
    pub correctable_pcie_errors: Option<u64>,
    /// The number of shutdowns in which the drive could not save all its data.
    pub incomplete_shutdowns: Option<u64>,
    pub free_blocks_percent: Option<u64>,
    /// The energy that the power-loss capacitors hold, as a percentage of what the drive needs.
    pub capacitor_health_percent: Option<u64>,
}

/// A drive's health in one word.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum HealthStatus {
    Unknown,
    Good,
    /// The drive does not report that it is failing, but has media errors or bad sectors, or is
    /// worn out.
    Doubtful,
    /// The drive fails its own health assessment.
    Failing,
}

/// One reading of a drive's health during a run.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct HealthReading {
    /// The drive's position in the run, counted from 0. Each member of a striped volume has a
    /// position of its own.
    pub bay: u32,
    pub phase: HealthPhase,
    /// The time since the run, or its latest retry, started on this drive.
    pub elapsed: Duration,
    pub health: Health,
}

/// When a health reading was taken: before the drive's steps, during them, or after them.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum HealthPhase {
    Before,
    During,
    After,
}

impl Health {
    /// Makes the value for a drive whose health could not be read. `because` is the reason, such as
    /// "it is being erased".
    pub fn unknown(because: impl ToString) -> Self {
        Self { unknown_because: Some(because.to_string()), ..Self::default() }
    }

    pub fn wear_percent(&self) -> Option<f64> {
        self.wear_ppm.map(|ppm| ppm as f64 / 1e4)
    }

    /// The drive's write amplification over its whole life.
    pub fn write_amplification(&self) -> Option<f64> {
        let (flash_writes, host_writes) = self.flash_and_host_writes?;
        if flash_writes == 0 || host_writes == 0 {
            return None;
        }
        Some(flash_writes as f64 / host_writes as f64)
    }

    pub fn status(&self) -> HealthStatus {
        let defect_counts = [self.media_errors, self.reallocated_sectors, self.pending_sectors];
        let has_defects = defect_counts.iter().any(|count| count.unwrap_or(0) > 0);
        let is_worn_out = self.wear_ppm.is_some_and(|ppm| ppm >= WORN_OUT_PPM);

        match self.passed {
            Some(false) => HealthStatus::Failing,
            _ if has_defects || is_worn_out => HealthStatus::Doubtful,
            Some(true) => HealthStatus::Good,
            None => HealthStatus::Unknown,
        }
    }

    /// Says how the drive's health has got worse since an `earlier` reading, in words such as "its
    /// media errors rose from 7 to 8". Only two changes count: new media errors, and beginning to
    /// fail the drive's own assessment. Returns `None` if neither has happened.
    pub fn degradation_since(&self, earlier: &Self) -> Option<String> {
        if let (Some(before), Some(now)) = (earlier.media_errors, self.media_errors)
            && now > before
        {
            return Some(format!("its media errors rose from {before} to {now}"));
        }
        if earlier.passed == Some(true) && self.passed == Some(false) {
            return Some("it now says that it is failing".to_owned());
        }
        None
    }
}

impl HealthStatus {
    pub fn name(self) -> &'static str {
        match self {
            Self::Unknown => "unknown",
            Self::Good => "good",
            Self::Doubtful => "doubtful",
            Self::Failing => "failing",
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn passed_with(media_errors: u64) -> Health {
        Health { passed: Some(true), media_errors: Some(media_errors), ..Health::default() }
    }

    #[test]
    fn only_a_drive_that_passes_with_no_media_errors_is_good() {
        let silent = Health { passed: None, ..passed_with(0) };
        let failed = Health { passed: Some(false), ..passed_with(0) };
        assert_eq!(passed_with(0).status(), HealthStatus::Good);
        assert_eq!(passed_with(7).status(), HealthStatus::Doubtful);
        assert_eq!(silent.status(), HealthStatus::Unknown);
        assert_eq!(failed.status(), HealthStatus::Failing);
    }

    #[test]
    fn new_media_errors_count_as_degradation_and_old_ones_do_not() {
        assert_eq!(passed_with(7).degradation_since(&passed_with(7)), None);
        assert_eq!(passed_with(7).degradation_since(&Health::unknown("")), None);
        assert!(passed_with(8).degradation_since(&passed_with(7)).unwrap().contains("from 7 to 8"));
    }
}
