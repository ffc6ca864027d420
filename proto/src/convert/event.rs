//! Events.

use std::time::Duration;

use ssdrig_model::event::{Cell, Ending, Entry, Event, Outcome, Status, StepResult};
use ssdrig_model::measurement::{ByDirection, Sample};
use ssdrig_model::note::Note;

use super::measurement::{tallies, tally_to_wire};
use super::{Malformed, Numbered, convert_all, ns, required, time, twins, unix_ns};
use crate::v1;
use crate::v1::entry::Event as Wire;

twins!(Status, StepStatus: Pending, Running, Done, Failed, Skipped, Interrupted, Cancelled);

impl From<&Entry> for v1::Entry {
    fn from(entry: &Entry) -> Self {
        let event = match &entry.event {
            Event::Placed(drives) => {
                Wire::Placed(v1::Drives { drives: drives.iter().map(Into::into).collect() })
            }
            Event::Started(at) => Wire::StartedUnixNs(unix_ns(*at)),
            Event::Arrived(step) | Event::ArrivedSteady(step) => Wire::Arrived(*step),
            Event::Released(step, at) => {
                Wire::Released(v1::Released { step: *step, unix_ns: unix_ns(*at) })
            }
            Event::Retried(step) => Wire::Retried(*step),
            Event::StepStarted(cell) => Wire::StepStarted((*cell).into()),
            Event::Sampled(cell, sample) => {
                let ByDirection { read, write, trim, flush } =
                    sample.tallies.zip(&sample.percentiles).map(|(tally, percentiles)| {
                        let percentiles = percentiles.map(Into::into);
                        Some(v1::Tally { percentiles, ..tally_to_wire(tally)? })
                    });
                let cell = Some((*cell).into());
                let end_ns = ns(sample.end);
                let length_ns = ns(sample.length);
                let progress = sample.progress;
                Wire::Sampled(v1::Sample {
                    cell,
                    end_ns,
                    length_ns,
                    read,
                    write,
                    trim,
                    flush,
                    progress,
                })
            }
            Event::StepEnded(cell, result) => Wire::StepEnded(Box::new(v1::StepResult {
                cell: Some((*cell).into()),
                status: result.status.number(),
                notes: (result.notes.iter().cloned())
                    .map(|Note { code, text, invalidates }| v1::Note { code, text, invalidates })
                    .collect(),
                measurement: result.measurement.as_ref().map(Into::into),
            })),
            Event::Examined(checkup) => Wire::Examined(Box::new(checkup.as_ref().into())),
            Event::Ended(ending) => Wire::Ended(v1::Ending {
                unix_ns: unix_ns(ending.at),
                outcome: ending.outcome.number(),
                reason: ending.reason.clone(),
            }),
        };
        let steady = matches!(entry.event, Event::ArrivedSteady(_));
        Self { part: entry.part, event: Some(event), steady }
    }
}

impl TryFrom<v1::Entry> for Entry {
    type Error = Malformed;

    fn try_from(entry: v1::Entry) -> Result<Self, Malformed> {
        let event = match entry.event.ok_or(Malformed("event"))? {
            Wire::Placed(placed) => Event::Placed(convert_all(placed.drives)?),
            Wire::StartedUnixNs(unix_ns) => Event::Started(time(unix_ns)),
            Wire::Arrived(step) if entry.steady => Event::ArrivedSteady(step),
            Wire::Arrived(step) => Event::Arrived(step),
            Wire::Released(released) => Event::Released(released.step, time(released.unix_ns)),
            Wire::Retried(step) => Event::Retried(step),
            Wire::StepStarted(cell) => Event::StepStarted(cell.into()),
            Wire::Sampled(sample) => {
                let v1::Sample { cell, end_ns, length_ns, read, write, trim, flush, progress } =
                    sample;
                let percentiles = ByDirection { read, write, trim, flush }
                    .map(|tally| tally.and_then(|tally| tally.percentiles).map(Into::into));
                let sample = Sample {
                    end: Duration::from_nanos(end_ns),
                    length: Duration::from_nanos(length_ns),
                    tallies: tallies([read, write, trim, flush]),
                    percentiles,
                    progress,
                };
                Event::Sampled(required(cell, "cell")?, sample)
            }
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
            Wire::Examined(checkup) => Event::Examined(Box::new((*checkup).try_into()?)),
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
