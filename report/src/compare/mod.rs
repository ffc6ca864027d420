//! A comparison of drives, from one run or from several.
//!
//! Each drive of each run is a *side*. The sides are lettered A, B and so on, and every side is
//! compared with A. A page calls them by their names instead.
//!
//! Steps are matched by their name, their stream (one of a step's concurrent
//! workloads) and their matrix point (one combination of the settings that a step sweeps).
//! Imported jobs are also matched by their workloads.

mod conditions;
mod document;
mod export;
mod finding;
mod imported;
mod regressions;
mod selection;

use std::fmt;
use std::io::{self, Write};

use indexmap::IndexSet;
use ssdrig_model::doubt::Doubts;
use ssdrig_model::estimate::Estimate;
use ssdrig_model::metric::Metric;
use ssdrig_model::results::Row;
use ssdrig_model::text::Complaint;

pub use self::regressions::Regressions;
pub use self::selection::with_comparison;
use crate::chart::{self, Chart};
use crate::display;
use crate::document::{Document, KeyFigure};
use crate::format::{self, CsvWriter, Reportable, TestSuite};
use crate::lineup::{Lineup, Scope, Side};
use crate::step::StepKey;

/// The smallest difference that counts as a change, however well the repeats agree. Latency
/// percentiles are no more accurate than this, and the other metrics use the same threshold.
const RESOLUTION_PERCENT: f64 = 0.5;

/// A confidence interval that is narrower than this many percentage points is not printed.
const MIN_PRINTED_INTERVAL_PERCENT: f64 = 0.1;

/// The report that compares some sides by one or more metrics.
#[derive(Debug)]
pub struct ComparisonReport<'a> {
    /// There is one for each metric.
    comparisons: Vec<Comparison<'a>>,
    /// The steps that were asked for, including those that have none of the metrics.
    steps: IndexSet<StepKey<'a>>,
    scope: &'a Scope,
}

/// One metric of several sides, step by step.
#[derive(Debug)]
struct Comparison<'a> {
    sides: &'a [Side<'a>],
    metric: Metric,
    /// The steps that have the metric on at least one side.
    steps: Vec<StepKey<'a>>,
    /// Sentences about what makes the comparison unfair or uncertain.
    warnings: Vec<String>,
}

/// How a side's figure for one step differs from that of side A.
#[derive(Debug, Clone, Copy)]
struct Difference {
    /// The difference as a percentage of A's figure. It is negative if this side's is lower.
    percent: f64,
    /// The low and the high end of the 95% confidence interval of `percent`, if it has one.
    interval_percent: Option<[f64; 2]>,
    /// Whether the difference is too large to be chance. This is `None` unless both sides were
    /// repeated.
    is_detectable: Option<bool>,
}

/// Returns what a comparison's sentences call the side at `index`: the name that its drive has been
/// given for the report, or else its letter.
fn side_name(sides: &[Side], index: usize) -> String {
    match &sides[index].drive.look {
        Some(look) => look.name.clone(),
        None => side_letter(index),
    }
}

/// Returns the letter of the side at `index`: A to Z, and then AA, AB and so on.
fn side_letter(index: usize) -> String {
    const LETTERS: usize = 26;

    let last_letter = char::from(b'A' + (index % LETTERS) as u8);
    if index < LETTERS {
        last_letter.to_string()
    } else {
        format!("{}{last_letter}", side_letter(index / LETTERS - 1))
    }
}

impl<'a> ComparisonReport<'a> {
    /// Compares two or more `sides`. The tables are in MB/s unless `scope` has other metrics. Fails
    /// if `scope` names a step that no side has.
    fn new(sides: &'a [Side<'a>], scope: &'a Scope) -> Result<Self, Complaint> {
        assert!(sides.len() >= 2, "there is something to compare");
        let step_names = &scope.steps;
        let mut metrics = scope.metrics.clone();
        if metrics.is_empty() {
            metrics.push(Metric { direction: scope.direction, ..Metric::MB_PER_S });
        }
        let mut steps: IndexSet<StepKey> =
            sides.iter().flat_map(|side| side.results_by_step.keys().copied()).collect();
        let has_name = |step: &StepKey, name: &str| step.0.name.eq_ignore_ascii_case(name);
        for name in step_names {
            if !steps.iter().any(|step| has_name(step, name)) {
                let known: IndexSet<&str> = steps.iter().map(|step| step.0.name.as_str()).collect();
                return Err(Complaint::unknown("step", name, known));
            }
        }
        if !step_names.is_empty() {
            steps.retain(|step| step_names.iter().any(|name| has_name(step, name)));
        }
        let comparisons =
            metrics.iter().map(|metric| Comparison::new(sides, *metric, &steps)).collect();
        Ok(Self { comparisons, steps, scope })
    }

    pub fn regressions(&self) -> Regressions {
        Regressions::find(&self.comparisons, &self.steps)
    }

    fn sides(&self) -> &'a [Side<'a>] {
        self.comparisons[0].sides
    }

    /// Returns the warnings of all the metrics, each only once.
    fn warnings(&self) -> Vec<&String> {
        let warnings: IndexSet<_> =
            self.comparisons.iter().flat_map(|comparison| &comparison.warnings).collect();
        warnings.into_iter().collect()
    }
}

