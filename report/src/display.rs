//! How figures, drives and times are written for people. Every format uses these functions, and so
//! do the dashboard and the command line.

use std::time::{Duration, SystemTime};

use jiff::Timestamp;
use jiff::tz::TimeZone;
use ssdrig_model::annotations::{Annotations, join_pairs};
use ssdrig_model::doubt::Doubts;
use ssdrig_model::drive::{Drive, HostSetup, Medium};
use ssdrig_model::estimate::Estimate;
use ssdrig_model::event::Outcome;
use ssdrig_model::metric::{Metric, MetricKind};
use ssdrig_model::results::{Row, Series};
use ssdrig_model::run::RunState;
use ssdrig_model::text::printable;
use ssdrig_model::units::{rough_duration, rough_size};

use crate::status::RunStatus;

/// What is shown in place of a figure that is missing or invalid.
pub(crate) const NOT_AVAILABLE: &str = "n/a";

/// What ends the [`unit`] of every latency.
pub(crate) const LATENCY_UNIT_SUFFIX: &str = ", µs";

/// The sentence that goes with every chart or comparison of a simulated drive's percentiles.
pub(crate) const SIMULATED_TAIL_WARNING: &str = "The simulator makes no claim about tail latency.";

/// The sentence that goes below a table in which [`estimate`] has written an interval.
pub(crate) const INTERVAL_EXPLANATION: &str = "A figure such as `412 ± 6` is the mean of the \
    repeats (or, for a latency, the figure of all their I/Os) with its 95% confidence interval \
    (Student's t).";

/// Returns the label by which a report's tables name a drive: its [`drive_name`], followed by
/// whether it is simulated or imported. A queued run may not have its drive yet.
pub fn drive_label(drive: Option<&Drive>) -> String {
    mark_origin(&drive_name(drive), drive)
}

/// Returns the name that a drive has been given for this report, or else its address. A chart uses
/// this alone, because it says elsewhere that a drive is simulated or imported.
pub(crate) fn drive_name(drive: Option<&Drive>) -> String {
    match drive {
        Some(Drive { look: Some(look), .. }) => look.name.clone(),
        Some(drive) => drive.address(),
        None => "(no drive yet)".to_owned(),
    }
}

/// Describes a drive by its model, its capacity and its firmware.
pub(crate) fn drive_description(drive: &Drive) -> String {
    if drive.is_imported() {
        return "imported from fio, which records no model".to_owned();
    }
    let mut parts = vec![drive.model.clone(), rough_size(drive.capacity_bytes)];
    parts.extend(drive.firmware.as_ref().map(|firmware| format!("firmware {firmware}")));
    if drive.is_simulated() {
        parts.push("simulated".to_owned());
    }
    parts.retain(|part| !part.is_empty());
    parts.join(" · ")
}

/// Returns the [`drive_description`] that goes beside a drive's name. It does not repeat a model
/// that the name already has.
pub(crate) fn drive_detail(drive: &Drive) -> String {
    let description = drive_description(drive);
    match description.strip_prefix(&format!("{} · ", drive.model)) {
        Some(rest) if drive_name(Some(drive)).starts_with(&drive.model) => rest.to_owned(),
        _ => description,
    }
}

/// Returns `name`, followed by "(simulated)" or "(imported)" if it is the name of such a `drive`.
pub(crate) fn mark_origin(name: &str, drive: Option<&Drive>) -> String {
    match drive.map(|drive| drive.medium) {
        Some(Medium::Simulated) => mark_simulated(name),
        Some(Medium::Imported) => format!("{name} (imported)"),
        _ => name.to_owned(),
    }
}

/// Returns `name`, followed by "(simulated)".
pub(crate) fn mark_simulated(name: &str) -> String {
    format!("{name} (simulated)")
}

/// Returns a drive's labels, such as `pool=review,rack=2`.
pub fn label_list(drive: &Drive) -> String {
    let pairs: Vec<String> =
        drive.labels.iter().map(|(key, value)| format!("{key}={value}")).collect();
    pairs.join(",")
}

