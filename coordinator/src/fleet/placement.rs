//! The scheduler: one pass over the queue, which decides what starts now and why the rest waits.
//!
//! Runs are taken by priority, and then in the order of their submission. A run that waits only for
//! other runs keeps later runs off the drives that it is waiting for. That is why a stream of small
//! runs cannot starve a large *group* (a set of drives that run together).
//!
//! A *part* is one agent's share of a run. It is *placed* once it has been given particular drives.
//! That happens at submission if the run must use specific (*pinned*) drives, and otherwise when
//! the part first starts.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};
use std::time::SystemTime;

use ssdrig_model::drive::{Drive, Isolation};
use ssdrig_model::event::{Entry, Event, Halt, Outcome};
use ssdrig_model::ids::RunId;
use ssdrig_model::run::{Part, Run};
use ssdrig_model::selector::Selector;

use super::Fleet;
use super::holds::explain_moved_hold;
use super::invariants::conflicts;
use super::obstacle::{DriveUse, HostAvailability, Obstacle, UseKind, worst_obstacle};
use super::open_run::queued_parts;
use super::runs::ending_entry;
use super::selection::explain_read_only;
use super::waiting::{Blocker, WaitReason};

impl Fleet {
    /// Makes one pass over the queue, and carries out its decisions.
    pub(super) fn schedule(&mut self, now: SystemTime) {
        self.update_full_hosts();
        self.maybe_queued.retain(|id| {
            self.runs.get(id).is_some_and(|open| open.run.parts.iter().any(Part::is_queued))
        });

        // The sort is stable, so runs of equal priority stay in the order of their ids.
        let mut queue: Vec<_> = self.maybe_queued.iter().map(|id| &self.runs[id].run).collect();
        queue.sort_by_key(|run| {
            Reverse((needs_its_drives_untouched(run), run.header.queue_options.priority))
        });

        let unplaced = queue.iter().filter(|run| !run.parts.iter().all(is_placed));
        self.matches.set_selectors(unplaced.map(|run| &run.header.target.select), &self.hosts);
        let decisions = SchedulingPass::new(self).decide(&queue);

        self.wait_reasons.clear();
        for (id, decision) in decisions {
            match decision {
                Decision::Start { index, drives } => self.start_part(id, index, drives, now),
                Decision::GiveUp { index } => {
                    let reason = "the run's drives were removed or replaced while it waited";
                    let halt = Halt::new(Outcome::RigFailed, reason);
                    self.record(id, vec![ending_entry(index, halt, now)], now);
                }
                Decision::Refuse { index, reason } => {
                    let halt = Halt::new(Outcome::Refused, reason);
                    self.record(id, vec![ending_entry(index, halt, now)], now);
                }
                Decision::Wait(reason) => {
                    self.wait_reasons.insert(id, reason);
                }
            }
        }
    }

    /// Leases `drives` to a queued part, and tells their host to run the part.
    fn start_part(&mut self, id: RunId, index: u32, drives: Vec<Drive>, now: SystemTime) {
        let host = drives[0].host.clone();
        let run = &self.runs[&id].run;
        assert!(run.parts[index as usize].is_queued(), "part {index} of run {id} is not queued");
        // This reads the leases of one host, so its cost does not grow with the lab.
        for (other, other_index) in self.leases_on(&host) {
            let other_id = other.run.header.id;
            assert!(
                other_id == id || !conflicts(run, &drives, &other.run, other_index),
                "a lease for run {id} would conflict with that of run {other_id} on {host}"
            );
        }

        let entries = vec![
            Entry { part: index, event: Event::Placed(drives) },
            Entry { part: index, event: Event::Started(now) },
        ];
        self.record(id, entries, now);
        let assignment = self.runs[&id].assignment(index);
        self.send(&host, assignment);
    }
}

/// Returns whether a queued part of `run` is to go on with, or check, what an earlier attempt left
/// on its drives. Such a run goes first, because any other would overwrite that.
fn needs_its_drives_untouched(run: &Run) -> bool {
    !run.ledgers.is_empty()
        && queued_parts(run).any(|index| {
            let mut ledgers = run.ledgers.range(run.header.bays_of(index));
            run.parts[index as usize].is_resumed()
                || ledgers.any(|(_, ledger)| ledger.has_data_to_check())
        })
}

