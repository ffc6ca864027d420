//! What the owner does with its commands. It has no thread and no clock, so a simulation can drive it.
//!
//! Call [`Core::handle`] for each command of a group. Then [`Core::decide`] gathers their effects,
//! [`Core::persist`] makes those durable, and [`Core::act`] answers and sends. After an error, drop it.

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::sync::Arc;
use std::time::{Instant, SystemTime};

use ssdrig_model::event::{Event, Outcome};
use ssdrig_model::ids::{PartId, RunId};
use ssdrig_model::run::{Run, State};
use ssdrig_model::session::{FromAgent, ToAgent};
use ssdrig_proto::v1::Night;
use tokio::sync::watch;

use super::{CampaignCommand, Command, Downstream, Intake, Outbox, Reply, Submitted};
use crate::Error;
use crate::campaign::{Campaigns, Proposal};
use crate::fleet::{Effects, Fleet, Order, SessionId, Submission, Write};
use crate::metrics::Counters;
use crate::store::{Batch, Store, StoreError};
use crate::vitals::Vitals;

const MAX_OPEN_RUNS: usize = 20_000;

type Answer = Box<dyn FnOnce() + Send>;

pub struct Core {
    fleet: Fleet,
    campaigns: Campaigns,
    store: Store,
    intake: Arc<Intake>,
    vitals: Vitals,
    counters: Counters,
    sessions: HashMap<SessionId, Outbox>,
    sessions_begun: u64,
    watchers: HashMap<RunId, watch::Sender<Option<String>>>,
    /// The group that is being gathered.
    group: Group,
}

/// The effects of some commands.
#[derive(Default)]
pub struct Group {
    batch: Batch,
    answers: Vec<Answer>,
    lookers: Vec<Reply<Arc<Fleet>>>,
    orders: Vec<(SessionId, Order)>,
    /// The parts whose events were heard, each with the session that sent them.
    heard: HashMap<PartId, (Arc<str>, SessionId)>,
    grown: HashSet<RunId>,
    ended: Vec<Run>,
    nights_ended: Vec<Outcome>,
}

impl Core {
    /// `fleet` and `campaigns` are as the `store` has them.
    pub fn new(store: Store, fleet: Fleet, campaigns: Campaigns, vitals: Vitals) -> Self {
        for host in fleet.hosts() {
            vitals.offer(&host.name, &host.drives, |drive| store.last_health(drive).ok()?);
        }
        Self {
            intake: Arc::new(Intake::new(store.clone(), vitals.clone())),
            fleet,
            campaigns,
            store,
            vitals,
            counters: Counters::new(),
            sessions: HashMap::new(),
            sessions_begun: 0,
            watchers: HashMap::new(),
            group: Group::default(),
        }
    }

    pub fn intake(&self) -> Arc<Intake> {
        Arc::clone(&self.intake)
    }

