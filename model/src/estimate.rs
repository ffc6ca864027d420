//! The statistics of a figure that was measured several times: its mean, and a 95% confidence
//! interval.

/// Student's t at 97.5%, which gives a two-sided 95% interval, for 1 to 10 degrees of freedom.
const STUDENTS_T: [f64; 10] =
    [12.706, 4.303, 3.182, 2.776, 2.571, 2.447, 2.365, 2.306, 2.262, 2.228];

/// A difference or a margin of error is not worth reporting if it is below this share of a figure.
pub const NEGLIGIBLE_SHARE: f64 = 0.05;

/// The mean of a figure's repeats, and how uncertain that mean is.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Estimate {
    pub mean: f64,
    /// The uncertainty of the mean. This is `None` if the figure was measured only once.
    error: Option<StandardError>,
}

/// The standard error of a mean.
#[derive(Debug, Clone, Copy, PartialEq)]
struct StandardError {
    squared: f64,
    degrees_of_freedom: f64,
}

impl StandardError {
    /// The standard error of the difference of two means, by the Welch–Satterthwaite equation.
    fn of_difference(a: Self, b: Self) -> Self {
        let squared = a.squared + b.squared;
        let divisor = a.squared * a.squared / a.degrees_of_freedom
            + b.squared * b.squared / b.degrees_of_freedom;
        let mut degrees_of_freedom = squared.powi(2) / divisor;
        // If neither figure varied at all, the equation gives 0 / 0.
        if !degrees_of_freedom.is_finite() {
            degrees_of_freedom = a.degrees_of_freedom + b.degrees_of_freedom;
        }
        Self { squared, degrees_of_freedom }
    }
}

impl Estimate {
    /// Estimates a figure from the value of each repeat. Returns `None` if there are no values.
    pub fn from_values(values: &[f64]) -> Option<Self> {
        if values.is_empty() {
            return None;
        }
        let count = values.len() as f64;
        let mean = values.iter().sum::<f64>() / count;
        if values.len() == 1 {
            return Some(Self { mean, error: None });
        }

        let sum_of_squares: f64 = values.iter().map(|value| (value - mean).powi(2)).sum();
        let degrees_of_freedom = count - 1.0;
        let squared = sum_of_squares / degrees_of_freedom / count;
        Some(Self { mean, error: Some(StandardError { squared, degrees_of_freedom }) })
    }

    /// Moves the estimate to `value`, and keeps the width of its interval. This suits a figure that
    /// is not the mean of the repeats, such as a percentile of all their I/Os.
    pub fn centred_on(self, value: f64) -> Self {
        Self { mean: value, ..self }
    }

    /// Half the width of the confidence interval, or `None` if the figure was measured only once.
    pub fn margin(self) -> Option<f64> {
        self.error.map(|error| students_t(error.degrees_of_freedom) * error.squared.sqrt())
    }

    /// Whether the estimate has a confidence interval that includes zero.
    pub fn may_be_zero(self) -> bool {
        self.margin().is_some_and(|margin| self.mean.abs() <= margin)
    }

    /// The difference from `other`, with Welch's interval.
    pub fn minus(self, other: Self) -> Self {
        let error = match (self.error, other.error) {
            (Some(ours), Some(theirs)) => Some(StandardError::of_difference(ours, theirs)),
            _ => None,
        };
        Self { mean: self.mean - other.mean, error }
    }

    /// The low and the high end of Fieller's interval for `self / other`. There is no interval if
    /// `other` may be zero.
    ///
    /// This uses Welch's t, so the interval includes 1 exactly when the difference may be zero.
    pub fn ratio_interval(self, other: Self) -> Option<[f64; 2]> {
        let t_squared = students_t(self.minus(other).error?.degrees_of_freedom).powi(2);
        let numerator = self.mean;
        let numerator_margin_squared = t_squared * self.error?.squared;
        let denominator = other.mean;
        let denominator_margin_squared = t_squared * other.error?.squared;

        let divisor = denominator * denominator - denominator_margin_squared;
        if divisor.is_nan() || divisor <= 0.0 {
            return None;
        }
        let centre = numerator * denominator;
        let spread = (numerator_margin_squared * divisor
            + numerator * numerator * denominator_margin_squared)
            .sqrt();
        Some([(centre - spread) / divisor, (centre + spread) / divisor])
    }
}

/// Student's t at 97.5%. A fraction of a degree of freedom is dropped, which widens the interval.
fn students_t(degrees_of_freedom: f64) -> f64 {
    // Floating-point error can leave a whole number slightly too low. Adding 1e-9 keeps `floor`
    // from then dropping a whole degree of freedom.
    let degrees = (degrees_of_freedom + 1e-9).floor().max(1.0);
    match STUDENTS_T.get(degrees as usize - 1) {
        Some(t) => *t,
        // Past the table, the first terms of the expansion of t in powers of 1/degrees give t to
        // within 0.001.
        None => 1.96 + 2.372 / degrees + 3.07 / (degrees * degrees),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn estimate(values: &[f64]) -> Estimate {
        Estimate::from_values(values).unwrap()
    }

    fn assert_near(found: f64, expected: f64) {
        assert!((found - expected).abs() < 1e-9, "{found} is not {expected}");
    }

    #[test]
    fn a_mean_has_students_interval() {
        let margin = estimate(&[10.0, 12.0, 14.0]).margin().unwrap();
        assert_near(margin, 4.303 * 2.0 / 3f64.sqrt());
    }

    #[test]
    fn a_difference_has_welchs_interval() {
        let difference = estimate(&[19.0, 20.0, 21.0]).minus(estimate(&[10.0, 12.0, 14.0]));
        assert_eq!(difference.mean, 8.0);
        // The standard error is √(5/3), with 2.94 degrees of freedom.
        assert_near(difference.margin().unwrap(), 4.303 * (5f64 / 3.0).sqrt());
    }

    #[test]
    fn a_difference_has_no_interval_if_one_side_was_measured_once() {
        assert_eq!(estimate(&[1.0]).minus(estimate(&[10.0, 12.0, 14.0])).margin(), None);
    }

    #[test]
    fn t_matches_the_published_values_past_the_table() {
        for (degrees_of_freedom, published) in [(11.0, 2.201), (20.0, 2.086), (120.0, 1.980)] {
            assert!((students_t(degrees_of_freedom) - published).abs() < 0.001);
        }
    }

    #[test]
    fn a_ratios_interval_includes_the_error_of_the_numerator_and_of_the_denominator() {
        let noisy = estimate(&[10.0, 12.0, 14.0]);
        let exact = estimate(&[6.0; 3]);
        let noisy_low = 12.0 - noisy.margin().unwrap();
        let noisy_high = 12.0 + noisy.margin().unwrap();

        let [low, high] = noisy.ratio_interval(exact).unwrap();
        assert_near(low, noisy_low / 6.0);
        assert_near(high, noisy_high / 6.0);

        let [low, high] = exact.ratio_interval(noisy).unwrap();
        assert_near(low, 6.0 / noisy_high);
        assert_near(high, 6.0 / noisy_low);
    }

    #[test]
    fn a_ratio_has_no_interval_if_its_denominator_may_be_zero() {
        assert_eq!(estimate(&[6.0; 3]).ratio_interval(estimate(&[1.0, 2.0, 30.0])), None);
    }
}
