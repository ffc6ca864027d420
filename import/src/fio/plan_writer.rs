//! Prints translated jobs as the TOML text of a plan. Jobs that run at the same time become the
//! *streams* of one step.

use std::collections::HashSet;

use ssdrig_model::text::printable;

use super::groups::Group;
use super::job::Work;
use super::steady_state::SteadyState;
use super::step_keys::{StepKeys, toml_string};
use super::verifying::Verify;

/// A name in a plan has at most 64 characters. This limit leaves room for a suffix such as `-2`.
const MAX_BASE_NAME_CHARS: usize = 56;

/// A `rounds` step can track this many figures.
const MAX_TRACKED_STREAMS: usize = 16;

/// The keys that a `verify` step copies from the step whose data it reads back.
const VERIFY_STEP_KEYS: [&str; 5] = ["block_size", "queue_depth", "offset", "offset_align", "span"];

/// Returns the text of the plan.
pub(super) fn write_plan(name: &str, warnings: &[String], groups: &[Group]) -> String {
    let mut writer = PlanWriter::default();
    writer.text += &format!("name = {}\n", toml_string(&base_name(name)));
    writer.text += "description = \"Imported from fio\"\n";
    for warning in warnings {
        writer.text += &format!("\n# {warning}\n");
    }
    for group in groups {
        writer.write_group(group);
    }
    writer.text + &writer.gates
}

/// A plan that is being printed.
#[derive(Default)]
struct PlanWriter {
    text: String,
    /// The text of the gates, which come after all the steps.
    gates: String,
    /// The names of the steps and streams so far, in lower case.
    used_names: HashSet<String>,
}

struct StepNames {
    step: String,
    /// A step that has no streams has its own name here.
    streams: Vec<String>,
}

impl PlanWriter {
    /// Writes the group's step, and any steps that must come before and after it.
    fn write_group(&mut self, group: &Group) {
        if !group.idle_before.is_zero() {
            let mut keys = StepKeys::default();
            keys.push_duration("duration", group.idle_before);
            self.text += &format!("\n[[step]]\ndo = \"idle\"\n{keys}");
        }

        // A job that needs a `verify` step is the only stream of its group, and all the jobs of a
        // group have the same gates.
        let work = &group.jobs[0].work;
        if work.verify == Verify::InsteadOfWriting {
            self.write_step("step", group, "", |_, keys| verify_step_keys(work, keys));
            return;
        }
        if let Some(steady_state) = &work.steady_state {
            self.write_rounds(group, steady_state);
        } else {
            let names = self.write_step("step", group, "", |_, keys| keys.clone());
            for keys in &work.gates {
                self.gates += &format!("\n[[gate]]\nstep = {}\n{keys}", toml_string(&names.step));
            }
        }

        if group.jobs.iter().any(|job| job.work.flushes_after) {
            self.text += "\n[[step]]\ndo = \"flush\"\n";
        }
        if work.verify == Verify::AfterWriting {
            self.text += &format!("\n[[step]]\n{}", verify_step_keys(work, &work.streams[0]));
        }
    }

    /// Writes the group as a step for its ramp, and then a `rounds` step.
    fn write_rounds(&mut self, group: &Group, steady_state: &SteadyState) {
        let lasting = |keys: &StepKeys, duration| {
            let mut keys = keys.without(&["warmup", "duration"]);
            keys.push_duration("duration", duration);
            keys
        };
        if !steady_state.ramp.is_zero() {
            self.write_step("step", group, "-ramp", |_, keys| lasting(keys, steady_state.ramp));
        }

        let (round, rounds_keys) = steady_state.rounds(group.stream_count());
        self.start_table("step", &format!("{}-rounds", group.jobs[0].name));
        self.text += &rounds_keys.to_string();

        // `track` names the nested step or its streams, and must come before them.
        let track_position = self.text.len();
        let names = self.write_step("step.step", group, "", |work, keys| {
            let mut keys = lasting(keys, round);
            if work.is_sequential {
                keys.push("carry_on", true);
            }
            keys
        });
        let mut figures = Vec::new();
        for name in names.streams.iter().take(MAX_TRACKED_STREAMS) {
            let metric = steady_state.criterion.metric;
            figures.push(format!("{{ step = {}, metric = \"{metric}\" }}", toml_string(name)));
        }
        self.text.insert_str(track_position, &format!("track = [{}]\n", figures.join(", ")));
    }

    /// Writes the group as one `table`, and returns the names that it used. `suffix` ends each
    /// name, and `adapt` gives the keys to write for each stream's.
    fn write_step(
        &mut self,
        table: &str,
        group: &Group,
        suffix: &str,
        adapt: impl Fn(&Work, &StepKeys) -> StepKeys,
    ) -> StepNames {
        let mut table = table.to_owned();
        let mut step_name = None;
        if group.stream_count() > 1 {
            let job_names: Vec<&str> = group.jobs.iter().map(|job| job.name.as_str()).collect();
            step_name = Some(self.start_table(&table, &(job_names.join("+") + suffix)));
            table += ".stream";
        }

        let mut names = Vec::new();
        for job in &group.jobs {
            let streams = &job.work.streams;
            for (number, keys) in (1..).zip(streams) {
                let number = if streams.len() > 1 { format!("-{number}") } else { String::new() };
                names.push(self.start_table(&table, &format!("{}{number}{suffix}", job.name)));
                self.text += &adapt(&job.work, keys).to_string();
            }
            for option in &job.ignored_options {
                self.text += &format!("# Ignored fio option: {}\n", printable(option));
            }
        }
        StepNames { step: step_name.unwrap_or_else(|| names[0].clone()), streams: names }
    }

    /// Writes the heading and the name of a step or a stream, and returns that name.
    fn start_table(&mut self, table: &str, wanted_name: &str) -> String {
        let name = self.unique_name(wanted_name);
        self.text += &format!("\n[[{table}]]\nname = {}\n", toml_string(&name));
        name
    }

    /// Returns `wanted_name`, with a number added if the name is taken. fio's jobs may share a
    /// name, but a plan's steps may not.
    fn unique_name(&mut self, wanted_name: &str) -> String {
        let base = base_name(wanted_name);
        let mut name = base.clone();
        let mut number = 1;
        while self.used_names.contains(&name.to_lowercase()) {
            number += 1;
            name = format!("{base}-{number}");
        }
        self.used_names.insert(name.to_lowercase());
        name
    }
}

/// Makes `text` printable, and short enough for a name in a plan.
fn base_name(text: &str) -> String {
    printable(text).chars().take(MAX_BASE_NAME_CHARS).collect()
}

/// Returns the keys of a step that verifies what `work` writes, as a step with these `keys`.
fn verify_step_keys(work: &Work, keys: &StepKeys) -> StepKeys {
    let mut verify_keys = StepKeys::default();
    verify_keys.push_string("do", "verify");
    verify_keys.extend(keys.only(&VERIFY_STEP_KEYS));
    if work.has_one_block_size { verify_keys } else { verify_keys.without(&["block_size"]) }
}