    pub fn handle(&mut self, command: Command, now: SystemTime) {
        match command {
            Command::Tick(reply) => self.answer(reply, Ok(())),
            Command::Look(reply) => self.group.lookers.push(reply),
            Command::Watch { id, reply } => {
                let is_open = self.fleet.is_open(id);
                let changes = is_open.then(|| self.watchers.entry(id).or_default().subscribe());
                self.answer(reply, Ok(changes));
            }
            Command::Greet { hello, outbox, reply } => {
                self.sessions_begun += 1;
                let session = SessionId(self.sessions_begun);
                let greeted = self.fleet.greet(session, hello, now).map_err(Error::Taken);
                if greeted.is_ok() {
                    self.sessions.insert(session, outbox);
                }
                self.answer(reply, greeted.map(|()| session));
            }
            Command::Hear { host, session, message, turn: _ } => {
                self.hear(host, session, message, now)
            }
            Command::HangUp { host, session } => {
                self.sessions.remove(&session);
                self.fleet.hang_up(&host, session);
                if !self.fleet.is_online(&host) {
                    self.vitals.lose(&host);
                }
            }
            Command::Submit { submission, reply } => {
                let submitted = self.submit(*submission, now);
                self.answer(reply, submitted);
            }
            Command::Cancel { who, id, reply } => {
                let was_open = self.fleet.cancel(id, now);
                if was_open {
                    self.group.batch.audit(&who, format!("cancelled run {id}"), now);
                }
                self.answer(reply, Ok(was_open));
            }
            Command::Drain { who, host, drained, reply } => {
                let what =
                    format!("{} {host}", if drained { "drained" } else { "stopped draining" });
                let runs = self.fleet.drain(&host, drained).map_err(Error::from);
                self.audit_and_answer(&who, what, now, reply, runs);
            }
            Command::Abandon { who, host, reply } => {
                let runs = self.fleet.abandon(&host, &who, now).map_err(Error::from);
                self.audit_and_answer(&who, format!("gave up on {host}"), now, reply, runs);
            }
            Command::Reserve { who, host, drive, reserved, reply } => {
                let what =
                    format!("{} {host}/{drive}", if reserved { "reserved" } else { "gave back" });
                let done = self
                    .fleet
                    .reserve(&host, &drive, reserved.then_some(&who))
                    .map_err(Error::from);
                self.audit_and_answer(&who, what, now, reply, done);
            }
            Command::Campaign(command) => self.handle_campaign(command, now),
        }
    }

    fn handle_campaign(&mut self, command: CampaignCommand, now: SystemTime) {
        match command {
            CampaignCommand::Apply { who, application, reply } => {
                let drives = self.campaigns.apply(&who, *application, &self.fleet, now);
                self.answer(reply, drives);
            }
            CampaignCommand::Pause { who, name, paused, reply } => {
                let done = self.campaigns.pause(&who, &name, paused, now);
                self.answer(reply, done);
            }
            CampaignCommand::Remove { who, name, reply } => {
                let done = self.campaigns.remove(&who, &name);
                self.answer(reply, done);
            }
            CampaignCommand::ProposeDue(reply) => {
                self.answer(reply, Ok(self.campaigns.propose_due(&self.fleet, now)));
            }
            CampaignCommand::Propose { who, name, reply } => {
                self.answer(reply, self.campaigns.propose(who, &name, &self.fleet, now));
            }
            CampaignCommand::BeginNight { proposal, runs, reply } => {
                let night = self.begin_night(*proposal, runs, now);
                self.answer(reply, Ok(night));
            }
            CampaignCommand::ListFinished(reply) => {
                self.answer(reply, Ok(self.campaigns.finished(&self.fleet, now)));
            }
            CampaignCommand::EndNight { campaign, number, tally, reply } => {
                self.campaigns.end_night(campaign, number, tally, &self.fleet);
                self.answer(reply, Ok(()));
            }
            CampaignCommand::ListUnannounced(reply) => {
                self.answer(reply, Ok(self.campaigns.unannounced(now)));
            }
            CampaignCommand::Announced { campaign, number, was_delivered, reply } => {
                self.campaigns.announced(campaign, number, was_delivered, now);
                self.answer(reply, Ok(()));
            }
        }
    }

