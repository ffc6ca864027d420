//! The course of a step in at most a few hundred points, and the cliff in it.

use std::ops::Range;
use std::time::Duration;

use crate::measurement::{Sample, Tally};

const MAX_POINTS: usize = 256;

/// A rate that falls below this share of itself, or rises from it, has changed.
const CHANGED: f64 = 0.75;

/// A stretch whose rate is at least this far from both of two rates, as a share of the way between
/// them, is plainly part one and part the other.
const PLAINLY_MIXED: f64 = 0.1;

/// A stall this long covers a whole sample, wherever it begins.
pub const LONG_STALL: Duration = Duration::from_secs(2);

/// Rates that differ by less than about this share of the mean are alike, when stretches are joined.
const ALIKE: f64 = 0.01;

/// What had been read and written by each of some times. The stretches between them are the samples
/// themselves wherever the rate changes, and are longer where it does not.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Profile(pub Vec<Milestone>);

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Milestone {
    pub at: Duration,
    pub ios: u64,
    pub bytes: u64,
}

/// Where the rate changed, and what it was before and after.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Change {
    pub at: Milestone,
    pub before: f64,
    pub after: f64,
    /// False if a straight slope fits the rates better than this step does.
    pub is_sudden: bool,
    pub edge: Edge,
}

/// Whether the rate was seen on both sides of a change.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Edge {
    Resolved,
    /// It came within the first stretch. `before` is only that stretch's mean, and `at` is its end.
    TooEarly,
    /// It came within the last stretch, and `after` is only that stretch's mean.
    TooLate,
}

/// A rate from what was moved and in how long.
pub type RateOf = fn(&Tally, Duration) -> Option<f64>;

impl Milestone {
    /// The point that is as far after `to` as this one is after `from`.
    fn moved(self, from: Self, to: Self) -> Self {
        Self {
            at: self.at + to.at - from.at,
            ios: self.ios + to.ios - from.ios,
            bytes: self.bytes + to.bytes - from.bytes,
        }
    }
}

impl Profile {
    pub fn add(&mut self, sample: &Sample) {
        let last = self.0.last().copied().unwrap_or_default();
        let moved = sample.tallies.transfers();
        self.0.push(Milestone {
            at: sample.end,
            ios: last.ios + moved.ios,
            bytes: last.bytes + moved.bytes,
        });
        if self.0.len() > MAX_POINTS {
            let costs = (1..MAX_POINTS).map(|point| (point, self.cost_of_dropping(point)));
            let (cheapest, _) = costs.min_by(|a, b| a.1.total_cmp(&b.1)).expect("there are many");
            self.0.remove(cheapest - 1);
        }
    }

    /// The squared error that comes of joining the stretches on either side of `point`. Among stretches
    /// that are alike, the shortest cost least, which keeps them about even.
    fn cost_of_dropping(&self, point: usize) -> f64 {
        let rate = |from, to| self.rate(from, to, Tally::mb_per_s).unwrap_or(0.0);
        let seconds = |index| self.point(index).at.as_secs_f64();
        let (first, second) =
            (seconds(point) - seconds(point - 1), seconds(point + 1) - seconds(point));
        let difference = rate(point - 1, point) - rate(point, point + 1);
        let least_difference = ALIKE * rate(0, self.0.len());
        first * second / (first + second) * difference.powi(2)
            + (first + second) * least_difference.powi(2)
    }

    /// Its start is point 0.
    fn point(&self, index: usize) -> Milestone {
        index.checked_sub(1).map_or(Milestone::default(), |it| self.0[it])
    }

    /// The rate between two of its points.
    pub fn rate(&self, from: usize, to: usize, rate_of: RateOf) -> Option<f64> {
        let (from, to) = (self.point(from), self.point(to));
        let moved = Tally {
            ios: to.ios.checked_sub(from.ios)?,
            bytes: to.bytes.checked_sub(from.bytes)?,
            ..Tally::default()
        };
        rate_of(&moved, to.at.checked_sub(from.at)?)
    }

