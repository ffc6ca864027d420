//! Fits a trace to a drive: checks that the drive can replay it, and maps its addresses into the
//! step's span.

use std::ops::Range;

use super::load::MAPPING_UNIT_BYTES;
use super::{Load, Task, TaskAction};
use crate::drive::Drive;
use crate::event::{Halt, Outcome};
use crate::note::Note;
use crate::plan::{TraceFacts, TraceFit};
use crate::units::{GIB, Share, rough_size};

/// The limit on a replay's largest request times its queue depth.
const MAX_QUEUED_BYTES: u64 = 2 * GIB;

impl Task {
    /// Finishes fitting a replay, once its trace has been read and its `facts` are known. This does
    /// nothing to any other task.
    ///
    /// If the trace has TRIMs and the drive has none, `may_skip_trims` decides between leaving them
    /// out and refusing the step.
    pub fn fit_trace(
        &mut self,
        facts: TraceFacts,
        drive: &Drive,
        may_skip_trims: bool,
    ) -> Result<(), Halt> {
        let TaskAction::Transfer(load) = &mut self.action else { return Ok(()) };
        let span_bytes = load.span_bytes();
        let sector_bytes = drive.sector_bytes;
        let Some(replay) = &mut load.options.replay else { return Ok(()) };

        let mut adjustments = Vec::new();
        if facts.end_bytes > span_bytes {
            adjustments.push(adjustment_for_small_span(replay.fit, facts.end_bytes, span_bytes)?);
        }
        let is_unaligned = !facts.address_bits.is_multiple_of(sector_bytes.into());
        if is_unaligned {
            adjustments.push(format!(
                "some requests were widened to whole sectors of {sector_bytes} bytes"
            ));
        }

        replay.facts = facts;
        if replay.trace.is_synthetic() {
            self.notes.push(Note::synthetic_trace(&replay.trace.name));
        }
        if let Some(assumptions) = &replay.trace.assumptions {
            self.notes.push(Note::trace_assumed(assumptions));
        }
        if facts.trims > 0 && !drive.can_trim {
            if !may_skip_trims {
                let reason = "the trace has TRIMs, and the drive has none; to leave them out, add \
                              if_unsupported = \"skip\"";
                return Err(Halt::new(Outcome::Refused, reason));
            }
            adjustments.push(format!("the trace's {} TRIMs were left out", facts.trims));
            replay.facts = TraceFacts { requests: facts.requests - facts.trims, trims: 0, ..facts };
        }

        // The trace decides which requests are reads. `load.reads` is set only so that
        // `Load::writes` gives the right answer, and `writes` is true for any share below 100%. The
        // 50% means nothing more.
        let changes_data = facts.write_bytes > 0 || replay.facts.trims > 0;
        load.reads = if changes_data { Share::percent(50) } else { Share::ALL };

        load.block_bytes = facts.largest_bytes.max(sector_bytes).next_multiple_of(sector_bytes);
        // A request that starts inside a sector can reach into one more sector.
        if is_unaligned {
            load.block_bytes += sector_bytes;
        }
        if u64::from(load.block_bytes) * u64::from(load.queue_depth) > MAX_QUEUED_BYTES {
            let reason = "its largest request times its queue_depth is over 2GiB; lower the depth";
            return Err(Halt::new(Outcome::BadPlan, reason));
        }

        self.notes.extend(adjustments.iter().map(|adjustment| Note::trace_fitted(adjustment)));
        Ok(())
    }
}

/// Says what `fit` does to a trace that reaches past the span, in words that follow "To fit the
/// drive, ". Returns an error if the plan allows neither wrapping nor scaling.
fn adjustment_for_small_span(
    fit: TraceFit,
    trace_end_bytes: u64,
    span_bytes: u64,
) -> Result<String, Halt> {
    let sizes = format!(
        "the trace reaches {}, and the span is {}",
        rough_size(trace_end_bytes),
        rough_size(span_bytes)
    );
    match fit {
        TraceFit::Wrap => Ok(format!("addresses were wrapped round: {sizes}")),
        TraceFit::Scale => Ok(format!("addresses were scaled down: {sizes}")),
        TraceFit::Error => {
            Err(Halt::new(Outcome::BadPlan, format!("{sizes}; add fit = \"wrap\" or \"scale\"")))
        }
    }
}

