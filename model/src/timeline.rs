//! A bay's samples, rolled up to what a chart can show.
//!
//! A roll-up stands for a stretch of samples, and keeps their slowest and their fastest second, so
//! one slow second in a month still shows. As a run goes on, neighbouring roll-ups are merged in pairs.
//! A timeline therefore has a bounded size, and depends only on its samples and their order.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::event::Cell;
use crate::measurement::{Percentiles, Sample, Tally};
use crate::run::Header;

/// A last sample that is shorter than this has too few I/Os for a rate, and joins the one before.
pub const SLIVER: Duration = Duration::from_millis(250);

/// How fine a timeline is kept.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Detail {
    /// A step may always have this many roll-ups, so that a short one in a long run keeps its shape.
    per_step: usize,
    /// The steps that have more than that share this many.
    shared: usize,
}

impl Detail {
    /// Enough for a chart of any one bay of the run.
    pub fn for_one_bay(header: &Header) -> Self {
        Self { per_step: (65_536 / header.outline.steps.len().max(1)).clamp(2, 32), shared: 2048 }
    }

    /// For a report, which holds every bay's timeline at once. Only that of a very large run is coarser.
    pub fn for_all_bays(header: &Header) -> Self {
        let (most, bays) = (Self::for_one_bay(header), header.bays.max(1) as usize);
        let rows = bays * header.outline.steps.len().max(1);
        Self {
            per_step: (524_288 / rows).clamp(2, most.per_step),
            shared: (262_144 / bays).clamp(64, most.shared),
        }
    }
}

/// The timeline of one bay.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Timeline {
    /// The level to which its long steps are rolled up.
    level: u32,
    steps: BTreeMap<Cell, StepTimeline>,
    /// How many roll-ups its long steps have, if that has been counted.
    shared: Option<usize>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct StepTimeline {
    /// Each roll-up but the last has two to this power of samples.
    pub level: u32,
    pub samples: u64,
    pub rollups: Vec<Rollup>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Rollup {
    /// From the start of the step.
    pub end: Duration,
    pub length: Duration,
    pub read: Flow,
    pub write: Flow,
}

/// One direction of a roll-up.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Flow {
    pub bytes: u64,
    pub lowest_bytes_per_s: u64,
    pub highest_bytes_per_s: u64,
    /// The highest that each percentile was in any sample.
    pub worst: Option<Percentiles>,
}

impl Timeline {
    pub fn from_steps(level: u32, steps: BTreeMap<Cell, StepTimeline>) -> Self {
        Self { level, steps, shared: None }
    }

    pub fn level(&self) -> u32 {
        self.level
    }

    pub fn steps(&self) -> &BTreeMap<Cell, StepTimeline> {
        &self.steps
    }

    /// Adds the next sample of `cell`. Every call must give the same `detail`.
    pub fn push(&mut self, cell: Cell, sample: &Sample, detail: Detail) {
        let others = self.shared.unwrap_or_else(|| self.count_shared(detail));
        let step = self.steps.entry(cell).or_default();
        let others = others - step.shared(detail);
        step.push(sample);
        step.coarsen(self.level, detail);
        let shared = others + step.shared(detail);
        self.shared = Some(shared);
        if shared > detail.shared {
            self.reduce(detail);
        }
    }

    /// Merges roll-ups until it has no more than `detail` allows.
    pub fn reduce(&mut self, detail: Detail) {
        loop {
            for step in self.steps.values_mut() {
                step.coarsen(self.level, detail);
            }
            let shared = self.count_shared(detail);
            if shared <= detail.shared {
                self.shared = Some(shared);
                return;
            }
            self.level += 1;
        }
    }

    fn count_shared(&self, detail: Detail) -> usize {
        self.steps.values().map(|step| step.shared(detail)).sum()
    }
}

impl StepTimeline {
    fn shared(&self, detail: Detail) -> usize {
        if self.rollups.len() > detail.per_step { self.rollups.len() } else { 0 }
    }

