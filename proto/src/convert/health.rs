//! Converts the readings of a drive's health that are taken during a run. The API calls a
//! [`HealthReading`] a `Checkup`.

use std::time::Duration;

use ssdrig_model::health::{ErrorLog, Health, HealthPhase, HealthReading, LoggedError, OcpHealth};

use super::{Malformed, WireEnum, duration_to_ns, impl_wire_enum};
use crate::v1;

impl_wire_enum!(HealthPhase as v1::Moment: Before, During, After);

impl From<&HealthReading> for v1::Checkup {
    fn from(checkup: &HealthReading) -> Self {
        Self {
            bay: checkup.bay,
            moment: checkup.phase.number(),
            elapsed_ns: duration_to_ns(checkup.elapsed),
            health: Some((&checkup.health).into()),
        }
    }
}

impl TryFrom<v1::Checkup> for HealthReading {
    type Error = Malformed;

    fn try_from(checkup: v1::Checkup) -> Result<Self, Malformed> {
        Ok(Self {
            bay: checkup.bay,
            phase: HealthPhase::from_number(checkup.moment)?,
            elapsed: Duration::from_nanos(checkup.elapsed_ns),
            health: checkup.health.unwrap_or_default().into(),
        })
    }
}

impl From<&Health> for v1::Health {
    fn from(health: &Health) -> Self {
        let (flash_writes, host_writes) = health.flash_and_host_writes.unzip();
        Self {
            passed: health.passed,
            host_bytes_written: health.host_bytes_written,
            host_bytes_read: health.host_bytes_read,
            media_errors: health.media_errors,
            reallocated_sectors: health.reallocated_sectors,
            pending_sectors: health.pending_sectors,
            temperature_warning: health.temperature_warning,
            throttle_count: health.throttle_count,
            wear_ppm: health.wear_ppm,
            spare_percent: health.spare_percent,
            temperature_c: health.temperature_c,
            power_on_hours: health.power_on_hours,
            unsafe_shutdowns: health.unsafe_shutdowns,
            flash_writes,
            host_writes,
            error_log: health.error_log.clone().map(Into::into),
            ocp: health.ocp.clone().map(|ocp| (*ocp).into()),
            unknown_because: health.unknown_because.clone(),
        }
    }
}

impl From<v1::Health> for Health {
    fn from(health: v1::Health) -> Self {
        Self {
            passed: health.passed,
            host_bytes_written: health.host_bytes_written,
            host_bytes_read: health.host_bytes_read,
            media_errors: health.media_errors,
            reallocated_sectors: health.reallocated_sectors,
            pending_sectors: health.pending_sectors,
            temperature_warning: health.temperature_warning,
            throttle_count: health.throttle_count,
            wear_ppm: health.wear_ppm,
            spare_percent: health.spare_percent,
            temperature_c: health.temperature_c,
            power_on_hours: health.power_on_hours,
            unsafe_shutdowns: health.unsafe_shutdowns,
            unknown_because: health.unknown_because,
            flash_and_host_writes: health.flash_writes.zip(health.host_writes),
            error_log: health.error_log.map(Into::into),
            ocp: health.ocp.map(|ocp| Box::new(ocp.into())),
        }
    }
}

/// Implements `From` in both directions between a struct of `ssdrig-model` and the message of the
/// same name. The two must have the same fields, or the code does not compile.
macro_rules! convert_same_fields {
    ($name:ident: $($field:ident),+) => {
        impl From<$name> for v1::$name {
            fn from(value: $name) -> Self {
                Self { $($field: value.$field),+ }
            }
        }

        impl From<v1::$name> for $name {
            fn from(message: v1::$name) -> Self {
                Self { $($field: message.$field),+ }
            }
        }
    };
}

convert_same_fields!(LoggedError: number, status, meaning, is_refusal, queue, namespace, lba);
convert_same_fields!(
    OcpHealth: flash_bytes_written, flash_bytes_read, bad_user_blocks, bad_system_blocks,
    parity_recoveries, uncorrectable_reads, max_erase_count, min_erase_count, throttling_events,
    throttling_level, correctable_pcie_errors, incomplete_shutdowns, free_blocks_percent,
    capacitor_health_percent
);

impl From<ErrorLog> for v1::ErrorLog {
    fn from(log: ErrorLog) -> Self {
        Self { count: log.count, entries: log.entries.into_iter().map(Into::into).collect() }
    }
}

impl From<v1::ErrorLog> for ErrorLog {
    fn from(log: v1::ErrorLog) -> Self {
        Self { count: log.count, entries: log.entries.into_iter().map(Into::into).collect() }
    }
}
