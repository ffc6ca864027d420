//! A time series of one drive's one-second samples, downsampled to as many points as a chart can
//! show. A *bay* is a drive's position in its run.
//!
//! Each point is a *roll-up*. It summarises consecutive samples, and keeps their slowest and their
//! fastest second, so one slow second in a month still shows. As a run goes on, neighbouring
//! roll-ups are merged in pairs. A timeline therefore has a bounded size, and depends only on its
//! samples and their order.
//!
//! The *level* says how many times that merging has been done: at level `n`, a roll-up summarises
//! 2^`n` samples. Every step is allowed a small number of roll-ups. A step that has more is a
//! *long* step, and only the roll-ups of long steps are merged.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::event::RowId;
use crate::header::Header;
use crate::measurement::{Percentiles, Sample, Tally};

/// A step's last sample has too few I/Os for a rate if it is shorter than this. It is then added to
/// the sample before it.
pub const MIN_SAMPLE_LENGTH: Duration = Duration::from_millis(250);

/// The limits on how many roll-ups a timeline keeps.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct TimelineDetail {
    /// Every step may have this many roll-ups, so that a short step in a long run keeps its shape.
    per_step: usize,
    /// The steps that have more than `per_step` roll-ups may have this many between them.
    for_long_steps: usize,
}

impl TimelineDetail {
    /// The detail that is enough for a chart of any one bay of the run.
    pub fn for_one_bay(header: &Header) -> Self {
        const PER_STEP_BUDGET: usize = 65_536;

        let step_count = header.outline.steps.len().max(1);
        Self { per_step: (PER_STEP_BUDGET / step_count).clamp(2, 32), for_long_steps: 2048 }
    }

    /// The detail for a report, which holds every bay's timeline in memory at once. This is coarser
    /// than [`for_one_bay`](Self::for_one_bay) only in a very large run.
    pub fn for_all_bays(header: &Header) -> Self {
        const PER_STEP_BUDGET: usize = 524_288;
        const LONG_STEPS_BUDGET: usize = 262_144;

        let finest = Self::for_one_bay(header);
        let bay_count = header.bays.max(1) as usize;
        let row_count = bay_count * header.outline.steps.len().max(1);
        Self {
            per_step: (PER_STEP_BUDGET / row_count).clamp(2, finest.per_step),
            for_long_steps: (LONG_STEPS_BUDGET / bay_count).clamp(64, finest.for_long_steps),
        }
    }
}

/// All the roll-ups of one bay in one run.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Timeline {
    /// The level to which the long steps are rolled up.
    level: u32,
    steps: BTreeMap<RowId, StepTimeline>,
    /// How many roll-ups the long steps have between them, or `None` until that has been counted.
    long_step_rollups: Option<usize>,
}

/// The roll-ups of one step on one drive.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct StepTimeline {
    /// Every roll-up except the last summarises 2^`level` samples.
    pub level: u32,
    /// The number of samples in all of the roll-ups.
    pub samples: u64,
    pub rollups: Vec<Rollup>,
}

/// A summary of one or more consecutive samples.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Rollup {
    /// The time from the start of the step to the end of the last sample.
    pub end: Duration,
    pub length: Duration,
    pub read: DirectionRollup,
    pub write: DirectionRollup,
    pub trim: DirectionRollup,
}

/// The reads, the writes or the TRIMs of a roll-up.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct DirectionRollup {
    pub bytes: u64,
    /// The throughput of the slowest sample.
    pub lowest_bytes_per_s: u64,
    /// The throughput of the fastest sample.
    pub highest_bytes_per_s: u64,
    /// The highest value that each latency percentile had in any sample.
    pub worst_latencies: Option<Percentiles>,
}

impl Timeline {
    /// Rebuilds a stored timeline from what [`level`](Self::level) and [`steps`](Self::steps) gave.
    pub fn from_steps(level: u32, steps: BTreeMap<RowId, StepTimeline>) -> Self {
        Self { level, steps, long_step_rollups: None }
    }

