//! The course of a step in at most a few hundred points, and the cliff in it.

use std::time::Duration;

use crate::measurement::{Sample, Tally};

const MAX_POINTS: usize = 256;

/// A rate that falls below this share of itself, or rises from it, has changed.
const CHANGED: f64 = 0.75;

/// What had been read and written by each of some evenly spaced times.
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
}

/// A rate from what was moved and in how long.
pub type RateOf = fn(&Tally, Duration) -> Option<f64>;

impl Profile {
    pub fn add(&mut self, sample: &Sample) {
        let last = self.0.last().copied().unwrap_or_default();
        let moved = sample.tallies.transfers();
        // The last point moves on until it is as far from the one before as the others are.
        if let [first, .., before, _] = self.0[..]
            && last.at - before.at < first.at
        {
            self.0.pop();
        }
        if self.0.len() == MAX_POINTS {
            self.0 = self.0.iter().copied().skip(1).step_by(2).collect();
        }
        self.0.push(Milestone {
            at: sample.end,
            ios: last.ios + moved.ios,
            bytes: last.bytes + moved.bytes,
        });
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
        let explained = |split: usize| {
            // A sliver of a second at the end says nothing.
            let at = self.point(split).at;
            let rest =
                end.checked_sub(self.point(split).at).filter(|it| *it >= self.0[0].at / 2)?;
            Some((
                split,
                (self.rate(0, split, rate_of)? - self.rate(split, count, rate_of)?).powi(2)
                    * at.as_secs_f64()
                    * rest.as_secs_f64(),
            ))
        };
        let (split, by_step) =
            (1..count).filter_map(explained).max_by(|a, b| a.1.total_cmp(&b.1))?;
        // The points on either side of it are part fast and part slow, in a ratio that places the change.
        let from = (split - 1).max(1);
        let to = if split + 2 < count { split + 1 } else { split };
        let before = self.rate(0, from, rate_of)?;
        let after = self.rate(to, count, rate_of)?;
        if before.min(after) >= CHANGED * before.max(after) {
            return None;
        }
        let share = self
            .rate(from, to, rate_of)
            .map_or(0.0, |between| ((between - after) / (before - after)).clamp(0.0, 1.0));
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
        })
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
}
