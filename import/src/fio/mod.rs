//! Translates fio's jobs into a plan that does the same I/O, with fio's meanings and defaults.
//!
//! The translation has four stages:
//!
//! 1. [`ini`] reads a job file, and [`command_line`] reads fio's arguments. Both fill a
//!    [`JobList`], which gives each job the global options above it.
//! 2. [`job`] translates each job's options into the keys of a step. [`workload`], [`addresses`],
//!    [`data`], [`limits`], [`pacing`], [`copies`] and [`verifying`] each handle one family of
//!    options.
//! 3. [`groups`] finds the jobs that run at the same time, and settles whatever involves several.
//! 4. [`plan_writer`] prints the plan as TOML.
//!
//! No option is dropped silently. To translate another option, take it from the
//! [`OptionReader`](option_reader::OptionReader) in the module for its family, and list it in
//! [`options`]. The import fails on an option that no module takes, unless `options` lists it as
//! safe to ignore. A refusal never gives advice that would change the test.

mod addresses;
mod arithmetic;
mod command_line;
mod copies;
mod data;
mod engines;
mod groups;
mod ini;
mod job;
mod job_list;
mod limits;
mod option_reader;
mod options;
mod pacing;
mod plan_writer;
mod shell;
mod steady_state;
mod step_keys;
#[cfg(test)]
mod tests;
mod values;
mod verifying;
mod workload;

use std::collections::HashMap;
use std::path::Path;
use std::time::Duration;

use indexmap::IndexSet;
use ssdrig_model::plan::{MAX_PLAN_BYTES, PlanSource};
use ssdrig_model::text::printable;

use self::job::FioJob;
use self::job_list::{JobList, Problem};

/// A refusal lists this many problems, and counts the rest.
const MAX_PROBLEMS_SHOWN: usize = 20;

/// The plan that fio's jobs were translated into.
#[derive(Debug)]
pub struct ImportedPlan {
    /// The plan's TOML text.
    pub plan: String,
    /// The ways in which the plan measures something other than what fio would. Each warning is
    /// also a comment in the plan.
    pub warnings: Vec<String>,
}

/// What a job can refer to outside itself.
#[derive(Debug)]
pub struct Environment {
    /// The values of `${NAME}`.
    pub variables: HashMap<String, String>,
    /// The value of `$mb_memory`.
    pub memory_mib: u64,
    /// The value of `$ncpus`.
    pub cpus: u64,
    /// The value of `$pagesize`.
    pub page_bytes: u64,
    /// Returns the text of a file that is included or named on a command line, or else a message.
    pub read_file: fn(&Path) -> Result<String, String>,
}

/// Translates `text`, which is a job file or pasted fio commands, into a plan. `path` is where the
/// text came from, and gives the plan its name.
///
/// The error is a message for the user, with one line for each problem.
pub fn import(path: &Path, text: &str, environment: &Environment) -> Result<ImportedPlan, String> {
    if text.contains("\"fio version\"") {
        return Err("it holds fio's results, and not a job; store them with `ssdrig import \
                    fio-results FILE`"
            .to_owned());
    }
    if text.len() > MAX_PLAN_BYTES {
        return Err(format!("it is too large: a job file is at most {} KiB", MAX_PLAN_BYTES >> 10));
    }

    let mut list = JobList::new(environment);
    if let Some(commands) = shell::parse_pasted_text(text) {
        command_line::read_commands(&mut list, commands);
    } else if text.contains("Run status group") {
        return Err("it holds fio's printed results, and not a job; run fio with \
                    --output-format=json, and store that with `ssdrig import fio-results FILE`"
            .to_owned());
    } else {
        ini::read(&mut list, text, path, None);
    }

    match path.file_stem() {
        Some(stem) if stem != "-" => translate(&stem.to_string_lossy(), list),
        _ => translate("fio", list),
    }
}

/// Returns whether `text`, which was given as a plan, is a job file of fio's.
pub fn is_job_file(text: &str) -> bool {
    let sets_fio_option = |line: &str| {
        let name = line.split('=').next().unwrap_or_default().trim();
        matches!(name, "rw" | "readwrite" | "ioengine" | "filename" | "direct")
    };
    // Every plan has the word `step`, and so one with a key of fio's gets the compiler's advice.
    !text.contains("step") && text.lines().any(sets_fio_option)
}

/// Parses a value of fio's `runtime`.
pub(crate) fn parse_runtime(text: &str) -> Option<Duration> {
    values::parse_time(&text.to_lowercase(), values::SECOND).ok()
}

/// Translates fio's own `arguments` into a plan, as [`import`] does for a job file.
pub fn import_arguments(
    arguments: &[String],
    environment: &Environment,
) -> Result<ImportedPlan, String> {
    let mut list = JobList::new(environment);
    command_line::read_commands(&mut list, shell::parse_arguments(arguments));
    translate("fio", list)
}

fn translate(name: &str, list: JobList) -> Result<ImportedPlan, String> {
    let (sections, mut problems, mut warnings) = list.finish();
    let mut jobs = Vec::new();
    for section in sections {
        match FioJob::translate(section) {
            Ok(job) => jobs.push(job),
            Err(job_problems) => problems.extend(job_problems),
        }
    }
    if !problems.is_empty() {
        return Err(describe_problems(problems));
    }

    warnings.extend(jobs.iter().flat_map(|job| job.warnings.clone()));
    let groups =
        groups::arrange(jobs, &mut warnings).map_err(|problem| describe_problems(vec![problem]))?;
    let distinct: IndexSet<_> = warnings.iter().map(|text| printable(text).into_owned()).collect();
    let warnings: Vec<String> = distinct.into_iter().collect();

    let plan = plan_writer::write_plan(name, &warnings, &groups);
    check_that_plan_runs(name, &plan)?;
    Ok(ImportedPlan { plan, warnings })
}

/// Makes the checks of `ssdrig check`. Their advice is left out, because it is meant for the author
/// of a plan, who is free to change the test.
fn check_that_plan_runs(name: &str, text: &str) -> Result<(), String> {
    let cause = match ssdrig_plan_compiler::compile(&PlanSource::new(name, text)) {
        Ok(plan) => match ssdrig_model::task::check_on_any_drive(&plan) {
            Ok(()) => return Ok(()),
            Err(halt) => halt.reason.split("; ").next().unwrap_or_default().to_owned(),
        },
        Err(error) => error.problems[0].complaint.cause.clone(),
    };
    Err(format!("the plan for this job would not be valid: {cause}"))
}

/// Lists the problems in the order of their lines.
fn describe_problems(mut problems: Vec<Problem>) -> String {
    problems.sort_by(|left, right| left.place.cmp(&right.place));
    // Every job that inherits a bad global option reports that option, so the duplicates are
    // removed.
    let distinct: IndexSet<String> = problems.iter().map(Problem::to_string).collect();

    let shown = distinct.iter().take(MAX_PROBLEMS_SHOWN);
    let mut lines: Vec<String> = shown.map(|line| printable(line).into_owned()).collect();
    if distinct.len() > lines.len() {
        lines.push(format!("and {} more", distinct.len() - lines.len()));
    }
    lines.join("\n")
}
