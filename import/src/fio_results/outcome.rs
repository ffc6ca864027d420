//! Decides how a job ended, and what there is to doubt in its figures.

use std::time::Duration;

use ssdrig_model::event::{StepResult, StepStatus};
use ssdrig_model::measurement::Measurement;
use ssdrig_model::note::Note;

use super::load;
use super::options::JobOptions;
use super::schema::JobEntry;
use crate::fio::parse_runtime;

/// The engines whose I/O reaches no storage.
const ENGINES_WITHOUT_STORAGE: [&str; 5] = ["null", "cpuio", "net", "netsplice", "rdma"];

/// The options with which a `time_based` job is meant to end before its `runtime`.
const EARLY_ENDINGS: [&str; 5] = ["steadystate", "ss", "latency_target", "exitall", "read_iolog"];

/// A `time_based` job was cut short if it ran for less than this share of its `runtime`.
const MIN_RUNTIME_SHARE: f64 = 0.9;

pub(super) fn step_result(
    entry: &JobEntry,
    options: &JobOptions,
    measurement: Measurement,
) -> StepResult {
    let mut notes = Vec::new();
    // An error is as likely to be a wrong option as a bad drive, so the step does not count as
    // failed.
    let mut status = StepStatus::Done;
    if entry.total_err > 0 {
        notes.push(Note::fio_ignored_errors(entry.total_err));
    }
    if entry.error != 0 && entry.total_err == 0 {
        notes.push(Note::fio_error(entry.error));
        status = StepStatus::Interrupted;
    } else if measurement.headline().ios == 0 {
        notes.push(Note::fio_did_nothing());
        status = StepStatus::Skipped;
    } else if let Some(runtime) = fixed_runtime(options)
        && measurement.elapsed < runtime.mul_f64(MIN_RUNTIME_SHARE)
    {
        notes.push(Note::fio_cut_short(measurement.elapsed, runtime));
    }
    if let Some(engine) = load::engine(options)
        && ENGINES_WITHOUT_STORAGE.contains(&engine)
    {
        notes.push(Note::fio_without_storage(engine));
    }
    if load::is_buffered(options) {
        notes.push(Note::buffered_job());
    }
    StepResult { status, notes, measurement: Some(measurement) }
}

/// Returns how long the job was to run, if only time was to end it.
fn fixed_runtime(options: &JobOptions) -> Option<Duration> {
    if !options.is_on("time_based") || EARLY_ENDINGS.iter().any(|name| options.is_on(name)) {
        return None;
    }
    parse_runtime(options.get("runtime")?)
}
