//! A run's rows, its per-second samples or its latency histograms as CSV. A *row* is one drive's
//! result in one step. Each figure is taken from the JSON, and its column is named after its path
//! there.
//!
//! Programs find the columns by their positions, so a new column goes at the end.

use std::io;

use serde_json::{Value, json};
use ssdrig_model::results::{Results, Row, StreamTotal};

use super::SampleStream;
use super::json::{Bucket, buckets, row_json, sample_json};
use crate::format::{CsvWriter, JsonPath};
use crate::report_table::{batch, power_loss};

/// The first columns of every kind of CSV, which say which row a line is about.
const IDENTITY_COLUMNS: [&str; 15] = [
    "run",
    "plan",
    "host",
    "drive",
    "simulated",
    "step",
    "point",
    "repeat",
    "round",
    "stream",
    "attempt",
    "superseded",
    "status",
    "validity",
    "notes",
];

const DIRECTIONS: [&str; 3] = ["read", "write", "flush"];
const TRANSFER_KEYS: [&str; 4] = ["ios", "bytes", "iops", "mb_per_s"];
const FLUSH_KEYS: [&str; 2] = ["ios", "iops"];

/// Writes a line for each row of the results.
pub(super) fn write_rows(results: &Results, csv: &mut CsvWriter) -> io::Result<()> {
    let figure_paths = row_figure_paths();
    let later_paths = later_row_figure_paths();
    let mut names = column_names(&figure_paths);
    names.extend(later_paths.iter().map(JsonPath::column_name));
    csv.write_line(names)?;

    let batch_report = batch::reports_of(results.run).next();
    let verdicts = batch_report.map(|report| batch::judge_drives(report, results));
    let mut power_loss_verdicts = Vec::new();
    for loss in power_loss::of_each_bay(results) {
        power_loss_verdicts.push(loss.verdict(results.run).0.verdict());
    }
    for streams in Row::by_step(&results.rows) {
        let total_mb_per_s = StreamTotal::from_rows(streams).and_then(|total| total.mb_per_s());
        for row in streams {
            // An invalid row gets no figures, because a spreadsheet would ignore the `validity`
            // column and plot them. But it keeps what it found, which may be why it is invalid.
            let mut figures = row_json(row);
            if row.usable_measurement().is_none() {
                figures = json!({"verify": figures["verify"], "power_cut": figures["power_cut"]});
            }
            figures["power_loss_verdict"] = json!(power_loss_verdicts.get(row.id.bay as usize));
            figures["streams_total_mb_per_s"] = json!(total_mb_per_s);
            figures["imported"] = json!(results.run.is_imported());
            if let Some(verdicts) = &verdicts {
                let judged = &verdicts[row.id.bay as usize];
                figures["batch_verdict"] = json!(judged.verdict.badge().text);
                figures["batch_reasons"] = json!(judged.reasons.join("; "));
            }

            let mut cells = identity_cells(results, row);
            cells.extend(figure_paths.iter().map(|path| path.value_in(&figures)));
            cells.push(inherited_notes_cell(row));
            cells.extend(later_paths.iter().map(|path| path.value_in(&figures)));
            csv.write_line(cells)?;
        }
    }
    Ok(())
}

fn row_figure_paths() -> Vec<JsonPath> {
    let latency_keys = ["mean", "p50", "p99", "p99_9", "max"];
    let mut paths = direction_paths("read", &TRANSFER_KEYS, &latency_keys);
    paths.extend(direction_paths("write", &TRANSFER_KEYS, &latency_keys));
    for key in ["seconds", "busy_seconds", "mean_queue_depth", "write_amplification", "watts"] {
        paths.push(JsonPath::new(&[key]));
    }
    paths.push(JsonPath::new(&["score", "value"]));
    paths.extend(direction_paths("flush", &FLUSH_KEYS, &latency_keys));
    paths.push(JsonPath::new(&["unsent_ios"]));
    paths.push(JsonPath::new(&["streams_total_mb_per_s"]));
    paths
}

/// Returns the paths of the figures whose columns come after `inherited_notes`.
fn later_row_figure_paths() -> Vec<JsonPath> {
    let mut paths = Vec::new();
    for direction in DIRECTIONS {
        paths.extend(direction_paths(direction, &[], &["p90", "p99_99", "p99_999"]));
    }
    let latency_keys = ["mean", "p50", "p90", "p99", "p99_9", "p99_99", "p99_999", "max"];
    paths.extend(latency_keys.map(|key| JsonPath::new(&["latency_us", key])));
    paths.extend(direction_paths("trim", &TRANSFER_KEYS, &latency_keys));
    paths.push(JsonPath::new(&["imported"]));
    paths.extend(direction_paths("mixed", &TRANSFER_KEYS, &[]));
    paths.extend(["batch_verdict", "batch_reasons"].map(|key| JsonPath::new(&[key])));
    for key in [
        "checked_bytes",
        "intact_bytes",
        "unflushed_bytes",
        "unordered_bytes",
        "corrupt_bytes",
        "stale_bytes",
        "misplaced_bytes",
    ] {
        paths.push(JsonPath::new(&["verify", key]));
    }
    for key in ["lost_flushed_bytes", "torn_bytes", "corrupt_bytes", "old_data_bytes"] {
        paths.push(JsonPath::new(&["verify", "power_loss", key]));
    }
    for key in ["happened", "came_back", "back_after_seconds"] {
        paths.push(JsonPath::new(&["power_cut", key]));
    }
    paths.push(JsonPath::new(&["power_loss_verdict"]));
    paths
}

