//! Translates `verify` and its relatives. The kind of checksum that `verify` names does not matter,
//! because ssdrig checks data in its own way.

use super::data::{self, DataSource};
use super::option_reader::{Directions, OptionReader};
use super::values;

/// ssdrig recognises a repeated pattern only if its length divides this.
const VERIFIABLE_PATTERN_BYTES: usize = 8;

/// How the plan carries out a job's `verify` option.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Verify {
    Off,
    /// The job only reads, and its step checks the data that an earlier job wrote.
    WhileReading,
    /// The job writes, and a `verify` step after it reads the data back.
    AfterWriting,
    /// The job's own step reads its writes back, whenever it has made this many.
    ReadBack(u64),
    /// The job skips its writes, and is only a `verify` step.
    InsteadOfWriting,
}

/// A job's options for verifying.
pub(super) struct Verification {
    pub verify: Verify,
    /// The bytes of `verify_pattern`.
    pub pattern: Option<Vec<u8>>,
    /// Whether the job writes data that can be verified, even if it does not verify it itself.
    fills_buffers: bool,
}

impl Verification {
    pub fn take(options: &mut OptionReader, directions: Directions) -> Self {
        let pattern = options.take_exact("verify_pattern", data::parse_pattern);
        // A pattern turns verifying on, unless `verify` turns it off.
        let fills_buffers = options
            .take("verify", |checksum| Ok(!matches!(checksum, "0" | "none" | "null")))
            .unwrap_or(pattern.is_some());
        let do_verify = options.take("do_verify", values::parse_count) != Some(0);
        let verify_only = options.take_flag("verify_only");
        let backlog = options.take_nonzero_count("verify_backlog");
        let batch = options.take_nonzero_count("verify_backlog_batch");

        let verify = match (directions, backlog) {
            _ if !fills_buffers || !do_verify => Verify::Off,
            (Directions::Trims, _) => Verify::Off,
            (Directions::Reads, _) => Verify::WhileReading,
            _ if verify_only => Verify::InsteadOfWriting,
            (_, Some(backlog)) => Verify::ReadBack(backlog),
            (_, None) => Verify::AfterWriting,
        };
        // With `verify_only`, fio writes nothing, so a plan that wrote would destroy the data.
        if verify_only && verify == Verify::Off && directions != Directions::Reads {
            options.refuse_job("`verify_only` leaves this job with nothing to do");
        }
        if matches!(verify, Verify::ReadBack(_)) && batch.is_some() && batch < backlog {
            options.warn(
                "With a smaller verify_backlog_batch, fio leaves some writes to verify at the end. \
                 The plan reads back the whole backlog each time.",
            );
        }
        if verify != Verify::Off
            && let Some(pattern) = &pattern
            && !VERIFIABLE_PATTERN_BYTES.is_multiple_of(pattern.len())
        {
            options.refuse_job(&format!(
                "`verify_pattern` has {} bytes, and ssdrig can verify a pattern of only 1, 2, 4 or 8",
                pattern.len()
            ));
        }
        Self { verify, pattern, fills_buffers }
    }

    /// Whether the job both writes, and reads back what it wrote.
    pub fn checks_own_writes(&self) -> bool {
        matches!(self.verify, Verify::AfterWriting | Verify::ReadBack(_))
    }

    pub fn data_source(&self, directions: Directions) -> DataSource<'_> {
        if !directions.has_writes() {
            DataSource::None
        } else if self.fills_buffers {
            DataSource::Verify(self.pattern.as_deref())
        } else {
            DataSource::Buffers
        }
    }
}
