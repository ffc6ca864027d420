//! RAID-0: the first lanes of another device, as one drive.
//!
//! The stripes of one I/O that fall on one member lie side by side there, so each member gets at
//! most one I/O for it, as it would from a kernel that merges requests.

use std::io;

use crate::engine::{Completion, Device, Io, Meters, Op};

#[derive(Debug, Clone, Copy)]
pub(crate) struct Stripe<'a> {
    pub bytes: u64,
    /// The members' names.
    pub members: &'a [String],
}

#[derive(Debug)]
pub(crate) struct Striped<'a, D> {
    device: D,
    stripe: Stripe<'a>,
    /// For each slot, how many members have yet to answer, and what the others said.
    slots: Vec<(usize, io::Result<u32>)>,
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
    pub fn new(device: D, stripe: Stripe<'a>, depth: usize) -> Self {
        let answers = Vec::with_capacity(depth * stripe.members.len());
        Self { device, stripe, slots: (0..depth).map(|_| (0, Ok(0))).collect(), answers }
    }
}

impl<D: Device> Device for Striped<'_, D> {
    fn submit(&mut self, _: usize, slot: usize, io: Io) {
        for member in 0..self.stripe.members.len() {
            let share = self.stripe.share(io, member);
            if share.bytes > 0 || matches!(io.op, Op::Flush | Op::Erase) {
                self.slots[slot].0 += 1;
                self.device.submit(member, slot, share);
            }
        }
    }

    fn reap(&mut self, deadline_ns: u64, done: &mut Vec<Completion>) -> io::Result<()> {
        self.device.reap(deadline_ns, &mut self.answers)?;
        for Completion { lane, slot, result } in self.answers.drain(..) {
            let (waiting, so_far) = &mut self.slots[slot];
            if let Ok(moved) = *so_far {
                let name = &self.stripe.members[lane];
                let named =
                    |error: io::Error| io::Error::new(error.kind(), format!("{name}: {error}"));
                *so_far = result.map(|more| moved + more).map_err(named);
            }
            *waiting -= 1;
            if *waiting == 0 {
                done.push(Completion { lane: 0, slot, result: std::mem::replace(so_far, Ok(0)) });
            }
        }
        Ok(())
    }

    fn now_ns(&self) -> u64 {
        self.device.now_ns()
    }

    fn check(&mut self, _: usize) -> Result<(), String> {
        let mut members = self.stripe.members.iter().enumerate();
        members.try_for_each(|(lane, name)| {
            self.device.check(lane).map_err(|why| format!("{name}: {why}"))
        })
    }

    fn meters(&mut self, _: usize) -> Meters {
        let each: Vec<_> =
            (0..self.stripe.members.len()).map(|lane| self.device.meters(lane)).collect();
        Meters {
            flash_bytes: each.iter().map(|meters| meters.flash_bytes).sum(),
            microjoules: each.iter().map(|meters| meters.microjoules).sum(),
        }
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
                prop_assert!(share.bytes as usize <= stripe.largest_share(length as usize));
            }
        }
    }
}
