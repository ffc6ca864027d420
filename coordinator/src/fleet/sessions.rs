//! Agents' sessions: how an agent connects, what its messages do, and what happens when it leaves.
//!
//! A session begins with a *hello*, which lists the agent's drives and the parts that it has. A
//! *part* is one agent's share of a run. Each hello has a *serial*, a number that rises with each
//! hello that the agent sends.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use ssdrig_model::event::{Entry, Event, Halt, Outcome};
use ssdrig_model::ids::PartId;
use ssdrig_model::run::Run;
use ssdrig_model::session::{FromAgent, Hello, ToAgent};

use super::runs::{ending_entry, is_ending};
use super::{Fleet, FleetWrite, Host, OpenRun, SessionEffect, SessionId};

/// The longest that a hello can be delayed on its way. After this long, a hello with a lower serial
/// than the last one means only that the agent's clock was set back.
const MAX_HELLO_DELAY: Duration = Duration::from_secs(60);

/// The most that two serials of one agent process can differ by. An agent's serials count up by one
/// from the clock's nanoseconds at its start, so serials further apart come from two processes.
const MAX_SERIAL_GAP: u64 = 1_000_000;

const MAX_DRIVES_PER_HOST: usize = 1024;

/// The last hello that the fleet accepted from a host.
#[derive(Debug, Clone, Copy)]
pub(super) struct LastHello {
    serial: u64,
    received: SystemTime,
}

impl Fleet {
    /// Starts an agent's session, in place of any earlier one of its host, or says why the agent is
    /// refused. `session` must be an id that has not been used before.
    pub fn connect(
        &mut self,
        session: SessionId,
        hello: Hello,
        now: SystemTime,
    ) -> Result<(), String> {
        let known = self.hosts.get(&hello.host).map(|host| Host::clone(host)).unwrap_or_default();
        if hello.drives.len() > MAX_DRIVES_PER_HOST {
            return Err(format!(
                "the agent offers {} drives, but a host can have at most {MAX_DRIVES_PER_HOST}",
                hello.drives.len()
            ));
        }
        if known.agent_id == hello.agent_id {
            self.check_serial(&hello, now)?;
        } else {
            self.check_name_is_free(&hello.host)?;
        }

        let Hello { host: name, agent_id, version, serial, drives, parts, .. } = hello;
        self.last_hellos.insert(name.clone(), LastHello { serial, received: now });
        if let Some(replaced) = self.sessions.insert(name.clone(), session) {
            assert_ne!(replaced, session, "a session's id was used twice");
            self.effects.actions.push((replaced, SessionEffect::Fence));
        }
        self.update_host(
            Host { name: name.clone(), agent_id, version, drives, offline_since: None, ..known }
                .with_reported_holds(),
        );
        self.reconcile(&name, parts, now);
        Ok(())
    }

    /// Checks a hello that has a known agent's id. The hello is refused if it comes from another
    /// process with a copy of the agent's state folder, or if a newer hello has overtaken it.
    fn check_serial(&self, hello: &Hello, now: SystemTime) -> Result<(), String> {
        let name = &hello.host;
        let Some(last) = self.last_hellos.get(name) else { return Ok(()) };

        if self.is_online(name) && last.serial.abs_diff(hello.serial) > MAX_SERIAL_GAP {
            return Err(format!(
                "another agent is connected as {name}, with a copy of this one's home; \
                 stop that agent, or give this one its own --name and home"
            ));
        }
        if hello.serial < last.serial && now < last.received + MAX_HELLO_DELAY {
            return Err("this connection is out of date: the agent has made a newer one".to_owned());
        }
        Ok(())
    }

    /// Checks that a new agent may take a host's name. The old agent must be offline, and every run
    /// that has a lease there must have been cancelled.
    fn check_name_is_free(&self, name: &str) -> Result<(), String> {
        if self.is_online(name) {
            return Err(format!(
                "another agent is connected as {name}; give this one its own --name"
            ));
        }
        if let Some((open, _)) = self.leases_on(name).find(|(open, _)| !open.cancelled) {
            return Err(format!(
                "another agent named {name} is offline, and has not finished run {}; give up on \
                 it with `ssdrig abandon {name}`, or give this agent its own --name",
                open.run.header.id
            ));
        }
        Ok(())
    }

