//! Describes one step of a run in a twin's terms: as a simple load, and as one or more stretches.

use std::time::Duration;

use ssdrig_model::measurement::Measurement;
use ssdrig_model::measurement::profile::ProfilePoint;
use ssdrig_model::plan::{Access, Workload};
use ssdrig_model::results::Row;
use ssdrig_model::task::{Load, Task};
use ssdrig_model::units::{KIB, Share};

use crate::dataset::Traffic;
use crate::experiment::Region;

/// A step whose rate was recorded over time is cut into points of at least this share of the drive.
const MIN_PIECE_SHARE: f64 = 0.05;

/// Returns the load that the copies of a fio job sent together, if it is a simple one. No one copy
/// has a workload, because it shared the drive, but each has the settings as its point.
pub(super) fn workload_of_copies(rows: &[Row]) -> Option<Workload> {
    let step = rows[0].step;
    let number = |key| step.point.get(key)?.number;
    let kind = step.kind()?;
    let workload = Workload {
        kind,
        block_bytes: number("block_size")?,
        queue_depth: number("queue_depth")?,
        workers: number("workers")?,
        reads: kind
            .fixed_read_share()
            .or_else(|| Share::parse(&step.point.get("reads")?.text).ok())?,
        sync: step.point.has("sync"),
        flush_every: None,
    };
    let is_simple = workload.point() == step.point.without("do") && !kind.is_trim_workload();
    if is_simple && workload.workers as usize == rows.len() { Some(workload) } else { None }
}

/// A step of our own that read or wrote.
#[derive(Clone, Copy)]
pub(super) struct LoadStep<'a> {
    pub row: &'a Row<'a>,
    pub task: &'a Task,
    pub load: &'a Load,
    pub measurement: &'a Measurement,
    pub region: Region,
}

impl LoadStep<'_> {
    /// Returns the step's load. For a trace or a mix of sizes, that is the simple load nearest to
    /// it.
    pub fn traffic(&self) -> Traffic {
        let load = self.load;
        let mut block_bytes = u64::from(load.block_bytes);
        if load.options.varied_sizes.is_some() || load.access == Access::Trace {
            let writes = self.measurement.tallies.write;
            block_bytes = (writes.bytes / writes.ios.max(1)).max(1).next_multiple_of(4 * KIB);
        }
        Traffic {
            is_sequential: matches!(load.access, Access::Sequential | Access::SinglePass),
            reads: load.reads,
            block_bytes,
            queue_depth: load.queue_depth,
            workers: load.options.workers,
            sync: load.options.syncs_writes && load.writes(),
            hot_zone: None,
        }
    }
}

/// A stretch of a step.
pub(super) struct Piece {
    /// The stretch's share of the step's bytes.
    pub fraction: f64,
    pub iops: f64,
}

/// Cuts a step that moved this `share` of the capacity at the points of its profile. A step that
/// has no profile is one piece.
pub(super) fn cut_into_pieces(measurement: &Measurement, share: f64) -> Vec<Piece> {
    let whole = vec![Piece { fraction: 1.0, iops: 0.0 }];
    let Some(profile) = &measurement.profile else { return whole };
    let Some(end) = profile.0.last() else { return whole };
    let min_bytes = end.bytes as f64 * MIN_PIECE_SHARE / share;

    let mut pieces = Vec::new();
    let mut start = ProfilePoint::default();
    for point in &profile.0 {
        let bytes = (point.bytes - start.bytes) as f64;
        let leaves_enough = (end.bytes - point.bytes) as f64 >= min_bytes;
        let elapsed = point.elapsed - start.elapsed;
        if (point == end || (bytes >= min_bytes && leaves_enough))
            && bytes > 0.0
            && elapsed > Duration::ZERO
        {
            pieces.push(Piece {
                fraction: bytes / end.bytes as f64,
                iops: (point.ios - start.ios) as f64 / elapsed.as_secs_f64(),
            });
            start = *point;
        }
    }
    if pieces.is_empty() { whole } else { pieces }
}
