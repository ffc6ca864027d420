//! What repeats say of a figure: its mean, and a 95% confidence interval.

/// Student's t at 97.5%, by degrees of freedom from 1.
const T: [f64; 10] = [12.706, 4.303, 3.182, 2.776, 2.571, 2.447, 2.365, 2.306, 2.262, 2.228];

/// A difference or a doubt smaller than this share of a figure is of no interest.
pub const NEGLIGIBLE: f64 = 0.05;

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Estimate {
    pub mean: f64,
    /// The square of its standard error, and that one's degrees of freedom. One repeat gives none.
    error: Option<(f64, f64)>,
}

impl Estimate {
    pub fn of(values: &[f64]) -> Option<Self> {
        let count = Some(values.len() as f64).filter(|count| *count > 0.0)?;
        let mean = values.iter().sum::<f64>() / count;
        let squares: f64 = values.iter().map(|value| (value - mean).powi(2)).sum();
        Some(Self {
            mean,
            error: (count > 1.0).then(|| (squares / (count - 1.0) / count, count - 1.0)),
        })
    }

    /// The same interval around another `value`, such as a percentile of all the repeats together.
    pub fn centred_on(self, value: f64) -> Self {
        Self { mean: value, ..self }
    }

    /// Half the width of the interval.
    pub fn margin(self) -> Option<f64> {
        self.error.map(|(squared, freedom)| t(freedom) * squared.sqrt())
    }

    /// Whether its interval, if it has one, takes in zero.
    pub fn may_be_zero(self) -> bool {
        self.margin().is_some_and(|margin| self.mean.abs() <= margin)
    }

    /// The difference from `other`, with Welch's interval.
    pub fn minus(self, other: Self) -> Self {
        let error = self.error.zip(other.error).map(|((a, a_freedom), (b, b_freedom))| {
            let freedom = (a + b).powi(2) / (a * a / a_freedom + b * b / b_freedom);
            (a + b, if freedom.is_finite() { freedom } else { a_freedom + b_freedom })
        });
        Self { mean: self.mean - other.mean, error }
    }

    /// Fieller's interval for its ratio to `other`, with Welch's t, so that it takes in 1 just when their
    /// difference may be zero. There is none if `other` itself may be zero.
    pub fn ratio_interval(self, other: Self) -> Option<[f64; 2]> {
        let t_squared = t(self.minus(other).error?.1).powi(2);
        let (top, top_doubt) = (self.mean, t_squared * self.error?.0);
        let (bottom, bottom_doubt) = (other.mean, t_squared * other.error?.0);
        let divisor = Some(bottom * bottom - bottom_doubt).filter(|it| *it > 0.0)?;
        let spread = (top_doubt * divisor + top * top * bottom_doubt).sqrt();
        Some([-spread, spread].map(|it| (top * bottom + it) / divisor))
    }
}

/// A fraction of a degree is dropped, which errs towards doubt.
fn t(freedom: f64) -> f64 {
    let freedom = (freedom + 1e-9).floor().max(1.0);
    // Past the table, the start of its series in 1/freedom is within 0.001.
    T.get(freedom as usize - 1)
        .copied()
        .unwrap_or(1.96 + 2.372 / freedom + 3.07 / (freedom * freedom))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn intervals_are_students_and_welchs() {
        let [a, b] =
            [&[10.0, 12.0, 14.0][..], &[19.0, 20.0, 21.0]].map(|it| Estimate::of(it).unwrap());
        assert!((a.margin().unwrap() - 4.303 * 2.0 / 3f64.sqrt()).abs() < 1e-9);
        // Its standard error is √(5/3), with 2.94 degrees of freedom.
        assert!(
            (b.minus(a).margin().unwrap() - 4.303 * (5f64 / 3.0).sqrt()).abs() < 1e-9
                && b.minus(a).mean == 8.0
        );
        assert_eq!(Estimate::of(&[1.0]).unwrap().minus(a).margin(), None);
        for (freedom, published) in [(11.0, 2.201), (20.0, 2.086), (120.0, 1.980)] {
            assert!((t(freedom) - published).abs() < 0.001);
        }
    }

    #[test]
    fn a_ratios_interval_counts_the_doubt_of_both_figures_whichever_is_first() {
        let [noisy, exact, wild] =
            [[10.0, 12.0, 14.0], [6.0; 3], [1.0, 2.0, 30.0]].map(|it| Estimate::of(&it).unwrap());
        let ends = [-1.0, 1.0].map(|side| 12.0 + side * noisy.margin().unwrap());
        let is_near = |found: [f64; 2], expected: [f64; 2]| {
            found.iter().zip(expected).all(|(a, b)| (a - b).abs() < 1e-9)
        };
        assert!(is_near(noisy.ratio_interval(exact).unwrap(), ends.map(|it| it / 6.0)));
        assert!(is_near(exact.ratio_interval(noisy).unwrap(), [6.0 / ends[1], 6.0 / ends[0]]));
        assert_eq!(exact.ratio_interval(wild), None);
    }
}
