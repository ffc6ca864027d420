//! The optional settings of a step that reads or writes, such as its rate, warm-up and workers.

use std::fmt;
use std::time::Duration;

use super::Replay;
use crate::units::{self, Rate, Share};

/// The settings of a [`Transfer`](super::Transfer) that most steps leave at their defaults.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct IoOptions {
    /// The rate limit for all of the step's workers together.
    pub rate: Option<Rate>,
    /// The time for which the step runs before it starts to measure, like fio's `ramp_time`.
    pub warmup: Option<Duration>,
    /// Addresses are multiples of this, like fio's `blockalign`. The default is the block size.
    pub align_bytes: Option<u32>,
    pub distribution: RandomDistribution,
    /// Each worker flushes after this many of its writes.
    pub flush_every: Option<u32>,
    /// The number of threads that send I/O, like fio's `numjobs`. Each has a queue of the step's
    /// full depth.
    pub workers: u32,
    /// Whether the data that the step reads is checked.
    pub verifies: bool,
    /// Whether every byte of every write is newly generated, even if nothing will verify it. This
    /// is like fio's `refill_buffers`.
    pub full_pattern: bool,
    /// For a step with several block sizes, each size in bytes with its weight, like fio's
    /// `bssplit`. The smallest comes first, and the step's `block_bytes` is the largest. This is
    /// empty for a step with one block size.
    pub block_size_mix: Vec<(u32, u32)>,
    /// The trace to replay, if this is a `replay` step.
    pub replay: Option<Box<Replay>>,
}

/// How a step draws its random addresses.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum RandomDistribution {
    /// Every block is equally likely, and each draw is independent of the others.
    Uniform,
    /// Every block is used once in each pass over the span, in a new order each time.
    Permutation,
    /// Some address ranges get set shares of the I/Os, like fio's `random_distribution=zoned`.
    /// These hot zones lie one after another from the start of the span. The rest of the span gets
    /// the rest of the I/Os.
    Zones(Vec<HotZone>),
}

/// An address range within a step's span that gets a set share of the I/Os.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct HotZone {
    /// The share of the step's I/Os that go to the zone.
    pub ios: Share,
    /// The zone's size, as a share of the step's span.
    pub span: Share,
}

impl Default for IoOptions {
    fn default() -> Self {
        Self {
            rate: None,
            warmup: None,
            align_bytes: None,
            distribution: RandomDistribution::Uniform,
            flush_every: None,
            workers: 1,
            verifies: false,
            full_pattern: false,
            block_size_mix: Vec::new(),
            replay: None,
        }
    }
}

/// This text goes into a step's summary. Runs store their summaries and may be compared by them, so
/// the text must not change.
impl fmt::Display for RandomDistribution {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Uniform => f.write_str("uniform"),
            Self::Permutation => f.write_str("each block in turn"),
            Self::Zones(zones) => {
                let zones: Vec<_> = zones
                    .iter()
                    .map(|zone| format!("{} of I/Os on {}", zone.ios, zone.span))
                    .collect();
                f.write_str(&zones.join(" and "))
            }
        }
    }
}

/// Writes each option that is not at its default, after a comma. This text goes into a step's
/// stored summary, so it must not change either.
impl fmt::Display for IoOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(warmup) = self.warmup {
            write!(f, ", after {} of warm-up", units::format_duration(warmup))?;
        }
        if self.workers > 1 {
            write!(f, ", {} workers", self.workers)?;
        }
        if let Some(rate) = self.rate {
            write!(f, ", at {rate}")?;
        }
        if let Some(align_bytes) = self.align_bytes {
            write!(f, ", aligned to {}", units::format_size(align_bytes.into()))?;
        }
        if self.distribution != RandomDistribution::Uniform {
            write!(f, ", {}", self.distribution)?;
        }
        if let Some(writes) = self.flush_every {
            write!(f, ", flushing every {writes}")?;
        }
        if self.full_pattern {
            f.write_str(", with the full pattern")?;
        }
        Ok(())
    }
}
