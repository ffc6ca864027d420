//! The doubts that a number carries: each has a stable code, a plain sentence and what to do.

mod host;

use std::time::Duration;

use crate::units::{rough_count, rough_duration, rough_size, size};
use crate::verification::{Flaw, Flaws, Verification};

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
    pub const EARLY_PLATEAU: &str = "early-plateau";
    pub const TOO_FEW_WRITES: &str = "too-few-writes";
    const BLOCK_SIZE_SKIPPED: &str = "block-size-skipped";
    const NOISY: &str = "noisy";
    const POINT_OVERRIDDEN: &str = "point-overridden";
    const SUPERSEDED: &str = "superseded";
    const TOO_FEW_BAYS: &str = "too-few-bays";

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

    /// Whether the note may bear on the state in which its step left the drive. Only the notes about
    /// a row's place in its plan, or about its statistics, do not.
    pub fn bears_on_later_steps(&self) -> bool {
        !matches!(
            self.code.as_str(),
            Self::BLOCK_SIZE_SKIPPED
                | Self::NOISY
                | Self::POINT_OVERRIDDEN
                | Self::SUPERSEDED
                | Self::TOO_FEW_BAYS
        )
    }

    pub fn too_few_writes(drive_writes: f64, wanted: f64) -> Self {
        // Rounded down, so that 0.999 never reads as the 1 that was wanted.
        let shown = if drive_writes < 0.001 {
            rough_count(drive_writes)
        } else {
            ((drive_writes * 1000.0).floor() / 1000.0).to_string()
        };
        Self::caveat(
            Self::TOO_FEW_WRITES,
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

    pub fn depth_not_reached(mean: f64, wanted: u32, is_verified: bool) -> Self {
        let also = if is_verified {
            " Verified I/Os also wait for any that they overlap, so widen a small span."
        } else {
            ""
        };
        Self::caveat(
            "depth-not-reached",
            format!(
                "The queue held {mean:.1} I/Os on average, not the {wanted} asked for. Lengthen \
                 the step, or free the host's CPU.{also}"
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
                "No I/O completed for {}. Look in the kernel's log for a reset.",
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
            Self::POINT_OVERRIDDEN,
            format!(
                "The step has its own {key}, so its point's value only names the pass that it was \
                 in. Remove the step's key to sweep it."
            ),
        )
    }

    pub fn not_steady(rounds: u32) -> Self {
        Self::caveat(
            "not-steady",
            format!(
                "The drive was not steady after {rounds} rounds, so do not quote this as its \
                 steady state. Allow more rounds, or longer ones."
            ),
        )
    }

    pub fn superseded() -> Self {
        Self::caveat(
            Self::SUPERSEDED,
            "Its chain was interrupted, and begun again. Use the later attempt's figures, as the reports do.",
        )
    }

    pub fn early_plateau(drive_writes: f64) -> Self {
        Self::caveat(
            Self::EARLY_PLATEAU,
            format!(
                "It was steady after only {} drive writes at random, so this may be the \
                 plateau before its cliff. To be sure, give the rounds min_drive_writes = 1.",
                rough_count(drive_writes)
            ),
        )
    }

    pub fn noisy(margin: f64) -> Self {
        Self::caveat(
            Self::NOISY,
            format!(
                "The repeats pin its MB/s down only to ±{:.0}%, so a smaller difference means \
                 nothing. Add repeats, or lengthen the step.",
                margin * 100.0
            ),
        )
    }

    /// `how` the replay departs from its trace, as a clause.
    pub fn trace_fitted(how: &str) -> Self {
        Self::caveat(
            "trace-fitted",
            format!(
                "To fit the drive, {how}. Compare it only with replays that were fitted the same way."
            ),
        )
    }

    pub fn synthetic_trace(name: &str) -> Self {
        Self::caveat(
            "synthetic-trace",
            format!(
                "The trace {name} is synthetic: it has a published trace's statistics, and \
                 none of its requests. Do not set this figure beside the published ones."
            ),
        )
    }

    pub fn replay_lagged(mean: Duration) -> Self {
        Self::caveat(
            "replay-lagged",
            format!(
                "Requests were sent {} after their recorded times on average, and their \
                 latencies include that. Raise queue_depth, or use timing = \"no-idle\".",
                rough_duration(mean)
            ),
        )
    }

    pub fn rate_not_reached(share: f64) -> Self {
        Self::caveat(
            "rate-not-reached",
            format!(
                "The step reached {:.0}% of its rate, so its latencies include waiting to be sent. \
                 Unless the drive stalled, lower the rate, or raise the queue depth.",
                (share * 100.0).floor()
            ),
        )
    }

    pub fn never_sent(count: u64) -> Self {
        Self::caveat(
            "never-sent",
            format!(
                "{count} I/Os were due and not yet sent when the step ended. Each counts in the \
                 latencies with the time that it had waited by then, so the true latencies are higher."
            ),
        )
    }

    /// `evidence` is what the drive's health showed, as a clause.
    pub fn ran_hot(evidence: &str) -> Self {
        Self::caveat(
            "ran-hot",
            format!(
                "The drive {evidence} during the step, so this may be its throttled speed. Cool it, \
                 and run the plan again."
            ),
        )
    }

    /// Why a drive that has an erase was purged some other way.
    pub fn erase_refused(obstacle: &str) -> Self {
        Self::caveat(
            "erase-refused",
            format!("The drive was purged another way, because {obstacle}."),
        )
    }

    pub fn erase_failed(cause: &str) -> Self {
        Self::invalid("erase-failed", format!("The erase failed: {cause}."))
    }

    pub fn write_cache_unset() -> Self {
        Self::caveat(
            "write-cache-unset",
            "The drive's write cache cannot be set as the plan asks, and was left alone. Compare it \
             only with drives that ran the same way.",
        )
    }

    pub fn hook_skipped() -> Self {
        Self::caveat(
            "hook-skipped",
            "A hook acts on real equipment, so it was not run for a simulated drive.",
        )
    }

    pub fn meter_failed(cause: &str) -> Self {
        Self::caveat("meter-failed", format!("The step has no watts, because {cause}."))
    }

    /// A note for each kind of flaw that was found.
    pub fn flaws(verification: &Verification) -> Vec<Self> {
        const SHOWN: usize = 5;
        let meanings = [
            "are not what any write put there",
            "lack their last write",
            "belong at another address",
        ];
        let place = |flaw: &Flaw| {
            let home =
                flaw.belongs_at.map(|at| format!(", written to byte {at}")).unwrap_or_default();
            format!(
                "{} at byte {}{home}",
                size(flaw.range.end - flaw.range.start),
                flaw.range.start
            )
        };
        let note = |((kind, flaws), meaning): ((&str, &Flaws), &str)| {
            let places: Vec<_> = flaws.listed.iter().take(SHOWN).map(place).collect();
            let shown_bytes: u64 =
                flaws.listed.iter().take(SHOWN).map(|it| it.range.end - it.range.start).sum();
            let more = if flaws.listed.len() > SHOWN {
                format!(
                    "; and {} bytes elsewhere. The JSON lists the first {} places",
                    flaws.bytes.saturating_sub(shown_bytes),
                    flaws.listed.len()
                )
            } else {
                String::new()
            };
            let text = format!("{} bytes {meaning}: {}{more}.", flaws.bytes, places.join("; "));
            Self::invalid(&format!("data-{kind}"), text)
        };
        verification
            .flaws()
            .into_iter()
            .zip(meanings)
            .filter(|((_, it), _)| it.bytes > 0)
            .map(note)
            .collect()
    }

    pub fn unflushed_lost(bytes: u64) -> Self {
        Self::caveat(
            "unflushed-lost",
            format!(
                "{} that were not flushed before the power was cut lack their last write, as they may. \
                 To require them, flush first, or turn the write cache off.",
                rough_size(bytes)
            ),
        )
    }

    pub fn nothing_verified() -> Self {
        Self::invalid(
            "nothing-verified",
            "Nothing that the step read had been written by this run, or it was trimmed or lent since. \
             Write its span first.",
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
            "The target is a file, or a loop device over one, so the file system is measured too, \
             and nothing follows about wear or TRIM. Enroll a drive itself to measure it.",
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
            Self::BLOCK_SIZE_SKIPPED,
            format!(
                "The drive's {sector_bytes}-byte sectors cannot take blocks of {block_bytes} \
                 bytes. Leave this point out of comparisons."
            ),
        )
    }

    pub fn too_few_bays(wanted: u32, present: u32) -> Self {
        Self::invalid(
            Self::TOO_FEW_BAYS,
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
            format!("The drive was lost: {cause}. Put it back, and release it."),
        )
    }

    pub fn drive_hung(what: &str, wait: Duration) -> Self {
        Self::invalid(
            "drive-hung",
            format!(
                "{what} had no answer for {}, so the drive was given up. Reset it, and release it.",
                rough_duration(wait)
            ),
        )
    }

    /// The step was cut short, or never began, for a `reason` outside itself.
    pub fn not_completed(reason: &str) -> Self {
        Self::invalid("not-completed", format!("The step was not completed: {reason}."))
    }
}
