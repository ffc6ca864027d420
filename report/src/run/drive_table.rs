//! The tables of one drive's results, which have a line for each direction of I/O in each step. The
//! first has the rates, and the second has every latency percentile.
//!
//! A *line* is a line of these tables. A *row* is a [`Row`]: the drive's result in one step, or in
//! one of a step's streams (its concurrent workloads). A row's *notes* are the warnings on its
//! figures.

use std::collections::BTreeSet;
use std::mem;
use std::time::Duration;

use ssdrig_model::drive::Drive;
use ssdrig_model::event::StepStatus;
use ssdrig_model::histogram::Histogram;
use ssdrig_model::measurement::{Latencies, Measurement, Tally};
use ssdrig_model::note::Validity;
use ssdrig_model::percentile::Percentile;
use ssdrig_model::results::{Row, StreamTotal};
use ssdrig_model::text::counted;
use ssdrig_model::units::{rough_duration, rough_size};

use super::imported;
use crate::chart::left_out_sentence;
use crate::display::{self, NOT_AVAILABLE};
use crate::document::Section;
use crate::footnotes::Footnotes;
use crate::rollups::rate_sparkline;
use crate::table::{Column, Table};

/// The cells that are about a whole step. Only the step's first line has them.
#[derive(Default)]
struct StepCells {
    label: String,
    time: String,
    watts: String,
    sparkline: String,
    result: String,
    status: String,
    notes: String,
}

/// The cells that are about one direction of a step's I/O. A figure that was not measured is
/// `None`.
#[derive(Default)]
struct DirectionCells {
    direction: &'static str,
    mb_per_s: Option<String>,
    iops: Option<String>,
    mean_latency: Option<String>,
    /// The latency at each of [`Percentile::ALL`].
    percentiles: [Option<String>; 6],
    max_latency: Option<String>,
    write_amplification: Option<String>,
    /// Whether there were too few I/Os for some percentile.
    has_too_few_ios: bool,
}

/// The two tables of one drive, while their lines are added.
struct DriveTables {
    rates: Table,
    latencies: Table,
    /// Whether any line had too few I/Os for some percentile.
    has_too_few_ios: bool,
}

/// Returns the tables for `rows`, which are all of one drive's rows.
pub(super) fn sections<'a>(rows: &'a [Row<'a>], footnotes: &mut Footnotes) -> [Section; 2] {
    let mut tables = DriveTables {
        rates: empty_rate_table(),
        latencies: empty_latency_table(),
        has_too_few_ios: false,
    };
    // Only the latest round has lines. The `rounds` step comes after its rounds, and its line also
    // shows the notes of the earlier, hidden rounds.
    let mut hidden_rounds = Vec::new();
    let mut has_stream_total = false;
    let mut has_uneven_warmups = false;

    let mut steps: Vec<&[Row]> = Row::by_step(rows).collect();
    if is_imported(&rows[0]) {
        imported::sort_sweeps(&mut steps);
    }
    for streams in steps {
        if !streams[0].is_latest_round {
            hidden_rounds.extend(streams);
            continue;
        }
        for row in streams {
            let mut noted_rows = Vec::new();
            if row.step.rounds.is_some() {
                noted_rows.append(&mut hidden_rounds);
            }
            noted_rows.push(row);
            add_row_lines(&mut tables, row, footnotes.mark_rows(noted_rows));
        }
        if let Some(total) = StreamTotal::from_rows(streams) {
            add_stream_total_lines(&mut tables, &total, footnotes);
            has_stream_total = true;
        }
        has_uneven_warmups |= StreamTotal::has_uneven_warmups(streams);
    }

    let mut remarks = setup_and_round_remarks(rows);
    remarks.extend(unknown_amplification_remark(rows));
    if has_stream_total {
        let remark = "A total covers the whole step, even if one of its streams ended early.";
        remarks.push(remark.to_owned());
    }
    if has_uneven_warmups {
        let remark = "Streams whose warm-ups differ have no total, and their rates cannot be \
                      added. Give them the same warm-up to get a total.";
        remarks.push(remark.to_owned());
    }
    let rates = Section { remarks, is_detail: true, ..Section::new(title(rows), tables.rates) };

    let drive = rows[0].drive;
    let title = format!("Latency on {}", display::drive_label(drive));
    let mut latencies = Section { is_detail: true, ..Section::new(title, tables.latencies) };
    if tables.has_too_few_ios && !is_imported(&rows[0]) {
        let remark = "p90 needs 10 I/Os, p99.99 needs 10,000 and p99.999 needs 100,000.";
        latencies.remarks.push(remark.to_owned());
    }
    if drive.is_some_and(|drive| drive.is_simulated()) {
        latencies.remarks.push(display::SIMULATED_TAIL_WARNING.to_owned());
    }
    latencies.remarks.extend(imported::latency_remark(rows));
    [rates, latencies]
}

