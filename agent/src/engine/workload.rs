//! The sequence of I/Os that a step asks of one worker.

use std::io;
use std::ops::Range;
use std::time::Duration;

use rand_xoshiro::Xoshiro256PlusPlus;
use ssdrig_model::ledger::WarmupEnd;
use ssdrig_model::plan::{Access, IoKind, RandomDistribution};
use ssdrig_model::task::{Load, TaskAction};
use ssdrig_model::units::{GIB, Share};

use super::addresses::Addresses;
use super::quota::Quota;
use super::random::{ALWAYS, WorkerSeed, draw_32_bits};
use super::schedule::{MixPosition, RateSchedule};
use super::sequencer::Sequencer;
use super::size_mix::{DrawnSize, SizeMix};
use super::{Phase, TraceReplayer};
use crate::ledger::Ledger;
use crate::operation::{Io, Op, SERIAL_WORKER_SHIFT, first_serial};
use crate::pattern::SECTOR_BYTES;

/// A range is trimmed in commands of this size, so that the step shows progress and can be stopped.
/// The kernel splits the commands further for a drive that needs smaller ones.
const TRIM_COMMAND_BYTES: u32 = GIB as u32;

/// Each trial of a search for a rate counts its writes from its own number at this bit, so that it
/// does not write the data of an earlier trial again.
const SERIAL_TRIAL_SHIFT: u32 = 36;

/// The source of one worker's I/Os in one step.
///
/// # Calling contract
///
/// A [`Job`](super::Job) calls [`begin_phase`](Self::begin_phase) first, and again when a warm-up
/// ends. For each free slot it then calls [`propose`](Self::propose). It must pass each proposed
/// I/O either to [`count_sent`](Self::count_sent), or to [`defer`](Self::defer) to have it proposed
/// again. The work is done when [`is_exhausted`](Self::is_exhausted) says so. The job enforces the
/// `duration` itself.
#[derive(Debug)]
pub(crate) struct Workload {
    /// The queue depth.
    pub depth: usize,
    /// The time before the step starts to measure, which includes any `start_delay`.
    pub(super) warmup: Option<Duration>,
    pub(super) duration: Option<Duration>,
    /// Whether the step sends blocks of I/O. If not, it sends other commands, or just waits.
    pub(super) transfers_data: bool,
    /// Whether those blocks are all TRIMs.
    pub(super) measures_trims: bool,
    pub(super) latency_target_ns: Option<u64>,
    /// The step's sequencer, if it needs one, until the job takes it.
    pub(super) sequencer: Option<Box<Sequencer>>,
    /// The operation of every I/O that is not a read, or one of a workload's TRIMs. If it is a
    /// write, it holds the serial number that was used last.
    non_read_op: Op,
    /// The serial number that `non_read_op` had before the first I/O. Each I/O adds 1 to it.
    first_serial: u64,
    /// An I/O is a read if a random 32-bit number is below this. It sets the read/write mix.
    read_threshold: u64,
    /// An I/O is a TRIM if that same number is at least this.
    trim_threshold: u64,
    addresses: Addresses,
    /// The addresses of each kind of I/O, in a random step whose kinds have their own sizes.
    addresses_by_kind: Vec<(IoKind, Addresses)>,
    /// The size of each I/O, or the largest size if there are several.
    block_bytes: u32,
    /// The size of the largest buffer that any of the I/Os needs.
    buffer_bytes: u32,
    size_mix: Option<SizeMix>,
    /// The source of all the I/Os, if the step is a replay.
    replayer: Option<Box<TraceReplayer>>,
    /// How much there is to send, or `None` if only time ends the step. The unit is bytes if there
    /// is a `size_mix`, and otherwise I/Os. The flushes that the step's `flush_every` key adds do
    /// not count.
    limit: Option<u64>,
    /// How much of `limit` is left. With no limit, this counts down from `u64::MAX`.
    remaining: u64,
    /// What `remaining` was when the current phase began.
    remaining_at_start: u64,
    /// How many workers count down the same `remaining`.
    workers_sharing_limit: u64,
    /// When the I/Os are due, if the step has a rate limit.
    schedule: Option<RateSchedule>,
    /// How many writes come between two flushes, or `u64::MAX` if the step does not flush.
    writes_per_flush: u64,
    /// How many writes are left before the next flush. At zero, the next I/O is the flush.
    writes_until_flush: u64,
    /// The next I/O, if it has already been drawn by `peek` or given back by `defer`.
    next_io: Option<Io>,
    /// Whether `next_io` was deferred, and must wait for a completion.
    is_deferred: bool,
    rng: Xoshiro256PlusPlus,
}

