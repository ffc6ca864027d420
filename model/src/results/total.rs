//! Adds up the drives that ran a step *together*, which means that they all started it at the same
//! moment. Such drives form a *group*. If they are on several hosts, each host waits for the others
//! at a *barrier* before each step.

use std::time::Duration;

use super::Row;
use crate::doubt::Doubts;
use crate::drive::Drive;
use crate::event::{RowId, StepStatus};
use crate::histogram::Histogram;
use crate::measurement::{Latencies, Measurement, Tally, TransferPeriod, mb_per_s};
use crate::metric::Direction;
use crate::note::{Note, Validity};
use crate::plan::{StepKind, StepOutline};
use crate::run::Run;

/// Drives that were all working for less than this share of a step did not really run together.
const MIN_OVERLAP: f64 = 0.5;

/// Each host knows only the period in which its own drives were all working. Rates from several
/// hosts are added up only if those periods have at least this share in common.
const MIN_OVERLAP_BETWEEN_HOSTS: f64 = 0.9;

/// The total of the drives that ran one step together. Simulated and real drives are never added
/// up, so a step that has both has two totals.
#[derive(Debug)]
pub struct GroupTotal<'a> {
    pub first_row_id: RowId,
    pub step: &'a StepOutline,
    pub drives: Vec<&'a Drive>,
    /// The indices of the total's rows in [`Results::rows`](super::Results::rows).
    pub row_indices: Vec<usize>,
    /// The worst validity among the total's rows.
    pub validity: Validity,
    pub doubts: Doubts,
    /// Whether the step is in the last round that has run. This is true outside any rounds.
    pub is_latest_round: bool,
    /// The share of the step in which all of the drives were working.
    pub overlap: f64,
    /// The time from the first drive's start of the step to the last drive's start.
    pub skew: Option<Duration>,
    pub read: Option<DirectionTotal>,
    pub write: Option<DirectionTotal>,
    /// The TRIMs of a workload. They have no rate for the time in which all the drives were working,
    /// because an agent counts only reads and writes in that time.
    pub trim: Option<DirectionTotal>,
    /// The latencies of the flushes. A flush transfers no data, so it has no rate.
    pub flush: Latencies,
}

/// The reads, the writes or the TRIMs of all the drives that ran a step together.
#[derive(Debug, Default)]
pub struct DirectionTotal {
    /// The throughput in the time in which all of the drives were working, if there was such a
    /// time.
    pub mb_per_s: Option<f64>,
    /// The sum of each drive's own mean throughput over the whole step.
    pub sum_mb_per_s: f64,
    /// The totals of all the drives' I/Os.
    pub tally: Tally,
    pub histogram: Histogram,
}

impl GroupTotal<'_> {
    pub fn is_simulated(&self) -> bool {
        self.drives.iter().any(|drive| drive.is_simulated())
    }
}

/// What one drive contributes to a total.
struct Contribution<'a> {
    drive: &'a Drive,
    measurement: &'a Measurement,
    /// The period in which all the drives of this drive's host were working.
    overlap: TransferPeriod,
}

impl<'a> Contribution<'a> {
    /// Returns `None` if the row measured no overlap, and so has nothing to add up.
    fn from_row(row: &Row<'a>) -> Option<Self> {
        let measurement = row.measurement?;
        Some(Self { drive: row.drive?, measurement, overlap: measurement.overlap? })
    }
}

/// How far the drives of a step worked at the same time.
struct GroupTiming {
    /// The share of the step in which all of the drives were working.
    overlap: f64,
    /// Whether the drives' periods of overlap are close enough for their rates to be added up.
    can_add_rates: bool,
    skew: Option<Duration>,
}

/// Returns the totals of every step. Where the drives of a step hardly overlapped, or one of them
/// did not finish it, this also adds the note (a warning) `poor-overlap` to the step's rows.
pub(super) fn add_up_steps<'a>(run: &Run, rows: &mut [Row<'a>]) -> Vec<GroupTotal<'a>> {
    let group_key = |row: &Row| (row.id.step, row.id.attempt, row.drive.map(Drive::is_simulated));
    let mut current: Vec<usize> = (0..rows.len()).filter(|index| rows[*index].is_current).collect();
    current.sort_by_key(|index| group_key(&rows[*index]));
    let groups: Vec<_> =
        current.chunk_by(|a, b| group_key(&rows[*a]) == group_key(&rows[*b])).collect();

    let mut totals = Vec::new();
    for row_indices in groups {
        if let Some(total) = add_up_step(run, rows, row_indices) {
            totals.push(total);
        }
    }
    totals
}

