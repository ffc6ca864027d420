//! The rules for a drive's labels: the `KEY=VALUE` pairs by which plans select the drive, and which
//! hooks and meters can take as arguments.

use std::collections::BTreeMap;
use std::fmt;

use crate::annotations::change_pairs;
use crate::selector::PROPERTIES;
use crate::text::{Complaint, check_line, check_name};

pub const MAX_LABELS: usize = 64;

pub type Labels = BTreeMap<String, String>;

/// A change to a drive's labels. Those that it does not name stay as they are.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct LabelChange {
    /// The labels to add, or to give new values.
    pub set: Labels,
    /// The keys of the labels to remove.
    pub remove: Vec<String>,
}

impl LabelChange {
    /// Checks the form of each key and value, and how many there are.
    pub fn check(&self) -> Result<(), Complaint> {
        check_count(self.set.len().max(self.remove.len()))?;
        for (key, value) in &self.set {
            check_label(key, value)?;
        }
        self.remove.iter().try_for_each(|key| check_name(key))
    }

    /// Returns `labels` with the change applied, unless the change is not valid for them.
    pub fn apply_to(&self, labels: &Labels) -> Result<Labels, Complaint> {
        self.check()?;
        let mut changed = labels.clone();
        change_pairs(&mut changed, &self.set, &self.remove, "label")?;
        // A drive can be enrolled with any number of labels, and it must stay possible to change them.
        if changed.len() > labels.len() {
            check_count(changed.len())?;
        }
        Ok(changed)
    }
}

impl fmt::Display for LabelChange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sets = self.set.iter().map(|(key, value)| format!("set {key}={value}"));
        let removals = self.remove.iter().map(|key| format!("remove {key}"));
        f.write_str(&sets.chain(removals).collect::<Vec<_>>().join(", "))
    }
}

/// Parses `KEY=VALUE`, and puts the key in lower case.
pub fn parse_label(text: &str) -> Result<(String, String), Complaint> {
    let (key, value) = text.split_once('=').ok_or_else(not_a_label)?;
    let key = key.trim().to_lowercase();
    let value = value.trim();
    check_label(&key, value)?;
    Ok((key, value.to_owned()))
}

fn check_label(key: &str, value: &str) -> Result<(), Complaint> {
    // `--on` separates its KEY=VALUE terms with commas, so it could not select a drive by a label
    // that has a comma.
    if key.contains(',') || value.contains(',') {
        return Err(not_a_label());
    }
    check_name(key)?;
    if key != key.to_lowercase() {
        return Err(Complaint::new(format!("the label's key `{key}` is not in lower case")));
    }
    if PROPERTIES.contains(&key) {
        let cause = format!("`{key}` cannot be a label, because it is a property of every drive");
        return Err(Complaint::new(cause).help("choose another key"));
    }
    check_line(value)
}

fn not_a_label() -> Complaint {
    Complaint::new("a label is KEY=VALUE, with no comma").help("write it like pool=review")
}

fn check_count(count: usize) -> Result<(), Complaint> {
    if count > MAX_LABELS {
        let cause = format!("a drive has at most {MAX_LABELS} labels, and not {count}");
        return Err(Complaint::new(cause).help("remove some with --remove"));
    }
    Ok(())
}
