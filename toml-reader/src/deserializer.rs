//! Gives a document's values to serde.
//!
//! serde stops at its first error, so a file is read in passes. A pass that fails records its
//! mistake in the [`Findings`], and the next pass works round that mistake: it leaves out a wrong
//! value, or gives a [`StandIn`] for a missing one.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Display};
use std::str::FromStr;

use serde::de::{
    self, DeserializeOwned, DeserializeSeed, Deserializer, IntoDeserializer, MapAccess, SeqAccess,
    Visitor,
};
use serde::forward_to_deserialize_any;

use crate::complaint::{Complaint, nearest};
use crate::document::{Field, Node, Table, Value, example_for, parse_number};
use crate::problems::{Origin, Problems};
use crate::stand_in::StandIn;

/// What is known to be wrong with a file. A value is identified by the origin of its key, or by its
/// own origin if it is an item of a list.
#[derive(Debug, Default)]
pub(crate) struct Findings {
    pub problems: Problems,
    /// The values that serde could not take. Later passes leave them out.
    pub left_out: BTreeSet<Origin>,
    /// The keys that each table lacks, or has misspelt. No further mistake is reported in them.
    pub absent_keys: BTreeMap<Origin, BTreeSet<&'static str>>,
    /// The required keys for which each table gets a stand-in.
    pub stand_ins: BTreeMap<Origin, Vec<&'static str>>,
}

/// Why a pass failed.
#[derive(Debug)]
pub(crate) enum ReadError {
    Wrong(Complaint),
    Missing(&'static str),
    /// The mistake is in the findings, and the next pass will work round it.
    Recorded,
}

impl Display for ReadError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Wrong(complaint) => complaint.fmt(f),
            Self::Missing(key) => write!(f, "`{key}` is missing"),
            Self::Recorded => f.write_str("the file has a mistake"),
        }
    }
}

impl std::error::Error for ReadError {}

impl de::Error for ReadError {
    fn custom<T: Display>(message: T) -> Self {
        Self::Wrong(Complaint::new(message.to_string()))
    }

    fn missing_field(key: &'static str) -> Self {
        Self::Missing(key)
    }
}

/// Reads a `T` from the `root` of a file. Returns `None` if not even stand-ins can make one, or if
/// there are too many mistakes to go on.
pub(crate) fn read<T: DeserializeOwned>(
    root: &Node,
    examples: &[&str],
    findings: &RefCell<Findings>,
) -> Option<T> {
    let reader =
        NodeReader { node: root, id: root.origin, key: "", is_item: false, examples, findings };
    // Each pass that fails leaves out one more value or adds one more stand-in, so the loop ends.
    loop {
        if let Ok(value) = reader.read(std::marker::PhantomData) {
            return Some(value);
        }
        let findings = findings.borrow();
        if findings.left_out.contains(&root.origin) || findings.problems.is_full() {
            return None;
        }
    }
}

/// The deserializer of one value.
#[derive(Clone, Copy)]
struct NodeReader<'a> {
    node: &'a Node,
    /// What identifies the value in the findings.
    id: Origin,
    /// The key of the value, or of the list that it is in. The top level has an empty key.
    key: &'a str,
    is_item: bool,
    examples: &'a [&'a str],
    findings: &'a RefCell<Findings>,
}

impl<'a> NodeReader<'a> {
    /// Reads the value. A mistake in the value itself is recorded here, where its place is known.
    fn read<'de, S: DeserializeSeed<'de>>(self, seed: S) -> Result<S::Value, ReadError> {
        seed.deserialize(self).map_err(|error| {
            match error {
                ReadError::Wrong(complaint) => self.record_wrong(complaint),
                ReadError::Missing(key) => self.record_missing(key),
                ReadError::Recorded => {}
            }
            ReadError::Recorded
        })
    }

