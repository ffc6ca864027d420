//! Fitting a trace to a drive.

use std::ops::Range;

use super::{Load, Task, Work};
use crate::drive::Drive;
use crate::event::{Halt, Outcome};
use crate::note::Note;
use crate::plan::{Fit, TraceFacts};
use crate::units::{GIB, KIB, Share, rough_size};

impl Task {
    /// Completes a replay, once its trace has been read. Its TRIMs are `optional` if the plan says so.
    pub fn learn_trace(
        &mut self,
        facts: TraceFacts,
        drive: &Drive,
        optional: bool,
    ) -> Result<(), Halt> {
        let Work::Transfer(load) = &mut self.work else { return Ok(()) };
        let (span_bytes, sector) = (load.span_bytes(), drive.sector_bytes);
        let Some(replay) = &mut load.options.replay else { return Ok(()) };
        let mut departures = Vec::new();
        let reach = format!(
            "the trace reaches {}, and the span is {}",
            rough_size(facts.end_bytes),
            rough_size(span_bytes)
        );
        match replay.fit {
            _ if facts.end_bytes <= span_bytes => {}
            Fit::Error => {
                return Err(Halt::new(
                    Outcome::BadPlan,
                    format!("{reach}; add fit = \"wrap\" or \"scale\""),
                ));
            }
            Fit::Wrap => departures.push(format!("addresses were wrapped round: {reach}")),
            Fit::Scale => departures.push(format!("addresses were scaled down: {reach}")),
        }
        let is_unaligned = !facts.address_bits.is_multiple_of(sector.into());
        departures.extend(
            is_unaligned
                .then(|| format!("some requests were widened to whole sectors of {sector} bytes")),
        );
        replay.facts = facts;
        self.notes
            .extend(replay.trace.is_synthetic().then(|| Note::synthetic_trace(&replay.trace.name)));
        if facts.trims > 0 && !drive.can_trim {
            if !optional {
                return Err(Halt::new(
                    Outcome::Refused,
                    "the trace has TRIMs, and the drive has none; to leave them out, add if_unsupported = \"skip\"",
                ));
            }
            departures.push(format!("the trace's {} TRIMs were left out", facts.trims));
            replay.facts = TraceFacts { requests: facts.requests - facts.trims, trims: 0, ..facts };
        }
        // Of a replay, this says only whether it changes the drive.
        load.reads = if facts.write_bytes == 0 && replay.facts.trims == 0 {
            Share::ALL
        } else {
            Share::percent(50)
        };
        load.block_bytes = facts.largest_bytes.max(sector).next_multiple_of(sector)
            + if is_unaligned { sector } else { 0 };
        if u64::from(load.block_bytes) * u64::from(load.queue_depth) > 2 * GIB {
            return Err(Halt::new(
                Outcome::BadPlan,
                "its largest request times its queue_depth is over 2GiB; lower the depth",
            ));
        }
        self.notes.extend(departures.iter().map(|how| Note::trace_fitted(how)));
        Ok(())
    }
}

/// Gives each request of a trace its addresses on the drive.
#[derive(Debug)]
pub struct Placer {
    span: Range<u64>,
    sector_bytes: u64,
    /// The trace's reach, if its addresses are scaled from that.
    scaled_from: Option<u64>,
    /// Where the last request ended, in the trace and in the span.
    last_end: (u64, u64),
}

impl Placer {
    pub fn new(load: &Load, sector_bytes: u32) -> Self {
        let scaled = load
            .options
            .replay
            .as_ref()
            .filter(|it| it.fit == Fit::Scale && it.facts.end_bytes > load.span_bytes());
        Self {
            span: load.range.clone(),
            sector_bytes: sector_bytes.into(),
            scaled_from: scaled.map(|it| it.facts.end_bytes),
            last_end: (0, 0),
        }
    }

    /// It is whole sectors within the span, and keeps its length unless the span is shorter.
    pub fn place(&mut self, offset: u64, bytes: u64) -> Range<u64> {
        let (span_bytes, sector) = (self.span.end - self.span.start, self.sector_bytes);
        let start = offset - offset % sector;
        let end = (offset + bytes).next_multiple_of(sector);
        let place = match self.scaled_from {
            None => start % span_bytes,
            // What was sequential stays so, and the rest keeps its alignment.
            Some(_) if start == self.last_end.0 => self.last_end.1 % span_bytes,
            Some(reach) => {
                let scaled =
                    (u128::from(start) * u128::from(span_bytes) / u128::from(reach)) as u64;
                let unit = sector.max(4 * KIB);
                scaled - scaled % unit + start % unit
            }
        };
        let length = (end - start).min(span_bytes);
        let place = place.min(span_bytes - length);
        self.last_end = (end, place + length);
        self.span.start + place..self.span.start + place + length
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::fixtures::seeded;

    #[test]
    fn scaling_keeps_a_sequential_run_sequential() {
        let mut placer = Placer {
            span: 0..1 << 20,
            sector_bytes: 512,
            scaled_from: Some(1 << 30),
            last_end: (0, 0),
        };
        let placed = [1 << 29, (1 << 29) + 8192].map(|offset| placer.place(offset, 8192));
        assert_eq!(placed, [1 << 19..(1 << 19) + 8192, (1 << 19) + 8192..(1 << 19) + 16384]);
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn every_request_lands_on_whole_sectors_inside_the_span_and_one_that_fits_stays_put(
            sectors in 1u64..5000,
            scales: bool,
            requests in prop::collection::vec((prop_oneof![0u64..1 << 22, 0u64..1 << 50], 1u64..1 << 21), 1..20),
        ) {
            let span = 8192..8192 + sectors * 4096;
            let mut placer = Placer { span: span.clone(), sector_bytes: 4096, scaled_from: scales.then_some(1 << 51), last_end: (0, 0) };
            for (offset, bytes) in requests {
                let placed = placer.place(offset, bytes);
                prop_assert!(span.start <= placed.start && placed.start < placed.end && placed.end <= span.end && (placed.start | placed.end).is_multiple_of(4096));
                prop_assert!(scales || offset + bytes > sectors * 4096 || (placed.start <= 8192 + offset && 8192 + offset + bytes <= placed.end));
            }
        }
    }
}
