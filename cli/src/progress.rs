//! Shows a run's progress on standard error. A terminal gets a bar for each running step, and a
//! pipe or a file gets plain lines.
//!
//! A *bay* is one drive or striped volume of the run. A *part* is one agent's share of the run,
//! which is one or more bays. Each part is retried separately.

use std::collections::{BTreeMap, HashSet};
use std::io::IsTerminal;
use std::time::{Duration, Instant};

use indicatif::{MultiProgress, ProgressBar, ProgressStyle};
use ssdrig_model::drive::Drive;
use ssdrig_model::event::{Entry, Event, RowId, StepResult, StepStatus};
use ssdrig_model::measurement::{Sample, Tally};
use ssdrig_model::plan::StepKind;
use ssdrig_model::run::Run;
use ssdrig_model::text::printable;
use ssdrig_model::units::{self, rough_duration};
use ssdrig_report::display;

use crate::stderr;

/// Without a terminal, a running step gets a line this often.
const LINE_INTERVAL: Duration = Duration::from_secs(10);

/// The number of recent samples in the sparkline beside a bar.
const SPARKLINE_SAMPLES: usize = 12;

/// The progress of a step that is complete, in thousandths.
const COMPLETE_PERMILLE: u32 = 1000;

const BAR_TEMPLATE: &str = "{bar:12} {percent:>3}% {prefix} {wide_msg}";

/// The display of one run's progress.
///
/// An *entry* records one event of the run. Call [`Self::show_entry`] for each entry, before
/// applying that entry to the run. After a reconnection the entries may start again from the first,
/// so the display ignores any entry that it has already shown. Drop the display before printing
/// anything else, to clear its bars.
pub struct ProgressDisplay {
    /// The bars, or `None` if standard error cannot show any.
    bars: Option<MultiProgress>,
    running_steps: BTreeMap<RowId, RunningStep>,
    /// The step that each bay started most recently.
    last_started_by_bay: BTreeMap<u32, StepStart>,
    /// The reason for waiting that was shown last.
    wait_reason: Option<String>,
    /// The reasons for failure that have been shown.
    shown_failures: HashSet<String>,
}

/// The start of a step in one bay. A later start compares as greater.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct StepStart {
    attempt: u32,
    step: u32,
}

impl ProgressDisplay {
    pub fn new() -> Self {
        let bars = MultiProgress::new();
        let can_draw_bars = std::io::stderr().is_terminal() && !bars.is_hidden();
        Self {
            bars: if can_draw_bars { Some(bars) } else { None },
            running_steps: BTreeMap::new(),
            last_started_by_bay: BTreeMap::new(),
            wait_reason: None,
            shown_failures: HashSet::new(),
        }
    }

    /// Shows an entry that is about to be applied to `run`.
    pub fn show_entry(&mut self, run: &Run, entry: &Entry) {
        if !run.can_apply(entry) {
            return;
        }
        match &entry.event {
            Event::StepStarted(row_id) => self.start_step(run, *row_id),
            Event::Sampled(row_id, sample) => {
                if let Some(step) = self.running_steps.get_mut(row_id) {
                    step.show_sample(sample);
                }
            }
            Event::StepEnded(row_id, result) => self.end_step(*row_id, result),
            Event::Retried(first_step) => {
                self.show_retry(run, entry.part, *first_step, "starts again")
            }
            Event::Resumed(first_step) => self.show_retry(run, entry.part, *first_step, "goes on"),
            Event::Placed(_)
            | Event::Started(_)
            | Event::HealthRead(_)
            | Event::LedgerUpdated(_)
            | Event::ReachedBarrier(_)
            | Event::ReachedBarrierSteady(_)
            | Event::PassedBarrier(..)
            | Event::Ended(_) => {}
        }
    }

    /// Shows each failure once, as soon as it is known, while the run has not ended. The report has
    /// the failures too, but it comes only when the run's other drives have finished, which may
    /// take days.
    pub fn show_failures(&mut self, run: &Run) {
        if run.failure().is_none() || run.outcome().is_some() {
            return;
        }
        let id = run.header.id;
        for (outcome, reason) in run.reasons_with_outcomes() {
            if outcome.is_failure() && self.shown_failures.insert(reason.to_owned()) {
                self.print_line(&format!("run {id} will not pass: {}", printable(reason)));
            }
        }
    }