impl Workload {
    /// Makes one worker's workload. `ledger` is the record of what has been written, which gives
    /// the addresses that a verify step has to read.
    pub fn new(action: &TaskAction, seed: WorkerSeed, ledger: &Ledger) -> Self {
        match action {
            TaskAction::Transfer(load) => Self::transfer(load, seed, ledger),
            TaskAction::Trim(range) => Self {
                non_read_op: Op::Trim,
                block_bytes: TRIM_COMMAND_BYTES,
                limit: Some((range.end - range.start).div_ceil(TRIM_COMMAND_BYTES.into())),
                addresses: Addresses::sequential(vec![range.clone()]),
                ..Self::empty(seed)
            },
            TaskAction::Erase { .. } => {
                Self { non_read_op: Op::Erase, limit: Some(1), ..Self::empty(seed) }
            }
            TaskAction::Flush => {
                Self { non_read_op: Op::Flush, limit: Some(1), ..Self::empty(seed) }
            }
            // A queue with no slots sends nothing, so the job just waits for its duration.
            TaskAction::Idle(duration) => {
                Self { depth: 0, duration: Some(*duration), limit: None, ..Self::empty(seed) }
            }
            // Only a simulated self-test comes to the engine, which just lets its time pass.
            TaskAction::SelfTest(test) => {
                Self::new(&TaskAction::Idle(test.expected_duration()), seed, ledger)
            }
            TaskAction::Hook(_)
            | TaskAction::Rounds
            | TaskAction::Skip
            | TaskAction::NotForThisBay => Self::empty(seed),
        }
    }

    /// Makes a workload that sends nothing and ends at once. The other constructors start from this
    /// one.
    fn empty(seed: WorkerSeed) -> Self {
        Self {
            depth: 1,
            warmup: None,
            sequencer: None,
            duration: None,
            transfers_data: false,
            measures_trims: false,
            latency_target_ns: None,
            non_read_op: Op::Flush,
            first_serial: 0,
            read_threshold: 0,
            trim_threshold: ALWAYS,
            addresses: Addresses::sequential(Vec::new()),
            addresses_by_kind: Vec::new(),
            block_bytes: 0,
            buffer_bytes: 0,
            size_mix: None,
            replayer: None,
            limit: Some(0),
            remaining: 0,
            remaining_at_start: 0,
            workers_sharing_limit: 1,
            schedule: None,
            writes_per_flush: u64::MAX,
            writes_until_flush: u64::MAX,
            next_io: None,
            is_deferred: false,
            rng: seed.rng(),
        }
    }

    /// Makes the workload of a step that reads or writes. `load` describes the I/O of the whole
    /// step, for all its workers.
    fn transfer(load: &Load, mut seed: WorkerSeed, ledger: &Ledger) -> Self {
        let options = &load.options;
        let worker = seed.worker;
        // A resumed step gets new random addresses, unless it must finish the order that it began.
        let has_fixed_order = options.distribution == RandomDistribution::Permutation
            || load.precondition_writes().is_some();
        if let Some(resumption) = &load.resumption
            && !has_fixed_order
        {
            seed.trial = resumption.count;
        }
        let own_slice = load.own_slice(worker);
        let (random_load, random_seed) = match &own_slice {
            Some(slice) => (slice, WorkerSeed { worker: 0, ..seed }),
            None => (load, seed),
        };

        let is_verify_step = options.verifies && load.access == Access::SinglePass;
        let extents: Vec<Range<u64>> = if is_verify_step {
            ledger.written_extents(&load.range)
        } else {
            vec![load.range.clone()]
        };
        let addresses = if load.access == Access::Random {
            Addresses::random(random_load, random_seed)
        } else {
            Addresses::in_order(load, &extents, worker)
        };

        let mut addresses_by_kind = Vec::new();
        for (kind, load_of_kind) in random_load.by_kind() {
            addresses_by_kind.push((kind, Addresses::random(&load_of_kind, random_seed)));
        }

        let quota = Quota::for_worker(load, &extents, &addresses, worker);
        let size_mix = SizeMix::new(load);
        let mut schedule = options.rate.map(|rate| match size_mix.clone() {
            Some(mix) => RateSchedule::with_mixed_sizes(rate, load, worker, mix, seed.shared_rng()),
            None => RateSchedule::even(rate, load, worker, quota),
        });
        if options.has_poisson_arrivals {
            // The jump keeps the gaps independent of the addresses.
            let mut rng = seed.rng();
            rng.jump();
            schedule = schedule.map(|schedule| schedule.with_poisson_arrivals(rng));
        }

        // This is how many bytes of each sector are incompressible.
        let incompressible_bytes = load.data.entropy().of(SECTOR_BYTES as u64) as usize;
        let serial = first_serial(seed.step)
            + (u64::from(worker) << SERIAL_WORKER_SHIFT)
            + (u64::from(seed.trial) << SERIAL_TRIAL_SHIFT);
        let writes_per_flush = options.flush_every.map_or(u64::MAX, u64::from);
        let shares_limit = size_mix.is_some() && schedule.is_some();
        let mut workload = Self {
            depth: load.queue_depth as usize,
            warmup: options.unmeasured_time(),
            sequencer: Sequencer::new(load, seed),
            duration: load.duration,
            transfers_data: true,
            measures_trims: load.only_trims(),
            latency_target_ns: options
                .latency_target
                .map(|target| target.latency.as_nanos() as u64),
            non_read_op: Op::Write { incompressible_bytes, serial },
            read_threshold: load.reads.of(ALWAYS),
            trim_threshold: Share::ALL.minus(options.trims).of(ALWAYS),
            addresses,
            addresses_by_kind,
            block_bytes: load.block_bytes,
            buffer_bytes: options.buffer_bytes(load.block_bytes),
            size_mix,
            limit: worker_limit(load, quota),
            workers_sharing_limit: if shares_limit { options.workers.into() } else { 1 },
            schedule,
            first_serial: serial,
            writes_per_flush,
            writes_until_flush: writes_per_flush,
            ..Self::empty(seed)
        };
        workload.skip(load.ios_done_earlier(worker));
        workload
    }

