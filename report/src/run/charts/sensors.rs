//! The charts of the drives' temperature and power over a run.

use ssdrig_model::drive::Drive;
use ssdrig_model::health::HealthReading;
use ssdrig_model::measurement::Measurement;
use ssdrig_model::metric::Metric;
use ssdrig_model::results::Row;
use ssdrig_model::run::Run;

use super::step_times::{BandedPlot, timed_steps};
use crate::chart::{self, Axis, Chart, Curve, CurveStyle, LinePlot, MAX_CURVES, Pen, Plot};
use crate::display;

/// Returns charts of every drive whose temperature was read at least twice. The drives share as few
/// charts as can be read. A temperature that never changed is not worth a chart.
pub(super) fn temperature_charts(run: &Run) -> Vec<Chart> {
    let mut drive_curves = Vec::new();
    for (drive, readings) in run.health_histories() {
        let curve = temperature_curve(drive, &readings);
        if curve.points.len() > 1 {
            drive_curves.push((drive, curve));
        }
    }

    let mut charts = Vec::new();
    while !drive_curves.is_empty() {
        let count = drive_curves.len().min(MAX_CURVES);
        let (drives, curves): (Vec<&Drive>, Vec<Curve>) = drive_curves.drain(..count).unzip();
        let end_s =
            curves.iter().flat_map(|curve| &curve.points).map(|point| point.x).fold(0.0, f64::max);
        let plot = LinePlot::new(Axis::time(end_s), "temperature (°C)", curves);
        charts.push(
            Chart::new("Temperature", Plot::Lines(plot))
                .about(&drives)
                .with_subtitle(["Lower is better"]),
        );
    }
    if charts.iter().all(Chart::is_flat) {
        return Vec::new();
    }
    chart::share_axes(&mut charts);
    chart::number_parts(&mut charts);
    charts
}

/// Returns a drive's temperature over the run. If the run was retried, only the last attempt is
/// drawn.
fn temperature_curve(drive: &Drive, readings: &[&HealthReading]) -> Curve {
    // Each attempt's clock starts again, so a new attempt begins wherever a reading's time is
    // earlier than the time of the reading before it.
    let attempts = readings.chunk_by(|earlier, later| earlier.elapsed <= later.elapsed);
    let points = attempts.last().unwrap_or_default().iter().map(|reading| {
        let celsius = reading.health.temperature_c.map(|celsius| celsius as f64);
        (reading.elapsed.as_secs_f64(), celsius)
    });
    Curve::with_gaps("", CurveStyle::Line, points).standing_for(drive)
}

/// Returns a chart of the mean power of each step on one bay (one drive or striped volume), or
/// `None` if no power was measured. A simulated drive gets this chart only if its plan reports on
/// power.
pub(super) fn power_chart(run: &Run, bay_rows: &[&Row]) -> Option<Chart> {
    let drive = bay_rows[0].drive?;
    let mut metrics = run.header.outline.reports.iter().map(|report| report.metric);
    let reports_on_power = metrics.any(Metric::needs_power);
    if drive.is_simulated() && !reports_on_power {
        return None;
    }

    // Each step is a level line, which is not joined to the step before.
    let steps = timed_steps(bay_rows);
    let mut points = Vec::new();
    for step in &steps {
        let watts = step.rows[0].usable_measurement().and_then(Measurement::watts);
        points.extend([(step.start_s, None), (step.start_s, watts), (step.end_s(), watts)]);
    }

    let curve = Curve::with_gaps("each step's mean", CurveStyle::Line, points)
        .drawn_with(Pen::of(Some(drive)));
    let banded = BandedPlot::new(&steps, "power (W)", vec![curve])?;
    let title = format!("Power, on {}", display::drive_name(Some(drive)));
    let unlabelled_steps = banded.unlabelled_steps();
    let chart = Chart::from_rows(title, bay_rows, Plot::Lines(banded.plot));
    Some(chart.with_subtitle(["Lower is better"]).with_caption(unlabelled_steps))
}
