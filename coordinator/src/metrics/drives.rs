//! Each drive's metrics. They are read from its vitals when they are exported, so a drive's series leave with it.

use opentelemetry::KeyValue;
use opentelemetry::metrics::AsyncInstrument;
use ssdrig_model::measurement::Tally;

use crate::vitals::{Vital, Vitals};

impl Vitals {
    /// Makes its drives' metrics those of this process.
    pub fn export(&self) {
        let meter = ssdrig_telemetry::meter();
        macro_rules! instrument {
            ($kind:ident, $name:literal, $unit:literal, $about:literal, $observe:ident $(, $of:expr)?) => {
                let vitals = self.clone();
                let described = meter.$kind($name).with_unit($unit).with_description($about);
                described.with_callback(move |it| vitals.$observe(it $(, $of)?)).build();
            };
        }
        instrument!(
            u64_observable_counter,
            "ssdrig.drive.io",
            "By",
            "Bytes that runs moved",
            by_direction,
            |it| it.bytes
        );
        instrument!(
            u64_observable_counter,
            "ssdrig.drive.operations",
            "{operation}",
            "I/Os that runs completed",
            by_direction,
            |it| it.ios
        );
        instrument!(
            f64_observable_counter,
            "ssdrig.drive.operation_time",
            "s",
            "The sum of their latencies",
            by_direction,
            |it| it.latency_sum_ns as f64 / 1e9
        );
        instrument!(
            f64_observable_gauge,
            "ssdrig.drive.latency.max",
            "s",
            "The slowest I/O of the latest minute",
            by_drive,
            |it| Some(it.work.as_ref()?.slowest_ns()? as f64 / 1e9)
        );
        instrument!(
            u64_observable_counter,
            "ssdrig.drive.errors",
            "{error}",
            "Steps that the drive failed",
            by_drive,
            |it| Some(it.counts.failed_steps)
        );
        instrument!(
            u64_observable_gauge,
            "ssdrig.drive.media_errors",
            "{error}",
            "Media errors in its life",
            by_drive,
            |it| it.health.as_ref()?.media_errors
        );
        instrument!(
            i64_observable_gauge,
            "ssdrig.drive.temperature",
            "Cel",
            "Its temperature, while it works",
            by_drive,
            |it| it.work.as_ref().and(it.health.as_ref())?.temperature_c
        );
        instrument!(
            f64_observable_gauge,
            "ssdrig.drive.wear",
            "1",
            "The share of its rated life that is used",
            by_drive,
            |it| Some(it.health.as_ref()?.wear_percent()? / 100.0)
        );
        instrument!(
            u64_observable_gauge,
            "ssdrig.spool.backlog",
            "{event}",
            "Events that the coordinator has not yet acknowledged",
            backlogs
        );
    }

    /// It copies them out, so that an export does not hold up the fleet.
    fn read<T>(&self, of: impl Fn(&Vital) -> Option<T>) -> Vec<(Vec<KeyValue>, T)> {
        let mut found = Vec::new();
        for (host, vitals) in &*self.lock() {
            found.extend(vitals.drives.iter().filter_map(|(name, vital)| {
                let value = of(vital)?;
                let host = KeyValue::new("ssdrig.host", host.clone());
                let name = KeyValue::new("ssdrig.drive", name.clone());
                Some((
                    vec![host, name, KeyValue::new("ssdrig.simulated", vital.counts.simulated)],
                    value,
                ))
            }));
        }
        found
    }

    fn by_drive<T>(&self, instrument: &dyn AsyncInstrument<T>, of: fn(&Vital) -> Option<T>) {
        self.read(of)
            .into_iter()
            .for_each(|(attributes, value)| instrument.observe(value, &attributes));
    }

    /// Both start at zero, so that a drive's first run shows as an increase.
    fn by_direction<T>(&self, instrument: &dyn AsyncInstrument<T>, of: fn(&Tally) -> T) {
        for (mut attributes, tallies) in self.read(|it| Some(it.counts.tallies)) {
            for (name, tally) in [("read", &tallies.read), ("write", &tallies.write)] {
                attributes.push(KeyValue::new("disk.io.direction", name));
                instrument.observe(of(tally), &attributes);
                attributes.pop();
            }
        }
    }

    fn backlogs(&self, instrument: &dyn AsyncInstrument<u64>) {
        let all = Vec::from_iter(
            self.lock().iter().filter_map(|(host, it)| Some((it.backlog?, host.clone()))),
        );
        all.into_iter().for_each(|(backlog, host)| {
            instrument.observe(backlog, &[KeyValue::new("ssdrig.host", host)])
        });
    }
}