    /// Passes over the I/Os that earlier attempts at the step have done.
    fn skip(&mut self, ios: u64) {
        self.limit = self.limit.map(|limit| limit.saturating_sub(ios));
        let draws = match &mut self.addresses {
            Addresses::Precondition(_, order) => return order.skip(ios),
            Addresses::Permuted(..) => ios,
            Addresses::Sequential { .. } | Addresses::Strided { .. } if ios > 0 => {
                ios % self.addresses.ios_per_pass(self.block_bytes).max(1)
            }
            _ => 0,
        };
        for _ in 0..draws {
            self.draw();
        }
    }

    pub(super) fn first_phase(&self) -> Phase {
        if self.warmup.is_some() { Phase::WarmUp } else { Phase::Measured }
    }

    /// Returns how many I/Os have been generated, not counting flushes.
    pub(super) fn drawn_ios(&self) -> u64 {
        let Op::Write { serial, .. } = self.non_read_op else { return 0 };
        serial - self.first_serial
    }

    /// Returns where the worker is in its sequence of I/Os, for the end of its warm-up.
    pub(super) fn position(&self) -> WarmupEnd {
        WarmupEnd { drawn_ios: self.drawn_ios(), is_last_unsent: self.next_io.is_some() }
    }

    /// Returns how much of its share the worker has sent in this phase, in the unit of its limit.
    pub(super) fn amount_sent(&self) -> u64 {
        self.remaining_at_start.saturating_sub(self.remaining) / self.workers_sharing_limit
    }

    /// Makes the workload take its I/Os from a trace.
    pub fn with_replayer(self, replayer: TraceReplayer) -> Self {
        Self { replayer: Some(Box::new(replayer)), ..self }
    }

    pub(super) fn is_replay(&self) -> bool {
        self.replayer.is_some()
    }

    /// Returns the error that ended a replay's trace early, if one did.
    pub(super) fn trace_error(&self) -> Option<&io::Error> {
        self.replayer.as_ref()?.error.as_ref()
    }

    /// Returns the size of the largest buffer that any of the I/Os needs.
    pub fn buffer_bytes(&self) -> usize {
        self.buffer_bytes as usize
    }

    /// Starts to count and to schedule the I/Os from `now_ns`. A warm-up uses up none of the limit.
    pub(super) fn begin_phase(&mut self, phase: Phase, now_ns: u64) {
        self.remaining = match phase {
            Phase::WarmUp => u64::MAX,
            Phase::Measured => self.limit.unwrap_or(u64::MAX),
        };
        if let Some(schedule) = &mut self.schedule {
            schedule.begin_phase(phase, now_ns);
        }
        if let Some(replayer) = &mut self.replayer {
            replayer.started_ns = now_ns;
        }
        // Without a warm-up, the pass has either not begun, or must go on after a resumption.
        if self.warmup.is_some() {
            self.addresses.restart_permutation();
        }

        let mix_position = self.mix_position();
        if let Some(position) = mix_position {
            self.remaining = position.remaining_bytes;
        }
        self.remaining_at_start = self.remaining;

        // If the step has a permutation, or a mix of sizes under a rate limit, that sequence has
        // just started again. An I/O that was drawn from the old one is dropped.
        if mix_position.is_some() || self.addresses.is_permutation() {
            self.next_io = None;
            self.is_deferred = false;
        }
    }

