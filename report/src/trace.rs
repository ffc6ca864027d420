//! A trace's statistics.

use serde_json::{Value, json};
use ssdrig_import::trace::Stats;
use ssdrig_model::text::printable;
use ssdrig_model::units::{rough_duration, rough_size, size};

use crate::SCHEMA;
use crate::lists::Listing;
use crate::words::NOT_AVAILABLE;

/// `format` is `synthetic` for a built-in trace.
pub fn stats(
    name: &str,
    format: &str,
    stats: &Stats,
    other_lines: u64,
    remarks: &[String],
) -> Listing {
    let facts = stats.facts;
    let sizes = || Stats::SIZES.map(size).into_iter().zip(stats.size_percents());
    let percent = |it: Option<f64>| it.map_or(NOT_AVAILABLE.to_owned(), |it| format!("{it:.1}%"));
    let if_any = |count: u64| (count > 0).then(|| count.to_string());
    let unrecorded = || format!("{NOT_AVAILABLE}: the trace has no completions");
    let lines = [
        ("format", Some(format.to_owned())),
        ("reads", Some(format!("{} ({})", stats.reads, rough_size(facts.read_bytes)))),
        ("writes", Some(format!("{} ({})", stats.writes, rough_size(facts.write_bytes)))),
        ("TRIMs", if_any(facts.trims)),
        ("flushes", if_any(stats.flushes)),
        (
            "sizes",
            Some(
                sizes()
                    .map(|(size, share)| format!("{size} {}", percent(share)))
                    .collect::<Vec<_>>()
                    .join(", "),
            ),
        ),
        ("sequential", Some(percent(stats.sequential_percent()))),
        (
            "mean depth",
            Some(stats.mean_depth().map_or_else(unrecorded, |it| format!("{it:.3} while busy"))),
        ),
        ("at depth 1", stats.depth_1_percent().map(|it| percent(Some(it)))),
        ("length", Some(rough_duration(facts.duration))),
        ("reaches", Some(rough_size(facts.end_bytes))),
        (
            "other lines",
            if_any(other_lines)
                .map(|it| format!("{it}: headers, comments, and events that are no request")),
        ),
    ];
    let text: String = lines
        .into_iter()
        .filter_map(|(what, value)| Some(format!("  {what:<13} {}\n", value?)))
        .collect();
    let json = json!({
        "schema": SCHEMA,
        "trace": name,
        "format": format,
        "synthetic": format == "synthetic",
        "requests": facts.requests,
        "reads": stats.reads,
        "writes": stats.writes,
        "trims": facts.trims,
        "flushes": stats.flushes,
        "read_bytes": facts.read_bytes,
        "write_bytes": facts.write_bytes,
        "size_percent": sizes().collect::<Value>(),
        "sequential_percent": stats.sequential_percent(),
        "mean_depth": stats.mean_depth(),
        "depth_1_percent": stats.depth_1_percent(),
        "seconds": facts.duration.as_secs_f64(),
        "end_bytes": facts.end_bytes,
        "other_lines": other_lines,
        "remarks": remarks,
    });
    let mut listing = Listing { text: format!("{}\n{text}", printable(name)), json };
    remarks.iter().for_each(|remark| listing.remark(&format!("Note that {remark}.")));
    listing
}
