//! The notes (warnings on a row of results) which say that a drive did not get the load that its
//! step asked for.

use std::time::Duration;

use super::Note;
use crate::text::printable;
use crate::units::{KIB, format_size, rough_duration};

impl Note {
    pub fn depth_not_reached(mean_depth: f64, wanted_depth: u32) -> Self {
        let text = format!(
            "The queue held {mean_depth:.1} I/Os on average, and the step asked for \
             {wanted_depth}. Lengthen the step, or free the host's CPU."
        );
        Self::caveat("depth-not-reached", text)
    }

    /// The note [`depth_not_reached`](Self::depth_not_reached) for a step whose writes are
    /// verified, which has one more possible cause.
    pub fn verified_depth_not_reached(mean_depth: f64, wanted_depth: u32) -> Self {
        let mut note = Self::depth_not_reached(mean_depth, wanted_depth);
        note.text += " When data is verified, an I/O also waits for any other that it overlaps, so \
                      a larger span may help.";
        note
    }

    /// The step keeps `depth` TRIMs outstanding, which Linux does not pass on together.
    pub fn trims_serialised(depth: u32) -> Self {
        let text = format!(
            "Since version 5.16, Linux sends a program's TRIMs to a drive one at a time. So the \
             drive did not see them at a queue depth of {depth}, and a TRIM's latency includes its \
             wait for those before it. Use a queue_depth of 1 and one worker for the latency of a \
             TRIM alone."
        );
        Self::caveat("trims-serialised", text)
    }

    /// The step reached only this `share` of its rate limit.
    pub fn rate_not_reached(share: f64) -> Self {
        let text = format!(
            "The step reached {:.0}% of its rate, so its latencies include the time that I/Os \
             waited to be sent. Unless the drive stalled, lower the rate or raise the queue depth.",
            (share * 100.0).floor()
        );
        Self::caveat("rate-not-reached", text)
    }

    /// The step has both a rate, and a key that makes an I/O wait for others.
    pub fn held_back() -> Self {
        Self::caveat(
            "held-back",
            "The step's read_back, refill_at or trim_first makes I/Os wait after its rate has made \
             them due. Latency counts from when an I/O was due, so it includes those waits, which \
             are not the drive's. For the drive's own latency, remove the rate or that key.",
        )
    }

    pub fn never_sent(count: u64) -> Self {
        let text = format!(
            "{count} I/Os were due and not yet sent when the step ended. Each counts in the \
             latencies with the time that it had waited by then, so the true latencies are higher."
        );
        Self::caveat("never-sent", text)
    }

    /// No I/O was outstanding for this `share` of the step.
    pub fn drive_idle(share: f64) -> Self {
        let text = format!(
            "The drive had no I/O to do for {:.0}% of the step, while the host prepared or checked \
             data, so the rate understates the drive. Raise the queue depth, or use a faster or \
             quieter host.",
            share * 100.0
        );
        Self::caveat("drive-idle", text)
    }

    pub fn idle_gap(gap: Duration) -> Self {
        let text = format!(
            "The drive sat idle for {} before this step, and may have used that time for garbage \
             collection. To rule that out, test the drive alone on a quiet host.",
            rough_duration(gap)
        );
        Self::caveat("idle-gap", text)
    }

    pub fn stall(wait: Duration) -> Self {
        let text = format!(
            "No I/O completed for {}. Look in the kernel's log for a reset.",
            rough_duration(wait)
        );
        Self::caveat("stall", text)
    }

    /// The kernel merged or split the I/Os. `asked_bytes` is the mean size of the plan's I/Os, and
    /// `got_bytes` is the mean size of the commands that reached the drive.
    pub fn io_resized(asked_bytes: u64, got_bytes: u64) -> Self {
        let asked = format_mean_io_size(asked_bytes);
        let got = format_mean_io_size(got_bytes);
        let sizes = format!("the plan asked for {asked}, and the drive got {got} on average");

        let text = if got_bytes > asked_bytes {
            format!(
                "The kernel merged the I/Os: {sizes}. To stop that, write 2 to the device's \
                 queue/nomerges in sysfs."
            )
        } else {
            format!(
                "The kernel split the I/Os: {sizes}. The device's queue/max_sectors_kb and \
                 queue/max_segments in sysfs set the limit."
            )
        };
        Self::caveat("io-resized", text)
    }

    pub fn synthetic_trace(name: &str) -> Self {
        let text = format!(
            "The trace {name} is synthetic: it has a published trace's statistics, but none of its \
             requests. Do not compare this figure with the published ones."
        );
        Self::caveat("synthetic-trace", text)
    }

    /// The trace's file did not say how to read it. `assumptions` come from whoever submitted the
    /// plan, and are worded to follow "Note that".
    pub fn trace_assumed(assumptions: &str) -> Self {
        const MAX_CHARS: usize = 1000;
        let assumptions: String = printable(assumptions).chars().take(MAX_CHARS).collect();
        Self::caveat("trace-assumed", format!("Note that {assumptions}."))
    }

    /// The replay differs from its trace. `adjustment` says how, and is worded to follow "To fit
    /// the drive, ".
    pub fn trace_fitted(adjustment: &str) -> Self {
        let text = format!(
            "To fit the drive, {adjustment}. Compare this replay only with others that were fitted \
             the same way."
        );
        Self::caveat("trace-fitted", text)
    }

    pub fn replay_lagged(mean_lag: Duration) -> Self {
        let text = format!(
            "Requests were sent {} after their recorded times on average, and their latencies \
             include that. Raise queue_depth, or use timing = \"no-idle\".",
            rough_duration(mean_lag)
        );
        Self::caveat("replay-lagged", text)
    }

    /// Several drives started the step together, but were all working at once for only this share
    /// of it.
    pub fn poor_overlap(overlap: f64) -> Self {
        let text = format!(
            "The drives were all working at once for only {:.0}% of this step. Give the step a \
             duration, so that they finish together.",
            overlap * 100.0
        );
        Self::caveat(Self::POOR_OVERLAP, text)
    }

    /// Another drive that should have run the step together with this one did not finish it.
    pub fn bay_missing() -> Self {
        Self::caveat(
            Self::POOR_OVERLAP,
            "Another drive did not finish this step, so fewer drives ran at once than the plan \
             asked for. Run the plan again with every drive working.",
        )
    }
}

/// Formats a mean I/O size to the nearest KiB, or to the nearest 512 bytes if it is below 4 KiB.
fn format_mean_io_size(bytes: u64) -> String {
    let unit_bytes = if bytes < 4 * KIB { 512 } else { KIB };
    format_size((bytes + unit_bytes / 2) / unit_bytes * unit_bytes)
}