/// Returns a line for a run's tags if it has any, and then the lines of its note.
pub fn annotation_lines(annotations: &Annotations) -> Vec<String> {
    let mut lines = Vec::new();
    if !annotations.tags.is_empty() {
        lines.push(format!("Tags: {}", join_pairs(&annotations.tags)));
    }
    if let Some(note) = &annotations.note {
        let labelled = format!("Note: {}", note.trim());
        lines.extend(labelled.lines().filter(|line| !line.trim().is_empty()).map(str::to_owned));
    }
    lines
}

/// Returns as much of a run's note as a list shows. An ellipsis marks a note that goes on.
pub fn start_of_note(note: &str) -> String {
    const MAX_CHARS: usize = 40;
    let note = note.trim();
    let start: String = note.lines().next().unwrap_or_default().chars().take(MAX_CHARS).collect();
    if start.len() < note.len() { start + "…" } else { start }
}

/// Describes how the kernel and the PCIe link were set up for a drive.
pub(crate) fn setup(setup: &HostSetup) -> String {
    fn or_unknown(value: Option<impl ToString>) -> String {
        match value {
            Some(value) => value.to_string(),
            None => "unknown".to_owned(),
        }
    }

    let link = match setup.pcie {
        Some(link) => format!("PCIe link {} of {}", link.current, link.max),
        None => "no PCIe link".to_owned(),
    };
    format!(
        "scheduler {}, nomerges {}, max_sectors_kb {}, {link}",
        or_unknown(setup.scheduler.as_ref()),
        or_unknown(setup.nomerges),
        or_unknown(setup.max_sectors_kb)
    )
}

/// Returns the name of the [`RunStatus`] that a run's `state` and `outcome` amount to.
pub fn run_status_name(state: RunState, outcome: Option<Outcome>) -> &'static str {
    RunStatus::new(state, outcome).name()
}

/// Formats a rate or a latency with one decimal. A value under 10 gets two decimals, and a value
/// under 1 gets three.
pub fn figure(value: f64) -> String {
    let decimals = match value {
        ..1.0 => 3,
        ..10.0 => 2,
        _ => 1,
    };
    format!("{value:.decimals$}")
}

/// Formats a count with commas between its thousands. A count under 100 keeps its decimals.
pub fn count(value: f64) -> String {
    if value < 100.0 {
        return figure(value);
    }

    let mut digits = format!("{value:.0}");
    let mut comma_index = digits.len();
    while comma_index > 3 {
        comma_index -= 3;
        digits.insert(comma_index, ',');
    }
    digits
}

/// Formats a figure for a chart, with at least three significant digits and no needless decimals.
pub(crate) fn significant(value: f64) -> String {
    if value >= 99.95 { count(value.round()) } else { figure(value) }
}

/// Formats an estimate for a chart, or gives "n/a" if there is none.
pub(crate) fn chart_figure(metric: Metric, estimate: Option<Estimate>) -> String {
    match estimate {
        Some(estimate) if estimate.margin().is_none() => significant(estimate.mean),
        _ => self::estimate(metric, estimate),
    }
}

/// Returns `text` with a capital at its start, unless it starts with a symbol such as `µs` or
/// `p99`.
pub(crate) fn sentence_case(text: &str) -> String {
    let first_word = text.split([' ', ',', ':']).next().unwrap_or_default();
    let mut text = text.to_owned();
    if !first_word.is_empty() && first_word.bytes().all(|byte| byte.is_ascii_lowercase()) {
        text[..1].make_ascii_uppercase();
    }
    text
}

/// Gives a message that was worded for a terminal its capital and its full stop. A message that
/// starts with a user's own name keeps its case.
pub fn as_sentence(message: &str) -> String {
    const OPENINGS: [&str; 10] =
        ["a", "an", "the", "this", "that", "there", "no", "run", "its", "two"];

    let first_word = message.split(' ').next().unwrap_or_default();
    let text =
        if OPENINGS.contains(&first_word) { sentence_case(message) } else { message.to_owned() };
    if text.ends_with(['.', '?']) { text } else { text + "." }
}

/// Formats a share as a whole percentage, so 0.25 gives `25%`.
pub(crate) fn percent(share: f64) -> String {
    format!("{:.0}%", share * 100.0)
}

