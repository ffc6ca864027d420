//! The metrics of each drive. They are read from the live statistics at each export, so a drive's
//! time series disappear when the drive leaves the lab.
//!
//! A large lab has hundreds of thousands of these series, and OpenTelemetry's SDK takes seconds to
//! gather that many. So they pass through the SDK only when they are pushed by OTLP,
//! OpenTelemetry's own protocol. For a Prometheus scrape, this file writes the text itself.

use std::fmt::Write;

use opentelemetry::KeyValue;
use opentelemetry::metrics::Meter;
use ssdrig_model::measurement::Tally;

use super::latency;
use crate::live_stats::{DriveStats, LiveStats};

const NANOSECONDS_PER_SECOND: f64 = 1e9;

/// The definition of a metric that each drive has.
struct DriveMetric {
    name: &'static str,
    unit: &'static str,
    /// The name that OpenTelemetry's rules for Prometheus derive from `name` and `unit`.
    prometheus_name: &'static str,
    description: &'static str,
    instrument: InstrumentKind,
    source: MetricSource,
}

/// The kind of OpenTelemetry instrument that exports a metric.
#[derive(Clone, Copy)]
enum InstrumentKind {
    IntegerCounter,
    FloatCounter,
    IntegerGauge,
    FloatGauge,
}

impl InstrumentKind {
    fn prometheus_type(self) -> &'static str {
        match self {
            Self::IntegerCounter | Self::FloatCounter => "counter",
            Self::IntegerGauge | Self::FloatGauge => "gauge",
        }
    }
}

/// How a metric's values are computed from a drive's statistics.
#[derive(Clone, Copy)]
enum MetricSource {
    /// The drive has a series for reads and a series for writes. Both exist from the start, at 0,
    /// so that the drive's first run shows as an increase.
    PerDirection(fn(&Tally) -> f64),
    /// The drive has one series, or none while the function returns `None`.
    PerDrive(fn(&DriveStats) -> Option<f64>),
}

const METRICS: [DriveMetric; 8] = [
    DriveMetric {
        name: "ssdrig.drive.io",
        unit: "By",
        prometheus_name: "ssdrig_drive_io_bytes_total",
        description: "The bytes that runs have read from the drive or written to it",
        instrument: InstrumentKind::IntegerCounter,
        source: MetricSource::PerDirection(|tally| tally.bytes as f64),
    },
    DriveMetric {
        name: "ssdrig.drive.operations",
        unit: "{operation}",
        prometheus_name: "ssdrig_drive_operations_total",
        description: "The I/Os that runs have completed on the drive",
        instrument: InstrumentKind::IntegerCounter,
        source: MetricSource::PerDirection(|tally| tally.ios as f64),
    },
    DriveMetric {
        name: "ssdrig.drive.operation_time",
        unit: "s",
        prometheus_name: "ssdrig_drive_operation_time_seconds_total",
        description: "The sum of the latencies of the drive's completed I/Os",
        instrument: InstrumentKind::FloatCounter,
        source: MetricSource::PerDirection(|tally| {
            tally.latency_sum_ns as f64 / NANOSECONDS_PER_SECOND
        }),
    },
    DriveMetric {
        name: "ssdrig.drive.latency.max",
        unit: "s",
        prometheus_name: "ssdrig_drive_latency_max_seconds",
        description: "The latency of the drive's slowest I/O in the last minute",
        instrument: InstrumentKind::FloatGauge,
        source: MetricSource::PerDrive(|stats| {
            let latency_ns = stats.activity.as_ref()?.max_latency_ns()?;
            Some(latency_ns as f64 / NANOSECONDS_PER_SECOND)
        }),
    },
    DriveMetric {
        name: "ssdrig.drive.errors",
        unit: "{error}",
        prometheus_name: "ssdrig_drive_errors_total",
        description: "The steps that the drive has failed",
        instrument: InstrumentKind::IntegerCounter,
        source: MetricSource::PerDrive(|stats| Some(stats.failed_steps as f64)),
    },
    DriveMetric {
        name: "ssdrig.drive.media_errors",
        unit: "{error}",
        prometheus_name: "ssdrig_drive_media_errors",
        description: "The media errors that the drive reports for its whole life",
        instrument: InstrumentKind::IntegerGauge,
        source: MetricSource::PerDrive(|stats| Some(stats.health.as_ref()?.media_errors? as f64)),
    },
    DriveMetric {
        name: "ssdrig.drive.temperature",
        unit: "Cel",
        prometheus_name: "ssdrig_drive_temperature_celsius",
        description: "The drive's temperature, while a run is using the drive",
        instrument: InstrumentKind::IntegerGauge,
        source: MetricSource::PerDrive(|stats| match (&stats.activity, &stats.health) {
            (Some(_), Some(health)) => Some(health.temperature_c? as f64),
            _ => None,
        }),
    },
    DriveMetric {
        name: "ssdrig.drive.wear",
        unit: "1",
        prometheus_name: "ssdrig_drive_wear_ratio",
        description: "The share of the drive's rated life that has been used",
        instrument: InstrumentKind::FloatGauge,
        source: MetricSource::PerDrive(|stats| {
            Some(stats.health.as_ref()?.wear_percent()? / 100.0)
        }),
    },
];

