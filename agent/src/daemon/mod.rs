//! The agent: offers this machine's drives to a coordinator, and runs what it is given. Losing the
//! coordinator costs it nothing but delay.

mod courier;
mod delivery;
mod dialler;
mod parts;
mod uplink;

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use opentelemetry::KeyValue;
use opentelemetry::metrics::Gauge;
use ssdrig_import::trace::Library;
use ssdrig_model::drive::{Drive, Outage, OutageKind};
use ssdrig_model::event::{Entry, Event, Halt, Outcome};
use ssdrig_model::session::{FromAgent, Hello, ToAgent};
use ssdrig_proto::contact::Whereabouts;
use ssdrig_proto::v1;
use tokio::sync::mpsc;
use tokio::time::{Instant, interval, sleep_until};

use self::courier::Courier;
use self::dialler::Dialler;
use self::parts::Parts;
pub(crate) use self::parts::recover_spool;
use self::uplink::{News, Outbox, Uplink};
use crate::inventory::Inventory;
use crate::session::{Action, Input, Session};
use crate::{files, spool};

/// How often the agent looks for drives that were enrolled, withdrawn, plugged in or pulled.
const INVENTORY_INTERVAL: Duration = Duration::from_millis(500);

const BACKLOG_INTERVAL: Duration = Duration::from_secs(5);

/// How long an agent that is told to stop waits for its I/O to end and be acknowledged.
const SHUTDOWN_LIMIT: Duration = Duration::from_secs(10);

pub(crate) const SPOOL_FOLDER: &str = "spool";
pub(crate) const LOCK_FILE: &str = "lock";
const TOKEN_FILE: &str = "token";

#[derive(Debug)]
pub struct Agent {
    folder: PathBuf,
    id: String,
    inventory: Arc<Inventory>,
    library: Library,
    coordinator: Whereabouts,
    /// One agent has each name in a home, and one of them offers its enrolled drives.
    _locks: Vec<File>,
}

impl Agent {
    /// Takes the name of `inventory`'s host in `home`, and that home's drives if no other agent has.
    pub fn new(
        home: &Path,
        mut inventory: Inventory,
        coordinator: Whereabouts,
    ) -> io::Result<Self> {
        let folder = home.join("agents").join(&inventory.host);
        let name_lock = files::try_lock(&folder.join(LOCK_FILE))?.ok_or_else(|| {
            let taken =
                format!("an agent named {} is running here already; use --name", inventory.host);
            io::Error::new(io::ErrorKind::AlreadyExists, taken)
        })?;
        let drives_lock = files::try_lock(&home.join("drives.lock"))?;
        if drives_lock.is_some() {
            inventory = inventory.with_home(home);
        } else {
            tracing::info!("another agent of this home offers its enrolled drives");
        }
        let locks = drives_lock.into_iter().chain([name_lock]).collect();
        let id = agent_id(&folder.join("id"))?;
        Ok(Self {
            folder,
            id,
            inventory: Arc::new(inventory),
            library: Library::in_home(home),
            coordinator,
            _locks: locks,
        })
    }

    /// Serves until `shutdown`, and then stops its runs and reports them as interrupted.
    pub async fn serve(self, shutdown: impl Future<Output = ()>) -> io::Result<()> {
        let (spooled, mut from_parts) = mpsc::unbounded_channel();
        let host = self.inventory.host.clone();
        let token_path = self.folder.join(TOKEN_FILE);
        let dialler = Dialler {
            coordinator: self.coordinator.clone(),
            host,
            token_path,
            was_refused: Arc::default(),
        };
        let courier = Courier::new(self.library.clone(), dialler.clone());
        let parts = Parts::recover(
            self.folder.join(SPOOL_FOLDER),
            Arc::clone(&self.inventory),
            courier,
            spooled,
        )?;
        let mut from_uplink = Uplink::spawn(dialler.clone());
        let mut state = State {
            agent: &self,
            dialler,
            session: Session::default(),
            parts,
            outbox: None,
            leaving: false,
            serial: ssdrig_proto::unix_ns(SystemTime::now()),
            offer: Default::default(),
        };
        let mut ticks = interval(INVENTORY_INTERVAL);
        let mut backlog_ticks = interval(BACKLOG_INTERVAL);
        let backlog = ssdrig_telemetry::meter()
            .u64_gauge("ssdrig.agent.backlog")
            .with_unit("{event}")
            .with_description("Events that the coordinator has not yet acknowledged")
            .build();
        let mut leave_by = None;
        tokio::pin!(shutdown);
        while leave_by.is_none() || state.has_business() {
            tokio::select! {
                // The hello must list the parts that were recovered, so they come first.
                biased;
                Some(input) = from_parts.recv() => state.hear_of_part(input),
                Some(news) = from_uplink.recv() => state.hear(news),
                _ = ticks.tick() => state.refresh_offer(),
                _ = backlog_ticks.tick() => state.tell_backlog(&backlog),
                () = &mut shutdown, if leave_by.is_none() => {
                    state.leaving = true;
                    state.parts.stop_all(&leaving());
                    leave_by = Some(Instant::now() + SHUTDOWN_LIMIT);
                }
                () = sleep_until(leave_by.unwrap_or_else(Instant::now)), if leave_by.is_some() => break,
            }
        }
        Ok(())
    }
}

fn leaving() -> Halt {
    Halt::new(Outcome::Interrupted, "the agent was stopped")
}

/// The token that the agent of this name was given, with its pin.
pub fn saved_token(home: &Path, host: &str) -> Option<String> {
    fs::read_to_string(home.join("agents").join(host).join(TOKEN_FILE)).ok()
}

