//! Translates one fio job into the streams (the concurrent workloads) of a plan's step, and records
//! whatever else the plan must do for the job.

use std::path::Path;

use super::copies::{self, JobCopies};
use super::data::{self, DataSource};
use super::engines::{self, Engine};
use super::job_list::{JobSection, Place, Problem};
use super::limits::{Sizes, Timing};
use super::option_reader::{Directions, OptionReader};
use super::steady_state::SteadyState;
use super::step_keys::StepKeys;
use super::verifying::{Verification, Verify};
use super::{addresses, pacing, values, workload};

/// The options that say what I/O to make up, which fio ignores when it replays a log.
const OPTIONS_UNUSED_IN_REPLAY: &str = "\
    rw rwmixread rwmixwrite bs bsrange bssplit blockalign size filesize io_size offset norandommap \
    random_distribution random_generator percentage_random";

/// A `verify` step is not used for a step that has one of these keys. Such a step may leave much of
/// its span unwritten, and `read_back` reads only what it has written.
const KEYS_THAT_PREVENT_A_VERIFY_STEP: [&str; 7] =
    ["align", "stride", "backwards", "random", "random_every", "trim_first", "latency_target"];

/// One job, after its options have been translated.
#[derive(Debug)]
pub(super) struct FioJob {
    pub name: String,
    /// The place of the job's heading.
    pub place: Place,
    /// The files or drives that the job names.
    pub files: Vec<String>,
    /// Whether `filename` names drives, and not files on a drive.
    pub names_drives: bool,
    /// Whether the job is the first of a run of fio, or of a job file.
    pub starts_a_batch: bool,
    /// Whether the job starts only after all the jobs above it have ended.
    pub has_stonewall: bool,
    /// The name of the job that must end before this one starts.
    pub wait_for: Option<String>,
    /// Whether the end of this job ends those that run beside it.
    pub has_exitall: bool,
    /// The job's `prioclass` and `prio`. Each is 0 if it is not set.
    pub priority: [u64; 2],
    pub work: Work,
    /// The options that do not change the workload, each as `NAME=VALUE`.
    pub ignored_options: Vec<String>,
    /// The ways in which the plan's step differs from what fio would do.
    pub warnings: Vec<String>,
}

/// What a job does to its drive.
#[derive(Debug, PartialEq)]
pub(super) struct Work {
    pub directions: Directions,
    /// The number of copies of the job that fio would run.
    pub numjobs: u64,
    /// The keys of each stream that the job becomes. There are several streams only if the job's
    /// copies cannot be the workers (the threads) of one stream.
    pub streams: Vec<StepKeys>,
    pub is_sequential: bool,
    pub timing: Timing,
    pub steady_state: Option<SteadyState>,
    /// The keys of each gate on the job's step, other than the step's name.
    pub gates: Vec<StepKeys>,
    /// Whether a `flush` step must follow the job.
    pub flushes_after: bool,
    pub verify: Verify,
    /// The bytes of `verify_pattern`.
    pub verify_pattern: Option<Vec<u8>>,
    /// Whether a `verify` step after the job suits its writes, provided that the job runs alone.
    pub suits_verify_step: bool,
    pub has_one_block_size: bool,
    /// Whether the job scatters a small amount of I/O over a large range.
    pub is_sparse: bool,
    /// About how many writes each copy makes in a pass, if that does not depend on the drive.
    pub writes_per_pass: Option<u64>,
}

impl FioJob {
    /// Translates a job's section, or returns all the problems with it.
    pub fn translate(section: JobSection) -> Result<Self, Vec<Problem>> {
        let mut options = OptionReader::new(section.options, section.place.clone());
        // A name is only a label, so a variable in it need not be set.
        let name = options.peek_all("name").last().map(|setting| setting.value.clone());
        let name = name.filter(|name| !name.is_empty()).unwrap_or(section.name);
        options.discard("name");
        let has_stonewall = options.take_flag("stonewall") || section.starts_a_batch;
        let wait_for = options.take_exact("wait_for", |name| Ok(name.to_owned()));
        let has_exitall = options.take_flag("exitall");
        let priority =
            ["prioclass", "prio"].map(|name| options.take_nonzero_count(name).unwrap_or(0));
        if priority != [0, 0] {
            options.warn(
                "The plan sends its I/O at the normal priority. The job's prio or prioclass would \
                 matter only if another program used the drive too.",
            );
        }

        let engine = engines::translate(&mut options);
        let mut files = file_names(&options);
        let is_drive = |file: &String| engine == Engine::UserSpace || file.starts_with("/dev/");
        let names_drives = !files.is_empty() && files.iter().all(is_drive);
        // fio takes a job's name for its file, if that names a device.
        if files.is_empty() && name.starts_with("/dev/") {
            files.push(name.clone());
        }

        let work = match options.take_exact("read_iolog", |path| Ok(path.to_owned())) {
            Some(path) => translate_replay(&mut options, engine, &path),
            None => translate_workload(&mut options, engine),
        };
        let remarks = options.finish()?;
        Ok(Self {
            name,
            place: section.place,
            files,
            names_drives,
            starts_a_batch: section.starts_a_batch,
            has_stonewall,
            wait_for,
            has_exitall,
            priority,
            work,
            ignored_options: remarks.ignored_options,
            warnings: remarks.warnings,
        })
    }
}

