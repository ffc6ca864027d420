//! One SSD: a controller, its flash translation layer (FTL), and the flash behind them.
//!
//! This file is the controller, which turns a command into operations of the [`ftl`]. The FTL and
//! its garbage collector ([`gc`]) decide where data goes, and [`flash`] works out how long that
//! takes. [`geometry`] defines the words that they all use, such as *unit* and *granule*.

mod flash;
mod frontier;
mod ftl;
mod gc;
mod geometry;
#[cfg(test)]
mod invariants;
mod l2p;
mod prefetch;
mod read_ahead;
mod reverse_map;
mod slc_cache;
mod stamps;
mod superblocks;
mod thermal;

use std::collections::BTreeMap;
use std::io;

pub(crate) use geometry::{BASE_UNIT_BYTES, Geometry};

use self::ftl::Ftl;
use self::geometry::GRANULES_PER_UNIT;
use self::read_ahead::ReadAhead;
use self::thermal::{Activity, Thermal};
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
    write_command_ns: u64,
    write_latency_ns: u64,
    read_unit_ns: u64,
    read_ahead: Option<ReadAhead>,
    journal: MapJournal,
    parity_share: f64,
    thermal: Option<Thermal>,
    /// The stamp of each 4 KiB that has been written, if stamps are kept and a unit is larger than
    /// that. The FTL has only one stamp for each unit.
    fine_stamps: Option<BTreeMap<u64, u64>>,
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

/// The changes to the map that the controller keeps on flash, so as to find its data after a
/// restart. They have flash of their own, which needs no garbage collection.
#[derive(Debug, Default)]
struct MapJournal {
    bytes_per_write: u64,
    /// The address at which the previous write ended. A write that starts there only lengthens the
    /// last entry.
    next_offset: u64,
    bytes_in_page: u64,
    bytes_written: u64,
}

impl Ssd {
    /// Builds an empty SSD. Fails if address space for its logical-to-physical (L2P) map cannot be
    /// reserved.
    pub fn new(spec: SsdSpec, capacity_bytes: u64, stamp_mode: StampMode) -> io::Result<Self> {
        let SsdSpec { controller, flash, gc, .. } = spec;
        let min_granules = controller.compresses_to.unwrap_or(1.0) * f64::from(GRANULES_PER_UNIT);
        let blocks = u64::from(flash.dies) * u64::from(flash.blocks_per_die);
        let data_blocks = (blocks as f64 * (1.0 - flash.parity_share)) as u64;
        let needs_fine_stamps =
            stamp_mode != StampMode::Discard && controller.unit_bytes() > BASE_UNIT_BYTES;
        Ok(Self {
            controller: Resource::default(),
            command_ns: ns_from_us(controller.command_us),
            write_command_ns: ns_from_us(
                controller.write_command_us.unwrap_or(controller.command_us),
            ),
            write_latency_ns: ns_from_us(controller.write_latency_us),
            read_unit_ns: ns_from_us(controller.read_unit_us),
            read_ahead: controller.read_ahead_bytes.map(ReadAhead::new),
            journal: MapJournal {
                bytes_per_write: controller.map_bytes_per_write.into(),
                ..MapJournal::default()
            },
            parity_share: flash.parity_share,
            thermal: spec
                .thermal
                .zip(spec.power)
                .map(|(thermal, power)| Thermal::new(thermal, power)),
            fine_stamps: if needs_fine_stamps { Some(BTreeMap::new()) } else { None },
            encoder: Resource::default(),
            encode_rate: Rate::from_mb_per_s(controller.encode_mb_per_s.unwrap_or(f64::INFINITY)),
            min_granules_per_unit: (min_granules.ceil() as u32).max(1),
            read_modify_write_ready_ns: 0,
            power_loss_protection: controller.power_loss_protection,
            ignores_flush: spec.quirks.ignores_flush,
            volatile: VolatileBuffer::for_mode(stamp_mode),
            ftl: Ftl::new(spec, capacity_bytes, stamp_mode)?,
            rated_erases: data_blocks * u64::from(flash.rated_cycles),
            idle_gc_delay_ns: gc.idle.map_or(NEVER_NS, |idle| ns_from_us(idle.after_ms * 1e3)),
            next_idle_gc_ns: NEVER_NS,
            busy_ns: 0,
        })
    }

