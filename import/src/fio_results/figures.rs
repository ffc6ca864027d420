//! Takes the figures of one direction of a job from fio's statistics.

use ssdrig_model::histogram::{Histogram, StatedPercentile};
use ssdrig_model::measurement::{FioFigures, FioLatency, Latencies, Tally};
use ssdrig_model::text::{Complaint, printable};

use super::options::{JobOptions, cut};
use super::schema::{DirectionStats, LatencyStats};

/// No real count or latency is larger. The limit keeps a sum over a thousand jobs within 64 bits.
const MAX_NUMBER: f64 = (1u64 << 53) as f64;

/// fio has under 2,000 bins, and states at most 20 percentiles.
const MAX_BINS: usize = 10_000;
const MAX_PERCENTILES: usize = 100;

/// One kind of latency that fio measured.
#[derive(Clone, Copy)]
struct Measured<'a> {
    kind: FioLatency,
    stats: &'a LatencyStats,
    /// The nanoseconds in the unit of `stats`.
    unit_ns: u64,
}

/// Returns the I/Os of one direction, or `None` if none of them completed.
pub(super) fn from_stats(
    stats: Option<&DirectionStats>,
    options: &JobOptions,
) -> Result<Option<(Latencies, FioFigures)>, Complaint> {
    let Some(stats) = stats else { return Ok(None) };
    // The whole latency comes first, because that is what ssdrig measures.
    let measured: Vec<Measured> = [
        Measured::new(FioLatency::Lat, stats.lat_ns.as_ref(), 1),
        Measured::new(FioLatency::Lat, stats.lat.as_ref(), 1000),
        Measured::new(FioLatency::Clat, stats.clat_ns.as_ref(), 1),
        Measured::new(FioLatency::Clat, stats.clat.as_ref(), 1000),
    ]
    .into_iter()
    .flatten()
    .collect();

    let is_in_bytes = stats.io_kbytes.is_some() || stats.clat_ns.is_some();
    let bytes = whole("io_bytes", stats.io_bytes, if is_in_bytes { 1 } else { 1024 })?;
    let iops = stats.iops.filter(|iops| *iops > 0.0);
    // `total_ios` counts the I/Os that were sent, so it may be 1 in a job that could not start.
    let has_ios = match bytes {
        Some(bytes) => bytes > 0 || iops.is_some(),
        None => !measured.is_empty() || stats.total_ios > Some(0.0),
    };
    if !has_ios {
        return Ok(None);
    }

    // `fdatasync` leaves `total_ios` at 0, but its latencies are counted.
    let timed_count = measured.first().and_then(|latency| latency.stats.count);
    let count = stats.total_ios.filter(|count| *count > 0.0).or(timed_count);
    let estimated_count = iops.unwrap_or(0.0) * stats.runtime.unwrap_or(0.0) / 1000.0;
    let ios = whole("total_ios", count.or(Some(estimated_count)), 1)?.unwrap_or(0).max(1);

    let mut tally = Tally::without_latencies(ios, bytes.unwrap_or(0));
    if let Some(Measured { stats, unit_ns, .. }) = measured.first() {
        tally.latency_max_ns = whole("max", stats.max, *unit_ns)?.unwrap_or(0);
        if let Some(mean) = stats.mean.filter(|mean| *mean > 0.0) {
            tally.latency_sum_ns = (mean * *unit_ns as f64 * ios as f64).round() as u64;
        }
    }

    let (histogram, percentiles_of) = distribution(&measured, options)?;
    let mut figures = FioFigures {
        has_count: count.is_some(),
        mean_and_max_of: measured.first().map(|latency| latency.kind),
        percentiles_of,
        ..FioFigures::default()
    };
    // fio prints rates of 0 for a job that took less than a millisecond.
    if stats.runtime != Some(0.0) {
        figures.iops_millionths = whole("iops", iops, 1_000_000)?;
        let from_kib = whole("bw", stats.bw, 1024)?;
        figures.bytes_per_s = whole("bw_bytes", stats.bw_bytes, 1)?.or(from_kib);
    }
    Ok(Some((Latencies { tally, histogram }, figures)))
}

