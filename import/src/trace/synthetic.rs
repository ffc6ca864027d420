//! Traces made from a fixed seed to match the statistics that AnandTech published for its Storage
//! Bench. The traces themselves were never published, so these say nothing of their locality.

use rand_xoshiro::Xoshiro256PlusPlus;
use rand_xoshiro::rand_core::{Rng, SeedableRng};
use ssdrig_model::plan::SYNTHETIC_TRACES;

use super::{Op, Request};

/// The published sizes, and then the two that make up the rest.
const SIZES_KIB: [u64; 6] = [4, 16, 32, 64, 8, 128];

/// Four in five jumps land in the first fifth of this span.
const SPAN_BYTES: u64 = 32_000_000_000;

/// The time between the requests of a burst.
const BURST_GAP_NS: u64 = 20_000;

struct Recipe {
    reads: u64,
    writes: u64,
    size_percents: [u64; 4],
    sequential_percent: u64,
    mean_depth: f64,
    depth_1_share: f64,
    minutes: u64,
    /// Without it, the rest of the requests are half of the one size and half of the other.
    written_bytes: Option<u64>,
}

/// In the order of their names. Not published, and chosen here: all but one share at depth 1, the last
/// three lengths, the first's share of sequential requests (under 30%), and the last's, with its depth.
#[rustfmt::skip]
const RECIPES: [Recipe; SYNTHETIC_TRACES.len()] = [
    Recipe { reads: 37_501, writes: 20_268, size_percents: [30, 11, 22, 13], sequential_percent: 28, mean_depth: 6.09, depth_1_share: 0.4, minutes: 5, written_bytes: None },
    Recipe { reads: 128_895, writes: 72_411, size_percents: [30, 12, 14, 20], sequential_percent: 44, mean_depth: 3.59, depth_1_share: 0.55, minutes: 22, written_bytes: None },
    Recipe { reads: 75_206, writes: 4_592, size_percents: [20, 0, 20, 40], sequential_percent: 69, mean_depth: 7.76, depth_1_share: 0.3, minutes: 10, written_bytes: None },
    Recipe { reads: 2_168_893, writes: 1_783_447, size_percents: [28, 10, 10, 4], sequential_percent: 42, mean_depth: 4.625, depth_1_share: 0.59, minutes: 180, written_bytes: Some(106_320_000_000) },
    Recipe { reads: 372_630, writes: 459_709, size_percents: [27, 8, 6, 5], sequential_percent: 35, mean_depth: 2.5, depth_1_share: 0.65, minutes: 60, written_bytes: None },
];

/// The requests of the trace of this name.
pub fn generate(name: &str) -> Option<impl Iterator<Item = Request> + Send + use<>> {
    let index = SYNTHETIC_TRACES.iter().position(|it| *it == name)?;
    let recipe = &RECIPES[index];
    let mut rng = Xoshiro256PlusPlus::seed_from_u64(index as u64);
    let all = recipe.reads + recipe.writes;
    let mut kinds =
        [recipe.sizes(recipe.reads, None), recipe.sizes(recipe.writes, recipe.written_bytes)]
            .concat();
    let sequential = all * recipe.sequential_percent / 100;
    let mut follows = [all - sequential, sequential];
    let (mut next_offset, mut at_ns) = (0, 0);
    let mut depth = 0;
    let mut burst = 0;
    let mut bursts = 0.0;
    let mut depth_sum = 0.0;
    Some((0..all).map(move |sent| {
        // A burst has depths from 1 up. Each is sized to steer the figures so far towards the recipe's.
        if depth == burst {
            let is_shallow = depth_sum < recipe.mean_depth * sent as f64;
            let (least, choices) = match (bursts < recipe.depth_1_share * sent as f64, is_shallow) {
                (true, _) => (1, 1),
                (false, true) => (24, 9),
                (false, false) => (2, 5),
            };
            (depth, burst, bursts) = (0, least + rng.next_u64() % choices, bursts + 1.0);
            at_ns = (u128::from(sent) * u128::from(recipe.minutes) * 60_000_000_000
                / u128::from(all)) as u64;
        }
        depth += 1;
        depth_sum += depth as f64;
        let kind = draw(&mut kinds, &mut rng);
        let bytes = SIZES_KIB[kind % SIZES_KIB.len()] << 10;
        if draw(&mut follows, &mut rng) == 0 || next_offset + bytes > SPAN_BYTES {
            let reach = if rng.next_u64() % 5 == 0 { SPAN_BYTES - bytes } else { SPAN_BYTES / 5 };
            next_offset = rng.next_u64() % (reach / 4096) * 4096;
        }
        next_offset += bytes;
        let op = if kind < SIZES_KIB.len() { Op::Read } else { Op::Write };
        Request {
            at_ns: at_ns + (depth - 1) * BURST_GAP_NS,
            op,
            offset: next_offset - bytes,
            bytes: bytes as u32,
            depth: Some(depth as u16),
        }
    }))
}

impl Recipe {
    /// How many of `count` requests have each of the sizes.
    fn sizes(&self, count: u64, bytes: Option<u64>) -> [u64; 6] {
        let [a, b, c, d] = self.size_percents.map(|percent| count * percent / 100);
        let rest = count - a - b - c - d;
        let least_kib: u64 =
            [a, b, c, d, rest].iter().zip(SIZES_KIB).map(|(count, kib)| count * kib).sum();
        let large = bytes
            .map_or(rest / 2, |bytes| ((bytes >> 10) - least_kib) / (SIZES_KIB[5] - SIZES_KIB[4]));
        [a, b, c, d, rest - large, large]
    }
}

/// Takes one from `counts` at random, so that each comes out just as often as it should.
fn draw(counts: &mut [u64], rng: &mut Xoshiro256PlusPlus) -> usize {
    let (mut ticket, mut index) = (rng.next_u64() % counts.iter().sum::<u64>(), 0);
    while ticket >= counts[index] {
        (ticket, index) = (ticket - counts[index], index + 1);
    }
    counts[index] -= 1;
    index
}
