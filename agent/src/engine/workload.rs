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
    /// If it has several block sizes, each after the 32-bit draw below which it or an earlier one is chosen.
    mix: Vec<(u64, u32)>,
    /// A replay takes its I/Os from this.
    script: Option<Box<Script>>,
    /// How many I/Os there are to send, or with a mix how many bytes, unless only time ends it.
    /// Flushes among writes are extra.
    quota: Option<u64>,
    sent: u64,
    left: u64,
    pace: Option<Pace>,
    flush_every: u64,
    writes_to_flush: u64,
    /// One that was proposed, and could not be sent yet.
    held: Option<Io>,
    rng: Xoshiro256PlusPlus,
}

/// When each I/O is due. It is fixed from the start, so a slow answer cannot hide the waiting that
/// it causes.
#[derive(Debug)]
struct Pace {
    from_ns: u64,
    interval_ns: f64,
    /// Workers take turns: this is the share of an interval by which it follows the first.
    phase: f64,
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
        let Seeding { seed, bay, step, worker } = seeding;
        let scrambled = Xoshiro256PlusPlus::seed_from_u64(seed).next_u64();
        let own = u64::from(worker) << 56 | u64::from(bay) << 32 | u64::from(step);
        let addresses = Addresses::in_order(vec![range]);
        Self {
            depth: 1,
            warmup: None,
            duration: None,
            transfers: false,
            op,
            read_odds: 0,
            mix: Vec::new(),
            script: None,
            quota: Some(addresses.ios_per_pass(block_bytes)),
            addresses,
            block_bytes,
            sent: 0,
            left: 0,
            pace: None,
            flush_every: u64::MAX,
            writes_to_flush: u64::MAX,
            held: None,
            rng: Xoshiro256PlusPlus::seed_from_u64(scrambled ^ own),
        }
    }

    fn transfer(load: &Load, seeding: Seeding, ledger: &Ledger) -> Self {
        let manner = &load.manner;
        let worker = u64::from(seeding.worker);
        let workers = u64::from(load.manner.workers);
        let share = |range: &Range<u64>| load.share_of(range, seeding.worker);
        let addresses = match load.access {
            Access::Random => Addresses::at_random(load, seeding.worker),
            Access::Sweep if manner.verifies => {
                Addresses::in_order(ledger.extents(&load.range).iter().map(share).collect())
            }
            Access::Sequential | Access::Sweep | Access::Trace => {
                Addresses::in_order(vec![share(&load.range)])
            }
        };
        let per_pass = addresses.ios_per_pass(load.block_bytes);
        // Whole passes are shared as the blocks are, so that each block is visited alike.
        let own_ios = |bytes: u64| {
            let ios = bytes.div_ceil(load.block_bytes.into());
            match ios % load.blocks() {
                0 if !matches!(addresses, Addresses::Zones(_)) => ios / load.blocks() * per_pass,
                _ => ios.saturating_sub(worker).div_ceil(workers),
            }
        };
        let pace = |iops: f64| Pace {
            from_ns: 0,
            interval_ns: 1e9 * workers as f64 / iops,
            phase: worker as f64 / workers as f64,
        };
        let live_bytes = load.data.entropy().of(SECTOR_BYTES as u64) as usize;
        let write = Op::Write { live_bytes, serial: first_serial(seeding.step) + (worker << 42) };
        let flush_every = manner.flush_every.map_or(u64::MAX, u64::from);
        Self {
            depth: load.queue_depth as usize,
            warmup: manner.warmup,
            duration: load.duration,
            transfers: true,
            read_odds: Share::of(load.reads, ALWAYS),
            quota: match &manner.replay {
                Some(replay) => Some(replay.facts.requests),
                None if load.access == Access::Sweep => Some(per_pass),
                None if manner.mix.is_empty() => load.bytes.map(own_ios),
                None => load.bytes.map(|bytes| bytes.div_ceil(workers)),
            },
            mix: odds(&manner.mix),
            addresses,
            pace: manner.rate.map(|rate| pace(rate.iops(load.mean_block_bytes()))),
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
        (self.sent, self.left) = (0, self.quota.filter(|_| !to_warm_up).unwrap_or(u64::MAX));
        self.pace.iter_mut().for_each(|pace| pace.from_ns = now_ns);
        self.script.iter_mut().for_each(|script| script.from_ns = now_ns);
        self.addresses.restart();
        self.held.take_if(|_| matches!(self.addresses, Addresses::Permuted(..)));
    }

    #[inline]
    pub fn is_spent(&self) -> bool {
        (self.left == 0 || self.script.as_ref().is_some_and(|it| it.is_spent()))
            && self.writes_to_flush > 0
    }

    #[inline]
    pub fn is_held(&self) -> bool {
        self.held.is_some()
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
        self.pace.as_ref().map(|it| {
            it.from_ns.saturating_add(((self.sent as f64 + it.phase) * it.interval_ns) as u64)
        })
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
        if let Op::Write { serial, .. } = &mut self.op {
            *serial += 1;
        }
        let io = match &mut self.script {
            Some(script) => script.take(outstanding, self.op)?,
            None => self.held.take().unwrap_or_else(|| self.draw()),
        };
        Some((io, due_ns))
    }

    pub fn hold(&mut self, io: Io) {
        self.held = Some(io);
    }

    #[inline(always)]
    pub fn count(&mut self, io: Io) {
        if self.writes_to_flush == 0 {
            self.writes_to_flush = self.flush_every;
        } else {
            let cost = if self.mix.is_empty() { 1 } else { io.bytes.into() };
            (self.sent, self.left) = (self.sent + 1, self.left.saturating_sub(cost));
            self.writes_to_flush -= u64::from(matches!(io.op, Op::Write { .. }));
        }
    }

    #[inline(always)]
    fn draw(&mut self) -> Io {
        if matches!(self.op, Op::Flush | Op::Erase) {
            return Io { op: self.op, ..Io::FLUSH };
        }
        let block_bytes = if self.mix.is_empty() {
            self.block_bytes
        } else {
            let draw = self.rng.next_u64() >> 32;
            self.mix[self.mix.partition_point(|(limit, _)| *limit <= draw)].1
        };
        let (offset, bytes) = self.addresses.next(block_bytes, &mut self.rng);
        let reads = match self.read_odds {
            0 => false,
            ALWAYS => true,
            odds => self.rng.next_u64() >> 32 < odds,
        };
        Io { op: if reads { Op::Read } else { self.op }, offset, bytes }
    }
}

/// Turns each size's weight into the draw below which it or an earlier one is chosen.
fn odds(mix: &[(u32, u32)]) -> Vec<(u64, u32)> {
    let all = mix.iter().map(|(_, weight)| u64::from(*weight)).sum::<u64>();
    let mut so_far = 0;
    let limit = |(bytes, weight): &(u32, u32)| {
        so_far += u64::from(*weight);
        (so_far * ALWAYS / all, *bytes)
    };
    mix.iter().map(limit).collect()
}