    /// Compares a host's leases with the parts that its agent says it has, and resolves each
    /// difference.
    fn reconcile(&mut self, host: &str, mut agents_parts: Vec<PartId>, now: SystemTime) {
        let mut messages = Vec::new();
        let mut endings = Vec::new();
        for (open, index) in self.leases_on(host) {
            let id = open.run.part_id(index);
            let halt = open.halt(now);

            if agents_parts.contains(&id) {
                // The agent has the part, but may have missed a message while it was away.
                agents_parts.retain(|part| *part != id);
                if let Some(halt) = halt {
                    messages.push(ToAgent::Stop(id, halt));
                } else if let Some(release) = open.barrier_release(index) {
                    messages.push(release);
                }
            } else if halt.is_none() && open.stored_events[index as usize] == 0 {
                // The agent has sent nothing for the part, so the assignment was probably lost.
                messages.push(open.assignment(index));
            } else {
                let reason = format!("{host} reconnected with no record of the run");
                let halt = halt.unwrap_or(Halt::new(Outcome::Interrupted, reason));
                endings.push((open.run.header.id, ending_entry(index, halt, now)));
            }
        }

        // The agent's remaining parts have no lease, for example because an operator has abandoned
        // the host.
        for id in agents_parts {
            let halt = Halt::new(Outcome::RigFailed, "the run no longer has a lease on its drives");
            self.send(host, ToAgent::Stop(id, halt));
        }
        for message in messages {
            self.send(host, message);
        }
        for (id, ending) in endings {
            self.record(id, vec![ending], now);
        }
    }

    /// Marks a host as offline, unless a newer session has replaced this one. The host keeps its
    /// leases.
    pub fn disconnect(&mut self, host: &str, session: SessionId, now: SystemTime) {
        if self.is_current_session(host, session) {
            self.sessions.remove(host);
            self.update_host(Host { offline_since: Some(now), ..Host::clone(&self.hosts[host]) });
        }
    }

    fn is_current_session(&self, host: &str, session: SessionId) -> bool {
        self.sessions.get(host) == Some(&session)
    }

    /// Queues a message for a host's agent. If the host is offline, the message is dropped, and
    /// [`reconcile`](Self::reconcile) works out what to send when the agent reconnects.
    pub(super) fn send(&mut self, host: &str, message: ToAgent) {
        if let Some(session) = self.sessions.get(host) {
            self.effects.actions.push((*session, SessionEffect::Send(message)));
        }
    }

    /// Handles a message from a host's agent. A message from a replaced session is ignored.
    pub fn receive(&mut self, host: &str, session: SessionId, message: FromAgent, now: SystemTime) {
        if !self.is_current_session(host, session) {
            return;
        }
        match message {
            FromAgent::Hello(_) | FromAgent::Backlog(_) => {}
            FromAgent::Inventory(mut drives) => {
                drives.truncate(MAX_DRIVES_PER_HOST);
                self.update_host(
                    Host { drives, ..Host::clone(&self.hosts[host]) }.with_reported_holds(),
                );
            }
            FromAgent::Events { part, first, entries } => {
                let response = self.receive_events(host, part, first, entries, now);
                self.effects.actions.push((session, response));
            }
        }
    }

    /// Returns a part's run, and how many of the part's events are stored. Returns `None` if no
    /// event is stored, if `host` does not have the part's lease, or if `session` is not the host's
    /// current session.
    pub fn stored_events(
        &self,
        host: &str,
        session: SessionId,
        part: PartId,
    ) -> Option<(&Run, u64)> {
        let open = &self.runs[self.ids_by_key.get(&part.run)?];
        if !self.is_current_session(host, session) || open.lease_holder(part) != Some(host) {
            return None;
        }
        let count = open.stored_events[part.index as usize];
        if count > 0 { Some((&open.run, count)) } else { None }
    }

    /// Records that `count` of a part's events are stored. The caller uses this after it has stored
    /// samples without passing them to the fleet.
    pub fn advance_stored_events(&mut self, part: PartId, count: u64) {
        if let Some(open) = self.run_of_part_mut(part)
            && open.lease_holder(part).is_some()
        {
            let stored = &mut Arc::make_mut(open).stored_events[part.index as usize];
            *stored = count.max(*stored);
        }
    }

