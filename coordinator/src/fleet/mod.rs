//! The fleet: the lab's hosts, its queue of runs, and the leases that runs have on drives.
//!
//! A run is *open* until it ends. It is divided into *parts*, each of which one agent carries out:
//! a single drive, or all of one host's drives that run *together* (start each step at the same
//! moment). A *lease* gives a part the exclusive use of its drives. A *bay* is a drive's position
//! in its run.
//!
//! # Calling contract
//!
//! [`Fleet`] is a state machine with no sockets, store or clock. One thread owns it, and passes
//! the time to each method that needs it.
//!
//! 1. Make the fleet with [`Fleet::restore`], from the hosts and the open runs in the store.
//! 2. Give it any number of inputs:
//!    - from agents: [`connect`](Fleet::connect), [`receive`](Fleet::receive) and
//!      [`disconnect`](Fleet::disconnect);
//!    - from users and campaigns: [`submit`](Fleet::submit), [`cancel`](Fleet::cancel),
//!      [`resume`](Fleet::resume), [`set_priority`](Fleet::set_priority) and
//!      [`expire_queued_parts`](Fleet::expire_queued_parts);
//!    - from operators: [`set_drained`](Fleet::set_drained), [`reserve`](Fleet::reserve) and
//!      [`abandon`](Fleet::abandon);
//!    - from the rest of the coordinator: [`set_scheduling_pause`](Fleet::set_scheduling_pause)
//!      and [`advance_stored_events`](Fleet::advance_stored_events).
//! 3. Call [`Fleet::poll`]. It enforces deadlines, starts whatever can start, and returns the
//!    [`FleetEffects`] of all the inputs since the last call. The fleet has no timer, so call
//!    `poll` regularly even if there has been no input.
//! 4. Store the effects' writes in one commit. Carry out their actions only after that, so that no
//!    agent is told something that a crash could undo. Then go back to step 2.
//!
//! If a commit fails, the fleet in memory is ahead of the store, and must be dropped.
//!
//! A host that goes offline keeps its leases, however long it is away. That is because the
//! coordinator cannot tell a dead agent from a cut cable, and behind a cut cable the agent is still
//! writing to the drives.
//!
//! # Files
//!
//! | file | what it has |
//! |---|---|
//! | `effects.rs` | what `poll` returns |
//! | `hosts.rs` | hosts, and what operators do to them |
//! | `holds.rs` | drives that hold a verifiable run's data, wherever they are moved |
//! | `sessions.rs` | agents' connections and messages |
//! | `runs.rs` | submitting, stopping and ending runs |
//! | `open_run.rs` | whether one run must stop, retry, or pass a barrier |
//! | `selection.rs` | which drives match a plan's target |
//! | `placement.rs` | the scheduler, which decides what starts on which drives |
//! | `obstacle.rs` | what can keep a run from a drive |
//! | `waiting.rs` | questions about why a run is not making progress |
//! | `leases.rs` | the index of leases by host |
//! | `invariants.rs` | the check of the invariants that [`Fleet`] lists |

mod effects;
mod holds;
mod hosts;
mod invariants;
mod leases;
mod obstacle;
mod open_run;
mod placement;
mod runs;
mod selection;
mod sessions;
#[cfg(test)]
mod tests;
mod waiting;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::SystemTime;

use ssdrig_model::header::Header;
use ssdrig_model::ids::{RunId, RunKey};
use ssdrig_model::run::Run;

pub use self::effects::{FleetEffects, FleetWrite, SessionEffect};
use self::holds::HoldIndex;
pub use self::hosts::{Host, HostError};
use self::leases::LeaseIndex;
pub use self::open_run::OpenRun;
use self::selection::MatchIndex;
pub use self::selection::{Selection, SelectionError};
use self::sessions::LastHello;
pub use self::waiting::Blocker;
use self::waiting::WaitReason;

/// A run's priority is from `-MAX_PRIORITY` to `MAX_PRIORITY`.
pub(crate) const MAX_PRIORITY: i32 = 100;

/// A run that is ready for the queue, with the drives that its plan's `[target]` table selected.
#[derive(Debug, Clone)]
pub struct Submission {
    pub header: Header,
    pub selection: Selection,
}

/// Identifies one connection of one agent. An agent that reconnects gets a new id.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SessionId(pub u64);

/// The state of a lab's hosts and open runs. The [module's documentation](self) says how to call
/// it.
///
/// # Invariants
///
/// These hold between any two calls:
///
/// 1. A drive has at most one lease.
/// 2. Leases obey each plan's `isolate` setting. If either of two runs isolates links, their leases
///    share no link (a PCIe root port or SATA controller). If either isolates hosts, their leases
///    share no host. An agent can break this invariant by reporting a different link for a drive
///    that is already leased.
/// 3. A leased part has a drive for each of its bays, and those drives are on one host.
/// 4. The lease index has exactly the leased parts. So a part that is queued or has ended keeps no
///    drive from another run.
/// 5. Each open run has a part that has not ended, and a count of stored events for each part.
/// 6. The indexes of keys, deadlines and queued runs agree with the open runs.
/// 7. The indexes of full hosts (whose drives are all leased) and of the drives that match each
///    selector agree with the hosts.
/// 8. A host that is online has a record, and its last hello (the first message of a session) is
///    known.
///
/// The cheap invariants are asserted where the state changes. [`Fleet::check_invariants`] checks
/// them all, for tests.
#[derive(Debug, Default)]
pub struct Fleet {
    /// All the hosts, online or not, by name. Each is shared with any [snapshots](Self::snapshot),
    /// and is copied only if it changes while a snapshot exists.
    hosts: BTreeMap<String, Arc<Host>>,
    /// The current session of each host that is online.
    sessions: HashMap<String, SessionId>,
    last_hellos: HashMap<String, LastHello>,
    /// The runs that have not ended. They are shared with snapshots as the hosts are.
    runs: BTreeMap<RunId, Arc<OpenRun>>,

