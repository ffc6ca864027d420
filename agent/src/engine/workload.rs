//! The sequence of I/Os that a piece of work asks of one worker.

use std::io;
use std::ops::Range;
use std::time::Duration;

use rand_xoshiro::Xoshiro256PlusPlus;
use rand_xoshiro::rand_core::{Rng, SeedableRng};
use ssdrig_model::plan::Access;
use ssdrig_model::task::{Load, Work};
use ssdrig_model::units::{GIB, Share};

use super::addresses::Addresses;
use super::pace::{Pace, Quota, Volume};
use super::{Io, Op, Script, first_serial};
use crate::ledger::Ledger;
use crate::pattern::SECTOR_BYTES;

/// TRIM goes in commands of this size, so that it shows progress and can be stopped. The kernel
/// splits those further for a drive that takes less.
const TRIM_BYTES: u32 = GIB as u32;

/// Reads are chosen by comparing 32 random bits with a share of this.
const ALWAYS: u64 = 1 << 32;

/// Each bay, step and worker draws its own numbers from the run's seed.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Seeding {
    pub seed: u64,
    pub bay: u32,
    pub step: u32,
    pub worker: u32,
}

#[derive(Debug)]
pub(crate) struct Workload {
    pub depth: usize,
    pub warmup: Option<Duration>,
    pub duration: Option<Duration>,
    /// Whether it reads or writes, rather than sending a command or waiting.
    pub transfers: bool,
    /// What is sent when it is not a read.
    op: Op,
    read_odds: u64,
    addresses: Addresses,
    block_bytes: u32,
    mix: Option<Mix>,
    /// A replay takes its I/Os from this.
    script: Option<Box<Script>>,
    /// How many I/Os there are to send, or with a mix how many bytes, unless only time ends it.
    /// Flushes among writes are extra.
    quota: Option<u64>,
    left: u64,
    pace: Option<Pace>,
    flush_every: u64,
    writes_to_flush: u64,
    /// The next I/O, if it has been drawn already.
    drawn: Option<Io>,
    /// Whether that one was proposed, and must wait for a completion.
    is_held: bool,
    rng: Xoshiro256PlusPlus,
}

/// Several block sizes, each after the 32-bit draw below which it or an earlier one is chosen.
#[derive(Debug, Clone)]
pub(super) struct Mix(Vec<(u64, u32)>);

impl Seeding {
    fn rng(self) -> Xoshiro256PlusPlus {
        let Self { seed, bay, step, worker } = self;
        let scrambled = Xoshiro256PlusPlus::seed_from_u64(seed).next_u64();
        let own = u64::from(worker) << 56 | u64::from(bay) << 32 | u64::from(step);
        Xoshiro256PlusPlus::seed_from_u64(scrambled ^ own)
    }

    /// The numbers that all of the step's workers share. No real worker has this number.
    fn shared_rng(self) -> Xoshiro256PlusPlus {
        Self { worker: u8::MAX.into(), ..self }.rng()
    }
}

impl Workload {
    /// The `ledger` says which addresses a verify step has to read.
    pub fn new(work: &Work, seeding: Seeding, ledger: &Ledger) -> Self {
        let command = |op| Self { quota: Some(1), ..Self::sweep(op, 0..0, 0, seeding) };
        match work {
            Work::Transfer(load) => Self::transfer(load, seeding, ledger),
            Work::Trim(range) => Self::sweep(Op::Trim, range.clone(), TRIM_BYTES, seeding),
            Work::Erase { .. } => command(Op::Erase),
            Work::Flush => command(Op::Flush),
            Work::Idle(duration) => {
                Self { depth: 0, duration: Some(*duration), quota: None, ..command(Op::Flush) }
            }
            Work::Hook(_) | Work::Rounds | Work::Skip | Work::SitOut => {
                Self { quota: Some(0), ..command(Op::Flush) }
            }
        }
    }

