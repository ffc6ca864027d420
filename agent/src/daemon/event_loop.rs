//! The agent's main loop. It passes what happens on the uplink (the gRPC stream to the coordinator)
//! and in the parts to the [`Session`], and carries out the actions that the session returns.
//!
//! A *part* is one agent's share of a run. Its *spool* is the file that holds its events until the
//! coordinator has stored them. A *hello* is the first message on each stream, and lists the
//! agent's drives and parts.

use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use opentelemetry::KeyValue;
use opentelemetry::metrics::Gauge;
use ssdrig_model::drive::{Drive, Outage, OutageKind};
use ssdrig_model::event::{Entry, Event, Halt, Outcome};
use ssdrig_model::ids::PartId;
use ssdrig_model::ledger::Occasion;
use ssdrig_model::session::{Assignment, FromAgent, Hello, ToAgent};
use ssdrig_proto::v1;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::{Instant, interval, sleep_until};

use super::connector::Connector;
use super::parts::PartSupervisor;
use super::trace_fetcher::TraceFetcher;
use super::uplink::{StreamSender, Uplink, UplinkEvent};
use super::{Agent, SPOOL_FOLDER, TOKEN_FILE, disowned, drive_calls};
use crate::session::{Session, SessionAction, SessionInput};
use crate::spool;

/// How often the agent looks for drives that were enrolled, withdrawn, plugged in or pulled out.
const INVENTORY_INTERVAL: Duration = Duration::from_millis(500);

/// How often the agent reports how many of its events are not yet acknowledged.
const BACKLOG_INTERVAL: Duration = Duration::from_secs(5);

/// How long an agent that is shutting down waits for its parts to end, and for their events to be
/// acknowledged.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(10);

/// Recovers the spools that an earlier agent left, and then serves the coordinator until
/// `shutdown`.
pub(super) async fn run(agent: &Agent, shutdown: impl Future<Output = ()>) -> io::Result<()> {
    let connector = Connector::new(
        agent.coordinator.clone(),
        agent.inventory.host.clone(),
        agent.folder.join(TOKEN_FILE),
    );
    let (to_session, mut from_parts) = mpsc::unbounded_channel();
    let parts = PartSupervisor::recover(
        agent.folder.join(SPOOL_FOLDER),
        Arc::clone(&agent.inventory),
        TraceFetcher::new(agent.library.clone(), connector.clone()),
        to_session,
    )?;
    let mut from_uplink = Uplink::spawn(connector.clone());
    let mut driver = SessionDriver::new(agent, connector, parts);

    let mut inventory_ticks = interval(INVENTORY_INTERVAL);
    let mut backlog_ticks = interval(BACKLOG_INTERVAL);
    let mut exit_deadline = None;
    tokio::pin!(shutdown);
    while !driver.is_shutting_down || driver.has_work_to_finish() {
        // `select!` evaluates even a disabled branch, so the last branch needs a deadline even
        // before a shutdown has begun.
        let exit_timer = sleep_until(exit_deadline.unwrap_or_else(Instant::now));
        tokio::select! {
            // The branches are tried in order. The parts come first, so that the first hello lists
            // all the parts that were recovered.
            biased;
            Some(input) = from_parts.recv() => driver.handle_part_input(input),
            Some(event) = from_uplink.recv() => driver.handle_uplink_event(event),
            Some(Ok(reply)) = driver.drive_calls.join_next() => driver.send_drive_reply(reply),
            _ = inventory_ticks.tick() => driver.refresh_inventory(),
            _ = backlog_ticks.tick() => driver.report_backlog(),
            () = &mut shutdown, if exit_deadline.is_none() => {
                driver.begin_shutdown();
                exit_deadline = Some(Instant::now() + SHUTDOWN_TIMEOUT);
            }
            () = exit_timer, if exit_deadline.is_some() => break,
        }
    }
    Ok(())
}

/// Returns the reason with which an agent that is shutting down stops its parts.
fn shutdown_halt() -> Halt {
    Halt::new(Outcome::Interrupted, "the agent was stopped")
}

fn is_last_use_of_drive(entry: &Entry) -> bool {
    let Event::LedgerUpdated(update) = &entry.event else { return false };
    matches!(update.occasion, Occasion::End(_))
}

