//! The one thread that owns the fleet and writes to the store. It takes all the requests that are
//! waiting, commits their effects as one group, and only then answers and acts.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant, SystemTime};

use ssdrig_model::drive::Drive;
use ssdrig_model::event::Outcome;
use ssdrig_model::ids::RunId;
use ssdrig_model::run::{Run, State};
use ssdrig_model::session::{Hello, ToAgent};
use ssdrig_proto::v1;
use tokio::sync::{mpsc, oneshot, watch};
use tonic::Status;

use crate::fleet::{Effects, Fleet, Order, SessionId, Write};
use crate::metrics::Metrics;
use crate::store::{Batch, Store, StoreError};
use crate::vitals::Vitals;

/// How many requests may wait, and so the largest group. Past that, callers wait their turn.
const MAX_REQUESTS: usize = 1024;

/// Groups begin at least this far apart, so that a busy lab makes few large commits.
const GATHER: Duration = Duration::from_millis(5);

/// How many messages may wait for one agent. One that falls further behind is hung up on, and
/// catches up when it reconnects.
const MAX_UNSENT: usize = 4096;

pub(crate) type Downstream = Result<v1::OpenSessionResponse, Status>;

/// What a run is waiting for. It changes at each commit to the run, and closes when the run ends.
pub(crate) type Changes = watch::Receiver<Option<String>>;

type Answer = Box<dyn FnOnce() + Send>;
type Request = Box<dyn FnOnce(&mut Core) -> Answer + Send>;

#[derive(Debug, Clone)]
pub(crate) struct Owner(mpsc::Sender<Request>);

pub(crate) struct Core {
    pub fleet: Fleet,
    pub store: Store,
    /// What is to be committed with the fleet's own writes.
    pub batch: Batch,
    sessions: HashMap<SessionId, mpsc::Sender<Downstream>>,
    sessions_begun: u64,
    watchers: HashMap<RunId, watch::Sender<Option<String>>>,
    pub metrics: Metrics,
    vitals: Vitals,
}

impl Owner {
    /// Starts the thread. The receiver gets the error that stops it, if any: after a failed commit,
    /// the fleet in memory is ahead of the store, and must not go on.
    pub fn spawn(
        store: Store,
        vitals: Vitals,
    ) -> Result<(Self, oneshot::Receiver<StoreError>), StoreError> {
        let (requests, mut inbox) = mpsc::channel::<Request>(MAX_REQUESTS);
        let (failed, failure) = oneshot::channel();
        let fleet = store.fleet()?;
        let (sessions, watchers) = Default::default();
        let metrics = Metrics::new();
        let mut core = Core {
            fleet,
            store,
            batch: Batch::default(),
            sessions,
            sessions_begun: 0,
            watchers,
            metrics,
            vitals,
        };
        core.fleet.hosts().iter().for_each(|host| core.offer(&host.name, &host.drives));
        std::thread::Builder::new().name("fleet".into()).spawn(move || {
            let mut group = Vec::new();
            loop {
                let began = Instant::now();
                if let Err(error) = core.serve(group.drain(..)) {
                    return drop(failed.send(error));
                }
                if inbox.len() < MAX_REQUESTS / 2 {
                    std::thread::sleep(GATHER.saturating_sub(began.elapsed()));
                }
                if inbox.blocking_recv_many(&mut group, MAX_REQUESTS) == 0 {
                    return;
                }
            }
        })?;
        Ok((Self(requests), failure))
    }

    /// Does `request` on the thread, and returns its result once its effects are durable.
    pub async fn ask<T: Send + 'static>(
        &self,
        request: impl FnOnce(&mut Core) -> T + Send + 'static,
    ) -> Result<T, Status> {
        let (answer, answered) = oneshot::channel();
        let request: Request = Box::new(move |core| {
            let result = request(core);
            Box::new(move || drop(answer.send(result)))
        });
        self.0.send(request).await.map_err(stopping)?;
        answered.await.map_err(stopping)
    }

    /// The same, for a request that may fail, and then changes nothing in the store.
    pub async fn try_ask<T: Send + 'static>(
        &self,
        request: impl FnOnce(&mut Core) -> Result<T, Status> + Send + 'static,
    ) -> Result<T, Status> {
        self.ask(|core| request(core).inspect_err(|_| core.batch = Batch::default())).await?
    }

    /// Queues `request` for the thread, without waiting for it to be done.
    pub async fn tell(
        &self,
        request: impl FnOnce(&mut Core) + Send + 'static,
    ) -> Result<(), Status> {
        let request: Request = Box::new(move |core| {
            request(core);
            Box::new(|| ())
        });
        self.0.send(request).await.map_err(stopping)
    }
}

