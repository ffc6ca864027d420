//! The notes (warnings on a row of results) about a job that was imported from fio's output.

use super::Note;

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