/// The current value of one of a drive's series.
#[derive(Clone, Copy)]
struct SeriesValue {
    /// The value of the attribute `disk.io.direction`, for a metric that has it.
    direction: Option<&'static str>,
    value: f64,
}

impl MetricSource {
    /// Computes a drive's series of this metric, of which there are at most two.
    fn series(self, stats: &DriveStats) -> [Option<SeriesValue>; 2] {
        match self {
            Self::PerDirection(compute) => [
                Some(SeriesValue { direction: Some("read"), value: compute(&stats.totals.read) }),
                Some(SeriesValue { direction: Some("write"), value: compute(&stats.totals.write) }),
            ],
            Self::PerDrive(compute) => {
                [compute(stats).map(|value| SeriesValue { direction: None, value }), None]
            }
        }
    }
}

/// A copy of the current values of all of one drive's metrics.
struct DriveValues {
    labels: DriveLabels,
    /// The series of each of the [`METRICS`], in the same order.
    by_metric: [[Option<SeriesValue>; 2]; METRICS.len()],
}

impl DriveValues {
    /// Returns the drive's series of the metric at this index in [`METRICS`].
    fn series(&self, metric_index: usize) -> impl Iterator<Item = SeriesValue> {
        self.by_metric[metric_index].into_iter().flatten()
    }
}

/// What all the series of one drive are labelled with.
pub(super) struct DriveLabels {
    host: String,
    drive: String,
    is_simulated: bool,
}

impl DriveLabels {
    pub fn new(host: &str, drive: &str, stats: &DriveStats) -> Self {
        Self { host: host.to_owned(), drive: drive.to_owned(), is_simulated: stats.is_simulated }
    }

    pub fn for_otlp(&self, direction: Option<&'static str>) -> Vec<KeyValue> {
        let mut attributes = vec![
            KeyValue::new("ssdrig.host", self.host.clone()),
            KeyValue::new("ssdrig.drive", self.drive.clone()),
            KeyValue::new("ssdrig.simulated", self.is_simulated),
        ];
        if let Some(direction) = direction {
            attributes.push(KeyValue::new("disk.io.direction", direction));
        }
        attributes
    }

    pub fn for_prometheus(&self) -> String {
        format!(
            r#"ssdrig_drive="{}",ssdrig_host="{}",ssdrig_simulated="{}""#,
            escape_label_value(&self.drive),
            escape_label_value(&self.host),
            self.is_simulated
        )
    }
}

fn escape_label_value(text: &str) -> String {
    text.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n")
}

impl LiveStats {
    /// Copies out the values of every drive, so that an export holds the lock only briefly and does
    /// not delay the storing of samples.
    fn drive_values(&self) -> Vec<DriveValues> {
        let mut values = Vec::new();
        for (host, host_stats) in self.lock().iter() {
            for (drive, stats) in &host_stats.drives {
                values.push(DriveValues {
                    labels: DriveLabels::new(host, drive, stats),
                    by_metric: METRICS.each_ref().map(|metric| metric.source.series(stats)),
                });
            }
        }
        values
    }

