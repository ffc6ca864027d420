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

    pub fn matcher(&self) -> Matcher<'_> {
        let compile = |it: &String| (WildMatch::new_case_insensitive(it), it.contains('/'));
        Matcher(
            self.0
                .iter()
                .map(|(key, all)| (key.as_str(), all.iter().map(compile).collect()))
                .collect(),
        )
    }

    /// Each key with each of its patterns.
    pub fn terms(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().flat_map(|(key, all)| all.iter().map(move |it| (key.as_str(), it.as_str())))
    }
}

/// A selector that is ready for many drives: each key's patterns, and whether each has a slash.
#[derive(Debug)]
pub struct Matcher<'a>(Vec<(&'a str, Vec<(WildMatch, bool)>)>);

impl Matcher<'_> {
    /// The places of those that match among `drives`, which are all of `host`.
    pub fn among(&self, host: &str, drives: &[Drive]) -> Vec<usize> {
        let of_host = self.0.iter().find(|(key, _)| *key == "host");
        let rules_out =
            |(_, all): &(_, Vec<(WildMatch, _)>)| !all.iter().any(|it| it.0.matches(host));
        if self.0.is_empty() || of_host.is_some_and(rules_out) {
            return Vec::new();
        }
        (0..drives.len()).filter(|place| self.takes(&drives[*place])).collect()
    }

    /// Whatever its host.
    fn takes(&self, drive: &Drive) -> bool {
        let matches = |key: &str, (wild, has_slash): &(WildMatch, bool)| match key {
            "host" => true,
            "drive" if *has_slash => wild.matches(&drive.address()),
            _ => property(drive, key).is_some_and(|value| wild.matches(value)),
        };
        self.0.iter().all(|(key, all)| all.iter().any(|it| matches(key, it)))
    }
}

fn property<'a>(drive: &'a Drive, key: &str) -> Option<&'a str> {
    match key {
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
        Selector::parse(selector).unwrap().matcher().among("rig1", &[electra]) == [0]
    }

    #[test]
    fn every_key_must_match_and_a_repeated_key_offers_choices() {
        assert!(matches("pool=review, model=*electra*"));
        assert!(!matches("pool=nightly,model=*Electra*"));
        assert!(matches("drive=bay2,drive=bay1"));
        assert!(matches("host=rig2,host=RIG?,pool=review") && !matches("host=rig2,pool=review"));
        assert!(matches("drive=rig1/bay1") && !matches("drive=rig2/bay1"));
    }

    #[test]
    fn what_a_drive_lacks_matches_nothing() {
        assert!(!matches("rack=*"));
        assert!(!matches("serial=*"));
    }

    #[test]
    fn an_empty_selector_never_means_all() {
        assert!(Selector::default().matcher().among("rig1", &[drive("bay1")]).is_empty());
        assert!(Selector::parse("").is_err());
        assert!(Selector::parse("host=").is_err());
    }
}
