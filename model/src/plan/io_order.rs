//! The settings of a step that make an I/O depend on the ones before it: pauses between them,
//! addresses that follow on, and reads and TRIMs that go with a write.

use std::fmt;
use std::time::Duration;

use crate::units::{self, Share};

/// The part of a step's [`IoOptions`](super::IoOptions) that says when each I/O is sent, and what
/// follows it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct IoOrder {
    /// How long the step sends nothing at its start, before any warm-up.
    pub start_delay: Option<Duration>,
    /// How long a worker pauses, once its queue is empty, after every `think_every` I/Os.
    pub think_time: Option<Duration>,
    /// How many I/Os come between two pauses. The default is 1.
    pub think_every: Option<u32>,
    /// A queue that has been full is refilled only once it has drained to this depth.
    pub refill_at: Option<u32>,
    /// Whether an I/O waits for any in flight that it overlaps, unless both are reads.
    pub serializes_overlaps: bool,
    /// Whether each block is trimmed just before it is written.
    pub trims_first: bool,
    /// Each worker reads back and checks its writes whenever it has made this many.
    pub read_back: Option<u32>,
    /// The shares of the reads, and of the other I/Os, that go to a random address. Each of the
    /// rest starts where the last I/O of its kind ended.
    pub random_shares: Option<[Share; 2]>,
    /// Only one I/O in this many goes to a random address, and the rest follow on in the same way.
    pub random_every: Option<u32>,
    /// The distance between the starts of a sequential step's I/Os, if it is not their size.
    pub stride_bytes: Option<u32>,
    /// Whether a sequential step goes from the end of its span to the start.
    pub is_backwards: bool,
    /// Whether a sequential step starts each round where it ended the round before.
    pub carries_on: bool,
}

impl IoOrder {
    /// Whether a sequential step does anything other than go block by block from its span's start.
    pub fn is_irregular_sequence(&self) -> bool {
        self.stride_bytes.is_some() || self.is_backwards || self.carries_on
    }

    /// Whether some of a random step's I/Os start where an earlier one ended.
    pub fn is_partly_sequential(&self) -> bool {
        self.random_shares.is_some() || self.random_every.is_some()
    }

    /// Whether the step means its queue to be less than full for some of the time.
    pub fn lets_queue_drain(&self) -> bool {
        self.think_time.is_some() || self.refill_at.is_some() || self.trims_first
    }
}

/// Writes each setting that is not at its default, after a comma. This text goes into a step's
/// stored summary, so it must not change.
impl fmt::Display for IoOrder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(delay) = self.start_delay {
            write!(f, ", starting {} late", units::format_duration(delay))?;
        }
        if let Some(time) = self.think_time {
            let every = self.think_every.unwrap_or(1);
            write!(f, ", pausing {} after every {every}", units::format_latency(time))?;
        }
        if let Some(depth) = self.refill_at {
            write!(f, ", refilling at depth {depth}")?;
        }
        if let Some(writes) = self.read_back {
            write!(f, ", reading back every {writes}")?;
        }
        match self.random_shares {
            None => {}
            Some([reads, writes]) if reads == writes => write!(f, ", {reads} at random")?,
            Some([reads, writes]) => {
                write!(f, ", {reads} of reads and {writes} of writes at random")?;
            }
        }
        if let Some(ios) = self.random_every {
            write!(f, ", one in {ios} at random")?;
        }
        if let Some(bytes) = self.stride_bytes {
            write!(f, ", in strides of {}", units::format_size(bytes.into()))?;
        }
        for (is_set, text) in [
            (self.is_backwards, ", backwards"),
            (self.carries_on, ", carrying on"),
            (self.trims_first, ", trimming first"),
            (self.serializes_overlaps, ", without overlaps"),
        ] {
            if is_set {
                f.write_str(text)?;
            }
        }
        Ok(())
    }
}
