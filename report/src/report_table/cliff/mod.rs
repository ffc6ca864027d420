//! A `cliff` report, which says where in a step the rate changes suddenly, and what the new rate
//! is.
//!
//! A step's time series is cut into *stretches*, each with its own rate. A stretch *holds an edge*
//! if the rate changed suddenly within it.

mod analysis;

use indexmap::IndexMap;
use serde_json::{Value, json};
use ssdrig_model::measurement::profile::{EdgePosition, ProfilePoint, RateChange};
use ssdrig_model::metric::Metric;
use ssdrig_model::plan::{Report, StepPosition};
use ssdrig_model::results::{Results, Row, Series};
use ssdrig_model::units::{rough_count, rough_duration, rough_size};

use self::analysis::{MIN_STRETCHES, RateAnalysis, Shape};
use super::{FILE_FINDING, ReportLine, ReportTable, line_json, ran_on_a_file, under_its_drive};
use crate::chart::{
    self, Axis, Band, Chart, Curve, CurveStyle, LinePlot, Pen, Plot, left_out_sentence,
};
use crate::display;
use crate::footnotes::Footnotes;
use crate::step::{self, StepKey};
use crate::table::{Column, Table};

pub(super) fn table(report: &Report, results: &Results, footnotes: &mut Footnotes) -> ReportTable {
    let table = Table::new([
        Column::text("drive"),
        Column::text("step"),
        Column::figures("at start"),
        Column::figures("mean"),
        Column::figures("at end"),
        Column::figures("changes after"),
        Column::figures("from"),
        Column::figures("to"),
        Column::text("notes"),
    ]);
    let mut report_table = ReportTable { table, ..ReportTable::default() };

    for rounds in rounds_of_each_step(report, results) {
        let row = rounds.last();
        let analysis = RateAnalysis::new(&rounds.0, report.metric);
        let analysis = analysis.as_ref();
        let doubts = rounds.doubts();
        let drive_label = display::drive_label(row.drive);
        let place_without_round = StepPosition { round: None, ..row.step.position.clone() };
        let step_label = format!("{}{place_without_round}", row.step.title());
        let subject = format!("{drive_label} {step_label}");

        let mut cells = vec![drive_label, step_label];
        cells.extend(rate_cells(analysis, report.metric));
        cells.extend(change_cells(analysis, report.metric));
        cells.push(footnotes.mark(&doubts));
        report_table.table.add_row(cells);

        let finding = match analysis {
            None => None,
            Some(_) if ran_on_a_file(row) => Some(FILE_FINDING.to_owned()),
            Some(analysis) => finding(analysis, report.metric),
        };
        let json = step_json(row, analysis);
        report_table.add_line(ReportLine { subject, finding, doubts, json }, footnotes);
    }
    report_table
}

pub(super) fn charts(report: &Report, results: &Results) -> Vec<Chart> {
    let steps = rounds_of_each_step(report, results);
    let drawn =
        |rounds: &Series| Some(under_its_drive(chart(report, rounds)?, rounds.last(), results));
    let mut charts: Vec<Chart> = steps.iter().filter_map(drawn).collect();
    chart::share_axes(&mut charts);
    charts
}

/// Groups the rows of the report's steps by drive, step and repeat. A row is one drive's result in
/// one step, so a group has one row, or one row for each round. Rows that a retry has superseded
/// are left out.
fn rounds_of_each_step<'a>(report: &Report, results: &'a Results) -> Vec<Series<'a>> {
    let mut groups: IndexMap<_, Vec<&Row>> = IndexMap::new();
    for row in &results.rows {
        if row.is_current && report.steps.contains(&row.step.name) {
            let key = (row.id.bay, StepKey(row.step), row.step.position.repeat);
            groups.entry(key).or_default().push(row);
        }
    }
    groups.into_values().map(Series).collect()
}

/// Returns the rate before a change, unless the change came too early for that to be seen.
fn rate_before(change: RateChange) -> Option<f64> {
    if change.edge == EdgePosition::TooEarly { None } else { Some(change.before) }
}

/// Returns the rate after a change, unless the change came too late for that to be seen.
fn rate_after(change: RateChange) -> Option<f64> {
    if change.edge == EdgePosition::TooLate { None } else { Some(change.after) }
}

