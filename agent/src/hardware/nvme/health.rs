//! Reads a drive's health from NVMe's SMART / Health Information log page.

use ssdrig_model::health::{ErrorLog, Health};

use super::{LOG_PAGE_BYTES, NvmeDrive, read_le};

/// The identifier of the SMART / Health Information log page.
const HEALTH_LOG: u32 = 0x02;

// These are the byte offsets of the log's fields.
const CRITICAL_WARNING: usize = 0;
const COMPOSITE_TEMPERATURE: usize = 1;
const AVAILABLE_SPARE: usize = 3;
const PERCENTAGE_USED: usize = 5;
const DATA_UNITS_READ: usize = 32;
const DATA_UNITS_WRITTEN: usize = 48;
const POWER_ON_HOURS: usize = 128;
const UNSAFE_SHUTDOWNS: usize = 144;
const MEDIA_ERRORS: usize = 160;
const ERROR_LOG_ENTRIES: usize = 176;

/// The offsets of the log's 32-bit counters that rise when the drive is hot or throttles. Their
/// units differ, so their sum shows only whether any of them has risen.
const THERMAL_COUNTERS: [usize; 6] = [
    192, // Warning Composite Temperature Time, in minutes
    196, // Critical Composite Temperature Time, in minutes
    216, // Thermal Management Temperature 1 Transition Count (light throttling)
    220, // Thermal Management Temperature 2 Transition Count (heavy throttling)
    224, // Total Time For Thermal Management Temperature 1, in seconds
    228, // Total Time For Thermal Management Temperature 2, in seconds
];

/// The bit of Critical Warning that says that the drive is too hot or too cold at this moment.
/// Unlike the other bits, it does not mean that the drive is failing.
pub const TEMPERATURE_WARNING: u64 = 1 << 1;

/// A Data Unit is a thousand units of 512 bytes, whatever the drive's sector size.
const DATA_UNIT_BYTES: u64 = 512_000;

pub const PPM_PER_PERCENT: u64 = 10_000;

/// How much a drive has written in its life, over all its namespaces.
#[derive(Debug, Clone, Copy)]
pub(crate) struct WriteCounters {
    pub flash_bytes: u64,
    pub host_bytes: u64,
}

impl WriteCounters {
    /// `host_bytes` is rounded up to a multiple of this.
    pub const HOST_UNIT_BYTES: u64 = DATA_UNIT_BYTES;
}

impl NvmeDrive<'_> {
    /// Returns `None` if the drive does not count its writes to flash.
    pub fn write_counters(&self) -> Result<Option<WriteCounters>, String> {
        let Some(flash_bytes) = self.ocp_health()?.and_then(|ocp| ocp.flash_bytes_written) else {
            return Ok(None);
        };
        let log = self.get_log_page(HEALTH_LOG, LOG_PAGE_BYTES)?;
        let host_units = read_le::<16>(&log, DATA_UNITS_WRITTEN) as u64;
        Ok(Some(WriteCounters {
            flash_bytes,
            host_bytes: host_units.saturating_mul(DATA_UNIT_BYTES),
        }))
    }

    pub fn health(&self) -> Result<Health, String> {
        // This comes first, so that the error which it may make the drive log is in this reading,
        // and is not new in the next.
        let ocp = self.ocp_health().ok().flatten();
        let log = self.get_log_page(HEALTH_LOG, LOG_PAGE_BYTES)?;
        let counter = |offset| u64::try_from(read_le::<16>(&log, offset)).ok();

        let critical_warning = u64::from(log[CRITICAL_WARNING]);
        let throttle_count =
            THERMAL_COUNTERS.iter().map(|offset| read_le::<4>(&log, *offset) as u64).sum();
        let temperature_c = match read_le::<2>(&log, COMPOSITE_TEMPERATURE) as i64 {
            0 => None,
            kelvin => Some(kelvin - 273),
        };

        let mut error_log =
            counter(ERROR_LOG_ENTRIES).map(|count| ErrorLog { count, entries: Vec::new() });
        if let Some(error_log) = &mut error_log
            && error_log.count > 0
        {
            // The count is worth having even if the drive does not give its entries.
            error_log.entries = self.logged_errors().unwrap_or_default();
        }
        let host_bytes_written = counter(DATA_UNITS_WRITTEN).and_then(data_units_to_bytes);
        let flash_bytes_written = ocp.as_ref().and_then(|ocp| ocp.flash_bytes_written);

        Ok(Health {
            passed: Some(critical_warning & !TEMPERATURE_WARNING == 0),
            temperature_warning: Some(critical_warning & TEMPERATURE_WARNING != 0),
            throttle_count: Some(throttle_count),
            temperature_c,
            spare_percent: Some(log[AVAILABLE_SPARE].into()),
            wear_ppm: Some(u64::from(log[PERCENTAGE_USED]) * PPM_PER_PERCENT),
            host_bytes_read: counter(DATA_UNITS_READ).and_then(data_units_to_bytes),
            host_bytes_written,
            power_on_hours: counter(POWER_ON_HOURS),
            unsafe_shutdowns: counter(UNSAFE_SHUTDOWNS),
            media_errors: counter(MEDIA_ERRORS),
            flash_and_host_writes: flash_bytes_written.zip(host_bytes_written),
            error_log,
            ocp: ocp.map(Box::new),
            ..Health::default()
        })
    }
}

/// Converts Data Units Read or Data Units Written to bytes. A drive that does not keep the count
/// reports zero, which gives `None`.
pub fn data_units_to_bytes(units: u64) -> Option<u64> {
    if units == 0 {
        return None;
    }
    units.checked_mul(DATA_UNIT_BYTES)
}