fn agent_id(path: &Path) -> io::Result<String> {
    if !path.exists() {
        let id = getrandom::u64().map_err(io::Error::other)?;
        files::write_whole(path, format!("{id:016x}").as_bytes())?;
    }
    let damaged = || io::Error::other(format!("{} is damaged; delete it", path.display()));
    String::from_utf8(fs::read(path)?).map_err(|_| damaged())
}

struct State<'a> {
    agent: &'a Agent,
    dialler: Dialler,
    session: Session,
    parts: Parts,
    outbox: Option<Outbox>,
    leaving: bool,
    /// That of the last hello. It starts from the clock, to be above an earlier agent's.
    serial: u64,
    /// The drives that were last offered, and why others were not.
    offer: (Vec<Drive>, Vec<Halt>),
}

impl State<'_> {
    fn has_business(&self) -> bool {
        self.session.is_working() || (self.outbox.is_some() && !self.session.parts().is_empty())
    }

    fn hear(&mut self, news: News) {
        match news {
            News::Dialled(outbox) => {
                self.refresh_offer();
                (self.outbox, self.serial) = (Some(outbox), self.serial + 1);
                self.send(&FromAgent::Hello(Hello {
                    host: self.agent.inventory.host.clone(),
                    agent_id: self.agent.id.clone(),
                    version: env!("CARGO_PKG_VERSION").to_owned(),
                    serial: self.serial,
                    drives: self.offer.0.clone(),
                    parts: self.session.parts(),
                }));
                self.handle(Input::Connected);
            }
            // The coordinator gives it again to the next agent of this name.
            News::Received(ToAgent::Assign(_)) if self.leaving => {}
            News::Received(message) => self.handle(Input::Received(message)),
            News::Lost => {
                self.outbox = None;
                self.handle(Input::Disconnected);
            }
        }
    }

    /// To the coordinator, and to a receiver of its own, which hears of it when the coordinator cannot.
    fn tell_backlog(&self, gauge: &Gauge<u64>) {
        gauge.record(
            self.session.backlog(),
            &[KeyValue::new("ssdrig.host", self.agent.inventory.host.clone())],
        );
        self.send(&FromAgent::Backlog(self.session.backlog()));
    }

    fn refresh_offer(&mut self) {
        let mut offer = self.agent.inventory.drives();
        // It would refuse each run at once, and so be the first to be free for the next.
        if let Err(error) = spool::check_room(&self.agent.folder.join(SPOOL_FOLDER)) {
            let outage = Outage {
                kind: OutageKind::Unready,
                reason: format!("its agent cannot keep results: {error}"),
            };
            offer.0.iter_mut().for_each(|drive| _ = drive.outage.get_or_insert(outage.clone()));
        }
        for problem in offer.1.iter().filter(|problem| !self.offer.1.contains(problem)) {
            tracing::warn!(%problem, "an enrolled drive is not on offer");
        }
        if offer.0 != self.offer.0 {
            self.send(&FromAgent::Inventory(offer.0.clone()));
        }
        self.offer = offer;
    }

    fn hear_of_part(&mut self, mut input: Input) {
        if let Input::Salvaged { part, .. } = input
            && self.parts.reopen(part).is_err()
        {
            input = Input::Abandoned(part);
        }
        // A new session drops any answer that is on its way. If its hello leaves the part out, that ends the part.
        if matches!(input, Input::Salvaged { .. } | Input::Abandoned(_)) {
            self.outbox = None;
        }
        self.handle(input);
    }

    fn handle(&mut self, input: Input) {
        for action in self.session.handle(input) {
            if let Err(error) = self.perform(action) {
                tracing::error!(%error, "a spool cannot be put away");
            }
        }
    }

    fn perform(&mut self, action: Action) -> io::Result<()> {
        match action {
            Action::Start(assignment, halt) => {
                let part = assignment.part;
                if let Err(error) =
                    self.parts.start(*assignment, halt.or_else(|| self.leaving.then(leaving)))
                {
                    let halt = Halt::new(
                        Outcome::RigFailed,
                        format!("{} cannot keep results: {error}", self.agent.inventory.host),
                    );
                    let event = Event::Ended(halt.ending(SystemTime::now()));
                    self.send(&FromAgent::Events {
                        part,
                        first: 0,
                        entries: vec![Entry { part: part.index, event }],
                    });
                    self.handle(Input::Abandoned(part));
                }
            }
            Action::Stop(part, halt) => self.parts.stop(part, halt),
            Action::Release(part, release) => self.parts.release(part, release),
            Action::Send { part, numbers } => match self.parts.read(part, numbers.clone()) {
                Ok(entries) => {
                    self.send(&FromAgent::Events { part, first: numbers.start, entries })
                }
                Err(error) => {
                    tracing::error!(%part, %error, "a spool cannot be read, so its part is stopped");
                    self.parts.salvage(part);
                }
            },
            Action::Discard(part) => self.parts.discard(part)?,
            Action::SetAside(part) => {
                let path = self.parts.set_aside(part)?;
                tokio::spawn(delivery::deliver(self.dialler.clone(), part, path));
            }
        }
        Ok(())
    }

    fn send(&self, message: &FromAgent) {
        if let Some(outbox) = &self.outbox {
            let mut request = v1::OpenSessionRequest::from(message);
            if matches!(message, FromAgent::Hello(_) | FromAgent::Backlog(_)) {
                request.sent_unix_ns = Some(ssdrig_proto::unix_ns(SystemTime::now()));
            }
            // If the stream has just broken, the uplink is about to say so.
            let _ = outbox.send(request);
        }
    }
}
