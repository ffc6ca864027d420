//! A plan's outline, which is as much of the plan as is needed to lay out its results. A run stores
//! its outline, so that its results can be read without compiling its plan.
//!
//! A *point* is one combination of the values that a plan's matrices sweep. A *chain* is the steps
//! from one purge (a step that erases the drive) to the next.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use super::{
    Fingerprint, Gate, Plan, Point, Report, ReportKind, Rounds, StepKind, StepPosition, Workload,
};

/// A [`Plan`] without the settings of its steps.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Outline {
    pub name: String,
    pub description: Option<String>,
    pub steps: Vec<StepOutline>,
    pub reports: Vec<Report>,
    pub gates: Vec<Gate>,
}

/// What an outline keeps of one expanded [`Step`](super::Step).
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct StepOutline {
    pub name: String,
    /// The step's `do` key, such as `random-write`. This is a string so that an older version can
    /// open a run that has a newer kind of step. Code that depends on the kind uses
    /// [`kind`](Self::kind()) or [`is`](Self::is).
    pub kind_name: String,
    pub point: Point,
    pub position: StepPosition,
    /// The number and size of the rounds, if this is a `rounds` step.
    pub rounds: Option<Rounds>,
    /// What the step does, in a few words.
    pub summary: String,
    /// The hash of the step's settings. The first release of ssdrig stored no fingerprints. The
    /// plan compiler's `add_fingerprints` works them out for runs from that release.
    pub fingerprint: Option<Fingerprint>,
    /// Whether the step reads or writes in order, over a span that is the whole drive.
    pub is_sequential_over_drive: bool,
    /// Whether the step ends by cutting the drive's power, with I/O in flight.
    pub cuts_power: bool,
    /// The step's load, if it is a simple one.
    pub workload: Option<Workload>,
}

impl Plan {
    pub fn outline(&self) -> Outline {
        let steps = self.steps.iter().map(|step| StepOutline {
            name: step.name.clone(),
            kind_name: step.kind.name().to_owned(),
            point: step.point.clone(),
            position: step.position.clone(),
            rounds: step.rounds().cloned(),
            summary: step.to_string(),
            fingerprint: Some(step.fingerprint()),
            is_sequential_over_drive: step.is_sequential_over_drive(),
            cuts_power: step.power_cut().is_some(),
            workload: step.workload(),
        });
        Outline {
            name: self.name.clone(),
            description: self.description.clone(),
            gates: self.gates.clone(),
            steps: steps.collect(),
            reports: self.reports.clone(),
        }
    }
}

impl Outline {
    /// The index at which the chain of `step` begins. That is the last purge at or before `step`,
    /// or else the start of the plan. Two kinds of purge begin no chain: one inside a `rounds`
    /// step, and one for which a matrix sets the number of drives.
    pub fn chain_start(&self, step: u32) -> u32 {
        let begins_chain = |step: &StepOutline| {
            step.is(StepKind::Purge) && step.position.round.is_none() && step.point.bays().is_none()
        };
        self.steps[..=step as usize].iter().rposition(begins_chain).unwrap_or(0) as u32
    }

    /// The step from which a run goes on if it was interrupted in `step`. That is the step's first
    /// stream. But rounds that must become steady start again, because a steady state cannot be
    /// judged across a gap.
    pub fn resumption_start(&self, step: u32) -> u32 {
        let mut later = (step..).zip(&self.steps[step as usize..]);
        if let Some((index, parent)) = later.find(|(_, step)| step.position.round.is_none())
            && let Some(rounds) = &parent.rounds
            && !rounds.tracked.is_empty()
        {
            return rounds.nested_steps(index).start;
        }
        let earlier = &self.steps[..=step as usize];
        earlier.iter().rposition(|step| !step.position.runs_with_previous).unwrap_or(0) as u32
    }

