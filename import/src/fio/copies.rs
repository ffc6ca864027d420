//! Translates `numjobs`, `offset` and `offset_increment`: how many copies of a job run, and where
//! each one starts.
//!
//! In fio, each copy does the whole job. In a plan, a *stream* is one workload of a step, and its
//! *workers* are the threads that send its I/O. Copies that do random I/O on the same range of
//! addresses become the workers of one stream. A stream's workers share its byte limit and its
//! rate, so [`limits`](super::limits) multiplies the job's byte limit and rate by the number of
//! workers. If the job is sequential or has an `offset_increment`, each copy becomes a stream of
//! its own instead.

use super::option_reader::OptionReader;
use super::step_keys::StepKeys;
use super::values::{self, SizeOrPercent};
use super::workload::AccessOrder;

const MAX_NUMJOBS: u64 = 64;

/// The copies of a job that fio would run.
pub(super) struct JobCopies {
    pub numjobs: u64,
    /// The number of workers in each stream, which is either 1 or `numjobs`.
    pub workers: u64,
    offset: Option<SizeOrPercent>,
    offset_increment: Option<SizeOrPercent>,
}

impl JobCopies {
    /// Takes the options, and adds `workers` to `keys` if the copies become workers.
    pub fn translate(options: &mut OptionReader, order: AccessOrder, keys: &mut StepKeys) -> Self {
        let numjobs = options
            .take("numjobs", |text| values::parse_count_up_to(text, MAX_NUMJOBS))
            .unwrap_or(1);
        let offset = options.take_size_or_percent("offset");
        let offset_increment = options.take_size_or_percent("offset_increment");

        let can_be_workers = order == AccessOrder::Random && offset_increment.is_none();
        let workers = if can_be_workers { numjobs } else { 1 };
        if workers > 1 {
            keys.push("workers", workers);
        }
        Self { numjobs, workers, offset, offset_increment }
    }

    /// Returns the keys of each stream: the `shared_keys`, and then the stream's own offset.
    pub fn make_streams(
        &self,
        options: &mut OptionReader,
        shared_keys: &StepKeys,
    ) -> Vec<StepKeys> {
        let mut streams = Vec::new();
        for stream_index in 0..self.numjobs / self.workers {
            let mut keys = shared_keys.clone();
            match self.stream_offset(stream_index) {
                Ok(Some(offset)) => keys.push_string("offset", &offset.to_string()),
                Ok(None) => {}
                Err(cause) => {
                    options.refuse_job(cause);
                    return Vec::new();
                }
            }
            streams.push(keys);
        }
        streams
    }

    /// Returns where a stream starts, or `None` if the job sets neither offset option.
    fn stream_offset(&self, stream_index: u64) -> Result<Option<SizeOrPercent>, &'static str> {
        let Some(increment) = self.offset_increment else { return Ok(self.offset) };
        let distance = increment.times(stream_index);
        let Some(first_offset) = self.offset else { return Ok(Some(distance)) };

        match first_offset.plus(distance) {
            Some(offset) => Ok(Some(offset)),
            None => Err("`offset` and `offset_increment` must both be sizes, or both percentages"),
        }
    }
}