/// Returns the files of every `filename`. A colon separates two, unless a backslash escapes it.
fn file_names(options: &OptionReader) -> Vec<String> {
    let mut files = Vec::new();
    for setting in options.peek_all("filename") {
        for file in setting.value.replace("\\:", "\0").split(':') {
            let file = file.replace('\0', ":");
            if !file.is_empty() && !files.contains(&file) {
                files.push(file);
            }
        }
    }
    files
}

fn translate_workload(options: &mut OptionReader, engine: Engine) -> Work {
    let mut keys = StepKeys::default();
    let workload = workload::translate(options, &mut keys);
    let directions = workload.directions;
    if options.take_flag("readonly") && directions != Directions::Reads {
        options.refuse_job("the job changes the drive, so fio refuses it under `--readonly`");
    }
    let copies = JobCopies::translate(options, &workload, engine, &mut keys);
    let coverage = addresses::translate(options, &workload, &mut keys);
    let verification = Verification::take(options, directions);
    data::translate(options, verification.data_source(directions), engine, &mut keys);

    let mut timing = Timing::take(options);
    pacing::translate(options, &workload, &copies, &mut timing, &mut keys);
    let sizes = Sizes::take(options, &workload, coverage, verification.checks_own_writes());
    options.ignore("replay_no_stall");

    let mut streams = Vec::new();
    let mut pass_bytes = None;
    for offset in copies.stream_offsets(options) {
        let mut keys = keys.clone();
        pass_bytes = sizes.push_keys(options, &timing, offset, copies.per_stream, &mut keys);
        copies.push_offset(offset, &mut keys);
        streams.push(keys);
    }

    let is_sequential = !workload.order.is_random();
    let is_fill = is_sequential && directions == Directions::Writes && !timing.is_time_based;
    if is_fill && timing.runtime.is_some() {
        options.warn(
            "The job ends at its runtime even if it has not written its whole size, in fio and in \
             the plan. Its result then gets a note.",
        );
    }

    let flushes_after = take_final_flush(options) && directions.has_writes();
    if flushes_after && sizes.has_several_loops() {
        options
            .warn("fio flushes after each of the job's loops. The plan flushes once, at the end.");
    }

    let steady_state = SteadyState::take(options, &timing);
    let suits_verify_step =
        steady_state.is_none() && !KEYS_THAT_PREVENT_A_VERIFY_STEP.iter().any(|key| keys.has(key));
    let write_percent =
        if directions == Directions::Mixed { 100 - workload.read_percent } else { 100 };
    let writes_in = |bytes: u64| {
        bytes.div_ceil(workload.mean_block_bytes).saturating_mul(write_percent).div_ceil(100)
    };
    Work {
        directions,
        numjobs: copies.numjobs,
        streams,
        is_sequential,
        timing,
        steady_state,
        gates: pacing::take_gates(options, &workload, copies.per_stream),
        flushes_after,
        verify: verification.verify,
        verify_pattern: verification.pattern,
        suits_verify_step,
        has_one_block_size: workload.single_block_bytes.is_some(),
        is_sparse: !is_sequential && timing.runtime.is_none() && sizes.may_touch_little(),
        writes_per_pass: pass_bytes.map(writes_in),
    }
}

fn take_final_flush(options: &mut OptionReader) -> bool {
    let end_fsync = options.take_flag("end_fsync");
    options.take_flag("fsync_on_close") || end_fsync
}

/// Translates a job that replays the log at `path`.
fn translate_replay(options: &mut OptionReader, engine: Engine, path: &str) -> Work {
    let mut keys = StepKeys::default();
    keys.push_string("do", "replay");
    // fio looks for the log from the current folder, and a plan looks from its own folder.
    match Path::new(path).canonicalize() {
        Ok(full_path) => keys.push_string("trace", &full_path.to_string_lossy()),
        Err(_) => {
            keys.push_string("trace", path);
            options.warn(format!(
                "The log {path} is not in the current folder. The plan looks for it in the plan's \
                 own folder."
            ));
        }
    }
    if options.take_flag("replay_no_stall") {
        keys.push_string("timing", "no-idle");
    }
    keys.push("queue_depth", copies::take_depth(options, engine, u64::MAX));
    data::translate(options, DataSource::Buffers, engine, &mut keys);

    // fio ends the job at the end of its log, even with `time_based`.
    let timing = Timing { is_time_based: false, ..Timing::take(options) };
    timing.push_keys(&mut keys);
    for name in ["numjobs", "loops"] {
        options.take(name, |text| values::parse_count_up_to(text, 1));
    }
    for name in OPTIONS_UNUSED_IN_REPLAY.split_whitespace() {
        options.ignore(name);
    }
    Work {
        directions: Directions::Mixed,
        numjobs: 1,
        streams: vec![keys],
        is_sequential: false,
        timing,
        steady_state: None,
        gates: Vec::new(),
        flushes_after: take_final_flush(options),
        verify: Verify::Off,
        verify_pattern: None,
        suits_verify_step: false,
        has_one_block_size: false,
        is_sparse: false,
        writes_per_pass: None,
    }
}
