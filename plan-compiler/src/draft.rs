//! Turns the values of one step's keys into its action: fills in the defaults, and checks the keys
//! against each other.

use std::time::Duration;

use ssdrig_model::drive::EraseMethod;
use ssdrig_model::plan::{
    Access, IoOptions, PurgeFallback, RandomDistribution, Region, Replay, ReplayTiming, Rounds,
    StepAction, StepKind, TraceFacts, TraceFit, TraceRef, Transfer, WriteData,
};
use ssdrig_model::text::Complaint;
use ssdrig_model::units::{self, Amount, Extent, GIB, KIB, Share};

/// `--shorten` never cuts a duration below this.
const MIN_SHORTENED_DURATION: Duration = Duration::from_millis(1);

/// A step needs a buffer for each I/O in flight, and its buffers may take this much memory.
const MAX_BUFFER_BYTES: u64 = GIB;

const DEFAULT_ROUNDS: u32 = 25;
const DEFAULT_RANDOM_BLOCK_BYTES: u32 = 4 * KIB as u32;
const DEFAULT_SEQUENTIAL_BLOCK_BYTES: u32 = 128 * KIB as u32;
const DEFAULT_MIXED_READS: Share = Share::percent(50);

/// A trace's requests have their own sizes, so the block size of a replay is only a placeholder.
const REPLAY_BLOCK_BYTES: u32 = 4 * KIB as u32;

/// The values of one step's keys, before the defaults are filled in. Each entry of
/// `keys::STEP_KEYS` sets its own field.
#[derive(Debug, Default)]
pub(crate) struct Draft {
    pub duration: Option<Duration>,
    pub bytes: Option<Amount>,
    pub block_bytes: Option<u32>,
    pub queue_depth: Option<u32>,
    pub span: Option<Extent>,
    pub offset: Option<Extent>,
    pub data: Option<WriteData>,
    pub reads: Option<Share>,
    pub min_drive_writes: Option<f64>,
    pub options: IoOptions,
    pub permutation: bool,
    pub method: Option<EraseMethod>,
    pub timeout: Option<Duration>,
    pub fallback: Vec<PurgeFallback>,
    pub hook: Option<String>,
    pub rounds: Option<u32>,
    pub trace: Option<TraceRef>,
    pub timing: ReplayTiming,
    pub fit: TraceFit,
    pub write_cache: Option<bool>,
    pub meter: Option<String>,
    pub skip_if_unsupported: bool,
}

impl Draft {
    /// Divides the duration and the warm-up by the `divisor` of `--shorten`. Returns the divisor if
    /// the step has either, so that its result can say that it was shortened.
    pub fn shorten(&mut self, divisor: u32) -> Option<u32> {
        if divisor <= 1 || (self.duration.is_none() && self.options.warmup.is_none()) {
            return None;
        }
        let shorten =
            |duration: Duration| (duration / divisor).max(MIN_SHORTENED_DURATION.min(duration));
        self.duration = self.duration.map(shorten);
        self.options.warmup = self.options.warmup.map(shorten);
        Some(divisor)
    }

    /// Makes the action for a step of this `kind`, or says which key is missing or in conflict.
    pub fn into_action(self, kind: StepKind) -> Result<StepAction, Complaint> {
        match kind {
            StepKind::SequentialRead
            | StepKind::SequentialWrite
            | StepKind::SequentialMixed
            | StepKind::RandomRead
            | StepKind::RandomWrite
            | StepKind::RandomMixed
            | StepKind::Fill
            | StepKind::Verify
            | StepKind::Replay => Ok(StepAction::Transfer(self.into_transfer(kind)?)),
            StepKind::Trim => Ok(StepAction::Trim(self.region())),
            StepKind::Purge => Ok(StepAction::Purge {
                method: self.method,
                timeout: self.timeout,
                fallback: self.fallback,
            }),
            StepKind::Idle => match self.duration {
                Some(duration) => Ok(StepAction::Idle(duration)),
                None => {
                    Err(Complaint::new("this idle step never ends").help("add duration = \"60s\""))
                }
            },
            StepKind::Hook => match self.hook {
                Some(name) => Ok(StepAction::Hook(name)),
                None => Err(Complaint::new("this step does not say which hook to run")
                    .help("add hook = \"NAME\", with a name from the agent's agent.toml")),
            },
            // `expand` fills in the rest of `Rounds`, once it has built the nested steps.
            StepKind::Rounds => Ok(StepAction::Rounds {
                rounds: Rounds {
                    max_rounds: self.rounds.unwrap_or(DEFAULT_ROUNDS),
                    ..Rounds::default()
                },
                min_drive_writes: self.min_drive_writes,
            }),
            StepKind::Flush => Ok(StepAction::Flush),
        }
    }

