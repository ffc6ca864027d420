//! Prints translated jobs as the TOML text of a plan. Jobs that run at the same time become the
//! *streams* of one step.

use std::collections::HashSet;

use ssdrig_model::text::printable;

use super::job::{FioJob, Verify};
use super::step_keys::toml_string;

/// A name in a plan has at most 64 characters. This limit leaves room for a suffix such as `-2`.
const MAX_BASE_NAME_CHARS: usize = 56;

/// The keys that a `verify` step copies from the step whose data it reads back.
const VERIFY_STEP_KEYS: [&str; 4] = ["block_size", "queue_depth", "offset", "span"];

/// Returns the text of the plan. Each of the `groups` holds jobs that run at the same time.
pub(super) fn write_plan(name: &str, warnings: &[String], groups: &[&[FioJob]]) -> String {
    let mut writer = PlanWriter::default();
    writer.text += &format!("name = {}\n", toml_string(&base_name(name)));
    writer.text += "description = \"Imported from a fio job file\"\n";
    for warning in warnings {
        writer.text += &format!("\n# {warning}\n");
    }
    for group in groups {
        writer.write_group(group);
    }
    writer.text
}

/// A plan that is being printed.
#[derive(Default)]
struct PlanWriter {
    text: String,
    /// The names of the steps and streams so far, in lower case.
    used_names: HashSet<String>,
}

impl PlanWriter {
    /// Writes one step for the group, and then any `flush` and `verify` steps that follow it.
    fn write_group(&mut self, group: &[FioJob]) {
        let first_job = &group[0];
        if group.len() == 1 && first_job.streams.len() == 1 {
            self.write_job("step", first_job);
        } else {
            let job_names: Vec<&str> = group.iter().map(|job| job.name.as_str()).collect();
            self.start_table("step", &job_names.join("+"));
            for job in group {
                self.write_job("step.stream", job);
            }
        }

        if group.iter().any(|job| job.flushes_after) {
            self.text += "\n[[step]]\ndo = \"flush\"\n";
        }
        // `check_group` has made sure that a job which needs a `verify` step is the only job of its
        // group, and has only one stream.
        if first_job.verify == Verify::AfterWriting {
            self.text += "\n[[step]]\ndo = \"verify\"\n";
            self.text += &first_job.streams[0].only(&VERIFY_STEP_KEYS).to_string();
        }
    }

    /// Writes a TOML table for each of the job's streams, and a comment for each ignored option.
    /// `table` is `step` or `step.stream`.
    fn write_job(&mut self, table: &str, job: &FioJob) {
        for (stream_number, keys) in (1..).zip(&job.streams) {
            if job.streams.len() > 1 {
                self.start_table(table, &format!("{}-{stream_number}", job.name));
            } else {
                self.start_table(table, &job.name);
            }
            self.text += &keys.to_string();
        }
        for option in &job.ignored_options {
            self.text += &format!("# Ignored fio option: {}\n", printable(option));
        }
    }

    /// Writes the heading and the name of a step or a stream.
    fn start_table(&mut self, table: &str, wanted_name: &str) {
        let name = self.unique_name(wanted_name);
        self.text += &format!("\n[[{table}]]\nname = {}\n", toml_string(&name));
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
