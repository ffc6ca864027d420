//! Copies some notes (warnings) from a step to the later steps of its chain. A *chain* is the steps
//! from one purge (a step that erases the drive) to the next.
//!
//! Three notes are copied: that a purge fell back to a TRIM or an overwrite, that a TRIM was
//! skipped, and that `--shorten` cut a step's duration. A *task* is a step as one drive will run
//! it.

use super::{Task, TaskAction};
use crate::note::Note;
use crate::plan::{Step, StepKind};

/// The notes that every further task of the current chain gets.
///
/// The caller passes every step of the plan, in order, to [`apply_to`](Self::apply_to).
#[derive(Default)]
pub(super) struct ChainNotes {
    notes: Vec<Note>,
    /// Whether a TRIM was skipped, and no step has measured anything since.
    has_unmeasured_trim: bool,
    /// The name of the first step that measures after a skipped TRIM. A matrix may expand that step
    /// several times, so the name is kept until a different step measures.
    step_measuring_trim: Option<String>,
}

impl ChainNotes {
    /// Adds a note for the rest of the chain, unless the chain has it already.
    pub fn add(&mut self, note: Note) {
        if !self.notes.contains(&note) {
            self.notes.push(note);
        }
    }

    /// Gives `task` the notes of its chain, and records any note that `task` adds to the chain.
    pub fn apply_to(&mut self, step: &Step, task: &mut Task) {
        if task.is_purge {
            *self = Self::default();
            // A purge has notes only if it is weaker than an erase, and its first note says which
            // fallback it uses.
            if let Some(caveat) = task.notes.first() {
                self.add(caveat.clone());
            }
            return;
        }
        if task.action == TaskAction::Skip && task.notes.iter().any(is_skipped_trim) {
            self.add(Note::trim_skipped());
            self.has_unmeasured_trim = true;
            return;
        }
        if !task.action.runs() {
            return;
        }

        // The first measurement after a TRIM is there to show the effect of that TRIM. Without the
        // TRIM, that step is invalid at all of its matrix points. Later steps get the note too, but
        // are not made invalid.
        if step.kind.is_workload() || step.kind == StepKind::Replay {
            if self.has_unmeasured_trim {
                self.has_unmeasured_trim = false;
                self.step_measuring_trim = Some(step.name.clone());
            } else if !self.measures_trim(step) {
                self.step_measuring_trim = None;
            }
        }

        for note in &self.notes {
            if is_skipped_trim(note) && self.measures_trim(step) {
                task.notes.push(note.clone().invalidating());
            } else {
                task.notes.push(note.clone());
            }
        }
    }

    fn measures_trim(&self, step: &Step) -> bool {
        self.step_measuring_trim.as_ref() == Some(&step.name)
    }
}

fn is_skipped_trim(note: &Note) -> bool {
    note.code == Note::TRIM_SKIPPED
}