    fn sweep(op: Op, range: Range<u64>, block_bytes: u32, seeding: Seeding) -> Self {
        let addresses = Addresses::in_order(vec![range]);
        Self {
            depth: 1,
            warmup: None,
            duration: None,
            transfers: false,
            op,
            read_odds: 0,
            mix: None,
            script: None,
            quota: Some(addresses.ios_per_pass(block_bytes)),
            addresses,
            block_bytes,
            left: 0,
            pace: None,
            flush_every: u64::MAX,
            writes_to_flush: u64::MAX,
            drawn: None,
            is_held: false,
            rng: seeding.rng(),
        }
    }

    fn transfer(load: &Load, seeding: Seeding, ledger: &Ledger) -> Self {
        let options = &load.options;
        let worker = u64::from(seeding.worker);
        let workers = u64::from(load.options.workers);
        let extents = if options.verifies && load.access == Access::Sweep {
            ledger.extents(&load.range)
        } else {
            vec![load.range.clone()]
        };
        let addresses = if load.access == Access::Random {
            Addresses::at_random(load, seeding.worker)
        } else {
            Addresses::in_order(
                extents.iter().map(|it| load.share_of(it, seeding.worker)).collect(),
            )
        };
        let mix = Mix::new(&options.mix);
        let share = quota(load, &extents, &addresses, worker);
        let quota = match &options.replay {
            Some(replay) => Some(replay.facts.requests),
            None if mix.is_none() || load.access == Access::Sweep => share.map(|it| it.own_ios),
            // Under a rate, the workers count down the step's bytes together.
            None if options.rate.is_some() => load.bytes,
            None => load.bytes.map(|bytes| bytes.div_ceil(workers)),
        };
        let pace = options.rate.map(|rate| match mix.clone() {
            Some(mix) => Pace::dealt(rate, load, seeding.worker, mix, seeding.shared_rng()),
            None => Pace::even(rate, load, seeding.worker, share),
        });
        let live_bytes = load.data.entropy().of(SECTOR_BYTES as u64) as usize;
        let write = Op::Write { live_bytes, serial: first_serial(seeding.step) + (worker << 42) };
        let flush_every = options.flush_every.map_or(u64::MAX, u64::from);
        Self {
            depth: load.queue_depth as usize,
            warmup: options.warmup,
            duration: load.duration,
            transfers: true,
            read_odds: Share::of(load.reads, ALWAYS),
            quota,
            mix,
            addresses,
            pace,
            flush_every,
            writes_to_flush: flush_every,
            ..Self::sweep(write, 0..0, load.block_bytes, seeding)
        }
    }

    pub fn replaying(self, script: Script) -> Self {
        Self { script: Some(Box::new(script)), ..self }
    }

    pub fn is_replay(&self) -> bool {
        self.script.is_some()
    }

    /// Why its trace could not be read to the end, once it is spent.
    pub fn error(&self) -> Option<&io::Error> {
        self.script.as_ref()?.error.as_ref()
    }

    pub fn buffer_bytes(&self) -> usize {
        if self.transfers { self.block_bytes as usize } else { 0 }
    }

    /// Counts and paces its I/Os from `now_ns`. A warm-up uses up none of them.
    pub fn restart(&mut self, now_ns: u64, to_warm_up: bool) {
        self.left = if to_warm_up { u64::MAX } else { self.quota.unwrap_or(u64::MAX) };
        if let Some(pace) = &mut self.pace {
            pace.restart(now_ns, to_warm_up);
        }
        if let Some(script) = &mut self.script {
            script.from_ns = now_ns;
        }
        self.addresses.restart();
        let dealt = self.dealt_size_and_rest();
        if let Some((_, rest)) = dealt {
            self.left = rest;
        }
        // An I/O that was drawn from a sequence which has now begun again has no place in it.
        if dealt.is_some() || matches!(self.addresses, Addresses::Permuted(..)) {
            self.drawn = None;
            self.is_held = false;
        }
    }

