//! Reads a plan's `[[gate]]` tables. A gate is a limit that a step's figure must meet on each
//! drive.

use ssdrig_model::metric::MetricKind;
use ssdrig_model::plan::{Figure, Gate, Point, Step};
use ssdrig_model::text::{Complaint, check_name};
use ssdrig_model::units::Share;

use crate::document::{Node, Table};
use crate::matrix;
use crate::problem::Problems;
use crate::report::take_metric;

const KEYS: [&str; 8] =
    ["step", "metric", "direction", "at", "at_least", "at_most", "baseline", "tolerance"];
const MAX_GATES: usize = 100;

/// Unless the gate sets a `tolerance`, a figure may be 5% worse than the same figure in the
/// baseline, which is a pinned earlier run.
const DEFAULT_TOLERANCE: f64 = 0.05;

pub(crate) fn read_all(nodes: Vec<Node>, steps: &[Step], problems: &mut Problems) -> Vec<Gate> {
    if let Some(first_extra) = nodes.get(MAX_GATES) {
        let complaint = Complaint::new(format!("a plan has at most {MAX_GATES} gates"))
            .help("one gate holds at every point of its step");
        problems.add(first_extra.origin, complaint);
    }

    // A mistake elsewhere may have left out the very step that a gate names. Gates' steps are
    // therefore looked up only if there has been no mistake.
    let has_all_steps = problems.is_empty() && !steps.is_empty();
    let mut gates = Vec::new();
    for node in nodes.into_iter().take(MAX_GATES) {
        let origin = node.origin;
        let Some(gate) = read(node, problems) else { continue };
        if has_all_steps {
            problems.check(origin, check_covers_a_step(&gate, steps));
        }
        gates.push(gate);
    }
    gates
}

fn read(node: Node, problems: &mut Problems) -> Option<Gate> {
    let origin = node.origin;
    let mut table = node.into_table("[[gate]], with its keys below", problems);
    problems.check(origin, check_required_keys(&table));

    let step = table.read("step", problems, Node::line);
    let metric = take_metric(&mut table, MetricKind::MbPerS, problems);
    let at_least = table.read("at_least", problems, read_figure);
    let at_most = table.read("at_most", problems, read_figure);
    let baseline = table.read("baseline", problems, read_baseline_name);
    let tolerance = table.read("tolerance", problems, read_tolerance);
    let at = matrix::take_at(&mut table, problems);
    table.reject_remaining_keys(&KEYS, problems);

    if let (Some(Figure(min)), Some(Figure(max))) = (at_least, at_most)
        && min > max
    {
        let cause =
            format!("`at_least` is above `at_most` ({min} against {max}), so nothing could pass");
        problems.add(origin, Complaint::new(cause));
    }
    Some(Gate {
        step: step?,
        at: Point(at?),
        metric,
        at_least,
        at_most,
        baseline: baseline.map(|name| (name, Figure(tolerance.unwrap_or(DEFAULT_TOLERANCE)))),
    })
}

fn check_required_keys(table: &Table) -> Result<(), Complaint> {
    let has_limit = table.has("at_least") || table.has("at_most") || table.has("baseline");
    let has_stray_tolerance = table.has("tolerance") && !table.has("baseline");
    if table.has("step") && has_limit && !has_stray_tolerance {
        return Ok(());
    }
    Err(Complaint::new("a gate needs a `step` and a limit")
        .help("give it `at_least`, `at_most`, or a `baseline` with perhaps a `tolerance`"))
}

fn check_covers_a_step(gate: &Gate, steps: &[Step]) -> Result<(), Complaint> {
    if steps.iter().any(|step| gate.covers(&step.name, &step.point)) {
        return Ok(());
    }
    if steps.iter().any(|step| step.name.eq_ignore_ascii_case(&gate.step)) {
        return Err(Complaint::new(format!("step `{}` has no point {}", gate.step, gate.at))
            .help("give `at` values of its matrix"));
    }
    Err(Complaint::unknown("step", &gate.step, steps.iter().map(|step| step.name.as_str())))
}

fn read_figure(node: &Node) -> Result<Figure, Complaint> {
    let text = node.text()?;
    match text.parse::<f64>() {
        Ok(number) if number.is_finite() && number >= 0.0 => Ok(Figure(number)),
        _ => Err(Complaint::new(format!("`{text}` is not a figure"))
            .help("write a bare number, in the unit of the gate's metric")),
    }
}

fn read_baseline_name(node: &Node) -> Result<String, Complaint> {
    let name = node.text()?;
    check_name(name)?;
    Ok(name.to_owned())
}

/// Reads a percentage as a fraction, so that "5%" gives 0.05.
fn read_tolerance(node: &Node) -> Result<f64, Complaint> {
    let parts_per_million = Share::parse(node.text()?)?.of(1_000_000);
    Ok(parts_per_million as f64 / 1e6)
}
