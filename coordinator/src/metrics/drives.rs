//! Each drive's metrics. They are read from its vitals when they are exported, so a drive's series leave with it.
//!
//! A large lab has hundreds of thousands of these, which OpenTelemetry's SDK takes seconds to gather. So
//! they pass through the SDK only for OTLP, and a scrape gets them as text straight from the vitals.

use std::fmt::Write;

use opentelemetry::KeyValue;
use ssdrig_model::measurement::Tally;

use crate::vitals::{Vital, Vitals};

struct DriveMetric {
    name: &'static str,
    unit: &'static str,
    /// The name that OpenTelemetry's rules make of those two for Prometheus.
    scraped_name: &'static str,
    about: &'static str,
    kind: Kind,
    value: Value,
}

#[derive(Clone, Copy)]
enum Kind {
    WholeCounter,
    Counter,
    WholeGauge,
    Gauge,
}

#[derive(Clone, Copy)]
enum Value {
    /// Both directions start at zero, so that a drive's first run shows as an increase.
    ByDirection(fn(&Tally) -> f64),
    OfDrive(fn(&Vital) -> Option<f64>),
}

const METRICS: [DriveMetric; 8] = [
    DriveMetric {
        name: "ssdrig.drive.io",
        unit: "By",
        scraped_name: "ssdrig_drive_io_bytes_total",
        about: "Bytes that runs moved",
        kind: Kind::WholeCounter,
        value: Value::ByDirection(|it| it.bytes as f64),
    },
    DriveMetric {
        name: "ssdrig.drive.operations",
        unit: "{operation}",
        scraped_name: "ssdrig_drive_operations_total",
        about: "I/Os that runs completed",
        kind: Kind::WholeCounter,
        value: Value::ByDirection(|it| it.ios as f64),
    },
    DriveMetric {
        name: "ssdrig.drive.operation_time",
        unit: "s",
        scraped_name: "ssdrig_drive_operation_time_seconds_total",
        about: "The sum of their latencies",
        kind: Kind::Counter,
        value: Value::ByDirection(|it| it.latency_sum_ns as f64 / 1e9),
    },
    DriveMetric {
        name: "ssdrig.drive.latency.max",
        unit: "s",
        scraped_name: "ssdrig_drive_latency_max_seconds",
        about: "The slowest I/O of the latest minute",
        kind: Kind::Gauge,
        value: Value::OfDrive(|it| Some(it.work.as_ref()?.slowest_ns()? as f64 / 1e9)),
    },
    DriveMetric {
        name: "ssdrig.drive.errors",
        unit: "{error}",
        scraped_name: "ssdrig_drive_errors_total",
        about: "Steps that the drive failed",
        kind: Kind::WholeCounter,
        value: Value::OfDrive(|it| Some(it.counts.failed_steps as f64)),
    },
    DriveMetric {
        name: "ssdrig.drive.media_errors",
        unit: "{error}",
        scraped_name: "ssdrig_drive_media_errors",
        about: "Media errors in its life",
        kind: Kind::WholeGauge,
        value: Value::OfDrive(|it| Some(it.health.as_ref()?.media_errors? as f64)),
    },
    DriveMetric {
        name: "ssdrig.drive.temperature",
        unit: "Cel",
        scraped_name: "ssdrig_drive_temperature_celsius",
        about: "Its temperature, while it works",
        kind: Kind::WholeGauge,
        value: Value::OfDrive(|it| {
            Some(it.work.as_ref().and(it.health.as_ref())?.temperature_c? as f64)
        }),
    },
    DriveMetric {
        name: "ssdrig.drive.wear",
        unit: "1",
        scraped_name: "ssdrig_drive_wear_ratio",
        about: "The share of its rated life that is used",
        kind: Kind::Gauge,
        value: Value::OfDrive(|it| Some(it.health.as_ref()?.wear_percent()? / 100.0)),
    },
];

/// One drive, with the series that it has of each of the [`METRICS`].
struct Reading {
    host: String,
    drive: String,
    is_simulated: bool,
    values: [[Option<f64>; 2]; METRICS.len()],
}

impl Reading {
    /// The series of the metric at `index`, each with its direction if it has one.
    fn series(&self, index: usize) -> impl Iterator<Item = (Option<&'static str>, f64)> {
        let directions = match METRICS[index].value {
            Value::ByDirection(_) => [Some("read"), Some("write")],
            Value::OfDrive(_) => [None; 2],
        };
        directions.into_iter().zip(self.values[index]).filter_map(|(it, value)| Some((it, value?)))
    }
}

