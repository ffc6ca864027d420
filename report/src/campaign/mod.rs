//! The report of a campaign: its nights, and each drive's verdict in each night. A *night* is one
//! occasion on which the campaign was due. The dashboard and the webhook use this module's
//! sentences too.

mod document;
mod export;

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::io::{self, Write};

use ssdrig_model::event::Outcome;
use ssdrig_model::night::Night;
use ssdrig_model::text::counted;

pub use self::export::night_json;
use crate::chart::Chart;
use crate::document::Document;
use crate::format::{self, CsvWriter, Reportable, TestSuite};
use crate::status::{Badge, Tone};

/// The nights of a campaign that a report is about.
#[derive(Debug)]
pub struct CampaignReport<'a> {
    pub name: &'a str,
    /// The nights, with the newest first.
    pub nights: &'a [Night],
}

impl Reportable for CampaignReport<'_> {
    fn title(&self) -> String {
        format!("Campaign {}", self.name)
    }

    fn document(&self) -> Document {
        document::build(self.title(), self.nights)
    }

    fn charts(&self) -> Vec<Chart> {
        match document::passed_drives_chart(self.nights) {
            Some(chart) => vec![chart],
            None => Vec::new(),
        }
    }

    fn write_json(&self, out: &mut dyn Write) -> io::Result<()> {
        format::write_json(&export::to_json(self.name, self.nights), out)
    }

    fn write_csv(&self, csv: &mut CsvWriter) -> io::Result<()> {
        export::write_csv(self.nights, csv)
    }

    fn junit_suites(&self) -> Vec<TestSuite> {
        self.nights.iter().map(|night| export::junit_suite(self.name, night)).collect()
    }
}

/// Returns the badge for a night's verdict, or for how a night that has not ended is going.
pub fn verdict_badge(night: &Night) -> Badge {
    match night.outcome {
        Some(outcome) => Badge::verdict(outcome),
        None if night.has_failed => Badge { text: "fail (still under way)", tone: Tone::Bad },
        None => Badge { text: "under way", tone: Tone::Active },
    }
}

/// Returns the text of a night's [`verdict_badge`].
pub fn verdict_name(night: &Night) -> &'static str {
    verdict_badge(night).text
}

/// Returns a phrase such as "3 of 4 passed". It is empty if the night has not ended, or had no
/// drives.
pub fn passed_phrase(night: &Night) -> String {
    if night.outcome.is_none() || night.drives == 0 {
        return String::new();
    }
    let with_notes = if night.notes.is_empty() { "" } else { ", with notes" };
    format!("{} of {} passed{with_notes}", night.passed, night.drives)
}

/// Returns a sentence that lists the notes (the warnings) on the figures that the night's gates
/// (its pass-or-fail limits) checked. Returns `None` if those figures have no notes.
pub fn notes_sentence(night: &Night) -> Option<String> {
    if night.notes.is_empty() {
        return None;
    }
    let mut codes = Vec::new();
    for (code, drive_count) in &night.notes {
        codes.push(format!("{code} on {}", counted(*drive_count as usize, "drive")));
    }
    Some(format!(
        "The gates checked figures that have notes: {}. `ssdrig report RUN` explains them, for {}.",
        codes.join(", "),
        runs_phrase(night)
    ))
}

/// Returns a night's reasons for not passing, followed by the sentence about its notes.
fn reasons_and_notes(night: &Night) -> Vec<String> {
    let mut sentences = night.reasons.clone();
    if let Some(sentence) = notes_sentence(night) {
        sentences.push(sentence);
    }
    sentences
}

/// Returns the numbers of a night's runs, such as "4, 5".
fn run_numbers(night: &Night) -> String {
    let numbers: Vec<String> = night.runs.iter().map(ToString::to_string).collect();
    numbers.join(", ")
}

/// Returns a phrase such as "run 4" or "runs 4, 5".
fn runs_phrase(night: &Night) -> String {
    let noun = if night.runs.len() == 1 { "run" } else { "runs" };
    format!("{noun} {}", run_numbers(night))
}

/// Returns how many nights a campaign had before `nights`, which are newest first.
fn count_earlier_nights(nights: &[Night]) -> u64 {
    // Nights are numbered from 1, and none is ever deleted.
    nights.last().map_or(0, |oldest| oldest.number.saturating_sub(1))
}

/// Returns a sentence about the nights that came before `nights`, if there were any.
pub fn nights_left_out(nights: &[Night]) -> Option<String> {
    let newest = nights.first()?;
    let earlier = count_earlier_nights(nights);
    if earlier == 0 {
        return None;
    }
    Some(format!(
        "Earlier nights left out: {earlier}. `ssdrig campaign show {} --limit {}` has them all.",
        newest.campaign, newest.number
    ))
}

/// Returns a sentence about the `count` items that a grid of `nights` has no room for, if there are
/// any. `plural_noun` starts the sentence, and is "Drives" or "Nights".
pub fn left_out_of_grid(nights: &[Night], plural_noun: &str, count: usize) -> Option<String> {
    let newest = nights.first()?;
    if count == 0 {
        return None;
    }
    Some(format!(
        "{plural_noun} left out of the grid: {count}. \
         `ssdrig campaign show {} --limit {} --format csv` has them all.",
        newest.campaign,
        nights.len()
    ))
}

/// Returns each drive's address, with its outcome in each of `nights`. The outcome is `None` if the
/// night recorded no outcome for that drive.
///
/// The drives that did worst in the newest night come first, and earlier nights break ties.
pub fn outcome_grid(nights: &[Night]) -> Vec<(&str, Vec<Option<Outcome>>)> {
    let addresses: BTreeSet<&String> =
        nights.iter().flat_map(|night| night.outcomes.keys()).collect();
    let mut rows = Vec::new();
    for address in addresses {
        let outcomes: Vec<Option<Outcome>> =
            nights.iter().map(|night| night.outcomes.get(address).copied()).collect();
        rows.push((address.as_str(), outcomes));
    }

    // For sorting, a pass counts the same as a night in which the drive did not run.
    let severity =
        |outcome: &Option<Outcome>| outcome.filter(|outcome| *outcome != Outcome::Passed);
    rows.sort_by_cached_key(|(_, outcomes)| Reverse(Vec::from_iter(outcomes.iter().map(severity))));
    rows
}
