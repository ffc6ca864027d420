//! A steady-state report: whether the figures that some rounds tracked settled, and where.

use serde_json::json;
use ssdrig_model::event::Status;
use ssdrig_model::measurement::RoundsRun;
use ssdrig_model::note::Note;
use ssdrig_model::plan::{Metric, Report, StepOutline};
use ssdrig_model::results::{Doubts, Results, Row, Series, Source};
use ssdrig_model::steady::{MAX_DRIFT, MAX_RANGE, WINDOW, Window};

use super::{Exhibit, fields_about, first_charts};
use crate::chart::{Axis, Band, Chart, Curve, Lines, Look, Plot};
use crate::footnotes::Footnotes;
use crate::run::json::point;
use crate::words::{self, NOT_AVAILABLE, percent};

/// A figure that had to be steady.
struct Tracked<'a> {
    step: &'a StepOutline,
    metric: Metric,
    /// For each round that ran, if it can be trusted.
    values: Vec<Option<f64>>,
    window: Option<Window>,
    /// The rows of the window.
    series: Series<'a>,
    /// The rows of every round, and that of the rounds step itself.
    rows: Vec<&'a Row<'a>>,
}

impl Tracked<'_> {
    /// The figure over the window. The rule goes by the mean of the rounds' figures, but a latency
    /// that is shown is that of all their I/Os.
    fn figure(&self) -> Option<f64> {
        let window = self.window?;
        if self.metric.is_latency() {
            Some(self.series.estimate(self.metric)?.mean)
        } else {
            Some(window.mean)
        }
    }
}

pub(super) fn exhibit(report: &Report, results: &Results, footnotes: &mut Footnotes) -> Exhibit {
    let mut exhibit = Exhibit::new(&[
        "drive", "tracked", ">rounds", ">mean", "unit", ">range", ">drift", "notes",
    ]);
    for (row, tracked) in closing_rows(report, results) {
        let run = row.measurement.and_then(|it| it.rounds);
        for one @ Tracked { step, metric, values, window, series, rows } in &tracked {
            let [range, drift] = window
                .map(|it| [percent(it.range), format!("{:+}%", (it.drift * 100.0).round() as i64)])
                .unwrap_or_default();
            let figure =
                one.figure().map_or(NOT_AVAILABLE.to_owned(), |it| words::value(*metric, it));
            let flush = series.flush_estimate(*metric).map(|it| words::value(*metric, it.mean));
            let title = format!("{}{}", step.title(), row.step.place);
            let unit = words::unit(*metric).to_owned();
            exhibit.rows.push(vec![
                words::drive(row.drive),
                title,
                values.len().to_string(),
                words::with_flush(figure, flush),
                unit,
                range,
                drift,
                footnotes.mark(&Doubts::of(rows.iter().copied())),
            ]);
        }
        let each =
            tracked.iter().map(|one @ Tracked { step, metric, values, window, series, .. }| {
                json!({
                    "step": step.name,
                    "point": point(&step.point),
                    "metric": metric.name(),
                    "values": values,
                    "mean": one.figure(),
                    "flush_value": series.flush_estimate(*metric).map(|it| it.mean),
                    "range": window.map(|it| it.range),
                    "drift": window.map(|it| it.drift),
                })
            });
        let fields = json!({
            "step": row.step.name,
            "repeat": row.step.place.repeat.unwrap_or(1),
            "rounds": run.map(|it| it.count),
            "steady": run.and_then(|it| it.steady),
            "tracked": Vec::from_iter(each),
        });
        let label = format!("{} {}", words::drive(row.drive), row.step.label());
        let doubts = Doubts::of(tracked.iter().flat_map(|it| it.rows.iter().copied()).chain([row]));
        let finding = run.map(|run| finding(run, &tracked, &doubts));
        exhibit.add_line(label, finding, &doubts, fields_about(row, fields), footnotes);
    }
    exhibit
}

