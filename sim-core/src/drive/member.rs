//! A *member*, which is one SSD or hard disk inside a drive, and the inbox in which commands wait
//! for it. A drive has several members only if it has a bridge (a RAID-0 chip).

use std::collections::VecDeque;
use std::io;

use crate::command::{Command, StampMode};
use crate::disk::Disk;
use crate::link::ArrivalTimes;
use crate::spec::{DriveSpec, MediumSpec};
use crate::ssd::Ssd;
use crate::timing::Overhead;

/// One SSD or hard disk, and its route to the host. A drive without a bridge has a single member.
///
/// # Calling contract
///
/// The simulation passes a read straight to [`execute`](Self::execute). It passes any other command
/// to [`push_inbox`](Self::push_inbox), and later empties the inbox of what has arrived, by calling
/// [`execute_next`](Self::execute_next) until that returns `None`. The simulation does so at
/// [`inbox_due_ns`](Self::inbox_due_ns), before a read, and before it reports the drive's counters.
///
/// The inbox makes the simulator faster. Entries are executed as late as possible, so they run in
/// batches. By then, the CPU has had time to prefetch the entries of the logical-to-physical (L2P)
/// map that they need.
#[derive(Debug)]
pub(crate) struct Member {
    pub(super) medium: Medium,
    /// The indexes of the links from the host to this member. No other member uses the last link.
    pub route: Vec<usize>,
    /// The drive's port on the shared bus, if the route has one.
    pub bus_port: usize,
    /// The fragments (pieces of commands) that have crossed the last link or are crossing it, in
    /// order of arrival.
    inbox: VecDeque<InboxEntry>,
    /// Whether the simulation has an event scheduled for the inbox.
    pub has_inbox_event: bool,
}

/// The device that stores a member's data.
#[derive(Debug)]
pub(super) enum Medium {
    Ssd(Box<Ssd>),
    Disk(Disk),
}

/// A fragment of a command that is waiting for its member to execute it.
#[derive(Debug, Clone, Copy)]
pub(crate) struct InboxEntry {
    /// The simulation's id for the whole command.
    pub command_id: usize,
    /// The fragment, in the member's own addresses.
    pub command: Command,
    pub overhead: Overhead,
    pub arrival: ArrivalTimes,
}

impl Member {
    /// Builds one empty member of `drive`.
    pub fn new(
        drive: &DriveSpec,
        route: Vec<usize>,
        bus_port: usize,
        stamp_mode: StampMode,
    ) -> io::Result<Self> {
        let bytes = drive.member_capacity_bytes();
        let medium = match drive.medium() {
            MediumSpec::Ssd(ssd) => Medium::Ssd(Box::new(Ssd::new(ssd, bytes, stamp_mode)?)),
            MediumSpec::Disk(disk) => {
                Medium::Disk(Disk::new(disk, bytes, drive.quirks.ignores_flush, stamp_mode))
            }
        };
        Ok(Self { medium, route, bus_port, inbox: VecDeque::new(), has_inbox_event: false })
    }

    /// Adds a fragment to the inbox, and prefetches the L2P entry that it will need.
    #[inline(always)]
    pub fn push_inbox(&mut self, entry: InboxEntry) {
        if let Medium::Ssd(ssd) = &self.medium {
            ssd.prefetch_l2p_entry(&entry.command);
        }
        self.inbox.push_back(entry);
    }

    /// Returns the earliest time at which an entry in the inbox could finish, or `None` if the
    /// inbox is empty. Executing the entries can be put off until then.
    #[inline]
    pub fn inbox_due_ns(&self) -> Option<u64> {
        let arrival_ns = self.inbox.front()?.arrival.head_ns;
        Some(match &self.medium {
            Medium::Ssd(ssd) => arrival_ns.max(ssd.blocked_until_ns()),
            Medium::Disk(_) => arrival_ns,
        })
    }

    /// Executes the first entry in the inbox, if it has arrived by `now_ns`. Returns the entry's
    /// `command_id` and the time at which it finishes.
    #[inline(always)]
    pub fn execute_next(&mut self, now_ns: u64) -> Option<(usize, u64)> {
        let entry = self.inbox.pop_front_if(|entry| entry.arrival.head_ns <= now_ns)?;
        let done_ns = self.execute(entry.arrival, &entry.command, entry.overhead);
        Some((entry.command_id, done_ns))
    }

    /// Executes one fragment of a command, and returns the time at which it finishes.
    #[inline]
    pub fn execute(&mut self, arrival: ArrivalTimes, command: &Command, overhead: Overhead) -> u64 {
        match &mut self.medium {
            Medium::Ssd(ssd) => ssd.execute(arrival, command, overhead),
            Medium::Disk(disk) => disk.execute(arrival, command),
        }
    }
}
