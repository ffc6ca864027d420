//! The statistics of an I/O trace, as text and as JSON.

use serde_json::{Value, json};
use ssdrig_import::trace::TraceStats;
use ssdrig_model::text::printable;
use ssdrig_model::units::{format_size, rough_duration, rough_size};

use crate::display::NOT_AVAILABLE;
use crate::json::SCHEMA_VERSION;
use crate::lists::Listing;

/// Where a trace came from.
#[derive(Debug, Clone, Copy)]
pub enum TraceOrigin<'a> {
    /// The trace is one of those that ssdrig generates.
    Synthetic,
    /// The trace was read from a file.
    File {
        /// The name of the file's format.
        format: &'a str,
        /// How many of the file's lines were not requests.
        other_lines: u64,
        /// Anything unusual that was found in the file. Each remark is worded to follow "Note
        /// that".
        remarks: &'a [String],
    },
}

/// Returns the listing of the statistics of the trace called `name`.
pub fn stats(name: &str, origin: TraceOrigin, stats: &TraceStats) -> Listing {
    let (format, other_lines, remarks) = match origin {
        TraceOrigin::Synthetic => ("synthetic", 0, &[][..]),
        TraceOrigin::File { format, other_lines, remarks } => (format, other_lines, remarks),
    };

    let mut text = format!("{}\n", printable(name));
    for (label, value) in text_lines(format, stats, other_lines) {
        text += &format!("  {label:<13} {value}\n");
    }
    let json = json!({
        "schema": SCHEMA_VERSION,
        "trace": name,
        "format": format,
        "synthetic": matches!(origin, TraceOrigin::Synthetic),
        "requests": stats.facts.requests,
        "reads": stats.reads,
        "writes": stats.writes,
        "trims": stats.facts.trims,
        "flushes": stats.facts.flushes,
        "read_bytes": stats.facts.read_bytes,
        "write_bytes": stats.facts.write_bytes,
        "size_percent": percent_by_size(stats).collect::<Value>(),
        "sequential_percent": stats.sequential_percent(),
        "mean_depth": stats.mean_depth(),
        "depth_1_percent": stats.depth_1_percent(),
        "seconds": stats.facts.duration.as_secs_f64(),
        "end_bytes": stats.facts.end_bytes,
        "other_lines": other_lines,
        "remarks": remarks,
    });

    let mut listing = Listing { text, json };
    for remark in remarks {
        listing.add_remark(&format!("Note that {remark}."));
    }
    listing
}

/// Returns the label and the value of each line of the text.
fn text_lines(format: &str, stats: &TraceStats, other_lines: u64) -> Vec<(&'static str, String)> {
    let facts = stats.facts;
    let mut lines = vec![
        ("format", format.to_owned()),
        ("reads", format!("{} ({})", stats.reads, rough_size(facts.read_bytes))),
        ("writes", format!("{} ({})", stats.writes, rough_size(facts.write_bytes))),
    ];
    if facts.trims > 0 {
        lines.push(("TRIMs", facts.trims.to_string()));
    }
    if stats.facts.flushes > 0 {
        lines.push(("flushes", stats.facts.flushes.to_string()));
    }

    let sizes: Vec<String> = percent_by_size(stats)
        .map(|(size, percent)| format!("{size} {}", format_percent(percent)))
        .collect();
    lines.push(("sizes", sizes.join(", ")));
    lines.push(("sequential", format_percent(stats.sequential_percent())));

    let mean_depth = match stats.mean_depth() {
        Some(depth) => format!("{depth:.3} while busy"),
        None => format!("{NOT_AVAILABLE}: the trace has no completions"),
    };
    lines.push(("mean depth", mean_depth));
    if stats.depth_1_percent().is_some() {
        lines.push(("I/Os at depth 1", format_percent(stats.depth_1_percent())));
    }

    lines.push(("length", rough_duration(facts.duration)));
    lines.push(("last address", rough_size(facts.end_bytes)));
    if other_lines > 0 {
        let value = format!("{other_lines}: headers, comments, and events that are not requests");
        lines.push(("other lines", value));
    }
    lines
}

/// Returns each request size that is counted, with the percentage of the requests that have it.
fn percent_by_size(stats: &TraceStats) -> impl Iterator<Item = (String, Option<f64>)> {
    TraceStats::SIZES.into_iter().map(format_size).zip(stats.size_percents())
}

fn format_percent(percent: Option<f64>) -> String {
    match percent {
        Some(percent) => format!("{percent:.1}%"),
        None => NOT_AVAILABLE.to_owned(),
    }
}
