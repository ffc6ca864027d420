//! The three steps that the owner thread takes after each group of commands: collecting their
//! effects, making those durable, and only then sending replies and messages.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fmt;
use std::sync::Arc;
use std::time::{Instant, SystemTime};

use ssdrig_model::event::{Entry, Event, Outcome};
use ssdrig_model::ids::{PartId, RunId};
use ssdrig_model::run::{Run, RunState};
use ssdrig_model::session::ToAgent;

use super::{OwnerState, Reply, SessionOutput};
use crate::fleet::{Fleet, FleetEffects, FleetWrite, SessionEffect, SessionId};
use crate::store::{Batch, StoreError};

/// A function that sends a command's result to the command's sender.
type DeferredReply = Box<dyn FnOnce() + Send>;

/// The effects of a group of commands: the writes of one commit, and what to do after that commit.
#[derive(Default)]
pub struct CommitGroup {
    pub(super) batch: Batch,
    pub(super) replies: Vec<DeferredReply>,
    /// The callers that want a snapshot of the fleet. They all share one.
    pub(super) snapshot_requests: Vec<Reply<Arc<Fleet>>>,
    /// The parts that agents have sent events for, each with the host and session that sent them. A
    /// part is one agent's share of a run. After the commit, these parts are delegated to the
    /// sample writer, a second thread that then stores their samples directly.
    pub(super) parts_to_delegate: HashMap<PartId, (Arc<str>, SessionId)>,
    actions: Vec<(SessionId, SessionEffect)>,
    runs_with_new_entries: HashSet<RunId>,
    ended_runs: BTreeMap<RunId, Run>,
    night_outcomes: Vec<Outcome>,
}

impl OwnerState {
    /// Polls the fleet, and returns the effects of all the commands since the last call.
    pub fn collect_effects(&mut self, now: SystemTime) -> Result<CommitGroup, StoreError> {
        let disk_space = self.store.disk_space()?;
        self.fleet.set_scheduling_pause(disk_space.shortage());
        self.sample_writer.set_disk_space(disk_space);

        let FleetEffects { writes, actions, ended_runs } = self.fleet.poll(now);
        let mut group = CommitGroup { actions, ended_runs, ..std::mem::take(&mut self.next_group) };
        for write in writes {
            self.observe_write(&write, &mut group, now);
            group.batch.add_fleet_write(&self.store, write, now)?;
        }

        let campaign_effects = self.campaigns.take_effects();
        for write in campaign_effects.writes {
            group.batch.add_campaign_write(write, now);
        }
        group.night_outcomes = campaign_effects.night_outcomes;
        Ok(group)
    }

    /// Keeps the logs, the live statistics and the sample writer in step with one of the fleet's
    /// writes.
    ///
    /// The statistics can safely change before the commit: if the commit fails, the process exits,
    /// and the statistics are lost with the process.
    fn observe_write(&self, write: &FleetWrite, group: &mut CommitGroup, now: SystemTime) {
        match write {
            FleetWrite::RunOpened(header) => {
                let id = header.id;
                tracing::info!(run = id.0, trace_id = header.trace_id(), "a run was queued");

                let who = header.queue_options.submitter.as_deref().unwrap_or_default();
                let plan = &header.outline.name;
                let what = format!("submitted run {id}: {plan} on {}", header.target.select);
                group.batch.audit(who, what, now);
            }
            FleetWrite::Entries(id, entries) => {
                let run = self.fleet.run(*id).or(group.ended_runs.get(id));
                let run = run.expect("a run with new entries is open, or has just ended");
                group.runs_with_new_entries.insert(*id);
                self.live_stats.record_entries(run, entries);
                self.revoke_ended_parts(run, entries);
            }
            FleetWrite::Host(host) => {
                let findings = |drive: &_| self.store.last_findings(drive).unwrap_or_default();
                self.live_stats.set_drives(&host.name, &host.drives, findings);
            }
            FleetWrite::HostRemoved(name) => self.live_stats.remove_host(name),
            FleetWrite::PartProgress { .. }
            | FleetWrite::RunReopened(_)
            | FleetWrite::HeaderChanged(_)
            | FleetWrite::RunCancelled(_)
            | FleetWrite::Summary(_) => {}
        }
    }

