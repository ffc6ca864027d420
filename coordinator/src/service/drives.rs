//! The operations that a drive's own agent carries out: reading the drive's health, changing its
//! labels, and ending its quarantine. The coordinator checks the caller's role and keeps the audit
//! log. Whether a change is safe is for the agent to decide.

use std::time::SystemTime;

use ssdrig_model::annotations::describe_changed_pairs;
use ssdrig_model::labels::LabelChange;
use ssdrig_model::text::check_name;
use ssdrig_proto::Malformed;
use ssdrig_proto::v1::drive_call::Request;
use ssdrig_proto::v1::drive_reply::Answer;
use ssdrig_proto::v1::{
    DriveCallError, LabelDriveRequest, LabelDriveResponse, ReadDriveHealthRequest,
    ReadDriveHealthResponse, ReleaseDriveRequest, ReleaseDriveResponse,
};
use tonic::Code;

use super::access::{Caller, Operator, Viewer};
use super::agent_calls::{CallError, MAX_PENDING_CALLS, REPLY_TIMEOUT};
use super::lab::run_blocking;
use crate::error::Error;
use crate::owner::Command;
use crate::store::Batch;

impl Viewer {
    pub async fn read_drive_health(
        &self,
        request: ReadDriveHealthRequest,
    ) -> Result<ReadDriveHealthResponse, Error> {
        let host = request.host.clone();
        check_name(&request.drive)?;
        match self.call_agent(&host, Request::Health(request), None).await? {
            Answer::Health(response) => Ok(response),
            other => Err(error_in(other)),
        }
    }
}

/// The caller must run these to their end, even if its client leaves. Otherwise the audit log
/// would not say what came of a request.
impl Operator {
    pub async fn label_drive(
        &self,
        request: LabelDriveRequest,
    ) -> Result<LabelDriveResponse, Error> {
        let LabelDriveRequest { host, drive, set, remove } = request.clone();
        check_name(&drive)?;
        let change = LabelChange { set, remove };
        change.check()?;

        let intent = format!("label {host}/{drive} ({change})");
        let response = match self.call_agent(&host, Request::Label(request), Some(intent)).await? {
            Answer::Label(response) => response,
            other => return Err(error_in(other)),
        };
        let changes = describe_changed_pairs(&response.old_labels, &response.labels);
        if !changes.is_empty() {
            self.audit(format!("labelled {host}/{drive}: {}", changes.join(", "))).await?;
        }
        Ok(response)
    }

    pub async fn release_drive(
        &self,
        request: ReleaseDriveRequest,
    ) -> Result<ReleaseDriveResponse, Error> {
        let ReleaseDriveRequest { host, drive } = request.clone();
        check_name(&drive)?;

        let intent = format!("release {host}/{drive}");
        let mut response =
            match self.call_agent(&host, Request::Release(request), Some(intent)).await? {
                Answer::Release(response) => response,
                other => return Err(error_in(other)),
            };

        // The drive may have got its hold on another host, of which its agent knows nothing.
        let lab = self.lab.clone();
        let end_holds = {
            let host = host.clone();
            let drive = drive.clone();
            move || lab.owner()?.request(|reply| Command::EndHolds { host, drive, reply })
        };
        if let Some(holding_host) = run_blocking(end_holds).await?
            && holding_host != host
            && response.was_quarantined.is_none()
        {
            let reason = format!("it holds the data that a verifiable run wrote on {holding_host}");
            response = ReleaseDriveResponse { was_quarantined: Some(reason), was_holding: true };
        }

        if let Some(reason) = &response.was_quarantined {
            let state = if response.was_holding { "held" } else { "quarantined" };
            self.audit(format!("released {host}/{drive}, which was {state}: {reason}")).await?;
        }
        Ok(response)
    }
}

impl Caller {
    /// Passes `request` to the agent of `host`, and returns its answer. For a request that changes
    /// something, `intent` says what. It is audited first, so that the audit log has it even if no
    /// answer comes, or the coordinator crashes.
    async fn call_agent(
        &self,
        host: &str,
        request: Request,
        intent: Option<String>,
    ) -> Result<Answer, Error> {
        let calls = &self.lab.coordinator()?.agent_calls;
        if let Some(intent) = &intent {
            self.audit(format!("asked to {intent}")).await?;
        }
        let message = match calls.call(host, &self.name, request).await {
            Ok(answer) => {
                if let (Answer::Error(error), Some(intent)) = (&answer, intent) {
                    self.audit(format!("could not {intent}: {}", error.message)).await?;
                }
                return Ok(answer);
            }
            Err(CallError::Busy) => {
                return Err(Error::LimitReached(format!(
                    "{host} has {MAX_PENDING_CALLS} such requests to answer already; try again later"
                )));
            }
            Err(CallError::Offline) => {
                let lab = self.lab.clone();
                run_blocking(move || lab.fleet()).await?.find_host(host)?;
                format!("{host} is offline; start its agent, or run this command on that machine")
            }
            Err(CallError::AgentTooOld) => format!(
                "the agent on {host} is too old for this command; upgrade it, or run the command \
                 on that machine with the drive's name alone"
            ),
            Err(CallError::Unanswered) => {
                let seconds = REPLY_TIMEOUT.as_secs();
                let mut message = format!("{host} went offline, or did not answer in {seconds} s");
                if intent.is_some() {
                    message += "; it may still make the change, so check with `ssdrig drives`";
                }
                message
            }
        };
        Err(Error::HostUnavailable(message))
    }

    async fn audit(&self, what: String) -> Result<(), Error> {
        let mut batch = Batch::default();
        batch.audit(&self.name, what, SystemTime::now());
        let store = self.lab.store.clone();
        run_blocking(move || Ok(store.commit(batch)?)).await
    }
}

/// Returns the error for an `answer` that is not the response that was asked for.
fn error_in(answer: Answer) -> Error {
    let Answer::Error(DriveCallError { code, message }) = answer else {
        return Error::Internal(Malformed("answer").to_string());
    };
    match Code::from(code) {
        Code::InvalidArgument => Error::Invalid(message),
        Code::NotFound => Error::NotFound(message),
        Code::FailedPrecondition => Error::Refused(message),
        _ => Error::Internal(message),
    }
}
