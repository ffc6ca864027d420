//! Reads a drive's health from the output of `smartctl --json`. NVMe and SCSI drives are handled
//! here, and ATA drives in [`ata`].

mod ata;
#[cfg(test)]
mod tests;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use serde_json::Value;
use ssdrig_model::health::{ErrorLog, Health};

use super::nvme::health::{PPM_PER_PERCENT, TEMPERATURE_WARNING, data_units_to_bytes};
use crate::program;

const TIME_LIMIT: Duration = Duration::from_secs(15);

/// The output of smartctl has at least one of these keys.
const IDENTIFYING_KEYS: [&str; 3] = ["smartctl", "json_format_version", "smart_status"];

/// The standards give the percentage of life used as one byte, so a larger value is invalid.
const MAX_WEAR_PERCENT: u64 = 255;

/// A SCSI count of gigabytes that is this large or larger is discarded as implausible.
const IMPLAUSIBLE_GIGABYTES: f64 = 1e10;

/// Runs smartctl on the device at `dev_path`, and parses its output.
pub(super) fn read_health(dev_path: &Path) -> Result<Health, String> {
    let mut command = Command::new(find_smartctl().ok_or("smartctl is not installed")?);
    command
        .args(["--json", "--info", "--health", "--attributes", "--log=devstat", "--log=error"])
        .arg(dev_path);
    // The exit status is ignored. It is a bit mask of the drive's problems, and does not mean that
    // smartctl failed.
    let output =
        program::run(command, TIME_LIMIT, || true).map_err(|why| format!("smartctl {why}"))?;
    parse(&output.stdout)
}

fn find_smartctl() -> Option<PathBuf> {
    // A service's PATH may leave out the `sbin` folders.
    let path = std::env::var("PATH").unwrap_or_else(|_| "/usr/bin:/bin".into());
    let path = format!("{path}:/usr/local/sbin:/usr/sbin:/sbin");
    std::env::split_paths(&path)
        .map(|folder| folder.join("smartctl"))
        .find(|program| program.is_file())
}

/// Parses the output of `smartctl --json`. Fails only if `json` is not such output. If smartctl
/// could read nothing from the drive, the result is an unknown `Health` that gives the reason.
pub fn parse(json: &str) -> Result<Health, String> {
    let not_smartctl = |why: &str| format!("this is not the output of `smartctl --json`: {why}");
    let report: Value =
        serde_json::from_str(json).map_err(|error| not_smartctl(&error.to_string()))?;
    if !IDENTIFYING_KEYS.iter().any(|key| report.get(key).is_some()) {
        return Err(not_smartctl("it has none of the keys that smartctl writes"));
    }

    let health = health_from_report(&report);
    if health != Health::default() {
        return Ok(health);
    }
    let why_unknown = match report["smartctl"]["messages"][0]["string"].as_str() {
        Some(message) => format!("smartctl said `{message}`"),
        None => "the drive has no SMART, or its bridge hides it".to_owned(),
    };
    Ok(Health::unknown(why_unknown))
}

/// Combines the figures that smartctl gives for every drive with those of the drive's protocol.
fn health_from_report(report: &Value) -> Health {
    let is_ata = report.get("ata_smart_attributes").is_some()
        || report.get("ata_device_statistics").is_some();
    let protocol_figures = if let Some(log) = report.get("nvme_smart_health_information_log") {
        nvme_figures(log)
    } else if is_ata {
        ata::figures(report)
    } else {
        scsi_figures(report)
    };

    let temperature_c = match report["temperature"]["current"].as_i64() {
        // A drive with no sensor reports 0.
        None | Some(0) => report["scsi_environmental_reports"]["temperature_1"]["current"].as_i64(),
        Some(celsius) => Some(celsius),
    };
    let SmartStatus { passed, temperature_warning } = smart_status(report);
    Health {
        passed,
        temperature_warning,
        temperature_c,
        power_on_hours: report["power_on_time"]["hours"].as_u64(),
        ..protocol_figures
    }
}

