//! A plan's `[[report]]`, worked out: a figure for each drive, point and step, and what they show.

use std::collections::BTreeMap;

use ssdrig_model::drive::Drive;
use ssdrig_model::measurement::Measurement;
use ssdrig_model::plan::{Metric, Point, Report, ReportKind};
use ssdrig_model::results::{Results, Row};

use crate::{recovery, words};

#[derive(Debug)]
pub(crate) struct Section<'a> {
    pub report: &'a Report,
    pub lines: Vec<Line<'a>>,
}

/// One drive at one matrix point.
#[derive(Debug)]
pub(crate) struct Line<'a> {
    pub drive: Option<&'a Drive>,
    pub point: &'a Point,
    /// For each of the report's steps, its last attempt, if the step has this point.
    pub rows: Vec<Option<&'a Row<'a>>>,
    /// Each row's figure, if it can be trusted.
    pub values: Vec<Option<f64>>,
    pub finding: Option<String>,
}

impl<'a> Section<'a> {
    pub fn new(report: &'a Report, results: &'a Results<'a>) -> Self {
        let mut lines: Vec<Line> = Vec::new();
        let mut places = BTreeMap::new();
        for row in &results.rows {
            for column in (0..report.steps.len()).filter(|it| report.steps[*it] == row.step.name) {
                let place = *places
                    .entry((row.cell.bay, row.step.point.to_string()))
                    .or_insert_with(|| {
                        let (rows, values) =
                            (vec![None; report.steps.len()], vec![None; report.steps.len()]);
                        lines.push(Line {
                            drive: row.drive,
                            point: &row.step.point,
                            rows,
                            values,
                            finding: None,
                        });
                        lines.len() - 1
                    });
                lines[place].rows[column] = Some(row);
                lines[place].values[column] =
                    row.trusted().and_then(|it| measure(report.metric, it));
            }
        }
        if report.kind == ReportKind::Recovery {
            lines
                .iter_mut()
                .for_each(|line| line.finding = recovery::finding(report, line, results));
        }
        if matches!(report.metric, Metric::Watts | Metric::JoulesPerGb) {
            let is_unmetered =
                |row: &&Row| row.measurement.is_some_and(|it| it.microjoules.is_none());
            for line in lines.iter_mut().filter(|line| line.rows.iter().flatten().any(is_unmetered))
            {
                line.finding = Some("Its power was not measured. For a real drive, name a meter: --set defaults.meter=NAME.".to_owned());
            }
        }
        Self { report, lines }
    }
}

pub(crate) fn title(report: &Report) -> &str {
    report.title.as_deref().unwrap_or(match report.kind {
        ReportKind::Table => "Summary",
        ReportKind::Recovery => "Recovery",
        ReportKind::Scaling => "Scaling",
    })
}

impl Line<'_> {
    /// The drive, with the point if there is one.
    pub fn label(&self) -> String {
        format!("{} {}", words::drive(self.drive), self.point).trim_end().to_owned()
    }

    /// A column's figure as a share of the first column's.
    pub fn share(&self, column: usize) -> Option<f64> {
        Some((*self.values.get(column)?)? / self.values[0].filter(|first| *first > 0.0)?)
    }
}

pub(crate) fn measure(metric: Metric, measurement: &Measurement) -> Option<f64> {
    let both = measurement.tallies.transfers();
    match metric {
        Metric::Watts => measurement.watts(),
        Metric::Score => measurement.score.as_ref()?.value(),
        _ if both.ios == 0 => None,
        Metric::JoulesPerGb => Some(measurement.microjoules? as f64 * 1e3 / both.bytes as f64),
        Metric::MbPerS => both.mb_per_s(measurement.elapsed),
        Metric::Iops => both.iops(measurement.elapsed),
        Metric::MeanLatency => both.mean_latency_ns().map(|ns| ns / 1e3),
        Metric::P99Latency => measurement.transfer_quantile_ns(0.99).map(|ns| ns as f64 / 1e3),
    }
}

pub(crate) fn unit(metric: Metric) -> &'static str {
    match metric {
        Metric::MbPerS => "MB/s",
        Metric::Iops => "IOPS",
        Metric::Watts => "watts",
        Metric::Score => "score",
        Metric::JoulesPerGb => "joules per GB",
        Metric::MeanLatency => "mean latency, µs",
        Metric::P99Latency => "99th percentile latency, µs",
    }
}
