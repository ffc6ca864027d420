//! RAID-0: a device that presents several drives of another device as one striped volume. Those
//! drives are the volume's *members*. A *lane* is the index by which a device addresses a drive,
//! and a *stripe* is the chunk of consecutive bytes that lies on one member (what md calls a
//! chunk).
//!
//! The stripes of one I/O that fall on one member lie side by side on that member. So each member
//! gets at most one I/O for each I/O to the volume, as it would from a kernel that merges requests.

use std::io;
use std::ops::Range;
use std::time::Duration;

use crate::engine::{Completion, Device, DriveCounters, Io, Op, is_transient};
use crate::pattern::FoundData;

/// How a volume's addresses map to its members. A *row* is one stripe from each member.
#[derive(Debug, Clone)]
pub(crate) struct StripeMap {
    /// How many consecutive bytes of the volume lie on one member.
    pub stripe_bytes: u64,
    /// The members' names, in order. An error names the member that it came from.
    pub member_names: Vec<String>,
}

/// A volume on top of an inner device. Each lane of the volume is made of consecutive lanes of
/// the inner device, one for each member.
#[derive(Debug)]
pub(crate) struct StripedDevice<D> {
    inner: D,
    map: StripeMap,
    depth: usize,
    /// The I/O in each slot of each lane. There are `depth` slots for each lane.
    slots: Vec<SplitIo>,
    /// For each inner lane, how many of its I/Os are outstanding or have failed.
    outstanding_or_failed: Vec<usize>,
    /// Room for the inner device's completions, which is kept so that a reap does not allocate.
    inner_completions: Vec<Completion>,
}

/// One I/O to the volume, which has been split among the members.
#[derive(Debug)]
struct SplitIo {
    /// How many members have yet to complete their piece of the I/O.
    pending_count: usize,
    /// The bytes that the members have moved so far, or the first error of any member.
    result: io::Result<u32>,
}

impl StripeMap {
    fn member_count(&self) -> usize {
        self.member_names.len()
    }

    fn row_bytes(&self) -> u64 {
        self.stripe_bytes * self.member_count() as u64
    }

    /// Returns the most of an I/O of `io_bytes` that can fall on one member.
    pub fn max_member_bytes(&self, io_bytes: usize) -> usize {
        let rows = (io_bytes as u64).div_ceil(self.row_bytes());
        io_bytes.min((rows * self.stripe_bytes) as usize)
    }

    /// Returns the members that hold any of this `range` of the volume.
    pub fn members_under(&self, range: Range<u64>) -> impl Iterator<Item = usize> {
        let stripes = range.start / self.stripe_bytes..range.end.div_ceil(self.stripe_bytes);
        let count = self.member_count();
        stripes.take(count).map(move |stripe| (stripe % count as u64) as usize)
    }

    /// Converts an `offset` on one member to an address of the volume. The arithmetic wraps,
    /// because the offset may have been decoded from misplaced data, and so may be far outside the
    /// drive.
    fn volume_offset(&self, member: usize, offset: u64) -> u64 {
        let row_start = (offset / self.stripe_bytes).wrapping_mul(self.row_bytes());
        row_start.wrapping_add(member as u64 * self.stripe_bytes + offset % self.stripe_bytes)
    }

    /// Returns how many bytes `member` holds of the volume's addresses below `address`.
    fn member_bytes_below(&self, member: usize, address: u64) -> u64 {
        let in_whole_rows = address / self.row_bytes() * self.stripe_bytes;
        let in_last_row =
            (address % self.row_bytes()).saturating_sub(member as u64 * self.stripe_bytes);
        in_whole_rows + in_last_row.min(self.stripe_bytes)
    }

    /// Returns the piece of `io` that falls on `member`, at that member's own address. The piece
    /// has no bytes if the I/O misses the member.
    fn member_io(&self, io: Io, member: usize) -> Io {
        let start = self.member_bytes_below(member, io.offset);
        let end = self.member_bytes_below(member, io.range().end);
        Io { offset: start, bytes: (end - start) as u32, ..io }
    }