/// Formats a value of `metric` without its unit.
pub fn metric_value(metric: Metric, value: f64) -> String {
    match metric.kind {
        MetricKind::Iops | MetricKind::BusyIops => count(value),
        _ => figure(value),
    }
}

/// Formats a value of `metric` without its unit, or gives "n/a" if there is no value.
pub(crate) fn optional_metric_value(metric: Metric, value: Option<f64>) -> String {
    match value {
        Some(value) => metric_value(metric, value),
        None => NOT_AVAILABLE.to_owned(),
    }
}

/// Formats a value of `metric` with its unit, for use in a sentence.
pub(crate) fn quantity(metric: Metric, value: f64) -> String {
    let number = metric_value(metric, value);
    match (metric.kind, metric.percentile()) {
        (MetricKind::Score, _) => format!("a score of {number}"),
        (MetricKind::WriteAmplification, _) => format!("a write amplification of {number}"),
        (_, Some(percentile)) => {
            format!("{number} µs {percentile} {}", metric.with_direction_before("latency"))
        }
        _ if metric.is_latency() => format!("{number} µs {}", latency_name(metric)),
        _ => format!("{number} {}", unit(metric)),
    }
}

/// Returns the unit of `metric`, for the title of a table or an axis.
pub fn unit(metric: Metric) -> String {
    let unit = match metric.kind {
        MetricKind::MbPerS => "MB/s",
        MetricKind::Iops => "IOPS",
        MetricKind::BusyMbPerS => "MB/s while busy",
        MetricKind::BusyIops => "IOPS while busy",
        MetricKind::BusySeconds => "seconds busy",
        MetricKind::Watts => "watts",
        MetricKind::Score => "score",
        MetricKind::JoulesPerGb => "joules per GB",
        MetricKind::WriteAmplification => return "write amplification".to_owned(),
        // Every other metric is a latency.
        _ => return latency_name(metric) + LATENCY_UNIT_SUFFIX,
    };
    metric.with_direction_before(unit)
}

/// Rewords a [`unit`] to follow a figure, as in "40.2 µs mean latency".
pub fn unit_after_figure(unit: &str) -> String {
    match unit.strip_suffix(LATENCY_UNIT_SUFFIX) {
        Some(latency) => format!("µs {latency}"),
        None => unit.to_owned(),
    }
}

/// Returns the words for a `metric` that is a latency, such as "99th percentile read latency".
pub(crate) fn latency_name(metric: Metric) -> String {
    let latency = metric.with_direction_before("latency");
    match metric.percentile() {
        Some(percentile) => format!("{}th percentile {latency}", percentile.number()),
        None if metric.kind == MetricKind::MaxLatency => format!("maximum {latency}"),
        None => format!("mean {latency}"),
    }
}

/// Whether a simulated drive's figure for `metric` needs the [`SIMULATED_TAIL_WARNING`].
pub(crate) fn is_tail_latency(metric: Metric) -> bool {
    metric.is_latency() && !matches!(metric.kind, MetricKind::MeanLatency | MetricKind::P50Latency)
}

/// Formats an estimate as its mean, or gives "n/a" if there is none. If the step was repeated, half
/// the width of the confidence interval follows, as in `412 ± 6`.
pub(crate) fn estimate(metric: Metric, estimate: Option<Estimate>) -> String {
    let Some(estimate) = estimate else {
        return NOT_AVAILABLE.to_owned();
    };
    let mean = metric_value(metric, estimate.mean);
    let Some(margin) = estimate.margin() else {
        return mean;
    };

    // The margin gets as many decimals as the mean has.
    let decimals = mean.split_once('.').map_or(0, |(_, fraction)| fraction.len());
    if decimals == 0 && margin >= 100.0 {
        format!("{mean} ± {}", count(margin))
    } else {
        format!("{mean} ± {margin:.decimals$}")
    }
}

/// Formats the figure of a series, which is one drive's results for one step through all its rounds
/// and repeats. If the metric is a latency and the step flushed, the flushes' latency follows.
pub(crate) fn series_figure(metric: Metric, series: &Series) -> String {
    let figure = estimate(metric, series.estimate(metric));
    let flush_figure = series.flush_estimate(metric).map(|flush| estimate(metric, Some(flush)));
    with_flush(figure, flush_figure)
}

