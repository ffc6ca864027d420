//! The figures on which a `batch` report compares drives, and how it words a bad one.

use std::time::Duration;

use ssdrig_model::health::Health;
use ssdrig_model::measurement::Measurement;
use ssdrig_model::metric::{Metric, MetricKind};
use ssdrig_model::plan::{Report, StepKind, StepOutline};
use ssdrig_model::results::{Row, Series};
use ssdrig_model::run::Run;
use ssdrig_model::units::rough_duration;

use super::peers::{Margin, Standing};
use crate::display;
use crate::step::StepKey;

const RATE_MARGIN: Margin = Margin::Below(0.85);
const COST_MARGIN: Margin = Margin::Above { times: 1.15, by: 0.0 };
const TAIL_MARGIN: Margin = Margin::Above { times: 2.0, by: 0.0 };

/// The margin of a drive's longest wait, in seconds.
const STALL_MARGIN: Margin = Margin::Above { times: 2.0, by: 1.0 };

/// A real drive's step that is shorter than this shows the host's jitter as much as the drive.
pub(super) const MIN_STEP_DURATION: Duration = Duration::from_millis(500);

/// With fewer I/Os than this, a handful of them decide the 99th percentile.
const MIN_TAIL_IOS: u64 = 1000;

/// What a [`Figure`] measures. Drives are compared on figures that have equal subjects.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Subject<'a> {
    /// The report's own metric, in one step.
    Metric(StepKey<'a>),
    /// The 99th percentile of one step's latency.
    Tail(StepKey<'a>),
    /// The longest wait for an I/O in the whole run, in seconds.
    Stall,
    /// The entry of [`HEALTH_FIGURES`] that has this index.
    Health(usize),
}

/// One figure of one drive.
#[derive(Debug)]
pub(super) struct Figure<'a> {
    pub subject: Subject<'a>,
    pub value: f64,
    /// The step that the figure comes from. A figure of health has none.
    pub step: Option<&'a StepOutline>,
    /// Whether the figure is too rough to hold against the drive. It still counts among the
    /// figures that other drives are compared with.
    pub is_rough: bool,
    /// The figure's place among the other drives', once it has been compared with them.
    pub standing: Option<Standing>,
}

/// A figure that is computed from a drive's health readings.
struct HealthFigure {
    /// The figure's name in the JSON.
    key: &'static str,
    /// The words before the number, and those after it.
    wording: (&'static str, &'static str),
    read: fn(&Health) -> Option<f64>,
    summary: Summary,
    margin: Margin,
}

/// How a run's readings of one attribute become one figure.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Summary {
    /// The figure is the rise in a count of defects. A sound drive has none, so this figure needs
    /// no other drives to be judged.
    NewDefects,
    Rise,
    Fall,
    Peak,
}

const ANY_MORE: Margin = Margin::Above { times: 2.0, by: 1.0 };

/// A percentage moves in steps of 1, so two drives that are alike can differ by that much.
const TWO_POINTS_MORE: Margin = Margin::Above { times: 2.0, by: 2.0 };

