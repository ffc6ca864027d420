//! Numbering the notes of a page, in the order in which they are first marked.

use indexmap::IndexSet;
use ssdrig_model::note::Note;

#[derive(Debug, Default)]
pub(crate) struct Footnotes<'a>(IndexSet<(&'a str, &'a str)>);

impl<'a> Footnotes<'a> {
    /// Such as `[1,3]`, or nothing.
    pub fn mark(&mut self, notes: impl IntoIterator<Item = &'a Note>) -> String {
        let mut numbers: Vec<_> = notes
            .into_iter()
            .map(|note| self.0.insert_full((&note.code, &note.text)).0 + 1)
            .collect();
        numbers.sort_unstable();
        numbers.dedup();
        let numbers: Vec<_> = numbers.iter().map(ToString::to_string).collect();
        if numbers.is_empty() { String::new() } else { format!("[{}]", numbers.join(",")) }
    }

    /// Each with its number, its code and its text.
    pub fn list(&self) -> impl Iterator<Item = (usize, &str, &str)> {
        (1..).zip(&self.0).map(|(number, (code, text))| (number, *code, *text))
    }
}
