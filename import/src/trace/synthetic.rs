//! Generates the built-in traces, which match the statistics that AnandTech published for its
//! Storage Bench. The real traces were never published, so the generated addresses say nothing
//! about the locality of the real traces.
//!
//! Each trace comes from a fixed seed. Any change to the order or the number of random draws
//! changes the trace, and makes its results incomparable with earlier ones.

use rand_xoshiro::Xoshiro256PlusPlus;
use rand_xoshiro::rand_core::{Rng, SeedableRng};
use ssdrig_model::plan::SYNTHETIC_TRACES;
use ssdrig_model::units::KIB;

use super::{TraceOp, TraceRequest};

/// The sizes of the requests. AnandTech published the share of the requests that have each of the
/// first four sizes. The last two sizes, the *fillers*, make up the rest.
const SIZES_KIB: [u64; 6] = [4, 16, 32, 64, SMALL_FILLER_KIB, LARGE_FILLER_KIB];
const SMALL_FILLER_KIB: u64 = 8;
const LARGE_FILLER_KIB: u64 = 128;

/// The range of addresses that a trace covers.
const SPAN_BYTES: u64 = 32_000_000_000;

/// Four in five of the random requests start within this many bytes of address 0.
const HOT_ZONE_BYTES: u64 = SPAN_BYTES / 5;

const ALIGN_BYTES: u64 = 4096;

/// The time between two requests of the same burst.
const BURST_GAP_NS: u64 = 20_000;

const NS_PER_MINUTE: u128 = 60_000_000_000;

/// The statistics that one trace is generated to match.
struct TargetStats {
    reads: u64,
    writes: u64,
    /// The percentage of requests that have each of the first four [`SIZES_KIB`].
    size_percents: [u64; 4],
    sequential_percent: u64,
    mean_depth: f64,
    /// The share of requests that are sent at a depth of 1, from 0 to 1.
    depth_1_share: f64,
    minutes: u64,
    /// The total size of the writes, if AnandTech published it.
    written_bytes: Option<u64>,
}

/// The statistics of each trace, in the order of [`SYNTHETIC_TRACES`]. AnandTech did not publish
/// the figures that are marked as chosen.
const TARGETS: [TargetStats; SYNTHETIC_TRACES.len()] = [
    // synthetic-2010-light
    TargetStats {
        reads: 37_501,
        writes: 20_268,
        size_percents: [30, 11, 22, 13],
        sequential_percent: 28, // chosen, to be under the published 30
        mean_depth: 6.09,
        depth_1_share: 0.4, // chosen
        minutes: 5,
        written_bytes: None,
    },
    // synthetic-2010-heavy
    TargetStats {
        reads: 128_895,
        writes: 72_411,
        size_percents: [30, 12, 14, 20],
        sequential_percent: 44,
        mean_depth: 3.59,
        depth_1_share: 0.55, // chosen
        minutes: 22,
        written_bytes: None,
    },
    // synthetic-2010-gaming
    TargetStats {
        reads: 75_206,
        writes: 4_592,
        size_percents: [20, 0, 20, 40],
        sequential_percent: 69,
        mean_depth: 7.76,
        depth_1_share: 0.3, // chosen
        minutes: 10,        // chosen
        written_bytes: None,
    },
    // synthetic-2011-heavy
    TargetStats {
        reads: 2_168_893,
        writes: 1_783_447,
        size_percents: [28, 10, 10, 4],
        sequential_percent: 42,
        mean_depth: 4.625,
        depth_1_share: 0.59,
        minutes: 180, // chosen
        written_bytes: Some(106_320_000_000),
    },
    // synthetic-2011-light
    TargetStats {
        reads: 372_630,
        writes: 459_709,
        size_percents: [27, 8, 6, 5],
        sequential_percent: 35, // chosen
        mean_depth: 2.5,        // chosen
        depth_1_share: 0.65,    // chosen
        minutes: 60,            // chosen
        written_bytes: None,
    },
];

/// Returns the requests of the built-in trace with this name, or `None` if there is no such trace.
pub fn generate(name: &str) -> Option<impl Iterator<Item = TraceRequest> + Send + use<>> {
    let trace_index = SYNTHETIC_TRACES.iter().position(|known_name| *known_name == name)?;
    let target = &TARGETS[trace_index];
    let mut generator = TraceGenerator::new(target, trace_index as u64);
    Some((0..target.request_count()).map(move |sent_count| generator.next_request(sent_count)))
}

impl TargetStats {
    fn request_count(&self) -> u64 {
        self.reads + self.writes
    }

    /// Divides `count` requests among the [`SIZES_KIB`]. If `total_bytes` is given, the two filler
    /// sizes are mixed to reach that total. Without it, each filler gets half of the requests that
    /// the first four sizes leave.
    fn count_by_size(&self, count: u64, total_bytes: Option<u64>) -> Vec<u64> {
        let mut counts: Vec<u64> =
            self.size_percents.iter().map(|percent| count * percent / 100).collect();
        let filler_count = count - counts.iter().sum::<u64>();

        let large_filler_count = match total_bytes {
            None => filler_count / 2,
            Some(total_bytes) => {
                let published_kib: u64 =
                    counts.iter().zip(SIZES_KIB).map(|(count, size_kib)| count * size_kib).sum();
                let kib_with_small_fillers = published_kib + filler_count * SMALL_FILLER_KIB;
                let missing_kib = total_bytes / KIB - kib_with_small_fillers;
                missing_kib / (LARGE_FILLER_KIB - SMALL_FILLER_KIB)
            }
        };
        counts.push(filler_count - large_filler_count);
        counts.push(large_filler_count);
        counts
    }
}

