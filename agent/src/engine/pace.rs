//! When each of one worker's I/Os is due under a rate.
//!
//! The schedule is fixed from the start, so a slow answer cannot hide the waiting that it causes.
//! The workers share one schedule without talking to each other, and all reach its end together, so
//! the step has the same rate with any number of them.

use rand_xoshiro::Xoshiro256PlusPlus;
use ssdrig_model::task::Load;
use ssdrig_model::units::Rate;

use super::workload::Mix;

#[derive(Debug)]
pub(super) struct Pace {
    rate: Rate,
    worker: u32,
    workers: u32,
    mean_block_bytes: f64,
    from_ns: u64,
    schedule: Schedule,
}

/// An amount of work, by both of the measures that a rate can have.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Volume {
    pub ios: u64,
    pub bytes: u64,
}

/// One worker's part in a step that has a fixed number of I/Os.
#[derive(Debug, Clone, Copy)]
pub(super) struct Quota {
    pub own_ios: u64,
    /// The work of all the workers.
    pub all: Volume,
    /// How often the step goes over its span, if that is a whole number, or else 1. The workers share
    /// each pass in the same way.
    pub passes: u64,
    /// A pass ends with a round in which only some workers have an I/O. This is the worker's place in it.
    pub last_turn: u64,
}

#[derive(Debug)]
enum Schedule {
    /// With one block size, the step's I/Os are due at even intervals, and the workers take them in turn.
    Even {
        /// There is none if only time ends the step.
        quota: Option<Quota>,
        is_warming: bool,
        sent: u64,
    },
    /// With a mix of sizes, every worker draws the same sequence of sizes, and takes its turns in that.
    Dealt(Box<Deal>),
}

#[derive(Debug)]
struct Deal {
    mix: Mix,
    first_rng: Xoshiro256PlusPlus,
    rng: Xoshiro256PlusPlus,
    /// The bytes that end the step, and those that end the present part of it: a warm-up has no end.
    step_bytes: Option<u64>,
    limit_bytes: u64,
    /// The work that is due before this worker's next I/O, and that I/O's size.
    before: Volume,
    next_bytes: u32,
}

/// I/Os that are due at even intervals, and have not been sent.
#[derive(Debug, Clone, Copy)]
pub(super) struct Backlog {
    pub first_due_ns: u64,
    pub interval_ns: f64,
    pub count: u64,
}

impl Pace {
    pub fn even(rate: Rate, load: &Load, worker: u32, quota: Option<Quota>) -> Self {
        Self::new(rate, load, worker, Schedule::Even { quota, is_warming: false, sent: 0 })
    }

    /// All of the step's workers must be given the same `rng`.
    pub fn dealt(rate: Rate, load: &Load, worker: u32, mix: Mix, rng: Xoshiro256PlusPlus) -> Self {
        let deal = Deal {
            mix,
            first_rng: rng.clone(),
            rng,
            step_bytes: load.bytes,
            limit_bytes: u64::MAX,
            before: Volume::default(),
            next_bytes: 0,
        };
        Self::new(rate, load, worker, Schedule::Dealt(Box::new(deal)))
    }

    fn new(rate: Rate, load: &Load, worker: u32, schedule: Schedule) -> Self {
        let (workers, mean_block_bytes) = (load.options.workers, load.mean_block_bytes());
        Self { rate, worker, workers, mean_block_bytes, from_ns: 0, schedule }
    }

    /// Begins the schedule at `now_ns`. A warm-up uses up none of the step's I/Os.
    pub fn restart(&mut self, now_ns: u64, to_warm_up: bool) {
        self.from_ns = now_ns;
        match &mut self.schedule {
            Schedule::Even { is_warming, sent, .. } => {
                *is_warming = to_warm_up;
                *sent = 0;
            }
            Schedule::Dealt(deal) => {
                deal.rng = deal.first_rng.clone();
                deal.limit_bytes =
                    if to_warm_up { u64::MAX } else { deal.step_bytes.unwrap_or(u64::MAX) };
                deal.before = Volume::default();
                deal.next_bytes = deal.mix.draw(&mut deal.rng);
                deal.pass(self.worker);
            }
        }
    }

    /// Moves on to the worker's next I/O.
    #[inline]
    pub fn advance(&mut self) {
        match &mut self.schedule {
            Schedule::Even { sent, .. } => *sent += 1,
            Schedule::Dealt(deal) => deal.pass(self.workers),
        }
    }

    /// When the worker's next I/O is due. After its last one, it is when the whole step ends.
    #[inline]
    pub fn due_ns(&self) -> u64 {
        let after_ns = match &self.schedule {
            Schedule::Even { quota: Some(quota), is_warming: false, sent } => {
                self.time_ns(quota.all) * self.share_before(quota, *sent)
            }
            Schedule::Even { sent, .. } => {
                let phase = f64::from(self.worker) / f64::from(self.workers);
                (*sent as f64 + phase) * self.interval_ns()
            }
            Schedule::Dealt(deal) => self.time_ns(deal.before),
        };
        self.from_ns.saturating_add(after_ns.round() as u64)
    }