fn is_imported(row: &Row) -> bool {
    row.drive.is_some_and(Drive::is_imported)
}

/// Returns the drive's label, model and size, and for a real drive the engines that sent its I/O.
fn title(rows: &[Row]) -> String {
    let label = display::drive_label(rows[0].drive);
    let Some(drive) = rows[0].drive else {
        return label;
    };

    let mut title = label;
    if !drive.is_imported() {
        title += &format!(": {}, {}", drive.model, rough_size(drive.capacity_bytes));
    }
    let engines: BTreeSet<&str> =
        rows.iter().filter_map(|row| row.measurement?.engine.as_deref()).collect();
    if !engines.is_empty() && !drive.is_simulated() {
        title += &format!(", through {}", Vec::from_iter(engines).join(" and "));
    }
    title
}

fn setup_and_round_remarks(rows: &[Row]) -> Vec<String> {
    let mut remarks = Vec::new();
    if let Some(drive) = rows[0].drive
        && let Some(setup) = &drive.setup
    {
        remarks.push(format!("Host's set-up: {}.", display::setup(setup)));
    }

    let shown = rows.iter().filter(|row| row.is_latest_round).count();
    let explanation = "Only the latest round is shown, and the line of the `rounds` step has the \
                       notes of the others. The CSV and the JSON have every round.";
    if let Some(sentence) = left_out_sentence(shown, rows.len(), "rows", explanation) {
        remarks.push(sentence);
    }
    remarks
}

/// Says why the first of the steps that lack a write amplification does, on a drive that counts its
/// writes to flash.
fn unknown_amplification_remark(rows: &[Row]) -> Option<String> {
    let mut unknown = rows.iter().filter_map(|row| {
        Some((row.step.label(), row.measurement?.flash_bytes_unknown_because.as_ref()?))
    });
    let (step, reason) = unknown.next()?;
    let mut remark = format!("`{step}` has no write amplification, because {reason}.");
    match unknown.count() {
        0 => {}
        others => remark += &format!(" The JSON has the reasons for {others} more."),
    }
    Some(remark)
}

fn empty_rate_table() -> Table {
    Table::new([
        Column::text("step"),
        Column::figures("time"),
        Column::text("I/O"),
        Column::figures("MB/s"),
        Column::figures("IOPS").with_drop_rank(4),
        Column::figures("mean").with_drop_rank(1),
        Column::figures("p99").with_drop_rank(3),
        Column::figures("write amp"),
        Column::figures("watts"),
        Column::sparklines("rate over time").with_drop_rank(2).with_wrappable_title(),
        Column::text("result"),
        Column::text("status"),
        Column::text("notes"),
    ])
}

fn empty_latency_table() -> Table {
    let mut columns = vec![Column::text("step"), Column::text("I/O")];
    // A narrow terminal loses p90 first, and then p99, which the other table has too.
    for (percentile, drop_rank) in Percentile::ALL.into_iter().zip([3, 1, 2, 6, 5, 4]) {
        columns.push(Column::figures(percentile.to_string()).with_drop_rank(drop_rank));
    }
    columns.extend([Column::figures("max"), Column::text("notes")]);
    Table::new(columns)
}

