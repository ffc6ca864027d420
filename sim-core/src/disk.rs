//! A hard disk: zones whose transfer rate falls from the outer edge inwards, seek time, rotational
//! latency, and a cache that keeps sequential I/O streaming.

use std::collections::HashMap;

use crate::command::{Command, Op, StampMode};
use crate::link::ArrivalTimes;
use crate::spec::DiskSpec;
use crate::ssd::BASE_UNIT_BYTES;
use crate::timing::{Rate, Resource, ns_from_us};
use crate::volatile::VolatileBuffer;

const MICROSECONDS_PER_MINUTE: f64 = 60e6;

/// One hard disk.
///
/// # Calling contract
///
/// A long command is split into *fragments*. Pass each fragment to [`execute`](Self::execute), in
/// order of arrival. The disk does not reorder commands, so it can tell at once when each will
/// finish.
#[derive(Debug)]
pub(crate) struct Disk {
    capacity_bytes: u64,
    /// The zones in order of address, which is from the outer edge inwards.
    zones: Vec<Zone>,
    revolution_ns: u64,
    shortest_seek_ns: u64,
    longest_seek_ns: u64,
    cache_bytes: u64,
    /// The arm and the platter, which serve one transfer at a time.
    mechanism: Resource,
    /// The address at which the last transfer ended.
    head_offset: u64,
    last_transfer_was_read: bool,
    /// Whether a flush has emptied the cache since the last read or write.
    is_flushed: bool,
    /// The total time that the mechanism has worked, for the power model.
    pub busy_ns: u64,
    /// The stamp of each 4 KiB unit that has been written, if stamps are kept. A stamp is a number
    /// that stands in for a write's data.
    stamps: Option<HashMap<u64, u64>>,
    ignores_flush: bool,
    /// The writes that a power cut could lose, if the simulation has power cuts.
    pub volatile: Option<Box<VolatileBuffer>>,
}

/// A band of tracks that all hold the same amount of data, and so have the same transfer rate.
#[derive(Debug, Clone, Copy)]
struct Zone {
    /// The first address after the zone.
    end_offset: u64,
    rate: Rate,
    track_bytes: u64,
}

impl Disk {
    pub fn new(
        spec: &DiskSpec,
        capacity_bytes: u64,
        ignores_flush: bool,
        stamp_mode: StampMode,
    ) -> Self {
        Self {
            capacity_bytes,
            zones: divide_into_zones(spec, capacity_bytes),
            revolution_ns: ns_from_us(MICROSECONDS_PER_MINUTE / spec.rpm),
            shortest_seek_ns: ns_from_us(spec.shortest_seek_ms * 1e3),
            longest_seek_ns: ns_from_us(spec.longest_seek_ms * 1e3),
            cache_bytes: spec.cache_bytes,
            mechanism: Resource::default(),
            head_offset: 0,
            last_transfer_was_read: false,
            is_flushed: false,
            busy_ns: 0,
            stamps: match stamp_mode {
                StampMode::Keep | StampMode::KeepWithBuffers => Some(HashMap::new()),
                StampMode::Discard => None,
            },
            ignores_flush,
            volatile: VolatileBuffer::for_mode(stamp_mode),
        }
    }

    /// Returns the stamp of the write that `offset` holds, if it holds one and stamps are kept.
    pub fn stamp_at(&self, offset: u64) -> Option<u64> {
        self.stamps.as_ref()?.get(&(offset / BASE_UNIT_BYTES)).copied()
    }

    /// Executes one fragment of a command, and returns the time at which it finishes.
    pub fn execute(&mut self, arrival: ArrivalTimes, command: &Command) -> u64 {
        let at_ns = arrival.tail_ns;
        if matches!(command.op, Op::Read | Op::Write) {
            return self.transfer(arrival, command);
        }
        if command.op == Op::Flush {
            if self.ignores_flush {
                return at_ns;
            }
            self.is_flushed = true;
        }
        self.mechanism.free_ns.max(at_ns)
    }

    /// Turns the power on again, and takes back the writes that were in the cache when it was cut.
    pub fn restore_power(&mut self) {
        let (Some(volatile), Some(stamps)) = (&mut self.volatile, &mut self.stamps) else { return };
        for lost in volatile.restore_power() {
            match lost.old_stamp {
                Some(stamp) => stamps.insert(lost.unit, stamp),
                None => stamps.remove(&lost.unit),
            };
        }
    }

