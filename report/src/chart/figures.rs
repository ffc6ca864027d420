//! Charts that show one figure for each drive, step and matrix point.
//!
//! A step whose matrix sweeps a number, such as the queue depth, gets a line chart with that number
//! on the horizontal axis. All the other steps share bar charts.

use indexmap::{IndexMap, IndexSet};
use ssdrig_model::estimate::Estimate;
use ssdrig_model::metric::Metric;
use ssdrig_model::plan::{Coordinate, Point, StepOutline};
use ssdrig_model::results::{Row, Series};

use super::{
    Axis, Bar, BarGroup, BarPlot, Chart, Curve, CurveStyle, LinePlot, MAX_SERIES, Plot,
    caption_all, left_out_sentence,
};
use crate::display;
use crate::step::{self, PointKey, StepKey};

/// One table or comparison has at most this many charts.
const MAX_CHARTS: usize = 8;

/// One bar chart shows at most this many steps.
const MAX_BAR_GROUPS: usize = 24;

/// A sweep is drawn as a line only if it has at least this many values.
const MIN_SWEEP_VALUES: usize = 3;

/// The vertical axis is logarithmic if the highest figure is more than this many times the lowest.
/// On a linear axis, the low lines could not be told apart.
const MAX_LINEAR_RATIO: f64 = 100.0;

/// One drive's figure for one step, stream and matrix point.
#[derive(Debug)]
pub(crate) struct ChartedFigure<'a> {
    source: FigureSource,
    /// The results that the figure is computed from: one row for each round and repeat.
    series: &'a Series<'a>,
    /// The step under which the figure is drawn. This is normally the series' own.
    pub step: &'a StepOutline,
    /// The figure itself, or `None` if the series gave none that can be trusted.
    estimate: Option<Estimate>,
}

/// What a [`ChartedFigure`] was measured on. Bars with the same source have the same colour.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
struct FigureSource {
    drive_name: String,
    /// The name, followed by whether the drive is simulated or imported.
    drive_label: String,
    /// Whether the figure is the latency of flushes, and not of reads and writes.
    is_flush_latency: bool,
}

/// A chart, with the number of figures that it shows.
struct CountedChart {
    chart: Chart,
    figure_count: usize,
}

impl<'a> ChartedFigure<'a> {
    /// Returns the figure of a `series`. If the metric is a latency and the step flushed, the
    /// latency of the flushes follows as a second figure. `drive_name` need not say that the drive
    /// is simulated, because the legend adds that.
    pub fn from_series(drive_name: &str, series: &'a Series<'a>, metric: Metric) -> Vec<Self> {
        let source = FigureSource {
            drive_name: drive_name.to_owned(),
            drive_label: display::mark_origin(drive_name, series.last().drive),
            is_flush_latency: false,
        };
        let step = series.last().step;
        let mut figures =
            vec![Self { source: source.clone(), series, step, estimate: series.estimate(metric) }];
        if let Some(flush_estimate) = series.flush_estimate(metric) {
            let source = FigureSource { is_flush_latency: true, ..source };
            figures.push(Self { source, series, step, estimate: Some(flush_estimate) });
        }
        figures
    }

    fn mean(&self) -> Option<f64> {
        Some(self.estimate?.mean)
    }

    /// Returns half the width of the figure's confidence interval, or 0 if it has none.
    fn margin(&self) -> f64 {
        self.estimate.and_then(Estimate::margin).unwrap_or(0.0)
    }
}

impl FigureSource {
    /// Returns a `name` for the legend, followed by "flush" if the figures are those of flushes.
    fn mark_if_flush(&self, name: String) -> String {
        if self.is_flush_latency { format!("{name}, flush") } else { name }
    }
}