    /// The split into two steady rates that fits best by least squares, if they differ enough.
    pub fn change(&self, rate_of: RateOf) -> Option<Change> {
        let (count, end) = (self.0.len(), self.0.last()?.at);
        // A sliver of a second at the end says nothing.
        let sliver = self.0[0].at.min(Duration::from_secs(1)) / 2;
        let rest = |point: usize| end.checked_sub(self.point(point).at).filter(|it| *it >= sliver);
        let explained = |split: usize| {
            let difference = self.rate(0, split, rate_of)? - self.rate(split, count, rate_of)?;
            let weight = self.point(split).at.as_secs_f64() * rest(split)?.as_secs_f64();
            Some((split, difference.powi(2) * weight))
        };
        let (split, by_step) =
            (1..count).filter_map(explained).max_by(|a, b| a.1.total_cmp(&b.1))?;
        // The stretch on either side of the split may hold the edge, so it belongs to neither rate.
        // How much of each rate there is in them places the change.
        let from = (split - 1).max(1);
        let to = if rest(split + 1).is_some() { split + 1 } else { split };
        let before = self.rate(0, from, rate_of)?;
        let after = self.rate(to, count, rate_of)?;
        if before.min(after) >= CHANGED * before.max(after) {
            return None;
        }
        let share_of_before =
            |from, to| self.rate(from, to, rate_of).map(|rate| (rate - after) / (before - after));
        let mut share = share_of_before(from, to).unwrap_or(0.0).clamp(0.0, 1.0);
        // The first stretch is known to be whole only if the edge is plainly in the second, by more
        // than the later ones wander. The like holds for the last.
        let later = (to..count).filter_map(|index| share_of_before(index, index + 1));
        let edge = if split == 1 && share <= later.fold(PLAINLY_MIXED, f64::max) {
            share = 0.0;
            Edge::TooEarly
        } else if to == split && share >= 1.0 - PLAINLY_MIXED {
            Edge::TooLate
        } else {
            Edge::Resolved
        };
        let (start, stop) = (self.point(from), self.point(to));
        let at = start.at + (stop.at - start.at).mul_f64(share);
        let grown = |so_far: u64, most: u64| {
            most.min((so_far as f64 * at.div_duration_f64(start.at)).round() as u64)
        };
        Some(Change {
            at: Milestone {
                at,
                ios: grown(start.ios, stop.ios),
                bytes: grown(start.bytes, stop.bytes),
            },
            before,
            after,
            is_sudden: by_step / end.as_secs_f64() > self.explained_by_slope(rate_of),
            edge,
        })
    }

    /// The stretches that its stall touches, if it has exactly one that can be placed. Stalls that
    /// recur are how some drives slow down, so those belong to the rate.
    pub fn only_stall(&self, longest_silence: Duration) -> Option<Range<usize>> {
        let count = self.0.len();
        let is_empty = |index: &usize| self.point(*index).ios == self.point(index + 1).ios;
        let empty = Vec::from_iter((0..count).filter(is_empty));
        let (Some(first), Some(last)) = (empty.first(), empty.last()) else {
            // The last sample goes on until the queue has drained, so it can hold a stall of any length.
            let last_length = self.point(count).at - self.point(count.checked_sub(1)?).at;
            let holds_stall = (LONG_STALL..=last_length).contains(&longest_silence);
            return holds_stall.then_some(count - 1..count);
        };
        if last - first + 1 != empty.len() || longest_silence < Duration::from_secs(1) {
            return None;
        }
        Some(first.saturating_sub(1)..count.min(last + 2))
    }

    /// Returns this profile with `stretches` cut out, and the later points moved back to close the gap.
    pub fn without(&self, stretches: &Range<usize>) -> Self {
        let (from, to) = (self.point(stretches.start), self.point(stretches.end));
        let mut points = self.0[..stretches.start].to_vec();
        points.extend(self.0[stretches.end..].iter().map(|point| point.moved(to, from)));
        Self(points)
    }

    /// Where a `point` of the course [without](Self::without) these `stretches` lies in this one.
    pub fn put_back(&self, stretches: &Range<usize>, point: Milestone) -> Milestone {
        let (from, to) = (self.point(stretches.start), self.point(stretches.end));
        if point.at <= from.at { point } else { point.moved(from, to) }
    }

    /// Whether its [change](Self::change) is only one short `stall` near an end of the step. The mean on that
    /// side is then a rate that the drive never ran at.
    pub fn is_change_explained_by(&self, stall: Duration, rate_of: RateOf) -> bool {
        let Some(Change { at, before, after, .. }) = self.change(rate_of) else { return false };
        let count = self.0.len();
        let slow_side =
            if after < before { at.at..self.point(count).at } else { Duration::ZERO..at.at };
        let rate = |point: &usize| self.rate(*point, point + 1, rate_of).unwrap_or(f64::MAX);
        let slowest = (0..count).min_by(|a, b| rate(a).total_cmp(&rate(b))).unwrap_or(0);
        let holds_stall =
            self.point(slowest).at < slow_side.end && self.point(slowest + 1).at > slow_side.start;
        let length = slow_side.end - slow_side.start;
        let moved = before.min(after) * length.as_secs_f64();
        let at_full_rate = before.max(after) * length.saturating_sub(stall).as_secs_f64();
        holds_stall && moved >= CHANGED * at_full_rate
    }