pub(super) fn charts(report: &Report, results: &Results) -> Vec<Chart> {
    let chart = |own: &Row, Tracked { step, metric, values, window, rows, .. }: &Tracked| {
        let (last, name) = (values.len() as f64, step.title());
        let mut curves = vec![Curve::with_gaps(
            &name,
            Look::Marked,
            (1..).map(f64::from).zip(values.iter().copied()),
        )];
        let first = last + 1.0 - WINDOW as f64;
        curves.extend(window.map(|it| {
            let [low, high] = [-0.5, 0.5].map(|side| Some(it.mean * (1.0 + side * MAX_RANGE)));
            let ends = [(first, low), (last, low), (last, None), (first, high), (last, high)];
            Curve::with_gaps(
                format!("the window's mean ± {}", percent(MAX_RANGE / 2.0)),
                Look::Guide,
                ends,
            )
        }));
        let mut lines =
            Lines::new(Axis::counting("round", 1.0, last), words::unit(*metric), curves);
        let name =
            if own.measurement?.rounds?.steady == Some(true) { "steady" } else { "not steady" };
        lines.bands.extend(window.map(|_| Band { name: name.to_owned(), from: first, to: last }));
        let title =
            format!("{}{}, on {}", super::title(report), own.step.place, words::drive(own.drive));
        (!lines.curves.is_empty())
            .then(|| Chart::of(title, rows.iter().copied(), Plot::Lines(lines)))
    };
    let charts = closing_rows(report, results)
        .flat_map(|(own, tracked)| Vec::from_iter(tracked.iter().filter_map(|it| chart(own, it))));
    first_charts(charts)
}

/// The row of each of the report's rounds steps, with what that tracked.
fn closing_rows<'a>(
    report: &Report,
    results: &'a Results,
) -> impl Iterator<Item = (&'a Row<'a>, Vec<Tracked<'a>>)> {
    let rows = results
        .rows
        .iter()
        .enumerate()
        .filter(|(_, row)| row.stands && report.steps.contains(&row.step.name));
    rows.map(|(index, row)| (row, tracked(row, &results.rows[..index])))
}

/// `own` is the row of a rounds step, and those of its rounds are the last of `earlier`.
fn tracked<'a>(own: &'a Row, earlier: &'a [Row]) -> Vec<Tracked<'a>> {
    let Some(rounds) = &own.step.rounds else { return Vec::new() };
    let steps = rounds.steps_before(own.cell.step);
    let first = earlier.partition_point(|row| {
        (row.cell.bay, row.cell.attempt, row.cell.step)
            < (own.cell.bay, own.cell.attempt, steps.start)
    });
    let figure = |&(place, metric): &(u32, Metric)| {
        let rows = || {
            earlier[first..]
                .iter()
                .filter(|row| (row.cell.step - steps.start) % rounds.steps_per_round == place)
        };
        let values: Vec<_> = rows()
            .filter(|row| row.status == Status::Done)
            .map(|row| metric.of(row.trusted()?))
            .collect();
        let window = values
            .last_chunk::<WINDOW>()
            .and_then(|last| Window::of(&last.iter().copied().collect::<Option<Vec<_>>>()?));
        let series = Series(rows().filter(|row| row.counts).collect());
        Some(Tracked {
            step: rows().next()?.step,
            metric,
            values,
            window,
            series,
            rows: rows().chain([own]).collect(),
        })
    };
    rounds.tracked.iter().filter_map(figure).collect()
}

fn finding(RoundsRun { count, steady }: RoundsRun, tracked: &[Tracked], doubts: &Doubts) -> String {
    let Some(steady) = steady else {
        return "It tracked no figure, so all of its rounds ran.".to_owned();
    };
    if steady {
        let is_early =
            doubts.iter().any(|it| it.code == Note::EARLY_PLATEAU && it.source == Source::Own);
        let doubt = if is_early { " So little had been written that it may yet fall." } else { "" };
        return format!(
            "It was steady in rounds {} to {count}.{doubt}",
            (count + 1).saturating_sub(WINDOW as u32)
        );
    }
    let why = match tracked.iter().find(|it| !it.window.is_some_and(Window::is_steady)) {
        Some(Tracked { step, window: Some(Window { range, drift, .. }), .. }) => format!(
            "`{}` ranged over {} of its mean and drifted by {}, where {} and {} are allowed",
            step.title(),
            percent(*range),
            percent(drift.abs()),
            percent(MAX_RANGE),
            percent(MAX_DRIFT)
        ),
        Some(Tracked { step, .. }) => format!("`{}` gave no figure", step.title()),
        None => {
            "its figures were level, but it had written too little for that to count".to_owned()
        }
    };
    format!("It was not steady after {count} rounds: {why}.")
}