    /// The level to which the long steps are rolled up.
    pub fn level(&self) -> u32 {
        self.level
    }

    pub fn steps(&self) -> &BTreeMap<RowId, StepTimeline> {
        &self.steps
    }

    /// Adds the next sample of a row. Every call must give the same `detail`.
    pub fn push(&mut self, row_id: RowId, sample: &Sample, detail: TimelineDetail) {
        // A sample changes only one step, so the count is adjusted for that step, and not
        // recomputed over all the steps.
        let mut count =
            self.long_step_rollups.unwrap_or_else(|| self.count_long_step_rollups(detail));
        let step = self.steps.entry(row_id).or_default();
        count -= step.rollups_if_long(detail);
        step.push(sample);
        step.coarsen(self.level, detail);
        count += step.rollups_if_long(detail);
        self.long_step_rollups = Some(count);

        if count > detail.for_long_steps {
            self.reduce(detail);
        }
    }

    /// Merges roll-ups until the timeline has no more of them than `detail` allows.
    pub fn reduce(&mut self, detail: TimelineDetail) {
        loop {
            for step in self.steps.values_mut() {
                step.coarsen(self.level, detail);
            }
            let count = self.count_long_step_rollups(detail);
            if count <= detail.for_long_steps {
                self.long_step_rollups = Some(count);
                return;
            }
            self.level += 1;
        }
    }

    fn count_long_step_rollups(&self, detail: TimelineDetail) -> usize {
        self.steps.values().map(|step| step.rollups_if_long(detail)).sum()
    }
}

impl StepTimeline {
    fn is_long(&self, detail: TimelineDetail) -> bool {
        self.rollups.len() > detail.per_step
    }

    /// The number of this step's roll-ups if it is a long step, and otherwise 0.
    fn rollups_if_long(&self, detail: TimelineDetail) -> usize {
        if self.is_long(detail) { self.rollups.len() } else { 0 }
    }

    fn push(&mut self, sample: &Sample) {
        let next = Rollup::from_sample(sample);
        match self.rollups.last_mut() {
            Some(last) if sample.length < MIN_SAMPLE_LENGTH => {
                // The bytes of such a short sample count, but its rate is unreliable, and must not
                // become the lowest or the highest rate.
                let before = *last;
                last.append(&next);
                last.read.copy_extremes_from(&before.read);
                last.write.copy_extremes_from(&before.write);
                last.trim.copy_extremes_from(&before.trim);
                // At level 0 the roll-up is one sample, now slightly longer, so its rate is simply
                // its new mean.
                if self.level == 0 {
                    last.set_extremes_to_mean();
                }
                return;
            }
            // The last roll-up has room until it has 2^level samples.
            Some(last) if !self.samples.is_multiple_of(1 << self.level) => last.append(&next),
            _ => self.rollups.push(next),
        }
        self.samples += 1;
    }

    /// Merges roll-ups until the step has reached `level`, or is no longer a long step.
    fn coarsen(&mut self, level: u32, detail: TimelineDetail) {
        while self.level < level && self.is_long(detail) {
            self.merge_pairs();
        }
    }

    fn merge_pairs(&mut self) {
        let merge = |pair: &[Rollup]| {
            let mut first = pair[0];
            if let Some(second) = pair.get(1) {
                first.append(second);
            }
            first
        };
        self.rollups = self.rollups.chunks(2).map(merge).collect();
        self.level += 1;
    }