    /// Returns the worker's position if the step has both a rate limit and a mix of sizes. The
    /// schedule then decides each I/O's size, and how many bytes remain.
    #[inline(always)]
    fn mix_position(&self) -> Option<MixPosition> {
        self.schedule.as_ref()?.mix_position()
    }

    /// Returns whether every I/O has been sent, including a flush that follows the last write.
    #[inline]
    pub(super) fn is_exhausted(&self) -> bool {
        let has_sent_all = self.remaining == 0
            || self.replayer.as_ref().is_some_and(|replayer| replayer.is_exhausted());
        has_sent_all && self.writes_until_flush > 0
    }

    /// Returns whether the next I/O has been [deferred](Self::defer).
    #[inline]
    pub(super) fn is_deferred(&self) -> bool {
        self.is_deferred
    }

    /// Returns the fraction of the I/Os that have been sent, or `None` if only time ends the step.
    pub(super) fn progress(&self) -> Option<f64> {
        let limit = self.limit?;
        if limit == 0 {
            return Some(1.0);
        }
        Some(limit.saturating_sub(self.remaining) as f64 / limit as f64)
    }

    /// Returns when the next I/O is due, if the step keeps to a rate or to a trace's times.
    #[inline]
    pub(super) fn due_ns(&self) -> Option<u64> {
        if let Some(replayer) = &self.replayer {
            return replayer.due_ns();
        }
        self.schedule.as_ref().map(RateSchedule::due_ns)
    }

    /// Returns the next I/O with its due time, or `None` if there is no I/O to send at `now_ns`.
    #[inline(always)]
    pub(super) fn propose(&mut self, now_ns: u64, outstanding: usize) -> Option<(Io, Option<u64>)> {
        if self.writes_until_flush == 0 {
            return Some((Io::FLUSH, None));
        }

        let due_ns = self.due_ns();
        if self.remaining == 0 || due_ns.is_some_and(|due_ns| due_ns > now_ns) {
            return None;
        }

        self.is_deferred = false;
        let io = match &mut self.replayer {
            Some(replayer) => {
                replayer.take(outstanding, with_next_serial(&mut self.non_read_op))?
            }
            None => self.next_io.take().unwrap_or_else(|| self.draw()),
        };
        Some((io, due_ns))
    }

    /// Takes back a proposed I/O that must wait for a completion. It will be proposed again.
    pub(super) fn defer(&mut self, io: Io) {
        self.next_io = Some(io);
        self.is_deferred = true;
    }

    /// Returns the read or write that will be proposed next. A replay always returns `None`.
    pub(super) fn peek(&mut self) -> Option<Io> {
        if self.next_io.is_none() && self.remaining > 0 && self.replayer.is_none() {
            self.next_io = Some(self.draw());
        }
        self.next_io
    }

    /// Records that the I/O which was just proposed has been sent.
    #[inline(always)]
    pub(super) fn count_sent(&mut self, io: Io) {
        // A flush of `flush_every` has no place in the schedule, and uses up none of the limit.
        if self.writes_until_flush == 0 {
            self.writes_until_flush = self.writes_per_flush;
            return;
        }

        self.writes_until_flush -= u64::from(matches!(io.op, Op::Write { .. }));
        if let Some(schedule) = &mut self.schedule {
            schedule.advance();
        }
        match self.mix_position() {
            Some(position) => self.remaining = position.remaining_bytes,
            None => self.count_towards_limit(io),
        }
    }

    /// Charges the step's limit for an I/O that was sent in the warm-up, and completed after it.
    pub(super) fn count_carried_over(&mut self, io: Io) {
        // A permutation must still make its whole pass, or it would miss some blocks.
        if io.op != Op::Flush && !self.addresses.is_permutation() {
            self.count_towards_limit(io);
        }
    }

    #[inline(always)]
    fn count_towards_limit(&mut self, io: Io) {
        let cost = if self.size_mix.is_none() { 1 } else { io.bytes.into() };
        self.remaining = self.remaining.saturating_sub(cost);
    }

