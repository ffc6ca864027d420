//! Detects a trace file's format from its first lines.

use ssdrig_model::text::{Complaint, printable};
use ssdrig_model::trace_options::{TraceFormat, TraceOptions};

use super::lines::TraceLine;
use super::parser::DetectedFormat;
use super::{blkparse, columns, iolog};

/// The most characters of an unrecognised line that an error quotes.
const MAX_QUOTED_CHARS: usize = 60;

/// Detects the format of a file from its first lines, unless the `options` state it.
pub(super) fn detect(
    first_lines: &[TraceLine],
    options: TraceOptions,
) -> Result<DetectedFormat, Complaint> {
    let mut comments = Vec::new();
    let mut head = Vec::new();
    for line in first_lines {
        if line.text.starts_with('#') {
            comments.push(line.text.as_str());
        } else {
            head.push(line.text.as_str());
        }
    }
    let Some(first_line) = first_lines.iter().find(|line| !line.text.starts_with('#')) else {
        return Err(Complaint::new("the trace is empty"));
    };

    let is_allowed = |found: &DetectedFormat| options.format.is_none_or(|f| f == found.format);
    if let Some(found) = iolog::detect(&head).or_else(|| blkparse::detect(&head)).filter(is_allowed)
    {
        if options.address_unit.is_some() || options.time_unit.is_some() {
            let name = found.format.name();
            return Err(Complaint::new(format!("the format {name} has fixed units"))
                .help("leave out the unit of addresses and the unit of time"));
        }
        return Ok(found);
    }
    columns::detect(&head, &comments, options)?
        .ok_or_else(|| unknown_format(first_line, options.format))
}

fn unknown_format(first_line: &TraceLine, stated: Option<TraceFormat>) -> Complaint {
    let quoted: String = first_line.text.chars().take(MAX_QUOTED_CHARS).collect();
    let line = format!("line {}: `{}`", first_line.number, printable(&quoted));
    if let Some(format) = stated {
        return Complaint::new(format!("{line} is not in the format {}", format.name()))
            .help("leave the format out, and ssdrig will detect it");
    }
    let names = TraceFormat::NAMES.map(|(name, _)| name).join(", ");
    Complaint::new(format!("{line} is in no format that ssdrig knows")).help(format!(
        "the formats are {names}. If the columns are one of these with another separator, name it \
         with --format, or with trace_format in a replay step"
    ))
}