    /// Adds up the timelines of a step's streams, which are workloads that ran at the same time.
    /// Each timeline is paired with its delay, which is how long after the first stream it began.
    ///
    /// A roll-up does not say which of its seconds was the slowest or the fastest. So if several
    /// streams read, or several write, the sums of their lowest and their highest rates are only
    /// bounds on the total rate.
    pub fn sum(streams: &[(Duration, &Self)]) -> Self {
        let level = streams.iter().map(|(_, stream)| stream.level).max().unwrap_or(0);
        let rollup_length_s = (1u64 << level) as f64;

        let mut sum = Self { level, ..Self::default() };
        for (delay, stream) in streams {
            let mut stream = (*stream).clone();
            while stream.level < level {
                stream.merge_pairs();
            }

            let first_index = (delay.as_secs_f64() / rollup_length_s).round() as usize;
            for (index, rollup) in (first_index..).zip(stream.rollups) {
                let rollup = Rollup { end: rollup.end + *delay, ..rollup };
                match sum.rollups.get_mut(index) {
                    Some(others) => others.add_concurrent(&rollup),
                    None => sum.rollups.push(rollup),
                }
            }
            sum.samples = sum.samples.max(stream.samples);
        }

        if level == 0 {
            for rollup in &mut sum.rollups {
                rollup.set_extremes_to_mean();
            }
        }
        sum
    }
}

impl Rollup {
    fn from_sample(sample: &Sample) -> Self {
        let direction = |tally: &Tally, latencies| DirectionRollup {
            bytes: tally.bytes,
            worst_latencies: latencies,
            ..DirectionRollup::default()
        };
        let mut rollup = Self {
            end: sample.end,
            length: sample.length,
            read: direction(&sample.tallies.read, sample.percentiles.read),
            write: direction(&sample.tallies.write, sample.percentiles.write),
            trim: direction(&sample.tallies.trim, sample.percentiles.trim),
        };
        rollup.set_extremes_to_mean();
        rollup
    }

    /// Sets the lowest and the highest rate to the mean rate, as is right for a single sample.
    fn set_extremes_to_mean(&mut self) {
        for direction in [&mut self.read, &mut self.write, &mut self.trim] {
            let bytes_per_s =
                (u128::from(direction.bytes) * 1_000_000_000).checked_div(self.length.as_nanos());
            direction.lowest_bytes_per_s = bytes_per_s.unwrap_or(0) as u64;
            direction.highest_bytes_per_s = direction.lowest_bytes_per_s;
        }
    }

    /// Extends this roll-up over the one that follows it.
    fn append(&mut self, next: &Self) {
        self.end = next.end;
        self.length += next.length;
        self.read.append(&next.read);
        self.write.append(&next.write);
        self.trim.append(&next.trim);
    }

    /// Adds another stream's roll-up of the same time.
    fn add_concurrent(&mut self, other: &Self) {
        self.end = self.end.max(other.end);
        self.length = self.length.max(other.length);
        self.read.add_concurrent(&other.read);
        self.write.add_concurrent(&other.write);
        self.trim.add_concurrent(&other.trim);
    }

    /// Adds up the roll-up's reads and writes.
    pub fn transfers(&self) -> DirectionRollup {
        let mut both = self.read;
        both.add_concurrent(&self.write);
        both
    }
}

impl DirectionRollup {
    /// Adds I/O that came after this.
    fn append(&mut self, next: &Self) {
        self.add_bytes_and_latencies(next);
        self.lowest_bytes_per_s = self.lowest_bytes_per_s.min(next.lowest_bytes_per_s);
        self.highest_bytes_per_s = self.highest_bytes_per_s.max(next.highest_bytes_per_s);
    }

    /// Adds I/O that happened at the same time as this.
    fn add_concurrent(&mut self, other: &Self) {
        self.add_bytes_and_latencies(other);
        self.lowest_bytes_per_s = self.lowest_bytes_per_s.saturating_add(other.lowest_bytes_per_s);
        self.highest_bytes_per_s =
            self.highest_bytes_per_s.saturating_add(other.highest_bytes_per_s);
    }

    fn add_bytes_and_latencies(&mut self, other: &Self) {
        self.bytes = self.bytes.saturating_add(other.bytes);
        self.worst_latencies = match (self.worst_latencies, other.worst_latencies) {
            (Some(ours), Some(theirs)) => Some(Percentiles {
                p50_ns: ours.p50_ns.max(theirs.p50_ns),
                p99_ns: ours.p99_ns.max(theirs.p99_ns),
                p99_9_ns: ours.p99_9_ns.max(theirs.p99_9_ns),
            }),
            (ours, theirs) => ours.or(theirs),
        };
    }