/// Adds a line for each of `directions`. The first line also has the cells of the `step`.
fn add_lines(tables: &mut DriveTables, mut step: StepCells, directions: Vec<DirectionCells>) {
    for cells in directions {
        let step = mem::take(&mut step);
        if !cells.direction.is_empty() {
            let latencies = cells.percentiles.iter().chain([&cells.max_latency]);
            let mut line = vec![step.label.as_str(), cells.direction];
            line.extend(latencies.map(|cell| cell.as_deref().unwrap_or(NOT_AVAILABLE)));
            line.push(&step.notes);
            tables.latencies.add_row(line);
            tables.has_too_few_ios |= cells.has_too_few_ios;
        }
        tables.rates.add_row([
            step.label,
            step.time,
            cells.direction.to_owned(),
            cells.mb_per_s.unwrap_or_default(),
            cells.iops.unwrap_or_default(),
            cells.mean_latency.unwrap_or_default(),
            cells.percentiles[Percentile::P99 as usize].clone().unwrap_or_default(),
            cells.write_amplification.unwrap_or_default(),
            step.watts,
            step.sparkline,
            step.result,
            step.status,
            step.notes,
        ]);
    }
}

/// Adds a line for each direction of a row's I/O. A step that neither read nor wrote gets one line,
/// without rates.
fn add_row_lines(tables: &mut DriveTables, row: &Row, notes: String) {
    let mut step = StepCells {
        label: if is_imported(row) { imported::label(row.step) } else { row.step.label() },
        sparkline: rate_sparkline(row),
        notes,
        ..Default::default()
    };
    step.label += &display::attempt_suffix(row);
    if row.status != StepStatus::Done {
        step.status = row.status.name().to_owned();
    }
    // A simulated drive's watts are only the simulator's estimate, so they are shown only in a
    // report that asks for them.
    if row.drive.is_some_and(|drive| !drive.is_simulated())
        && let Some(watts) = row.usable_measurement().and_then(Measurement::watts)
    {
        step.watts = display::figure(watts);
    }

    let mut directions = Vec::new();
    if let Some(measurement) = row.measurement {
        step.time = rough_duration(measurement.elapsed);
        step.result = describe_result(measurement);
        directions = measured_directions(row, measurement);
    }
    if directions.is_empty() {
        directions.push(DirectionCells::default());
    }
    add_lines(tables, step, directions);
}

/// Returns the cells of each direction in which a step did I/O. A `trim` or `flush` step only
/// prepares the drive, and has none.
fn measured_directions(row: &Row, measurement: &Measurement) -> Vec<DirectionCells> {
    let Measurement { tallies, histograms, elapsed, .. } = measurement;
    if measurement.headline().timed_ios() == 0 && !row.step.is_trim_workload() {
        return Vec::new();
    }

    let fio = measurement.fio.as_deref();
    let stated = fio.map(|job| job.figures).unwrap_or_default();
    let mut kinds = vec![
        ("read", &tallies.read, &histograms.read, stated.read, None),
        (
            "write",
            &tallies.write,
            &histograms.write,
            stated.write,
            measurement.write_amplification(),
        ),
        ("trim", &tallies.trim, &histograms.trim, stated.trim, None),
        ("flush", &tallies.flush, &histograms.flush, stated.flush, None),
    ];
    if let Some((mixed, figures)) = fio.and_then(|job| job.mixed.as_ref()) {
        kinds.push(("mixed", &mixed.tally, &mixed.histogram, Some(*figures), None));
    }

    let mut directions = Vec::new();
    for (direction, tally, histogram, fio_figures, amplification) in kinds {
        if tally.timed_ios() > 0 {
            let mut cells = DirectionCells::new(direction, tally, histogram, *elapsed);
            if let Some(figures) = fio_figures {
                cells.mb_per_s = figures.mb_per_s().map(display::figure);
                cells.iops = figures.iops().map(display::count);
            }
            cells.write_amplification = amplification.map(|factor| format!("{factor:.2}"));
            cells.mark_untrusted_figures(row);
            directions.push(cells);
        }
    }
    directions
}

