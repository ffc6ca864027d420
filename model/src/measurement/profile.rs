//! A time series of a step's rate in at most a few hundred points, and the search for a cliff (a
//! sudden change of rate) in it.
//!
//! A profile is a list of *points*, each of which holds running totals. Point 0 is the start of the
//! step, and is not stored. *Segment* `n` is the time from point `n` to point `n + 1`. Wherever the
//! rate changes, a segment is one sample. Where the rate is level, many samples share a segment. A
//! *level* is a rate that holds for a while, and the *edge* is the moment at which one level gives
//! way to the next.

use std::ops::Range;
use std::time::Duration;

use super::sample::Sample;
use super::tally::Tally;

const MAX_POINTS: usize = 256;

/// Two rates count as a change only if the lower is below this share of the higher.
const CHANGE_RATIO: f64 = 0.75;

/// A segment's rate counts as a mix of two levels if it differs from each level by at least this
/// share of the gap between the levels.
const MIN_MIXED_SHARE: f64 = 0.1;

/// A stall (a time in which no I/O completes) this long covers a whole one-second sample, wherever
/// it begins.
pub const LONG_STALL: Duration = Duration::from_secs(2);

/// Rates that differ by less than about this share count as the same rate.
const SAME_RATE_TOLERANCE: f64 = 0.01;

/// The running totals of a step's [headline](super::Measurement::headline) I/Os, at up to 256 times
/// in the step.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Profile(pub Vec<ProfilePoint>);

/// What a step had read and written by some time.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct ProfilePoint {
    /// The time since the start of the step.
    pub elapsed: Duration,
    pub ios: u64,
    pub bytes: u64,
}

/// Where a step's rate changed, and what the rate was before and after.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct RateChange {
    pub at: ProfilePoint,
    /// The rate before the change, in the unit of the [`RateFn`] that was used.
    pub before: f64,
    /// The rate after the change, in the same unit.
    pub after: f64,
    /// Whether a jump between two levels fits the rates better than a straight slope does.
    pub is_sudden: bool,
    pub edge: EdgePosition,
}

/// Whether the rate was seen on both sides of a change.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum EdgePosition {
    /// There is at least one whole segment on each side of the change.
    Resolved,
    /// The change came within the first segment. `before` is only that segment's mean, and `at` is
    /// the segment's end.
    TooEarly,
    /// The change came within the last segment, and `after` is only that segment's mean.
    TooLate,
}

/// A function that computes a rate, such as [`Tally::mb_per_s`] or [`Tally::iops`].
pub type RateFn = fn(&Tally, Duration) -> Option<f64>;

/// A way to divide a profile into two level rates.
struct TwoLevelFit {
    /// The point at which the second rate begins.
    split: usize,
    /// The time-weighted sum of squares that the two levels explain.
    explained: f64,
}

impl ProfilePoint {
    /// Returns the point that is as far after `to` as this one is after `from`.
    fn shifted(self, from: Self, to: Self) -> Self {
        Self {
            elapsed: self.elapsed + to.elapsed - from.elapsed,
            ios: self.ios + to.ios - from.ios,
            bytes: self.bytes + to.bytes - from.bytes,
        }
    }
}

impl Profile {
    /// Adds the step's next sample. If the profile is full, the point that matters least is
    /// dropped.
    pub fn add(&mut self, sample: &Sample, measures_trims: bool) {
        let last = self.0.last().copied().unwrap_or_default();
        let headline = sample.headline(measures_trims);
        self.0.push(ProfilePoint {
            elapsed: sample.end,
            ios: last.ios + headline.ios,
            bytes: last.bytes + headline.bytes,
        });

        if self.0.len() > MAX_POINTS {
            let costs = (1..MAX_POINTS).map(|point| (point, self.cost_of_dropping(point)));
            let (cheapest, _) =
                costs.min_by(|(_, a), (_, b)| a.total_cmp(b)).expect("the profile is full");
            self.0.remove(cheapest - 1);
        }
    }