    /// The id of each open run, by its key (the run's random identity). Agents refer to a run by
    /// its key.
    ids_by_key: HashMap<RunKey, RunId>,
    /// Every run that has a queued part, and perhaps some that no longer have one. The scheduler
    /// removes the latter on its next pass.
    maybe_queued: BTreeSet<RunId>,
    /// The runs whose stored summaries are out of date.
    stale_summaries: BTreeSet<RunId>,
    /// The deadlines that have not been enforced yet.
    deadlines: BTreeMap<RunId, SystemTime>,
    leases: LeaseIndex,
    matches: MatchIndex,
    holds: HoldIndex,

    /// Why each run that has a queued part is waiting, as the scheduler last found.
    wait_reasons: HashMap<RunId, WaitReason>,
    /// The reason why nothing new may start, while scheduling is paused.
    scheduling_pause: Option<String>,
    /// Whether anything has changed that could alter the scheduler's decisions.
    needs_scheduling: bool,
    /// The effects that the next `poll` will return.
    effects: FleetEffects,
}

impl Fleet {
    /// Makes the fleet from what the store holds. Every host is offline at first.
    pub fn restore(hosts: Vec<Host>, runs: Vec<OpenRun>) -> Self {
        let mut fleet = Self::default();
        for host in hosts {
            fleet.holds.add(&host);
            fleet.hosts.insert(host.name.clone(), Arc::new(host));
        }

        for open in runs {
            // An earlier version of ssdrig may have stored a failed run's summary without its
            // failure, so the summary is written again.
            if open.run.failure().is_some() {
                fleet.effects.writes.push(FleetWrite::Summary(open.run.summary()));
            }
            fleet.add_run(open);
        }
        fleet
    }

    /// Returns a cheap copy for another thread to read.
    ///
    /// The copy has the hosts, the open runs and their reasons for waiting. It has none of the
    /// indexes, so do not give it inputs, poll it, or check its invariants.
    pub fn snapshot(&self) -> Self {
        Self {
            hosts: self.hosts.clone(),
            sessions: self.sessions.clone(),
            runs: self.runs.clone(),
            wait_reasons: self.wait_reasons.clone(),
            ..Self::default()
        }
    }

    /// Stops the runs that are past their deadlines, starts whatever can start, and returns all the
    /// effects since the last call.
    pub fn poll(&mut self, now: SystemTime) -> FleetEffects {
        let overdue: Vec<_> =
            self.deadlines.extract_if(.., |_, deadline| *deadline <= now).collect();
        for (id, _) in overdue {
            self.stop_if_halted(id, now);
        }

        // The scheduler itself can end a part, which sets `needs_scheduling` again, so this is a
        // loop.
        while std::mem::take(&mut self.needs_scheduling) {
            self.schedule(now);
        }

        // A summary reads all of a run's parts, so it is made once for each poll, however many
        // parts have changed.
        for id in std::mem::take(&mut self.stale_summaries) {
            let run = self.run(id).or(self.effects.ended_runs.get(&id));
            let run = run.expect("a run that has changed is open, or has just ended");
            self.effects.writes.push(FleetWrite::Summary(run.summary()));
        }

        std::mem::take(&mut self.effects)
    }

    /// Keeps any part from starting while there is a `reason`, which queued runs show to users.
    /// `None` lets parts start again.
    pub fn set_scheduling_pause(&mut self, reason: Option<String>) {
        if self.scheduling_pause != reason {
            self.scheduling_pause = reason;
            self.needs_scheduling = true;
        }
    }

    /// Returns whether the run is queued or running.
    pub fn is_open(&self, id: RunId) -> bool {
        self.runs.contains_key(&id)
    }

    /// Returns whether the run has been cancelled, and waits for its agents to stop.
    pub fn is_cancelled(&self, id: RunId) -> bool {
        self.runs.get(&id).is_some_and(|open| open.cancelled)
    }

    /// Returns the id of the open run that has this key.
    pub fn id_for_key(&self, key: RunKey) -> Option<RunId> {
        self.ids_by_key.get(&key).copied()
    }

    /// Returns the run, if it is open.
    pub fn run(&self, id: RunId) -> Option<&Run> {
        self.runs.get(&id).map(|open| &open.run)
    }

    /// Returns the runs that are queued or running, oldest first.
    pub fn open_runs(&self) -> impl ExactSizeIterator<Item = &Run> {
        self.runs.values().map(|open| &open.run)
    }
}
