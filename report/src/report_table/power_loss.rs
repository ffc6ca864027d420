//! The "Power loss" section, which every run gets if a step of its plan cuts the power with I/O in
//! flight. It says, for each drive, whether the cuts happened and what they did to its data.

use std::time::Duration;

use serde_json::{Value, json};
use ssdrig_model::doubt::Doubts;
use ssdrig_model::event::{Outcome, StepStatus};
use ssdrig_model::measurement::PowerCutResult;
use ssdrig_model::note::Note;
use ssdrig_model::plan::StepKind;
use ssdrig_model::results::{Results, Row};
use ssdrig_model::run::Run;
use ssdrig_model::text::counted;
use ssdrig_model::units::{rough_duration, rough_size};
use ssdrig_model::verification::Verification;

use super::{ReportLine, ReportTable};
use crate::display::{self, NOT_AVAILABLE};
use crate::footnotes::Footnotes;
use crate::format::{TestCase, TestResult, TestSuite};
use crate::json;
use crate::status::Badge;
use crate::table::{Column, Table, TableCell};

pub(super) const TITLE: &str = "Power loss";

const REMARK: &str = "Each size is the most that one check found. A drive may lose writes that \
    were not flushed.";

const TIME_REMARK: &str = "The time to come back is the longest, from the end of the hook.";

/// What the cuts did to one drive or striped volume.
pub(crate) struct PowerLoss<'a> {
    rows: &'a [Row<'a>],
    /// Each cut that was begun.
    cuts: Vec<PowerCutResult>,
    /// What the checks after the cuts found, if there were any.
    found: Option<Found>,
    /// Whether the data was read back after each cut, before any purge (a step that erases it).
    is_every_cut_checked: bool,
}

/// The bytes of each kind that were found after a cut.
#[derive(Debug, Clone, Copy, Default)]
struct Found {
    checked: u64,
    lost_flushed: u64,
    torn: u64,
    corrupt: u64,
    old_data: u64,
    unflushed: u64,
}

/// Returns what the cuts did in each bay, in order. The list is empty if the plan cuts no power.
pub(crate) fn of_each_bay<'a>(results: &'a Results) -> Vec<PowerLoss<'a>> {
    if !results.run.header.outline.steps.iter().any(|step| step.cuts_power) {
        return Vec::new();
    }
    results.rows.chunk_by(|a, b| a.id.bay == b.id.bay).map(PowerLoss::new).collect()
}

pub(super) fn table(results: &Results, footnotes: &mut Footnotes) -> ReportTable {
    let figures = |title| Column::figures(title).with_wrappable_title();
    let table = Table::new([
        Column::text("drive"),
        Column::text("verdict"),
        figures("cuts made"),
        figures("cuts seen"),
        figures("flushed writes lost"),
        figures("torn"),
        figures("corrupt"),
        figures("old data damaged"),
        figures("unflushed lost").with_drop_rank(2),
        figures("came back").with_drop_rank(1),
        figures("back after").with_drop_rank(3),
    ]);
    let losses = of_each_bay(results);
    let mut remarks = vec![REMARK.to_owned()];
    if losses.iter().any(|loss| loss.back_after().is_some()) {
        remarks.push(TIME_REMARK.to_owned());
    }
    let mut report_table = ReportTable { table, remarks, ..ReportTable::default() };

    for loss in losses {
        let (outcome, sentence) = loss.verdict(results.run);
        let subject = loss.drive_label();
        let mut cells = vec![subject.clone().into(), TableCell::Badge(Badge::verdict(outcome))];
        cells.extend(loss.cells().into_iter().map(TableCell::from));
        report_table.table.add_row(cells);

        let is_evidence = |row: &&Row| row.step.cuts_power || verification(row).is_some();
        let current = loss.rows.iter().filter(|row| row.is_current);
        let doubts = Doubts::from_rows(current.filter(is_evidence));
        let json = loss.to_json(outcome);
        let line = ReportLine { subject, finding: Some(sentence), doubts, json };
        report_table.add_line(line, footnotes);
    }
    report_table
}

