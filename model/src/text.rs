//! Handles text that users write: decodes their files, checks their names, and explains their
//! mistakes.

use std::io::{self, BufRead, Read};

use encoding_rs::{UTF_16BE, UTF_16LE};
use encoding_rs_io::DecodeReaderBytesBuilder;
pub use ssdrig_toml_reader::TomlFile;
use ssdrig_toml_reader::complaint::MAX_NAME_CHARS;
pub use ssdrig_toml_reader::complaint::{Complaint, check_line, nearest, printable};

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
}