    fn push(&mut self, sample: &Sample) {
        let next = Rollup::of(sample);
        match self.rollups.last_mut() {
            Some(last) if sample.length < SLIVER => {
                let (lowest_and_highest, is_one_sample) = (*last, self.level == 0);
                last.append(&next);
                last.read.keep_range(&lowest_and_highest.read);
                last.write.keep_range(&lowest_and_highest.write);
                if is_one_sample {
                    last.flatten();
                }
                return;
            }
            Some(last) if !self.samples.is_multiple_of(1 << self.level) => last.append(&next),
            _ => self.rollups.push(next),
        }
        self.samples += 1;
    }

    fn coarsen(&mut self, level: u32, detail: Detail) {
        while self.level < level && self.rollups.len() > detail.per_step {
            self.halve();
        }
    }

    fn halve(&mut self) {
        let merged = |pair: &[Rollup]| {
            let mut first = pair[0];
            if let Some(second) = pair.get(1) {
                first.append(second);
            }
            first
        };
        self.rollups = self.rollups.chunks(2).map(merged).collect();
        self.level += 1;
    }

    /// Adds up streams that ran side by side, each of which began the given time after the first.
    ///
    /// Where streams that are rolled up share a direction, their sum is only known to lie between
    /// the sum of their lowest rates and the sum of their highest.
    pub fn sum(streams: &[(Duration, &Self)]) -> Self {
        let level = streams.iter().map(|(_, stream)| stream.level).max().unwrap_or(0);
        let mut sum = Self { level, ..Self::default() };
        for (delay, stream) in streams {
            let mut stream = (*stream).clone();
            while stream.level < level {
                stream.halve();
            }
            let first = (delay.as_secs_f64() / (1u64 << level) as f64).round() as usize;
            for (index, rollup) in (first..).zip(stream.rollups) {
                let rollup = Rollup { end: rollup.end + *delay, ..rollup };
                match sum.rollups.get_mut(index) {
                    Some(others) => others.add_beside(&rollup),
                    None => sum.rollups.push(rollup),
                }
            }
            sum.samples = sum.samples.max(stream.samples);
        }
        if level == 0 {
            sum.rollups.iter_mut().for_each(Rollup::flatten);
        }
        sum
    }
}

impl Rollup {
    fn of(sample: &Sample) -> Self {
        let flow = |tally: &Tally, worst| Flow { bytes: tally.bytes, worst, ..Flow::default() };
        let mut rollup = Self {
            end: sample.end,
            length: sample.length,
            read: flow(&sample.tallies.read, sample.percentiles.read),
            write: flow(&sample.tallies.write, sample.percentiles.write),
        };
        rollup.flatten();
        rollup
    }

    /// Makes its mean rate its lowest and its highest, as is right for a single sample.
    fn flatten(&mut self) {
        for flow in [&mut self.read, &mut self.write] {
            let rate = (u128::from(flow.bytes) * 1_000_000_000).checked_div(self.length.as_nanos());
            flow.lowest_bytes_per_s = rate.unwrap_or(0) as u64;
            flow.highest_bytes_per_s = flow.lowest_bytes_per_s;
        }
    }

    fn append(&mut self, next: &Self) {
        self.end = next.end;
        self.length += next.length;
        for (flow, next) in [(&mut self.read, &next.read), (&mut self.write, &next.write)] {
            flow.add_totals(next);
            flow.lowest_bytes_per_s = flow.lowest_bytes_per_s.min(next.lowest_bytes_per_s);
            flow.highest_bytes_per_s = flow.highest_bytes_per_s.max(next.highest_bytes_per_s);
        }
    }

    fn add_beside(&mut self, other: &Self) {
        self.end = self.end.max(other.end);
        self.length = self.length.max(other.length);
        self.read.add_beside(&other.read);
        self.write.add_beside(&other.write);
    }

    /// Its reads and writes as one.
    pub fn transfers(&self) -> Flow {
        let mut both = self.read;
        both.add_beside(&self.write);
        both
    }
}

impl Flow {
    fn add_totals(&mut self, other: &Self) {
        self.bytes = self.bytes.saturating_add(other.bytes);
        self.worst = match (self.worst, other.worst) {
            (Some(ours), Some(theirs)) => Some(Percentiles {
                p50_ns: ours.p50_ns.max(theirs.p50_ns),
                p99_ns: ours.p99_ns.max(theirs.p99_ns),
                p99_9_ns: ours.p99_9_ns.max(theirs.p99_9_ns),
            }),
            (ours, theirs) => ours.or(theirs),
        };
    }

