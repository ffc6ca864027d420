//! Checks that involve more than one job of a job file.

use ssdrig_model::text::Complaint;

use super::JobFileProblem;
use super::job::{FioJob, Verify};

/// Checks that a group of jobs, which fio runs at the same time, can be the streams (the concurrent
/// workloads) of one step.
pub(super) fn check_group(group: &[FioJob]) -> Result<(), JobFileProblem> {
    let stream_count: usize = group.iter().map(|job| job.streams.len()).sum();
    if stream_count > 1
        && let Some(job) = group.iter().find(|job| job.verify == Verify::AfterWriting)
    {
        let complaint =
            Complaint::new("`verify` cannot be imported for jobs that run at the same time")
                .help("add stonewall");
        return Err(JobFileProblem { line: job.line, complaint });
    }

    let Some(first_filename) = &group[0].filename else { return Ok(()) };
    for job in group {
        if let Some(filename) = &job.filename
            && filename != first_filename
        {
            let complaint = Complaint::new(
                "`filename` differs between jobs that run at the same time, but a plan runs the \
                 same steps on each of its drives",
            )
            .help(
                "import one drive's jobs, and give the plan several drives with \
                 --set target.together=true",
            );
            return Err(JobFileProblem { line: job.line, complaint });
        }
    }
    Ok(())
}

/// Checks that each job which verifies its reads comes after a job that writes.
pub(super) fn check_verify_follows_write(jobs: &[FioJob]) -> Result<(), JobFileProblem> {
    for job in jobs {
        if job.directions.has_writes() {
            break;
        }
        if job.verify == Verify::WhileReading {
            let complaint = Complaint::new(
                "`verify` cannot be imported: no earlier job writes, and a plan verifies only the \
                 data that it has written",
            );
            return Err(JobFileProblem { line: job.line, complaint });
        }
    }
    Ok(())
}

/// Returns whether fio would run these jobs on more than one file. `jobs` must not be empty.
pub(super) fn uses_several_files(jobs: &[FioJob]) -> bool {
    let first = &jobs[0];
    let Some(filename) = &first.filename else {
        // Without `filename`, fio makes a file for each copy of each job.
        return jobs.len() > 1 || first.numjobs > 1;
    };

    // A colon separates the files in `filename`, unless a backslash escapes it.
    let lists_several_files = filename.replace("\\:", "").contains(':');
    lists_several_files || jobs.iter().any(|job| job.filename != first.filename)
}
