//! How a job ended, and what it measured.

use std::time::Duration;

use ssdrig_model::event::Halt;
use ssdrig_model::measurement::Measurement;
use ssdrig_model::note::Note;

/// Why a job ended. The variants go from best to worst.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum JobEnd {
    /// The job did all its work, or ran for its whole duration.
    Done,
    /// The job ended early for a reason that is not a failure of the drive.
    Stopped(Halt),
    /// The drive failed, and the note (a coded warning for the step's results) says how.
    DriveFailed(Note),
}

impl JobEnd {
    /// Returns whether this reason should replace an `earlier` one. If two reasons are equally bad,
    /// the earlier is kept, because the later is a consequence of it.
    pub(super) fn is_worse_than(&self, earlier: &Self) -> bool {
        match self {
            Self::Done => false,
            Self::Stopped(_) => matches!(earlier, Self::Done),
            Self::DriveFailed(_) => matches!(earlier, Self::Done | Self::Stopped(_)),
        }
    }
}

/// The result of one job, or the merged results of all the workers of a step on one drive.
#[derive(Debug)]
pub(crate) struct JobResult {
    pub end: JobEnd,
    pub measurement: Measurement,
    /// When the job began, before any warm-up, on the device's clock.
    pub began_ns: u64,
    /// When the job ended, on the device's clock.
    pub ended_ns: u64,
    /// The indices of the member drives that made a striped volume fail.
    pub failed_members: Vec<usize>,
    /// How many I/Os missed the step's latency target, if it has one, through no lateness of the
    /// host.
    pub target_misses: u64,
}

impl JobResult {
    /// Adds the result of another worker on the same drive.
    pub fn merge(&mut self, mut other: Self) {
        // Workers begin at slightly different times. Both elapsed times must count from the earlier
        // beginning before they can be merged.
        let began_ns = self.began_ns.min(other.began_ns);
        self.measurement.elapsed += Duration::from_nanos(self.began_ns - began_ns);
        other.measurement.elapsed += Duration::from_nanos(other.began_ns - began_ns);
        self.measurement.merge(other.measurement);

        self.began_ns = began_ns;
        self.ended_ns = self.ended_ns.max(other.ended_ns);
        self.failed_members.extend(other.failed_members);
        self.target_misses += other.target_misses;
        if other.end.is_worse_than(&self.end) {
            self.end = other.end;
        }
    }
}
