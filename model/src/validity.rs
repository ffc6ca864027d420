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
        let (manner, depth) = (&load.manner, load.queue_depth * load.manner.workers);
        let is_shallow = |mean: &f64| {
            manner.rate.is_none()
                && manner.replay.is_none()
                && !is_verify_step
                && *mean < f64::from(depth) * FULL_QUEUE
        };
        let share_of_rate = |rate: Rate| {
            tallies.transfers().ios.saturating_add(1) as f64
                / measurement.elapsed.as_secs_f64()
                / rate.iops(load.mean_block_bytes())
        };
        let verification = measurement.verification.as_ref();
        [
            (load.min_drive_writes.filter(|wanted| drive_writes < *wanted))
                .map(|wanted| Note::too_few_writes(drive_writes, wanted)),
            read_unwritten.then(Note::read_unwritten),
            measurement
                .mean_queue_depth()
                .filter(is_shallow)
                .map(|mean| Note::depth_not_reached(mean, depth, is_ordered)),
            manner
                .rate
                .map(share_of_rate)
                .filter(|share| *share < FULL_RATE)
                .map(Note::rate_not_reached),
            measurement
                .mean_lag()
                .filter(|lag| manner.replay.is_some() && *lag >= LONG_LAG)
                .map(Note::replay_lagged),
            verification
                .filter(|it| it.unflushed_bytes > 0)
                .map(|it| Note::unflushed_lost(it.unflushed_bytes)),
            verification.filter(|it| it.checked_bytes() == 0).map(|_| Note::nothing_verified()),
            measurement.gap.filter(|gap| *gap >= LONG_PAUSE).map(Note::idle_gap),
            measurement.longest_silence.filter(|silence| *silence >= LONG_PAUSE).map(Note::stall),
        ]
        .into_iter()
        .flatten()
        .collect()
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

/// The addresses that a load may have reached.
fn touched(load: &Load, measurement: &Measurement) -> Range<u64> {
    if let Some(replay) = &load.manner.replay {
        return load.range.start..load.range.end.min(load.range.start + replay.facts.end_bytes);
    }
    let reach_bytes = match load.access == Access::Random || load.manner.workers > 1 {
        true => load.span_bytes(),
        false => measurement.moved_bytes(),
    };
    load.range.start..load.range.start + reach_bytes.min(load.span_bytes())
}

/// The addresses that a load certainly, or all but certainly, wrote, if its span has had `all_bytes` in its way.
fn written(load: &Load, measurement: &Measurement, all_bytes: u64) -> Range<u64> {
    let only_writes = load.reads == Share::NONE;
    let spans_to_cover = match load.manner.spread {
        _ if load.access == Access::Trace => u64::MAX,
        _ if load.stride_bytes() > load.block_bytes.into() => u64::MAX,
        _ if load.writes_in_order() => u64::from(load.manner.workers > 1),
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{drive, plan};
    use crate::measurement::Tally;
    use crate::task::fit;

    /// The codes that the last of `steps` earns, each having moved just the bytes it asked for.
    fn codes(steps: &[&str], adjust: impl Fn(&mut Measurement)) -> Vec<String> {
        let text = format!("step = [{{ {} }}]", steps.join(" }, { "));
        let mut judge = Judge::new(&drive("a"));
        let mut notes = Vec::new();
        for task in fit(&plan(&text), &drive("a"), 0, 1).unwrap() {
            let mut measurement = Measurement::default();
            if let Work::Transfer(load) = &task.work {
                let tallies = &mut measurement.tallies;
                let tally =
                    if load.reads == Share::ALL { &mut tallies.read } else { &mut tallies.write };
                *tally = Tally { ios: 1, bytes: load.byte_limit().unwrap(), ..Tally::default() };
            }
            adjust(&mut measurement);
            judge.begin();
            notes = judge.judge(&task, &measurement);
        }
        notes.into_iter().map(|note| note.code).collect()
    }

    #[test]
    fn reading_what_was_not_written_since_the_purge_is_noted() {
        let (purge, read) = ("do = 'purge'", "do = 'random-read', bytes = '1MB'");
        let noted = |steps: &[&str]| codes(steps, |_| {}) == ["read-unwritten"];
        assert!(noted(&[purge, read]));
        assert!(noted(&[purge, "do = 'fill', span = '50%'", read]));
        assert!(noted(&[purge, "do = 'random-write', bytes = '1x'", read]));
        assert!(noted(&["do = 'fill'", "do = 'trim', span = '10%'", read]));
        assert!(!noted(&[purge, "do = 'fill'", read]));
        assert!(!noted(&[purge, "do = 'random-write', bytes = '5x'", read]));
        assert!(!noted(&[
            purge,
            "do = 'fill', span = '50%'",
            "do = 'sequential-read', bytes = '0.5x'"
        ]));
        assert!(!noted(&[read]));
        assert!(!noted(&[
            purge,
            "do = 'random-write', bytes = '3x'",
            "do = 'random-write', bytes = '2x'",
            read
        ]));
    }

    #[test]
    fn too_few_writes_are_counted_against_the_whole_drive() {
        let write = "do = 'random-write', min_drive_writes = 1, bytes = '1x'";
        assert!(codes(&[write], |_| {}).is_empty());
        assert_eq!(codes(&[&format!("{write}, span = '50%'")], |_| {}), ["too-few-writes"]);
    }

    #[test]
    fn pauses_of_a_second_and_a_half_empty_queue_are_noted() {
        let fill = ["do = 'fill', queue_depth = 32"];
        let with = |pause_ms, depth: u64| {
            codes(&fill, |it| {
                it.gap = Some(Duration::from_millis(pause_ms));
                it.longest_silence = it.gap;
                it.busy = Some(Duration::from_secs(1));
                it.tallies.write.latency_sum_ns = depth * 1_000_000_000;
            })
        };
        assert!(with(999, 31).is_empty());
        assert_eq!(with(1000, 16), ["depth-not-reached", "idle-gap", "stall"]);
    }
}
