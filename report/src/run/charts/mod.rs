//! The charts of a run: those that its plan's `[[report]]` tables ask for, and the standard charts
//! of each drive.
//!
//! A *bay* is one drive or striped volume of the run, and a *row* is one bay's result in one step.
//! A *series* is one bay's rows for one step, over all rounds and repeats.

mod across_capacity;
mod over_time;
mod percentiles;
mod sensors;
mod step_times;

use ssdrig_model::drive::Drive;
use ssdrig_model::plan::ReportKind;
use ssdrig_model::results::{Results, Row};

use crate::chart::{self, Chart, Topic, caption_all, left_out_sentence};
use crate::lineup::{Lineup, Scope, Side};
use crate::{display, report_table};

/// Returns all the charts of a run, with the most telling first.
pub(super) fn all(results: &Results) -> Vec<Chart> {
    let run = results.run;
    let mut charts = Lineup::new(&Side::all_in(results), &Scope::default()).charts();
    for report in &run.header.outline.reports {
        charts.extend(report_table::charts(report, results));
    }

    let current_rows: Vec<&Row> = results.rows.iter().filter(|row| row.is_current).collect();
    charts.extend(sensors::temperature_charts(run));
    charts = say_what_is_left_out(charts, &current_rows, results);
    charts.extend(drive_charts(results, &current_rows));

    let mut doubts = Vec::from_iter(super::unfinished_sentence(run));
    if !run.damage.is_empty() {
        doubts
            .push("Some of this run's stored data is damaged, so its charts may have gaps.".into());
    }
    for chart in &mut charts {
        chart.warnings.extend(doubts.iter().cloned());
    }
    chart::sign_all(&mut charts, &[run]);
    charts
}

/// Returns the chart of the rate over time of each drive whose timeline has been read, on one
/// scale.
pub fn course_charts(results: &Results) -> Vec<Chart> {
    let course: Vec<&Row> = results.rows.iter().filter(|row| is_in_course(row, results)).collect();
    let probes = probes(results);
    let by_bay = course.chunk_by(|a, b| a.id.bay == b.id.bay);
    let mut charts =
        Vec::from_iter(by_bay.filter_map(|rows| over_time::transfer_chart(rows, &probes)));
    chart::share_axes(&mut charts);
    chart::sign_all(&mut charts, &[results.run]);
    say_what_is_left_out(charts, &course, results)
}

/// Returns the names of the steps that probe a drive for a `recovery` report.
fn probes<'a>(results: &Results<'a>) -> Vec<&'a String> {
    let reports = results.run.header.outline.reports.iter();
    reports.filter(|it| it.kind == ReportKind::Recovery).flat_map(|report| &report.steps).collect()
}

/// Adds a caption to `charts`, which were made from these `rows`, if the run has other rows.
fn say_what_is_left_out(mut charts: Vec<Chart>, rows: &[&Row], results: &Results) -> Vec<Chart> {
    let explanation = "A later attempt superseded them. The tables show every attempt.";
    caption_all(
        &mut charts,
        left_out_sentence(rows.len(), results.rows.len(), "rows", explanation),
    );
    charts
}

/// Returns whether `row` is in its drive's course through the plan. An attempt that was resumed
/// is, because the next one went on from there. One that was retried is not.
fn is_in_course(row: &Row, results: &Results) -> bool {
    let retries = &results.run.part_of(row.id.bay).retries;
    let mut later = retries.iter().skip(row.id.attempt as usize - 1);
    later.all(|retry| retry.resumes || retry.first_step > row.id.step)
}

/// Returns the charts of each drive by itself. `rows` must leave out the rows that a later attempt
/// has superseded.
fn drive_charts(results: &Results, rows: &[&Row]) -> Vec<Chart> {
    let course: Vec<&Row> = results.rows.iter().filter(|row| is_in_course(row, results)).collect();
    let probes = probes(results);
    let mut series = results.series();
    series.sort_by_key(|series| series.last().id.bay);
    let bay_count = rows.chunk_by(|a, b| a.id.bay == b.id.bay).count();

    // Each kind of chart is drawn for every bay in turn, and has one scale for all of them.
    let of_each_bay = |rows: &[&Row], charts_of: &dyn Fn(&[&Row]) -> Vec<Chart>| {
        let mut charts = Vec::new();
        for bay_rows in rows.chunk_by(|a, b| a.id.bay == b.id.bay) {
            for mut chart in charts_of(bay_rows) {
                chart.topic = Topic::Drive(display::drive_name(bay_rows[0].drive));
                charts.push(chart);
            }
        }
        chart::share_axes(&mut charts);
        say_what_is_left_out(charts, rows, results)
    };
    let unless_flat = |chart: Option<Chart>| Vec::from_iter(chart.filter(|chart| !chart.is_flat()));

    let mut charts =
        of_each_bay(&course, &|rows| Vec::from_iter(over_time::transfer_chart(rows, &probes)));
    charts.extend(of_each_bay(&course, &|rows| Vec::from_iter(over_time::trim_chart(rows))));
    charts.extend(of_each_bay(&course, &|rows| unless_flat(over_time::latency_chart(rows))));
    charts.extend(of_each_bay(rows, &|rows| unless_flat(across_capacity::chart(rows))));
    charts.extend(of_each_bay(rows, &|rows| {
        let start = series.partition_point(|series| series.last().id.bay < rows[0].id.bay);
        let end = series.partition_point(|series| series.last().id.bay <= rows[0].id.bay);
        percentiles::charts(&series[start..end], bay_count)
    }));
    charts
        .extend(of_each_bay(rows, &|rows| Vec::from_iter(sensors::power_chart(results.run, rows))));
    charts
}

/// Returns a title such as "Latency, on rig1/bay1", for a chart of one bay's `rows`.
fn title_with_drive(subject: &str, rows: &[&Row]) -> String {
    let mut drives: Vec<&Drive> = rows.iter().filter_map(|row| row.drive).collect();
    drives.dedup();
    // If a striped plan sweeps the number of drives in its volume, these rows come from several
    // volumes. The title then names only the host.
    if drives.len() > 1 {
        format!("{subject}, on the volumes of {}", drives[0].host)
    } else {
        format!("{subject}, on {}", display::drive_name(drives.pop()))
    }
}