    /// Returns the drives' metrics in Prometheus's text format.
    pub(crate) fn prometheus_text(&self) -> String {
        let drives = self.drive_values();
        let labels: Vec<_> = drives.iter().map(|drive| drive.labels.for_prometheus()).collect();

        let mut text = String::new();
        for (index, metric) in METRICS.iter().enumerate() {
            if drives.iter().all(|drive| drive.series(index).next().is_none()) {
                continue;
            }
            let name = metric.prometheus_name;
            text += &format!("# HELP {name} {}\n", metric.description);
            text += &format!("# TYPE {name} {}\n", metric.instrument.prometheus_type());

            for (drive, labels) in drives.iter().zip(&labels) {
                for SeriesValue { direction, value } in drive.series(index) {
                    let written = match direction {
                        Some(direction) => writeln!(
                            text,
                            "{name}{{disk_io_direction=\"{direction}\",{labels}}} {value}"
                        ),
                        None => writeln!(text, "{name}{{{labels}}} {value}"),
                    };
                    written.expect("writing to a string cannot fail");
                }
            }
        }
        latency::write_prometheus_text(self, &mut text).expect("writing to a string cannot fail");
        text
    }

    /// Registers these statistics with OpenTelemetry. The drives' metrics are then exported by
    /// OTLP, and the hosts' backlogs (their counts of undelivered events) both by OTLP and in a
    /// scrape.
    pub fn register_metrics(&self) {
        if let Some(otlp_meter) = ssdrig_telemetry::unscraped_meter() {
            for index in 0..METRICS.len() {
                self.register_drive_metric(otlp_meter, index);
            }
            latency::register_counters(self, otlp_meter);
        }
        self.register_backlog_gauge(&ssdrig_telemetry::meter());
    }

    fn register_drive_metric(&self, meter: &Meter, metric_index: usize) {
        let metric = &METRICS[metric_index];
        let stats = self.clone();

        // Each kind of instrument has its own method and its own type, so this cannot be a
        // function.
        macro_rules! register {
            ($make_instrument:ident, $number:ty) => {{
                meter
                    .$make_instrument(metric.name)
                    .with_unit(metric.unit)
                    .with_description(metric.description)
                    .with_callback(move |instrument| {
                        stats.observe_series(metric_index, |value, attributes| {
                            instrument.observe(value as $number, attributes)
                        });
                    })
                    .build();
            }};
        }
        match metric.instrument {
            InstrumentKind::IntegerCounter => register!(u64_observable_counter, u64),
            InstrumentKind::FloatCounter => register!(f64_observable_counter, f64),
            InstrumentKind::IntegerGauge => register!(i64_observable_gauge, i64),
            InstrumentKind::FloatGauge => register!(f64_observable_gauge, f64),
        }
    }

    /// Calls `observe` with the value and the attributes of every drive's series of one metric.
    fn observe_series(&self, metric_index: usize, observe: impl Fn(f64, &[KeyValue])) {
        for drive in self.drive_values() {
            for SeriesValue { direction, value } in drive.series(metric_index) {
                observe(value, &drive.labels.for_otlp(direction));
            }
        }
    }

    fn register_backlog_gauge(&self, meter: &Meter) {
        let stats = self.clone();
        meter
            .u64_observable_gauge("ssdrig.spool.backlog")
            .with_unit("{event}")
            .with_description("Events that the coordinator has not yet acknowledged")
            .with_callback(move |instrument| {
                for (host, backlog) in stats.backlogs() {
                    instrument.observe(backlog, &[KeyValue::new("ssdrig.host", host)]);
                }
            })
            .build();
    }

    /// Returns the name and the backlog of each host that has reported one.
    fn backlogs(&self) -> Vec<(String, u64)> {
        let mut backlogs = Vec::new();
        for (host, host_stats) in self.lock().iter() {
            if let Some(backlog) = host_stats.backlog {
                backlogs.push((host.clone(), backlog));
            }
        }
        backlogs
    }
}
