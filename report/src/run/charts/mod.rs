//! The charts of a run: those that its plan's `[[report]]` tables ask for, and the standard charts
//! of each drive.
//!
//! A *bay* is one drive or striped volume of the run, and a *row* is one bay's result in one step.
//! A *series* is one bay's rows for one step, over all rounds and repeats.

mod across_capacity;
mod over_time;
mod percentiles;
mod rollups;
mod sensors;
mod step_times;

use ssdrig_model::drive::Drive;
use ssdrig_model::results::{Results, Row};

pub(super) use self::rollups::rate_sparkline;
use crate::chart::{Chart, caption_all, left_out_sentence};
use crate::{display, report_table};

/// Returns all the charts of a run, in the order in which its page shows them.
pub(super) fn all(results: &Results) -> Vec<Chart> {
    let mut charts = Vec::new();
    for report in &results.run.header.outline.reports {
        charts.extend(report_table::charts(report, results));
    }

    let current_rows: Vec<&Row> = results.rows.iter().filter(|row| row.is_current).collect();
    charts = say_what_is_left_out(charts, &current_rows, results);
    charts.extend(drive_charts(results, &current_rows));
    charts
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

/// Returns the charts that need no `[[report]]`. `rows` must leave out the rows that a later
/// attempt has superseded.
fn drive_charts(results: &Results, rows: &[&Row]) -> Vec<Chart> {
    let rows_by_bay: Vec<&[&Row]> = rows.chunk_by(|a, b| a.id.bay == b.id.bay).collect();
    let course: Vec<&Row> = results.rows.iter().filter(|row| is_in_course(row, results)).collect();
    let course_by_bay: Vec<&[&Row]> = course.chunk_by(|a, b| a.id.bay == b.id.bay).collect();
    let mut series = results.series();
    series.sort_by_key(|series| series.last().id.bay);

    let rates = course_by_bay.iter().flat_map(|rows| over_time::rate_charts(rows)).collect();
    let latencies =
        course_by_bay.iter().filter_map(|rows| over_time::latency_chart(rows)).collect();
    let mut of_steps =
        Vec::from_iter(rows_by_bay.iter().filter_map(|rows| across_capacity::chart(rows)));
    for bay_series in series.chunk_by(|a, b| a.last().id.bay == b.last().id.bay) {
        of_steps.extend(percentiles::charts(bay_series, rows_by_bay.len()));
    }
    let mut of_sensors = Vec::from_iter(sensors::temperature_charts(results.run));
    of_sensors
        .extend(rows_by_bay.iter().filter_map(|rows| sensors::power_chart(results.run, rows)));

    let mut charts = say_what_is_left_out(rates, &course, results);
    charts.extend(say_what_is_left_out(of_steps, rows, results));
    charts.extend(say_what_is_left_out(latencies, &course, results));
    charts.extend(say_what_is_left_out(of_sensors, rows, results));

    if !results.run.damage.is_empty() {
        let warning = "Some of this run's stored data is damaged, so its charts may have gaps.";
        caption_all(&mut charts, Some(warning.to_owned()));
    }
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
        format!("{subject}, on {}", display::drive_address(drives.pop()))
    }
}
