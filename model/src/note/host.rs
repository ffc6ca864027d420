//! The notes which say that the test machine, and not the drive, may have shaped a figure.

use std::time::Duration;

use super::Note;
use crate::drive::PcieLink;
use crate::units::{KIB, rough_duration, rough_size, size};

impl Note {
    pub fn host_bound(share: f64) -> Self {
        Self::caveat(
            "host-bound",
            format!(
                "A worker was using or waiting for a CPU {:.0}% of the time, so this may be \
                 the host's limit and not the drive's. Add workers, or use a faster or \
                 quieter host.",
                share.min(1.0) * 100.0
            ),
        )
    }

    /// A pause that `spoils` the step has changed its rates. A shorter one shows only in the tail
    /// of its latencies.
    pub fn host_paused(pause: Duration, spoils: bool) -> Self {
        let effect = if spoils {
            "so the step's figures do not describe the drive. Run the plan again"
        } else {
            "so the drive had a rest, and any latency that long is the host's"
        };
        let text = format!(
            "ssdrig was stopped, or its machine was suspended or starved, for {} of the step, {effect}.",
            rough_duration(pause)
        );
        Self { invalidates: spoils, ..Self::caveat("host-paused", text) }
    }

    pub fn drive_idle(share: f64) -> Self {
        Self::caveat(
            "drive-idle",
            format!(
                "The drive had no I/O to do for {:.0}% of the step, while the host prepared or \
                 checked one, so the rate understates the drive. Raise the queue depth, or use a \
                 faster or quieter host.",
                share * 100.0
            ),
        )
    }

    /// Both sizes are means, of the plan's I/Os and of the commands that reached the drive.
    pub fn io_resized(asked_bytes: u64, got_bytes: u64) -> Self {
        let (what, cure) = if got_bytes > asked_bytes {
            ("merged", "To stop that, write 2 to the device's queue/nomerges in sysfs")
        } else {
            (
                "split",
                "The device's queue/max_sectors_kb and queue/max_segments in sysfs set the limit",
            )
        };
        let [asked, got] = [asked_bytes, got_bytes].map(|bytes| {
            let unit_bytes = if bytes < 4 * KIB { 512 } else { KIB };
            size((bytes + unit_bytes / 2) / unit_bytes * unit_bytes)
        });
        Self::caveat(
            "io-resized",
            format!(
                "The kernel {what} the I/Os: the plan asked for {asked}, and the drive got {got} \
                 on average. {cure}."
            ),
        )
    }

    pub fn link_degraded(link: &PcieLink) -> Self {
        Self::caveat(
            "link-degraded",
            format!(
                "The drive's PCIe link runs at {}, and the drive can do {}, so this may be the \
                 link's limit. Try another slot or cable.",
                link.current, link.most
            ),
        )
    }

    /// `what` is the drive, or another on its link.
    pub fn noisy_neighbour(what: &str, bytes: u64) -> Self {
        Self::caveat(
            "noisy-neighbour",
            format!(
                "Something else moved {} on {what} during the step. Stop it, and run the plan again.",
                rough_size(bytes)
            ),
        )
    }
}
