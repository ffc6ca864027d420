//! What a report says to people, before it has a format. All of its text is raw, and each format
//! escapes it.

use crate::chart::Pen;
use crate::status::{Badge, Tone};
use crate::table::Table;

/// The tables and sentences of one report, for a terminal, Markdown or HTML.
#[derive(Debug, Default)]
pub struct Document {
    pub(crate) title: String,
    /// The state or verdict that follows the title.
    pub(crate) status: Option<Badge>,
    /// A short fact, such as the seed, that a terminal puts in brackets after the title.
    pub(crate) title_detail: Option<String>,
    /// The paragraphs directly below the title.
    pub(crate) introduction: Vec<String>,
    pub(crate) warnings: Vec<Warning>,
    /// The gates that failed, which HTML shows first. The other formats have only their table.
    pub(crate) failed_gates: Vec<FailedGate>,
    /// The index of the warning that says no more than that there are `failed_gates`.
    pub(crate) failed_gates_warning: Option<usize>,
    /// Whether a terminal shows all of the above again at the end of a long report, by when it has
    /// scrolled out of sight.
    pub(crate) repeats_heading: bool,
    pub(crate) sections: Vec<Section>,
    /// The footnotes, which cells and findings refer to by their numbers. The first is number 1.
    pub(crate) footnotes: Vec<Footnote>,
    /// The tables of what a reader needs to repeat the test. A terminal leaves them out.
    pub(crate) appendix: Vec<Section>,
    /// The commands and files that follow the appendix. A terminal leaves them out too.
    pub(crate) code_blocks: Vec<CodeBlock>,
}

/// A sentence that casts doubt on a whole report, and is shown above its tables.
#[derive(Debug)]
pub(crate) struct Warning {
    /// The word that introduces the sentence, such as "Warning" or "Damaged".
    pub label: &'static str,
    pub tone: Tone,
    pub text: String,
}

/// A gate (a pass-or-fail limit) that a drive failed.
#[derive(Debug)]
pub(crate) struct FailedGate {
    pub drive: String,
    pub step: String,
    pub figure: String,
    pub unit: String,
    /// Which figures would pass, such as "at least 250.0".
    pub limit: String,
    pub reason: String,
    /// The marks of the figure's footnotes.
    pub notes: String,
}

/// One of the figures that open a page in large type.
#[derive(Debug)]
pub struct KeyFigure {
    pub(crate) label: String,
    pub(crate) value: String,
    pub(crate) unit: String,
    /// The drive that the figure is from, with its colour, if the report has several.
    pub(crate) leader: Option<(String, Pen)>,
    pub(crate) details: Vec<String>,
    /// The codes of the notes (the warnings) on the figure.
    pub(crate) note_codes: Vec<String>,
}

/// A titled table, with the sentences that belong to it. If the table has no rows, only the
/// findings (the conclusions) are shown.
#[derive(Debug, Default)]
pub(crate) struct Section {
    pub title: String,
    pub table: Table,
    /// The sentences below the table, which say how it was measured and what it leaves out.
    pub remarks: Vec<String>,
    pub findings: Vec<Finding>,
    /// Whether Markdown and HTML move this table after the summary tables.
    pub is_detail: bool,
    /// Whether HTML shows this table before the notes and the charts, because it judges the drives.
    pub is_verdict: bool,
    pub concern: Option<Concern>,
}

/// Bad news among the findings that fails no gate. A heading that says "passed" must say this too.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Concern {
    NotSteady,
    NotRecovered,
    Outliers,
}

impl Concern {
    /// Returns the words that follow a run's status in a heading, and the badge that a page shows
    /// in place of that status.
    fn words(self) -> (&'static str, &'static str) {
        match self {
            Self::NotSteady => ("but not steady", "completed, but not steady"),
            Self::NotRecovered => ("but did not recover", "completed, but did not recover"),
            Self::Outliers => ("with outliers", "completed, with outliers"),
        }
    }
}

/// A conclusion in plain words.
#[derive(Debug)]
pub(crate) struct Finding {
    /// The drive, step or night that the conclusion is about.
    pub subject: String,
    pub text: String,
}

