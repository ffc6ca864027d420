//! Where one worker's I/Os go, in constant memory.
//!
//! In order, each worker has its own stretch of the span. At random, the workers take its blocks in
//! turn. So no two of them ever start an I/O at the same address.

use std::ops::Range;

use rand_xoshiro::Xoshiro256PlusPlus;
use rand_xoshiro::rand_core::Rng;
use ssdrig_model::plan::Spread;
use ssdrig_model::task::Load;

#[derive(Debug)]
pub(super) enum Addresses {
    /// Through each extent in turn, and then again. The last block of one may be short.
    InOrder {
        extents: Vec<Range<u64>>,
        index: usize,
        rest: Range<u64>,
    },
    Uniform(Blocks),
    /// Each zone, with the 32-bit draw below which it or an earlier one is chosen.
    Zones(Vec<(u64, Blocks)>),
    Permuted(Blocks, Permutation),
}

/// Some evenly spaced addresses.
#[derive(Debug, Clone, Copy)]
pub(super) struct Blocks {
    first: u64,
    stride_bytes: u64,
    count: u64,
}

impl Addresses {
    pub fn in_order(mut extents: Vec<Range<u64>>) -> Self {
        extents.retain(|extent| !extent.is_empty());
        Self::InOrder { index: 0, rest: extents.first().cloned().unwrap_or_default(), extents }
    }

    pub fn at_random(load: &Load, worker: u32) -> Self {
        let (worker, workers) = (u64::from(worker), u64::from(load.options.workers));
        let own = |all: Range<u64>| {
            let [start, end] =
                [all.start, all.end].map(|block| block.saturating_sub(worker).div_ceil(workers));
            let first = load.range.start + (start * workers + worker) * load.stride_bytes();
            Blocks { first, stride_bytes: load.stride_bytes() * workers, count: end - start }
        };
        let blocks = own(0..load.blocks());
        match load.options.spread {
            Spread::Uniform => Self::Uniform(blocks),
            Spread::Permutation => Self::Permuted(blocks, Permutation::new(blocks.count)),
            Spread::Zones(_) => Self::Zones(
                load.zones().into_iter().map(|(ios, all)| (ios.of(1 << 32), own(all))).collect(),
            ),
        }
    }

    /// How many I/Os go to each of its addresses once.
    pub fn ios_per_pass(&self, block_bytes: u32) -> u64 {
        match self {
            Self::InOrder { extents, .. } => {
                extents.iter().map(|it| (it.end - it.start).div_ceil(block_bytes.into())).sum()
            }
            Self::Uniform(blocks) | Self::Permuted(blocks, _) => blocks.count,
            Self::Zones(zones) => zones.iter().map(|(_, blocks)| blocks.count).sum(),
        }
    }

    /// Has a permutation begin a new pass.
    pub fn restart(&mut self) {
        if let Self::Permuted(_, permutation) = self {
            permutation.position = 0;
        }
    }

    /// The next I/O's address and length.
    #[inline(always)]
    pub fn next(&mut self, block_bytes: u32, rng: &mut Xoshiro256PlusPlus) -> (u64, u32) {
        let (blocks, index) = match self {
            Self::InOrder { extents, index, rest } => {
                if rest.is_empty() {
                    *index = (*index + 1) % extents.len();
                    *rest = extents[*index].clone();
                }
                let offset = rest.start;
                let bytes = (rest.end - rest.start).min(block_bytes.into());
                rest.start += bytes;
                return (offset, bytes as u32);
            }
            Self::Uniform(blocks) => (*blocks, below(blocks.count, rng)),
            Self::Zones(zones) => {
                let draw = rng.next_u64() >> 32;
                let blocks = zones[zones.partition_point(|(limit, _)| *limit <= draw)].1;
                (blocks, below(blocks.count, rng))
            }
            Self::Permuted(blocks, permutation) => (*blocks, permutation.next(rng)),
        };
        (blocks.first + index * blocks.stride_bytes, block_bytes)
    }
}

#[inline(always)]
fn below(count: u64, rng: &mut Xoshiro256PlusPlus) -> u64 {
    ((u128::from(rng.next_u64()) * u128::from(count)) >> 64) as u64
}

/// The numbers below a count, in a new order in each pass: to a drive that saw the same order
/// again, the pass would be sequential. It is a Feistel network over the next power of four, applied
/// again to any number that is too large.
#[derive(Debug)]
pub(super) struct Permutation {
    count: u64,
    half_bits: u32,
    keys: [u64; 4],
    position: u64,
}

impl Permutation {
    fn new(count: u64) -> Self {
        let half_bits = count.next_power_of_two().trailing_zeros().div_ceil(2).max(1);
        Self { count, half_bits, keys: [0; 4], position: 0 }
    }

    fn next(&mut self, rng: &mut Xoshiro256PlusPlus) -> u64 {
        if self.position == 0 {
            self.keys = [(); 4].map(|()| rng.next_u64());
        }
        let mut number = self.shuffle(self.position);
        while number >= self.count {
            number = self.shuffle(number);
        }
        self.position = if self.position + 1 == self.count { 0 } else { self.position + 1 };
        number
    }

    fn shuffle(&self, number: u64) -> u64 {
        const GOLDEN: u64 = 0x9e37_79b9_7f4a_7c15;
        let halves = (number >> self.half_bits, number % (1 << self.half_bits));
        let (high, low) = self.keys.iter().fold(halves, |(high, low), key| {
            let mixed = (low ^ key).wrapping_mul(GOLDEN);
            (low, high ^ ((mixed ^ (mixed >> 32)).wrapping_mul(GOLDEN) >> (64 - self.half_bits)))
        });
        (high << self.half_bits) | low
    }
}