const HEALTH_FIGURES: [HealthFigure; 8] = [
    HealthFigure {
        key: "new_reallocated_sectors",
        wording: ("its reallocated sectors rose by", ""),
        read: |health| Some(health.reallocated_sectors? as f64),
        summary: Summary::NewDefects,
        margin: ANY_MORE,
    },
    HealthFigure {
        key: "new_pending_sectors",
        wording: ("its pending sectors rose by", ""),
        read: |health| Some(health.pending_sectors? as f64),
        summary: Summary::NewDefects,
        margin: ANY_MORE,
    },
    HealthFigure {
        key: "new_bad_blocks",
        wording: ("its bad flash blocks rose by", ""),
        read: |health| Some(health.ocp.as_ref()?.bad_user_blocks? as f64),
        summary: Summary::NewDefects,
        margin: ANY_MORE,
    },
    HealthFigure {
        key: "new_uncorrectable_reads",
        wording: ("its uncorrectable reads rose by", ""),
        read: |health| Some(health.ocp.as_ref()?.uncorrectable_reads? as f64),
        summary: Summary::NewDefects,
        margin: ANY_MORE,
    },
    // A new media error fails a drive, so this figure finds those that it came with.
    HealthFigure {
        key: "media_errors",
        wording: ("its count of media errors was already", ""),
        read: |health| Some(health.media_errors? as f64),
        summary: Summary::Peak,
        margin: ANY_MORE,
    },
    HealthFigure {
        key: "spare_fall_percent",
        wording: ("its spare fell by", "%"),
        read: |health| Some(health.spare_percent? as f64),
        summary: Summary::Fall,
        margin: TWO_POINTS_MORE,
    },
    HealthFigure {
        key: "wear_rise_percent",
        wording: ("its wear rose by", "%"),
        read: Health::wear_percent,
        summary: Summary::Rise,
        margin: TWO_POINTS_MORE,
    },
    HealthFigure {
        key: "peak_temperature_c",
        wording: ("it reached", " °C"),
        read: |health| Some(health.temperature_c? as f64),
        summary: Summary::Peak,
        margin: Margin::Above { times: 1.0, by: 15.0 },
    },
];

impl<'a> Figure<'a> {
    fn new(subject: Subject<'a>, value: f64, step: Option<&'a StepOutline>) -> Self {
        Self { subject, value, step, is_rough: false, standing: None }
    }

    /// Returns the figures of one drive's `series`, which is its rows for one of the report's steps.
    pub fn of_step(report: &Report, series: &Series<'a>, run: &Run) -> Vec<Self> {
        let row = series.last();
        let measurements = || series.0.iter().filter_map(|row| row.measurement);
        let elapsed: Duration = measurements().map(|measured| measured.elapsed).sum();
        let ios: u64 = measurements().map(|measured| report.metric.tally_from(measured).ios).sum();

        let is_real = row.drive.is_some_and(|drive| !drive.is_simulated());
        let is_rough = (is_real && elapsed < MIN_STEP_DURATION)
            || series.0.iter().any(|row| is_first_after_interruption(row, run));

        let mut figures = Vec::new();
        if let Some(estimate) = series.estimate(report.metric) {
            let subject = Subject::Metric(StepKey(row.step));
            figures.push(Self { is_rough, ..Self::new(subject, estimate.mean, Some(row.step)) });
        }
        if ios >= MIN_TAIL_IOS
            && let Some(estimate) = series.estimate(tail_metric(report))
        {
            let subject = Subject::Tail(StepKey(row.step));
            figures.push(Self { is_rough, ..Self::new(subject, estimate.mean, Some(row.step)) });
        }
        figures
    }

