//! A `steady-state` report, which says whether a drive's figures settled, and at what values. A
//! `rounds` step repeats its nested steps, and *tracks* the figures that must settle.
//!
//! The *window* is the last few rounds, over which the steady-state rule is applied. That rule
//! limits each figure's range and its drift, both as shares of its mean.

use serde_json::{Value, json};
use ssdrig_model::doubt::{DoubtSource, Doubts};
use ssdrig_model::event::StepStatus;
use ssdrig_model::measurement::RoundsSummary;
use ssdrig_model::metric::Metric;
use ssdrig_model::note::Note;
use ssdrig_model::plan::{Report, SteadyLimits, StepOutline};
use ssdrig_model::results::{Results, Row, Series};
use ssdrig_model::steady::{SteadyStateWindow, WINDOW_ROUNDS};

use super::{ReportLine, ReportTable, line_json, under_its_drive};
use crate::chart::{Axis, Band, Chart, Curve, CurveStyle, LinePlot, Pen, Plot};
use crate::display::{self, percent};
use crate::document::Concern;
use crate::footnotes::Footnotes;
use crate::table::{Column, Table};
use crate::{json, step};

/// One `rounds` step on one drive, with the figures that it tracked.
struct RoundsResult<'a> {
    /// The row of results for the `rounds` step itself, which comes after the rows of its rounds.
    row: &'a Row<'a>,
    tracked: Vec<TrackedFigure<'a>>,
}

/// A figure that had to become steady: one metric of one nested step.
struct TrackedFigure<'a> {
    step: &'a StepOutline,
    metric: Metric,
    /// The figure in each round that was completed, or `None` where it cannot be trusted.
    values: Vec<Option<f64>>,
    /// The statistics of the window, or `None` if too few of the last rounds gave a figure.
    window: Option<SteadyStateWindow>,
    limits: SteadyLimits,
    /// The nested step's rows in the window.
    window_series: Series<'a>,
    /// The nested step's rows in every round, and then the row of the `rounds` step.
    all_rows: Vec<&'a Row<'a>>,
}

pub(super) fn table(report: &Report, results: &Results, footnotes: &mut Footnotes) -> ReportTable {
    let table = Table::new([
        Column::text("drive"),
        Column::text("tracked"),
        Column::figures("rounds"),
        Column::figures("mean"),
        Column::text("unit"),
        Column::figures("range"),
        Column::figures("drift"),
        Column::text("notes"),
    ]);
    let mut report_table = ReportTable { table, ..ReportTable::default() };
    for rounds in rounds_results(report, results) {
        for figure in &rounds.tracked {
            report_table.table.add_row(figure.cells(rounds.row, footnotes));
        }
        if rounds.row.measurement.and_then(|it| it.rounds?.steady) == Some(false) {
            report_table.concern = Some(Concern::NotSteady);
        }
        report_table.add_line(rounds.report_line(), footnotes);
    }
    report_table
}

pub(super) fn charts(report: &Report, results: &Results) -> Vec<Chart> {
    let charts = rounds_results(report, results).flat_map(|RoundsResult { row, tracked }| {
        tracked.into_iter().filter_map(move |figure| {
            Some(under_its_drive(figure.chart(report, row)?, row, results))
        })
    });
    charts.collect()
}

/// Returns each of the report's `rounds` steps on each drive, without the attempts that a retry has
/// replaced.
fn rounds_results<'a>(
    report: &Report,
    results: &'a Results,
) -> impl Iterator<Item = RoundsResult<'a>> {
    let rows = results.rows.iter().enumerate();
    rows.filter(|(_, row)| row.is_current && report.steps.contains(&row.step.name))
        .map(|(index, row)| RoundsResult::new(row, &results.rows[..index]))
}