    /// The squared error that would come from joining the segments on either side of `point`.
    fn cost_of_dropping(&self, point: usize) -> f64 {
        let mb_per_s = |from, to| self.rate(from, to, Tally::mb_per_s).unwrap_or(0.0);
        let before_s = self.seconds_at(point) - self.seconds_at(point - 1);
        let after_s = self.seconds_at(point + 1) - self.seconds_at(point);
        let difference = mb_per_s(point - 1, point) - mb_per_s(point, point + 1);
        let error = before_s * after_s / (before_s + after_s) * difference.powi(2);

        // Among segments with the same rate, this penalty makes the shortest the cheapest to join,
        // which keeps their lengths about even.
        let min_difference = SAME_RATE_TOLERANCE * mb_per_s(0, self.0.len());
        let length_penalty = (before_s + after_s) * min_difference.powi(2);
        error + length_penalty
    }

    fn point(&self, index: usize) -> ProfilePoint {
        if index == 0 { ProfilePoint::default() } else { self.0[index - 1] }
    }

    fn seconds_at(&self, point: usize) -> f64 {
        self.point(point).elapsed.as_secs_f64()
    }

    /// The mean rate between two points. Point 0 is the start of the step.
    pub fn rate(&self, from: usize, to: usize, rate_fn: RateFn) -> Option<f64> {
        let start = self.point(from);
        let end = self.point(to);
        let transfers = Tally {
            ios: end.ios.checked_sub(start.ios)?,
            bytes: end.bytes.checked_sub(start.bytes)?,
            ..Tally::default()
        };
        rate_fn(&transfers, end.elapsed.checked_sub(start.elapsed)?)
    }

    fn segment_rate(&self, segment: usize, rate_fn: RateFn) -> Option<f64> {
        self.rate(segment, segment + 1, rate_fn)
    }

    /// Finds the two level rates that fit the profile best by least squares. Returns `None` if they
    /// do not differ enough to count as a change.
    pub fn find_change(&self, rate_fn: RateFn) -> Option<RateChange> {
        let last_point = self.0.len();
        let TwoLevelFit { split, explained } = self.best_two_level_fit(rate_fn)?;

        // The segment on either side of the split may hold the edge, so neither counts towards a
        // level. The step's first and last segments always count, because each level needs at least
        // one segment.
        let from = (split - 1).max(1);
        let to = if self.time_after(split + 1).is_some() { split + 1 } else { split };
        let before = self.rate(0, from, rate_fn)?;
        let after = self.rate(to, last_point, rate_fn)?;
        if before.min(after) >= CHANGE_RATIO * before.max(after) {
            return None;
        }

        // The mean rate between `from` and `to` is a mix of the two levels. The share of the
        // earlier level in that mix says how far through those segments the edge is.
        let share_of_before = |rate: f64| (rate - after) / (before - after);
        let mixed_rate = self.rate(from, to, rate_fn);
        let mut edge_share = mixed_rate.map_or(0.0, share_of_before).clamp(0.0, 1.0);

        // If the split is at point 1, the edge may really be inside the first segment. That is
        // ruled out only if the second segment clearly holds some of the earlier level: a larger
        // share than noise gives any later segment. A similar test is made for the last segment.
        let later_rates = (to..last_point).filter_map(|index| self.segment_rate(index, rate_fn));
        let noise_share = later_rates.map(share_of_before).fold(MIN_MIXED_SHARE, f64::max);
        let edge = if split == 1 && edge_share <= noise_share {
            edge_share = 0.0;
            EdgePosition::TooEarly
        } else if to == split && edge_share >= 1.0 - MIN_MIXED_SHARE {
            EdgePosition::TooLate
        } else {
            EdgePosition::Resolved
        };

        let at = self.point_of_edge(from, to, edge_share);
        let is_sudden = explained > self.explained_by_slope(rate_fn);
        Some(RateChange { at, before, after, is_sudden, edge })
    }