/// Adds a line for each direction in which a step's streams, taken together, did I/O.
fn add_stream_total_lines(
    tables: &mut DriveTables,
    total: &StreamTotal,
    footnotes: &mut Footnotes,
) {
    let step = total.rows[0].step;
    let point = if is_imported(&total.rows[0]) { String::new() } else { step.point.to_string() };
    let name = display::join_non_empty([&step.name, &point, "total"]);
    let step_cells = StepCells {
        label: format!("{name}{}", step.position),
        time: rough_duration(total.elapsed),
        notes: footnotes.mark(&total.doubts()),
        ..StepCells::default()
    };

    let mut both = Latencies::default();
    if total.read.tally.timed_ios() > 0 && total.write.tally.timed_ios() > 0 {
        both = total.read.clone();
        both.add(&total.write.tally, &total.write.histogram);
    }
    let mut directions = Vec::new();
    for (direction, Latencies { tally, histogram }) in [
        ("read", &total.read),
        ("write", &total.write),
        ("both", &both),
        ("trim", &total.trim),
        ("flush", &total.flush),
    ] {
        if tally.timed_ios() > 0 {
            directions.push(DirectionCells::new(direction, tally, histogram, total.elapsed));
        }
    }
    add_lines(tables, step_cells, directions);
}

/// Describes what a step produced besides its rates: the score that a hook (an external program)
/// printed, the method of a purge, the outcome of a self-test or of verifying, or the number of
/// rounds. The text is empty for any other step.
fn describe_result(measurement: &Measurement) -> String {
    if let Some(score) = &measurement.score {
        return format!("{} {}", score.printed, score.unit);
    }
    if let Some(method) = measurement.erased_by {
        return format!("erased by {}", method.name());
    }
    if let Some(self_test) = &measurement.self_test {
        return format!("{} test {}", self_test.length.name(), self_test.outcome.name());
    }
    if let Some(verification) = &measurement.verification {
        return match verification.flawed_bytes() {
            0 => format!("{} intact", rough_size(verification.intact_bytes)),
            flawed_bytes => format!("{} wrong", rough_size(flawed_bytes)),
        };
    }
    if let Some(rounds) = measurement.rounds {
        return match rounds.steady {
            Some(true) => format!("steady at round {}", rounds.count),
            Some(false) => "not steady".to_owned(),
            None => counted(rounds.count as usize, "round"),
        };
    }
    String::new()
}

impl DirectionCells {
    fn new(
        direction: &'static str,
        tally: &Tally,
        histogram: &Histogram,
        elapsed: Duration,
    ) -> Self {
        let format_latency = |ns: u64| rough_duration(Duration::from_nanos(ns));
        // Commands that carry no data, such as flushes, have no MB/s to show.
        let carries_no_data = tally.bytes == 0 && tally.ios > 0;
        let mb_per_s = if carries_no_data { None } else { tally.mb_per_s(elapsed) };
        Self {
            direction,
            mb_per_s: mb_per_s.map(display::figure),
            iops: tally.iops(elapsed).map(display::count),
            mean_latency: tally.mean_latency_ns().map(|ns| format_latency(ns as u64)),
            percentiles: Percentile::all_latencies_ns(tally, histogram)
                .map(|ns| ns.map(format_latency)),
            max_latency: tally.max_latency_ns().map(format_latency),
            has_too_few_ios: histogram.has_buckets()
                && tally.timed_ios() < Percentile::P99_999.min_ios(),
            write_amplification: None,
        }
    }

    /// Puts the figures in brackets if the step did not finish. If the step finished but its
    /// figures are invalid, replaces them with "n/a".
    fn mark_untrusted_figures(&mut self, row: &Row) {
        let figures = [
            &mut self.mb_per_s,
            &mut self.iops,
            &mut self.mean_latency,
            &mut self.max_latency,
            &mut self.write_amplification,
        ];
        for figure in figures.into_iter().chain(&mut self.percentiles).flatten() {
            if row.status != StepStatus::Done {
                *figure = format!("({figure})");
            } else if row.validity() == Validity::Invalid {
                *figure = NOT_AVAILABLE.to_owned();
            }
        }
    }
}
