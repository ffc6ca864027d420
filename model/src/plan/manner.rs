//! The finer points of how a step reads and writes.

use std::fmt;
use std::time::Duration;

use super::Replay;
use super::document::{Node, Value};
use crate::text::Complaint;
use crate::units::{self, Rate, Share};

const MAX_ZONES: usize = 64;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Manner {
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

impl Default for Manner {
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

impl Spread {
    pub(super) fn read_zones(node: &Node) -> Result<Self, Complaint> {
        let zones: Vec<_> = node.items().iter().map(Zone::read).collect::<Result<_, _>>()?;
        let sum =
            |share: fn(&Zone) -> Share| zones.iter().map(share).try_fold(Share::NONE, Share::plus);
        let cause = match (sum(|zone| zone.ios), sum(|zone| zone.span)) {
            _ if !(1..=MAX_ZONES).contains(&zones.len()) => {
                format!("a step has 1 to {MAX_ZONES} zones")
            }
            _ if zones.iter().any(|zone| zone.span == Share::NONE) => {
                "a zone's span is zero".to_owned()
            }
            (None, _) | (_, None) => "the zones add up to over 100%".to_owned(),
            (Some(ios), Some(Share::ALL)) if ios != Share::ALL => {
                format!("the zones take all of the span, but only {ios} of the I/Os")
            }
            _ => return Ok(Self::Zones(zones)),
        };
        Err(Complaint::new(cause).help(Zone::HELP))
    }
}

impl Zone {
    const HELP: &str = "write it like [{ ios = \"80%\", span = \"20%\" }]";

    fn read(node: &Node) -> Result<Self, Complaint> {
        let malformed =
            || Complaint::new("a zone has just the keys `ios` and `span`").help(Self::HELP);
        let share = |key| match &node.value {
            Value::Table(table) if table.0.len() == 2 => {
                Share::parse(table.get(key).ok_or_else(malformed)?.node.text()?)
            }
            _ => Err(malformed()),
        };
        Ok(Self { ios: share("ios")?, span: share("span")? })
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
impl fmt::Display for Manner {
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
