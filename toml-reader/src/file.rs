//! Reads a TOML file into a serde type, and collects the mistakes that the caller then finds in the
//! values.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::fmt::{self, Display};

use serde::de::DeserializeOwned;

use crate::complaint::{Complaint, printable};
use crate::deserializer::{self, Findings};
use crate::document::{self, Node, Value};
use crate::problems::{MAX_SHOWN, Origin};

/// A file that is being read.
///
/// The caller calls [`read`](Self::read), checks the values that it gets, passes each mistake to
/// [`complain`](Self::complain), and ends with [`finish`](Self::finish).
///
/// A key is named by its path, such as `bus[1].link.command_us`. Items are counted from 1.
#[derive(Debug)]
pub struct TomlFile<'a> {
    text: &'a str,
    examples: &'a [&'a str],
    root: Node,
    findings: RefCell<Findings>,
    /// The values about which the caller has complained.
    rejected: RefCell<BTreeSet<Origin>>,
}

/// Where a path leads.
enum Place<'a> {
    /// The file has the key. The origin identifies its value.
    Written(Origin, &'a Node),
    /// The file does not have the key, which would be inside the table at this origin.
    Absent(Origin),
    /// The key, or a table that it is in, could not be read.
    Unread,
}

impl<'a> TomlFile<'a> {
    /// Parses `text`. `examples` are correct lines, and the message about a wrong key suggests the
    /// example that has that key.
    pub fn parse(text: &'a str, examples: &'a [&'a str]) -> Self {
        let mut findings = Findings::default();
        let table = document::parse(text, "this file", examples, &mut findings.problems);
        let root = Node { origin: Origin::FILE_START, value: Value::Table(table) };
        Self { text, examples, root, findings: findings.into(), rejected: RefCell::default() }
    }

    /// Reads the file as a `T`. If the file has mistakes, the result may hold made-up values, and
    /// is fit only for finding more mistakes. It is `None` only if there are mistakes.
    pub fn read<T: DeserializeOwned>(&self) -> Option<T> {
        deserializer::read(&self.root, self.examples, &self.findings)
    }

    /// Whether the file has the key at `path`.
    pub fn has(&self, path: &str) -> bool {
        matches!(self.find(path), Place::Written(..))
    }

    /// Whether no mistake has been found at `path`, or anywhere inside it. A check that relies on
    /// another key asks this first, so that one mistake does not cause a second message.
    pub fn is_sound(&self, path: &str) -> bool {
        match self.find(path) {
            Place::Written(id, node) => self.is_sound_throughout(id, node),
            Place::Absent(_) => true,
            Place::Unread => false,
        }
    }

    /// Adds a mistake in the key at `path`, unless that key already has one.
    pub fn complain(&self, path: &str, cause: impl Display) {
        let origin = match self.find(path) {
            Place::Written(id, _) if self.rejected.borrow_mut().insert(id) => id,
            Place::Absent(table) => table,
            Place::Written(..) | Place::Unread => return,
        };
        self.findings.borrow_mut().problems.add(origin, Complaint::new(cause.to_string()));
    }

    /// Returns `value` if the file has no mistake. It may be `None` only if there is one.
    pub fn finish<T>(self, value: Option<T>) -> Result<T, Mistakes> {
        let problems = self.findings.into_inner().problems;
        if problems.is_empty() {
            return Ok(value.expect("only a mistake prevents a value"));
        }
        let has_more = problems.is_full();
        let mut shown = Vec::new();
        for (origin, complaint) in problems.into_shown() {
            let Origin::File { start, .. } = origin else { unreachable!("a file has no --set") };
            let before = &self.text[..self.text.floor_char_boundary(start)];
            shown.push((before.matches('\n').count() + 1, complaint));
        }
        Err(Mistakes { shown, has_more })
    }

    fn is_sound_throughout(&self, id: Origin, node: &Node) -> bool {
        let findings = self.findings.borrow();
        if findings.left_out.contains(&id)
            || findings.absent_keys.contains_key(&id)
            || self.rejected.borrow().contains(&id)
        {
            return false;
        }
        match &node.value {
            Value::Scalar(_) => true,
            Value::List(items) => {
                items.iter().all(|item| self.is_sound_throughout(item.origin, item))
            }
            Value::Table(table) => {
                table.fields.iter().all(|field| self.is_sound_throughout(field.origin, &field.node))
            }
        }
    }

    fn find(&self, path: &str) -> Place<'_> {
        let findings = self.findings.borrow();
        let mut id = self.root.origin;
        let mut node = &self.root;
        let mut rest = path;
        while !rest.is_empty() {
            if let Some((number, after)) = rest.strip_prefix('[').and_then(|r| r.split_once(']')) {
                if let Value::List(items) = &node.value {
                    // The caller counts only the items that it was given.
                    let mut read =
                        items.iter().filter(|item| !findings.left_out.contains(&item.origin));
                    let index = number.parse::<usize>().expect("a path numbers its items") - 1;
                    let Some(item) = read.nth(index) else { return Place::Absent(id) };
                    (id, node) = (item.origin, item);
                }
                rest = after;
            } else {
                let Value::Table(table) = &node.value else { return Place::Absent(id) };
                // A user's name for a table may have dots, so the longest key that fits is meant.
                let fitting = table.fields.iter().filter(|field| starts_with_key(rest, &field.key));
                let Some(field) = fitting.max_by_key(|field| field.key.len()) else {
                    let mut absent = findings.absent_keys.get(&id).into_iter().flatten();
                    let is_reported = absent.any(|key| starts_with_key(rest, key));
                    return if is_reported { Place::Unread } else { Place::Absent(id) };
                };
                (id, node) = (field.origin, &field.node);
                rest = &rest[field.key.len()..];
            }
            if findings.left_out.contains(&id) {
                return Place::Unread;
            }
            rest = rest.strip_prefix('.').unwrap_or(rest);
        }
        Place::Written(id, node)
    }
}

fn starts_with_key(path: &str, key: &str) -> bool {
    path.strip_prefix(key).is_some_and(|rest| rest.is_empty() || rest.starts_with(['.', '[']))
}

/// The mistakes in a file, in the order in which they were written. A message gives a line's
/// number but never quotes the line, which may hold a secret.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Mistakes {
    /// Each mistake with its line, counted from 1.
    shown: Vec<(usize, Complaint)>,
    has_more: bool,
}

impl Display for Mistakes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let is_list = self.shown.len() > 1;
        if self.has_more {
            write!(f, "the file has more mistakes than these first {MAX_SHOWN}")?;
        } else if is_list {
            write!(f, "the file has {} mistakes", self.shown.len())?;
        }
        for (line, complaint) in &self.shown {
            let indent = if is_list { "\n  " } else { "" };
            write!(f, "{indent}line {line}: {}", printable(&complaint.to_string()))?;
        }
        Ok(())
    }
}

impl std::error::Error for Mistakes {}
