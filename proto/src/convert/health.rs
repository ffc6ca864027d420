//! Converts the readings of a drive's health that are taken during a run. The API calls a
//! [`HealthReading`] a `Checkup`.

use std::time::Duration;

use ssdrig_model::health::{Health, HealthPhase, HealthReading};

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
        }
    }
}