    fn best_two_level_fit(&self, rate_fn: RateFn) -> Option<TwoLevelFit> {
        let last_point = self.0.len();
        let weigh_split = |split: usize| {
            let before = self.rate(0, split, rate_fn)?;
            let after = self.rate(split, last_point, rate_fn)?;
            let weight = self.seconds_at(split) * self.time_after(split)?.as_secs_f64();
            Some((split, (before - after).powi(2) * weight))
        };

        let splits = (1..last_point).filter_map(weigh_split);
        let (split, score) = splits.max_by(|(_, a), (_, b)| a.total_cmp(b))?;
        Some(TwoLevelFit { split, explained: score / self.seconds_at(last_point) })
    }

    /// The time from `point` to the end of the step. Returns `None` if that is less than half a
    /// sample, which is too short to give a rate.
    fn time_after(&self, point: usize) -> Option<Duration> {
        let min_length = self.0.first()?.elapsed.min(Duration::from_secs(1)) / 2;
        let remaining = self.0.last()?.elapsed.checked_sub(self.point(point).elapsed)?;
        if remaining >= min_length { Some(remaining) } else { None }
    }

    /// The totals at an edge that lies `edge_share` of the way from point `from` to point `to`.
    fn point_of_edge(&self, from: usize, to: usize, edge_share: f64) -> ProfilePoint {
        let start = self.point(from);
        let end = self.point(to);
        let at = start.elapsed + (end.elapsed - start.elapsed).mul_f64(edge_share);

        // Up to the edge, the totals go on growing at the rate that they had until `from`.
        let growth = at.div_duration_f64(start.elapsed);
        let extrapolate = |total: u64| (total as f64 * growth).round() as u64;
        ProfilePoint {
            elapsed: at,
            ios: extrapolate(start.ios).min(end.ios),
            bytes: extrapolate(start.bytes).min(end.bytes),
        }
    }

    /// Returns the segments that a stall touches, if the step has exactly one stall that can be
    /// located. `longest_wait` is the step's longest time without a completion. Stalls that recur
    /// are how some drives slow down, so they give `None`, and go on counting towards the rate.
    pub fn find_single_stall(&self, longest_wait: Duration) -> Option<Range<usize>> {
        let segment_count = self.0.len();
        let has_no_io = |segment: &usize| self.point(*segment).ios == self.point(segment + 1).ios;
        let empty_segments: Vec<_> = (0..segment_count).filter(has_no_io).collect();

        let (Some(first), Some(last)) = (empty_segments.first(), empty_segments.last()) else {
            // The last sample goes on until the queue has drained, so it can hold a stall of any
            // length and still have completions.
            let last_segment = segment_count.checked_sub(1)?;
            let last_length = self.point(segment_count).elapsed - self.point(last_segment).elapsed;
            if (LONG_STALL..=last_length).contains(&longest_wait) {
                return Some(last_segment..segment_count);
            }
            return None;
        };

        let are_consecutive = last - first + 1 == empty_segments.len();
        if !are_consecutive || longest_wait < Duration::from_secs(1) {
            return None;
        }
        // The stall begins in the segment before the empty ones, and ends in the segment after
        // them.
        Some(first.saturating_sub(1)..segment_count.min(last + 2))
    }

    /// Returns this profile with `segments` cut out, and the later points moved back to close the
    /// gap.
    pub fn without(&self, segments: &Range<usize>) -> Self {
        let cut_start = self.point(segments.start);
        let cut_end = self.point(segments.end);
        let mut points = self.0[..segments.start].to_vec();
        for point in &self.0[segments.end..] {
            points.push(point.shifted(cut_end, cut_start));
        }
        Self(points)
    }

    /// Takes a `point` of the profile [without](Self::without) these `segments`, and returns where
    /// it lies in this profile.
    pub fn point_before_cutting(
        &self,
        segments: &Range<usize>,
        point: ProfilePoint,
    ) -> ProfilePoint {
        let cut_start = self.point(segments.start);
        let cut_end = self.point(segments.end);
        if point.elapsed <= cut_start.elapsed { point } else { point.shifted(cut_start, cut_end) }
    }

