//! One pass over the queue, which decides what starts now and why the rest waits.
//!
//! It goes by priority, and then first come, first served. A run that waits only for other runs claims the
//! drives that it wants, and so keeps later ones off them. That is why small runs cannot starve a large group.

use std::collections::{HashMap, HashSet};
use std::fmt;

use ssdrig_model::drive::{Drive, Isolation, OutageKind};
use ssdrig_model::event::{Halt, Outcome};
use ssdrig_model::ids::RunId;
use ssdrig_model::run::Run;
use ssdrig_model::selector::Selector;

use super::{Fleet, Host, OpenRun, queued};

pub(super) enum Decision {
    Start(u32, Vec<Drive>),
    Impossible(u32, Halt),
    Wait(Wait),
}

#[derive(Debug, Clone)]
pub(super) struct Wait {
    pub reason: String,
    /// False if it waits only for other runs.
    pub needs_help: bool,
}

impl From<Obstacle<'_>> for Wait {
    fn from(obstacle: Obstacle) -> Self {
        Self { reason: obstacle.to_string(), needs_help: !obstacle.passes() }
    }
}

pub(super) struct Pass<'a> {
    fleet: &'a Fleet,
    /// Those that this pass has made, by host.
    claims: HashMap<&'a str, Vec<Claim<'a>>>,
    /// The wants that cannot be met now. Later runs that have the same need not be looked at.
    unmet: HashMap<Want<'a>, Wait>,
    decisions: Vec<(RunId, Decision)>,
}

/// A selector, an isolation, a number of drives on one host, and who wants them.
type Want<'a> = (&'a Selector, Isolation, usize, Option<&'a str>);

#[derive(Clone, Copy)]
pub(super) struct Claim<'a> {
    run: &'a Run,
    drive: &'a Drive,
    /// False if the run is only waiting for it.
    held: bool,
}

/// A host, as far as the pass has come.
struct Site<'a> {
    host: &'a Host,
    /// What keeps every run from all of its drives.
    closure: Option<Obstacle<'a>>,
    claims: Vec<Claim<'a>>,
}

