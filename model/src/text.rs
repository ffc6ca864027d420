//! Handles text that users write: decodes their files, checks their names, and explains their
//! mistakes.

use std::borrow::Cow;
use std::fmt;
use std::io::{self, BufRead, Read};

use encoding_rs::{UTF_16BE, UTF_16LE};
use encoding_rs_io::DecodeReaderBytesBuilder;
use serde::de::DeserializeOwned;

/// The maximum length of the name of a host, drive, step or plan.
const MAX_NAME_CHARS: usize = 64;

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

/// Writes a count with its noun in the singular or the plural, such as `1 drive` or `2 drives`.
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Looks up the name of `value` in a table that has every value of its type.
pub fn name_of<T: PartialEq>(names: &[(&'static str, T)], value: T) -> &'static str {
    let (name, _) = names.iter().find(|(_, named)| *named == value).expect("every value is named");
    name
}

/// Checks the name of a host, a drive or a label. Such names are used in file names, and in
/// patterns that pick drives such as `host=rig1,drive=bay1`, so only a few kinds of character are
/// allowed.
pub fn check_name(name: &str) -> Result<(), Complaint> {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || matches!(c, '-' | '_' | '.');
    let starts_well = name.starts_with(|c: char| c.is_ascii_alphanumeric());
    if starts_well && name.len() <= MAX_NAME_CHARS && name.chars().all(is_allowed) {
        return Ok(());
    }
    Err(Complaint::new(format!("`{}` cannot be a name", printable(name))).help(format!(
        "use up to {MAX_NAME_CHARS} letters, digits, `-`, `_` and `.`, starting with a letter or digit"
    )))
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

/// Wraps `source` in a reader that turns UTF-16 into UTF-8, and drops a byte order mark. Any other
/// bytes pass through unchanged. Every text file that a user brings is read through this.
pub fn utf8_reader<R: BufRead>(mut source: R) -> io::Result<impl Read + use<R>> {
    // The first release of ssdrig read UTF-16 that has no byte order mark, so such files must keep
    // working.
    let unmarked_utf16 = match source.fill_buf()? {
        [1..=0x7f, 0, ..] => Some(UTF_16LE),
        [0, 1..=0x7f, ..] => Some(UTF_16BE),
        _ => None,
    };
    Ok(DecodeReaderBytesBuilder::new()
        .encoding(unmarked_utf16)
        .utf8_passthru(true)
        .strip_bom(true)
        .build(source))
}

/// Decodes a whole file with [`utf8_reader`], and turns every kind of line ending into `\n`.
pub fn decode(bytes: &[u8]) -> Result<String, Complaint> {
    let mut utf8 = Vec::new();
    utf8_reader(bytes)
        .and_then(|mut reader| reader.read_to_end(&mut utf8))
        .expect("reading from memory cannot fail");
    let text = str::from_utf8(&utf8).map_err(|error| {
        let newlines = utf8[..error.valid_up_to()].iter().filter(|byte| **byte == b'\n').count();
        Complaint::new(format!("line {} is not UTF-8 text", newlines + 1))
            .help("save the file as UTF-8")
    })?;
    // The reader turns invalid UTF-16 into the replacement character, but a UTF-8 file may contain
    // that character legitimately. Only UTF-16 text has zero bytes in it, so a replacement
    // character and a zero byte together mean that the file is damaged UTF-16.
    if text.contains(char::REPLACEMENT_CHARACTER) && bytes.contains(&0) {
        return Err(Complaint::new("the file starts as UTF-16 text, but is damaged or cut short")
            .help("save it again, as UTF-8"));
    }
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n"))
}

/// Parses a TOML file. An error gives the number of the bad line, but never quotes the line.
///
/// `examples` are correct lines. If an example has the same key as the bad line, the error suggests
/// that example.
pub fn from_toml<T: DeserializeOwned>(text: &str, examples: &[&str]) -> Result<T, String> {
    toml::from_str(text).map_err(|error| {
        let error_offset = error.span().map_or(0, |span| span.start);
        let line_index = text[..error_offset].matches('\n').count();
        let line = text.lines().nth(line_index).unwrap_or_default();
        let cause = format!("line {}: {}", line_index + 1, error.message());

        if let Some(help) = pasting_help(line) {
            return format!("{cause}; {help}");
        }
        match examples.iter().find(|example| toml_key(example) == toml_key(line)) {
            Some(example) => format!("{cause}; write it like {example}"),
            None => cause,
        }
    })
}

/// The key or the table name with which a line of TOML begins.
fn toml_key(line: &str) -> Option<&str> {
    line.split([' ', '=', '[', ']']).find(|word| !word.is_empty())
}

/// Says how to fix a `line` of TOML that looks as if it was pasted from a web page or a word
/// processor.
pub fn pasting_help(line: &str) -> Option<&'static str> {
    let before_comment = line.split('#').next().unwrap_or_default();
    if before_comment.contains(['“', '”', '‘', '’']) {
        Some("use straight quotes")
    } else if before_comment.contains('\u{a0}') {
        Some("replace this line's no-break spaces with plain ones")
    } else if before_comment.starts_with("```") {
        Some("remove this line of Markdown")
    } else {
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_reads_the_same_however_it_was_saved() {
        let clean = "name = \"µ\"\n# end\n";
        let windows = clean.replace('\n', "\r\n");
        let marked = format!("\u{feff}{windows}");
        let forms: [Vec<u8>; 4] = [
            marked.clone().into(),
            marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
            marked.encode_utf16().flat_map(u16::to_be_bytes).collect(),
            windows.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        ];
        for form in forms {
            assert_eq!(decode(&form).unwrap(), clean);
        }
    }

    #[test]
    fn bytes_that_are_not_text_name_their_line() {
        assert_eq!(decode(b"a = 1\nb = '\xb5'").unwrap_err().cause, "line 2 is not UTF-8 text");
    }

    #[test]
    fn utf16_that_is_cut_short_is_refused() {
        let mut bytes: Vec<u8> =
            "\u{feff}a = 1".encode_utf16().flat_map(u16::to_le_bytes).collect();
        bytes.pop();
        assert!(decode(&bytes).unwrap_err().cause.contains("cut short"));
    }

    #[test]
    fn a_name_cannot_leave_its_folder() {
        for name in ["", "..", "a/b", ".hidden", "-flag", "a b"] {
            assert!(check_name(name).is_err(), "{name}");
        }
        assert_eq!(check_name("rig1.lab-2_b"), Ok(()));
    }

    #[test]
    fn terminal_escapes_are_spelt_out() {
        assert_eq!(printable("a\x1b[2Jb"), "a\\u{1b}[2Jb");
    }

    #[test]
    fn an_error_in_a_pasted_line_says_how_to_fix_it() {
        for (text, help) in
            [("a = “b”", "straight"), ("a\u{a0}= 1", "no-break"), ("```toml", "Markdown")]
        {
            assert!(from_toml::<toml::Table>(text, &[]).unwrap_err().contains(help));
        }
    }
}
