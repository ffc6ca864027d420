//! Sends a request about a drive down its agent's session, and waits for the reply.
//!
//! These calls bypass the owner thread and the store. Nothing is retried: a call is answered on the
//! session that it was sent on, or not at all.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use ssdrig_proto::v1::drive_call::Request;
use ssdrig_proto::v1::drive_reply::Answer;
use ssdrig_proto::v1::{DriveCall, DriveReply};
use tokio::sync::{mpsc, oneshot};

use crate::fleet::SessionId;
use crate::owner::SessionOutput;

/// How long an agent may take to reply. That is longer than the 20 s that it gives a drive.
pub(super) const REPLY_TIMEOUT: Duration = Duration::from_secs(30);

/// How many calls to one agent may await their replies. The limit keeps callers from filling the
/// session's outbox, which would disconnect the agent.
pub(super) const MAX_PENDING_CALLS: usize = 64;

/// Why a call has no answer.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum CallError {
    Offline,
    /// The agent's version has no such calls, and would drop its session if it got one.
    AgentTooOld,
    Busy,
    /// The call was sent, so the agent may have carried it out, or may yet do so.
    Unanswered,
}

/// The current session of each host that is online, by the host's name.
#[derive(Debug, Default)]
pub(super) struct AgentCalls(Mutex<HashMap<String, CallSession>>);

#[derive(Debug)]
struct CallSession {
    id: SessionId,
    /// The sender is weak, so that the owner thread can end the session by dropping its own.
    outbox: mpsc::WeakSender<SessionOutput>,
    answers_calls: bool,
    calls_sent: u64,
    /// Where to send the answer to each call that has none yet.
    pending: HashMap<u64, oneshot::Sender<Answer>>,
}

impl AgentCalls {
    fn lock(&self) -> MutexGuard<'_, HashMap<String, CallSession>> {
        self.0.lock().expect("no thread panics while it holds this lock")
    }

    /// Makes `id` the session that gets the calls for `host`, unless a newer session has them.
    pub fn connect(
        &self,
        host: &str,
        id: SessionId,
        outbox: mpsc::WeakSender<SessionOutput>,
        answers_calls: bool,
    ) {
        let mut sessions = self.lock();
        if sessions.get(host).is_none_or(|current| current.id.0 < id.0) {
            let pending = HashMap::new();
            let session = CallSession { id, outbox, answers_calls, calls_sent: 0, pending };
            sessions.insert(host.to_owned(), session);
        }
    }

    /// Forgets a session that has ended. Its pending calls fail at once.
    pub fn disconnect(&self, host: &str, id: SessionId) {
        let mut sessions = self.lock();
        if sessions.get(host).is_some_and(|current| current.id == id) {
            sessions.remove(host);
        }
    }

    /// Passes a reply that has arrived on session `id` to the caller that waits for it, if any.
    pub fn receive(&self, host: &str, id: SessionId, reply: DriveReply) {
        if let Some(session) = self.lock().get_mut(host)
            && session.id == id
            && let Some(caller) = session.pending.remove(&reply.id)
            && let Some(answer) = reply.answer
        {
            let _ = caller.send(answer);
        }
    }

    /// Sends the `request` of the caller `who`, and waits up to [`REPLY_TIMEOUT`] for the answer.
    pub async fn call(&self, host: &str, who: &str, request: Request) -> Result<Answer, CallError> {
        let answer = self.send(host, who, request)?;
        match tokio::time::timeout(REPLY_TIMEOUT, answer).await {
            Ok(Ok(answer)) => Ok(answer),
            Ok(Err(_)) | Err(_) => Err(CallError::Unanswered),
        }
    }

    fn send(
        &self,
        host: &str,
        who: &str,
        request: Request,
    ) -> Result<oneshot::Receiver<Answer>, CallError> {
        let mut sessions = self.lock();
        let session = sessions.get_mut(host).ok_or(CallError::Offline)?;
        let outbox = session.outbox.upgrade().ok_or(CallError::Offline)?;
        if !session.answers_calls {
            return Err(CallError::AgentTooOld);
        }
        // A call whose caller has left keeps its place, because the agent may still be at work on
        // it. The agent replies to every call, and a session that is stuck is soon closed.
        if session.pending.len() >= MAX_PENDING_CALLS {
            return Err(CallError::Busy);
        }

        session.calls_sent += 1;
        let call =
            DriveCall { id: session.calls_sent, who: who.to_owned(), request: Some(request) };
        outbox
            .try_send(SessionOutput::DriveCall(Box::new(call)))
            .map_err(|_| CallError::Offline)?;
        let (caller, answer) = oneshot::channel();
        session.pending.insert(session.calls_sent, caller);
        Ok(answer)
    }
}
