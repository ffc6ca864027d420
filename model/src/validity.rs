//! Finds the notes (warnings on a row of results) that only a step's measurement can show, such as
//! a queue that was not kept full or reads of addresses that hold no data.

use std::collections::HashMap;
use std::ops::Range;
use std::time::Duration;

use crate::drive::Drive;
use crate::measurement::{Measurement, StepLimit};
use crate::note::Note;
use crate::plan::{Access, RandomDistribution};
use crate::task::{Load, Task, TaskAction};
use crate::units::{Rate, Share};

/// A wait this long counts as a stall within a step, or as an idle gap before one.
const LONG_WAIT: Duration = Duration::from_secs(1);

/// A replay whose requests are this late on average has not kept to its trace's times.
const LONG_LAG: Duration = Duration::from_millis(10);

/// A queue counts as full if its mean depth is at least this share of what the step asked for.
const MIN_DEPTH_SHARE: f64 = 0.8;

/// A step counts as keeping up with its rate limit if it reaches this share of it.
const MIN_RATE_SHARE: f64 = 0.98;

/// With Poisson arrivals, a step may fall short of its rate by this many standard deviations more.
const POISSON_DEVIATIONS: f64 = 4.0;

/// A step that sends I/O as fast as it can should leave its drive idle for less than this share of
/// its time.
const MAX_IDLE_SHARE: f64 = 0.05;

/// Unsent I/Os get a note once they are this share of all I/Os, because that many are enough to
/// decide the 99.9th percentile.
const MAX_UNSENT_SHARE: f64 = 0.001;

/// Uniform random writes of five times a span's size leave under 1% of it unwritten (e^−5).
const SPANS_TO_COVER_AT_RANDOM: u64 = 5;

/// Follows one drive through its steps, and finds the notes that each measurement deserves. To do
/// so, the checker keeps track of which addresses hold no data.
///
/// The code that runs the plan calls `begin_step` once before each step. It then calls `check` for
/// each of the step's streams (concurrent workloads) that was completed. It calls `reset` whenever
/// it learns by other means which addresses are empty.
#[derive(Debug, Default)]
pub struct ValidityChecker {
    capacity_bytes: u64,
    /// The addresses that are known to hold no data. On a real drive, no address is known to be
    /// empty until a purge (a step that erases the drive) or a TRIM.
    empty_ranges: Vec<Range<u64>>,
    /// What the streams of the current step have written. These ranges count as empty until the
    /// next step, because another stream may have read them before they were written.
    written_in_this_step: Vec<Range<u64>>,
    /// The bytes that were written at random to each span since the last purge or TRIM.
    random_bytes_by_span: HashMap<Range<u64>, u64>,
}

impl ValidityChecker {
    pub fn new(drive: &Drive) -> Self {
        let mut checker = Self { capacity_bytes: drive.capacity_bytes, ..Self::default() };
        if drive.starts_empty() {
            checker.reset_to_all_empty();
        }
        checker
    }

    /// Forgets all earlier steps, and records that exactly these addresses are known to be empty.
    pub fn reset(&mut self, empty_ranges: Vec<Range<u64>>) {
        *self = Self { capacity_bytes: self.capacity_bytes, empty_ranges, ..Self::default() };
    }

    fn reset_to_all_empty(&mut self) {
        let whole_drive = 0..self.capacity_bytes;
        self.reset(vec![whole_drive]);
    }

    /// Records that a new step begins, with all of its streams.
    pub fn begin_step(&mut self) {
        for range in std::mem::take(&mut self.written_in_this_step) {
            self.remove_from_empty(&range);
        }
    }

    /// How much has been written at random since the last purge or TRIM, in multiples of the
    /// drive's capacity.
    pub fn random_drive_writes(&self) -> f64 {
        self.random_bytes_by_span.values().sum::<u64>() as f64 / self.capacity_bytes as f64
    }

    /// Records what `task` did to the drive, and returns the notes that its `measurement` deserves.
    /// These are in addition to the notes that the task had before it ran.
    pub fn check(&mut self, task: &Task, measurement: &Measurement) -> Vec<Note> {
        // The capacity changes when a striped volume gets another number of members. The volume
        // then maps every address differently, so what is known about its addresses is forgotten.
        if task.capacity_bytes != self.capacity_bytes {
            *self = Self { capacity_bytes: task.capacity_bytes, ..Self::default() };
        }
        if task.is_purge {
            self.reset_to_all_empty();
            return Vec::new();
        }

        match &task.action {
            TaskAction::Transfer(load) => {
                self.record_writes(load, measurement);
                // Which blocks a workload trimmed is not known, so any that it touched may be
                // empty. That goes for the workload's own reads too.
                let has_trimmed_much = measurement.tallies.trim.bytes > load.span_bytes() / 100;
                if load.options.trims != Share::NONE && has_trimmed_much {
                    self.record_trim(&touched_range(load, measurement));
                }
                return self.notes_on_load(task, load, measurement);
            }
            TaskAction::Trim(range) => self.record_trim(range),
            TaskAction::Erase { .. }
            | TaskAction::Flush
            | TaskAction::SelfTest(_)
            | TaskAction::Hook(_)
            | TaskAction::Idle(_) => {}
            TaskAction::Rounds | TaskAction::Skip | TaskAction::NotForThisBay => {}
        }
        Vec::new()
    }

