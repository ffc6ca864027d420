//! The charts of a `latency-curve` report, which plot latency against IOPS as the load rises.
//!
//! The last key of a step's matrix is taken to be the load, such as `queue_depth` or `rate`. The
//! results that differ only in that key make one curve.

use indexmap::IndexMap;
use ssdrig_model::metric::Metric;
use ssdrig_model::plan::Report;
use ssdrig_model::results::{Results, Row, Series};

use super::limit_charts;
use crate::chart::{Axis, Chart, Curve, CurveStyle, LinePlot, MAX_SERIES, Plot, left_out_sentence};
use crate::display;
use crate::step::{self, PointKey};

/// The results of one step on one drive, at each load in the order in which they ran.
struct Sweep<'a> {
    name: String,
    series: Vec<Series<'a>>,
}

pub(super) fn charts(report: &Report, results: &Results) -> Vec<Chart> {
    let sweeps = sweeps(report, results);
    limit_charts(sweeps.chunks(MAX_SERIES).filter_map(|sweeps| chart(report, sweeps)))
}

/// Returns the IOPS of the same I/Os that the report's latency is about.
pub(super) fn iops_metric(report: &Report) -> Metric {
    Metric { direction: report.metric.direction, ..Metric::IOPS }
}

fn sweeps<'a>(report: &Report, results: &'a Results) -> Vec<Sweep<'a>> {
    let mut sweeps = IndexMap::new();
    for series in results.series() {
        let row = series.last();
        let step = row.step;
        if !report.steps.contains(&step.name) {
            continue;
        }

        let mut settings = step.point.clone();
        settings.0.pop();
        let key = (row.id.bay, &step.name, &step.position.stream, PointKey::new(&settings));
        let sweep = sweeps.entry(key).or_insert_with(|| {
            let mut name = step::with_settings(step.name.clone(), &settings);
            if let Some(stream) = &step.position.stream {
                name += &format!(", stream {stream}");
            }
            name += &format!(", on {}", display::drive_label(row.drive));
            Sweep { name, series: Vec::new() }
        });
        sweep.series.push(series);
    }
    sweeps.into_values().collect()
}

/// Returns the chart of these `sweeps`, or `None` if none of them has a figure.
fn chart(report: &Report, sweeps: &[Sweep]) -> Option<Chart> {
    let iops_metric = iops_metric(report);
    let mut curves = Vec::new();
    for sweep in sweeps {
        let points = sweep.series.iter().map(|series| match series.estimate(iops_metric) {
            Some(iops) => (iops.mean, series.estimate(report.metric).map(|latency| latency.mean)),
            None => (0.0, None),
        });
        curves.push(Curve::with_gaps(&sweep.name, CurveStyle::LineWithDots, points));
    }

    let all_iops: Vec<f64> =
        curves.iter().flat_map(|curve| &curve.points).map(|point| point.x).collect();
    let max_iops = all_iops.iter().copied().reduce(f64::max)?;
    let x_axis = Axis::rounded(&display::unit(iops_metric), 0.0, max_iops);
    let mut plot = LinePlot::new(x_axis, &display::unit(report.metric), curves);
    plot.use_logarithmic_y_axis();

    let all_series: Vec<&Series> = sweeps.iter().flat_map(|sweep| &sweep.series).collect();
    let rows: Vec<&Row> = all_series.iter().flat_map(|series| &series.0).copied().collect();
    let title =
        format!("{}: {} against IOPS", super::title(report), display::latency_name(report.metric));
    let left_out =
        left_out_sentence(all_iops.len(), all_series.len(), "points", "They have no figure.");
    let mut chart = Chart::from_rows(title, &rows, Plot::Lines(plot)).with_caption(left_out);
    if chart.simulated_label.is_some() && display::is_tail_latency(report.metric) {
        chart.prepend_caption(display::SIMULATED_TAIL_WARNING);
    }
    Some(chart)
}