    /// Executes a read or a write, and returns the time of its completion.
    fn transfer(&mut self, arrival: ArrivalTimes, command: &Command) -> u64 {
        let at_ns = arrival.tail_ns;
        let Command { op, offset, bytes, stamp, .. } = *command;
        let is_read = op == Op::Read;
        let zone = self.zone_at(offset);
        // The cache lets the platter run this far ahead of the host's reads, or this far behind the
        // host's writes.
        let cache_ns = zone.rate.time_ns(self.cache_bytes);

        let mut earliest_ns = at_ns;
        let mut positioning_ns = 0;
        if offset != self.head_offset {
            let seek_start_ns = self.mechanism.free_ns.max(at_ns);
            positioning_ns = self.seek_and_rotate_ns(seek_start_ns, offset, zone);
        } else if is_read && self.last_transfer_was_read {
            // The disk has been reading ahead into its cache since the last command.
            earliest_ns = at_ns.saturating_sub(cache_ns);
        } else if self.is_flushed && !self.last_transfer_was_read {
            // The flush emptied the cache, so the disk stopped writing while the platter kept
            // turning. The next sector has passed under the head, and must come round again.
            positioning_ns = self.rest_of_revolution_ns(at_ns);
        }
        let duration_ns = positioning_ns + zone.rate.time_ns(bytes);
        let platter_done_ns = self.mechanism.book(earliest_ns, duration_ns);

        self.busy_ns += duration_ns;
        self.head_offset = offset + bytes;
        self.last_transfer_was_read = is_read;
        self.is_flushed = false;

        if is_read {
            return at_ns.max(platter_done_ns);
        }
        if let Some(stamps) = &mut self.stamps {
            let units = offset / BASE_UNIT_BYTES..(offset + bytes).div_ceil(BASE_UNIT_BYTES);
            for unit in units {
                let old_stamp = stamps.insert(unit, stamp);
                if let Some(volatile) = &mut self.volatile {
                    volatile.push(unit, old_stamp);
                }
            }
        }
        if let Some(volatile) = &mut self.volatile {
            volatile.make_safe(platter_done_ns, 0);
            volatile.forget_safe(arrival.head_ns);
        }
        // A write completes as soon as the cache has room for it.
        at_ns.max(platter_done_ns.saturating_sub(cache_ns))
    }

    fn zone_at(&self, offset: u64) -> Zone {
        let index = self.zones.partition_point(|zone| zone.end_offset <= offset);
        // Rounding can leave the last zone's end just short of the capacity, so an offset past that
        // end counts as in the last zone.
        self.zones[index.min(self.zones.len() - 1)]
    }

    /// Returns the time from `at_ns` until the sector after the last transfer is under the head
    /// again. The wait is 0 for a command that arrives before that transfer ends.
    fn rest_of_revolution_ns(&self, at_ns: u64) -> u64 {
        let late_ns = at_ns.saturating_sub(self.mechanism.free_ns);
        late_ns.next_multiple_of(self.revolution_ns) - late_ns
    }

    /// Returns the time from `start_ns` until `offset` is under the head: the seek, and then the
    /// rotational latency.
    fn seek_and_rotate_ns(&self, start_ns: u64, offset: u64, zone: Zone) -> u64 {
        // The arm accelerates for most of a seek, so the time grows with the distance's square
        // root.
        let distance = self.head_offset.abs_diff(offset) as f64 / self.capacity_bytes as f64;
        let seek_range_ns = self.longest_seek_ns - self.shortest_seek_ns;
        let seek_ns = self.shortest_seek_ns + (seek_range_ns as f64 * distance.sqrt()) as u64;

        // Both angles are measured in time since the start of a revolution.
        let sector_angle_ns = offset % zone.track_bytes * self.revolution_ns / zone.track_bytes;
        let head_angle_ns = (start_ns + seek_ns) % self.revolution_ns;
        let rotate_ns = (sector_angle_ns + self.revolution_ns - head_angle_ns) % self.revolution_ns;
        seek_ns + rotate_ns
    }
}

/// Divides a disk into zones whose rates fall in equal steps from the outer rate to the inner one.
fn divide_into_zones(spec: &DiskSpec, capacity_bytes: u64) -> Vec<Zone> {
    let steps = spec.zones.max(2) - 1;
    let step_mb_per_s = (spec.outer_mb_per_s - spec.inner_mb_per_s) / f64::from(steps);
    let rates_mb_per_s: Vec<f64> =
        (0..spec.zones).map(|zone| spec.outer_mb_per_s - step_mb_per_s * f64::from(zone)).collect();

    // Zones are equally wide, so each holds data in proportion to its rate.
    let sum_of_rates: f64 = rates_mb_per_s.iter().sum();
    let mut sum_so_far = 0.0;
    let mut zones = Vec::new();
    for mb_per_s in rates_mb_per_s {
        sum_so_far += mb_per_s;
        zones.push(Zone {
            end_offset: (capacity_bytes as f64 * sum_so_far / sum_of_rates) as u64,
            rate: Rate::from_mb_per_s(mb_per_s),
            // A rate in MB/s is also the number of bytes in a microsecond.
            track_bytes: (mb_per_s * MICROSECONDS_PER_MINUTE / spec.rpm) as u64,
        });
    }
    zones
}
