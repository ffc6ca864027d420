//! Turns the values of one step's keys into its action: fills in the defaults, and checks the keys
//! against each other.

use std::time::Duration;

use ssdrig_model::drive::EraseMethod;
use ssdrig_model::plan::{
    Access, BlockSizes, IoKind, IoOptions, LatencyTarget, PowerCut, PurgeFallback,
    RandomDistribution, Region, Replay, ReplayTiming, Rounds, SteadyLimits, StepAction, StepKind,
    TraceFacts, TraceFit, TraceRef, Transfer, VariedSizes, WriteData,
};
use ssdrig_model::self_test::SelfTestLength;
use ssdrig_model::text::Complaint;
use ssdrig_model::trace_options::TraceOptions;
use ssdrig_model::units::{self, Amount, Extent, GIB, KIB, Rate, Share};

/// `--shorten` never cuts a duration below this.
const MIN_SHORTENED_DURATION: Duration = Duration::from_millis(1);

/// A step needs a buffer for each I/O in flight, and its buffers may take this much memory.
const MAX_BUFFER_BYTES: u64 = GIB;

const DEFAULT_ROUNDS: u32 = 25;
const DEFAULT_RANDOM_BLOCK_BYTES: u32 = 4 * KIB as u32;
const DEFAULT_SEQUENTIAL_BLOCK_BYTES: u32 = 128 * KIB as u32;
const DEFAULT_MIXED_READS: Share = Share::percent(50);
const DEFAULT_SPARE: Share = Share::percent(15);
const DEFAULT_LATENCY_PERCENTILE: Share = Share::percent(99);

/// Under a latency target, the rate decides how many I/Os are outstanding. The queue only needs to
/// be deep enough that it is not the limit.
const DEFAULT_SEARCH_DEPTH: u32 = 128;

/// A trace's requests have their own sizes, so the block size of a replay is only a placeholder.
const REPLAY_BLOCK_BYTES: u32 = 4 * KIB as u32;

/// The values of one step's keys, before the defaults are filled in. Each entry of
/// the table in `keys` sets its own field.
#[derive(Debug, Default)]
pub(crate) struct Draft {
    pub duration: Option<Duration>,
    pub bytes: Option<Amount>,
    pub sizes: DraftSizes,
    pub queue_depth: Option<u32>,
    pub span: Option<Extent>,
    pub offset: Option<Extent>,
    pub offset_align_bytes: Option<u64>,
    pub data: Option<WriteData>,
    pub reads: Option<Share>,
    pub min_drive_writes: Option<f64>,
    pub options: IoOptions,
    /// Each distribution of addresses that a key asks for, with that key. There may be only one.
    pub distributions: Vec<(&'static str, RandomDistribution)>,
    pub spare: Option<Share>,
    pub read_rate: Option<Rate>,
    pub write_rate: Option<Rate>,
    pub latency_target: Option<Duration>,
    pub latency_percentile: Option<Share>,
    pub method: Option<EraseMethod>,
    pub self_test_length: SelfTestLength,
    pub timeout: Option<Duration>,
    pub fallback: Vec<PurgeFallback>,
    pub hook: Option<String>,
    pub cut_power_after: Option<Duration>,
    pub power_hook: Option<String>,
    pub rounds: Option<u32>,
    pub steady_limits: SteadyLimits,
    pub trace: Option<TraceRef>,
    pub trace_options: TraceOptions,
    pub timing: ReplayTiming,
    pub fit: TraceFit,
    pub write_cache: Option<bool>,
    pub meter: Option<String>,
    pub skip_if_unsupported: bool,
}

/// The values of `block_size`, and of the keys that replace it for one kind of I/O.
#[derive(Debug, Default)]
pub(crate) struct DraftSizes {
    pub shared: Option<BlockSizes>,
    pub read: Option<BlockSizes>,
    pub write: Option<BlockSizes>,
    pub trim: Option<BlockSizes>,
}

impl DraftSizes {
    /// Returns the sizes of one `kind` of I/O, in a step with this `access`.
    fn of(&self, kind: IoKind, access: Access) -> BlockSizes {
        let own = match kind {
            IoKind::Read => &self.read,
            IoKind::Write => &self.write,
            IoKind::Trim => &self.trim,
        };
        let default_bytes = match access {
            Access::Trace => REPLAY_BLOCK_BYTES,
            Access::Random => DEFAULT_RANDOM_BLOCK_BYTES,
            Access::Sequential | Access::SinglePass => DEFAULT_SEQUENTIAL_BLOCK_BYTES,
        };
        own.as_ref().or(self.shared.as_ref()).cloned().unwrap_or(BlockSizes::One(default_bytes))
    }
}

impl Draft {
    /// Divides the duration, the warm-up and the delay by the `divisor` of `--shorten`. Returns the
    /// divisor if the step has any, so that its result can say that it was shortened.
    pub fn shorten(&mut self, divisor: u32) -> Option<u32> {
        let options = &self.options;
        let times =
            [self.duration, self.cut_power_after, options.warmup, options.order.start_delay];
        if divisor <= 1 || times == [None; 4] {
            return None;
        }
        let shorten =
            |duration: Duration| (duration / divisor).max(MIN_SHORTENED_DURATION.min(duration));
        self.duration = self.duration.map(shorten);
        self.cut_power_after = self.cut_power_after.map(shorten);
        self.options.warmup = self.options.warmup.map(shorten);
        self.options.order.start_delay = self.options.order.start_delay.map(shorten);
        Some(divisor)
    }

