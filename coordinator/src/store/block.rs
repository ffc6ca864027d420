//! A block: some samples, packed. It needs nothing outside itself to be read.
//!
//! A sample is a row of numbers, most of which follow from the row before. So each is stored as a mask
//! of the numbers that differ from what was expected, and then those differences, all in LEB128.

use std::time::Duration;

use ssdrig_model::event::Cell;
use ssdrig_model::measurement::{ByDirection, Percentiles, Sample, Tally};
use ssdrig_proto::ns;

/// The places in a row. Those that change most often come first, which keeps the mask short.
const PER_DIRECTION: usize = 8;
const STEP: usize = 0;
const WRITE: usize = 1;
const READ: usize = WRITE + PER_DIRECTION;
const PROGRESS: usize = READ + PER_DIRECTION;
const LENGTH: usize = PROGRESS + 1;
const END: usize = LENGTH + 1;
const BAY: usize = END + 1;
const ATTEMPT: usize = BAY + 1;
const FLUSH: usize = ATTEMPT + 1;
const TRIM: usize = FLUSH + PER_DIRECTION;
const ROW_LENGTH: usize = TRIM + PER_DIRECTION;

/// Streams' samples come in turns, so a row is set beside the last of its own step among this many.
const LOOK_BACK: usize = 8;

type Row = [u64; ROW_LENGTH];

fn row_of(cell: Cell, sample: &Sample) -> Row {
    let mut row = [0; ROW_LENGTH];
    row[BAY] = cell.bay.into();
    row[STEP] = cell.step.into();
    row[ATTEMPT] = cell.attempt.into();
    row[PROGRESS] = sample.progress.into();
    row[LENGTH] = ns(sample.length);
    row[END] = ns(sample.end);
    let ByDirection { read, write, trim, flush } = sample.tallies.zip(&sample.percentiles);
    for (start, (tally, percentiles)) in
        [(READ, read), (WRITE, write), (TRIM, trim), (FLUSH, flush)]
    {
        let Percentiles { p50_ns, p99_ns, p99_9_ns } = percentiles.unwrap_or_default();
        row[start..start + PER_DIRECTION].copy_from_slice(&[
            tally.ios,
            tally.bytes,
            tally.latency_sum_ns,
            tally.latency_max_ns,
            // This is 0 only if there are no percentiles.
            p50_ns.saturating_add(percentiles.is_some().into()),
            p99_ns,
            p99_9_ns,
            tally.unsent,
        ]);
    }
    row
}

fn sample_of(row: &Row) -> (Cell, Sample) {
    let directions =
        ByDirection { read: READ, write: WRITE, trim: TRIM, flush: FLUSH }.map(|start| {
            let [ios, bytes, latency_sum_ns, latency_max_ns, p50, p99_ns, p99_9_ns, unsent] =
                *row[*start..].first_chunk().expect("a row has every direction");
            let percentiles =
                p50.checked_sub(1).map(|p50_ns| Percentiles { p50_ns, p99_ns, p99_9_ns });
            (Tally { ios, bytes, latency_sum_ns, latency_max_ns, unsent }, percentiles)
        });
    let sample = Sample {
        end: Duration::from_nanos(row[END]),
        length: Duration::from_nanos(row[LENGTH]),
        tallies: directions.map(|it| it.0),
        percentiles: directions.map(|it| it.1),
        progress: row[PROGRESS] as u32,
    };
    (Cell { bay: row[BAY] as u32, step: row[STEP] as u32, attempt: row[ATTEMPT] as u32 }, sample)
}

/// The latest rows of a block, newest last.
#[derive(Debug, Default)]
struct Recent(Vec<Row>);

impl Recent {
    fn last_step(&self) -> u64 {
        self.0.last().map_or(0, |row| row[STEP])
    }

