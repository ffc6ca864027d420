//! What a trace asks for, in a few figures.

use std::time::Duration;

use ssdrig_model::plan::TraceFacts;
use ssdrig_model::units::KIB;

use super::{Op, Request};

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Stats {
    pub facts: TraceFacts,
    pub reads: u64,
    pub writes: u64,
    pub flushes: u64,
    /// The rest are of reads and writes: how many have each of [`Stats::SIZES`], and how many start
    /// where the one before ended.
    of_size: [u64; 4],
    sequential: u64,
    next_offset: Option<u64>,
    /// How many have a depth, the sum of those, and how many are at depth 1.
    with_depth: u64,
    depth_sum: u64,
    alone: u64,
}

impl Stats {
    pub const SIZES: [u64; 4] = [4 * KIB, 16 * KIB, 32 * KIB, 64 * KIB];

    pub fn of<E>(requests: impl Iterator<Item = Result<Request, E>>) -> Result<Self, E> {
        let mut stats = Self::default();
        for request in requests {
            stats.add(request?);
        }
        Ok(stats)
    }

    fn add(&mut self, Request { at_ns, op, offset, bytes, depth }: Request) {
        let (facts, length) = (&mut self.facts, u64::from(bytes));
        (facts.requests, facts.duration) = (facts.requests + 1, Duration::from_nanos(at_ns));
        (facts.end_bytes, facts.address_bits) =
            (facts.end_bytes.max(offset + length), facts.address_bits | offset | length);
        match op {
            Op::Read => {
                (self.reads, facts.read_bytes) = (self.reads + 1, facts.read_bytes + length)
            }
            Op::Write => {
                (self.writes, facts.write_bytes) = (self.writes + 1, facts.write_bytes + length)
            }
            Op::Trim => return facts.trims += 1,
            Op::Flush => return self.flushes += 1,
        }
        facts.largest_bytes = facts.largest_bytes.max(bytes);
        self.of_size
            .iter_mut()
            .zip(Self::SIZES)
            .for_each(|(count, size)| *count += u64::from(size == length));
        self.sequential += u64::from(self.next_offset.replace(offset + length) == Some(offset));
        if let Some(depth) = depth {
            self.with_depth += 1;
            self.depth_sum += u64::from(depth);
            self.alone += u64::from(depth == 1);
        }
    }

    pub fn size_percents(&self) -> [Option<f64>; 4] {
        self.of_size.map(|count| ratio(100 * count, self.reads + self.writes))
    }

    pub fn sequential_percent(&self) -> Option<f64> {
        ratio(100 * self.sequential, self.reads + self.writes)
    }

    /// The mean number outstanding as each was sent, itself included.
    pub fn mean_depth(&self) -> Option<f64> {
        ratio(self.depth_sum, self.with_depth)
    }

    pub fn depth_1_percent(&self) -> Option<f64> {
        ratio(100 * self.alone, self.with_depth)
    }
}

fn ratio(part: u64, whole: u64) -> Option<f64> {
    (whole > 0).then(|| part as f64 / whole as f64)
}
