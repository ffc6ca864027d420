//! A run as its readers see it: a row for every drive and step that the plan expected, and totals
//! for drives that ran together. All of this is derived from a [`Run`], and none of it is stored.
//!
//! A *part* is one agent's share of a run, and a *bay* is a drive's position in the run. A *note*
//! is a warning on a row of results. A *doubt* is a note together with the step that it came from.

mod doubts;
mod rounds;
mod series;
mod streams;
mod total;

use std::sync::Arc;

pub use series::Series;
pub use streams::StreamTotal;
pub use total::{DirectionTotal, GroupTotal};

use crate::doubt::{Doubt, Doubts};
use crate::drive::Drive;
use crate::event::{Outcome, RowId, StepStatus};
use crate::measurement::Measurement;
use crate::note::{Note, Validity};
use crate::plan::StepOutline;
use crate::run::Run;
use crate::timeline::StepTimeline;

/// The rows and totals of one run.
#[derive(Debug)]
pub struct Results<'a> {
    pub run: &'a Run,
    /// The rows, sorted by bay, then attempt, then step. A striped volume has one row for each
    /// step, however many members it has.
    pub rows: Vec<Row<'a>>,
    /// The totals of each step. This is empty unless the run's drives run together.
    pub totals: Vec<GroupTotal<'a>>,
}

/// What one drive measured in one attempt at one step, like the statistics of one job in fio.
#[derive(Debug)]
pub struct Row<'a> {
    pub id: RowId,
    /// The drive, or `None` while a queued run has not been given a drive.
    pub drive: Option<&'a Drive>,
    pub step: &'a StepOutline,
    pub status: StepStatus,
    /// The row's own notes.
    pub notes: Vec<Note>,
    /// The notes of the steps that prepared the drive. [`Doubts`] combines these with the row's own
    /// `notes`.
    inherited: Arc<[Doubt]>,
    pub measurement: Option<&'a Measurement>,
    pub timeline: Option<&'a StepTimeline>,
    /// Whether this row is from the latest attempt at its step. Any other row is *superseded*, and
    /// is left out of reports' conclusions, of totals, and of pass-or-fail checks.
    pub is_current: bool,
    /// Whether the row counts towards its step's figure. A superseded row does not, and nor does a
    /// round that came before the steady-state window, which is the last five rounds.
    pub is_counted: bool,
    /// Whether the row is in the last round that has run. This is true for a row outside any
    /// rounds.
    pub is_latest_round: bool,
}

impl<'a> Results<'a> {
    /// Derives the rows and totals of `run`, which need not have ended.
    pub fn from_run(run: &'a Run) -> Self {
        let mut rows = Vec::new();
        let bays_with_rows = if run.header.is_striped() { 1 } else { run.header.bays };
        for bay in 0..bays_with_rows {
            add_rows_of_bay(run, bay, &mut rows);
        }

        rounds::apply_round_results(&mut rows);
        series::note_noisy_repeats(&mut rows);
        let mut totals = Vec::new();
        if run.header.target.together {
            totals = total::add_up_steps(run, &mut rows);
        }

        // Each of the calls above may add notes, so the notes are passed on to later steps only
        // now. The order of imported jobs does not say which prepared the drive for which.
        if !run.is_imported() {
            doubts::inherit_notes(run, &mut rows);
        }
        for total in &mut totals {
            total.doubts = Doubts::from_rows(total.row_indices.iter().map(|index| &rows[*index]));
            if run.header.is_striped() {
                let member_count = run.header.working_bays(total.first_row_id.step);
                total.drives = run.drives().take(member_count).collect();
            }
        }
        Self { run, rows, totals }
    }
}

/// Appends a row for each step of `bay`, and one for each earlier attempt that began that step.
fn add_rows_of_bay<'a>(run: &'a Run, bay: u32, rows: &mut Vec<Row<'a>>) {
    if run.is_imported() {
        let results = run.step_results.range(RowId::of_bays(bay..bay + 1));
        rows.extend(results.map(|(id, _)| Row::new(run, *id)));
        return;
    }
    let part = run.part_of(bay);
    let first_row = rows.len();

    for (step, outline) in (0..).zip(&run.header.outline.steps) {
        if !outline.runs_in_bay(bay) {
            continue;
        }
        let current = RowId { bay, step, attempt: part.attempt_at(step) };
        for (earlier, _) in run.step_results.range(RowId { attempt: 1, ..current }..current) {
            let next_attempt = part.retries.get(earlier.attempt as usize - 1);
            let was_resumed = next_attempt.is_some_and(|retry| retry.resumes);
            let note =
                if was_resumed { Note::superseded_by_resuming() } else { Note::superseded() };
            rows.push(Row::new(run, *earlier).superseded(note));
        }
        rows.push(Row::new(run, current));
    }

    // The sort is stable, so each attempt's rows stay in the order of their steps.
    rows[first_row..].sort_by_key(|row| row.id.attempt);
}

impl<'a> Row<'a> {
    fn new(run: &'a Run, id: RowId) -> Self {
        let record = run.step_results.get(&id);
        let has_begun = record.is_some();
        let result = record.and_then(Option::as_deref);
        let attempt_ending = run.part_of(id.bay).ending_of(id.attempt);

        let mut notes = Vec::new();
        let status = if let Some(result) = result {
            notes.clone_from(&result.notes);
            result.status
        } else if let Some(ending) = attempt_ending {
            if let Some(reason) = &ending.reason {
                notes.push(Note::not_completed(reason));
            }
            match ending.outcome {
                Outcome::Cancelled => StepStatus::Cancelled,
                _ if has_begun => StepStatus::Interrupted,
                _ => StepStatus::Skipped,
            }
        } else if has_begun {
            StepStatus::Running
        } else {
            StepStatus::Pending
        };

        Self {
            id,
            drive: run.drive_of_row(id),
            step: &run.header.outline.steps[id.step as usize],
            status,
            notes,
            inherited: Arc::default(),
            measurement: result.and_then(|result| result.measurement.as_ref()),
            timeline: run.timelines.get(&id.bay).and_then(|timeline| timeline.steps().get(&id)),
            is_current: true,
            is_counted: true,
            is_latest_round: true,
        }
    }

    /// Marks the row as replaced by a row of a later attempt.
    fn superseded(mut self, note: Note) -> Self {
        self.notes.push(note);
        Self { is_current: false, is_counted: false, ..self }
    }

    /// Whether both rows come from the same attempt on the same drive.
    fn is_in_same_attempt(&self, other: &Self) -> bool {
        self.id.bay == other.id.bay && self.id.attempt == other.id.attempt
    }

    /// The worst validity among the row's own notes. A step that was not completed is invalid.
    pub fn validity(&self) -> Validity {
        match self.status {
            StepStatus::Done => {
                self.notes.iter().map(Note::validity).max().unwrap_or(Validity::Valid)
            }
            _ => Validity::Invalid,
        }
    }

    /// The row's measurement, unless the row is [invalid](Validity::Invalid).
    pub fn usable_measurement(&self) -> Option<&'a Measurement> {
        if self.validity() == Validity::Invalid { None } else { self.measurement }
    }
}
