//! Converts a plan's gates (pass-or-fail limits), and the figures from earlier runs (baselines)
//! that the gates compare with. The API calls a [`BaselineFigure`] a `Reference`.

use ssdrig_model::baseline::BaselineFigure;
use ssdrig_model::ids::RunId;
use ssdrig_model::plan::{Figure, Fingerprint, Gate};

use super::Malformed;
use super::metric::{metric_from_wire, metric_to_wire};
use super::plan::{point_from_wire, point_to_wire};
use crate::v1;

/// Converts a number to a figure, which must be finite.
fn figure_from_wire(value: f64) -> Result<Figure, Malformed> {
    if !value.is_finite() {
        return Err(Malformed("figure"));
    }
    Ok(Figure(value))
}

impl From<Gate> for v1::Gate {
    fn from(gate: Gate) -> Self {
        let (metric, directed_metric) = metric_to_wire(gate.metric);
        let (baseline, tolerance) = match gate.baseline {
            Some((name, tolerance)) => (Some(name), tolerance.0),
            None => (None, 0.0),
        };
        Self {
            step: gate.step,
            at: point_to_wire(gate.at),
            metric,
            directed_metric,
            at_least: gate.at_least.map(|figure| figure.0),
            at_most: gate.at_most.map(|figure| figure.0),
            baseline,
            tolerance,
        }
    }
}

impl TryFrom<v1::Gate> for Gate {
    type Error = Malformed;

    fn try_from(gate: v1::Gate) -> Result<Self, Malformed> {
        let metric = metric_from_wire(gate.metric, gate.directed_metric)?;
        let tolerance = figure_from_wire(gate.tolerance)?;
        Ok(Self {
            step: gate.step,
            at: point_from_wire(gate.at),
            metric,
            at_least: gate.at_least.map(figure_from_wire).transpose()?,
            at_most: gate.at_most.map(figure_from_wire).transpose()?,
            baseline: gate.baseline.map(|name| (name, tolerance)),
        })
    }
}

impl From<&BaselineFigure> for v1::Reference {
    fn from(reference: &BaselineFigure) -> Self {
        let reference = reference.clone();
        let (metric, directed_metric) = metric_to_wire(reference.metric);
        Self {
            baseline: reference.baseline,
            run: reference.run.0,
            identity: reference.identity,
            model: reference.model,
            simulated: reference.simulated,
            title: reference.title,
            summary: reference.summary,
            fingerprint: reference.fingerprint.map(|fingerprint| fingerprint.0),
            prepared_otherwise: reference.is_prepared_differently,
            metric,
            directed_metric,
            value: reference.value.0,
            notes: reference.note_codes,
        }
    }
}

impl TryFrom<v1::Reference> for BaselineFigure {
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
            is_prepared_differently: reference.prepared_otherwise,
            metric: metric_from_wire(reference.metric, reference.directed_metric)?,
            value: figure_from_wire(reference.value)?,
            note_codes: reference.notes,
        })
    }
}
