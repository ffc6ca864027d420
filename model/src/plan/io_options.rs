//! The optional settings of a step that reads or writes, such as its rate, warm-up and workers.

use std::fmt;
use std::time::Duration;

use super::{IoKind, IoOrder, Replay, VariedSizes};
use crate::units::{self, Decimal, Rate, Share};

/// The settings of a [`Transfer`](super::Transfer) that most steps leave at their defaults.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct IoOptions {
    /// The rate limit for all of the step's workers together.
    pub rate: Option<Rate>,
    /// Whether the gaps between the I/Os' due times are random, with the mean that the rate gives.
    pub has_poisson_arrivals: bool,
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
    /// The sizes of the I/Os, if they do not all have one size. The step's `block_bytes` is then
    /// the largest.
    pub varied_sizes: Option<VariedSizes>,
    /// The share of the I/Os that are TRIMs.
    pub trims: Share,
    /// Whether each write is durable when it completes, as with `O_DSYNC`.
    pub syncs_writes: bool,
    /// The latency that the step must meet, if it searches for the highest rate that does.
    pub latency_target: Option<LatencyTarget>,
    pub order: IoOrder,
    /// The trace to replay, if this is a `replay` step.
    pub replay: Option<Box<Replay>>,
    pub power_cut: Option<PowerCut>,
}

/// A cut of the drive's power, with I/O in flight, which ends a step.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PowerCut {
    /// How long the step is measured before the cut.
    pub after: Duration,
    /// The hook (an external program) that cycles a real drive's power.
    pub hook: Option<String>,
}

/// The latency that a `percentile` of a step's I/Os must not exceed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct LatencyTarget {
    pub latency: Duration,
    pub percentile: Share,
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
    /// A few blocks, scattered over the span, get most of the I/Os.
    Skewed(Skew),
    /// Every block is written once, and some again, in an order that brings a drive to the steady
    /// state of random writes. `spare` is the drive's spare area, as a share of the span.
    Precondition { spare: Share },
}

/// How popular each block of a span is, like fio's `random_distribution`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Skew {
    /// The chance of the nth most popular block is in proportion to n to the power of minus this.
    Zipf(Decimal),
    /// This fraction of the blocks gets all but this fraction of the I/Os. So with 0.2, 20% of the
    /// blocks get 80% of the I/Os.
    Pareto(Decimal),
    /// The chances follow a bell curve, whose standard deviation is this share of the span.
    Normal(Share),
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
            has_poisson_arrivals: false,
            warmup: None,
            align_bytes: None,
            distribution: RandomDistribution::Uniform,
            flush_every: None,
            workers: 1,
            verifies: false,
            full_pattern: false,
            varied_sizes: None,
            trims: Share::NONE,
            syncs_writes: false,
            latency_target: None,
            order: IoOrder::default(),
            replay: None,
            power_cut: None,
        }
    }
}

impl IoOptions {
    /// Returns the time from the step's start until it begins to measure, if there is any.
    pub fn unmeasured_time(&self) -> Option<Duration> {
        match (self.order.start_delay, self.warmup) {
            (Some(delay), Some(warmup)) => Some(delay + warmup),
            (delay, warmup) => delay.or(warmup),
        }
    }

    /// Returns the share of the I/Os that are of one `kind`, in a step with this share of `reads`.
    pub fn share_of(&self, kind: IoKind, reads: Share) -> Share {
        match kind {
            IoKind::Read => reads,
            IoKind::Write => Share::ALL.minus(reads).minus(self.trims),
            IoKind::Trim => self.trims,
        }
    }

    /// Returns the size of the largest read or write, in a step whose largest I/O has
    /// `block_bytes`. A TRIM does not count, because it needs no buffer.
    pub fn buffer_bytes(&self, block_bytes: u32) -> u32 {
        if self.trims == Share::ALL {
            return 0;
        }
        let Some(varied) = &self.varied_sizes else { return block_bytes };
        let largest = |kind| varied.of(kind).map_or(0, |sizes| sizes.largest());
        largest(IoKind::Read).max(largest(IoKind::Write))
    }
}

/// This text goes into a step's stored summary, so it must not change.
impl fmt::Display for LatencyTarget {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} for {} of I/Os", units::format_latency(self.latency), self.percentile)
    }
}

/// This text goes into a step's summary. Runs store their summaries and may be compared by them, so
/// the text must not change.
impl fmt::Display for RandomDistribution {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Uniform => f.write_str("uniform"),
            Self::Permutation => f.write_str("each block in turn"),
            Self::Skewed(Skew::Zipf(exponent)) => write!(f, "zipf {exponent}"),
            Self::Skewed(Skew::Pareto(fraction)) => write!(f, "pareto {fraction}"),
            Self::Skewed(Skew::Normal(deviation)) => write!(f, "normal {deviation}"),
            Self::Precondition { spare } => write!(f, "assuming {spare} spare"),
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
        if self.has_poisson_arrivals {
            f.write_str(", with Poisson arrivals")?;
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
        if self.syncs_writes {
            f.write_str(", with sync writes")?;
        }
        if let Some(target) = self.latency_target {
            write!(f, ", as fast as meets {target}")?;
        }
        self.order.fmt(f)
    }
}
