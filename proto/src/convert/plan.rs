//! A plan's source and its outline.

use ssdrig_model::plan::{
    Coordinate, Fingerprint, Metric, Outline, Place, PlanSource, Point, Report, ReportKind, Rounds,
    StepOutline,
};

use super::{Malformed, Numbered, convert_all, trace_hash, twins};
use crate::v1;

twins!(ReportKind, ReportKind: Table, Recovery, Scaling, Cliff, SteadyState);
twins!(Metric, Metric: MbPerS, Iops, MeanLatency, P99Latency, Watts, JoulesPerGb, Score, BusyMbPerS, BusyIops, BusySeconds);

impl From<&PlanSource> for v1::PlanSource {
    fn from(source: &PlanSource) -> Self {
        let PlanSource { file, text, sets, shorten, traces } = source.clone();
        Self {
            file,
            text,
            sets,
            shorten,
            traces: traces.into_iter().map(|(path, hash)| (path, hash.0.into())).collect(),
        }
    }
}

impl TryFrom<v1::PlanSource> for PlanSource {
    type Error = Malformed;

    fn try_from(
        v1::PlanSource { file, text, sets, shorten, traces }: v1::PlanSource,
    ) -> Result<Self, Malformed> {
        let traces =
            traces.into_iter().map(|(path, hash)| trace_hash(&hash).map(|hash| (path, hash)));
        Ok(Self {
            file,
            text,
            sets,
            shorten: shorten.max(1),
            traces: traces.collect::<Result<_, _>>()?,
        })
    }
}

impl From<&Outline> for v1::Outline {
    fn from(outline: &Outline) -> Self {
        let coordinate = |Coordinate { key, text, number }| v1::Coordinate { key, text, number };
        let step = |StepOutline {
                        name,
                        kind,
                        point,
                        place,
                        rounds,
                        summary,
                        fingerprint,
                        goes_through_drive,
                    }| {
            let point = point.0.into_iter().map(coordinate).collect();
            let Place { repeat, round, stream, joins } = place;
            let rounds = rounds.map(|Rounds { most, steps_per_round, tracked }| {
                let tracked = tracked
                    .into_iter()
                    .map(|(step, metric)| v1::Tracked { step, metric: metric.number() });
                v1::Rounds { most, steps_per_round, tracked: tracked.collect() }
            });
            v1::StepOutline {
                name,
                kind,
                point,
                summary,
                fingerprint: fingerprint.map(|it| it.0),
                repeat,
                round,
                stream,
                joins,
                rounds,
                goes_through_drive,
            }
        };
        let report = |Report { kind, title, steps, metric }| v1::Report {
            kind: kind.number(),
            title,
            steps,
            metric: metric.number(),
        };
        let Outline { name, description, steps, reports, gates } = outline.clone();
        let gates = gates.into_iter().map(Into::into).collect();
        let steps = steps.into_iter().map(step).collect();
        Self { name, description, steps, gates, reports: reports.into_iter().map(report).collect() }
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

impl TryFrom<v1::Report> for Report {
    type Error = Malformed;

    fn try_from(v1::Report { kind, title, steps, metric }: v1::Report) -> Result<Self, Malformed> {
        let kind = ReportKind::from_number(kind)?;
        let metric = Metric::from_number(metric)?;
        Ok(Self { kind, title, steps, metric })
    }
}

impl TryFrom<v1::StepOutline> for StepOutline {
    type Error = Malformed;

    fn try_from(step: v1::StepOutline) -> Result<Self, Malformed> {
        let v1::StepOutline {
            name,
            kind,
            point,
            summary,
            repeat,
            round,
            stream,
            joins,
            rounds,
            goes_through_drive,
            fingerprint,
        } = step;
        let coordinate = |v1::Coordinate { key, text, number }| Coordinate { key, text, number };
        let read_rounds = |v1::Rounds { most, steps_per_round, tracked }| {
            let tracked = tracked
                .into_iter()
                .map(|it| Metric::from_number(it.metric).map(|metric| (it.step, metric)));
            tracked.collect::<Result<_, _>>().map(|tracked| Rounds {
                most,
                steps_per_round,
                tracked,
            })
        };
        let point = Point(point.into_iter().map(coordinate).collect());
        let place = Place { repeat, round, stream, joins };
        Ok(Self {
            name,
            kind,
            point,
            place,
            rounds: rounds.map(read_rounds).transpose()?,
            summary,
            fingerprint: fingerprint.map(Fingerprint),
            goes_through_drive,
        })
    }
}
