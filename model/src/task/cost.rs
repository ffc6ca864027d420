//! What a drive's tasks will cost it: what the plan fixes, and a guess at the rest.

use std::time::Duration;

use super::{Load, Task, Work};
use crate::drive::{Drive, Medium};
use crate::plan::{Access, Outline, Timing};
use crate::steady::WINDOW;
use crate::units::Share;

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Cost {
    /// Whether any of the drive's data may be overwritten or dropped.
    pub destroys: bool,
    /// What the steps that end by their bytes alone will write.
    pub sized_bytes: u64,
    /// How long the other steps may take.
    pub timed: Duration,
    /// All that it will write and how long that will take, at the drive's [`Pace`]: if every `rounds`
    /// step is steady at once, and if none ever is.
    pub least: Guess,
    pub most: Guess,
}

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Guess {
    pub bytes: f64,
    pub seconds: f64,
}

/// What a drive of its kind usually sustains.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Pace {
    pub mb_per_s: f64,
    /// At random, with a deep queue. One I/O at a time does a quarter of it.
    pub iops: f64,
}

impl Pace {
    pub fn of(drive: &Drive) -> Self {
        let (mb_per_s, iops) = match (drive.medium, drive.bus.as_deref()) {
            (Medium::Device, Some("nvme")) => (1500.0, 100_000.0),
            (Medium::Device, Some("usb")) => (200.0, 10_000.0),
            (Medium::Simulated, _) => (300.0, 15_000.0),
            _ => (400.0, 30_000.0),
        };
        Self { mb_per_s, iops }
    }

    fn guess(self, load: &Load) -> Guess {
        if let Some(replay) = &load.options.replay {
            let facts = replay.facts;
            let busy = (facts.read_bytes + facts.write_bytes) as f64 / 1e6 / self.mb_per_s
                + facts.requests as f64 / self.iops;
            let whole = if replay.timing == Timing::Recorded {
                busy.max(facts.duration.as_secs_f64())
            } else {
                busy
            };
            let seconds = load.duration.map_or(whole, |it| whole.min(it.as_secs_f64()));
            return Guess { bytes: facts.write_bytes as f64 * seconds / whole, seconds };
        }
        let block = load.mean_block_bytes();
        let depth = f64::from(load.queue_depth * load.options.workers);
        let iops = self.iops
            * (depth / 4.0).min(1.0)
            * if load.access == Access::Random { 1.0 } else { 2.0 };
        let iops = load.options.rate.map_or(iops, |rate| rate.iops(block).min(iops));
        let per_second = (iops * block).min(self.mb_per_s * 1e6);
        let limits = [
            load.duration.map(|it| it.as_secs_f64()),
            load.byte_limit().map(|it| it as f64 / per_second),
        ];
        let seconds = limits.into_iter().flatten().fold(f64::MAX, f64::min)
            + load.options.warmup.unwrap_or_default().as_secs_f64();
        Guess {
            bytes: seconds * per_second * (1.0 - load.reads.of(1_000_000) as f64 / 1e6),
            seconds,
        }
    }
}

impl Cost {
    pub fn of(outline: &Outline, tasks: &[Task], pace: Pace) -> Self {
        let (mut cost, mut may_end_early) = (Self::default(), false);
        // A rounds step comes after its rounds.
        for turn in Vec::from_iter(outline.turns()).into_iter().rev() {
            let step = &outline.steps[turn.start as usize];
            let streams = &tasks[turn.start as usize..turn.end as usize];
            may_end_early = step.rounds.as_ref().map_or(may_end_early, |it| !it.tracked.is_empty());
            cost.timed += streams.iter().map(time_limit).max().unwrap_or_default();
            let beside = |a: Guess, b: Guess| Guess {
                bytes: a.bytes + b.bytes,
                seconds: a.seconds.max(b.seconds),
            };
            let guess =
                streams.iter().map(|task| cost.add(task, pace)).fold(Guess::default(), beside);
            let is_certain = !may_end_early || step.place.round <= Some(WINDOW as u32);
            for sum in [&mut cost.most].into_iter().chain(is_certain.then_some(&mut cost.least)) {
                (sum.bytes, sum.seconds) = (sum.bytes + guess.bytes, sum.seconds + guess.seconds);
            }
        }
        cost
    }

    fn add(&mut self, task: &Task, pace: Pace) -> Guess {
        match &task.work {
            Work::Transfer(load) => {
                self.destroys |= load.writes();
                let bytes = load.byte_limit().unwrap_or(0);
                let written = load
                    .options
                    .replay
                    .as_ref()
                    .map_or(bytes - Share::of(load.reads, bytes), |it| it.facts.write_bytes);
                self.sized_bytes = self.sized_bytes.saturating_add(if load.duration.is_none() {
                    written
                } else {
                    0
                });
                return pace.guess(load);
            }
            Work::Idle(duration) => {
                return Guess { bytes: 0.0, seconds: duration.as_secs_f64() };
            }
            Work::Trim(_) | Work::Erase { .. } | Work::Hook(_) => self.destroys = true,
            Work::Flush | Work::Rounds | Work::Skip | Work::SitOut => {}
        }
        Guess::default()
    }
}

fn time_limit(task: &Task) -> Duration {
    match &task.work {
        Work::Transfer(load) => {
            load.options.warmup.unwrap_or_default() + load.duration.unwrap_or_default()
        }
        Work::Idle(duration) => *duration,
        _ => Duration::ZERO,
    }
}