pub(crate) fn stopping<E>(_: E) -> Status {
    Status::unavailable("the coordinator is stopping")
}

impl Core {
    /// Begins an agent's session, and returns it with the stream of messages for the agent.
    pub fn greet(
        &mut self,
        hello: Hello,
    ) -> Result<(SessionId, mpsc::Receiver<Downstream>), Status> {
        self.sessions_begun += 1;
        let session = SessionId(self.sessions_begun);
        self.fleet.greet(session, hello, SystemTime::now()).map_err(Status::already_exists)?;
        let (outbox, messages) = mpsc::channel(MAX_UNSENT);
        self.sessions.insert(session, outbox);
        Ok((session, messages))
    }

    pub fn is_connected(&self, session: SessionId) -> bool {
        self.sessions.get(&session).is_some_and(|outbox| !outbox.is_closed())
    }

    pub fn hang_up(&mut self, host: &str, session: SessionId) {
        self.sessions.remove(&session);
        self.fleet.hang_up(host, session);
        if !self.fleet.is_online(host) {
            self.vitals.lose(host);
        }
    }

    /// `None` if the run is not open, and so will never change.
    pub fn watch(&mut self, id: RunId) -> Option<Changes> {
        self.fleet.is_open(id).then(|| self.watchers.entry(id).or_default().subscribe())
    }

    pub fn audit(&mut self, who: &str, what: String) -> Result<(), StoreError> {
        self.batch.audit(&self.store, who, what)
    }

    /// Makes what the fleet has decided durable, and only then acts on it.
    fn commit(&mut self) -> Result<(), StoreError> {
        self.fleet.stand_still(self.store.room()?.shortage());
        let Effects { writes, orders, ended } = self.fleet.poll(SystemTime::now());
        let (mut batch, mut grown) = (std::mem::take(&mut self.batch), HashSet::new());
        for write in writes {
            // If the commit fails, the process ends, and its counts with it.
            match &write {
                Write::Entries(id, entries) => {
                    grown.insert(*id);
                    if let Some(run) = self.fleet.run(*id).or(ended.get(id)) {
                        self.vitals.take_in(run, entries);
                    }
                }
                Write::Host(host) => self.offer(&host.name, &host.drives),
                Write::HostGone(name) => _ = self.vitals.lock().remove(name),
                _ => {}
            }
            batch.write(&self.store, write)?;
        }
        if !batch.is_empty() {
            let began = Instant::now();
            self.store.commit(batch)?;
            self.metrics.committed(began.elapsed());
        }
        ended.values().for_each(|run| self.announce_end(run));
        for (session, order) in orders {
            self.carry_out(session, order)?;
        }
        self.wake_watchers(&grown);
        Ok(())
    }

    fn announce_end(&self, run: &Run) {
        let (id, trace_id) = (run.header.id.0, run.header.trace_id());
        tracing::info!(
            run = id,
            trace_id,
            verdict = run.outcome().map(Outcome::verdict),
            "the run ended"
        );
        // A cancel says nothing about the drives, but it does not take back a failure.
        if let Some(outcome) = run.outcome()
            && (outcome.is_failure() || run.state() != State::Cancelled)
        {
            self.metrics.runs_ended.add(1, outcome);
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

    /// Does a group of requests, and answers them once that is durable.
    fn serve(&mut self, group: impl Iterator<Item = Request>) -> Result<(), StoreError> {
        let mut answers = Vec::new();
        for request in group {
            answers.push(request(self));
            // The next request may look in the store for what this one has put there.
            if !self.batch.is_empty() {
                self.commit()?;
                answers.drain(..).for_each(|answer| answer());
            }
        }
        self.commit()?;
        answers.into_iter().for_each(|answer| answer());
        Ok(())
    }

    fn offer(&self, host: &str, drives: &[Drive]) {
        self.vitals.offer(host, drives, |drive| self.store.last_health(drive).ok()?);
    }

    fn carry_out(&mut self, session: SessionId, order: Order) -> Result<(), StoreError> {
        let message = match order {
            Order::Send(message) => Ok(message),
            Order::Settle { part, count } if self.store.is_complete(part)? => {
                Ok(ToAgent::Acknowledge { part, count })
            }
            Order::Settle { part, .. } => {
                tracing::warn!(%part, "an agent has results that no open run awaits, and keeps them");
                Ok(ToAgent::Disown(part))
            }
            Order::Fence => Err(Status::aborted("a newer session has replaced this one")),
        };
        let is_last = message.is_err();
        if let Some(outbox) = self.sessions.get(&session)
            && (outbox.try_send(message.map(|message| (&message).into())).is_err() || is_last)
        {
            self.sessions.remove(&session);
        }
        Ok(())
    }
}
