//! What follows from one run's own state: whether it must stop, retry a part, or pass a barrier.
//!
//! A part is one agent's share of a run. A barrier is the wait before a step, which makes drives
//! that run together start the step at the same moment.

use std::ops::Range;
use std::time::SystemTime;

use ssdrig_model::event::{Entry, Event, Halt, Outcome};
use ssdrig_model::header::Header;
use ssdrig_model::ids::PartId;
use ssdrig_model::plan::OnInterrupt;
use ssdrig_model::run::{Part, Run};
use ssdrig_model::session::{Assignment, ToAgent};

/// A run that has not ended.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct OpenRun {
    /// The run's state, without its measurements. See [`Run::apply_for_outcome`] for what is kept.
    pub run: Run,
    /// Whether the run has been cancelled. It stays open until its agents have stopped.
    pub cancelled: bool,
    /// For each part, how many of its agent's events are stored for the current attempt.
    pub stored_events: Vec<u64>,
}

impl OpenRun {
    /// Returns the host that has the lease for this attempt at a part, if any host has.
    pub(super) fn lease_holder(&self, id: PartId) -> Option<&str> {
        let part = self.run.parts.get(id.index as usize)?;
        if part.is_leased() && part.attempt() == id.attempt { Some(host_name(part)) } else { None }
    }

    /// Returns why all of the run's parts must stop and with what outcome, or `None` if they may
    /// continue.
    pub(super) fn halt(&self, now: SystemTime) -> Option<Halt> {
        if self.cancelled {
            Some(Halt::cancelled())
        } else if self.is_overdue(now) {
            Some(Halt::new(Outcome::RigFailed, "the run had not finished by its deadline"))
        } else if self.run.header.spans_hosts() && self.has_an_interrupted_part() {
            Some(Halt::new(Outcome::Interrupted, "another host in the run's group was interrupted"))
        } else {
            None
        }
    }

    fn is_overdue(&self, now: SystemTime) -> bool {
        self.run.header.queue_options.deadline.is_some_and(|deadline| deadline <= now)
    }

    fn has_an_interrupted_part(&self) -> bool {
        let mut endings = self.run.parts.iter().filter_map(|part| part.ending.as_ref());
        endings.any(|ending| ending.outcome == Outcome::Interrupted)
    }

    /// Applies `entries` to the run. If they end a part that should be retried, this queues the
    /// part again, and appends the entries that record the retry.
    pub(super) fn track_and_retry(&mut self, entries: &mut Vec<Entry>, now: SystemTime) {
        let mut ended_parts = Vec::new();
        for entry in entries.iter() {
            self.run.apply_for_outcome(entry);
            if matches!(entry.event, Event::Ended(_)) {
                ended_parts.push(entry.part);
            }
        }

        for index in ended_parts {
            entries.append(&mut self.retry_if_interrupted(index, now));
        }
    }

    /// Puts a part that has just ended back in the queue, if it was interrupted and has retries
    /// left. Returns the entries that record the retry.
    ///
    /// Drives that run together form a group. A group that spans hosts is retried whole, once all
    /// of its parts have ended. The plan's `on_interrupt` decides where the new attempt starts.
    fn retry_if_interrupted(&mut self, index: u32, now: SystemTime) -> Vec<Entry> {
        let header = &self.run.header;
        let group = self.run.group_of(index);
        let parts = &self.run.parts[group.start as usize..group.end as usize];

        let should_retry = worst_outcome(parts) == Some(Outcome::Interrupted)
            && parts[0].attempt() <= header.target.retries
            && header.target.on_interrupt != OnInterrupt::Stop
            && !self.cancelled
            && !self.is_overdue(now);
        if !should_retry {
            return Vec::new();
        }

        let resumes = header.target.on_interrupt == OnInterrupt::Resume;
        self.begin_next_attempt(group, resumes)
    }

