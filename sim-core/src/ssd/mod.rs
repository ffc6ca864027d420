//! One SSD: a controller, its flash translation layer (FTL), and the flash behind them.
//!
//! This file is the controller, which turns a command into operations of the [`ftl`]. The FTL and
//! its garbage collector ([`gc`]) decide where data goes, and [`flash`] works out how long that
//! takes. [`geometry`] defines the words that they all use, such as *unit* (4 KiB of the host's
//! addresses) and *granule* (256 bytes of flash).

mod flash;
mod frontier;
mod ftl;
mod gc;
mod geometry;
#[cfg(test)]
mod invariants;
mod l2p;
mod prefetch;
mod reverse_map;
mod superblocks;

use std::io;
use std::ops::Range;

pub(crate) use geometry::{Geometry, UNIT_BYTES};

use self::ftl::Ftl;
use self::geometry::{GRANULE_BYTES, GRANULES_PER_UNIT};
use crate::command::{Command, Counters, INCOMPRESSIBLE, Op, StampMode};
use crate::link::ArrivalTimes;
use crate::spec::SsdSpec;
use crate::timing::{Overhead, Rate, Resource, ns_from_us};
use crate::volatile::VolatileBuffer;

/// The time that the controller takes to unmap one unit for a TRIM.
const TRIM_NS_PER_UNIT: u64 = 10;

/// A time that the simulation never reaches.
const NEVER_NS: u64 = u64::MAX;

/// One SSD controller and its flash.
///
/// # Calling contract
///
/// A long command is split into *fragments*. Pass each fragment of a valid command to
/// [`execute`](Self::execute), in order of arrival. That updates the FTL at once, books (reserves)
/// the time of all the hardware involved, and returns the time at which the fragment will finish.
///
/// An SSD has no clock and does nothing between calls. `execute` first catches up on the garbage
/// collection that the SSD would have done while idle. Call [`run_idle_gc`](Self::run_idle_gc) to
/// do the same before reading the counters.
#[derive(Debug)]
pub(crate) struct Ssd {
    controller: Resource,
    command_ns: u64,
    /// The stage that turns a write's data into what goes on the flash, for example by compressing
    /// it. It works in parallel with the controller's handling of commands.
    encoder: Resource,
    encode_rate: Rate,
    /// The smallest size that a unit can be compressed to.
    min_granules_per_unit: u32,
    /// The time by which every read-modify-write so far has read its old data.
    read_modify_write_ready_ns: u64,
    power_loss_protection: bool,
    ignores_flush: bool,
    /// The writes that a power cut could lose, if the simulation has power cuts.
    pub volatile: Option<Box<VolatileBuffer>>,
    ftl: Ftl,
    /// The number of block erases that all of the flash together is rated for.
    rated_erases: u64,
    /// How long the SSD must be idle before it collects garbage, or [`NEVER_NS`].
    idle_gc_delay_ns: u64,
    /// The time of the next step of idle garbage collection, or [`NEVER_NS`].
    next_idle_gc_ns: u64,
    /// The total time that the controller has worked, for the power model.
    pub busy_ns: u64,
}

impl Ssd {
    /// Builds an empty SSD. Fails if address space for its logical-to-physical (L2P) map cannot be
    /// reserved.
    pub fn new(spec: SsdSpec, capacity_bytes: u64, stamp_mode: StampMode) -> io::Result<Self> {
        let SsdSpec { controller, flash, gc, .. } = spec;
        let min_granules = controller.compresses_to.unwrap_or(1.0) * f64::from(GRANULES_PER_UNIT);
        let blocks = u64::from(flash.dies) * u64::from(flash.blocks_per_die);
        Ok(Self {
            controller: Resource::default(),
            command_ns: ns_from_us(controller.command_us),
            encoder: Resource::default(),
            encode_rate: Rate::from_mb_per_s(controller.encode_mb_per_s.unwrap_or(f64::INFINITY)),
            min_granules_per_unit: (min_granules.ceil() as u32).max(1),
            read_modify_write_ready_ns: 0,
            power_loss_protection: controller.power_loss_protection,
            ignores_flush: spec.quirks.ignores_flush,
            volatile: VolatileBuffer::for_mode(stamp_mode),
            ftl: Ftl::new(spec, capacity_bytes, stamp_mode)?,
            rated_erases: blocks * u64::from(flash.rated_cycles),
            idle_gc_delay_ns: gc.idle.map_or(NEVER_NS, |idle| ns_from_us(idle.after_ms * 1e3)),
            next_idle_gc_ns: NEVER_NS,
            busy_ns: 0,
        })
    }

