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
}

/// A rate from what was moved and in how long.
pub type RateOf = fn(&Tally, Duration) -> Option<f64>;

impl Profile {
    pub fn add(&mut self, sample: &Sample) {
        let (last, moved) =
            (self.0.last().copied().unwrap_or_default(), sample.tallies.transfers());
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

    /// The rate between two of its points, counting its start as point 0.
    pub fn rate(&self, from: usize, to: usize, rate_of: RateOf) -> Option<f64> {
        let [from, to] = [from, to]
            .map(|index| index.checked_sub(1).map_or(Milestone::default(), |it| self.0[it]));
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
        let splits =
            (1..count).filter(|split| end.saturating_sub(self.0[split - 1].at) >= self.0[0].at / 2);
        let changes = splits.filter_map(|split| {
            Some(Change {
                at: self.0[split - 1],
                before: self.rate(0, split, rate_of)?,
                after: self.rate(split, count, rate_of)?,
            })
        });
        let explained = |it: &Change| {
            (it.before - it.after).powi(2) * it.at.at.as_secs_f64() * (end - it.at.at).as_secs_f64()
        };
        changes
            .max_by(|a, b| explained(a).total_cmp(&explained(b)))
            .filter(|it| it.before.min(it.after) < CHANGED * it.before.max(it.after))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::wrote;

    fn profile(seconds: u64, megabytes: impl Fn(u64) -> u64) -> Profile {
        let mut profile = Profile::default();
        for second in 0..seconds {
            let (end, length) = (Duration::from_secs(second + 1), Duration::from_secs(1));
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
    fn a_cliff_is_found_to_within_a_point_and_noise_is_not_one() {
        let short = profile(100, |second| if second < 30 { 400 } else { 100 })
            .change(Tally::mb_per_s)
            .unwrap();
        assert_eq!((short.at.bytes, short.before, short.after), (12_000_000_000, 400.0, 100.0));
        let day = profile(86_400, |second| if second < 20_000 { 400 } else { 100 });
        let found = day.change(Tally::mb_per_s).unwrap();
        assert!(
            (128..=MAX_POINTS).contains(&day.0.len())
                && found.at.at.as_secs().abs_diff(20_000) <= 512
        );
        assert_eq!(profile(100, |second| 90 + second * 7 % 20).change(Tally::mb_per_s), None);
    }
}
