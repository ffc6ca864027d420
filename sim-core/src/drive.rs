//! The drive in one bay: one medium, or several striped behind a bridge, and its way to the host.

use std::collections::VecDeque;
use std::io;

use crate::command::{Command, CommandError, Counters, Op};
use crate::disk::Disk;
use crate::faults::Faults;
use crate::link::{Link, Passage};
use crate::model::Bay;
use crate::spec::{DriveSpec, MediumSpec};
use crate::ssd::Ssd;

/// The most data that holds a link at one time.
const FRAME_BYTES: u64 = 128 << 10;

#[derive(Debug)]
pub(crate) struct Drive {
    spec: DriveSpec,
    can_trim: bool,
    can_erase: bool,
    pub members: Vec<Member>,
    pub faults: Faults,
    host_bytes_read: u64,
    host_bytes_written: u64,
}

#[derive(Debug)]
pub(crate) struct Member {
    medium: Medium,
    /// The links from the host to it. The last is its own.
    pub route: Vec<usize>,
    /// Its port on the one of them that may be shared.
    pub port: usize,
    /// The pieces that have crossed its last link, or are crossing it. They are done as late as they
    /// can be, so many at a time, and long after their part of the map was asked for.
    inbox: VecDeque<Arrival>,
    /// Whether the agenda has an event for the inbox.
    pub is_awaited: bool,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Arrival {
    pub request: usize,
    pub command: Command,
    pub leads: bool,
    pub passage: Passage,
}

#[derive(Debug)]
enum Medium {
    Ssd(Box<Ssd>),
    Disk(Disk),
}

/// The share of a command that travels to one member as one frame.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Piece {
    pub member: usize,
    /// With the member's own addresses.
    pub command: Command,
    /// Whether it is the first of its command, and the first for its member. Those pay for a command.
    pub leads: bool,
    pub leads_member: bool,
}

/// How far a command has been cut into pieces.
#[derive(Debug, Default)]
pub(crate) struct Split {
    bytes: u64,
    /// A bit for each member that has had a piece.
    reached: u32,
}

impl Drive {
    /// Builds the drive for `bay`, and adds its links. `bus` is a shared link and a port on it.
    pub fn new(
        bay: &Bay,
        bus: Option<(usize, usize)>,
        links: &mut Vec<Link>,
        keep_stamps: bool,
    ) -> io::Result<Self> {
        let spec = bay.drive.clone();
        let mut add = |link| {
            links.push(link);
            links.len() - 1
        };
        // A bridge takes a command in before its data may cross the link.
        let mut trunk: Vec<_> = bus.iter().map(|(link, _)| *link).collect();
        trunk.extend(spec.bridge.as_ref().map(|bridge| add(Link::of_bridge(bridge))));
        trunk.push(add(Link::new(&spec.link)));
        let mut member = |_| {
            let medium = match spec.medium() {
                MediumSpec::Ssd(ssd) => {
                    Medium::Ssd(Box::new(Ssd::new(ssd, spec.member_bytes(), keep_stamps)?))
                }
                MediumSpec::Disk(disk) => {
                    Medium::Disk(Disk::new(disk, spec.member_bytes(), keep_stamps))
                }
            };
            let own = spec.bridge.as_ref().map(|bridge| add(Link::new(&bridge.link)));
            let route = trunk.iter().copied().chain(own).collect();
            let port = bus.map_or(0, |(_, port)| port);
            Ok(Member { medium, route, port, inbox: VecDeque::new(), is_awaited: false })
        };
        let members = (0..spec.members()).map(&mut member).collect::<io::Result<_>>()?;
        if spec.bridge.is_some() {
            trunk.last().inspect(|link| links[**link].merges = true);
        }
        let faults = Faults::new(&spec.faults);
        let can_trim = bay.can_trim();
        let can_erase = bay.can_erase();
        Ok(Self {
            spec,
            can_trim,
            can_erase,
            members,
            faults,
            host_bytes_read: 0,
            host_bytes_written: 0,
        })
    }

    #[inline]
    pub fn admit(&self, command: &Command) -> Result<(), CommandError> {
        let Command { op, offset, bytes, .. } = *command;
        let whole_sectors = (offset | bytes) & u64::from(self.spec.sector_bytes - 1) == 0;
        let inside = bytes > 0
            && offset.checked_add(bytes).is_some_and(|end| end <= self.spec.capacity_bytes);
        match op {
            Op::Trim if !self.can_trim => Err(CommandError::Unsupported),
            Op::Erase if !self.can_erase => Err(CommandError::Unsupported),
            Op::Read | Op::Write | Op::Trim if !(whole_sectors && inside) => {
                Err(CommandError::BadRange)
            }
            _ => Ok(()),
        }
    }

    #[inline]
    pub fn count(&mut self, command: &Command) {
        match command.op {
            Op::Read => self.host_bytes_read += command.bytes,
            Op::Write => self.host_bytes_written += command.bytes,
            Op::Trim | Op::Flush | Op::Erase => {}
        }
    }

