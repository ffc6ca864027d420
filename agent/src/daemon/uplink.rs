//! Keeps the agent's gRPC stream to the coordinator open, and reconnects with exponential back-off.

use std::convert::Infallible;
use std::time::Duration;

use ssdrig_model::session::ToAgent;
use ssdrig_proto::transport::Connection;
use ssdrig_proto::v1;
use tokio::sync::mpsc;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::{Code, Status};

use super::connector::Connector;

const FIRST_RETRY_DELAY: Duration = Duration::from_millis(100);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(5);

/// How many [`UplinkEvent`]s may wait for the event loop. Beyond that, the uplink applies
/// back-pressure: it stops reading the stream.
const MAX_WAITING_EVENTS: usize = 16;

/// The sending half of a stream to the coordinator. Dropping it closes the stream.
///
/// The channel needs no bound, because the agent has at most one unacknowledged message for each
/// part (its share of a run), and one reply for each of a limited number of calls.
pub(super) type StreamSender = mpsc::UnboundedSender<v1::OpenSessionRequest>;

/// What the uplink reports to the event loop.
///
/// Each stream gives one `Opened`, any number of `Received` and `Called`, and one `Closed`. A try
/// that fails before it has a stream gives only `Closed`.
pub(super) enum UplinkEvent {
    /// A new stream is ready. The first message that is sent on it must be a `Hello`, which
    /// introduces the agent.
    Opened(StreamSender),
    Received(ToAgent),
    /// Someone in the lab has made a request about a drive.
    Called(v1::DriveCall),
    Closed,
}

/// The task that keeps a stream to the coordinator open.
pub(super) struct Uplink {
    connector: Connector,
    events: mpsc::Sender<UplinkEvent>,
    retry_delay: Duration,
    /// The error that was logged last. The same error is not logged twice in a row, so that a long
    /// disconnection makes one line.
    last_logged_error: String,
}

impl Uplink {
    /// Starts the task, which runs until the receiver of its events is dropped.
    pub fn spawn(connector: Connector) -> mpsc::Receiver<UplinkEvent> {
        let (events, receiver) = mpsc::channel(MAX_WAITING_EVENTS);
        let uplink = Self {
            connector,
            events,
            retry_delay: FIRST_RETRY_DELAY,
            last_logged_error: String::new(),
        };
        tokio::spawn(uplink.run());
        receiver
    }

    async fn run(mut self) {
        loop {
            let Err(error) = self.connect_and_receive().await;
            if self.events.send(UplinkEvent::Closed).await.is_err() {
                return;
            }
            self.back_off(&error).await;
        }
    }

    /// Opens a stream, and passes on the coordinator's messages until the stream fails.
    async fn connect_and_receive(&mut self) -> Result<Infallible, Status> {
        let connection_info = self.connector.connection_info().await?;
        let mut client = Connection::open(&connection_info).await?.agents();
        let (sender, outgoing) = mpsc::unbounded_channel();
        self.report(UplinkEvent::Opened(sender)).await?;

        let mut incoming = match client.open_session(UnboundedReceiverStream::new(outgoing)).await {
            Ok(response) => response.into_inner(),
            Err(status) => {
                // The agent's token has been revoked, or was issued by another coordinator.
                if status.code() == Code::Unauthenticated {
                    self.connector.mark_token_refused();
                }
                return Err(status);
            }
        };
        tracing::info!(coordinator = %connection_info.address, host = self.connector.host, "connected");
        self.retry_delay = FIRST_RETRY_DELAY;
        self.last_logged_error.clear();

        while let Some(message) = incoming.message().await? {
            let event = match message.message {
                Some(v1::open_session_response::Message::DriveCall(call)) => {
                    UplinkEvent::Called(call)
                }
                _ => UplinkEvent::Received(message.try_into()?),
            };
            self.report(event).await?;
        }
        Err(Status::unavailable("the coordinator closed the connection"))
    }

    /// Logs `error` if it is new, and waits before the next try.
    async fn back_off(&mut self, error: &Status) {
        if self.last_logged_error != error.message() {
            self.last_logged_error = error.message().to_owned();
            tracing::warn!(reason = error.message(), "not connected; trying again");
        }

        // The wait is a random 50% to 100% of the delay, so that a lab's agents do not all come
        // back in the same instant.
        let jitter = f64::from(getrandom::u32().unwrap_or(0)) / f64::from(u32::MAX);
        tokio::time::sleep(self.retry_delay.mul_f64(0.5 + jitter / 2.0)).await;
        self.retry_delay = (self.retry_delay * 2).min(MAX_RETRY_DELAY);
    }

    async fn report(&self, event: UplinkEvent) -> Result<(), Status> {
        self.events.send(event).await.map_err(|_| Status::cancelled("the agent is stopping"))
    }
}
