//! The charts of a drive's latency by percentile, which have a curve for each step.
//!
//! A *bay* is one drive or striped volume of the run. A *series* is one bay's results for one step,
//! through all its rounds and repeats.

use indexmap::IndexMap;
use ssdrig_model::measurement::{Latencies, Measurement};
use ssdrig_model::metric::{Direction, Metric};
use ssdrig_model::percentile::Percentile;
use ssdrig_model::plan::StepKind;
use ssdrig_model::results::{Row, Series};

use super::title_with_drive;
use crate::chart::{
    Axis, Chart, Curve, CurveStyle, LinePlot, MAX_CURVES, Plot, caption_all, left_out_sentence,
    number_parts,
};
use crate::run::imported;
use crate::{display, step};

/// The bays of a run share this many charts equally. Each bay's share is rounded up, so the total
/// can be higher.
const MAX_CHARTS: usize = 6;

/// A latency curve, with the rows that it was made from.
struct LatencyCurve<'a> {
    series: &'a Series<'a>,
    curve: Curve,
}

/// Returns the charts of one bay, which is one of `bay_count` in its run.
///
/// All the bay's steps share one chart if they fit in it. Otherwise each step with a matrix gets a
/// chart of its own, and the remaining steps share the last chart.
pub(super) fn charts<'a>(bay_series: &'a [Series<'a>], bay_count: usize) -> Vec<Chart> {
    let mut curves = Vec::new();
    let mut measured_count = 0;
    let is_test = |series: &&Series| {
        !matches!(series.last().step.kind(), Some(StepKind::Fill | StepKind::Precondition))
    };
    for series in bay_series.iter().filter(is_test) {
        for (name, latencies_of) in measured_latencies(series) {
            measured_count += 1;
            let curve = percentile_curve(name, series, latencies_of);
            if !curve.points.is_empty() {
                curves.push(LatencyCurve { series, curve });
            }
        }
    }

    let mut charts = Vec::new();
    let mut shown_count = 0;
    for group in group_into_charts(curves, MAX_CHARTS.div_ceil(bay_count)) {
        // A group with too many curves shows an evenly spaced selection of them.
        let stride = group.len().div_ceil(MAX_CURVES);
        let selection: Vec<LatencyCurve> = group.into_iter().step_by(stride).collect();
        shown_count += selection.len();
        charts.push(chart(selection));
    }

    number_parts(&mut charts);
    let explanation = "The CSV and the JSON have the percentiles of every step.";
    let sentence =
        left_out_sentence(shown_count, measured_count, "latency curves of this drive", explanation);
    caption_all(&mut charts, sentence);
    charts
}

/// A function that picks one kind of latency out of a step's measurement.
type LatenciesOf = fn(&Measurement) -> Latencies;

/// Returns the kinds of latency that a series measured, each with its name in the legend. The first
/// is that of the step's headline I/Os, and the others are those of any TRIMs and flushes among
/// them. The list is empty for a step that is no workload.
fn measured_latencies(series: &Series) -> Vec<(String, LatenciesOf)> {
    let measurements: Vec<_> = series.0.iter().filter_map(|row| row.measurement).collect();
    if measurements.iter().all(|measured| measured.headline().timed_ios() == 0) {
        return Vec::new();
    }

    let name = step::title(&[series.last().step]);
    let mut kinds: Vec<(String, LatenciesOf)> =
        vec![(name.clone(), Measurement::headline_latencies)];
    // Without JSON+, fio's percentiles for reads and for writes cannot be put together.
    if let [Measurement { fio: Some(job), histograms, .. }] = measurements[..]
        && job.headline_figures().is_none()
        && !histograms.read.has_buckets()
    {
        kinds = vec![
            (format!("{name}, read"), |measured| latencies_in(Direction::Read, measured)),
            (format!("{name}, write"), |measured| latencies_in(Direction::Write, measured)),
        ];
    }
    if measurements.iter().any(|measured| measured.tallies.trim.ios > 0 && !measured.measures_trims)
    {
        kinds.push((format!("{name}, TRIM"), |measured| latencies_in(Direction::Trim, measured)));
    }
    if measurements.iter().any(|measured| measured.tallies.flush.ios > 0) {
        kinds.push((format!("{name}, flush"), Measurement::flush_latencies));
    }
    kinds
}

fn latencies_in(direction: Direction, measurement: &Measurement) -> Latencies {
    Metric { direction: Some(direction), ..Metric::MEAN_LATENCY }.latencies_from(measurement)
}

/// Returns the latencies of all the trusted rows of `series` together, in microseconds. The curve
/// goes as far into the tail as the number of I/Os supports.
fn percentile_curve(name: String, series: &Series, latencies_of: LatenciesOf) -> Curve {
    let mut merged = Latencies::default();
    for measurement in series.0.iter().filter_map(|row| row.usable_measurement()) {
        let latencies = latencies_of(measurement);
        merged.add(&latencies.tally, &latencies.histogram);
    }

    let mut points = Vec::new();
    let latencies_ns = Percentile::all_latencies_ns(&merged.tally, &merged.histogram);
    for (index, percentile) in Percentile::ALL.into_iter().enumerate() {
        if merged.tally.timed_ios() < percentile.tail_one_in() {
            break;
        }
        points.push((index as f64, latencies_ns[index].map(|ns| ns as f64 / 1e3)));
    }
    Curve::with_gaps(name, CurveStyle::LineWithDots, points)
}

/// Splits `curves` into at most `max_charts` groups, each of which shares a chart.
fn group_into_charts(curves: Vec<LatencyCurve>, max_charts: usize) -> Vec<Vec<LatencyCurve>> {
    let fit_in_one_chart = curves.len() <= MAX_CURVES;
    let mut by_swept_step: IndexMap<&str, Vec<LatencyCurve>> = IndexMap::new();
    let mut others = Vec::new();
    for curve in curves {
        let step = curve.series.last().step;
        if fit_in_one_chart || step.point.is_empty() {
            others.push(curve);
        } else {
            by_swept_step.entry(&step.name).or_default().push(curve);
        }
    }

    let mut groups: Vec<Vec<LatencyCurve>> = by_swept_step.into_values().collect();
    if groups.len() + usize::from(!others.is_empty()) > max_charts {
        // Showing the last point of every step says more than showing all the points of a few.
        others.splice(..0, groups.drain(..).filter_map(|mut group| group.pop()));
    }
    if !others.is_empty() {
        groups.push(others);
    }
    groups
}

fn chart(latency_curves: Vec<LatencyCurve>) -> Chart {
    let mut rows: Vec<&Row> = Vec::new();
    let mut curves = Vec::new();
    for LatencyCurve { series, curve } in latency_curves {
        rows.extend(&series.0);
        curves.push(curve);
    }

    let x_axis = Axis::categorical("percentile", Percentile::ALL.map(Percentile::number));
    let mut plot = LinePlot::new(x_axis, "latency, µs", curves);
    plot.use_logarithmic_y_axis();

    let title = title_with_drive("Latency by percentile", &rows);
    let mut chart =
        Chart::from_rows(title, &rows, Plot::Lines(plot)).with_subtitle(["Lower is better"]);
    if chart.simulated_label.is_some() {
        chart.prepend_caption(display::SIMULATED_TAIL_WARNING);
    }
    chart.with_caption(imported::latency_remark(rows))
}
