//! One drive, as the host sees it. Each drive sits in a numbered *bay* of the simulation.
//!
//! A drive consists of *members*. An ordinary drive has one member, which is an SSD or a hard disk.
//! A drive with a RAID-0 bridge chip stripes its addresses across several.

mod member;
mod striping;

use std::io;

pub(crate) use member::{InboxEntry, Member};
pub(crate) use striping::{Fragment, SplitProgress};

use self::member::Medium;
use crate::command::{Command, CommandError, Counters, Op, StampMode};
use crate::faults::{Faults, SilentCorruption};
use crate::host::HostTime;
use crate::link::Link;
use crate::model::Bay;
use crate::spec::{DriveSpec, PowerSpec};

/// One drive: its members, its scheduled faults, and its counts of the host's I/O.
///
/// # Calling contract
///
/// The simulation passes each command to [`accept`](Self::accept). If the command is to be
/// executed, the simulation splits it with [`next_fragment`](Self::next_fragment), and delivers
/// each fragment to its [`Member`].
#[derive(Debug)]
pub(crate) struct Drive {
    spec: DriveSpec,
    can_trim: bool,
    can_erase: bool,
    pub members: Vec<Member>,
    pub faults: Faults,
    pub host_time: Option<HostTime>,
    host_bytes_read: u64,
    host_bytes_written: u64,
}

/// The place where a drive is attached to a bus that it shares with other drives.
#[derive(Debug, Clone, Copy)]
pub(crate) struct BusPort {
    /// The index of the bus among the simulation's links.
    pub link: usize,
    pub port: usize,
}

impl Drive {
    /// Builds the drive for `bay`, and appends the drive's own links to `links`.
    pub fn new(
        bay: &Bay,
        bus: Option<BusPort>,
        links: &mut Vec<Link>,
        stamp_mode: StampMode,
    ) -> io::Result<Self> {
        let spec = bay.drive.clone();
        let mut add_link = |link| {
            links.push(link);
            links.len() - 1
        };

        // Every member's route starts with these links.
        let mut common_route = Vec::new();
        if let Some(bus) = bus {
            common_route.push(bus.link);
        }
        // The bridge's own processing is simulated as one more link. It comes before the drive's
        // link, because a bridge must take a command in before the command's data may cross that
        // link.
        if let Some(bridge) = &spec.bridge {
            common_route.push(add_link(Link::for_bridge(bridge)));
        }
        let mut drive_link = Link::new(&spec.link);
        drive_link.has_fan_in = spec.bridge.is_some();
        common_route.push(add_link(drive_link));

        let mut members = Vec::new();
        for _ in 0..spec.member_count() {
            let mut route = common_route.clone();
            if let Some(bridge) = &spec.bridge {
                route.push(add_link(Link::new(&bridge.link)));
            }
            let bus_port = bus.map_or(0, |bus| bus.port);
            members.push(Member::new(&spec, route, bus_port, stamp_mode)?);
        }

        Ok(Self {
            can_trim: bay.can_trim(),
            can_erase: bay.can_erase(),
            members,
            faults: Faults::new(&spec.faults),
            host_time: spec.host.map(HostTime::new),
            host_bytes_read: 0,
            host_bytes_written: 0,
            spec,
        })
    }

    /// Decides whether a command that is submitted at `now_ns` will succeed, and counts its bytes
    /// if so. If a scheduled fault silently corrupts a successful write, returns that corruption.
    #[inline]
    pub fn accept(
        &mut self,
        now_ns: u64,
        command: &Command,
    ) -> Result<Option<SilentCorruption>, CommandError> {
        self.validate(command)?;
        let corruption = self.faults.inject(now_ns, command)?;
        match command.op {
            Op::Read => self.host_bytes_read += command.bytes,
            Op::Write => self.host_bytes_written += command.bytes,
            Op::Trim | Op::Flush | Op::Erase => {}
        }
        Ok(corruption)
    }

