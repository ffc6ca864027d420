//! A plan as the compiler leaves it: a checked list of steps, with the drives to run them on and the
//! reports and gates to apply to their results.

mod fingerprint;
mod gate;
mod io_options;
mod outline;
mod place;
mod point;
mod replay;
mod report;
mod rounds;
mod step;
mod target;

use std::collections::BTreeMap;

pub use fingerprint::Fingerprint;
pub use gate::{Figure, Gate};
pub use io_options::{IoOptions, Spread, Zone};
pub use outline::{Outline, StepOutline};
pub use place::Place;
pub use point::{BAYS_KEY, Coordinate, Point};
pub use replay::{Fit, Replay, SYNTHETIC_TRACES, Timing, Trace, TraceFacts};
pub use report::{Metric, Report, ReportKind};
pub use rounds::Rounds;
pub use step::{Access, Action, Data, Fallback, Kind, Region, Step, Transfer};
pub use target::{Count, Target};

use crate::ids::TraceHash;

/// The largest plan file.
pub const MAX_PLAN_BYTES: usize = 256 << 10;

/// The most steps that a plan may have once its matrices, rounds and repeats are expanded.
pub const MAX_STEPS: usize = 10_000;

/// The most drives in one run.
pub const MAX_BAYS: u32 = 10_000;

/// A plan as the user gave it. This is the form that travels: each machine compiles it for itself,
/// so an older agent refuses a key that it does not know, rather than ignoring it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PlanSource {
    /// The path or the built-in name, for messages.
    pub file: String,
    pub text: String,
    /// Each `STEP.KEY=VALUE`.
    pub sets: Vec<String>,
    /// What every duration is divided by.
    pub shorten: u32,
    /// The traces that its steps name by path, as they were when it was submitted.
    pub traces: BTreeMap<String, TraceHash>,
}

impl PlanSource {
    pub fn new(file: &str, text: &str) -> Self {
        Self {
            file: file.to_owned(),
            text: text.to_owned(),
            sets: Vec::new(),
            shorten: 1,
            traces: BTreeMap::new(),
        }
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct Plan {
    pub name: String,
    pub description: Option<String>,
    pub target: Target,
    /// In running order, with every matrix expanded.
    pub steps: Vec<Step>,
    pub reports: Vec<Report>,
    pub gates: Vec<Gate>,
}

impl Plan {
    /// The traces that it replays, each once.
    pub fn traces(&self) -> Vec<&Trace> {
        let replays = self.steps.iter().filter_map(|step| match &step.action {
            Action::Transfer(transfer) => transfer.options.replay.as_ref(),
            _ => None,
        });
        replays
            .map(|it| (&it.trace.name, &it.trace))
            .collect::<BTreeMap<_, _>>()
            .into_values()
            .collect()
    }
}
