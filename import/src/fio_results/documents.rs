//! Finds fio's JSON documents in a file, which may also hold warnings and other formats' output.

use ssdrig_model::text::{Complaint, printable};

use super::options::cut;
use super::schema::Report;

/// A document begins with one of these keys. fio puts the first one first, but a tool that rewrites
/// the JSON may sort the keys.
const FIRST_KEYS: [&str; 6] =
    ["fio version", "client_stats", "disk_util", "global options", "jobs", "timestamp"];

const HOW_TO_GET_JSON: &str = "run fio with --output-format=json+ --output=FILE";

/// The most that is quoted of one of fio's messages.
const MAX_QUOTED_CHARS: usize = 200;

/// Returns the last report of each run of fio in `text`. There is at least one, and each has a job.
pub(super) fn final_reports(text: &str) -> Result<Vec<Report>, Complaint> {
    let json = repair(text);
    let mut reports: Vec<Report> = Vec::new();
    let mut has_empty_report = false;
    let mut offset = 0;
    while let Some(start) = find_document(&json, offset) {
        let mut stream = serde_json::Deserializer::from_str(&json[start..]).into_iter::<Report>();
        let report = stream
            .next()
            .expect("there is text at the start of a document")
            .map_err(|error| explain_bad_json(&error, &json[..start]))?;
        offset = start + stream.byte_offset();

        if report.entries().is_empty() {
            has_empty_report = true;
            continue;
        }
        reports.pop_if(|earlier| is_later_in_same_run(&report, earlier));
        reports.push(report);
    }

    if !reports.is_empty() {
        Ok(reports)
    } else if has_empty_report {
        Err(Complaint::new(format!("its JSON lists no jobs{}", quote_fio(text)))
            .help("run fio again, and import its output once a job has run"))
    } else {
        Err(explain_other_file(text))
    }
}

/// Returns the offset of the first document that starts at or after `from`.
fn find_document(text: &str, from: usize) -> Option<usize> {
    for (offset, _) in text[from..].match_indices('{') {
        let start = from + offset;
        let Some(key) = text[start + 1..].trim_start().strip_prefix('"') else { continue };
        if FIRST_KEYS.iter().any(|known| key.starts_with(known)) {
            return Some(start);
        }
    }
    None
}

/// Mends the two things that fio prints and JSON forbids: a number that is not finite becomes
/// `null`, and a control character in a string becomes a space. Every line keeps its number.
fn repair(text: &str) -> String {
    let mut repaired = String::with_capacity(text.len());
    let mut is_in_string = false;
    let mut is_escaped = false;
    let mut rest = text;
    while let Some(character) = rest.chars().next() {
        rest = &rest[character.len_utf8()..];
        let is_forbidden = is_in_string && character < ' ' && character != '\n';
        repaired.push(if is_forbidden { ' ' } else { character });

        match character {
            // The text around the JSON may have an unmatched quote.
            '\n' => is_in_string = false,
            '"' if !is_escaped => is_in_string = !is_in_string,
            ':' if !is_in_string => {
                if let Some(after_number) = strip_non_finite(rest) {
                    repaired.push_str("null");
                    rest = after_number;
                }
            }
            _ => {}
        }
        is_escaped = character == '\\' && !is_escaped;
    }
    repaired
}

/// If `text` starts with a number that is not finite, as a C library prints it, returns the rest.
fn strip_non_finite(text: &str) -> Option<&str> {
    let number = text.trim_start_matches([' ', '-']);
    let is_non_finite =
        ["nan", "NaN", "inf", "Inf", "1.#"].iter().any(|spelling| number.starts_with(spelling));
    if !is_non_finite {
        return None;
    }
    Some(number.trim_start_matches(|c: char| c.is_ascii_alphanumeric() || ".#()".contains(c)))
}

