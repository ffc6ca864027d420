//! Sets imported jobs beside other sides' steps. A job's name is not a step's, so they are matched
//! by their [workloads](ssdrig_model::plan::Workload).
//!
//! A *side* is one drive in one run.

use std::collections::HashMap;

use indexmap::{IndexMap, IndexSet};
use ssdrig_model::metric::Metric;
use ssdrig_model::results::Series;

use super::side_name;
use crate::lineup::Side;
use crate::run::imported::latency_remark;
use crate::step::{PointKey, StepKey};

/// The introduction names at most this many of a side's matches.
const MAX_LISTED_MATCHES: usize = 8;

const MATCHING_RULE: &str = "A job matches a step of the same kind, block size, queue depth, \
    workers and mix, if no other job does. Each must run alone and unthrottled, with one block \
    size and uniform addresses, and `numjobs` needs `group_reporting`.";

/// Files each imported job under every step of ours that has the same workload. If all the sides
/// are imported, the jobs of the first side take the place of our steps.
pub(super) fn match_by_workload(sides: &mut [Side]) {
    let ours: Vec<_> = sides.iter().filter(|side| !side.drive.is_imported()).collect();
    let leading_sides = if ours.is_empty() { sides.iter().take(1).collect() } else { ours };
    let steps: IndexSet<StepKey> =
        leading_sides.iter().flat_map(|side| side.results_by_step.keys().copied()).collect();

    for side in sides.iter_mut().filter(|side| side.drive.is_imported()) {
        let mut jobs_by_workload = HashMap::<_, Vec<StepKey>>::new();
        for &job in side.results_by_step.keys() {
            if let Some(workload) = workload_key(job) {
                jobs_by_workload.entry(workload).or_default().push(job);
            }
        }

        let mut results_by_step = IndexMap::new();
        let mut matched_jobs = IndexSet::new();
        for &step in &steps {
            let jobs = workload_key(step).and_then(|workload| jobs_by_workload.get(&workload));
            let job = if side.results_by_step.contains_key(&step) {
                Some(step)
            } else {
                jobs.and_then(|jobs| only_match(step, jobs))
            };
            if let Some(job) = job {
                results_by_step.insert(step, side.results_by_step[&job].clone());
                matched_jobs.insert(job);
            }
        }
        let others = side.results_by_step.drain(..).filter(|(job, _)| !matched_jobs.contains(job));
        results_by_step.extend(others);
        side.results_by_step = results_by_step;
    }
}

/// Returns a step's workload, if it has one, as a key of a map.
fn workload_key(step: StepKey) -> Option<(&'static str, PointKey)> {
    let workload = step.0.workload?;
    Some((workload.kind.name(), PointKey::new(&workload.point())))
}

/// Chooses among the `jobs` that have the workload of `step`. If there are several, only a name can
/// say which is meant.
fn only_match<'a>(step: StepKey, jobs: &[StepKey<'a>]) -> Option<StepKey<'a>> {
    if let [job] = jobs {
        return Some(*job);
    }
    let mut namesakes = jobs.iter().filter(|job| job.0.name.eq_ignore_ascii_case(&step.0.name));
    let first = *namesakes.next()?;
    if namesakes.next().is_none() { Some(first) } else { None }
}

/// Returns a sentence for each side whose jobs are shown under other names than their own.
pub(super) fn match_sentences(sides: &[Side]) -> Vec<String> {
    let mut sentences = Vec::new();
    for (side_index, side) in sides.iter().enumerate() {
        let mut matches = IndexSet::new();
        for (step, series) in &side.results_by_step {
            let job = series.last().step;
            if job.name != step.0.name {
                matches.insert(format!("`{}` as `{}`", job.name, step.0.name));
            }
        }
        if matches.is_empty() {
            continue;
        }

        let left_out = matches.len().saturating_sub(MAX_LISTED_MATCHES);
        matches.truncate(MAX_LISTED_MATCHES);
        if left_out > 0 {
            matches.insert(format!("and {left_out} more"));
        }
        let name = side_name(sides, side_index);
        let list = Vec::from_iter(matches).join(", ");
        sentences.push(format!("The jobs of {name} are matched by workload: {list}."));
    }
    sentences
}

/// Returns the warning about two sides of which at least one is imported.
pub(super) fn pair_warning<'a>(
    first: &Side<'a>,
    side: &Side<'a>,
    [first_name, name]: &[String; 2],
) -> String {
    let subject = match (first.drive.is_imported(), side.drive.is_imported()) {
        (true, true) => format!("{first_name} and {name} were"),
        (true, false) => format!("{first_name} was"),
        (false, _) => format!("{name} was"),
    };
    let has_partner = |step: &StepKey<'a>| {
        first.results_by_step.contains_key(step) && side.results_by_step.contains_key(step)
    };
    if !first.results_by_step.keys().any(has_partner) {
        return format!(
            "{subject} imported from fio, and no step of {first_name} matches one of {name}. {MATCHING_RULE}"
        );
    }

    let mut warning = format!(
        "{subject} imported from fio. Nothing shows that {first_name} and {name} had the same span, \
         duration, data or host, or found their drives in the same state."
    );
    let imported = if side.drive.is_imported() { side } else { first };
    if !imported.results_by_step.keys().all(has_partner) {
        warning += &format!(" Some of the jobs match no step. {MATCHING_RULE}");
    }
    warning
}

/// Returns the warnings about comparing the imported ones among `sides` by `metric`.
pub(super) fn latency_warnings(sides: &[Side], metric: Metric) -> Vec<String> {
    if !metric.is_latency() {
        return Vec::new();
    }
    let imported = sides.iter().filter(|side| side.drive.is_imported());
    let all_series: Vec<&Series> =
        imported.flat_map(|side| side.results_by_step.values()).collect();
    let rows = all_series.iter().flat_map(|series| &series.0).copied();

    let mut warnings = Vec::from_iter(latency_remark(rows));
    let mean = Metric { direction: metric.direction, ..Metric::MEAN_LATENCY };
    let lacks_figure =
        |series: &&Series| series.estimate(mean).is_some() && series.estimate(metric).is_none();
    if all_series.iter().any(lacks_figure) {
        let warning = "Some imported jobs lack this percentile. Without JSON+, there are only \
                       those that fio listed, for one --direction and one repeat at a time.";
        warnings.push(warning.to_owned());
    }
    warnings
}
