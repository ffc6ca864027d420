//! The *finding* of a comparison: a sentence that sums up how one side (one drive in one run)
//! differs from the first side, A.

use ssdrig_model::metric::{Metric, MetricKind};

use super::{Comparison, Difference, side_name};
use crate::{display, step_summary};

/// A side's difference from side A in one step.
struct StepDifference {
    step_title: String,
    difference: Difference,
}

/// The words that a finding uses for a metric.
struct MetricWords {
    /// The metric's name, or `None` for a throughput. A finding about throughput needs no noun, as
    /// in "B is 31% slower".
    noun: Option<String>,
    lower: &'static str,
    higher: &'static str,
}

/// Returns a sentence such as "B is 31% slower at `fill`, and the same elsewhere." Returns `None`
/// if no step of the side at `side_index` can be compared with side A.
pub(super) fn summarise(comparison: &Comparison, side_index: usize) -> Option<String> {
    let mut differences = Vec::new();
    let mut has_kept_a_rate = false;
    for &step in &comparison.steps {
        if let Some(difference) = comparison.difference(side_index, step) {
            has_kept_a_rate |= difference.is_negligible() && step_summary::has_fixed_rate(step.0);
            differences.push(StepDifference { step_title: step.0.title(), difference });
        }
    }
    if differences.is_empty() {
        return None;
    }

    let uncompared_steps = comparison.steps.len() - differences.len();
    let mut finding =
        sentence(&side_name(comparison.sides, side_index), comparison.metric, differences);
    match uncompared_steps {
        0 => {}
        1 => finding += " This leaves out 1 step that could not be compared.",
        count => finding += &format!(" This leaves out {count} steps that could not be compared."),
    }
    if has_kept_a_rate && matches!(comparison.metric.kind, MetricKind::MbPerS | MetricKind::Iops) {
        finding += " Where the plan fixes the rate, the latency may still differ.";
    }
    Some(finding)
}

fn sentence(side_name: &str, metric: Metric, differences: Vec<StepDifference>) -> String {
    let words = MetricWords::new(metric);
    let subject = match &words.noun {
        Some(noun) => format!("{side_name}'s {noun}"),
        None => side_name.to_owned(),
    };

    let mut lower = Vec::new();
    let mut higher = Vec::new();
    let mut unchanged = Vec::new();
    for step in differences {
        if step.difference.is_negligible() || step.difference.is_detectable == Some(false) {
            unchanged.push(step);
        } else if step.difference.percent < 0.0 {
            lower.push(step);
        } else {
            higher.push(step);
        }
    }

    let mut clauses = Vec::new();
    if !lower.is_empty() {
        clauses.push(describe_changes(lower, words.lower));
    }
    if !higher.is_empty() {
        clauses.push(describe_changes(higher, words.higher));
    }
    if !unchanged.is_empty() {
        // Noisy repeats can make a large difference undetectable. So the figures are called "the
        // same" only if they are known to be close, and otherwise "not detectably different".
        let are_all_same = unchanged.iter().all(|step| step.difference.is_same());
        let is_every_step = clauses.is_empty();
        let clause = match (are_all_same, is_every_step) {
            (true, true) => "the same at every step",
            (true, false) => "the same elsewhere",
            (false, true) => "not detectably different at any step",
            (false, false) => "not detectably different elsewhere",
        };
        clauses.push(clause.to_owned());
    }

    let last_clause = clauses.pop().unwrap_or_default();
    if clauses.is_empty() {
        format!("{subject} is {last_clause}.")
    } else {
        format!("{subject} is {}, and {last_clause}.", clauses.join(", "))
    }
}

/// Describes one or more `steps` that all changed in the same `direction`, such as "slower".
fn describe_changes(mut steps: Vec<StepDifference>, direction: &str) -> String {
    steps.sort_by(|a, b| a.size_percent().total_cmp(&b.size_percent()));
    let smallest = &steps[0];
    let largest = &steps[steps.len() - 1];

    if steps.len() == 1 {
        format!("{} {direction} at `{}`", largest.format_size(), largest.step_title)
    } else if smallest.format_size() == largest.format_size() {
        format!("{} {direction} at {} steps", largest.format_size(), steps.len())
    } else {
        format!(
            "{direction} at {} steps (from {} at `{}` to {} at `{}`)",
            steps.len(),
            smallest.format_size(),
            smallest.step_title,
            largest.format_size(),
            largest.step_title
        )
    }
}

impl StepDifference {
    fn size_percent(&self) -> f64 {
        self.difference.percent.abs()
    }

    /// Formats the size of the difference. A difference under 10% keeps a decimal, and so does a
    /// difference that would otherwise be rounded up to "100% slower".
    fn format_size(&self) -> String {
        let percent = self.size_percent();
        let decimals = if percent < 10.0 || (99.0..100.0).contains(&percent) { 1 } else { 0 };
        format!("{percent:.decimals$}%")
    }
}

impl MetricWords {
    fn new(metric: Metric) -> Self {
        let noun = match metric.kind {
            MetricKind::MbPerS | MetricKind::Iops if metric.direction.is_none() => {
                return Self { noun: None, lower: "slower", higher: "faster" };
            }
            MetricKind::MbPerS | MetricKind::Iops => metric.with_direction_before("throughput"),
            MetricKind::BusyMbPerS | MetricKind::BusyIops => "throughput while busy".to_owned(),
            MetricKind::BusySeconds => "busy time".to_owned(),
            MetricKind::Watts => "power".to_owned(),
            MetricKind::JoulesPerGb => "energy per GB".to_owned(),
            MetricKind::Score | MetricKind::WriteAmplification => display::unit(metric),
            // Every other metric is a latency.
            _ => display::latency_name(metric),
        };
        Self { noun: Some(noun), lower: "lower", higher: "higher" }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn step(title: &str, percent: f64, is_detectable: Option<bool>) -> StepDifference {
        let difference = Difference { percent, interval_percent: None, is_detectable };
        StepDifference { step_title: title.to_owned(), difference }
    }

    #[test]
    fn one_slower_step_is_named() {
        let steps = vec![step("fill", -31.4, None), step("rr", 0.0, None)];
        assert_eq!(
            sentence("B", Metric::MB_PER_S, steps),
            "B is 31% slower at `fill`, and the same elsewhere."
        );
    }

    #[test]
    fn several_changes_are_given_as_a_range() {
        let steps = vec![step("a", 40.0, None), step("b", 2.5, None), step("c", -12.0, None)];
        assert_eq!(
            sentence("B", Metric::MEAN_LATENCY, steps),
            "B's mean latency is 12% lower at `c`, and higher at 2 steps (from 2.5% at `b` to 40% \
             at `a`)."
        );
    }

    #[test]
    fn close_means_are_the_same_only_if_their_repeats_agree() {
        let finding = |interval_percent| {
            let mut close = step("w", 0.1, Some(false));
            close.difference.interval_percent = Some(interval_percent);
            sentence("B", Metric::IOPS, vec![close])
        };
        assert_eq!(finding([-0.2, 0.4]), "B is the same at every step.");
        assert_eq!(finding([-45.0, 80.0]), "B is not detectably different at any step.");
    }

    #[test]
    fn a_difference_that_may_be_chance_is_not_called_the_same() {
        assert_eq!(
            sentence("B", Metric::IOPS, vec![step("w", 20.0, Some(false))]),
            "B is not detectably different at any step."
        );
    }
}