/// What keeps a run from a drive.
#[derive(Clone, Copy)]
pub(super) enum Obstacle<'a> {
    Claimed(&'a Drive, Claim<'a>),
    InLocalRun(&'a Drive, &'a str),
    Reserved(&'a Drive, &'a str),
    Drained(&'a str),
    Offline(&'a str),
    Standstill(&'a str),
}

impl<'a> Pass<'a> {
    pub fn new(fleet: &'a Fleet) -> Self {
        Self { fleet, claims: HashMap::new(), unmet: HashMap::new(), decisions: Vec::new() }
    }

    pub fn decide(mut self, queue: &[&'a Run]) -> Vec<(RunId, Decision)> {
        for run in queue {
            let (unplaced, placed): (Vec<_>, Vec<_>) =
                queued(run).partition(|it: &u32| run.parts[*it as usize].drives.is_empty());
            let groups = placed.chunks(if run.header.spans_hosts() { usize::MAX } else { 1 });
            let obstacles: Vec<_> =
                groups.filter_map(|parts| self.start_placed(run, parts)).collect();
            let obstacle = obstacles.into_iter().min_by_key(|it| it.passes());
            let unmet = self.start_unplaced(run, &unplaced);
            self.decisions.extend(
                obstacle
                    .map(Wait::from)
                    .or(unmet)
                    .map(|reason| (run.header.id, Decision::Wait(reason))),
            );
        }
        self.decisions
    }

    /// What keeps a part from the drives that it has been given.
    pub fn obstacle_of(&self, run: &Run, index: u32) -> Option<Obstacle<'a>> {
        self.worst(
            run,
            run.parts[index as usize].drives.iter().filter_map(|it| self.fleet.find(it)),
        )
    }

    /// Starts all of these `parts`, which have their drives, or none of them.
    fn start_placed(&mut self, run: &'a Run, parts: &[u32]) -> Option<Obstacle<'a>> {
        let current = |index: &u32| {
            run.parts[*index as usize]
                .drives
                .iter()
                .map(|it| self.fleet.find(it))
                .collect::<Option<Vec<_>>>()
        };
        let is_whole = !run.header.spans_hosts() || parts.len() == run.parts.len();
        let Some(drives) =
            parts.iter().map(current).collect::<Option<Vec<_>>>().filter(|_| is_whole)
        else {
            let halt = Halt::new(
                Outcome::RigFailed,
                "its drives were withdrawn or replaced while it was queued",
            );
            self.decisions.extend(
                parts
                    .iter()
                    .map(|index| (run.header.id, Decision::Impossible(*index, halt.clone()))),
            );
            return None;
        };
        self.take(run, parts.iter().copied().zip(drives).collect())
    }

    fn start_unplaced(&mut self, run: &'a Run, parts: &[u32]) -> Option<Wait> {
        let (header, size) = (&run.header, run.header.bays_of(*parts.first()?).len());
        let want =
            (&header.target.select, header.target.isolate, size, header.terms.submitter.as_deref());
        if let Some(reason) = self.unmet.get(&want) {
            return Some(reason.clone());
        }
        let mut used: HashSet<_> = run.drives().map(|it| (&it.host, &it.name)).collect();
        for index in parts {
            let is_open_to_all = used.is_empty();
            let reason = match self.best_group(run, size, &used) {
                None => Wait {
                    reason: format!("too few drives match {} now", header.target.select),
                    needs_help: true,
                },
                Some(group) => {
                    used.extend(group.iter().map(|it| (&it.host, &it.name)));
                    let Some(obstacle) = self.take(run, vec![(*index, group)]) else { continue };
                    obstacle.into()
                }
            };
            self.unmet.extend(is_open_to_all.then(|| (want, reason.clone())));
            return Some(reason);
        }
        None
    }

    /// The `size` drives of one host that are nearest to being free. One that is missing or
    /// quarantined comes last: its agent then has the last word, and refuses it with the reason.
    fn best_group(
        &self,
        run: &Run,
        size: usize,
        used: &HashSet<(&String, &String)>,
    ) -> Option<Vec<&'a Drive>> {
        let rank = |site: &Site<'a>, drive: &'a Drive| {
            let (is_out, obstacle) = (drive.is_out(), site.obstacle(run, drive));
            (is_out, obstacle.is_some_and(|it| !it.passes()), obstacle.is_some())
        };
        let mut best: Option<(_, Vec<&Drive>)> = None;
        // At best, a host whose drives are all leased has a group that waits only for other runs.
        let least_cost_when_full = ((false, false, true), size);
        for (host, places) in self.fleet.matches.of(&run.header.target.select) {
            let needs_a_free_drive =
                best.as_ref().is_some_and(|(least, _)| *least <= least_cost_when_full);
            if needs_a_free_drive && self.fleet.leases.is_full(host) {
                continue;
            }
            let site = self.site(host);
            let drives = places
                .iter()
                .map(|place| &site.host.drives[*place])
                .filter(|it| !used.contains(&(&it.host, &it.name)));
            let mut ranked: Vec<_> = drives.map(|drive| (rank(&site, drive), drive)).collect();
            ranked.sort_by_key(|(rank, _)| *rank);
            let Some(group) = ranked.get(..size) else { continue };
            let cost =
                (group[size - 1].0, group.iter().filter(|((.., is_taken), _)| *is_taken).count());
            if best.as_ref().is_none_or(|(least, _)| cost < *least) {
                best = Some((cost, group.iter().map(|(_, drive)| *drive).collect()));
            }
            if cost == Default::default() {
                break;
            }
        }
        best.map(|(_, group)| group)
    }

    /// Starts `parts` on their drives, or says what is in the way.
    fn take(&mut self, run: &'a Run, parts: Vec<(u32, Vec<&'a Drive>)>) -> Option<Obstacle<'a>> {
        let drives = || parts.iter().flat_map(|(_, drives)| drives).copied();
        let obstacle = self.worst(run, drives());
        if obstacle.is_none_or(Obstacle::passes) {
            self.claim(run, drives(), obstacle.is_none());
        }
        let start = |(index, drives): (u32, Vec<&Drive>)| {
            (run.header.id, Decision::Start(index, drives.into_iter().cloned().collect()))
        };
        self.decisions.extend(parts.into_iter().filter(|_| obstacle.is_none()).map(start));
        obstacle
    }

    fn claim(&mut self, run: &'a Run, drives: impl Iterator<Item = &'a Drive>, held: bool) {
        drives.for_each(|drive| {
            self.claims.entry(&drive.host).or_default().push(Claim { run, drive, held })
        });
    }

    fn worst(&self, run: &Run, drives: impl Iterator<Item = &'a Drive>) -> Option<Obstacle<'a>> {
        drives
            .filter_map(|drive| self.site(&drive.host).obstacle(run, drive))
            .min_by_key(|it| it.passes())
    }

    fn site(&self, name: &str) -> Site<'a> {
        let (fleet, host) = (self.fleet, &self.fleet.hosts[name]);
        let closure = (fleet.standstill.as_deref().map(Obstacle::Standstill))
            .or((!fleet.is_online(name)).then_some(Obstacle::Offline(&host.name)))
            .or(host.drained.then_some(Obstacle::Drained(&host.name)));
        let leased = fleet.leases_on(name).flat_map(|(OpenRun { run, .. }, index)| {
            run.parts[index as usize].drives.iter().map(|drive| Claim { run, drive, held: true })
        });
        let claims = leased.chain(self.claims.get(name).into_iter().flatten().copied()).collect();
        Site { host, closure, claims }
    }
}