/// Whether `later` is a newer report of the run that printed `earlier`, as `--status-interval` gives.
/// Its figures then include the earlier ones. The alternative is that fio ran twice, and both
/// outputs were appended to one file.
fn is_later_in_same_run(later: &Report, earlier: &Report) -> bool {
    let pairs = || later.entries().iter().zip(earlier.entries());
    let has_same_jobs = later.global_options == earlier.global_options
        && later.entries().len() == earlier.entries().len()
        && pairs().all(|(a, b)| a.jobname == b.jobname && a.options == b.options);
    let (Some(later_ms), Some(earlier_ms)) = (later.unix_ms(), earlier.unix_ms()) else {
        // Without clocks, the only sign is a runtime that has grown by more than two runs differ.
        let has_grown = |(a, b): (f64, f64)| a >= b + 900.0;
        let runtimes = pairs().map(|(a, b)| (a.longest_runtime_ms(), b.longest_runtime_ms()));
        return has_same_jobs && runtimes.into_iter().any(has_grown);
    };
    if !has_same_jobs || later_ms < earlier_ms {
        return false;
    }

    // It is the same run if it was already going when `earlier` was printed. Both sides of that
    // comparison are bounded so that rounding can never make two runs look like one.
    let rounding_ms = if later.timestamp_ms.is_some() { 0.0 } else { 999.0 };
    let most_ms_between = (later_ms - earlier_ms) as f64 + rounding_ms;
    later.entries().iter().any(|entry| {
        let least_elapsed_ms = (entry.elapsed.unwrap_or(0.0) - 1.0) * 1000.0;
        least_elapsed_ms.max(entry.longest_runtime_ms()) > most_ms_between
    })
}

/// Explains an `error` in the document that comes after the text `before`.
fn explain_bad_json(error: &serde_json::Error, before: &str) -> Complaint {
    let first_line = before.matches('\n').count() + 1;
    if error.is_eof() {
        return Complaint::new(format!("the JSON that starts at line {first_line} is cut short"))
            .help("copy the whole file again, or if fio was killed, delete from that line on");
    }

    // The error's own position counts from the start of the document.
    let message = error.to_string();
    let cause = message.rsplit_once(" at line ").map_or(&*message, |(cause, _)| cause);
    let cause = cut(cause, MAX_QUOTED_CHARS);
    let line = first_line + error.line().saturating_sub(1);
    Complaint::new(format!("line {line} is not as fio writes its JSON ({})", printable(&cause)))
        .help("if other text is mixed in there, delete it; fio's --output=FILE keeps it apart")
}

/// Says what `text`, which has no JSON from fio, seems to be.
fn explain_other_file(text: &str) -> Complaint {
    let has_line = |is_match: fn(&str) -> bool| text.lines().map(str::trim).any(is_match);
    let cause = if text.trim().is_empty() {
        "it is empty".to_owned()
    } else if has_line(|line| line.contains("(groupid=") || line.starts_with("Run status group")) {
        "it is fio's plain text, in which the figures are rounded".to_owned()
    } else if has_line(|line| line.starts_with(char::is_numeric) && line.split(';').count() > 50) {
        "it is fio's terse output".to_owned()
    } else if has_line(is_section_header) && has_line(|line| line.contains('=')) {
        return Complaint::new("it is a job file, and has no results").help(format!(
            "to turn it into a plan, use `ssdrig import fio`; to get results, {HOW_TO_GET_JSON}"
        ));
    } else {
        format!("it has no JSON from fio{}", quote_fio(text))
    };
    Complaint::new(cause).help(HOW_TO_GET_JSON)
}

fn is_section_header(line: &str) -> bool {
    line.starts_with('[') && line.ends_with(']') && !line.contains(['{', '"'])
}

/// Returns a phrase that quotes fio's first message in `text`, or nothing if there is none.
fn quote_fio(text: &str) -> String {
    match text.lines().find(|line| line.starts_with("fio: ")) {
        Some(line) => format!(", and it says \"{}\"", printable(&cut(line, MAX_QUOTED_CHARS))),
        None => String::new(),
    }
}
