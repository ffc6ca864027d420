//! A campaign's report for programs: as JSON, as CSV and as JUnit test cases. A *night* is one
//! occasion on which the campaign was due.

use std::io;

use serde_json::{Value, json};
use ssdrig_model::event::Outcome;
use ssdrig_model::night::Night;
use ssdrig_model::text::counted;

use super::{count_earlier_nights, notes_sentence, reasons_and_notes, runs_phrase, verdict_name};
use crate::display;
use crate::format::{CsvWriter, TestCase, TestResult, TestSuite};
use crate::json::SCHEMA_VERSION;

/// A webhook's chat message gives at most this many of the reasons why a night did not pass.
const MAX_REASONS_IN_CHAT: usize = 3;

/// The keys of a night's JSON that are also the first columns of the CSV.
const NIGHT_COLUMNS: [&str; 5] = ["campaign", "night", "due", "verdict", "simulated"];

/// Returns the JSON of one night, which is also what a webhook posts.
pub fn night_json(night: &Night) -> Value {
    json!({
        "schema": SCHEMA_VERSION,
        "campaign": night.campaign,
        "night": night.number,
        "due": display::timestamp(night.due).to_string(),
        "finish_by": display::timestamp(night.finish_by).to_string(),
        "verdict": night.outcome.map(Outcome::verdict),
        "simulated": night.simulated,
        "drives": night.drives,
        "min_drives": night.min_drives,
        "passed": night.passed,
        "runs": night.runs.iter().map(ToString::to_string).collect::<Value>(),
        "failed": night.has_failed,
        "reasons": night.reasons,
        "reasons_left_out": night.reasons_left_out,
        "notes": night.notes,
        "text": chat_message(night),
    })
}

/// Returns a night's verdict and its worst reasons, as a message for a chat.
fn chat_message(night: &Night) -> String {
    let campaign = &night.campaign;
    let noun = if night.simulated { "simulated drive" } else { "drive" };
    let mut message = format!(
        "{campaign}, night {}: {}. {} of {} passed.",
        night.number,
        verdict_name(night),
        night.passed,
        counted(night.drives as usize, noun)
    );

    for reason in night.reasons.iter().take(MAX_REASONS_IN_CHAT) {
        message += &format!("\n- {reason}");
    }
    let further_reasons = night.reasons_after(MAX_REASONS_IN_CHAT);
    if further_reasons > 0 {
        let more = counted(further_reasons, "more reason");
        message += &format!("\n- and {more}: see `ssdrig campaign show {campaign}`");
    }
    if let Some(sentence) = notes_sentence(night) {
        message += &format!("\n{sentence}");
    }
    message
}

pub(super) fn to_json(campaign_name: &str, nights: &[Night]) -> Value {
    let mut nights_json = Vec::new();
    for night in nights {
        let mut value = night_json(night);
        value["webhook"] =
            json!({"attempts": night.webhook_attempts, "delivered": night.webhook_delivered});
        value["verdicts"] = night
            .outcomes
            .iter()
            .map(|(address, outcome)| (address.as_str(), outcome.verdict()))
            .collect();
        nights_json.push(value);
    }
    json!({
        "schema": SCHEMA_VERSION,
        "campaign": campaign_name,
        "nights": nights_json,
        "left_out": count_earlier_nights(nights),
    })
}

/// Writes a line for each drive in each night. A night in which no drive ran gets one line too.
pub(super) fn write_csv(nights: &[Night], csv: &mut CsvWriter) -> io::Result<()> {
    let other_columns = ["host", "drive", "drive_verdict", "night_notes"];
    csv.write_line(NIGHT_COLUMNS.into_iter().chain(other_columns))?;

    for night in nights {
        let night_fields = night_json(night);
        let note_codes: Vec<&str> = night.notes.keys().map(String::as_str).collect();
        let mut write_drive_line = |host: &str, drive: &str, drive_verdict: &str| {
            let mut cells = Vec::from(NIGHT_COLUMNS.map(|key| night_fields[key].clone()));
            cells.extend([json!(host), json!(drive), json!(drive_verdict)]);
            cells.push(json!(note_codes.join(" ")));
            csv.write_line(cells)
        };

        if night.outcomes.is_empty() {
            write_drive_line("", "", "")?;
        }
        for (address, outcome) in &night.outcomes {
            let (host, drive) = address.split_once('/').unwrap_or_default();
            write_drive_line(host, drive, outcome.verdict())?;
        }
    }
    Ok(())
}

/// Returns the suite of one night. It has a case for the night's verdict, and one for each drive.
pub(super) fn junit_suite(campaign_name: &str, night: &Night) -> TestSuite {
    let result =
        if night.has_failed { TestResult::Failed } else { TestResult::from_outcome(night.outcome) };
    let mut cases = vec![TestCase::new("verdict", result, reasons_and_notes(night).join("; "))];
    for (address, outcome) in &night.outcomes {
        cases.push(drive_case(night, address, *outcome));
    }

    let mut name = format!("{campaign_name}, night {}", night.number);
    if night.simulated {
        name = display::mark_simulated(&name);
    }
    TestSuite { name, cases }
}

fn drive_case(night: &Night, address: &str, outcome: Outcome) -> TestCase {
    let has_passed = outcome == Outcome::Passed;

    // A night stores its reasons only as text. A reason that is about a drive starts with the
    // drive's address.
    let is_about_drive = |reason: &&String| reason.split(' ').next() == Some(address);
    let mut reasons: Vec<String> = night.reasons.iter().filter(is_about_drive).cloned().collect();
    // A night keeps only a limited number of reasons. Some of this drive's may have been dropped,
    // so the message says where to find them all.
    if night.reasons_left_out > 0 && !has_passed {
        reasons.push(format!("`ssdrig report RUN` has every reason, for {}", runs_phrase(night)));
    }

    // A night can pass although one of its drives did not. That drive's case is skipped, so that a
    // CI server agrees with the night's verdict.
    let night_passed_without_drive = night.outcome == Some(Outcome::Passed) && !has_passed;
    let result = if night_passed_without_drive {
        TestResult::Skipped
    } else {
        TestResult::from_outcome(Some(outcome))
    };
    TestCase::new(address, result, reasons.join("; "))
}
