//! Agents coming, speaking and going.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use ssdrig_model::event::{Entry, Event, Halt, Outcome};
use ssdrig_model::ids::PartId;
use ssdrig_model::run::Run;
use ssdrig_model::session::{FromAgent, Hello, ToAgent};

use super::{Fleet, Host, OpenRun, Order, SessionId, Write, assignment, ending, is_ending};

/// A hello is never later than this. Past it, a lower serial only means that a clock was set back.
const LATEST_HELLO: Duration = Duration::from_secs(60);

/// An agent's serials count up by one from the clock's nanoseconds at its start. So two that are
/// further apart than this come from two processes.
const SERIALS_OF_ONE_PROCESS: u64 = 1_000_000;

const MAX_DRIVES: usize = 1024;

impl Fleet {
    /// Begins an agent's session, and settles what each side believes that it is running.
    pub fn greet(&mut self, id: SessionId, hello: Hello, now: SystemTime) -> Result<(), String> {
        let Hello { host: name, agent_id, version, serial, drives, parts: held } = hello;
        let known = self.hosts.get(&name).map(|host| Host::clone(host)).unwrap_or_default();
        let is_late = |(last, at): (u64, SystemTime)| serial < last && now < at + LATEST_HELLO;
        if drives.len() > MAX_DRIVES {
            return Err(format!("a host has at most {MAX_DRIVES} drives"));
        } else if known.agent_id != agent_id {
            self.check_name_is_free(&name)?;
        } else if self.is_online(&name)
            && self.greeted[&name].0.abs_diff(serial) > SERIALS_OF_ONE_PROCESS
        {
            return Err(format!(
                "another agent is connected as {name}, with a copy of this one's home; \
                 stop it, or give this one its own --name and home"
            ));
        } else if self.greeted.get(&name).copied().is_some_and(is_late) {
            return Err("a later hello of this agent came first".to_owned());
        }
        self.greeted.insert(name.clone(), (serial, now));
        if let Some(old) = self.sessions.insert(name.clone(), id) {
            self.effects.orders.push((old, Order::Fence));
        }
        self.update(Host { name: name.clone(), agent_id, version, drives, ..known });
        self.reconcile(&name, held, now);
        Ok(())
    }

    fn reconcile(&mut self, host: &str, mut held: Vec<PartId>, now: SystemTime) {
        let (mut messages, mut lost) = (Vec::new(), Vec::new());
        for (open, index) in self.leases_on(host) {
            let (id, halt) = (open.run.part_id(index), open.halt(now));
            if held.extract_if(.., |it| *it == id).count() > 0 {
                messages.extend(
                    halt.map(|halt| ToAgent::Stop(id, halt)).or_else(|| open.release(index)),
                );
            } else if halt.is_none() && open.stored[index as usize] == 0 {
                messages.push(assignment(&open.run, index));
            } else {
                let halt = halt.unwrap_or(Halt::new(
                    Outcome::Interrupted,
                    format!("{host} came back with no record of the run"),
                ));
                lost.push((open.run.header.id, ending(index, halt, now)));
            }
        }
        let strays = held.into_iter().map(|id| {
            ToAgent::Stop(id, Halt::new(Outcome::RigFailed, "it no longer has its lease"))
        });
        strays.chain(messages).for_each(|message| self.send(host, message));
        lost.into_iter().for_each(|(id, ending)| self.record(id, vec![ending], now));
    }

    /// A host's name passes to another agent only once its old one is gone, and nothing more is
    /// awaited from that.
    fn check_name_is_free(&self, name: &str) -> Result<(), String> {
        if self.is_online(name) {
            return Err(format!(
                "another agent is connected as {name}; give this one its own --name"
            ));
        }
        match self.leases_on(name).find(|(open, _)| !open.cancelled) {
            Some((open, _)) => Err(format!(
                "another agent named {name} has run {}; `ssdrig abandon` that one, or give this one its own --name",
                open.run.header.id
            )),
            None => Ok(()),
        }
    }

    fn is_current(&self, host: &str, session: SessionId) -> bool {
        self.sessions.get(host) == Some(&session)
    }

