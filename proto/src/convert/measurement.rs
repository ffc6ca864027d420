//! Measurements.

use std::time::Duration;

use ssdrig_model::drive::EraseMethod;
use ssdrig_model::histogram::Histogram;
use ssdrig_model::measurement::{
    ByDirection, Lag, Limit, Measurement, Percentiles, RoundsRun, Score, Stretch, Tally,
};
use ssdrig_model::profile::{Milestone, Profile};
use ssdrig_model::verification::{Flaw, Flaws, Verification};

use super::{Malformed, Numbered, ns, twins};
use crate::v1;

twins!(Limit, Limit: Duration, Bytes);

impl From<&Measurement> for v1::Measurement {
    fn from(measurement: &Measurement) -> Self {
        let ByDirection { read, write, trim, flush } = measurement.tallies.map(tally_to_wire);
        let histograms = measurement.histograms.map(histogram_to_wire);
        Self {
            elapsed_ns: ns(measurement.elapsed),
            busy_ns: measurement.busy.map(ns),
            gap_ns: measurement.gap.map(ns),
            longest_silence_ns: measurement.longest_silence.map(ns),
            read,
            write,
            trim,
            flush,
            read_latency: histograms.read,
            write_latency: histograms.write,
            trim_latency: histograms.trim,
            flush_latency: histograms.flush,
            flash_bytes: measurement.flash_bytes,
            microjoules: measurement.microjoules,
            overlap: measurement.overlap.map(stretch_to_wire),
            warmup: measurement.warmup.map(stretch_to_wire),
            lag: measurement.lag.map(|Lag { sum_ns, max_ns }| v1::Lag { sum_ns, max_ns }),
            write_cache: measurement.write_cache,
            erased_by: measurement.erased_by.map(EraseMethod::number),
            verification: measurement.verification.as_ref().map(verification_to_wire),
            score: measurement
                .score
                .clone()
                .map(|Score { printed, unit }| v1::Score { printed, unit }),
            lead_ns: measurement.lead.map(ns),
            paused_ns: measurement.paused.map(ns),
            latency_in_warmup_ns: measurement.latency_in_warmup_ns,
            busy_reading_ns: measurement.busy_reading_and_writing.map(|it| ns(it.0)),
            busy_writing_ns: measurement.busy_reading_and_writing.map(|it| ns(it.1)),
            rounds: measurement.rounds.map(|it| it.count),
            steady: measurement.rounds.and_then(|it| it.steady),
            profile: (measurement.profile.iter().flat_map(|it| &it.0))
                .map(|&Milestone { at, ios, bytes }| v1::Milestone { at_ns: ns(at), ios, bytes })
                .collect(),
            ended_by: measurement.ended_by.map(Limit::number),
            engine: measurement.engine.clone(),
        }
    }
}

impl TryFrom<v1::Measurement> for Measurement {
    type Error = Malformed;

    fn try_from(measurement: v1::Measurement) -> Result<Self, Malformed> {
        Ok(Self {
            elapsed: Duration::from_nanos(measurement.elapsed_ns),
            busy: measurement.busy_ns.map(Duration::from_nanos),
            gap: measurement.gap_ns.map(Duration::from_nanos),
            longest_silence: measurement.longest_silence_ns.map(Duration::from_nanos),
            tallies: tallies([
                measurement.read,
                measurement.write,
                measurement.trim,
                measurement.flush,
            ]),
            histograms: ByDirection {
                read: histogram(measurement.read_latency)?,
                write: histogram(measurement.write_latency)?,
                trim: histogram(measurement.trim_latency)?,
                flush: histogram(measurement.flush_latency)?,
            },
            flash_bytes: measurement.flash_bytes,
            microjoules: measurement.microjoules,
            overlap: measurement.overlap.map(stretch),
            warmup: measurement.warmup.map(stretch),
            lag: measurement.lag.map(|v1::Lag { sum_ns, max_ns }| Lag { sum_ns, max_ns }),
            write_cache: measurement.write_cache,
            erased_by: measurement.erased_by.map(EraseMethod::from_number).transpose()?,
            verification: measurement.verification.map(verification),
            score: measurement.score.map(|v1::Score { printed, unit }| Score { printed, unit }),
            ended_by: measurement.ended_by.map(Limit::from_number).transpose()?,
            engine: measurement.engine,
            busy_reading_and_writing: measurement
                .busy_reading_ns
                .map(Duration::from_nanos)
                .zip(measurement.busy_writing_ns.map(Duration::from_nanos)),
            rounds: measurement.rounds.map(|count| RoundsRun { count, steady: measurement.steady }),
            lead: measurement.lead_ns.map(Duration::from_nanos),
            paused: measurement.paused_ns.map(Duration::from_nanos),
            latency_in_warmup_ns: measurement.latency_in_warmup_ns,
            profile: profile(measurement.profile),
        })
    }
}

