//! The notes (warnings on a row of results) which say that a drive was not put in the state that
//! its plan asked for.
//!
//! A *purge* is a step that erases the drive. If the drive cannot be erased, a purge may TRIM
//! (discard) or overwrite all of it instead.

use super::Note;
use crate::units::{rough_count, rough_size};

impl Note {
    /// The step wrote `drive_writes` times the drive's capacity, which is less than `wanted`.
    pub fn too_few_writes(drive_writes: f64, wanted: f64) -> Self {
        // The figure is rounded down, so that 0.9999 never reads as the 1 that was wanted.
        let shown = if drive_writes < 0.001 {
            rough_count(drive_writes)
        } else {
            ((drive_writes * 1000.0).floor() / 1000.0).to_string()
        };
        let text = format!(
            "The step wrote {shown} times the drive's capacity, and its min_drive_writes is \
             {wanted}, so the drive may not be fully preconditioned. Run the step for longer."
        );
        Self::caveat(Self::TOO_FEW_WRITES, text)
    }

    /// A step that was to write its whole span in order was ended by its duration first.
    pub fn fill_cut_short(written_bytes: u64, span_bytes: u64) -> Self {
        let text = format!(
            "The step's duration ended it after it had written {} of its span of {}, so the span \
             is not filled. To fill it, lengthen the duration or leave it out.",
            rough_size(written_bytes),
            rough_size(span_bytes)
        );
        Self::caveat("fill-cut-short", text)
    }

    pub fn purged_by_discard() -> Self {
        Self::caveat(
            "purged-by-discard",
            "The drive was TRIMmed, not erased, so it may not have started as new. Compare it \
             only with drives purged the same way.",
        )
    }

    pub fn purged_by_overwrite() -> Self {
        Self::caveat(
            "purged-by-overwrite",
            "The drive was overwritten with zeros, not erased, so it started full. Compare it only \
             with drives purged the same way.",
        )
    }

    /// The drive has an erase command, but was purged some other way. `obstacle` says why, and is
    /// worded to follow "because".
    pub fn erase_refused(obstacle: &str) -> Self {
        let text = format!("The drive was purged another way, because {obstacle}.");
        Self::caveat("erase-refused", text)
    }

    pub fn trim_skipped() -> Self {
        Self::caveat(
            Self::TRIM_SKIPPED,
            "The drive has no TRIM, so none was sent. Do not quote what follows as a figure after \
             TRIM.",
        )
    }

    pub fn self_test_skipped() -> Self {
        Self::caveat(
            Self::SELF_TEST_SKIPPED,
            "The drive has no self-test, so none was run. Judge it by the other steps.",
        )
    }

    pub fn read_unwritten() -> Self {
        Self::caveat(
            "read-unwritten",
            "The step read addresses that have not been written since a purge or a TRIM. A drive \
             can answer such reads without reading its flash. Fill the span first.",
        )
    }

    pub fn write_cache_unset() -> Self {
        Self::caveat(
            "write-cache-unset",
            "The drive's write cache cannot be set as the plan asks, and was left as it was. \
             Compare the drive only with others that had the same setting.",
        )
    }

    /// `--shorten` divided the durations by `divisor`.
    pub fn shortened(divisor: u32) -> Self {
        let text = format!(
            "The plan's durations were divided by {divisor}, so this run is only a trial. Run it \
             without --shorten to get figures that you can quote."
        );
        Self::caveat(Self::SHORTENED, text)
    }

    pub fn span_cut(asked_bytes: u64, used_bytes: u64) -> Self {
        let text = format!(
            "The span was cut from {} to {} to fit the drive. Use a larger drive, or set a smaller \
             span.",
            rough_size(asked_bytes),
            rough_size(used_bytes)
        );
        Self::caveat(Self::SHORTENED, text)
    }

    pub fn not_steady(rounds: u32) -> Self {
        let text = format!(
            "The drive was not steady after {rounds} rounds, so do not quote this as its steady \
             state. Allow more rounds, or longer ones."
        );
        Self::caveat("not-steady", text)
    }

    /// The drive became steady after random writes of only `drive_writes` times its capacity.
    pub fn early_plateau(drive_writes: f64) -> Self {
        let text = format!(
            "The drive was steady after random writes of only {} times its capacity, so it may \
             still slow down later. To be sure, set min_drive_writes = 1 on the rounds step.",
            rough_count(drive_writes)
        );
        Self::caveat(Self::EARLY_PLATEAU, text)
    }
}
