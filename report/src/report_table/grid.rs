//! The table of a `grid` report, which has a line for each test, with its reads and its writes side
//! by side. A *test* is an access pattern, such as random, with one block size and depth.

use indexmap::IndexMap;
use serde_json::{Value, json};
use ssdrig_model::doubt::Doubts;
use ssdrig_model::metric::{Direction, Metric};
use ssdrig_model::plan::{Access, Report, StepKind, StepOutline};
use ssdrig_model::results::{Results, Row, Series};

use super::{ReportLine, ReportTable, line_json};
use crate::footnotes::Footnotes;
use crate::step::{self, PointKey};
use crate::table::{Column, Table};
use crate::{display, json};

/// One test on one drive.
struct GridLine<'a> {
    /// One of the line's rows, which gives its drive, its point and its stream.
    row: &'a Row<'a>,
    /// The results of the step that measured each direction, in the order of [`Direction::NAMES`].
    series: [Option<Series<'a>>; 3],
}

/// What the steps on one line have in common.
#[derive(PartialEq, Eq, Hash)]
struct TestKey<'a> {
    bay: u32,
    drive_name: Option<&'a str>,
    pattern: &'a str,
    /// The block size, queue depth and so on, which are not always part of the point.
    settings: PointKey,
    stream: Option<&'a str>,
}

pub(super) fn table(report: &Report, results: &Results, footnotes: &mut Footnotes) -> ReportTable {
    let lines = grid_lines(report, results);
    let has_one_drive = lines.iter().all(|line| line.row.drive == lines[0].row.drive);

    let mut report_table = ReportTable { table: empty_table(), ..ReportTable::default() };
    let mut has_intervals = false;
    for line in &lines {
        let drive = display::drive_label(line.row.drive);
        let label = line.label();
        let doubts = Doubts::from_rows(line.all_series().flat_map(|series| &series.0).copied());

        let mut cells = vec![if has_one_drive { String::new() } else { drive.clone() }];
        cells.push(label.clone());
        let mut fields =
            json!({"test": label, "point": json::point(&line.row.step.point.without("do"))});
        for ((name, direction), series) in Direction::NAMES.into_iter().zip(&line.series) {
            let metrics = metrics_of(report, direction);
            for metric in metrics {
                let cell = series.as_ref().map(|series| display::series_figure(metric, series));
                cells.push(cell.unwrap_or_default());
            }
            fields[name] = json!(series.as_ref().map(|series| figures_json(series, metrics)));
        }
        cells.push(footnotes.mark(&doubts));
        report_table.table.add_row(cells);
        has_intervals |= line.all_series().any(|series| series.repeats().count() > 1);

        let subject = format!("{drive} {label}");
        let json = line_json(line.row, fields);
        report_table.add_line(ReportLine { subject, finding: None, doubts, json }, footnotes);
    }

    let mut remark = format!("The µs are the {}.", display::latency_name(report.metric));
    if has_one_drive && let Some(line) = lines.first() {
        remark = format!("Measured on {}. {remark}", display::drive_label(line.row.drive));
    }
    report_table.remarks.push(remark);
    if has_intervals {
        report_table.remarks.push(display::INTERVAL_EXPLANATION.to_owned());
    }
    report_table
}

/// Returns a table with columns for every direction. The columns that stay empty are not shown.
fn empty_table() -> Table {
    let mut columns = vec![Column::text("drive"), Column::text("test")];
    for (direction, _) in Direction::NAMES {
        for unit in ["MB/s", "IOPS", "µs"] {
            columns.push(Column::figures(format!("{direction} {unit}")).with_wrappable_title());
        }
    }
    columns.push(Column::text("notes"));
    Table::new(columns)
}

/// Returns the metrics of one direction's columns: MB/s, IOPS and the report's latency.
fn metrics_of(report: &Report, direction: Direction) -> [Metric; 3] {
    [Metric::MB_PER_S, Metric::IOPS, report.metric]
        .map(|metric| Metric { direction: Some(direction), ..metric })
}

fn figures_json(series: &Series, metrics: [Metric; 3]) -> Value {
    let mut figures = json!({"step": series.last().step.name});
    for metric in metrics {
        figures[metric.name()] = json!(series.estimate(metric).map(|estimate| estimate.mean));
    }
    figures
}

/// Sorts the results of the report's steps into lines. A step joins the first line of its test that
/// has room for it, so a second read of one test starts a new line. A step that has done no I/O is
/// on no line.
fn grid_lines<'a>(report: &Report, results: &'a Results) -> Vec<GridLine<'a>> {
    let mut lines_by_test: IndexMap<TestKey, Vec<GridLine>> = IndexMap::new();
    for series in results.series() {
        let row = series.last();
        let Some(measurement) = row.measurement else { continue };
        let has_ios =
            Direction::NAMES.map(|(_, direction)| direction.pick(&measurement.tallies).ios > 0);
        if !report.steps.contains(&row.step.name) || !has_ios.contains(&true) {
            continue;
        }

        let key = TestKey {
            bay: row.id.bay,
            drive_name: row.drive.map(|drive| drive.name.as_str()),
            pattern: access_pattern(row.step),
            settings: PointKey::new(&step::settings(row.step)),
            stream: row.step.position.stream.as_deref(),
        };
        let lines = lines_by_test.entry(key).or_default();
        let has_room = |line: &GridLine| {
            line.series.iter().zip(has_ios).all(|(taken, is_needed)| !is_needed || taken.is_none())
        };
        let index = lines.iter().position(has_room).unwrap_or(lines.len());
        if index == lines.len() {
            lines.push(GridLine { row, series: Default::default() });
        }
        for (slot, is_needed) in lines[index].series.iter_mut().zip(has_ios) {
            if is_needed {
                *slot = Some(series.clone());
            }
        }
    }
    lines_by_test.into_values().flatten().collect()
}

/// Returns "sequential" or "random" for a step that has one kind of I/O, and otherwise its kind.
fn access_pattern(step: &StepOutline) -> &str {
    let kind = step.kind().filter(|kind| kind.fixed_read_share().is_some());
    match kind.and_then(StepKind::access) {
        Some(Access::Sequential) => "sequential",
        Some(Access::Random) => "random",
        _ => &step.kind_name,
    }
}

impl<'a> GridLine<'a> {
    fn all_series(&self) -> impl Iterator<Item = &Series<'a>> {
        self.series.iter().flatten()
    }

    /// Describes the test, as in "4 KiB random, QD 32". That does not give every setting, so the
    /// names that the plan gave to the steps come first.
    fn label(&self) -> String {
        let step = self.row.step;
        let mut label = step::with_block_size(access_pattern(step), &step::settings(step));
        if let Some(stream) = &step.position.stream {
            label += &format!(", stream {stream}");
        }

        let mut own_names = Vec::new();
        for step in self.all_series().map(|series| series.last().step) {
            if step.name != step.kind_name && !own_names.contains(&step.name.as_str()) {
                own_names.push(step.name.as_str());
            }
        }
        if own_names.is_empty() { label } else { format!("{}: {label}", own_names.join(", ")) }
    }
}
