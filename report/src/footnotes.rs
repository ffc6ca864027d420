//! The numbering of a report's footnotes.
//!
//! Each footnote explains a *note*, which is a warning on a figure and has a code such as
//! `host-bound`. A *doubt* is a note together with the step that it came from. A figure *inherits*
//! the notes of the steps that prepared the drive for it.

use std::collections::HashSet;

use indexmap::IndexMap;
use ssdrig_model::doubt::{Doubt, DoubtSource, Doubts};
use ssdrig_model::results::Row;
use ssdrig_model::text::counted;

use crate::display;
use crate::document::Footnote;

/// One note code gets at most this many footnotes with their own text. Any further texts with that
/// code share one extra footnote. A note's text quotes figures, so without this limit a step that
/// sweeps a setting could get a different footnote for every value.
const MAX_FOOTNOTES_PER_CODE: usize = 3;

/// A footnote names at most this many of the steps that have its note.
const MAX_NAMED_LOCATIONS: usize = 3;

/// The footnotes of one report, while its tables are being built.
///
/// Call [`mark`](Self::mark) or [`mark_rows`](Self::mark_rows) for each figure, in the order in
/// which the report shows the figures. A note gets the next number when it is first marked, and
/// keeps it. Then call [`finish`](Self::finish) for the texts that those numbers refer to.
#[derive(Debug, Default)]
pub(crate) struct Footnotes(IndexMap<FootnoteKey, FootnoteUses>);

/// What makes two notes the same footnote.
#[derive(Debug, PartialEq, Eq, Hash)]
struct FootnoteKey {
    code: String,
    /// The note's text, or `None` for the footnote that all of a code's further texts share.
    text: Option<String>,
}

/// What is known about the figures that refer to one footnote.
#[derive(Debug, Default)]
struct FootnoteUses {
    /// The step that the note came from. This is set only if the report marks a figure that
    /// inherits the note.
    inherited_from: Option<String>,
    /// The step and drive of each row that has the note itself.
    locations: Vec<String>,
    /// The different texts that the footnote stands for.
    texts: HashSet<String>,
}

impl Footnotes {
    /// Returns the mark for a figure with these `doubts`, such as `[1,3]`. The mark is empty if
    /// there are no doubts.
    pub fn mark(&mut self, doubts: &Doubts) -> String {
        let numbers = doubts.iter().map(|doubt| self.register(doubt)).collect();
        format_mark(numbers)
    }

    /// Returns the mark for the rows' own notes, leaving out inherited ones. It also records each
    /// note's step and drive.
    pub fn mark_rows<'a, 'b: 'a>(&mut self, rows: impl IntoIterator<Item = &'a Row<'b>>) -> String {
        let mut numbers = Vec::new();
        for row in rows {
            for note in &row.notes {
                let doubt = Doubt::new(note, row, DoubtSource::Own);
                let number = self.register(&doubt);
                let mut location = doubt.step + &display::attempt_suffix(row);
                if let Some(drive) = row.drive {
                    location += &format!(" on {}", drive.name);
                }
                self.0[number - 1].locations.push(location);
                numbers.push(number);
            }
        }
        format_mark(numbers)
    }

    /// Returns the number of the footnote for `doubt`, and adds that footnote if it is new.
    fn register(&mut self, doubt: &Doubt) -> usize {
        let mut key = FootnoteKey { code: doubt.code.clone(), text: Some(doubt.text.clone()) };
        let footnotes_of_code = self.0.keys().filter(|known| known.code == doubt.code).count();
        if footnotes_of_code >= MAX_FOOTNOTES_PER_CODE && !self.0.contains_key(&key) {
            key.text = None;
        }

        let entry = self.0.entry(key);
        let number = entry.index() + 1;
        let uses = entry.or_default();
        if doubt.source == DoubtSource::Preparation && uses.inherited_from.is_none() {
            uses.inherited_from = Some(doubt.step.clone());
        }
        uses.texts.insert(doubt.text.clone());
        number
    }

    /// Returns the footnotes in the order of their numbers.
    pub fn finish(self) -> Vec<Footnote> {
        let mut footnotes = Vec::new();
        for (key, uses) in self.0 {
            let text = match (key.text, &uses.inherited_from) {
                (Some(text), Some(step)) => format!(
                    "{text} This note is about `{step}`, and also marks the figures that depend on \
                     that step."
                ),
                (Some(text), None) => text,
                (None, _) => format!(
                    "This note came {}, with different figures. The run's JSON has each one.",
                    counted(uses.texts.len(), "more time")
                ),
            };
            let locations = locations_sentence(&uses.locations);
            footnotes.push(Footnote { code: key.code, text, locations });
        }
        footnotes
    }
}

fn locations_sentence(locations: &[String]) -> String {
    if locations.is_empty() {
        return String::new();
    }
    if locations.len() <= MAX_NAMED_LOCATIONS {
        return format!("At {}.", locations.join("; "));
    }
    let (named, unnamed) = locations.split_at(MAX_NAMED_LOCATIONS);
    format!("At {}; and {} more, which the JSON lists.", named.join("; "), unnamed.len())
}

fn format_mark(mut numbers: Vec<usize>) -> String {
    if numbers.is_empty() {
        return String::new();
    }
    numbers.sort_unstable();
    numbers.dedup();
    let numbers: Vec<String> = numbers.iter().map(ToString::to_string).collect();
    format!("[{}]", numbers.join(","))
}
