//! Decides when each of one worker's I/Os is due under a rate limit.
//!
//! # Why the schedule is fixed
//!
//! Suppose that a step runs at 100 IOPS, and the drive stalls for a second. A tool that waits for
//! the stalled I/O and then carries on records one slow I/O. But an application would have had 100
//! requests waiting in that second. Leaving those out is called *coordinated omission*, and it
//! makes the tail latency look far better than it is.
//!
//! So every I/O's due time is fixed from the start of the step, whatever the drive does, and its
//! latency counts from that time. A worker that has fallen behind sends as fast as its queue allows
//! until it has caught up. I/Os that are still unsent when the step ends are its [`UnsentIos`], and
//! they count in the latencies too.
//!
//! # Poisson arrivals
//!
//! With `arrivals = "poisson"`, each gap between two of a worker's due times is multiplied by an
//! exponential random number whose mean is 1. The schedule is still independent of the drive.
//!
//! # Several workers
//!
//! The step has one schedule, and its workers take the schedule's I/Os in rotation. Each worker
//! works out its own due times, without talking to the others. They all reach the end of the
//! schedule together, so the step has the same rate with any number of workers.

use rand_xoshiro::Xoshiro256PlusPlus;
use ssdrig_model::task::{IoAmount, Load};
use ssdrig_model::units::Rate;

use super::Phase;
use super::quota::Quota;
use super::random::draw_exponential;
use super::size_mix::{DrawnSize, SizeMix};

const NS_PER_SECOND: f64 = 1e9;

/// One worker's position in a step's schedule.
///
/// Call [`begin_phase`](Self::begin_phase) first, and again when a warm-up ends. Then
/// [`due_ns`](Self::due_ns) is the time of the worker's next I/O. Call [`advance`](Self::advance)
/// once that I/O has been sent.
#[derive(Debug)]
pub(super) struct RateSchedule {
    rate: Rate,
    worker: u32,
    workers: u32,
    mean_block_bytes: f64,
    /// When the current phase began, on the device's clock.
    phase_began_ns: u64,
    spacing: Spacing,
    poisson: Option<Box<PoissonArrivals>>,
}

/// The state of a schedule whose gaps are random. Both times count from the start of the phase.
#[derive(Debug)]
struct PoissonArrivals {
    rng: Xoshiro256PlusPlus,
    /// When the worker's next I/O would be due if the gaps were not random.
    regular_due_ns: f64,
    due_ns: f64,
}

/// How far apart the I/Os of a schedule are.
#[derive(Debug)]
enum Spacing {
    /// The step has one block size, so its I/Os are due at even intervals.
    Even {
        /// The worker's share of the I/Os, or `None` if only time ends the step.
        quota: Option<Quota>,
        phase: Phase,
        /// How many I/Os the worker has sent in this phase.
        sent_ios: u64,
    },
    /// The step has a mix of sizes, so an I/O's due time can depend on the sizes of all the I/Os
    /// before it.
    MixedSizes(Box<SizeSequence>),
}

/// The sizes of all the I/Os of a step, in the order in which they are due.
///
/// Every worker draws this same sequence from a generator with the same seed, and skips the I/Os of
/// the other workers. That is how a worker knows how many bytes are due before its own next I/O.
#[derive(Debug)]
struct SizeSequence {
    mix: SizeMix,
    /// The generator as it is at the start of the sequence.
    initial_rng: Xoshiro256PlusPlus,
    rng: Xoshiro256PlusPlus,
    /// The step's limit in bytes, if it has one.
    step_limit_bytes: Option<u64>,
    /// The limit of the current phase, or `u64::MAX` if it has none. A warm-up never has one.
    phase_limit_bytes: u64,
    /// What all the workers are due to send before this worker's next I/O.
    before_next: IoAmount,
    /// The size of this worker's next I/O.
    next_size: DrawnSize,
}

/// A worker's position in a schedule with a mix of sizes.
#[derive(Debug, Clone, Copy)]
pub(super) struct MixPosition {
    /// The size of the worker's next I/O.
    pub next_size: DrawnSize,
    /// How many bytes all the workers together have left to send, counting from that I/O.
    pub remaining_bytes: u64,
}

/// I/Os that were due at even intervals, and have not been sent.
#[derive(Debug, Clone, Copy)]
pub(super) struct UnsentIos {
    first_due_ns: u64,
    interval_ns: f64,
    count: u64,
}

