//! The agent's connection: keeping a session open, and trying again with back-off.

use std::time::Duration;

use ssdrig_model::session::ToAgent;
use ssdrig_proto::transport::Connection;
use ssdrig_proto::v1;
use tokio::sync::mpsc;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::{Code, Status};

use super::dialler::Dialler;

const FIRST_DELAY: Duration = Duration::from_millis(100);
const LONGEST_DELAY: Duration = Duration::from_secs(5);

/// Dropping it hangs up. It holds at most one message for each part, so it needs no bound.
pub(super) type Outbox = mpsc::UnboundedSender<v1::OpenSessionRequest>;

pub(super) enum News {
    /// A new stream, which waits for its hello.
    Dialled(Outbox),
    Received(ToAgent),
    Lost,
}

pub(super) struct Uplink {
    dialler: Dialler,
    news: mpsc::Sender<News>,
    delay: Duration,
    /// What was logged last, so that one outage is one line.
    last_error: String,
}

impl Uplink {
    /// Keeps a session open for as long as its news is listened to.
    pub fn spawn(dialler: Dialler) -> mpsc::Receiver<News> {
        let (news, listener) = mpsc::channel(16);
        let mut uplink = Self { dialler, news, delay: FIRST_DELAY, last_error: String::new() };
        tokio::spawn(async move {
            loop {
                let Err(error) = uplink.session().await;
                if uplink.news.send(News::Lost).await.is_err() {
                    return;
                }
                uplink.back_off(&error).await;
            }
        });
        listener
    }

    async fn back_off(&mut self, error: &Status) {
        if self.last_error != error.message() {
            self.last_error = error.message().to_owned();
            tracing::warn!(reason = error.message(), "not connected; trying again");
        }
        // Jitter keeps a lab's agents from all coming back in the same instant.
        let jitter = f64::from(getrandom::u32().unwrap_or(0)) / f64::from(u32::MAX);
        tokio::time::sleep(self.delay.mul_f64(0.5 + jitter / 2.0)).await;
        self.delay = (self.delay * 2).min(LONGEST_DELAY);
    }

    async fn session(&mut self) -> Result<std::convert::Infallible, Status> {
        let own = self.dialler.contact().await?;
        let mut client = Connection::open(&own).await?.agents();
        let (outbox, messages) = mpsc::unbounded_channel();
        self.tell(News::Dialled(outbox)).await?;
        let opened = client.open_session(UnboundedReceiverStream::new(messages)).await;
        if opened.as_ref().is_err_and(|status| status.code() == Code::Unauthenticated) {
            // It was revoked, or is another coordinator's.
            self.dialler.doubt_token();
        }
        let mut inbox = opened?.into_inner();
        tracing::info!(coordinator = %own.address, host = self.dialler.host, "connected");
        (self.delay, self.last_error) = (FIRST_DELAY, String::new());
        while let Some(message) = inbox.message().await? {
            self.tell(News::Received(message.try_into()?)).await?;
        }
        Err(Status::unavailable("the coordinator hung up"))
    }

    async fn tell(&self, news: News) -> Result<(), Status> {
        self.news.send(news).await.map_err(|_| Status::cancelled("the agent is stopping"))
    }
}
