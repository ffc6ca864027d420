//! The keys of one step of the plan, or of one of a step's streams (its concurrent workloads), as
//! TOML text.

use std::fmt;
use std::time::Duration;

use ssdrig_model::units;

/// The `key = value` lines of a step or a stream, in the order in which they are printed.
#[derive(Debug, Clone, Default, PartialEq)]
pub(super) struct StepKeys(Vec<(&'static str, String)>);

impl StepKeys {
    /// Adds a key whose value is already valid TOML, such as a number or an inline table.
    pub fn push(&mut self, key: &'static str, toml_value: impl fmt::Display) {
        self.0.push((key, toml_value.to_string()));
    }

    /// Adds a key whose value is a TOML string.
    pub fn push_string(&mut self, key: &'static str, text: &str) {
        self.push(key, toml_string(text));
    }

    pub fn push_duration(&mut self, key: &'static str, duration: Duration) {
        self.push_string(key, &units::format_duration(duration));
    }

    pub fn extend(&mut self, other: Self) {
        self.0.extend(other.0);
    }

    pub fn has(&self, wanted: &str) -> bool {
        self.0.iter().any(|(key, _)| *key == wanted)
    }

    /// Returns a copy that lacks the `unwanted` keys.
    pub fn without(&self, unwanted: &[&str]) -> Self {
        Self(self.0.iter().filter(|(key, _)| !unwanted.contains(key)).cloned().collect())
    }

    /// Returns a copy that has only the `wanted` keys.
    pub fn only(&self, wanted: &[&str]) -> Self {
        Self(self.0.iter().filter(|(key, _)| wanted.contains(key)).cloned().collect())
    }
}

impl fmt::Display for StepKeys {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (key, toml_value) in &self.0 {
            writeln!(f, "{key} = {toml_value}")?;
        }
        Ok(())
    }
}

/// Quotes and escapes `text` as a TOML string.
pub(super) fn toml_string(text: &str) -> String {
    toml::Value::from(text).to_string()
}
