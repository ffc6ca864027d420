//! Users' text: decoding their files, checking their names, and answering their mistakes.

use std::borrow::Cow;
use std::fmt;
use std::io::{self, BufRead, Read};

use encoding_rs::{UTF_16BE, UTF_16LE};
use encoding_rs_io::DecodeReaderBytesBuilder;
use serde::de::DeserializeOwned;

/// The longest name of a host, drive, step or plan.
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

    pub fn help(self, help: impl Into<String>) -> Self {
        Self { help: Some(help.into()), ..self }
    }

    /// `word` is not one of the `known` words for a `what`.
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
        self.help.iter().try_for_each(|help| write!(f, "; {help}"))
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

/// Such as `1 drive`, or `2 drives`.
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// The name that `value` has in a table of all such values.
pub fn name_of<T: PartialEq>(names: &[(&'static str, T)], value: T) -> &'static str {
    names.iter().find(|(_, named)| *named == value).expect("every value is named").0
}

/// Checks the name of a host, a drive or a label. Such names become file names and parts of
/// selectors, so they are plain.
pub fn check_name(name: &str) -> Result<(), Complaint> {
    let plain = |c: char| c.is_ascii_alphanumeric() || matches!(c, '-' | '_' | '.');
    let starts_well = name.starts_with(|c: char| c.is_ascii_alphanumeric());
    if starts_well && name.len() <= MAX_NAME_CHARS && name.chars().all(plain) {
        return Ok(());
    }
    Err(Complaint::new(format!("`{}` cannot be a name", printable(name))).help(format!(
        "use up to {MAX_NAME_CHARS} letters, digits, `-`, `_` and `.`, starting with a letter or digit"
    )))
}

/// Checks free text that is shown on one line, such as a step's name or a label's value.
pub fn check_line(text: &str) -> Result<(), Complaint> {
    let short = text.chars().count() <= MAX_NAME_CHARS;
    if short && !text.trim().is_empty() && !text.contains(char::is_control) {
        return Ok(());
    }
    Err(Complaint::new("this text is empty, too long, or not one plain line")
        .help(format!("use 1 to {MAX_NAME_CHARS} characters, with no control characters")))
}

/// `text` with its control characters spelt out, so that it cannot drive a terminal, turn the text around it
/// back to front, or break XML.
pub fn printable(text: &str) -> Cow<'_, str> {
    let is_unfit = |c: char| {
        c.is_control()
            || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{fffe}' | '\u{ffff}')
    };
    if !text.contains(is_unfit) {
        return Cow::Borrowed(text);
    }
    let spell = |c: char| if is_unfit(c) { c.escape_default().collect() } else { c.to_string() };
    Cow::Owned(text.chars().map(spell).collect())
}

/// Wraps `source` in a reader that turns UTF-16 into UTF-8, and drops a byte order mark. Any other
/// bytes pass through unchanged. Every text file that a user brings is read through this.
pub fn utf8_reader<R: BufRead>(mut source: R) -> io::Result<impl Read + use<R>> {
    // The first release read UTF-16 that has no byte order mark, so such files must keep working.
    let unmarked_utf16 = match source.fill_buf()? {
        [1..=0x7f, 0, 1..=0xff, 0, ..] => Some(UTF_16LE),
        [0, 1..=0x7f, 0, 1..=0xff, ..] => Some(UTF_16BE),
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
    // The reader replaces what it cannot decode. Only UTF-16 text has zero bytes in it.
    if text.contains(char::REPLACEMENT_CHARACTER) && bytes.contains(&0) {
        return Err(Complaint::new("the file starts as UTF-16 text, but is damaged or cut short")
            .help("save it again, as UTF-8"));
    }
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n"))
}

/// An error names its line, and quotes none. It offers the one of `examples` that has that line's key.
pub fn from_toml<T: DeserializeOwned>(text: &str, examples: &[&str]) -> Result<T, String> {
    fn key(line: &str) -> Option<&str> {
        line.split([' ', '=', '[', ']']).find(|word| !word.is_empty())
    }
    toml::from_str(text).map_err(|error| {
        let index = text[..error.span().map_or(0, |it| it.start)].matches('\n').count();
        let line = text.lines().nth(index).unwrap_or_default();
        let example = examples.iter().find(|it| key(it) == key(line));
        let help = pasting_help(line)
            .map(str::to_owned)
            .or(example.map(|it| format!("write it like {it}")));
        let help = help.map(|it| format!("; {it}")).unwrap_or_default();
        format!("line {}: {}{help}", index + 1, error.message())
    })
}

/// What to do about a `line` of TOML that was pasted from a web page or a word processor.
pub fn pasting_help(line: &str) -> Option<&'static str> {
    let code = line.split('#').next().unwrap_or_default();
    if code.contains(['“', '”', '‘', '’']) {
        Some("use straight quotes")
    } else if code.contains('\u{a0}') {
        Some("replace this line's no-break spaces with plain ones")
    } else {
        code.starts_with("```").then_some("remove this line of Markdown")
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
    fn what_pasting_did_to_a_line_is_named() {
        for (text, help) in
            [("a = “b”", "straight"), ("a\u{a0}= 1", "no-break"), ("```toml", "Markdown")]
        {
            assert!(from_toml::<toml::Table>(text, &[]).unwrap_err().contains(help));
        }
    }
}
