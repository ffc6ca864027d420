//! Finding the doubts that only a measurement can show.

use std::collections::HashMap;
use std::ops::Range;
use std::time::Duration;

use crate::drive::Drive;
use crate::measurement::Measurement;
use crate::note::Note;
use crate::plan::{Access, Spread};
use crate::task::{Load, Task, Work};
use crate::units::{Rate, Share};

/// A pause this long is a stall within a step, or an idle gap before one.
const LONG_PAUSE: Duration = Duration::from_secs(1);

/// A replay whose requests are this late on average has not kept to its trace.
const LONG_LAG: Duration = Duration::from_millis(10);

/// The share of the queue depth that counts as keeping the queue full.
const FULL_QUEUE: f64 = 0.8;

/// The share of a rate limit that counts as keeping up with it.
const FULL_RATE: f64 = 0.98;

/// A step that sends I/O as fast as it can should leave its drive idle for less than this share of it.
const MOST_IDLE: f64 = 0.05;

/// Unsent I/Os are worth a note once there are enough to decide this share of the tail, the 99.9th percentile.
const MOST_UNSENT: f64 = 0.001;

/// Uniform random writes of five spans leave under 1% of the span unwritten (e^−5).
const SPANS_TO_COVER_AT_RANDOM: u64 = 5;

/// Follows one drive through its steps, and judges each measurement.
#[derive(Debug, Default)]
pub struct Judge {
    capacity_bytes: u64,
    /// The addresses known to hold no data. Nothing is known of a real drive until it is purged.
    empty: Vec<Range<u64>>,
    /// What the streams of the current step have written. Their reads may have come first.
    filling: Vec<Range<u64>>,
    /// The bytes that were written at random to each span, since any of the drive was last emptied.
    scattered: HashMap<Range<u64>, u64>,
}

impl Judge {
    pub fn new(drive: &Drive) -> Self {
        let empty = drive.is_simulated().then_some(0..drive.capacity_bytes);
        Self {
            capacity_bytes: drive.capacity_bytes,
            empty: empty.into_iter().collect(),
            ..Self::default()
        }
    }

    /// Forgets all but that these addresses hold no data.
    pub fn know_empty(&mut self, empty: Vec<Range<u64>>) {
        *self = Self { capacity_bytes: self.capacity_bytes, empty, ..Self::default() };
    }

    /// Hears that a step begins, with all of its streams.
    pub fn begin(&mut self) {
        std::mem::take(&mut self.filling).iter().for_each(|range| self.fill(range));
    }

    pub fn drive_writes_at_random(&self) -> f64 {
        self.scattered.values().sum::<u64>() as f64 / self.capacity_bytes as f64
    }

    /// The notes that `measurement` earns, beyond those that the task had from the start.
    pub fn judge(&mut self, task: &Task, measurement: &Measurement) -> Vec<Note> {
        if task.capacity_bytes != self.capacity_bytes {
            *self = Self { capacity_bytes: task.capacity_bytes, ..Self::default() };
        }
        match &task.work {
            _ if task.purges => self.know_empty(std::iter::once(0..self.capacity_bytes).collect()),
            Work::Transfer(load) => {
                let mut bytes = measurement.tallies.write.bytes;
                if load.access == Access::Random {
                    bytes = *self
                        .scattered
                        .entry(load.range.clone())
                        .and_modify(|sum| *sum += bytes)
                        .or_insert(bytes);
                }
                self.filling.push(written(load, measurement, bytes));
                return self.doubts(load, task.remembered && load.writes(), measurement);
            }
            Work::Trim(range) => {
                self.fill(range);
                self.empty.push(range.clone());
                self.scattered.clear();
            }
            Work::Erase { .. } | Work::Flush | Work::Hook(_) | Work::Idle(_) => {}
            Work::Rounds | Work::Skip | Work::SitOut => {}
        }
        Vec::new()
    }