/// A drive's own assessment of its health. A field is `None` if the drive does not report it.
struct SmartStatus {
    passed: Option<bool>,
    temperature_warning: Option<bool>,
}

/// Reads the drive's own assessment. smartctl counts a temperature warning as a failure. This
/// function does not, because the warning ends when the drive cools.
fn smart_status(report: &Value) -> SmartStatus {
    let status = &report["smart_status"];

    let critical_warning = report["nvme_smart_health_information_log"]["critical_warning"]
        .as_u64()
        .or(status["nvme"]["value"].as_u64());
    if let Some(critical_warning) = critical_warning {
        return SmartStatus {
            passed: Some(critical_warning & !TEMPERATURE_WARNING == 0),
            temperature_warning: Some(critical_warning & TEMPERATURE_WARNING != 0),
        };
    }

    // SCSI's additional sense code 0x0b is a warning. Its qualifier 0x01 is "specified temperature
    // exceeded", and 0x0a to 0x0d are the four high and low temperature limits.
    let is_scsi_warning = status["scsi"]["asc"].as_u64() == Some(0x0b);
    if is_scsi_warning && matches!(status["scsi"]["ascq"].as_u64(), Some(0x01 | 0x0a..=0x0d)) {
        return SmartStatus { passed: Some(true), temperature_warning: Some(true) };
    }

    SmartStatus { passed: status["passed"].as_bool(), temperature_warning: None }
}

/// Converts a percentage of life used to parts per million, unless it is out of range.
fn wear_percent_to_ppm(percent: u64) -> Option<u64> {
    if percent > MAX_WEAR_PERCENT {
        return None;
    }
    Some(percent * PPM_PER_PERCENT)
}

/// Returns the figures in smartctl's copy of an NVMe SMART / Health Information log.
fn nvme_figures(log: &Value) -> Health {
    Health {
        host_bytes_written: log["data_units_written"].as_u64().and_then(data_units_to_bytes),
        host_bytes_read: log["data_units_read"].as_u64().and_then(data_units_to_bytes),
        media_errors: log["media_errors"].as_u64(),
        wear_ppm: log["percentage_used"].as_u64().and_then(wear_percent_to_ppm),
        spare_percent: log["available_spare"].as_u64(),
        unsafe_shutdowns: log["unsafe_shutdowns"].as_u64(),
        error_log: log["num_err_log_entries"]
            .as_u64()
            .map(|count| ErrorLog { count, entries: Vec::new() }),
        ..Health::default()
    }
}

/// Returns the figures in a SCSI drive's error counter log and defect lists.
fn scsi_figures(report: &Value) -> Health {
    let log = &report["scsi_error_counter_log"];
    let media_errors = ["read", "write", "verify"]
        .into_iter()
        .filter_map(|operation| log[operation]["total_uncorrected_errors"].as_u64())
        .reduce(u64::saturating_add);
    let wear_percent = report["scsi_percentage_used_endurance_indicator"].as_u64();
    Health {
        host_bytes_written: scsi_bytes_processed(&log["write"]),
        host_bytes_read: scsi_bytes_processed(&log["read"]),
        media_errors,
        reallocated_sectors: report["scsi_grown_defect_list"].as_u64(),
        pending_sectors: report["scsi_pending_defects"]["count"].as_u64(),
        wear_ppm: wear_percent.and_then(wear_percent_to_ppm),
        ..Health::default()
    }
}

/// Returns the bytes that a SCSI drive has processed, from its read or write error `counters`.
fn scsi_bytes_processed(counters: &Value) -> Option<u64> {
    // smartctl gives the figure as text, which may have a decimal comma.
    let text = counters["gigabytes_processed"].as_str()?;
    let gigabytes: f64 = text.replace(',', ".").parse().ok()?;
    if !(0.0..IMPLAUSIBLE_GIGABYTES).contains(&gigabytes) {
        return None;
    }
    Some((gigabytes * 1e9).round() as u64)
}
