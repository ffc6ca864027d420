//! The notes (warnings on a row of results) about a job that was imported from fio's output.

use std::time::Duration;

use super::Note;
use crate::units::rough_duration;

impl Note {
    /// The job ended with the error number `errno`, which belongs to the system that fio ran on.
    pub fn fio_error(errno: i64) -> Self {
        let text = format!(
            "fio stopped this job with error {errno}, so its figures cover only what came before. \
             fio's own messages say why."
        );
        Self::invalid("fio-error", text)
    }

    pub fn fio_did_nothing() -> Self {
        Self::invalid("fio-error", "fio did no I/O in this job. Its own messages may say why.")
    }

    pub fn fio_ignored_errors(count: u64) -> Self {
        let text = format!(
            "{count} of the job's I/Os failed, and `continue_on_error` made fio carry on. A failed \
             I/O may be much faster or slower than a good one."
        );
        Self::caveat("fio-ignored-errors", text)
    }

    pub fn fio_cut_short(elapsed: Duration, runtime: Duration) -> Self {
        let text = format!(
            "The job ran for {} of its runtime of {}. fio was probably interrupted.",
            rough_duration(elapsed),
            rough_duration(runtime)
        );
        Self::caveat("fio-cut-short", text)
    }

    pub fn fio_without_storage(engine: &str) -> Self {
        let text = format!("With `ioengine={engine}`, fio sends no I/O to any drive.");
        Self::caveat("fio-no-drive", text)
    }

    /// The job's options give this queue `depth`, and its figures another.
    pub fn fio_other_depth(depth: u32) -> Self {
        let text = format!(
            "The options give a queue depth of {depth}, but fio sent few I/Os at that depth. They \
             may be another job's, because fio echoes only one set of global options."
        );
        Self::caveat("fio-other-depth", text)
    }

    pub fn staggered_copies() -> Self {
        Self::caveat(
            "staggered-copies",
            "The job's copies started at different times, so their total is more than the drive \
             did at once.",
        )
    }

    pub fn buffered_job() -> Self {
        Self::caveat(
            "buffered",
            "The job has no `direct=1`, so its figures may be those of the page cache, and not of \
             the drive. ssdrig always bypasses that cache.",
        )
    }

    pub fn concurrent_jobs() -> Self {
        Self::caveat(
            "concurrent-jobs",
            "Other jobs of the same fio group used the drive too, so this row has only a part of \
             its load. With `group_reporting`, fio gives one row for them all.",
        )
    }

    pub fn unlisted_jobs() -> Self {
        Self::caveat(
            "unlisted-jobs",
            "fio added up a group of jobs, and recorded the options of only one. The others may \
             have sent a different load.",
        )
    }
}