impl Vitals {
    /// It copies them out, so that an export does not hold up the samples.
    fn readings(&self) -> Vec<Reading> {
        let mut readings = Vec::new();
        for (host, vitals) in &*self.lock() {
            for (drive, vital) in &vitals.drives {
                let tallies = &vital.counts.tallies;
                let values = METRICS.each_ref().map(|metric| match metric.value {
                    Value::ByDirection(of) => [Some(of(&tallies.read)), Some(of(&tallies.write))],
                    Value::OfDrive(of) => [of(vital), None],
                });
                let is_simulated = vital.counts.simulated;
                readings.push(Reading {
                    host: host.clone(),
                    drive: drive.clone(),
                    is_simulated,
                    values,
                });
            }
        }
        readings
    }

    /// The drives' metrics in Prometheus's text format.
    pub(crate) fn scrape(&self) -> String {
        let (readings, mut text) = (self.readings(), String::new());
        let escaped =
            |text: &str| text.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n");
        let labels = Vec::from_iter(readings.iter().map(|Reading { host, drive, is_simulated, .. }| {
            let (host, drive) = (escaped(host), escaped(drive));
            format!("ssdrig_drive=\"{drive}\",ssdrig_host=\"{host}\",ssdrig_simulated=\"{is_simulated}\"")
        }));
        for (index, DriveMetric { scraped_name: name, about, kind, .. }) in
            METRICS.iter().enumerate()
        {
            if readings.iter().all(|reading| reading.series(index).next().is_none()) {
                continue;
            }
            let kind = if matches!(kind, Kind::WholeCounter | Kind::Counter) {
                "counter"
            } else {
                "gauge"
            };
            text += &format!("# HELP {name} {about}\n# TYPE {name} {kind}\n");
            for (reading, labels) in readings.iter().zip(&labels) {
                for (direction, value) in reading.series(index) {
                    let written = match direction {
                        Some(it) => {
                            writeln!(text, "{name}{{disk_io_direction=\"{it}\",{labels}}} {value}")
                        }
                        None => writeln!(text, "{name}{{{labels}}} {value}"),
                    };
                    written.expect("a string has room");
                }
            }
        }
        text
    }

    /// Makes its drives' metrics those that this process exports by OTLP, and its hosts' those of either kind.
    pub fn export(&self) {
        if let Some(meter) = ssdrig_telemetry::unscraped_meter() {
            for (index, metric) in METRICS.iter().enumerate() {
                let vitals = self.clone();
                macro_rules! register {
                    ($instrument:ident, $number:ty) => {{
                        let described = meter.$instrument(metric.name).with_unit(metric.unit);
                        let described =
                            described.with_description(metric.about).with_callback(move |it| {
                                vitals.observe(index, |value, attributes| {
                                    it.observe(value as $number, attributes)
                                });
                            });
                        described.build();
                    }};
                }
                match metric.kind {
                    Kind::WholeCounter => register!(u64_observable_counter, u64),
                    Kind::Counter => register!(f64_observable_counter, f64),
                    Kind::WholeGauge => register!(i64_observable_gauge, i64),
                    Kind::Gauge => register!(f64_observable_gauge, f64),
                }
            }
        }
        let (meter, vitals) = (ssdrig_telemetry::meter(), self.clone());
        let backlog = meter.u64_observable_gauge("ssdrig.spool.backlog").with_unit("{event}");
        let backlog =
            backlog.with_description("Events that the coordinator has not yet acknowledged");
        let backlog = backlog.with_callback(move |instrument| {
            let all = Vec::from_iter(
                vitals.lock().iter().filter_map(|(host, it)| Some((it.backlog?, host.clone()))),
            );
            for (backlog, host) in all {
                instrument.observe(backlog, &[KeyValue::new("ssdrig.host", host)]);
            }
        });
        backlog.build();
    }

    fn observe(&self, index: usize, observe: impl Fn(f64, &[KeyValue])) {
        for reading in self.readings() {
            for (direction, value) in reading.series(index) {
                let mut attributes = vec![
                    KeyValue::new("ssdrig.host", reading.host.clone()),
                    KeyValue::new("ssdrig.drive", reading.drive.clone()),
                    KeyValue::new("ssdrig.simulated", reading.is_simulated),
                ];
                attributes.extend(direction.map(|it| KeyValue::new("disk.io.direction", it)));
                observe(value, &attributes);
            }
        }
    }
}
