//! Selectors, which pick a lab's drives by host, name, product name (`model`), serial number,
//! firmware or label.

use std::collections::BTreeMap;
use std::fmt;

use wildmatch::WildMatch;

use crate::drive::Drive;
use crate::text::{Complaint, check_name};

/// The keys that name a drive's own properties. Any other key names a label, which is a `KEY=VALUE`
/// tag that a user gave the drive.
pub const PROPERTIES: [&str; 5] = ["host", "drive", "model", "serial", "firmware"];

/// A set of keys, each with its wildcard patterns. For every key, a drive must match at least one
/// of that key's patterns. An empty selector matches no drive.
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

    /// Reads the values of a repeated `--on` as one selector, which is empty if there are none.
    pub fn parse_all(texts: &[String]) -> Result<Self, Complaint> {
        if texts.is_empty() { Ok(Self::default()) } else { Self::parse(&texts.join(",")) }
    }

    /// Adds one more pattern that `key` may match.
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

    /// Compiles the patterns, so that they can be matched against many drives.
    pub fn matcher(&self) -> Matcher<'_> {
        let mut keys = Vec::new();
        for (key, patterns) in &self.0 {
            let patterns = patterns.iter().map(|pattern| CompiledPattern::new(pattern)).collect();
            keys.push(KeyPatterns { key, patterns });
        }
        Matcher(keys)
    }

    /// Returns every pair of a key and one of its patterns.
    pub fn terms(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().flat_map(|(key, patterns)| {
            patterns.iter().map(move |pattern| (key.as_str(), pattern.as_str()))
        })
    }
}

/// A [`Selector`] whose patterns have been compiled.
#[derive(Debug)]
pub struct Matcher<'a>(Vec<KeyPatterns<'a>>);

/// One key of a selector, with its compiled patterns.
#[derive(Debug)]
struct KeyPatterns<'a> {
    key: &'a str,
    patterns: Vec<CompiledPattern>,
}

#[derive(Debug)]
struct CompiledPattern {
    wildcard: WildMatch,
    /// A `drive` pattern that has a slash is matched against `host/name`, and not the name alone.
    has_slash: bool,
}

impl CompiledPattern {
    fn new(pattern: &str) -> Self {
        Self {
            wildcard: WildMatch::new_case_insensitive(pattern),
            has_slash: pattern.contains('/'),
        }
    }
}

impl Matcher<'_> {
    /// Returns the indices of the `drives` that match. All of the drives must belong to `host`.
    pub fn matching_indices(&self, host: &str, drives: &[Drive]) -> Vec<usize> {
        if self.0.is_empty() || !self.matches_host(host) {
            return Vec::new();
        }
        (0..drives.len()).filter(|index| self.matches_drive(&drives[*index])).collect()
    }

    /// Whether a drive at this `HOST/DRIVE` could match, whatever else is true of it.
    pub fn may_match_address(&self, address: &str) -> bool {
        let (host, name) = address.split_once('/').unwrap_or_default();
        let matches = |pattern: &CompiledPattern| {
            pattern.wildcard.matches(if pattern.has_slash { address } else { name })
        };
        let drive_key = self.0.iter().find(|patterns| patterns.key == "drive");
        self.matches_host(host) && drive_key.is_none_or(|key| key.patterns.iter().any(matches))
    }

    fn matches_host(&self, host: &str) -> bool {
        let Some(host_key) = self.0.iter().find(|patterns| patterns.key == "host") else {
            return true;
        };
        host_key.patterns.iter().any(|pattern| pattern.wildcard.matches(host))
    }

    /// Whether `drive` matches every key except `host`, which is checked once for all of a host's
    /// drives.
    fn matches_drive(&self, drive: &Drive) -> bool {
        let matches = |key: &str, pattern: &CompiledPattern| match key {
            "host" => true,
            "drive" if pattern.has_slash => pattern.wildcard.matches(&drive.address()),
            _ => property(drive, key).is_some_and(|value| pattern.wildcard.matches(value)),
        };
        self.0.iter().all(|KeyPatterns { key, patterns }| {
            patterns.iter().any(|pattern| matches(key, pattern))
        })
    }
}

/// The value of the property or the label that `key` names, if the drive has one.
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
        Selector::parse(selector).unwrap().matcher().matching_indices("rig1", &[electra]) == [0]
    }

    #[test]
    fn every_key_must_match_and_a_repeated_key_offers_choices() {
        assert!(matches("pool=review, model=*electra*"));
        assert!(!matches("pool=nightly,model=*Electra*"));
        assert!(matches("drive=bay2,drive=bay1"));
        assert!(matches("host=rig2,host=RIG?,pool=review"));
        assert!(!matches("host=rig2,pool=review"));
        assert!(matches("drive=rig1/bay1"));
        assert!(!matches("drive=rig2/bay1"));
    }

    #[test]
    fn a_property_that_the_drive_lacks_matches_no_pattern() {
        assert!(!matches("rack=*"));
        assert!(!matches("serial=*"));
    }

    #[test]
    fn an_empty_selector_never_means_all() {
        assert!(
            Selector::default().matcher().matching_indices("rig1", &[drive("bay1")]).is_empty()
        );
        assert!(Selector::parse("").is_err());
        assert!(Selector::parse("host=").is_err());
    }
}
