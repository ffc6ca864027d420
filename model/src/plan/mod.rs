//! A plan as the compiler leaves it: a checked list of steps, with the drives to run them on and
//! the reports and gates (pass-or-fail limits) to apply to their results.

mod block_sizes;
mod change;
mod fingerprint;
mod gate;
mod io_options;
mod io_order;
mod outline;
mod point;
mod position;
mod replay;
mod report;
mod rounds;
mod step;
mod summary;
mod target;
mod workload;

use std::collections::BTreeMap;

pub use block_sizes::{BlockSizes, IoKind, VariedSizes};
pub use fingerprint::Fingerprint;
pub use gate::{Figure, Gate};
pub use io_options::{HotZone, IoOptions, LatencyTarget, PowerCut, RandomDistribution, Skew};
pub use io_order::IoOrder;
pub use outline::{Outline, StepOutline};
pub use point::{BAYS_KEY, Coordinate, Point};
pub use position::StepPosition;
pub use replay::{Replay, ReplayTiming, SYNTHETIC_TRACES, TraceFacts, TraceFit, TraceRef};
pub use report::{Report, ReportKind};
pub use rounds::{Rounds, SteadyLimits};
pub use step::{Access, PurgeFallback, Region, Step, StepAction, StepKind, Transfer, WriteData};
pub use target::{DriveCount, OnInterrupt, Target};
pub use workload::Workload;

use crate::ids::TraceHash;

/// The maximum size of a plan file.
pub const MAX_PLAN_BYTES: usize = 256 << 10;

/// The maximum number of steps in a plan, once its matrices, rounds and repeats are expanded.
pub const MAX_STEPS: usize = 10_000;

/// The maximum number of drives in one run.
pub const MAX_BAYS: u32 = 10_000;

/// A plan as the user gave it. This is the form that is sent between machines. Each machine
/// compiles the plan for itself, so an older agent refuses a key that it does not know, and never
/// silently ignores it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PlanSource {
    /// The plan's path or built-in name, which is used only in messages.
    pub file: String,
    /// The plan's TOML.
    pub text: String,
    /// The arguments of `--set`, each in the form `STEP.KEY=VALUE`.
    pub sets: Vec<String>,
    /// The argument of `--shorten`, by which every duration is divided.
    pub shorten: u32,
    /// The hash of each trace that a step names by its path, as the file was when the plan was
    /// submitted. The map's keys come from [`TraceRef::key`].
    pub traces: BTreeMap<String, TraceHash>,
    /// What was assumed in reading each of those traces, if anything was.
    pub trace_assumptions: BTreeMap<String, String>,
}

impl PlanSource {
    pub fn new(file: &str, text: &str) -> Self {
        Self {
            file: file.to_owned(),
            text: text.to_owned(),
            sets: Vec::new(),
            shorten: 1,
            traces: BTreeMap::new(),
            trace_assumptions: BTreeMap::new(),
        }
    }
}

/// A compiled plan, which does not yet depend on any drive's size or features.
#[derive(Debug, Clone, PartialEq)]
pub struct Plan {
    pub name: String,
    pub description: Option<String>,
    pub target: Target,
    /// The steps in running order, with every matrix, round, repeat and stream expanded.
    pub steps: Vec<Step>,
    pub reports: Vec<Report>,
    pub gates: Vec<Gate>,
    /// Whether the plan checks the data that an earlier run left. This is no key of the plan. It is
    /// set for a run whose header names such a run.
    pub checks_earlier_run: bool,
}

impl Plan {
    /// Returns each trace that the plan replays, once, in the order of their names.
    pub fn traces(&self) -> Vec<&TraceRef> {
        let mut by_key = BTreeMap::new();
        for step in &self.steps {
            if let StepAction::Transfer(transfer) = &step.action
                && let Some(replay) = &transfer.options.replay
            {
                by_key.insert(replay.trace.key(), &replay.trace);
            }
        }
        by_key.into_values().collect()
    }
}
