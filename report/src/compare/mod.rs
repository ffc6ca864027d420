//! A comparison of drives, from one run or from several.
//!
//! Each drive of each run is a *side*. The sides are lettered A, B and so on, and every side is
//! compared with A. Steps are matched by their name, their stream (one of a step's concurrent
//! workloads) and their matrix point (one combination of the settings that a step sweeps).
//! Imported jobs are also matched by their workloads.

mod conditions;
mod document;
mod export;
mod finding;
mod imported;
mod regressions;

use std::fmt;
use std::io::{self, Write};

use indexmap::{IndexMap, IndexSet};
use ssdrig_model::doubt::Doubts;
use ssdrig_model::drive::Drive;
use ssdrig_model::estimate::Estimate;
use ssdrig_model::metric::Metric;
use ssdrig_model::plan::StepKind;
use ssdrig_model::results::{Results, Row, Series};
use ssdrig_model::run::Run;
use ssdrig_model::text::{Complaint, counted};

pub use self::imported::match_by_workload;
pub use self::regressions::Regressions;
use crate::chart::{Chart, ChartedFigure, caption_all, chart_figures, left_out_sentence};
use crate::display;
use crate::document::Document;
use crate::format::{self, CsvWriter, Reportable, TestSuite};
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
}

/// One metric of several sides, step by step.
#[derive(Debug)]
struct Comparison<'a> {
    sides: &'a [ComparisonSide<'a>],
    metric: Metric,
    /// The steps that have the metric on at least one side.
    steps: Vec<StepKey<'a>>,
    /// Sentences about what makes the comparison unfair or uncertain.
    warnings: Vec<String>,
}

/// One drive in one run.
#[derive(Debug)]
pub struct ComparisonSide<'a> {
    run: &'a Run,
    pub drive: &'a Drive,
    /// The drive's results for every step, in the order of the plan. A [`Series`] holds one step's
    /// rows from all its rounds and repeats.
    results_by_step: IndexMap<StepKey<'a>, Series<'a>>,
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

impl<'a> ComparisonSide<'a> {
    /// Returns a side for each bay (each drive or striped volume) of a run. A bay that is still
    /// waiting to be given a drive is left out.
    pub fn all_in(results: &'a Results) -> Vec<Self> {
        let mut sides_by_bay = IndexMap::new();
        for series in results.series() {
            let row = series.last();
            let Some(drive) = row.drive else { continue };
            let side = sides_by_bay.entry(row.id.bay).or_insert_with(|| Self {
                run: results.run,
                drive,
                results_by_step: IndexMap::new(),
            });
            side.results_by_step.insert(StepKey(row.step), series);
        }
        sides_by_bay.into_values().collect()
    }

    fn estimate(&self, step: StepKey<'a>, metric: Metric) -> Option<Estimate> {
        self.results_by_step.get(&step)?.estimate(metric)
    }

    /// Whether this side measured `metric` in `step`, even if the figure cannot be trusted, or
    /// is a percentile for which there were too few I/Os.
    fn has_measured(&self, step: StepKey<'a>, metric: Metric) -> bool {
        let measurement =
            self.results_by_step.get(&step).and_then(|series| series.last().measurement);
        let Some(measurement) = measurement else { return false };
        if metric.percentile().is_some() {
            return metric.tally_from(measurement).timed_ios() > 0;
        }
        metric.value_from(measurement).is_some()
    }

    /// Whether this side and `other` are both real or both simulated.
    fn is_comparable_with(&self, other: &Self) -> bool {
        self.drive.is_simulated() == other.drive.is_simulated()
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
    /// Compares two or more `sides` by one or more `metrics`. If there are any `step_names`, only
    /// those steps are compared. Fails if no side has a step of such a name.
    pub fn new(
        sides: &'a [ComparisonSide<'a>],
        metrics: &[Metric],
        step_names: &[String],
    ) -> Result<Self, Complaint> {
        assert!(sides.len() >= 2 && !metrics.is_empty(), "there is something to compare");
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
        Ok(Self { comparisons, steps })
    }

    pub fn regressions(&self) -> Regressions {
        Regressions::find(&self.comparisons, &self.steps)
    }

    fn sides(&self) -> &'a [ComparisonSide<'a>] {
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
    fn new(sides: &'a [ComparisonSide<'a>], metric: Metric, steps: &IndexSet<StepKey<'a>>) -> Self {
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

    /// Returns a side's letter and its drive's model name, such as "B: vertex2-60". An imported drive
    /// has no model, so its own name is used.
    fn letter_and_model(&self, side_index: usize) -> String {
        let drive = self.sides[side_index].drive;
        let model = if drive.is_imported() { &drive.name } else { &drive.model };
        format!("{}: {model}", side_letter(side_index))
    }

    fn charts(&self) -> Vec<Chart> {
        let charted_steps: Vec<&StepKey> =
            self.steps.iter().filter(|step| !step.0.is(StepKind::Purge)).collect();
        let mut figures = Vec::new();
        for &step in &charted_steps {
            for (side_index, side) in self.sides.iter().enumerate() {
                if let Some(series) = side.results_by_step.get(step) {
                    let name = self.letter_and_model(side_index);
                    for mut figure in ChartedFigure::from_series(&name, series, self.metric) {
                        // An imported job is drawn with the step that it matches.
                        figure.step = step.0;
                        figures.push(figure);
                    }
                }
            }
        }

        let mut charts = chart_figures("Comparison", self.metric, &figures);
        let explanation = "A purge does not test the drive, so it is only in the table.";
        let purges_left_out =
            left_out_sentence(charted_steps.len(), self.steps.len(), "steps", explanation);
        caption_all(&mut charts, purges_left_out);
        charts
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
        let mut charts: Vec<Chart> = self.comparisons.iter().flat_map(Comparison::charts).collect();
        let warnings = self.warnings();
        if !warnings.is_empty() {
            let warnings = counted(warnings.len(), "warning");
            let sentence = format!("The report has {warnings} about this comparison.");
            caption_all(&mut charts, Some(sentence));
        }
        charts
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
