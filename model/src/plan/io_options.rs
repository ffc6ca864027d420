//! The finer points of how a step reads and writes.

use std::fmt;
use std::time::Duration;

use super::Replay;
use crate::units::{self, Rate, Share};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct IoOptions {
    /// For all of its workers together.
    pub rate: Option<Rate>,
    pub warmup: Option<Duration>,
    /// What random addresses are multiples of, if not of the block size.
    pub align_bytes: Option<u32>,
    pub spread: Spread,
    /// Each worker flushes after this many of its writes.
    pub flush_every: Option<u32>,
    /// Each has the step's queue depth.
    pub workers: u32,
    /// Whether what it reads is checked.
    pub verifies: bool,
    /// Whether every byte of every write is made afresh, even if nothing will verify it.
    pub full_pattern: bool,
    /// Each block size with its weight, smallest first, if there are several. The step's block size
    /// is then the largest.
    pub mix: Vec<(u32, u32)>,
    pub replay: Option<Box<Replay>>,
}

/// How random addresses are drawn.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Spread {
    /// Independently, and all alike.
    Uniform,
    /// Each once in a pass, and in a new order in the next.
    Permutation,
    /// One after another from the start of the span. The rest of the span gets the rest of the I/Os.
    Zones(Vec<Zone>),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Zone {
    pub ios: Share,
    pub span: Share,
}

impl Default for IoOptions {
    fn default() -> Self {
        Self {
            rate: None,
            warmup: None,
            align_bytes: None,
            spread: Spread::Uniform,
            flush_every: None,
            workers: 1,
            verifies: false,
            full_pattern: false,
            mix: Vec::new(),
            replay: None,
        }
    }
}

impl fmt::Display for Spread {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Uniform => f.write_str("uniform"),
            Self::Permutation => f.write_str("each block in turn"),
            Self::Zones(zones) => {
                let zones: Vec<_> =
                    zones.iter().map(|it| format!("{} of I/Os on {}", it.ios, it.span)).collect();
                f.write_str(&zones.join(" and "))
            }
        }
    }
}

/// What is out of the ordinary, each after a comma.
impl fmt::Display for IoOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let points = [
            self.warmup.map(|it| format!("after {} of warm-up", units::duration(it))),
            (self.workers > 1).then(|| format!("{} workers", self.workers)),
            self.rate.map(|rate| format!("at {rate}")),
            self.align_bytes.map(|it| format!("aligned to {}", units::size(it.into()))),
            (self.spread != Spread::Uniform).then(|| self.spread.to_string()),
            self.flush_every.map(|it| format!("flushing every {it}")),
            self.full_pattern.then_some("with the full pattern".to_owned()),
        ];
        points.iter().flatten().try_for_each(|point| write!(f, ", {point}"))
    }
}