    /// Reports the I/Os that were due before `deadline_ns` and were never sent. Each call of
    /// `report(op, wait_ns, count)` stands for `count` I/Os that had waited `wait_ns` at `now_ns`.
    pub(super) fn report_unsent(
        &mut self,
        deadline_ns: u64,
        now_ns: u64,
        mut report: impl FnMut(Op, u64, u64),
    ) {
        if let Some(replayer) = &mut self.replayer {
            while let Some(due_ns) = replayer.due_ns()
                && due_ns < deadline_ns
                && let Some(io) = replayer.take(0, self.non_read_op)
            {
                report(io.op, now_ns - due_ns, 1);
            }
        }

        let Some(schedule) = &self.schedule else { return };
        // These I/Os are never drawn, so they are split among the kinds of I/O by the step's mix.
        // Splitting the running total keeps the rounding errors from adding up.
        let mut reported = 0;
        schedule.unsent_before(deadline_ns).report_waits(now_ns, |wait_ns, count| {
            let count_below = |threshold: u64| {
                let among = |ios| u128::from(ios) * u128::from(threshold) / u128::from(ALWAYS);
                (among(reported + count) - among(reported)) as u64
            };
            let reads = count_below(self.read_threshold);
            let writes = count_below(self.trim_threshold).saturating_sub(reads);
            report(Op::Read, wait_ns, reads);
            report(self.non_read_op, wait_ns, writes);
            report(Op::Trim, wait_ns, count - reads - writes);
            reported += count;
        });
    }

    /// Generates the next I/O. It draws the size, then the address, and then the kind. In any other
    /// order, an earlier run's seed would no longer repeat that run's I/Os.
    #[inline(always)]
    fn draw(&mut self) -> Io {
        if matches!(self.non_read_op, Op::Flush | Op::Erase) {
            return Io { op: self.non_read_op, offset: 0, bytes: 0 };
        }

        let mut block_bytes = self.block_bytes;
        if let Some(mix) = &self.size_mix {
            let size = match self.mix_position() {
                Some(position) => position.next_size,
                None => mix.draw(&mut self.rng),
            };
            if let DrawnSize { bytes, kind: Some(kind) } = size {
                return self.draw_of_kind(kind, bytes);
            }
            block_bytes = size.bytes;
        }

        let (offset, bytes) = self.addresses.next(block_bytes, &mut self.rng);
        let kind = match (self.read_threshold, self.trim_threshold) {
            (ALWAYS, _) => IoKind::Read,
            (0, ALWAYS) => IoKind::Write,
            (read_threshold, trim_threshold) => match draw_32_bits(&mut self.rng) {
                draw if draw < read_threshold => IoKind::Read,
                draw if draw < trim_threshold => IoKind::Write,
                _ => IoKind::Trim,
            },
        };
        Io { op: self.next_op(kind), offset, bytes }
    }

    /// Generates an I/O whose `kind` came with its size.
    fn draw_of_kind(&mut self, kind: IoKind, block_bytes: u32) -> Io {
        let addresses = match self.addresses_by_kind.iter_mut().find(|(of, _)| *of == kind) {
            Some((_, own_addresses)) => own_addresses,
            None => &mut self.addresses,
        };
        let (offset, bytes) = addresses.next(block_bytes, &mut self.rng);
        Io { op: self.next_op(kind), offset, bytes }
    }

    #[inline(always)]
    fn next_op(&mut self, kind: IoKind) -> Op {
        let non_read_op = with_next_serial(&mut self.non_read_op);
        match kind {
            IoKind::Read => Op::Read,
            IoKind::Write => non_read_op,
            IoKind::Trim => Op::Trim,
        }
    }
}

/// Returns the [`limit`](Workload::limit) of one worker of `load`.
fn worker_limit(load: &Load, quota: Option<Quota>) -> Option<u64> {
    let options = &load.options;
    if let Some(replay) = &options.replay {
        Some(replay.facts.requests)
    } else if options.varied_sizes.is_none() || load.access == Access::SinglePass {
        quota.map(|quota| quota.own_ios)
    } else if options.rate.is_some() {
        // The workers follow one schedule, so each counts down the bytes of the whole step.
        load.bytes
    } else {
        load.bytes.map(|bytes| bytes.div_ceil(options.workers.into()))
    }
}

/// Moves `op` on to the next serial number if it is a write, and returns a copy of it.
#[inline(always)]
fn with_next_serial(op: &mut Op) -> Op {
    if let Op::Write { serial, .. } = op {
        *serial += 1;
    }
    *op
}
