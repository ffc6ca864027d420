//! A point of a matrix: the combination of swept values at which a step runs.

use std::fmt;

use crate::units;

/// The matrix key that sweeps how many of a run's drives run a step.
pub const BAYS_KEY: &str = "bays";

/// The values that matrices gave one step, with the outermost matrix's values first.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Point(pub Vec<Coordinate>);

/// One key of a point, with its value.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Coordinate {
    pub key: String,
    /// The value in its standard form, however the plan spelt it.
    pub text: String,
    /// The value as a number, if it is a plain count such as a number of drives, a queue depth or a
    /// block size in bytes.
    pub number: Option<u32>,
}

impl Coordinate {
    pub fn text(key: &str, value: impl ToString) -> Self {
        Self { key: key.to_owned(), text: value.to_string(), number: None }
    }

    pub fn count(key: &str, count: u32) -> Self {
        Self { number: Some(count), ..Self::text(key, count) }
    }

    pub fn block_size(bytes: u32) -> Self {
        Self { number: Some(bytes), ..Self::text("block_size", units::format_size(bytes.into())) }
    }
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

    /// Returns this point with the coordinate of `key` removed.
    pub fn without(&self, key: &str) -> Self {
        Self(self.0.iter().filter(|coordinate| coordinate.key != key).cloned().collect())
    }

    /// The number of drives that run the step, or `None` if all of them do.
    pub fn bays(&self) -> Option<u32> {
        self.get(BAYS_KEY)?.number
    }
}

/// Writes `key=value` for each coordinate. This text goes into a step's title. Baseline figures are
/// stored and looked up by title, so the text must not change.
impl fmt::Display for Point {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let terms: Vec<_> =
            self.0.iter().map(|Coordinate { key, text, .. }| format!("{key}={text}")).collect();
        f.write_str(&terms.join(" "))
    }
}