    fn run_of_part_mut(&mut self, part: PartId) -> Option<&mut Arc<OpenRun>> {
        self.runs.get_mut(self.ids_by_key.get(&part.run)?)
    }

    /// Records those of an agent's events that are new, and returns the response to the agent. The
    /// events are numbered from `first`.
    fn receive_events(
        &mut self,
        host: &str,
        part: PartId,
        first: u64,
        entries: Vec<Entry>,
        now: SystemTime,
    ) -> SessionEffect {
        let end = first.saturating_add(entries.len() as u64);
        let open = match self.run_of_part_mut(part) {
            Some(open) if open.lease_holder(part) == Some(host) => Arc::make_mut(open),
            _ => return SessionEffect::AcknowledgeOrDisown { part, count: end },
        };
        let run_id = open.run.header.id;
        let stored = open.stored_events[part.index as usize];

        // Events must be stored without gaps. If some before `first` are missing, this message's
        // events are dropped, and the agent is told how many are stored so far.
        if first > stored {
            return SessionEffect::Send(ToAgent::Acknowledge { part, count: stored });
        }

        let mut new_entries = without_repeats(entries, first, stored);
        if !agent_may_send_all(&open.run, part, &new_entries) {
            let reason = format!("{host} sent results that are not valid for this run");
            let ending = ending_entry(part.index, Halt::new(Outcome::RigFailed, reason), now);
            self.record(run_id, vec![ending], now);
            return SessionEffect::Send(ToAgent::Disown(part));
        }

        // If the agent died before it heard of a cancel, it reports an interruption or a failure of
        // the machine. The run was meant to stop anyway, so it counts as cancelled.
        if open.cancelled
            && let Some(Entry { event: Event::Ended(ending), .. }) = new_entries.last_mut()
            && matches!(ending.outcome, Outcome::Interrupted | Outcome::RigFailed)
        {
            ending.outcome = Outcome::Cancelled;
        }

        let count = end.max(stored);
        open.stored_events[part.index as usize] = count;
        if !new_entries.is_empty() {
            let complete = new_entries.iter().any(is_ending);
            self.effects.writes.push(FleetWrite::PartProgress { part, count, complete });
            self.record(run_id, new_entries, now);
        }
        SessionEffect::Send(ToAgent::Acknowledge { part, count })
    }
}

/// Returns the `entries`, numbered from `first`, that are not among the `stored` ones already.
fn without_repeats(entries: Vec<Entry>, first: u64, stored: u64) -> Vec<Entry> {
    // The event that ends a part always counts as new. If damage to the agent's spool (its file of
    // events) has lost some events, the ending reuses the number of a lost event. The coordinator
    // may have stored that event already, and the ending would then look like a repeat.
    let is_new = |(number, entry): &(u64, Entry)| *number >= stored || is_ending(entry);
    (first..).zip(entries).filter(is_new).map(|(_, entry)| entry).collect()
}

/// Returns whether an agent may send these entries for a part. Only the last may be an ending.
fn agent_may_send_all(run: &Run, part: PartId, entries: &[Entry]) -> bool {
    let Some((_, before_last)) = entries.split_last() else { return true };
    entries.iter().all(|entry| agent_may_send(run, part, entry))
        && !before_last.iter().any(is_ending)
}

fn agent_may_send(run: &Run, part: PartId, entry: &Entry) -> bool {
    if entry.part != part.index || !run.can_apply(entry) {
        return false;
    }
    match &entry.event {
        // An agent may describe the drives of its lease, but may not change which drives they are.
        Event::Placed(described) => {
            let leased = &run.parts[entry.part as usize].drives;
            described.iter().zip(leased).all(|(described, leased)| described.is_same_drive(leased))
        }
        Event::StepStarted(row_id) | Event::Sampled(row_id, _) | Event::StepEnded(row_id, _) => {
            row_id.attempt == part.attempt
        }
        // Only the coordinator starts a part, or retries it.
        Event::Started(_) | Event::Retried(_) | Event::Resumed(_) => false,
        Event::ReachedBarrier(_)
        | Event::ReachedBarrierSteady(_)
        | Event::PassedBarrier(..)
        | Event::HealthRead(_)
        | Event::LedgerUpdated(_)
        | Event::Ended(_) => true,
    }
}