    /// Whether the change that `find_change` finds is caused only by one short `stall` near the
    /// start or the end of the step. If so, the mean on the slow side of the change is a rate that
    /// the drive never ran at.
    pub fn is_change_explained_by(&self, stall: Duration, rate_fn: RateFn) -> bool {
        let Some(RateChange { at: edge, before, after, .. }) = self.find_change(rate_fn) else {
            return false;
        };
        let segment_count = self.0.len();
        let step_end = self.point(segment_count).elapsed;
        let slow_side =
            if after < before { edge.elapsed..step_end } else { Duration::ZERO..edge.elapsed };

        // The stall is taken to be in the slowest segment.
        let rate = |segment: &usize| self.segment_rate(*segment, rate_fn).unwrap_or(f64::MAX);
        let slowest = (0..segment_count).min_by(|a, b| rate(a).total_cmp(&rate(b))).unwrap_or(0);
        let is_stall_on_slow_side = self.point(slowest).elapsed < slow_side.end
            && self.point(slowest + 1).elapsed > slow_side.start;

        let slow_length = slow_side.end - slow_side.start;
        let transferred = before.min(after) * slow_length.as_secs_f64();
        let at_full_rate = before.max(after) * slow_length.saturating_sub(stall).as_secs_f64();
        is_stall_on_slow_side && transferred >= CHANGE_RATIO * at_full_rate
    }

    /// Whether a sudden change falls within `segment`. The segment's mean is then a rate that the
    /// drive never ran at.
    pub fn segment_contains_edge(&self, segment: usize, rate_fn: RateFn) -> bool {
        // If a neighbour lies between levels too, the rate is on a slope, and the drive did run at
        // each of those rates.
        self.is_between_levels(segment, rate_fn)
            && !self.is_between_levels(segment - 1, rate_fn)
            && !self.is_between_levels(segment + 1, rate_fn)
    }

    /// Whether the rates of a segment's two neighbours differ enough to count as a change, and the
    /// segment's own rate lies between them.
    fn is_between_levels(&self, segment: usize, rate_fn: RateFn) -> bool {
        if segment == 0 || segment + 2 > self.0.len() {
            return false;
        }
        let Some(previous) = self.segment_rate(segment - 1, rate_fn) else { return false };
        let Some(own) = self.segment_rate(segment, rate_fn) else { return false };
        let Some(next) = self.segment_rate(segment + 1, rate_fn) else { return false };

        let low = previous.min(next);
        let high = previous.max(next);
        low < CHANGE_RATIO * high
            && own > low * (1.0 + SAME_RATE_TOLERANCE)
            && own < high * (1.0 - SAME_RATE_TOLERANCE)
    }

