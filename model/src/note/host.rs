//! The notes (warnings on a row of results) which say that the test machine or its equipment may
//! have shaped a figure.

use std::time::Duration;

use super::Note;
use crate::drive::PcieLink;
use crate::units::{rough_duration, rough_size};

impl Note {
    /// A worker was using or waiting for a CPU for this `share` of the step.
    pub fn host_bound(share: f64) -> Self {
        let text = format!(
            "A worker was using or waiting for a CPU {:.0}% of the time, so this may be the host's \
             limit and not the drive's. Add workers, or use a faster or quieter host.",
            share.min(1.0) * 100.0
        );
        Self::caveat(Self::HOST_BOUND, text)
    }

    /// ssdrig was stopped for a time, or its machine was suspended or starved of CPU. `invalidates`
    /// says whether the pause was long enough to change the step's rates. A shorter pause shows
    /// only in the tail latencies.
    pub fn host_paused(pause: Duration, invalidates: bool) -> Self {
        let effect = if invalidates {
            "The step's figures therefore do not describe the drive. Run the plan again."
        } else {
            "The drive was idle meanwhile, and any latency of that length was caused by the host."
        };
        let text = format!(
            "ssdrig did not run for {} of the step, because it was stopped, or its machine was \
             suspended or starved of CPU. {effect}",
            rough_duration(pause)
        );
        Self { invalidates, ..Self::caveat("host-paused", text) }
    }

    /// Something other than this step transferred `bytes` on `device`, which is this drive or
    /// another that shares its connection to the host.
    pub fn noisy_neighbour(device: &str, bytes: u64) -> Self {
        let text = format!(
            "Something else read or wrote {} on {device} during the step. Stop it, and run the \
             plan again.",
            rough_size(bytes)
        );
        Self::caveat("noisy-neighbour", text)
    }

    pub fn link_degraded(link: &PcieLink) -> Self {
        let text = format!(
            "The drive's PCIe link runs at {}, and the drive can do {}, so this may be the link's \
             limit. Try another slot or cable.",
            link.current, link.max
        );
        Self::caveat("link-degraded", text)
    }

    /// The drive's health shows that it was too hot. `evidence` continues a sentence that begins
    /// "The drive".
    pub fn ran_hot(evidence: &str) -> Self {
        let text = format!(
            "The drive {evidence} during the step, so this may be its throttled speed. Cool it, \
             and run the plan again."
        );
        Self::caveat("ran-hot", text)
    }

    pub fn file_backed() -> Self {
        Self::caveat(
            "file-backed",
            "The target is a file, or a loop device over one. The figures include the file system, \
             and say nothing about wear or TRIM. To measure a drive, enroll the drive itself.",
        )
    }

    pub fn in_ram() -> Self {
        Self::caveat(
            "in-ram",
            "The target is in RAM, on a tmpfs or a RAM disk, so this measures the host's memory \
             and not a drive. To measure a drive, choose a folder that is on it.",
        )
    }

    /// Before the step, ssdrig wrote this many `bytes` of a temporary file that had been trimmed.
    pub fn refilled(bytes: u64) -> Self {
        let text = format!(
            "An earlier step had trimmed {} of the temporary file, which was written again before \
             this step. To read trimmed addresses, enroll a drive or a file.",
            rough_size(bytes)
        );
        Self::caveat("refilled", text)
    }

    pub fn page_cache() -> Self {
        Self::invalid(
            "page-cache",
            "Direct I/O is not available here, so this measures the host's memory. Put the file on \
             a file system that supports O_DIRECT.",
        )
    }

    pub fn hook_skipped() -> Self {
        Self::caveat(
            "hook-skipped",
            "A hook acts on real equipment, so it was not run for a simulated drive.",
        )
    }

    /// The power meter failed. `cause` is worded to follow "because".
    pub fn meter_failed(cause: &str) -> Self {
        Self::caveat("meter-failed", format!("The step's power was not measured, because {cause}."))
    }
}