/// Writes a line for each bucket of each row's latency histograms. As in [`write_rows`], an invalid
/// row has no figures, and so it has no lines.
pub(super) fn write_histograms(results: &Results, csv: &mut CsvWriter) -> io::Result<()> {
    let mut names = column_names(&[]);
    names.extend(["direction", "latency_us", "count", "imported"].map(str::to_owned));
    csv.write_line(names)?;

    let is_imported = results.run.is_imported();
    for row in results.rows.iter().filter(|row| row.usable_measurement().is_some()) {
        let mut identity = identity_cells(results, row);
        identity.push(inherited_notes_cell(row));
        for Bucket { direction, latency_us, count } in buckets(row) {
            let cells = [json!(direction), json!(latency_us), json!(count), json!(is_imported)];
            csv.write_line(identity.iter().cloned().chain(cells))?;
        }
    }
    Ok(())
}

/// Writes a line for each sample.
pub(super) fn write_samples(
    results: &Results,
    mut samples: SampleStream,
    csv: &mut CsvWriter,
) -> io::Result<()> {
    let figure_paths = sample_figure_paths();
    let mut later_paths = Vec::new();
    for direction in DIRECTIONS {
        later_paths.extend(direction_paths(direction, &[], &["p50", "p99", "p99_9"]));
    }
    let trim_latency_keys = ["mean", "p50", "p99", "p99_9", "max"];
    later_paths.extend(direction_paths("trim", &TRANSFER_KEYS, &trim_latency_keys));
    let mut names = column_names(&figure_paths);
    names.extend(later_paths.iter().map(JsonPath::column_name));
    csv.write_line(names)?;

    for row in &results.rows {
        let identity = identity_cells(results, row);
        let inherited_notes = inherited_notes_cell(row);
        while let Some(sample) = samples.next_in_row(row)? {
            let mut figures = sample_json(&sample);
            // A second in which nothing completed was measured too, so it gets zeros, not blanks.
            for direction in DIRECTIONS.into_iter().chain(["trim"]) {
                if figures[direction].is_null() {
                    figures[direction] = json!({"ios": 0, "bytes": 0, "iops": 0, "mb_per_s": 0});
                }
            }

            let mut cells = identity.clone();
            cells.extend(figure_paths.iter().map(|path| path.value_in(&figures)));
            cells.push(inherited_notes.clone());
            cells.extend(later_paths.iter().map(|path| path.value_in(&figures)));
            csv.write_line(cells)?;
        }
    }
    Ok(())
}

fn sample_figure_paths() -> Vec<JsonPath> {
    let latency_keys = ["mean", "max"];
    let mut paths = vec![JsonPath::new(&["end_seconds"]), JsonPath::new(&["seconds"])];
    paths.extend(direction_paths("read", &TRANSFER_KEYS, &latency_keys));
    paths.extend(direction_paths("write", &TRANSFER_KEYS, &latency_keys));
    paths.extend(direction_paths("flush", &FLUSH_KEYS, &latency_keys));
    paths
}

/// Returns the paths of one direction's counts and rates, and then those of its latencies.
fn direction_paths(
    direction: &'static str,
    rate_keys: &[&'static str],
    latency_keys: &[&'static str],
) -> Vec<JsonPath> {
    let mut paths = Vec::new();
    for key in rate_keys {
        paths.push(JsonPath::new(&[direction, key]));
    }
    for key in latency_keys {
        paths.push(JsonPath::new(&[direction, "latency_us", key]));
    }
    paths
}

/// Returns the names of the identity columns, of these figures, and of the column of inherited
/// notes. Inherited notes are the warnings that a row takes over from other steps, such as those
/// that prepared the drive.
fn column_names(figure_paths: &[JsonPath]) -> Vec<String> {
    let mut names = Vec::from(IDENTITY_COLUMNS.map(str::to_owned));
    names.extend(figure_paths.iter().map(JsonPath::column_name));
    names.push("inherited_notes".to_owned());
    names
}

/// Returns the cells for the [`IDENTITY_COLUMNS`].
fn identity_cells(results: &Results, row: &Row) -> Vec<Value> {
    let header = &results.run.header;
    let note_codes: Vec<&str> = row.notes.iter().map(|note| note.code.as_str()).collect();

    let mut fields = row_json(row);
    fields["run"] = json!(header.id.0);
    fields["plan"] = json!(header.outline.name);
    fields["point"] = json!(row.step.point.to_string());
    fields["notes"] = json!(note_codes.join(" "));
    IDENTITY_COLUMNS.iter().map(|column| fields[column].take()).collect()
}

fn inherited_notes_cell(row: &Row) -> Value {
    let codes: Vec<&str> = row.inherited_doubts().map(|doubt| doubt.code.as_str()).collect();
    json!(codes.join(" "))
}