/// The session, and everything that it takes to carry out the session's actions. Only [`run`] calls
/// its methods, one at a time, and none of them waits for the network or for a part.
struct SessionDriver<'a> {
    agent: &'a Agent,
    connector: Connector,
    session: Session,
    parts: PartSupervisor,
    /// The open stream to the coordinator. Setting this to `None` closes the stream.
    stream: Option<StreamSender>,
    /// The requests about drives that came on this stream, and are being carried out.
    drive_calls: JoinSet<v1::DriveReply>,
    is_shutting_down: bool,
    /// The sequence number of the last hello, by which the coordinator recognises a hello that
    /// arrives late. It starts from the clock, so that it is higher than any that an earlier agent
    /// used.
    hello_serial: u64,
    /// The drives that were last offered to the coordinator.
    offered_drives: Vec<Drive>,
    /// Why other enrolled drives were not offered. These problems have already been logged.
    inventory_problems: Vec<Halt>,
    backlog_gauge: Gauge<u64>,
}

impl<'a> SessionDriver<'a> {
    fn new(agent: &'a Agent, connector: Connector, parts: PartSupervisor) -> Self {
        let backlog_gauge = ssdrig_telemetry::meter()
            .u64_gauge("ssdrig.agent.backlog")
            .with_unit("{event}")
            .with_description("Events that the coordinator has not yet acknowledged")
            .build();
        Self {
            agent,
            connector,
            session: Session::default(),
            parts,
            stream: None,
            drive_calls: JoinSet::new(),
            is_shutting_down: false,
            hello_serial: ssdrig_proto::unix_ns(SystemTime::now()),
            offered_drives: Vec::new(),
            inventory_problems: Vec::new(),
            backlog_gauge,
        }
    }

    fn begin_shutdown(&mut self) {
        self.is_shutting_down = true;
        self.parts.stop_all(&shutdown_halt());
    }

    /// Returns whether a part has yet to end, or has events that can still be delivered.
    fn has_work_to_finish(&self) -> bool {
        let can_deliver_events = self.stream.is_some() && !self.session.parts().is_empty();
        self.session.is_working() || can_deliver_events
    }

    fn handle_uplink_event(&mut self, event: UplinkEvent) {
        match event {
            UplinkEvent::Opened(stream) => {
                self.refresh_inventory();
                self.stream = Some(stream);
                self.send_hello();
                self.handle(SessionInput::Connected);
            }
            // An agent that is shutting down ignores a new assignment. The coordinator will give
            // the assignment to the next agent that has this name.
            UplinkEvent::Received(ToAgent::Assign(_)) if self.is_shutting_down => {}
            UplinkEvent::Received(message) => self.handle(SessionInput::Received(message)),
            UplinkEvent::Called(call) => {
                let inventory = Arc::clone(&self.agent.inventory);
                self.drive_calls.spawn_blocking(move || drive_calls::answer(&inventory, call));
            }
            UplinkEvent::Closed => {
                // Each stream numbers its calls from 1, so a late reply must not go on the next.
                self.drive_calls.detach_all();
                self.stream = None;
                self.handle(SessionInput::Disconnected);
            }
        }
    }

    fn send_hello(&mut self) {
        self.hello_serial += 1;
        self.send(&FromAgent::Hello(Hello {
            host: self.agent.inventory.host.clone(),
            agent_id: self.agent.id.clone(),
            version: env!("CARGO_PKG_VERSION").to_owned(),
            serial: self.hello_serial,
            drives: self.offered_drives.clone(),
            parts: self.session.parts(),
            answers_drive_calls: true,
        }));
    }

    fn send_drive_reply(&mut self, reply: v1::DriveReply) {
        // Any change goes ahead of the reply, so that the caller's next command already sees it.
        self.refresh_inventory();
        if let Some(stream) = &self.stream {
            let message = Some(v1::open_session_request::Message::DriveReply(reply));
            let _ = stream.send(v1::OpenSessionRequest { message, sent_unix_ns: None });
        }
    }

    /// Tells the coordinator how many events are not yet acknowledged. That count is also recorded
    /// as the agent's own metric, so that it can be seen while the coordinator is unreachable.
    fn report_backlog(&self) {
        let backlog = self.session.backlog();
        let host = KeyValue::new("ssdrig.host", self.agent.inventory.host.clone());
        self.backlog_gauge.record(backlog, &[host]);
        self.send(&FromAgent::Backlog(backlog));
    }

