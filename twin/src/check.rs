//! Sets a model's predictions beside a drive's measurements.

use rayon::prelude::*;
use ssdrig_model::note::Note;
use ssdrig_model::text::Complaint;
use ssdrig_model::units::format_size;
use ssdrig_sim_core::{Model, TwinGap};

use crate::dataset::{Dataset, Figures, Point};
use crate::plausibility;
use crate::simulate::{Effort, simulate};

/// What a model predicts for each point of a dataset.
#[derive(Debug)]
pub struct Check<'a> {
    pub model: &'a Model,
    pub dataset: &'a Dataset,
    /// The points, in the dataset's order.
    pub points: Vec<CheckedPoint<'a>>,
    /// Sentences that cast doubt on the measurements.
    pub warnings: Vec<String>,
}

#[derive(Debug)]
pub struct CheckedPoint<'a> {
    pub point: &'a Point,
    pub predicted: Figures,
    /// The reasons to doubt the prediction.
    pub notes: Vec<Note>,
}

/// The sizes of some relative errors, as fractions.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Errors {
    pub count: usize,
    pub median: f64,
    pub p90: f64,
    pub worst: f64,
}

/// Simulates every point of `dataset` on `model`. The measured figures play no part in that.
pub fn check<'a>(model: &'a Model, dataset: &'a Dataset) -> Result<Check<'a>, Complaint> {
    let [bay] = model.bays() else {
        return Err(Complaint::new(format!("{} is a rig of several drives", model.name()))
            .help("check a model of one drive"));
    };
    if bay.has_faults() {
        return Err(Complaint::new(format!("{} has scheduled faults", model.name()))
            .help("remove its [[fault]] tables"));
    }
    for point in &dataset.points {
        let block_bytes = point.traffic.block_bytes;
        if !block_bytes.is_multiple_of(bay.sector_bytes().into())
            || block_bytes > bay.capacity_bytes()
        {
            return Err(Complaint::new(format!(
                "{}: {} cannot take blocks of {}",
                point.origin,
                model.name(),
                format_size(block_bytes)
            )));
        }
    }

    let mut points = Vec::new();
    for (point, predicted) in dataset.points.iter().zip(predict(model, dataset)?) {
        let mut notes = Vec::new();
        if let Some(twin) = bay.twin() {
            match twin.gap(&point.twin_load(predicted.iops.unwrap_or(0.0))) {
                Some(TwinGap::Assumed(what)) => notes.push(Note::twin_assumed(what)),
                Some(TwinGap::Missed(what)) => notes.push(Note::twin_missed(what)),
                Some(TwinGap::Extrapolated(what)) => notes.push(Note::twin_extrapolated(what)),
                _ => {}
            }
        }
        points.push(CheckedPoint { point, predicted, notes });
    }

    let mut warnings = dataset.warnings.clone();
    warnings.extend(plausibility::impossibilities(&dataset.points));
    warnings.extend(
        bay.twin().and_then(|twin| Note::twin_rough(twin.left_out_error())).map(|note| note.text),
    );
    if bay.has_temperature() {
        warnings.push(
            "Each point is simulated for too short a time to heat the drive as a test would. To \
             see its throttling, use `ssdrig run --sim`."
                .to_owned(),
        );
    }
    Ok(Check { model, dataset, points, warnings })
}

/// Returns the model's figures for each point of `dataset`.
fn predict(model: &Model, dataset: &Dataset) -> Result<Vec<Figures>, Complaint> {
    let experiments = dataset.experiments.par_iter();
    let results: Vec<_> = experiments.map(|it| simulate(model, it, Effort::THOROUGH)).collect();

    let mut predicted = vec![Figures::default(); dataset.points.len()];
    for result in results {
        let result = result
            .map_err(|error| Complaint::new(format!("cannot simulate the drive: {error}")))?;
        for (point, figures) in result {
            predicted[point] = figures;
        }
    }
    Ok(predicted)
}

impl Check<'_> {
    /// Sums up one kind of error, over the points that have it.
    pub fn errors(&self, error_of: impl Fn(&CheckedPoint) -> Option<f64>) -> Option<Errors> {
        Errors::of(self.points.iter().filter_map(error_of))
    }
}

impl CheckedPoint<'_> {
    /// Returns how far the predicted rate is above the measured one, as a fraction of that.
    pub fn rate_error(&self) -> Option<f64> {
        Some(self.predicted.iops? / self.point.measured_iops()? - 1.0)
    }

    pub fn amplification_error(&self) -> Option<f64> {
        Some(self.predicted.write_amplification? / self.point.measured.write_amplification? - 1.0)
    }

    pub fn p99_error(&self) -> Option<f64> {
        Some(self.predicted.p99_latency_us? / self.point.measured.p99_latency_us? - 1.0)
    }
}

impl Errors {
    /// Sums up the sizes of `errors`, whatever their signs. Returns `None` if there are none.
    pub fn of(errors: impl IntoIterator<Item = f64>) -> Option<Self> {
        let mut sizes: Vec<f64> = errors.into_iter().map(f64::abs).collect();
        sizes.sort_by(f64::total_cmp);
        let worst = *sizes.last()?;
        let count = sizes.len();
        Some(Self {
            count,
            median: f64::midpoint(sizes[(count - 1) / 2], sizes[count / 2]),
            p90: sizes[(count * 9).div_ceil(10) - 1],
            worst,
        })
    }
}