    fn record_trim(&mut self, range: &Range<u64>) {
        // The empty ranges must not overlap, because their lengths are added up.
        self.remove_from_empty(range);
        self.empty_ranges.push(range.clone());
        self.random_bytes_by_span.clear();
    }

    fn record_writes(&mut self, load: &Load, measurement: &Measurement) {
        let step_bytes = measurement.tallies.write.bytes;
        let mut cumulative_bytes = step_bytes;
        if load.access == Access::Random {
            let random_bytes = self.random_bytes_by_span.entry(load.range.clone()).or_default();
            *random_bytes += step_bytes;
            cumulative_bytes = *random_bytes;
        }

        if has_written_all_it_touched(load, step_bytes, cumulative_bytes) {
            self.written_in_this_step.push(touched_range(load, measurement));
        }
    }

    fn notes_on_load(&self, task: &Task, load: &Load, measurement: &Measurement) -> Vec<Note> {
        let mut notes = Vec::new();

        let drive_writes = measurement.tallies.write.bytes as f64 / self.capacity_bytes as f64;
        if let Some(wanted) = load.min_drive_writes
            && drive_writes < wanted
        {
            notes.push(Note::too_few_writes(drive_writes, wanted));
        }
        let warmup = measurement.warmup.unwrap_or_default();
        let written_bytes = measurement.tallies.write.bytes + warmup.write_bytes;
        if load.writes_in_order()
            && load.bytes >= Some(load.span_bytes())
            && written_bytes < load.span_bytes()
            && measurement.ended_by == Some(StepLimit::Duration)
        {
            notes.push(Note::fill_cut_short(written_bytes, load.span_bytes()));
        }
        if self.has_read_empty_addresses(load, measurement) {
            notes.push(Note::read_unwritten());
        }

        if load.options.rate.is_some() || load.options.replay.is_some() {
            notes.extend(notes_on_schedule(load, measurement));
        } else if !load.options.order.lets_queue_drain() {
            notes.extend(notes_on_queue(task, load, measurement));
        }

        if let Some(verification) = &measurement.verification {
            if verification.unflushed_bytes > 0 {
                notes.push(Note::unflushed_lost(verification.unflushed_bytes));
            }
            if verification.unordered_bytes > 0 {
                notes.push(Note::order_unknown(verification.unordered_bytes));
            }
            if verification.checked_bytes() == 0 {
                notes.push(Note::nothing_verified());
            }
        }

        if let Some(gap) = measurement.gap
            && gap >= LONG_WAIT
        {
            notes.push(Note::idle_gap(gap));
        }
        if let Some(wait) = measurement.longest_completion_wait
            && wait >= LONG_WAIT
        {
            notes.push(Note::stall(wait));
        }
        notes
    }

    /// Whether more than 1% of the addresses that `load` read are known to hold no data. The 1%
    /// allows for steps with different block sizes, which round the same span differently and so
    /// can leave a little of it unwritten.
    fn has_read_empty_addresses(&self, load: &Load, measurement: &Measurement) -> bool {
        let only_reads_back = load.reads == Share::NONE && load.options.replay.is_none();
        if measurement.tallies.read.ios == 0 || load.is_verify_pass() || only_reads_back {
            return false;
        }

        let touched = touched_range(load, measurement);
        let mut empty_bytes = 0;
        for empty in &self.empty_ranges {
            let overlap_start = empty.start.max(touched.start);
            let overlap_end = empty.end.min(touched.end);
            empty_bytes += overlap_end.saturating_sub(overlap_start);
        }
        empty_bytes > (touched.end - touched.start) / 100
    }

    fn remove_from_empty(&mut self, range: &Range<u64>) {
        if range.is_empty() {
            return;
        }
        let mut remaining = Vec::new();
        for empty in &self.empty_ranges {
            let below = empty.start..empty.end.min(range.start);
            let above = empty.start.max(range.end)..empty.end;
            remaining.push(below);
            remaining.push(above);
        }
        remaining.retain(|piece| !piece.is_empty());
        self.empty_ranges = remaining;
    }
}

