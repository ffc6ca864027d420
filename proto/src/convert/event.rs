//! Events and the measurements in them.

use std::time::Duration;

use ssdrig_model::event::{Cell, Ending, Entry, Event, Outcome, Status, StepResult};
use ssdrig_model::histogram::Histogram;
use ssdrig_model::measurement::{ByDirection, Limit, Measurement, Overlap, Sample, Tally};
use ssdrig_model::note::Note;

use super::{Malformed, Numbered, convert_all, ns, required, time, twins, unix_ns};
use crate::v1;
use crate::v1::entry::Event as Wire;

twins!(Status, StepStatus: Pending, Running, Done, Failed, Skipped, Interrupted, Cancelled);
twins!(Limit, Limit: Duration, Bytes);

impl From<&Entry> for v1::Entry {
    fn from(entry: &Entry) -> Self {
        let event = match &entry.event {
            Event::Placed(drives) => {
                Wire::Placed(v1::Drives { drives: drives.iter().map(Into::into).collect() })
            }
            Event::Started(at) => Wire::StartedUnixNs(unix_ns(*at)),
            Event::StepStarted(cell) => Wire::StepStarted((*cell).into()),
            Event::Sampled(cell, sample) => {
                let ByDirection { read, write, trim } = sample.tallies.map(tally_to_wire);
                let (cell, end_ns, length_ns) =
                    (Some((*cell).into()), ns(sample.end), ns(sample.length));
                let progress = sample.progress;
                Wire::Sampled(v1::Sample { cell, end_ns, length_ns, read, write, trim, progress })
            }
            Event::StepEnded(cell, result) => Wire::StepEnded(Box::new(v1::StepResult {
                cell: Some((*cell).into()),
                status: result.status.number(),
                notes: (result.notes.iter().cloned())
                    .map(|Note { code, text, invalidates }| v1::Note { code, text, invalidates })
                    .collect(),
                measurement: result.measurement.as_ref().map(Into::into),
            })),
            Event::Ended(ending) => Wire::Ended(v1::Ending {
                unix_ns: unix_ns(ending.at),
                outcome: ending.outcome.number(),
                reason: ending.reason.clone(),
            }),
        };
        Self { part: entry.part, event: Some(event) }
    }
}

impl TryFrom<v1::Entry> for Entry {
    type Error = Malformed;

    fn try_from(entry: v1::Entry) -> Result<Self, Malformed> {
        let event = match entry.event.ok_or(Malformed("event"))? {
            Wire::Placed(placed) => Event::Placed(convert_all(placed.drives)?),
            Wire::StartedUnixNs(unix_ns) => Event::Started(time(unix_ns)),
            Wire::StepStarted(cell) => Event::StepStarted(cell.into()),
            Wire::Sampled(sample) => Event::Sampled(
                required(sample.cell, "cell")?,
                Sample {
                    end: Duration::from_nanos(sample.end_ns),
                    length: Duration::from_nanos(sample.length_ns),
                    tallies: tallies(sample.read, sample.write, sample.trim),
                    progress: sample.progress,
                },
            ),
            Wire::StepEnded(result) => Event::StepEnded(
                required(result.cell, "cell")?,
                Box::new(StepResult {
                    status: Status::from_number(result.status)?,
                    notes: (result.notes.into_iter())
                        .map(|v1::Note { code, text, invalidates }| Note {
                            code,
                            text,
                            invalidates,
                        })
                        .collect(),
                    measurement: result.measurement.map(TryInto::try_into).transpose()?,
                }),
            ),
            Wire::Ended(ending) => Event::Ended(Ending {
                at: time(ending.unix_ns),
                outcome: Outcome::from_number(ending.outcome)?,
                reason: ending.reason,
            }),
        };
        Ok(Self { part: entry.part, event })
    }
}

impl From<Cell> for v1::Cell {
    fn from(Cell { bay, step, attempt }: Cell) -> Self {
        Self { bay, step, attempt }
    }
}

impl From<v1::Cell> for Cell {
    fn from(v1::Cell { bay, step, attempt }: v1::Cell) -> Self {
        Self { bay, step, attempt }
    }
}