    /// Adds this SSD's flash writes, erases, wear and heat to the `counters` of its drive.
    pub fn add_counters(&self, now_ns: u64, counters: &mut Counters) {
        let granule_bytes = self.ftl.geometry.granule_bytes();
        let data_bytes = self.ftl.granules_written() * granule_bytes + self.journal.bytes_written;
        let parity_bytes = data_bytes as f64 * self.parity_share / (1.0 - self.parity_share);
        counters.flash_bytes_written += data_bytes + parity_bytes as u64;
        counters.flash_bytes_valid += self.ftl.superblocks.total_valid_granules() * granule_bytes;

        let blocks_erased = self.ftl.flash.blocks_erased;
        let wear_ppm = blocks_erased.saturating_mul(1_000_000) / self.rated_erases;
        counters.blocks_erased += blocks_erased;
        counters.wear_ppm = counters.wear_ppm.max(wear_ppm);

        if let Some(thermal) = &self.thermal {
            thermal.add_counters(self.activity(now_ns), counters);
        }
    }

    fn activity(&self, now_ns: u64) -> Activity {
        Activity { now_ns, busy_ns: self.busy_ns, die_busy_ns: self.die_busy_ns() }
    }

    /// Returns the time that the dies have worked, summed over all of them.
    pub fn die_busy_ns(&self) -> u64 {
        self.ftl.flash.die_busy_ns
    }

    /// Asks the CPU to prefetch the first L2P entry of a command that will be executed soon.
    #[inline]
    pub fn prefetch_l2p_entry(&self, command: &Command) {
        self.ftl.l2p.prefetch((command.offset >> self.ftl.geometry.unit_bits) as u32);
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

        let mut start_ns = arrival.head_ns;
        if self.thermal.is_some() {
            start_ns = self.throttle(start_ns, command);
        }

        // The controller decodes the command while the data is still arriving.
        let command_ns =
            if command.op == Op::Write { self.write_command_ns } else { self.command_ns };
        let overhead_ns = overhead.time_ns(command_ns);
        let decoded_ns = self.book_controller(start_ns, overhead_ns);
        let received_ns = decoded_ns.max(arrival.tail_ns);

        let done_ns = match command.op {
            Op::Read => self.read(received_ns, command, overhead),
            Op::Write if self.volatile.is_some() || self.fine_stamps.is_some() => {
                self.write_with_records(command, overhead_ns, decoded_ns, received_ns, arrival)
            }
            Op::Write => self.write(command, overhead_ns, decoded_ns, received_ns),
            Op::Trim => self.trim(received_ns, command),
            Op::Flush => self.flush(received_ns),
            Op::Erase => self.erase(received_ns),
        };
        self.next_idle_gc_ns = done_ns.saturating_add(self.idle_gc_delay_ns);
        done_ns
    }

    /// Returns the time at which an SSD that may be too hot lets a command begin.
    #[inline(never)]
    fn throttle(&mut self, at_ns: u64, command: &Command) -> u64 {
        let activity = self.activity(at_ns);
        let thermal = self.thermal.as_mut().expect("the model has a temperature");
        let data_bytes = if command.op == Op::Trim { 0 } else { command.bytes };
        thermal.admit(activity, data_bytes)
    }

    /// Executes a read, and returns the time at which its data is in the controller.
    #[inline(always)]
    fn read(&mut self, mut at_ns: u64, command: &Command, overhead: Overhead) -> u64 {
        if let Some(read_ahead) = &mut self.read_ahead
            && let Some(ready_ns) = read_ahead.serve(at_ns, command, overhead, &mut self.ftl)
        {
            return ready_ns;
        }

        let units = self.ftl.geometry.touched_units(command.offset, command.bytes);
        if self.read_unit_ns > 0 {
            // The command's own overhead covers its first unit.
            let further_units = units.len() as u64 - u64::from(overhead == Overhead::Charged);
            at_ns = self.book_controller(at_ns, further_units * self.read_unit_ns);
        }
        self.ftl.read(at_ns, units)
    }

