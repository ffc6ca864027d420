//! One SSD: a controller, its flash translation layer, and the flash behind them.

mod flash;
mod ftl;
mod geometry;
mod log;
mod map;
mod victims;

use std::io;

pub(crate) use geometry::{Geometry, UNIT_BYTES};

use self::flash::Flash;
use self::ftl::Ftl;
use self::geometry::GRANULES_PER_UNIT;
use crate::command::{Command, Counters, Op};
use crate::spec::DriveSpec;
use crate::timing::{Server, ns_from_us};

/// The controller's time to drop one unit from its map.
const TRIM_NS_PER_UNIT: u64 = 10;

#[derive(Debug)]
pub(crate) struct Ssd {
    controller: Server,
    command_ns: u64,
    ftl: Ftl,
    host_bytes_read: u64,
    host_bytes_written: u64,
}

impl Ssd {
    pub fn new(spec: &DriveSpec, keep_stamps: bool) -> io::Result<Self> {
        let geometry = Geometry::new(spec.capacity_bytes, &spec.flash, &spec.cleaning);
        let flash = Flash::new(&spec.flash, spec.controller.write_buffer_bytes);
        Ok(Self {
            controller: Server::default(),
            command_ns: ns_from_us(spec.controller.command_us),
            ftl: Ftl::new(geometry, flash, keep_stamps)?,
            host_bytes_read: 0,
            host_bytes_written: 0,
        })
    }

    pub fn counters(&self) -> Counters {
        Counters {
            host_bytes_read: self.host_bytes_read,
            host_bytes_written: self.host_bytes_written,
            flash_bytes_written: self.ftl.flash_bytes_written(),
            blocks_erased: self.ftl.flash.blocks_erased,
        }
    }

    pub fn stamp_at(&self, offset: u64) -> Option<u64> {
        self.ftl.stamp((offset / UNIT_BYTES).try_into().ok()?)
    }

    /// Warms the CPU's cache for a command that is on its way.
    #[inline]
    pub fn expect(&self, command: &Command) {
        self.ftl.prefetch((command.offset / UNIT_BYTES) as u32);
    }

    /// Does a command, or one frame of it, that arrives `at_ns`. Returns when it is done.
    pub fn serve(&mut self, at_ns: u64, command: &Command, leads: bool) -> u64 {
        let at_ns = self.controller.book(at_ns, self.command_ns * u64::from(leads));
        let (start, end) = (command.offset, command.offset + command.bytes);
        let touched = (start / UNIT_BYTES) as u32..end.div_ceil(UNIT_BYTES) as u32;
        let covered = start.div_ceil(UNIT_BYTES) as u32..(end / UNIT_BYTES) as u32;
        match command.op {
            Op::Read => {
                self.host_bytes_read += command.bytes;
                self.ftl.read(at_ns, touched)
            }
            Op::Write => {
                self.host_bytes_written += command.bytes;
                // A unit that is written in part is read first, to keep the rest of it.
                let head = self.ftl.read(at_ns, touched.start..covered.start);
                let tail = self.ftl.read(at_ns, covered.end.max(covered.start)..touched.end);
                self.ftl.write(head.max(tail), touched, GRANULES_PER_UNIT, command.stamp)
            }
            Op::Trim => {
                let cost_ns = covered.len() as u64 * TRIM_NS_PER_UNIT;
                self.ftl.trim(covered);
                // The map can forget a range only once the buffered writes to it have landed.
                self.controller.book(self.ftl.flash.drained_ns().max(at_ns), cost_ns)
            }
            Op::Flush => self.ftl.flash.drained_ns().max(at_ns),
            Op::Erase => self.ftl.erase(at_ns),
        }
    }
}