/// The notes on a step that sends I/O as fast as it can, and so should keep its queue full.
fn notes_on_queue(task: &Task, load: &Load, measurement: &Measurement) -> Vec<Note> {
    let mut notes = Vec::new();

    let wanted_depth = load.queue_depth * load.options.workers;
    if let Some(mean_depth) = measurement.mean_queue_depth()
        && mean_depth < f64::from(wanted_depth) * MIN_DEPTH_SHARE
        && !load.is_verify_pass()
        && !load.options.order.serializes_overlaps
    {
        // In a step whose writes will be verified, an I/O waits for any other that it overlaps.
        if task.is_verified() && load.writes() {
            notes.push(Note::verified_depth_not_reached(mean_depth, wanted_depth));
        } else {
            notes.push(Note::depth_not_reached(mean_depth, wanted_depth));
        }
    }

    if let Some(idle_share) = measurement.idle_share()
        && idle_share >= MAX_IDLE_SHARE
    {
        notes.push(Note::drive_idle(idle_share));
    }
    notes
}

/// The notes on a step whose I/Os were due at set times, because of a rate or a trace.
fn notes_on_schedule(load: &Load, measurement: &Measurement) -> Vec<Note> {
    let transfers = measurement.transfers_and_trims();
    let mut notes = Vec::new();

    let order = &load.options.order;
    if order.read_back.is_some() || order.refill_at.is_some() || order.trims_first {
        notes.push(Note::held_back());
    }

    if let Some(rate) = load.options.rate {
        // A step cannot send a fraction of an I/O, so it may fall up to one I/O short of its rate
        // through no fault of the drive. It is therefore credited with one more than it sent.
        let seconds = measurement.elapsed.as_secs_f64();
        let sent = load.own_ios(measurement);
        let share_of_rate = match rate {
            Rate::Ios(iops) => (sent.ios + 1) as f64 / seconds / iops as f64,
            Rate::Bytes(bytes_per_s) => {
                let bytes = sent.bytes + u64::from(load.block_bytes);
                bytes as f64 / seconds / bytes_per_s as f64
            }
        };
        // The number of random arrivals in a given time varies by about its square root.
        let mut min_share = MIN_RATE_SHARE;
        if load.options.has_poisson_arrivals {
            let due_ios = rate.iops(load.mean_block_bytes()) * seconds;
            min_share -= POISSON_DEVIATIONS / due_ios.sqrt();
        }
        if share_of_rate < min_share {
            notes.push(Note::rate_not_reached(share_of_rate));
        }
    }

    if let Some(lag) = measurement.mean_lag()
        && load.options.replay.is_some()
        && lag >= LONG_LAG
    {
        notes.push(Note::replay_lagged(lag));
    }

    // Each worker may miss the one I/O that fell due just as the step ended.
    if transfers.unsent > load.options.workers.into()
        && transfers.unsent as f64 >= transfers.timed_ios() as f64 * MAX_UNSENT_SHARE
    {
        notes.push(Note::never_sent(transfers.unsent));
    }
    notes
}

/// The addresses that `load` may have read or written.
fn touched_range(load: &Load, measurement: &Measurement) -> Range<u64> {
    let reach_bytes = if let Some(replay) = &load.options.replay {
        replay.facts.end_bytes
    } else if load.access == Access::Random || !is_one_plain_sequence(load) {
        load.span_bytes()
    } else {
        // One sequential worker starts at the beginning of the span, and gets only this far.
        measurement.bytes_with_warmup() + measurement.tallies.trim.bytes
    };
    load.range.start..load.range.start + reach_bytes.min(load.span_bytes())
}

/// Whether a sequential `load` covers its span from the start, and leaves no gaps. Several workers
/// each start in their own slice, and leave gaps until all have finished.
fn is_one_plain_sequence(load: &Load) -> bool {
    let order = &load.options.order;
    load.options.workers <= 1 && !order.is_irregular_sequence() && order.read_back.is_none()
}

/// Whether `load` has certainly, or almost certainly, written all of its [`touched_range`].
///
/// `step_bytes` is what this step wrote. For random writes, `cumulative_bytes` adds what earlier
/// steps wrote at random to the same span.
fn has_written_all_it_touched(load: &Load, step_bytes: u64, cumulative_bytes: u64) -> bool {
    let span_bytes = load.span_bytes();
    let block_bytes = u64::from(load.block_bytes);

    let skips_addresses = load.stride_bytes() > block_bytes;
    if load.access == Access::Trace || load.trims() || skips_addresses {
        return false;
    }
    if load.writes_in_order() {
        return is_one_plain_sequence(load) || step_bytes >= span_bytes;
    }

    let writes_each_block_once = load.reads == Share::NONE && load.stride_bytes() == block_bytes;
    match load.options.distribution {
        RandomDistribution::Zones(_) | RandomDistribution::Skewed(_) => false,
        RandomDistribution::Precondition { .. } => true,
        RandomDistribution::Permutation if writes_each_block_once => step_bytes >= span_bytes,
        RandomDistribution::Uniform | RandomDistribution::Permutation => {
            cumulative_bytes / span_bytes >= SPANS_TO_COVER_AT_RANDOM
        }
    }
}
