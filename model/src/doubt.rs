//! A *note* is a warning about a measured figure. A *doubt* is a note together with the step that
//! the note came from.
//!
//! This module has only the data. The `results` module decides which doubts a figure has.

use std::collections::BTreeMap;
use std::fmt;

/// A [note](crate::note::Note) on a figure, together with where it came from.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Doubt {
    pub code: String,
    pub text: String,
    /// The label of the step that has the note.
    pub step: String,
    pub source: DoubtSource,
}

/// How a note reaches a figure. A more direct source compares as greater.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum DoubtSource {
    /// The note is on the baseline's figure, with which a gate (a pass-or-fail limit) compares this
    /// figure.
    Baseline,
    /// The note is on a step that prepared the drive, or on a stream that ran at the same time.
    Preparation,
    /// The note is on one of the rows that the figure is computed from.
    Own,
}

impl DoubtSource {
    pub fn name(self) -> &'static str {
        match self {
            Self::Baseline => "baseline",
            Self::Preparation => "preparation",
            Self::Own => "own",
        }
    }
}

/// Writes the note's code. A note that is not the figure's own is followed by where it came from.
impl fmt::Display for Doubt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.source {
            DoubtSource::Own => f.write_str(&self.code),
            DoubtSource::Preparation => write!(f, "{} (at {})", self.code, self.step),
            DoubtSource::Baseline => write!(f, "{} (in the baseline)", self.code),
        }
    }
}

/// The doubts about one figure. Only one doubt is kept for each note code: the doubt with the most
/// direct source, or the latest of those if there is a tie.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Doubts(BTreeMap<String, Doubt>);

impl Doubts {
    /// Returns the doubts in the order of their codes.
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