    /// Passes on what a read `found` in a `range` of one member, converted to the volume's
    /// addresses. The range may cover several stripes, which are not adjacent in the volume.
    fn report_found(
        &self,
        member: usize,
        range: Range<u64>,
        found: FoundData,
        on_found: &mut dyn FnMut(Range<u64>, FoundData),
    ) {
        let mut start = range.start;
        while start < range.end {
            let end = range.end.min((start + 1).next_multiple_of(self.stripe_bytes));
            let found = match found {
                FoundData::Misplaced(belongs_at) => FoundData::Misplaced(
                    self.volume_offset(member, belongs_at + start - range.start),
                ),
                other => other,
            };
            let volume_start = self.volume_offset(member, start);
            on_found(volume_start..volume_start + (end - start), found);
            start = end;
        }
    }
}

impl<D: Device> StripedDevice<D> {
    /// Makes a volume with `lane_count` lanes, each of which holds up to `depth` I/Os.
    pub fn new(inner: D, map: StripeMap, lane_count: usize, depth: usize) -> Self {
        let inner_lane_count = lane_count * map.member_count();
        let empty_slot = || SplitIo { pending_count: 0, result: Ok(0) };
        Self {
            inner,
            map,
            depth,
            slots: std::iter::repeat_with(empty_slot).take(lane_count * depth).collect(),
            outstanding_or_failed: vec![0; inner_lane_count],
            inner_completions: Vec::with_capacity(depth * inner_lane_count),
        }
    }

    /// Returns each member's index, with the inner device's lane that leads to that member from the
    /// volume's `lane`.
    fn members(&self, lane: usize) -> impl Iterator<Item = (usize, usize)> + use<D> {
        let count = self.map.member_count();
        (0..count).zip(lane * count..)
    }
}

impl<D: Device> Device for StripedDevice<D> {
    fn submit(&mut self, lane: usize, slot: usize, io: Io) {
        for (member, inner_lane) in self.members(lane) {
            let member_io = self.map.member_io(io, member);
            // A flush or an erase has no bytes, and goes to every member.
            if member_io.bytes > 0 || matches!(io.op, Op::Flush | Op::Erase) {
                self.slots[lane * self.depth + slot].pending_count += 1;
                self.outstanding_or_failed[inner_lane] += 1;
                self.inner.submit(inner_lane, slot, member_io);
            }
        }
    }

    fn announce_write(&mut self, lane: usize, io: Io) {
        for (member, inner_lane) in self.members(lane) {
            let member_io = self.map.member_io(io, member);
            if member_io.bytes > 0 {
                self.inner.announce_write(inner_lane, member_io);
            }
        }
    }

    fn reap(&mut self, deadline_ns: u64, done: &mut Vec<Completion>) -> io::Result<()> {
        self.inner.reap(deadline_ns, &mut self.inner_completions)?;

        let member_count = self.map.member_count();
        for Completion { lane: inner_lane, slot, result } in self.inner_completions.drain(..) {
            // A failed I/O stays in the count, so that its member can be blamed afterwards.
            let has_failed = result.as_ref().is_err_and(|error| !is_transient(error));
            if !has_failed {
                self.outstanding_or_failed[inner_lane] -= 1;
            }

            let lane = inner_lane / member_count;
            let split = &mut self.slots[lane * self.depth + slot];
            if let Ok(moved_bytes) = split.result {
                split.result = match result {
                    Ok(member_bytes) => Ok(moved_bytes + member_bytes),
                    Err(error) => {
                        let name = &self.map.member_names[inner_lane % member_count];
                        Err(io::Error::new(error.kind(), format!("{name}: {error}")))
                    }
                };
            }

            split.pending_count -= 1;
            if split.pending_count == 0 {
                let result = std::mem::replace(&mut split.result, Ok(0));
                done.push(Completion { lane, slot, result });
            }
        }
        Ok(())
    }