/// Adds up the rows of one step. Returns `None` until the step has ended on every drive, or if it
/// measured nothing that can be added up.
fn add_up_step<'a>(
    run: &Run,
    all_rows: &mut [Row<'a>],
    row_indices: &[usize],
) -> Option<GroupTotal<'a>> {
    let rows: Vec<&Row<'a>> = row_indices.iter().map(|index| &all_rows[*index]).collect();
    if rows.iter().any(|row| matches!(row.status, StepStatus::Pending | StepStatus::Running)) {
        return None;
    }
    let contributions: Vec<_> = rows.iter().filter_map(|row| Contribution::from_row(row)).collect();
    let timing = group_timing(run, &rows, &contributions)?;

    if let Some(note) = overlap_note(run, &rows, timing.overlap) {
        for index in row_indices {
            if all_rows[*index].status == StepStatus::Done {
                all_rows[*index].notes.push(note.clone());
            }
        }
    }

    let mut flush = Latencies::default();
    for Contribution { measurement, .. } in &contributions {
        flush.add(&measurement.tallies.flush, &measurement.histograms.flush);
    }

    let first_row = &all_rows[row_indices[0]];
    Some(GroupTotal {
        first_row_id: first_row.id,
        step: first_row.step,
        drives: contributions.iter().map(|contribution| contribution.drive).collect(),
        row_indices: row_indices.to_vec(),
        validity: row_indices.iter().map(|index| all_rows[*index].validity()).max()?,
        // `Results::from_run` fills in the doubts once the rows have inherited their notes.
        doubts: Doubts::default(),
        is_latest_round: first_row.is_latest_round,
        overlap: timing.overlap,
        skew: timing.skew,
        read: add_up_direction(&contributions, Direction::Read, &timing),
        write: add_up_direction(&contributions, Direction::Write, &timing),
        trim: if first_row.step.kind().and_then(StepKind::access).is_some() {
            add_up_direction(&contributions, Direction::Trim, &timing)
        } else {
            None
        },
        flush,
    })
}

/// Works out how far the drives overlapped. Returns `None` if there are no `contributions`.
fn group_timing(run: &Run, rows: &[&Row], contributions: &[Contribution]) -> Option<GroupTiming> {
    let step_length =
        contributions.iter().map(|contribution| contribution.measurement.elapsed).max()?;
    let shortest_overlap =
        contributions.iter().map(|contribution| contribution.overlap.length).min()?;
    let longest_overlap =
        contributions.iter().map(|contribution| contribution.overlap.length).max()?;

    let host_skew = skew_between_hosts(run, rows);
    let mut common_time = shortest_overlap;
    // A simulated drive's clock stands still while the drive waits at a barrier. A host that starts
    // late therefore reduces the overlap only of real drives.
    if let Some(host_skew) = host_skew
        && !contributions[0].drive.is_simulated()
    {
        common_time = common_time.saturating_sub(host_skew);
    }

    let step_s = step_length.max(Duration::from_nanos(1)).as_secs_f64();
    let skew_within_hosts =
        contributions.iter().filter_map(|contribution| contribution.measurement.head_start).max();
    Some(GroupTiming {
        overlap: (common_time.as_secs_f64() / step_s).min(1.0),
        can_add_rates: !run.header.spans_hosts()
            || common_time >= longest_overlap.mul_f64(MIN_OVERLAP_BETWEEN_HOSTS),
        skew: skew_within_hosts.max(host_skew),
    })
}

/// Returns a note if the drives of `rows` did not really run their step together.
fn overlap_note(run: &Run, rows: &[&Row], overlap: f64) -> Option<Note> {
    if rows.iter().any(|row| row.status != StepStatus::Done) || is_a_row_missing(run, rows) {
        Some(Note::bay_missing())
    } else if overlap < MIN_OVERLAP {
        Some(Note::poor_overlap(overlap))
    } else {
        None
    }
}

/// Adds up one direction of the drives' I/O. Returns `None` if there were none.
fn add_up_direction(
    contributions: &[Contribution],
    direction: Direction,
    timing: &GroupTiming,
) -> Option<DirectionTotal> {
    let mut total = DirectionTotal::default();
    let mut rates_in_overlap = Vec::new();
    for Contribution { measurement, overlap, .. } in contributions {
        let Measurement { elapsed, tallies, histograms, .. } = measurement;
        let tally = direction.pick(tallies);
        let histogram = direction.pick(histograms);
        rates_in_overlap.push(match direction {
            Direction::Read => mb_per_s(overlap.read_bytes, overlap.length),
            Direction::Write => mb_per_s(overlap.write_bytes, overlap.length),
            Direction::Trim => None,
        });
        total.sum_mb_per_s += tally.mb_per_s(*elapsed).unwrap_or(0.0);
        total.tally.add(tally);
        total.histogram.merge(histogram);
    }

    if total.tally.timed_ios() == 0 {
        return None;
    }
    if timing.can_add_rates {
        // The sum is `None` if any drive's overlap had no length.
        total.mb_per_s = rates_in_overlap.into_iter().sum();
    }
    Some(total)
}

/// Whether some drive has no row at all for the step. Only an agent from the first release of
/// ssdrig leaves such a gap, because it stops running rounds as soon as its own drives are steady,
/// even if other hosts go on.
fn is_a_row_missing(run: &Run, rows: &[&Row]) -> bool {
    if !run.header.spans_hosts() {
        return false;
    }
    let is_simulated = rows[0].drive.is_some_and(Drive::is_simulated);
    let working = run.drives().take(run.header.working_bays(rows[0].id.step));
    rows.len() < working.filter(|drive| drive.is_simulated() == is_simulated).count()
}

/// The time from when the first host passed the barrier before the step until the last host did, by
/// the hosts' own clocks. Returns `None` unless the group spans hosts.
fn skew_between_hosts(run: &Run, rows: &[&Row]) -> Option<Duration> {
    if !run.header.spans_hosts() {
        return None;
    }

    // The streams of a step share one barrier, which is recorded under the first of them.
    let step = rows[0].id.step;
    let barrier_step =
        run.header.outline.stream_groups().find(|streams| streams.contains(&step))?.start;
    let barrier_times: Vec<_> = rows
        .iter()
        .filter_map(|row| {
            run.part_of(row.id.bay).barrier_times.get(&(row.id.attempt, barrier_step))
        })
        .copied()
        .collect();

    let first = barrier_times.iter().min()?;
    let last = barrier_times.iter().max()?;
    last.duration_since(*first).ok()
}