    /// Returns the longest wait for an I/O in any of one drive's `rows`.
    pub fn of_longest_wait(rows: &'a [Row<'a>]) -> Option<Self> {
        let mut longest: Option<Self> = None;
        for row in rows {
            // An erase, a TRIM of the whole drive and a self-test are slow by their nature.
            let sends_io = row
                .step
                .kind()
                .is_some_and(|kind| kind.access().is_some() || kind == StepKind::Flush);
            if sends_io
                && let Some(wait) = row.measurement.and_then(longest_wait)
                && longest.as_ref().is_none_or(|longest| longest.value < wait.as_secs_f64())
            {
                longest = Some(Self::new(Subject::Stall, wait.as_secs_f64(), Some(row.step)));
            }
        }
        longest
    }

    /// Returns the figures of one drive's health `readings`.
    pub fn of_health(readings: &[&Health]) -> Vec<Self> {
        let mut figures = Vec::new();
        for (index, figure) in HEALTH_FIGURES.iter().enumerate() {
            let values: Vec<f64> = readings.iter().copied().filter_map(figure.read).collect();
            let [first, .., last] = values[..] else { continue };
            let value = match figure.summary {
                Summary::NewDefects | Summary::Rise => last - first,
                Summary::Fall => first - last,
                Summary::Peak => values.into_iter().fold(first, f64::max),
            };
            figures.push(Self::new(Subject::Health(index), value, None));
        }
        figures
    }

    pub fn margin(&self, report: &Report) -> Margin {
        match self.subject {
            Subject::Metric(_) if display::is_tail_latency(report.metric) => TAIL_MARGIN,
            Subject::Metric(_) if report.metric.is_lower_better() => COST_MARGIN,
            Subject::Metric(_) => RATE_MARGIN,
            Subject::Tail(_) => TAIL_MARGIN,
            Subject::Stall => STALL_MARGIN,
            Subject::Health(index) => HEALTH_FIGURES[index].margin,
        }
    }

    pub fn is_outlier(&self) -> bool {
        match (self.standing, self.subject) {
            (Some(standing), _) => standing.is_outlier,
            (None, Subject::Health(index)) => {
                HEALTH_FIGURES[index].summary == Summary::NewDefects && self.value > 0.0
            }
            (None, _) => false,
        }
    }

    /// Returns the figure's difference from the others' median, as a share of that median.
    pub fn difference(&self) -> Option<f64> {
        let median = self.standing?.others_median;
        if median > 0.0 { Some(self.value / median - 1.0) } else { None }
    }

    /// Returns the figure's name in the JSON.
    pub fn key(&self, report: &Report) -> &'static str {
        match self.subject {
            Subject::Metric(_) => report.metric.name(),
            Subject::Tail(_) => tail_metric(report).name(),
            Subject::Stall => "longest_wait_seconds",
            Subject::Health(index) => HEALTH_FIGURES[index].key,
        }
    }

    /// Says what is wrong with a figure that is an outlier, worded to fit inside a longer message.
    pub fn complaint(&self, report: &Report) -> String {
        let step = self.step.map(StepOutline::title).unwrap_or_default();
        let in_units = |value: f64| match self.subject {
            Subject::Metric(_) => display::quantity(report.metric, value),
            Subject::Tail(_) => display::quantity(tail_metric(report), value),
            Subject::Stall => rough_duration(Duration::from_secs_f64(value)),
            Subject::Health(index) => {
                format!("{}{}", (value * 100.0).round() / 100.0, HEALTH_FIGURES[index].wording.1)
            }
        };

        let own = in_units(self.value);
        let mut complaint = match (self.subject, self.difference()) {
            (Subject::Metric(_), Some(difference)) if !report.metric.is_lower_better() => {
                format!("it is {} slower in `{step}`, at {own}", display::percent(-difference))
            }
            (Subject::Metric(_) | Subject::Tail(_), _) => format!("it has {own} in `{step}`"),
            (Subject::Stall, _) => format!("it stalled for {own} in `{step}`"),
            (Subject::Health(index), _) => format!("{} {own}", HEALTH_FIGURES[index].wording.0),
        };
        if let Some(standing) = self.standing {
            complaint += &format!(" (the others' median is {})", in_units(standing.others_median));
        }
        complaint
    }
}

fn tail_metric(report: &Report) -> Metric {
    Metric { kind: MetricKind::P99Latency, ..report.metric }
}

/// Whether an attempt began with the step of `row`. The row may then cover only the remainder of
/// the step, which the other drives measured whole.
fn is_first_after_interruption(row: &Row, run: &Run) -> bool {
    run.part_of(row.id.bay).retries.iter().any(|retry| retry.first_step == row.id.step)
}

/// Returns the longest time for which the drive kept an I/O waiting, leaving out any time in which
/// the host itself was paused.
fn longest_wait(measurement: &Measurement) -> Option<Duration> {
    let wait = if measurement.lag.is_some() {
        // Under a rate, a latency includes the time before the I/O was sent.
        measurement.longest_completion_wait?
    } else {
        let mut all = measurement.transfers_and_trims();
        all.add(&measurement.tallies.flush);
        Duration::from_nanos(all.max_latency_ns()?)
    };
    Some(wait.saturating_sub(measurement.paused.unwrap_or_default()))
}
