//! A replay's rates over the time in which the drive was busy, so with the trace's idle time left out.

use std::time::Duration;

use serde_json::{Value, json};
use ssdrig_model::measurement::{Measurement, Tally};
use ssdrig_model::results::{Doubts, Row};
use ssdrig_model::units::rough_duration;

use crate::chart::left_out;
use crate::document::Section;
use crate::footnotes::Footnotes;
use crate::words::{self, count, figure};

/// Reads, writes and both, each with its busy time. `None` if it is not a replay.
fn directions(measurement: &Measurement) -> Option<[(&'static str, Tally, Duration); 3]> {
    let (reading, writing) = measurement.busy_reading_and_writing?;
    let tallies = measurement.tallies;
    Some([
        ("read", tallies.read, reading),
        ("write", tallies.write, writing),
        ("both", tallies.transfers(), measurement.busy?),
    ])
}

pub(crate) fn json(measurement: &Measurement) -> Option<Value> {
    let direction = |(name, tally, busy): (_, Tally, Duration)| {
        let figures = || {
            json!({
                "busy_seconds": busy.as_secs_f64(),
                "mb_per_s": tally.mb_per_s(busy),
                "iops": tally.iops(busy),
            })
        };
        (name, (tally.ios > 0).then(figures))
    };
    Some(directions(measurement)?.map(direction).into_iter().collect())
}

/// Of those of `rows` that are replays, and can be trusted.
pub(super) fn section(rows: &[Row], footnotes: &mut Footnotes) -> Section {
    let mut lines = Vec::new();
    let mut replays =
        Vec::from_iter(rows.iter().filter(|row| row.measurement.and_then(directions).is_some()));
    let all = replays.len();
    replays.retain(|row| row.stands && row.is_latest && row.trusted().is_some());
    for (row, measurement) in replays.iter().filter_map(|row| Some((*row, row.trusted()?))) {
        let lag = measurement
            .mean_lag()
            .zip(measurement.lag)
            .map(|(mean, lag)| [mean, Duration::from_nanos(lag.max_ns)].map(rough_duration));
        let [mean_lag, most_lag] = lag.unwrap_or_default();
        let notes = footnotes.mark(&Doubts::of([row]));
        let mut ends =
            Some(([words::drive(row.drive), row.step.label()], [mean_lag, most_lag, notes]));
        for (name, tally, busy) in
            directions(measurement).into_iter().flatten().filter(|(_, tally, _)| tally.ios > 0)
        {
            let (before, after) = ends.take().unwrap_or_default();
            let rates = [tally.mb_per_s(busy).map(figure), tally.iops(busy).map(count)]
                .map(Option::unwrap_or_default);
            lines.push(
                before
                    .into_iter()
                    .chain([name.to_owned(), rough_duration(busy)])
                    .chain(rates)
                    .chain(after)
                    .collect(),
            );
        }
    }
    let columns =
        ["drive", "step", "I/O", ">busy", ">MB/s", ">IOPS", ">mean lag", ">most lag", "notes"];
    let the_rest = "The JSON has the earlier rounds and attempts, and those that are invalid.";
    let remarks = Vec::from_iter(left_out(replays.len(), all, "replays", the_rest));
    Section { remarks, ..Section::new("Replays, with idle time left out", &columns, lines) }
}