    /// With a mix of sizes: the size of the worker's next I/O, and how many of the step's bytes are left.
    #[inline]
    pub fn dealt_size_and_rest(&self) -> Option<(u32, u64)> {
        match &self.schedule {
            Schedule::Even { .. } => None,
            Schedule::Dealt(deal) => Some((deal.next_bytes, deal.bytes_left())),
        }
    }

    /// The worker's unsent I/Os that were due before `deadline_ns`. Those of a mix are counted by
    /// their mean size, because there may be billions.
    pub fn backlog(&self, deadline_ns: u64) -> Backlog {
        let (first_due_ns, interval_ns) = (self.due_ns(), self.interval_ns());
        let left = match &self.schedule {
            Schedule::Even { quota, sent, .. } => quota.map_or(u64::MAX, |it| it.own_ios - sent),
            Schedule::Dealt(deal) => {
                let round_bytes = self.mean_block_bytes * f64::from(self.workers);
                (deal.bytes_left() as f64 / round_bytes).ceil() as u64
            }
        };
        // The nanosecond that is taken off makes up for the rounding of `due_ns`.
        let late_ns = deadline_ns.saturating_sub(first_due_ns).saturating_sub(1);
        let due = (late_ns as f64 / interval_ns).ceil() as u64;
        Backlog { first_due_ns, interval_ns, count: due.min(left) }
    }

    /// The share of the step's I/Os that are due before the worker's own with this `index`.
    #[inline]
    fn share_before(&self, quota: &Quota, index: u64) -> f64 {
        if index >= quota.own_ios {
            return 1.0;
        }
        let (worker, workers) = (u64::from(self.worker), u64::from(self.workers));
        if !self.has_equal_share(quota) {
            return (index as f64 + worker as f64 / workers as f64) / quota.own_ios as f64;
        }
        let (own_per_pass, all_per_pass) =
            (quota.own_ios / quota.passes, quota.all.ios / quota.passes);
        let (pass, round) = (index / own_per_pass, index % own_per_pass);
        let turn = if round < all_per_pass / workers { worker } else { quota.last_turn };
        (pass * all_per_pass + round * workers + turn) as f64 / quota.all.ios as f64
    }

    /// Whether the worker has an I/O in every full round. A verify step of many small extents shares
    /// them less equally, and each of its workers then spreads its own I/Os over the step.
    #[inline]
    fn has_equal_share(&self, quota: &Quota) -> bool {
        let full_rounds = quota.all.ios / quota.passes / u64::from(self.workers);
        (full_rounds..=full_rounds + 1).contains(&(quota.own_ios / quota.passes))
    }

    /// The mean time between two of the worker's own I/Os.
    #[inline]
    fn interval_ns(&self) -> f64 {
        match &self.schedule {
            Schedule::Even { quota: Some(quota), is_warming: false, .. }
                if quota.passes > 1 || !self.has_equal_share(quota) =>
            {
                self.time_ns(quota.all) / quota.own_ios as f64
            }
            _ => 1e9 * f64::from(self.workers) / self.rate.iops(self.mean_block_bytes),
        }
    }

    #[inline]
    fn time_ns(&self, volume: Volume) -> f64 {
        match self.rate {
            Rate::Ios(per_second) => volume.ios as f64 * 1e9 / per_second as f64,
            Rate::Bytes(per_second) => volume.bytes as f64 * 1e9 / per_second as f64,
        }
    }
}

impl Deal {
    /// Passes over this many I/Os of the sequence, or as many as the step has left.
    fn pass(&mut self, ios: u32) {
        for _ in 0..ios {
            if self.bytes_left() == 0 {
                break;
            }
            self.before.ios += 1;
            self.before.bytes += u64::from(self.next_bytes);
            self.next_bytes = self.mix.draw(&mut self.rng);
        }
    }

    fn bytes_left(&self) -> u64 {
        self.limit_bytes.saturating_sub(self.before.bytes)
    }
}

impl Backlog {
    /// How long its I/Os had waited at `now_ns`, each time with how many had waited that long.
    /// Neighbours within a thousandth of each other share their mean, so the list is always short.
    pub fn waits(self, now_ns: u64) -> impl Iterator<Item = (u64, u64)> {
        let longest_ns = now_ns.saturating_sub(self.first_due_ns) as f64;
        let mut counted = 0;
        std::iter::from_fn(move || {
            if counted == self.count {
                return None;
            }
            let wait_ns = longest_ns - counted as f64 * self.interval_ns;
            // The first stands alone, so that the maximum is exact.
            let alike = if counted == 0 { 1 } else { (wait_ns / 1000.0 / self.interval_ns) as u64 };
            let count = alike.clamp(1, self.count - counted);
            counted += count;
            Some(((wait_ns - (count - 1) as f64 / 2.0 * self.interval_ns) as u64, count))
        })
    }
}
