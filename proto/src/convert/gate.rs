//! Gates, and the figures of baselines.

use ssdrig_model::ids::RunId;
use ssdrig_model::plan::{Coordinate, Figure, Fingerprint, Gate, Metric, Point};
use ssdrig_model::verdict::Reference;

use super::{Malformed, Numbered};
use crate::v1;

fn figure(value: f64) -> Result<Figure, Malformed> {
    value.is_finite().then_some(Figure(value)).ok_or(Malformed("figure"))
}

impl From<Gate> for v1::Gate {
    fn from(Gate { step, at, metric, at_least, at_most, baseline }: Gate) -> Self {
        let at =
            at.0.into_iter()
                .map(|Coordinate { key, text, number }| v1::Coordinate { key, text, number })
                .collect();
        let (baseline, tolerance) = baseline.unzip();
        let [at_least, at_most] = [at_least, at_most].map(|it| Some(it?.0));
        Self {
            step,
            at,
            metric: metric.number(),
            at_least,
            at_most,
            baseline,
            tolerance: tolerance.map_or(0.0, |it| it.0),
        }
    }
}

impl TryFrom<v1::Gate> for Gate {
    type Error = Malformed;

    fn try_from(gate: v1::Gate) -> Result<Self, Malformed> {
        Ok(Self {
            step: gate.step,
            at: Point(
                gate.at
                    .into_iter()
                    .map(|v1::Coordinate { key, text, number }| Coordinate { key, text, number })
                    .collect(),
            ),
            metric: Metric::from_number(gate.metric)?,
            at_least: gate.at_least.map(figure).transpose()?,
            at_most: gate.at_most.map(figure).transpose()?,
            baseline: gate.baseline.zip(Some(figure(gate.tolerance)?)),
        })
    }
}

impl From<&Reference> for v1::Reference {
    fn from(reference: &Reference) -> Self {
        let reference = reference.clone();
        Self {
            baseline: reference.baseline,
            run: reference.run.0,
            identity: reference.identity,
            model: reference.model,
            simulated: reference.simulated,
            title: reference.title,
            summary: reference.summary,
            fingerprint: reference.fingerprint.map(|it| it.0),
            prepared_otherwise: reference.prepared_otherwise,
            metric: reference.metric.number(),
            value: reference.value.0,
            notes: reference.notes,
        }
    }
}

impl TryFrom<v1::Reference> for Reference {
    type Error = Malformed;

    fn try_from(reference: v1::Reference) -> Result<Self, Malformed> {
        Ok(Self {
            baseline: reference.baseline,
            run: RunId(reference.run),
            identity: reference.identity,
            model: reference.model,
            simulated: reference.simulated,
            title: reference.title,
            summary: reference.summary,
            fingerprint: reference.fingerprint.map(Fingerprint),
            prepared_otherwise: reference.prepared_otherwise,
            metric: Metric::from_number(reference.metric)?,
            value: figure(reference.value)?,
            notes: reference.notes,
        })
    }
}
