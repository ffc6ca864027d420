//! Translates `numjobs`, `iodepth` and the offsets: how many copies of a job run, how deep each
//! one's queue is, and where each one starts.
//!
//! In fio, each copy does the whole job. In a plan, a *stream* is one workload of a step, and its
//! *workers* are the threads that send its I/O. Copies that do random I/O on the same range of
//! addresses become the workers of one stream. A stream's workers share its byte limit and its
//! rate, so the job's byte limit and rate are multiplied by the number of copies in the stream. If
//! the job is sequential or has an `offset_increment`, each copy becomes a stream of its own.

use super::engines::Engine;
use super::option_reader::{Directions, OptionReader};
use super::step_keys::StepKeys;
use super::values::{self, SizeOrPercent};
use super::workload::{JobWorkload, format_block_size};

const MAX_WORKERS: u64 = 64;
const MAX_STREAMS: u64 = 64;
const MAX_QUEUE_DEPTH: u64 = 1024;

/// The copies of a job that fio would run.
pub(super) struct JobCopies {
    pub numjobs: u64,
    /// The number of copies in each stream, which is either 1 or `numjobs`.
    pub per_stream: u64,
    /// The queue depth that each copy really reaches.
    pub depth: u64,
    /// The queue depth of each worker, which may be less or more than a copy's.
    worker_depth: u64,
    offset: Option<SizeOrPercent>,
    offset_increment: Option<SizeOrPercent>,
    offset_align_bytes: Option<u64>,
}

impl JobCopies {
    /// Takes the options, and adds `queue_depth` and `workers` to `keys`.
    pub fn translate(
        options: &mut OptionReader,
        workload: &JobWorkload,
        engine: Engine,
        keys: &mut StepKeys,
    ) -> Self {
        let offset = options.take_size_or_percent("offset");
        let offset_increment = options.take_size_or_percent("offset_increment");
        let offset_align_bytes = options.take_size_pair("offset_align", Directions::Reads)[0];

        let is_random = workload.order.is_random();
        let can_be_workers = is_random && offset_increment.is_none();
        let max_stream_depth = MAX_QUEUE_DEPTH * if is_random { MAX_WORKERS } else { 1 };
        let max_numjobs = if can_be_workers { max_stream_depth } else { MAX_STREAMS };
        let numjobs = options
            .take("numjobs", |text| values::parse_count_up_to(text, max_numjobs))
            .unwrap_or(1);
        let per_stream = if can_be_workers { numjobs } else { 1 };

        let mut depth = take_depth(options, engine, max_stream_depth);
        if workload.directions == Directions::Trims && engine == Engine::Asynchronous && depth > 1 {
            options.warn(format!(
                "The job's ioengine waits for each TRIM, so fio runs iodepth={depth} at a depth \
                 of 1. The plan does the same."
            ));
            depth = 1;
        }

        // If a stream cannot have a worker for each copy, it spreads the same total depth over
        // the nearest number of workers that it can have.
        let stream_depth = depth.saturating_mul(per_stream);
        let fits = |workers: &u64| {
            stream_depth.is_multiple_of(*workers) && stream_depth / workers <= MAX_QUEUE_DEPTH
        };
        let candidates = (1..=MAX_WORKERS).filter(fits);
        let workers = candidates.min_by_key(|workers| workers.abs_diff(per_stream));
        if workers.is_none() {
            options.refuse_job(&format!(
                "`numjobs` and `iodepth` make a depth of {stream_depth}, which cannot be shared \
                 among {MAX_WORKERS} workers with at most {MAX_QUEUE_DEPTH} each"
            ));
        }
        let workers = workers.unwrap_or(per_stream);
        let worker_depth = stream_depth / workers;
        keys.push("queue_depth", worker_depth);
        if workers > 1 {
            keys.push("workers", workers);
        }
        Self {
            numjobs,
            per_stream,
            depth,
            worker_depth,
            offset,
            offset_increment,
            offset_align_bytes,
        }
    }

    /// Scales a number of I/Os that goes with one copy's queue to one worker's queue.
    pub fn per_worker(&self, ios: u64) -> u64 {
        ios.saturating_mul(self.worker_depth).div_ceil(self.depth)
    }

    /// Returns where each stream starts, or `None` for one that starts at the start of the drive.
    pub fn stream_offsets(&self, options: &mut OptionReader) -> Vec<Option<SizeOrPercent>> {
        let Some(increment) = self.offset_increment else {
            return vec![self.offset; (self.numjobs / self.per_stream) as usize];
        };
        let mut offsets = Vec::new();
        for index in 0..self.numjobs {
            let distance = increment.times(index);
            let offset = match self.offset {
                None => Some(distance),
                Some(first_offset) => first_offset.plus(distance),
            };
            if offset.is_none() {
                options.refuse_job(
                    "`offset` and `offset_increment` must both be sizes, or both percentages",
                );
            }
            offsets.push(offset);
        }
        offsets
    }

    /// Adds the keys that make a stream start at `offset`.
    pub fn push_offset(&self, offset: Option<SizeOrPercent>, keys: &mut StepKeys) {
        let Some(offset) = offset else { return };
        keys.push_string("offset", &offset.to_string());
        // fio aligns only an offset that is a percentage.
        if let SizeOrPercent::Percent(1..) = offset
            && let Some(align_bytes) = self.offset_align_bytes
        {
            keys.push_string("offset_align", &format_block_size(align_bytes));
        }
    }
}

/// Takes `iodepth`, and returns the queue depth that `engine` would really reach.
pub(super) fn take_depth(options: &mut OptionReader, engine: Engine, max_depth: u64) -> u64 {
    let max_depth = if engine == Engine::Synchronous { u64::MAX } else { max_depth };
    let depth = options.take("iodepth", |text| values::parse_count_up_to(text, max_depth));
    match depth {
        Some(depth @ 2..) if engine == Engine::Synchronous => {
            options.warn(format!(
                "The job's ioengine is synchronous, so fio runs iodepth={depth} at a depth of 1. \
                 The plan does the same."
            ));
            1
        }
        _ => depth.unwrap_or(1),
    }
}