    /// Queues each part of a `group` again, and returns the entries that record that. With
    /// `resumes`, the parts go on from where they stopped, if they can.
    pub(super) fn begin_next_attempt(&mut self, group: Range<u32>, resumes: bool) -> Vec<Entry> {
        let event = self.run.next_attempt(group.clone(), resumes);
        let mut entries = Vec::new();
        for part in group {
            let entry = Entry { part, event: event.clone() };
            self.run.apply_for_outcome(&entry);
            // Each attempt numbers its events from 0.
            self.stored_events[part as usize] = 0;
            entries.push(entry);
        }
        entries
    }

    /// Returns the last step that every host of the run's group is ready for. Returns `None` for a
    /// run that does not span hosts, because its agent handles the barriers.
    pub(super) fn barrier_reached(&self) -> Option<u32> {
        if !self.run.header.spans_hosts() {
            return None;
        }
        // `None` sorts first, so the result is `None` until every part has come to a barrier.
        let unended = self.run.parts.iter().filter(|part| part.ending.is_none());
        unended.map(|part| part.last_barrier_step).min().flatten()
    }

    /// Returns the [`barrier_release`](Self::barrier_release) of each leased part that has one,
    /// with the name of the host to send it to.
    pub(super) fn barrier_releases(&self) -> Vec<(String, ToAgent)> {
        let mut releases = Vec::new();
        for (index, part) in leased_parts(&self.run) {
            if let Some(release) = self.barrier_release(index) {
                releases.push((host_name(part).to_owned(), release));
            }
        }
        releases
    }

    /// Returns the message that lets a part continue, if it waits at a barrier that all the other
    /// parts have reached.
    pub(super) fn barrier_release(&self, index: u32) -> Option<ToAgent> {
        let step = self.run.parts[index as usize].last_barrier_step?;
        if self.barrier_reached() != Some(step) {
            return None;
        }

        // A step may belong to rounds that repeat until a steady state. The part must do the step
        // if any host still needs the rounds. It must also do the step if any host has passed this
        // barrier already, as a host that reconnects late may find.
        let is_needed = self.run.parts.iter().any(|part| {
            part.last_needed_step == Some(step)
                || part.barrier_times.contains_key(&(part.attempt(), step))
        });
        let id = self.run.part_id(index);
        Some(if is_needed { ToAgent::Release(id, step) } else { ToAgent::EndRounds(id, step) })
    }

    /// Returns the message that tells an agent to run the current attempt at a part.
    pub(super) fn assignment(&self, index: u32) -> ToAgent {
        // The baselines' figures are left out. Only gates (pass-or-fail limits) use them, and an
        // agent checks no gates.
        let header = Header { baseline_figures: Vec::new(), ..self.run.header.clone() };
        let part = &self.run.parts[index as usize];
        ToAgent::Assign(Box::new(Assignment {
            header,
            part: self.run.part_id(index),
            start: self.run.attempt_start(index),
            drives: part.drives.clone(),
        }))
    }
}

/// Returns the worst outcome of `parts`, or `None` if any of them has not ended.
fn worst_outcome(parts: &[Part]) -> Option<Outcome> {
    let mut worst = Outcome::Passed;
    for part in parts {
        worst = worst.max(part.ending.as_ref()?.outcome);
    }
    Some(worst)
}

/// Returns the parts of a run that have leases, each with its index.
pub(super) fn leased_parts(run: &Run) -> impl Iterator<Item = (u32, &Part)> {
    (0..).zip(&run.parts).filter(|(_, part)| part.is_leased())
}

/// Returns the indexes of the parts of a run that are waiting to start.
pub(super) fn queued_parts(run: &Run) -> impl Iterator<Item = u32> {
    (0..).zip(&run.parts).filter(|(_, part)| part.is_queued()).map(|(index, _)| index)
}

/// Returns the name of the host that a part's drives are on. The part must have its drives.
pub(super) fn host_name(part: &Part) -> &str {
    &part.drives[0].host
}
