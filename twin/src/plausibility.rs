//! Finds measurements that no drive could have given. They usually come from a wrong unit, or from
//! a cache in the host.

use ssdrig_model::units::rough_count;

use crate::dataset::{Figures, Point, State, Traffic};

/// No drive's link carries more than this.
const MAX_MB_PER_S: f64 = 64_000.0;

/// No drive answers in less time than this.
const MIN_LATENCY_US: f64 = 2.0;

/// No working drive takes longer than this for each I/O in flight.
const MAX_SERVICE_US: f64 = 2e6;

/// Two figures that should be equal may differ by this factor. That allows for rounding, and for
/// MiB/s given as MB/s.
const TOLERANCE: f64 = 1.15;

/// A full queue has at least this share of its I/Os in flight, by the drive's own latency. The rest
/// are being handled by the host.
const MIN_QUEUE_FILL: f64 = 0.25;

/// The rate of a heavier load may exceed the most that a lighter one allows by this factor. A host
/// that sleeps between I/Os, or a second sweep of the drive, can account for that much.
const MAX_EXCESS_SPEED_UP: f64 = 2.5;

/// A heavier load counts as slower than a lighter one if its rate is below this share of that
/// one's.
const SLOWDOWN_SHARE: f64 = 0.95;

/// No host slows a drive down to less than this share of its rate.
const COLLAPSE_SHARE: f64 = 0.1;

const MAX_WRITE_AMPLIFICATION: f64 = 200.0;

/// Returns a sentence for each point that cannot be right, which says what to do about it.
pub(crate) fn impossibilities(points: &[Point]) -> Vec<String> {
    let mut sentences = Vec::new();
    for point in points {
        if let Some(reason) = own_impossibility(point).or_else(|| contradiction(point, points)) {
            sentences.push(format!("{}: {reason}.", point.origin));
        }
    }
    sentences
}

fn own_impossibility(point: &Point) -> Option<String> {
    let Figures { mb_per_s, mean_latency_us, write_amplification, .. } = point.measured;
    if let Some(amplification) = write_amplification {
        if !point.traffic.has_writes() {
            return Some("reads have no write amplification. Leave that cell blank".to_owned());
        }
        if !(1.0 / TOLERANCE..=MAX_WRITE_AMPLIFICATION).contains(&amplification) {
            return Some(format!(
                "a write amplification of {amplification} is not possible. Measure it with \
                 incompressible data, as flash bytes divided by host bytes"
            ));
        }
    }

    let iops = point.measured_iops()?;
    let outstanding = point.traffic.outstanding() as f64;
    let implied_mb_per_s = point.measured_mb_per_s()?;
    if implied_mb_per_s > MAX_MB_PER_S || outstanding * 1e6 / iops < MIN_LATENCY_US {
        return Some(format!(
            "no drive does {} IOPS of {}. Check the unit and the queue depth, or measure it again \
             with direct I/O, which keeps the host's cache out of it",
            rough_count(iops),
            point.traffic
        ));
    }
    if 1e6 / iops > MAX_SERVICE_US {
        return Some(format!("{iops:.2} IOPS is too slow for a working drive. Check the unit"));
    }
    if let Some(stated) = mb_per_s
        && !(1.0 / TOLERANCE..=TOLERANCE).contains(&(stated / implied_mb_per_s))
    {
        return Some(format!(
            "its IOPS and its block size make {implied_mb_per_s:.1} MB/s, but it gives {stated} \
             MB/s. Correct one of the three, or measure it again"
        ));
    }
    if let Some(latency_us) = mean_latency_us {
        let in_flight = iops * latency_us / 1e6;
        if !(MIN_QUEUE_FILL..=TOLERANCE).contains(&(in_flight / outstanding)) {
            return Some(format!(
                "its rate and its mean latency mean that {in_flight:.2} I/Os were in flight, but \
                 its queue_depth and workers make {outstanding}. Check those, and that the \
                 latency is in microseconds, or measure it again with a full queue"
            ));
        }
    }
    None
}

/// Returns why `point` cannot be right if another of `points`, with a load no heavier, is.
fn contradiction(point: &Point, points: &[Point]) -> Option<String> {
    let iops = point.measured_iops()?;
    for other in points {
        let is_same_when_fresh = other.state == State::Fresh && other.traffic == point.traffic;
        if point.state == State::Steady
            && is_same_when_fresh
            && other.measured_iops().is_some_and(|fresh| iops > MAX_EXCESS_SPEED_UP * fresh)
        {
            return Some(format!(
                "it is far faster in a steady state than {} is on a fresh drive. Check the two \
                 states, or measure both again",
                other.origin
            ));
        }
    }
    for other in alike(point, points) {
        let load_ratio = point.traffic.outstanding() as f64 / other.traffic.outstanding() as f64;
        let Some(other_iops) = other.measured_iops() else { continue };
        let speed_up = iops / other_iops;
        if load_ratio >= 1.0
            && !(COLLAPSE_SHARE..=load_ratio * MAX_EXCESS_SPEED_UP).contains(&speed_up)
        {
            return Some(format!(
                "it has {speed_up:.2} times the rate of {}, with {load_ratio:.2} times the I/Os in \
                 flight. One drive in one state cannot give both, so measure both again",
                other.origin
            ));
        }
    }
    None
}

/// Whether `point` is slower than a lighter load of its kind. More I/Os in flight do not slow a
/// drive down, so such a point shows its host's limits or a change of state, and cannot be fitted.
pub(crate) fn is_slowed_by_load(point: &Point, points: &[Point]) -> bool {
    let Some(iops) = point.measured_iops() else { return false };
    alike(point, points).any(|other| {
        other.traffic.outstanding() < point.traffic.outstanding()
            && other.traffic.workers <= point.traffic.workers
            && other.measured_iops().is_some_and(|other_iops| iops < SLOWDOWN_SHARE * other_iops)
    })
}

/// Returns the `points` that differ from `point` only in their depth and their workers.
fn alike<'a>(point: &Point, points: &'a [Point]) -> impl Iterator<Item = &'a Point> {
    let without_depth = |traffic: Traffic| Traffic { queue_depth: 1, workers: 1, ..traffic };
    points.iter().filter(move |other| {
        !matches!(point.state, State::AsRun { .. })
            && other.state == point.state
            && other.region == point.region
            && without_depth(other.traffic) == without_depth(point.traffic)
    })
}