fn is_placed(part: &Part) -> bool {
    !part.drives.is_empty()
}

/// What the scheduler has decided about a run, or about the part at `index` in it.
enum Decision {
    /// The part starts now on these drives.
    Start { index: u32, drives: Vec<Drive> },
    /// The part can never start, because its drives or the rest of its group are gone.
    GiveUp { index: u32 },
    /// The part must not start, because a drive that it needs has become read-only, or is held.
    Refuse { index: u32, reason: String },
    /// At least one of the run's parts stays in the queue.
    Wait(WaitReason),
}

/// The state of one pass over the queue. The pass only reads the fleet, and returns decisions.
struct SchedulingPass<'a> {
    fleet: &'a Fleet,
    /// The drives that this pass has given to runs or set aside for them, by host.
    new_uses: HashMap<&'a str, Vec<DriveUse<'a>>>,
    /// The demands that cannot be met now. A later run with the same demand needs no search.
    unmet_demands: HashMap<Demand<'a>, WaitReason>,
    decisions: Vec<(RunId, Decision)>,
}

/// The inputs of the search for an unplaced part's drives. Equal demands get the same result.
#[derive(PartialEq, Eq, Hash)]
struct Demand<'a> {
    selector: &'a Selector,
    isolation: Isolation,
    /// How many drives the part needs, all on one host.
    drive_count: usize,
    /// A reserved drive is free only for the user who reserved it, so the result depends on the
    /// submitter.
    submitter: Option<&'a str>,
    only_reads: bool,
}

/// A queued part, by its index in its run, with the drives on which it would start.
struct Candidate<'a> {
    index: u32,
    drives: Vec<&'a Drive>,
}

/// How far a drive is from being free for a run. Lower is better, and earlier fields matter more.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct DriveRank {
    /// Whether the drive is read-only, and the plan would change it. Such a drive is chosen only if
    /// no other matches, and the part is then refused.
    is_forbidden: bool,
    /// Whether the drive is missing, quarantined or unready. Such a drive is chosen last, and its
    /// agent then refuses the part with the reason.
    is_out_of_service: bool,
    needs_a_person: bool,
    has_obstacle: bool,
}

impl DriveRank {
    const FREE: Self = Self {
        is_forbidden: false,
        is_out_of_service: false,
        needs_a_person: false,
        has_obstacle: false,
    };
    /// The rank of a drive that waits only for another run.
    const BUSY: Self = Self { has_obstacle: true, ..Self::FREE };

    fn new(run: &Run, drive: &Drive, obstacle: Option<Obstacle>) -> Self {
        Self {
            is_forbidden: !run.header.target.is_permitted_on(drive),
            is_out_of_service: drive.is_out_of_service(),
            needs_a_person: obstacle.is_some_and(Obstacle::needs_a_person),
            has_obstacle: obstacle.is_some(),
        }
    }
}

/// How far a set of drives on one host is from being free. Lower is better.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct GroupRank {
    worst_drive: DriveRank,
    drives_with_obstacles: usize,
}

impl GroupRank {
    const FREE: Self = Self { worst_drive: DriveRank::FREE, drives_with_obstacles: 0 };
}

/// A set of drives, each as its host's name and its own name.
type DriveNames<'a> = HashSet<(&'a String, &'a String)>;

impl<'a> SchedulingPass<'a> {
    fn new(fleet: &'a Fleet) -> Self {
        Self {
            fleet,
            new_uses: HashMap::new(),
            unmet_demands: HashMap::new(),
            decisions: Vec::new(),
        }
    }

