//! Collects all of a file's mistakes, each with the place where it was written.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::complaint::Complaint;

/// At most this many problems are shown. A file with more is probably the wrong file.
pub const MAX_SHOWN: usize = 50;

/// Where a key or a value was written. Origins sort in the order in which a user reads them.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Origin {
    /// A range of bytes in the file's text.
    File { start: usize, end: usize },
    /// One of the `--set` arguments, counted from 0.
    SetArgument(usize),
}

impl Origin {
    /// The origin of a mistake in the file as a whole.
    pub const FILE_START: Self = Self::File { start: 0, end: 0 };
}

impl From<Range<usize>> for Origin {
    fn from(span: Range<usize>) -> Self {
        Self::File { start: span.start, end: span.end }
    }
}

/// The mistakes that have been found so far.
#[derive(Debug, Default)]
pub struct Problems {
    /// Maps each mistake's location and message to its hint. Every step that inherits a bad default
    /// finds the same mistake again, and the map keeps only one copy.
    found: BTreeMap<(Origin, String), Option<String>>,
    /// The byte ranges of the lines that are not valid TOML.
    unparsed_lines: Vec<Range<usize>>,
}

impl Problems {
    /// Adds a mistake, unless its line has a syntax error. Whatever else seems wrong on such a line
    /// follows from the syntax error, and would only distract from it.
    pub fn add(&mut self, origin: Origin, complaint: Complaint) {
        if !self.is_on_unparsed_line(origin) {
            self.found.insert((origin, complaint.cause), complaint.help);
        }
    }

    /// Adds the first syntax error of a line of `text`, and silences all later mistakes on that
    /// line.
    pub fn add_syntax_error(&mut self, text: &str, span: Range<usize>, complaint: Complaint) {
        let origin = Origin::from(span.clone());
        if self.unparsed_lines.len() > MAX_SHOWN || self.is_on_unparsed_line(origin) {
            return;
        }
        self.add(origin, complaint);

        let at = text.floor_char_boundary(span.start);
        let line_start = text[..at].rfind('\n').map_or(0, |newline| newline + 1);
        self.unparsed_lines.push(line_start..end_of_line(text, at) + 1);
    }

    /// Returns the value of `result`. If `result` is a mistake, adds the mistake and returns
    /// `None`.
    pub fn check<T>(&mut self, origin: Origin, result: Result<T, Complaint>) -> Option<T> {
        match result {
            Ok(value) => Some(value),
            Err(complaint) => {
                self.add(origin, complaint);
                None
            }
        }
    }

    pub fn is_empty(&self) -> bool {
        self.found.is_empty()
    }

    pub fn has_syntax_errors(&self) -> bool {
        !self.unparsed_lines.is_empty()
    }

    fn is_on_unparsed_line(&self, origin: Origin) -> bool {
        match origin {
            Origin::File { start, .. } => {
                self.unparsed_lines.iter().any(|line| line.contains(&start))
            }
            Origin::SetArgument(_) => false,
        }
    }

    /// Whether there are more mistakes than will be shown.
    pub fn is_full(&self) -> bool {
        self.found.len() > MAX_SHOWN
    }

    /// Returns the first [`MAX_SHOWN`] mistakes, in the order in which they were written.
    pub fn into_shown(self) -> impl Iterator<Item = (Origin, Complaint)> {
        let shown = self.found.into_iter().take(MAX_SHOWN);
        shown.map(|((origin, cause), help)| (origin, Complaint { cause, help }))
    }
}

/// Returns the end of the line of `text` that has the byte at `from`.
pub fn end_of_line(text: &str, from: usize) -> usize {
    text[from..].find('\n').map_or(text.len(), |newline| from + newline)
}
