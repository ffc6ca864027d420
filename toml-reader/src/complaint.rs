//! Words a mistake in something that a user wrote, and makes the user's text safe to show.

use std::borrow::Cow;
use std::fmt;

/// The maximum length of the name of a host, drive, step or plan.
pub const MAX_NAME_CHARS: usize = 64;

/// What is wrong with something that a user wrote, and what to write instead.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Complaint {
    pub cause: String,
    pub help: Option<String>,
}

impl Complaint {
    pub fn new(cause: impl Into<String>) -> Self {
        Self { cause: cause.into(), help: None }
    }

    /// Adds advice on what to write instead.
    pub fn help(self, help: impl Into<String>) -> Self {
        Self { help: Some(help.into()), ..self }
    }

    /// Complains that `word` is not among the `known` words. `what` names the kind of word, such as
    /// "step". The help suggests the nearest known word, or else lists them all.
    pub fn unknown<'a>(what: &str, word: &str, known: impl IntoIterator<Item = &'a str>) -> Self {
        let mut choices: Vec<&str> = Vec::new();
        for choice in known {
            if !choices.contains(&choice) {
                choices.push(choice);
            }
        }
        let complaint = Self::new(format!("unknown {what} `{word}`"));
        match nearest(word, &choices) {
            Some(near) => complaint.help(format!("did you mean `{near}`?")),
            None if choices.is_empty() => complaint,
            None => complaint.help(format!("use one of: {}", choices.join(", "))),
        }
    }
}

impl fmt::Display for Complaint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.cause)?;
        if let Some(help) = &self.help {
            write!(f, "; {help}")?;
        }
        Ok(())
    }
}

impl std::error::Error for Complaint {}

/// Finds the choice that `word` is most likely a misspelling of, if any is close enough.
pub fn nearest<'a>(word: &str, choices: &[&'a str]) -> Option<&'a str> {
    let word: String = word.to_lowercase().chars().take(MAX_NAME_CHARS).collect();
    choices
        .iter()
        .map(|choice| (strsim::damerau_levenshtein(&word, &choice.to_lowercase()), *choice))
        .filter(|(distance, choice)| *distance <= (choice.len() / 3).max(1))
        .min_by_key(|(distance, _)| *distance)
        .map(|(_, choice)| choice)
}

/// Checks free text that is shown on one line, such as a step's name or a label's value.
pub fn check_line(text: &str) -> Result<(), Complaint> {
    let is_short = text.chars().count() <= MAX_NAME_CHARS;
    if is_short && !text.trim().is_empty() && !text.contains(char::is_control) {
        return Ok(());
    }
    Err(Complaint::new("this text is empty, too long, or not one plain line")
        .help(format!("use 1 to {MAX_NAME_CHARS} characters, with no control characters")))
}

/// Escapes the control characters in `text`, so that it cannot send commands to a terminal, reverse
/// the direction of the text around it, or break XML.
pub fn printable(text: &str) -> Cow<'_, str> {
    if !text.contains(needs_escaping) {
        return Cow::Borrowed(text);
    }
    let mut escaped = String::new();
    for character in text.chars() {
        if needs_escaping(character) {
            escaped.extend(character.escape_default());
        } else {
            escaped.push(character);
        }
    }
    Cow::Owned(escaped)
}

fn needs_escaping(character: char) -> bool {
    let is_line_separator = matches!(character, '\u{2028}' | '\u{2029}');
    let sets_direction = matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    let is_illegal_in_xml = matches!(character, '\u{fffe}' | '\u{ffff}');
    character.is_control() || is_line_separator || sets_direction || is_illegal_in_xml
}
