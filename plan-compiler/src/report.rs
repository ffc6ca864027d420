//! Reads a plan's `[[report]]` tables, which ask for summaries beyond the row for each step.

use ssdrig_model::metric::{Direction, Metric, MetricKind};
use ssdrig_model::plan::{Report, ReportKind, StepKind, Target};
use ssdrig_model::text::Complaint;

use crate::document::{Node, Table};
use crate::problem::Problems;
use crate::tables::Tables;

const KEYS: [&str; 5] = ["kind", "steps", "metric", "direction", "title"];
const MAX_REPORTS: usize = 20;

/// A step that a report may list.
struct NamedStep<'a> {
    name: &'a str,
    /// The kind is unknown if a matrix sweeps the step's `do`, or if the `do` has a mistake. Any
    /// report may list a step of unknown kind.
    kind: Option<StepKind>,
}

pub(crate) fn read_all(
    nodes: Vec<Node>,
    tables: &Tables,
    target: &Target,
    problems: &mut Problems,
) -> Vec<Report> {
    if let Some(first_extra) = nodes.get(MAX_REPORTS) {
        let complaint = Complaint::new(format!("a plan has at most {MAX_REPORTS} reports"))
            .help("one report can list many steps");
        problems.add(first_extra.origin, complaint);
    }

    // Streams are reported under the name of their step.
    let steps: Vec<_> = (tables.steps.iter())
        .filter(|step| !step.is_stream())
        .map(|step| NamedStep { name: &step.name, kind: tables.kind(step) })
        .collect();
    let nodes = nodes.into_iter().take(MAX_REPORTS);
    nodes.filter_map(|node| read(node, &steps, target, problems)).collect()
}

fn read(
    node: Node,
    steps: &[NamedStep],
    target: &Target,
    problems: &mut Problems,
) -> Option<Report> {
    let origin = node.origin;
    let mut table = node.into_table("[[report]], with its keys below", problems);
    if !table.has("kind") {
        let complaint = Complaint::new("this report has no kind").help("add kind = \"table\"");
        problems.add(origin, complaint);
    }
    let kind = table.read("kind", problems, |node| node.choice("report", &ReportKind::NAMES));
    let title = table.read("title", problems, Node::line);
    let default_metric = match kind {
        Some(ReportKind::Grid | ReportKind::LatencyCurve) => MetricKind::MeanLatency,
        Some(ReportKind::Endurance) => MetricKind::WriteAmplification,
        _ => MetricKind::MbPerS,
    };
    let metric = take_metric(&mut table, default_metric, problems);
    let step_list = table.take("steps");
    table.reject_remaining_keys(&KEYS, problems);

    if let Some(kind) = kind {
        problems.check(origin, check_kind(kind, metric, target));
    }
    let listed = step_list.as_ref().map(Node::items).unwrap_or_default();
    if kind == Some(ReportKind::Recovery) && listed.len() < 2 {
        let complaint = Complaint::new("a recovery report compares two or more steps")
            .help("write steps = [\"clean\", \"after-torture\", \"after-trim\"]");
        problems.add(step_list.as_ref().map_or(origin, |node| node.origin), complaint);
    }

    let mut names = Vec::new();
    if listed.is_empty() {
        names = default_steps(steps, kind, metric);
    }
    for item in listed {
        if let Some(name) = problems.check(item.origin, find_step(item, steps, kind, metric)) {
            names.push(name);
        }
    }
    Some(Report { kind: kind?, title, steps: names, metric })
}

/// Takes the keys `metric` and `direction` out of the `table` of a report, a gate or a `track`.
pub(crate) fn take_metric(
    table: &mut Table,
    default: MetricKind,
    problems: &mut Problems,
) -> Metric {
    let kind = table.read("metric", problems, |node| node.choice("metric", &MetricKind::NAMES));
    let kind = kind.unwrap_or(default);
    let directed = table.read("direction", problems, |node| {
        Metric::new(kind, Some(node.choice("direction", &Direction::NAMES)?))
    });
    directed.unwrap_or(kind.into())
}

