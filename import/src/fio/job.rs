//! Translates one fio job into the streams (the concurrent workloads) of a plan's step, and records
//! whether a `flush` or `verify` step must follow that step.

use super::copies::JobCopies;
use super::ini::JobSection;
use super::option_reader::{Directions, OptionReader};
use super::step_keys::StepKeys;
use super::{JobFileProblem, limits, values, workload};

/// One job of a job file, after its options have been translated.
#[derive(Debug)]
pub(super) struct FioJob {
    pub name: String,
    /// The line number of the job's heading.
    pub line: usize,
    pub filename: Option<String>,
    /// Whether the job starts only after all the jobs above it have ended.
    pub has_stonewall: bool,
    pub directions: Directions,
    /// The number of copies of the job that fio would run.
    pub numjobs: u64,
    /// The keys of each stream that the job becomes. There are several streams only if the job's
    /// copies cannot be the workers (the threads) of one stream.
    pub streams: Vec<StepKeys>,
    /// Whether a `flush` step must follow the job.
    pub flushes_after: bool,
    pub verify: Verify,
    /// The options that do not change the workload, each as `NAME=VALUE`.
    pub ignored_options: Vec<String>,
    /// The ways in which the plan's step differs from what fio would do.
    pub warnings: Vec<String>,
}

/// How the plan carries out a job's `verify` option.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Verify {
    Off,
    /// The job only reads, and its step checks the data that an earlier job wrote.
    WhileReading,
    /// The job writes, and a `verify` step after it reads the data back.
    AfterWriting,
}

impl FioJob {
    /// Translates a job's section, or returns all the problems with it.
    pub fn translate(section: JobSection) -> Result<Self, Vec<JobFileProblem>> {
        let mut options = OptionReader::new(section.options, section.line);
        let mut warnings = Vec::new();

        let name = options.take_text("name").unwrap_or(section.name);
        // `filename` is read with `peek`, which leaves it in `options`. `finish` then lists it as
        // ignored, so that it also becomes a comment in the plan.
        let filename = options.peek("filename").map(str::to_owned);
        let has_stonewall = options.take_flag("stonewall");
        limits::warn_about_ramp_time(&options, &mut warnings);

        let mut keys = StepKeys::default();
        let workload = workload::translate(&mut options, &mut keys, &mut warnings);
        let directions = workload.directions;
        let copies = JobCopies::translate(&mut options, workload.order, &mut keys);
        limits::translate(&mut options, &workload, copies.workers, &mut keys);
        let mut streams = copies.make_streams(&mut options, &keys);

        let end_fsync = options.take_flag("end_fsync");
        let fsync_on_close = options.take_flag("fsync_on_close");
        let flushes_after = directions.has_writes() && (end_fsync || fsync_on_close);
        let verify = translate_verify(&mut options, directions, &mut streams, &mut warnings);
        warn_about_page_cache(&options, &mut warnings);

        Ok(Self {
            name,
            line: section.line,
            filename,
            has_stonewall,
            directions,
            numjobs: copies.numjobs,
            streams,
            flushes_after,
            verify,
            ignored_options: options.finish()?,
            warnings,
        })
    }
}

/// Translates `verify` and `do_verify`. The kind of checksum that `verify` names does not matter,
/// because ssdrig checks data in its own way.
fn translate_verify(
    options: &mut OptionReader,
    directions: Directions,
    streams: &mut [StepKeys],
    warnings: &mut Vec<String>,
) -> Verify {
    let do_verify = options.take("do_verify", values::parse_count) != Some(0);
    let has_checksum = options
        .take("verify", |checksum| Ok(!matches!(checksum, "0" | "none" | "null")))
        .unwrap_or(false);
    if !do_verify || !has_checksum {
        return Verify::Off;
    }

    if directions.has_writes() {
        warnings.push(
            "The plan verifies once, after the job, whereas fio verifies after each pass."
                .to_owned(),
        );
        return Verify::AfterWriting;
    }
    for keys in streams {
        keys.push("verify", true);
    }
    Verify::WhileReading
}

/// Warns if the job leaves fio to its default of buffered I/O. A job that asks for buffered I/O is
/// refused by [`OptionReader::finish`] instead.
fn warn_about_page_cache(options: &OptionReader, warnings: &mut Vec<String>) {
    if options.peek("direct").is_none() && options.peek("buffered").is_none() {
        warnings.push(
            "Without direct=1, fio measures the page cache. The plan uses direct I/O.".to_owned(),
        );
    }
}