/// The explanation of a note, which is a warning on a figure. The explanation is printed once,
/// however many figures have the note.
#[derive(Debug)]
pub(crate) struct Footnote {
    pub code: String,
    pub text: String,
    /// A sentence that names the steps with this note, or an empty string. Markdown and HTML show
    /// this sentence, because they put the footnotes far from the tables.
    pub locations: String,
}

/// A titled block of preformatted text, such as a command or a plan's source.
#[derive(Debug)]
pub(crate) struct CodeBlock {
    pub title: String,
    pub text: String,
}

impl Document {
    /// Returns the badge for the top of a page, which is never green above bad news.
    pub(crate) fn page_status(&self) -> Option<Badge> {
        match self.concern_despite_status() {
            Some(concern) => Some(Badge { text: concern.words().1, tone: Tone::Unsure }),
            None => self.status,
        }
    }

    /// Returns the words that follow the title in a terminal and in Markdown.
    pub(crate) fn status_words(&self) -> Option<String> {
        let status = self.status?.text;
        match self.concern_despite_status() {
            Some(concern) => Some(format!("{status}, {}", concern.words().0)),
            None => Some(status.to_owned()),
        }
    }

    fn concern_despite_status(&self) -> Option<Concern> {
        if self.status?.tone != Tone::Good {
            return None;
        }
        self.sections.iter().find_map(|section| section.concern)
    }

    /// Returns the warnings that a page shows below its failed gates.
    pub(crate) fn page_warnings(&self) -> Vec<&Warning> {
        let mut warnings = Vec::from_iter(&self.warnings);
        if let Some(index) = self.failed_gates_warning {
            warnings.remove(index);
        }
        warnings
    }

    pub(crate) fn findings(&self) -> Vec<&Finding> {
        self.sections.iter().flat_map(|section| &section.findings).collect()
    }

    /// Returns the sections whose tables Markdown and HTML show, in their order: the summaries,
    /// the details and then the appendix.
    pub(crate) fn sections_in_page_order(&self) -> Vec<&Section> {
        let mut sections: Vec<&Section> =
            self.sections.iter().filter(|section| !section.table.is_empty()).collect();
        sections.sort_by_key(|section| section.is_detail);
        sections.extend(&self.appendix);
        sections
    }
}

impl Section {
    pub fn new(title: impl Into<String>, table: Table) -> Self {
        Self { title: title.into(), table, ..Self::default() }
    }
}

/// A piece of a sentence, as [`split_at_backticks`] gives it.
#[derive(Debug)]
pub(crate) enum Fragment<'a> {
    Text(&'a str),
    /// A name or a command that was between backticks.
    Code(&'a str),
}

/// Splits a sentence into its text and the names that it has between backticks.
///
/// A user's own text can hold backticks too. So the whole sentence is returned as text if a
/// backtick is unpaired, or if a pair encloses nothing or an unusual character.
pub(crate) fn split_at_backticks(sentence: &str) -> Vec<Fragment<'_>> {
    let has_unpaired_backtick = sentence.matches('`').count() % 2 == 1;
    if has_unpaired_backtick || sentence.contains("``") {
        return vec![Fragment::Text(sentence)];
    }

    let mut fragments = Vec::new();
    for (index, piece) in sentence.split('`').enumerate() {
        let is_between_backticks = index % 2 == 1;
        if !is_between_backticks {
            fragments.push(Fragment::Text(piece));
        } else if piece.chars().all(is_ordinary_in_a_name) {
            fragments.push(Fragment::Code(piece));
        } else {
            return vec![Fragment::Text(sentence)];
        }
    }
    fragments
}

/// Returns a sentence with quotation marks in place of the backticks round its names.
pub(crate) fn without_backticks(sentence: &str) -> String {
    let mut text = String::new();
    for fragment in split_at_backticks(sentence) {
        match fragment {
            Fragment::Text(piece) => text += piece,
            Fragment::Code(name) => text += &format!("“{name}”"),
        }
    }
    text
}

fn is_ordinary_in_a_name(character: char) -> bool {
    character.is_alphanumeric() || " -_./=:%+±".contains(character)
}
