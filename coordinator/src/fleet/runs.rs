//! A run's life in the fleet: it is submitted, gathers entries (the events of the run), may be
//! stopped, and ends. A run is *open* until it ends. A *part* is one agent's share of a run.
//!
//! Every entry is added by [`Fleet::record`], which also keeps the fleet's indexes up to date.

use std::sync::Arc;
use std::time::SystemTime;

use ssdrig_model::annotations::Annotations;
use ssdrig_model::event::{Entry, Event, Halt, Outcome, StepStatus};
use ssdrig_model::header::Header;
use ssdrig_model::ids::RunId;
use ssdrig_model::run::Run;
use ssdrig_model::session::ToAgent;

use super::open_run::{host_name, leased_parts, queued_parts};
use super::{Fleet, FleetWrite, OpenRun, Selection};

impl Fleet {
    /// Queues a run on the drives of `selection`. No open run may have the same key (a run's random
    /// identity).
    pub fn submit(&mut self, header: Header, selection: Selection, now: SystemTime) {
        assert!(!self.ids_by_key.contains_key(&header.key), "an open run has this key already");
        let run = Run::new(Header { host_boundaries: selection.split, ..header });
        let id = run.header.id;

        let mut placements = Vec::new();
        for part in 0..run.header.part_count() {
            let bays = run.header.bays_of(part);
            // If no drives are pinned (chosen at submission), the scheduler chooses them when it
            // starts each part.
            let Some(drives) = selection.pinned.get(bays.start as usize..bays.end as usize) else {
                break;
            };
            placements.push(Entry { part, event: Event::Placed(drives.to_vec()) });
        }

        self.effects.writes.push(FleetWrite::RunOpened(Box::new(run.header.clone())));
        self.stale_summaries.insert(id);
        self.add_run(OpenRun { stored_events: vec![0; run.parts.len()], run, cancelled: false });
        self.record(id, placements, now);
    }

    /// Opens a run that has ended, and queues these `parts` of it to go on from where they stopped.
    /// The run no longer has a deadline.
    pub fn resume(&mut self, mut open: OpenRun, parts: &[u32]) {
        let id = open.run.header.id;
        open.run.header.queue_options.deadline = None;
        let mut entries = Vec::new();
        for &index in parts {
            // The parts of a group are all queued with its first.
            if !open.run.parts[index as usize].is_queued() {
                entries.extend(open.begin_next_attempt(open.run.group_of(index), true));
            }
        }

        self.effects.writes.push(FleetWrite::RunReopened(Box::new(open.run.header.clone())));
        self.effects.writes.push(FleetWrite::Entries(id, entries));
        self.stale_summaries.insert(id);
        self.add_run(open);
    }

    /// Adds a new or restored run to the fleet and to its indexes.
    pub(super) fn add_run(&mut self, open: OpenRun) {
        assert_eq!(
            open.stored_events.len(),
            open.run.parts.len(),
            "each part has a count of its events"
        );
        let header = &open.run.header;

        self.ids_by_key.insert(header.key, header.id);
        if let Some(deadline) = header.queue_options.deadline {
            self.deadlines.insert(header.id, deadline);
        }
        self.leases.update(&open.run, 0..header.part_count());
        self.maybe_queued.insert(header.id);
        self.runs.insert(header.id, Arc::new(open));
        self.needs_scheduling = true;
    }

    /// Ends a run's queued parts, and tells the agents to stop its other parts. Returns whether the
    /// run was open.
    pub fn cancel(&mut self, id: RunId, now: SystemTime) -> bool {
        let Some(open) = self.runs.get_mut(&id) else { return false };
        Arc::make_mut(open).cancelled = true;
        self.effects.writes.push(FleetWrite::RunCancelled(id));
        self.stop_if_halted(id, now);
        true
    }

    /// Replaces the tags and the note of a run, if it is open.
    pub fn annotate(&mut self, id: RunId, annotations: Annotations) {
        let Some(open) = self.runs.get_mut(&id) else { return };
        let header = &mut Arc::make_mut(open).run.header;
        header.annotations = annotations;
        self.effects.writes.push(FleetWrite::HeaderChanged(Box::new(header.clone())));
        self.stale_summaries.insert(id);
    }

    /// Changes the priority of a run, if it is open. That affects only its parts that are queued.
    pub fn set_priority(&mut self, id: RunId, priority: i32) {
        let Some(open) = self.runs.get_mut(&id) else { return };
        let header = &mut Arc::make_mut(open).run.header;
        header.queue_options.priority = priority;
        self.effects.writes.push(FleetWrite::HeaderChanged(Box::new(header.clone())));
        self.stale_summaries.insert(id);
        self.needs_scheduling = true;
    }

