//! Translates a fio job file into a plan that does the same I/O, with fio's meanings and defaults.
//!
//! The translation has four stages:
//!
//! 1. [`ini`] splits the file into jobs, and gives each job the global options above it.
//! 2. [`job`] translates each job's options into the keys of a step. [`workload`], [`limits`] and
//!    [`copies`] each handle one family of options.
//! 3. [`cross_checks`] looks for problems that involve more than one job.
//! 4. [`plan_writer`] prints the plan as TOML.
//!
//! No option is dropped silently. To translate another option, take it from the
//! [`OptionReader`](option_reader::OptionReader) in the module for its family. The import fails on
//! an option that no module takes, unless [`options`] lists it as safe to ignore.

mod copies;
mod cross_checks;
mod ini;
mod job;
mod limits;
mod option_reader;
mod options;
mod plan_writer;
mod step_keys;
#[cfg(test)]
mod tests;
mod values;
mod workload;

use indexmap::IndexSet;
use ssdrig_model::plan::PlanSource;
use ssdrig_model::text::Complaint;

use self::job::FioJob;

/// The plan that a job file was translated into.
#[derive(Debug)]
pub struct ImportedPlan {
    /// The plan's TOML text.
    pub plan: String,
    /// The ways in which the plan measures something other than what fio would. Each warning is
    /// also a comment in the plan.
    pub warnings: Vec<String>,
}

/// Something in a job file that prevents the import.
#[derive(Debug, PartialEq)]
struct JobFileProblem {
    /// The number of the line that has the problem, counted from 1.
    line: usize,
    complaint: Complaint,
}

/// Translates the `text` of a job file into a plan that is called `name`.
///
/// The error is a message for the user, with one line for each problem in the file.
pub fn import(name: &str, text: &str) -> Result<ImportedPlan, String> {
    let mut problems = Vec::new();
    let mut jobs = Vec::new();
    for section in ini::parse(text, &mut problems) {
        match FioJob::translate(section) {
            Ok(job) => jobs.push(job),
            Err(job_problems) => problems.extend(job_problems),
        }
    }

    // A group is the jobs between two stonewalls, which fio runs at the same time.
    let groups: Vec<&[FioJob]> = jobs.chunk_by(|_, next| !next.has_stonewall).collect();
    for group in &groups {
        if let Err(problem) = cross_checks::check_group(group) {
            problems.push(problem);
        }
    }
    if let Err(problem) = cross_checks::check_verify_follows_write(&jobs) {
        problems.push(problem);
    }
    if !problems.is_empty() {
        return Err(describe_problems(problems));
    }

    let warnings = collect_warnings(&jobs);
    let plan = plan_writer::write_plan(name, &warnings, &groups);
    if let Err(error) = ssdrig_plan_compiler::compile(&PlanSource::new(name, &plan)) {
        let complaint = &error.problems[0].complaint;
        return Err(format!("the plan for this job file would not be valid: {complaint}"));
    }
    Ok(ImportedPlan { plan, warnings })
}

/// Lists the problems in the order of their lines in the job file.
fn describe_problems(mut problems: Vec<JobFileProblem>) -> String {
    problems.sort_by_key(|problem| problem.line);
    // Every job that inherits a bad global option reports that option, so the duplicates are
    // removed.
    problems.dedup();

    let lines: Vec<String> = problems
        .iter()
        .map(|problem| format!("line {}: {}", problem.line, problem.complaint))
        .collect();
    lines.join("\n")
}

/// Returns each distinct warning once, in the order in which the jobs give them.
fn collect_warnings(jobs: &[FioJob]) -> Vec<String> {
    let mut warnings: IndexSet<String> = jobs.iter().flat_map(|job| job.warnings.clone()).collect();
    if cross_checks::uses_several_files(jobs) {
        warnings.insert(
            "Unless they share one filename, fio's jobs each have their own file. In the plan they \
             share one drive, so jobs that have the same offset use the same addresses."
                .to_owned(),
        );
    }
    warnings.into_iter().collect()
}
