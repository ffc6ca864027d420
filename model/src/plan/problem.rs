//! A plan's mistakes: collecting all of them, and showing each in its place.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;

use annotate_snippets::{AnnotationKind, Group, Level, Renderer, Snippet};

use super::PlanSource;
use crate::text::{Complaint, printable};

/// The most problems that are shown. A file with more is not a plan at all.
const MAX_SHOWN: usize = 50;

/// Where a key or a value was written.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Origin {
    /// Between these bytes of the plan's text.
    File(usize, usize),
    /// In the `--set` of this index.
    Set(usize),
}

impl From<Range<usize>> for Origin {
    fn from(span: Range<usize>) -> Self {
        Self::File(span.start, span.end)
    }
}

/// The mistakes found so far: one for each place and cause, however many steps inherit it.
#[derive(Debug, Default)]
pub(super) struct Problems {
    found: BTreeMap<(Origin, String), Option<String>>,
    /// Lines that are not TOML. Whatever else seems wrong on them follows from that.
    broken_lines: Vec<Range<usize>>,
}

impl Problems {
    pub fn add(&mut self, origin: Origin, complaint: Complaint) {
        if !self.is_broken(origin) {
            self.found.insert((origin, complaint.cause), complaint.help);
        }
    }

    pub fn add_syntax(&mut self, text: &str, span: Range<usize>, complaint: Complaint) {
        let at = text.floor_char_boundary(span.start);
        let start = text[..at].rfind('\n').map_or(0, |newline| newline + 1);
        let end = text[at..].find('\n').map_or(text.len(), |newline| at + newline);
        if self.broken_lines.len() <= MAX_SHOWN && !self.is_broken(span.clone().into()) {
            self.add(span.into(), complaint);
            self.broken_lines.push(start..end + 1);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.found.is_empty()
    }

    pub fn has_syntax_errors(&self) -> bool {
        !self.broken_lines.is_empty()
    }

    fn is_broken(&self, origin: Origin) -> bool {
        matches!(origin, Origin::File(at, _) if self.broken_lines.iter().any(|it| it.contains(&at)))
    }

    /// The value, or `None` with its complaint recorded.
    pub fn check<T>(&mut self, origin: Origin, result: Result<T, Complaint>) -> Option<T> {
        result.map_err(|complaint| self.add(origin, complaint)).ok()
    }

    pub fn finish(self, source: &PlanSource) -> Result<(), PlanError> {
        if self.found.is_empty() {
            return Ok(());
        }
        let total = self.found.len();
        let problems = (self.found.into_iter().take(MAX_SHOWN))
            .map(|((origin, cause), help)| Problem::new(source, origin, Complaint { cause, help }));
        Err(PlanError { problems: problems.collect(), total })
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Problem {
    /// The plan's file, or the `--set` argument.
    pub place: String,
    /// From 1; `None` in an argument.
    pub line: Option<usize>,
    pub complaint: Complaint,
    rendered: String,
}

impl Problem {
    fn new(source: &PlanSource, origin: Origin, complaint: Complaint) -> Self {
        let title = Level::ERROR.primary_title(printable(&complaint.cause));
        let help = complaint.help.as_deref().map(|help| Level::HELP.message(printable(help)));
        let (place, line, group) = match origin {
            Origin::File(start, end) => {
                let text = &source.text;
                let start = text.floor_char_boundary(start);
                let line_end = text[start..].find('\n').map_or(text.len(), |it| start + it);
                let span = start..text.ceil_char_boundary(end.clamp(start, line_end));
                let snippet = Snippet::source(text)
                    .path(printable(&source.file))
                    .annotation(AnnotationKind::Primary.span(span));
                let line = text[..start].matches('\n').count() + 1;
                (source.file.clone(), Some(line), Group::with_title(title).element(snippet))
            }
            Origin::Set(index) => {
                let place = format!("--set {}", source.sets[index]);
                let path = annotate_snippets::Origin::path(printable(&place).into_owned());
                (place, None, Group::with_title(title).element(path))
            }
        };
        let rendered = Renderer::plain().render(&[group.elements(help)]);
        Self { place, line, complaint, rendered }
    }
}

/// All that is wrong with a plan, in the order of its file.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub struct PlanError {
    pub problems: Vec<Problem>,
    total: usize,
}

impl fmt::Display for PlanError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.total, self.problems.len()) {
            (1, _) => write!(f, "the plan has a mistake")?,
            (total, shown) if total == shown => write!(f, "the plan has {total} mistakes")?,
            (_, shown) => write!(f, "the plan has more mistakes than these first {shown}")?,
        }
        self.problems.iter().try_for_each(|problem| write!(f, "\n\n{}", problem.rendered))
    }
}
