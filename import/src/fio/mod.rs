//! A fio job file as a plan, with fio's own meanings and defaults.

mod ini;
mod job;
mod options;
#[cfg(test)]
mod tests;
mod values;

use std::fmt::Write;

use ssdrig_model::plan::PlanSource;
use ssdrig_model::text::{Complaint, printable};

use self::job::Job;

#[derive(Debug)]
pub struct Import {
    pub plan: String,
    /// Where the plan will measure something other than fio did. They are comments in it too.
    pub warnings: Vec<String>,
}

/// The error has a line for each thing that is wrong.
pub fn import(name: &str, text: &str) -> Result<Import, String> {
    let mut problems = Vec::new();
    let sections = ini::read(text, &mut problems);
    let jobs: Vec<_> =
        sections.into_iter().filter_map(|section| Job::read(section, &mut problems)).collect();
    let groups: Vec<_> = jobs.chunk_by(|_, next| !next.waits).collect();
    problems.extend(groups.iter().filter_map(|group| objection(group)));
    let unfed = jobs.iter().take_while(|job| !job.writes).find(|job| job.verifies_reads);
    problems.extend(unfed.map(|job| {
        (
            job.line,
            Complaint::new(
                "`verify` cannot be imported: a plan verifies only what it has itself written",
            ),
        )
    }));
    problems.sort_by_key(|(line, _)| *line);
    problems.dedup();
    if !problems.is_empty() {
        let lines: Vec<_> =
            problems.iter().map(|(line, complaint)| format!("line {line}: {complaint}")).collect();
        return Err(lines.join("\n"));
    }
    let warnings: indexmap::IndexSet<_> =
        jobs.iter().flat_map(|job| job.warnings.clone()).chain(shared_drive(&jobs)).collect();
    let mut plan = format!(
        "name = {}\ndescription = \"Imported from a fio job file\"\n",
        quoted(&line_of(name))
    );
    warnings.iter().for_each(|warning| _ = write!(plan, "\n# {warning}\n"));
    let mut names = Names::default();
    groups.iter().for_each(|group| write_group(&mut plan, group, &mut names));
    match ssdrig_plan_compiler::compile(&PlanSource::new(name, &plan)) {
        Ok(_) => Ok(Import { plan, warnings: warnings.into_iter().collect() }),
        Err(error) => Err(format!("its plan would not be valid: {}", error.problems[0].complaint)),
    }
}

/// A line of the job file, and what is wrong there.
type Problem = (usize, Complaint);

/// A warning if fio would use several files, which the plan makes one.
fn shared_drive(jobs: &[Job]) -> Option<String> {
    let has_several = match &jobs[0].filename {
        None => jobs.len() > 1 || jobs[0].numjobs > 1,
        Some(name) => {
            name.replace("\\:", "").contains(':')
                || jobs.iter().any(|job| job.filename != jobs[0].filename)
        }
    };
    has_several.then(|| {
        "Unless they share one filename, fio's jobs each have their own file. Here they share \
         one drive, so any that have the same offset go over the same addresses."
            .to_owned()
    })
}

/// Why these jobs cannot run side by side on one drive.
fn objection(group: &[Job]) -> Option<Problem> {
    let streams: usize = group.iter().map(|job| job.streams.len()).sum();
    if let Some(job) = group.iter().find(|job| job.verifies_after && streams > 1) {
        return Some((
            job.line,
            Complaint::new("`verify` cannot be expressed for jobs that run side by side")
                .help("add stonewall"),
        ));
    }
    let other = group.iter().find(|job| {
        job.filename.is_some() && group[0].filename.is_some() && job.filename != group[0].filename
    })?;
    let complaint = Complaint::new(
        "`filename` differs among jobs that run side by side, and a plan does the same on each of its drives",
    );
    let help =
        "import one drive's jobs, and give the plan several drives with --set target.together=true";
    Some((other.line, complaint.help(help)))
}

fn write_group(plan: &mut String, group: &[Job], names: &mut Names) {
    let is_parallel = group.len() > 1 || group[0].streams.len() > 1;
    if is_parallel {
        let joined = group.iter().map(|job| job.name.as_str()).collect::<Vec<_>>().join("+");
        _ = write!(plan, "\n[[step]]\nname = {}\n", names.take(&joined));
    }
    for job in group {
        for (number, keys) in (1..).zip(&job.streams) {
            let name = if job.streams.len() > 1 {
                format!("{}-{number}", job.name)
            } else {
                job.name.clone()
            };
            _ = write!(
                plan,
                "\n[[{}]]\nname = {}\n",
                if is_parallel { "step.stream" } else { "step" },
                names.take(&name)
            );
            keys.iter().for_each(|(key, value)| _ = writeln!(plan, "{key} = {value}"));
        }
        job.comments.iter().for_each(|comment| _ = writeln!(plan, "# {}", printable(comment)));
    }
    if group.iter().any(|job| job.flushes_after) {
        *plan += "\n[[step]]\ndo = \"flush\"\n";
    }
    if group[0].verifies_after {
        *plan += "\n[[step]]\ndo = \"verify\"\n";
        let shared = group[0].streams[0]
            .iter()
            .filter(|(key, _)| ["block_size", "queue_depth", "offset", "span"].contains(key));
        shared.for_each(|(key, value)| _ = writeln!(plan, "{key} = {value}"));
    }
}

/// Jobs may share a name, and steps may not.
#[derive(Default)]
struct Names(Vec<String>);

impl Names {
    fn take(&mut self, wanted: &str) -> String {
        let wanted = line_of(wanted);
        let mut candidates =
            [wanted.clone()].into_iter().chain((2..).map(|number| format!("{wanted}-{number}")));
        let name = candidates
            .find(|it| !self.0.contains(&it.to_lowercase()))
            .expect("numbers do not run out");
        self.0.push(name.to_lowercase());
        quoted(&name)
    }
}

/// As much of `text` as fits in a name, with room for a number.
fn line_of(text: &str) -> String {
    printable(text).chars().take(56).collect()
}

fn quoted(text: &str) -> String {
    toml::Value::from(text).to_string()
}
