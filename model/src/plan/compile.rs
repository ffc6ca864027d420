//! From a plan's text to a checked plan, with every mistake that is in it.

use std::path::Path;

use super::document::{self, Node, Table};
use super::problem::Problems;
use super::tables::{Nesting, Tables};
use super::{
    Count, Gate, MAX_PLAN_BYTES, Plan, PlanError, PlanSource, Report, Target, expand, overrides,
};
use crate::text::{Complaint, printable};

const TOP_KEYS: [&str; 10] = [
    "name",
    "description",
    "repeat",
    "target",
    "defaults",
    "workload",
    "matrix",
    "step",
    "report",
    "gate",
];
const MAX_REPORTS: usize = 20;
const MAX_GATES: usize = 100;
const MAX_REPEATS: u32 = 1000;

pub(super) fn compile(source: &PlanSource, bays: u32) -> Result<Plan, PlanError> {
    let mut problems = Problems::default();
    let mut top = Table::default();
    if source.text.len() > MAX_PLAN_BYTES {
        let complaint = Complaint::new(format!("a plan is at most {} KiB", MAX_PLAN_BYTES >> 10));
        problems.add_syntax(&source.text, 0..0, complaint.help("use a matrix to repeat steps"));
    } else {
        top = document::parse(&source.text, &mut problems);
    }
    let plan = read(top, source, bays, &mut problems);
    problems.finish(source).map(|()| plan)
}

fn read(mut top: Table, source: &PlanSource, bays: u32, problems: &mut Problems) -> Plan {
    let name = top.read("name", problems, Node::line).unwrap_or_else(|| {
        let stem = Path::new(&source.file).file_stem().unwrap_or("plan".as_ref());
        printable(&stem.to_string_lossy()).into_owned()
    });
    let description = top.read("description", problems, |node| node.text().map(str::to_owned));
    let reports = top.take("report").map(Node::into_items).unwrap_or_default();
    if let Some(extra) = reports.get(MAX_REPORTS) {
        let complaint = Complaint::new(format!("a plan has at most {MAX_REPORTS} reports"));
        problems.add(extra.origin, complaint.help("one report can list many steps"));
    }
    let mut gates = top.take("gate").map(Node::into_items).unwrap_or_default();
    let mut tables = Tables::take(&mut top, bays, problems);
    top.reject_rest(&TOP_KEYS, problems);

    for change in overrides::read(&source.sets, problems) {
        tables.apply(change, problems);
    }
    tables.check(problems);
    let repeats = tables.plan.read("repeat", problems, |node| node.integer(1..=MAX_REPEATS));
    gates.extend(tables.plan.take("gate").into_iter().flat_map(Node::into_items));
    if let Some(extra) = gates.get(MAX_GATES) {
        problems.add(
            extra.origin,
            Complaint::new(format!("a plan has at most {MAX_GATES} gates"))
                .help("one gate holds at every point of its step"),
        );
    }
    std::mem::take(&mut tables.plan).reject_rest(&["repeat", "gate"], problems);
    let steps = expand::expand(&tables, source, repeats.unwrap_or(1), problems);
    let most_bays = steps.iter().filter_map(|step| step.point.bays()).max().unwrap_or(1);
    let counts_up = tables.bays_axes().any(|axis| axis.counts_up);
    let usual_count = if counts_up { Count::All } else { Count::Exactly(most_bays) };
    let target = Target::read(std::mem::take(&mut tables.target), usual_count, problems);
    tables.check_bays(&target, problems);

    let named: Vec<_> = tables
        .steps
        .iter()
        .filter(|it| !matches!(it.parent, Some((_, Nesting::Stream))))
        .map(|it| (it.name.as_str(), tables.kind(it)))
        .collect();
    let reports = reports
        .into_iter()
        .take(MAX_REPORTS)
        .filter_map(|node| Report::read(node, &named, &target, problems));
    let reports = reports.collect();
    let sound = if problems.is_empty() { &steps[..] } else { &[] };
    let gates = gates
        .into_iter()
        .take(MAX_GATES)
        .filter_map(|node| Gate::read(node, sound, problems))
        .collect();
    Plan { name, description, target, steps, reports, gates }
}
