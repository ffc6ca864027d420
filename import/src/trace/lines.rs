//! Reads the lines of a trace file, which may be compressed, may be UTF-8 or UTF-16, and may end
//! its lines with LF, CR LF or CR.

use std::io::{self, BufRead, BufReader, Read};
use std::mem;

use ssdrig_model::text::{Complaint, utf8_reader};
use ssdrig_model::units::{MIB, format_size};

use super::unpack::unpack;

const MAX_LINE_BYTES: usize = 8192;
const BUFFER_BYTES: usize = 64 << 10;

/// The most text that can come between two requests. A tiny compressed file can hold hours' worth
/// of blank lines or comments.
const MAX_BYTES_WITHOUT_REQUEST: u64 = 64 * MIB;

/// Reads the lines of a file one at a time, and skips the blank ones.
pub(super) struct LineReader {
    /// The file's text, decompressed and in UTF-8.
    source: BufReader<Box<dyn Read + Send>>,
    line_number: u64,
    /// The text that has been read since the last line that was a request.
    pub bytes_without_request: u64,
    /// Whether the last line ended with CR. An LF that comes next is part of the same line ending.
    is_after_cr: bool,
}

/// A line of a trace file that is not blank.
#[derive(Debug, Default)]
pub(super) struct TraceLine {
    /// The line's number in the file, counted from 1.
    pub number: u64,
    /// The line's text, trimmed and in lower case.
    pub text: String,
    /// Whether the file ends in the middle of this line, which may mean that it was cut short.
    pub lacks_line_ending: bool,
}

/// What ended a line.
#[derive(Clone, Copy, PartialEq)]
enum LineEnd {
    Newline,
    EndOfFile,
}

impl LineReader {
    pub fn new(source: impl Read + Send + 'static) -> Result<Self, Complaint> {
        let text = unpack(Box::new(source))
            .and_then(|unpacked| utf8_reader(BufReader::new(unpacked)))
            .map_err(|error| Complaint::new(explain(&error)))?;
        Ok(Self {
            source: BufReader::with_capacity(BUFFER_BYTES, Box::new(text)),
            line_number: 0,
            bytes_without_request: 0,
            is_after_cr: false,
        })
    }

    /// Reads the next line that is not blank into `line`, whose buffer is reused. Returns `false`
    /// at the end of the file.
    pub fn read_into(&mut self, line: &mut TraceLine) -> Result<bool, Complaint> {
        let mut bytes = mem::take(&mut line.text).into_bytes();
        loop {
            bytes.clear();
            self.line_number += 1;
            let end = self
                .read_raw_line(&mut bytes)
                .map_err(|cause| Complaint::new(format!("line {}: {cause}", self.line_number)))?;
            self.bytes_without_request += bytes.len() as u64 + 1;
            if self.bytes_without_request > MAX_BYTES_WITHOUT_REQUEST {
                return Err(Complaint::new(format!(
                    "line {}: there has been no request in the last {} of the trace",
                    self.line_number,
                    format_size(MAX_BYTES_WITHOUT_REQUEST)
                )));
            }
            trim_in_place(&mut bytes);

            if !bytes.is_empty() {
                bytes.make_ascii_lowercase();
                // Only the names of files and programs can be in another encoding. A replay ignores
                // those names, so a lossy conversion does no harm.
                line.text = String::from_utf8(bytes)
                    .unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into_owned());
                line.number = self.line_number;
                line.lacks_line_ending = end == LineEnd::EndOfFile;
                return Ok(true);
            }
            if end == LineEnd::EndOfFile {
                return Ok(false);
            }
        }
    }

    /// Appends the next line to `bytes`, without its line ending.
    fn read_raw_line(&mut self, bytes: &mut Vec<u8>) -> Result<LineEnd, String> {
        let explain = |error| explain(&error);
        if mem::take(&mut self.is_after_cr)
            && self.source.fill_buf().map_err(explain)?.starts_with(b"\n")
        {
            self.source.consume(1);
        }

        // A line can span several fills of the buffer.
        loop {
            let buffer = self.source.fill_buf().map_err(explain)?;
            if buffer.is_empty() {
                return Ok(LineEnd::EndOfFile);
            }
            let text_length = buffer
                .iter()
                .position(|byte| matches!(byte, b'\n' | b'\r' | b'\0'))
                .unwrap_or(buffer.len());
            let terminator = buffer.get(text_length).copied();
            bytes.extend_from_slice(&buffer[..text_length]);

            if terminator == Some(b'\0') {
                return Err(
                    "the file is not text; if it is an archive, unpack it, and if it is a \
                            binary trace, convert it with blkparse"
                        .to_owned(),
                );
            }
            if bytes.len() > MAX_LINE_BYTES {
                return Err(format!("a line is at most {MAX_LINE_BYTES} bytes"));
            }

            if let Some(terminator) = terminator {
                self.source.consume(text_length + 1);
                self.is_after_cr = terminator == b'\r';
                return Ok(LineEnd::Newline);
            }
            self.source.consume(text_length);
        }
    }
}

/// Words an error in reading or unpacking the file.
fn explain(error: &io::Error) -> String {
    match error.kind() {
        io::ErrorKind::UnexpectedEof => "the file is cut short".to_owned(),
        _ if error.raw_os_error().is_some() => error.to_string(),
        _ => format!("the file cannot be unpacked: {error}"),
    }
}

/// Removes the white space at both ends of `bytes`.
fn trim_in_place(bytes: &mut Vec<u8>) {
    bytes.truncate(bytes.trim_ascii_end().len());
    let leading_spaces = bytes.len() - bytes.trim_ascii_start().len();
    bytes.drain(..leading_spaces);
}