    fn record_wrong(self, complaint: Complaint) {
        let mut findings = self.findings.borrow_mut();
        findings.left_out.insert(self.id);
        // If the table was given a stand-in, that is what failed, and the user did not write it.
        if !findings.stand_ins.contains_key(&self.id) {
            let help = example_for(self.key, self.examples).or(complaint.help);
            findings.problems.add(self.node.origin, Complaint { help, ..complaint });
        }
    }

    fn record_missing(self, key: &'static str) {
        let mut findings = self.findings.borrow_mut();
        let stand_ins = findings.stand_ins.entry(self.id).or_default();
        assert!(!stand_ins.contains(&key), "a key that has a stand-in cannot be missing");
        stand_ins.push(key);

        // The key may only seem to be missing, because of a mistake that has been reported.
        let is_misspelt = !findings.absent_keys.entry(self.id).or_default().insert(key);
        let is_left_out = matches!(&self.node.value, Value::Table(table) if table.has(key));
        if is_misspelt || is_left_out || findings.problems.has_syntax_errors() {
            return;
        }
        let table = if self.key.is_empty() { "the file".into() } else { format!("`{}`", self.key) };
        let help = example_for(key, self.examples).unwrap_or_else(|| "add it".to_owned());
        findings
            .problems
            .add(self.id, Complaint::new(format!("{table} has no `{key}`")).help(help));
    }

    /// Reports each key of `table` that is not among the `known` keys, and leaves it out.
    fn reject_unknown_keys(self, table: &Table, known: &'static [&'static str]) {
        let mut findings = self.findings.borrow_mut();
        for field in &table.fields {
            let is_new_mistake =
                !known.contains(&field.key.as_str()) && findings.left_out.insert(field.origin);
            if !is_new_mistake || findings.problems.is_full() {
                continue;
            }
            let mut complaint = Complaint::unknown("key", &field.key, known.iter().copied());
            if let Some(example) = example_for(&field.key, self.examples) {
                // The key exists, but belongs in another table.
                complaint.help = Some(example);
            } else if let Some(meant) = nearest(&field.key, known)
                && !table.has(meant)
            {
                findings.absent_keys.entry(self.id).or_default().insert(meant);
            }
            findings.problems.add(field.origin, complaint);
        }
    }

    fn is_left_out(self, id: Origin) -> bool {
        self.findings.borrow().left_out.contains(&id)
    }

    /// Complains that the value is not what its key takes. `wanted` is what it takes.
    fn wrong(self, wanted: impl Display) -> ReadError {
        let found = match &self.node.value {
            Value::Scalar(text) => format!("`{text}`"),
            Value::List(_) => "a list".to_owned(),
            Value::Table(_) => "a table".to_owned(),
        };
        let complaint = Complaint::new(format!("`{}` cannot be {found}", self.key));
        ReadError::Wrong(complaint.help(format!("use {wanted}")))
    }

    fn number<T: FromStr>(self, wanted: impl Display) -> Result<T, ReadError> {
        self.node.text().ok().and_then(parse_number).ok_or_else(|| self.wrong(wanted))
    }

    fn table(self) -> Result<&'a Table, ReadError> {
        match &self.node.value {
            Value::Table(table) => Ok(table),
            _ => Err(self.wrong("a table of keys")),
        }
    }
}

macro_rules! deserialize_integers {
    ($($method:ident $visit:ident $type:ty),+) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ReadError> {
            let min = <$type>::MIN;
            let max = <$type>::MAX;
            visitor.$visit(self.number(format_args!("a whole number from {min} to {max}"))?)
        }
    )+};
}

