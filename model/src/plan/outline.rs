//! A plan's outline: just enough of it to lay out its results.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use super::{Fingerprint, Gate, Kind, Place, Plan, Point, Report, Rounds};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Outline {
    pub name: String,
    pub description: Option<String>,
    pub steps: Vec<StepOutline>,
    pub reports: Vec<Report>,
    pub gates: Vec<Gate>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct StepOutline {
    pub name: String,
    /// The step's `do`.
    pub kind: String,
    pub point: Point,
    pub place: Place,
    /// If it is a `rounds` step.
    pub rounds: Option<Rounds>,
    /// What the step does, in a few words.
    pub summary: String,
    /// The first release made none. The plan compiler's `add_fingerprints`
    /// works them out.
    pub fingerprint: Option<Fingerprint>,
    /// Whether it goes through the whole drive in order.
    pub goes_through_drive: bool,
}

impl Plan {
    pub fn outline(&self) -> Outline {
        let steps = self.steps.iter().map(|step| StepOutline {
            name: step.name.clone(),
            kind: step.kind.name().to_owned(),
            point: step.point.clone(),
            place: step.place.clone(),
            rounds: step.rounds().cloned(),
            summary: step.to_string(),
            fingerprint: Some(step.fingerprint()),
            goes_through_drive: step.goes_through_drive(),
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
    /// Where the chain of `step` begins: at the last purge that every bay does, or else at the start.
    pub fn chain_start(&self, step: u32) -> u32 {
        let begins = |it: &StepOutline| {
            it.kind == Kind::Purge.name() && it.place.round.is_none() && it.point.bays().is_none()
        };
        self.steps[..=step as usize].iter().rposition(begins).unwrap_or(0) as u32
    }

    /// The titles of the steps whose chains lead up to them in the same way in `other`.
    pub fn prepared_as_in(&self, other: &Self) -> HashSet<String> {
        let theirs = other.preparations();
        let is_alike = |title: &String, ours: &[StepOutline]| {
            theirs.get(title).is_some_and(|steps| {
                steps.len() == ours.len() && steps.iter().zip(ours).all(|(a, b)| a.does_as(b))
            })
        };
        let alike = self.preparations().into_iter().filter(|(title, ours)| is_alike(title, ours));
        alike.map(|(title, _)| title).collect()
    }

    /// For each title, the steps of its chain that come before its first round and repeat.
    fn preparations(&self) -> HashMap<String, &[StepOutline]> {
        let mut all = HashMap::new();
        for (index, step) in self.steps.iter().enumerate() {
            let before = || &self.steps[self.chain_start(index as u32) as usize..index];
            all.entry(step.title()).or_insert_with(before);
        }
        all
    }

    /// The steps that run at the same time: each alone, or with the other streams of its step.
    pub fn turns(&self) -> impl Iterator<Item = Range<u32>> {
        let mut next = 0;
        self.steps.chunk_by(|_, step| step.place.joins).map(move |turn| {
            next += turn.len() as u32;
            next - turn.len() as u32..next
        })
    }

    /// Whether both have the same steps in the same order, however they word them.
    pub fn agrees_with(&self, other: &Self) -> bool {
        let same = |(a, b): (&StepOutline, &StepOutline)| {
            (&a.name, &a.kind, &a.point, &a.place) == (&b.name, &b.kind, &b.point, &b.place)
        };
        self.steps.len() == other.steps.len() && self.steps.iter().zip(&other.steps).all(same)
    }
}

impl StepOutline {
    /// Whether both steps do the same to a drive, whatever their names.
    pub fn does_as(&self, other: &Self) -> bool {
        self.is_identified_by(other.fingerprint, &other.summary)
    }

    /// The summary decides only where a side has no fingerprint: the first release went by that.
    pub fn is_identified_by(&self, fingerprint: Option<Fingerprint>, summary: &str) -> bool {
        match (self.fingerprint, fingerprint) {
            (Some(ours), Some(theirs)) => ours == theirs,
            _ => self.summary == summary,
        }
    }

    pub fn involves(&self, bay: u32) -> bool {
        self.point.bays().is_none_or(|bays| bay < bays)
    }

    /// The name, with its stream and its matrix point if it has those.
    pub fn title(&self) -> String {
        let stream = self.place.stream.as_ref().map(|it| format!("/{it}")).unwrap_or_default();
        format!("{}{stream} {}", self.name, self.point).trim_end().to_owned()
    }

    /// The title, with its round and its repeat.
    pub fn label(&self) -> String {
        format!("{}{}", self.title(), self.place)
    }
}