/// Returns the cells for the rate at the start of the step, over all of it, and at its end.
fn rate_cells(analysis: Option<&RateAnalysis>, metric: Metric) -> [String; 3] {
    [
        display::optional_metric_value(metric, analysis.and_then(RateAnalysis::start_rate)),
        display::optional_metric_value(metric, analysis.and_then(RateAnalysis::mean_rate)),
        display::optional_metric_value(metric, analysis.and_then(RateAnalysis::end_rate)),
    ]
}

/// Returns the cells for where the rate changed, and for the rates before and after. They are empty
/// if there was no sudden change.
fn change_cells(analysis: Option<&RateAnalysis>, metric: Metric) -> [String; 3] {
    let Some(change) = analysis.and_then(RateAnalysis::sudden_change) else {
        return Default::default();
    };
    let bound = if change.edge == EdgePosition::TooEarly { "at most " } else { "" };
    [
        format!("{bound}{}", rough_size(change.at.bytes)),
        display::optional_metric_value(metric, rate_before(change)),
        display::optional_metric_value(metric, rate_after(change)),
    ]
}

fn step_json(row: &Row, analysis: Option<&RateAnalysis>) -> Value {
    let fields = json!({
        "step": row.step.name,
        "repeat": row.step.position.repeat.unwrap_or(1),
        "first": analysis.and_then(RateAnalysis::start_rate),
        "mean": analysis.and_then(RateAnalysis::mean_rate),
        "last": analysis.and_then(RateAnalysis::end_rate),
        "cliff": analysis.and_then(change_json),
        "course": analysis.map(stretches_json),
    });
    line_json(row, fields)
}

fn change_json(analysis: &RateAnalysis) -> Option<Value> {
    let change = analysis.sudden_change()?;
    let mut value = position_json(analysis, change.at);
    value["before"] = json!(rate_before(change));
    value["after"] = json!(rate_after(change));
    value["resolved"] = json!(change.edge == EdgePosition::Resolved);
    Some(value)
}

/// Returns the end and the rate of each stretch of the step.
fn stretches_json(analysis: &RateAnalysis) -> Value {
    let edges = analysis.edges();
    let mut stretches = Vec::new();
    for (index, end) in analysis.profile.0.iter().enumerate() {
        let mut value = position_json(analysis, *end);
        value["holds_edge"] = json!(edges.contains(&index));
        value["rate"] = json!(analysis.stretch_rate(index));
        stretches.push(value);
    }
    Value::Array(stretches)
}

fn position_json(analysis: &RateAnalysis, point: ProfilePoint) -> Value {
    json!({
        "seconds": point.elapsed.as_secs_f64(),
        "bytes": point.bytes,
        "drive_writes": analysis.drive_writes(point),
    })
}

/// Says what the rate did over the step. Returns `None` if a rate that it would quote is unknown.
fn finding(analysis: &RateAnalysis, metric: Metric) -> Option<String> {
    let mut finding = match analysis.shape() {
        Shape::TooShort => "The step was too short to show a cliff.".to_owned(),
        Shape::Sudden(change) => describe_change(analysis, change, metric),
        Shape::Gradual => format!(
            "There is no cliff: over {}, the rate goes gradually from {} to {}.",
            describe_position(analysis, *analysis.profile.0.last()?),
            display::metric_value(metric, analysis.start_rate()?),
            display::quantity(metric, analysis.end_rate()?)
        ),
        Shape::Level => format!(
            "There is no cliff in {}. The mean rate is {}.",
            describe_position(analysis, *analysis.profile.0.last()?),
            display::quantity(metric, analysis.mean_rate()?)
        ),
    };
    if analysis.has_ignored_stall() {
        finding += &format!(
            " The drive stalled for {}. The stall counts in the step's mean, but not as a cliff.",
            rough_duration(analysis.longest_silence)
        );
    }
    Some(finding)
}