/// Returns a suite with a case for each drive, if the plan cuts the power.
pub(crate) fn junit_suite(results: &Results) -> Option<TestSuite> {
    let mut cases = Vec::new();
    for loss in of_each_bay(results) {
        let (outcome, sentence) = loss.verdict(results.run);
        let result = TestResult::from_outcome(Some(outcome));
        cases.push(TestCase::new(loss.drive_label(), result, sentence));
    }
    if cases.is_empty() { None } else { Some(TestSuite { name: TITLE.to_owned(), cases }) }
}

fn verification<'a>(row: &Row<'a>) -> Option<&'a Verification> {
    row.measurement?.verification.as_ref()
}

impl Found {
    /// Adds up what the `streams` of one step found.
    fn in_step(streams: &[Row]) -> Self {
        let mut found = Self::default();
        for verification in streams.iter().filter_map(verification) {
            found.checked += verification.checked_bytes();
            found.unflushed += verification.unflushed_bytes;
            if let Some(damage) = &verification.power_loss {
                found.lost_flushed += damage.lost_flushed.bytes;
                found.torn += damage.torn.bytes;
                found.corrupt += damage.corrupt.bytes;
                found.old_data += damage.old_data.bytes;
            }
        }
        found
    }

    /// Keeps the larger of each figure. A sum would be wrong, because each check finds again
    /// whatever an earlier cut lost and no write has replaced.
    fn max(self, other: Self) -> Self {
        Self {
            checked: self.checked.max(other.checked),
            lost_flushed: self.lost_flushed.max(other.lost_flushed),
            torn: self.torn.max(other.torn),
            corrupt: self.corrupt.max(other.corrupt),
            old_data: self.old_data.max(other.old_data),
            unflushed: self.unflushed.max(other.unflushed),
        }
    }

    /// Describes each kind of damage that there is.
    fn damage(self) -> Vec<String> {
        let kinds = [
            (self.lost_flushed, "of lost flushed writes"),
            (self.torn, "of torn sectors"),
            (self.corrupt, "of corrupt data"),
            (self.old_data, "of damage to old data"),
        ];
        let present = kinds.into_iter().filter(|(bytes, _)| *bytes > 0);
        present.map(|(bytes, kind)| format!("{} {kind}", rough_size(bytes))).collect()
    }
}

