//! The report of a campaign: its nights, and each drive's verdict in each.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::io::{self, Write};

use serde_json::{Value, json};
use ssdrig_model::event::Outcome;
use ssdrig_model::night::Night;
use ssdrig_model::text::counted;

use crate::SCHEMA;
use crate::chart::{Axis, Chart, Curve, Lines, Look, Plot};
use crate::document::{Document, Section};
use crate::format::{Case, Sheet, Subject, Suite, Tested, write_json};
use crate::words::{local_time, timestamp};

/// The most drives and nights in the grid of a report for people.
const MAX_DRIVES: usize = 100;
const MAX_NIGHTS: usize = 14;

/// The most reasons in the text that a webhook posts to a chat.
const MAX_REASONS_IN_TEXT: usize = 3;

#[derive(Debug)]
pub struct Campaign<'a> {
    pub name: &'a str,
    /// Newest first.
    pub nights: &'a [Night],
}

/// What a webhook gets.
pub fn summary(night: &Night) -> Value {
    let Night { campaign, number, drives, min_drives, passed, simulated, reasons, .. } = night;
    let mut why = String::new();
    for reason in reasons.iter().take(MAX_REASONS_IN_TEXT) {
        why += &format!("\n- {reason}");
    }
    let more = night.reasons_after(MAX_REASONS_IN_TEXT);
    if more > 0 {
        let more = counted(more, "more reason");
        why += &format!("\n- and {more}: see `ssdrig campaign show {campaign}`");
    }
    if let Some(notes) = notes(night) {
        why += &format!("\n{notes}");
    }
    let all = counted(*drives as usize, if *simulated { "simulated drive" } else { "drive" });
    let text =
        format!("{campaign}, night {number}: {}. {passed} of {all} passed.{why}", verdict(night));
    json!({
        "schema": SCHEMA,
        "campaign": campaign,
        "night": number,
        "due": timestamp(night.due).to_string(),
        "finish_by": timestamp(night.finish_by).to_string(),
        "verdict": night.outcome.map(Outcome::verdict),
        "simulated": simulated,
        "drives": drives,
        "min_drives": min_drives,
        "passed": passed,
        "runs": night.runs.iter().map(ToString::to_string).collect::<Value>(),
        "failed": night.has_failed,
        "reasons": reasons,
        "reasons_left_out": night.reasons_left_out,
        "notes": night.notes,
        "text": text,
    })
}

/// A sentence on the doubts about the figures that the night's gates judged, if there are any.
pub fn notes(night: &Night) -> Option<String> {
    if night.notes.is_empty() {
        return None;
    }
    let mut notes = Vec::new();
    for (code, drives) in &night.notes {
        notes.push(format!("{code} on {}", counted(*drives as usize, "drive")));
    }
    Some(format!(
        "Its gates judged figures that have notes: {}. `ssdrig report RUN` explains them, for {}.",
        notes.join(", "),
        runs_of(night)
    ))
}

pub fn verdict(night: &Night) -> &'static str {
    match night.outcome {
        Some(outcome) => outcome.verdict(),
        None if night.has_failed => "fail (still under way)",
        None => "under way",
    }
}

/// How many nights a campaign had before `nights`, which are newest first.
fn earlier_nights(nights: &[Night]) -> u64 {
    // Nights are numbered from 1, and none is ever deleted.
    nights.last().map_or(0, |oldest| oldest.number.saturating_sub(1))
}

/// A sentence on the nights before `nights`, if there were any.
pub fn nights_left_out(nights: &[Night]) -> Option<String> {
    let (newest, earlier) = (nights.first()?, earlier_nights(nights));
    if earlier == 0 {
        return None;
    }
    Some(format!(
        "Earlier nights left out: {earlier}. `ssdrig campaign show {} --limit {}` has them all.",
        newest.campaign, newest.number
    ))
}

/// A sentence on the `count` drives or nights that a grid of `nights` has no room for, if there are any.
pub fn left_out_of_grid(nights: &[Night], what: &str, count: usize) -> Option<String> {
    let newest = nights.first()?;
    if count == 0 {
        return None;
    }
    Some(format!(
        "{what} left out of the grid: {count}. `ssdrig campaign show {} --limit {} --format csv` has them all.",
        newest.campaign,
        nights.len()
    ))
}

