//! One step of a compiled plan, before its settings are resolved for a particular drive.
//!
//! A *point* is one combination of the values that a plan's matrices sweep. A *stream* is one of
//! the workloads that a step runs at the same time. A *purge* is a step that erases the drive.

use std::sync::Arc;
use std::time::Duration;

use super::{IoKind, IoOptions, Point, PowerCut, Rounds, StepPosition};
use crate::drive::EraseMethod;
use crate::event::Halt;
use crate::self_test::SelfTestLength;
use crate::text::{Complaint, name_of};
use crate::units::{Amount, Extent, Share};

/// One step of a plan, at one point of its matrices, in one round and repeat. Each stream of a step
/// is a `Step` of its own.
#[derive(Debug, Clone, PartialEq)]
pub struct Step {
    pub name: String,
    pub kind: StepKind,
    pub point: Point,
    pub position: StepPosition,
    /// The keys that a matrix sweeps, but that the step also sets itself. The step's own value
    /// wins.
    pub overridden_keys: Vec<String>,
    pub action: StepAction,
    /// Whether the step needs the drive's write cache on or off. `None` leaves it as it is.
    pub write_cache: Option<bool>,
    /// The name of the power meter to read during the step.
    pub meter: Option<String>,
    /// Whether the run goes on if the drive does not support the TRIM, the self-test or the write
    /// cache setting that the step needs.
    pub skip_if_unsupported: bool,
    /// The number by which `--shorten` divided the step's duration, if it did.
    pub shortened_by: Option<u32>,
}

impl Step {
    /// Puts "step NAME cannot run on DRIVE" in front of the reason of `halt`.
    pub fn cannot_run_on(&self, drive: &str, halt: Halt) -> Halt {
        Halt {
            reason: format!("step `{}` cannot run on {drive}: {}", self.name, halt.reason),
            ..halt
        }
    }

    /// Whether the step reads or writes in order, over a span that is the whole drive.
    pub(super) fn is_sequential_over_drive(&self) -> bool {
        let StepAction::Transfer(Transfer { access, region, .. }) = &self.action else {
            return false;
        };
        matches!(access, Access::Sequential | Access::SinglePass)
            && region.offset.is_zero()
            && region.span.is_none_or(|span| span == Extent::Share(Share::ALL))
    }

    /// The cut of the drive's power that ends the step, if one does.
    pub fn power_cut(&self) -> Option<&PowerCut> {
        let StepAction::Transfer(transfer) = &self.action else { return None };
        transfer.options.power_cut.as_ref()
    }

    /// The number and size of the rounds, if this is a `rounds` step.
    pub fn rounds(&self) -> Option<&Rounds> {
        if let StepAction::Rounds { rounds, .. } = &self.action { Some(rounds) } else { None }
    }
}

/// The kinds of step, which are the values of a plan's `do` key.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum StepKind {
    SequentialRead,
    SequentialWrite,
    SequentialMixed,
    SequentialTrim,
    RandomRead,
    RandomWrite,
    RandomMixed,
    RandomTrim,
    Fill,
    Precondition,
    Trim,
    Purge,
    SelfTest,
    Flush,
    Idle,
    Verify,
    Hook,
    Replay,
    Rounds,
}

