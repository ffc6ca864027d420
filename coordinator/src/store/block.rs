//! Packing samples into a *block*, which can be unpacked without any other data. This is a stored
//! format.
//!
//! A sample is flattened into an array of numbers, its *fields*. Most fields can be predicted from
//! an earlier sample of the block, so only the errors of those predictions are stored. Each packed
//! sample is a bit mask of the fields whose prediction was wrong, followed by each such field's
//! difference from its prediction. All of those numbers are in LEB128, a variable-length encoding
//! that keeps small numbers short.

use std::time::Duration;

use ssdrig_model::event::RowId;
use ssdrig_model::measurement::{ByDirection, Percentiles, Sample, Tally};
use ssdrig_proto::duration_to_ns;

/// Each direction (read, write, trim and flush) has this many fields. The first is its number of
/// I/Os, and the second is its number of bytes.
const FIELDS_PER_DIRECTION: usize = 8;

// These are the indexes of the fields, or of a direction's first field. The fields that change most
// often come first, which keeps the mask short.
const STEP: usize = 0;
const WRITE: usize = 1;
const READ: usize = WRITE + FIELDS_PER_DIRECTION;
const PROGRESS: usize = READ + FIELDS_PER_DIRECTION;
const LENGTH: usize = PROGRESS + 1;
const END: usize = LENGTH + 1;
const BAY: usize = END + 1;
const ATTEMPT: usize = BAY + 1;
const FLUSH: usize = ATTEMPT + 1;
const TRIM: usize = FLUSH + FIELDS_PER_DIRECTION;
const FIELD_COUNT: usize = TRIM + FIELDS_PER_DIRECTION;

const _: () = assert!(FIELD_COUNT <= u64::BITS as usize, "the mask has a bit for each field");

/// Steps that run at the same time (streams) have their samples interleaved, so a sample is
/// predicted from the last one of its own step. The last samples of this many steps are remembered.
const REMEMBERED_STEPS: usize = 8;

/// A sample and its [`RowId`] (its drive, step and attempt), flattened into numbers.
type SampleFields = [u64; FIELD_COUNT];

fn flatten(row_id: RowId, sample: &Sample) -> SampleFields {
    let mut fields = [0; FIELD_COUNT];
    fields[BAY] = row_id.bay.into();
    fields[STEP] = row_id.step.into();
    fields[ATTEMPT] = row_id.attempt.into();
    fields[PROGRESS] = sample.progress_permille.into();
    fields[LENGTH] = duration_to_ns(sample.length);
    fields[END] = duration_to_ns(sample.end);

    let ByDirection { read, write, trim, flush } = sample.tallies.zip(&sample.percentiles);
    let directions = [(READ, read), (WRITE, write), (TRIM, trim), (FLUSH, flush)];
    for (start, (tally, percentiles)) in directions {
        let Percentiles { p50_ns, p99_ns, p99_9_ns } = percentiles.unwrap_or_default();
        // The median is stored plus 1, so that 0 can mean that there are no percentiles.
        let p50_plus_one = if percentiles.is_some() { p50_ns.saturating_add(1) } else { 0 };
        fields[start..start + FIELDS_PER_DIRECTION].copy_from_slice(&[
            tally.ios,
            tally.bytes,
            tally.latency_sum_ns,
            tally.latency_max_ns,
            p50_plus_one,
            p99_ns,
            p99_9_ns,
            tally.unsent,
        ]);
    }
    fields
}

/// Reverses [`flatten`].
fn unflatten(fields: &SampleFields) -> (RowId, Sample) {
    let starts = ByDirection { read: READ, write: WRITE, trim: TRIM, flush: FLUSH };
    let directions = starts.map(|start| unflatten_direction(&fields[*start..]));
    let sample = Sample {
        end: Duration::from_nanos(fields[END]),
        length: Duration::from_nanos(fields[LENGTH]),
        tallies: directions.map(|(tally, _)| *tally),
        percentiles: directions.map(|(_, percentiles)| *percentiles),
        progress_permille: fields[PROGRESS] as u32,
    };
    let row_id = RowId {
        bay: fields[BAY] as u32,
        step: fields[STEP] as u32,
        attempt: fields[ATTEMPT] as u32,
    };
    (row_id, sample)
}

/// Reads one direction from the start of `fields`.
fn unflatten_direction(fields: &[u64]) -> (Tally, Option<Percentiles>) {
    let [ios, bytes, latency_sum_ns, latency_max_ns, p50_plus_one, p99_ns, p99_9_ns, unsent] =
        *fields.first_chunk().expect("a sample has all the fields of each direction");
    let tally = Tally { ios, bytes, latency_sum_ns, latency_max_ns, unsent };
    let percentiles =
        p50_plus_one.checked_sub(1).map(|p50_ns| Percentiles { p50_ns, p99_ns, p99_9_ns });
    (tally, percentiles)
}

/// The last sample of each of a block's most recent steps, with the newest at the end. Packing and
/// unpacking each keep one, and so make the same predictions.
#[derive(Debug, Default)]
struct RecentSamples(Vec<SampleFields>);

impl RecentSamples {
    /// Returns the prediction for the next sample's step, which is the step of the last sample.
    fn last_step(&self) -> u64 {
        self.0.last().map_or(0, |fields| fields[STEP])
    }