fn describe_change(analysis: &RateAnalysis, change: RateChange, metric: Metric) -> String {
    let position = describe_position(analysis, change.at);
    let before = display::quantity(metric, change.before);
    let after = display::quantity(metric, change.after);
    let is_fall = change.after < change.before;

    match change.edge {
        EdgePosition::TooEarly => format!(
            "The rate {} within the first {position}. That is too early to resolve, so the rate \
             before it is not known. The rate afterwards is {after}.",
            if is_fall { "falls off a cliff" } else { "rises" }
        ),
        EdgePosition::TooLate => format!(
            "The rate {} from {before} after {position}. That is too late in the step to resolve, \
             so the rate afterwards is not known. Run the step for longer.",
            if is_fall { "falls" } else { "rises" }
        ),
        EdgePosition::Resolved if is_fall => format!(
            "The cliff is after {position}. The rate falls from {before} to {after}, which is {} \
             of what it was.",
            display::percent(change.after / change.before)
        ),
        EdgePosition::Resolved => {
            format!("The drive speeds up after {position}, from {before} to {after}.")
        }
    }
}

/// Describes how far into the step `point` is, such as "12.0 GB (40.0 s, 0.1 drive writes)".
fn describe_position(analysis: &RateAnalysis, point: ProfilePoint) -> String {
    let mut details = rough_duration(point.elapsed);
    if let Some(drive_writes) = analysis.drive_writes(point) {
        details += &format!(", {} drive writes", rough_count(drive_writes));
    }
    format!("{} ({details})", rough_size(point.bytes))
}

/// Returns a step's rate against the gigabytes that it had transferred. `rows` has one row, or one
/// for each round. Returns `None` if the step cannot be trusted, or is too short.
pub(crate) fn rate_curve(rows: &[&Row], metric: Metric) -> Option<Curve> {
    let analysis = RateAnalysis::new(rows, metric)?;
    let stretch_ends = &analysis.profile.0;
    if stretch_ends.len() < MIN_STRETCHES {
        return None;
    }

    // Each stretch is drawn as a level line, unless it holds an edge.
    let edges = analysis.edges();
    let mut points = Vec::new();
    let mut start_gb = 0.0;
    for (index, end) in stretch_ends.iter().enumerate() {
        if !edges.contains(&index) {
            let rate = analysis.stretch_rate(index);
            points.push((start_gb, rate));
            points.push((gigabytes(*end), rate));
        }
        start_gb = gigabytes(*end);
    }
    Some(Curve::with_gaps(step::title(&[rows[0].step]), CurveStyle::Line, points))
}

fn chart(report: &Report, rounds: &Series) -> Option<Chart> {
    let row = rounds.last();
    let curve = rate_curve(&rounds.0, report.metric)?.drawn_with(Pen::of(row.drive));
    let analysis = RateAnalysis::new(&rounds.0, report.metric)?;
    let stretch_ends = &analysis.profile.0;

    let x_label = if analysis.is_write_only { "written (GB)" } else { "transferred (GB)" };
    let x_axis = Axis::linear(x_label, 0.0, gigabytes(*stretch_ends.last()?));
    let unit = display::unit(report.metric);
    let mut plot = LinePlot::new(x_axis, &unit, vec![curve]);

    let mut conclusion = None;
    if !ran_on_a_file(row) {
        conclusion = finding(&analysis, report.metric);
        if let Some(change) = analysis.sudden_change()
            && change.after < change.before
            && change.edge != EdgePosition::TooEarly
        {
            let name = "before the cliff".to_owned();
            plot.bands.push(Band { name, from: 0.0, to: gigabytes(change.at) });
        }
    }

    let explanation = "A second that holds a cliff or a stall was partly fast and partly slow, so \
                       it is not drawn. The JSON has it.";
    let drawn = stretch_ends.len() - analysis.edges().len();
    let edges_left_out = left_out_sentence(drawn, stretch_ends.len(), "data points", explanation);
    let subject = report.title.as_deref().unwrap_or("Search for a cliff");
    let title = format!("{subject}, on {}", display::drive_name(row.drive));
    let chart = Chart::from_rows(title, &rounds.0, Plot::Lines(plot))
        .with_subtitle([format!("{unit}: higher is better")])
        .with_subtitle(step::details(&[row.step]));
    Some(chart.with_caption(edges_left_out).with_caption(conclusion))
}

fn gigabytes(point: ProfilePoint) -> f64 {
    point.bytes as f64 / 1e9
}
