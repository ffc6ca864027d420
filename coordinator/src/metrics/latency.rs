//! The latency histogram of each drive, as metrics.
//!
//! A Prometheus scrape gets an ordinary histogram. OpenTelemetry's SDK can fill a histogram only
//! one value at a time, which would mean a call for every I/O of the lab. So OTLP gets the same
//! buckets, sum and count as three counters.

use std::fmt::Write;

use opentelemetry::KeyValue;
use opentelemetry::metrics::Meter;

use super::drives::DriveLabels;
use crate::latency_buckets::LatencyBuckets;
use crate::live_stats::LiveStats;

const PROMETHEUS_NAME: &str = "ssdrig_drive_latency_seconds";
const DESCRIPTION: &str = "The latencies of the I/Os in the steps that the drive has ended";

/// A copy of one drive's histogram of reads, or of writes.
struct DriveHistogram {
    drive: DriveLabels,
    direction: &'static str,
    buckets: LatencyBuckets,
}

/// Copies out every histogram, so that an export holds the lock only briefly.
fn histograms(stats: &LiveStats) -> Vec<DriveHistogram> {
    let mut histograms = Vec::new();
    for (host, host_stats) in stats.lock().iter() {
        for (drive, stats) in &host_stats.drives {
            let Some(latencies) = &stats.latencies else { continue };
            for (direction, buckets) in [("read", latencies.read), ("write", latencies.write)] {
                let drive = DriveLabels::new(host, drive, stats);
                histograms.push(DriveHistogram { drive, direction, buckets });
            }
        }
    }
    histograms
}

/// Appends the histograms to `text`, in Prometheus's text format.
pub(super) fn write_prometheus_text(stats: &LiveStats, text: &mut String) -> std::fmt::Result {
    let histograms = histograms(stats);
    if histograms.is_empty() {
        return Ok(());
    }

    let name = PROMETHEUS_NAME;
    let bounds = LatencyBuckets::bound_labels();
    writeln!(text, "# HELP {name} {DESCRIPTION}\n# TYPE {name} histogram")?;
    for DriveHistogram { drive, direction, buckets } in histograms {
        let labels = format!("disk_io_direction=\"{direction}\",{}", drive.for_prometheus());
        for (bound, count) in bounds.iter().zip(buckets.cumulative_counts()) {
            writeln!(text, "{name}_bucket{{{labels},le=\"{bound}\"}} {count}")?;
        }
        writeln!(text, "{name}_sum{{{labels}}} {}", buckets.sum_s)?;
        writeln!(text, "{name}_count{{{labels}}} {}", buckets.count())?;
    }
    Ok(())
}

/// Registers the counters that OTLP exports.
pub(super) fn register_counters(live_stats: &LiveStats, meter: &Meter) {
    let stats = live_stats.clone();
    meter
        .u64_observable_counter("ssdrig.drive.latency.bucket")
        .with_unit("{operation}")
        .with_description("The I/Os of the drive's ended steps that took at most `le` seconds")
        .with_callback(move |instrument| {
            let bounds = LatencyBuckets::bound_labels();
            for histogram in histograms(&stats) {
                for (bound, count) in bounds.iter().zip(histogram.buckets.cumulative_counts()) {
                    let mut attributes = histogram.attributes();
                    attributes.push(KeyValue::new("le", bound.clone()));
                    instrument.observe(count, &attributes);
                }
            }
        })
        .build();

    let stats = live_stats.clone();
    meter
        .u64_observable_counter("ssdrig.drive.latency.count")
        .with_unit("{operation}")
        .with_description("The I/Os of the drive's ended steps")
        .with_callback(move |instrument| {
            for histogram in histograms(&stats) {
                instrument.observe(histogram.buckets.count(), &histogram.attributes());
            }
        })
        .build();

    let stats = live_stats.clone();
    meter
        .f64_observable_counter("ssdrig.drive.latency.sum")
        .with_unit("s")
        .with_description("The sum of the latencies of the I/Os of the drive's ended steps")
        .with_callback(move |instrument| {
            for histogram in histograms(&stats) {
                instrument.observe(histogram.buckets.sum_s, &histogram.attributes());
            }
        })
        .build();
}

impl DriveHistogram {
    fn attributes(&self) -> Vec<KeyValue> {
        self.drive.for_otlp(Some(self.direction))
    }
}