    fn now_ns(&self) -> u64 {
        self.inner.now_ns()
    }

    fn recognise_read(
        &mut self,
        lane: usize,
        slot: usize,
        io: Io,
        on_found: &mut dyn FnMut(Range<u64>, FoundData),
    ) {
        for (member, inner_lane) in self.members(lane) {
            let member_io = self.map.member_io(io, member);
            self.inner.recognise_read(inner_lane, slot, member_io, &mut |range, found| {
                self.map.report_found(member, range, found, on_found);
            });
        }
    }

    fn check_present(&mut self, lane: usize) -> Result<(), String> {
        for (member, inner_lane) in self.members(lane) {
            if let Err(why) = self.inner.check_present(inner_lane) {
                return Err(format!("{}: {why}", self.map.member_names[member]));
            }
        }
        Ok(())
    }

    fn write_obstacle(&self, lane: usize) -> Option<String> {
        for (member, inner_lane) in self.members(lane) {
            if let Some(obstacle) = self.inner.write_obstacle(inner_lane) {
                return Some(format!("{}: {obstacle}", self.map.member_names[member]));
            }
        }
        None
    }

    fn host_paused(&self) -> Duration {
        self.inner.host_paused()
    }

    fn cut_power(&mut self, lane: usize) {
        for (_, inner_lane) in self.members(lane) {
            self.inner.cut_power(inner_lane);
        }
    }

    /// Adds up the members' counters. The volume has a counter only if every member has it.
    fn counters(&mut self, lane: usize) -> DriveCounters {
        let of_members: Vec<DriveCounters> =
            self.members(lane).map(|(_, inner_lane)| self.inner.counters(inner_lane)).collect();
        DriveCounters {
            flash_bytes: of_members.iter().map(|member| member.flash_bytes).sum(),
            microjoules: of_members.iter().map(|member| member.microjoules).sum(),
        }
    }

    /// Returns the members that have failed an I/O, have not answered one, or are gone.
    fn failed_members(&mut self, lane: usize) -> Vec<usize> {
        let mut failed = Vec::new();
        for (member, inner_lane) in self.members(lane) {
            if self.outstanding_or_failed[inner_lane] > 0
                || self.inner.check_present(inner_lane).is_err()
            {
                failed.push(member);
            }
        }
        failed
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use ssdrig_model::fixtures::seeded;

    use super::*;

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn each_member_gets_just_the_bytes_that_raid_0_puts_on_it(
            member_count in 1u64..6,
            stripe_bytes in 1u64..9,
            offset in 0u64..200,
            io_bytes in 1u32..100,
        ) {
            let member_names = vec![String::new(); member_count as usize];
            let map = StripeMap { stripe_bytes, member_names };
            let io = Io { op: Op::Read, offset, bytes: io_bytes };
            // These two formulas are RAID-0, one byte at a time.
            let member_at = |address: u64| (address / stripe_bytes % member_count) as usize;
            let member_offset_of = |address: u64| {
                address / stripe_bytes / member_count * stripe_bytes + address % stripe_bytes
            };

            for member in 0..member_count as usize {
                let member_io = map.member_io(io, member);
                let on_member = io.range().filter(|address| member_at(*address) == member);
                let expected: Vec<u64> = on_member.map(member_offset_of).collect();
                prop_assert_eq!(Vec::from_iter(member_io.range()), expected);
                prop_assert!(
                    member_io.bytes as usize <= map.max_member_bytes(io_bytes as usize)
                );

                let is_listed = map.members_under(io.range()).any(|listed| listed == member);
                prop_assert_eq!(is_listed, member_io.bytes > 0);
                if member_io.bytes > 0 {
                    let first_address = map.volume_offset(member, member_io.offset);
                    prop_assert!(first_address >= offset);
                    prop_assert_eq!(member_at(first_address), member);
                }
            }
        }
    }
}