impl<'de> Deserializer<'de> for NodeReader<'_> {
    type Error = ReadError;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ReadError> {
        match &self.node.value {
            Value::Scalar(_) => self.deserialize_string(visitor),
            Value::List(_) => self.deserialize_seq(visitor),
            Value::Table(_) => self.deserialize_map(visitor),
        }
    }

    deserialize_integers!(
        deserialize_i8 visit_i8 i8, deserialize_i16 visit_i16 i16,
        deserialize_i32 visit_i32 i32, deserialize_i64 visit_i64 i64,
        deserialize_u8 visit_u8 u8, deserialize_u16 visit_u16 u16,
        deserialize_u32 visit_u32 u32, deserialize_u64 visit_u64 u64
    );

    fn deserialize_f32<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ReadError> {
        self.deserialize_f64(visitor)
    }

    fn deserialize_f64<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ReadError> {
        visitor.visit_f64(self.number("a number, with no unit")?)
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ReadError> {
        visitor.visit_bool(self.node.boolean().map_err(|_| self.wrong("true or false"))?)
    }

    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ReadError> {
        let Value::Scalar(text) = &self.node.value else {
            return Err(self.wrong("one value"));
        };
        // An item of a list may be an argument of a program, in which spaces matter.
        visitor.visit_str(if self.is_item { text } else { text.trim() })
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _name: &'static str,
        words: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, ReadError> {
        let choices: Vec<_> = words.iter().map(|word| (*word, *word)).collect();
        let Value::Scalar(_) = &self.node.value else {
            return Err(self.wrong(format_args!("one of: {}", words.join(", "))));
        };
        match self.node.choice(self.key, &choices) {
            Ok(word) => visitor.visit_enum(word.into_deserializer()),
            // The choices are better advice than an example, so they stay in the message.
            Err(complaint) => {
                let mut findings = self.findings.borrow_mut();
                findings.left_out.insert(self.id);
                findings.problems.add(self.node.origin, complaint);
                Err(ReadError::Recorded)
            }
        }
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ReadError> {
        visitor.visit_some(self)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _name: &'static str,
        visitor: V,
    ) -> Result<V::Value, ReadError> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ReadError> {
        visitor.visit_seq(ListReader { list: self, items: self.node.items().iter() })
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ReadError> {
        let fields = self.table()?.fields.iter();
        let stand_ins = self.findings.borrow().stand_ins.get(&self.id).cloned().unwrap_or_default();
        visitor.visit_map(TableReader { table: self, fields, stand_ins, current: None })
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _name: &'static str,
        keys: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, ReadError> {
        self.reject_unknown_keys(self.table()?, keys);
        self.deserialize_map(visitor)
    }

    forward_to_deserialize_any! {
        char str bytes byte_buf unit unit_struct tuple tuple_struct identifier ignored_any
    }
}

struct ListReader<'a> {
    list: NodeReader<'a>,
    items: std::slice::Iter<'a, Node>,
}

impl<'de> SeqAccess<'de> for ListReader<'_> {
    type Error = ReadError;

    fn next_element_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, ReadError> {
        let Some(node) = self.items.find(|item| !self.list.is_left_out(item.origin)) else {
            return Ok(None);
        };
        // A lone value stands for a list of one, and keeps the identity of its key.
        let is_item = matches!(self.list.node.value, Value::List(_));
        let id = if is_item { node.origin } else { self.list.id };
        NodeReader { node, id, is_item, ..self.list }.read(seed).map(Some)
    }
}

/// Gives a table's own fields, and then its stand-ins.
struct TableReader<'a> {
    table: NodeReader<'a>,
    fields: std::slice::Iter<'a, Field>,
    stand_ins: Vec<&'static str>,
    /// The field whose key was given last, or `None` if that key has a stand-in.
    current: Option<&'a Field>,
}

impl<'de> MapAccess<'de> for TableReader<'_> {
    type Error = ReadError;

    fn next_key_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, ReadError> {
        self.current = self.fields.find(|field| !self.table.is_left_out(field.origin));
        let key = match self.current {
            Some(field) => Some(field.key.as_str()),
            None => self.stand_ins.pop(),
        };
        key.map(|key| seed.deserialize(key.into_deserializer())).transpose()
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, ReadError> {
        let Some(Field { key, origin, node }) = self.current else {
            return seed.deserialize(StandIn);
        };
        NodeReader { node, id: *origin, key, is_item: false, ..self.table }.read(seed)
    }
}