/// Such as `3 of 4 passed`, once that is known.
pub fn passed(night: &Night) -> String {
    if night.outcome.is_some() && night.drives > 0 {
        let notes = if night.notes.is_empty() { "" } else { ", with notes" };
        format!("{} of {} passed{notes}", night.passed, night.drives)
    } else {
        String::new()
    }
}

/// Each drive with its outcome in each of `nights`. Those that did worst in the newest come first.
pub fn grid(nights: &[Night]) -> Vec<(&str, Vec<Option<Outcome>>)> {
    let drives = BTreeSet::from_iter(nights.iter().flat_map(|night| night.outcomes.keys()));
    let mut rows = Vec::from_iter(drives.into_iter().map(|drive| {
        (drive.as_str(), Vec::from_iter(nights.iter().map(|it| it.outcomes.get(drive).copied())))
    }));
    rows.sort_by_cached_key(|(_, outcomes)| {
        Reverse(Vec::from_iter(outcomes.iter().map(|it| it.filter(|it| *it != Outcome::Passed))))
    });
    rows
}

/// Such as `run 4` or `runs 4, 5`.
fn runs_of(night: &Night) -> String {
    let numbers = Vec::from_iter(night.runs.iter().map(ToString::to_string));
    format!("{} {}", if numbers.len() == 1 { "run" } else { "runs" }, numbers.join(", "))
}

fn row(night: &Night) -> Vec<String> {
    let webhook = match (night.webhook_delivered, night.webhook_attempts) {
        (true, _) => "delivered".to_owned(),
        (false, 0) => String::new(),
        (false, attempts) => format!("failed {}", counted(attempts as usize, "time")),
    };
    let runs = Vec::from_iter(night.runs.iter().map(ToString::to_string)).join(", ");
    let uses = if night.simulated { "simulated" } else { "" };
    vec![
        night.number.to_string(),
        local_time(night.due),
        verdict(night).to_owned(),
        passed(night),
        uses.to_owned(),
        runs,
        webhook,
    ]
}

