//! The stream of I/Os that a piece of work asks for.

use std::ops::Range;
use std::time::Duration;

use rand_xoshiro::Xoshiro256PlusPlus;
use rand_xoshiro::rand_core::{Rng, SeedableRng};
use ssdrig_model::plan::Access;
use ssdrig_model::task::Work;
use ssdrig_model::units::{GIB, Share};

use super::{Io, Op};
use crate::pattern::SECTOR_BYTES;

/// TRIM goes in commands of this size, so that it shows progress and can be stopped.
const TRIM_BYTES: u32 = GIB as u32;

/// Reads are chosen by comparing 32 random bits with a share of this.
const ALWAYS: u64 = 1 << 32;

#[derive(Debug)]
pub(crate) struct Workload {
    pub depth: usize,
    pub duration: Option<Duration>,
    /// Whether it reads or writes, rather than sending a command or waiting.
    pub transfers: bool,
    /// What is sent when it is not a read.
    op: Op,
    read_odds: u64,
    access: Access,
    range: Range<u64>,
    block_bytes: u32,
    blocks: u64,
    next_block: u64,
    /// How many I/Os there are to send, unless only time ends it.
    ios: Option<u64>,
    sent: u64,
    rng: Xoshiro256PlusPlus,
}

impl Workload {
    /// The workload for `work`. Each `bay` and `step` has its own stream of the run's `seed`.
    pub fn new(work: &Work, seed: u64, bay: u32, step: u32) -> Self {
        let scrambled = Xoshiro256PlusPlus::seed_from_u64(seed).next_u64();
        let stream = scrambled ^ (u64::from(bay) << 32 | u64::from(step));
        let sweep = |op, range: &Range<u64>, block_bytes: u32| {
            let blocks = (range.end - range.start).div_ceil(block_bytes.into()).max(1);
            Self {
                depth: 1,
                duration: None,
                transfers: false,
                op,
                read_odds: 0,
                access: Access::Sweep,
                range: range.clone(),
                block_bytes,
                blocks,
                next_block: 0,
                ios: Some(blocks),
                sent: 0,
                rng: Xoshiro256PlusPlus::seed_from_u64(stream),
            }
        };
        let command = |op| sweep(op, &(0..0), 1);
        match work {
            Work::Transfer(load) => {
                let live_bytes = load.data.entropy().of(SECTOR_BYTES as u64) as u16;
                Self {
                    depth: load.queue_depth as usize,
                    duration: load.duration,
                    transfers: true,
                    read_odds: Share::of(load.reads, ALWAYS),
                    access: load.access,
                    ios: load.byte_limit().map(|bytes| bytes.div_ceil(load.block_bytes.into())),
                    ..sweep(Op::Write { live_bytes }, &load.range, load.block_bytes)
                }
            }
            Work::Trim(range) => sweep(Op::Trim, range, TRIM_BYTES),
            Work::Erase => command(Op::Erase),
            Work::Flush => command(Op::Flush),
            Work::Idle(duration) => {
                Self { depth: 0, duration: Some(*duration), ios: None, ..command(Op::Flush) }
            }
            Work::Skip | Work::SitOut => Self { ios: Some(0), ..command(Op::Flush) },
        }
    }

    /// The largest buffer that one of its I/Os needs.
    pub fn buffer_bytes(&self) -> usize {
        if self.transfers { self.block_bytes as usize } else { 0 }
    }

    #[inline]
    pub fn is_spent(&self) -> bool {
        self.ios == Some(self.sent)
    }

    /// The share of its I/Os that have been sent, if their number is fixed.
    pub fn progress(&self) -> Option<f64> {
        self.ios.map(|ios| self.sent as f64 / ios as f64)
    }

    #[inline]
    pub fn next(&mut self) -> Io {
        self.sent += 1;
        let block = if self.access == Access::Random {
            ((u128::from(self.rng.next_u64()) * u128::from(self.blocks)) >> 64) as u64
        } else {
            let next = if self.next_block + 1 == self.blocks { 0 } else { self.next_block + 1 };
            std::mem::replace(&mut self.next_block, next)
        };
        let reads = match self.read_odds {
            0 => false,
            ALWAYS => true,
            odds => self.rng.next_u64() >> 32 < odds,
        };
        let offset = self.range.start + block * u64::from(self.block_bytes);
        let bytes = (self.range.end - offset).min(self.block_bytes.into()) as u32;
        Io { op: if reads { Op::Read } else { self.op }, offset, bytes }
    }
}
