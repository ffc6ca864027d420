//! Compares one figure with a gate's limits, and words the reason for the outcome.
//!
//! A *gate* is a pass-or-fail limit on a step's figure. A *baseline* is an earlier run that a gate
//! may compare with.

use super::baselines::BaselineMismatch;
use crate::estimate::Estimate;
use crate::event::Outcome;
use crate::metric::{Metric, MetricKind};
use crate::plan::{Figure, Gate};

/// No number in a reason has more decimals than this.
const MAX_DECIMALS: usize = 6;

/// The outcome of comparing a figure with a limit.
pub(super) struct LimitCheck {
    pub outcome: Outcome,
    /// Why the figure has that outcome, worded to fit inside a longer message.
    pub reason: String,
}

impl LimitCheck {
    pub fn inconclusive(reason: String) -> Self {
        Self { outcome: Outcome::Unproven, reason }
    }
}

/// Which side of a limit a figure must be on. A figure that equals the limit passes.
#[derive(Clone, Copy, PartialEq)]
enum LimitKind {
    AtLeast,
    AtMost,
}

/// Compares `estimate` with each limit of `gate`, and returns the worst result. `baseline_value` is
/// used only if the gate names a baseline.
pub(super) fn check_limits(
    gate: &Gate,
    estimate: Estimate,
    baseline_value: Result<f64, BaselineMismatch>,
) -> LimitCheck {
    let metric = gate.metric;
    let mut checks = Vec::new();
    if let Some(Figure(limit)) = gate.at_least {
        checks.push(check_fixed_limit(metric, estimate, LimitKind::AtLeast, limit));
    }
    if let Some(Figure(limit)) = gate.at_most {
        checks.push(check_fixed_limit(metric, estimate, LimitKind::AtMost, limit));
    }
    if let Some((name, Figure(tolerance))) = &gate.baseline {
        checks.push(match baseline_value {
            Ok(value) => check_against_baseline(metric, estimate, name, value, *tolerance),
            Err(mismatch) => LimitCheck::inconclusive(format!("the baseline `{name}` {mismatch}")),
        });
    }

    let worst = checks.into_iter().max_by_key(|check| check.outcome);
    worst.unwrap_or_else(|| LimitCheck::inconclusive("the gate has no limit".to_owned()))
}

/// Returns the lowest and the highest figure that meet all the limits of `gate`.
pub(super) fn allowed_range(
    gate: &Gate,
    baseline_value: Option<f64>,
) -> (Option<Figure>, Option<Figure>) {
    let mut minimum = gate.at_least.map(|limit| limit.0);
    let mut maximum = gate.at_most.map(|limit| limit.0);
    if let (Some((_, Figure(tolerance))), Some(value)) = (&gate.baseline, baseline_value) {
        match baseline_limit(gate.metric, value, *tolerance) {
            (LimitKind::AtLeast, limit) => minimum = Some(limit.max(minimum.unwrap_or(limit))),
            (LimitKind::AtMost, limit) => maximum = Some(limit.min(maximum.unwrap_or(limit))),
        }
    }
    (minimum.map(Figure), maximum.map(Figure))
}

/// Returns the limit that lets a figure be the share `tolerance` worse than `baseline_value`.
fn baseline_limit(metric: Metric, baseline_value: f64, tolerance: f64) -> (LimitKind, f64) {
    if metric.is_lower_better() {
        (LimitKind::AtMost, baseline_value * (1.0 + tolerance))
    } else {
        (LimitKind::AtLeast, baseline_value * (1.0 - tolerance))
    }
}

/// Decides whether `estimate` meets a limit. The outcome is `Unproven` (inconclusive) if the limit
/// lies within the confidence interval of the repeats.
fn compare(estimate: Estimate, kind: LimitKind, limit: f64) -> Outcome {
    let headroom = match kind {
        LimitKind::AtLeast => estimate.mean - limit,
        LimitKind::AtMost => limit - estimate.mean,
    };
    if estimate.margin().is_some_and(|margin| headroom.abs() < margin) {
        Outcome::Unproven
    } else if headroom >= 0.0 {
        Outcome::Passed
    } else {
        Outcome::GateFailed
    }
}

fn check_fixed_limit(
    metric: Metric,
    estimate: Estimate,
    kind: LimitKind,
    limit: f64,
) -> LimitCheck {
    let outcome = compare(estimate, kind, limit);
    let value = format_beside_limit(estimate.mean, limit, decimals_for(estimate.mean));
    let figure = with_unit(&value, metric);

    let reason = match (outcome, kind) {
        (Outcome::Passed, LimitKind::AtLeast) => format!("it is at least {limit}"),
        (Outcome::Passed, LimitKind::AtMost) => format!("it is at most {limit}"),
        (Outcome::GateFailed, LimitKind::AtLeast) => {
            format!("{figure} is below the gate's minimum of {limit}")
        }
        (Outcome::GateFailed, LimitKind::AtMost) => {
            format!("{figure} is above the gate's maximum of {limit}")
        }
        _ => format!("the gate's limit is {limit}, but {}", too_close_to_decide(metric, estimate)),
    };
    LimitCheck { outcome, reason }
}

