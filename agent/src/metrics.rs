//! The agent's metrics. Their attributes name drives and never runs, so their number is bounded.

use std::sync::LazyLock;

use opentelemetry::KeyValue;
use opentelemetry::metrics::Counter;
use ssdrig_model::drive::Drive;
use ssdrig_model::measurement::Sample;

struct Instruments {
    bytes: Counter<u64>,
    operations: Counter<u64>,
}

static INSTRUMENTS: LazyLock<Instruments> = LazyLock::new(|| {
    let meter = ssdrig_telemetry::meter();
    let counter = |name, unit, description| {
        meter.u64_counter(name).with_unit(unit).with_description(description).build()
    };
    Instruments {
        bytes: counter("ssdrig.drive.io", "By", "Bytes that runs moved"),
        operations: counter("ssdrig.drive.operations", "{operation}", "I/Os that runs completed"),
    }
});

pub(crate) fn count(drive: &Drive, sample: &Sample) {
    for (direction, tally) in sample.tallies.named().into_iter().filter(|(_, it)| it.ios > 0) {
        let attributes = [
            KeyValue::new("ssdrig.host", drive.host.clone()),
            KeyValue::new("ssdrig.drive", drive.name.clone()),
            KeyValue::new("ssdrig.simulated", drive.is_simulated()),
            KeyValue::new("disk.io.direction", direction),
        ];
        INSTRUMENTS.bytes.add(tally.bytes, &attributes);
        INSTRUMENTS.operations.add(tally.ios, &attributes);
    }
}