    /// The I/Os of a load that `is_ordered` wait for any that they overlap.
    fn doubts(&self, load: &Load, is_ordered: bool, measurement: &Measurement) -> Vec<Note> {
        let tallies = &measurement.tallies;
        let drive_writes = tallies.write.bytes as f64 / self.capacity_bytes as f64;
        let touched = touched(load, measurement);
        let empty_bytes: u64 = (self.empty.iter())
            .map(|empty| empty.end.min(touched.end).saturating_sub(empty.start.max(touched.start)))
            .sum();
        let is_verify_step = load.access == Access::Sweep && !load.writes();
        // A sliver may remain where steps with different block sizes round one span differently.
        let read_unwritten = tallies.read.ios > 0
            && !is_verify_step
            && empty_bytes > (touched.end - touched.start) / 100;
        let mut notes = Vec::new();
        if let Some(wanted) = load.min_drive_writes
            && drive_writes < wanted
        {
            notes.push(Note::too_few_writes(drive_writes, wanted));
        }
        if read_unwritten {
            notes.push(Note::read_unwritten());
        }
        if load.options.rate.is_some() || load.options.replay.is_some() {
            notes.extend(doubts_about_schedule(load, measurement));
        } else {
            let depth = load.queue_depth * load.options.workers;
            if let Some(mean) = measurement.mean_queue_depth()
                && mean < f64::from(depth) * FULL_QUEUE
                && !is_verify_step
            {
                notes.push(Note::depth_not_reached(mean, depth, is_ordered));
            }
            if let Some(idle) = measurement.idle_share()
                && idle >= MOST_IDLE
            {
                notes.push(Note::drive_idle(idle));
            }
        }
        if let Some(verification) = &measurement.verification {
            if verification.unflushed_bytes > 0 {
                notes.push(Note::unflushed_lost(verification.unflushed_bytes));
            }
            if verification.checked_bytes() == 0 {
                notes.push(Note::nothing_verified());
            }
        }
        notes.extend(measurement.gap.filter(|gap| *gap >= LONG_PAUSE).map(Note::idle_gap));
        notes.extend(measurement.longest_silence.filter(|it| *it >= LONG_PAUSE).map(Note::stall));
        notes
    }

    fn fill(&mut self, range: &Range<u64>) {
        if range.is_empty() {
            return;
        }
        let remains = |empty: &Range<u64>| {
            [empty.start..empty.end.min(range.start), empty.start.max(range.end)..empty.end]
        };
        self.empty = self.empty.iter().flat_map(remains).filter(|it| !it.is_empty()).collect();
    }
}

/// The doubts about a step whose I/Os were due at set times, by a rate or by a trace.
fn doubts_about_schedule(load: &Load, measurement: &Measurement) -> Vec<Note> {
    let transfers = measurement.tallies.transfers();
    let mut notes = Vec::new();
    if let Some(rate) = load.options.rate {
        // The rate is allowed one I/O more than it got, since a step cannot send part of one.
        let seconds = measurement.elapsed.as_secs_f64();
        let share = match rate {
            Rate::Ios(iops) => (transfers.ios + 1) as f64 / seconds / iops as f64,
            Rate::Bytes(per_second) => {
                (transfers.bytes + u64::from(load.block_bytes)) as f64 / seconds / per_second as f64
            }
        };
        if share < FULL_RATE {
            notes.push(Note::rate_not_reached(share));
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
        && transfers.unsent as f64 >= transfers.timed_ios() as f64 * MOST_UNSENT
    {
        notes.push(Note::never_sent(transfers.unsent));
    }
    notes
}

/// The addresses that a load may have reached.
fn touched(load: &Load, measurement: &Measurement) -> Range<u64> {
    if let Some(replay) = &load.options.replay {
        return load.range.start..load.range.end.min(load.range.start + replay.facts.end_bytes);
    }
    let reach_bytes = match load.access == Access::Random || load.options.workers > 1 {
        true => load.span_bytes(),
        false => measurement.moved_bytes(),
    };
    load.range.start..load.range.start + reach_bytes.min(load.span_bytes())
}

/// The addresses that a load certainly, or all but certainly, wrote, if its span has had `all_bytes` in its way.
fn written(load: &Load, measurement: &Measurement, all_bytes: u64) -> Range<u64> {
    let only_writes = load.reads == Share::NONE;
    let spans_to_cover = match load.options.spread {
        _ if load.access == Access::Trace => u64::MAX,
        _ if load.stride_bytes() > load.block_bytes.into() => u64::MAX,
        _ if load.writes_in_order() => u64::from(load.options.workers > 1),
        Spread::Zones(_) => u64::MAX,
        Spread::Permutation
            if only_writes && load.stride_bytes() == u64::from(load.block_bytes) =>
        {
            1
        }
        Spread::Uniform | Spread::Permutation => SPANS_TO_COVER_AT_RANDOM,
    };
    let bytes = if spans_to_cover == SPANS_TO_COVER_AT_RANDOM {
        all_bytes
    } else {
        measurement.tallies.write.bytes
    };
    let covered = bytes / load.span_bytes() >= spans_to_cover;
    if covered { touched(load, measurement) } else { 0..0 }
}
