//! Chooses the addresses of one worker's I/Os, in constant memory.
//!
//! No two workers of a step ever start an I/O at the same address. In a sequential step, each
//! worker has its own contiguous share of the span (the step's address range). In a random step,
//! the blocks are interleaved: of three workers, the first has blocks 0, 3, 6 and so on.

use std::ops::Range;

use rand_xoshiro::Xoshiro256PlusPlus;
use ssdrig_model::plan::RandomDistribution;
use ssdrig_model::task::Load;

use super::permutation::Permutation;
use super::precondition::PreconditionOrder;
use super::random::{ALWAYS, WorkerSeed, draw_32_bits, draw_below};
use super::skew::SkewedBlocks;

/// An endless sequence of addresses for one worker.
#[derive(Debug)]
pub(super) enum Addresses {
    /// The I/Os go through each extent in order, and then start again. The last block of an extent
    /// may be short.
    Sequential {
        extents: Vec<Range<u64>>,
        /// The index of the current extent.
        index: usize,
        /// The part of the current extent that is still to come.
        remaining: Range<u64>,
    },
    /// The I/Os visit evenly spaced blocks in order, forwards or backwards, and then start again.
    Strided { blocks: Blocks, next_index: u64, is_backwards: bool },
    /// Each I/O goes to any of the blocks, with equal chances.
    Uniform(Blocks),
    /// Each I/O goes to a zone that is chosen by weight, and to any block in that zone.
    Zones(Vec<WeightedZone>),
    /// The I/Os visit each block once in a random order, and then do so again in another order.
    Permuted(Blocks, Permutation),
    /// A few of the blocks get most of the I/Os.
    Skewed(Blocks, Box<SkewedBlocks>),
    /// The I/Os visit each block once in a random order, and some of the blocks again.
    Precondition(Blocks, Box<PreconditionOrder>),
}

/// The evenly spaced addresses at which one worker may start an I/O.
#[derive(Debug, Clone, Copy)]
pub(super) struct Blocks {
    first_offset: u64,
    stride_bytes: u64,
    count: u64,
}

/// One worker's blocks in a hot zone (a part of the span that gets a set share of the I/Os, as with
/// fio's `random_distribution=zoned`), or in the rest of the span.
#[derive(Debug, Clone, Copy)]
pub(super) struct WeightedZone {
    /// A random 32-bit number below this chooses this zone or an earlier one.
    threshold: u64,
    blocks: Blocks,
}

impl Blocks {
    /// Returns the blocks that belong to `worker` among `numbers`, which count the blocks of `load`
    /// from the start of its span.
    fn for_worker(load: &Load, worker: u32, numbers: Range<u64>) -> Self {
        let worker = u64::from(worker);
        let workers = u64::from(load.options.workers);

        let own_blocks_below = |number: u64| number.saturating_sub(worker).div_ceil(workers);
        let skipped = own_blocks_below(numbers.start);
        let first_number = skipped * workers + worker;
        Self {
            first_offset: load.range.start + first_number * load.stride_bytes(),
            stride_bytes: load.stride_bytes() * workers,
            count: own_blocks_below(numbers.end) - skipped,
        }
    }
}

impl Addresses {
    pub fn sequential(mut extents: Vec<Range<u64>>) -> Self {
        extents.retain(|extent| !extent.is_empty());
        let remaining = extents.first().cloned().unwrap_or_default();
        Self::Sequential { extents, index: 0, remaining }
    }

    /// Returns one worker's addresses in a sequential step, or in a fill or a verify of `extents`.
    pub fn in_order(load: &Load, extents: &[Range<u64>], worker: u32) -> Self {
        let order = &load.options.order;
        let earlier_bytes = load.earlier_bytes / u64::from(load.options.workers);
        if order.stride_bytes.is_some() || order.is_backwards {
            let blocks = Blocks::for_worker(load, worker, 0..load.block_count());
            let next_index = earlier_bytes / u64::from(load.block_bytes) % blocks.count;
            return Self::Strided { blocks, next_index, is_backwards: order.is_backwards };
        }

        let own_extents = extents.iter().map(|extent| load.slice_for_worker(extent, worker));
        let mut addresses = Self::sequential(own_extents.collect());
        if let Self::Sequential { remaining, .. } = &mut addresses
            && !remaining.is_empty()
        {
            let whole_strides_bytes = earlier_bytes - earlier_bytes % load.stride_bytes();
            remaining.start += whole_strides_bytes % (remaining.end - remaining.start);
        }
        addresses
    }

