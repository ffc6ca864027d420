//! What an SSD's addresses hold, and what a power cut takes back.
//!
//! A *stamp* is a number that stands in for the data of one *piece*, which is 4 KiB of addresses.
//! Usually a piece is a unit, and the FTL carries its stamp along with it.

use std::ops::Range;

use super::Ssd;
use super::geometry::{BASE_UNIT_BYTES, GRANULES_PER_UNIT};
use crate::command::Command;
use crate::link::ArrivalTimes;

impl Ssd {
    /// Returns the stamp of the write that `offset` holds, if it holds one and stamps are kept.
    pub fn stamp_at(&self, offset: u64) -> Option<u64> {
        let unit = u32::try_from(offset >> self.ftl.geometry.unit_bits).ok()?;
        let unit_stamp = self.ftl.stamp(unit)?;
        match &self.fine_stamps {
            Some(stamps) => stamps.get(&(offset / BASE_UNIT_BYTES)).copied(),
            None => Some(unit_stamp),
        }
    }

    /// Executes a write as [`write`](Self::write) does. It also records the write's stamps, and
    /// when they are safe from a power cut.
    #[inline(never)]
    pub(super) fn write_with_records(
        &mut self,
        command: &Command,
        overhead_ns: u64,
        decoded_ns: u64,
        received_ns: u64,
        arrival: ArrivalTimes,
    ) -> u64 {
        let end_offset = command.offset + command.bytes;
        let pieces = command.offset / BASE_UNIT_BYTES..end_offset.div_ceil(BASE_UNIT_BYTES);
        if let Some(mut volatile) = self.volatile.take() {
            volatile.forget_safe(arrival.head_ns);
            for piece in pieces.clone() {
                volatile.push(piece, self.stamp_at(piece * BASE_UNIT_BYTES));
            }
            self.volatile = Some(volatile);
        }
        if let Some(stamps) = &mut self.fine_stamps {
            stamps.extend(pieces.map(|piece| (piece, command.stamp)));
        }

        let page_before = self.ftl.host_frontier.page;
        let done_ns = self.write(command, overhead_ns, decoded_ns, received_ns);
        let frontier = self.ftl.host_frontier;
        let units_in_open_page =
            frontier.granules_in_page.div_ceil(self.granules_per_unit(command));
        let pieces_in_open_page = u64::from(units_in_open_page) * self.pieces_per_unit();

        let Some(volatile) = &mut self.volatile else { return done_ns };
        if self.power_loss_protection {
            // Writes become safe in order, but need not complete in order. So the capacitors must
            // cover a write from its arrival, or it would hold back one that has completed.
            volatile.make_safe(arrival.tail_ns, 0);
        } else if frontier.page != page_before {
            let programmed_ns = self.ftl.flash.last_page_programmed_ns();
            volatile.make_safe(programmed_ns, pieces_in_open_page as usize);
        }
        done_ns
    }

    /// Turns the power on again, and takes back the writes that were in the buffer when it was cut.
    pub fn restore_power(&mut self, now_ns: u64) {
        let Some(volatile) = &mut self.volatile else { return };
        for lost in volatile.restore_power() {
            let unit = (lost.unit / self.pieces_per_unit()) as u32;
            match (lost.old_stamp, &mut self.fine_stamps) {
                (Some(stamp), fine_stamps) => {
                    if let Some(stamps) = fine_stamps {
                        stamps.insert(lost.unit, stamp);
                    }
                    // The old copy may have been collected already, so it is written anew.
                    self.ftl.write(now_ns, unit..unit + 1, GRANULES_PER_UNIT, stamp);
                }
                // The rest of a large unit may hold data, so the unit stays mapped.
                (None, Some(stamps)) => {
                    stamps.remove(&lost.unit);
                }
                (None, None) => self.ftl.unmap(unit..unit + 1),
            }
        }
    }

    /// Forgets the stamps of the pieces of `units`, which are being trimmed.
    pub(super) fn forget_fine_stamps(&mut self, units: &Range<u32>) {
        let pieces_per_unit = self.pieces_per_unit();
        let pieces =
            u64::from(units.start) * pieces_per_unit..u64::from(units.end) * pieces_per_unit;
        if let Some(stamps) = &mut self.fine_stamps {
            stamps.extract_if(pieces, |_, _| true).for_each(drop);
        }
    }

    fn pieces_per_unit(&self) -> u64 {
        self.ftl.geometry.unit_bytes() / BASE_UNIT_BYTES
    }
}
