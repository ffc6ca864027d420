//! A drive's health, as `ssdrig health` prints it and as a run's report follows it over time.

use serde_json::{Value, json};
use ssdrig_model::drive::{Drive, Medium};
use ssdrig_model::health::{Health, HealthPhase, HealthReading};
use ssdrig_model::text::printable;
use ssdrig_model::units::rough_size;

use crate::display;
use crate::json::{SCHEMA_VERSION, with_drive_identity};
use crate::lists::Listing;

/// Returns the listing for `ssdrig health`.
pub fn listing(health: &Health) -> Listing {
    let mut lines = vec![("health", Some(describe_status(health)))];
    if health.unknown_because.is_none() {
        lines.extend(attribute_lines(health));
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
    })
}

/// Returns a drive's health readings before, during and after a run.
pub(crate) fn history_json(drive: &Drive, readings: &[&HealthReading]) -> Value {
    let readings_at = |phase: HealthPhase| {
        let in_phase = readings.iter().filter(move |reading| reading.phase == phase);
        in_phase.map(|reading| reading_json(reading))
    };
    let by_phase = json!({
        "before": readings_at(HealthPhase::Before).next(),
        "during": readings_at(HealthPhase::During).collect::<Value>(),
        "after": readings_at(HealthPhase::After).next(),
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
