//! The report of a campaign: its nights, and each drive's verdict in each.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use serde_json::{Value, json};
use ssdrig_model::event::Outcome;
use ssdrig_model::night::Night;
use ssdrig_model::text::counted;

use crate::SCHEMA;
use crate::chart::{Axis, Chart, Curve, Lines, Look, Plot};
use crate::document::{Document, Section};
use crate::format::{Case, Options, Sheet, Subject, Suite, Tested};
use crate::words::{local_time, timestamp};

/// The most drives and nights in the grid of a report for people.
const MAX_DRIVES: usize = 100;
const MAX_NIGHTS: usize = 14;

#[derive(Debug)]
pub struct Campaign<'a> {
    pub name: &'a str,
    /// Newest first.
    pub nights: &'a [Night],
}

/// What a webhook gets.
pub fn summary(night: &Night) -> Value {
    let Night { campaign, number, drives, min_drives, passed, simulated, reasons, .. } = night;
    let why: String = reasons.iter().take(3).map(|it| format!("\n- {it}")).collect();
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
        "reasons": reasons,
        "text": text,
    })
}

pub fn verdict(night: &Night) -> &'static str {
    night.outcome.map_or("under way", Outcome::verdict)
}

/// Such as `3 of 4 passed`, once that is known.
pub fn passed(night: &Night) -> String {
    if night.outcome.is_some() && night.drives > 0 {
        format!("{} of {} passed", night.passed, night.drives)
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
    fn document(&self) -> Document {
        let mut nights = Section::new(
            "Nights",
            &[">night", "due", "?verdict", ">drives", "uses", "runs", "webhook"],
            self.nights.iter().map(row).collect(),
        );
        nights.findings = self
            .nights
            .iter()
            .flat_map(|night| {
                night
                    .reasons
                    .iter()
                    .map(|reason| (format!("Night {}", night.number), reason.clone()))
            })
            .collect();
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
        Document {
            title: format!("Campaign {}", self.name),
            aside: self.nights.first().map(|it| format!("last night: {}", verdict(it))),
            lead: self
                .nights
                .is_empty()
                .then(|| "It has had no night yet.".to_owned())
                .into_iter()
                .collect(),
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

    fn json(&self, _: Options) -> Value {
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
        json!({"schema": SCHEMA, "campaign": self.name, "nights": self.nights.iter().map(night).collect::<Value>()})
    }

    /// A night in which no drive ran has a line too.
    fn fill(&self, sheet: &mut Sheet, _: Options) {
        let naming = ["campaign", "night", "due", "verdict", "simulated"];
        sheet.line(naming.into_iter().chain(["host", "drive", "drive_verdict"]));
        for night in self.nights {
            let summary = summary(night);
            let drives = night.outcomes.iter().map(|(address, outcome)| {
                let (host, drive) = address.split_once('/').unwrap_or_default();
                [host, drive, outcome.verdict()].map(Value::from)
            });
            for drive in drives.chain(night.outcomes.is_empty().then(Default::default)) {
                sheet.line(naming.iter().map(|key| summary[key].clone()).chain(drive));
            }
        }
    }

    fn suites(&self) -> Vec<Suite> {
        let suite = |night: &Night| {
            let drive = |(drive, outcome): (&String, &Outcome)| {
                let why =
                    night.reasons.iter().filter(|it| it.split(' ').next() == Some(drive)).cloned();
                let case = Case::new(drive, Some(*outcome), Vec::from_iter(why).join("; "));
                // A night that passed has done without this drive.
                if night.outcome == Some(Outcome::Passed) && *outcome != Outcome::Passed {
                    Case { result: Tested::Skipped, ..case }
                } else {
                    case
                }
            };
            let cases = [Case::new("verdict", night.outcome, night.reasons.join("; "))]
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
