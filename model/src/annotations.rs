//! The tags and the note that people put on a run, so that they can find it again.

use std::collections::BTreeMap;

use crate::ids::RunId;
use crate::text::{Complaint, check_name, printable};

pub const MAX_TAGS: usize = 32;
pub const MAX_TAG_VALUE_CHARS: usize = 256;
pub const MAX_NOTE_CHARS: usize = 4000;

/// A run's tags and note. They affect nothing that the run does or measures.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Annotations {
    pub tags: BTreeMap<String, String>,
    /// Free text, which may have several lines. This is unrelated to the
    /// [notes](crate::note::Note) with which ssdrig warns about a figure.
    pub note: Option<String>,
}

/// A change to a run's [`Annotations`]. Whatever it does not name stays as it is.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct AnnotationChange {
    /// The tags to add, or to give new values.
    pub set: BTreeMap<String, String>,
    /// The keys of the tags to remove.
    pub remove: Vec<String>,
    /// The new note. Blank text removes the note.
    pub note: Option<String>,
}

impl Annotations {
    pub fn is_empty(&self) -> bool {
        self.tags.is_empty() && self.note.is_none()
    }

    /// Checks the form of each tag, and the limits.
    pub fn check(&self) -> Result<(), Complaint> {
        if self.tags.len() > MAX_TAGS {
            let cause = format!("a run has at most {MAX_TAGS} tags, and not {}", self.tags.len());
            return Err(Complaint::new(cause).help("put the rest in its note"));
        }
        for (key, value) in &self.tags {
            check_tag(key, value)?;
        }
        let note_chars = self.note.as_ref().map_or(0, |note| note.chars().count());
        if note_chars > MAX_NOTE_CHARS {
            let cause = format!("the note has {note_chars} characters");
            return Err(Complaint::new(cause).help(format!("use at most {MAX_NOTE_CHARS}")));
        }
        Ok(())
    }

    /// Returns these annotations with `change` applied, unless the result would not be valid.
    pub fn changed(mut self, change: &AnnotationChange) -> Result<Self, Complaint> {
        change_pairs(&mut self.tags, &change.set, &change.remove, "tag")?;
        if let Some(note) = &change.note {
            self.note = if note.trim().is_empty() { None } else { Some(note.clone()) };
        }
        self.check()?;
        Ok(self)
    }

    /// Says, for the audit log, how the annotations of run `id` have changed from these to `new`.
    pub fn describe_change(&self, new: &Self, id: RunId) -> String {
        let mut phrases = describe_changed_pairs(&self.tags, &new.tags);
        match (&self.note, &new.note) {
            (None, Some(_)) => phrases.push("added a note".to_owned()),
            (Some(old), None) => phrases.push(format!("removed the note (was \"{old}\")")),
            (Some(old), Some(new)) if old != new => {
                phrases.push(format!("replaced the note (was \"{old}\")"));
            }
            _ => {}
        }
        format!("tagged run {id}: {}", phrases.join(", "))
    }
}

/// Parses a tag that is written as `KEY=VALUE`. The value may itself contain `=`.
pub fn parse_tag(text: &str) -> Result<(String, String), Complaint> {
    let Some((key, value)) = text.split_once('=') else {
        return Err(Complaint::new("a tag is KEY=VALUE").help("write it like firmware=1.2"));
    };
    let key = key.trim();
    let value = value.trim();
    check_tag(key, value)?;
    Ok((key.to_owned(), value.to_owned()))
}

fn check_tag(key: &str, value: &str) -> Result<(), Complaint> {
    check_name(key)?;
    let is_short = value.chars().count() <= MAX_TAG_VALUE_CHARS;
    if is_short && !value.trim().is_empty() && !value.contains(char::is_control) {
        return Ok(());
    }
    let cause = format!("the value of the tag `{key}` is empty, too long, or not one plain line");
    Err(Complaint::new(cause)
        .help(format!("use 1 to {MAX_TAG_VALUE_CHARS} characters, with no control characters")))
}

/// Collects the `KEY=VALUE` pairs of a command line, and refuses two values for one key. `noun` is
/// "tag" or "label", for the message.
pub fn collect_pairs(
    pairs: &[(String, String)],
    noun: &str,
) -> Result<BTreeMap<String, String>, Complaint> {
    let mut collected = BTreeMap::new();
    for (key, value) in pairs {
        if let Some(earlier) = collected.insert(key.clone(), value.clone())
            && earlier != *value
        {
            let cause = format!("the {noun} `{key}` is given as both `{earlier}` and `{value}`");
            return Err(Complaint::new(cause).help("give each key one value"));
        }
    }
    Ok(collected)
}