pub(super) fn tally_to_wire(tally: &Tally) -> Option<v1::Tally> {
    let Tally { ios, bytes, latency_sum_ns, latency_max_ns, unsent } = *tally;
    (tally.timed_ios() > 0).then_some(v1::Tally {
        ios,
        bytes,
        latency_sum_ns,
        latency_max_ns,
        unsent,
        percentiles: None,
    })
}

impl From<Percentiles> for v1::Percentiles {
    fn from(Percentiles { p50_ns, p99_ns, p99_9_ns }: Percentiles) -> Self {
        Self { p50_ns, p99_ns, p99_9_ns }
    }
}

impl From<v1::Percentiles> for Percentiles {
    fn from(v1::Percentiles { p50_ns, p99_ns, p99_9_ns }: v1::Percentiles) -> Self {
        Self { p50_ns, p99_ns, p99_9_ns }
    }
}

pub(super) fn tallies([read, write, trim, flush]: [Option<v1::Tally>; 4]) -> ByDirection<Tally> {
    ByDirection { read, write, trim, flush }.map(|tally| {
        let v1::Tally { ios, bytes, latency_sum_ns, latency_max_ns, unsent, .. } =
            tally.unwrap_or_default();
        Tally { ios, bytes, latency_sum_ns, latency_max_ns, unsent }
    })
}

fn histogram_to_wire(histogram: &Histogram) -> Option<v1::Histogram> {
    let mut before_ns = 0;
    let (latency_deltas_ns, counts): (Vec<_>, Vec<_>) = (histogram.buckets())
        .map(|(latency_ns, count)| {
            (latency_ns - std::mem::replace(&mut before_ns, latency_ns), count)
        })
        .unzip();
    (!counts.is_empty()).then_some(v1::Histogram { latency_deltas_ns, counts })
}

fn histogram(wire: Option<v1::Histogram>) -> Result<Histogram, Malformed> {
    let v1::Histogram { latency_deltas_ns, counts } = wire.unwrap_or_default();
    if latency_deltas_ns.len() != counts.len() {
        return Err(Malformed("histogram bucket"));
    }
    let latencies_ns = latency_deltas_ns.into_iter().scan(0u64, |latency_ns, delta_ns| {
        *latency_ns = latency_ns.saturating_add(delta_ns);
        Some(*latency_ns)
    });
    let mut histogram = Histogram::default();
    histogram.extend(latencies_ns.zip(counts));
    Ok(histogram)
}

fn profile(wire: Vec<v1::Milestone>) -> Option<Profile> {
    let milestone = |v1::Milestone { at_ns, ios, bytes }| Milestone {
        at: Duration::from_nanos(at_ns),
        ios,
        bytes,
    };
    (!wire.is_empty()).then(|| Profile(wire.into_iter().map(milestone).collect()))
}

fn stretch_to_wire(Stretch { length, read_bytes, write_bytes }: Stretch) -> v1::Stretch {
    v1::Stretch { length_ns: ns(length), read_bytes, write_bytes }
}

fn stretch(v1::Stretch { length_ns, read_bytes, write_bytes }: v1::Stretch) -> Stretch {
    Stretch { length: Duration::from_nanos(length_ns), read_bytes, write_bytes }
}

fn verification_to_wire(verification: &Verification) -> v1::Verification {
    let flaw = |Flaw { range, belongs_at }: &Flaw| v1::Flaw {
        offset: range.start,
        bytes: range.end - range.start,
        belongs_at: *belongs_at,
    };
    let [corrupt, stale, misplaced] = verification.flaws().map(|(_, it)| {
        Some(v1::Flaws { bytes: it.bytes, listed: it.listed.iter().map(flaw).collect() })
    });
    let Verification { intact_bytes, unflushed_bytes, .. } = *verification;
    v1::Verification { intact_bytes, unflushed_bytes, corrupt, stale, misplaced }
}

fn verification(wire: v1::Verification) -> Verification {
    let flaw = |v1::Flaw { offset, bytes, belongs_at }| Flaw {
        range: offset..offset.saturating_add(bytes),
        belongs_at,
    };
    let [corrupt, stale, misplaced] = [wire.corrupt, wire.stale, wire.misplaced]
        .map(Option::unwrap_or_default)
        .map(|it| Flaws { bytes: it.bytes, listed: it.listed.into_iter().map(flaw).collect() });
    Verification {
        intact_bytes: wire.intact_bytes,
        unflushed_bytes: wire.unflushed_bytes,
        corrupt,
        stale,
        misplaced,
    }
}
