//! TOML as a tree in which every key and value knows where it was written, and typed ways to read
//! it. Keys are in lower case.

use std::ops::RangeInclusive;

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::problem::{Origin, Problems};
use crate::text::{Complaint, check_line, pasting_help};

#[derive(Debug, Clone)]
pub(super) struct Node {
    pub origin: Origin,
    pub value: Value,
}

#[derive(Debug, Clone)]
pub(super) enum Value {
    Text(String),
    /// A number, a boolean or a date, as text. Quoting one changes nothing.
    Bare(String),
    List(Vec<Node>),
    Table(Table),
}

#[derive(Debug, Clone, Default)]
pub(super) struct Table(pub Vec<Field>);

#[derive(Debug, Clone)]
pub(super) struct Field {
    pub key: String,
    pub origin: Origin,
    pub node: Node,
}

/// Reads as much of `text` as is TOML.
pub(super) fn parse(text: &str, problems: &mut Problems) -> Table {
    let (table, errors) = DeTable::parse_recoverable(text);
    for error in errors {
        let span = error.span().unwrap_or(0..0);
        let start = text[..span.start].rfind('\n').map_or(0, |end| end + 1);
        let help = text[start..].lines().next().and_then(pasting_help).unwrap_or(
            "a plan is TOML: text, sizes and durations go in quotes, and each key appears once",
        );
        problems.add_syntax(text, span, Complaint::new(error.message()).help(help));
    }
    Table::convert(table.get_ref(), &Origin::from, problems)
}

impl Node {
    /// Reads the value of a `--set`. What is not TOML is text, so the shell needs no quotes.
    pub fn argument(text: &str, origin: Origin, problems: &mut Problems) -> Self {
        match DeValue::parse(text) {
            Ok(value) => Self::convert(&value, &|_| origin, problems),
            Err(_) => Self { origin, value: Value::Text(text.to_owned()) },
        }
    }

    fn convert(value: &Spanned<DeValue>, place: Place, problems: &mut Problems) -> Self {
        let converted = match value.get_ref() {
            DeValue::String(text) => Value::Text(text.trim().to_owned()),
            DeValue::Integer(integer) => Value::Bare(
                i128::from_str_radix(integer.as_str(), integer.radix())
                    .map_or_else(|_| integer.to_string(), |number| number.to_string()),
            ),
            DeValue::Float(float) => Value::Bare(float.to_string()),
            DeValue::Boolean(boolean) => Value::Bare(boolean.to_string()),
            DeValue::Datetime(date) => Value::Bare(date.to_string()),
            DeValue::Array(items) => {
                Value::List(items.iter().map(|it| Self::convert(it, place, problems)).collect())
            }
            DeValue::Table(table) => Value::Table(Table::convert(table, place, problems)),
        };
        Self { origin: place(value.span()), value: converted }
    }

    /// The one value that this is.
    pub fn text(&self) -> Result<&str, Complaint> {
        match &self.value {
            Value::Text(text) | Value::Bare(text) => Ok(text),
            Value::List(_) => Err(Complaint::new("expected one value, not a list")
                .help("to try each of several values, put the list in `matrix = { KEY = [...] }`")),
            Value::Table(_) => Err(Complaint::new("expected one value, not a table")
                .help("write it as KEY = \"VALUE\"")),
        }
    }

    /// Text that is fit to show on one line.
    pub fn line(&self) -> Result<String, Complaint> {
        let text = self.text()?;
        check_line(text).map(|()| text.to_owned())
    }

    pub fn integer(&self, range: RangeInclusive<u32>) -> Result<u32, Complaint> {
        let text = self.text()?;
        text.parse().ok().filter(|number| range.contains(number)).ok_or_else(|| {
            Complaint::new(format!("`{text}` is not allowed here")).help(format!(
                "use a whole number from {} to {}",
                range.start(),
                range.end()
            ))
        })
    }

    pub fn boolean(&self) -> Result<bool, Complaint> {
        self.choice("answer", &[("true", true), ("false", false)])
    }

    /// The meaning of one of a fixed set of words, in any case.
    pub fn choice<T: Copy>(&self, what: &str, choices: &[(&str, T)]) -> Result<T, Complaint> {
        let word = self.text()?;
        let found = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(word));
        found
            .map(|(_, meaning)| *meaning)
            .ok_or_else(|| Complaint::unknown(what, word, choices.iter().map(|(name, _)| *name)))
    }

    /// The items of a list, or else this value alone.
    pub fn items(&self) -> &[Node] {
        match &self.value {
            Value::List(items) => items,
            _ => std::slice::from_ref(self),
        }
    }

    pub fn into_items(self) -> Vec<Node> {
        match self.value {
            Value::List(items) => items,
            _ => vec![self],
        }
    }

    /// The table that this is, or else an empty one and a problem.
    pub fn into_table(self, example: &str, problems: &mut Problems) -> Table {
        if let Value::Table(table) = self.value {
            return table;
        }
        let complaint = Complaint::new("expected a table of keys").help(format!("write {example}"));
        problems.add(self.origin, complaint);
        Table::default()
    }
}

type Place<'a> = &'a dyn Fn(std::ops::Range<usize>) -> Origin;

impl Table {
    fn convert(table: &DeTable, place: Place, problems: &mut Problems) -> Self {
        let mut seen = std::collections::HashSet::new();
        let mut fields = Vec::new();
        for (key, value) in table {
            let (key, origin) = (key.get_ref().trim().to_lowercase(), place(key.span()));
            if seen.insert(key.clone()) {
                fields.push(Field { key, origin, node: Node::convert(value, place, problems) });
            } else {
                let twice = Complaint::new(format!("`{key}` is given twice"));
                problems.add(origin, twice.help("case does not matter in a key: keep one"));
            }
        }
        Self(fields)
    }

    pub fn get(&self, key: &str) -> Option<&Field> {
        self.0.iter().find(|field| field.key == key)
    }

    pub fn take(&mut self, key: &str) -> Option<Node> {
        let index = self.0.iter().position(|field| field.key == key)?;
        Some(self.0.remove(index).node)
    }

    pub fn take_table(&mut self, key: &str, example: &str, problems: &mut Problems) -> Table {
        self.take(key).map(|node| node.into_table(example, problems)).unwrap_or_default()
    }

    /// Takes `key` out and reads its value. `None` if it is absent or wrong.
    pub fn read<T>(
        &mut self,
        key: &str,
        problems: &mut Problems,
        read: impl FnOnce(&Node) -> Result<T, Complaint>,
    ) -> Option<T> {
        let node = self.take(key)?;
        problems.check(node.origin, read(&node))
    }

    pub fn set(&mut self, field: Field) {
        self.take(&field.key);
        self.0.push(field);
    }

    /// Complains of every key that is left.
    pub fn reject_rest(self, known: &[&str], problems: &mut Problems) {
        for field in self.0 {
            problems
                .add(field.origin, Complaint::unknown("key", &field.key, known.iter().copied()));
        }
    }
}