/// Returns the charts of `figures`: first the bar charts, and then the line charts. If they cannot
/// show every figure, their captions say so.
pub(crate) fn chart_figures(title: &str, metric: Metric, figures: &[ChartedFigure]) -> Vec<Chart> {
    let mut figures_by_step: IndexMap<&str, Vec<&ChartedFigure>> = IndexMap::new();
    for figure in figures {
        figures_by_step.entry(&figure.step.name).or_default().push(figure);
    }

    let mut sweep_charts = Vec::new();
    let mut unswept_figures = Vec::new();
    for (step_name, step_figures) in figures_by_step {
        match longest_numeric_sweep(&step_figures) {
            Some(sweep) => {
                let title = format!("{title}: {step_name}");
                sweep_charts.extend(line_charts(&title, metric, &step_figures, &sweep));
            }
            None => unswept_figures.extend(step_figures),
        }
    }

    let mut counted_charts = bar_charts(title, metric, &unswept_figures);
    counted_charts.extend(sweep_charts);
    counted_charts.truncate(MAX_CHARTS);

    let shown = counted_charts.iter().map(|counted| counted.figure_count).sum();
    let mut charts: Vec<Chart> = counted_charts.into_iter().map(|counted| counted.chart).collect();
    caption_all(
        &mut charts,
        left_out_sentence(shown, figures.len(), "figures", "The table has them all."),
    );
    charts
}

/// Finds the numeric matrix key that has the most values among one step's `figures`, and returns
/// those values in ascending order. Returns `None` if no key has enough values for a line.
fn longest_numeric_sweep<'a>(figures: &[&ChartedFigure<'a>]) -> Option<Vec<&'a Coordinate>> {
    let mut sweeps = Vec::new();
    for Coordinate { key, .. } in &figures[0].step.point.0 {
        let mut values: Vec<&Coordinate> =
            figures.iter().filter_map(|figure| figure.step.point.get(key)).collect();
        values.sort_by_key(|value| value.number);
        values.dedup();
        if values.len() >= MIN_SWEEP_VALUES && values.iter().all(|value| value.number.is_some()) {
            sweeps.push(values);
        }
    }
    sweeps.into_iter().max_by_key(Vec::len)
}

/// The figures that differ only in the swept key, and so make one curve.
struct SweepCurve<'a> {
    name: String,
    figures: Vec<&'a ChartedFigure<'a>>,
}

/// Returns the charts of one step's `figures` against the values of `sweep`.
fn line_charts<'a>(
    title: &str,
    metric: Metric,
    figures: &[&'a ChartedFigure<'a>],
    sweep: &[&Coordinate],
) -> Vec<CountedChart> {
    let swept_key = &sweep[0].key;
    let first_drive = &figures[0].source.drive_name;
    let is_one_drive = figures.iter().all(|figure| figure.source.drive_name == *first_drive);
    let title = if is_one_drive { format!("{title}, on {first_drive}") } else { title.to_owned() };

    let mut curves = IndexMap::new();
    for figure in figures {
        let step = figure.step;
        let other_settings = step.point.without(swept_key);
        let key = (&figure.source, &step.position.stream, PointKey::new(&other_settings));
        let curve = curves.entry(key).or_insert_with(|| {
            let settings = describe_curve(step, &other_settings);
            let name = if settings.is_empty() {
                figure.source.drive_label.clone()
            } else if is_one_drive {
                settings
            } else {
                format!("{}, {settings}", figure.source.drive_label)
            };
            SweepCurve { name: figure.source.mark_if_flush(name), figures: Vec::new() }
        });
        curve.figures.push(figure);
    }

    let curves: Vec<SweepCurve> = curves.into_values().collect();
    curves.chunks(MAX_SERIES).filter_map(|chunk| line_chart(&title, metric, chunk, sweep)).collect()
}

/// Describes what sets a curve apart from the others of its step: its stream and its settings.
fn describe_curve(step: &StepOutline, settings: &Point) -> String {
    let stream = step.position.stream.as_ref().map(|stream| format!("stream {stream}"));
    step::with_settings(stream.unwrap_or_default(), settings)
}

