//! Numbering the notes of a page, in the order in which they are first marked.

use std::collections::HashSet;

use indexmap::IndexMap;
use ssdrig_model::results::{Doubt, Doubts, Row, Source};
use ssdrig_model::text::counted;

use crate::document::Footnote;

/// A matrix can earn one note at each of its points, with other figures. Past this many, they share one.
const MOST_OF_A_CODE: usize = 3;
const MOST_PLACES: usize = 3;

/// Each footnote is known by its code and its text. The one that the rest of a code share has no text.
#[derive(Debug, Default)]
pub(crate) struct Footnotes(IndexMap<(String, Option<String>), Marks>);

#[derive(Debug, Default)]
struct Marks {
    /// The step that has the note, if the page also marks it on a figure that only inherits it.
    inherited_from: Option<String>,
    places: Vec<String>,
    texts: HashSet<String>,
}

impl Footnotes {
    /// The mark for a figure with these `doubts`: such as `[1,3]`, or nothing.
    pub fn mark(&mut self, doubts: &Doubts) -> String {
        in_brackets(doubts.iter().map(|doubt| self.number(doubt)).collect())
    }

    /// The mark for the notes that `rows` have themselves. It remembers where they are.
    pub fn mark_rows<'a, 'b: 'a>(&mut self, rows: impl IntoIterator<Item = &'a Row<'b>>) -> String {
        let mut numbers = Vec::new();
        for row in rows {
            for note in &row.notes {
                let doubt = Doubt::new(note, row, Source::Own);
                let number = self.number(&doubt);
                let on = row.drive.map(|drive| format!(" on {}", drive.name)).unwrap_or_default();
                self.0[number - 1].places.push(format!("{}{on}", doubt.step));
                numbers.push(number);
            }
        }
        in_brackets(numbers)
    }

    fn number(&mut self, doubt: &Doubt) -> usize {
        let mut key = (doubt.code.clone(), Some(doubt.text.clone()));
        let alike = self.0.keys().filter(|(code, _)| *code == doubt.code).count();
        if alike >= MOST_OF_A_CODE && !self.0.contains_key(&key) {
            key.1 = None;
        }
        let entry = self.0.entry(key);
        let number = entry.index() + 1;
        let marks = entry.or_default();
        if doubt.source == Source::Preparation && marks.inherited_from.is_none() {
            marks.inherited_from = Some(doubt.step.clone());
        }
        marks.texts.insert(doubt.text.clone());
        number
    }

    /// In the order of their numbers.
    pub fn finish(self) -> Vec<Footnote> {
        let mut footnotes = Vec::new();
        for ((code, text), Marks { inherited_from, places, texts }) in self.0 {
            let text = match (text, inherited_from) {
                (Some(text), Some(step)) => {
                    format!(
                        "{text} This is about `{step}`, and it marks the figures that depend on that step too."
                    )
                }
                (Some(text), None) => text,
                (None, _) => format!(
                    "The same again, {} with other figures. The run's JSON has each.",
                    counted(texts.len(), "more time")
                ),
            };
            let named = places[..places.len().min(MOST_PLACES)].join("; ");
            let places = match places.len() {
                0 => String::new(),
                1..=MOST_PLACES => format!("At {named}."),
                count => {
                    format!("At {named}; and {} more, which the JSON has.", count - MOST_PLACES)
                }
            };
            footnotes.push(Footnote { code, text, places });
        }
        footnotes
    }
}

fn in_brackets(mut numbers: Vec<usize>) -> String {
    numbers.sort_unstable();
    numbers.dedup();
    let numbers: Vec<_> = numbers.iter().map(ToString::to_string).collect();
    if numbers.is_empty() { String::new() } else { format!("[{}]", numbers.join(",")) }
}