    /// Shows what the run is waiting for, if that has changed. `None` means that it is not waiting.
    pub fn show_wait_reason(&mut self, reason: Option<&str>) {
        if self.wait_reason.as_deref() == reason {
            return;
        }
        self.wait_reason = reason.map(str::to_owned);
        if let Some(reason) = reason {
            self.print_line(&format!("waiting: {}", printable(reason)));
        }
    }

    /// Clears the steps of a part's interrupted attempt, and says where the next attempt starts.
    /// `how` is the verb for that.
    fn show_retry(&mut self, run: &Run, part_index: u32, first_step: u32, how: &str) {
        let part = &run.parts[part_index as usize];
        let bays = run.header.bays_of(part_index);
        // The retry is not applied to `run` yet, so this is the attempt that was interrupted.
        let attempt = part.attempt();

        let interrupted_steps = self
            .running_steps
            .extract_if(.., |row_id, _| bays.contains(&row_id.bay) && row_id.attempt <= attempt);
        let mut was_in_a_step = false;
        for (_, step) in interrupted_steps {
            step.clear_bar();
            was_in_a_step = true;
        }

        let Some(ending) = &part.ending else { return };
        let Some(reason) = &ending.reason else { return };
        let label_of = |step: u32| run.header.outline.steps[step as usize].label();
        let during = match self.last_started_by_bay.get(&bays.start) {
            // A later attempt has been shown, so this entry is being sent again after a
            // reconnection.
            Some(last) if last.attempt > attempt => return,
            Some(last) if was_in_a_step => format!(" during `{}`", label_of(last.step)),
            _ => String::new(),
        };
        self.print_line(&printable(&format!(
            "Attempt {attempt} was interrupted{during}: {reason}. \
             Attempt {} {how} from `{}`.",
            attempt + 1,
            label_of(first_step)
        )));

        // That check has no events of its own, and on a large drive it takes hours.
        let header = &run.header;
        let verifies = header.target.is_verifiable
            || header.outline.steps.iter().any(|step| step.is(StepKind::Verify));
        if verifies
            && header.keeps_ledgers
            && header.verified_run.is_none()
            && part.drives.iter().any(Drive::outlives_run)
        {
            self.print_line("It first checks what was written, and shows no progress meanwhile.");
        }
    }

    fn start_step(&mut self, run: &Run, row_id: RowId) {
        let start = StepStart { attempt: row_id.attempt, step: row_id.step };
        if self.last_started_by_bay.get(&row_id.bay).is_some_and(|last| *last >= start) {
            return;
        }
        self.last_started_by_bay.insert(row_id.bay, start);

        let steps = &run.header.outline.steps;
        let step = &steps[row_id.step as usize];
        let drive = display::drive_label(run.drive_of_row(row_id));
        let title = format!("{drive} [{}/{}] {}", row_id.step + 1, steps.len(), step.label());
        let title = printable(&title).into_owned();

        let bar = self.add_bar(&title);
        match &bar {
            Some(bar) => bar.tick(),
            None if step.summary == step.name => stderr::line(&title),
            None => stderr::line(format_args!("{title}: {}", printable(&step.summary))),
        }
        self.running_steps.insert(row_id, RunningStep::new(title, step.is_trim_workload(), bar));
    }

    fn add_bar(&self, title: &str) -> Option<ProgressBar> {
        let bars = self.bars.as_ref()?;
        let style = ProgressStyle::with_template(BAR_TEMPLATE).expect("the template is valid");
        let bar = ProgressBar::new(COMPLETE_PERMILLE.into());
        Some(bars.add(bar.with_style(style).with_prefix(title.to_owned())))
    }

    fn end_step(&mut self, row_id: RowId, result: &StepResult) {
        let Some(step) = self.running_steps.remove(&row_id) else { return };
        step.clear_bar();

        let mut line = format!("{}: {}", step.title, result.status.name());
        if let Some(measurement) = &result.measurement {
            line += &format!(" after {}", rough_duration(measurement.elapsed));
            // This line has no room for the step's notes (the warnings about its figures). So if a
            // note makes the figures invalid, the line leaves the rate out.
            let is_valid = result.status == StepStatus::Done
                && !result.notes.iter().any(|note| note.invalidates);
            if is_valid && let Some(rate) = format_rate(measurement.headline(), measurement.elapsed)
            {
                line += &format!(", {rate}");
            }
        }
        self.print_line(&line);
    }