/// Checks that `estimate` is no more than the share `tolerance` worse than `baseline_value`.
fn check_against_baseline(
    metric: Metric,
    estimate: Estimate,
    baseline_name: &str,
    baseline_value: f64,
    tolerance: f64,
) -> LimitCheck {
    let (kind, limit) = baseline_limit(metric, baseline_value, tolerance);
    let outcome = compare(estimate, kind, limit);

    let figure = with_unit(&format_figure(estimate.mean), metric);
    let baseline = format!(
        "the baseline `{baseline_name}` ({})",
        with_unit(&format_figure(baseline_value), metric)
    );
    let allowed_percent = rounded(tolerance * 100.0, 2);
    let difference = describe_difference(estimate.mean, baseline_value, allowed_percent);
    let is_worse = if metric.is_lower_better() {
        estimate.mean > baseline_value
    } else {
        estimate.mean < baseline_value
    };

    let mut reason = format!("{figure} is {difference} {baseline}");
    if is_worse || outcome != Outcome::Passed {
        reason += &format!(", and the gate allows {allowed_percent}%");
    }
    if outcome == Outcome::Unproven {
        reason += &format!(", but {}", too_close_to_decide(metric, estimate));
    }
    LimitCheck { outcome, reason }
}

/// Says how `value` differs from `baseline_value`, in words such as "33% below".
fn describe_difference(value: f64, baseline_value: f64, allowed_percent: f64) -> String {
    if value == baseline_value {
        return "the same as".to_owned();
    }
    let side = if value < baseline_value { "below" } else { "above" };
    if baseline_value == 0.0 {
        return side.to_owned();
    }
    let percent = ((value - baseline_value) / baseline_value).abs() * 100.0;
    let decimals = if percent < 10.0 { 1 } else { 0 };
    format!("{}% {side}", format_beside_limit(percent, allowed_percent, decimals))
}

/// Words the end of the reason for a figure whose confidence interval includes the limit.
fn too_close_to_decide(metric: Metric, estimate: Estimate) -> String {
    let margin = estimate.margin().unwrap_or(0.0);
    let interval = format!("{} ± {}", format_figure(estimate.mean), format_figure(margin));
    format!("the repeats vary too much to decide ({})", with_unit(&interval, metric))
}

fn with_unit(number: &str, metric: Metric) -> String {
    let unit = match metric.kind {
        MetricKind::MbPerS | MetricKind::BusyMbPerS => "MB/s",
        MetricKind::Iops | MetricKind::BusyIops => "IOPS",
        MetricKind::Watts => "W",
        MetricKind::JoulesPerGb => "J/GB",
        MetricKind::BusySeconds => "s",
        MetricKind::Score => return format!("a score of {number}"),
        MetricKind::WriteAmplification => return format!("a write amplification of {number}"),
        // Every other metric is a latency.
        _ => "µs",
    };
    format!("{number} {unit}")
}

/// Formats `value` to about four significant figures.
fn format_figure(value: f64) -> String {
    rounded(value, decimals_for(value)).to_string()
}

/// The number of decimals that give `value` four significant figures.
fn decimals_for(value: f64) -> usize {
    (3.0 - value.abs().log10().floor()).clamp(0.0, MAX_DECIMALS as f64) as usize
}

/// Formats `value` with at least `min_decimals`, and with more if fewer would round it to `limit`
/// or past it. A failed gate must not read "100 is below the minimum of 100".
fn format_beside_limit(value: f64, limit: f64, min_decimals: usize) -> String {
    let side_of_limit = value.partial_cmp(&limit);
    let mut decimals = min_decimals;
    while decimals < MAX_DECIMALS && rounded(value, decimals).partial_cmp(&limit) != side_of_limit {
        decimals += 1;
    }
    rounded(value, decimals).to_string()
}

fn rounded(value: f64, decimals: usize) -> f64 {
    let scale = 10f64.powi(decimals as i32);
    (value * scale).round() / scale
}

#[cfg(test)]
mod tests {
    use super::*;

    fn estimate(repeats: &[f64]) -> Estimate {
        Estimate::from_values(repeats).unwrap()
    }

    fn reason_against_baseline(metric: Metric, repeats: &[f64], baseline_value: f64) -> String {
        check_against_baseline(metric, estimate(repeats), "golden", baseline_value, 0.05).reason
    }

    fn reason_against_minimum(repeats: &[f64], limit: f64) -> String {
        check_fixed_limit(Metric::MB_PER_S, estimate(repeats), LimitKind::AtLeast, limit).reason
    }

    #[test]
    fn a_figure_that_is_worse_than_its_baseline_is_given_with_the_difference() {
        assert_eq!(
            reason_against_baseline(Metric::MB_PER_S, &[218.912], 328.355),
            "218.9 MB/s is 33% below the baseline `golden` (328.4 MB/s), and the gate allows 5%"
        );
        assert_eq!(
            reason_against_baseline(MetricKind::P99Latency.into(), &[210.08], 200.0),
            "210.1 µs is 5.04% above the baseline `golden` (200 µs), and the gate allows 5%"
        );
    }

    #[test]
    fn the_tolerance_is_not_mentioned_for_a_figure_that_beats_its_baseline() {
        assert_eq!(
            reason_against_baseline(Metric::IOPS, &[12_000.0], 10_000.0),
            "12000 IOPS is 20% above the baseline `golden` (10000 IOPS)"
        );
    }

    #[test]
    fn a_figure_that_just_misses_its_limit_is_not_rounded_to_the_limit() {
        assert_eq!(
            reason_against_minimum(&[99.9991], 100.0),
            "99.999 MB/s is below the gate's minimum of 100"
        );
    }

    #[test]
    fn an_undecided_gate_gives_the_confidence_interval() {
        assert_eq!(
            reason_against_minimum(&[90.0, 130.0], 100.0),
            "the gate's limit is 100, but the repeats vary too much to decide (110 ± 254.1 MB/s)"
        );
    }

    #[test]
    fn a_small_limit_is_not_rounded_away() {
        assert_eq!(
            reason_against_minimum(&[0.0002], 0.0004),
            "0.0002 MB/s is below the gate's minimum of 0.0004"
        );
    }
}
