//! Finds the tests that some sides ran, and the figure that suits each.

use std::collections::{HashMap, HashSet};

use indexmap::IndexSet;
use ssdrig_model::estimate::Estimate;
use ssdrig_model::metric::{Direction, Metric, MetricKind};
use ssdrig_model::plan::{Access, Coordinate, ReportKind, StepKind, StepOutline, Workload};
use ssdrig_model::results::{Row, Series};

use super::roles::{Role, Roles};
use super::{MIN_SWEEP_VALUES, Scope, Side, explanation};
use crate::step::{PointKey, StepKey};
use crate::{display, step_summary};

/// Random I/O is quoted in IOPS if its blocks are smaller than this, and otherwise in MB/s.
const LARGE_BLOCK_BYTES: u32 = 64 << 10;

/// A step at one matrix point, with one figure of it on every side.
pub(super) struct Test<'a> {
    /// The step under which the figure is shown.
    pub step: StepOutline,
    pub measure: Measure,
    /// The title of the plan's report that asks for the figure.
    pub report_title: Option<&'a str>,
    /// Each side's results, or `None` if the side has no such step.
    pub series: Vec<Option<&'a Series<'a>>>,
    /// Each side's figure, or `None` if it has none that can be trusted.
    pub estimates: Vec<Option<Estimate>>,
    /// Whether the step is also shown by another figure, so that titles must name theirs.
    has_other_measures: bool,
    /// Whether this is an imported job that is shown as a point of one of our sweeps.
    is_adopted: bool,
}

/// Which figure of a step is shown.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Measure {
    pub metric: Metric,
    /// Whether the figure is the latency of the step's flushes, and not of its reads and writes.
    pub is_of_flushes: bool,
}

impl Measure {
    fn estimate(self, series: &Series) -> Option<Estimate> {
        if self.is_of_flushes {
            series.flush_estimate(self.metric)
        } else {
            series.estimate(self.metric)
        }
    }

    /// Returns what an axis of this figure is called, such as "MB/s".
    pub fn unit(self) -> String {
        let unit = display::unit(self.metric);
        if self.is_of_flushes { unit.replacen("latency", "latency of flushes", 1) } else { unit }
    }

    /// Returns the [unit](Self::unit) without the "µs" of a latency.
    pub fn name(self) -> String {
        self.unit().trim_end_matches(display::LATENCY_UNIT_SUFFIX).to_owned()
    }

    /// Returns a phrase such as "IOPS: higher is better".
    pub fn unit_and_direction(self) -> String {
        let better = if self.metric.is_lower_better() { "lower" } else { "higher" };
        format!("{}: {better} is better", display::sentence_case(&self.unit()))
    }
}

impl<'a> Test<'a> {
    /// Whether only imported sides have the test.
    fn is_imported(&self) -> bool {
        let mut drives = self.series.iter().flatten().filter_map(|series| series.last().drive);
        drives.all(|drive| drive.is_imported())
    }

    /// Returns what ends the title of the test's chart, if the title must name the figure.
    pub fn title_suffix(&self) -> String {
        if self.has_other_measures { format!(": {}", self.measure.name()) } else { String::new() }
    }

    /// Returns the [`explanation::side_doubts`] of `side`, which is at `index` among the sides.
    pub fn side_doubts(&self, index: usize, side: &Side) -> Vec<(&'static str, String)> {
        let Some(series) = self.series[index] else { return Vec::new() };
        explanation::side_doubts(side, &self.step, series.last().step)
    }

    /// Returns the rows that the figures of these sides come from, one side after another.
    pub fn rows(&self, sides: impl IntoIterator<Item = usize>) -> Vec<&'a Row<'a>> {
        let series = sides.into_iter().filter_map(|side| self.series[side]);
        series.flat_map(|series| &series.0).copied().collect()
    }
}