    /// Looks at the machine's drives, and tells the coordinator if they have changed.
    fn refresh_inventory(&mut self) {
        let (mut drives, problems) = self.agent.inventory.drives();

        // An agent whose spools' disk is full marks its drives as unavailable, because it would
        // refuse each run at once. If its drives stayed on offer, they would always be free first,
        // and so would attract and fail one queued run after another.
        if let Err(error) = spool::check_free_space(&self.agent.folder.join(SPOOL_FOLDER)) {
            let reason = format!("its agent cannot keep results: {error}");
            let outage = Outage { kind: OutageKind::Unready, reason };
            for drive in &mut drives {
                if drive.outage.is_none() {
                    drive.outage = Some(outage.clone());
                }
            }
        }

        for problem in &problems {
            if !self.inventory_problems.contains(problem) {
                tracing::warn!(%problem, "an enrolled drive cannot be offered to the coordinator");
            }
        }
        if drives != self.offered_drives {
            self.send(&FromAgent::Inventory(drives.clone()));
        }
        self.offered_drives = drives;
        self.inventory_problems = problems;
    }

    /// Handles a report from a part's thread, or from the thread that salvages the intact events of
    /// a part's damaged spool.
    fn handle_part_input(&mut self, mut input: SessionInput) {
        if let SessionInput::Salvaged { part, .. } = input
            && self.parts.reopen_salvaged(part).is_err()
        {
            input = SessionInput::Abandoned(part);
        }

        // Closing the stream forces a reconnection, which has two uses. It drops any
        // acknowledgement of the old spool's events that is still on its way. And the new hello
        // leaves an abandoned part out, which makes the coordinator end that part.
        if matches!(input, SessionInput::Salvaged { .. } | SessionInput::Abandoned(_)) {
            self.stream = None;
        }
        self.handle(input);
    }

    /// Passes `input` to the session, and carries out the actions that result.
    fn handle(&mut self, input: SessionInput) {
        for action in self.session.handle(input) {
            if let Err(error) = self.perform(action) {
                tracing::error!(%error, "the spool of finished work cannot be deleted or renamed");
            }
        }
    }

    fn perform(&mut self, action: SessionAction) -> io::Result<()> {
        match action {
            SessionAction::Start(assignment, halt) => self.start_part(*assignment, halt),
            SessionAction::Stop(part, halt) => self.parts.stop(part, halt),
            SessionAction::Release(part, release) => self.parts.release(part, release),
            SessionAction::Send { part, numbers } => self.send_events(part, numbers),
            SessionAction::Discard(part) => self.parts.discard(part)?,
            SessionAction::Disown(part) => {
                let path = self.parts.mark_disowned(part)?;
                tokio::spawn(disowned::deliver(self.connector.clone(), part, path));
            }
        }
        Ok(())
    }

    fn start_part(&mut self, assignment: Assignment, mut halt: Option<Halt>) {
        if halt.is_none() && self.is_shutting_down {
            halt = Some(shutdown_halt());
        }

        let part = assignment.part;
        if let Err(error) = self.parts.start(assignment, halt) {
            // The part has no spool to put its `Ended` event in, so that event is sent directly.
            let reason = format!("{} cannot keep results: {error}", self.agent.inventory.host);
            let ending = Halt::new(Outcome::RigFailed, reason).into_ending(SystemTime::now());
            let entries = vec![Entry { part: part.index, event: Event::Ended(ending) }];
            self.send(&FromAgent::Events { part, first: 0, entries });
            self.handle(SessionInput::Abandoned(part));
        }
    }

    fn send_events(&mut self, part: PartId, numbers: Range<u64>) {
        let first = numbers.start;
        match self.parts.read_events(part, numbers) {
            Ok(entries) => {
                // The coordinator must know of a run's hold on a drive before it sees that run end.
                if entries.iter().any(is_last_use_of_drive) {
                    self.refresh_inventory();
                }
                self.send(&FromAgent::Events { part, first, entries });
            }
            Err(error) => {
                tracing::error!(%part, %error, "a spool cannot be read, so its drives are stopped");
                self.parts.salvage(part);
            }
        }
    }

    /// Sends `message` to the coordinator, or drops it if there is no stream.
    fn send(&self, message: &FromAgent) {
        let Some(stream) = &self.stream else { return };

        let mut request = v1::OpenSessionRequest::from(message);
        // The coordinator works out this host's clock skew from these times.
        if matches!(message, FromAgent::Hello(_) | FromAgent::Backlog(_)) {
            request.sent_unix_ns = Some(ssdrig_proto::unix_ns(SystemTime::now()));
        }
        // If the stream has just broken, the uplink is about to report that.
        let _ = stream.send(request);
    }
}
