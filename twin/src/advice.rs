//! Says what else to measure, so that a twin rests on fewer assumptions.

use crate::dataset::{Point, State};

/// A load with at least this many I/Os in flight is near a drive's limit.
const DEEP_QUEUE: u64 = 32;

/// A block of at least this size shows a drive's bandwidth, and not its limit on commands.
const LARGE_BLOCK_BYTES: u64 = 64 << 10;

/// A measurement worth having.
struct Want {
    /// What to measure, and what that determines.
    words: &'static str,
    is_met_by: fn(&Point) -> bool,
}

const WANTS: [Want; 12] = [
    Want {
        words: "4KiB random reads at depth 1, for the flash's read time",
        is_met_by: |point| is_read(point) && !is_large(point) && point.traffic.outstanding() == 1,
    },
    Want {
        words: "4KiB random reads at depth 32 or more, for the number of dies",
        is_met_by: |point| is_read(point) && !is_large(point) && is_deep(point),
    },
    Want {
        words: "4KiB random reads from one worker at depth 128, for the host's limit",
        is_met_by: |point| is_read(point) && !is_large(point) && point.traffic.queue_depth >= 64,
    },
    Want {
        words: "128KiB sequential reads at depth 32, for the link and the channels",
        is_met_by: |point| is_read(point) && is_large(point) && point.traffic.is_sequential,
    },
    Want {
        words: "4KiB random writes at depth 1, for the write latency",
        is_met_by: |point| is_write(point) && !is_large(point) && point.traffic.outstanding() == 1,
    },
    Want {
        words: "4KiB random writes to a fresh drive at depth 32, for the controller's limit",
        is_met_by: |point| {
            is_write(point) && !is_large(point) && is_deep(point) && point.state == State::Fresh
        },
    },
    Want {
        words: "128KiB sequential writes to a fresh drive, for the flash's program time",
        is_met_by: |point| is_write(point) && is_large(point) && point.drive_writes() < 1.0,
    },
    Want {
        words: "sequential writes across the whole drive, for the SLC cache",
        is_met_by: |point| is_write(point) && is_large(point) && point.drive_writes() > 0.5,
    },
    Want {
        words: "steady 4KiB random writes, for the cost of garbage collection",
        is_met_by: is_steady_random_write,
    },
    Want {
        words: "the write amplification of steady random writes, or their rate over a second \
                span, for the spare area",
        is_met_by: |point| {
            is_steady_random_write(point)
                && (point.measured.write_amplification.is_some() || point.span_share() < 0.95)
        },
    },
    Want {
        words: "a mix of random reads and writes, for whether reads suspend writes",
        is_met_by: |point| point.traffic.has_reads() && point.traffic.has_writes(),
    },
    Want {
        words: "4KiB sync writes at depth 1, for power-loss protection",
        is_met_by: |point| point.traffic.sync,
    },
];

/// Returns the measurements that `points` lack, each with what it would determine.
pub(crate) fn what_else_to_measure(points: &[Point]) -> Vec<&'static str> {
    let mut lacking = Vec::new();
    for want in &WANTS {
        if !points.iter().any(|point| point.can_be_fitted() && (want.is_met_by)(point)) {
            lacking.push(want.words);
        }
    }
    lacking
}

fn is_read(point: &Point) -> bool {
    !point.traffic.has_writes()
}

fn is_write(point: &Point) -> bool {
    !point.traffic.has_reads() && !point.traffic.sync
}

fn is_large(point: &Point) -> bool {
    point.traffic.block_bytes >= LARGE_BLOCK_BYTES
}

fn is_deep(point: &Point) -> bool {
    point.traffic.outstanding() >= DEEP_QUEUE
}

fn is_steady_random_write(point: &Point) -> bool {
    is_write(point) && !point.traffic.is_sequential && point.drive_writes() > 1.2
}
