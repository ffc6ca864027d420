//! The compiler's entry points, which take a plan's text through each stage in turn.

use std::path::Path;

use ssdrig_model::drive::Isolation;
use ssdrig_model::header::Header;
use ssdrig_model::plan::{DriveCount, MAX_PLAN_BYTES, Plan, PlanSource, Step};
use ssdrig_model::text::{Complaint, printable};

use crate::document::{self, Node, Table};
use crate::problem::{Origin, PlanError, Problems};
use crate::tables::Tables;
use crate::{expand, gate, overrides, reads_only, report, target};

const TOP_LEVEL_KEYS: [&str; 12] = [
    "name",
    "description",
    "repeat",
    "reads_only",
    "verifiable",
    "target",
    "defaults",
    "workload",
    "matrix",
    "step",
    "report",
    "gate",
];
const MAX_REPEATS: u32 = 1000;

/// Compiles a plan for a run on one drive. The error lists all of the plan's mistakes.
pub fn compile(source: &PlanSource) -> Result<Plan, PlanError> {
    compile_for(source, 1)
}

/// Compiles a plan for a run on `bays` drives. The number matters only to a matrix with `bays =
/// "each"`, which runs its steps on 1 drive, then on 2, and so on up to `bays`.
pub fn compile_for(source: &PlanSource, bays: u32) -> Result<Plan, PlanError> {
    let mut problems = Problems::default();
    let top_level = if source.text.len() > MAX_PLAN_BYTES {
        let complaint = Complaint::new(format!("a plan is at most {} KiB", MAX_PLAN_BYTES >> 10))
            .help("use a matrix to repeat steps");
        problems.add_syntax_error(&source.text, 0..0, complaint);
        Table::default()
    } else {
        document::parse(&source.text, "a plan", &[], &mut problems)
    };
    let plan = read_plan(top_level, source, bays, &mut problems);
    if problems.is_empty() { Ok(plan) } else { Err(PlanError::new(problems, source)) }
}

/// Adds step fingerprints (hashes of the steps' settings) to a run's header, by compiling the run's
/// plan again. The first release of ssdrig stored its runs without fingerprints or workloads.
/// If the plan no longer gives the same steps, the header is left as it is.
pub fn add_fingerprints(header: &mut Header) {
    if header.outline.steps.iter().all(|step| step.fingerprint.is_some()) {
        return;
    }
    if let Ok(plan) = compile_for(&header.source, header.bays)
        && plan.outline().has_same_steps(&header.outline)
    {
        for (outline, step) in header.outline.steps.iter_mut().zip(&plan.steps) {
            outline.fingerprint = Some(step.fingerprint());
            outline.workload = step.workload();
        }
    }
}

/// Reads as much of the plan as it can. The result is usable only if `problems` stays empty.
fn read_plan(
    mut top_level: Table,
    source: &PlanSource,
    bays: u32,
    problems: &mut Problems,
) -> Plan {
    let name = top_level.read("name", problems, Node::line);
    let name = name.unwrap_or_else(|| name_from_file(&source.file));
    let description = top_level.read("description", problems, |node| Ok(node.text()?.to_owned()));
    let report_nodes = top_level.take_list("report");
    let mut gate_nodes = top_level.take_list("gate");
    let mut tables = Tables::take(&mut top_level, bays, problems);
    top_level.reject_remaining_keys(&TOP_LEVEL_KEYS, problems);

    for change in overrides::read(&source.sets, problems) {
        tables.apply(change, problems);
    }
    tables.check(problems);

    // `--set plan.KEY=VALUE` may have changed these keys, or added gates.
    let mut plan_keys = std::mem::take(&mut tables.plan);
    let repeats = plan_keys.read("repeat", problems, |node| node.integer(1..=MAX_REPEATS));
    let is_reads_only = plan_keys.read("reads_only", problems, Node::boolean).unwrap_or(false);
    let is_verifiable = plan_keys.read("verifiable", problems, Node::boolean).unwrap_or(false);
    gate_nodes.extend(plan_keys.take_list("gate"));
    plan_keys.reject_remaining_keys(&["repeat", "reads_only", "verifiable", "gate"], problems);

    let mut steps = expand::expand(&tables, source, repeats.unwrap_or(1), problems);
    if is_reads_only && problems.is_empty() {
        steps = reads_only::keep_reading_steps(&steps);
        if steps.is_empty() {
            let complaint = Complaint::new("no step of this plan only reads")
                .help("remove reads_only, or choose a plan that has a read step");
            problems.add(Origin::FILE_START, complaint);
        }
    }
    // Drives can share an outlet, so a cut may reach any drive of the machine.
    let cuts_power = steps.iter().any(|step| step.power_cut().is_some());
    let defaults = target::Defaults {
        count: default_drive_count(&tables, &steps),
        isolate: if cuts_power { Isolation::Host } else { Isolation::Link },
    };
    let mut target = target::read(std::mem::take(&mut tables.target), defaults, problems);
    target.is_verifiable = is_verifiable && !is_reads_only;
    tables.check_bays(&target, problems);

    let mut reports = report::read_all(report_nodes, &tables, &target, problems);
    if is_reads_only {
        reads_only::trim_reports(&mut reports, &steps);
    }
    let gates = gate::read_all(gate_nodes, &steps, problems);
    Plan { name, description, target, steps, reports, gates, checks_earlier_run: false }
}

fn name_from_file(file: &str) -> String {
    let stem = Path::new(file).file_stem().unwrap_or("plan".as_ref());
    printable(&stem.to_string_lossy()).into_owned()
}

/// Returns the number of drives for a plan with no `count`. That is the largest value that a matrix
/// gives to `bays`, or all the drives for `bays = "each"`, or else one drive.
fn default_drive_count(tables: &Tables, steps: &[Step]) -> DriveCount {
    if tables.bays_axes().any(|axis| axis.is_each_bay_count) {
        return DriveCount::All;
    }
    DriveCount::Exactly(steps.iter().filter_map(|step| step.point.bays()).max().unwrap_or(1))
}
