//! The doubts that earlier steps cast on the later steps of their chain.

use super::{Task, Work};
use crate::note::Note;
use crate::plan::{Kind, Step};

#[derive(Default)]
pub(super) struct Chain {
    notes: Vec<Note>,
    /// A TRIM was skipped, and nothing has been measured since.
    awaits_trim: bool,
    /// The step that was the first to measure after that, at all of its points.
    measures_trim: Option<String>,
}

impl Chain {
    pub fn remember(&mut self, note: Note) {
        if !self.notes.contains(&note) {
            self.notes.push(note);
        }
    }

    pub fn pass(&mut self, step: &Step, task: &mut Task) {
        if task.purges {
            *self = Self { notes: task.notes.iter().take(1).cloned().collect(), ..Self::default() };
        } else if task.work == Work::Skip && task.notes == [Note::trim_skipped()] {
            self.remember(Note::trim_skipped());
            self.awaits_trim = true;
        } else if task.work.runs() {
            // The first measurement after a TRIM is there to measure that TRIM.
            if step.kind.is_workload() || step.kind == Kind::Replay {
                let is_first = std::mem::take(&mut self.awaits_trim);
                self.measures_trim = (is_first || self.measures_trim.as_ref() == Some(&step.name))
                    .then(|| step.name.clone());
            }
            let measures_trim = self.measures_trim.as_ref() == Some(&step.name);
            task.notes.extend(self.notes.iter().cloned().map(|note| {
                if measures_trim && note == Note::trim_skipped() {
                    note.invalidating()
                } else {
                    note
                }
            }));
        }
    }
}