impl<'a> RoundsResult<'a> {
    /// Gathers what the `rounds` step of `row` tracked. The rows of its rounds are at the end of
    /// `earlier_rows`.
    fn new(row: &'a Row<'a>, earlier_rows: &'a [Row<'a>]) -> Self {
        let Some(rounds) = &row.step.rounds else {
            return Self { row, tracked: Vec::new() };
        };
        let first_step = rounds.nested_steps(row.id.step).start;
        let first_position = (row.id.bay, row.id.attempt, first_step);
        let first_index = earlier_rows.partition_point(|earlier| {
            (earlier.id.bay, earlier.id.attempt, earlier.id.step) < first_position
        });

        let mut tracked = Vec::new();
        for &(index_in_round, metric) in &rounds.tracked {
            let step_rows: Vec<&Row> = earlier_rows[first_index..]
                .iter()
                .filter(|nested| {
                    (nested.id.step - first_step) % rounds.steps_per_round == index_in_round
                })
                .collect();
            if !step_rows.is_empty() {
                tracked.push(TrackedFigure::new(metric, rounds.limits, step_rows, row));
            }
        }
        Self { row, tracked }
    }

    fn report_line(&self) -> ReportLine {
        let row = self.row;
        let rounds_run = row.measurement.and_then(|measurement| measurement.rounds);
        let tracked_rows = self.tracked.iter().flat_map(|figure| &figure.all_rows).copied();
        let doubts = Doubts::from_rows(tracked_rows.chain([row]));
        let fields = json!({
            "step": row.step.name,
            "repeat": row.step.position.repeat.unwrap_or(1),
            "rounds": rounds_run.map(|run| run.count),
            "steady": rounds_run.and_then(|run| run.steady),
            "tracked": self.tracked.iter().map(TrackedFigure::json).collect::<Value>(),
        });
        ReportLine {
            subject: format!("{} {}", display::drive_label(row.drive), row.step.label()),
            finding: rounds_run.map(|run| self.finding(run, &doubts)),
            doubts,
            json: line_json(row, fields),
        }
    }

    fn finding(&self, run: RoundsSummary, doubts: &Doubts) -> String {
        match run.steady {
            None => format!("The step tracked no figure, so all {} of its rounds ran.", run.count),
            Some(true) => self.steady_finding(run.count, doubts),
            Some(false) => format!(
                "The drive was not steady after {} rounds: {}.",
                run.count,
                self.reason_for_not_steady()
            ),
        }
    }

    fn steady_finding(&self, last_round: u32, doubts: &Doubts) -> String {
        let first_round = (last_round + 1).saturating_sub(WINDOW_ROUNDS as u32);
        let mut finding = format!("The drive was steady in rounds {first_round} to {last_round}");

        let mut levels = Vec::new();
        for figure in &self.tracked {
            if let Some(mean) = figure.window_mean() {
                let quantity = display::quantity(figure.metric, mean);
                levels.push(format!("{quantity} at `{}`", figure.step.title()));
            }
        }
        if !levels.is_empty() {
            finding += &format!(", with {}", levels.join(" and "));
        }
        finding += ".";

        let may_be_plateau = doubts
            .iter()
            .any(|doubt| doubt.code == Note::EARLY_PLATEAU && doubt.source == DoubtSource::Own);
        if may_be_plateau {
            finding += " So little had been written that the drive's speed may yet fall.";
        }
        finding
    }

    /// Says why the drive was not steady, in words that follow a colon in the finding. The reason
    /// is normally the first tracked figure that broke the steady-state rule.
    fn reason_for_not_steady(&self) -> String {
        let is_unsteady = |figure: &&TrackedFigure| {
            !figure.window.is_some_and(|window| window.is_steady(figure.limits))
        };
        let Some(figure) = self.tracked.iter().find(is_unsteady) else {
            return "its figures had stopped changing, but it had written less than `min_drive_writes`"
                .to_owned();
        };

        let title = figure.step.title();
        let Some(window) = figure.window else {
            return format!("`{title}` gave no figure");
        };
        format!(
            "`{title}` ranged over {} of its mean (the limit is {}), and drifted by {} (the limit \
             is {})",
            percent(window.range),
            figure.limits.max_range,
            percent(window.drift.abs()),
            figure.limits.max_drift
        )
    }
}

impl<'a> TrackedFigure<'a> {
    /// `step_rows` are the nested step's rows in each round, and there is at least one.
    fn new(
        metric: Metric,
        limits: SteadyLimits,
        step_rows: Vec<&'a Row<'a>>,
        rounds_row: &'a Row<'a>,
    ) -> Self {
        let values: Vec<Option<f64>> = step_rows
            .iter()
            .filter(|row| row.status == StepStatus::Done)
            .map(|row| metric.value_from(row.usable_measurement()?))
            .collect();
        let window_series =
            Series(step_rows.iter().copied().filter(|row| row.is_counted).collect());
        let step = step_rows[0].step;

        let mut all_rows = step_rows;
        all_rows.push(rounds_row);
        Self { step, metric, window: last_window(&values), limits, values, window_series, all_rows }
    }