    /// Decides about each run of `queue`, in order.
    fn decide(mut self, queue: &[&'a Run]) -> Vec<(RunId, Decision)> {
        for run in queue {
            let (placed, unplaced): (Vec<u32>, Vec<u32>) =
                queued_parts(run).partition(|index| is_placed(&run.parts[*index as usize]));

            // The parts of a group that spans hosts start all at once. Other parts start singly.
            let parts_at_once = if run.header.spans_hosts() { usize::MAX } else { 1 };
            let mut obstacles = Vec::new();
            for parts in placed.chunks(parts_at_once) {
                if let Some(obstacle) = self.start_placed(run, parts) {
                    obstacles.push(obstacle);
                }
            }
            let placed_reason = worst_obstacle(obstacles).map(WaitReason::from);
            let unplaced_reason = self.start_unplaced(run, &unplaced);

            if let Some(reason) = placed_reason.or(unplaced_reason) {
                self.decisions.push((run.header.id, Decision::Wait(reason)));
            }
        }
        self.decisions
    }

    /// Starts all of these placed `parts`, or none of them. Returns what they must wait for.
    fn start_placed(&mut self, run: &'a Run, parts: &[u32]) -> Option<Obstacle<'a>> {
        if let Some(candidates) = self.find_placed_drives(run, parts) {
            return self.try_start(run, candidates);
        }

        for &index in parts {
            self.decisions.push((run.header.id, Decision::GiveUp { index }));
        }
        None
    }

    /// Looks up the drives of these placed `parts` as they are now. Returns `None` if a drive is
    /// gone, or if the parts are only some of a group that spans hosts.
    fn find_placed_drives(&self, run: &Run, parts: &[u32]) -> Option<Vec<Candidate<'a>>> {
        if run.header.spans_hosts() && parts.len() != run.parts.len() {
            return None;
        }

        let mut candidates = Vec::new();
        for &index in parts {
            let mut drives = Vec::new();
            for drive in &run.parts[index as usize].drives {
                drives.push(self.fleet.find_drive(drive)?);
            }
            candidates.push(Candidate { index, drives });
        }
        Some(candidates)
    }

    /// Chooses drives for these unplaced `parts`, and starts the parts in order until one must
    /// wait. Returns why that one waits.
    fn start_unplaced(&mut self, run: &'a Run, parts: &[u32]) -> Option<WaitReason> {
        let header = &run.header;
        let demand = Demand {
            selector: &header.target.select,
            isolation: header.target.isolate,
            drive_count: header.bays_of(*parts.first()?).len(),
            submitter: header.queue_options.submitter.as_deref(),
            only_reads: header.target.only_reads,
        };
        if let Some(reason) = self.unmet_demands.get(&demand) {
            return Some(reason.clone());
        }

        // A run uses each drive for only one of its parts, even after that part has ended.
        let mut used: DriveNames = run.drives().map(|drive| (&drive.host, &drive.name)).collect();
        for &index in parts {
            let searches_all_drives = used.is_empty();
            let reason = match self.best_group(run, demand.drive_count, &used) {
                Some(drives) => {
                    used.extend(drives.iter().map(|drive| (&drive.host, &drive.name)));
                    match self.try_start(run, vec![Candidate { index, drives }]) {
                        Some(obstacle) => WaitReason::from(obstacle),
                        None => continue,
                    }
                }
                None => WaitReason {
                    text: format!("too few of the lab's drives match {} now", demand.selector),
                    blocker: Blocker::TooFewDrives,
                },
            };

            // The demand is remembered as unmet only if the search covered all the drives. A search
            // that left out the `used` drives says nothing about another run, which could use them.
            if searches_all_drives {
                self.unmet_demands.insert(demand, reason.clone());
            }
            return Some(reason);
        }
        None
    }

    /// Returns the `size` matching drives of one host that are nearest to being free, leaving out
    /// those in `used`. Returns `None` if no host has that many.
    fn best_group(&self, run: &Run, size: usize, used: &DriveNames) -> Option<Vec<&'a Drive>> {
        // A full host (one whose drives are all leased) cannot rank better than this. So once the
        // search has found a group that is as good, it skips such hosts.
        let best_on_a_full_host =
            GroupRank { worst_drive: DriveRank::BUSY, drives_with_obstacles: size };

        let mut best_rank = None;
        let mut best_drives = None;
        for (host, positions) in self.fleet.matches.get(&run.header.target.select) {
            if best_rank.is_some_and(|best| best <= best_on_a_full_host)
                && self.fleet.leases.is_full(host)
            {
                continue;
            }

            let ranked = self.rank_drives(run, host, positions, used);
            let Some(group) = ranked.get(..size) else { continue };
            let (worst_drive, _) = group[size - 1];
            let drives_with_obstacles = group.iter().filter(|(rank, _)| rank.has_obstacle).count();
            let rank = GroupRank { worst_drive, drives_with_obstacles };

            if best_rank.is_none_or(|best| rank < best) {
                best_rank = Some(rank);
                best_drives = Some(group.iter().map(|(_, drive)| *drive).collect());
            }
            if rank == GroupRank::FREE {
                break;
            }
        }
        best_drives
    }

