//! Adding up the drives that ran together.

use std::time::Duration;

use super::{Doubts, Row};
use crate::drive::Drive;
use crate::event::{Cell, Status};
use crate::histogram::Histogram;
use crate::measurement::{Latencies, Measurement, Stretch, Tally, mb_per_s};
use crate::note::{Note, Validity};
use crate::plan::StepOutline;
use crate::run::Run;

/// Below this share of a step, bays did not really run at the same time.
const POOR_OVERLAP: f64 = 0.5;

/// Each host knows only when its own bays were all working. Their rates are added up if those times
/// have this share in common.
const ALIKE_WINDOWS: f64 = 0.9;

/// One step of the drives that did it together. Simulated and real drives are never added up.
#[derive(Debug)]
pub struct Total<'a> {
    /// That of its first row.
    pub cell: Cell,
    pub step: &'a StepOutline,
    pub drives: Vec<&'a Drive>,
    /// The indices of its rows among those of the run.
    pub rows: Vec<usize>,
    pub validity: Validity,
    pub doubts: Doubts,
    /// As its rows are.
    pub is_latest: bool,
    /// The share of the step in which all of the drives were working.
    pub overlap: f64,
    /// From the first drive's start to the last one's.
    pub skew: Option<Duration>,
    pub read: Option<Rates>,
    pub write: Option<Rates>,
    /// The flushes among the writes move no data, and so have only latencies.
    pub flush: Latencies,
}

#[derive(Debug, Default)]
pub struct Rates {
    /// Over the time in which all of the drives were working, if there was any.
    pub mb_per_s: Option<f64>,
    /// The sum of each drive's own average.
    pub sum_mb_per_s: f64,
    /// Of all their I/Os.
    pub tally: Tally,
    pub histogram: Histogram,
}

impl Total<'_> {
    pub fn is_simulated(&self) -> bool {
        self.drives.iter().any(|drive| drive.is_simulated())
    }
}

/// Totals each step, and notes on its rows where the bays hardly overlapped.
pub(super) fn add_up<'a>(run: &Run, rows: &mut [Row<'a>]) -> Vec<Total<'a>> {
    let group_of =
        |row: &Row| (row.cell.step, row.cell.attempt, row.drive.map(Drive::is_simulated));
    let mut standing = Vec::from_iter(rows.iter_mut().enumerate().filter(|(_, row)| row.stands));
    standing.sort_by_key(|(_, row)| group_of(row));
    let mut totals = Vec::new();
    for group in standing.chunk_by_mut(|(_, a), (_, b)| group_of(a) == group_of(b)) {
        let (indices, mut rows): (Vec<_>, Vec<_>) =
            group.iter_mut().map(|(index, row)| (*index, &mut **row)).unzip();
        totals.extend(total(run, &mut rows, indices));
    }
    totals
}

fn total<'a>(run: &Run, rows: &mut [&mut Row<'a>], indices: Vec<usize>) -> Option<Total<'a>> {
    if rows.iter().any(|row| matches!(row.status, Status::Pending | Status::Running)) {
        return None;
    }
    let worked = |row: &Row<'a>| Some((row.drive?, row.measurement?, row.measurement?.overlap?));
    let bays: Vec<(&Drive, &Measurement, Stretch)> =
        rows.iter().filter_map(|row| worked(row)).collect();
    let longest = bays.iter().map(|(_, measurement, _)| measurement.elapsed).max()?;
    let windows = || bays.iter().map(|(_, _, overlap)| overlap.length);
    let between_hosts = run.header.spans_hosts().then(|| skew_between_hosts(run, rows)).flatten();
    // A simulated drive's clock stands still at a barrier.
    let shared = windows()
        .min()?
        .saturating_sub(between_hosts.filter(|_| !bays[0].0.is_simulated()).unwrap_or_default());
    let windows_agree =
        !run.header.spans_hosts() || shared >= windows().max()?.mul_f64(ALIKE_WINDOWS);
    let overlap =
        (shared.as_secs_f64() / longest.max(Duration::from_nanos(1)).as_secs_f64()).min(1.0);
    let doubt = if rows.iter().any(|row| row.status != Status::Done) || is_short_of_bays(run, rows)
    {
        Some(Note::bay_missing())
    } else if overlap < POOR_OVERLAP {
        Some(Note::poor_overlap(overlap))
    } else {
        None
    };
    let ran = rows.iter_mut().filter(|row| row.status == Status::Done);
    ran.for_each(|row| row.notes.extend(doubt.clone()));
    let rates = |direction: fn(&Measurement) -> (Tally, &Histogram),
                 shared_bytes: fn(&Stretch) -> u64| {
        let mb_per_s = bays
            .iter()
            .map(|(_, _, it)| mb_per_s(shared_bytes(it), it.length).filter(|_| windows_agree))
            .sum();
        let mut rates = Rates { mb_per_s, ..Rates::default() };
        for (_, measurement, _) in &bays {
            let (tally, histogram) = direction(measurement);
            rates.sum_mb_per_s += tally.mb_per_s(measurement.elapsed).unwrap_or(0.0);
            rates.tally.add(&tally);
            rates.histogram.merge(histogram);
        }
        (rates.tally.timed_ios() > 0).then_some(rates)
    };
    let mut flush = Latencies::default();
    for (_, measurement, _) in &bays {
        flush.add(&measurement.tallies.flush, &measurement.histograms.flush);
    }
    Some(Total {
        flush,
        rows: indices,
        doubts: Doubts::default(),
        cell: rows[0].cell,
        is_latest: rows[0].is_latest,
        step: rows[0].step,
        drives: bays.iter().map(|(drive, ..)| *drive).collect(),
        validity: rows.iter().map(|row| row.validity()).max()?,
        overlap,
        skew: bays.iter().filter_map(|(_, it, _)| it.lead).chain(between_hosts).max(),
        read: rates(|it| (it.tallies.read, &it.histograms.read), |overlap| overlap.read_bytes),
        write: rates(|it| (it.tallies.write, &it.histograms.write), |overlap| overlap.write_bytes),
    })
}

/// Whether some bay has no row at all for the step. An agent of the first release leaves a group's
/// rounds as soon as its own drives are steady.
fn is_short_of_bays(run: &Run, rows: &[&mut Row]) -> bool {
    if !run.header.spans_hosts() {
        return false;
    }
    let is_simulated = rows[0].drive.is_some_and(Drive::is_simulated);
    let working = run.drives().take(run.header.working_bays(rows[0].cell.step));
    rows.len() < working.filter(|drive| drive.is_simulated() == is_simulated).count()
}

/// By the hosts' own clocks.
fn skew_between_hosts(run: &Run, rows: &[&mut Row]) -> Option<Duration> {
    let first_stream =
        run.header.outline.turns().find(|turn| turn.contains(&rows[0].cell.step))?.start;
    let releases = rows.iter().filter_map(|row| {
        run.part_of(row.cell.bay).releases.get(&(row.cell.attempt, first_stream))
    });
    releases.clone().max()?.duration_since(*releases.min()?).ok()
}
