//! A text file's lines, however it was compressed, encoded and ended.

use std::io::{self, BufRead, BufReader, Read};

use flate2::bufread::MultiGzDecoder;
use ssdrig_model::text::{Complaint, utf8_reader};

const MAX_LINE_BYTES: usize = 8192;
const BUFFER_BYTES: usize = 64 << 10;

pub(super) struct Lines {
    source: BufReader<Box<dyn Read + Send>>,
    number: u64,
    after_return: bool,
}

#[derive(Debug, Default)]
pub(super) struct Line {
    pub number: u64,
    /// In lower case, and trimmed. It is never empty.
    pub text: String,
    /// Whether the file ends within it.
    pub is_unended: bool,
}

impl Lines {
    pub fn new(source: impl Read + Send + 'static) -> Result<Self, Complaint> {
        let mut source = BufReader::with_capacity(BUFFER_BYTES, source);
        let is_gzip = source
            .fill_buf()
            .map_err(|it| Complaint::new(it.to_string()))?
            .starts_with(&[0x1f, 0x8b]);
        let plain: Box<dyn Read + Send> =
            if is_gzip { Box::new(MultiGzDecoder::new(source)) } else { Box::new(source) };
        let text = utf8_reader(BufReader::new(plain)).map_err(|error| {
            Complaint::new(format!("the file is damaged or cut short: {error}"))
        })?;
        Ok(Self {
            source: BufReader::with_capacity(BUFFER_BYTES, Box::new(text)),
            number: 0,
            after_return: false,
        })
    }

    /// Puts the next line that is not blank in `line`. False at the end.
    pub fn read(&mut self, line: &mut Line) -> Result<bool, Complaint> {
        let mut bytes = std::mem::take(&mut line.text).into_bytes();
        loop {
            bytes.clear();
            self.number += 1;
            let is_ended = self.read_one(&mut bytes).map_err(|error| {
                let cause = if error.kind() == io::ErrorKind::UnexpectedEof {
                    "the file is cut short".to_owned()
                } else {
                    error.to_string()
                };
                Complaint::new(format!("line {}: {cause}", self.number))
            })?;
            bytes.truncate(bytes.trim_ascii_end().len());
            bytes.drain(..bytes.len() - bytes.trim_ascii_start().len());
            if !bytes.is_empty() {
                bytes.make_ascii_lowercase();
                // Only the names of files and programs can be in another encoding, and those are ignored.
                let text = String::from_utf8(bytes)
                    .unwrap_or_else(|it| String::from_utf8_lossy(it.as_bytes()).into_owned());
                *line = Line { number: self.number, text, is_unended: !is_ended };
                return Ok(true);
            }
            if !is_ended {
                return Ok(false);
            }
        }
    }

    fn read_one(&mut self, bytes: &mut Vec<u8>) -> io::Result<bool> {
        if std::mem::take(&mut self.after_return) && self.source.fill_buf()?.starts_with(b"\n") {
            self.source.consume(1);
        }
        loop {
            let buffer = self.source.fill_buf()?;
            let end = buffer.iter().position(|byte| matches!(byte, b'\n' | b'\r' | 0));
            let piece = &buffer[..end.unwrap_or(buffer.len())];
            let ending = end.map(|end| buffer[end]);
            bytes.extend_from_slice(piece);
            if ending == Some(0) {
                return Err(io::Error::other(
                    "this is not text; unpack an archive, and turn a binary trace into text with blkparse",
                ));
            }
            if bytes.len() > MAX_LINE_BYTES {
                return Err(io::Error::other(format!("a line is at most {MAX_LINE_BYTES} bytes")));
            }
            let used = piece.len() + usize::from(ending.is_some());
            self.source.consume(used);
            if ending.is_some() || used == 0 {
                self.after_return = ending == Some(b'\r');
                return Ok(ending.is_some());
            }
        }
    }
}