impl RateSchedule {
    /// Makes the schedule of a step with one block size.
    pub fn even(rate: Rate, load: &Load, worker: u32, quota: Option<Quota>) -> Self {
        let spacing = Spacing::Even { quota, phase: Phase::Measured, sent_ios: 0 };
        Self::new(rate, load, worker, spacing)
    }

    /// Makes the schedule of a step with a mix of sizes. All the step's workers must be given the
    /// same `shared_rng`.
    pub fn with_mixed_sizes(
        rate: Rate,
        load: &Load,
        worker: u32,
        mix: SizeMix,
        shared_rng: Xoshiro256PlusPlus,
    ) -> Self {
        let sequence = SizeSequence {
            mix,
            initial_rng: shared_rng.clone(),
            rng: shared_rng,
            step_limit_bytes: load.bytes,
            phase_limit_bytes: u64::MAX,
            before_next: IoAmount::default(),
            next_size: DrawnSize::default(),
        };
        Self::new(rate, load, worker, Spacing::MixedSizes(Box::new(sequence)))
    }

    fn new(rate: Rate, load: &Load, worker: u32, spacing: Spacing) -> Self {
        Self {
            rate,
            worker,
            workers: load.options.workers,
            mean_block_bytes: load.mean_block_bytes(),
            phase_began_ns: 0,
            spacing,
            poisson: None,
        }
    }

    /// Makes the gaps between the I/Os random.
    pub fn with_poisson_arrivals(self, rng: Xoshiro256PlusPlus) -> Self {
        let poisson = PoissonArrivals { rng, regular_due_ns: 0.0, due_ns: 0.0 };
        Self { poisson: Some(Box::new(poisson)), ..self }
    }

    /// Starts the schedule from its beginning at `now_ns`. A warm-up therefore uses up none of the
    /// step's I/Os.
    pub fn begin_phase(&mut self, new_phase: Phase, now_ns: u64) {
        self.phase_began_ns = now_ns;
        match &mut self.spacing {
            Spacing::Even { phase, sent_ios, .. } => {
                *phase = new_phase;
                *sent_ios = 0;
            }
            Spacing::MixedSizes(sequence) => {
                sequence.restart(new_phase);
                sequence.skip(self.worker);
            }
        }

        let first_due_ns = self.regular_due_ns();
        if let Some(poisson) = &mut self.poisson {
            poisson.regular_due_ns = first_due_ns;
            poisson.due_ns = first_due_ns;
        }
    }

    /// Moves on to the worker's next I/O.
    #[inline]
    pub fn advance(&mut self) {
        match &mut self.spacing {
            Spacing::Even { sent_ios, .. } => *sent_ios += 1,
            Spacing::MixedSizes(sequence) => sequence.skip(self.workers),
        }
        if self.poisson.is_some() {
            self.draw_next_arrival();
        }
    }

    fn draw_next_arrival(&mut self) {
        let regular_due_ns = self.regular_due_ns();
        let Some(poisson) = &mut self.poisson else { return };
        let regular_gap_ns = regular_due_ns - poisson.regular_due_ns;
        poisson.due_ns += regular_gap_ns * draw_exponential(&mut poisson.rng);
        poisson.regular_due_ns = regular_due_ns;
    }

    /// Returns when the worker's next I/O is due. After the worker's last I/O, this is when the
    /// whole step ends.
    #[inline]
    pub fn due_ns(&self) -> u64 {
        let into_phase_ns = match &self.poisson {
            Some(poisson) => poisson.due_ns,
            None => self.regular_due_ns(),
        };
        self.phase_began_ns.saturating_add(into_phase_ns.round() as u64)
    }

    /// Returns how far into the phase the worker's next I/O is due, if the gaps are not random.
    #[inline]
    fn regular_due_ns(&self) -> f64 {
        match &self.spacing {
            Spacing::Even { quota: Some(quota), phase: Phase::Measured, sent_ios } => {
                self.time_to_send_ns(quota.total)
                    * quota.fraction_before(*sent_ios, self.worker, self.workers)
            }
            Spacing::Even { sent_ios, .. } => {
                let stagger = f64::from(self.worker) / f64::from(self.workers);
                (*sent_ios as f64 + stagger) * self.interval_ns()
            }
            Spacing::MixedSizes(sequence) => self.time_to_send_ns(sequence.before_next),
        }
    }

