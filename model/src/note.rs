//! The doubts that a number carries: each has a stable code, a plain sentence and what to do.

use std::time::Duration;

use crate::units::{rough_duration, rough_size};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Validity {
    Valid,
    /// The number is right, but needs its note beside it.
    Caveat,
    /// There is no number, or it does not measure what the step asked for.
    Invalid,
}

impl Validity {
    pub fn name(self) -> &'static str {
        match self {
            Self::Valid => "valid",
            Self::Caveat => "caveat",
            Self::Invalid => "invalid",
        }
    }
}

/// A note is stored as text, so an old result reads as it did when it was measured.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Note {
    pub code: String,
    pub text: String,
    pub invalidates: bool,
}

impl Note {
    fn caveat(code: &str, text: impl Into<String>) -> Self {
        Self { code: code.to_owned(), text: text.into(), invalidates: false }
    }

    fn invalid(code: &str, text: impl Into<String>) -> Self {
        Self::caveat(code, text).invalidating()
    }

    pub fn invalidating(self) -> Self {
        Self { invalidates: true, ..self }
    }

    pub fn validity(&self) -> Validity {
        if self.invalidates { Validity::Invalid } else { Validity::Caveat }
    }

    pub fn too_few_writes(drive_writes: f64, wanted: f64) -> Self {
        // Rounded down, so that 0.999 never reads as the 1 that was wanted.
        let shown = (drive_writes * 1000.0).floor() / 1000.0;
        Self::caveat(
            "too-few-writes",
            format!(
                "The step wrote {shown} of the drive's capacity, and the plan wants {wanted}: the \
                 drive may not be worn in. Run the step for longer."
            ),
        )
    }

    pub fn purged_by_discard() -> Self {
        Self::caveat(
            "purged-by-discard",
            "The drive was discarded, not erased, so it may not have started as new. Compare it \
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

    pub fn trim_skipped() -> Self {
        Self::caveat(
            "trim-skipped",
            "The drive has no TRIM, so none was sent. Do not quote what follows as a figure after \
             TRIM.",
        )
    }

    pub fn read_unwritten() -> Self {
        Self::caveat(
            "read-unwritten",
            "The reads covered addresses that were not written since a purge or a TRIM, which a \
             drive may answer without reading its flash. Fill the span first.",
        )
    }

    pub fn depth_not_reached(mean: f64, wanted: u32) -> Self {
        Self::caveat(
            "depth-not-reached",
            format!(
                "The queue held {mean:.1} I/Os on average, not the {wanted} asked for. Lengthen \
                 the step, or free the host's CPU."
            ),
        )
    }

    pub fn idle_gap(gap: Duration) -> Self {
        Self::caveat(
            "idle-gap",
            format!(
                "The drive sat idle for {} before this step, and may have cleaned up meanwhile. \
                 To rule that out, run it alone on a quiet host.",
                rough_duration(gap)
            ),
        )
    }

    pub fn stall(silence: Duration) -> Self {
        Self::caveat(
            "stall",
            format!(
                "No I/O completed for {}. Unless ssdrig itself was paused, look in the kernel's \
                 log for a reset.",
                rough_duration(silence)
            ),
        )
    }

    pub fn poor_overlap(overlap: f64) -> Self {
        Self::caveat(
            "poor-overlap",
            format!(
                "All the bays were working for only {:.0}% of this step. End the step by duration \
                 to keep them together.",
                overlap * 100.0
            ),
        )
    }

    pub fn bay_missing() -> Self {
        Self::caveat(
            "poor-overlap",
            "Another bay did not do all of this step, so this one had less company than the plan \
             asked for. Run it again with every bay working.",
        )
    }

    pub fn point_overridden(key: &str) -> Self {
        Self::caveat(
            "point-overridden",
            format!(
                "The step has its own {key}, so its point's value only names the pass that it was \
                 in. Remove the step's key to sweep it."
            ),
        )
    }

    pub fn no_space(cause: &str) -> Self {
        Self::invalid(
            "io-error",
            format!("{cause}. If the target is a file, free space on its file system."),
        )
    }

    pub fn page_cache() -> Self {
        Self::invalid(
            "page-cache",
            "Direct I/O is not available here, so this measures the host's memory. Put the file on \
             a file system that supports O_DIRECT.",
        )
    }

    pub fn file_backed() -> Self {
        Self::caveat(
            "file-backed",
            "The target is a file, so the file system is measured too, and nothing follows about \
             wear or TRIM. Enroll the device itself to measure a drive.",
        )
    }

    pub fn shortened(by: u32) -> Self {
        Self::caveat(
            "shortened",
            format!(
                "The plan's durations were divided by {by}, so this is a trial. Run it without \
                 --shorten for figures to quote."
            ),
        )
    }

    pub fn span_cut(asked_bytes: u64, used_bytes: u64) -> Self {
        Self::caveat(
            "shortened",
            format!(
                "The span was cut from {} to {} to fit the drive. Use a larger drive, or set a \
                 smaller span.",
                rough_size(asked_bytes),
                rough_size(used_bytes)
            ),
        )
    }

    pub fn block_size_skipped(block_bytes: u32, sector_bytes: u32) -> Self {
        Self::invalid(
            "block-size-skipped",
            format!(
                "The drive's {sector_bytes}-byte sectors cannot take blocks of {block_bytes} \
                 bytes. Leave this point out of comparisons."
            ),
        )
    }

    pub fn too_few_bays(wanted: u32, present: u32) -> Self {
        Self::invalid(
            "too-few-bays",
            format!(
                "This point needs {wanted} bays, and the run has {present}. Give it more drives."
            ),
        )
    }

    pub fn io_error(cause: &str) -> Self {
        Self::invalid(
            "io-error",
            format!("{cause}. Check the drive's health and the kernel's log."),
        )
    }

    pub fn drive_lost(cause: &str) -> Self {
        Self::invalid(
            "drive-lost",
            format!("The drive was lost: {cause}. Put it back and run again."),
        )
    }

    pub fn drive_hung(silence: Duration) -> Self {
        Self::invalid(
            "drive-hung",
            format!(
                "The drive did not answer for {}, and was given up. Reset it before using it again.",
                rough_duration(silence)
            ),
        )
    }

    /// The step was cut short, or never began, for a `reason` outside itself.
    pub fn not_completed(reason: &str) -> Self {
        Self::invalid("not-completed", format!("The step was not completed: {reason}."))
    }
}