    /// Returns the sample from which to predict the next one of `step`. That is the step's own last
    /// sample, or else the last sample of any step, or else all zeros.
    fn reference_for(&self, step: u64) -> &SampleFields {
        let of_same_step = self.0.iter().rfind(|fields| fields[STEP] == step);
        of_same_step.or(self.0.last()).unwrap_or(&[0; FIELD_COUNT])
    }

    fn push(&mut self, fields: SampleFields) {
        self.0.retain(|earlier| earlier[STEP] != fields[STEP]);
        if self.0.len() == REMEMBERED_STEPS {
            self.0.remove(0);
        }
        self.0.push(fields);
    }
}

/// Predicts the field at `index` from the sample's own earlier `fields` and from a `reference`
/// sample. `index` must be after [`STEP`].
fn predict(index: usize, fields: &SampleFields, reference: &SampleFields) -> u64 {
    // A sample usually begins where the one before it ended.
    if index == END {
        return reference[END].wrapping_add(fields[LENGTH]);
    }

    // A direction's byte count is the field after its number of I/Os. The I/O size rarely changes,
    // so the byte count is predicted as this sample's I/Os times the reference's bytes per I/O.
    let previous = index - 1;
    let is_byte_count = [READ, WRITE, TRIM].contains(&previous);
    if is_byte_count && let Some(bytes_per_io) = reference[index].checked_div(reference[previous]) {
        return fields[previous].wrapping_mul(bytes_per_io);
    }
    reference[index]
}

/// A block that is being packed. [`unpack`] reads its bytes back.
#[derive(Debug, Default)]
pub(crate) struct SampleBlock {
    bytes: Vec<u8>,
    samples: u64,
    recent: RecentSamples,
}

impl SampleBlock {
    pub fn push(&mut self, row_id: RowId, sample: &Sample) {
        let fields = flatten(row_id, sample);
        let reference = self.recent.reference_for(fields[STEP]);
        let mut differences = [0; FIELD_COUNT];
        differences[STEP] = fields[STEP].wrapping_sub(self.recent.last_step());
        for index in STEP + 1..FIELD_COUNT {
            differences[index] = fields[index].wrapping_sub(predict(index, &fields, reference));
        }

        let mut mask = 0;
        for (index, difference) in differences.iter().enumerate() {
            mask |= u64::from(*difference != 0) << index;
        }
        push_varint(&mut self.bytes, mask);
        for difference in differences {
            if difference != 0 {
                leb128::write::signed(&mut self.bytes, difference as i64)
                    .expect("writing to a vector cannot fail");
            }
        }

        self.recent.push(fields);
        self.samples += 1;
    }

    /// Returns the number of samples in the block.
    pub fn samples(&self) -> u64 {
        self.samples
    }

    pub fn into_bytes(self) -> Vec<u8> {
        self.bytes
    }
}

/// Returns the samples in a block. A block cannot show that it is damaged, so `bytes` must have
/// passed a checksum, or have been packed by this process.
pub(crate) fn unpack(mut bytes: &[u8]) -> impl Iterator<Item = (RowId, Sample)> {
    let mut recent = RecentSamples::default();
    std::iter::from_fn(move || {
        let fields = take_fields(&mut bytes, &recent)?;
        recent.push(fields);
        Some(unflatten(&fields))
    })
}

/// Takes one packed sample from the front of `bytes`. Returns `None` at the end of the block.
fn take_fields(bytes: &mut &[u8], recent: &RecentSamples) -> Option<SampleFields> {
    let mask = take_varint(bytes)?;
    let mut take_difference = |index: usize| {
        if mask & (1 << index) == 0 {
            return Some(0);
        }
        Some(leb128::read::signed(bytes).ok()? as u64)
    };

    let mut fields = [0; FIELD_COUNT];
    fields[STEP] = recent.last_step().wrapping_add(take_difference(STEP)?);
    let reference = recent.reference_for(fields[STEP]);
    for index in STEP + 1..FIELD_COUNT {
        fields[index] = predict(index, &fields, reference).wrapping_add(take_difference(index)?);
    }
    Some(fields)
}

/// Appends `number` in unsigned LEB128.
pub(super) fn push_varint(bytes: &mut Vec<u8>, number: u64) {
    leb128::write::unsigned(bytes, number).expect("writing to a vector cannot fail");
}

/// Takes a number in unsigned LEB128 from the front of `bytes`.
pub(super) fn take_varint(bytes: &mut &[u8]) -> Option<u64> {
    leb128::read::unsigned(bytes).ok()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use ssdrig_model::fixtures::seeded;

    use super::*;

    fn any_sample() -> impl Strategy<Value = (RowId, Sample)> {
        let field = prop_oneof![Just(0), 0u64..12, any::<u64>()];
        prop::collection::vec(field, FIELD_COUNT)
            .prop_map(|fields| unflatten(&fields.try_into().unwrap()))
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn unpacking_reverses_packing(samples in prop::collection::vec(any_sample(), 0..30)) {
            let mut block = SampleBlock::default();
            for (row_id, sample) in &samples {
                block.push(*row_id, sample);
            }
            prop_assert_eq!(Vec::from_iter(unpack(&block.into_bytes())), samples);
        }
    }
}