    /// The next piece of `command`, after those that `split` has given.
    #[inline(always)]
    pub fn next_piece(&self, command: &Command, split: &mut Split) -> Option<Piece> {
        let (member, offset, bytes) = if matches!(command.op, Op::Read | Op::Write) {
            let left = Some(command.bytes - split.bytes).filter(|left| *left > 0)?;
            let (member, offset, room) = self.locate(command.offset + split.bytes);
            let bytes = left.min(room).min(FRAME_BYTES);
            split.bytes += bytes;
            (member, offset, bytes)
        } else {
            self.next_share(command, split.reached)?
        };
        let leads = split.reached == 0;
        let leads_member = split.reached & 1 << member == 0;
        split.reached |= 1 << member;
        Some(Piece { member, command: Command { offset, bytes, ..*command }, leads, leads_member })
    }

    /// A command with no data goes whole to each member that it concerns: this is the next member
    /// that it has not `reached`, with that member's range.
    #[cold]
    fn next_share(&self, command: &Command, reached: u32) -> Option<(usize, u64, u64)> {
        (0..self.members.len()).filter(|member| reached & 1 << member == 0).find_map(|member| {
            let [start, end] = [command.offset, command.offset + command.bytes]
                .map(|it| self.held_below(member, it));
            (command.op != Op::Trim || start < end).then_some((member, start, end - start))
        })
    }

    /// The member that holds `offset`, its own address for it, and how much more of that stripe there is.
    #[inline]
    pub fn locate(&self, offset: u64) -> (usize, u64, u64) {
        let Some(bridge) = &self.spec.bridge else { return (0, offset, u64::MAX) };
        let stripe = offset / bridge.stripe_bytes;
        let within = offset % bridge.stripe_bytes;
        let members = u64::from(bridge.members);
        (
            (stripe % members) as usize,
            stripe / members * bridge.stripe_bytes + within,
            bridge.stripe_bytes - within,
        )
    }

    /// How many of the drive's bytes below `offset` are on `member`.
    fn held_below(&self, member: usize, offset: u64) -> u64 {
        let Some(bridge) = &self.spec.bridge else { return offset };
        let stripe = bridge.stripe_bytes;
        let row = bridge.stripe_bytes * u64::from(bridge.members);
        offset / row * stripe + (offset % row).saturating_sub(member as u64 * stripe).min(stripe)
    }

    pub fn stamp_at(&self, offset: u64) -> Option<u64> {
        let (member, offset, _) = self.locate(offset);
        match &self.members[member].medium {
            Medium::Ssd(ssd) => ssd.stamp_at(offset),
            Medium::Disk(disk) => disk.stamp_at(offset),
        }
    }

    /// Lets the members do what they do when idle, up to `now_ns`.
    pub fn rest(&mut self, now_ns: u64) {
        for member in &mut self.members {
            if let Medium::Ssd(ssd) = &mut member.medium {
                ssd.rest(now_ns);
            }
        }
    }

    pub fn counters(&self, now_ns: u64) -> Counters {
        let Self { host_bytes_read, host_bytes_written, .. } = *self;
        let media_errors = self.faults.media_errors;
        let mut counters =
            Counters { host_bytes_read, host_bytes_written, media_errors, ..Counters::default() };
        let (mut busy_ns, mut die_ns) = (0, 0);
        for member in &self.members {
            match &member.medium {
                Medium::Ssd(ssd) => {
                    ssd.count(&mut counters);
                    (busy_ns, die_ns) = (busy_ns + ssd.busy_ns, die_ns + ssd.die_ns());
                }
                Medium::Disk(disk) => busy_ns += disk.busy_ns,
            }
        }
        counters.microjoules = self.spec.power.map(|power| {
            let bridge_watts = self.spec.bridge.as_ref().map_or(0.0, |bridge| bridge.watts);
            let idle_watts = power.idle_watts * self.members.len() as f64 + bridge_watts;
            let nanojoules = idle_watts * now_ns as f64
                + power.busy_watts * busy_ns as f64
                + power.die_watts * die_ns as f64;
            (nanojoules / 1e3) as u64
        });
        counters
    }
}

impl Member {
    /// Puts a piece in the inbox, and warms the CPU's cache for it.
    #[inline(always)]
    pub fn post(&mut self, arrival: Arrival) {
        if let Medium::Ssd(ssd) = &self.medium {
            ssd.expect(&arrival.command);
        }
        self.inbox.push_back(arrival);
    }

    /// The earliest time at which anything in the inbox can be done.
    #[inline]
    pub fn due_ns(&self) -> Option<u64> {
        let arrives_ns = self.inbox.front()?.passage.head_ns;
        Some(match &self.medium {
            Medium::Ssd(ssd) => arrives_ns.max(ssd.blocked_until_ns()),
            Medium::Disk(_) => arrives_ns,
        })
    }

    /// Does the next piece in the inbox, if it has arrived. Returns its request, and when it is done.
    #[inline(always)]
    pub fn serve_next(&mut self, now_ns: u64) -> Option<(usize, u64)> {
        let next = self.inbox.pop_front_if(|next| next.passage.head_ns <= now_ns)?;
        Some((next.request, self.serve(next.passage, &next.command, next.leads)))
    }

    /// Does one piece, and returns when it is done.
    #[inline]
    pub fn serve(&mut self, arriving: Passage, command: &Command, leads: bool) -> u64 {
        match &mut self.medium {
            Medium::Ssd(ssd) => ssd.serve(arriving, command, leads),
            Medium::Disk(disk) => disk.serve(arriving, command),
        }
    }
}
