//! A run as its readers see it: a row for every drive and step that the plan expected, and totals
//! for drives that ran together.

use std::sync::Arc;

use crate::drive::Drive;
use crate::event::{Cell, Outcome, Status, StepResult};
use crate::measurement::Measurement;
use crate::note::{Note, Validity};
use crate::plan::StepOutline;

mod doubts;
mod series;
mod streams;
mod total;

use crate::run::Run;
use crate::timeline::StepTimeline;
pub use doubts::{Doubt, Doubts, Source};
pub use series::Series;
use series::{note_noise, settle_rounds};
pub use streams::StreamTotal;
use total::add_up;
pub use total::{Rates, Total};

#[derive(Debug)]
pub struct Results<'a> {
    pub run: &'a Run,
    /// By bay, then attempt, then step. Striped drives have one row between them.
    pub rows: Vec<Row<'a>>,
    pub totals: Vec<Total<'a>>,
}

#[derive(Debug)]
pub struct Row<'a> {
    pub cell: Cell,
    /// `None` while a queued run has not been given its drive.
    pub drive: Option<&'a Drive>,
    pub step: &'a StepOutline,
    pub status: Status,
    pub notes: Vec<Note>,
    /// The notes of the steps that prepared its drive. [`Doubts`] joins them to its own.
    inherited: Arc<[Doubt]>,
    pub measurement: Option<&'a Measurement>,
    pub timeline: Option<&'a StepTimeline>,
    /// False if a later attempt has taken its place. It is then in no figure but its own.
    pub stands: bool,
    /// False also for a round before the window over which steady figures are taken.
    pub counts: bool,
    /// False for any round but the one that was reached.
    pub is_latest: bool,
}

impl<'a> Results<'a> {
    pub fn of(run: &'a Run) -> Self {
        let mut rows = Vec::new();
        let is_striped = run.header.target.stripe_bytes.is_some();
        for bay in 0..if is_striped { 1 } else { run.header.bays } {
            let (part, first_row) = (run.part_of(bay), rows.len());
            for (step, _) in (0..).zip(&run.header.outline.steps).filter(|(_, it)| it.involves(bay))
            {
                let standing = Cell { bay, step, attempt: part.attempt_at(step) };
                let earlier = run.cells.range(Cell { attempt: 1, ..standing }..standing);
                rows.extend(
                    earlier.map(|(cell, record)| Row::new(run, *cell, Some(record)).superseded()),
                );
                rows.push(Row::new(run, standing, run.cells.get(&standing)));
            }
            rows[first_row..].sort_by_key(|row| row.cell.attempt);
        }
        settle_rounds(&mut rows);
        note_noise(&mut rows);
        let mut totals =
            if run.header.target.together { add_up(run, &mut rows) } else { Vec::new() };
        // Every row has all of its own notes by now, so they can be handed on.
        doubts::hand_down(&mut rows);
        for total in &mut totals {
            total.doubts = Doubts::of(total.rows.iter().map(|index| &rows[*index]));
            if is_striped {
                total.drives =
                    run.drives().take(run.header.working_bays(total.cell.step)).collect();
            }
        }
        Self { run, rows, totals }
    }
}

impl<'a> Row<'a> {
    fn new(run: &'a Run, cell: Cell, record: Option<&'a Option<Box<StepResult>>>) -> Self {
        let result = record.and_then(Option::as_deref);
        let (status, notes) = match (result, run.part_of(cell.bay).ending_of(cell.attempt)) {
            (Some(result), _) => (result.status, result.notes.clone()),
            (None, None) if record.is_some() => (Status::Running, Vec::new()),
            (None, None) => (Status::Pending, Vec::new()),
            (None, Some(ending)) => {
                let status = match ending.outcome {
                    Outcome::Cancelled => Status::Cancelled,
                    _ if record.is_some() => Status::Interrupted,
                    _ => Status::Skipped,
                };
                (status, ending.reason.iter().map(|reason| Note::not_completed(reason)).collect())
            }
        };
        Self {
            cell,
            drive: run.drive(cell),
            step: &run.header.outline.steps[cell.step as usize],
            status,
            notes,
            inherited: Arc::default(),
            measurement: result.and_then(|result| result.measurement.as_ref()),
            timeline: run.timelines.get(&cell.bay).and_then(|it| it.steps().get(&cell)),
            stands: true,
            counts: true,
            is_latest: true,
        }
    }

    fn superseded(mut self) -> Self {
        self.notes.push(Note::superseded());
        Self { stands: false, counts: false, ..self }
    }

    pub fn validity(&self) -> Validity {
        match self.status {
            Status::Done => self.notes.iter().map(Note::validity).max().unwrap_or(Validity::Valid),
            _ => Validity::Invalid,
        }
    }

    /// The measurement, if it is of what the step asked for.
    pub fn trusted(&self) -> Option<&'a Measurement> {
        self.measurement.filter(|_| self.validity() != Validity::Invalid)
    }
}