impl Subject for Campaign<'_> {
    fn title(&self) -> String {
        format!("Campaign {}", self.name)
    }

    fn document(&self) -> Document {
        let mut nights = Section::new(
            "Nights",
            &[">night", "due", "?verdict", ">drives", "uses", "runs", "webhook"],
            self.nights.iter().map(row).collect(),
        );
        for night in self.nights {
            for finding in night.reasons.iter().cloned().chain(notes(night)) {
                nights.findings.push((format!("Night {}", night.number), finding));
            }
        }
        let recent = &self.nights[..self.nights.len().min(MAX_NIGHTS)];
        let rows = grid(recent);
        let columns = Vec::from_iter(
            ["drive".to_owned()]
                .into_iter()
                .chain(recent.iter().map(|it| format!("?night {}", it.number))),
        );
        let title = if rows.len() > MAX_DRIVES {
            format!("Drives: the worst {MAX_DRIVES} of {}", rows.len())
        } else {
            "Drives".to_owned()
        };
        let cells = |(drive, outcomes): (&str, Vec<Option<Outcome>>)| {
            [drive]
                .into_iter()
                .chain(outcomes.iter().map(|it| it.map_or("", Outcome::verdict)))
                .map(str::to_owned)
                .collect()
        };
        let mut lead = Vec::new();
        if self.nights.is_empty() {
            lead.push("It has had no night yet.".to_owned());
        }
        lead.extend(nights_left_out(self.nights));
        lead.extend(left_out_of_grid(self.nights, "Nights", self.nights.len() - recent.len()));
        lead.extend(left_out_of_grid(self.nights, "Drives", rows.len().saturating_sub(MAX_DRIVES)));
        Document {
            title: self.title(),
            aside: self.nights.first().map(|it| format!("last night: {}", verdict(it))),
            lead,
            sections: vec![
                nights,
                Section::new(
                    title,
                    &columns,
                    rows.into_iter().take(MAX_DRIVES).map(cells).collect(),
                ),
            ],
            ..Document::default()
        }
    }

    fn charts(&self) -> Vec<Chart> {
        let ended =
            Vec::from_iter(self.nights.iter().rev().filter(|night| night.outcome.is_some()));
        let [first, .., last] = ended[..] else { return Vec::new() };
        let curve = |name, look, count: fn(&Night) -> u32| {
            Curve::new(name, look, ended.iter().map(|it| (it.number as f64, count(it).into())))
        };
        let curves = vec![
            curve("passed", Look::Marked, |it| it.passed),
            curve("must pass", Look::Guide, |it| it.min_drives),
        ];
        let most = ended.iter().map(|it| it.drives.max(it.min_drives)).max().unwrap_or(1);
        let x = Axis::counting("night", first.number as f64, last.number as f64);
        let y = Axis::counting("drives", 0.0, most.into());
        let simulated = ended.iter().any(|it| it.simulated).then_some("Simulated");
        vec![Chart {
            title: "Drives that passed".to_owned(),
            simulated,
            caption: Vec::new(),
            plot: Plot::Lines(Lines { x, y, curves, bands: Vec::new() }),
        }]
    }

    fn write_json(&self, out: &mut dyn Write) -> io::Result<()> {
        let night = |night: &Night| {
            let mut value = summary(night);
            value["webhook"] =
                json!({"attempts": night.webhook_attempts, "delivered": night.webhook_delivered});
            value["verdicts"] = night
                .outcomes
                .iter()
                .map(|(drive, outcome)| (drive.as_str(), outcome.verdict()))
                .collect();
            value
        };
        let whole = json!({
            "schema": SCHEMA,
            "campaign": self.name,
            "nights": self.nights.iter().map(night).collect::<Value>(),
            "left_out": earlier_nights(self.nights),
        });
        write_json(&whole, out)
    }

    /// A night in which no drive ran has a line too.
    fn write_csv(&self, sheet: &mut Sheet) -> io::Result<()> {
        let naming = ["campaign", "night", "due", "verdict", "simulated"];
        sheet.line(naming.into_iter().chain(["host", "drive", "drive_verdict", "night_notes"]))?;
        for night in self.nights {
            let summary = summary(night);
            let drives = night.outcomes.iter().map(|(address, outcome)| {
                let (host, drive) = address.split_once('/').unwrap_or_default();
                [host, drive, outcome.verdict()].map(Value::from)
            });
            let codes = Vec::from_iter(night.notes.keys().map(String::as_str)).join(" ");
            for drive in drives.chain(night.outcomes.is_empty().then(Default::default)) {
                let of_night = naming.iter().map(|key| summary[key].clone());
                sheet.line(of_night.chain(drive).chain([json!(codes)]))?;
            }
        }
        Ok(())
    }

    fn suites(&self) -> Vec<Suite> {
        let suite = |night: &Night| {
            let drive = |(drive, outcome): (&String, &Outcome)| {
                let why =
                    night.reasons.iter().filter(|it| it.split(' ').next() == Some(drive)).cloned();
                let mut why = Vec::from_iter(why);
                // Some of this drive's reasons may be among those that the night did not keep.
                if night.reasons_left_out > 0 && *outcome != Outcome::Passed {
                    why.push(format!(
                        "`ssdrig report RUN` has every reason, for {}",
                        runs_of(night)
                    ));
                }
                let case = Case::new(drive, Some(*outcome), why.join("; "));
                // A night that passed has done without this drive.
                if night.outcome == Some(Outcome::Passed) && *outcome != Outcome::Passed {
                    Case { result: Tested::Skipped, ..case }
                } else {
                    case
                }
            };
            let result = if night.has_failed { Tested::Failed } else { night.outcome.into() };
            let remarks = Vec::from_iter(night.reasons.iter().cloned().chain(notes(night)));
            let cases = [Case::new("verdict", result, remarks.join("; "))]
                .into_iter()
                .chain(night.outcomes.iter().map(drive));
            Suite {
                name: format!(
                    "{}, night {}{}",
                    self.name,
                    night.number,
                    if night.simulated { " (simulated)" } else { "" }
                ),
                cases: cases.collect(),
            }
        };
        self.nights.iter().map(suite).collect()
    }
}
