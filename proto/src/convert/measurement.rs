//! Converts what a step measured: its counts, histograms and other figures.

use std::time::Duration;

use ssdrig_model::drive::EraseMethod;
use ssdrig_model::histogram::{Histogram, StatedPercentile};
use ssdrig_model::measurement::profile::{Profile, ProfilePoint};
use ssdrig_model::measurement::{
    ByDirection, FioFigures, FioJob, FioLatency, Lag, Latencies, Measurement, Percentiles,
    RateSearch, RateTrial, RoundsSummary, Score, StepLimit, Tally, TransferPeriod,
};

use super::{Malformed, WireEnum, duration_to_ns, impl_wire_enum, time_from_unix_ns, unix_ns};
use crate::v1;

impl_wire_enum!(StepLimit as v1::Limit: Duration, Bytes);
impl_wire_enum!(FioLatency as v1::FioLatency: Lat, Clat);

impl From<&Measurement> for v1::Measurement {
    fn from(measurement: &Measurement) -> Self {
        let ByDirection { read, write, trim, flush } = measurement.tallies.map(tally_to_wire);
        let histograms = measurement.histograms.map(histogram_to_wire);
        let (busy_reading, busy_writing) = measurement.busy_reading_and_writing.unzip();
        Self {
            elapsed_ns: duration_to_ns(measurement.elapsed),
            busy_ns: measurement.busy.map(duration_to_ns),
            gap_ns: measurement.gap.map(duration_to_ns),
            longest_silence_ns: measurement.longest_completion_wait.map(duration_to_ns),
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
            overlap: measurement.overlap.map(Into::into),
            warmup: measurement.warmup.map(Into::into),
            lag: measurement.lag.map(|lag| v1::Lag { sum_ns: lag.sum_ns, max_ns: lag.max_ns }),
            write_cache: measurement.write_cache,
            erased_by: measurement.erased_by.map(EraseMethod::number),
            verification: measurement.verification.as_ref().map(Into::into),
            score: measurement.score.clone().map(Into::into),
            lead_ns: measurement.head_start.map(duration_to_ns),
            paused_ns: measurement.paused.map(duration_to_ns),
            latency_in_warmup_ns: measurement.latency_in_warmup_ns,
            busy_reading_ns: busy_reading.map(duration_to_ns),
            busy_writing_ns: busy_writing.map(duration_to_ns),
            rounds: measurement.rounds.map(|rounds| rounds.count),
            steady: measurement.rounds.and_then(|rounds| rounds.steady),
            profile: measurement.profile.as_ref().map(profile_to_wire).unwrap_or_default(),
            ended_by: measurement.ended_by.map(StepLimit::number),
            engine: measurement.engine.clone(),
            measures_trims: measurement.measures_trims,
            rate_search: measurement.rate_search.as_ref().map(Into::into),
            cpus: measurement.cpus.clone(),
            power_cut: measurement.power_cut.map(Into::into),
            self_test: measurement.self_test.as_deref().map(Into::into),
            flash_bytes_unknown_because: measurement.flash_bytes_unknown_because.clone(),
            fio: measurement.fio.as_deref().map(Into::into),
        }
    }
}

impl TryFrom<v1::Measurement> for Measurement {
    type Error = Malformed;

    fn try_from(measurement: v1::Measurement) -> Result<Self, Malformed> {
        let busy_reading = measurement.busy_reading_ns.map(Duration::from_nanos);
        let busy_writing = measurement.busy_writing_ns.map(Duration::from_nanos);
        Ok(Self {
            elapsed: Duration::from_nanos(measurement.elapsed_ns),
            busy: measurement.busy_ns.map(Duration::from_nanos),
            gap: measurement.gap_ns.map(Duration::from_nanos),
            longest_completion_wait: measurement.longest_silence_ns.map(Duration::from_nanos),
            tallies: tallies_from_wire(&ByDirection {
                read: measurement.read,
                write: measurement.write,
                trim: measurement.trim,
                flush: measurement.flush,
            }),
            histograms: ByDirection {
                read: histogram_from_wire(measurement.read_latency)?,
                write: histogram_from_wire(measurement.write_latency)?,
                trim: histogram_from_wire(measurement.trim_latency)?,
                flush: histogram_from_wire(measurement.flush_latency)?,
            },
            flash_bytes: measurement.flash_bytes,
            microjoules: measurement.microjoules,
            overlap: measurement.overlap.map(Into::into),
            warmup: measurement.warmup.map(Into::into),
            lag: measurement.lag.map(|lag| Lag { sum_ns: lag.sum_ns, max_ns: lag.max_ns }),
            write_cache: measurement.write_cache,
            erased_by: measurement.erased_by.map(EraseMethod::from_number).transpose()?,
            verification: measurement.verification.map(Into::into),
            score: measurement.score.map(Into::into),
            ended_by: measurement.ended_by.map(StepLimit::from_number).transpose()?,
            engine: measurement.engine,
            busy_reading_and_writing: busy_reading.zip(busy_writing),
            rounds: measurement
                .rounds
                .map(|count| RoundsSummary { count, steady: measurement.steady }),
            head_start: measurement.lead_ns.map(Duration::from_nanos),
            paused: measurement.paused_ns.map(Duration::from_nanos),
            latency_in_warmup_ns: measurement.latency_in_warmup_ns,
            profile: profile_from_wire(measurement.profile),
            measures_trims: measurement.measures_trims,
            rate_search: measurement.rate_search.map(Into::into),
            cpus: measurement.cpus,
            power_cut: measurement.power_cut.map(Into::into),
            self_test: measurement.self_test.map(TryInto::try_into).transpose()?.map(Box::new),
            flash_bytes_unknown_because: measurement.flash_bytes_unknown_because,
            fio: measurement.fio.map(FioJob::try_from).transpose()?.map(Box::new),
        })
    }
}