    /// Makes the action for a step of this `kind`, or says which key is missing or in conflict.
    pub fn into_action(self, kind: StepKind) -> Result<StepAction, Complaint> {
        match kind {
            StepKind::SequentialRead
            | StepKind::SequentialWrite
            | StepKind::SequentialMixed
            | StepKind::SequentialTrim
            | StepKind::RandomTrim
            | StepKind::RandomRead
            | StepKind::RandomWrite
            | StepKind::RandomMixed
            | StepKind::Fill
            | StepKind::Precondition
            | StepKind::Verify
            | StepKind::Replay => Ok(StepAction::Transfer(self.into_transfer(kind)?)),
            StepKind::Trim => Ok(StepAction::Trim(self.region())),
            StepKind::Purge => Ok(StepAction::Purge {
                method: self.method,
                timeout: self.timeout,
                fallback: self.fallback,
            }),
            StepKind::SelfTest => {
                Ok(StepAction::SelfTest { length: self.self_test_length, timeout: self.timeout })
            }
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
                    limits: self.steady_limits,
                    ..Rounds::default()
                },
                min_drive_writes: self.min_drive_writes,
            }),
            StepKind::Flush => Ok(StepAction::Flush),
        }
    }

    fn region(&self) -> Region {
        Region {
            offset: self.offset.unwrap_or(Extent::Bytes(0)),
            offset_align_bytes: self.offset_align_bytes,
            span: self.span,
        }
    }

    fn into_transfer(mut self, kind: StepKind) -> Result<Transfer, Complaint> {
        let access = kind.access().expect("only a kind that reads or writes has a transfer");
        if access == Access::Trace {
            self.options.replay = Some(Box::new(self.take_replay()?));
        }
        let reads = self.resolve_mix(kind, access)?;
        let block_bytes = self.resolve_sizes(access, reads);
        self.resolve_distribution()?;
        if kind == StepKind::Precondition {
            let spare = self.spare.unwrap_or(DEFAULT_SPARE);
            self.options.distribution = RandomDistribution::Precondition { spare };
        }
        let visits_each_block_once =
            !kind.is_workload() || self.options.distribution == RandomDistribution::Permutation;
        if visits_each_block_once && self.options.varied_sizes.is_some() {
            return Err(Complaint::new(
                "this step goes over each block once, so its blocks have one size",
            )
            .help("give it one block_size"));
        }
        self.resolve_power_cut(reads)?;
        self.resolve_latency_target()?;
        self.check_limits(kind)?;

        let default_depth = match self.options.latency_target {
            Some(_) => DEFAULT_SEARCH_DEPTH,
            None if kind.is_workload() => 1,
            None => 32,
        };
        let queue_depth = self.queue_depth.unwrap_or(default_depth);
        self.check_sizes(access, block_bytes, queue_depth)?;
        self.check_order(block_bytes, queue_depth)?;

        if kind == StepKind::Verify {
            self.options.verifies = true;
        }
        Ok(Transfer {
            access,
            reads,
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

    /// Sets the share of the I/Os that are TRIMs, and returns the share that are reads.
    fn resolve_mix(&mut self, kind: StepKind, access: Access) -> Result<Share, Complaint> {
        if kind.is_trim_workload() {
            self.options.trims = Share::ALL;
        }
        if self.read_rate.is_some() || self.write_rate.is_some() {
            return self.resolve_rates(access);
        }

        let reads = kind.fixed_read_share().or(self.reads).unwrap_or(DEFAULT_MIXED_READS);
        let trims = self.options.trims;
        if reads.plus(trims).is_none() {
            return Err(Complaint::new(format!(
                "this step's {reads} of reads and {trims} of TRIMs add up to over 100%"
            ))
            .help(format!("set `reads` to at most \"{}\"", Share::ALL.minus(trims))));
        }
        Ok(reads)
    }

    /// Turns `read_rate` and `write_rate` into the rate of the whole step, and returns the share of
    /// reads that gives each direction its own rate.
    fn resolve_rates(&mut self, access: Access) -> Result<Share, Complaint> {
        let (Some(read_rate), Some(write_rate)) = (self.read_rate, self.write_rate) else {
            return Err(Complaint::new("this step has a rate for only one of its directions").help(
                "give both read_rate and write_rate, or make the reads and the writes two streams",
            ));
        };
        if self.reads.is_some() || self.options.rate.is_some() || self.options.trims != Share::NONE
        {
            return Err(Complaint::new(
                "read_rate and write_rate set this step's mix and its rate",
            )
            .help("remove `reads`, `trims` and `rate`"));
        }

        let read_iops = read_rate.iops(self.sizes.of(IoKind::Read, access).mean_bytes());
        let write_iops = write_rate.iops(self.sizes.of(IoKind::Write, access).mean_bytes());
        self.options.rate = Some(match (read_rate, write_rate) {
            (Rate::Bytes(read), Rate::Bytes(write)) => Rate::Bytes(read.saturating_add(write)),
            _ => Rate::Ios((read_iops + write_iops).round() as u64),
        });
        Ok(Share::from_fraction(read_iops / (read_iops + write_iops)))
    }

    /// Records how the sizes of the I/Os vary, if they do, and returns the largest.
    fn resolve_sizes(&mut self, access: Access, reads: Share) -> u32 {
        let mut by_kind = Vec::new();
        for kind in IoKind::ALL {
            if self.options.share_of(kind, reads) != Share::NONE {
                by_kind.push((kind, self.sizes.of(kind, access)));
            }
        }

        let first = by_kind[0].1.clone();
        let varied = if by_kind.iter().any(|(_, sizes)| *sizes != first) {
            VariedSizes::ByKind(by_kind)
        } else if let BlockSizes::One(bytes) = first {
            return bytes;
        } else {
            VariedSizes::Shared(first)
        };
        self.options.varied_sizes.insert(varied).largest()
    }

    fn resolve_distribution(&mut self) -> Result<(), Complaint> {
        if let [(first, _), (second, _), ..] = self.distributions[..] {
            return Err(Complaint::new(format!(
                "`{first}` and `{second}` are two ways to choose this step's addresses"
            ))
            .help("remove one of the two"));
        }
        if let Some((_, distribution)) = self.distributions.pop() {
            self.options.distribution = distribution;
        }
        Ok(())
    }

    /// Makes a power cut the end of the step, if it has one.
    fn resolve_power_cut(&mut self, reads: Share) -> Result<(), Complaint> {
        let Some(after) = self.cut_power_after else { return Ok(()) };
        let (cause, help) = if self.duration.is_some_and(|duration| duration < after) {
            ("this step would end before its power is cut", "remove its duration")
        } else if self.latency_target.is_some() {
            ("a search for a latency_target cannot have its power cut", "remove one of the two")
        } else if self.options.share_of(IoKind::Write, reads) == Share::NONE {
            ("this step has no writes to cut the power under", "remove cut_power_after")
        } else {
            self.duration = Some(after);
            self.options.power_cut = Some(PowerCut { after, hook: self.power_hook.take() });
            return Ok(());
        };
        Err(Complaint::new(cause).help(help))
    }

    fn resolve_latency_target(&mut self) -> Result<(), Complaint> {
        let Some(latency) = self.latency_target else { return Ok(()) };
        if self.duration.is_none() || self.bytes.is_some() {
            return Err(Complaint::new("a step with a latency_target ends only by its duration")
                .help("give it duration = \"60s\", and no `bytes`"));
        }
        let percentile = self.latency_percentile.unwrap_or(DEFAULT_LATENCY_PERCENTILE);
        self.options.latency_target = Some(LatencyTarget { latency, percentile });
        Ok(())
    }

    /// Checks the keys of the step's [`IoOrder`](ssdrig_model::plan::IoOrder) against the others.
    fn check_order(&self, block_bytes: u32, queue_depth: u32) -> Result<(), Complaint> {
        let options = &self.options;
        let order = &options.order;
        let has_due_times = options.rate.is_some() || options.latency_target.is_some();
        let is_strided = order.stride_bytes.is_some() || order.is_backwards;

        let (cause, help) = if order.think_time.is_some() && has_due_times {
            // Latency counts from when an I/O was due, so it would include the pauses.
            ("this step is paced both by think_time and by a rate", "remove one of the two")
        } else if options.has_poisson_arrivals && !has_due_times {
            ("this step has `arrivals`, but no rate for them", "add a rate or a latency_target")
        } else if order.refill_at >= Some(queue_depth) {
            ("this step's refill_at is not below its queue_depth", "lower refill_at")
        } else if order.read_back.is_some() && options.latency_target.is_some() {
            ("a search for a latency_target cannot read its writes back", "remove one of the two")
        } else if order.carries_on
            && options.warmup.is_some()
            && (options.trims != Share::NONE || order.read_back.is_some())
        {
            // A warm-up records only its reads and writes, which then do not say how far it got.
            ("a step that trims or reads back cannot carry_on after a warmup", "remove the warmup")
        } else if is_strided && options.varied_sizes.is_some() {
            ("a step that has a stride, or goes backwards, has one size", "give it one block_size")
        } else if order.stride_bytes.is_some_and(|stride_bytes| stride_bytes < block_bytes) {
            ("this step's stride is smaller than its blocks", "widen the stride")
        } else if order.is_partly_sequential()
            && options.distribution == RandomDistribution::Permutation
        {
            ("a permutation cannot be only partly `random`", "remove one of the two")
        } else {
            return Ok(());
        };
        Err(Complaint::new(cause).help(help))
    }

    fn take_replay(&mut self) -> Result<Replay, Complaint> {
        let Some(trace) = self.trace.take() else {
            return Err(Complaint::new("this step does not say what to replay")
                .help("add trace = \"FILE\""));
        };
        if trace.is_synthetic() {
            trace.options.check_none_for_built_in()?;
        }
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
        let buffer_bytes = u64::from(self.options.buffer_bytes(block_bytes))
            * u64::from(queue_depth * self.options.workers);
        if buffer_bytes > MAX_BUFFER_BYTES {
            return Err(Complaint::new(format!(
                "this step would queue {} at once, which is more than 1GiB",
                units::format_size(buffer_bytes)
            ))
            .help("lower its block_size, its queue_depth or its workers"));
        }
        let block_bytes = u64::from(block_bytes);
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
