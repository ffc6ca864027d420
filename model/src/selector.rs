//! Choosing a lab's drives by what they are.

use std::collections::BTreeMap;
use std::fmt;

use wildmatch::WildMatch;

use crate::drive::Drive;
use crate::text::{Complaint, check_name};

/// The keys that name a drive's own properties. Any other key is a label.
pub const PROPERTIES: [&str; 5] = ["host", "drive", "model", "serial", "firmware"];

/// Patterns by key. A drive must match every key, in any one of that key's patterns. An empty
/// selector matches nothing.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct Selector(BTreeMap<String, Vec<String>>);

impl Selector {
    /// Reads `KEY=PATTERN,KEY=PATTERN`.
    pub fn parse(text: &str) -> Result<Self, Complaint> {
        let mut selector = Self::default();
        for term in text.split(',') {
            let (key, pattern) = term.split_once('=').ok_or_else(|| {
                Complaint::new(format!("`{term}` is not KEY=VALUE"))
                    .help("write it like host=rig1,drive=bay1")
            })?;
            selector.add(key, pattern)?;
        }
        Ok(selector)
    }

    pub fn add(&mut self, key: &str, pattern: &str) -> Result<(), Complaint> {
        let (key, pattern) = (key.trim().to_lowercase(), pattern.trim());
        check_name(&key)?;
        if pattern.is_empty() {
            return Err(Complaint::new(format!("`{key}` has no value to match"))
                .help("to match any value, write *"));
        }
        self.0.entry(key).or_default().push(pattern.to_owned());
        Ok(())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn matches(&self, drive: &Drive) -> bool {
        let matches = |key: &str, patterns: &[String]| {
            patterns.iter().any(|pattern| {
                let wild = WildMatch::new_case_insensitive(pattern);
                match key {
                    "drive" if pattern.contains('/') => wild.matches(&drive.address()),
                    _ => property(drive, key).is_some_and(|value| wild.matches(value)),
                }
            })
        };
        !self.is_empty() && self.0.iter().all(|(key, patterns)| matches(key, patterns))
    }

    /// Each key with each of its patterns.
    pub fn terms(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().flat_map(|(key, all)| all.iter().map(move |it| (key.as_str(), it.as_str())))
    }
}

fn property<'a>(drive: &'a Drive, key: &str) -> Option<&'a str> {
    match key {
        "host" => Some(&drive.host),
        "drive" => Some(&drive.name),
        "model" => Some(&drive.model),
        "serial" => drive.serial.as_deref(),
        "firmware" => drive.firmware.as_deref(),
        label => drive.labels.get(label).map(String::as_str),
    }
}

impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let terms: Vec<_> = self.terms().map(|(key, pattern)| format!("{key}={pattern}")).collect();
        f.write_str(&terms.join(","))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::drive;

    fn matches(selector: &str) -> bool {
        let mut electra = Drive { model: "OWC Mercury Electra MAX".into(), ..drive("bay1") };
        electra.labels.insert("pool".into(), "review".into());
        Selector::parse(selector).unwrap().matches(&electra)
    }

    #[test]
    fn every_key_must_match_and_a_repeated_key_offers_choices() {
        assert!(matches("pool=review, model=*electra*"));
        assert!(!matches("pool=nightly,model=*Electra*"));
        assert!(matches("drive=bay2,drive=bay1"));
        assert!(matches("drive=rig1/bay1") && !matches("drive=rig2/bay1"));
    }

    #[test]
    fn what_a_drive_lacks_matches_nothing() {
        assert!(!matches("rack=*"));
        assert!(!matches("serial=*"));
    }

    #[test]
    fn an_empty_selector_never_means_all() {
        assert!(!Selector::default().matches(&drive("bay1")));
        assert!(Selector::parse("").is_err());
        assert!(Selector::parse("host=").is_err());
    }
}
