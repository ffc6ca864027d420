//! A TOML file as a tree, with typed ways to read its values.
//!
//! Every key and value remembers where it was written, so that a mistake can be shown in its place.
//! Keys are converted to lower case.

use std::collections::HashSet;
use std::ops::{Range, RangeInclusive};
use std::str::FromStr;

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use crate::complaint::{Complaint, check_line};
use crate::problems::{Origin, Problems};

/// A value, with the place where it was written.
#[derive(Debug, Clone)]
pub struct Node {
    pub origin: Origin,
    pub value: Value,
}

#[derive(Debug, Clone)]
pub enum Value {
    /// A string, number, boolean or date. All are kept as text, so `32` and `"32"` mean the same.
    Scalar(String),
    List(Vec<Node>),
    Table(Table),
}

/// A table's keys and values, in the order in which they were written.
#[derive(Debug, Clone, Default)]
pub struct Table {
    pub fields: Vec<Field>,
}

/// One `key = value` of a table.
#[derive(Debug, Clone)]
pub struct Field {
    pub key: String,
    /// Where the key was written. The value has its own origin, in `node`.
    pub origin: Origin,
    pub node: Node,
}

/// Turns a range of bytes in the parsed text into the origin that a message should show.
type Locate<'a> = &'a dyn Fn(Range<usize>) -> Origin;

/// Parses `text`. A line that is not TOML is added to `problems`, and the other lines are kept.
///
/// `what` names the file in the advice, as in "a plan". `examples` are correct lines, and the one
/// with the same key as a bad line is suggested.
pub fn parse(text: &str, what: &str, examples: &[&str], problems: &mut Problems) -> Table {
    let (table, errors) = DeTable::parse_recoverable(text);
    for error in errors {
        if problems.is_full() {
            break;
        }
        let span = error.span().unwrap_or(0..0);
        let line_start = text[..span.start].rfind('\n').map_or(0, |newline| newline + 1);
        let line = text[line_start..].lines().next().unwrap_or_default();
        let help = match (pasting_help(line), example_for(line, examples)) {
            (Some(help), _) => help.to_owned(),
            (None, Some(help)) => help,
            (None, None) => format!(
                "{what} is TOML: text, sizes and durations go in quotes, and each key appears once"
            ),
        };
        problems.add_syntax_error(text, span, Complaint::new(error.message()).help(help));
    }
    Table::convert(table.get_ref(), &Origin::from, problems)
}

/// Says how to fix a `line` of TOML that looks as if it was pasted from a web page or a word
/// processor.
fn pasting_help(line: &str) -> Option<&'static str> {
    let before_comment = line.split('#').next().unwrap_or_default();
    if before_comment.contains(['“', '”', '‘', '’']) {
        Some("use straight quotes")
    } else if before_comment.contains('\u{a0}') {
        Some("replace this line's no-break spaces with plain ones")
    } else if before_comment.starts_with("```") {
        Some("remove this line of Markdown")
    } else {
        None
    }
}

/// Suggests the one of the `examples` that has the key with which `line` begins.
pub(crate) fn example_for(line: &str, examples: &[&str]) -> Option<String> {
    let key = first_key(line)?;
    let example = examples.iter().find(|example| first_key(example) == Some(key))?;
    Some(format!("write it like {example}"))
}

/// The key or the table name with which a line of TOML begins.
fn first_key(line: &str) -> Option<&str> {
    line.split([' ', '=', '[', ']']).find(|word| !word.is_empty())
}

/// Parses a number, which may keep TOML's underscores if it was in quotes.
pub(crate) fn parse_number<T: FromStr>(text: &str) -> Option<T> {
    text.replace('_', "").parse().ok()
}

impl Node {
    /// Parses the value of a `--set`. A value that is not TOML is taken as a string, so that users
    /// need not get quotes past their shell.
    pub fn from_argument(text: &str, origin: Origin, problems: &mut Problems) -> Self {
        match DeValue::parse(text) {
            Ok(value) => Self::convert(&value, &|_| origin, problems),
            Err(_) => Self { origin, value: Value::Scalar(text.to_owned()) },
        }
    }

    fn convert(value: &Spanned<DeValue>, locate: Locate, problems: &mut Problems) -> Self {
        let converted = match value.get_ref() {
            DeValue::String(text) => Value::Scalar(text.to_string()),
            // TOML allows hexadecimal, octal and binary, but the code that reads values expects
            // decimal, so every integer is rewritten in decimal.
            DeValue::Integer(integer) => {
                match i128::from_str_radix(integer.as_str(), integer.radix()) {
                    Ok(number) => Value::Scalar(number.to_string()),
                    Err(_) => Value::Scalar(integer.to_string()),
                }
            }
            DeValue::Float(float) => Value::Scalar(float.to_string()),
            DeValue::Boolean(boolean) => Value::Scalar(boolean.to_string()),
            DeValue::Datetime(date) => Value::Scalar(date.to_string()),
            DeValue::Array(items) => Value::List(
                items.iter().map(|item| Self::convert(item, locate, problems)).collect(),
            ),
            DeValue::Table(table) => Value::Table(Table::convert(table, locate, problems)),
        };
        Self { origin: locate(value.span()), value: converted }
    }

