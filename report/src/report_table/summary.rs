//! The table of a `table`, `recovery` or `latency-curve` report, which has a figure for each drive,
//! step and matrix point. A *point* is one combination of the settings that a step sweeps, and a
//! *stream* is one of a step's concurrent workloads.

use std::collections::BTreeMap;

use indexmap::{IndexMap, IndexSet};
use serde_json::json;
use ssdrig_model::doubt::Doubts;
use ssdrig_model::estimate::Estimate;
use ssdrig_model::metric::Metric;
use ssdrig_model::plan::{Coordinate, Point, Report, ReportKind};
use ssdrig_model::results::{Results, Row, Series};

use super::{ReportLine, ReportTable, line_json, recovery, spare_area};
use crate::display;
use crate::document::Concern;
use crate::footnotes::Footnotes;
use crate::step::PointKey;
use crate::table::{Column, Table};

/// The figures of one drive at one matrix point and in one stream. Both lists are indexed like the
/// report's `steps`.
#[derive(Debug)]
pub(super) struct SummaryLine<'a> {
    /// One of the line's rows, which gives its drive, its point and its stream.
    pub row: &'a Row<'a>,
    /// The rows of results for each step, from all its rounds and repeats, or `None` for a step
    /// that does not have this point.
    pub series: Vec<Option<Series<'a>>>,
    /// The figure of each step, or `None` if the step gave none that can be trusted.
    pub estimates: Vec<Option<Estimate>>,
}

pub(super) fn table(report: &Report, results: &Results, footnotes: &mut Footnotes) -> ReportTable {
    let lines = summary_lines(report, results);
    let mut report_table = ReportTable::default();
    let mut grid = Grid::default();
    for line in &lines {
        grid.add_cells(report, line, footnotes);
        if report.kind == ReportKind::Recovery && recovery::stayed_slow(report, line) {
            report_table.concern = Some(Concern::NotRecovered);
        }
        report_table.add_line(report_line(report, line, &lines, results), footnotes);
    }
    report_table.table = grid.into_table();

    let mut estimates = lines.iter().flat_map(|line| &line.estimates).flatten();
    if estimates.any(|estimate| estimate.margin().is_some()) {
        report_table.remarks.push(display::INTERVAL_EXPLANATION.to_owned());
    }
    report_table
}

/// Groups the results of the report's steps by drive, point and stream.
fn summary_lines<'a>(report: &Report, results: &'a Results) -> Vec<SummaryLine<'a>> {
    let mut lines = IndexMap::new();
    for series in results.series() {
        let row = series.last();
        for (step_index, step_name) in report.steps.iter().enumerate() {
            if *step_name != row.step.name {
                continue;
            }
            let key = (row.id.bay, PointKey::new(&row.step.point), &row.step.position.stream);
            let line = lines.entry(key).or_insert_with(|| SummaryLine {
                row,
                series: vec![None; report.steps.len()],
                estimates: vec![None; report.steps.len()],
            });
            line.estimates[step_index] = series.estimate(report.metric);
            line.series[step_index] = Some(series.clone());
        }
    }
    lines.into_values().collect()
}

/// Returns the finding and the JSON of `line`, which is one of `all_lines`.
fn report_line(
    report: &Report,
    line: &SummaryLine,
    all_lines: &[SummaryLine],
    results: &Results,
) -> ReportLine {
    let finding = if line.lacks_power_readings(report.metric) {
        let advice = "The drive's power was not measured. For a real drive, name a meter with \
                      --set defaults.meter=NAME.";
        Some(advice.to_owned())
    } else if report.kind == ReportKind::Recovery {
        recovery::finding(report, line, results)
    } else {
        spare_area::finding(report, line, all_lines)
    };

    let mut source_rows: Vec<&Row> = line.rows().collect();
    // A finding about spare area also depends on the figures for the whole drive, so the line also
    // gets the notes (the warnings) on those figures.
    if let Some(whole_drive) = spare_area::whole_drive_line(line, all_lines) {
        source_rows.extend(whole_drive.rows());
    }

    let mut means = Vec::new();
    let mut margins = Vec::new();
    let mut flush_means = Vec::new();
    for (series, estimate) in line.series.iter().zip(&line.estimates) {
        let flush_estimate =
            series.as_ref().and_then(|series| series.flush_estimate(report.metric));
        means.push(estimate.map(|estimate| estimate.mean));
        margins.push(estimate.and_then(Estimate::margin));
        flush_means.push(flush_estimate.map(|estimate| estimate.mean));
    }
    let mut fields = json!({"values": means, "margins": margins, "flush_values": flush_means});
    if report.kind == ReportKind::LatencyCurve {
        let metric = Metric { direction: report.metric.direction, ..Metric::IOPS };
        let iops = |series: &Option<Series>| Some(series.as_ref()?.estimate(metric)?.mean);
        fields["iops"] = line.series.iter().map(iops).collect();
    }

    ReportLine {
        subject: line.label(&line.row.step.point),
        finding,
        doubts: Doubts::from_rows(source_rows),
        json: line_json(line.row, fields),
    }
}