impl From<&Measurement> for v1::Measurement {
    fn from(measurement: &Measurement) -> Self {
        let ByDirection { read, write, trim } = measurement.tallies.map(tally_to_wire);
        let histograms = measurement.histograms.map(histogram_to_wire);
        Self {
            elapsed_ns: ns(measurement.elapsed),
            busy_ns: measurement.busy.map(ns),
            gap_ns: measurement.gap.map(ns),
            longest_silence_ns: measurement.longest_silence.map(ns),
            read,
            write,
            trim,
            read_latency: histograms.read,
            write_latency: histograms.write,
            trim_latency: histograms.trim,
            flash_bytes: measurement.flash_bytes,
            microjoules: measurement.microjoules,
            overlap: measurement.overlap.map(|Overlap { length, read_bytes, write_bytes }| {
                v1::Overlap { length_ns: ns(length), read_bytes, write_bytes }
            }),
            ended_by: measurement.ended_by.map(Limit::number),
            engine: measurement.engine.clone(),
        }
    }
}

impl TryFrom<v1::Measurement> for Measurement {
    type Error = Malformed;

    fn try_from(measurement: v1::Measurement) -> Result<Self, Malformed> {
        Ok(Self {
            elapsed: Duration::from_nanos(measurement.elapsed_ns),
            busy: measurement.busy_ns.map(Duration::from_nanos),
            gap: measurement.gap_ns.map(Duration::from_nanos),
            longest_silence: measurement.longest_silence_ns.map(Duration::from_nanos),
            tallies: tallies(measurement.read, measurement.write, measurement.trim),
            histograms: ByDirection {
                read: histogram(measurement.read_latency)?,
                write: histogram(measurement.write_latency)?,
                trim: histogram(measurement.trim_latency)?,
            },
            flash_bytes: measurement.flash_bytes,
            microjoules: measurement.microjoules,
            overlap: measurement.overlap.map(
                |v1::Overlap { length_ns, read_bytes, write_bytes }| Overlap {
                    length: Duration::from_nanos(length_ns),
                    read_bytes,
                    write_bytes,
                },
            ),
            ended_by: measurement.ended_by.map(Limit::from_number).transpose()?,
            engine: measurement.engine,
        })
    }
}

fn tally_to_wire(tally: &Tally) -> Option<v1::Tally> {
    let Tally { ios, bytes, latency_sum_ns, latency_max_ns } = *tally;
    (ios > 0).then_some(v1::Tally { ios, bytes, latency_sum_ns, latency_max_ns })
}

type WireTally = Option<v1::Tally>;

fn tallies(read: WireTally, write: WireTally, trim: WireTally) -> ByDirection<Tally> {
    ByDirection { read, write, trim }.map(|tally| {
        let v1::Tally { ios, bytes, latency_sum_ns, latency_max_ns } = tally.unwrap_or_default();
        Tally { ios, bytes, latency_sum_ns, latency_max_ns }
    })
}

fn histogram_to_wire(histogram: &Histogram) -> Option<v1::Histogram> {
    let mut before_ns = 0;
    let (latency_deltas_ns, counts): (Vec<_>, Vec<_>) = (histogram.buckets())
        .map(|(latency_ns, count)| {
            (latency_ns - std::mem::replace(&mut before_ns, latency_ns), count)
        })
        .unzip();
    (!counts.is_empty()).then_some(v1::Histogram { latency_deltas_ns, counts })
}

fn histogram(wire: Option<v1::Histogram>) -> Result<Histogram, Malformed> {
    let v1::Histogram { latency_deltas_ns, counts } = wire.unwrap_or_default();
    if latency_deltas_ns.len() != counts.len() {
        return Err(Malformed("histogram bucket"));
    }
    let latencies_ns = latency_deltas_ns.into_iter().scan(0u64, |latency_ns, delta_ns| {
        *latency_ns = latency_ns.saturating_add(delta_ns);
        Some(*latency_ns)
    });
    let mut histogram = Histogram::default();
    histogram.extend(latencies_ns.zip(counts));
    Ok(histogram)
}
