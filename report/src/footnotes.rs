//! Numbering the notes of a page, in the order in which they are first marked.

use indexmap::IndexMap;
use ssdrig_model::note::Note;

use crate::document::Footnote;

/// A matrix can earn one note at each of its points, with other figures. Past this many, they share one.
const MOST_OF_A_CODE: usize = 3;
const MOST_PLACES: usize = 3;
const THE_REST: &str = "The same again, with other figures. The run's JSON has each.";

#[derive(Debug, Default)]
pub(crate) struct Footnotes<'a>(IndexMap<(&'a str, &'a str), Vec<String>>);

impl<'a> Footnotes<'a> {
    /// Such as `[1,3]`, or nothing.
    pub fn mark(&mut self, notes: impl IntoIterator<Item = &'a Note>) -> String {
        let mut numbers: Vec<_> = notes.into_iter().map(|note| self.number(note)).collect();
        numbers.sort_unstable();
        numbers.dedup();
        let numbers: Vec<_> = numbers.iter().map(ToString::to_string).collect();
        if numbers.is_empty() { String::new() } else { format!("[{}]", numbers.join(",")) }
    }

    /// The same, remembering the `place` that has them.
    pub fn mark_at(&mut self, place: &str, notes: &'a [Note]) -> String {
        for note in notes {
            let index = self.number(note) - 1;
            self.0[index].push(place.to_owned());
        }
        self.mark(notes)
    }

    fn number(&mut self, Note { code, text, .. }: &'a Note) -> usize {
        let has_room = self.0.keys().filter(|it| it.0 == code).count() < MOST_OF_A_CODE;
        let text = if has_room || self.0.contains_key(&(code.as_str(), text.as_str())) {
            text
        } else {
            THE_REST
        };
        let entry = self.0.entry((code, text));
        let index = entry.index();
        entry.or_default();
        index + 1
    }

    /// In the order of their numbers.
    pub fn finish(self) -> Vec<Footnote> {
        let footnote = |((code, text), places): ((&str, &str), Vec<String>)| {
            let named = places[..places.len().min(MOST_PLACES)].join("; ");
            let places = match places.len() {
                0 => String::new(),
                1..=MOST_PLACES => format!("At {named}."),
                count => format!("At {named}; and {} more.", count - MOST_PLACES),
            };
            Footnote { code: code.to_owned(), text: text.to_owned(), places }
        };
        self.0.into_iter().map(footnote).collect()
    }
}
