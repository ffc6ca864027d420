//! Values that tests share, here and in the other crates.

use std::time::{Duration, SystemTime};

use proptest::test_runner::{Config, RngSeed};

use crate::drive::{Cache, Drive, EraseMethod, Erasing, Medium, PcieLink, PcieMode, Setup};
use crate::event::{Cell, Ending, Entry, Event, Outcome, Status, StepResult};
use crate::health::{Checkup, Health, Moment};
use crate::ids::{RunId, RunKey};
use crate::measurement::{
    Lag, Limit, Measurement, Percentiles, RoundsRun, Sample, Score, Stretch, Tally,
};
use crate::note::Note;
use crate::plan::{Plan, PlanSource};
use crate::profile::{Milestone, Profile};
use crate::run::Header;
use crate::verification::{Flaw, Verification};

pub fn seeded() -> Config {
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

/// A capable 1 GiB drive.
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
        can_trim: true,
        erasing: Erasing { methods: vec![EraseMethod::Format], obstacle: None },
        cache: Cache::Switchable,
        outage: None,
        setup: None,
    }
}

pub fn source(text: &str) -> PlanSource {
    PlanSource::new("plan.toml", text)
}

pub fn plan(text: &str) -> Plan {
    source(text).compile().unwrap_or_else(|error| panic!("{error}"))
}

pub fn header(text: &str, bays: u32) -> Header {
    let header = Header::new(
        RunId(1),
        RunKey([1; 16]),
        SystemTime::UNIX_EPOCH,
        source(text),
        &plan(text),
        bays,
    );
    Header { seed: 7, ..header }
}

/// A step that wrote `mb` megabytes in one second, at 100 µs a write.
pub fn wrote(mb: u64) -> Measurement {
    let (second, bytes) = (Duration::from_secs(1), mb * 1_000_000);
    let mut measurement = Measurement {
        elapsed: second,
        busy: Some(second),
        gap: Some(Duration::ZERO),
        longest_silence: Some(Duration::from_micros(100)),
        flash_bytes: Some(2 * bytes),
        microjoules: Some(3_000_000),
        overlap: Some(Stretch { length: second, read_bytes: 0, write_bytes: bytes }),
        ended_by: Some(Limit::Bytes),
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

pub fn ended(outcome: Outcome) -> Event {
    Event::Ended(Ending { at: SystemTime::UNIX_EPOCH, outcome, reason: None })
}

/// A run on one drive, with every kind of event.
pub fn finished_run() -> (Header, Vec<Entry>) {
    let text = r#"
        target.select = { pool = ["a", "b"] }
        repeat = 2
        step = [
            { do = "fill", matrix.block_size = ["4k"] },
            { do = "rounds", rounds = 5, track = [{ step = "a" }], step = [{ do = "random-read", bytes = "1x", stream = [{ name = "a" }, {}] }] },
        ]
        report = [{ kind = "table", metric = "iops", steps = ["fill"] }]
    "#;
    let (cell, measurement) = (Cell { bay: 0, step: 0, attempt: 1 }, wrote(100));
    let (end, mut tallies) = (measurement.elapsed, measurement.tallies);
    tallies.read.unsent = 8;
    let percentiles =
        tallies.zip(&measurement.histograms).map(|(tally, it)| Percentiles::of(tally, it));
    let mut verification =
        Verification { intact_bytes: 1, unflushed_bytes: 2, ..Verification::default() };
    verification.misplaced.add(Flaw { range: 512..1024, belongs_at: Some(0) });
    let measurement = Measurement {
        warmup: measurement.overlap,
        lag: Some(Lag { sum_ns: 3, max_ns: 2 }),
        lead: Some(Duration::from_micros(4)),
        paused: Some(Duration::from_micros(5)),
        latency_in_warmup_ns: 6,
        busy_reading_and_writing: Some((Duration::ZERO, end)),
        rounds: Some(RoundsRun { count: 5, steady: Some(true) }),
        profile: Some(Profile(vec![Milestone { at: end, ios: 6, bytes: 7 }])),
        write_cache: Some(false),
        erased_by: Some(EraseMethod::Sanitize),
        verification: Some(verification),
        score: Some(Score { printed: "1.5".into(), unit: "s".into() }),
        ..measurement
    };
    let notes = vec![Note::file_backed()];
    let result = StepResult { status: Status::Done, notes, measurement: Some(measurement) };
    let health = Health {
        passed: Some(true),
        temperature_c: Some(-5),
        temperature_warning: Some(true),
        throttle_count: Some(1),
        reallocated_sectors: Some(2),
        pending_sectors: Some(3),
        flash_and_host_writes: Some((3, 2)),
        ..Health::default()
    };
    let mode = |lanes| PcieMode { mt_per_s: 8000, lanes };
    let setup = Setup {
        scheduler: Some("none".into()),
        nomerges: Some(0),
        max_sectors_kb: Some(128),
        pcie: Some(PcieLink { current: mode(2), most: mode(4) }),
    };
    let events = [
        Event::Placed(vec![Drive { setup: Some(setup), ..drive("a") }]),
        Event::Started(SystemTime::UNIX_EPOCH),
        Event::StepStarted(cell),
        Event::Sampled(cell, Sample { end, length: end, tallies, percentiles, progress: 1000 }),
        Event::StepEnded(cell, Box::new(result)),
        Event::Examined(Box::new(Checkup { bay: 0, moment: Moment::After, elapsed: end, health })),
        ended(Outcome::Passed),
    ];
    (header(text, 1), events.into_iter().map(|event| Entry { part: 0, event }).collect())
}