    /// Reads a single value as text, with no spaces around it. A list or a table is a mistake.
    pub fn text(&self) -> Result<&str, Complaint> {
        match &self.value {
            Value::Scalar(text) => Ok(text.trim()),
            Value::List(_) => Err(Complaint::new("expected one value, not a list")
                .help("to try each of several values, put the list in `matrix = { KEY = [...] }`")),
            Value::Table(_) => Err(Complaint::new("expected one value, not a table")
                .help("write it as KEY = \"VALUE\"")),
        }
    }

    /// Reads text that can be shown on one line, such as a name or a title.
    pub fn line(&self) -> Result<String, Complaint> {
        let text = self.text()?;
        check_line(text)?;
        Ok(text.to_owned())
    }

    /// Reads a whole number that lies within `range`.
    pub fn integer(&self, range: RangeInclusive<u32>) -> Result<u32, Complaint> {
        let text = self.text()?;
        match parse_number(text) {
            Some(number) if range.contains(&number) => Ok(number),
            _ => Err(Complaint::new(format!("`{text}` is not allowed here")).help(format!(
                "use a whole number from {} to {}",
                range.start(),
                range.end()
            ))),
        }
    }

    pub fn boolean(&self) -> Result<bool, Complaint> {
        self.choice("answer", &[("true", true), ("false", false)])
    }

    /// Reads one of a fixed set of words, in upper or lower case, and returns its meaning. `what`
    /// names the kind of word in the message, as in "unknown metric".
    pub fn choice<T: Copy>(&self, what: &str, choices: &[(&str, T)]) -> Result<T, Complaint> {
        let word = self.text()?;
        match choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(word)) {
            Some((_, meaning)) => Ok(*meaning),
            None => Err(Complaint::unknown(what, word, choices.iter().map(|(name, _)| *name))),
        }
    }

    /// Returns the items of a list. Any other value counts as a list of one.
    pub fn items(&self) -> &[Node] {
        match &self.value {
            Value::List(items) => items,
            _ => std::slice::from_ref(self),
        }
    }

    /// Returns the items of a list. Any other value counts as a list of one.
    pub fn into_items(self) -> Vec<Node> {
        match self.value {
            Value::List(items) => items,
            _ => vec![self],
        }
    }

    /// Returns this value as a table. For any other value, it adds a problem that shows the
    /// `example`, and returns an empty table so that the caller can go on.
    pub fn into_table(self, example: &str, problems: &mut Problems) -> Table {
        if let Value::Table(table) = self.value {
            return table;
        }
        let complaint = Complaint::new("expected a table of keys").help(format!("write {example}"));
        problems.add(self.origin, complaint);
        Table::default()
    }
}

/// A table is read by taking out each key that the reader knows. Any key that is left at the end
/// is unknown, and [`Table::reject_remaining_keys`] reports it.
impl Table {
    fn convert(table: &DeTable, locate: Locate, problems: &mut Problems) -> Self {
        let mut seen_keys = HashSet::new();
        let mut fields = Vec::new();
        for (key, value) in table {
            let origin = locate(key.span());
            let key = key.get_ref().trim().to_lowercase();
            if seen_keys.insert(key.clone()) {
                fields.push(Field { key, origin, node: Node::convert(value, locate, problems) });
            } else {
                let complaint = Complaint::new(format!("`{key}` is given twice"))
                    .help("case does not matter in a key: keep one");
                problems.add(origin, complaint);
            }
        }
        Self { fields }
    }

    pub fn get(&self, key: &str) -> Option<&Field> {
        self.fields.iter().find(|field| field.key == key)
    }

    pub fn has(&self, key: &str) -> bool {
        self.get(key).is_some()
    }

    /// Removes `key` from the table, and returns its value.
    pub fn take(&mut self, key: &str) -> Option<Node> {
        let index = self.fields.iter().position(|field| field.key == key)?;
        Some(self.fields.remove(index).node)
    }

    /// Removes `key`, and returns the items of its list. An absent key gives an empty list.
    pub fn take_list(&mut self, key: &str) -> Vec<Node> {
        self.take(key).map(Node::into_items).unwrap_or_default()
    }

    /// Removes `key`, and returns its table. An absent key gives an empty table.
    pub fn take_table(&mut self, key: &str, example: &str, problems: &mut Problems) -> Table {
        self.take(key).map(|node| node.into_table(example, problems)).unwrap_or_default()
    }

    /// Removes `key`, and reads its value with `read`. Returns `None` if the key is absent, or if
    /// its value is a mistake, which is added to `problems`.
    pub fn read<T>(
        &mut self,
        key: &str,
        problems: &mut Problems,
        read: impl FnOnce(&Node) -> Result<T, Complaint>,
    ) -> Option<T> {
        let node = self.take(key)?;
        problems.check(node.origin, read(&node))
    }

    /// Adds `field`, in place of any field with the same key.
    pub fn set(&mut self, field: Field) {
        self.take(&field.key);
        self.fields.push(field);
    }

    /// Reports each key that has not been taken as unknown, and suggests one of the `known` keys.
    pub fn reject_remaining_keys(self, known: &[&str], problems: &mut Problems) {
        for field in self.fields {
            let complaint = Complaint::unknown("key", &field.key, known.iter().copied());
            problems.add(field.origin, complaint);
        }
    }
}
