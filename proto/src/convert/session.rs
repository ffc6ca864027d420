//! The messages of an agent's session.

use ssdrig_model::event::{Halt, Outcome};
use ssdrig_model::ids::PartId;
use ssdrig_model::session::{Assignment, FromAgent, Hello, ToAgent};

use super::run::run_key;
use super::{Malformed, Numbered, convert_all, required};
use crate::v1;
use crate::v1::open_session_request::Message as Up;
use crate::v1::open_session_response::Message as Down;

impl From<&PartId> for v1::PartId {
    fn from(part: &PartId) -> Self {
        Self { run_key: part.run.0.to_vec(), index: part.index, attempt: part.attempt }
    }
}

impl TryFrom<v1::PartId> for PartId {
    type Error = Malformed;

    fn try_from(part: v1::PartId) -> Result<Self, Malformed> {
        Ok(Self { run: run_key(part.run_key)?, index: part.index, attempt: part.attempt })
    }
}

impl From<&FromAgent> for v1::OpenSessionRequest {
    fn from(message: &FromAgent) -> Self {
        let message = match message {
            FromAgent::Hello(hello) => Up::Hello(v1::Hello {
                host: hello.host.clone(),
                agent_id: hello.agent_id.clone(),
                version: hello.version.clone(),
                serial: hello.serial,
                drives: hello.drives.iter().map(Into::into).collect(),
                parts: hello.parts.iter().map(Into::into).collect(),
            }),
            FromAgent::Inventory(drives) => {
                Up::Inventory(v1::Drives { drives: drives.iter().map(Into::into).collect() })
            }
            FromAgent::Backlog(events) => Up::Backlog(*events),
            FromAgent::Events { part, first, entries } => Up::Events(v1::Events {
                part: Some(part.into()),
                first: *first,
                entries: entries.iter().map(Into::into).collect(),
            }),
        };
        Self { message: Some(message), sent_unix_ns: None }
    }
}

impl TryFrom<v1::OpenSessionRequest> for FromAgent {
    type Error = Malformed;

    fn try_from(request: v1::OpenSessionRequest) -> Result<Self, Malformed> {
        Ok(match request.message.ok_or(Malformed("message"))? {
            Up::Hello(hello) => Self::Hello(Hello {
                host: hello.host,
                agent_id: hello.agent_id,
                version: hello.version,
                serial: hello.serial,
                drives: convert_all(hello.drives)?,
                parts: convert_all(hello.parts)?,
            }),
            Up::Inventory(inventory) => Self::Inventory(convert_all(inventory.drives)?),
            Up::Backlog(events) => Self::Backlog(events),
            Up::Events(events) => Self::Events {
                part: required(events.part, "part")?,
                first: events.first,
                entries: convert_all(events.entries)?,
            },
        })
    }
}

impl From<&ToAgent> for v1::OpenSessionResponse {
    fn from(message: &ToAgent) -> Self {
        let message = match message {
            ToAgent::Assign(assignment) => Down::Assign(Box::new(v1::Assignment {
                header: Some((&assignment.header).into()),
                part: Some((&assignment.part).into()),
                first_step: assignment.first_step,
                drives: assignment.drives.iter().map(Into::into).collect(),
            })),
            ToAgent::Acknowledge { part, count } => {
                Down::Acknowledge(v1::Acknowledgement { part: Some(part.into()), count: *count })
            }
            ToAgent::Stop(part, Halt { outcome, reason }) => Down::Stop(v1::Stop {
                part: Some(part.into()),
                outcome: outcome.number(),
                reason: reason.clone(),
            }),
            ToAgent::Release(part, step) | ToAgent::EndRounds(part, step) => {
                let ends_rounds = matches!(message, ToAgent::EndRounds(..));
                Down::Release(v1::Release { part: Some(part.into()), step: *step, ends_rounds })
            }
            ToAgent::Disown(part) => Down::Disown(part.into()),
        };
        Self { message: Some(message) }
    }
}

impl TryFrom<v1::OpenSessionResponse> for ToAgent {
    type Error = Malformed;

    fn try_from(response: v1::OpenSessionResponse) -> Result<Self, Malformed> {
        Ok(match response.message.ok_or(Malformed("message"))? {
            Down::Assign(assign) => Self::Assign(Box::new(Assignment {
                header: required(assign.header, "header")?,
                part: required(assign.part, "part")?,
                first_step: assign.first_step,
                drives: convert_all(assign.drives)?,
            })),
            Down::Acknowledge(ack) => {
                Self::Acknowledge { part: required(ack.part, "part")?, count: ack.count }
            }
            Down::Stop(stop) => Self::Stop(
                required(stop.part, "part")?,
                Halt::new(Outcome::from_number(stop.outcome)?, stop.reason),
            ),
            Down::Release(release) if release.ends_rounds => {
                Self::EndRounds(required(release.part, "part")?, release.step)
            }
            Down::Release(release) => Self::Release(required(release.part, "part")?, release.step),
            Down::Disown(part) => Self::Disown(part.try_into()?),
        })
    }
}
