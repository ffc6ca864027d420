//! The few settings that describe a simple load, whichever tool sent it.

use super::{Access, Coordinate, Point, RandomDistribution, Step, StepAction, StepKind};
use crate::units::Share;

/// A load of one block size, spread evenly over its span and sent as fast as the drive takes it,
/// with nothing else running on the drive.
///
/// A step of ours and an imported fio job can be compared if their workloads are equal. A workload
/// says nothing about the span, the duration, the data or the state of the drive.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Workload {
    /// A sequential or random kind. It is a mixed one only if there are both reads and writes.
    pub kind: StepKind,
    pub block_bytes: u32,
    /// The queue depth of each worker.
    pub queue_depth: u32,
    pub workers: u32,
    pub reads: Share,
    /// Whether each write is durable when it completes.
    pub sync: bool,
    pub flush_every: Option<u32>,
}

impl Workload {
    /// Returns the same load in its one standard form, so that equal loads compare as equal.
    pub fn normalised(mut self) -> Self {
        self.kind = match (self.kind, self.reads) {
            (StepKind::RandomMixed, Share::ALL) => StepKind::RandomRead,
            (StepKind::RandomMixed, Share::NONE) => StepKind::RandomWrite,
            (StepKind::SequentialMixed, Share::ALL) => StepKind::SequentialRead,
            (StepKind::SequentialMixed, Share::NONE) => StepKind::SequentialWrite,
            (kind, _) => kind,
        };
        if self.reads == Share::ALL || self.kind.is_trim_workload() {
            self.sync = false;
            self.flush_every = None;
        }
        self
    }

    /// Returns the settings as the point that a matrix would give them.
    pub fn point(&self) -> Point {
        let mut point = Point::default();
        if self.kind.fixed_read_share().is_none() {
            point.0.push(Coordinate::text("reads", self.reads));
        }
        if self.sync {
            point.0.push(Coordinate::text("sync", true));
        }
        if let Some(writes) = self.flush_every {
            point.0.push(Coordinate::count("flush_every", writes));
        }
        point.0.push(Coordinate::block_size(self.block_bytes));
        point.0.push(Coordinate::count("workers", self.workers));
        point.0.push(Coordinate::count("queue_depth", self.queue_depth));
        point
    }
}

impl Step {
    /// Returns the step's workload, unless it takes more than a [`Workload`] to describe the load.
    pub fn workload(&self) -> Option<Workload> {
        let StepAction::Transfer(transfer) = &self.action else { return None };
        let options = &transfer.options;
        let is_even = matches!(
            options.distribution,
            RandomDistribution::Uniform | RandomDistribution::Permutation
        );
        let is_simple = matches!(transfer.access, Access::Sequential | Access::Random)
            && is_even
            && self.position.stream.is_none()
            && options.rate.is_none()
            && options.latency_target.is_none()
            && options.varied_sizes.is_none()
            && !options.order.lets_queue_drain()
            && options.order.stride_bytes.is_none()
            && !options.order.is_backwards
            && !options.order.is_partly_sequential()
            && options.order.read_back.is_none()
            && (options.trims == Share::NONE || self.kind.is_trim_workload());
        if !is_simple {
            return None;
        }

        let workload = Workload {
            kind: self.kind,
            block_bytes: transfer.block_bytes,
            queue_depth: transfer.queue_depth,
            workers: options.workers,
            reads: transfer.reads,
            sync: options.syncs_writes,
            flush_every: options.flush_every,
        };
        Some(workload.normalised())
    }
}
