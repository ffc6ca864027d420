//! The time axis of a drive's charts: when each step ran, and the bands (shaded stretches of the
//! axis) that name the steps.

use std::fmt;
use std::time::Duration;

use ssdrig_model::event::StepStatus;
use ssdrig_model::results::Row;
use ssdrig_model::units::rough_duration;

use crate::chart::{Axis, Band, Curve, LinePlot, Marker};

/// How many characters fit across a chart.
const CHART_WIDTH_CHARACTERS: f64 = 110.0;

/// The caption lists at most this many of the steps whose names do not fit on the chart.
const MAX_LISTED_STEPS: usize = 6;

/// A chart has at most this many bands. If there would be more, a band is drawn only if it covers
/// more than `1 / MAX_BANDS` of the time axis.
const MAX_BANDS: usize = 125;

/// One step on one drive's time axis.
pub(super) struct TimedStep<'a> {
    /// The step's row of results, or one row for each of its streams (its concurrent workloads).
    pub rows: &'a [&'a Row<'a>],
    /// When the step began to measure, which is after its warm-up.
    pub start_s: f64,
    pub length_s: f64,
}

/// What a band is called. Neighbouring steps with the same label share a band.
#[derive(PartialEq)]
enum BandLabel<'a> {
    /// The step failed, was interrupted or was cancelled.
    CutShort {
        step_name: &'a str,
        status: StepStatus,
    },
    Round(u32),
    /// The step's matrix sweeps `bays`, the number of drives that work at once.
    Bays {
        step_name: &'a str,
        bays: u32,
    },
    Step(&'a str),
}

/// Lays out the steps of one bay (one drive or striped volume) one after another, with their
/// warm-ups and the gaps between them. A step that did not run is left out.
pub(super) fn timed_steps<'a>(bay_rows: &'a [&'a Row<'a>]) -> Vec<TimedStep<'a>> {
    let mut steps = Vec::new();
    let mut end_s = 0.0;
    for rows in bay_rows.chunk_by(|_, row| row.step.position.runs_with_previous) {
        // A `rounds` step takes no time of its own, because its rounds have their own rows.
        let timed_rows = rows.iter().filter(|row| row.step.rounds.is_none());
        let Some(longest) = timed_rows.filter_map(|row| time_with_warmup(row)).max() else {
            continue;
        };
        let gap = rows[0].measurement.and_then(|measurement| measurement.gap).unwrap_or_default();
        end_s += gap.as_secs_f64() + longest.as_secs_f64();

        let length_s = longest.as_secs_f64() - shortest_warmup(rows).as_secs_f64();
        steps.push(TimedStep { rows, start_s: end_s - length_s, length_s });
    }
    steps
}

/// Returns how long a row's step ran. Without a measurement, that is as far as its samples reach.
fn time_with_warmup(row: &Row) -> Option<Duration> {
    match row.measurement {
        Some(measurement) => Some(measurement.elapsed + warmup(row)),
        None => Some(row.timeline?.rollups.last()?.end),
    }
}

pub(super) fn warmup(row: &Row) -> Duration {
    row.measurement.and_then(|measurement| measurement.warmup).unwrap_or_default().length
}

pub(super) fn shortest_warmup(streams: &[&Row]) -> Duration {
    streams.iter().map(|row| warmup(row)).min().unwrap_or_default()
}

impl TimedStep<'_> {
    pub fn end_s(&self) -> f64 {
        self.start_s + self.length_s
    }

    fn band_label(&self) -> BandLabel<'_> {
        let step = self.rows[0].step;
        let mut statuses = self.rows.iter().map(|row| row.status);
        let cut_short = statuses.find(|status| {
            matches!(status, StepStatus::Failed | StepStatus::Interrupted | StepStatus::Cancelled)
        });

        if let Some(status) = cut_short {
            BandLabel::CutShort { step_name: &step.name, status }
        } else if let Some(round) = step.position.round {
            BandLabel::Round(round)
        } else if let Some(bays) = step.point.bays() {
            BandLabel::Bays { step_name: &step.name, bays }
        } else {
            BandLabel::Step(&step.name)
        }
    }
}

impl fmt::Display for BandLabel<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::CutShort { step_name, status } => write!(f, "{step_name} ({})", status.name()),
            Self::Round(round) => write!(f, "round {round}"),
            Self::Bays { step_name, bays } => write!(f, "{step_name} ×{bays}"),
            Self::Step(step_name) => f.write_str(step_name),
        }
    }
}

/// A plot against time, with the steps marked as bands.
pub(super) struct BandedPlot {
    pub plot: LinePlot,
    /// How many bands are too narrow to be drawn at all.
    dropped_bands: usize,
}

impl BandedPlot {
    /// Plots `curves` over the time that `steps` took. Returns `None` if there is nothing to draw.
    pub fn new(steps: &[TimedStep], y_label: &str, curves: Vec<Curve>) -> Option<Self> {
        let end_s = steps.last()?.end_s();
        let mut plot = LinePlot::new(Axis::time(end_s), y_label, curves);
        if plot.curves.is_empty() {
            return None;
        }

        for group in steps.chunk_by(|a, b| a.band_label() == b.band_label()) {
            let first = &group[0];
            let last = &group[group.len() - 1];
            let name = first.band_label().to_string();
            plot.bands.push(Band { name, from: first.start_s, to: last.end_s() });
        }
        let all_bands = plot.bands.len();
        if all_bands > MAX_BANDS {
            plot.bands.retain(|band| band.to - band.from > end_s / MAX_BANDS as f64);
        }

        let dropped_bands = all_bands - plot.bands.len();
        Some(Self { plot, dropped_bands })
    }

    /// Adds `markers` to the plot, and makes room for them on its vertical axis.
    pub fn mark(&mut self, markers: Vec<Marker>) {
        let axis = &self.plot.y_axis;
        let highest = markers.iter().map(|marker| marker.y).fold(axis.high, f64::max);
        self.plot.y_axis = Axis::rounded(&axis.label, axis.low, highest);
        self.plot.markers = markers;
    }

    /// Returns a sentence for the caption, if the plot has no room for some of the steps' names.
    pub fn unlabelled_steps(&self) -> Option<String> {
        unlabelled_steps_sentence(&self.plot, self.dropped_bands)
    }
}

/// Names the bands of `plot` that are too narrow for their labels, and have no marker.
/// `dropped_bands` is the number of further bands that are not drawn at all.
fn unlabelled_steps_sentence(plot: &LinePlot, dropped_bands: usize) -> Option<String> {
    let is_marked =
        |band: &Band| plot.markers.iter().any(|it| (band.from..=band.to).contains(&it.x));
    let is_too_narrow =
        |band: &&Band| !band.name_fits(&plot.x_axis, CHART_WIDTH_CHARACTERS) && !is_marked(band);
    let narrow_bands: Vec<&Band> = plot.bands.iter().filter(is_too_narrow).collect();

    let mut phrases = Vec::new();
    for band in narrow_bands.iter().take(MAX_LISTED_STEPS) {
        let start = if band.from == 0.0 {
            "the start".to_owned()
        } else {
            rough_duration(Duration::from_secs_f64(band.from))
        };
        phrases.push(format!("{} at {start}", band.name));
    }
    let unlisted = narrow_bands.len() - phrases.len() + dropped_bands;
    if unlisted > 0 {
        phrases.push(format!("{unlisted} more steps or rounds, which the CSV has"));
    }

    if phrases.is_empty() {
        return None;
    }
    Some(format!("These steps are too short to label: {}.", phrases.join(", ")))
}
