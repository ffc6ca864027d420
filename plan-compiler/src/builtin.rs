//! The plans embedded in the binary. They are ordinary plan files.

use ssdrig_model::plan::PlanSource;

/// Pairs each name with the text of `plans/NAME.toml`.
macro_rules! embed {
    ($($name:literal),+) => {
        &[$(($name, include_str!(concat!("../plans/", $name, ".toml")))),+]
    };
}

const PLANS: &[(&str, &str)] = embed![
    "quick",
    "depth-sweep",
    "sync-write",
    "burn-in",
    "endurance",
    "power-loss",
    "retention",
    "torture",
    "four-corners",
    "bay-scaling",
    "stripe",
    "spare-area",
    "idle-recovery",
    "write-cliff",
    "characterize",
    "power",
    "storage-bench-2010",
    "storage-bench-2011",
    "pts-iops",
    "pts-throughput",
    "pts-latency",
    "pts-saturation",
    "pts-idle-recovery",
    "pts-cross-stimulus"
];

/// Lists the built-in plans, in the order in which `ssdrig plans` shows them.
pub fn names() -> impl Iterator<Item = &'static str> {
    PLANS.iter().map(|(name, _)| *name)
}

/// Finds a built-in plan by its name, in upper or lower case.
pub fn find(name: &str) -> Option<PlanSource> {
    let (name, text) = PLANS.iter().find(|(known, _)| known.eq_ignore_ascii_case(name))?;
    Some(PlanSource::new(name, text))
}