    #[inline(always)]
    fn dealt_size_and_rest(&self) -> Option<(u32, u64)> {
        self.pace.as_ref()?.dealt_size_and_rest()
    }

    #[inline]
    pub fn is_spent(&self) -> bool {
        (self.left == 0 || self.script.as_ref().is_some_and(|it| it.is_spent()))
            && self.writes_to_flush > 0
    }

    #[inline]
    pub fn is_held(&self) -> bool {
        self.is_held
    }

    /// The share of its I/Os that have been sent, if their number is fixed.
    pub fn progress(&self) -> Option<f64> {
        self.quota.map(|all| {
            if all == 0 { 1.0 } else { all.saturating_sub(self.left) as f64 / all as f64 }
        })
    }

    /// When its next I/O is due, if it keeps to a rate or to a trace's times.
    #[inline]
    pub fn due_ns(&self) -> Option<u64> {
        if let Some(script) = &self.script {
            return script.due_ns();
        }
        self.pace.as_ref().map(Pace::due_ns)
    }

    /// The next I/O, if one is due, and when it was. It must then be counted or held.
    #[inline(always)]
    pub fn propose(&mut self, now_ns: u64, outstanding: usize) -> Option<(Io, Option<u64>)> {
        if self.writes_to_flush == 0 {
            return Some((Io::FLUSH, None));
        }
        let due_ns = self.due_ns();
        if self.left == 0 || due_ns > Some(now_ns) {
            return None;
        }
        self.is_held = false;
        let io = match &mut self.script {
            Some(script) => script.take(outstanding, next_write(&mut self.op))?,
            None => self.drawn.take().unwrap_or_else(|| self.draw()),
        };
        Some((io, due_ns))
    }

    pub fn hold(&mut self, io: Io) {
        self.drawn = Some(io);
        self.is_held = true;
    }

    /// The read or write that will be proposed next, unless that is for a trace to say.
    pub fn peek(&mut self) -> Option<Io> {
        if self.drawn.is_none() && self.left > 0 && self.script.is_none() {
            self.drawn = Some(self.draw());
        }
        self.drawn
    }

    #[inline(always)]
    pub fn count(&mut self, io: Io) {
        if self.writes_to_flush == 0 {
            self.writes_to_flush = self.flush_every;
            return;
        }
        self.writes_to_flush -= u64::from(matches!(io.op, Op::Write { .. }));
        if let Some(pace) = &mut self.pace {
            pace.advance();
        }
        match self.dealt_size_and_rest() {
            Some((_, rest)) => self.left = rest,
            None => self.use_quota(io),
        }
    }

    /// Counts an I/O that was sent in the warm-up and completed after it as one of the step's own. A
    /// permutation still makes its whole pass.
    pub fn count_carried_over(&mut self, io: Io) {
        if io.op != Op::Flush && !matches!(self.addresses, Addresses::Permuted(..)) {
            self.use_quota(io);
        }
    }

    #[inline(always)]
    fn use_quota(&mut self, io: Io) {
        let cost = if self.mix.is_none() { 1 } else { io.bytes.into() };
        self.left = self.left.saturating_sub(cost);
    }

    /// Tells of the I/Os that were due before `deadline_ns` and never sent: their kind, how long
    /// they had waited at `now_ns`, and how many had waited that long.
    pub fn tell_unsent(
        &mut self,
        deadline_ns: u64,
        now_ns: u64,
        mut tell: impl FnMut(Op, u64, u64),
    ) {
        if let Some(script) = &mut self.script {
            while let Some(due_ns) = script.due_ns().filter(|due_ns| *due_ns < deadline_ns)
                && let Some(io) = script.take(0, self.op)
            {
                tell(io.op, now_ns - due_ns, 1);
            }
        }
        let Some(pace) = &self.pace else { return };
        let reads_among = |ios: u64| ((u128::from(ios) * u128::from(self.read_odds)) >> 32) as u64;
        let mut told = 0;
        for (wait_ns, count) in pace.backlog(deadline_ns).waits(now_ns) {
            let reads = reads_among(told + count) - reads_among(told);
            tell(Op::Read, wait_ns, reads);
            tell(self.op, wait_ns, count - reads);
            told += count;
        }
    }

