//! The search for a cliff, which is a sudden drop in throughput, in one step's time series.
//!
//! A [`Profile`] cuts a step into *stretches*, each with its own rate. Stretch N ends at the
//! profile's point N, and `Profile` calls it a segment. A stretch *holds an edge* if the rate
//! changed suddenly within it. Such a stretch was partly fast and partly slow, so its own rate is
//! one that the drive never had.

use std::ops::Range;
use std::time::Duration;

use ssdrig_model::measurement::profile::{
    EdgePosition, LONG_STALL, Profile, ProfilePoint, RateChange, RateFn,
};
use ssdrig_model::measurement::{Measurement, Sample, Tally};
use ssdrig_model::metric::Metric;
use ssdrig_model::results::Row;

/// How many stretches a step needs before a change in its rate can be seen.
pub(super) const MIN_STRETCHES: usize = 3;

/// One step's rate over time on one drive, ready to be searched for a cliff.
pub(super) struct RateAnalysis {
    /// The whole step.
    pub profile: Profile,
    /// The stretches of the step's stall (a time in which no I/O completed). The range is empty
    /// unless the step had exactly one stall.
    stall: Range<usize>,
    /// The step with `stall` cut out. The search uses this, because a stall would hide a cliff or
    /// move it.
    without_stall: Profile,
    rate_of: RateFn,
    capacity_bytes: u64,
    /// Whether the step did no reads, so that all of its bytes were written.
    pub is_write_only: bool,
    /// The longest time in which no I/O completed.
    pub longest_silence: Duration,
}

/// What the rate did over a step, leaving aside a single stall.
pub(super) enum Shape {
    /// The step has too few stretches to tell.
    TooShort,
    Sudden(RateChange),
    /// The rate changed, but a straight slope fits it better than a sudden change does.
    Gradual,
    Level,
}

impl RateAnalysis {
    /// Analyses a step from its row of results. A step that ran in rounds has a row for each round,
    /// and each round is then one stretch. Returns `None` unless all the rows can be trusted.
    pub fn new(rows: &[&Row], metric: Metric) -> Option<Self> {
        let measurements: Vec<&Measurement> =
            rows.iter().map(|row| row.usable_measurement()).collect::<Option<_>>()?;
        let silences =
            measurements.iter().filter_map(|measurement| measurement.longest_completion_wait);
        let longest_silence = silences.max().unwrap_or_default();

        let profile;
        let stall;
        if let [measurement] = measurements[..] {
            profile = measurement.profile.clone()?;
            stall = profile.find_single_stall(longest_silence).unwrap_or_default();
        } else {
            profile = profile_of_rounds(&measurements);
            stall = 0..0;
        }

        Some(Self {
            without_stall: profile.without(&stall),
            stall,
            profile,
            rate_of: if metric == Metric::IOPS { Tally::iops } else { Tally::mb_per_s },
            capacity_bytes: rows[0].drive?.capacity_bytes,
            is_write_only: measurements
                .iter()
                .all(|round| round.tallies.read.ios == 0 && !round.measures_trims),
            longest_silence,
        })
    }

    pub fn shape(&self) -> Shape {
        if self.without_stall.0.len() < MIN_STRETCHES {
            Shape::TooShort
        } else if let Some(change) = self.sudden_change() {
            Shape::Sudden(change)
        } else if self.without_stall.find_change(self.rate_of).is_some()
            && !self.has_only_short_stall()
        {
            Shape::Gradual
        } else {
            Shape::Level
        }
    }

    /// Returns the sudden change in the rate, if there is one, at its position in the whole step.
    pub fn sudden_change(&self) -> Option<RateChange> {
        let change = self.sudden_change_without_stall()?;
        Some(RateChange { at: self.profile.point_before_cutting(&self.stall, change.at), ..change })
    }

    /// Returns the sudden change in the rate, at its position in `without_stall`.
    fn sudden_change_without_stall(&self) -> Option<RateChange> {
        if self.without_stall.0.len() < MIN_STRETCHES || self.has_only_short_stall() {
            return None;
        }
        self.without_stall.find_change(self.rate_of).filter(|change| change.is_sudden)
    }