/// The cells of a summary, while its columns are still being found.
///
/// There is normally a row for each line, and a column for each step. The exception is a report of
/// a single step whose matrix sweeps several keys. That report has a column for each value of the
/// last key.
#[derive(Default)]
struct Grid<'a> {
    column_titles: IndexSet<&'a str>,
    rows: IndexMap<GridRowKey<'a>, GridRow>,
}

#[derive(PartialEq, Eq, Hash)]
struct GridRowKey<'a> {
    bay: u32,
    /// The drive's name. One bay (a position in the run) can have several names, because a plan can
    /// vary the number of drives in a striped volume, and each such volume has its own name.
    drive_name: Option<&'a str>,
    point: PointKey,
    stream: Option<&'a str>,
}

struct GridRow {
    label: String,
    cells_by_column: BTreeMap<usize, String>,
}

impl<'a> Grid<'a> {
    fn add_cells(&mut self, report: &'a Report, line: &SummaryLine<'a>, footnotes: &mut Footnotes) {
        let step = line.row.step;
        let column_coordinate: Option<&Coordinate> = match &step.point.0[..] {
            [_, .., last] if report.steps.len() == 1 => Some(last),
            _ => None,
        };
        let row_point = match column_coordinate {
            Some(coordinate) => step.point.without(&coordinate.key),
            None => step.point.clone(),
        };

        let key = GridRowKey {
            bay: line.row.id.bay,
            drive_name: line.row.drive.map(|drive| drive.name.as_str()),
            point: PointKey::new(&row_point),
            stream: step.position.stream.as_deref(),
        };
        let row = self.rows.entry(key).or_insert_with(|| GridRow {
            label: line.label(&row_point),
            cells_by_column: BTreeMap::new(),
        });

        for (step_index, step_name) in report.steps.iter().enumerate() {
            let title = column_coordinate.map_or(step_name, |coordinate| &coordinate.text);
            let (column_index, _) = self.column_titles.insert_full(title);
            row.cells_by_column.insert(column_index, line.cell(report, step_index, footnotes));
        }
    }

    fn into_table(self) -> Table {
        let mut columns = vec![Column::text("drive")];
        columns.extend(self.column_titles.iter().map(|title| Column::figures(*title)));

        let mut table = Table::new(columns);
        for mut row in self.rows.into_values() {
            let mut cells = vec![row.label];
            for column_index in 0..self.column_titles.len() {
                cells.push(row.cells_by_column.remove(&column_index).unwrap_or_default());
            }
            table.add_row(cells);
        }
        table
    }
}

impl<'a> SummaryLine<'a> {
    /// Returns the line's drive, followed by `point` and by the line's stream.
    fn label(&self, point: &Point) -> String {
        display::join_non_empty([
            &display::drive_label(self.row.drive),
            &point.to_string(),
            self.row.step.position.stream.as_deref().unwrap_or_default(),
        ])
    }

    /// Returns the rows of all of the line's steps.
    fn rows(&self) -> impl Iterator<Item = &'a Row<'a>> {
        self.series.iter().flatten().flat_map(|series| &series.0).copied()
    }

    /// Returns the figure of the step at `step_index` as a share of the first step's figure.
    pub fn share_of_first(&self, step_index: usize) -> Option<f64> {
        let estimate = (*self.estimates.get(step_index)?)?;
        let first = self.estimates[0]?;
        if first.mean > 0.0 { Some(estimate.mean / first.mean) } else { None }
    }

    /// Returns the text of one step's cell, such as `38.0 (23%) [1]`. Only a recovery report has
    /// the percentage.
    fn cell(&self, report: &Report, step_index: usize, footnotes: &mut Footnotes) -> String {
        let Some(series) = &self.series[step_index] else {
            return String::new();
        };
        let figure = display::series_figure(report.metric, series);

        if report.kind == ReportKind::Recovery
            && step_index > 0
            && let Some(share) = self.share_of_first(step_index)
            && let Some(first_series) = &self.series[0]
        {
            // The percentage depends on the first step too, so the cell gets that step's notes.
            let doubts = Doubts::from_rows(first_series.0.iter().chain(&series.0).copied());
            let percent = format!("({})", display::percent(share));
            return display::join_non_empty([&figure, &percent, &footnotes.mark(&doubts)]);
        }
        display::join_non_empty([&figure, &footnotes.mark(&series.doubts())])
    }

    /// Whether `metric` needs a power meter, and one of the line's steps ran without one.
    fn lacks_power_readings(&self, metric: Metric) -> bool {
        if !metric.needs_power() {
            return false;
        }
        let mut measurements =
            self.series.iter().flatten().filter_map(|series| series.last().measurement);
        measurements.any(|measurement| measurement.microjoules.is_none())
    }
}
