//! Choosing drives: whether a target can be met at all, and whether a part can start now.

use std::collections::HashMap;

use ssdrig_model::drive::{Drive, Isolation, Lease, OutageKind};
use ssdrig_model::event::{Halt, Outcome};
use ssdrig_model::ids::RunId;
use ssdrig_model::plan::{Count, MAX_BAYS, Target};
use ssdrig_model::run::Run;
use ssdrig_model::selector::PROPERTIES;
use ssdrig_model::text::Complaint;

use super::{Fleet, leased};

/// The most drives that a message lists.
const MAX_LISTED: usize = 12;

/// The drives that a target matched, online or not, and how many of them will run.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Selection {
    pub matched: Vec<Drive>,
    pub bays: u32,
}

pub(super) enum Placement {
    Running,
    Start(Vec<Drive>),
    Wait(String),
    Impossible(Halt),
}

/// By host: the leases that are held, and those that earlier runs are waiting for.
pub(super) struct Claims(HashMap<String, Vec<Claim>>);

struct Claim {
    run: RunId,
    lease: Lease,
    held: bool,
}

impl Claims {
    pub fn of<'a>(runs: impl Iterator<Item = &'a Run>) -> Self {
        let mut claims = Self(HashMap::new());
        for run in runs {
            leased(run).for_each(|(_, part)| claims.add(run, part.drives.clone(), true));
        }
        claims
    }

    fn add(&mut self, run: &Run, drives: Vec<Drive>, held: bool) {
        let claims = self.0.entry(drives[0].host.clone()).or_default();
        let lease = Lease { drives, isolation: run.header.target.isolate };
        claims.push(Claim { run: run.header.id, lease, held });
    }

    fn blocker(&self, drive: &Drive, isolation: Isolation) -> Option<&Claim> {
        self.0.get(&drive.host)?.iter().find(|claim| claim.lease.excludes(drive, isolation))
    }
}

impl Fleet {
    fn drives(&self) -> impl Iterator<Item = &Drive> {
        self.hosts.values().flat_map(|host| &host.drives)
    }

    /// What `target` would take, or why it can never be met.
    pub fn select(&self, target: &Target) -> Result<Selection, String> {
        let select = &target.select;
        if select.is_empty() {
            return Err(
                "the plan selects no drives; say which with --on, such as --on host=rig1".into()
            );
        }
        let matched: Vec<_> = self.drives().filter(|it| select.matches(it)).cloned().collect();
        if matched.is_empty() {
            let labels = self.drives().flat_map(|drive| drive.labels.keys().map(String::as_str));
            let keys: Vec<_> = PROPERTIES.into_iter().chain(labels).collect();
            let misspelt = select.terms().find(|(key, _)| !keys.contains(key));
            let hint =
                misspelt.map(|(key, _)| format!(" ({})", Complaint::unknown("key", key, keys)));
            let select = format!("{select}{}", hint.unwrap_or_default());
            let known: Vec<_> = self.drives().take(MAX_LISTED).map(Drive::address).collect();
            let more = if self.drives().count() > MAX_LISTED { ", and more" } else { "" };
            return Err(match known.is_empty() {
                true => format!("no drive matches {select}: no agent has offered any yet"),
                false => {
                    format!("no drive matches {select}; the lab has {}{more}", known.join(", "))
                }
            });
        }
        let bays = match target.count {
            Count::Exactly(count) => count as usize,
            Count::All => matched.len(),
        };
        let on_one_host = matched.chunk_by(|a, b| a.host == b.host).map(<[_]>::len).max();
        if bays > matched.len() {
            Err(format!("the plan wants {bays} drives, and {select} matches {}", matched.len()))
        } else if target.together && on_one_host < Some(bays) {
            Err(format!(
                "drives run together on one host, and no host has {bays} that match {select}"
            ))
        } else if bays > MAX_BAYS as usize {
            Err(format!("{select} matches {bays} drives, and a run takes at most {MAX_BAYS}"))
        } else {
            Ok(Selection { matched, bays: bays as u32 })
        }
    }

    /// Decides a part that has not ended, and adds what it takes or waits for to `claims`.
    pub(super) fn place(&self, run: &Run, index: u32, claims: &mut Claims) -> Placement {
        let (part, target) = (&run.parts[index as usize], &run.header.target);
        let is_online = |drive: &Drive| self.sessions.contains_key(&drive.host);
        if part.started.is_some() {
            let then = match self.runs[&run.header.id].cancelled {
                true => "the run will be cancelled",
                false => "its results will follow",
            };
            let away = part.drives.first().filter(|drive| !is_online(drive));
            return away.map_or(Placement::Running, |drive| {
                Placement::Wait(format!("{} is offline; {then} when it is back", drive.host))
            });
        }
        let size = run.header.bays_of(index).len();
        let is_wanted = |drive: &&Drive| {
            let is_for_this_part = match part.drives.is_empty() {
                true => !run.drives().any(|used| used.is(drive)),
                false => part.drives.iter().any(|chosen| chosen.is(drive)),
            };
            is_for_this_part && target.select.matches(drive)
        };
        let candidates: Vec<_> = self.drives().filter(is_wanted).collect();
        let blocker = |drive: &Drive| claims.blocker(drive, target.isolate);
        let groups = candidates
            .chunk_by(|a, b| a.host == b.host)
            .filter(|it| it.len() >= size)
            .map(|host| {
                let mut group = host.to_vec();
                group.sort_by_key(|drive| {
                    (is_out(drive), blocker(drive).is_some() || holder(drive).is_some())
                });
                group.truncate(size);
                group
            });
        let obstacles = |group: &Vec<&Drive>| {
            let taken = group.iter().filter(|it| blocker(it).is_some() || holder(it).is_some());
            (group.iter().any(|it| is_out(it)), !is_online(group[0]), taken.count())
        };
        let Some(group) = groups.min_by_key(obstacles) else {
            let reason = "its drives were withdrawn or replaced while it was queued";
            return match part.drives.is_empty() {
                true => Placement::Wait(format!("too few drives match {} now", target.select)),
                false => Placement::Impossible(Halt::new(Outcome::RigFailed, reason)),
            };
        };
        let wait = match group.iter().find_map(|drive| Some((drive, blocker(drive)?))) {
            _ if !is_online(group[0]) => Some(format!("{} is offline", group[0].host)),
            Some((drive, claim)) => Some(claim.explain(drive)),
            None => group.iter().find_map(|drive| {
                Some(format!("{} is in a local run: {}", drive.address(), holder(drive)?))
            }),
        };
        let drives: Vec<_> = group.into_iter().cloned().collect();
        claims.add(run, drives.clone(), wait.is_none());
        wait.map_or(Placement::Start(drives), Placement::Wait)
    }
}

/// Such a drive is chosen last. Its agent then has the last word, and refuses it with the reason.
fn is_out(drive: &Drive) -> bool {
    drive.outage.as_ref().is_some_and(|it| it.kind != OutageKind::Held)
}

fn holder(drive: &Drive) -> Option<&str> {
    drive.outage.as_ref().filter(|it| it.kind == OutageKind::Held).map(|it| it.reason.as_str())
}

impl Claim {
    fn explain(&self, drive: &Drive) -> String {
        let (run, address) = (self.run, drive.address());
        match (self.held, self.lease.drives.iter().any(|it| it.is(drive))) {
            (true, true) => format!("run {run} has {address}"),
            (true, false) => format!(
                "run {run} has {}, and the two are isolated from each other",
                self.lease.drives[0].address()
            ),
            (false, _) => format!("run {run} is ahead in the queue for {address}"),
        }
    }
}
