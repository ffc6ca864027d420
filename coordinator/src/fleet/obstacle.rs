//! What can keep a run from starting on a drive, and how that is explained to users.

use std::fmt;

use ssdrig_model::drive::{Drive, OutageKind};
use ssdrig_model::run::Run;

use super::{Fleet, Host};

/// A reason why a run cannot start on a drive now.
#[derive(Clone, Copy)]
pub(super) enum Obstacle<'a> {
    /// Another run has or awaits the `wanted` drive, or a drive that a plan's `isolate` setting
    /// forbids using at the same time.
    InUse {
        wanted: &'a Drive,
        other: DriveUse<'a>,
    },
    /// A local run (`ssdrig run`, which bypasses the queue) has the drive. `holder` is the agent's
    /// description of that run.
    InLocalRun {
        drive: &'a Drive,
        holder: &'a str,
    },
    /// The drive is reserved for someone other than the run's submitter.
    Reserved {
        drive: &'a Drive,
        owner: &'a str,
    },
    HostDrained(&'a Host),
    HostOffline(&'a Host),
    /// Nothing may start anywhere in the lab, for this reason.
    SchedulingPaused(&'a str),
}

/// One run's use of one drive, which keeps other runs off that drive.
#[derive(Clone, Copy)]
pub(super) struct DriveUse<'a> {
    pub run: &'a Run,
    pub drive: &'a Drive,
    pub kind: UseKind,
}

/// Whether a run has a drive already, or is next in line for it.
#[derive(Clone, Copy)]
pub(super) enum UseKind {
    Leased,
    Awaited,
}

/// All that can keep runs off the drives of one host.
pub(super) struct HostAvailability<'a> {
    pub host: &'a Host,
    /// An obstacle that applies to every run and to all of the host's drives.
    whole_host: Option<Obstacle<'a>>,
    /// The uses of the host's drives. At first these are its leases, and the scheduler appends the
    /// uses that it has decided on so far in its pass.
    pub uses: Vec<DriveUse<'a>>,
}

impl Fleet {
    /// Returns the availability of a host, which must be one that the fleet knows.
    pub(super) fn availability(&self, name: &str) -> HostAvailability<'_> {
        let host = &*self.hosts[name];
        let whole_host = if let Some(reason) = &self.scheduling_pause {
            Some(Obstacle::SchedulingPaused(reason))
        } else if !self.is_online(name) {
            Some(Obstacle::HostOffline(host))
        } else if host.drained {
            Some(Obstacle::HostDrained(host))
        } else {
            None
        };

        let mut uses = Vec::new();
        for (open, index) in self.leases_on(name) {
            for drive in &open.run.parts[index as usize].drives {
                uses.push(DriveUse { run: &open.run, drive, kind: UseKind::Leased });
            }
        }
        HostAvailability { host, whole_host, uses }
    }

    /// Returns the worst obstacle between a queued part (one agent's share of a run) and the drives
    /// that it has been given. A run that is ahead in the queue, but has no lease, is not an
    /// obstacle here.
    pub(super) fn obstacle_to_part(&self, run: &Run, index: u32) -> Option<Obstacle<'_>> {
        let drives =
            run.parts[index as usize].drives.iter().filter_map(|drive| self.find_drive(drive));
        worst_obstacle(
            drives.filter_map(|drive| self.availability(&drive.host).obstacle(run, drive)),
        )
    }
}

impl<'a> HostAvailability<'a> {
    /// Returns what keeps `run` from starting on `drive`, which is one of this host's.
    pub fn obstacle(&self, run: &Run, drive: &'a Drive) -> Option<Obstacle<'a>> {
        if self.whole_host.is_some() {
            return self.whole_host;
        }

        if let Some(owner) = self.host.reservations.get(&drive.name)
            && run.header.queue_options.submitter.as_ref() != Some(owner)
        {
            return Some(Obstacle::Reserved { drive, owner });
        }

        for other in &self.uses {
            if must_not_overlap(run, drive, other.run, other.drive) {
                return Some(Obstacle::InUse { wanted: drive, other: *other });
            }
        }

        if let Some(outage) = &drive.outage
            && outage.kind == OutageKind::Held
        {
            return Some(Obstacle::InLocalRun { drive, holder: &outage.reason });
        }
        None
    }
}

/// Returns whether two runs must not use these two drives at the same time. The stricter of the
/// runs' `isolate` settings applies.
pub(super) fn must_not_overlap(
    run: &Run,
    drive: &Drive,
    other_run: &Run,
    other_drive: &Drive,
) -> bool {
    let isolation = run.header.target.isolate.max(other_run.header.target.isolate);
    isolation.keeps_apart(other_drive, drive)
}

/// Returns the first obstacle that needs a person, or else the first obstacle of all.
pub(super) fn worst_obstacle<'a>(
    obstacles: impl IntoIterator<Item = Obstacle<'a>>,
) -> Option<Obstacle<'a>> {
    obstacles.into_iter().min_by_key(|obstacle| !obstacle.needs_a_person())
}

impl Obstacle<'_> {
    /// Returns whether the obstacle stays until someone acts. The other kinds of obstacle go away
    /// when another run ends.
    pub fn needs_a_person(self) -> bool {
        !matches!(self, Self::InUse { .. } | Self::InLocalRun { .. })
    }
}

impl fmt::Display for Obstacle<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::InUse { wanted, other } => f.write_str(&other.explain_wait_for(wanted)),
            Self::InLocalRun { drive, holder } => {
                write!(f, "{} is in a local run: {holder}", drive.address())
            }
            Self::Reserved { drive, owner } => {
                write!(f, "{} is reserved by {owner}", drive.address())
            }
            Self::HostDrained(host) => write!(f, "{} is drained", host.name),
            Self::HostOffline(host) => write!(f, "{} is offline", host.name),
            Self::SchedulingPaused(reason) => f.write_str(reason),
        }
    }
}

impl DriveUse<'_> {
    /// Says how this use keeps another run from the `wanted` drive.
    fn explain_wait_for(self, wanted: &Drive) -> String {
        let id = self.run.header.id;
        let submitter = match &self.run.header.queue_options.submitter {
            Some(name) => format!(" (submitted by {name})"),
            None => String::new(),
        };

        match self.kind {
            UseKind::Leased if self.drive.is_same_drive(wanted) => {
                format!("run {id} is using {}{submitter}", wanted.address())
            }
            UseKind::Leased => format!(
                "run {id} is using {}{submitter}, and `isolate` forbids using {} at the same time",
                self.drive.address(),
                wanted.address()
            ),
            UseKind::Awaited => {
                format!("run {id} is ahead in the queue for {}{submitter}", wanted.address())
            }
        }
    }
}