/// Returns the tests of `sides`, in the order of the first side's plan.
pub(super) fn find<'a>(sides: &'a [Side<'a>], scope: &Scope) -> Vec<Test<'a>> {
    let steps = steps_with_roles(sides, scope);
    // A sweep of block sizes is drawn as one line, so all its points need the same unit.
    let mut sizes_by_name = HashMap::<&str, HashSet<&str>>::new();
    for (key, _) in &steps {
        let sizes = sizes_by_name.entry(&key.0.name).or_default();
        sizes.extend(key.0.point.get("block_size").map(|size| size.text.as_str()));
    }

    let mut tests = Vec::new();
    for (key, role) in steps {
        if role != Role::Test {
            continue;
        }
        let series: Vec<_> = sides.iter().map(|side| side.results_by_step.get(&key)).collect();
        let usual = if step_summary::has_fixed_rate(key.0) {
            // Every drive that keeps up has the same rate, and only its latency sets it apart.
            Metric { direction: scope.direction, ..Metric::MEAN_LATENCY }
        } else if sizes_by_name[&*key.0.name].len() >= MIN_SWEEP_VALUES {
            usual_metric(&StepOutline { workload: None, ..key.0.clone() }, scope.direction)
        } else {
            usual_metric(key.0, scope.direction)
        };
        let first_of_step = tests.len();
        for (metric, report_title) in metrics_of(key.0, usual, sides, &series, scope) {
            for is_of_flushes in [false, true] {
                let measure = Measure { metric, is_of_flushes };
                let estimates: Vec<_> = series.iter().map(|it| measure.estimate((*it)?)).collect();
                if estimates.iter().flatten().any(|estimate| estimate.mean > 0.0) {
                    tests.push(Test {
                        step: key.0.clone(),
                        measure,
                        report_title,
                        series: series.clone(),
                        estimates,
                        has_other_measures: false,
                        is_adopted: false,
                    });
                }
            }
        }
        if let of_step @ [_, _, ..] = &mut tests[first_of_step..] {
            for test in of_step {
                test.has_other_measures = true;
            }
        }
    }
    adopt_imported_depths(&mut tests);
    join_imported_sweeps(&mut tests);
    tests
}

/// Returns the steps of `sides` that are in `scope`, each with its role.
pub(super) fn steps_with_roles<'a>(
    sides: &'a [Side<'a>],
    scope: &Scope,
) -> Vec<(StepKey<'a>, Role)> {
    // An imported job is filed under the step of ours that it matches, and takes that step's role.
    let mut leaders: Vec<&Side> = sides.iter().collect();
    leaders.sort_by_key(|side| side.drive.is_imported());

    let mut seen = HashSet::new();
    let mut steps = Vec::new();
    for side in leaders {
        let roles = Roles::new(&side.run.header.outline);
        for (key, series) in &side.results_by_step {
            if !seen.insert(*key) {
                continue;
            }
            if scope.steps.is_empty() {
                steps.push((*key, roles.of(series.last().id.step)));
            } else if scope.steps.iter().any(|name| name.eq_ignore_ascii_case(&key.0.name)) {
                steps.push((*key, Role::Test));
            }
        }
    }
    steps
}

/// Returns the metrics by which `step` is shown, each with the title of the report that asks for
/// it.
fn metrics_of<'a>(
    step: &StepOutline,
    usual: Metric,
    sides: &'a [Side<'a>],
    series: &[Option<&Series>],
    scope: &Scope,
) -> Vec<(Metric, Option<&'a str>)> {
    if !scope.metrics.is_empty() {
        return scope.metrics.iter().map(|metric| (*metric, None)).collect();
    }
    let mut metrics: Vec<(Metric, Option<&str>)> = Vec::new();
    let mut add = |metric, title| {
        if metrics.iter().all(|(known, _)| *known != metric) {
            metrics.push((metric, title));
        }
    };

    let having: Vec<&Side> =
        sides.iter().zip(series).filter(|(_, it)| it.is_some()).map(|(side, _)| side).collect();
    let planned = having.iter().find(|side| !side.drive.is_imported());
    let reports = planned.iter().flat_map(|side| &side.run.header.outline.reports);
    let mut is_reported = false;
    for report in reports.filter(|report| report.steps.contains(&step.name)) {
        // A report that names no metric has MB/s, whatever its steps are. A grid and a latency
        // curve name only their latency.
        let metric = match report.kind {
            ReportKind::Grid | ReportKind::LatencyCurve => usual,
            _ if report.metric == Metric::MB_PER_S || scope.direction.is_some() => usual,
            _ => report.metric,
        };
        add(metric, Some(crate::report_table::title(report)));
        is_reported = true;
    }
    if !is_reported {
        add(usual, None);
    }
    // fio's jobs come with no reports to say what matters, so their latencies are shown too.
    if planned.is_none() {
        for kind in [MetricKind::MeanLatency, MetricKind::P99Latency] {
            add(Metric { kind, direction: scope.direction }, None);
        }
    }
    metrics
}

