//! How a job ended, and what it measured.

use std::time::Duration;

use ssdrig_model::event::Halt;
use ssdrig_model::measurement::Measurement;
use ssdrig_model::note::Note;

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum End {
    Done,
    Stopped(Halt),
    /// The drive failed, as the note says.
    Failed(Note),
}

impl End {
    /// Of two that are equally bad the first stands, because the later one follows from it.
    pub(super) fn is_worse_than(&self, earlier: &Self) -> bool {
        matches!(
            (earlier, self),
            (Self::Done, Self::Stopped(_) | Self::Failed(_)) | (Self::Stopped(_), Self::Failed(_))
        )
    }
}

#[derive(Debug)]
pub(crate) struct JobResult {
    pub end: End,
    pub measurement: Measurement,
    /// On the device's clock. A warm-up lies between the two.
    pub began_ns: u64,
    pub ended_ns: u64,
    /// The members of a volume that made it fail.
    pub culprits: Vec<usize>,
}

impl JobResult {
    /// Adds the report of another worker on the same drive.
    pub fn merge(&mut self, mut other: Self) {
        let began_ns = self.began_ns.min(other.began_ns);
        self.measurement.elapsed += Duration::from_nanos(self.began_ns - began_ns);
        other.measurement.elapsed += Duration::from_nanos(other.began_ns - began_ns);
        self.measurement.merge(other.measurement);
        (self.began_ns, self.ended_ns) = (began_ns, self.ended_ns.max(other.ended_ns));
        self.culprits.extend(other.culprits);
        if other.end.is_worse_than(&self.end) {
            self.end = other.end;
        }
    }
}