    /// Ends the parts of a run that have not started, and records what each was waiting for.
    /// `cutoff` completes the message "the run had not started by ...", and may be "its deadline",
    /// for example.
    pub fn expire_queued_parts(&mut self, id: RunId, cutoff: &str, now: SystemTime) {
        let Some(run) = self.run(id) else { return };
        let subject = if run.parts.len() == 1 { "the run" } else { "part of the run" };

        let mut endings = Vec::new();
        for index in queued_parts(run) {
            let cause = match self.obstacle_to_part(run, index) {
                Some(obstacle) => Some(obstacle.to_string()),
                None => self.wait_reason(id),
            };
            let mut reason = format!("{subject} had not started by {cutoff}");
            if let Some(cause) = cause {
                reason += &format!(": {cause}");
            }
            endings.push(ending_entry(index, Halt::new(Outcome::RigFailed, reason), now));
        }
        self.record(id, endings, now);
    }

    /// If the run has a [reason to stop](OpenRun::halt), ends its queued parts and tells the agents
    /// to stop its leased ones. A leased part keeps its lease until its agent reports its end.
    pub(super) fn stop_if_halted(&mut self, id: RunId, now: SystemTime) {
        let Some(open) = self.runs.get(&id) else { return };
        let Some(halt) = open.halt(now) else { return };
        let queued: Vec<_> = queued_parts(&open.run).collect();

        let mut stops = Vec::new();
        for (index, part) in leased_parts(&open.run) {
            let stop = ToAgent::Stop(open.run.part_id(index), halt.clone());
            stops.push((host_name(part).to_owned(), stop));
        }
        for (host, stop) in stops {
            self.send(&host, stop);
        }

        // `halt` gives `RigFailed` only for a missed deadline.
        if halt.outcome == Outcome::RigFailed {
            self.expire_queued_parts(id, "its deadline", now);
        } else {
            let endings = queued.into_iter().map(|index| ending_entry(index, halt.clone(), now));
            self.record(id, endings.collect(), now);
        }
    }

    /// Adds entries to an open run, and does whatever follows from them: retrying a part, releasing
    /// the hosts that wait for each other at a barrier, stopping the run's other parts, or ending
    /// the run.
    pub(super) fn record(&mut self, id: RunId, mut entries: Vec<Entry>, now: SystemTime) {
        if entries.is_empty() {
            return;
        }
        let Some(open) = self.runs.get_mut(&id) else { return };
        let open = Arc::make_mut(open);
        let barrier_before = open.barrier_reached();
        let was_halted = open.halt(now).is_some();

        open.track_and_retry(&mut entries, now);

        let changes_a_part = entries.iter().any(places_starts_or_ends_a_part);
        if changes_a_part {
            self.leases.update(&open.run, entries.iter().map(|entry| entry.part));
        }
        // Lists of runs show the stored summary. It is rewritten as soon as a step fails, so that
        // the lists show the failure before the part ends.
        if changes_a_part || entries.iter().any(is_failed_step) {
            self.stale_summaries.insert(id);
        }

        let is_newly_halted = !was_halted && open.halt(now).is_some();
        let mut releases = Vec::new();
        if open.barrier_reached() != barrier_before {
            releases = open.barrier_releases();
        }

        if entries.iter().any(is_ending) {
            // The part has freed its drives, and it may have been queued again.
            self.maybe_queued.insert(id);
            self.needs_scheduling = true;
            if open.run.ended().is_some() {
                self.remove_ended_run(id);
            }
        }

        self.effects.writes.push(FleetWrite::Entries(id, entries));
        for (host, release) in releases {
            self.send(&host, release);
        }
        if is_newly_halted {
            self.stop_if_halted(id, now);
        }
    }

    /// Moves a run whose parts have all ended out of the fleet, and into the effects.
    fn remove_ended_run(&mut self, id: RunId) {
        let open = self.runs.remove(&id).expect("the run was open until now");
        let run = Arc::unwrap_or_clone(open).run;
        for index in 0..run.header.part_count() {
            assert!(!self.leases.contains(&run, index), "run {id} has ended, but keeps a lease");
        }

        self.ids_by_key.remove(&run.header.key);
        self.deadlines.remove(&id);
        self.end_verified_holds(&run);
        self.effects.ended_runs.insert(id, run);
    }
}

/// Makes the entry with which the coordinator itself ends a part.
pub(super) fn ending_entry(part: u32, halt: Halt, now: SystemTime) -> Entry {
    Entry { part, event: Event::Ended(halt.into_ending(now)) }
}

/// Returns whether the entry ends its part's attempt.
pub(super) fn is_ending(entry: &Entry) -> bool {
    matches!(entry.event, Event::Ended(_))
}

fn places_starts_or_ends_a_part(entry: &Entry) -> bool {
    matches!(entry.event, Event::Placed(_) | Event::Started(_) | Event::Ended(_))
}

fn is_failed_step(entry: &Entry) -> bool {
    matches!(&entry.event, Event::StepEnded(_, result) if result.status == StepStatus::Failed)
}
