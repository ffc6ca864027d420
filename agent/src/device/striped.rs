//! RAID-0: several lanes of another device, as one drive.
//!
//! The stripes of one I/O that fall on one member lie side by side there, so each member gets at
//! most one I/O for it, as it would from a kernel that merges requests.

use std::io;
use std::ops::Range;
use std::time::Duration;

use crate::engine::{Completion, Device, Io, Meters, Op, is_transient};
use crate::pattern::Found;

#[derive(Debug, Clone, Copy)]
pub(crate) struct Stripe<'a> {
    pub bytes: u64,
    /// The members' names.
    pub members: &'a [String],
}

/// Each of its lanes is as many of the other device's as the stripe has members.
#[derive(Debug)]
pub(crate) struct Striped<'a, D> {
    device: D,
    stripe: Stripe<'a>,
    depth: usize,
    /// For each lane and slot, how many members have yet to answer, and what the others said.
    slots: Vec<(usize, io::Result<u32>)>,
    /// For each of the other device's lanes, its I/Os that have not succeeded.
    owed: Vec<usize>,
    answers: Vec<Completion>,
}

impl Stripe<'_> {
    fn row_bytes(self) -> u64 {
        self.bytes * self.members.len() as u64
    }

    /// The most of an I/O of `bytes` that can fall on one member.
    pub fn largest_share(self, bytes: usize) -> usize {
        bytes.min(((bytes as u64).div_ceil(self.row_bytes()) * self.bytes) as usize)
    }

    /// The members that hold any of a range of the volume.
    pub fn members_under(self, range: Range<u64>) -> impl Iterator<Item = usize> {
        let stripes = range.start / self.bytes..range.end.div_ceil(self.bytes);
        let count = self.members.len();
        stripes.take(count).map(move |stripe| (stripe % count as u64) as usize)
    }

    /// The volume's address for one of a member's own.
    fn in_volume(self, member: usize, offset: u64) -> u64 {
        (offset / self.bytes)
            .wrapping_mul(self.row_bytes())
            .wrapping_add(member as u64 * self.bytes + offset % self.bytes)
    }

    /// The part of `io` that falls on `member`, at that member's own address.
    fn share(self, io: Io, member: usize) -> Io {
        let held_below = |address: u64| {
            let in_last_row =
                (address % self.row_bytes()).saturating_sub(member as u64 * self.bytes);
            address / self.row_bytes() * self.bytes + in_last_row.min(self.bytes)
        };
        let offset = held_below(io.offset);
        Io { offset, bytes: (held_below(io.offset + u64::from(io.bytes)) - offset) as u32, ..io }
    }
}

impl<'a, D: Device> Striped<'a, D> {
    pub fn new(device: D, stripe: Stripe<'a>, lanes: usize, depth: usize) -> Self {
        let inner_lanes = lanes * stripe.members.len();
        let slots = (0..lanes * depth).map(|_| (0, Ok(0))).collect();
        Self {
            device,
            stripe,
            depth,
            slots,
            owed: vec![0; inner_lanes],
            answers: Vec::with_capacity(depth * inner_lanes),
        }
    }

    /// Each member, with its lane in the other device.
    fn members(&self, lane: usize) -> impl Iterator<Item = (usize, usize)> + use<D> {
        let count = self.stripe.members.len();
        (0..count).zip(lane * count..)
    }
}