    fn answer<T: Send + 'static>(&mut self, reply: Reply<T>, result: Result<T, Error>) {
        self.group.answers.push(Box::new(move || drop(reply.send(result))));
    }

    /// Only what was done is audited.
    fn audit_and_answer<T: Send + 'static>(
        &mut self,
        who: &str,
        what: String,
        now: SystemTime,
        reply: Reply<T>,
        result: Result<T, Error>,
    ) {
        if result.is_ok() {
            self.group.batch.audit(who, what, now);
        }
        self.answer(reply, result);
    }

    fn hear(&mut self, host: Arc<str>, session: SessionId, message: FromAgent, now: SystemTime) {
        if let FromAgent::Events { part, .. } = &message {
            // The part's stream of events has one writer at a time. It is the owner until this is durable.
            if let Some(count) = self.intake.revoke(*part) {
                self.fleet.catch_up(*part, count);
            }
            self.group.heard.insert(*part, (Arc::clone(&host), session));
        }
        self.fleet.hear(&host, session, message, now);
    }

    fn submit(&mut self, submission: Submission, now: SystemTime) -> Result<Submitted, Error> {
        let key = submission.header.key;
        if let Some(id) = self.fleet.id_of(key).or(self.store.id_of(key)?) {
            return Ok(Submitted::Repeated(id));
        }
        let Submission { header, selection } = self.admit(submission, now)?;
        let id = header.id;
        self.fleet.submit(header, selection, now);
        Ok(Submitted::Queued(id))
    }

    /// Gives a submission its number and its time, if there is room for it.
    fn admit(&self, mut submission: Submission, now: SystemTime) -> Result<Submission, Error> {
        self.store.check_room()?;
        if self.fleet.open_runs().len() >= MAX_OPEN_RUNS {
            return Err(Error::Exhausted(format!(
                "the queue is full, with {MAX_OPEN_RUNS} runs; wait, or cancel some"
            )));
        }
        let header = &mut submission.header;
        (header.id, header.submitted) = (self.store.next_id()?, now);
        let span = tracing::info_span!(
            "submit",
            run = header.id.0,
            plan = header.outline.name,
            submitter = header.terms.submitter
        );
        header.trace_parent = Some(ssdrig_telemetry::continue_trace(
            &span,
            header.trace_parent.as_deref(),
            header.key.0,
        ));
        Ok(submission)
    }

    /// A night's runs and its record are committed together, so a crash neither loses nor repeats one.
    fn begin_night(
        &mut self,
        proposal: Proposal,
        runs: Result<Vec<Submission>, String>,
        now: SystemTime,
    ) -> Option<Night> {
        if !self.campaigns.still_wants(&proposal) {
            return None;
        }
        if let Err(reason) = proposal.clear_the_way(&mut self.fleet, now) {
            return Some(self.campaigns.skip_night(proposal, &reason));
        }
        let admit = |submission| self.admit(submission, now).map_err(|error| error.to_string());
        let runs = runs.and_then(|runs| runs.into_iter().map(admit).collect());
        Some(self.campaigns.begin_night(proposal, runs, &mut self.fleet, now))
    }

    /// Lets the fleet start and stop what it will, and gathers all that is to be committed.
    pub fn decide(&mut self, now: SystemTime) -> Result<Group, StoreError> {
        let room = self.store.room()?;
        self.fleet.stand_still(room.shortage());
        self.intake.set_room(room);
        let Effects { writes, orders, ended } = self.fleet.poll(now);
        let mut group = Group { orders, ..std::mem::take(&mut self.group) };
        for write in writes {
            let run = |id| self.fleet.run(id).or(ended.get(&id));
            // If the commit fails, the process ends, and its counts with it.
            match &write {
                Write::Opened(header) => {
                    let (id, who) =
                        (header.id, header.terms.submitter.as_deref().unwrap_or_default());
                    let (plan, select) = (&header.outline.name, &header.target.select);
                    tracing::info!(run = id.0, trace_id = header.trace_id(), "a run was queued");
                    group.batch.audit(who, format!("submitted run {id}: {plan} on {select}"), now);
                }
                Write::Entries(id, entries) => {
                    let run = run(*id).expect("the fleet has just written to it");
                    group.grown.insert(*id);
                    self.vitals.take_in(run, entries);
                    for entry in entries.iter().filter(|it| matches!(it.event, Event::Ended(_))) {
                        let latest = run.part_id(entry.part);
                        // It may have been queued again already.
                        for attempt in [latest.attempt - 1, latest.attempt] {
                            self.intake.revoke(PartId { attempt, ..latest });
                        }
                    }
                }
                Write::Host(host) => {
                    self.vitals
                        .offer(&host.name, &host.drives, |it| self.store.last_health(it).ok()?);
                }
                Write::HostGone(name) => _ = self.vitals.lock().remove(name),
                Write::Stored { .. } | Write::Cancelled(_) | Write::Summary(_) => {}
            }
            group.batch.write(&self.store, write, now)?;
        }
        let effects = self.campaigns.take_effects();
        effects.writes.into_iter().for_each(|write| group.batch.write_campaign(write, now));
        (group.nights_ended, group.ended) = (effects.ended, ended.into_values().collect());
        Ok(group)
    }

    pub fn persist(&self, group: &mut Group) -> Result<(), StoreError> {
        let (began, is_empty) = (Instant::now(), group.batch.is_empty());
        self.store.commit(std::mem::take(&mut group.batch))?;
        if !is_empty {
            self.counters.committed(began.elapsed());
        }
        Ok(())
    }

    pub fn act(&mut self, group: Group) -> Result<(), StoreError> {
        group.ended.iter().for_each(|run| self.announce_end(run));
        group.nights_ended.into_iter().for_each(|it| self.counters.nights_ended.add(1, it));
        for (part, (host, session)) in group.heard {
            if let Some((run, count)) = self.fleet.stream_of(&host, session, part)
                && let Some(outbox) = self.sessions.get(&session)
            {
                self.intake.permit(part, run, count, session, outbox);
            }
        }
        for (session, order) in group.orders {
            self.carry_out(session, order)?;
        }
        self.wake_watchers(&group.grown);
        group.answers.into_iter().for_each(|answer| answer());
        if !group.lookers.is_empty() {
            let snapshot = Arc::new(self.fleet.snapshot());
            for reply in group.lookers {
                let _ = reply.send(Ok(Arc::clone(&snapshot)));
            }
        }
        Ok(())
    }

    fn announce_end(&self, run: &Run) {
        let (id, trace_id) = (run.header.id.0, run.header.trace_id());
        let verdict = run.outcome().map(Outcome::verdict);
        tracing::info!(run = id, trace_id, verdict, "the run ended");
        // A cancel says nothing about the drives, but it does not take back a failure.
        if let Some(outcome) = run.outcome()
            && (outcome.is_failure() || run.state() != State::Cancelled)
        {
            self.counters.runs_ended.add(1, outcome);
        }
    }

    /// Those of the runs that have `grown`, or now wait for something else.
    fn wake_watchers(&mut self, grown: &HashSet<RunId>) {
        self.watchers.retain(|id, watchers| {
            let waiting = self.fleet.waiting(*id);
            if grown.contains(id) || *watchers.borrow() != waiting {
                watchers.send_replace(waiting);
            }
            self.fleet.is_open(*id) && !watchers.is_closed()
        });
    }

    /// An agent whose outbox is full is hung up on, and catches up when it reconnects.
    fn carry_out(&mut self, session: SessionId, order: Order) -> Result<(), StoreError> {
        let message = match order {
            Order::Send(message) => Downstream::Message(message),
            Order::Settle { part, count } if self.store.is_complete(part)? => {
                Downstream::Message(ToAgent::Acknowledge { part, count })
            }
            Order::Settle { part, .. } => {
                tracing::warn!(%part, "an agent has results that no open run awaits, and keeps them");
                Downstream::Message(ToAgent::Disown(part))
            }
            Order::Fence => Downstream::Fence,
        };
        let is_last = message == Downstream::Fence;
        if let Some(outbox) = self.sessions.get(&session)
            && (outbox.try_send(message).is_err() || is_last)
        {
            self.sessions.remove(&session);
        }
        Ok(())
    }
}

impl fmt::Debug for Core {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Core").finish_non_exhaustive()
    }
}

impl fmt::Debug for Group {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Group").finish_non_exhaustive()
    }
}
