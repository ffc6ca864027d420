//! A run's progress on standard error: a bar for each bay on a terminal, and plain lines off one.

use std::collections::{BTreeMap, HashSet};
use std::io::IsTerminal;
use std::time::{Duration, Instant};

use indicatif::{MultiProgress, ProgressBar, ProgressStyle};
use ssdrig_model::event::{Cell, Entry, Event, Status, StepResult};
use ssdrig_model::measurement::{ByDirection, Sample, Tally};
use ssdrig_model::run::Run;
use ssdrig_model::text::printable;
use ssdrig_model::units::{self, rough_duration};
use ssdrig_report::display;

use crate::output::say;

/// Off a terminal, a step that goes on gets a line this often.
const LINE_INTERVAL: Duration = Duration::from_secs(10);

/// How many of its latest seconds a bay's line draws.
const SPARKS: usize = 12;

const BAR: &str = "{bar:12} {percent:>3}% {prefix} {wide_msg}";

pub struct Progress {
    bars: Option<MultiProgress>,
    open: BTreeMap<Cell, Step>,
    /// The attempt and the step that each bay last began. Events may be heard again, and then show nothing.
    latest: BTreeMap<u32, (u32, u32)>,
    notice: Option<String>,
    /// The failures that have had their line.
    announced: HashSet<String>,
}

struct Step {
    title: String,
    bar: Option<ProgressBar>,
    sampled: Duration,
    /// In MB/s.
    recent: Vec<f64>,
    /// When its progress was first seen, and how far it was then.
    first_seen: Option<(Instant, u32)>,
    last_line: Instant,
}

impl Progress {
    pub fn new() -> Self {
        let bars = Some(MultiProgress::new())
            .filter(|it| std::io::stderr().is_terminal() && !it.is_hidden());
        Self {
            bars,
            open: BTreeMap::new(),
            latest: BTreeMap::new(),
            notice: None,
            announced: HashSet::new(),
        }
    }

    /// Shows an entry that `run` is about to take in.
    pub fn show(&mut self, run: &Run, entry: &Entry) {
        match &entry.event {
            _ if !run.admits(entry) => {}
            Event::StepStarted(cell) => self.begin(run, *cell),
            Event::Sampled(cell, sample) => {
                self.open.get_mut(cell).into_iter().for_each(|step| step.sampled(sample));
            }
            Event::StepEnded(cell, result) => self.end(*cell, result),
            Event::Retried(step) => self.retry(run, entry.part, *step),
            Event::Placed(_)
            | Event::Started(_)
            | Event::Examined(_)
            | Event::Arrived(_)
            | Event::ArrivedSteady(_)
            | Event::Released(..)
            | Event::Ended(_) => {}
        }
    }

    /// Gives each failure of an open run a line, once. The report has them too, but the run's other
    /// drives may keep that waiting for days.
    pub fn failures(&mut self, run: &Run) {
        if run.failure().is_none() || run.outcome().is_some() {
            return;
        }
        for (outcome, reason) in run.reasons_with_outcomes() {
            if outcome.is_failure() && self.announced.insert(reason.to_owned()) {
                self.line(&format!("run {} will not pass: {}", run.header.id, printable(reason)));
            }
        }
    }

    /// Says what the run is waiting for, whenever that changes.
    pub fn waiting(&mut self, reason: Option<&str>) {
        if self.notice.as_deref() != reason {
            self.notice = reason.map(str::to_owned);
            reason.inspect(|reason| self.line(&format!("waiting: {}", printable(reason))));
        }
    }

    fn retry(&mut self, run: &Run, index: u32, step: u32) {
        let (part, bays) = (&run.parts[index as usize], run.header.bays_of(index));
        let broken = self
            .open
            .extract_if(.., |cell, _| bays.contains(&cell.bay) && cell.attempt <= part.attempt());
        broken.flat_map(|(_, step)| step.bar).for_each(|bar| bar.finish_and_clear());
        let next = (part.attempt() + 1, 0);
        if let Some(reason) = part
            .ending
            .as_ref()
            .and_then(|it| it.reason.as_ref())
            .filter(|_| self.latest.get(&bays.start) < Some(&next))
        {
            self.line(&printable(&format!(
                "{reason}; attempt {} goes on from `{}`",
                next.0,
                run.header.outline.steps[step as usize].label()
            )));
        }
    }

