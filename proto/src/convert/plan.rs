//! Converts a plan's source text, and its outline, which is the list of its expanded steps.
//!
//! The API's field names cannot change, so some differ from the names in `ssdrig-model`. A plan's
//! `sets` are its `--set` overrides, and `shorten` is the number by which `--shorten` divides its
//! durations.

use std::collections::BTreeMap;

use ssdrig_model::plan::{
    Coordinate, Fingerprint, Outline, PlanSource, Point, Report, ReportKind, Rounds, SteadyLimits,
    StepKind, StepOutline, StepPosition, Workload,
};
use ssdrig_model::units::Share;

use super::metric::{metric_from_wire, metric_to_wire};
use super::{Malformed, WireEnum, convert_all, impl_wire_enum, parse_trace_hash};
use crate::v1;

impl_wire_enum!(ReportKind as v1::ReportKind: Table, Recovery, Scaling, Cliff, SteadyState, Grid, LatencyCurve, Batch, Endurance);

impl From<&PlanSource> for v1::PlanSource {
    fn from(source: &PlanSource) -> Self {
        let PlanSource { file, text, sets, shorten, traces, trace_assumptions } = source.clone();
        Self {
            file,
            text,
            sets,
            shorten,
            traces: traces.into_iter().map(|(path, hash)| (path, hash.0.into())).collect(),
            trace_assumptions: trace_assumptions.into_iter().collect(),
        }
    }
}

impl TryFrom<v1::PlanSource> for PlanSource {
    type Error = Malformed;

    fn try_from(source: v1::PlanSource) -> Result<Self, Malformed> {
        let mut traces = BTreeMap::new();
        for (path, hash) in source.traces {
            traces.insert(path, parse_trace_hash(&hash)?);
        }
        Ok(Self {
            file: source.file,
            text: source.text,
            sets: source.sets,
            // A client that does not set `shorten` sends 0, and wants the durations unchanged.
            shorten: source.shorten.max(1),
            traces,
            trace_assumptions: source.trace_assumptions.into_iter().collect(),
        })
    }
}

impl From<&Outline> for v1::Outline {
    fn from(outline: &Outline) -> Self {
        let outline = outline.clone();
        Self {
            name: outline.name,
            description: outline.description,
            steps: outline.steps.into_iter().map(Into::into).collect(),
            gates: outline.gates.into_iter().map(Into::into).collect(),
            reports: outline.reports.into_iter().map(Into::into).collect(),
        }
    }
}

impl TryFrom<v1::Outline> for Outline {
    type Error = Malformed;

    fn try_from(outline: v1::Outline) -> Result<Self, Malformed> {
        Ok(Self {
            name: outline.name,
            description: outline.description,
            steps: convert_all(outline.steps)?,
            gates: convert_all(outline.gates)?,
            reports: convert_all(outline.reports)?,
        })
    }
}

impl From<Report> for v1::Report {
    fn from(report: Report) -> Self {
        let (metric, directed_metric) = metric_to_wire(report.metric);
        Self {
            kind: report.kind.number(),
            title: report.title,
            steps: report.steps,
            metric,
            directed_metric,
        }
    }
}

impl TryFrom<v1::Report> for Report {
    type Error = Malformed;

    fn try_from(report: v1::Report) -> Result<Self, Malformed> {
        Ok(Self {
            kind: ReportKind::from_number(report.kind)?,
            title: report.title,
            steps: report.steps,
            metric: metric_from_wire(report.metric, report.directed_metric)?,
        })
    }
}

impl From<StepOutline> for v1::StepOutline {
    fn from(step: StepOutline) -> Self {
        Self {
            name: step.name,
            kind: step.kind_name,
            point: point_to_wire(step.point),
            summary: step.summary,
            fingerprint: step.fingerprint.map(|fingerprint| fingerprint.0),
            repeat: step.position.repeat,
            round: step.position.round,
            stream: step.position.stream,
            joins: step.position.runs_with_previous,
            rounds: step.rounds.map(Into::into),
            goes_through_drive: step.is_sequential_over_drive,
            cuts_power: step.cuts_power,
            workload: step.workload.map(Into::into),
        }
    }
}