    /// Whether the stretch that starts at `point` holds a sudden change. Its mean is then a rate that
    /// the drive never ran at.
    pub fn holds_edge(&self, point: usize, rate_of: RateOf) -> bool {
        let is_between_levels = |point: usize| {
            if point == 0 || point + 2 > self.0.len() {
                return None;
            }
            let [before, own, after] =
                [point - 1, point, point + 1].map(|from| self.rate(from, from + 1, rate_of));
            let (low, high) = (before?.min(after?), before?.max(after?));
            Some(low < CHANGED * high && own? > low * (1.0 + ALIKE) && own? < high * (1.0 - ALIKE))
        };
        // Several in a row are a slope, each of whose rates did happen.
        let is = |point| is_between_levels(point) == Some(true);
        is(point) && !is(point - 1) && !is(point + 1)
    }

    /// The sum of squares, weighted by time, that a least-squares line takes out of the rates.
    fn explained_by_slope(&self, rate_of: RateOf) -> f64 {
        let seconds = |index| self.point(index).at.as_secs_f64();
        let (mut covariance, mut variance) = (0.0, 0.0);
        for index in 0..self.0.len() {
            let (from, to) = (seconds(index), seconds(index + 1));
            let from_middle = (from + to - seconds(self.0.len())) / 2.0;
            covariance +=
                (to - from) * from_middle * self.rate(index, index + 1, rate_of).unwrap_or(0.0);
            variance += (to - from) * from_middle * from_middle;
        }
        covariance * covariance / variance
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::wrote;

    fn profile(seconds: u64, megabytes: impl Fn(u64) -> u64) -> Profile {
        let mut profile = Profile::default();
        for second in 0..seconds {
            let end = Duration::from_secs(second + 1);
            let length = Duration::from_secs(1);
            profile.add(&Sample {
                percentiles: Default::default(),
                end,
                length,
                tallies: wrote(megabytes(second)).tallies,
                progress: 0,
            });
        }
        profile
    }

    #[test]
    fn a_cliff_is_found_more_finely_than_the_points_and_noise_is_not_one() {
        let short = profile(100, |second| if second < 30 { 400 } else { 100 })
            .change(Tally::mb_per_s)
            .unwrap();
        assert_eq!((short.at.bytes, short.before, short.after), (12_000_000_000, 400.0, 100.0));
        assert!(
            short.is_sudden
                && !profile(100, |second| 200 - second).change(Tally::mb_per_s).unwrap().is_sudden
        );
        let day = profile(86_400, |second| if second < 20_000 { 400 } else { 100 });
        let found = day.change(Tally::mb_per_s).unwrap();
        assert!(
            (128..=MAX_POINTS).contains(&day.0.len())
                && found.at.at.as_secs().abs_diff(20_000) <= 1
        );
        assert_eq!(profile(100, |second| 90 + second * 7 % 20).change(Tally::mb_per_s), None);
    }

    /// A drive that does 2,000 MB/s until `edge_ms`, and then 500.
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
            let change = profile.change(Tally::mb_per_s).unwrap();
            assert_eq!((change.before, change.after, change.edge), (2000.0, 500.0, Edge::Resolved));
            assert!(change.at.at.abs_diff(Duration::from_millis(edge_ms)).as_micros() < 10);
            for point in (0..profile.0.len()).filter(|it| !profile.holds_edge(*it, Tally::mb_per_s))
            {
                let level = profile.rate(point, point + 1, Tally::mb_per_s).unwrap();
                assert!([2000.0, 500.0].contains(&level), "{level} with the edge at {edge_ms} ms");
            }
        }
    }

    #[test]
    fn a_stall_near_either_end_explains_a_change_and_one_elsewhere_does_not() {
        let stall = Duration::from_secs(3);
        for start_ms in [0, 500, 1300, 2000, 15_000, 15_400, 16_800, 17_000] {
            let stalling = profile(20, |second| {
                let [from, to] = [start_ms, start_ms + 3000]
                    .map(|ms: u64| ms.clamp(second * 1000, second * 1000 + 1000));
                1000 - (to - from)
            });
            assert!(stalling.is_change_explained_by(stall, Tally::mb_per_s), "at {start_ms} ms");
        }
        let late_cliff = profile(100, |second| match second {
            40..43 => 0,
            ..96 => 1000,
            _ => 100,
        });
        assert_eq!(late_cliff.change(Tally::mb_per_s).unwrap().after, 100.0);
        assert!(!late_cliff.is_change_explained_by(stall, Tally::mb_per_s));
        assert!(
            !with_edge(10, 4500).is_change_explained_by(Duration::from_millis(50), Tally::mb_per_s)
        );
    }

    #[test]
    fn an_edge_in_the_first_or_the_last_sample_is_not_resolved() {
        let edge = |edge_ms| with_edge(10, edge_ms).change(Tally::mb_per_s).unwrap().edge;
        assert_eq!([400, 900, 1000].map(edge), [Edge::TooEarly; 3]);
        assert_eq!([9000, 9300].map(edge), [Edge::TooLate; 2]);
    }
}