    /// Ranks the drives at these `positions` in a host's list, best first, leaving out those in
    /// `used`.
    fn rank_drives(
        &self,
        run: &Run,
        host: &str,
        positions: &[usize],
        used: &DriveNames,
    ) -> Vec<(DriveRank, &'a Drive)> {
        let availability = self.availability(host);
        let mut ranked = Vec::new();
        for &position in positions {
            let drive = &availability.host.drives[position];
            if !used.contains(&(&drive.host, &drive.name)) {
                let mut rank = DriveRank::new(run, drive, availability.obstacle(run, drive));
                rank.is_out_of_service |= self.fleet.moved_hold(drive, run).is_some();
                ranked.push((rank, drive));
            }
        }
        ranked.sort_by_key(|(rank, _)| *rank);
        ranked
    }

    /// Starts all of the `candidates` if all of their drives are free. Otherwise returns the worst
    /// obstacle. They are all refused if one of their drives does not permit the plan.
    fn try_start(&mut self, run: &'a Run, candidates: Vec<Candidate<'a>>) -> Option<Obstacle<'a>> {
        let drives = candidates.iter().flat_map(|candidate| &candidate.drives);
        if let Some(reason) = drives.clone().find_map(|drive| self.refusal(run, drive)) {
            for Candidate { index, .. } in &candidates {
                let reason = reason.clone();
                self.decisions.push((run.header.id, Decision::Refuse { index: *index, reason }));
            }
            return None;
        }

        let obstacles =
            drives.filter_map(|drive| self.availability(&drive.host).obstacle(run, drive));

        if let Some(obstacle) = worst_obstacle(obstacles) {
            // A run that waits for a person could wait for days, so it keeps nobody off its drives.
            if !obstacle.needs_a_person() {
                self.add_uses(run, &candidates, UseKind::Awaited);
            }
            return Some(obstacle);
        }

        self.add_uses(run, &candidates, UseKind::Leased);
        for Candidate { index, drives } in candidates {
            let drives = drives.into_iter().cloned().collect();
            self.decisions.push((run.header.id, Decision::Start { index, drives }));
        }
        None
    }

    /// Returns why `run` must not use `drive`, if that is known without asking the drive's agent.
    fn refusal(&self, run: &Run, drive: &Drive) -> Option<String> {
        if !run.header.target.is_permitted_on(drive) {
            return Some(explain_read_only(drive));
        }
        let hold = self.fleet.moved_hold(drive, run)?;
        Some(explain_moved_hold(drive, hold))
    }

    /// Keeps the rest of the queue off the drives of these `candidates`.
    fn add_uses(&mut self, run: &'a Run, candidates: &[Candidate<'a>], kind: UseKind) {
        for candidate in candidates {
            for &drive in &candidate.drives {
                self.new_uses.entry(&drive.host).or_default().push(DriveUse { run, drive, kind });
            }
        }
    }

    /// Returns a host's availability, with the decisions of this pass so far.
    fn availability(&self, host: &str) -> HostAvailability<'a> {
        let mut availability = self.fleet.availability(host);
        if let Some(new_uses) = self.new_uses.get(host) {
            availability.uses.extend_from_slice(new_uses);
        }
        availability
    }
}