impl<'a> Site<'a> {
    fn obstacle(&self, run: &Run, drive: &'a Drive) -> Option<Obstacle<'a>> {
        let excludes = |claim: &&Claim| {
            let isolation = claim.run.header.target.isolate.max(run.header.target.isolate);
            isolation.keeps_apart(claim.drive, drive)
        };
        let is_another = |owner: &&String| run.header.terms.submitter.as_ref() != Some(owner);
        let owner = self.host.reservations.get(&drive.name).filter(is_another);
        let local_run = drive.outage.as_ref().filter(|it| it.kind == OutageKind::Held);
        self.closure
            .or(owner.map(|owner| Obstacle::Reserved(drive, owner)))
            .or_else(|| self.claims.iter().find(excludes).map(|it| Obstacle::Claimed(drive, *it)))
            .or(local_run.map(|it| Obstacle::InLocalRun(drive, &it.reason)))
    }
}

impl Obstacle<'_> {
    /// Whether it will go away with nobody's help.
    pub fn passes(self) -> bool {
        matches!(self, Self::Claimed(..) | Self::InLocalRun(..))
    }
}

impl fmt::Display for Obstacle<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Claimed(wanted, Claim { run, drive, held }) => {
                let id = run.header.id;
                let whose = run
                    .header
                    .terms
                    .submitter
                    .as_ref()
                    .map(|it| format!(" (submitted by {it})"))
                    .unwrap_or_default();
                match (held, drive.is(wanted)) {
                    (true, true) => write!(f, "run {id} has {}{whose}", drive.address()),
                    (true, false) => write!(
                        f,
                        "run {id} has {}{whose}, which is isolated from {}",
                        drive.address(),
                        wanted.name
                    ),
                    (false, _) => {
                        write!(f, "run {id} is ahead in the queue for {}{whose}", wanted.address())
                    }
                }
            }
            Self::InLocalRun(drive, holder) => {
                write!(f, "{} is in a local run: {holder}", drive.address())
            }
            Self::Reserved(drive, owner) => write!(f, "{} is reserved by {owner}", drive.address()),
            Self::Drained(host) => write!(f, "{host} is drained"),
            Self::Offline(host) => write!(f, "{host} is offline"),
            Self::Standstill(reason) => f.write_str(reason),
        }
    }
}