/// Returns the percentiles and the bins of the first latency that has any, and says which latency
/// that is.
fn distribution(
    measured: &[Measured],
    options: &JobOptions,
) -> Result<(Histogram, Option<FioLatency>), Complaint> {
    let mut percentiles = Vec::new();
    let mut bins = Histogram::default();
    let mut kind = None;
    // Early in version 3, `lat_percentiles` made fio collect `lat` in place of `clat`, but it went
    // on printing the percentiles under `clat`. Only the bins moved.
    let is_all_lat = options.is_on("lat_percentiles");
    for latency in measured {
        if percentiles.is_empty() && (kind.is_none() || is_all_lat) {
            percentiles = latency.percentiles()?;
        }
        if kind.is_none() {
            bins = latency.bins()?;
            if !percentiles.is_empty() || bins.has_buckets() {
                kind = Some(if is_all_lat { FioLatency::Lat } else { latency.kind });
            }
        }
    }
    Ok((Histogram::stated(percentiles, bins), kind))
}

impl<'a> Measured<'a> {
    fn new(kind: FioLatency, stats: Option<&'a LatencyStats>, unit_ns: u64) -> Option<Self> {
        let stats = stats.filter(|stats| stats.max > Some(0.0))?;
        Some(Self { kind, stats, unit_ns })
    }

    /// Returns the stated percentiles in rising order, without the zeros that fio pads them with.
    fn percentiles(self) -> Result<Vec<StatedPercentile>, Complaint> {
        let mut percentiles = Vec::new();
        for (key, latency) in &self.stats.percentile {
            let percent = match key.parse::<f64>() {
                Ok(percent) if (0.0..=100.0).contains(&percent) => percent,
                _ => return Err(bad_key(key, "percentile")),
            };
            let latency_ns = whole("percentile", *latency, self.unit_ns)?.unwrap_or(0);
            if percent > 0.0 && latency_ns > 0 {
                percentiles.push(StatedPercentile::new(percent, latency_ns));
            }
        }
        if percentiles.len() > MAX_PERCENTILES {
            return Err(Complaint::new("it has more percentiles than fio can give"));
        }
        percentiles.sort_by_key(|percentile| percentile.percent_millionths);
        Ok(percentiles)
    }

    /// Returns JSON+'s bins as they are, without moving them to ssdrig's own buckets.
    fn bins(self) -> Result<Histogram, Complaint> {
        let bins = &self.stats.bins;
        let total_ios: f64 = bins.values().map(|count| *count as f64).sum();
        if bins.len() > MAX_BINS || total_ios > MAX_NUMBER {
            return Err(Complaint::new("its `bins` hold more than fio can count"));
        }

        // Until 2.19, a key is the index of a bin, and the bins' layout is among the keys.
        let index_bits = bins.get("FIO_IO_U_PLAT_BITS");
        let mut buckets = Vec::new();
        for (key, &count) in bins {
            if count == 0 || key.starts_with("FIO_IO_U_PLAT_") {
                continue;
            }
            let number = key.parse::<u64>().map_err(|_| bad_key(key, "bin"))? as f64;
            let latency = match index_bits {
                Some(bits) => middle_of_bin(number, *bits),
                None => number,
            };
            buckets.push((whole("bins", Some(latency), self.unit_ns)?.unwrap_or(0), count));
        }

        let mut histogram = Histogram::default();
        histogram.extend(buckets);
        Ok(histogram)
    }
}

/// Returns the latency in the middle of the bin at `index`. The bins come in groups of 2^`bits`.
/// Those of the first two groups are 1 wide, and each later group's are twice as wide as the last.
fn middle_of_bin(index: f64, bits: u64) -> f64 {
    let bins_per_group = (bits as f64).exp2();
    let group = (index / bins_per_group).floor();
    if group < 2.0 {
        return index;
    }
    let width = (group - 1.0).exp2();
    (bins_per_group + index % bins_per_group + 0.5) * width
}

/// Returns `number` times `unit` as a whole number. `key` names it if it is out of range.
pub(super) fn whole(key: &str, number: Option<f64>, unit: u64) -> Result<Option<u64>, Complaint> {
    let Some(number) = number else { return Ok(None) };
    let product = (number * unit as f64).round();
    if !(0.0..=MAX_NUMBER).contains(&product) {
        return Err(Complaint::new(format!("its `{key}` is {number:e}, which is out of range")));
    }
    Ok(Some(product as u64))
}

fn bad_key(key: &str, noun: &str) -> Complaint {
    Complaint::new(format!("`{}` is not a {noun}", printable(&cut(key, 40))))
}