    /// Executes a write, and returns the time at which the drive says that it is done.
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
        let geometry = &self.ftl.geometry;
        let units = geometry.touched_units(command.offset, command.bytes);
        let whole = geometry.whole_units(command.offset, command.bytes);
        let granules_per_unit = self.granules_per_unit(command);

        let stored_bytes =
            units.len() as u64 * u64::from(granules_per_unit) * geometry.granule_bytes();
        let encode_ns = self.encode_rate.time_ns(stored_bytes);
        // The controller counts as busy for the longer of the overhead and the encoding. The
        // overhead has been counted already, so only the excess is added.
        self.busy_ns += encode_ns.saturating_sub(overhead_ns);
        let mut ready_ns = self.encoder.book(decoded_ns, encode_ns).max(received_ns);

        // A partly written unit at either end must be read first, to keep the rest of its data.
        if units != whole {
            ready_ns = ready_ns.max(self.ftl.read(received_ns, units.start..whole.start));
            ready_ns = ready_ns.max(self.ftl.read(received_ns, whole.end..units.end));
            self.read_modify_write_ready_ns = self.read_modify_write_ready_ns.max(ready_ns);
        }
        let accepted_ns = self.ftl.write(ready_ns, units, granules_per_unit, command.stamp);
        if self.journal.bytes_per_write > 0 {
            self.record_in_journal(accepted_ns, command);
        }
        accepted_ns + self.write_latency_ns
    }

    /// Adds a write to the map's journal, and programs each page of the journal that this fills.
    #[inline(never)]
    fn record_in_journal(&mut self, at_ns: u64, write: &Command) {
        let journal = &mut self.journal;
        if write.offset != journal.next_offset {
            journal.bytes_in_page += journal.bytes_per_write;
        }
        journal.next_offset = write.offset + write.bytes;

        let geometry = &self.ftl.geometry;
        let page_bytes = u64::from(geometry.granules_per_page) * geometry.granule_bytes();
        while journal.bytes_in_page >= page_bytes {
            journal.bytes_in_page -= page_bytes;
            journal.bytes_written += page_bytes;
            self.ftl.flash.program_map_page(at_ns);
        }
    }

    /// Returns the space that each unit of a write takes, once it is compressed.
    #[inline(always)]
    fn granules_per_unit(&self, write: &Command) -> u32 {
        (write.compression_ratio * GRANULES_PER_UNIT)
            .div_ceil(INCOMPRESSIBLE)
            .max(self.min_granules_per_unit)
    }

    #[cold]
    fn erase(&mut self, at_ns: u64) -> u64 {
        if let Some(volatile) = &mut self.volatile {
            volatile.clear();
        }
        if let Some(stamps) = &mut self.fine_stamps {
            stamps.clear();
        }
        self.ftl.erase_all(at_ns)
    }

    /// Unmaps the units that a TRIM covers, and returns the time at which it finishes.
    #[inline]
    fn trim(&mut self, at_ns: u64, command: &Command) -> u64 {
        let units = self.ftl.geometry.whole_units(command.offset, command.bytes);
        self.forget_fine_stamps(&units);
        let duration_ns = units.len() as u64 * TRIM_NS_PER_UNIT;
        self.ftl.unmap(units);

        // A TRIM can finish only once the writes and GC copies under way are on flash.
        self.ftl.finish_gc_chunk(at_ns);
        let start_ns = self.ftl.flash.all_dies_free_ns().max(at_ns);
        self.book_controller(start_ns, duration_ns)
    }

    /// Executes a flush, and returns the time at which the drive says that every earlier write
    /// would survive a loss of power.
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
