//! One step of a plan, checked, before it is fitted to a drive.

use std::fmt;
use std::time::Duration;

use super::{IoOptions, Place, Point, Rounds};
use crate::drive::EraseMethod;
use crate::event::Halt;
use crate::text::name_of;
use crate::units::{self, Amount, Extent, Share};

#[derive(Debug, Clone, PartialEq)]
pub struct Step {
    pub name: String,
    pub kind: Kind,
    pub point: Point,
    pub place: Place,
    /// The keys of its point for which it has a value of its own.
    pub pinned: Vec<String>,
    pub action: Action,
    /// Whether it wants the drive's write cache on or off.
    pub write_cache: Option<bool>,
    /// The name of the power meter to read meanwhile.
    pub meter: Option<String>,
    /// Whether it goes on without a TRIM or a cache setting that the drive lacks.
    pub optional: bool,
    /// What `--shorten` divided its duration by.
    pub shortened_by: Option<u32>,
}

impl Step {
    /// Says that this step is what the `drive` of this name cannot do.
    pub fn blame(&self, drive: &str, halt: Halt) -> Halt {
        Halt {
            reason: format!("step `{}` cannot run on {drive}: {}", self.name, halt.reason),
            ..halt
        }
    }

    pub fn goes_through_drive(&self) -> bool {
        let Action::Transfer(Transfer { access, region, .. }) = &self.action else { return false };
        matches!(access, Access::Sequential | Access::Sweep)
            && region.offset.is_zero()
            && region.span.is_none_or(|span| span == Extent::Share(Share::ALL))
    }

    pub fn rounds(&self) -> Option<&Rounds> {
        if let Action::Rounds { rounds, .. } = &self.action { Some(rounds) } else { None }
    }
}

/// The values of `do`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    SequentialRead,
    SequentialWrite,
    SequentialMixed,
    RandomRead,
    RandomWrite,
    RandomMixed,
    Fill,
    Trim,
    Purge,
    Flush,
    Idle,
    Verify,
    Hook,
    Replay,
    Rounds,
}

impl Kind {
    pub const NAMES: [(&str, Self); 15] = [
        ("sequential-read", Self::SequentialRead),
        ("sequential-write", Self::SequentialWrite),
        ("sequential-mixed", Self::SequentialMixed),
        ("random-read", Self::RandomRead),
        ("random-write", Self::RandomWrite),
        ("random-mixed", Self::RandomMixed),
        ("fill", Self::Fill),
        ("trim", Self::Trim),
        ("purge", Self::Purge),
        ("flush", Self::Flush),
        ("idle", Self::Idle),
        ("verify", Self::Verify),
        ("hook", Self::Hook),
        ("replay", Self::Replay),
        ("rounds", Self::Rounds),
    ];

    pub fn name(self) -> &'static str {
        name_of(&Self::NAMES, self)
    }

    /// Whether this is one of the six read, write and mixed steps.
    pub fn is_workload(self) -> bool {
        matches!(self.access(), Some(Access::Sequential | Access::Random))
    }

    /// How it goes over its span, if it reads or writes.
    pub fn access(self) -> Option<Access> {
        match self {
            Self::SequentialRead | Self::SequentialWrite | Self::SequentialMixed => {
                Some(Access::Sequential)
            }
            Self::RandomRead | Self::RandomWrite | Self::RandomMixed => Some(Access::Random),
            Self::Fill | Self::Verify => Some(Access::Sweep),
            Self::Trim | Self::Purge | Self::Flush | Self::Idle | Self::Hook | Self::Rounds => None,
            Self::Replay => Some(Access::Trace),
        }
    }

    /// Its share of reads, unless the plan chooses that.
    pub fn reads(self) -> Option<Share> {
        match self {
            Self::SequentialMixed | Self::RandomMixed => None,
            Self::SequentialRead | Self::RandomRead | Self::Verify | Self::Replay => {
                Some(Share::ALL)
            }
            Self::SequentialWrite | Self::RandomWrite | Self::Fill => Some(Share::NONE),
            Self::Trim | Self::Purge | Self::Flush | Self::Idle | Self::Hook | Self::Rounds => {
                Some(Share::NONE)
            }
        }
    }
}

