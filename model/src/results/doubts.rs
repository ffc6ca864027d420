//! Passes each row's notes (warnings) on to every figure that depends on the row. A *doubt* is a
//! note together with the step that it came from.
//!
//! A figure has the notes of the rows that it is computed from, and those of the steps that
//! prepared the drive for these rows. Everything that shows or checks a figure gets the figure's
//! doubts from `Doubts::from_rows`, so no table, finding, total, chart, gate, comparison or trend
//! can leave them out.

use std::sync::Arc;

use super::Row;
use crate::doubt::{Doubt, DoubtSource, Doubts};
use crate::event::StepStatus;
use crate::note::Note;
use crate::plan::StepKind;
use crate::run::Run;

impl Doubt {
    /// Makes a doubt from a `note` and the `row` that has the note.
    pub fn new(note: &Note, row: &Row, source: DoubtSource) -> Self {
        Self { code: note.code.clone(), text: note.text.clone(), step: row.step.label(), source }
    }
}

impl Doubts {
    /// Collects the doubts about any figure that is computed from `rows`.
    pub fn from_rows<'a, 'b: 'a>(rows: impl IntoIterator<Item = &'a Row<'b>>) -> Self {
        let mut doubts = Self::default();
        for row in rows {
            doubts.extend(row.inherited.iter().cloned());
            doubts.extend(row.notes.iter().map(|note| Doubt::new(note, row, DoubtSource::Own)));
        }
        doubts
    }
}

impl Row<'_> {
    /// The doubts that the row inherits, except where it has its own note with the same code.
    pub fn inherited_doubts(&self) -> impl Iterator<Item = &Doubt> {
        self.inherited.iter().filter(|doubt| self.notes.iter().all(|note| note.code != doubt.code))
    }
}

/// Gives each row the notes of the steps that changed its drive since the last purge (an erase). If
/// the row is one of a step's streams (concurrent workloads), it also gets the notes of those
/// streams. The rows of each attempt must be in the order of their steps.
pub(super) fn inherit_notes(run: &Run, rows: &mut [Row]) {
    let mut from_earlier_steps = Arc::<[Doubt]>::default();
    let mut last_bay = None;
    for attempt in rows.chunk_by_mut(Row::is_in_same_attempt) {
        // An attempt that resumes finds the drive as the one before it left it.
        let id = attempt[0].id;
        let retry =
            (id.attempt as usize).checked_sub(2).map(|index| &run.part_of(id.bay).retries[index]);
        if last_bay.replace(id.bay) != Some(id.bay) || !retry.is_some_and(|retry| retry.resumes) {
            from_earlier_steps = Arc::default();
        }

        for streams in attempt.chunk_by_mut(|_, row| row.step.position.runs_with_previous) {
            if streams[0].step.is(StepKind::Purge) && streams[0].status == StepStatus::Done {
                from_earlier_steps = Arc::default();
            }

            let for_this_step = if streams.len() > 1 {
                with_notes_of(&from_earlier_steps, streams.iter())
            } else {
                Arc::clone(&from_earlier_steps)
            };
            for row in streams.iter_mut() {
                row.inherited = Arc::clone(&for_this_step);
            }

            let was_resumed = |row: &Row| !row.is_current && row.status != StepStatus::Done;
            let preparing = streams.iter().filter(|row| may_change_drive(row) && !was_resumed(row));
            from_earlier_steps = with_notes_of(&from_earlier_steps, preparing);
        }
    }
}

/// Returns the `inherited` doubts together with the notes that `rows` pass on. If there is nothing
/// to add, the list is shared and not copied, because a run may have a million rows.
fn with_notes_of<'a, 'b: 'a>(
    inherited: &Arc<[Doubt]>,
    rows: impl Iterator<Item = &'a Row<'b>>,
) -> Arc<[Doubt]> {
    let mut added = Vec::new();
    for row in rows {
        for note in row.notes.iter().filter(|note| note.is_inherited()) {
            if !inherited.iter().any(|known| known.code == note.code && known.text == note.text) {
                added.push(Doubt::new(note, row, DoubtSource::Preparation));
            }
        }
    }
    if added.is_empty() {
        return Arc::clone(inherited);
    }

    let mut all = Doubts::default();
    all.extend(inherited.iter().cloned().chain(added));
    all.into_iter().collect()
}

/// Whether the row's step may affect the state that later steps find the drive in. A kind of step
/// that this version does not know is assumed to affect it.
fn may_change_drive(row: &Row) -> bool {
    !matches!(
        row.step.kind(),
        Some(StepKind::SequentialRead | StepKind::RandomRead | StepKind::Verify)
    )
}