/// Generates one trace. The caller calls [`next_request`](Self::next_request) exactly once for each
/// of the target's requests.
///
/// Requests come in bursts, within which the queue depth rises from 1 to the length of the burst.
struct TraceGenerator {
    target: &'static TargetStats,
    rng: Xoshiro256PlusPlus,
    /// The number of reads of each of the [`SIZES_KIB`] that are still to come, followed by the
    /// same for writes.
    remaining_by_op_and_size: Vec<u64>,
    /// The numbers of random requests and of sequential requests that are still to come.
    remaining_random_and_sequential: [u64; 2],
    /// The address at which the last request ended.
    previous_end: u64,
    burst_start_ns: u64,
    burst_length: u64,
    /// The depth of the last request, which is also its position in its burst.
    depth: u64,
    /// The number of bursts so far. Each has exactly one request at a depth of 1.
    burst_count: u64,
    /// The sum of the depths of all the requests so far.
    depth_sum: u64,
}

impl TraceGenerator {
    fn new(target: &'static TargetStats, seed: u64) -> Self {
        let reads_by_size = target.count_by_size(target.reads, None);
        let writes_by_size = target.count_by_size(target.writes, target.written_bytes);
        let sequential_count = target.request_count() * target.sequential_percent / 100;
        let random_count = target.request_count() - sequential_count;
        Self {
            target,
            rng: Xoshiro256PlusPlus::seed_from_u64(seed),
            remaining_by_op_and_size: [reads_by_size, writes_by_size].concat(),
            remaining_random_and_sequential: [random_count, sequential_count],
            previous_end: 0,
            burst_start_ns: 0,
            burst_length: 0,
            depth: 0,
            burst_count: 0,
            depth_sum: 0,
        }
    }

    /// Generates the request that follows the first `sent_count`.
    fn next_request(&mut self, sent_count: u64) -> TraceRequest {
        if self.depth == self.burst_length {
            self.start_burst(sent_count);
        }
        self.depth += 1;
        self.depth_sum += self.depth;

        let index = draw_without_replacement(&mut self.remaining_by_op_and_size, &mut self.rng);
        let op = if index < SIZES_KIB.len() { TraceOp::Read } else { TraceOp::Write };
        let bytes = SIZES_KIB[index % SIZES_KIB.len()] * KIB;
        let offset = self.choose_offset(bytes);
        self.previous_end = offset + bytes;

        TraceRequest {
            at_ns: self.burst_start_ns + (self.depth - 1) * BURST_GAP_NS,
            op,
            offset,
            bytes: bytes as u32,
            depth: Some(self.depth as u16),
        }
    }

    /// Starts a burst. Its length is chosen to bring the mean queue depth, and the share of
    /// requests at a depth of 1, closer to their targets.
    fn start_burst(&mut self, sent_count: u64) {
        let target = self.target;
        let needs_more_at_depth_1 =
            (self.burst_count as f64) < target.depth_1_share * sent_count as f64;
        let needs_higher_mean = (self.depth_sum as f64) < target.mean_depth * sent_count as f64;
        let lengths = if needs_more_at_depth_1 {
            1..2
        } else if needs_higher_mean {
            24..33
        } else {
            2..7
        };
        self.burst_length = lengths.start + self.rng.next_u64() % (lengths.end - lengths.start);
        self.burst_count += 1;
        self.depth = 0;

        // A burst starts when its first request would, if all requests were evenly spaced.
        let trace_ns = u128::from(target.minutes) * NS_PER_MINUTE;
        self.burst_start_ns =
            (u128::from(sent_count) * trace_ns / u128::from(target.request_count())) as u64;
    }

    /// Chooses the address of a request of this many `bytes`.
    fn choose_offset(&mut self, bytes: u64) -> u64 {
        let is_sequential =
            draw_without_replacement(&mut self.remaining_random_and_sequential, &mut self.rng) == 1;
        if is_sequential && self.previous_end + bytes <= SPAN_BYTES {
            return self.previous_end;
        }

        let uses_whole_span = self.rng.next_u64().is_multiple_of(5);
        let range_bytes = if uses_whole_span { SPAN_BYTES - bytes } else { HOT_ZONE_BYTES };
        self.rng.next_u64() % (range_bytes / ALIGN_BYTES) * ALIGN_BYTES
    }
}

/// Picks an index of `counts` with a probability in proportion to its count, and subtracts 1 from
/// that count. By the end, each index has therefore come up exactly as often as its count said.
fn draw_without_replacement(counts: &mut [u64], rng: &mut Xoshiro256PlusPlus) -> usize {
    let mut position = rng.next_u64() % counts.iter().sum::<u64>();
    let mut index = 0;
    while position >= counts[index] {
        position -= counts[index];
        index += 1;
    }
    counts[index] -= 1;
    index
}
