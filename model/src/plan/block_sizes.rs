//! The block sizes of a step whose I/Os are not all alike.

use std::fmt;

use crate::units::format_size;

/// The kinds of I/O that a mixed step draws from.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum IoKind {
    Read,
    Write,
    Trim,
}

impl IoKind {
    pub const ALL: [Self; 3] = [Self::Read, Self::Write, Self::Trim];

    pub fn name(self) -> &'static str {
        match self {
            Self::Read => "read",
            Self::Write => "write",
            Self::Trim => "trim",
        }
    }

    /// The plan key that sets the size of this kind of I/O in a mixed step.
    pub fn block_size_key(self) -> &'static str {
        match self {
            Self::Read => "read_block_size",
            Self::Write => "write_block_size",
            Self::Trim => "trim_block_size",
        }
    }
}

/// The sizes that some I/Os can have, in bytes.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum BlockSizes {
    One(u32),
    /// Each size with its weight, smallest first, like fio's `bssplit`.
    Mix(Vec<(u32, u32)>),
    /// Every multiple of `smallest` up to `largest` is equally likely, like fio's `bsrange`.
    Range {
        smallest: u32,
        largest: u32,
    },
}

impl BlockSizes {
    pub fn smallest(&self) -> u32 {
        match self {
            Self::One(bytes) | Self::Range { smallest: bytes, .. } => *bytes,
            Self::Mix(mix) => mix[0].0,
        }
    }

    pub fn largest(&self) -> u32 {
        match self {
            Self::One(bytes) | Self::Range { largest: bytes, .. } => *bytes,
            Self::Mix(mix) => mix[mix.len() - 1].0,
        }
    }

    /// Returns each size with its weight, smallest first.
    pub fn weighted(&self) -> Vec<(u32, u32)> {
        match self {
            Self::One(bytes) => vec![(*bytes, 1)],
            Self::Mix(mix) => mix.clone(),
            Self::Range { smallest, largest } => {
                (1..=largest / smallest).map(|multiple| (multiple * smallest, 1)).collect()
            }
        }
    }

    /// Returns a size that is not a whole number of sectors, if there is one.
    pub fn size_with_partial_sector(&self, sector_bytes: u32) -> Option<u32> {
        let is_partial = |bytes: &u32| !bytes.is_multiple_of(sector_bytes);
        match self {
            Self::One(_) | Self::Range { .. } => Some(self.smallest()).filter(is_partial),
            Self::Mix(mix) => mix.iter().map(|(bytes, _)| *bytes).find(is_partial),
        }
    }

    pub fn mean_bytes(&self) -> f64 {
        let Self::Mix(mix) = self else {
            return (f64::from(self.smallest()) + f64::from(self.largest())) / 2.0;
        };
        let mut weighted_bytes = 0.0;
        let mut total_weight = 0.0;
        for &(bytes, weight) in mix {
            weighted_bytes += f64::from(bytes) * f64::from(weight);
            total_weight += f64::from(weight);
        }
        weighted_bytes / total_weight
    }
}

/// This text goes into a step's stored summary, so it must not change.
impl fmt::Display for BlockSizes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let size = |bytes: u32| format_size(bytes.into());
        match self {
            Self::One(bytes) => f.write_str(&size(*bytes)),
            Self::Range { smallest, largest } => {
                write!(f, "{}..{}", size(*smallest), size(*largest))
            }
            Self::Mix(mix) => {
                let mut terms = Vec::new();
                for &(bytes, weight) in mix {
                    terms.push(format!("{}:{weight}", size(bytes)));
                }
                f.write_str(&terms.join(" "))
            }
        }
    }
}

/// How the size of each I/O of a step is chosen, if they do not all have one size.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum VariedSizes {
    /// Every kind of I/O draws from the same mix or range.
    Shared(BlockSizes),
    /// Each kind of I/O that the step sends has sizes of its own.
    ByKind(Vec<(IoKind, BlockSizes)>),
}

impl VariedSizes {
    /// Returns each set of sizes, with the plan key that gives it.
    pub fn by_key(&self) -> Vec<(&'static str, &BlockSizes)> {
        match self {
            Self::Shared(sizes) => vec![("block_size", sizes)],
            Self::ByKind(kinds) => {
                kinds.iter().map(|(kind, sizes)| (kind.block_size_key(), sizes)).collect()
            }
        }
    }

    pub fn smallest(&self) -> u32 {
        self.by_key().iter().map(|(_, sizes)| sizes.smallest()).min().expect("a step has sizes")
    }

    pub fn largest(&self) -> u32 {
        self.by_key().iter().map(|(_, sizes)| sizes.largest()).max().expect("a step has sizes")
    }

    /// Returns the sizes of one `kind` of I/O, or `None` if the step has none for that kind.
    pub fn of(&self, kind: IoKind) -> Option<&BlockSizes> {
        match self {
            Self::Shared(sizes) => Some(sizes),
            Self::ByKind(kinds) => {
                kinds.iter().find(|(listed, _)| *listed == kind).map(|(_, sizes)| sizes)
            }
        }
    }
}

/// This text goes into a step's stored summary, so it must not change.
impl fmt::Display for VariedSizes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Shared(sizes) => sizes.fmt(f),
            Self::ByKind(kinds) => {
                let mut terms = Vec::new();
                for (kind, sizes) in kinds {
                    terms.push(format!("{sizes} {}s", kind.name()));
                }
                f.write_str(&terms.join(" and "))
            }
        }
    }
}