impl TryFrom<v1::StepOutline> for StepOutline {
    type Error = Malformed;

    fn try_from(step: v1::StepOutline) -> Result<Self, Malformed> {
        Ok(Self {
            name: step.name,
            kind_name: step.kind,
            point: point_from_wire(step.point),
            position: StepPosition {
                repeat: step.repeat,
                round: step.round,
                stream: step.stream,
                runs_with_previous: step.joins,
            },
            rounds: step.rounds.map(Rounds::try_from).transpose()?,
            summary: step.summary,
            fingerprint: step.fingerprint.map(Fingerprint),
            is_sequential_over_drive: step.goes_through_drive,
            cuts_power: step.cuts_power,
            workload: step.workload.and_then(workload_from_wire),
        })
    }
}

impl From<Workload> for v1::Workload {
    fn from(workload: Workload) -> Self {
        let Workload { kind, block_bytes, queue_depth, workers, reads, sync, flush_every } =
            workload;
        let kind = kind.name().to_owned();
        Self {
            kind,
            block_bytes,
            queue_depth,
            workers,
            reads: reads.to_string(),
            sync,
            flush_every,
        }
    }
}

/// Converts a workload. One that only a newer version understands is left out, which leaves the
/// rest of its run readable.
fn workload_from_wire(wire: v1::Workload) -> Option<Workload> {
    let v1::Workload { kind, block_bytes, queue_depth, workers, reads, sync, flush_every } = wire;
    let kind = StepKind::from_name(&kind)?;
    let reads = Share::parse(&reads).ok()?;
    Some(Workload { kind, block_bytes, queue_depth, workers, reads, sync, flush_every })
}

impl From<Rounds> for v1::Rounds {
    fn from(rounds: Rounds) -> Self {
        let mut tracked = Vec::new();
        for (step, metric) in rounds.tracked {
            let (metric, directed_metric) = metric_to_wire(metric);
            tracked.push(v1::Tracked { step, metric, directed_metric });
        }
        let to_ppm = |limit: Share, default| {
            if limit == default { None } else { Some(limit.of(1_000_000) as u32) }
        };
        let defaults = SteadyLimits::default();
        Self {
            most: rounds.max_rounds,
            steps_per_round: rounds.steps_per_round,
            tracked,
            max_range_ppm: to_ppm(rounds.limits.max_range, defaults.max_range),
            max_drift_ppm: to_ppm(rounds.limits.max_drift, defaults.max_drift),
        }
    }
}

impl TryFrom<v1::Rounds> for Rounds {
    type Error = Malformed;

    fn try_from(rounds: v1::Rounds) -> Result<Self, Malformed> {
        let mut tracked = Vec::new();
        for figure in rounds.tracked {
            tracked.push((figure.step, metric_from_wire(figure.metric, figure.directed_metric)?));
        }
        let from_ppm = |ppm: u32| Share::from_fraction(f64::from(ppm.min(1_000_000)) / 1e6);
        let defaults = SteadyLimits::default();
        let limits = SteadyLimits {
            max_range: rounds.max_range_ppm.map_or(defaults.max_range, from_ppm),
            max_drift: rounds.max_drift_ppm.map_or(defaults.max_drift, from_ppm),
        };
        Ok(Self {
            max_rounds: rounds.most,
            steps_per_round: rounds.steps_per_round,
            tracked,
            limits,
        })
    }
}

pub(super) fn point_to_wire(point: Point) -> Vec<v1::Coordinate> {
    point.0.into_iter().map(Into::into).collect()
}

pub(super) fn point_from_wire(coordinates: Vec<v1::Coordinate>) -> Point {
    Point(coordinates.into_iter().map(Into::into).collect())
}

impl From<Coordinate> for v1::Coordinate {
    fn from(Coordinate { key, text, number }: Coordinate) -> Self {
        Self { key, text, number }
    }
}

impl From<v1::Coordinate> for Coordinate {
    fn from(v1::Coordinate { key, text, number }: v1::Coordinate) -> Self {
        Self { key, text, number }
    }
}
