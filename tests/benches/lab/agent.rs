//! A lightweight agent, thousands of which load the coordinator in the `fleet` benchmark.
//!
//! Each has its own connection, token and production `Session`. It does no I/O and keeps no spool:
//! each of its drives just gives one ready-made sample a second.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use ssdrig_agent::session::{Session, SessionAction, SessionInput};
use ssdrig_model::event::{Entry, Event, RowId};
use ssdrig_model::fixtures::drive;
use ssdrig_model::ids::PartId;
use ssdrig_model::measurement::Sample;
use ssdrig_model::session::{FromAgent, Hello, ToAgent};
use ssdrig_proto::discovery::ConnectionInfo;
use ssdrig_proto::transport::Connection;
use ssdrig_proto::v1;
use tokio::sync::mpsc;
use tokio::time::{Interval, sleep};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::Status;

pub const DRIVES_PER_AGENT: u64 = 8;

const MIN_RECONNECT_DELAY: Duration = Duration::from_millis(100);
const MAX_RECONNECT_DELAY: Duration = Duration::from_secs(5);

/// What all the agents and the benchmark share.
#[derive(Default)]
pub struct FleetProgress {
    /// How many sessions have been opened, including those that have since ended.
    pub sessions_opened: AtomicU64,
    pub samples_made: AtomicU64,
    /// How many samples the coordinator has acknowledged.
    pub samples_stored: AtomicU64,
    /// Whether the drives give samples. The benchmark sets this once every drive has its run.
    pub is_sampling: AtomicBool,
}

/// How many samples one part has made, and how many of them the coordinator has acknowledged.
#[derive(Default)]
struct SampleCounts {
    made: u64,
    stored: u64,
}

/// One host's agent. Its parts never end.
pub struct LoadAgent {
    host: String,
    connection_info: ConnectionInfo,
    session: Session,
    parts: HashMap<PartId, SampleCounts>,
    progress: Arc<FleetProgress>,
    /// The samples that each drive gives, over and over.
    samples: Arc<[Sample]>,
    reconnect_delay: Duration,
}

impl LoadAgent {
    pub fn new(
        host: String,
        connection_info: ConnectionInfo,
        progress: Arc<FleetProgress>,
        samples: Arc<[Sample]>,
    ) -> Self {
        Self {
            host,
            connection_info,
            session: Session::default(),
            parts: HashMap::new(),
            progress,
            samples,
            reconnect_delay: MIN_RECONNECT_DELAY,
        }
    }

    /// Stays connected for ever, and backs off between attempts as a real agent does.
    ///
    /// `phase` is under a second. It shifts this agent's samples and scales its delays, so that the
    /// agents do not all act at the same moment.
    pub async fn run(mut self, phase: Duration) {
        sleep(phase).await;
        let mut sample_timer = tokio::time::interval(Duration::from_secs(1));
        let jitter = 0.5 + phase.as_secs_f64() / 2.0;

        for hello_serial in 0.. {
            let _ = self.run_session(hello_serial, &mut sample_timer).await;
            self.session.handle(SessionInput::Disconnected);
            sleep(self.reconnect_delay.mul_f64(jitter)).await;
            self.reconnect_delay = (self.reconnect_delay * 2).min(MAX_RECONNECT_DELAY);
        }
    }

    /// Connects to the coordinator, and sends samples until the connection fails.
    async fn run_session(
        &mut self,
        hello_serial: u64,
        sample_timer: &mut Interval,
    ) -> Result<(), Status> {
        let mut client = Connection::open(&self.connection_info).await?.agents();
        let (outbox, outgoing) = mpsc::unbounded_channel();
        let send = |message| {
            // If the connection has failed, the next read from `inbox` says so.
            let _ = outbox.send(v1::OpenSessionRequest::from(&message));
        };

        send(FromAgent::Hello(self.hello(hello_serial)));
        let response = client.open_session(UnboundedReceiverStream::new(outgoing)).await?;
        let mut inbox = response.into_inner();
        self.progress.sessions_opened.fetch_add(1, Relaxed);
        self.reconnect_delay = MIN_RECONNECT_DELAY;

        let mut inputs = vec![SessionInput::Connected];
        loop {
            let actions: Vec<SessionAction> =
                inputs.into_iter().flat_map(|input| self.session.handle(input)).collect();
            for action in actions {
                match action {
                    SessionAction::Start(assignment, _) => {
                        self.parts.insert(assignment.part, SampleCounts::default());
                    }
                    SessionAction::Send { part, numbers } => {
                        send(self.samples_message(part, numbers))
                    }
                    other => panic!("the benchmark does not expect {other:?}"),
                }
            }

            inputs = tokio::select! {
                _ = sample_timer.tick() => self.make_samples(),
                message = inbox.message() => {
                    let message = message?.ok_or(Status::unavailable("the session has ended"))?;
                    vec![self.receive(message.try_into()?)]
                }
            };
        }
    }

    fn hello(&self, serial: u64) -> Hello {
        Hello {
            answers_drive_calls: false,
            host: self.host.clone(),
            agent_id: "1".into(),
            serial,
            drives: (1..=DRIVES_PER_AGENT).map(|bay| drive(&format!("bay{bay}"))).collect(),
            parts: self.session.parts(),
            ..Hello::default()
        }
    }

    /// Counts one more sample for each part, and returns the inputs that tell the session so.
    fn make_samples(&mut self) -> Vec<SessionInput> {
        let mut inputs = Vec::new();
        if !self.progress.is_sampling.load(Relaxed) {
            return inputs;
        }

        for (part, counts) in &mut self.parts {
            counts.made += 1;
            self.progress.samples_made.fetch_add(1, Relaxed);
            inputs.push(SessionInput::Spooled { part: *part, count: counts.made, ended: false });
        }
        inputs
    }

    /// Builds the message that has a part's events with these `numbers`. Every event is a sample,
    /// so an event's number is also the second that it covers.
    fn samples_message(&self, part: PartId, numbers: Range<u64>) -> FromAgent {
        let row_id = RowId { bay: part.index, step: 0, attempt: 1 };
        let entry = |second: u64| {
            let template = self.samples[second as usize % self.samples.len()];
            let sample = Sample { end: Duration::from_secs(second + 1), ..template };
            Entry { part: part.index, event: Event::Sampled(row_id, sample) }
        };
        FromAgent::Events { part, first: numbers.start, entries: numbers.map(entry).collect() }
    }

    /// Counts the samples that `message` acknowledges, and returns it as an input for the session.
    fn receive(&mut self, message: ToAgent) -> SessionInput {
        if let ToAgent::Acknowledge { part, count } = message {
            let counts = self.parts.get_mut(&part).unwrap();
            self.progress.samples_stored.fetch_add(count - counts.stored, Relaxed);
            counts.stored = count;
        }
        SessionInput::Received(message)
    }
}