    /// Returns the worker's position, if the step has a mix of sizes.
    #[inline]
    pub fn mix_position(&self) -> Option<MixPosition> {
        match &self.spacing {
            Spacing::Even { .. } => None,
            Spacing::MixedSizes(sequence) => Some(MixPosition {
                next_size: sequence.next_size,
                remaining_bytes: sequence.remaining_bytes(),
            }),
        }
    }

    /// Returns the worker's I/Os that were due before `deadline_ns`, and have not been sent.
    pub fn unsent_before(&self, deadline_ns: u64) -> UnsentIos {
        let first_due_ns = self.due_ns();
        let interval_ns = self.interval_ns();

        let remaining_ios = match &self.spacing {
            Spacing::Even { quota: Some(quota), sent_ios, .. } => quota.own_ios - sent_ios,
            Spacing::Even { quota: None, .. } => u64::MAX,
            // Billions of I/Os may remain, which is too many to draw a size for each, so their
            // number is estimated from the mean size.
            Spacing::MixedSizes(sequence) => {
                let cycle_bytes = self.mean_block_bytes * f64::from(self.workers);
                (sequence.remaining_bytes() as f64 / cycle_bytes).ceil() as u64
            }
        };

        // Taking off one nanosecond makes up for the rounding in `due_ns`.
        let late_ns = deadline_ns.saturating_sub(first_due_ns).saturating_sub(1);
        let due_ios = (late_ns as f64 / interval_ns).ceil() as u64;
        UnsentIos { first_due_ns, interval_ns, count: due_ios.min(remaining_ios) }
    }

    /// Returns the mean time between two of the worker's own I/Os.
    #[inline]
    fn interval_ns(&self) -> f64 {
        match &self.spacing {
            Spacing::Even { quota: Some(quota), phase: Phase::Measured, .. }
                if quota.passes > 1 || !quota.is_in_every_full_cycle(self.workers) =>
            {
                self.time_to_send_ns(quota.total) / quota.own_ios as f64
            }
            _ => NS_PER_SECOND * f64::from(self.workers) / self.rate.iops(self.mean_block_bytes),
        }
    }

    /// Returns how long `amount` takes at the step's rate.
    #[inline]
    fn time_to_send_ns(&self, amount: IoAmount) -> f64 {
        match self.rate {
            Rate::Ios(per_second) => amount.ios as f64 * NS_PER_SECOND / per_second as f64,
            Rate::Bytes(per_second) => amount.bytes as f64 * NS_PER_SECOND / per_second as f64,
        }
    }
}

impl SizeSequence {
    /// Goes back to the first I/O of the sequence.
    fn restart(&mut self, phase: Phase) {
        self.rng = self.initial_rng.clone();
        self.phase_limit_bytes = match phase {
            Phase::WarmUp => u64::MAX,
            Phase::Measured => self.step_limit_bytes.unwrap_or(u64::MAX),
        };
        self.before_next = IoAmount::default();
        self.next_size = self.mix.draw(&mut self.rng);
    }

    /// Moves on by this many I/Os, or to the end of the step if that comes first.
    fn skip(&mut self, ios: u32) {
        for _ in 0..ios {
            if self.remaining_bytes() == 0 {
                break;
            }
            self.before_next.ios += 1;
            self.before_next.bytes += u64::from(self.next_size.bytes);
            self.next_size = self.mix.draw(&mut self.rng);
        }
    }

    fn remaining_bytes(&self) -> u64 {
        self.phase_limit_bytes.saturating_sub(self.before_next.bytes)
    }
}

impl UnsentIos {
    /// Calls `report(wait_ns, count)` with how long the I/Os had waited at `now_ns`, longest first.
    ///
    /// I/Os whose waits are within a thousandth of each other are reported as one group, with their
    /// mean wait. So there are few calls even if there are billions of I/Os.
    pub fn report_waits(self, now_ns: u64, mut report: impl FnMut(u64, u64)) {
        let longest_wait_ns = now_ns.saturating_sub(self.first_due_ns) as f64;
        let mut reported = 0;
        while reported < self.count {
            let wait_ns = longest_wait_ns - reported as f64 * self.interval_ns;
            // The first I/O is a group of its own, so that the maximum latency is exact.
            let similar_ios =
                if reported == 0 { 1 } else { (wait_ns / 1000.0 / self.interval_ns) as u64 };
            let count = similar_ios.clamp(1, self.count - reported);

            let mean_wait_ns = wait_ns - (count - 1) as f64 / 2.0 * self.interval_ns;
            report(mean_wait_ns as u64, count);
            reported += count;
        }
    }
}
