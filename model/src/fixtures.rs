//! Values that tests share, here and in the other crates.

use std::time::{Duration, SystemTime};

use proptest::test_runner::{Config, RngSeed};

use crate::drive::{Drive, EraseMethod, EraseSupport, Medium, WriteCacheSupport};
use crate::event::{Ending, Event, Outcome};
use crate::measurement::{Measurement, StepLimit, Tally, TransferPeriod};
use crate::plan::PlanSource;

/// A configuration with which a property test tries the same cases every time.
pub fn seeded() -> Config {
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

/// A 1 GiB NVMe drive that supports TRIM, erasing and switching its write cache.
pub fn drive(name: &str) -> Drive {
    Drive {
        host: "rig1".into(),
        name: name.into(),
        identity: name.into(),
        medium: Medium::Device,
        bus: Some("nvme".into()),
        machine: None,
        model: "Example".into(),
        serial: None,
        firmware: None,
        labels: Default::default(),
        link: name.into(),
        capacity_bytes: 1 << 30,
        sector_bytes: 512,
        is_read_only: false,
        can_trim: true,
        can_self_test: Some(true),
        erase_support: EraseSupport { methods: vec![EraseMethod::Format], obstacle: None },
        cache: WriteCacheSupport::Switchable,
        outage: None,
        setup: None,
        look: None,
    }
}

/// The source of a plan file that has this `text`.
pub fn source(text: &str) -> PlanSource {
    PlanSource::new("plan.toml", text)
}

/// The measurement of a step that wrote `mb` megabytes in one second, at 100 µs a write.
pub fn wrote(mb: u64) -> Measurement {
    let second = Duration::from_secs(1);
    let bytes = mb * 1_000_000;
    let mut measurement = Measurement {
        elapsed: second,
        busy: Some(second),
        gap: Some(Duration::ZERO),
        longest_completion_wait: Some(Duration::from_micros(100)),
        flash_bytes: Some(2 * bytes),
        microjoules: Some(3_000_000),
        overlap: Some(TransferPeriod { length: second, read_bytes: 0, write_bytes: bytes }),
        ended_by: Some(StepLimit::Bytes),
        engine: Some("io_uring".into()),
        ..Measurement::default()
    };
    measurement.tallies.write = Tally {
        ios: 10_000,
        bytes,
        latency_sum_ns: 1_000_000_000,
        latency_max_ns: 150_000,
        unsent: 0,
    };
    measurement.histograms.write.extend([(100_000, 9_999), (150_000, 1)]);
    measurement
}

/// The event that ends a part with this `outcome`, and gives no reason.
pub fn ended(outcome: Outcome) -> Event {
    Event::Ended(Ending { at: SystemTime::UNIX_EPOCH, outcome, reason: None })
}
