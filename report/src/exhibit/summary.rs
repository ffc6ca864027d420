//! A figure for each drive, point and step: the table of a `table` or a `recovery` report.

use std::collections::BTreeMap;

use indexmap::{IndexMap, IndexSet};
use serde_json::json;
use ssdrig_model::estimate::Estimate;
use ssdrig_model::plan::{Metric, Point, Report, ReportKind};
use ssdrig_model::results::{Doubts, Results, Row, Series};

use super::{Exhibit, fields_about, recovery, spare_area};
use crate::chart::{self, Chart, Figure};
use crate::footnotes::Footnotes;
use crate::words::{self, percent};

/// One drive at one matrix point.
#[derive(Debug)]
pub(super) struct Line<'a> {
    /// Any of its rows.
    pub row: &'a Row<'a>,
    /// For each of the report's steps that has this point.
    pub series: Vec<Option<Series<'a>>>,
    /// Each one's figure, if it can be trusted.
    pub values: Vec<Option<Estimate>>,
}

pub(super) fn exhibit<'a>(
    report: &Report,
    results: &'a Results,
    footnotes: &mut Footnotes,
) -> Exhibit {
    let (lines, mut exhibit) = (lines(report, results), Exhibit::new(&["drive"]));
    // A lone step that sweeps several keys is laid out with the last of them across.
    let across = |line: &Line<'a>| match &line.row.step.point.0[..] {
        [_, .., last] if report.steps.len() == 1 => Some(last),
        _ => None,
    };
    let mut columns = IndexSet::new();
    let mut rows = IndexMap::<_, BTreeMap<_, _>>::new();
    for line in &lines {
        let point = &line.row.step.point;
        let row = rows
            .entry((
                line.row.cell.bay,
                line.label(&across(line).map_or(point.clone(), |it| point.without(&it.key))),
            ))
            .or_default();
        for (column, step) in report.steps.iter().enumerate() {
            row.insert(
                columns.insert_full(across(line).map_or(step, |it| &it.text)).0,
                line.cell(report, column, footnotes),
            );
        }
        let finding = line.unmetered(report).or_else(|| match report.kind {
            ReportKind::Recovery => recovery::finding(report, line, results),
            _ => spare_area::finding(report, line, &lines),
        });
        let (values, margins): (Vec<_>, Vec<_>) = line
            .values
            .iter()
            .map(|it| (it.map(|it| it.mean), it.and_then(Estimate::margin)))
            .unzip();
        let flush_values = Vec::from_iter(
            line.series.iter().map(|it| Some(it.as_ref()?.flush_estimate(report.metric)?.mean)),
        );
        let fields = json!({"values": values, "margins": margins, "flush_values": flush_values});
        // A finding about spare area rests on the line for the whole drive too.
        let sources = [Some(line), spare_area::whole_drive(line, &lines)];
        let series = sources.into_iter().flatten().flat_map(|it| it.series.iter().flatten());
        let doubts = Doubts::of(series.flat_map(|it| it.0.iter().copied()));
        exhibit.add_line(
            line.label(point),
            finding,
            &doubts,
            fields_about(line.row, fields),
            footnotes,
        );
    }
    exhibit.columns.extend(columns.iter().map(|name| format!(">{name}")));
    for ((_, label), mut cells) in rows {
        exhibit.rows.push(
            [label]
                .into_iter()
                .chain((0..columns.len()).map(|it| cells.remove(&it).unwrap_or_default()))
                .collect(),
        );
    }
    exhibit
}

pub(super) fn charts(report: &Report, results: &Results) -> Vec<Chart> {
    let lines = lines(report, results);
    let columns = (0..report.steps.len())
        .flat_map(|column| lines.iter().filter_map(move |line| line.series[column].as_ref()));
    let figures =
        Vec::from_iter(columns.flat_map(|series| {
            Figure::of(&words::drive(series.last().drive), series, report.metric)
        }));
    chart::of_figures(super::title(report), report.metric, &figures)
}

fn lines<'a>(report: &Report, results: &'a Results) -> Vec<Line<'a>> {
    let (mut lines, columns) = (IndexMap::new(), report.steps.len());
    for series in results.series() {
        let row = series.last();
        for column in (0..columns).filter(|it| report.steps[*it] == row.step.name) {
            let key = (row.cell.bay, row.step.point.to_string(), &row.step.place.stream);
            let line = lines.entry(key).or_insert_with(|| Line {
                row,
                series: vec![None; columns],
                values: vec![None; columns],
            });
            (line.values[column], line.series[column]) =
                (series.estimate(report.metric), Some(series.clone()));
        }
    }
    lines.into_values().collect()
}

impl<'a> Line<'a> {
    /// The drive, with the point and the stream if there are those.
    fn label(&self, point: &Point) -> String {
        words::joined([
            &words::drive(self.row.drive),
            &point.to_string(),
            self.row.step.place.stream.as_deref().unwrap_or_default(),
        ])
    }

    /// A column's figure as a share of the first column's.
    pub fn share(&self, column: usize) -> Option<f64> {
        Some(
            (*self.values.get(column)?)?.mean
                / self.values[0].filter(|first| first.mean > 0.0)?.mean,
        )
    }

    fn cell(&self, report: &Report, column: usize, footnotes: &mut Footnotes) -> String {
        let Some(series) = &self.series[column] else { return String::new() };
        let value = words::series_figure(report.metric, series);
        let share =
            self.share(column).filter(|_| report.kind == ReportKind::Recovery && column > 0);
        let mut doubts = series.doubts();
        if let Some(first) = self.series[0].as_ref().filter(|_| share.is_some()) {
            doubts = Doubts::of(first.0.iter().chain(&series.0).copied());
        }
        words::joined([
            &value,
            &share.map(|it| format!("({})", percent(it))).unwrap_or_default(),
            &footnotes.mark(&doubts),
        ])
    }

    fn unmetered(&self, report: &Report) -> Option<String> {
        let is_unmetered =
            |series: &Series| series.last().measurement.is_some_and(|it| it.microjoules.is_none());
        (matches!(report.metric, Metric::Watts | Metric::JoulesPerGb)
            && self.series.iter().flatten().any(is_unmetered))
        .then(|| {
            "Its power was not measured. For a real drive, name a meter: --set defaults.meter=NAME."
                .to_owned()
        })
    }
}