    /// Stops the sample writer from storing any more samples of the parts that `entries` end.
    fn revoke_ended_parts(&self, run: &Run, entries: &[Entry]) {
        for entry in entries {
            if matches!(entry.event, Event::Ended(_)) {
                // If the part has been queued for a retry, `latest` is the new attempt, and the
                // attempt that ended is the one before it. So both are revoked.
                let latest = run.part_id(entry.part);
                self.sample_writer.revoke(PartId { attempt: latest.attempt - 1, ..latest });
                self.sample_writer.revoke(latest);
            }
        }
    }

    /// Makes the group's writes durable, all or none.
    pub fn persist(&self, group: &mut CommitGroup) -> Result<(), StoreError> {
        let started = Instant::now();
        let has_writes = !group.batch.is_empty();
        self.store.commit(std::mem::take(&mut group.batch))?;
        if has_writes {
            self.counters.record_commit(started.elapsed());
        }
        Ok(())
    }

    /// Sends the messages and replies of a group that has been [persisted](Self::persist).
    pub fn dispatch(&mut self, group: CommitGroup) -> Result<(), StoreError> {
        for run in group.ended_runs.values() {
            self.log_and_count_ended_run(run);
        }
        for outcome in group.night_outcomes {
            self.counters.count_ended_night(outcome);
        }

        // Parts are delegated to the sample writer before the acknowledgements go out, so that the
        // sample writer is ready for the agents' next messages.
        for (part, (host, session)) in group.parts_to_delegate {
            if let Some((run, stored_events)) = self.fleet.stored_events(&host, session, part)
                && let Some(to_agent) = self.agents.get(&session)
            {
                self.sample_writer.delegate(part, run, stored_events, session, to_agent);
            }
        }
        for (session, action) in group.actions {
            self.perform(session, action)?;
        }

        self.notify_watchers(&group.runs_with_new_entries);
        for send_reply in group.replies {
            send_reply();
        }
        if !group.snapshot_requests.is_empty() {
            let snapshot = Arc::new(self.fleet.snapshot());
            for reply in group.snapshot_requests {
                let _ = reply.send(Ok(Arc::clone(&snapshot)));
            }
        }
        Ok(())
    }

    fn log_and_count_ended_run(&self, run: &Run) {
        tracing::info!(
            run = run.header.id.0,
            trace_id = run.header.trace_id(),
            verdict = run.outcome().map(Outcome::verdict),
            "the run ended"
        );
        // A cancelled run says nothing about its drives, so it counts only if it had failed
        // already.
        if let Some(outcome) = run.outcome()
            && (outcome.is_failure() || run.state() != RunState::Cancelled)
        {
            self.counters.count_ended_run(outcome);
        }
    }

    /// Wakes the watchers of each run that has new entries, or now waits for something else. Drops
    /// the channel of each run that has ended, or that nobody watches any more.
    fn notify_watchers(&mut self, runs_with_new_entries: &HashSet<RunId>) {
        self.watchers.retain(|id, channel| {
            let wait_reason = self.fleet.wait_reason(*id);
            if runs_with_new_entries.contains(id) || *channel.borrow() != wait_reason {
                channel.send_replace(wait_reason);
            }
            self.fleet.is_open(*id) && !channel.is_closed()
        });
    }

    /// Performs one of the fleet's actions on an agent's session.
    fn perform(&mut self, session: SessionId, action: SessionEffect) -> Result<(), StoreError> {
        let output = match action {
            SessionEffect::Send(message) => SessionOutput::Message(message),
            SessionEffect::AcknowledgeOrDisown { part, count } => {
                if self.store.is_part_complete(part)? {
                    SessionOutput::Message(ToAgent::Acknowledge { part, count })
                } else {
                    tracing::warn!(
                        %part,
                        "an agent sent results that no open run expects; they stay in its spool"
                    );
                    SessionOutput::Message(ToAgent::Disown(part))
                }
            }
            SessionEffect::Fence => SessionOutput::Fence,
        };

        let Some(to_agent) = self.agents.get(&session) else { return Ok(()) };
        let is_fence = output == SessionOutput::Fence;
        let was_sent = to_agent.try_send(output).is_ok();
        // The owner never waits for an agent. If the agent's channel is full, the owner drops the
        // channel. That disconnects the agent, which catches up when it reconnects.
        if is_fence || !was_sent {
            self.agents.remove(&session);
        }
        Ok(())
    }
}

impl fmt::Debug for CommitGroup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CommitGroup").finish_non_exhaustive()
    }
}
