//! A run's header and its summary.

use ssdrig_model::drive::Isolation;
use ssdrig_model::event::Outcome;
use ssdrig_model::ids::{RunId, RunKey};
use ssdrig_model::plan::{
    Coordinate, Count, MAX_BAYS, Metric, Outline, PlanSource, Point, Report, ReportKind,
    StepOutline, Target,
};
use ssdrig_model::run::{Header, State, Summary};
use ssdrig_model::selector::Selector;

use super::{Malformed, Numbered, convert_all, required, time, twins, unix_ns};
use crate::v1;

twins!(ReportKind, ReportKind: Table, Recovery, Scaling);
twins!(Metric, Metric: MbPerS, Iops, MeanLatency, P99Latency, Watts, JoulesPerGb, Score);
twins!(Isolation, Isolation: Drive, Link, Host);
twins!(State, RunState: Queued, Running, Finished, Cancelled);
twins!(Outcome, Outcome: Passed, Cancelled, RigFailed, BadPlan, Refused, DriveFailed);

pub(super) fn run_key(bytes: Vec<u8>) -> Result<RunKey, Malformed> {
    bytes.try_into().map(RunKey).map_err(|_| Malformed("run key"))
}

impl From<&Header> for v1::RunHeader {
    fn from(header: &Header) -> Self {
        Self {
            id: header.id.0,
            key: header.key.0.to_vec(),
            submitted_unix_ns: unix_ns(header.submitted),
            seed: header.seed,
            source: Some((&header.source).into()),
            outline: Some((&header.outline).into()),
            target: Some((&header.target).into()),
            bays: header.bays,
            version: header.version.clone(),
            trace_parent: header.trace_parent.clone(),
        }
    }
}

impl TryFrom<v1::RunHeader> for Header {
    type Error = Malformed;

    fn try_from(header: v1::RunHeader) -> Result<Self, Malformed> {
        if !(1..=MAX_BAYS).contains(&header.bays) {
            return Err(Malformed("number of bays"));
        }
        Ok(Self {
            id: RunId(header.id),
            key: run_key(header.key)?,
            submitted: time(header.submitted_unix_ns),
            seed: header.seed,
            source: required(header.source, "plan")?,
            outline: required(header.outline, "outline")?,
            target: required(header.target, "target")?,
            bays: header.bays,
            version: header.version,
            trace_parent: header.trace_parent,
        })
    }
}

impl From<&PlanSource> for v1::PlanSource {
    fn from(source: &PlanSource) -> Self {
        let PlanSource { file, text, sets, shorten } = source.clone();
        Self { file, text, sets, shorten }
    }
}

impl From<v1::PlanSource> for PlanSource {
    fn from(v1::PlanSource { file, text, sets, shorten }: v1::PlanSource) -> Self {
        Self { file, text, sets, shorten: shorten.max(1) }
    }
}

impl From<&Outline> for v1::Outline {
    fn from(outline: &Outline) -> Self {
        let coordinate = |Coordinate { key, text, number }| v1::Coordinate { key, text, number };
        let step = |StepOutline { name, kind, point, summary }| {
            let point = point.0.into_iter().map(coordinate).collect();
            v1::StepOutline { name, kind, point, summary }
        };
        let report = |Report { kind, title, steps, metric }| v1::Report {
            kind: kind.number(),
            title,
            steps,
            metric: metric.number(),
        };
        let Outline { name, description, steps, reports } = outline.clone();
        let steps = steps.into_iter().map(step).collect();
        Self { name, description, steps, reports: reports.into_iter().map(report).collect() }
    }
}

impl TryFrom<v1::Outline> for Outline {
    type Error = Malformed;

    fn try_from(outline: v1::Outline) -> Result<Self, Malformed> {
        let coordinate = |v1::Coordinate { key, text, number }| Coordinate { key, text, number };
        let step = |v1::StepOutline { name, kind, point, summary }| {
            let point = Point(point.into_iter().map(coordinate).collect());
            StepOutline { name, kind, point, summary }
        };
        Ok(Self {
            name: outline.name,
            description: outline.description,
            steps: outline.steps.into_iter().map(step).collect(),
            reports: convert_all(outline.reports)?,
        })
    }
}

impl TryFrom<v1::Report> for Report {
    type Error = Malformed;

    fn try_from(v1::Report { kind, title, steps, metric }: v1::Report) -> Result<Self, Malformed> {
        let (kind, metric) = (ReportKind::from_number(kind)?, Metric::from_number(metric)?);
        Ok(Self { kind, title, steps, metric })
    }
}

impl v1::SelectorTerm {
    pub fn list(selector: &Selector) -> Vec<Self> {
        selector.terms().map(|(key, it)| Self { key: key.into(), pattern: it.into() }).collect()
    }

    pub fn selector(terms: &[Self]) -> Result<Selector, Malformed> {
        let mut selector = Selector::default();
        let added = terms.iter().try_for_each(|term| selector.add(&term.key, &term.pattern));
        added.map(|()| selector).map_err(|_| Malformed("selector term"))
    }
}

impl From<&Target> for v1::Target {
    fn from(target: &Target) -> Self {
        Self {
            select: v1::SelectorTerm::list(&target.select),
            count: match target.count {
                Count::Exactly(count) => Some(count),
                Count::All => None,
            },
            isolate: target.isolate.number(),
            stripe_bytes: target.stripe_bytes,
            together: target.together,
        }
    }
}

impl TryFrom<v1::Target> for Target {
    type Error = Malformed;

    fn try_from(target: v1::Target) -> Result<Self, Malformed> {
        Ok(Self {
            select: v1::SelectorTerm::selector(&target.select)?,
            count: target.count.map_or(Count::All, Count::Exactly),
            isolate: Isolation::from_number(target.isolate)?,
            stripe_bytes: target.stripe_bytes.filter(|bytes| *bytes > 0),
            together: target.together,
        })
    }
}

impl From<&Summary> for v1::RunSummary {
    fn from(summary: &Summary) -> Self {
        Self {
            id: summary.id.0,
            plan: summary.plan.clone(),
            submitted_unix_ns: unix_ns(summary.submitted),
            state: summary.state.number(),
            outcome: summary.outcome.map(Outcome::number),
            drives: summary.drives.clone(),
            bays: summary.bays,
            simulated: summary.simulated,
        }
    }
}

impl TryFrom<v1::RunSummary> for Summary {
    type Error = Malformed;

    fn try_from(summary: v1::RunSummary) -> Result<Self, Malformed> {
        Ok(Self {
            id: RunId(summary.id),
            plan: summary.plan,
            submitted: time(summary.submitted_unix_ns),
            state: State::from_number(summary.state)?,
            outcome: summary.outcome.map(Outcome::from_number).transpose()?,
            drives: summary.drives,
            bays: summary.bays,
            simulated: summary.simulated,
        })
    }
}