/// Returns the figure that people quote for such a step: IOPS for small random I/O, and otherwise
/// MB/s.
pub fn usual_metric(step: &StepOutline, direction: Option<Direction>) -> Metric {
    let is_large = step.workload.is_some_and(|workload| workload.block_bytes >= LARGE_BLOCK_BYTES);
    let kind = match step.kind() {
        Some(StepKind::Hook) => return MetricKind::Score.into(),
        Some(kind) if kind.access() == Some(Access::Random) && !is_large => MetricKind::Iops,
        _ => MetricKind::MbPerS,
    };
    Metric { kind, direction }
}

/// Puts an imported job on our sweep of its workload, if it ran at a depth that the sweep lacks.
fn adopt_imported_depths(tests: &mut [Test]) {
    let (jobs, ours): (Vec<&mut Test>, Vec<&mut Test>) =
        tests.iter_mut().partition(|test| test.is_imported());
    for job in jobs {
        let Some(workload) = job.step.workload else { continue };
        let is_in_sweep = |test: &&&mut Test| {
            let at_this_depth =
                test.step.workload.map(|it| Workload { queue_depth: workload.queue_depth, ..it });
            test.measure == job.measure
                && test.step.point.has("queue_depth")
                && at_this_depth == Some(workload)
        };
        let sweep: Vec<_> = ours.iter().filter(is_in_sweep).collect();
        let lacks_depth = sweep.iter().all(|test| test.step.workload != Some(workload));
        if sweep.len() >= MIN_SWEEP_VALUES && lacks_depth {
            job.step = StepOutline { workload: Some(workload), ..sweep[0].step.clone() };
            for depth in job.step.point.0.iter_mut().filter(|it| it.key == "queue_depth") {
                *depth = Coordinate::count("queue_depth", workload.queue_depth);
            }
            job.is_adopted = true;
        }
    }
}

/// A script often gives every job of a sweep a name of its own, such as `qd32`. So the imported
/// jobs of one kind lose their names if their points alone tell them apart.
fn join_imported_sweeps(tests: &mut [Test]) {
    let is_imported = |test: &Test| test.is_imported() && !test.is_adopted;
    let mut names_by_point = HashMap::<_, IndexSet<String>>::new();
    for test in tests.iter().filter(|test| is_imported(test)) {
        let step = &test.step;
        let key =
            (step.kind_name.clone(), PointKey::new(&step.point), step.position.stream.clone());
        names_by_point.entry(key).or_default().insert(step.name.clone());
    }

    let mut points_by_kind = HashMap::<&str, usize>::new();
    let mut kinds_that_need_names = HashSet::new();
    for ((kind, ..), names) in &names_by_point {
        *points_by_kind.entry(kind).or_default() += 1;
        if names.len() > 1 {
            kinds_that_need_names.insert(kind);
        }
    }
    for test in tests.iter_mut().filter(|test| is_imported(test)) {
        let step = &mut test.step;
        let is_sweep = points_by_kind[&*step.kind_name] >= MIN_SWEEP_VALUES;
        if is_sweep && !kinds_that_need_names.contains(&step.kind_name) {
            step.name.clone_from(&step.kind_name);
            step.point = step.point.without("do");
        }
    }
}
