//! Compiled plans and runs that the tests of several crates share.

use std::time::{Duration, SystemTime};

use ssdrig_model::drive::{Drive, EraseMethod, HostSetup, PcieLink, PcieMode};
use ssdrig_model::event::{Entry, Event, Outcome, RowId, StepResult, StepStatus};
use ssdrig_model::fixtures::{drive, ended, source, wrote};
use ssdrig_model::header::Header;
use ssdrig_model::health::{ErrorLog, Health, HealthPhase, HealthReading, LoggedError, OcpHealth};
use ssdrig_model::ids::{RunId, RunKey};
use ssdrig_model::measurement::profile::{Profile, ProfilePoint};
use ssdrig_model::measurement::{Lag, Measurement, Percentiles, RoundsSummary, Sample, Score};
use ssdrig_model::note::Note;
use ssdrig_model::plan::Plan;
use ssdrig_model::self_test::{FailingAddress, SelfTestLength, SelfTestResult};
use ssdrig_model::verification::{Flaw, Verification};

use crate::compile::compile;

/// Compiles `text`, which must have no mistakes.
pub fn plan(text: &str) -> Plan {
    compile(&source(text)).unwrap_or_else(|error| panic!("{error}"))
}

/// Makes the header of run 1, which runs the plan `text` on this many `bays` with seed 7.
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
    let row_id = RowId { bay: 0, step: 0, attempt: 1 };
    let measurement = wrote(100);
    let (end, mut tallies) = (measurement.elapsed, measurement.tallies);
    tallies.read.unsent = 8;
    let percentiles = tallies
        .zip(&measurement.histograms)
        .map(|(tally, histogram)| Percentiles::from_histogram(tally, histogram));
    let mut verification =
        Verification { intact_bytes: 1, unflushed_bytes: 2, ..Verification::default() };
    verification.misplaced.add(Flaw { range: 512..1024, belongs_at: Some(0) });
    let measurement = Measurement {
        warmup: measurement.overlap,
        lag: Some(Lag { sum_ns: 3, max_ns: 2 }),
        head_start: Some(Duration::from_micros(4)),
        paused: Some(Duration::from_micros(5)),
        latency_in_warmup_ns: 6,
        busy_reading_and_writing: Some((Duration::ZERO, end)),
        rounds: Some(RoundsSummary { count: 5, steady: Some(true) }),
        profile: Some(Profile(vec![ProfilePoint { elapsed: end, ios: 6, bytes: 7 }])),
        write_cache: Some(false),
        erased_by: Some(EraseMethod::Sanitize),
        self_test: Some(Box::new(SelfTestResult {
            failing_segment: Some(7),
            failing_address: FailingAddress::from_lba(8, 512),
            ..SelfTestResult::failed(SelfTestLength::Extended, "a read failed")
        })),
        verification: Some(verification),
        score: Some(Score { printed: "1.5".into(), unit: "s".into() }),
        ..measurement
    };
    let notes = vec![Note::file_backed()];
    let result = StepResult { status: StepStatus::Done, notes, measurement: Some(measurement) };
    let logged_error = LoggedError {
        number: 9,
        status: 0x281,
        meaning: "Unrecovered Read Error".into(),
        is_refusal: false,
        queue: Some(1),
        namespace: Some(2),
        lba: Some(3),
    };
    let health = Health {
        error_log: Some(ErrorLog { count: 9, entries: vec![logged_error] }),
        ocp: Some(Box::new(OcpHealth { max_erase_count: Some(4), ..OcpHealth::default() })),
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
    let setup = HostSetup {
        scheduler: Some("none".into()),
        nomerges: Some(0),
        max_sectors_kb: Some(128),
        pcie: Some(PcieLink { current: mode(2), max: mode(4) }),
    };
    let events = [
        Event::Placed(vec![Drive { setup: Some(setup), ..drive("a") }]),
        Event::Started(SystemTime::UNIX_EPOCH),
        Event::StepStarted(row_id),
        Event::Sampled(
            row_id,
            Sample { end, length: end, tallies, percentiles, progress_permille: 1000 },
        ),
        Event::StepEnded(row_id, Box::new(result)),
        Event::HealthRead(Box::new(HealthReading {
            bay: 0,
            phase: HealthPhase::After,
            elapsed: end,
            health,
        })),
        ended(Outcome::Passed),
    ];
    (header(text, 1), events.into_iter().map(|event| Entry { part: 0, event }).collect())
}