    fn region(&self) -> Region {
        Region { offset: self.offset.unwrap_or(Extent::Bytes(0)), span: self.span }
    }

    fn into_transfer(mut self, kind: StepKind) -> Result<Transfer, Complaint> {
        let access = kind.access().expect("only a kind that reads or writes has a transfer");
        if access == Access::Trace {
            self.options.replay = Some(Box::new(self.take_replay()?));
        }
        if !self.options.block_size_mix.is_empty() && (self.permutation || !kind.is_workload()) {
            return Err(Complaint::new(
                "this step goes over each block once, so its blocks have one size",
            )
            .help("give it one block_size"));
        }
        self.check_limits(kind)?;

        let block_bytes = match access {
            Access::Trace => REPLAY_BLOCK_BYTES,
            Access::Random => self.block_bytes.unwrap_or(DEFAULT_RANDOM_BLOCK_BYTES),
            Access::Sequential | Access::SinglePass => {
                self.block_bytes.unwrap_or(DEFAULT_SEQUENTIAL_BLOCK_BYTES)
            }
        };
        let queue_depth = self.queue_depth.unwrap_or(if kind.is_workload() { 1 } else { 32 });
        self.check_sizes(access, block_bytes, queue_depth)?;

        if self.permutation {
            if self.options.distribution != RandomDistribution::Uniform {
                return Err(Complaint::new(
                    "a permutation visits every block alike, so it has no hot zones",
                )
                .help("remove one of the two"));
            }
            self.options.distribution = RandomDistribution::Permutation;
        }
        if kind == StepKind::Verify {
            self.options.verifies = true;
        }
        Ok(Transfer {
            access,
            reads: kind.fixed_read_share().or(self.reads).unwrap_or(DEFAULT_MIXED_READS),
            region: self.region(),
            block_bytes,
            queue_depth,
            duration: self.duration,
            bytes: self.bytes,
            data: self.data.unwrap_or(WriteData::INCOMPRESSIBLE),
            min_drive_writes: self.min_drive_writes,
            options: self.options,
        })
    }

    fn take_replay(&mut self) -> Result<Replay, Complaint> {
        let Some(trace) = self.trace.take() else {
            return Err(Complaint::new("this step does not say what to replay")
                .help("add trace = \"FILE\""));
        };
        Ok(Replay { trace, timing: self.timing, fit: self.fit, facts: TraceFacts::default() })
    }

    /// Checks that the step has a `duration` or `bytes` to end it, and that its duration is not
    /// zero.
    fn check_limits(&self, kind: StepKind) -> Result<(), Complaint> {
        if kind.is_workload() && self.duration.is_none() && self.bytes.is_none() {
            return Err(Complaint::new(format!("this {} step never ends", kind.name()))
                .help("add duration = \"60s\", or bytes = \"1GB\", or both"));
        }
        if self.duration == Some(Duration::ZERO) {
            return Err(Complaint::new("this step's duration is zero")
                .help("leave it out to end the step by its bytes"));
        }
        Ok(())
    }

    /// Checks that the step's buffers fit in memory, and that its span holds a block.
    fn check_sizes(
        &self,
        access: Access,
        block_bytes: u32,
        queue_depth: u32,
    ) -> Result<(), Complaint> {
        let block_bytes = u64::from(block_bytes);
        let buffer_bytes = block_bytes * u64::from(queue_depth * self.options.workers);
        if buffer_bytes > MAX_BUFFER_BYTES {
            return Err(Complaint::new(format!(
                "this step would queue {} at once, which is more than 1GiB",
                units::format_size(buffer_bytes)
            ))
            .help("lower its block_size, its queue_depth or its workers"));
        }
        // A fill or a verify may end with a short block, so any span will do for it.
        if let Some(Extent::Bytes(span_bytes)) = self.span
            && access != Access::SinglePass
            && span_bytes < block_bytes
        {
            return Err(Complaint::new(format!(
                "this step's span of {} is smaller than one block of {}",
                units::format_size(span_bytes),
                units::format_size(block_bytes)
            ))
            .help("widen its span, or lower its block_size"));
        }
        Ok(())
    }
}