    pub fn random(load: &Load, seed: WorkerSeed) -> Self {
        let worker = seed.worker;
        let blocks = Blocks::for_worker(load, worker, 0..load.block_count());
        match load.options.distribution {
            RandomDistribution::Uniform => Self::Uniform(blocks),
            RandomDistribution::Permutation => {
                Self::Permuted(blocks, Permutation::new(blocks.count))
            }
            RandomDistribution::Skewed(skew) => {
                Self::Skewed(blocks, Box::new(SkewedBlocks::new(skew, blocks.count)))
            }
            RandomDistribution::Precondition { spare } => {
                // The workers take the step's writes in rotation.
                let own_share = |writes: u64| {
                    writes.saturating_sub(worker.into()).div_ceil(load.options.workers.into())
                };
                let writes = load.block_count() + spare.of(load.block_count());
                let order = PreconditionOrder::new(blocks.count, own_share(writes), seed.rng());
                Self::Precondition(blocks, Box::new(order))
            }
            RandomDistribution::Zones(_) => {
                let mut zones = Vec::new();
                for (cumulative_share, numbers) in load.zones() {
                    zones.push(WeightedZone {
                        threshold: cumulative_share.of(ALWAYS),
                        blocks: Blocks::for_worker(load, worker, numbers),
                    });
                }
                Self::Zones(zones)
            }
        }
    }

    /// Returns how many I/Os it takes to visit each of the worker's blocks once.
    pub fn ios_per_pass(&self, block_bytes: u32) -> u64 {
        match self {
            Self::Sequential { extents, .. } => extents
                .iter()
                .map(|extent| (extent.end - extent.start).div_ceil(block_bytes.into()))
                .sum(),
            Self::Uniform(blocks) | Self::Permuted(blocks, _) | Self::Skewed(blocks, _) => {
                blocks.count
            }
            Self::Strided { blocks, .. } | Self::Precondition(blocks, _) => blocks.count,
            Self::Zones(zones) => zones.iter().map(|zone| zone.blocks.count).sum(),
        }
    }

    pub fn is_permutation(&self) -> bool {
        matches!(self, Self::Permuted(..))
    }

    /// Makes a permutation begin a new pass. Any other sequence carries on from where it is.
    pub fn restart_permutation(&mut self) {
        if let Self::Permuted(_, permutation) = self {
            permutation.restart();
        }
    }

    /// Returns the next I/O's address, and its length in bytes.
    #[inline(always)]
    pub fn next(&mut self, block_bytes: u32, rng: &mut Xoshiro256PlusPlus) -> (u64, u32) {
        let (blocks, block_index) = match self {
            Self::Sequential { extents, index, remaining } => {
                if remaining.is_empty() {
                    *index = (*index + 1) % extents.len();
                    *remaining = extents[*index].clone();
                }
                let offset = remaining.start;
                let bytes = (remaining.end - remaining.start).min(block_bytes.into());
                remaining.start += bytes;
                return (offset, bytes as u32);
            }
            Self::Strided { blocks, next_index, is_backwards } => {
                let index = *next_index;
                *next_index = (index + 1) % blocks.count;
                (*blocks, if *is_backwards { blocks.count - 1 - index } else { index })
            }
            Self::Uniform(blocks) => (*blocks, draw_below(blocks.count, rng)),
            Self::Zones(zones) => {
                let draw = draw_32_bits(rng);
                let blocks = zones[zones.partition_point(|zone| zone.threshold <= draw)].blocks;
                (blocks, draw_below(blocks.count, rng))
            }
            Self::Permuted(blocks, permutation) => (*blocks, permutation.next(rng)),
            Self::Skewed(blocks, skewed) => (*blocks, skewed.draw(rng)),
            Self::Precondition(blocks, order) => (*blocks, order.next()),
        };
        (blocks.first_offset + block_index * blocks.stride_bytes, block_bytes)
    }
}