    /// Whether the step had a stall that was not taken for a cliff.
    pub fn has_ignored_stall(&self) -> bool {
        !self.stall.is_empty() || self.has_only_short_stall()
    }

    /// Whether what looks like a change is only a stall that was too short to locate and cut out.
    fn has_only_short_stall(&self) -> bool {
        self.stall.is_empty()
            && self.longest_silence < LONG_STALL
            && self.without_stall.is_change_explained_by(self.longest_silence, self.rate_of)
    }

    /// Returns the indices of the stretches of the whole step that hold an edge, in order.
    pub fn edges(&self) -> Vec<usize> {
        let mut edges = self.edges_in(&self.profile);
        for edge in self.edges_without_stall() {
            // Cutting out the stall lowered the indices of the later stretches, so the stall's
            // length is added back.
            edges.push(if edge < self.stall.start { edge } else { edge + self.stall.len() });
        }
        edges.sort_unstable();
        edges.dedup();
        edges
    }

    /// Returns the indices of the stretches of `without_stall` that hold an edge. They include the
    /// stretches of a change that came so early or so late that the rate on one side of it is
    /// unknown.
    fn edges_without_stall(&self) -> Vec<usize> {
        let points = &self.without_stall.0;
        let mut edges = self.edges_in(&self.without_stall);
        if let Some(change) = self.sudden_change_without_stall() {
            match change.edge {
                EdgePosition::TooEarly => edges.push(0),
                EdgePosition::TooLate => {
                    let last_before =
                        points.partition_point(|point| point.elapsed < change.at.elapsed);
                    edges.extend(last_before + 1..points.len());
                }
                EdgePosition::Resolved => {}
            }
        }
        edges
    }

    fn edges_in(&self, profile: &Profile) -> Vec<usize> {
        (0..profile.0.len())
            .filter(|index| profile.segment_contains_edge(*index, self.rate_of))
            .collect()
    }

    /// Returns the rate of one stretch of the whole step.
    pub fn stretch_rate(&self, index: usize) -> Option<f64> {
        self.profile.rate(index, index + 1, self.rate_of)
    }

    /// Returns the rate over the whole step, including any stall.
    pub fn mean_rate(&self) -> Option<f64> {
        self.profile.rate(0, self.profile.0.len(), self.rate_of)
    }

    /// Returns the rate of the first stretch, or `None` if that stretch holds an edge.
    pub fn start_rate(&self) -> Option<f64> {
        if self.without_stall.0.is_empty() || self.edges_without_stall().contains(&0) {
            return None;
        }
        self.without_stall.rate(0, 1, self.rate_of)
    }

    /// Returns the rate at the end of the step, or `None` if the last stretch holds an edge.
    ///
    /// The rate is taken over at least the last hundredth of the step. It is also taken over at
    /// least two stretches, because the very last one may be very short. But it never reaches back
    /// to a stretch that holds an edge.
    pub fn end_rate(&self) -> Option<f64> {
        let points = &self.without_stall.0;
        let duration = points.last()?.elapsed;
        let tail_start = duration - duration / 100;

        let mut first_index = points.partition_point(|point| point.elapsed <= tail_start);
        first_index = first_index.min(points.len().saturating_sub(2));
        if let Some(last_edge) = self.edges_without_stall().into_iter().max() {
            first_index = first_index.max(last_edge + 1);
        }
        self.without_stall.rate(first_index, points.len(), self.rate_of)
    }

    /// Returns how many times the drive's capacity had been written by `point`, or `None` if the
    /// step also read.
    pub fn drive_writes(&self, point: ProfilePoint) -> Option<f64> {
        if self.is_write_only {
            Some(point.bytes as f64 / self.capacity_bytes as f64)
        } else {
            None
        }
    }
}

/// Returns a profile that has one stretch for each round.
fn profile_of_rounds(rounds: &[&Measurement]) -> Profile {
    let mut profile = Profile::default();
    let mut end = Duration::ZERO;
    for round in rounds {
        end += round.elapsed;
        profile.add(
            &Sample { end, tallies: round.tallies, ..Sample::default() },
            round.measures_trims,
        );
    }
    profile
}
