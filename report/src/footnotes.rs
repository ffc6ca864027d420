//! Numbering the notes of a page, in the order in which they are first marked.

use indexmap::IndexSet;
use ssdrig_model::note::Note;

/// A matrix can earn one note at each of its points, with other figures. Past this many, they share one.
const MOST_OF_A_CODE: usize = 3;
const THE_REST: &str = "The same again, with other figures. The run's JSON has each.";

#[derive(Debug, Default)]
pub(crate) struct Footnotes<'a>(IndexSet<(&'a str, &'a str)>);

impl<'a> Footnotes<'a> {
    /// Such as `[1,3]`, or nothing.
    pub fn mark(&mut self, notes: impl IntoIterator<Item = &'a Note>) -> String {
        let mut numbers: Vec<_> = notes.into_iter().map(|note| self.number(note)).collect();
        numbers.sort_unstable();
        numbers.dedup();
        let numbers: Vec<_> = numbers.iter().map(ToString::to_string).collect();
        if numbers.is_empty() { String::new() } else { format!("[{}]", numbers.join(",")) }
    }

    fn number(&mut self, Note { code, text, .. }: &'a Note) -> usize {
        let has_room = self.0.iter().filter(|it| it.0 == code).count() < MOST_OF_A_CODE;
        let text = if has_room || self.0.contains(&(code.as_str(), text.as_str())) {
            text
        } else {
            THE_REST
        };
        self.0.insert_full((code, text)).0 + 1
    }

    /// Each one's code and text, in the order of their numbers.
    pub fn list(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().copied()
    }
}
