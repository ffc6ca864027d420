//! The rates of a trace replay over the time in which the drive was busy. They leave out the idle
//! time that the trace itself contains. A replay's *lag* is how long after its time in the trace
//! an I/O was sent.

use std::mem;
use std::time::Duration;

use serde_json::{Value, json};
use ssdrig_model::doubt::Doubts;
use ssdrig_model::measurement::{Measurement, Tally};
use ssdrig_model::results::Row;
use ssdrig_model::units::rough_duration;

use crate::chart::left_out_sentence;
use crate::display;
use crate::document::Section;
use crate::footnotes::Footnotes;
use crate::table::{Column, Table};

/// A replay's I/Os in one direction, with the time in which any of them was outstanding.
struct BusyDirection {
    name: &'static str,
    tally: Tally,
    busy: Duration,
}

/// Returns a replay's reads, its writes, and both together. Returns `None` for any other step.
fn busy_directions(measurement: &Measurement) -> Option<[BusyDirection; 3]> {
    let (busy_reading, busy_writing) = measurement.busy_reading_and_writing?;
    let tallies = measurement.tallies;
    Some([
        BusyDirection { name: "read", tally: tallies.read, busy: busy_reading },
        BusyDirection { name: "write", tally: tallies.write, busy: busy_writing },
        BusyDirection { name: "both", tally: tallies.transfers(), busy: measurement.busy? },
    ])
}

/// Returns the value of a row's `replay` key, or `None` if the step is not a replay.
pub(super) fn to_json(measurement: &Measurement) -> Option<Value> {
    let mut value = json!({});
    for BusyDirection { name, tally, busy } in busy_directions(measurement)? {
        value[name] = if tally.ios > 0 {
            json!({
                "busy_seconds": busy.as_secs_f64(),
                "mb_per_s": tally.mb_per_s(busy),
                "iops": tally.iops(busy),
            })
        } else {
            Value::Null
        };
    }
    Some(value)
}

/// Returns the table of those `rows` that are replays. It shows only the latest round of each,
/// not counting attempts that were retried, and only if its figures can be trusted.
pub(super) fn section(rows: &[Row], footnotes: &mut Footnotes) -> Section {
    let mut table = Table::new([
        Column::text("drive"),
        Column::text("step"),
        Column::text("I/O"),
        Column::figures("busy"),
        Column::figures("MB/s"),
        Column::figures("IOPS"),
        Column::figures("mean lag"),
        Column::figures("max lag"),
        Column::text("notes"),
    ]);
    let mut replays = 0;
    let mut shown = 0;
    for row in rows {
        let Some(directions) = row.measurement.and_then(busy_directions) else { continue };
        replays += 1;
        if row.is_current
            && row.is_latest_round
            && let Some(measurement) = row.usable_measurement()
        {
            shown += 1;
            add_lines(&mut table, ReplayCells::new(row, measurement, footnotes), directions);
        }
    }

    let mut section = Section::new("Replays, with idle time left out", table);
    let explanation = "The JSON has the earlier rounds and attempts, and the invalid replays.";
    if let Some(sentence) = left_out_sentence(shown, replays, "replays", explanation) {
        section.remarks.push(sentence);
    }
    section
}

/// The cells that are about a whole replay. Only the replay's first line has them.
#[derive(Default)]
struct ReplayCells {
    drive: String,
    label: String,
    mean_lag: String,
    max_lag: String,
    notes: String,
}

impl ReplayCells {
    fn new(row: &Row, measurement: &Measurement, footnotes: &mut Footnotes) -> Self {
        let mut cells = Self {
            drive: display::drive_label(row.drive),
            label: row.step.label(),
            notes: footnotes.mark(&Doubts::from_rows([row])),
            ..Self::default()
        };
        if let Some(mean_lag) = measurement.mean_lag()
            && let Some(lag) = measurement.lag
        {
            cells.mean_lag = rough_duration(mean_lag);
            cells.max_lag = rough_duration(Duration::from_nanos(lag.max_ns));
        }
        cells
    }
}

/// Adds a line for each of `directions` that had any I/O.
fn add_lines(table: &mut Table, mut first_line_cells: ReplayCells, directions: [BusyDirection; 3]) {
    for BusyDirection { name, tally, busy } in directions {
        if tally.ios == 0 {
            continue;
        }
        // After the first line, this leaves the cells blank.
        let cells = mem::take(&mut first_line_cells);
        table.add_row([
            cells.drive,
            cells.label,
            name.to_owned(),
            rough_duration(busy),
            tally.mb_per_s(busy).map(display::figure).unwrap_or_default(),
            tally.iops(busy).map(display::count).unwrap_or_default(),
            cells.mean_lag,
            cells.max_lag,
            cells.notes,
        ]);
    }
}