/// Appends the latency of a step's flushes, if there were any, to the latency of its reads and
/// writes.
pub(crate) fn with_flush(figure: String, flush_figure: Option<String>) -> String {
    match flush_figure {
        Some(flush_figure) => format!("{figure}, flush {flush_figure}"),
        None => figure,
    }
}

/// Returns a sentence that names a figure's `doubts`, if it has any. A doubt is a note (a warning
/// on a figure) together with the step that it came from. JUnit uses this sentence, because it
/// has no footnotes.
pub(crate) fn notes_sentence(doubts: &Doubts) -> Option<String> {
    if doubts.is_empty() {
        return None;
    }
    let names: Vec<String> = doubts.iter().map(ToString::to_string).collect();
    Some(format!("Notes: {}.", names.join(", ")))
}

/// Joins the `parts` that are not empty, with spaces between them.
pub fn join_non_empty<const N: usize>(parts: [&str; N]) -> String {
    let parts: Vec<&str> = parts.into_iter().filter(|part| !part.is_empty()).collect();
    parts.join(" ")
}

/// Draws `values` as block characters, on a scale from zero to the highest of them. The result is
/// empty if all the values are zero.
pub fn sparkline(values: &[f64]) -> String {
    const BLOCKS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
    const TOP_LEVEL: f64 = (BLOCKS.len() - 1) as f64;

    let highest = values.iter().copied().fold(0.0, f64::max);
    if highest == 0.0 {
        return String::new();
    }
    values.iter().map(|value| BLOCKS[(value / highest * TOP_LEVEL).round() as usize]).collect()
}

/// Spells out every control character in `text`, except for line ends and tabs.
pub fn printable_lines(text: &str) -> String {
    let mut lines = Vec::new();
    for line in text.lines() {
        let between_tabs: Vec<_> = line.split('\t').map(printable).collect();
        lines.push(between_tabs.join("\t"));
    }
    lines.join("\n")
}

/// Describes a host whose clock is `ahead_s` seconds ahead of the coordinator's. The text is worded
/// to fit inside a longer message, such as "its clock is 3 days behind".
pub fn clock_skew(ahead_s: i64) -> String {
    const DAY_S: u64 = 86_400;

    let skew_s = ahead_s.unsigned_abs();
    let amount = if skew_s < 2 * DAY_S {
        rough_duration(Duration::from_secs(skew_s))
    } else {
        format!("{} days", (skew_s + DAY_S / 2) / DAY_S)
    };
    let direction = if ahead_s > 0 { "ahead" } else { "behind" };
    format!("its clock is {amount} {direction}")
}

pub(crate) fn on_or_off(is_on: bool) -> &'static str {
    if is_on { "on" } else { "off" }
}

/// Converts `time` to a timestamp, which displays in RFC 3339 form. A time that is out of range
/// becomes the Unix epoch.
pub fn timestamp(time: SystemTime) -> Timestamp {
    Timestamp::try_from(time).unwrap_or_default()
}

/// Formats `time` like `2026-12-25 09:30 UTC`, in this machine's time zone.
pub fn local_time(time: SystemTime) -> String {
    timestamp(time).to_zoned_datetime(TimeZone::system()).strftime("%Y-%m-%d %H:%M %Z").to_string()
}

/// Formats `time` like `2026-12-25`, in this machine's time zone.
pub fn local_day(time: SystemTime) -> String {
    timestamp(time).to_zoned_datetime(TimeZone::system()).strftime("%Y-%m-%d").to_string()
}

/// Formats `time` like `25 Dec`, in this machine's time zone.
pub fn local_date(time: SystemTime) -> String {
    timestamp(time).to_zoned_datetime(TimeZone::system()).strftime("%-d %b").to_string()
}

/// Returns what follows a step's label to tell its attempts apart. That is nothing for a row of a
/// first attempt that no other has superseded.
pub(crate) fn attempt_suffix(row: &Row) -> String {
    if row.is_current && row.id.attempt == 1 {
        return String::new();
    }
    format!(" attempt={}", row.id.attempt)
}
