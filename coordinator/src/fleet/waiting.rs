//! Questions about why an open (unfinished) run is not making progress, for users, metrics and
//! campaigns.

use ssdrig_model::ids::RunId;
use ssdrig_model::run::{Run, RunSummary};

use super::Fleet;
use super::obstacle::{Obstacle, UseKind};
use super::open_run::{host_name, leased_parts, queued_parts};

/// Why the scheduler could not start a run's queued parts. A part is one agent's share of a run.
#[derive(Debug, Clone)]
pub(super) struct WaitReason {
    /// The reason as users read it.
    pub text: String,
    pub blocker: Blocker,
}

/// What is in a waiting run's way, for a page to say how to clear it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Blocker {
    /// This run has a drive that is wanted.
    RunningRun(RunId),
    /// This run is ahead in the queue.
    EarlierRun(RunId),
    LocalRun,
    Reservation {
        host: String,
        drive: String,
    },
    Drain {
        host: String,
    },
    OfflineHost {
        host: String,
    },
    FullDisk,
    TooFewDrives,
}

impl Blocker {
    /// Whether someone must act before the run can start. This is false if the run waits only for
    /// other runs.
    fn needs_a_person(&self) -> bool {
        !matches!(self, Self::RunningRun(_) | Self::EarlierRun(_) | Self::LocalRun)
    }
}

impl From<Obstacle<'_>> for WaitReason {
    fn from(obstacle: Obstacle) -> Self {
        let blocker = match obstacle {
            Obstacle::InUse { other, .. } => match other.kind {
                UseKind::Leased => Blocker::RunningRun(other.run.header.id),
                UseKind::Awaited => Blocker::EarlierRun(other.run.header.id),
            },
            Obstacle::InLocalRun { .. } => Blocker::LocalRun,
            Obstacle::Reserved { drive, .. } => {
                Blocker::Reservation { host: drive.host.clone(), drive: drive.name.clone() }
            }
            Obstacle::HostDrained(host) => Blocker::Drain { host: host.name.clone() },
            Obstacle::HostOffline(host) => Blocker::OfflineHost { host: host.name.clone() },
            Obstacle::SchedulingPaused(_) => Blocker::FullDisk,
        };
        Self { text: obstacle.to_string(), blocker }
    }
}

impl Fleet {
    /// Returns what a run is waiting for, as of the last [`poll`](Self::poll). Returns `None` if
    /// the run is not waiting, or is not open.
    pub fn wait_reason(&self, id: RunId) -> Option<String> {
        let open = self.runs.get(&id)?;
        if let Some(reason) = self.wait_reasons.get(&id) {
            return Some(reason.text.clone());
        }

        let host = self.offline_host(&open.run)?;
        if open.cancelled {
            Some(format!("{host} is offline; the run will be cancelled when the host reconnects"))
        } else {
            Some(format!("{host} is offline; its results will arrive when it reconnects"))
        }
    }

    /// Returns the cause behind a run's [`wait_reason`](Self::wait_reason).
    pub fn blocker(&self, id: RunId) -> Option<Blocker> {
        if let Some(reason) = self.wait_reasons.get(&id) {
            return Some(reason.blocker.clone());
        }
        Some(Blocker::OfflineHost { host: self.offline_host(self.run(id)?)?.to_owned() })
    }

    /// Returns the summary of an open `run`, with what it is waiting for.
    pub fn summary_of(&self, run: &Run) -> RunSummary {
        RunSummary { waiting: self.wait_reason(run.header.id), ..run.summary() }
    }

    /// Returns whether at least one part of a run waits for a person to act, for example to bring a
    /// host back online. The run's other parts may still be working.
    pub fn is_stuck(&self, id: RunId) -> bool {
        self.wait_reasons.get(&id).is_some_and(|reason| reason.blocker.needs_a_person())
            || self.run(id).is_some_and(|run| self.offline_host(run).is_some())
    }

    /// Returns whether a connected agent has a lease for a part of the run, and so has more events
    /// to send.
    pub fn expects_events(&self, id: RunId) -> bool {
        let Some(run) = self.run(id) else { return false };
        leased_parts(run).any(|(_, part)| self.is_online(host_name(part)))
    }

    /// Returns whether every part of a run that has not ended waits for a person to act. For
    /// [`is_stuck`](Self::is_stuck), one such part is enough. A queued part that has not been given
    /// its drives never counts as waiting for a person in this check.
    pub fn is_wholly_stuck(&self, id: RunId) -> bool {
        let Some(run) = self.run(id) else { return false };
        let needs_a_person =
            |index| self.obstacle_to_part(run, index).is_some_and(Obstacle::needs_a_person);
        !self.expects_events(id) && queued_parts(run).all(needs_a_person)
    }

    /// Returns the first host that has a lease for a part of the run, and is offline.
    fn offline_host<'a>(&self, run: &'a Run) -> Option<&'a str> {
        leased_parts(run).map(|(_, part)| host_name(part)).find(|host| !self.is_online(host))
    }
}
