//! A plan's outline: just enough of it to lay out its results.

use super::{Plan, Point, Report};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Outline {
    pub name: String,
    pub description: Option<String>,
    pub steps: Vec<StepOutline>,
    pub reports: Vec<Report>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct StepOutline {
    pub name: String,
    /// The step's `do`.
    pub kind: String,
    pub point: Point,
    /// What the step does, in a few words.
    pub summary: String,
}

impl Plan {
    pub fn outline(&self) -> Outline {
        let steps = self.steps.iter().map(|step| StepOutline {
            name: step.name.clone(),
            kind: step.kind.name().to_owned(),
            point: step.point.clone(),
            summary: step.to_string(),
        });
        Outline {
            name: self.name.clone(),
            description: self.description.clone(),
            steps: steps.collect(),
            reports: self.reports.clone(),
        }
    }
}

impl Outline {
    /// Whether both have the same steps in the same order, however they word them.
    pub fn agrees_with(&self, other: &Self) -> bool {
        let same = |(a, b): (&StepOutline, &StepOutline)| {
            (&a.name, &a.kind, &a.point) == (&b.name, &b.kind, &b.point)
        };
        self.steps.len() == other.steps.len() && self.steps.iter().zip(&other.steps).all(same)
    }
}

impl StepOutline {
    pub fn involves(&self, bay: u32) -> bool {
        self.point.bays().is_none_or(|bays| bay < bays)
    }

    /// The name, with the matrix point if there is one.
    pub fn label(&self) -> String {
        if self.point.is_empty() {
            self.name.clone()
        } else {
            format!("{} {}", self.name, self.point)
        }
    }
}
