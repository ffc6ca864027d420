//! A drive's health: by itself, and across a run.

use serde_json::{Value, json};
use ssdrig_model::drive::{Drive, Medium};
use ssdrig_model::health::{Checkup, Health, Moment};
use ssdrig_model::text::printable;
use ssdrig_model::units::rough_size;

use crate::SCHEMA;
use crate::lists::Listing;
use crate::words::{count, figure};

pub fn listing(health: &Health) -> Listing {
    let number = |value: Option<u64>| {
        value.map(|it| if it < 100 { it.to_string() } else { count(it as f64) })
    };
    let lines = [
        ("health", Some(standing(health))),
        ("the drive says", health.passed.map(|it| if it { "passed" } else { "failed" }.to_owned())),
        ("media errors", number(health.media_errors)),
        ("reallocated sectors", number(health.reallocated_sectors)),
        ("pending sectors", number(health.pending_sectors)),
        ("wear", health.wear_percent().map(|it| format!("{it}%"))),
        ("spare", health.spare_percent.map(|it| format!("{it}%"))),
        ("temperature", health.temperature_c.map(|it| format!("{it} °C"))),
        ("written", health.host_bytes_written.map(rough_size)),
        ("read", health.host_bytes_read.map(rough_size)),
        ("write amplification", health.write_amplification().map(figure)),
        ("hours powered", number(health.power_on_hours)),
        ("unsafe shutdowns", number(health.unsafe_shutdowns)),
    ];
    let shown =
        lines.into_iter().take(if health.unknown_because.is_some() { 1 } else { usize::MAX });
    let line = |(name, value): (&str, Option<String>)| {
        format!("{name:21}{}\n", printable(value.as_deref().unwrap_or("unknown")))
    };
    let mut json = json(health);
    json["schema"] = json!(SCHEMA);
    Listing { text: shown.map(line).collect(), json }
}

fn standing(health: &Health) -> String {
    let mut words = health.standing().name().to_owned();
    if let Some(why) = &health.unknown_because {
        words += &format!(": {why}");
    }
    if health.temperature_warning == Some(true) {
        words += ", and past a temperature threshold just now";
    }
    words
}

fn json(health: &Health) -> Value {
    json!({
        "status": health.standing().name(),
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

pub(crate) fn history_json(drive: &Drive, checkups: &[&Checkup]) -> Value {
    let at = |moment| {
        checkups.iter().filter(move |it| it.moment == moment).map(|checkup| {
            let mut value = json(&checkup.health);
            value["seconds"] = json!(checkup.elapsed.as_secs_f64());
            value
        })
    };
    json!({
        "host": drive.host,
        "drive": drive.name,
        "simulated": drive.is_simulated(),
        "before": at(Moment::Before).next(),
        "during": at(Moment::During).collect::<Value>(),
        "after": at(Moment::After).next(),
    })
}

/// A physical drive's latest standing, and how its figures went. Others have none worth a line.
pub(crate) fn history_line(drive: &Drive, checkups: &[&Checkup]) -> Option<String> {
    let latest = &checkups.last().filter(|_| drive.medium == Medium::Device)?.health;
    let course = |name: &str, unit: &str, value: fn(&Health) -> Option<f64>| {
        let values: Vec<_> = checkups.iter().filter_map(|it| value(&it.health)).collect();
        let (first, last) = (*values.first()?, *values.last()?);
        let change = if first == last { String::new() } else { format!("{first} to ") };
        let most = values.into_iter().reduce(f64::max).filter(|most| *most > first.max(last));
        let peak = most.map(|most| format!(" (at most {most})")).unwrap_or_default();
        Some(format!("{name} {change}{last}{unit}{peak}"))
    };
    let parts = [
        Some(standing(latest)),
        course("media errors", "", |it| it.media_errors.map(|it| it as f64)),
        course("reallocated sectors", "", |it| it.reallocated_sectors.map(|it| it as f64)),
        course("pending sectors", "", |it| it.pending_sectors.map(|it| it as f64)),
        course("wear", "%", Health::wear_percent),
        course("temperature", " °C", |it| it.temperature_c.map(|it| it as f64)),
    ];
    Some(format!("{}.", parts.into_iter().flatten().collect::<Vec<_>>().join("; ")))
}
