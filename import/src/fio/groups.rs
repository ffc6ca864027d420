//! Sorts the jobs into *groups*, each of which fio runs at the same time and a plan runs as one
//! step, and settles whatever involves more than one job.

use std::time::Duration;

use indexmap::{IndexMap, IndexSet};
use ssdrig_model::text::Complaint;

use super::job::{FioJob, Work};
use super::job_list::Problem;
use super::option_reader::Directions;
use super::verifying::Verify;

/// A step can remember this many writes that it has yet to read back.
const MAX_READ_BACK: u64 = 1_000_000;

/// Jobs that run at the same time.
#[derive(Debug)]
pub(super) struct Group {
    /// There is always at least one job.
    pub jobs: Vec<FioJob>,
    /// How long the drive is idle before the first of the jobs starts.
    pub idle_before: Duration,
}

impl Group {
    pub fn stream_count(&self) -> usize {
        self.jobs.iter().map(|job| job.work.streams.len()).sum()
    }
}

/// Returns the groups in the order in which they run, and adds to `warnings`.
pub(super) fn arrange(
    jobs: Vec<FioJob>,
    warnings: &mut Vec<String>,
) -> Result<Vec<Group>, Problem> {
    warnings.extend(warning_about_drives(&jobs));
    let mut groups = split_into_groups(jobs)?;
    for group in &mut groups {
        keep_one_drives_jobs(group)?;
        check_group(group)?;
        choose_verification(group, warnings);
    }
    warnings.extend(warning_about_files(&groups));
    check_verify_follows_write(&groups)?;
    place_start_delays(&mut groups, warnings);
    Ok(groups)
}

fn problem_with(job: &FioJob, cause: &str) -> Problem {
    Problem { place: job.place.clone(), complaint: Complaint::new(cause) }
}

/// Starts a group at each `stonewall`, and at each `wait_for` that has the same effect.
fn split_into_groups(jobs: Vec<FioJob>) -> Result<Vec<Group>, Problem> {
    let mut groups: Vec<Group> = Vec::new();
    for job in jobs {
        if !job.has_stonewall
            && let Some(Group { jobs: running, .. }) = groups.last_mut()
        {
            let is_awaited = |other: &FioJob| job.wait_for.as_ref() == Some(&other.name);
            let first = &running[0];
            let starts_with_them =
                first.has_stonewall || first.wait_for.is_none() || first.wait_for == job.wait_for;
            if starts_with_them && !running.iter().any(is_awaited) {
                running.push(job);
                continue;
            }
            if !running.iter().all(is_awaited) {
                return Err(problem_with(
                    &job,
                    "`wait_for` would start a job while others are still running, and a step \
                     starts only when the one before it has ended",
                ));
            }
        }
        groups.push(Group { jobs: vec![job], idle_before: Duration::ZERO });
    }
    Ok(groups)
}

/// Names every drive, if the jobs have several.
fn warning_about_drives(jobs: &[FioJob]) -> Option<String> {
    let mut names = IndexSet::new();
    for job in jobs.iter().filter(|job| has_drives(job) || job.files.len() > 1) {
        names.extend(job.files.iter().map(String::as_str));
    }
    if names.len() < 2 {
        return None;
    }
    Some(format!(
        "fio runs on {}. The plan names no drive, and runs all of its steps on each one that you \
         give it. To run on several at once, use `ssdrig run PLAN --drive A --drive B --set \
         target.together=true`.",
        Vec::from_iter(names).join(", ")
    ))
}

fn warning_about_files(groups: &[Group]) -> Option<String> {
    let jobs: Vec<&FioJob> = groups.iter().flat_map(|group| &group.jobs).collect();
    let first = jobs[0];
    // Without `filename`, fio makes a file for each copy of each job.
    let has_several_files = if first.files.is_empty() {
        jobs.len() > 1 || first.work.numjobs > 1
    } else {
        jobs.iter().any(|job| job.files != first.files)
    };
    if !has_several_files {
        return None;
    }
    Some(
        "Unless they share one filename, fio's jobs each have their own file. In the plan they \
         share one drive, so jobs that have the same offset use the same addresses."
            .to_owned(),
    )
}

fn has_drives(job: &FioJob) -> bool {
    job.names_drives || job.files.iter().any(|file| file.starts_with("/dev/"))
}

/// If the group gives the same work to each of several drives, keeps only the first drive's jobs.
fn keep_one_drives_jobs(group: &mut Group) -> Result<(), Problem> {
    if !group.jobs.iter().all(has_drives) {
        return Ok(());
    }
    let mut work_by_drive: IndexMap<&[String], Vec<&Work>> = IndexMap::new();
    for job in &group.jobs {
        work_by_drive.entry(&job.files).or_default().push(&job.work);
    }

    let first_drive = group.jobs[0].files.clone();
    if work_by_drive.values().all(|work| *work == work_by_drive[0]) {
        group.jobs.retain(|job| job.files == first_drive);
    } else if let Some(job) = group.jobs.iter().find(|job| job.files != first_drive)
        && job.names_drives
    {
        return Err(problem_with(
            job,
            "`filename` gives different work to different drives at the same time, but a plan \
             runs the same steps on each of its drives",
        ));
    }
    Ok(())
}

