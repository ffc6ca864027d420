//! The finding (the conclusion in words) of a `recovery` report, which says whether a drive slowed
//! down and whether it recovered.
//!
//! The report's first step measures the fresh drive, and its second measures the *worn* drive,
//! which means the drive after heavy writing, not one near the end of its life. Any later steps
//! measure whether the drive has recovered.

use std::time::Duration;

use ssdrig_model::event::RowId;
use ssdrig_model::note::Note;
use ssdrig_model::plan::{Report, StepKind};
use ssdrig_model::results::{Results, Row};
use ssdrig_model::units::rough_duration;

use super::summary::SummaryLine;
use super::{FILE_FINDING, ran_on_a_file};
use crate::display;

/// A drive is at full speed if it reaches at least this share of its fresh speed. In the worn step
/// that means no slowdown, and in a later step it means recovery.
const FULL_SPEED_SHARE: f64 = 0.9;

/// The indices of the fresh step and the worn step in the report's `steps`.
const FRESH_STEP: usize = 0;
const WORN_STEP: usize = 1;

/// What one of the report's steps measured on one drive.
struct Probe {
    /// The step's figure and name in words, such as "38.0 MB/s at `after-torture`".
    description: String,
    /// The drive's speed as a share of its fresh speed. It is below 1 for a slower drive, even if
    /// the metric is a latency.
    relative_speed: f64,
    /// Whether the difference from the fresh figure may be chance, because the confidence interval
    /// of that difference includes zero.
    may_be_chance: bool,
    /// The id of the step's last row of results, which gives the step's position in the run.
    row_id: RowId,
}

/// One drive's probes, from which the finding is drawn.
struct Recovery<'a> {
    results: &'a Results<'a>,
    fresh_step_name: &'a str,
    fresh: Probe,
    worn: Probe,
    /// The probes after the worn one, without those that gave no figure.
    later: Vec<Probe>,
    /// Whether the report names any step after the worn one.
    has_later_steps: bool,
}

/// Returns the finding for one `line`, or `None` if its fresh or its worn step gave no figure.
pub(super) fn finding(report: &Report, line: &SummaryLine, results: &Results) -> Option<String> {
    if ran_on_a_file(line.row) {
        return Some(FILE_FINDING.to_owned());
    }

    let later_steps = WORN_STEP + 1..report.steps.len();
    let recovery = Recovery {
        results,
        fresh: Probe::new(report, line, FRESH_STEP)?,
        worn: Probe::new(report, line, WORN_STEP)?,
        fresh_step_name: &report.steps[FRESH_STEP],
        has_later_steps: !later_steps.is_empty(),
        later: later_steps.filter_map(|index| Probe::new(report, line, index)).collect(),
    };
    Some(recovery.finding())
}

/// Whether the drive of `line` was still slow at the report's last step, beyond doubt.
pub(super) fn stayed_slow(report: &Report, line: &SummaryLine) -> bool {
    let mut later_steps = (WORN_STEP + 1..report.steps.len()).rev();
    let last = later_steps.find_map(|index| Probe::new(report, line, index));
    !ran_on_a_file(line.row) && last.is_some_and(|it| !it.is_at_full_speed() && !it.may_be_chance)
}

impl Probe {
    fn new(report: &Report, line: &SummaryLine, step_index: usize) -> Option<Self> {
        let share = line.share_of_first(step_index)?;
        let estimate = line.estimates[step_index]?;
        let quantity = display::quantity(report.metric, estimate.mean);
        Some(Self {
            description: format!("{quantity} at `{}`", report.steps[step_index]),
            relative_speed: if report.metric.is_lower_better() { share.recip() } else { share },
            may_be_chance: estimate.minus(line.estimates[FRESH_STEP]?).may_be_zero(),
            row_id: line.series[step_index].as_ref()?.last().id,
        })
    }

    fn is_at_full_speed(&self) -> bool {
        self.relative_speed >= FULL_SPEED_SHARE
    }
}

impl Recovery<'_> {
    fn finding(&self) -> String {
        if self.worn.is_at_full_speed() {
            return self.finding_without_slowdown();
        }

        let fresh = &self.fresh.description;
        let worn = self.describe(&self.worn);
        if self.worn.may_be_chance {
            return format!(
                "No change is detectable. The drive had {fresh} and {worn}, but the repeats \
                 disagree by more than that."
            );
        }

        let mut finding = format!("The drive slowed down from {fresh} to {worn}.");
        if self.has_later_steps {
            finding += &format!(" {}", self.recovery_sentence());
        }
        if self.wrote_too_little() {
            finding +=
                " The drive may slow further, because too little was written to precondition it.";
        }
        finding
    }

    /// Returns the finding for a drive that was still at full speed in the worn step.
    fn finding_without_slowdown(&self) -> String {
        let fresh = &self.fresh.description;
        let worn = self.describe(&self.worn);

        let is_slow = |probe: &&Probe| !probe.is_at_full_speed() && !probe.may_be_chance;
        if let Some(slow) = self.later.iter().find(is_slow) {
            return format!(
                "The drive slowed down only later. It had {fresh} and {worn}, but then {}.",
                self.describe(slow)
            );
        }

        let mut finding = format!("The drive did not slow down: it had {fresh} and {worn}.");
        if self.wrote_too_little() {
            finding += " That proves little, because too little was written to wear the drive in.";
        }
        finding
    }

    /// Says whether a drive that slowed down came back to full speed.
    fn recovery_sentence(&self) -> String {
        if let Some(recovered) = self.later.iter().find(|probe| probe.is_at_full_speed()) {
            let idle_time = self.idle_time_phrase(recovered);
            return format!("It recovered{idle_time}, to {}.", self.describe(recovered));
        }

        let Some(last) = self.later.last() else {
            return "Whether it recovers was not measured.".to_owned();
        };
        let speed = self.describe(last);
        if last.may_be_chance {
            format!("The repeats disagree on whether it recovered: it had {speed}.")
        } else {
            format!("It did not recover{}: it had {speed}.", self.idle_time_phrase(last))
        }
    }

    /// Returns a phrase such as "38.0 MB/s at `after-torture` (23% of its `clean` speed)".
    fn describe(&self, probe: &Probe) -> String {
        let percent = display::percent(probe.relative_speed);
        format!("{} ({percent} of its `{}` speed)", probe.description, self.fresh_step_name)
    }

    /// Whether a step up to the worn probe wrote less than its `min_drive_writes`.
    fn wrote_too_little(&self) -> bool {
        let mut notes = self.rows_between(&self.fresh, &self.worn).flat_map(|row| &row.notes);
        notes.any(|note| note.code == Note::TOO_FEW_WRITES)
    }

    /// Returns a phrase such as " after 5 min of idle time", for the `idle` steps between the worn
    /// probe and `probe`. The phrase is empty if there were none.
    fn idle_time_phrase(&self, probe: &Probe) -> String {
        let idle_time: Duration = self
            .rows_between(&self.worn, probe)
            .filter(|row| row.step.is(StepKind::Idle))
            .filter_map(|row| Some(row.measurement?.elapsed))
            .sum();
        if idle_time.is_zero() {
            return String::new();
        }
        format!(" after {} of idle time", rough_duration(idle_time))
    }

    /// Returns the drive's rows from the `first` probe to the `last`, without the rows that a retry
    /// has superseded.
    fn rows_between(&self, first: &Probe, last: &Probe) -> impl Iterator<Item = &Row<'_>> {
        let row_ids = first.row_id..=last.row_id;
        self.results.rows.iter().filter(move |row| row.is_current && row_ids.contains(&row.id))
    }
}
