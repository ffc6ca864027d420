//! A point of a matrix: the combination of swept values at which a step runs.

use std::fmt;

/// The matrix key that sweeps how many of a run's drives work.
pub const BAYS_KEY: &str = "bays";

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
        self.get(BAYS_KEY)?.number
    }
}

impl fmt::Display for Point {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let terms: Vec<_> = self.0.iter().map(|it| format!("{}={}", it.key, it.text)).collect();
        f.write_str(&terms.join(" "))
    }
}