impl<'a> PowerLoss<'a> {
    /// Goes through the `rows` of one bay, from all its attempts, in the order in which they ran.
    fn new(rows: &'a [Row<'a>]) -> Self {
        let mut loss = Self { rows, cuts: Vec::new(), found: None, is_every_cut_checked: true };
        let mut awaits_check = false;
        for streams in Row::by_step(rows) {
            let first = &streams[0];
            if first.step.is(StepKind::Purge) && first.status == StepStatus::Done {
                loss.is_every_cut_checked &= !awaits_check;
            }

            // A step's own reads come before its cut, so they check only the earlier cuts.
            let found = Found::in_step(streams);
            if found.checked > 0 && (!loss.cuts.is_empty() || !found.damage().is_empty()) {
                loss.found = Some(loss.found.unwrap_or_default().max(found));
                awaits_check &= first.status != StepStatus::Done;
            }

            let cut = streams.iter().find_map(|row| row.measurement?.power_cut);
            if let Some(cut) = cut.filter(|cut| cut.was_begun()) {
                loss.cuts.push(cut);
                awaits_check = true;
            }
        }
        loss.is_every_cut_checked &= !awaits_check;
        loss
    }

    fn drive_label(&self) -> String {
        display::drive_label(self.rows.last().and_then(|row| row.drive))
    }

    fn has_note(&self, code: &str) -> bool {
        self.rows.iter().flat_map(|row| &row.notes).any(|note| note.code == code)
    }

    fn cuts_seen(&self) -> usize {
        self.cuts.iter().filter(|cut| cut.happened).count()
    }

    /// Whether the drive came back from every cut. That is not known if it was never seen to go, or
    /// if it stayed away for a reason that is not its own, such as a hook that failed.
    fn came_back(&self) -> Option<bool> {
        if self.has_note(Note::DID_NOT_COME_BACK) {
            return Some(false);
        }
        let is_back = self.cuts_seen() > 0 && self.cuts.iter().all(|cut| cut.came_back);
        if is_back { Some(true) } else { None }
    }

    /// The longest time that the drive took to come back from a cut that was seen.
    fn back_after(&self) -> Option<Duration> {
        self.cuts.iter().filter(|cut| cut.happened).filter_map(|cut| cut.back_after).max()
    }

    /// Returns the drive's verdict on power loss, and a sentence that explains it.
    pub fn verdict(&self, run: &Run) -> (Outcome, String) {
        let bay = self.rows[0].id.bay;
        let made = self.cuts.len();
        let cuts = counted(made, "cut");
        let damage = self.found.unwrap_or_default().damage();
        if self.came_back() == Some(false) {
            return (Outcome::DriveFailed, format!("It did not come back from cut {made}."));
        }
        if !damage.is_empty() {
            let mut sentence = format!("After {cuts}, it had {}.", damage.join(" and "));
            if self.cuts_seen() < made {
                sentence +=
                    " The last cut was not seen to happen, so something else may be the cause.";
            }
            return (Outcome::DriveFailed, sentence);
        }
        if made > 0
            && let Some(reason) = run.drive_failure(bay)
        {
            let reason = reason.trim_end_matches('.');
            return (Outcome::DriveFailed, format!("It failed after {cuts}: {reason}."));
        }

        let ending = run.part_of(bay).ending.as_ref().map(|ending| ending.outcome);
        let doubt = if self.has_note(Note::NO_POWER_CUT) {
            "a cut was not seen to happen"
        } else if ending.is_none() {
            "the run has not ended"
        } else if made == 0 {
            "its power was never cut"
        } else if ending != Some(Outcome::Passed) || self.cuts_seen() < made {
            "the run did not get through its plan with a valid result"
        } else if self.is_every_cut_checked
            && let Some(found) = self.found
        {
            let checked = rough_size(found.checked);
            let sentence =
                format!("After {cuts}, it had lost nothing that was safe, in {checked} read back.");
            return (Outcome::Passed, sentence);
        } else {
            "no `verify` step checked its data after a cut"
        };
        (Outcome::Unproven, format!("It is not known whether it keeps its data, because {doubt}."))
    }

    /// Returns the cells that follow the verdict.
    fn cells(&self) -> Vec<String> {
        let size = |bytes_of: fn(Found) -> u64| match self.found.map(bytes_of) {
            Some(0) => "none".to_owned(),
            Some(bytes) => rough_size(bytes),
            None => NOT_AVAILABLE.to_owned(),
        };
        let came_back = match self.came_back() {
            Some(true) => "yes",
            Some(false) => "no",
            None => NOT_AVAILABLE,
        };
        vec![
            self.cuts.len().to_string(),
            self.cuts_seen().to_string(),
            size(|found| found.lost_flushed),
            size(|found| found.torn),
            size(|found| found.corrupt),
            size(|found| found.old_data),
            size(|found| found.unflushed),
            came_back.to_owned(),
            self.back_after().map(rough_duration).unwrap_or_default(),
        ]
    }

    fn to_json(&self, outcome: Outcome) -> Value {
        let found = self.found;
        let fields = json!({
            "verdict": outcome.verdict(),
            "cuts_made": self.cuts.len(),
            "cuts_seen": self.cuts_seen(),
            "checked_bytes": found.map(|found| found.checked),
            "lost_flushed_bytes": found.map(|found| found.lost_flushed),
            "torn_bytes": found.map(|found| found.torn),
            "corrupt_bytes": found.map(|found| found.corrupt),
            "old_data_bytes": found.map(|found| found.old_data),
            "unflushed_bytes": found.map(|found| found.unflushed),
            "came_back": self.came_back(),
            "back_after_seconds": self.back_after().map(|time| time.as_secs_f64()),
        });
        json::with_drive_identity(self.rows.last().and_then(|row| row.drive), fields)
    }
}
