//! Converts the events of a run, which are the records in an agent's spool (its file of events) and
//! in ssdrig's database. The API calls a [`RowId`] a `Cell`, and a health reading a `Checkup`.

use std::time::Duration;

use ssdrig_model::event::{Ending, Entry, Event, Outcome, RowId, StepResult, StepStatus};
use ssdrig_model::measurement::{ByDirection, Percentiles, Sample, Tally};
use ssdrig_model::note::Note;

use super::measurement::{tallies_from_wire, tally_to_wire};
use super::{
    Malformed, WireEnum, convert_all, convert_required, duration_to_ns, impl_wire_enum,
    time_from_unix_ns, unix_ns,
};
use crate::v1;
use crate::v1::entry::Event as WireEvent;

impl_wire_enum!(
    StepStatus as v1::StepStatus:
    Pending, Running, Done, Failed, Skipped, Interrupted, Cancelled
);

impl From<&Entry> for v1::Entry {
    fn from(entry: &Entry) -> Self {
        let event = match &entry.event {
            Event::Placed(drives) => {
                WireEvent::Placed(v1::Drives { drives: drives.iter().map(Into::into).collect() })
            }
            Event::Started(at) => WireEvent::StartedUnixNs(unix_ns(*at)),
            Event::ReachedBarrier(step) | Event::ReachedBarrierSteady(step) => {
                WireEvent::Arrived(*step)
            }
            Event::PassedBarrier(step, at) => {
                WireEvent::Released(v1::Released { step: *step, unix_ns: unix_ns(*at) })
            }
            Event::Retried(step) | Event::Resumed(step) => WireEvent::Retried(*step),
            Event::LedgerUpdated(update) => {
                WireEvent::LedgerUpdated(Box::new(update.as_ref().into()))
            }
            Event::StepStarted(row_id) => WireEvent::StepStarted((*row_id).into()),
            Event::Sampled(row_id, sample) => WireEvent::Sampled(sample_to_wire(*row_id, sample)),
            Event::StepEnded(row_id, result) => {
                WireEvent::StepEnded(Box::new(step_result_to_wire(*row_id, result)))
            }
            Event::HealthRead(reading) => WireEvent::Examined(Box::new(reading.as_ref().into())),
            Event::Ended(ending) => WireEvent::Ended(v1::Ending {
                unix_ns: unix_ns(ending.at),
                outcome: ending.outcome.number(),
                reason: ending.reason.clone(),
            }),
        };

        // The API calls reaching a barrier `arrived`, and passing it `released`.
        // `ReachedBarrierSteady` is sent as `arrived` with the `steady` flag set, so that a reader
        // that does not know the flag still sees an ordinary `arrived`.
        let steady = matches!(entry.event, Event::ReachedBarrierSteady(_));
        let resumes = matches!(entry.event, Event::Resumed(_));
        Self { part: entry.part, event: Some(event), steady, resumes }
    }
}

impl TryFrom<v1::Entry> for Entry {
    type Error = Malformed;

    fn try_from(entry: v1::Entry) -> Result<Self, Malformed> {
        let event = match entry.event.ok_or(Malformed("event"))? {
            WireEvent::Placed(placed) => Event::Placed(convert_all(placed.drives)?),
            WireEvent::StartedUnixNs(unix_ns) => Event::Started(time_from_unix_ns(unix_ns)),
            WireEvent::Arrived(step) if entry.steady => Event::ReachedBarrierSteady(step),
            WireEvent::Arrived(step) => Event::ReachedBarrier(step),
            WireEvent::Released(released) => {
                Event::PassedBarrier(released.step, time_from_unix_ns(released.unix_ns))
            }
            WireEvent::Retried(step) if entry.resumes => Event::Resumed(step),
            WireEvent::Retried(step) => Event::Retried(step),
            WireEvent::LedgerUpdated(update) => {
                Event::LedgerUpdated(Box::new((*update).try_into()?))
            }
            WireEvent::StepStarted(row_id) => Event::StepStarted(row_id.into()),
            WireEvent::Sampled(sample) => {
                Event::Sampled(convert_required(sample.cell, "cell")?, sample_from_wire(&sample))
            }
            WireEvent::StepEnded(result) => {
                let row_id = convert_required(result.cell, "cell")?;
                Event::StepEnded(row_id, Box::new(step_result_from_wire(*result)?))
            }
            WireEvent::Examined(reading) => Event::HealthRead(Box::new((*reading).try_into()?)),
            WireEvent::Ended(ending) => Event::Ended(Ending {
                at: time_from_unix_ns(ending.unix_ns),
                outcome: Outcome::from_number(ending.outcome)?,
                reason: ending.reason,
            }),
        };
        Ok(Self { part: entry.part, event })
    }
}

fn sample_to_wire(row_id: RowId, sample: &Sample) -> v1::Sample {
    let Sample { tallies, percentiles, .. } = sample;
    v1::Sample {
        cell: Some(row_id.into()),
        end_ns: duration_to_ns(sample.end),
        length_ns: duration_to_ns(sample.length),
        read: sample_tally_to_wire(&tallies.read, percentiles.read),
        write: sample_tally_to_wire(&tallies.write, percentiles.write),
        trim: sample_tally_to_wire(&tallies.trim, percentiles.trim),
        flush: sample_tally_to_wire(&tallies.flush, percentiles.flush),
        progress: sample.progress_permille,
    }
}

/// Converts one direction of a sample. The message keeps the percentiles inside the tally.
fn sample_tally_to_wire(tally: &Tally, percentiles: Option<Percentiles>) -> Option<v1::Tally> {
    let mut wire_tally = tally_to_wire(tally)?;
    wire_tally.percentiles = percentiles.map(Into::into);
    Some(wire_tally)
}

fn sample_from_wire(sample: &v1::Sample) -> Sample {
    let wire_tallies = ByDirection {
        read: sample.read,
        write: sample.write,
        trim: sample.trim,
        flush: sample.flush,
    };
    Sample {
        end: Duration::from_nanos(sample.end_ns),
        length: Duration::from_nanos(sample.length_ns),
        tallies: tallies_from_wire(&wire_tallies),
        percentiles: wire_tallies.map(|tally| tally.as_ref()?.percentiles.map(Into::into)),
        progress_permille: sample.progress,
    }
}

fn step_result_to_wire(row_id: RowId, result: &StepResult) -> v1::StepResult {
    v1::StepResult {
        cell: Some(row_id.into()),
        status: result.status.number(),
        notes: result.notes.iter().cloned().map(Into::into).collect(),
        measurement: result.measurement.as_ref().map(Into::into),
    }
}

fn step_result_from_wire(result: v1::StepResult) -> Result<StepResult, Malformed> {
    Ok(StepResult {
        status: StepStatus::from_number(result.status)?,
        notes: result.notes.into_iter().map(Into::into).collect(),
        measurement: result.measurement.map(TryInto::try_into).transpose()?,
    })
}

impl From<Note> for v1::Note {
    fn from(note: Note) -> Self {
        Self { code: note.code, text: note.text, invalidates: note.invalidates }
    }
}

impl From<v1::Note> for Note {
    fn from(note: v1::Note) -> Self {
        Self { code: note.code, text: note.text, invalidates: note.invalidates }
    }
}

impl From<RowId> for v1::Cell {
    fn from(RowId { bay, step, attempt }: RowId) -> Self {
        Self { bay, step, attempt }
    }
}

impl From<v1::Cell> for RowId {
    fn from(v1::Cell { bay, step, attempt }: v1::Cell) -> Self {
        Self { bay, step, attempt }
    }
}
