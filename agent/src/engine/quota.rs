//! Divides a step's fixed number of I/Os among its workers, if the step has one block size.
//!
//! The workers take the step's I/Os in rotation. One I/O from each worker makes a *cycle*. One
//! visit to each block of the step's address range (its span) makes a *pass*. If the blocks do not
//! divide evenly among the workers, each pass ends with a partial cycle, in which only some workers
//! have an I/O.

use std::ops::Range;

use ssdrig_model::plan::Access;
use ssdrig_model::task::{IoAmount, Load};

use super::addresses::Addresses;

/// One worker's share of a step that has a fixed number of I/Os.
#[derive(Debug, Clone, Copy)]
pub(super) struct Quota {
    /// How many I/Os this worker sends.
    pub own_ios: u64,
    /// What all the workers send together.
    pub total: IoAmount,
    /// How many passes the step makes over its span, each of which the workers divide in the same
    /// way. A step that does not make whole passes, or that has hot zones, counts as one pass.
    pub passes: u64,
    /// How many workers come before this one in the partial cycle that ends a pass.
    pub place_in_partial_cycle: u64,
}

impl Quota {
    /// Returns the share of `worker`, or `None` if only time ends the step. `addresses` are that
    /// worker's own. `extents` are the ranges that all the workers cover together.
    pub fn for_worker(
        load: &Load,
        extents: &[Range<u64>],
        addresses: &Addresses,
        worker: u32,
    ) -> Option<Self> {
        let total = total_amount(load, extents)?;
        let worker = u64::from(worker);
        let workers = u64::from(load.options.workers);

        let has_passes = !matches!(addresses, Addresses::Zones(_) | Addresses::Precondition(..));
        let passes = if load.access == Access::SinglePass {
            1
        } else if total.ios % load.block_count() == 0 && has_passes {
            total.ios / load.block_count()
        } else {
            // The step does not make whole passes, so its I/Os are simply shared out in rotation.
            let own_ios = total.ios.saturating_sub(worker).div_ceil(workers);
            return Some(Self { own_ios, total, passes: 1, place_in_partial_cycle: worker });
        };

        // Whole passes are divided just as the blocks are, so that every block is visited equally
        // often. In a random step, the blocks that are left over belong to the first workers. In a
        // sequential step, the workers that get one are evenly spaced among all the workers.
        let place_in_partial_cycle = if matches!(addresses, Addresses::Sequential { .. }) {
            let leftover_blocks = total.ios / passes % workers;
            leftover_blocks * worker / workers
        } else {
            worker
        };
        let own_ios = passes * addresses.ios_per_pass(load.block_bytes);
        Some(Self { own_ios, total, passes, place_in_partial_cycle })
    }

    /// Returns the fraction of the step's I/Os that come before the worker's own I/O number
    /// `index`.
    #[inline]
    pub fn fraction_before(&self, index: u64, worker: u32, workers: u32) -> f64 {
        if index >= self.own_ios {
            return 1.0;
        }
        if !self.is_in_every_full_cycle(workers) {
            // The workers cannot rotate, so each spreads its own I/Os evenly over the step.
            let stagger = f64::from(worker) / f64::from(workers);
            return (index as f64 + stagger) / self.own_ios as f64;
        }

        let workers = u64::from(workers);
        let own_per_pass = self.own_ios / self.passes;
        let total_per_pass = self.total.ios / self.passes;
        let pass = index / own_per_pass;
        let cycle = index % own_per_pass;

        let is_full_cycle = cycle < total_per_pass / workers;
        let place = if is_full_cycle { u64::from(worker) } else { self.place_in_partial_cycle };
        (pass * total_per_pass + cycle * workers + place) as f64 / self.total.ios as f64
    }

    /// Returns whether the worker has exactly one I/O in every full cycle. That may not be so in a
    /// verify step of many small extents, because each extent is divided on its own.
    #[inline]
    pub fn is_in_every_full_cycle(&self, workers: u32) -> bool {
        let full_cycles = self.total.ios / self.passes / u64::from(workers);
        (full_cycles..=full_cycles + 1).contains(&(self.own_ios / self.passes))
    }
}

/// Returns what all the workers of `load` send together, or `None` if only time ends the step.
fn total_amount(load: &Load, extents: &[Range<u64>]) -> Option<IoAmount> {
    let block_bytes = u64::from(load.block_bytes);

    // A fill or a verify covers its extents exactly once, and the last block of each may be short.
    if load.access == Access::SinglePass {
        let mut total = IoAmount::default();
        for extent in extents {
            let bytes = extent.end - extent.start;
            total.ios += bytes.div_ceil(block_bytes);
            total.bytes += bytes;
        }
        return Some(total);
    }

    let ios = load.bytes?.div_ceil(block_bytes);
    Some(IoAmount { ios, bytes: ios.saturating_mul(block_bytes) })
}
