//! Matrices: lists of values to sweep, and the points that they expand to.

use std::fmt;

use super::document::{Field, Node, Table, Value};
use super::draft::Draft;
use super::keys::{BAYS, Key, Shown};
use super::problem::Problems;
use crate::text::Complaint;
use crate::units;

/// The values that matrices gave one step, outermost first.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Point(pub Vec<Coordinate>);

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Coordinate {
    pub key: String,
    /// The value in its standard form, however the plan spelt it.
    pub text: String,
    /// The value where it is a plain count: of bays, I/Os or a block's bytes.
    pub number: Option<u32>,
}

impl Point {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn has(&self, key: &str) -> bool {
        self.get(key).is_some()
    }

    pub fn get(&self, key: &str) -> Option<&Coordinate> {
        self.0.iter().find(|coordinate| coordinate.key == key)
    }

    pub fn without(&self, key: &str) -> Self {
        Self(self.0.iter().filter(|coordinate| coordinate.key != key).cloned().collect())
    }

    /// How many bays work, if not all of them.
    pub fn bays(&self) -> Option<u32> {
        self.get(BAYS.name)?.number
    }
}

impl fmt::Display for Point {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let terms: Vec<_> = self.0.iter().map(|it| format!("{}={}", it.key, it.text)).collect();
        f.write_str(&terms.join(" "))
    }
}

#[derive(Debug, Default)]
pub(super) struct Matrix(pub Vec<Axis>);

#[derive(Debug)]
pub(super) struct Axis {
    pub key: &'static Key,
    /// Never empty.
    pub values: Vec<Choice>,
    /// Whether it is `bays = "each"`.
    pub counts_up: bool,
}

/// One value of an axis, as if a step had it among its own keys.
#[derive(Debug)]
pub(super) struct Choice {
    pub field: Field,
    pub coordinate: Coordinate,
}

impl Matrix {
    /// Takes the `matrix` key out of `table`, for a run of this many `bays`.
    pub fn take(table: &mut Table, bays: u32, problems: &mut Problems) -> Self {
        let axes = table.take_table("matrix", "matrix = { queue_depth = [1, 32] }", problems);
        Self(axes.0.into_iter().filter_map(|field| Axis::read(field, bays, problems)).collect())
    }

    pub fn axis(&self, key: &str) -> Option<&Axis> {
        self.0.iter().find(|axis| axis.key.name == key)
    }

    pub fn len(&self) -> usize {
        self.0.iter().fold(1, |points, axis| points.saturating_mul(axis.values.len()))
    }

    /// Every combination of values. The first axis changes slowest.
    pub fn points(&self) -> Vec<Vec<&Choice>> {
        self.0.iter().fold(vec![Vec::new()], |points, axis| {
            let mut longer = Vec::new();
            for point in points {
                longer.extend(axis.values.iter().map(|choice| [&point[..], &[choice]].concat()));
            }
            longer
        })
    }
}

/// A value for a key, in its standard form.
pub(super) fn coordinate(key: &str, node: &Node) -> Result<Coordinate, Complaint> {
    let set = if key == BAYS.name { BAYS.set } else { Key::find(key, &[])?.set };
    let (text, number) = match set(&mut Draft::default(), node)? {
        Shown::Text(text) => (text, None),
        Shown::Number(number) => (number.to_string(), Some(number)),
        Shown::Bytes(bytes) => (units::size(bytes.into()), Some(bytes)),
    };
    Ok(Coordinate { key: key.to_owned(), text, number })
}

impl Axis {
    /// Where the axis was written.
    pub fn field(&self) -> &Field {
        &self.values[0].field
    }

    fn read(mut field: Field, bays: u32, problems: &mut Problems) -> Option<Self> {
        let found =
            if field.key == BAYS.name { Ok(&BAYS) } else { Key::find(&field.key, &["bays"]) };
        let key = problems.check(field.origin, found)?;
        let counts_up = key.name == BAYS.name && field.node.choice("", &[("each", ())]).is_ok();
        if counts_up {
            let count = |count: u32| Node {
                origin: field.node.origin,
                value: Value::Bare(count.to_string()),
            };
            field.node.value = Value::List((1..=bays).map(count).collect());
        }
        if !matches!(&field.node.value, Value::List(items) if !items.is_empty()) {
            let complaint = Complaint::new(format!("the matrix has no list for `{}`", key.name));
            problems
                .add(field.node.origin, complaint.help("give one or more values, like [1, 32]"));
        }
        let mut seen = std::collections::HashSet::new();
        let mut values = Vec::new();
        for node in field.node.into_items() {
            let blank = || Coordinate { key: field.key.clone(), text: String::new(), number: None };
            let coordinate =
                problems.check(node.origin, coordinate(&field.key, &node)).unwrap_or_else(blank);
            let text = &coordinate.text;
            if !text.is_empty() && !seen.insert(text.clone()) {
                let twice = Complaint::new(format!("the matrix has {text} twice"));
                problems.add(
                    node.origin,
                    twice.help("keep one, so that each result has its own point"),
                );
            }
            let field = Field { key: field.key.clone(), origin: field.origin, node };
            values.push(Choice { field, coordinate });
        }
        (!values.is_empty()).then_some(Self { key, values, counts_up })
    }
}