/// Sets and removes some of a run's tags or a drive's labels. `noun` says which, for messages.
/// Removing a key that is not there is an error, because the key is probably misspelt.
pub fn change_pairs(
    pairs: &mut BTreeMap<String, String>,
    set: &BTreeMap<String, String>,
    remove: &[String],
    noun: &str,
) -> Result<(), Complaint> {
    for key in remove {
        if set.contains_key(key) {
            let cause = format!("the {noun} `{key}` is both set and removed");
            return Err(Complaint::new(cause).help("do one or the other"));
        }
        if !pairs.contains_key(key) {
            let known_keys = pairs.keys().map(String::as_str);
            let key = printable(key);
            let help = Complaint::unknown(noun, &key, known_keys).help;
            return Err(Complaint { cause: format!("there is no {noun} `{key}` to remove"), help });
        }
    }
    pairs.retain(|key, _| !remove.contains(key));
    pairs.extend(set.clone());
    Ok(())
}

/// Writes tags or labels on one line, as in `firmware=1.2, rack=3`.
pub fn join_pairs(pairs: &BTreeMap<String, String>) -> String {
    let terms: Vec<_> = pairs.iter().map(|(key, value)| format!("{key}={value}")).collect();
    terms.join(", ")
}

/// Says how tags or labels have changed, with one phrase for each key. The phrases have the old
/// values, so that the audit log is enough to undo a mistake.
pub fn describe_changed_pairs(
    old: &BTreeMap<String, String>,
    new: &BTreeMap<String, String>,
) -> Vec<String> {
    let mut phrases = Vec::new();
    for (key, value) in new {
        match old.get(key) {
            None => phrases.push(format!("set {key}={value}")),
            Some(old_value) if old_value == value => {}
            Some(old_value) => phrases.push(format!("set {key}={value} (was {old_value})")),
        }
    }
    for (key, old_value) in old {
        if !new.contains_key(key) {
            phrases.push(format!("removed {key} (was {old_value})"));
        }
    }
    phrases
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pairs(terms: &[&str]) -> BTreeMap<String, String> {
        terms.iter().map(|term| parse_tag(term).unwrap()).collect()
    }

    fn annotated() -> Annotations {
        Annotations { tags: pairs(&["fw=1", "rack=3"]), note: Some("first".into()) }
    }

    #[test]
    fn a_value_keeps_its_case_commas_and_equals_signs() {
        let (key, value) = parse_tag("Job = https://ci/?a=B,c").unwrap();
        assert_eq!((key.as_str(), value.as_str()), ("Job", "https://ci/?a=B,c"));
    }

    #[test]
    fn a_malformed_tag_is_refused() {
        let too_long = format!("a={}", "é".repeat(257));
        for text in ["", "fw", "=1", "fw=", "a b=1", "a=1\n2", "a=\x1b[2J", &too_long] {
            assert!(parse_tag(text).is_err(), "{text}");
        }
        assert!(parse_tag(&format!("a={}", "é".repeat(256))).is_ok());
    }

    #[test]
    fn a_change_leaves_alone_what_it_does_not_name() {
        let change = AnnotationChange { set: pairs(&["fw=2", "os=6"]), ..Default::default() };
        let expected = Annotations { tags: pairs(&["fw=2", "os=6", "rack=3"]), ..annotated() };
        assert_eq!(annotated().changed(&change), Ok(expected));
    }

    #[test]
    fn a_blank_note_removes_the_note() {
        let change = AnnotationChange { note: Some(" ".into()), ..Default::default() };
        assert_eq!(annotated().changed(&change).unwrap().note, None);
    }

    #[test]
    fn removing_a_misspelt_key_suggests_the_right_one() {
        let change = AnnotationChange { remove: vec!["rakc".into()], ..Default::default() };
        assert_eq!(
            annotated().changed(&change).unwrap_err().to_string(),
            "there is no tag `rakc` to remove; did you mean `rack`?"
        );
    }

    #[test]
    fn the_limit_on_tags_counts_those_that_the_run_already_has() {
        let adding = |count| AnnotationChange {
            set: (0..count).map(|index| (format!("k{index}"), "v".to_owned())).collect(),
            ..Default::default()
        };
        assert!(annotated().changed(&adding(30)).is_ok());
        assert!(annotated().changed(&adding(31)).is_err());
    }

    #[test]
    fn a_described_change_has_the_old_values() {
        let phrases = describe_changed_pairs(&annotated().tags, &pairs(&["fw=2", "os=6"]));
        assert_eq!(phrases, ["set fw=2 (was 1)", "set os=6", "removed rack (was 3)"]);
    }
}