    /// Prints a line above the bars.
    fn print_line(&self, line: &str) {
        match &self.bars {
            Some(bars) => bars.suspend(|| stderr::line(line)),
            None => stderr::line(line),
        }
    }
}

impl Drop for ProgressDisplay {
    fn drop(&mut self) {
        for step in self.running_steps.values() {
            step.clear_bar();
        }
        // A blank line sets the progress apart from whatever follows.
        if !self.last_started_by_bay.is_empty() {
            stderr::line("");
        }
    }
}

/// The display of one step on one drive.
struct RunningStep {
    title: String,
    measures_trims: bool,
    bar: Option<ProgressBar>,
    /// The end of the latest sample, measured from the start of the step.
    sampled_until: Duration,
    recent_mb_per_s: Vec<f64>,
    /// The time at which the first sample arrived, and the progress in permille that it reported.
    first_sample: Option<(Instant, u32)>,
    last_line_at: Instant,
}

impl RunningStep {
    fn new(title: String, measures_trims: bool, bar: Option<ProgressBar>) -> Self {
        Self {
            title,
            measures_trims,
            bar,
            sampled_until: Duration::ZERO,
            recent_mb_per_s: Vec::new(),
            first_sample: None,
            last_line_at: Instant::now(),
        }
    }

    fn show_sample(&mut self, sample: &Sample) {
        // After a reconnection, samples that were already shown can arrive again.
        if sample.end <= self.sampled_until {
            return;
        }
        self.sampled_until = sample.end;
        let headline = sample.headline(self.measures_trims);
        if let Some(mb_per_s) = headline.mb_per_s(sample.length) {
            self.recent_mb_per_s.push(mb_per_s);
        }
        if self.recent_mb_per_s.len() > SPARKLINE_SAMPLES {
            self.recent_mb_per_s.remove(0);
        }
        if self.first_sample.is_none() {
            self.first_sample = Some((Instant::now(), sample.progress_permille));
        }
        if self.bar.is_none() && self.last_line_at.elapsed() < LINE_INTERVAL {
            return;
        }

        let mut details = Vec::new();
        if let Some(rate) = format_rate(headline, sample.length) {
            details.push(rate);
        }
        if let Some(time_left) = self.time_left(sample.progress_permille) {
            details.push(format!("{} left", units::format_duration(time_left)));
        }

        if let Some(bar) = &self.bar {
            let sparkline = display::sparkline(&self.recent_mb_per_s);
            bar.set_position(sample.progress_permille.into());
            bar.set_message(display::join_non_empty([&details.join(", "), &sparkline]));
        } else {
            self.last_line_at = Instant::now();
            details.insert(0, format!("{}%", sample.progress_permille / 10));
            stderr::line(format_args!("{}: {}", self.title, details.join(", ")));
        }
    }

    /// Estimates the time until the step ends, rounded up to a second. This uses the wall clock,
    /// because the samples of a simulated drive are in virtual time.
    fn time_left(&self, progress_permille: u32) -> Option<Duration> {
        let (first_sample_at, first_permille) = self.first_sample?;
        let gained_permille = progress_permille.saturating_sub(first_permille);
        if gained_permille == 0 {
            return None;
        }
        let remaining_permille = COMPLETE_PERMILLE.saturating_sub(progress_permille);
        let estimate = first_sample_at.elapsed() * remaining_permille / gained_permille;
        Some(Duration::from_secs(estimate.as_secs() + 1))
    }

    fn clear_bar(&self) {
        if let Some(bar) = &self.bar {
            bar.finish_and_clear();
        }
    }
}

/// Formats the throughput of the I/Os in `tally`. Returns `None` if there were none.
fn format_rate(tally: Tally, elapsed: Duration) -> Option<String> {
    if tally.ios == 0 {
        return None;
    }
    Some(format!("{} MB/s", display::figure(tally.mb_per_s(elapsed)?)))
}