#[derive(Debug, Clone, PartialEq)]
pub enum Action {
    Transfer(Transfer),
    Trim(Region),
    Purge {
        /// `None` is the drive's usual one.
        method: Option<EraseMethod>,
        timeout: Option<Duration>,
        fallback: Vec<Fallback>,
    },
    Flush,
    Idle(Duration),
    /// By the name that the agent's configuration gives it.
    Hook(String),
    /// It is not steady until its rounds have written this many capacities.
    Rounds {
        rounds: Rounds,
        min_drive_writes: Option<f64>,
    },
}

#[derive(Debug, Clone, PartialEq)]
pub struct Transfer {
    pub access: Access,
    pub reads: Share,
    pub region: Region,
    pub block_bytes: u32,
    pub queue_depth: u32,
    pub duration: Option<Duration>,
    pub bytes: Option<Amount>,
    pub data: Data,
    pub min_drive_writes: Option<f64>,
    pub options: IoOptions,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Access {
    /// In order, wrapping round the span.
    Sequential,
    /// As its options's spread says.
    Random,
    /// In order, exactly once. The last block may be short.
    Sweep,
    /// As its options's replay says.
    Trace,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Region {
    pub offset: Extent,
    /// `None` reaches to the end of the drive.
    pub span: Option<Extent>,
}

/// What written blocks hold.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Data {
    Zeros,
    /// Distinct blocks, of which this share is left after compression.
    Distinct(Share),
}

impl Data {
    pub const INCOMPRESSIBLE: Self = Self::Distinct(Share::ALL);
    pub const COMPRESSIBLE: Self = Self::Distinct(Share::percent(10));

    /// The share that is left after compression.
    pub fn entropy(self) -> Share {
        match self {
            Self::Zeros => Share::NONE,
            Self::Distinct(share) => share,
        }
    }
}

/// A weaker purge, for a drive that cannot be erased.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fallback {
    Discard,
    Overwrite,
}

impl fmt::Display for Data {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Zeros => f.write_str("zeros"),
            Self::INCOMPRESSIBLE => f.write_str("incompressible"),
            Self::COMPRESSIBLE => f.write_str("compressible"),
            Self::Distinct(share) => share.fmt(f),
        }
    }
}

impl fmt::Display for Region {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(span) = self.span {
            write!(f, " over {span}")?;
        }
        if !self.offset.is_zero() {
            write!(f, " from {}", self.offset)?;
        }
        Ok(())
    }
}

/// What the step does, in a few words.
impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.kind.name())?;
        match &self.action {
            Action::Transfer(transfer) => {
                let mix =
                    transfer.options.mix.iter().map(|(bytes, weight)| {
                        format!("{}:{weight}", units::size((*bytes).into()))
                    });
                let block = match &transfer.options.replay {
                    Some(replay) => replay.to_string(),
                    None if transfer.options.mix.is_empty() => {
                        units::size(transfer.block_bytes.into())
                    }
                    None => mix.collect::<Vec<_>>().join(" "),
                };
                write!(f, "{}, {block} at depth {}", transfer.region, transfer.queue_depth)?;
                if self.kind.reads().is_none() {
                    write!(f, ", {} reads", transfer.reads)?;
                }
                if transfer.reads != Share::ALL || self.kind == Kind::Replay {
                    write!(f, ", {} data", transfer.data)?;
                }
                let limits = [
                    transfer.duration.map(units::duration),
                    transfer.bytes.map(|it| it.to_string()),
                ];
                let limits: Vec<_> = limits.into_iter().flatten().collect();
                if !limits.is_empty() {
                    write!(f, ", for {}", limits.join(" or "))?;
                }
                transfer.options.fmt(f)?;
                if transfer.options.verifies && self.kind != Kind::Verify {
                    f.write_str(", verifying")?;
                }
                self.write_cache.map_or(Ok(()), |on| {
                    write!(f, ", write cache {}", if on { "on" } else { "off" })
                })
            }
            Action::Trim(region) => region.fmt(f),
            Action::Rounds { rounds, .. } if rounds.tracked.is_empty() => {
                write!(f, ", {} of them", rounds.most)
            }
            Action::Rounds { rounds, .. } => write!(f, " until steady, at most {}", rounds.most),
            Action::Hook(name) => write!(f, " {name}"),
            Action::Purge { method: Some(method), .. } => write!(f, " by {}", method.name()),
            Action::Idle(duration) => write!(f, " for {}", units::duration(*duration)),
            Action::Purge { .. } | Action::Flush => Ok(()),
        }
    }
}