    /// Adds this SSD's flash writes, erases and wear to the `counters` of its drive.
    pub fn add_flash_counters(&self, counters: &mut Counters) {
        let blocks_erased = self.ftl.flash.blocks_erased;
        let wear_ppm = blocks_erased.saturating_mul(1_000_000) / self.rated_erases;
        counters.flash_bytes_written += self.ftl.granules_written() * GRANULE_BYTES;
        counters.flash_bytes_valid += self.ftl.superblocks.total_valid_granules() * GRANULE_BYTES;
        counters.blocks_erased += blocks_erased;
        counters.wear_ppm = counters.wear_ppm.max(wear_ppm);
    }

    /// Returns the time that the dies have worked, summed over all of them.
    pub fn die_busy_ns(&self) -> u64 {
        self.ftl.flash.die_busy_ns
    }

    /// Returns the stamp (the stand-in for the data) of the write that `offset` holds, if it holds
    /// one and stamps are kept.
    pub fn stamp_at(&self, offset: u64) -> Option<u64> {
        let unit = u32::try_from(offset / UNIT_BYTES).ok()?;
        self.ftl.stamp(unit)
    }

    /// Asks the CPU to prefetch the first L2P entry of a command that will be executed soon.
    #[inline]
    pub fn prefetch_l2p_entry(&self, command: &Command) {
        self.ftl.l2p.prefetch((command.offset / UNIT_BYTES) as u32);
    }

    /// Returns the earliest time at which any command other than a read can finish. The write
    /// buffer accepts data in order, so such a command waits for the writes before it.
    #[inline]
    pub fn blocked_until_ns(&self) -> u64 {
        self.ftl.flash.buffer_accepted_ns()
    }

    /// Does the garbage collection that the SSD would have done between its last command and
    /// `now_ns`.
    #[inline]
    pub fn run_idle_gc(&mut self, now_ns: u64) {
        while self.next_idle_gc_ns < now_ns {
            let did_work = self.ftl.idle_gc_step(self.next_idle_gc_ns);
            self.next_idle_gc_ns = if did_work {
                self.ftl.flash.all_dies_free_ns().max(self.next_idle_gc_ns)
            } else {
                NEVER_NS
            };
        }
    }

    /// Executes one fragment of a command, and returns the time at which it finishes.
    #[inline]
    pub fn execute(&mut self, arrival: ArrivalTimes, command: &Command, overhead: Overhead) -> u64 {
        self.run_idle_gc(arrival.head_ns);

        // The controller decodes the command while the data is still arriving.
        let overhead_ns = overhead.time_ns(self.command_ns);
        let decoded_ns = self.book_controller(arrival.head_ns, overhead_ns);
        let received_ns = decoded_ns.max(arrival.tail_ns);

        let done_ns = match command.op {
            Op::Read => self.ftl.read(received_ns, touched_units(command)),
            Op::Write if self.volatile.is_some() => {
                self.write_through_buffer(command, overhead_ns, decoded_ns, received_ns, arrival)
            }
            Op::Write => self.write(command, overhead_ns, decoded_ns, received_ns),
            Op::Trim => self.trim(received_ns, whole_units(command)),
            Op::Flush => self.flush(received_ns),
            Op::Erase => self.erase(received_ns),
        };
        self.next_idle_gc_ns = done_ns.saturating_add(self.idle_gc_delay_ns);
        done_ns
    }

    /// Executes a write, and returns the time at which the write buffer has accepted it.
    ///
    /// The controller has spent `overhead_ns` on the command, ending at `decoded_ns`. By
    /// `received_ns`, all of the data has arrived too.
    #[inline(always)]
    fn write(
        &mut self,
        command: &Command,
        overhead_ns: u64,
        decoded_ns: u64,
        received_ns: u64,
    ) -> u64 {
        let units = touched_units(command);
        let granules_per_unit = self.granules_per_unit(command);

        let stored_bytes = units.len() as u64 * u64::from(granules_per_unit) * GRANULE_BYTES;
        let encode_ns = self.encode_rate.time_ns(stored_bytes);
        // The controller counts as busy for the longer of the overhead and the encoding. The
        // overhead has been counted already, so only the excess is added.
        self.busy_ns += encode_ns.saturating_sub(overhead_ns);
        let mut ready_ns = self.encoder.book(decoded_ns, encode_ns).max(received_ns);

        // A partly written unit at either end must be read first, to keep the rest of its data.
        let whole = whole_units(command);
        if units != whole {
            ready_ns = ready_ns.max(self.ftl.read(received_ns, units.start..whole.start));
            ready_ns = ready_ns.max(self.ftl.read(received_ns, whole.end..units.end));
            self.read_modify_write_ready_ns = self.read_modify_write_ready_ns.max(ready_ns);
        }
        self.ftl.write(ready_ns, units, granules_per_unit, command.stamp)
    }

