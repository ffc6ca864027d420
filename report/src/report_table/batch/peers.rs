//! Decides whether one drive's figure is an outlier among the same figure of the other drives.
//!
//! The centre is the others' median, and the spread is their median absolute deviation. Neither
//! moves much until half of the others are bad, so one bad drive cannot hide another.

/// A drive is compared only if there are this many with the figure, counting itself. With two
/// others, one of which is bad, there is no telling what is normal.
pub(super) const MIN_DRIVES: usize = 4;

/// An outlier is at least this many standard deviations from the median, and one more for every
/// tenfold in the number of drives, each of which is another chance of a false alarm.
const BASE_DEVIATIONS: f64 = 3.0;

/// For a normal distribution, the standard deviation is this times the median absolute deviation.
const DEVIATION_PER_MAD: f64 = 1.4826;

/// The least difference from the median that matters. Drives that are very much alike have almost
/// no spread, so the spread alone would make an outlier of a trifle.
#[derive(Debug, Clone, Copy)]
pub(super) enum Margin {
    /// A bad figure is at most this share of the median.
    Below(f64),
    /// A bad figure is at least `times` the median, and exceeds it by at least `by`.
    Above { times: f64, by: f64 },
}

impl Margin {
    pub fn is_exceeded(self, value: f64, median: f64) -> bool {
        match self {
            Self::Below(share) => value < median && value <= median * share,
            Self::Above { times, by } => {
                value > median && value >= median * times && value - median >= by
            }
        }
    }
}

/// How one drive's figure stands among the others'.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct Standing {
    pub others_median: f64,
    pub is_outlier: bool,
}

/// One figure of every drive of a model, in ascending order.
#[derive(Debug)]
pub(super) struct Peers(Vec<f64>);

impl Peers {
    pub fn new(mut values: Vec<f64>) -> Self {
        values.sort_by(f64::total_cmp);
        Self(values)
    }

    /// Compares `value`, which is one of the figures, with the rest. Returns `None` if there are too
    /// few of them.
    pub fn standing_of(&self, value: f64, margin: Margin) -> Option<Standing> {
        if self.0.len() < MIN_DRIVES {
            return None;
        }
        let own_index = self.0.partition_point(|other| *other < value);
        let other = |index: usize| self.0[if index < own_index { index } else { index + 1 }];
        let other_count = self.0.len() - 1;
        let others_median = median(other_count, other);

        // The spread takes a pass over all the drives, so it is found only for a suspect.
        if !margin.is_exceeded(value, others_median) {
            return Some(Standing { others_median, is_outlier: false });
        }
        let distances = (0..other_count).map(|index| (other(index) - others_median).abs());
        let Self(distances) = Self::new(distances.collect());
        let deviation = DEVIATION_PER_MAD * median(other_count, |index| distances[index]);
        let min_deviations = BASE_DEVIATIONS + (self.0.len() as f64).log10();
        let is_outlier = (value - others_median).abs() >= min_deviations * deviation;
        Some(Standing { others_median, is_outlier })
    }
}

/// Returns the median of `count` values, which `sorted` gives in ascending order.
fn median(count: usize, sorted: impl Fn(usize) -> f64) -> f64 {
    f64::midpoint(sorted((count - 1) / 2), sorted(count / 2))
}
