//! A drive's health, as `ssdrig health` prints it and as a run's report follows it over time.

use serde_json::{Map, Value, json};
use ssdrig_model::drive::{Drive, Medium};
use ssdrig_model::health::{Health, HealthPhase, HealthReading, LoggedError, OcpHealth};
use ssdrig_model::text::printable;
use ssdrig_model::units::rough_size;

use crate::display;
use crate::json::{SCHEMA_VERSION, with_drive_identity};
use crate::lists::Listing;

/// `ssdrig health` prints this many entries of an error log. Its JSON has all that were read.
const MAX_PRINTED_ERRORS: usize = 5;

/// Returns the listing for `ssdrig health`.
pub fn listing(health: &Health) -> Listing {
    let mut lines = vec![("health", Some(describe_status(health)))];
    if health.unknown_because.is_none() {
        lines.extend(attribute_lines(health));
        lines.extend(ocp_lines(health));
        lines.extend(error_log_lines(health));
    }

    let mut text = String::new();
    for (name, value) in lines {
        text += &format!("{name:21}{}\n", printable(value.as_deref().unwrap_or("unknown")));
    }
    let mut json = health_json(health);
    json["schema"] = json!(SCHEMA_VERSION);
    Listing { text, json }
}

/// Returns the name of each attribute, with its value if the drive reports one.
fn attribute_lines(health: &Health) -> Vec<(&'static str, Option<String>)> {
    let own_verdict = health.passed.map(|passed| if passed { "passed" } else { "failed" });
    vec![
        ("the drive says", own_verdict.map(str::to_owned)),
        ("media errors", health.media_errors.map(whole_count)),
        ("reallocated sectors", health.reallocated_sectors.map(whole_count)),
        ("pending sectors", health.pending_sectors.map(whole_count)),
        ("wear", health.wear_percent().map(|percent| format!("{percent}%"))),
        ("spare", health.spare_percent.map(|percent| format!("{percent}%"))),
        ("temperature", health.temperature_c.map(|celsius| format!("{celsius} °C"))),
        ("written", health.host_bytes_written.map(rough_size)),
        ("read", health.host_bytes_read.map(rough_size)),
        ("write amplification", health.write_amplification().map(display::figure)),
        ("hours powered", health.power_on_hours.map(whole_count)),
        ("unsafe shutdowns", health.unsafe_shutdowns.map(whole_count)),
    ]
}

/// One field of the OCP log.
struct OcpField {
    key: &'static str,
    label: &'static str,
    value: Option<u64>,
    format: fn(u64) -> String,
}

fn ocp_fields(ocp: &OcpHealth) -> [OcpField; 14] {
    let count = |key, label, value| OcpField { key, label, value, format: whole_count };
    let bytes = |key, label, value| OcpField { key, label, value, format: rough_size };
    let percent =
        |key, label, value| OcpField { key, label, value, format: |value| format!("{value}%") };
    [
        bytes("flash_bytes_written", "written to flash", ocp.flash_bytes_written),
        bytes("flash_bytes_read", "read from flash", ocp.flash_bytes_read),
        count("bad_user_blocks", "bad user blocks", ocp.bad_user_blocks),
        count("bad_system_blocks", "bad system blocks", ocp.bad_system_blocks),
        count("parity_recoveries", "parity recoveries", ocp.parity_recoveries),
        count("uncorrectable_reads", "uncorrectable reads", ocp.uncorrectable_reads),
        count("max_erase_count", "highest erase count", ocp.max_erase_count),
        count("min_erase_count", "lowest erase count", ocp.min_erase_count),
        count("throttling_events", "throttling events", ocp.throttling_events),
        count("throttling_level", "throttling level", ocp.throttling_level),
        count("correctable_pcie_errors", "PCIe corrections", ocp.correctable_pcie_errors),
        count("incomplete_shutdowns", "incomplete shutdowns", ocp.incomplete_shutdowns),
        percent("free_blocks_percent", "free blocks", ocp.free_blocks_percent),
        percent("capacitor_health_percent", "capacitor health", ocp.capacitor_health_percent),
    ]
}

fn ocp_lines(health: &Health) -> Vec<(&'static str, Option<String>)> {
    let Some(ocp) = &health.ocp else { return Vec::new() };
    ocp_fields(ocp).map(|field| (field.label, field.value.map(field.format))).into()
}

fn ocp_json(ocp: &OcpHealth) -> Value {
    let fields = ocp_fields(ocp).map(|field| (field.key.to_owned(), json!(field.value)));
    Value::Object(Map::from_iter(fields))
}

fn error_log_lines(health: &Health) -> Vec<(&'static str, Option<String>)> {
    let Some(log) = &health.error_log else { return Vec::new() };
    let mut lines = vec![("error log entries", Some(whole_count(log.count)))];
    for error in log.entries.iter().take(MAX_PRINTED_ERRORS) {
        lines.push(("", Some(format!("#{}: {}", error.number, describe_error(error)))));
    }
    lines
}

fn describe_error(error: &LoggedError) -> String {
    let mut text = format!("{} (status {:#05x})", error.meaning, error.status);
    if let Some(lba) = error.lba {
        text += &format!(" at LBA {lba}");
        if let Some(namespace) = error.namespace {
            text += &format!(" of namespace {namespace}");
        }
    }
    if error.is_refusal {
        text += ", which is no fault of the drive";
    }
    text
}

fn error_json(error: &LoggedError) -> Value {
    json!({
        "number": error.number,
        "status": error.status,
        "meaning": error.meaning,
        "refusal": error.is_refusal,
        "queue": error.queue,
        "namespace": error.namespace,
        "lba": error.lba,
    })
}