    /// Returns the titles of the steps that both plans prepare for in the same way. A step's
    /// preparation is the earlier steps of its chain.
    pub fn titles_prepared_alike(&self, other: &Self) -> HashSet<String> {
        let other_preparations = other.preparations();

        let mut titles = HashSet::new();
        for (title, ours) in self.preparations() {
            let Some(theirs) = other_preparations.get(&title) else { continue };
            if ours.len() == theirs.len()
                && ours.iter().zip(*theirs).all(|(a, b)| a.has_same_settings(b))
            {
                titles.insert(title);
            }
        }
        titles
    }

    /// Maps each title to its preparation: the steps from the start of the chain up to the first
    /// step that has the title.
    fn preparations(&self) -> HashMap<String, &[StepOutline]> {
        let mut by_title = HashMap::new();
        for (index, step) in self.steps.iter().enumerate() {
            let preparation = || &self.steps[self.chain_start(index as u32) as usize..index];
            by_title.entry(step.title()).or_insert_with(preparation);
        }
        by_title
    }

    /// Whether a report needs the run's timelines in every format, and not only for charts. They are
    /// the only record of what a step wrote if it has no result.
    pub fn needs_timelines(&self) -> bool {
        self.reports.iter().any(|report| report.kind == ReportKind::Endurance)
    }

    /// Splits the steps into the ranges that run at the same time. Each range is a single step, or
    /// all the streams of one step.
    pub fn stream_groups(&self) -> impl Iterator<Item = Range<u32>> {
        let mut end = 0;
        self.steps.chunk_by(|_, step| step.position.runs_with_previous).map(move |streams| {
            let start = end;
            end += streams.len() as u32;
            start..end
        })
    }

    /// Whether both outlines have the same steps in the same order, however their summaries are
    /// worded.
    pub fn has_same_steps(&self, other: &Self) -> bool {
        let is_same_step = |(a, b): (&StepOutline, &StepOutline)| {
            a.name == b.name
                && a.kind_name == b.kind_name
                && a.point == b.point
                && a.position == b.position
        };
        self.steps.len() == other.steps.len()
            && self.steps.iter().zip(&other.steps).all(is_same_step)
    }
}

impl StepOutline {
    /// The kind of the step, or `None` for a kind that only a newer version knows.
    pub fn kind(&self) -> Option<StepKind> {
        StepKind::from_name(&self.kind_name)
    }

    /// Whether the step is of this kind.
    pub fn is(&self, kind: StepKind) -> bool {
        self.kind() == Some(kind)
    }

    pub fn is_trim_workload(&self) -> bool {
        self.kind().is_some_and(StepKind::is_trim_workload)
    }

    /// Whether both steps do the same thing to a drive, whatever their names.
    pub fn has_same_settings(&self, other: &Self) -> bool {
        self.is_identified_by(other.fingerprint, &other.summary)
    }

    /// Whether a step with this `fingerprint` and `summary` has the same settings as this one. The
    /// summaries are compared only if a fingerprint is missing. That is how the first release
    /// compared steps.
    pub fn is_identified_by(&self, fingerprint: Option<Fingerprint>, summary: &str) -> bool {
        match (self.fingerprint, fingerprint) {
            (Some(ours), Some(theirs)) => ours == theirs,
            _ => self.summary == summary,
        }
    }

    /// Whether the drive at position `bay` in the run runs this step. If the step's point has `bays
    /// = N`, only the first N drives do.
    pub fn runs_in_bay(&self, bay: u32) -> bool {
        self.point.bays().is_none_or(|bay_count| bay < bay_count)
    }

    /// The step's name, with its stream and its matrix point if it has those, such as
    /// `mixed/reader queue_depth=32`. All the rounds and repeats of a step share a title.
    pub fn title(&self) -> String {
        let mut name = self.name.clone();
        if let Some(stream) = &self.position.stream {
            name += &format!("/{stream}");
        }
        format!("{name} {}", self.point).trim_end().to_owned()
    }

    /// The step's [title](Self::title), followed by its round and its repeat.
    pub fn label(&self) -> String {
        format!("{}{}", self.title(), self.position)
    }
}