/// Maps each request of a trace to addresses within a step's span. The requests must be passed in
/// the order of the trace.
#[derive(Debug)]
pub struct TraceAddressMapper {
    span: Range<u64>,
    sector_bytes: u64,
    /// The end of the trace's highest request, if addresses are scaled down to fit the span. With
    /// `None`, addresses wrap round the span.
    scaled_from_bytes: Option<u64>,
    /// The trace's address at which the previous request ended.
    previous_end_in_trace: u64,
    /// The offset from the start of the span at which the previous request ended.
    previous_end_in_span: u64,
}

impl TraceAddressMapper {
    pub fn new(load: &Load, sector_bytes: u32) -> Self {
        let mut mapper = Self::wrapping(load.range.clone(), sector_bytes);
        if let Some(replay) = &load.options.replay
            && replay.fit == TraceFit::Scale
            && replay.facts.end_bytes > load.span_bytes()
        {
            mapper.scaled_from_bytes = Some(replay.facts.end_bytes);
        }
        mapper
    }

    fn wrapping(span: Range<u64>, sector_bytes: u32) -> Self {
        Self {
            span,
            sector_bytes: sector_bytes.into(),
            scaled_from_bytes: None,
            previous_end_in_trace: 0,
            previous_end_in_span: 0,
        }
    }

    /// Returns the drive's addresses for the trace's next request. They are whole sectors within
    /// the span, and cover the request's length unless the span is shorter than that.
    pub fn map_request(&mut self, offset: u64, bytes: u64) -> Range<u64> {
        let span_bytes = self.span.end - self.span.start;
        let trace_start = offset - offset % self.sector_bytes;
        let trace_end = (offset + bytes).next_multiple_of(self.sector_bytes);

        let wanted_offset = match self.scaled_from_bytes {
            None => trace_start % span_bytes,
            // A request that continues the previous one in the trace does so on the drive too.
            Some(_) if trace_start == self.previous_end_in_trace => {
                self.previous_end_in_span % span_bytes
            }
            Some(scaled_from_bytes) => {
                let scaled = (u128::from(trace_start) * u128::from(span_bytes)
                    / u128::from(scaled_from_bytes)) as u64;
                // The request keeps its offset within the drive's 4 KiB mapping unit (or sector, if
                // that is larger), so its alignment does not change.
                let unit_bytes = self.sector_bytes.max(MAPPING_UNIT_BYTES);
                scaled - scaled % unit_bytes + trace_start % unit_bytes
            }
        };

        // A request that would cross the end of the span is moved back until it fits.
        let length = (trace_end - trace_start).min(span_bytes);
        let offset_in_span = wanted_offset.min(span_bytes - length);
        self.previous_end_in_trace = trace_end;
        self.previous_end_in_span = offset_in_span + length;

        let start = self.span.start + offset_in_span;
        start..start + length
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::fixtures::seeded;
    use crate::units::MIB;

    #[test]
    fn scaling_keeps_a_sequential_run_sequential() {
        let mut mapper = TraceAddressMapper {
            scaled_from_bytes: Some(GIB),
            ..TraceAddressMapper::wrapping(0..MIB, 512)
        };
        let middle = MIB / 2;
        assert_eq!(mapper.map_request(GIB / 2, 8192), middle..middle + 8192);
        assert_eq!(mapper.map_request(GIB / 2 + 8192, 8192), middle + 8192..middle + 16384);
    }

    /// Generates the offsets and lengths of requests, some near the span and some far beyond it.
    fn requests() -> impl Strategy<Value = Vec<(u64, u64)>> {
        let offset = prop_oneof![0u64..1 << 22, 0u64..1 << 50];
        prop::collection::vec((offset, 1u64..1 << 21), 1..20)
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn every_request_lands_on_whole_sectors_inside_the_span_and_one_that_fits_is_not_moved(
            sectors in 1u64..5000,
            scales: bool,
            requests in requests(),
        ) {
            let span = 8192..8192 + sectors * 4096;
            let mut mapper = TraceAddressMapper::wrapping(span.clone(), 4096);
            if scales {
                mapper.scaled_from_bytes = Some(1 << 51);
            }

            for (offset, bytes) in requests {
                let mapped = mapper.map_request(offset, bytes);
                prop_assert!(span.start <= mapped.start);
                prop_assert!(mapped.start < mapped.end);
                prop_assert!(mapped.end <= span.end);
                prop_assert!(mapped.start.is_multiple_of(4096));
                prop_assert!(mapped.end.is_multiple_of(4096));

                if !scales && offset + bytes <= sectors * 4096 {
                    prop_assert!(mapped.start <= span.start + offset);
                    prop_assert!(span.start + offset + bytes <= mapped.end);
                }
            }
        }
    }
}
