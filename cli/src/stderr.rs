//! Writes progress, advice and warnings to standard error, which leaves standard output to results.

use std::fmt::Display;
use std::io::{self, Write};

/// Writes a line. Unlike `eprintln!`, this ignores errors, so that a run can outlive its terminal.
pub fn line(text: impl Display) {
    let _ = io::stderr().write_all(format!("{text}\n").as_bytes());
}

/// Writes a warning or an error, with the program's name in front.
pub fn warn(text: impl Display) {
    line(format_args!("ssdrig: {text}"));
}
