//! Values that this crate's tests share.

use std::time::SystemTime;

use proptest::test_runner::{Config, RngSeed};

use crate::drive::{Drive, Medium};
use crate::ids::{RunId, RunKey};
use crate::plan::{Plan, PlanSource};
use crate::run::Header;

pub fn seeded() -> Config {
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

/// A capable 1 GiB drive.
pub fn drive(name: &str) -> Drive {
    Drive {
        host: "rig1".into(),
        name: name.into(),
        medium: Medium::Device,
        model: "Example".into(),
        serial: None,
        firmware: None,
        labels: Default::default(),
        link: name.into(),
        capacity_bytes: 1 << 30,
        sector_bytes: 512,
        can_trim: true,
        can_erase: true,
    }
}

pub fn source(text: &str) -> PlanSource {
    PlanSource::new("plan.toml", text)
}

pub fn plan(text: &str) -> Plan {
    source(text).compile().unwrap_or_else(|error| panic!("{error}"))
}

pub fn header(text: &str, bays: u32) -> Header {
    let plan = plan(text);
    Header {
        id: RunId(1),
        key: RunKey([1; 16]),
        submitted: SystemTime::UNIX_EPOCH,
        seed: 7,
        source: source(text),
        outline: plan.outline(),
        target: plan.target,
        bays,
        version: "0".into(),
        trace_parent: None,
    }
}