    fn copy_extremes_from(&mut self, other: &Self) {
        self.lowest_bytes_per_s = other.lowest_bytes_per_s;
        self.highest_bytes_per_s = other.highest_bytes_per_s;
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::fixtures::seeded;

    const DETAIL: TimelineDetail = TimelineDetail { per_step: 8, for_long_steps: 64 };

    fn row_id(step: u32) -> RowId {
        RowId { bay: 0, step, attempt: 1 }
    }

    fn second(number: usize, bytes: u64) -> Sample {
        let length = Duration::from_secs(1);
        let mut sample = Sample { end: length * (number as u32 + 1), length, ..Sample::default() };
        sample.tallies.write.bytes = bytes;
        sample.percentiles.write = Some(Percentiles { p99_ns: bytes, ..Percentiles::default() });
        sample
    }

    /// Builds a timeline from the bytes that each step wrote in each of its seconds.
    fn timeline(steps: &[Vec<u64>]) -> Timeline {
        let mut timeline = Timeline::default();
        for (step, seconds) in (0..).zip(steps) {
            for (number, bytes) in seconds.iter().enumerate() {
                timeline.push(row_id(step), &second(number, *bytes), DETAIL);
            }
        }
        timeline
    }

    #[test]
    fn a_short_step_keeps_every_second_beside_a_long_one() {
        let timeline = timeline(&[vec![5; 8], vec![5; 100_000]]);
        assert_eq!(timeline.steps[&row_id(0)].rollups.len(), 8);
    }

    #[test]
    fn a_very_short_last_sample_makes_no_dip() {
        let mut timeline = timeline(&[vec![1000; 200]]);
        let short_sample = Sample { length: Duration::from_millis(10), ..second(200, 0) };
        timeline.push(row_id(0), &short_sample, DETAIL);
        let last = timeline.steps[&row_id(0)].rollups.last().unwrap();
        assert_eq!(last.write.lowest_bytes_per_s, 1000);
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 50, ..seeded() })]

        #[test]
        fn each_rollup_has_the_sum_and_the_extremes_of_its_seconds(
            steps in prop::collection::vec(prop::collection::vec(0u64..1000, 1..900), 1..5),
        ) {
            let timeline = timeline(&steps);
            let count: usize = timeline.steps.values().map(|step| step.rollups.len()).sum();
            prop_assert!(count <= DETAIL.for_long_steps + DETAIL.per_step * steps.len());
            for (seconds, step) in steps.iter().zip(timeline.steps.values()) {
                let groups = seconds.chunks(1 << step.level);
                prop_assert_eq!(groups.len(), step.rollups.len());
                for (group, Rollup { write, .. }) in groups.zip(&step.rollups) {
                    prop_assert_eq!(write.bytes, group.iter().sum::<u64>());
                    prop_assert_eq!(write.lowest_bytes_per_s, *group.iter().min().unwrap());
                    prop_assert_eq!(write.highest_bytes_per_s, *group.iter().max().unwrap());
                    prop_assert_eq!(write.worst_latencies.unwrap().p99_ns, write.highest_bytes_per_s);
                }
            }
        }

        #[test]
        fn a_timeline_that_is_stored_half_way_and_resumed_ends_up_the_same(
            seconds in prop::collection::vec(0u64..1000, 2..900),
        ) {
            let half = timeline(&[seconds[..seconds.len() / 2].to_vec()]);
            let mut resumed = Timeline::from_steps(half.level, half.steps);
            for (number, bytes) in seconds.iter().enumerate().skip(seconds.len() / 2) {
                resumed.push(row_id(0), &second(number, *bytes), DETAIL);
            }
            prop_assert_eq!(resumed, timeline(&[seconds]));
        }
    }
}