/// Converts a tally, or returns `None` if it has no I/Os. The result has no percentiles.
pub(super) fn tally_to_wire(tally: &Tally) -> Option<v1::Tally> {
    if tally.timed_ios() == 0 {
        return None;
    }
    let Tally { ios, bytes, latency_sum_ns, latency_max_ns, unsent } = *tally;
    Some(v1::Tally { ios, bytes, latency_sum_ns, latency_max_ns, unsent, percentiles: None })
}

/// Converts the tally of each direction. An absent tally becomes an empty one.
pub(super) fn tallies_from_wire(tallies: &ByDirection<Option<v1::Tally>>) -> ByDirection<Tally> {
    tallies.map(tally_from_wire)
}

fn tally_from_wire(tally: &Option<v1::Tally>) -> Tally {
    let v1::Tally { ios, bytes, latency_sum_ns, latency_max_ns, unsent, .. } =
        tally.unwrap_or_default();
    Tally { ios, bytes, latency_sum_ns, latency_max_ns, unsent }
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

/// Converts a histogram, or returns `None` if it is empty. The message gives each bucket's latency
/// as the difference from the previous bucket's.
fn histogram_to_wire(histogram: &Histogram) -> Option<v1::Histogram> {
    let mut wire = v1::Histogram::default();
    let mut previous_ns = 0;
    for (latency_ns, count) in histogram.buckets() {
        wire.latency_deltas_ns.push(latency_ns - previous_ns);
        wire.counts.push(count);
        previous_ns = latency_ns;
    }
    if let Some(percentiles) = histogram.stated_percentiles() {
        let pairs = percentiles.iter().map(|stated| (stated.percent_millionths, stated.latency_ns));
        wire.stated = Some(v1::StatedPercentiles { latencies_ns: pairs.collect() });
    }
    if wire.counts.is_empty() && wire.stated.is_none() { None } else { Some(wire) }
}

/// Converts a histogram. An absent histogram becomes an empty one.
fn histogram_from_wire(wire: Option<v1::Histogram>) -> Result<Histogram, Malformed> {
    let v1::Histogram { latency_deltas_ns, counts, stated } = wire.unwrap_or_default();
    if latency_deltas_ns.len() != counts.len() {
        return Err(Malformed("histogram bucket"));
    }

    let mut latencies_ns = latency_deltas_ns;
    for index in 1..latencies_ns.len() {
        latencies_ns[index] = latencies_ns[index].saturating_add(latencies_ns[index - 1]);
    }
    let mut histogram = Histogram::default();
    histogram.extend(latencies_ns.into_iter().zip(counts));

    let Some(stated) = stated else { return Ok(histogram) };
    let mut percentiles = Vec::new();
    for (percent_millionths, latency_ns) in stated.latencies_ns {
        percentiles.push(StatedPercentile { percent_millionths, latency_ns });
    }
    Ok(Histogram::stated(percentiles, histogram))
}

fn profile_to_wire(profile: &Profile) -> Vec<v1::Milestone> {
    profile.0.iter().map(Into::into).collect()
}

/// Converts a profile, which is a time series of a step's totals. The API calls each point a
/// `Milestone`. Returns `None` if the step recorded no points.
fn profile_from_wire(milestones: Vec<v1::Milestone>) -> Option<Profile> {
    if milestones.is_empty() {
        return None;
    }
    Some(Profile(milestones.into_iter().map(Into::into).collect()))
}

impl From<&ProfilePoint> for v1::Milestone {
    fn from(milestone: &ProfilePoint) -> Self {
        Self {
            at_ns: duration_to_ns(milestone.elapsed),
            ios: milestone.ios,
            bytes: milestone.bytes,
        }
    }
}

impl From<v1::Milestone> for ProfilePoint {
    fn from(v1::Milestone { at_ns, ios, bytes }: v1::Milestone) -> Self {
        Self { elapsed: Duration::from_nanos(at_ns), ios, bytes }
    }
}

impl From<TransferPeriod> for v1::Stretch {
    fn from(TransferPeriod { length, read_bytes, write_bytes }: TransferPeriod) -> Self {
        Self { length_ns: duration_to_ns(length), read_bytes, write_bytes }
    }
}

impl From<v1::Stretch> for TransferPeriod {
    fn from(v1::Stretch { length_ns, read_bytes, write_bytes }: v1::Stretch) -> Self {
        Self { length: Duration::from_nanos(length_ns), read_bytes, write_bytes }
    }
}

impl From<&RateSearch> for v1::RateSearch {
    fn from(search: &RateSearch) -> Self {
        let mut trials = Vec::new();
        for &RateTrial { iops, latency_ns, met_target } in &search.trials {
            trials.push(v1::RateTrial { iops, latency_ns, met_target });
        }
        Self { iops: search.iops, trials }
    }
}

impl From<v1::RateSearch> for RateSearch {
    fn from(search: v1::RateSearch) -> Self {
        let mut trials = Vec::new();
        for v1::RateTrial { iops, latency_ns, met_target } in search.trials {
            trials.push(RateTrial { iops, latency_ns, met_target });
        }
        Self { iops: search.iops, trials }
    }
}

impl From<Score> for v1::Score {
    fn from(score: Score) -> Self {
        Self { printed: score.printed, unit: score.unit }
    }
}

impl From<v1::Score> for Score {
    fn from(score: v1::Score) -> Self {
        Self { printed: score.printed, unit: score.unit }
    }
}

impl From<&FioJob> for v1::FioJob {
    fn from(job: &FioJob) -> Self {
        let ByDirection { read, write, trim, flush } =
            job.figures.map(|figures| figures.map(Into::into));
        let options = job.options.iter().cloned();
        let mixed = job.mixed.as_ref();
        Self {
            file: job.file.clone(),
            version: job.version.clone(),
            reported_unix_ns: job.reported.map(unix_ns),
            options: options.map(|(name, value)| v1::FioOption { name, value }).collect(),
            read,
            write,
            trim,
            flush,
            mixed: mixed.map(|(_, figures)| (*figures).into()),
            mixed_tally: mixed.and_then(|(latencies, _)| tally_to_wire(&latencies.tally)),
            mixed_latency: mixed.and_then(|(latencies, _)| histogram_to_wire(&latencies.histogram)),
        }
    }
}

impl TryFrom<v1::FioJob> for FioJob {
    type Error = Malformed;

    fn try_from(job: v1::FioJob) -> Result<Self, Malformed> {
        let convert =
            |figures: Option<v1::FioFigures>| figures.map(FioFigures::try_from).transpose();
        let mixed_latencies = Latencies {
            tally: tally_from_wire(&job.mixed_tally),
            histogram: histogram_from_wire(job.mixed_latency)?,
        };
        Ok(Self {
            file: job.file,
            version: job.version,
            reported: job.reported_unix_ns.map(time_from_unix_ns),
            options: job.options.into_iter().map(|option| (option.name, option.value)).collect(),
            figures: ByDirection {
                read: convert(job.read)?,
                write: convert(job.write)?,
                trim: convert(job.trim)?,
                flush: convert(job.flush)?,
            },
            mixed: convert(job.mixed)?.map(|figures| (mixed_latencies, figures)),
        })
    }
}

impl From<FioFigures> for v1::FioFigures {
    fn from(figures: FioFigures) -> Self {
        Self {
            has_count: figures.has_count,
            iops_millionths: figures.iops_millionths,
            bytes_per_s: figures.bytes_per_s,
            mean_and_max_of: figures.mean_and_max_of.map(FioLatency::number),
            percentiles_of: figures.percentiles_of.map(FioLatency::number),
        }
    }
}

impl TryFrom<v1::FioFigures> for FioFigures {
    type Error = Malformed;

    fn try_from(figures: v1::FioFigures) -> Result<Self, Malformed> {
        Ok(Self {
            has_count: figures.has_count,
            iops_millionths: figures.iops_millionths,
            bytes_per_s: figures.bytes_per_s,
            mean_and_max_of: figures.mean_and_max_of.map(FioLatency::from_number).transpose()?,
            percentiles_of: figures.percentiles_of.map(FioLatency::from_number).transpose()?,
        })
    }
}