    /// The time-weighted sum of squares that a least-squares line through the rates explains.
    fn explained_by_slope(&self, rate_fn: RateFn) -> f64 {
        let step_s = self.seconds_at(self.0.len());
        let mut covariance = 0.0;
        let mut variance = 0.0;
        for segment in 0..self.0.len() {
            let start_s = self.seconds_at(segment);
            let end_s = self.seconds_at(segment + 1);
            let from_middle_s = (start_s + end_s - step_s) / 2.0;
            let rate = self.segment_rate(segment, rate_fn).unwrap_or(0.0);
            covariance += (end_s - start_s) * from_middle_s * rate;
            variance += (end_s - start_s) * from_middle_s * from_middle_s;
        }
        covariance * covariance / variance
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::wrote;

    /// Builds the profile of a step that wrote `megabytes(second)` in each second.
    fn profile(seconds: u64, megabytes: impl Fn(u64) -> u64) -> Profile {
        let mut profile = Profile::default();
        for second in 0..seconds {
            let end = Duration::from_secs(second + 1);
            let length = Duration::from_secs(1);
            let sample = Sample {
                percentiles: Default::default(),
                end,
                length,
                tallies: wrote(megabytes(second)).tallies,
                progress_permille: 0,
            };
            profile.add(&sample, false);
        }
        profile
    }

    fn change_in(profile: &Profile) -> Option<RateChange> {
        profile.find_change(Tally::mb_per_s)
    }

    #[test]
    fn a_cliff_is_a_sudden_change() {
        let cliff = change_in(&profile(100, |second| if second < 30 { 400 } else { 100 })).unwrap();
        assert_eq!((cliff.at.bytes, cliff.before, cliff.after), (12_000_000_000, 400.0, 100.0));
        assert!(cliff.is_sudden);
    }

    #[test]
    fn a_slope_is_not_a_sudden_change() {
        assert!(!change_in(&profile(100, |second| 200 - second)).unwrap().is_sudden);
    }

    #[test]
    fn a_cliff_in_a_day_long_step_is_found_to_the_second() {
        let day = profile(86_400, |second| if second < 20_000 { 400 } else { 100 });
        assert!((128..=MAX_POINTS).contains(&day.0.len()));
        assert!(change_in(&day).unwrap().at.elapsed.as_secs().abs_diff(20_000) <= 1);
    }

    #[test]
    fn noise_is_not_a_change() {
        assert_eq!(change_in(&profile(100, |second| 90 + second * 7 % 20)), None);
    }

    /// Builds the profile of a drive that writes 2,000 MB/s until `edge_ms`, and then 500 MB/s.
    fn with_edge(seconds: u64, edge_ms: u64) -> Profile {
        profile(seconds, |second| {
            let fast_ms = edge_ms.saturating_sub(second * 1000).min(1000);
            2 * fast_ms + (1000 - fast_ms) / 2
        })
    }

    #[test]
    fn the_sample_that_holds_the_edge_belongs_to_neither_side() {
        for (seconds, edge_ms) in [(10, 1400), (10, 1600), (10, 4500), (3000, 2500), (3000, 70_300)]
        {
            let profile = with_edge(seconds, edge_ms);
            let change = profile.find_change(Tally::mb_per_s).unwrap();
            assert_eq!(
                (change.before, change.after, change.edge),
                (2000.0, 500.0, EdgePosition::Resolved)
            );
            assert!(change.at.elapsed.abs_diff(Duration::from_millis(edge_ms)).as_micros() < 10);
            for segment in 0..profile.0.len() {
                if profile.segment_contains_edge(segment, Tally::mb_per_s) {
                    continue;
                }
                let level = profile.segment_rate(segment, Tally::mb_per_s).unwrap();
                assert!([2000.0, 500.0].contains(&level), "{level} with the edge at {edge_ms} ms");
            }
        }
    }

    #[test]
    fn a_stall_near_either_end_explains_a_change_and_one_elsewhere_does_not() {
        let stall = Duration::from_secs(3);
        for start_ms in [0, 500, 1300, 2000, 15_000, 15_400, 16_800, 17_000] {
            let stalling = profile(20, |second| {
                let within_second = |ms: u64| ms.clamp(second * 1000, second * 1000 + 1000);
                let stalled_ms = within_second(start_ms + 3000) - within_second(start_ms);
                1000 - stalled_ms
            });
            assert!(stalling.is_change_explained_by(stall, Tally::mb_per_s), "at {start_ms} ms");
        }
        let late_cliff = profile(100, |second| match second {
            40..43 => 0,
            ..96 => 1000,
            _ => 100,
        });
        assert_eq!(late_cliff.find_change(Tally::mb_per_s).unwrap().after, 100.0);
        assert!(!late_cliff.is_change_explained_by(stall, Tally::mb_per_s));
        assert!(
            !with_edge(10, 4500).is_change_explained_by(Duration::from_millis(50), Tally::mb_per_s)
        );
    }

    #[test]
    fn an_edge_in_the_first_or_the_last_sample_is_not_resolved() {
        let edge = |edge_ms| with_edge(10, edge_ms).find_change(Tally::mb_per_s).unwrap().edge;
        for edge_ms in [400, 900, 1000] {
            assert_eq!(edge(edge_ms), EdgePosition::TooEarly, "at {edge_ms} ms");
        }
        for edge_ms in [9000, 9300] {
            assert_eq!(edge(edge_ms), EdgePosition::TooLate, "at {edge_ms} ms");
        }
    }
}
