//! The chart of a drive's rate from its first address to its last.

use std::ops::RangeInclusive;

use ssdrig_model::results::Row;
use ssdrig_model::timeline::Rollup;

use super::title_with_drive;
use crate::chart::{
    Axis, Chart, Curve, CurveStyle, LinePlot, MAX_CURVES, Pen, Plot, left_out_sentence,
};
use crate::rollups::{MIN_SAMPLES, drawable_timeline, push_rate_range};
use crate::step;

/// A step counts as one pass over the drive if its bytes, divided by the drive's capacity, are in
/// this range.
const ONE_PASS: RangeInclusive<f64> = 0.95..=1.05;

const MAX_CHARTED_PASSES: usize = MAX_CURVES / 2;

/// Returns a chart of the sequential steps that passed over the whole drive once, or `None` if
/// there is no such step. `bay_rows` are the results of one bay (one drive or striped volume).
pub(super) fn chart(bay_rows: &[&Row]) -> Option<Chart> {
    let mut rows = Vec::new();
    let mut curves = Vec::new();
    let mut passes = 0;
    for &row in bay_rows {
        let Some(curve) = pass_curve(row) else { continue };
        passes += 1;
        if curves.len() < MAX_CHARTED_PASSES {
            rows.push(row);
            curves.push(curve);
        }
    }
    if curves.is_empty() {
        return None;
    }

    if let [curve] = &mut curves[..] {
        curve.pen = Some(Pen::of(rows[0].drive));
    }
    let explanation = "The chart of the rate over time has them all.";
    let passes_left_out = left_out_sentence(curves.len(), passes, "passes", explanation);
    let x_axis = Axis::linear("share of the capacity done (%)", 0.0, 100.0);
    let plot = Plot::Lines(LinePlot::new(x_axis, "MB/s", curves));
    let title = title_with_drive("Rate across the capacity", &rows);
    Some(
        Chart::from_rows(title, &rows, plot)
            .with_subtitle(["MB/s: higher is better"])
            .with_caption(passes_left_out),
    )
}

/// Returns a row's rate against the share of the capacity that it had transferred. Returns `None`
/// unless the row can be trusted, and measured one whole pass over the drive.
fn pass_curve(row: &Row) -> Option<Curve> {
    let capacity_bytes = row.drive?.capacity_bytes as f64;
    let measurement = row.usable_measurement()?;
    let timeline = drawable_timeline(row)?;

    let passes = measurement.tallies.transfers().bytes as f64 / capacity_bytes;
    // A warm-up has no samples, so the samples of a step with a warm-up start at an unknown
    // address. Such a step is not charted.
    let is_one_pass = row.step.is_sequential_over_drive
        && measurement.warmup.is_none()
        && ONE_PASS.contains(&passes);
    if !is_one_pass || timeline.samples < MIN_SAMPLES {
        return None;
    }

    let mut points = Vec::new();
    let mut transferred_bytes = 0.0;
    for flow in timeline.rollups.iter().map(Rollup::transfers) {
        transferred_bytes += flow.bytes as f64;
        push_rate_range(&mut points, transferred_bytes / capacity_bytes * 100.0, flow);
    }
    let name = step::title(&[row.step]) + &step::describe_round_and_repeat(&row.step.position);
    Some(Curve::with_gaps(name, CurveStyle::Line, points))
}
