//! Collects all of a plan's mistakes, and shows each one under the line that has it.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;

use annotate_snippets::{AnnotationKind, Group, Level, Renderer, Snippet};
use ssdrig_model::plan::PlanSource;
use ssdrig_model::text::{Complaint, printable};

/// At most this many problems are shown. A file with more is probably not a plan at all.
const MAX_SHOWN: usize = 50;

/// Where a key or a value was written. Origins sort in the order in which a user reads them.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Origin {
    /// A range of bytes in the plan's text.
    File { start: usize, end: usize },
    /// One of the `--set` arguments, counted from 0.
    SetArgument(usize),
}

impl Origin {
    /// The origin of a mistake in the plan as a whole.
    pub const FILE_START: Self = Self::File { start: 0, end: 0 };
}

impl From<Range<usize>> for Origin {
    fn from(span: Range<usize>) -> Self {
        Self::File { start: span.start, end: span.end }
    }
}

/// The mistakes that the compiler has found so far.
#[derive(Debug, Default)]
pub(crate) struct Problems {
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

    /// Ends the compilation, with an error if any mistake was found.
    pub fn finish(self, source: &PlanSource) -> Result<(), PlanError> {
        if self.found.is_empty() {
            return Ok(());
        }
        let total = self.found.len();
        let mut problems = Vec::new();
        for ((origin, cause), help) in self.found.into_iter().take(MAX_SHOWN) {
            problems.push(Problem::new(source, origin, Complaint { cause, help }));
        }
        Err(PlanError { problems, total })
    }
}

fn end_of_line(text: &str, from: usize) -> usize {
    text[from..].find('\n').map_or(text.len(), |newline| from + newline)
}

/// One mistake in a plan, ready to show to the user.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Problem {
    /// The name of the plan's file, or the `--set` argument that has the mistake.
    pub place: String,
    /// The line of the file, counted from 1. A `--set` argument has no line.
    pub line: Option<usize>,
    pub complaint: Complaint,
    /// The complaint with the quoted line and its underline, as a compiler prints them.
    rendered: String,
}

impl Problem {
    fn new(source: &PlanSource, origin: Origin, complaint: Complaint) -> Self {
        let title = Group::with_title(Level::ERROR.primary_title(printable(&complaint.cause)));
        let help = complaint.help.as_deref().map(|help| Level::HELP.message(printable(help)));
        let (place, line, group) = match origin {
            Origin::File { start, end } => {
                let text = &source.text;
                let start = text.floor_char_boundary(start);
                // Only the first line of a long value is underlined.
                let end = text.ceil_char_boundary(end.clamp(start, end_of_line(text, start)));
                let snippet = Snippet::source(text)
                    .path(printable(&source.file))
                    .annotation(AnnotationKind::Primary.span(start..end));
                let line = text[..start].matches('\n').count() + 1;
                (source.file.clone(), Some(line), title.element(snippet))
            }
            Origin::SetArgument(index) => {
                let place = format!("--set {}", source.sets[index]);
                let path = annotate_snippets::Origin::path(printable(&place).into_owned());
                (place, None, title.element(path))
            }
        };
        let rendered = Renderer::plain().render(&[group.elements(help)]);
        Self { place, line, complaint, rendered }
    }
}

/// The mistakes that keep a plan from compiling, in the order in which they were written.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PlanError {
    pub problems: Vec<Problem>,
    /// How many mistakes were found, which may be more than `problems` holds.
    total: usize,
}

impl fmt::Display for PlanError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shown = self.problems.len();
        if self.total == 1 {
            write!(f, "the plan has a mistake")?;
        } else if self.total == shown {
            write!(f, "the plan has {shown} mistakes")?;
        } else {
            write!(f, "the plan has more mistakes than these first {shown}")?;
        }
        for problem in &self.problems {
            write!(f, "\n\n{}", problem.rendered)?;
        }
        Ok(())
    }
}

impl std::error::Error for PlanError {}
