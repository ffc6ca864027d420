//! One SSD: a controller, its flash translation layer, and the flash behind them.

mod cleaning;
mod flash;
mod ftl;
mod geometry;
mod log;
mod map;
mod prefetch;
mod victims;

use std::io;

pub(crate) use geometry::{Geometry, UNIT_BYTES};

use self::ftl::Ftl;
use self::geometry::{GRANULE_BYTES, GRANULES_PER_UNIT};
use crate::command::{Command, Counters, Op};
use crate::link::Passage;
use crate::spec::SsdSpec;
use crate::timing::{Rate, Server, ns_from_us};

/// The controller's time to drop one unit from its map.
const TRIM_NS_PER_UNIT: u64 = 10;

#[derive(Debug)]
pub(crate) struct Ssd {
    controller: Server,
    command_ns: u64,
    encoder: Server,
    encode_rate: Rate,
    /// The fewest granules that a unit is compressed to.
    least_granules: u32,
    /// When the old data of every unit that was written in part has been read.
    merged_ns: u64,
    power_loss_protection: bool,
    ftl: Ftl,
    rated_erases: u64,
    /// How long it waits before it cleans in idle time, and from when it will do so next.
    idle_after_ns: u64,
    idle_from_ns: u64,
    /// The time that the controller has worked.
    pub busy_ns: u64,
}

impl Ssd {
    pub fn new(spec: SsdSpec, capacity_bytes: u64, keep_stamps: bool) -> io::Result<Self> {
        let SsdSpec { controller, flash, cleaning, .. } = spec;
        let least = controller.compresses_to.unwrap_or(1.0) * f64::from(GRANULES_PER_UNIT);
        Ok(Self {
            controller: Server::default(),
            command_ns: ns_from_us(controller.command_us),
            encoder: Server::default(),
            encode_rate: Rate::from_mb_per_s(controller.encode_mb_per_s.unwrap_or(f64::INFINITY)),
            least_granules: (least.ceil() as u32).max(1),
            merged_ns: 0,
            power_loss_protection: controller.power_loss_protection,
            ftl: Ftl::new(spec, capacity_bytes, keep_stamps)?,
            rated_erases: u64::from(flash.dies)
                * u64::from(flash.blocks_per_die)
                * u64::from(flash.rated_cycles),
            idle_after_ns: cleaning.idle.map_or(u64::MAX, |idle| ns_from_us(idle.after_ms * 1e3)),
            idle_from_ns: u64::MAX,
            busy_ns: 0,
        })
    }

    /// Adds this SSD's share to its drive's `counters`.
    pub fn count(&self, counters: &mut Counters) {
        let erased = self.ftl.flash.blocks_erased;
        counters.flash_bytes_written += self.ftl.granules_written() * GRANULE_BYTES;
        counters.flash_bytes_valid += self.ftl.victims.total_valid() * GRANULE_BYTES;
        counters.blocks_erased += erased;
        counters.wear_ppm =
            counters.wear_ppm.max(erased.saturating_mul(1_000_000) / self.rated_erases);
    }

    /// The time that all of its dies have worked.
    pub fn die_ns(&self) -> u64 {
        self.ftl.flash.die_ns
    }

    pub fn stamp_at(&self, offset: u64) -> Option<u64> {
        self.ftl.stamp((offset / UNIT_BYTES).try_into().ok()?)
    }

    /// Fetches the map for a write that is on its way.
    #[inline]
    pub fn expect(&self, command: &Command) {
        self.ftl.map.prefetch((command.offset / UNIT_BYTES) as u32);
    }

    /// No command but a read can be done before this, because the buffer takes data in order.
    #[inline]
    pub fn blocked_until_ns(&self) -> u64 {
        self.ftl.flash.taken_ns()
    }

    /// Does the cleaning that it would have done by `now_ns`, having had no command meanwhile.
    #[inline]
    pub fn rest(&mut self, now_ns: u64) {
        while self.idle_from_ns < now_ns {
            self.idle_from_ns = match self.ftl.clean_a_little(self.idle_from_ns) {
                true => self.ftl.flash.quiet_ns().max(self.idle_from_ns),
                false => u64::MAX,
            };
        }
    }

    /// Does one frame of a command, and returns when it is done.
    #[inline]
    pub fn serve(&mut self, arriving: Passage, command: &Command, leads: bool) -> u64 {
        self.rest(arriving.head_ns);
        let begun_ns = self.work(arriving.head_ns, self.command_ns * u64::from(leads));
        let at_ns = begun_ns.max(arriving.tail_ns);
        let (start, end) = (command.offset, command.offset + command.bytes);
        let touched = (start / UNIT_BYTES) as u32..end.div_ceil(UNIT_BYTES) as u32;
        let covered = start.div_ceil(UNIT_BYTES) as u32..(end / UNIT_BYTES) as u32;
        let done_ns = match command.op {
            Op::Read => self.ftl.read(at_ns, touched),
            Op::Write => {
                let granules = (command.entropy * GRANULES_PER_UNIT)
                    .div_ceil(1 << 16)
                    .max(self.least_granules);
                let encode_ns = self
                    .encode_rate
                    .time_ns(touched.len() as u64 * u64::from(granules) * GRANULE_BYTES);
                self.busy_ns += encode_ns.saturating_sub(self.command_ns * u64::from(leads));
                let mut ready_ns = self.encoder.book(begun_ns, encode_ns).max(at_ns);
                // A unit that is written in part is read first, to keep the rest of it.
                if touched != covered {
                    let ends =
                        [touched.start..covered.start, covered.end.max(covered.start)..touched.end];
                    ready_ns = ends
                        .into_iter()
                        .fold(ready_ns, |ready_ns, it| ready_ns.max(self.ftl.read(at_ns, it)));
                    self.merged_ns = self.merged_ns.max(ready_ns);
                }
                self.ftl.write(ready_ns, touched, granules, command.stamp)
            }
            Op::Trim => {
                let cost_ns = covered.len() as u64 * TRIM_NS_PER_UNIT;
                self.ftl.trim(covered.start..covered.end.max(covered.start));
                // The map can forget a range only once the writes and copies under way have landed.
                self.ftl.finish_chunk(at_ns);
                self.work(self.ftl.flash.quiet_ns().max(at_ns), cost_ns)
            }
            Op::Flush => self.flush(at_ns),
            Op::Erase => self.ftl.erase(at_ns),
        };
        self.idle_from_ns = done_ns.saturating_add(self.idle_after_ns);
        done_ns
    }

    /// Returns when every write that came before would survive a loss of power.
    #[inline(never)]
    fn flush(&mut self, at_ns: u64) -> u64 {
        // An earlier write is already in its page, though its data may not be ready until later.
        let ready_ns = at_ns.max(self.encoder.free_ns).max(self.merged_ns);
        if self.power_loss_protection {
            return ready_ns.max(self.ftl.flash.taken_ns());
        }
        self.ftl.flush(ready_ns)
    }

    #[inline]
    fn work(&mut self, at_ns: u64, cost_ns: u64) -> u64 {
        self.busy_ns += cost_ns;
        self.controller.book(at_ns, cost_ns)
    }
}