    fn add_beside(&mut self, other: &Self) {
        self.add_totals(other);
        self.lowest_bytes_per_s = self.lowest_bytes_per_s.saturating_add(other.lowest_bytes_per_s);
        self.highest_bytes_per_s =
            self.highest_bytes_per_s.saturating_add(other.highest_bytes_per_s);
    }

    fn keep_range(&mut self, earlier: &Self) {
        self.lowest_bytes_per_s = earlier.lowest_bytes_per_s;
        self.highest_bytes_per_s = earlier.highest_bytes_per_s;
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::fixtures::seeded;

    const DETAIL: Detail = Detail { per_step: 8, shared: 64 };

    fn cell(step: u32) -> Cell {
        Cell { bay: 0, step, attempt: 1 }
    }

    fn second(number: usize, bytes: u64) -> Sample {
        let length = Duration::from_secs(1);
        let mut sample = Sample { end: length * (number as u32 + 1), length, ..Sample::default() };
        sample.tallies.write.bytes = bytes;
        sample.percentiles.write = Some(Percentiles { p99_ns: bytes, ..Percentiles::default() });
        sample
    }

    fn timeline(steps: &[Vec<u64>]) -> Timeline {
        let mut timeline = Timeline::default();
        for (step, seconds) in (0..).zip(steps) {
            for (number, bytes) in seconds.iter().enumerate() {
                timeline.push(cell(step), &second(number, *bytes), DETAIL);
            }
        }
        timeline
    }

    #[test]
    fn a_short_step_keeps_every_second_beside_a_long_one() {
        let timeline = timeline(&[vec![5; 8], vec![5; 100_000]]);
        assert_eq!(timeline.steps[&cell(0)].rollups.len(), 8);
    }

    #[test]
    fn a_sliver_at_the_end_makes_no_dip() {
        let mut timeline = timeline(&[vec![1000; 200]]);
        let sliver = Sample { length: Duration::from_millis(10), ..second(200, 0) };
        timeline.push(cell(0), &sliver, DETAIL);
        let last = timeline.steps[&cell(0)].rollups.last().unwrap();
        assert_eq!(last.write.lowest_bytes_per_s, 1000);
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 50, ..seeded() })]

        #[test]
        fn each_rollup_has_the_sum_and_the_extremes_of_its_seconds(
            steps in prop::collection::vec(prop::collection::vec(0u64..1000, 1..900), 1..5),
        ) {
            let timeline = timeline(&steps);
            let count: usize = timeline.steps.values().map(|it| it.rollups.len()).sum();
            prop_assert!(count <= DETAIL.shared + DETAIL.per_step * steps.len());
            for (seconds, step) in steps.iter().zip(timeline.steps.values()) {
                let stretches = seconds.chunks(1 << step.level);
                prop_assert_eq!(stretches.len(), step.rollups.len());
                for (stretch, Rollup { write, .. }) in stretches.zip(&step.rollups) {
                    prop_assert_eq!(write.bytes, stretch.iter().sum::<u64>());
                    prop_assert_eq!(write.lowest_bytes_per_s, *stretch.iter().min().unwrap());
                    prop_assert_eq!(write.highest_bytes_per_s, *stretch.iter().max().unwrap());
                    prop_assert_eq!(write.worst.unwrap().p99_ns, write.highest_bytes_per_s);
                }
            }
        }

        #[test]
        fn one_that_was_stored_half_way_goes_on_to_the_same(
            seconds in prop::collection::vec(0u64..1000, 2..900),
        ) {
            let half = timeline(&[seconds[..seconds.len() / 2].to_vec()]);
            let mut resumed = Timeline::from_steps(half.level, half.steps);
            for (number, bytes) in seconds.iter().enumerate().skip(seconds.len() / 2) {
                resumed.push(cell(0), &second(number, *bytes), DETAIL);
            }
            prop_assert_eq!(resumed, timeline(&[seconds]));
        }
    }
}
