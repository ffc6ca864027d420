//! Shows each of a plan's mistakes under the line that has it.

use std::fmt;

use annotate_snippets::{AnnotationKind, Group, Level, Renderer, Snippet};
use ssdrig_model::plan::PlanSource;
use ssdrig_model::text::{Complaint, printable};
use ssdrig_toml_reader::end_of_line;
pub(crate) use ssdrig_toml_reader::{Origin, Problems};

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
    /// Whether more mistakes were found than `problems` holds.
    has_more: bool,
}

impl PlanError {
    pub(crate) fn new(found: Problems, source: &PlanSource) -> Self {
        let has_more = found.is_full();
        let problems =
            found.into_shown().map(|(origin, complaint)| Problem::new(source, origin, complaint));
        Self { problems: problems.collect(), has_more }
    }
}

impl fmt::Display for PlanError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shown = self.problems.len();
        if shown == 1 {
            write!(f, "the plan has a mistake")?;
        } else if !self.has_more {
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
