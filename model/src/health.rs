//! A drive's health, in the same terms whoever made it. What a drive does not tell is `None`.

use std::time::Duration;

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Health {
    /// The drive's own verdict, leaving aside a warning about its temperature.
    pub passed: Option<bool>,
    pub host_bytes_written: Option<u64>,
    pub host_bytes_read: Option<u64>,
    /// Reads and writes that it could not recover.
    pub media_errors: Option<u64>,
    /// Sectors that it has replaced with spares. SCSI calls them grown defects.
    pub reallocated_sectors: Option<u64>,
    /// Sectors that it could not read, and will replace when they are next written.
    pub pending_sectors: Option<u64>,
    /// How much of its rated life is used, in millionths. It can pass a million.
    pub wear_ppm: Option<u64>,
    pub spare_percent: Option<u64>,
    pub temperature_c: Option<i64>,
    /// Whether it says that its temperature is past one of its thresholds right now.
    pub temperature_warning: Option<bool>,
    /// A count that grows whenever it throttles or spends time too hot. Only the growth means anything.
    pub throttle_count: Option<u64>,
    pub power_on_hours: Option<u64>,
    pub unsafe_shutdowns: Option<u64>,
    /// What it has written to flash in its life, and what the host wrote, in any one unit.
    pub flash_and_host_writes: Option<(u64, u64)>,
    /// Why nothing could be read, as a clause.
    pub unknown_because: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Standing {
    Unknown,
    Good,
    /// It does not say that it is failing, but has media errors or bad sectors, or is worn out.
    Doubtful,
    Failing,
}

/// One reading of a drive's health in a run.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Checkup {
    /// The drive's number in the run, which a volume's members have too.
    pub bay: u32,
    pub moment: Moment,
    /// From the start of its part.
    pub elapsed: Duration,
    pub health: Health,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Moment {
    Before,
    During,
    After,
}

impl Health {
    pub fn unknown(because: impl ToString) -> Self {
        Self { unknown_because: Some(because.to_string()), ..Self::default() }
    }

    pub fn wear_percent(&self) -> Option<f64> {
        self.wear_ppm.map(|ppm| ppm as f64 / 1e4)
    }

    pub fn write_amplification(&self) -> Option<f64> {
        let (flash, host) =
            self.flash_and_host_writes.filter(|(flash, host)| *flash > 0 && *host > 0)?;
        Some(flash as f64 / host as f64)
    }

    pub fn standing(&self) -> Standing {
        let defects = [self.media_errors, self.reallocated_sectors, self.pending_sectors];
        let has_defects = defects.iter().any(|count| *count > Some(0));
        match self.passed {
            Some(false) => Standing::Failing,
            _ if has_defects || self.wear_ppm >= Some(1_000_000) => Standing::Doubtful,
            Some(true) => Standing::Good,
            None => Standing::Unknown,
        }
    }

    /// How it has come to harm since an `earlier` reading, as a clause.
    pub fn harm_since(&self, earlier: &Self) -> Option<String> {
        match (earlier.media_errors, self.media_errors) {
            (Some(then), Some(now)) if now > then => {
                Some(format!("its media errors rose from {then} to {now}"))
            }
            _ => ((earlier.passed, self.passed) == (Some(true), Some(false)))
                .then(|| "it now says that it is failing".to_owned()),
        }
    }
}

impl Standing {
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
        assert_eq!(
            [passed_with(0), passed_with(7), silent, failed].map(|it| it.standing()),
            [Standing::Good, Standing::Doubtful, Standing::Unknown, Standing::Failing]
        );
    }

    #[test]
    fn old_media_errors_are_no_harm_and_new_ones_are() {
        assert_eq!(passed_with(7).harm_since(&passed_with(7)), None);
        assert_eq!(passed_with(7).harm_since(&Health::unknown("")), None);
        assert!(passed_with(8).harm_since(&passed_with(7)).unwrap().contains("from 7 to 8"));
    }
}
