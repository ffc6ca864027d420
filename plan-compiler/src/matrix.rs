//! A matrix lists values to sweep for some keys. A step runs once at each combination of the
//! values. Such a combination is called a *point*.

use std::collections::HashSet;

use ssdrig_model::plan::{BAYS_KEY, Coordinate};
use ssdrig_model::text::Complaint;
use ssdrig_model::units;

use crate::document::{Field, Node, Table, Value};
use crate::keys::Key;
use crate::problem::{Origin, Problems};
use crate::values::NormalValue;

/// The `matrix` of a plan or of a step. A matrix with no axes has one point, which is empty.
#[derive(Debug, Default)]
pub(crate) struct Matrix {
    pub axes: Vec<Axis>,
}

/// One key of a matrix, with the values that it sweeps.
#[derive(Debug)]
pub(crate) struct Axis {
    pub key: &'static Key,
    /// An axis always has at least one value.
    pub values: Vec<AxisValue>,
    /// Whether the axis was written as `bays = "each"`, which means 1, 2, and so on up to all of
    /// the run's drives.
    pub is_each_bay_count: bool,
}

/// One of the values of an axis.
#[derive(Debug)]
pub(crate) struct AxisValue {
    /// The key and this value, as if a step had them among its own keys.
    pub field: Field,
    /// The key and this value, as results show them.
    pub coordinate: Coordinate,
}

impl Matrix {
    /// Takes the `matrix` key out of `table`. `bays` is the number of drives in the run.
    pub fn take(table: &mut Table, bays: u32, problems: &mut Problems) -> Self {
        let matrix = table.take_table("matrix", "matrix = { queue_depth = [1, 32] }", problems);
        let axes = matrix.fields.into_iter().filter_map(|field| Axis::read(field, bays, problems));
        Self { axes: axes.collect() }
    }

    pub fn axis(&self, key: &str) -> Option<&Axis> {
        self.axes.iter().find(|axis| axis.key.name == key)
    }

    /// Counts the points without listing them, so that an enormous matrix is refused quickly.
    pub fn point_count(&self) -> usize {
        let mut count: usize = 1;
        for axis in &self.axes {
            count = count.saturating_mul(axis.values.len());
        }
        count
    }

    /// Lists every combination of values. The first axis changes slowest.
    pub fn points(&self) -> Vec<Vec<&AxisValue>> {
        let mut points = vec![Vec::new()];
        for axis in &self.axes {
            let mut longer_points = Vec::new();
            for point in &points {
                for value in &axis.values {
                    let mut longer = point.clone();
                    longer.push(value);
                    longer_points.push(longer);
                }
            }
            points = longer_points;
        }
        points
    }
}

impl Axis {
    /// Returns where the axis's key was written.
    pub fn origin(&self) -> Origin {
        self.values[0].field.origin
    }

    fn read(mut field: Field, bays: u32, problems: &mut Problems) -> Option<Self> {
        let key = problems.check(field.origin, Key::find_in_matrix(&field.key, &[BAYS_KEY]))?;
        let is_each_bay_count = key.name == BAYS_KEY
            && field.node.text().is_ok_and(|text| text.eq_ignore_ascii_case("each"));
        if is_each_bay_count {
            let origin = field.node.origin;
            let counts = (1..=bays).map(|n| Node { origin, value: Value::Scalar(n.to_string()) });
            field.node.value = Value::List(counts.collect());
        }
        if !matches!(&field.node.value, Value::List(items) if !items.is_empty()) {
            let complaint = Complaint::new(format!("the matrix has no list for `{}`", key.name))
                .help("give one or more values, like [1, 32]");
            problems.add(field.node.origin, complaint);
        }

        let mut seen_values = HashSet::new();
        let mut values = Vec::new();
        for node in field.node.into_items() {
            let coordinate = match problems.check(node.origin, coordinate(&field.key, &node)) {
                Some(coordinate) => {
                    if !seen_values.insert(coordinate.text.clone()) {
                        let cause = format!("the matrix has {} twice", coordinate.text);
                        let help = "keep one, so that each result has its own point";
                        problems.add(node.origin, Complaint::new(cause).help(help));
                    }
                    coordinate
                }
                // A bad value stays in the axis, so that the rest of its step is still checked.
                None => Coordinate { key: field.key.clone(), text: String::new(), number: None },
            };
            let field = Field { key: field.key.clone(), origin: field.origin, node };
            values.push(AxisValue { field, coordinate });
        }
        if values.is_empty() {
            return None;
        }
        Some(Self { key, values, is_each_bay_count })
    }
}

/// Takes the `at` key out of a `[[gate]]` table, or out of an item of a `rounds` step's `track`.
/// `at` picks points of a matrix, as in `at = { block_size = "4KiB" }`. Returns `None` if it has a
/// mistake.
pub(crate) fn take_at(table: &mut Table, problems: &mut Problems) -> Option<Vec<Coordinate>> {
    let at = table.take_table("at", "at = { block_size = \"4KiB\" }", problems);
    let mut coordinates = Vec::new();
    for field in &at.fields {
        coordinates.push(problems.check(field.origin, coordinate(&field.key, &field.node))?);
    }
    Some(coordinates)
}

/// Reads a value of `key` into its normal form, so that `4k` and `4096` are the same coordinate.
fn coordinate(key: &str, node: &Node) -> Result<Coordinate, Complaint> {
    let (text, number) = match Key::find_in_matrix(key, &[])?.normalize(node)? {
        NormalValue::Text(text) => (text, None),
        NormalValue::Number(number) => (number.to_string(), Some(number)),
        NormalValue::Bytes(bytes) => (units::format_size(bytes.into()), Some(bytes)),
    };
    Ok(Coordinate { key: key.to_owned(), text, number })
}
