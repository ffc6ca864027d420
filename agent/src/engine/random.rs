//! The random numbers behind a workload's addresses, block sizes and choice of reads or writes.
//! They all follow from the run's seed, so the same seed gives the same I/Os.

use rand_xoshiro::Xoshiro256PlusPlus;
use rand_xoshiro::rand_core::{Rng, SeedableRng};

/// The number of values that [`draw_32_bits`] can return.
///
/// The engine keeps a probability as a *threshold*, which is the probability times `ALWAYS`. An
/// event happens if a draw is below its threshold. So a threshold of 0 means never, and one of
/// `ALWAYS` means always.
pub(super) const ALWAYS: u64 = 1 << 32;

/// The run's seed, and the numbers that give one worker a random sequence of its own.
#[derive(Debug, Clone, Copy)]
pub(crate) struct WorkerSeed {
    pub seed: u64,
    /// The number of the worker's *bay*, which is one drive or striped volume of the run.
    pub bay: u32,
    pub step: u32,
    pub worker: u32,
    /// The number of the trial, if the step is searching for its rate. The step's own measurement
    /// has 0.
    pub trial: u32,
}

impl WorkerSeed {
    /// Returns the worker's own generator.
    pub(super) fn rng(self) -> Xoshiro256PlusPlus {
        let Self { seed, bay, step, worker, trial } = self;
        // Without scrambling, seed 0 at step 1 would give the same sequence as seed 1 at step 0.
        let scrambled_seed = Xoshiro256PlusPlus::seed_from_u64(seed).next_u64();
        let identity = u64::from(worker) << 56
            | u64::from(trial) << 48
            | u64::from(bay) << 32
            | u64::from(step);
        Xoshiro256PlusPlus::seed_from_u64(scrambled_seed ^ identity)
    }

    /// Returns a generator that gives the same sequence to all the workers of the step on this bay.
    pub(super) fn shared_rng(self) -> Xoshiro256PlusPlus {
        // No real worker has this number.
        Self { worker: u8::MAX.into(), ..self }.rng()
    }
}

/// Returns a random number below [`ALWAYS`], to compare with a threshold.
#[inline(always)]
pub(super) fn draw_32_bits(rng: &mut Xoshiro256PlusPlus) -> u64 {
    rng.next_u64() >> 32
}

/// Returns a random number below `count`.
#[inline(always)]
pub(super) fn draw_below(count: u64, rng: &mut Xoshiro256PlusPlus) -> u64 {
    // The 64 random bits are read as a fraction of 1, and multiplied by `count`. Unlike `%`, this
    // needs no division.
    ((u128::from(rng.next_u64()) * u128::from(count)) >> 64) as u64
}

/// Returns a number from the exponential distribution whose mean is 1.
pub(super) fn draw_exponential(rng: &mut Xoshiro256PlusPlus) -> f64 {
    let uniform = (draw_32_bits(rng) + 1) as f64 / ALWAYS as f64;
    -uniform.ln()
}
