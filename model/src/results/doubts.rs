//! How notes travel from rows to every figure that is derived from them.
//!
//! A figure has the notes of the rows that it is made from, and those of the steps that prepared the
//! drive for these rows. Tables, findings, totals, charts, gates, comparisons and trends all get
//! theirs from [`Doubts::of`], so none of them can show a figure without its doubts.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use super::Row;
use crate::event::Status;
use crate::note::Note;
use crate::plan::Kind;

/// A note, with where it comes from.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Doubt {
    pub code: String,
    pub text: String,
    /// The label of the step that has the note.
    pub step: String,
    pub source: Source,
}

/// How a note reaches a figure, with the most direct way last.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Source {
    /// The note is on the baseline's figure, to which a gate holds this one.
    Baseline,
    /// The note is on a step that prepared the drive, or on a stream that ran beside the step.
    Preparation,
    /// The note is on one of the rows that the figure is made from.
    Own,
}

/// The doubts about one figure: for each code, the latest note from the most direct source.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Doubts(BTreeMap<String, Doubt>);

impl Doubt {
    pub fn new(note: &Note, row: &Row, source: Source) -> Self {
        Self { code: note.code.clone(), text: note.text.clone(), step: row.step.label(), source }
    }
}

impl Source {
    pub fn name(self) -> &'static str {
        match self {
            Self::Baseline => "baseline",
            Self::Preparation => "preparation",
            Self::Own => "own",
        }
    }
}

impl Doubts {
    /// The doubts about any figure that is made from `rows`.
    pub fn of<'a, 'b: 'a>(rows: impl IntoIterator<Item = &'a Row<'b>>) -> Self {
        let mut doubts = Self::default();
        for row in rows {
            doubts.extend(row.inherited.iter().cloned());
            doubts.extend(row.notes.iter().map(|note| Doubt::new(note, row, Source::Own)));
        }
        doubts
    }

    /// The doubts come in the order of their codes.
    pub fn iter(&self) -> impl Iterator<Item = &Doubt> {
        self.0.values()
    }

    pub fn codes(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl Row<'_> {
    /// The doubts that it inherits, and has no note of the same code for itself.
    pub fn inherited_doubts(&self) -> impl Iterator<Item = &Doubt> {
        self.inherited.iter().filter(|doubt| self.notes.iter().all(|note| note.code != doubt.code))
    }
}

impl Extend<Doubt> for Doubts {
    fn extend<I: IntoIterator<Item = Doubt>>(&mut self, doubts: I) {
        for doubt in doubts {
            if self.0.get(&doubt.code).is_none_or(|known| known.source <= doubt.source) {
                self.0.insert(doubt.code.clone(), doubt);
            }
        }
    }
}

impl IntoIterator for Doubts {
    type Item = Doubt;
    type IntoIter = std::collections::btree_map::IntoValues<String, Doubt>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.into_values()
    }
}

/// The code, and where it comes from unless that is the figure's own step.
impl fmt::Display for Doubt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.source {
            Source::Own => f.write_str(&self.code),
            Source::Preparation => write!(f, "{} (at {})", self.code, self.step),
            Source::Baseline => write!(f, "{} (in the baseline)", self.code),
        }
    }
}

/// Gives each row the notes of the steps that changed its drive since the last purge, and those of
/// the streams that ran beside it. A bay's rows for each attempt must be in the order of their steps.
pub(super) fn hand_down(rows: &mut [Row]) {
    let same_attempt =
        |a: &Row, b: &Row| (a.cell.bay, a.cell.attempt) == (b.cell.bay, b.cell.attempt);
    for attempt in rows.chunk_by_mut(same_attempt) {
        let mut inherited = Arc::<[Doubt]>::default();
        for streams in attempt.chunk_by_mut(|_, row| row.step.place.joins) {
            if streams[0].step.kind == Kind::Purge.name() && streams[0].status == Status::Done {
                inherited = Arc::default();
            }
            let for_this_step = if streams.len() > 1 {
                with_notes_of(&inherited, streams.iter())
            } else {
                Arc::clone(&inherited)
            };
            for row in streams.iter_mut() {
                row.inherited = Arc::clone(&for_this_step);
            }
            inherited = with_notes_of(&inherited, streams.iter().filter(|row| changes_drive(row)));
        }
    }
}

/// Rows share one list for as long as no note is added, because a run may have a million of them.
fn with_notes_of<'a, 'b: 'a>(
    inherited: &Arc<[Doubt]>,
    rows: impl Iterator<Item = &'a Row<'b>>,
) -> Arc<[Doubt]> {
    let mut added = Vec::new();
    for row in rows {
        for note in row.notes.iter().filter(|note| note.bears_on_later_steps()) {
            if !inherited.iter().any(|known| known.code == note.code && known.text == note.text) {
                added.push(Doubt::new(note, row, Source::Preparation));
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

fn changes_drive(row: &Row) -> bool {
    let only_reads = [Kind::SequentialRead, Kind::RandomRead, Kind::Verify];
    only_reads.iter().all(|kind| row.step.kind != kind.name())
}