    /// The row that one of `step` is expected to resemble.
    fn model_for(&self, step: u64) -> &Row {
        self.0.iter().rfind(|row| row[STEP] == step).or(self.0.last()).unwrap_or(&[0; ROW_LENGTH])
    }

    fn push(&mut self, row: Row) {
        self.0.retain(|earlier| earlier[STEP] != row[STEP]);
        if self.0.len() == LOOK_BACK {
            self.0.remove(0);
        }
        self.0.push(row);
    }
}

/// What is expected at `place` of a `row` whose earlier places are known.
fn expected(place: usize, row: &Row, model: &Row) -> u64 {
    let is_bytes = [READ, WRITE, TRIM].contains(&(place - 1));
    if place == END {
        model[END].wrapping_add(row[LENGTH])
    } else if is_bytes && let Some(bytes_per_io) = model[place].checked_div(model[place - 1]) {
        row[place - 1].wrapping_mul(bytes_per_io)
    } else {
        model[place]
    }
}

#[derive(Debug, Default)]
pub(crate) struct Block {
    bytes: Vec<u8>,
    samples: u64,
    recent: Recent,
}

impl Block {
    pub fn push(&mut self, cell: Cell, sample: &Sample) {
        let row = row_of(cell, sample);
        let model = self.recent.model_for(row[STEP]);
        let mut differences = [0; ROW_LENGTH];
        differences[STEP] = row[STEP].wrapping_sub(self.recent.last_step());
        for place in STEP + 1..ROW_LENGTH {
            differences[place] = row[place].wrapping_sub(expected(place, &row, model));
        }
        let mask = differences.iter().rev().fold(0, |mask, it| mask << 1 | u64::from(*it != 0));
        push_number(&mut self.bytes, mask);
        for difference in differences.into_iter().filter(|it| *it != 0) {
            leb128::write::signed(&mut self.bytes, difference as i64).expect("a vector has room");
        }
        self.recent.push(row);
        self.samples += 1;
    }

    pub fn samples(&self) -> u64 {
        self.samples
    }

    pub fn into_bytes(self) -> Vec<u8> {
        self.bytes
    }
}

/// The samples in the `bytes` of a block. They have passed a checksum, or were made by this process.
pub(crate) fn unpack(mut bytes: &[u8]) -> impl Iterator<Item = (Cell, Sample)> {
    let mut recent = Recent::default();
    std::iter::from_fn(move || {
        let mask = take_number(&mut bytes)?;
        let mut difference = |place: usize| match mask >> place & 1 {
            0 => Some(0),
            _ => leb128::read::signed(&mut bytes).ok().map(|it| it as u64),
        };
        let mut row = [0; ROW_LENGTH];
        row[STEP] = recent.last_step().wrapping_add(difference(STEP)?);
        let model = recent.model_for(row[STEP]);
        for place in STEP + 1..ROW_LENGTH {
            row[place] = expected(place, &row, model).wrapping_add(difference(place)?);
        }
        recent.push(row);
        Some(sample_of(&row))
    })
}

pub(super) fn push_number(bytes: &mut Vec<u8>, number: u64) {
    leb128::write::unsigned(bytes, number).expect("a vector has room");
}

pub(super) fn take_number(bytes: &mut &[u8]) -> Option<u64> {
    leb128::read::unsigned(bytes).ok()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use ssdrig_model::fixtures::seeded;

    use super::*;

    fn any_sample() -> impl Strategy<Value = (Cell, Sample)> {
        let number = prop_oneof![Just(0), 0u64..12, any::<u64>()];
        prop::collection::vec(number, ROW_LENGTH)
            .prop_map(|row| sample_of(&row.try_into().unwrap()))
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn any_samples_come_back_as_they_were(samples in prop::collection::vec(any_sample(), 0..30)) {
            let mut block = Block::default();
            samples.iter().for_each(|(cell, sample)| block.push(*cell, sample));
            prop_assert_eq!(Vec::from_iter(unpack(&block.into_bytes())), samples);
        }
    }
}