    /// Returns the space that each unit of a write takes, once it is compressed.
    #[inline(always)]
    fn granules_per_unit(&self, write: &Command) -> u32 {
        (write.compression_ratio * GRANULES_PER_UNIT)
            .div_ceil(INCOMPRESSIBLE)
            .max(self.min_granules_per_unit)
    }

    /// Executes a write as [`write`](Self::write) does, and records when it is safe from a power cut.
    #[inline(never)]
    fn write_through_buffer(
        &mut self,
        command: &Command,
        overhead_ns: u64,
        decoded_ns: u64,
        received_ns: u64,
        arrival: ArrivalTimes,
    ) -> u64 {
        let mut volatile = self.volatile.take().expect("the simulation has power cuts");
        volatile.forget_safe(arrival.head_ns);
        let units = touched_units(command);
        for unit in units.clone() {
            volatile.push(unit.into(), self.ftl.stamp(unit));
        }

        let page_before = self.ftl.host_frontier.page;
        let accepted_ns = self.write(command, overhead_ns, decoded_ns, received_ns);
        let frontier = self.ftl.host_frontier;
        if self.power_loss_protection {
            // Writes become safe in order, but need not complete in order. So the capacitors must
            // cover a write from its arrival, or it would hold back one that has completed.
            volatile.make_safe(arrival.tail_ns, 0);
        } else if frontier.page != page_before {
            let in_open_page =
                frontier.granules_in_page.div_ceil(self.granules_per_unit(command)) as usize;
            volatile.make_safe(self.ftl.flash.last_page_programmed_ns(), in_open_page);
        }
        self.volatile = Some(volatile);
        accepted_ns
    }

    /// Turns the power on again, and takes back the writes that were in the buffer when it was cut.
    pub fn restore_power(&mut self, now_ns: u64) {
        let Some(volatile) = &mut self.volatile else { return };
        for lost in volatile.restore_power() {
            let unit = lost.unit as u32;
            match lost.old_stamp {
                // The old copy may have been collected already, so it is written anew.
                Some(stamp) => {
                    self.ftl.write(now_ns, unit..unit + 1, GRANULES_PER_UNIT, stamp);
                }
                None => self.ftl.unmap(unit..unit + 1),
            }
        }
    }

    #[cold]
    fn erase(&mut self, at_ns: u64) -> u64 {
        if let Some(volatile) = &mut self.volatile {
            volatile.clear();
        }
        self.ftl.erase_all(at_ns)
    }

    /// Unmaps `units`, and returns the time at which the TRIM finishes.
    #[inline]
    fn trim(&mut self, at_ns: u64, units: Range<u32>) -> u64 {
        let duration_ns = units.len() as u64 * TRIM_NS_PER_UNIT;
        self.ftl.unmap(units);

        // A TRIM can finish only once the writes and GC copies under way are on flash.
        self.ftl.finish_gc_chunk(at_ns);
        let start_ns = self.ftl.flash.all_dies_free_ns().max(at_ns);
        self.book_controller(start_ns, duration_ns)
    }

    /// Executes a flush, and returns the time at which the drive says that every earlier write would
    /// survive a loss of power.
    #[inline(never)]
    fn flush(&mut self, at_ns: u64) -> u64 {
        // The FTL has already placed each earlier write in a page, but the write's data may still
        // be in the encoder or waiting for a read-modify-write. The flush therefore waits for both.
        let ready_ns = at_ns.max(self.encoder.free_ns).max(self.read_modify_write_ready_ns);
        if self.power_loss_protection || self.ignores_flush {
            return ready_ns.max(self.ftl.flash.buffer_accepted_ns());
        }
        let flushed_ns = self.ftl.flush(ready_ns);
        if let Some(volatile) = &mut self.volatile {
            volatile.make_safe(flushed_ns, 0);
        }
        flushed_ns
    }

    /// Books `duration_ns` of the controller's time, and returns the time at which that work ends.
    #[inline]
    fn book_controller(&mut self, earliest_ns: u64, duration_ns: u64) -> u64 {
        self.busy_ns += duration_ns;
        self.controller.book(earliest_ns, duration_ns)
    }
}

/// Returns the units that `command` overlaps, wholly or in part.
#[inline(always)]
fn touched_units(command: &Command) -> Range<u32> {
    let start = command.offset / UNIT_BYTES;
    let end = (command.offset + command.bytes).div_ceil(UNIT_BYTES);
    start as u32..end as u32
}

/// Returns the units that `command` covers completely. The range may be empty.
#[inline(always)]
fn whole_units(command: &Command) -> Range<u32> {
    let start = command.offset.div_ceil(UNIT_BYTES);
    let end = (command.offset + command.bytes) / UNIT_BYTES;
    start as u32..end.max(start) as u32
}