impl<D: Device> Device for Striped<'_, D> {
    fn submit(&mut self, lane: usize, slot: usize, io: Io) {
        for (member, inner) in self.members(lane) {
            let share = self.stripe.share(io, member);
            if share.bytes > 0 || matches!(io.op, Op::Flush | Op::Erase) {
                self.slots[lane * self.depth + slot].0 += 1;
                self.owed[inner] += 1;
                self.device.submit(inner, slot, share);
            }
        }
    }

    fn expect(&mut self, lane: usize, io: Io) {
        for (member, inner) in self.members(lane) {
            let share = self.stripe.share(io, member);
            if share.bytes > 0 {
                self.device.expect(inner, share);
            }
        }
    }

    fn reap(&mut self, deadline_ns: u64, done: &mut Vec<Completion>) -> io::Result<()> {
        self.device.reap(deadline_ns, &mut self.answers)?;
        let count = self.stripe.members.len();
        for Completion { lane: inner, slot, result } in self.answers.drain(..) {
            let (lane, name) = (inner / count, &self.stripe.members[inner % count]);
            if result.as_ref().err().is_none_or(is_transient) {
                self.owed[inner] -= 1;
            }
            let (waiting, so_far) = &mut self.slots[lane * self.depth + slot];
            if let Ok(moved) = *so_far {
                let named =
                    |error: io::Error| io::Error::new(error.kind(), format!("{name}: {error}"));
                *so_far = result.map(|more| moved + more).map_err(named);
            }
            *waiting -= 1;
            if *waiting == 0 {
                done.push(Completion { lane, slot, result: std::mem::replace(so_far, Ok(0)) });
            }
        }
        Ok(())
    }

    fn now_ns(&self) -> u64 {
        self.device.now_ns()
    }

    fn inspect(
        &mut self,
        lane: usize,
        slot: usize,
        io: Io,
        tell: &mut dyn FnMut(Range<u64>, Found),
    ) {
        let stripe = self.stripe;
        for (member, inner) in self.members(lane) {
            self.device.inspect(inner, slot, stripe.share(io, member), &mut |range, found| {
                let mut start = range.start;
                while start < range.end {
                    let bytes = range.end.min((start + 1).next_multiple_of(stripe.bytes)) - start;
                    let at = stripe.in_volume(member, start);
                    let found = match found {
                        Found::Misplaced(home) => {
                            Found::Misplaced(stripe.in_volume(member, home + start - range.start))
                        }
                        found => found,
                    };
                    tell(at..at + bytes, found);
                    start += bytes;
                }
            });
        }
    }

    fn check(&mut self, lane: usize) -> Result<(), String> {
        self.members(lane).try_for_each(|(member, inner)| {
            self.device
                .check(inner)
                .map_err(|why| format!("{}: {why}", self.stripe.members[member]))
        })
    }

    fn obstacle(&self, lane: usize) -> Option<String> {
        self.members(lane).find_map(|(member, inner)| {
            Some(format!("{}: {}", self.stripe.members[member], self.device.obstacle(inner)?))
        })
    }

    fn host_paused(&self) -> Duration {
        self.device.host_paused()
    }

    fn meters(&mut self, lane: usize) -> Meters {
        let each: Vec<_> = self.members(lane).map(|(_, inner)| self.device.meters(inner)).collect();
        Meters {
            flash_bytes: each.iter().map(|meters| meters.flash_bytes).sum(),
            microjoules: each.iter().map(|meters| meters.microjoules).sum(),
        }
    }

    fn culprits(&mut self, lane: usize) -> Vec<usize> {
        let guilty = self
            .members(lane)
            .filter(|(_, inner)| self.owed[*inner] > 0 || self.device.check(*inner).is_err());
        guilty.map(|(member, _)| member).collect()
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
            count in 1u64..6,
            bytes in 1u64..9,
            offset in 0u64..200,
            length in 1u32..100,
        ) {
            let members = vec![String::new(); count as usize];
            let stripe = Stripe { bytes, members: &members };
            for member in 0..count {
                let ours = (offset..offset + u64::from(length)).filter(|at| at / bytes % count == member);
                let expected: Vec<_> = ours.map(|at| at / bytes / count * bytes + at % bytes).collect();
                let share = stripe.share(Io { op: Op::Read, offset, bytes: length }, member as usize);
                prop_assert_eq!(Vec::from_iter(share.offset..share.offset + u64::from(share.bytes)), expected);
                let back = stripe.in_volume(member as usize, share.offset);
                prop_assert!(share.bytes == 0 || (back >= offset && back / bytes % count == member));
                prop_assert_eq!(stripe.members_under(offset..offset + u64::from(length)).any(|it| it as u64 == member), share.bytes > 0);
                prop_assert!(share.bytes as usize <= stripe.largest_share(length as usize));
            }
        }
    }
}
