//! A hard disk: zones of falling rate, a seek, a rotation, and a cache that keeps a stream flowing.
//! It takes commands in the order in which they come.

use std::collections::HashMap;

use crate::command::{Command, Op};
use crate::link::Passage;
use crate::spec::DiskSpec;
use crate::ssd::UNIT_BYTES;
use crate::timing::{Rate, Server, ns_from_us};

#[derive(Debug)]
pub(crate) struct Disk {
    capacity_bytes: u64,
    zones: Vec<Zone>,
    revolution_ns: u64,
    shortest_seek_ns: u64,
    longest_seek_ns: u64,
    cache_bytes: u64,
    mechanism: Server,
    /// The address under the head, and whether it got there by reading.
    head: (u64, bool),
    /// Whether a flush has emptied the cache since the last read or write.
    is_flushed: bool,
    pub busy_ns: u64,
    stamps: Option<HashMap<u64, u64>>,
}

#[derive(Debug, Clone, Copy)]
struct Zone {
    end: u64,
    rate: Rate,
    track_bytes: u64,
}

impl Disk {
    pub fn new(spec: &DiskSpec, capacity_bytes: u64, keep_stamps: bool) -> Self {
        // Zones are equally wide, so each holds data in proportion to its rate.
        let fall = (spec.outer_mb_per_s - spec.inner_mb_per_s) / f64::from(spec.zones.max(2) - 1);
        let rates: Vec<_> =
            (0..spec.zones).map(|zone| spec.outer_mb_per_s - fall * f64::from(zone)).collect();
        let (all, mut so_far) = (rates.iter().sum::<f64>(), 0.0);
        let zone = |mb_per_s: &f64| {
            so_far += mb_per_s;
            let end = capacity_bytes as f64 * so_far / all;
            let track_bytes = mb_per_s * 60e6 / spec.rpm;
            Zone {
                end: end as u64,
                rate: Rate::from_mb_per_s(*mb_per_s),
                track_bytes: track_bytes as u64,
            }
        };
        Self {
            capacity_bytes,
            zones: rates.iter().map(zone).collect(),
            revolution_ns: ns_from_us(60e6 / spec.rpm),
            shortest_seek_ns: ns_from_us(spec.shortest_seek_ms * 1e3),
            longest_seek_ns: ns_from_us(spec.longest_seek_ms * 1e3),
            cache_bytes: spec.cache_bytes,
            mechanism: Server::default(),
            head: (0, false),
            is_flushed: false,
            busy_ns: 0,
            stamps: keep_stamps.then(HashMap::new),
        }
    }

    pub fn stamp_at(&self, offset: u64) -> Option<u64> {
        self.stamps.as_ref()?.get(&(offset / UNIT_BYTES)).copied()
    }

    /// Does a frame of a command, and returns when it is done.
    pub fn serve(&mut self, arriving: Passage, command: &Command) -> u64 {
        let Command { op, offset, bytes, stamp, .. } = *command;
        let at_ns = arriving.tail_ns;
        if !matches!(op, Op::Read | Op::Write) {
            self.is_flushed |= op == Op::Flush;
            return self.mechanism.free_ns.max(at_ns);
        }
        let zone = self.zones
            [self.zones.partition_point(|zone| zone.end <= offset).min(self.zones.len() - 1)];
        let (reads, cache_ns) = (op == Op::Read, zone.rate.time_ns(self.cache_bytes));
        let (from_ns, reach_ns) = match self.head {
            // The disk has been reading on into its cache since the last command.
            (address, true) if address == offset && reads => (at_ns.saturating_sub(cache_ns), 0),
            // The flush left nothing to write, so the next sector has passed under the head.
            (address, false) if address == offset && self.is_flushed => {
                (at_ns, self.rest_of_turn_ns(at_ns))
            }
            (address, _) if address == offset => (at_ns, 0),
            _ => (at_ns, self.reach_ns(self.mechanism.free_ns.max(at_ns), offset, zone)),
        };
        let cost_ns = reach_ns + zone.rate.time_ns(bytes);
        let done_ns = self.mechanism.book(from_ns, cost_ns);
        (self.head, self.busy_ns) = ((offset + bytes, reads), self.busy_ns + cost_ns);
        self.is_flushed = false;
        if let Some(stamps) = self.stamps.as_mut().filter(|_| !reads) {
            stamps.extend(
                (offset / UNIT_BYTES..(offset + bytes).div_ceil(UNIT_BYTES))
                    .map(|unit| (unit, stamp)),
            );
        }
        at_ns.max(if reads { done_ns } else { done_ns.saturating_sub(cache_ns) })
    }

    /// The time from `at_ns` until the sector after the last transfer is under the head again. It is
    /// 0 for a command that arrives before that transfer ends.
    fn rest_of_turn_ns(&self, at_ns: u64) -> u64 {
        let late_ns = at_ns.saturating_sub(self.mechanism.free_ns);
        late_ns.next_multiple_of(self.revolution_ns) - late_ns
    }

    /// The time from `start_ns` until `offset` is under the head. The arm accelerates for most of a
    /// seek, so that takes the square root of its distance.
    fn reach_ns(&self, start_ns: u64, offset: u64, zone: Zone) -> u64 {
        let distance = self.head.0.abs_diff(offset) as f64 / self.capacity_bytes as f64;
        let seek_ns = self.shortest_seek_ns
            + ((self.longest_seek_ns - self.shortest_seek_ns) as f64 * distance.sqrt()) as u64;
        let sector_ns = offset % zone.track_bytes * self.revolution_ns / zone.track_bytes;
        seek_ns
            + (sector_ns + self.revolution_ns - (start_ns + seek_ns) % self.revolution_ns)
                % self.revolution_ns
    }
}