/// Returns the entries that a drive added to its error log in a run, with the oldest first.
fn new_errors<'a>(readings: &[&'a HealthReading]) -> Vec<&'a LoggedError> {
    let logs = readings.iter().filter_map(|reading| reading.health.error_log.as_ref());
    logs.flat_map(|log| log.entries.iter().rev()).collect()
}

/// Formats a counter without the decimals that [`display::count`] gives to a small value.
fn whole_count(count: u64) -> String {
    if count < 100 { count.to_string() } else { display::count(count as f64) }
}

/// Returns a drive's health status, with the reason if the status is unknown, and with any warning
/// about its temperature.
fn describe_status(health: &Health) -> String {
    let mut status = health.status().name().to_owned();
    if let Some(reason) = &health.unknown_because {
        status += &format!(": {reason}");
    }
    if health.temperature_warning == Some(true) {
        status += ", and past a temperature threshold just now";
    }
    status
}

fn health_json(health: &Health) -> Value {
    json!({
        "status": health.status().name(),
        "unknown_because": health.unknown_because,
        "passed": health.passed,
        "media_errors": health.media_errors,
        "wear_percent": health.wear_percent(),
        "spare_percent": health.spare_percent,
        "temperature_c": health.temperature_c,
        "host_bytes_written": health.host_bytes_written,
        "host_bytes_read": health.host_bytes_read,
        "write_amplification": health.write_amplification(),
        "power_on_hours": health.power_on_hours,
        "unsafe_shutdowns": health.unsafe_shutdowns,
        "reallocated_sectors": health.reallocated_sectors,
        "pending_sectors": health.pending_sectors,
        "temperature_warning": health.temperature_warning,
        "error_log": health.error_log.as_ref().map(|log| json!({
            "count": log.count,
            "entries": log.entries.iter().map(error_json).collect::<Value>(),
        })),
        "ocp": health.ocp.as_deref().map(ocp_json),
    })
}

/// Returns a drive's health readings before, during and after a run.
pub(crate) fn history_json(drive: &Drive, readings: &[&HealthReading]) -> Value {
    let readings_at = |phase: HealthPhase| {
        let in_phase = readings.iter().filter(move |reading| reading.phase == phase);
        in_phase.map(|reading| reading_json(reading))
    };
    let has_error_log = readings.iter().any(|reading| reading.health.error_log.is_some());
    let new_errors: Value = new_errors(readings).into_iter().map(error_json).collect();
    let by_phase = json!({
        "before": readings_at(HealthPhase::Before).next(),
        "during": readings_at(HealthPhase::During).collect::<Value>(),
        "after": readings_at(HealthPhase::After).next(),
        "new_errors": if has_error_log { new_errors } else { Value::Null },
    });
    with_drive_identity(Some(drive), by_phase)
}

fn reading_json(reading: &HealthReading) -> Value {
    let mut value = health_json(&reading.health);
    value["seconds"] = json!(reading.elapsed.as_secs_f64());
    value
}

/// A health attribute whose change over a run is reported.
struct Attribute {
    name: &'static str,
    unit: &'static str,
    read: fn(&Health) -> Option<f64>,
}

const FOLLOWED_ATTRIBUTES: [Attribute; 5] = [
    Attribute { name: "media errors", unit: "", read: |health| Some(health.media_errors? as f64) },
    Attribute {
        name: "reallocated sectors",
        unit: "",
        read: |health| Some(health.reallocated_sectors? as f64),
    },
    Attribute {
        name: "pending sectors",
        unit: "",
        read: |health| Some(health.pending_sectors? as f64),
    },
    Attribute { name: "wear", unit: "%", read: Health::wear_percent },
    Attribute {
        name: "temperature",
        unit: " °C",
        read: |health| Some(health.temperature_c? as f64),
    },
];

/// Summarises a physical drive's latest health status, and how its attributes changed over a run.
/// Returns `None` for a file or a simulated drive, whose health is not worth a line.
pub(crate) fn history_summary(drive: &Drive, readings: &[&HealthReading]) -> Option<String> {
    if drive.medium != Medium::Device {
        return None;
    }

    let mut phrases = vec![describe_status(&readings.last()?.health)];
    for attribute in &FOLLOWED_ATTRIBUTES {
        if let Some(change) = attribute.describe_change(readings) {
            phrases.push(change);
        }
    }
    let mut errors = new_errors(readings);
    errors.retain(|error| !error.is_refusal);
    match errors[..] {
        [] => {}
        [only] => phrases.push(format!("it logged an error: {}", describe_error(only))),
        [first, ..] => {
            let first = describe_error(first);
            phrases.push(format!("it logged {} errors, the first: {first}", errors.len()));
        }
    }
    Some(format!("{}.", phrases.join("; ")))
}

impl Attribute {
    /// Returns a phrase such as "temperature 35 to 41 °C (peak 58)", or `None` if the drive never
    /// reported this attribute.
    fn describe_change(&self, readings: &[&HealthReading]) -> Option<String> {
        let Self { name, unit, read } = self;
        let values: Vec<f64> =
            readings.iter().filter_map(|reading| read(&reading.health)).collect();
        let first = *values.first()?;
        let last = *values.last()?;
        let peak = values.into_iter().reduce(f64::max)?;

        let mut phrase = if first == last {
            format!("{name} {last}{unit}")
        } else {
            format!("{name} {first} to {last}{unit}")
        };
        if peak > first.max(last) {
            phrase += &format!(" (peak {peak})");
        }
        Some(phrase)
    }
}