    #[inline(always)]
    fn draw(&mut self) -> Io {
        if matches!(self.op, Op::Flush | Op::Erase) {
            return Io { op: self.op, ..Io::FLUSH };
        }
        let block_bytes = match &self.mix {
            None => self.block_bytes,
            Some(_) if let Some((bytes, _)) = self.dealt_size_and_rest() => bytes,
            Some(mix) => mix.draw(&mut self.rng),
        };
        let (offset, bytes) = self.addresses.next(block_bytes, &mut self.rng);
        let reads = match self.read_odds {
            0 => false,
            ALWAYS => true,
            odds => self.rng.next_u64() >> 32 < odds,
        };
        let other = next_write(&mut self.op);
        Io { op: if reads { Op::Read } else { other }, offset, bytes }
    }
}

/// Gives `op` its next serial number, if it is a write.
#[inline(always)]
fn next_write(op: &mut Op) -> Op {
    if let Op::Write { serial, .. } = op {
        *serial += 1;
    }
    *op
}

/// One `worker`'s part in a load with one block size, unless only time ends it.
fn quota(load: &Load, extents: &[Range<u64>], addresses: &Addresses, worker: u64) -> Option<Quota> {
    let (all, workers) = (volume(load, extents)?, u64::from(load.options.workers));
    let passes = if load.access == Access::Sweep {
        1
    } else if all.ios % load.blocks() == 0 && !matches!(addresses, Addresses::Zones(_)) {
        all.ios / load.blocks()
    } else {
        let own_ios = all.ios.saturating_sub(worker).div_ceil(workers);
        return Some(Quota { own_ios, all, passes: 1, last_turn: worker });
    };
    // Whole passes are shared as the blocks are, so that each block is visited alike. At random the
    // first workers have the blocks that are left over, and in order those are spread among them all.
    let last_turn = match addresses {
        Addresses::InOrder { .. } => all.ios / passes % workers * worker / workers,
        _ => worker,
    };
    Some(Quota {
        own_ios: passes * addresses.ios_per_pass(load.block_bytes),
        all,
        passes,
        last_turn,
    })
}

/// What all the workers of a load with one block size do, unless only time ends it. A sweep covers
/// `extents`, and the last block of each may be short.
fn volume(load: &Load, extents: &[Range<u64>]) -> Option<Volume> {
    let block_bytes = u64::from(load.block_bytes);
    if load.access == Access::Sweep {
        let lengths = || extents.iter().map(|extent| extent.end - extent.start);
        let ios = lengths().map(|bytes| bytes.div_ceil(block_bytes)).sum();
        return Some(Volume { ios, bytes: lengths().sum() });
    }
    let ios = load.bytes?.div_ceil(block_bytes);
    Some(Volume { ios, bytes: ios.saturating_mul(block_bytes) })
}

impl Mix {
    /// Each size comes with its weight. There is no mix if there are none.
    fn new(weighted_sizes: &[(u32, u32)]) -> Option<Self> {
        let all: u64 = weighted_sizes.iter().map(|(_, weight)| u64::from(*weight)).sum();
        let mut so_far = 0;
        let mut limits = Vec::new();
        for (bytes, weight) in weighted_sizes {
            so_far += u64::from(*weight);
            limits.push((so_far * ALWAYS / all, *bytes));
        }
        if limits.is_empty() { None } else { Some(Self(limits)) }
    }

    #[inline(always)]
    pub fn draw(&self, rng: &mut Xoshiro256PlusPlus) -> u32 {
        let draw = rng.next_u64() >> 32;
        self.0[self.0.partition_point(|(limit, _)| *limit <= draw)].1
    }
}
