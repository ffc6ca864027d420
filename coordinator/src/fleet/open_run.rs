//! What follows from a run's own state: whether it must stop, try again, or pass a barrier.

use std::time::SystemTime;

use ssdrig_model::event::{Entry, Event, Halt, Outcome};
use ssdrig_model::ids::PartId;
use ssdrig_model::run::Run;
use ssdrig_model::session::ToAgent;

/// A run that has not ended. It holds only what it has [tracked](Run::track).
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct OpenRun {
    pub run: Run,
    pub cancelled: bool,
    /// How many of its agent's events each part's attempt has in the store.
    pub stored: Vec<u64>,
}

impl OpenRun {
    /// The host that has the lease of this attempt at a part, if any has.
    pub(super) fn holder_of(&self, id: PartId) -> Option<&str> {
        let part = self.run.parts.get(id.index as usize)?;
        (part.is_leased() && part.attempt() == id.attempt).then(|| super::host_of(part))
    }

    /// Why its parts are to stop, if they are.
    pub(super) fn halt(&self, now: SystemTime) -> Option<Halt> {
        let is_broken = || {
            self.run.parts.iter().any(|part| {
                part.ending.as_ref().is_some_and(|it| it.outcome == Outcome::Interrupted)
            })
        };
        match () {
            _ if self.cancelled => Some(Halt::cancelled()),
            _ if self.is_overdue(now) => {
                Some(Halt::new(Outcome::RigFailed, "it had not ended by its deadline"))
            }
            _ => (self.run.header.spans_hosts() && is_broken()).then(|| {
                Halt::new(Outcome::Interrupted, "another host of its group was interrupted")
            }),
        }
    }

    fn is_overdue(&self, now: SystemTime) -> bool {
        self.run.header.terms.deadline.is_some_and(|deadline| deadline <= now)
    }

    /// Queues a part that has just ended again, with the rest of its group, if that may do better.
    /// They go on from the start of the chain that the slowest was in.
    pub(super) fn retry(&mut self, index: u32, now: SystemTime) -> Vec<Entry> {
        let header = &self.run.header;
        let group = if header.spans_hosts() { 0..header.parts() } else { index..index + 1 };
        let parts = &self.run.parts[group.start as usize..group.end as usize];
        let worst = parts.iter().try_fold(Outcome::Passed, |worst, part| {
            Some(worst.max(part.ending.as_ref()?.outcome))
        });
        if worst != Some(Outcome::Interrupted)
            || parts[0].attempt() > header.target.retries
            || self.cancelled
            || self.is_overdue(now)
        {
            return Vec::new();
        }
        let step =
            header.outline.chain_start(parts.iter().map(|part| part.reached).min().unwrap_or(0));
        let entries: Vec<_> =
            group.map(|part| Entry { part, event: Event::Retried(step) }).collect();
        for entry in &entries {
            self.run.track(entry);
            self.stored[entry.part as usize] = 0;
        }
        entries
    }

    /// The last step that every host of its group is ready for.
    pub(super) fn ready_for(&self) -> Option<u32> {
        let unended = self.run.parts.iter().filter(|part| part.ending.is_none());
        self.run.header.spans_hosts().then(|| unended.map(|part| part.arrived).min())??
    }

    /// What to tell the part at `index`, if it waits at a barrier that all the others have reached.
    pub(super) fn release(&self, index: u32) -> Option<ToAgent> {
        let step = self.run.parts[index as usize]
            .arrived
            .filter(|step| Some(*step) == self.ready_for())?;
        // A host that has reconnected late may find the others beyond the step, having done it.
        let is_needed = self.run.parts.iter().any(|part| {
            part.needs == Some(step) || part.releases.contains_key(&(part.attempt(), step))
        });
        let part = self.run.part_id(index);
        Some(if is_needed { ToAgent::Release(part, step) } else { ToAgent::EndRounds(part, step) })
    }
}