/// Returns the chart of these `curves`, or `None` if none of them has a figure.
fn line_chart(
    title: &str,
    metric: Metric,
    curves: &[SweepCurve],
    sweep: &[&Coordinate],
) -> Option<CountedChart> {
    let value_names = sweep.iter().map(|value| value.text.clone());
    let x_axis = Axis::categorical(&step::key_in_words(&sweep[0].key), value_names);
    let drawn_curves = curves.iter().map(|curve| curve.draw(sweep)).collect();
    let mut plot = LinePlot::new(x_axis, &display::unit(metric), drawn_curves);
    if plot.min_y() > 0.0 && plot.max_y() > plot.min_y() * MAX_LINEAR_RATIO {
        plot.use_logarithmic_y_axis();
    }

    let figure_count = plot.points().count();
    if figure_count == 0 {
        return None;
    }
    let figures = curves.iter().flat_map(|curve| &curve.figures);
    let rows: Vec<&Row> = figures.flat_map(|figure| &figure.series.0).copied().collect();
    let chart = Chart::from_rows(title.to_owned(), &rows, Plot::Lines(plot));
    Some(CountedChart { chart, figure_count })
}

impl SweepCurve<'_> {
    /// Returns the curve, in which a point's `x` is the index of its value in `sweep`.
    fn draw(&self, sweep: &[&Coordinate]) -> Curve {
        let mut means = Vec::new();
        let mut margins = Vec::new();
        for (index, &value) in sweep.iter().enumerate() {
            let figure = self.figures.iter().find(|figure| figure.step.point.0.contains(value));
            means.push((index as f64, figure.and_then(|figure| figure.mean())));
            margins.push(figure.map_or(0.0, |figure| figure.margin()));
        }

        let mut curve = Curve::with_gaps(&self.name, CurveStyle::LineWithDots, means);
        for point in &mut curve.points {
            point.margin = margins[point.x as usize];
        }
        curve
    }
}

/// Returns the charts of `figures` as bars, with a group for each step and a colour for each drive.
fn bar_charts(title: &str, metric: Metric, figures: &[&ChartedFigure]) -> Vec<CountedChart> {
    let sources: IndexSet<&FigureSource> = figures.iter().map(|figure| &figure.source).collect();
    let steps: IndexSet<StepKey> = figures.iter().map(|figure| StepKey(figure.step)).collect();
    let sources = Vec::from_iter(sources);
    let steps = Vec::from_iter(steps);

    let mut selections = Vec::new();
    for sources in sources.chunks(MAX_SERIES) {
        for steps in steps.chunks(MAX_BAR_GROUPS) {
            selections.push((sources, steps));
        }
    }
    selections
        .into_iter()
        .take(MAX_CHARTS)
        .filter_map(|(sources, steps)| bar_chart(title, metric, figures, sources, steps))
        .collect()
}

/// Returns the chart of those `figures` that belong to one of `sources` and to one of `steps`, or
/// `None` if all of its bars would be empty.
fn bar_chart(
    title: &str,
    metric: Metric,
    figures: &[&ChartedFigure],
    sources: &[&FigureSource],
    steps: &[StepKey],
) -> Option<CountedChart> {
    let mut groups: Vec<BarGroup> = steps
        .iter()
        .map(|key| BarGroup { label: step::describe(key.0), bars: Vec::new() })
        .collect();
    let mut rows: Vec<&Row> = Vec::new();
    for figure in figures {
        if let Some(series_index) = sources.iter().position(|source| **source == figure.source)
            && let Some(group_index) = steps.iter().position(|key| *key == StepKey(figure.step))
        {
            groups[group_index].bars.push(Bar {
                series_index,
                value: figure.mean().unwrap_or(0.0),
                margin: figure.margin(),
                label: display::estimate(metric, figure.estimate),
            });
            rows.extend(&figure.series.0);
        }
    }
    if !groups.iter().flat_map(|group| &group.bars).any(|bar| bar.value > 0.0) {
        return None;
    }

    let figure_count = groups.iter().map(|group| group.bars.len()).sum();
    let series_names =
        sources.iter().map(|source| source.mark_if_flush(source.drive_label.clone())).collect();
    let title = format!("{title} ({})", display::unit(metric));
    let mut chart = Chart::from_rows(title, &rows, Plot::Bars(BarPlot { series_names, groups }));
    if metric.is_lower_better() {
        chart.prepend_caption("Shorter is better.");
    }
    Some(CountedChart { chart, figure_count })
}