    /// Takes in a message from `host`. One from a session that was replaced changes nothing.
    pub fn hear(&mut self, host: &str, session: SessionId, message: FromAgent, now: SystemTime) {
        match message {
            _ if !self.is_current(host, session) => {}
            FromAgent::Hello(_) | FromAgent::Backlog(_) => {}
            FromAgent::Inventory(mut drives) => {
                drives.truncate(MAX_DRIVES);
                self.update(Host { drives, ..Host::clone(&self.hosts[host]) });
            }
            FromAgent::Events { part, first, entries } => {
                let order = self.store_events(host, part, first, entries, now);
                self.effects.orders.push((session, order));
            }
        }
    }

    pub fn hang_up(&mut self, host: &str, session: SessionId) {
        if self.is_current(host, session) {
            self.sessions.remove(host);
            self.needs_scheduling = true;
        }
    }

    /// The run of a `part` that `host` holds in its current `session`, and how many of the part's events
    /// are stored. `None` until some are.
    pub fn stream_of(&self, host: &str, session: SessionId, part: PartId) -> Option<(&Run, u64)> {
        let open = &self.runs[self.ids.get(&part.run)?];
        if !self.is_current(host, session) || open.holder_of(part) != Some(host) {
            return None;
        }
        Some((&open.run, open.stored[part.index as usize])).filter(|(_, count)| *count > 0)
    }

    /// Takes note that `count` of a part's events are stored. Its samples need not pass through the fleet.
    pub fn catch_up(&mut self, part: PartId, count: u64) {
        let open = self.ids.get(&part.run).and_then(|run| self.runs.get_mut(run));
        if let Some(open) = open.filter(|open| open.holder_of(part).is_some()) {
            let stored = &mut Arc::make_mut(open).stored[part.index as usize];
            *stored = count.max(*stored);
        }
    }

    /// Stores those of an agent's events that are new, and returns the answer.
    fn store_events(
        &mut self,
        host: &str,
        id: PartId,
        first: u64,
        entries: Vec<Entry>,
        now: SystemTime,
    ) -> Order {
        let end = first.saturating_add(entries.len() as u64);
        let open = self.ids.get(&id.run).and_then(|run| self.runs.get_mut(run));
        let open = open.filter(|open| open.holder_of(id) == Some(host));
        let Some(OpenRun { run, stored, cancelled }) = open.map(Arc::make_mut) else {
            return Order::Settle { part: id, count: end };
        };
        let (run_id, count) = (run.header.id, &mut stored[id.index as usize]);
        // An ending counts whatever its number: a damaged spool numbers it below events that it lost.
        let is_new = |(number, entry): &(u64, Entry)| *number >= *count || is_ending(entry);
        if first > *count {
            return Order::Send(ToAgent::Acknowledge { part: id, count: *count });
        }
        let mut new: Vec<_> =
            (first..).zip(entries).filter(is_new).map(|(_, entry)| entry).collect();
        if !new.iter().all(|entry| agent_may_say(run, id, entry))
            || new.iter().rev().skip(1).any(is_ending)
        {
            let halt = Halt::new(
                Outcome::RigFailed,
                format!("{host} sent results that do not fit the run"),
            );
            self.record(run_id, vec![ending(id.index, halt, now)], now);
            return Order::Send(ToAgent::Disown(id));
        }
        // An agent that died before it heard of a cancel has only done what was asked.
        if let Some(Entry { event: Event::Ended(ending), .. }) = new.last_mut()
            && *cancelled
            && matches!(ending.outcome, Outcome::Interrupted | Outcome::RigFailed)
        {
            ending.outcome = Outcome::Cancelled;
        }
        *count = end.max(*count);
        let (count, complete) = (*count, new.iter().any(is_ending));
        if !new.is_empty() {
            self.effects.writes.push(Write::Stored { part: id, count, complete });
            self.record(run_id, new, now);
        }
        Order::Send(ToAgent::Acknowledge { part: id, count })
    }
}

/// An agent may describe the drives that it was leased, but not change which they are.
fn agent_may_say(run: &Run, id: PartId, entry: &Entry) -> bool {
    entry.part == id.index
        && run.admits(entry)
        && match &entry.event {
            Event::Placed(found) => {
                found.iter().zip(&run.parts[entry.part as usize].drives).all(|(a, b)| a.is(b))
            }
            Event::StepStarted(cell) | Event::Sampled(cell, _) | Event::StepEnded(cell, _) => {
                cell.attempt == id.attempt
            }
            Event::Started(_) | Event::Retried(_) => false,
            Event::Arrived(_) | Event::ArrivedSteady(_) | Event::Released(..) => true,
            Event::Examined(_) | Event::Ended(_) => true,
        }
}