impl<'a> Comparison<'a> {
    fn new(sides: &'a [Side<'a>], metric: Metric, steps: &IndexSet<StepKey<'a>>) -> Self {
        let steps: Vec<StepKey> = steps
            .iter()
            .copied()
            .filter(|step| sides.iter().any(|side| side.has_measured(*step, metric)))
            .collect();

        let mut warnings = conditions::warnings(sides, &steps);
        if display::is_tail_latency(metric) && sides.iter().any(|side| side.drive.is_simulated()) {
            warnings.push(display::SIMULATED_TAIL_WARNING.to_owned());
        }
        warnings.extend(imported::latency_warnings(sides, metric));
        Self { sides, metric, steps, warnings }
    }

    /// Returns how the side at `side_index` differs from side A in `step`. Returns `None` if that
    /// side is A itself, if either side has no figure, if A's figure is not above zero, or if only
    /// one of the two is simulated.
    fn difference(&self, side_index: usize, step: StepKey<'a>) -> Option<Difference> {
        let first = &self.sides[0];
        let side = &self.sides[side_index];
        if side_index == 0 || !side.is_comparable_with(first) {
            return None;
        }
        let baseline = first.estimate(step, self.metric).filter(|baseline| baseline.mean > 0.0)?;
        Some(Difference::new(side.estimate(step, self.metric)?, baseline))
    }

    /// Returns the doubts about how the side at `side_index` differs from A in these `steps`. A
    /// doubt is a note (a warning on a figure) together with its step. A difference depends on both
    /// sides, so it gets the doubts of both.
    fn difference_doubts(&self, side_index: usize, steps: &[StepKey<'a>]) -> Doubts {
        let mut rows: Vec<&Row> = Vec::new();
        for step in steps {
            for side in [&self.sides[0], &self.sides[side_index]] {
                if let Some(series) = side.results_by_step.get(step) {
                    rows.extend(&series.0);
                }
            }
        }
        Doubts::from_rows(rows)
    }
}

impl Reportable for ComparisonReport<'_> {
    fn title(&self) -> String {
        let runs: IndexSet<String> =
            self.sides().iter().map(|side| side.run.header.id.to_string()).collect();
        let subject = if runs.len() == 1 { "the drives of run" } else { "runs" };
        format!("Comparison of {subject} {}", Vec::from_iter(runs).join(", "))
    }

    fn document(&self) -> Document {
        document::build(self)
    }

    fn charts(&self) -> Vec<Chart> {
        let sides = self.sides();
        let mut charts = Lineup::new(sides, self.scope).charts();
        let doubts = conditions::chart_doubts(sides, &self.comparisons[0].steps);
        for chart in &mut charts {
            chart.warnings.extend(doubts.iter().cloned());
        }
        chart::sign_all(&mut charts, &Vec::from_iter(sides.iter().map(|side| side.run)));
        charts
    }

    fn key_figures(&self) -> Vec<KeyFigure> {
        Lineup::new(self.sides(), self.scope).key_figures()
    }

    fn write_json(&self, out: &mut dyn Write) -> io::Result<()> {
        format::write_json(&export::to_json(self), out)
    }

    fn write_csv(&self, csv: &mut CsvWriter) -> io::Result<()> {
        export::write_csv(self, csv)
    }

    fn junit_suites(&self) -> Vec<TestSuite> {
        (1..self.sides().len()).map(|side_index| export::junit_suite(self, side_index)).collect()
    }
}

impl Difference {
    fn new(estimate: Estimate, baseline: Estimate) -> Self {
        let to_percent = |ratio: f64| (ratio - 1.0) * 100.0;
        let percent = to_percent(estimate.mean / baseline.mean);
        let interval_percent = estimate
            .ratio_interval(baseline)
            .map(|[low, high]| [to_percent(low), to_percent(high)]);

        let difference = estimate.minus(baseline);
        let is_detectable = if difference.margin().is_some() {
            Some(!difference.may_be_zero() && percent.abs() >= RESOLUTION_PERCENT)
        } else {
            None
        };
        Self { percent, interval_percent, is_detectable }
    }

    fn is_worse(self, metric: Metric) -> bool {
        if metric.is_lower_better() { self.percent > 0.0 } else { self.percent < 0.0 }
    }

    /// Whether the figures are too close to tell apart, even without repeats.
    fn is_negligible(self) -> bool {
        self.percent.abs() < RESOLUTION_PERCENT
    }

    /// Whether the figures can be called the same. With repeats, close means are not enough: the
    /// whole confidence interval must be close too.
    fn is_same(self) -> bool {
        let has_repeats = self.is_detectable.is_some();
        if !has_repeats {
            return self.is_negligible();
        }
        self.interval_percent
            .is_some_and(|[low, high]| low > -RESOLUTION_PERCENT && high < RESOLUTION_PERCENT)
    }

    /// Returns the confidence interval that is printed after the percentage, or `None` if no
    /// interval is printed.
    fn printed_interval(self) -> Option<[f64; 2]> {
        if self.is_detectable == Some(false) {
            return None;
        }
        self.interval_percent.filter(|[low, high]| high - low >= MIN_PRINTED_INTERVAL_PERCENT)
    }
}

impl fmt::Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_detectable == Some(false) {
            return f.write_str("no detectable change");
        }
        write!(f, "{:+.1}%", self.percent)?;
        if let Some([low, high]) = self.printed_interval() {
            write!(f, " ({low:+.1} to {high:+.1})")?;
        }
        Ok(())
    }
}
