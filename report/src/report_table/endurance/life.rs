//! Adds up what a drive has been through in an endurance test, and bounds its life.

use ssdrig_model::drive::Drive;
use ssdrig_model::health::Health;
use ssdrig_model::results::Row;

/// The wear of a drive that has used all of its rated life.
const WORN_OUT_PPM: u64 = 1_000_000;

/// A real drive's wear counter moves in steps of 1%.
const REAL_WEAR_STEP_PPM: u64 = 10_000;

/// A drive's lifetime counters may be as coarse as a gigabyte, so their ratio is used only once the
/// host's has moved this far.
const MIN_COUNTER_RISE: u64 = 100;

/// What one drive did in the steps of an `endurance` report, over all the attempts at them.
#[derive(Debug, Default)]
pub(super) struct Totals {
    pub written_bytes: u64,
    /// The bytes that were read back and found intact, or `None` if no step verifies.
    pub intact_bytes: Option<u64>,
    /// The bytes written to flash, and by the host, in the rows that measured both.
    flash_and_host_bytes: (u64, u64),
}

impl Totals {
    pub fn of<'a>(rows: impl Iterator<Item = &'a Row<'a>>) -> Self {
        let mut totals = Self::default();
        for row in rows {
            totals.written_bytes += written_bytes(row);
            let Some(measurement) = row.measurement else { continue };
            if let Some(flash_bytes) = measurement.flash_bytes {
                totals.flash_and_host_bytes.0 += flash_bytes;
                totals.flash_and_host_bytes.1 += measurement.tallies.write.bytes;
            }
            if let Some(verification) = &measurement.verification {
                *totals.intact_bytes.get_or_insert(0) += verification.intact_bytes;
            }
        }
        totals
    }

    /// Returns the write amplification of the steps themselves, if the drive lets it be measured.
    pub fn write_amplification(&self) -> Option<f64> {
        let (flash_bytes, host_bytes) = self.flash_and_host_bytes;
        if host_bytes == 0 { None } else { Some(flash_bytes as f64 / host_bytes as f64) }
    }
}

/// Returns what a row wrote. A step that is running, or that died with its host, has only samples.
fn written_bytes(row: &Row) -> u64 {
    if let Some(measurement) = row.measurement {
        return measurement.tallies.write.bytes
            + measurement.warmup.unwrap_or_default().write_bytes;
    }
    let rollups = row.timeline.iter().flat_map(|timeline| &timeline.rollups);
    rollups.map(|rollup| rollup.write.bytes).sum()
}

/// Returns the write amplification of the whole run, from the drive's lifetime counters.
pub(super) fn write_amplification_of_run(health: &[&Health]) -> Option<f64> {
    let mut counters = health.iter().filter_map(|reading| reading.flash_and_host_writes);
    let (first_flash, first_host) = counters.next()?;
    let (last_flash, last_host) = counters.next_back()?;
    let flash_rise = last_flash.checked_sub(first_flash)?;
    let host_rise = last_host.checked_sub(first_host)?;
    if flash_rise == 0 || host_rise < MIN_COUNTER_RISE {
        return None;
    }
    Some(flash_rise as f64 / host_rise as f64)
}

/// How a drive's wear counter moved in a run, and the writes that moved it.
#[derive(Debug, Clone, Copy)]
pub(super) struct Wear {
    pub first_ppm: u64,
    pub last_ppm: u64,
    /// The least change that the counter shows.
    step_ppm: u64,
    /// What the report's steps wrote between the two readings, in multiples of the capacity.
    pub own_drive_writes: f64,
    /// The same for all of the run's steps, such as the fill before the test.
    all_drive_writes: f64,
}

/// The bounds on how many times a drive can be written before its wear counter reaches 100%.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct Life {
    pub min_drive_writes: f64,
    /// This is `None` until the counter has moved by more than one step.
    pub max_drive_writes: Option<f64>,
}

impl Wear {
    /// Returns `None` unless the drive has reported its wear twice. The report's steps wrote
    /// `own_bytes`, and the run's other steps wrote `other_bytes`.
    pub fn of(drive: &Drive, health: &[&Health], own_bytes: u64, other_bytes: u64) -> Option<Self> {
        let readings: Vec<&Health> =
            health.iter().copied().filter(|reading| reading.wear_ppm.is_some()).collect();
        let [first, later @ ..] = &readings[..] else { return None };
        // Many counters stop at 100%, so the writes after that would seem to cause no wear.
        let worn_out = later.iter().find(|reading| reading.wear_ppm >= Some(WORN_OUT_PPM));
        let last = worn_out.or(later.last())?;

        // The last reading may be older than the last write, and the drive's own count says by how
        // much.
        let mut all_bytes = own_bytes + other_bytes;
        if let (Some(before), Some(after)) = (first.host_bytes_written, last.host_bytes_written) {
            all_bytes = all_bytes.min(after.saturating_sub(before));
        }
        let capacity_bytes = drive.capacity_bytes as f64;
        Some(Self {
            first_ppm: first.wear_ppm?,
            last_ppm: last.wear_ppm?,
            step_ppm: if drive.is_simulated() { 1 } else { REAL_WEAR_STEP_PPM },
            own_drive_writes: all_bytes.saturating_sub(other_bytes) as f64 / capacity_bytes,
            all_drive_writes: all_bytes as f64 / capacity_bytes,
        })
    }

    pub fn began_worn_out(self) -> bool {
        self.first_ppm >= WORN_OUT_PPM
    }

    /// Returns the bounds on the life of a new drive under this workload. There are none before the
    /// workload has written the whole drive once, because garbage collection has not settled.
    pub fn life(self) -> Option<Life> {
        if self.own_drive_writes < 1.0 || self.began_worn_out() {
            return None;
        }
        let rise_ppm = self.last_ppm.checked_sub(self.first_ppm)?;
        let life_at = |drive_writes: f64, ppm: u64| drive_writes * WORN_OUT_PPM as f64 / ppm as f64;

        // Each reading is rounded, so the true rise is within one step of the counter's. At worst
        // the workload caused all of it. At best the other steps wore the drive as fast as it did.
        let mut life = Life {
            min_drive_writes: life_at(self.own_drive_writes, rise_ppm + self.step_ppm),
            max_drive_writes: None,
        };
        if rise_ppm > self.step_ppm {
            life.max_drive_writes = Some(life_at(self.all_drive_writes, rise_ppm - self.step_ppm));
        }
        Some(life)
    }
}