/// Checks that the group's jobs can be the streams (the concurrent workloads) of one step.
fn check_group(group: &Group) -> Result<(), Problem> {
    let first = &group.jobs[0].work;
    let runs_alone = group.stream_count() == 1;
    let all_end_together = group.jobs.iter().all(|job| job.work.timing == first.timing)
        && (first.timing.is_time_based || group.jobs.len() == 1);

    for job in &group.jobs {
        let work = &job.work;
        let cause = if job.has_exitall && !all_end_together {
            "`exitall` ends every job when the first one ends, but each stream of a step runs to \
             its own limit"
        } else if work.steady_state != first.steady_state
            || (work.steady_state.is_some() && !all_end_together)
        {
            "`steadystate` can be imported only if the jobs that run at the same time have the \
             same limit and times"
        } else if job.priority != group.jobs[0].priority {
            "`prio` or `prioclass` gives one job priority over another, which a plan cannot do"
        } else if work.gates != first.gates
            || (!work.gates.is_empty() && work.steady_state.is_some())
        {
            "`max_latency`, `rate_min` and `rate_iops_min` can be imported only if the jobs that \
             run at the same time have the same limits, and no steadystate"
        } else if work.verify == Verify::InsteadOfWriting && !runs_alone {
            "`verify_only` can be imported only for a job that runs alone"
        } else {
            continue;
        };
        return Err(problem_with(job, cause));
    }
    Ok(())
}

/// Makes a job read back its own writes if no later step could verify them, and adds the keys that
/// verify.
fn choose_verification(group: &mut Group, warnings: &mut Vec<String>) {
    let runs_alone = group.stream_count() == 1;
    for job in &mut group.jobs {
        let work = &mut job.work;
        work.suits_verify_step &= runs_alone;
        // fio also verifies after each pass, however large its backlog may be.
        let most_writes = work.writes_per_pass.unwrap_or(u64::MAX).clamp(1, MAX_READ_BACK);
        let needs_limit = match work.verify {
            // After random writes, a `verify` step reads their whole span.
            Verify::AfterWriting => !work.suits_verify_step || work.is_sparse,
            Verify::ReadBack(writes) => writes > most_writes,
            _ => false,
        };
        if needs_limit {
            work.verify = Verify::ReadBack(most_writes);
            warnings.push(format!(
                "The plan verifies after every {most_writes} writes and at the job's end, whereas \
                 fio verifies after each pass."
            ));
        }

        for keys in &mut work.streams {
            match work.verify {
                Verify::WhileReading => keys.push("verify", true),
                Verify::ReadBack(writes) => keys.push("read_back", writes),
                Verify::AfterWriting => warnings.push(
                    "The plan verifies once, after the job, whereas fio verifies after each pass."
                        .to_owned(),
                ),
                Verify::Off | Verify::InsteadOfWriting => {}
            }
        }
    }
}

/// Checks that each job which verifies an earlier job's data comes after a job that writes it.
fn check_verify_follows_write(groups: &[Group]) -> Result<(), Problem> {
    let mut last_change: Option<&Work> = None;
    let mut group_of_last_change = 0;
    for (index, job) in groups
        .iter()
        .enumerate()
        .flat_map(|(index, group)| group.jobs.iter().map(move |job| (index, job)))
    {
        let work = &job.work;
        if !matches!(work.verify, Verify::WhileReading | Verify::InsteadOfWriting) {
            if work.directions != Directions::Reads {
                last_change = Some(work);
                group_of_last_change = index;
            }
            continue;
        }

        let cause = match last_change {
            None => "no earlier job writes, and a plan verifies only the data that it has written",
            Some(change) if change.directions == Directions::Trims => {
                "the job before it trims, and ssdrig does not check trimmed addresses"
            }
            Some(_) if group_of_last_change == index => {
                "it checks the writes of a job that runs at the same time; add `stonewall`"
            }
            Some(change)
                if work.verify_pattern.is_some()
                    && work.verify_pattern != change.verify_pattern =>
            {
                "its verify_pattern is not the one that the job before it writes"
            }
            Some(_) => continue,
        };
        return Err(problem_with(job, &format!("`verify` cannot be imported: {cause}")));
    }
    Ok(())
}

/// Translates `startdelay`, which fio counts from its own start, and not from a job's `stonewall`.
fn place_start_delays(groups: &mut [Group], warnings: &mut Vec<String>) {
    // This is the least time that fio can have run for when the group's turn comes.
    let mut elapsed = Duration::ZERO;
    let mut is_elapsed_exact = true;
    for group in groups {
        if group.jobs[0].starts_a_batch {
            elapsed = Duration::ZERO;
            is_elapsed_exact = true;
        }
        let start_of = |job: &FioJob| job.work.timing.start_delay.max(elapsed);
        let first_start = group.jobs.iter().map(start_of).min().unwrap_or_default();
        group.idle_before = first_start - elapsed;
        if !is_elapsed_exact && group.jobs.iter().any(|job| start_of(job) > elapsed) {
            warnings.push(
                "fio counts startdelay from its own start. The plan cannot know how long the \
                 earlier jobs take, so it may wait longer than fio."
                    .to_owned(),
            );
        }

        let mut last_end = elapsed;
        for job in &mut group.jobs {
            let start = start_of(job);
            if start > first_start {
                for keys in &mut job.work.streams {
                    keys.push_duration("start_delay", start - first_start);
                }
            }
            let work = &job.work;
            let length =
                if work.steady_state.is_none() { work.timing.fixed_length() } else { None };
            is_elapsed_exact &= length.is_some();
            last_end = last_end.max(start + length.unwrap_or_default());
        }
        elapsed = last_end;
    }
}
