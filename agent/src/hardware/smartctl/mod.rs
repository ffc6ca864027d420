//! Health from `smartctl --json`.

mod ata;
#[cfg(test)]
mod tests;

use std::path::Path;
use std::process::Command;
use std::time::Duration;

use serde_json::Value;
use ssdrig_model::health::Health;

use super::nvme::{DATA_UNIT_BYTES, TEMPERATURE_WARNING};
use crate::program;

const TIME_LIMIT: Duration = Duration::from_secs(15);

pub(super) fn read(node: &Path) -> Result<Health, String> {
    // A service's PATH may leave out the folders for root's programs.
    let path = std::env::var("PATH").unwrap_or_else(|_| "/usr/bin:/bin".into())
        + ":/usr/local/sbin:/usr/sbin:/sbin";
    let program =
        std::env::split_paths(&path).map(|folder| folder.join("smartctl")).find(|it| it.is_file());
    let mut command = Command::new(program.ok_or("smartctl is not installed")?);
    command
        .args(["--json", "--info", "--health", "--attributes", "--log=devstat", "--log=error"])
        .arg(node);
    // Its status is a mask of findings, and not a sign that it failed.
    let output =
        program::run(command, TIME_LIMIT, || true).map_err(|why| format!("smartctl {why}"))?;
    parse(&output.stdout)
}

/// Fails only if `json` is not smartctl's. What it could not read makes the health unknown.
pub fn parse(json: &str) -> Result<Health, String> {
    let not_ours = |why: String| format!("this is not the output of `smartctl --json`: {why}");
    let report: Value = serde_json::from_str(json).map_err(|error| not_ours(error.to_string()))?;
    if ["smartctl", "json_format_version", "smart_status"]
        .iter()
        .all(|key| report.get(key).is_none())
    {
        return Err(not_ours("it has none of its keys".to_owned()));
    }
    let health = health(&report);
    if health != Health::default() {
        return Ok(health);
    }
    let message = report["smartctl"]["messages"][0]["string"].as_str();
    Ok(Health::unknown(
        message.map_or("the drive has no SMART, or its bridge hides it".to_owned(), |it| {
            format!("smartctl said `{it}`")
        }),
    ))
}

fn health(report: &Value) -> Health {
    let own = match (
        report.get("nvme_smart_health_information_log"),
        report.get("ata_smart_attributes").or(report.get("ata_device_statistics")),
    ) {
        (Some(log), _) => nvme(log),
        (_, Some(_)) => ata::health(report),
        _ => scsi(report),
    };
    // A drive with no sensor says 0.
    let temperature_c = report["temperature"]["current"].as_i64().filter(|it| *it != 0);
    let (passed, temperature_warning) = verdict(report);
    Health {
        passed,
        temperature_warning,
        temperature_c: temperature_c
            .or(report["scsi_environmental_reports"]["temperature_1"]["current"].as_i64()),
        power_on_hours: report["power_on_time"]["hours"].as_u64(),
        ..own
    }
}

/// Whether the drive passes, and whether it warns of its temperature. smartctl counts that warning
/// as a failure, though it ends when the drive cools.
fn verdict(report: &Value) -> (Option<bool>, Option<bool>) {
    let status = &report["smart_status"];
    let warnings = &report["nvme_smart_health_information_log"]["critical_warning"];
    if let Some(warnings) = warnings.as_u64().or(status["nvme"]["value"].as_u64()) {
        let passed = warnings & !TEMPERATURE_WARNING == 0;
        return (Some(passed), Some(warnings & TEMPERATURE_WARNING != 0));
    }
    // These are SCSI's codes for "specified temperature exceeded", and for its four temperature limits.
    let codes = (status["scsi"]["asc"].as_u64(), status["scsi"]["ascq"].as_u64());
    if matches!(codes, (Some(0x0b), Some(0x01 | 0x0a..=0x0d))) {
        return (Some(true), Some(true));
    }
    (status["passed"].as_bool(), None)
}

fn wear_ppm(percent: &Value) -> Option<u64> {
    percent.as_u64().filter(|percent| *percent <= 255).map(|percent| percent * 10_000)
}

fn nvme(log: &Value) -> Health {
    let bytes =
        |key: &str| log[key].as_u64().filter(|units| *units > 0)?.checked_mul(DATA_UNIT_BYTES);
    Health {
        host_bytes_written: bytes("data_units_written"),
        host_bytes_read: bytes("data_units_read"),
        media_errors: log["media_errors"].as_u64(),
        wear_ppm: wear_ppm(&log["percentage_used"]),
        spare_percent: log["available_spare"].as_u64(),
        unsafe_shutdowns: log["unsafe_shutdowns"].as_u64(),
        ..Health::default()
    }
}

fn scsi(report: &Value) -> Health {
    let log = &report["scsi_error_counter_log"];
    let bytes = |direction: &str| {
        let gigabytes: f64 =
            log[direction]["gigabytes_processed"].as_str()?.replace(',', ".").parse().ok()?;
        (0.0..1e10).contains(&gigabytes).then(|| (gigabytes * 1e9).round() as u64)
    };
    let errors = ["read", "write", "verify"]
        .into_iter()
        .filter_map(|it| log[it]["total_uncorrected_errors"].as_u64());
    Health {
        host_bytes_written: bytes("write"),
        host_bytes_read: bytes("read"),
        media_errors: errors.reduce(u64::saturating_add),
        reallocated_sectors: report["scsi_grown_defect_list"].as_u64(),
        pending_sectors: report["scsi_pending_defects"]["count"].as_u64(),
        wear_ppm: wear_ppm(&report["scsi_percentage_used_endurance_indicator"]),
        ..Health::default()
    }
}
