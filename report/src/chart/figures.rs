//! Charts of one figure for each drive, step and point: lines where a number is swept, and else bars.

use indexmap::{IndexMap, IndexSet};
use ssdrig_model::estimate::Estimate;
use ssdrig_model::plan::{Coordinate, Metric, StepOutline};
use ssdrig_model::results::Series;

use super::{Axis, Bar, Bars, Chart, Curve, Lines, Look, MAX_SERIES, Plot, all_saying, left_out};
use crate::words::{self, NOT_AVAILABLE};

const MAX_CHARTS: usize = 8;
const MAX_GROUPS: usize = 24;

/// A sweep with fewer values than this is no line.
const LEAST_SWEEP: usize = 3;

/// Past this ratio of highest to lowest, the low lines could not be told apart on a linear axis.
const WIDE_RANGE: f64 = 100.0;

#[derive(Debug)]
pub(crate) struct Figure<'a> {
    /// The drive's name in a legend.
    who: String,
    series: &'a Series<'a>,
    is_of_flushes: bool,
    estimate: Option<Estimate>,
}

/// A chart, and how many figures it shows.
type Page = (Chart, usize);

impl<'a> Figure<'a> {
    /// The figure of a `series` on the drive called `who`, and then that of its flushes if it has one.
    pub fn of(who: &str, series: &'a Series<'a>, metric: Metric) -> Vec<Self> {
        let figure =
            |is_of_flushes, estimate| Self { who: who.to_owned(), series, is_of_flushes, estimate };
        let mut figures = vec![figure(false, series.estimate(metric))];
        figures.extend(series.flush_estimate(metric).map(|flush| figure(true, Some(flush))));
        figures
    }

    /// Marks a `name` as that of the flushes, if it is.
    fn named(&self, name: &str) -> String {
        if self.is_of_flushes { format!("{name}, flush") } else { name.to_owned() }
    }

    fn step(&self) -> &StepOutline {
        self.series.last().step
    }
}

pub(crate) fn of_figures(title: &str, metric: Metric, figures: &[Figure]) -> Vec<Chart> {
    let (mut sweeps, mut rest) = (IndexMap::<_, Vec<_>>::new(), Vec::new());
    figures.iter().for_each(|it| sweeps.entry(&it.step().name).or_default().push(it));
    let mut charts = Vec::new();
    for (step, figures) in sweeps {
        match swept(&figures) {
            Some(values) => {
                charts.extend(lines(&format!("{title}: {step}"), metric, &figures, &values))
            }
            None => rest.extend(figures),
        }
    }
    charts.splice(..0, bars(title, metric, &rest));
    let (charts, counts): (Vec<_>, Vec<usize>) = charts.into_iter().take(MAX_CHARTS).unzip();
    all_saying(
        charts,
        left_out(counts.iter().sum(), figures.len(), "figures", "The table has them all."),
    )
}

/// The values, in order, of the numeric key that has the most.
fn swept<'a>(figures: &[&'a Figure]) -> Option<Vec<&'a Coordinate>> {
    let values = |key: &str| {
        let mut values = Vec::from_iter(figures.iter().filter_map(|it| it.step().point.get(key)));
        values.sort_by_key(|it| it.number);
        values.dedup();
        values
    };
    let keys = figures[0].step().point.0.iter().map(|it| values(&it.key));
    keys.filter(|values| values.len() >= LEAST_SWEEP && values.iter().all(|it| it.number.is_some()))
        .max_by_key(Vec::len)
}

fn lines(title: &str, metric: Metric, figures: &[&Figure], values: &[&Coordinate]) -> Vec<Page> {
    let (key, mut families) = (&values[0].key, IndexMap::<_, Vec<&Figure>>::new());
    let is_one_drive = figures.iter().all(|it| it.who == figures[0].who);
    for figure in figures {
        let step = figure.step();
        let rest = words::joined([
            step.place.stream.as_deref().unwrap_or_default(),
            &step.point.without(key).to_string(),
        ]);
        let name = if is_one_drive && !rest.is_empty() {
            rest
        } else {
            words::joined([&figure.who, &rest])
        };
        families.entry(figure.named(&name)).or_default().push(figure);
    }
    let curve = |(name, figures): &(String, Vec<&Figure>)| {
        let at =
            |value| figures.iter().find(|it| it.step().point.get(key) == Some(value))?.estimate;
        let mut curve = Curve::with_gaps(
            name,
            Look::Marked,
            (0..).zip(values).map(|(index, value)| (f64::from(index), at(value).map(|it| it.mean))),
        );
        for dot in &mut curve.dots {
            dot.margin = at(values[dot.x as usize]).and_then(|it| it.margin()).unwrap_or(0.0);
        }
        curve
    };
    let chart = |families: &[(String, Vec<&Figure>)]| {
        let x = Axis::of_names(&key.replace('_', " "), values.iter().map(|it| it.text.clone()));
        let lines = Lines::new(x, words::unit(metric), families.iter().map(curve).collect());
        let (low, high) = lines.range();
        let lines = if low > 0.0 && high > low * WIDE_RANGE { lines.logarithmic() } else { lines };
        let title =
            if is_one_drive { format!("{title}, on {}", figures[0].who) } else { title.to_owned() };
        let rows = families.iter().flat_map(|it| &it.1).flat_map(|it| it.series.0.iter().copied());
        let count = lines.curves.iter().map(|curve| curve.dots.len()).sum();
        if count == 0 { None } else { Some((Chart::of(title, rows, Plot::Lines(lines)), count)) }
    };
    Vec::from_iter(families).chunks(MAX_SERIES).filter_map(chart).collect()
}

fn bars(title: &str, metric: Metric, figures: &[&Figure]) -> Vec<Page> {
    let names =
        Vec::from_iter(IndexSet::<_>::from_iter(figures.iter().map(|it| it.named(&it.who))));
    let steps =
        Vec::from_iter(IndexSet::<_>::from_iter(figures.iter().map(|it| it.step().title())));
    let chart = |(names, steps): (&[String], &[String])| {
        let mut groups = Vec::from_iter(steps.iter().map(|it| (it.clone(), Vec::new())));
        let mut rows = Vec::new();
        for figure in figures {
            let Some(series) = names.iter().position(|it| *it == figure.named(&figure.who)) else {
                continue;
            };
            let Some((_, bars)) =
                groups.iter_mut().find(|(title, _)| *title == figure.step().title())
            else {
                continue;
            };
            let estimate = figure.estimate;
            let text = estimate.map_or(NOT_AVAILABLE.to_owned(), |it| words::estimate(metric, it));
            bars.push(Bar {
                series,
                value: estimate.map_or(0.0, |it| it.mean),
                margin: estimate.and_then(|it| it.margin()).unwrap_or(0.0),
                text,
            });
            rows.extend(&figure.series.0);
        }
        let has_figure = groups.iter().flat_map(|it| &it.1).any(|bar| bar.value > 0.0);
        let better = metric.is_better_low().then_some("Shorter is better.");
        if !has_figure {
            return None;
        }
        let count = groups.iter().map(|(_, bars)| bars.len()).sum();
        let plot = Plot::Bars(Bars { names: names.into(), groups });
        Some((
            Chart::of(format!("{title} ({})", words::unit(metric)), rows, plot).saying(better),
            count,
        ))
    };
    let pages = names
        .chunks(MAX_SERIES)
        .flat_map(|names| steps.chunks(MAX_GROUPS).map(move |steps| (names, steps)));
    pages.take(MAX_CHARTS).filter_map(chart).collect()
}