impl StepKind {
    pub const NAMES: [(&str, Self); 19] = [
        ("sequential-read", Self::SequentialRead),
        ("sequential-write", Self::SequentialWrite),
        ("sequential-mixed", Self::SequentialMixed),
        ("sequential-trim", Self::SequentialTrim),
        ("random-read", Self::RandomRead),
        ("random-write", Self::RandomWrite),
        ("random-mixed", Self::RandomMixed),
        ("random-trim", Self::RandomTrim),
        ("fill", Self::Fill),
        ("precondition", Self::Precondition),
        ("trim", Self::Trim),
        ("purge", Self::Purge),
        ("self-test", Self::SelfTest),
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

    pub fn from_name(name: &str) -> Option<Self> {
        Self::NAMES.iter().find(|(known, _)| *known == name).map(|(_, kind)| *kind)
    }

    /// Whether this is one of the kinds of sequential and random steps. A `precondition` is not,
    /// because it only prepares the drive.
    pub fn is_workload(self) -> bool {
        matches!(self.access(), Some(Access::Sequential | Access::Random))
            && self != Self::Precondition
    }

    /// Whether this is a workload of TRIMs alone. A `trim` step is not, because it only prepares
    /// the drive.
    pub fn is_trim_workload(self) -> bool {
        matches!(self, Self::SequentialTrim | Self::RandomTrim)
    }

    /// How this kind of step chooses its addresses, or `None` if it sends no blocks of I/O.
    pub fn access(self) -> Option<Access> {
        match self {
            Self::SequentialRead
            | Self::SequentialWrite
            | Self::SequentialMixed
            | Self::SequentialTrim => Some(Access::Sequential),
            Self::RandomRead | Self::RandomWrite | Self::RandomMixed | Self::RandomTrim => {
                Some(Access::Random)
            }
            Self::Precondition => Some(Access::Random),
            Self::Fill | Self::Verify => Some(Access::SinglePass),
            Self::Trim
            | Self::Purge
            | Self::SelfTest
            | Self::Flush
            | Self::Idle
            | Self::Hook
            | Self::Rounds => None,
            Self::Replay => Some(Access::Trace),
        }
    }

    /// The share of this kind of step's I/Os that are reads, or `None` if the plan chooses that. A
    /// replay gives 100% as a placeholder, because only its trace says what it does.
    pub fn fixed_read_share(self) -> Option<Share> {
        match self {
            Self::SequentialMixed | Self::RandomMixed => None,
            Self::SequentialRead | Self::RandomRead | Self::Verify | Self::Replay => {
                Some(Share::ALL)
            }
            Self::SequentialWrite | Self::RandomWrite | Self::Fill | Self::Precondition => {
                Some(Share::NONE)
            }
            Self::SequentialTrim | Self::RandomTrim => Some(Share::NONE),
            Self::Trim
            | Self::Purge
            | Self::SelfTest
            | Self::Flush
            | Self::Idle
            | Self::Hook
            | Self::Rounds => Some(Share::NONE),
        }
    }
}

/// What a step does, with the settings that its kind needs.
#[derive(Debug, Clone, PartialEq)]
#[expect(clippy::large_enum_variant, reason = "most steps are transfers")]
pub enum StepAction {
    /// The step reads, writes or does both.
    Transfer(Transfer),
    Trim(Region),
    Purge {
        /// The erase command to use. `None` leaves the choice to ssdrig.
        method: Option<EraseMethod>,
        timeout: Option<Duration>,
        /// The weaker purges that are allowed, with the preferred one first.
        fallback: Vec<PurgeFallback>,
    },
    SelfTest {
        length: SelfTestLength,
        timeout: Option<Duration>,
    },
    Flush,
    Idle(Duration),
    /// The step runs the hook (an external program) that has this name in the agent's
    /// configuration.
    Hook(String),
    Rounds {
        rounds: Rounds,
        /// The drive does not count as steady until the rounds have written this many times its
        /// capacity.
        min_drive_writes: Option<f64>,
    },
}

/// The settings of a step that reads or writes. This is roughly a fio job.
#[derive(Debug, Clone, PartialEq)]
pub struct Transfer {
    pub access: Access,
    /// The share of the I/Os that are reads, like fio's `rwmixread`.
    pub reads: Share,
    pub region: Region,
    pub block_bytes: u32,
    /// The queue depth of each worker.
    pub queue_depth: u32,
    /// The time after which the step ends, unless `bytes` ends it first.
    pub duration: Option<Duration>,
    /// How much the step reads and writes, unless `duration` ends it first.
    pub bytes: Option<Amount>,
    pub data: WriteData,
    /// The step gets a warning if it writes less than this many times the drive's capacity.
    pub min_drive_writes: Option<f64>,
    pub options: IoOptions,
}

impl Transfer {
    /// Whether any of the I/Os are writes. A replay does not know that until it has its trace.
    pub fn writes(&self) -> bool {
        self.options.share_of(IoKind::Write, self.reads) != Share::NONE
    }
}

/// How a step chooses the address of each I/O.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Access {
    /// The step goes through its span in order, and starts again when it reaches the end.
    Sequential,
    /// The step draws addresses at random, with the distribution that its [`IoOptions`] give.
    Random,
    /// The step goes through its span in order exactly once, as a `fill` and a `verify` do. The
    /// last block may be short.
    SinglePass,
    /// The step takes its addresses from the trace that its [`IoOptions`] name.
    Trace,
}

/// The addresses that a step works on, like fio's `offset` and `size`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Region {
    pub offset: Extent,
    /// The offset is rounded up to a multiple of this, like fio's `offset_align`.
    pub offset_align_bytes: Option<u64>,
    /// The size of the region. With `None`, the region reaches to the end of the drive.
    pub span: Option<Extent>,
}

/// The data that a step writes.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum WriteData {
    Zeros,
    /// Each write holds these bytes over and over, like fio's `buffer_pattern`.
    Repeated(Arc<[u8]>),
    /// Every block is different, and compresses to this share of its size.
    Distinct(Share),
}

impl WriteData {
    pub const INCOMPRESSIBLE: Self = Self::Distinct(Share::ALL);
    pub const COMPRESSIBLE: Self = Self::Distinct(Share::percent(10));

    const MAX_REPEATED_BYTES: usize = 512;

    /// Reads the bytes to repeat from their hex digits.
    pub fn from_hex(digits: &str) -> Result<Self, Complaint> {
        let max_bytes = Self::MAX_REPEATED_BYTES;
        match hex::decode(digits) {
            Ok(bytes) if (1..=max_bytes).contains(&bytes.len()) => {
                let is_zeros = bytes.iter().all(|byte| *byte == 0);
                Ok(if is_zeros { Self::Zeros } else { Self::Repeated(bytes.into()) })
            }
            _ => Err(Complaint::new(format!("`data` is not 1 to {max_bytes} bytes in hex"))
                .help("give two digits for each byte, as in \"0xdeadbeef\"")),
        }
    }

    /// The 8 bytes that the data repeats throughout, if it does.
    pub fn repeated_word(&self) -> Option<[u8; 8]> {
        match self {
            Self::Zeros => Some([0; 8]),
            Self::Repeated(bytes) if 8usize.is_multiple_of(bytes.len()) => {
                Some(std::array::from_fn(|index| bytes[index % bytes.len()]))
            }
            Self::Repeated(_) | Self::Distinct(_) => None,
        }
    }

    /// The share of the data's size that is left after compression. Incompressible data has 100%.
    pub fn entropy(&self) -> Share {
        match self {
            Self::Zeros | Self::Repeated(_) => Share::NONE,
            Self::Distinct(share) => *share,
        }
    }
}

/// A weaker purge, for a drive that cannot be erased.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum PurgeFallback {
    /// The whole drive is trimmed.
    Discard,
    /// The whole drive is overwritten with zeros.
    Overwrite,
}