/// Checks that a report of this `kind` can be made with this `metric` and `target`.
fn check_kind(kind: ReportKind, metric: Metric, target: &Target) -> Result<(), Complaint> {
    let mistake = |cause: &str, help: &str| Err(Complaint::new(cause).help(help));
    match kind {
        ReportKind::Scaling if !target.together => mistake(
            "a scaling report needs drives that run together",
            "add together = true to [target]",
        ),
        ReportKind::Scaling if metric.kind != MetricKind::MbPerS => {
            mistake("a scaling report is in MB/s", "remove its metric")
        }
        ReportKind::Cliff if !matches!(metric.kind, MetricKind::MbPerS | MetricKind::Iops) => {
            mistake("a cliff report is about a rate", "use \"mb_per_s\" or \"iops\"")
        }
        ReportKind::Recovery
            if metric.needs_power()
                || matches!(metric.kind, MetricKind::Score | MetricKind::WriteAmplification) =>
        {
            mistake(
                "a recovery report is about speed",
                "use a rate or a latency, or kind = \"table\"",
            )
        }
        ReportKind::Grid | ReportKind::LatencyCurve if !metric.is_latency() => mistake(
            &format!("the metric of a {} report says which latency it shows", kind.name()),
            "use a latency such as \"p99_latency_us\", or kind = \"table\"",
        ),
        ReportKind::Batch | ReportKind::Endurance if target.stripe_bytes.is_some() => mistake(
            &format!(
                "the {} report is about single drives, and this plan stripes them",
                kind.name()
            ),
            "remove `stripe` from [target]",
        ),
        ReportKind::Batch if metric.kind == MetricKind::Score => mistake(
            "a batch report cannot tell whether a higher score is better",
            "remove its metric, or put a [[gate]] on the score",
        ),
        ReportKind::Endurance if metric.kind != MetricKind::WriteAmplification => {
            mistake("an endurance report always shows the same figures", "remove its metric")
        }
        ReportKind::SteadyState if metric.direction.is_some() => mistake(
            "a steady-state report shows the figures that its steps track",
            "put the `direction` in `track`",
        ),
        ReportKind::Grid | ReportKind::Scaling | ReportKind::Cliff
            if metric.direction.is_some() =>
        {
            mistake(
                &format!("a {} report covers every direction", kind.name()),
                "remove its `direction`, or use kind = \"table\"",
            )
        }
        _ => Ok(()),
    }
}

/// A report that lists no steps covers all the steps that measure its metric.
fn default_steps(steps: &[NamedStep], report: Option<ReportKind>, metric: Metric) -> Vec<String> {
    let mut names = Vec::new();
    for step in steps {
        let is_covered = match step.kind {
            None => true,
            Some(kind) if report == Some(ReportKind::SteadyState) => kind == StepKind::Rounds,
            Some(kind) if metric.kind == MetricKind::Score => kind == StepKind::Hook,
            Some(kind) if lacks_direction(kind, metric) => false,
            Some(kind) if report == Some(ReportKind::Batch) => kind.access().is_some(),
            Some(kind) => kind.is_workload() || kind == StepKind::Replay,
        };
        if is_covered {
            names.push(step.name.to_owned());
        }
    }
    names
}

/// Whether every step of this `kind` goes only in another direction than that of `metric`.
fn lacks_direction(kind: StepKind, metric: Metric) -> bool {
    let only_direction = match kind {
        StepKind::SequentialRead | StepKind::RandomRead | StepKind::Verify => Direction::Read,
        StepKind::SequentialWrite | StepKind::RandomWrite => Direction::Write,
        StepKind::Fill | StepKind::Precondition => Direction::Write,
        StepKind::SequentialTrim | StepKind::RandomTrim => Direction::Trim,
        _ => return false,
    };
    metric.direction.is_some_and(|direction| direction != only_direction)
}

/// Finds the step that `node` names, checks that the report can show it, and returns its name as
/// the step itself spells it.
fn find_step(
    node: &Node,
    steps: &[NamedStep],
    report: Option<ReportKind>,
    metric: Metric,
) -> Result<String, Complaint> {
    let wanted = node.text()?;
    let Some(step) = steps.iter().find(|step| step.name.eq_ignore_ascii_case(wanted)) else {
        return Err(Complaint::unknown("step", wanted, steps.iter().map(|step| step.name)));
    };
    let name = step.name.to_owned();
    let Some(kind) = step.kind else { return Ok(name) };

    if report == Some(ReportKind::SteadyState) {
        if kind != StepKind::Rounds {
            return Err(Complaint::new(format!("step `{name}` has no rounds"))
                .help("name a step with do = \"rounds\""));
        }
    } else if metric.kind == MetricKind::Score {
        if kind != StepKind::Hook {
            return Err(Complaint::new(format!("step `{name}` is not a hook, so it has no score"))
                .help("name a hook step"));
        }
    } else if kind.access().is_none() && metric.kind != MetricKind::Watts {
        let cause = format!("step `{name}` neither reads nor writes, so it has no figure");
        return Err(Complaint::new(cause).help("name the step that measures its effect"));
    }
    Ok(name)
}