    /// Returns the figure over the window. The steady-state rule uses the mean of the rounds'
    /// figures, but a latency that is shown is computed from all of their I/Os together.
    fn window_mean(&self) -> Option<f64> {
        let window = self.window?;
        if self.metric.is_latency() {
            Some(self.window_series.estimate(self.metric)?.mean)
        } else {
            Some(window.mean)
        }
    }

    /// Returns the latency of the flushes in the window, if the metric is a latency.
    fn flush_mean(&self) -> Option<f64> {
        Some(self.window_series.flush_estimate(self.metric)?.mean)
    }

    fn cells(&self, rounds_row: &Row, footnotes: &mut Footnotes) -> [String; 8] {
        let mean = display::optional_metric_value(self.metric, self.window_mean());
        let flush_mean = self.flush_mean().map(|mean| display::metric_value(self.metric, mean));
        let range = self.window.map(|window| percent(window.range));
        let drift =
            self.window.map(|window| format!("{:+}%", (window.drift * 100.0).round() as i64));
        [
            display::drive_label(rounds_row.drive),
            format!("{}{}", self.step.title(), rounds_row.step.position),
            self.values.len().to_string(),
            display::with_flush(mean, flush_mean),
            display::unit(self.metric),
            range.unwrap_or_default(),
            drift.unwrap_or_default(),
            footnotes.mark(&Doubts::from_rows(self.all_rows.iter().copied())),
        ]
    }

    fn json(&self) -> Value {
        json!({
            "step": self.step.name,
            "point": json::point(&self.step.point),
            "metric": self.metric.name(),
            "direction": self.metric.direction_name(),
            "values": self.values,
            "mean": self.window_mean(),
            "flush_value": self.flush_mean(),
            "range": self.window.map(|window| window.range),
            "drift": self.window.map(|window| window.drift),
        })
    }

    /// Returns a chart of the figure in each round, with the window and its limits. Returns `None`
    /// if the `rounds` step did not end, or if no round gave a figure.
    fn chart(&self, report: &Report, rounds_row: &Row) -> Option<Chart> {
        let rounds_run = rounds_row.measurement?.rounds?;
        let last_round = self.values.len() as f64;
        let by_round = (1..).map(f64::from).zip(self.values.iter().copied());

        let mut curves = vec![
            Curve::with_gaps("each round", CurveStyle::LineWithDots, by_round)
                .drawn_with(Pen::of(rounds_row.drive)),
        ];
        let mut bands = Vec::new();
        if let Some(window) = self.window {
            let first_round = last_round + 1.0 - WINDOW_ROUNDS as f64;
            curves.push(allowed_range_curve(window, self.limits, first_round, last_round));
            let name = if rounds_run.steady == Some(true) { "steady" } else { "not steady" };
            bands.push(Band { name: name.to_owned(), from: first_round, to: last_round });
        }

        let x_axis = Axis::whole_numbers("round", 1.0, last_round);
        let plot = LinePlot { bands, ..LinePlot::new(x_axis, &display::unit(self.metric), curves) };
        if plot.curves.is_empty() {
            return None;
        }
        let title = format!(
            "{}: {}{}, on {}",
            super::title(report),
            step::title(&[self.step]),
            step::describe_round_and_repeat(&rounds_row.step.position),
            display::drive_name(rounds_row.drive),
        );
        let chart = Chart::from_rows(title, &self.all_rows, Plot::Lines(plot));
        let reading = "The drive is steady once five rounds in a row stay level";
        Some(chart.with_subtitle([reading]).with_subtitle(step::details(&[self.step])))
    }
}

/// Returns the statistics of the last [`WINDOW_ROUNDS`] of `values`, or `None` if any of those
/// values is missing.
fn last_window(values: &[Option<f64>]) -> Option<SteadyStateWindow> {
    let last_values = values.last_chunk::<WINDOW_ROUNDS>()?;
    let last_values: Vec<f64> = last_values.iter().copied().collect::<Option<_>>()?;
    SteadyStateWindow::from_last_rounds(&last_values)
}

/// Returns two level lines across the window, which are as far apart as the allowed range.
fn allowed_range_curve(
    window: SteadyStateWindow,
    limits: SteadyLimits,
    first_round: f64,
    last_round: f64,
) -> Curve {
    let half_range = limits.max_range.fraction() / 2.0;
    let low = Some(window.mean * (1.0 - half_range));
    let high = Some(window.mean * (1.0 + half_range));
    let gap = (last_round, None);
    Curve::with_gaps(
        format!("the window's mean ± {}", percent(half_range)),
        CurveStyle::Reference,
        [(first_round, low), (last_round, low), gap, (first_round, high), (last_round, high)],
    )
}