    /// Checks that the drive supports `command`, and that the command's range is valid.
    #[inline]
    fn validate(&self, command: &Command) -> Result<(), CommandError> {
        let Command { op, offset, bytes, .. } = *command;
        // The sector size is a power of two, so one mask tests both the offset and the length.
        let is_aligned = (offset | bytes) & u64::from(self.spec.sector_bytes - 1) == 0;
        let is_in_bounds = bytes > 0
            && offset.checked_add(bytes).is_some_and(|end| end <= self.spec.capacity_bytes);
        match op {
            Op::Trim if !self.can_trim => Err(CommandError::Unsupported),
            Op::Erase if !self.can_erase => Err(CommandError::Unsupported),
            Op::Read | Op::Write | Op::Trim if !(is_aligned && is_in_bounds) => {
                Err(CommandError::BadRange)
            }
            _ => Ok(()),
        }
    }

    /// Returns the stamp of the write that `offset` holds, if it holds one and stamps are kept. A
    /// stamp is a number that stands in for a write's data.
    pub fn stamp_at(&self, offset: u64) -> Option<u64> {
        let address = self.locate(offset);
        match &self.members[address.member].medium {
            Medium::Ssd(ssd) => ssd.stamp_at(address.offset),
            Medium::Disk(disk) => disk.stamp_at(address.offset),
        }
    }

    /// Cuts the power at `now_ns`. The drive fails every command until the power is restored.
    pub fn cut_power(&mut self, now_ns: u64) {
        self.faults.is_power_off = true;
        for member in &mut self.members {
            let volatile = match &mut member.medium {
                Medium::Ssd(ssd) => &mut ssd.volatile,
                Medium::Disk(disk) => &mut disk.volatile,
            };
            if let Some(volatile) = volatile {
                volatile.cut_ns.get_or_insert(now_ns);
            }
        }
    }

    /// Restores the power. The drive has lost what was in its volatile buffer at the cut.
    pub fn restore_power(&mut self, now_ns: u64) {
        self.faults.is_power_off = false;
        for member in &mut self.members {
            match &mut member.medium {
                Medium::Ssd(ssd) => ssd.restore_power(now_ns),
                Medium::Disk(disk) => disk.restore_power(),
            }
        }
    }

    /// Has each SSD member do the idle-time garbage collection that is due by `now_ns`.
    pub fn run_idle_gc(&mut self, now_ns: u64) {
        for member in &mut self.members {
            if let Medium::Ssd(ssd) = &mut member.medium {
                ssd.run_idle_gc(now_ns);
            }
        }
    }

    /// Returns the drive's counters, combined over its members.
    pub fn counters(&self, now_ns: u64) -> Counters {
        let mut counters = Counters {
            host_bytes_read: self.host_bytes_read,
            host_bytes_written: self.host_bytes_written,
            media_errors: self.faults.media_errors,
            microjoules: self.spec.power.map(|power| self.microjoules_used(power, now_ns)),
            ..Counters::default()
        };
        for member in &self.members {
            if let Medium::Ssd(ssd) = &member.medium {
                ssd.add_counters(now_ns, &mut counters);
            }
        }
        counters
    }

    /// Returns the energy that the drive has used from the start of the simulation to `now_ns`.
    fn microjoules_used(&self, power: PowerSpec, now_ns: u64) -> u64 {
        let mut busy_ns = 0;
        let mut die_busy_ns = 0;
        for member in &self.members {
            match &member.medium {
                Medium::Ssd(ssd) => {
                    busy_ns += ssd.busy_ns;
                    die_busy_ns += ssd.die_busy_ns();
                }
                Medium::Disk(disk) => busy_ns += disk.busy_ns,
            }
        }

        let bridge_watts = self.spec.bridge.as_ref().map_or(0.0, |bridge| bridge.watts);
        let idle_watts = power.idle_watts * self.members.len() as f64 + bridge_watts;
        let nanojoules = idle_watts * now_ns as f64
            + power.busy_watts * busy_ns as f64
            + power.die_watts * die_busy_ns as f64;
        (nanojoules / 1e3) as u64
    }
}
