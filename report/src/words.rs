//! The wording of figures and drives, which every format shares.

use std::time::SystemTime;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use ssdrig_model::drive::{Drive, Setup};
use ssdrig_model::estimate::Estimate;
use ssdrig_model::event::Outcome;
use ssdrig_model::plan::Metric;
use ssdrig_model::results::{Doubts, Row, Series};
use ssdrig_model::run::State;
use ssdrig_model::text::printable;

pub const NOT_AVAILABLE: &str = "n/a";
pub(crate) const SIMULATED_TAIL: &str = "The simulator makes no claim about tail latency.";

/// A drive's address. A simulated drive always says so.
pub fn drive(drive: Option<&Drive>) -> String {
    match drive {
        Some(drive) if drive.is_simulated() => format!("{} (simulated)", drive.address()),
        Some(drive) => drive.address(),
        None => "(no drive yet)".to_owned(),
    }
}

/// The drive of one bay's rows. A stripe's may be of several volumes.
pub fn drive_of<'a, 'b: 'a>(rows: impl IntoIterator<Item = &'a Row<'b>>) -> String {
    let mut drives = Vec::from_iter(rows.into_iter().filter_map(|row| row.drive));
    drives.dedup();
    match drives[..] {
        [first, _, ..] => format!("the volumes of {}", first.host),
        _ => drive(drives.pop()),
    }
}

/// Where a run stands, in a word or a few. For a run that has not ended, `outcome` is its failure,
/// if it has one already. A failure outranks everything else, even a cancel.
pub fn standing(state: State, outcome: Option<Outcome>) -> &'static str {
    let has_failed = outcome.is_some_and(Outcome::is_failure);
    match (state, outcome) {
        (State::Queued | State::Running, _) if has_failed => "failed (still running)",
        _ if has_failed => "failed",
        (State::Finished, Some(Outcome::Passed)) => "passed",
        (State::Finished, Some(Outcome::Refused)) => "refused",
        (State::Finished, _) => "inconclusive",
        _ => state.name(),
    }
}

/// A rate or a latency: to a tenth, and finer only where that would lose its figures.
pub fn figure(value: f64) -> String {
    let decimals = match value {
        ..1.0 => 3,
        ..10.0 => 2,
        _ => 1,
    };
    format!("{value:.decimals$}")
}

/// A count, with its thousands marked.
pub fn count(value: f64) -> String {
    if value < 100.0 {
        return figure(value);
    }
    let mut digits = format!("{value:.0}");
    for index in (1..digits.len()).rev().skip(2).step_by(3) {
        digits.insert(index, ',');
    }
    digits
}

pub fn value(metric: Metric, value: f64) -> String {
    if matches!(metric, Metric::Iops | Metric::BusyIops) { count(value) } else { figure(value) }
}

/// With half the width of its confidence interval, if it was repeated.
pub fn estimate(metric: Metric, estimate: Estimate) -> String {
    let mean = value(metric, estimate.mean);
    let decimals = mean.split_once('.').map_or(0, |(_, decimals)| decimals.len());
    match estimate.margin() {
        Some(margin) if decimals == 0 && margin >= 100.0 => format!("{mean} ± {}", count(margin)),
        Some(margin) => format!("{mean} ± {margin:.decimals$}"),
        None => mean,
    }
}

/// A series' figure. A latency is followed by that of its flushes, if it has any.
pub(crate) fn series_figure(metric: Metric, series: &Series) -> String {
    let figure =
        series.estimate(metric).map_or(NOT_AVAILABLE.to_owned(), |it| estimate(metric, it));
    with_flush(figure, series.flush_estimate(metric).map(|it| estimate(metric, it)))
}

pub(crate) fn with_flush(figure: String, flush: Option<String>) -> String {
    match flush {
        Some(flush) => format!("{figure}, flush {flush}"),
        None => figure,
    }
}

/// The sentence that names a figure's `doubts` where it stands without footnotes, if it has any.
pub fn notes(doubts: &Doubts) -> Option<String> {
    let names = Vec::from_iter(doubts.iter().map(ToString::to_string));
    if names.is_empty() { None } else { Some(format!("Notes: {}.", names.join(", "))) }
}

/// How the kernel and the link were set up for a drive.
pub(crate) fn setup(setup: &Setup) -> String {
    let known = |value: Option<String>| value.unwrap_or_else(|| "unknown".to_owned());
    let link = match setup.pcie {
        Some(link) => format!("PCIe link {} of {}", link.current, link.most),
        None => "no PCIe link".to_owned(),
    };
    format!(
        "scheduler {}, nomerges {}, max_sectors_kb {}, {link}",
        known(setup.scheduler.clone()),
        known(setup.nomerges.map(|it| it.to_string())),
        known(setup.max_sectors_kb.map(|it| it.to_string()))
    )
}

pub fn unit(metric: Metric) -> &'static str {
    match metric {
        Metric::MbPerS => "MB/s",
        Metric::Iops => "IOPS",
        Metric::BusyMbPerS => "MB/s while busy",
        Metric::BusyIops => "IOPS while busy",
        Metric::BusySeconds => "seconds busy",
        Metric::Watts => "watts",
        Metric::Score => "score",
        Metric::JoulesPerGb => "joules per GB",
        Metric::MeanLatency => "mean latency, µs",
        Metric::P99Latency => "99th percentile latency, µs",
    }
}

/// Those of the `parts` that are not empty, with spaces between.
pub fn joined<const N: usize>(parts: [&str; N]) -> String {
    parts.into_iter().filter(|it| !it.is_empty()).collect::<Vec<_>>().join(" ")
}

pub fn labels(drive: &Drive) -> String {
    Vec::from_iter(drive.labels.iter().map(|(key, value)| format!("{key}={value}"))).join(",")
}

/// From zero to the highest of the `values`, or nothing if all are zero.
pub fn sparkline(values: &[f64]) -> String {
    const BLOCKS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
    let most = values.iter().copied().fold(0.0, f64::max);
    values
        .iter()
        .filter(|_| most > 0.0)
        .map(|value| BLOCKS[(value / most * 7.0).round() as usize])
        .collect()
}

/// With every control character spelt out but the ends of lines, and tabs.
pub fn printable_lines(text: &str) -> String {
    Vec::from_iter(
        text.lines().map(|line| Vec::from_iter(line.split('\t').map(printable)).join("\t")),
    )
    .join("\n")
}

/// A clause on a host's clock that is `ahead_s` ahead of the coordinator's.
pub fn clock_skew(ahead_s: i64) -> String {
    let by = match ahead_s.unsigned_abs() {
        seconds @ ..172_800 => {
            ssdrig_model::units::rough_duration(std::time::Duration::from_secs(seconds))
        }
        seconds => format!("{} days", (seconds + 43_200) / 86_400),
    };
    format!("its clock is {by} {}", if ahead_s > 0 { "ahead" } else { "behind" })
}

pub fn on_or_off(on: bool) -> &'static str {
    if on { "on" } else { "off" }
}

pub fn percent(share: f64) -> String {
    format!("{:.0}%", share * 100.0)
}

pub fn timestamp(time: SystemTime) -> Timestamp {
    Timestamp::try_from(time).unwrap_or_default()
}

/// In the reader's time zone.
pub fn local_time(time: SystemTime) -> String {
    timestamp(time).to_zoned_datetime(TimeZone::system()).strftime("%Y-%m-%d %H:%M %Z").to_string()
}

/// Such as `25 Dec`, in the reader's time zone.
pub fn local_date(time: SystemTime) -> String {
    timestamp(time).to_zoned_datetime(TimeZone::system()).strftime("%-d %b").to_string()
}