    fn begin(&mut self, run: &Run, cell: Cell) {
        if self.latest.get(&cell.bay) >= Some(&(cell.attempt, cell.step)) {
            return;
        }
        self.latest.insert(cell.bay, (cell.attempt, cell.step));
        let (steps, drive) = (&run.header.outline.steps, display::drive_label(run.drive(cell)));
        let step = &steps[cell.step as usize];
        let title = format!("{drive} [{}/{}] {}", cell.step + 1, steps.len(), step.label());
        let title = printable(&title).into_owned();
        let bar = self.bars.as_ref().map(|bars| {
            let style = ProgressStyle::with_template(BAR).expect("the template is sound");
            bars.add(ProgressBar::new(1000).with_style(style).with_prefix(title.clone()))
        });
        match &bar {
            Some(bar) => bar.tick(),
            None if step.summary == step.name => say(&title),
            None => say(format_args!("{title}: {}", printable(&step.summary))),
        }
        let (sampled, last_line) = (Duration::ZERO, Instant::now());
        self.open.insert(
            cell,
            Step { title, bar, sampled, recent: Vec::new(), first_seen: None, last_line },
        );
    }

    fn end(&mut self, cell: Cell, result: &StepResult) {
        let Some(step) = self.open.remove(&cell) else { return };
        step.bar.inspect(|bar| bar.finish_and_clear());
        let mut line = format!("{}: {}", step.title, result.status.name());
        if let Some(measurement) = &result.measurement {
            line += &format!(" after {}", rough_duration(measurement.elapsed));
            let trusted =
                result.status == Status::Done && result.notes.iter().all(|it| !it.invalidates);
            let rate = rate(&measurement.tallies, measurement.elapsed).filter(|_| trusted);
            line.extend(rate.map(|rate| format!(", {rate}")));
        }
        self.line(&line);
    }

    fn line(&self, line: &str) {
        match &self.bars {
            Some(bars) => bars.suspend(|| say(line)),
            None => say(line),
        }
    }
}

impl Step {
    fn sampled(&mut self, sample: &Sample) {
        if sample.end <= self.sampled {
            return;
        }
        self.sampled = sample.end;
        self.recent.extend(sample.tallies.transfers().mb_per_s(sample.length));
        self.recent.drain(..self.recent.len().saturating_sub(SPARKS));
        let (since, from) = *self.first_seen.get_or_insert((Instant::now(), sample.progress));
        if self.bar.is_none() && self.last_line.elapsed() < LINE_INTERVAL {
            return;
        }
        // By the wall clock, which a simulated drive's own time says nothing about.
        let gained = sample.progress.saturating_sub(from);
        let left = (gained > 0)
            .then(|| since.elapsed() * 1000u32.saturating_sub(sample.progress) / gained);
        let left = left.map(|left| {
            format!("{} left", units::duration(Duration::from_secs(left.as_secs() + 1)))
        });
        let facts =
            [rate(&sample.tallies, sample.length), left].into_iter().flatten().collect::<Vec<_>>();
        if let Some(bar) = &self.bar {
            bar.set_position(sample.progress.into());
            bar.set_message(display::joined([
                &facts.join(", "),
                &display::sparkline(&self.recent),
            ]));
        } else {
            self.last_line = Instant::now();
            let facts: String = facts.iter().map(|fact| format!(", {fact}")).collect();
            say(format_args!("{}: {}%{facts}", self.title, sample.progress / 10));
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.open.values().flat_map(|step| &step.bar).for_each(ProgressBar::finish_and_clear);
        // A blank line sets the progress apart from whatever follows.
        if !self.latest.is_empty() {
            say("");
        }
    }
}

fn rate(tallies: &ByDirection<Tally>, elapsed: Duration) -> Option<String> {
    let both = Some(tallies.transfers()).filter(|tally| tally.ios > 0)?;
    Some(format!("{} MB/s", display::figure(both.mb_per_s(elapsed)?)))
}
