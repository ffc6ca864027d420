//! Converts the messages that an agent and its coordinator exchange on `OpenSession`'s stream.
//!
//! A *part* is one agent's share of a run.

use ssdrig_model::event::{Halt, Outcome};
use ssdrig_model::header::Header;
use ssdrig_model::ids::PartId;
use ssdrig_model::session::{Assignment, AttemptStart, FromAgent, Hello, ToAgent};

use super::first_release::reduced_for_first_release;
use super::run::parse_run_key;
use super::{Malformed, WireEnum, convert_all, convert_required};
use crate::v1;
use crate::v1::open_session_request::Message as WireFromAgent;
use crate::v1::open_session_response::Message as WireToAgent;

impl From<&PartId> for v1::PartId {
    fn from(part: &PartId) -> Self {
        Self { run_key: part.run.0.to_vec(), index: part.index, attempt: part.attempt }
    }
}

impl TryFrom<v1::PartId> for PartId {
    type Error = Malformed;

    fn try_from(part: v1::PartId) -> Result<Self, Malformed> {
        Ok(Self { run: parse_run_key(part.run_key)?, index: part.index, attempt: part.attempt })
    }
}

impl From<&FromAgent> for v1::OpenSessionRequest {
    fn from(message: &FromAgent) -> Self {
        let message = match message {
            FromAgent::Hello(hello) => WireFromAgent::Hello(v1::Hello {
                host: hello.host.clone(),
                agent_id: hello.agent_id.clone(),
                version: hello.version.clone(),
                serial: hello.serial,
                drives: hello.drives.iter().map(Into::into).collect(),
                parts: hello.parts.iter().map(Into::into).collect(),
                answers_drive_calls: hello.answers_drive_calls,
            }),
            FromAgent::Inventory(drives) => WireFromAgent::Inventory(v1::Drives {
                drives: drives.iter().map(Into::into).collect(),
            }),
            FromAgent::Backlog(event_count) => WireFromAgent::Backlog(*event_count),
            FromAgent::Events { part, first, entries } => WireFromAgent::Events(v1::Events {
                part: Some(part.into()),
                first: *first,
                entries: entries.iter().map(Into::into).collect(),
            }),
        };
        // The agent fills in `sent_unix_ns` as it sends the message.
        Self { message: Some(message), sent_unix_ns: None }
    }
}

impl TryFrom<v1::OpenSessionRequest> for FromAgent {
    type Error = Malformed;

    fn try_from(request: v1::OpenSessionRequest) -> Result<Self, Malformed> {
        Ok(match request.message.ok_or(Malformed("message"))? {
            WireFromAgent::Hello(hello) => Self::Hello(Hello {
                host: hello.host,
                agent_id: hello.agent_id,
                version: hello.version,
                serial: hello.serial,
                drives: convert_all(hello.drives)?,
                parts: convert_all(hello.parts)?,
                answers_drive_calls: hello.answers_drive_calls,
            }),
            WireFromAgent::Inventory(inventory) => Self::Inventory(convert_all(inventory.drives)?),
            WireFromAgent::Backlog(event_count) => Self::Backlog(event_count),
            // A drive's calls and replies are not part of the session's state, and are never converted.
            WireFromAgent::DriveReply(_) => return Err(Malformed("message")),
            WireFromAgent::Events(events) => Self::Events {
                part: convert_required(events.part, "part")?,
                first: events.first,
                entries: convert_all(events.entries)?,
            },
        })
    }
}

impl From<&ToAgent> for v1::OpenSessionResponse {
    fn from(message: &ToAgent) -> Self {
        let message = match message {
            ToAgent::Assign(assignment) => {
                let mut header = v1::RunHeader::from(&assignment.header);
                let mut full_header = None;
                if let Some(reduced) = reduced_for_first_release(&header) {
                    full_header = Some(std::mem::replace(&mut header, reduced));
                }
                let ledgers = assignment.start.ledgers.iter();
                WireToAgent::Assign(Box::new(v1::Assignment {
                    header: Some(header),
                    full_header,
                    part: Some((&assignment.part).into()),
                    first_step: assignment.start.first_step,
                    resumes: assignment.start.resumes,
                    ledgers: ledgers
                        .map(|(bay, record)| v1::Ledger::for_bay(*bay, record))
                        .collect(),
                    bays_with_missed_cuts: Vec::from_iter(
                        assignment.start.bays_with_missed_cuts.clone(),
                    ),
                    bays_with_paused_steps: Vec::from_iter(
                        assignment.start.bays_with_paused_steps.clone(),
                    ),
                    drives: assignment.drives.iter().map(Into::into).collect(),
                }))
            }
            ToAgent::Acknowledge { part, count } => WireToAgent::Acknowledge(v1::Acknowledgement {
                part: Some(part.into()),
                count: *count,
            }),
            ToAgent::Stop(part, Halt { outcome, reason }) => WireToAgent::Stop(v1::Stop {
                part: Some(part.into()),
                outcome: outcome.number(),
                reason: reason.clone(),
            }),
            ToAgent::Release(part, step) => WireToAgent::Release(v1::Release {
                part: Some(part.into()),
                step: *step,
                ends_rounds: false,
            }),
            ToAgent::EndRounds(part, step) => WireToAgent::Release(v1::Release {
                part: Some(part.into()),
                step: *step,
                ends_rounds: true,
            }),
            ToAgent::Disown(part) => WireToAgent::Disown(part.into()),
        };
        Self { message: Some(message) }
    }
}

impl TryFrom<v1::OpenSessionResponse> for ToAgent {
    type Error = Malformed;

    fn try_from(response: v1::OpenSessionResponse) -> Result<Self, Malformed> {
        Ok(match response.message.ok_or(Malformed("message"))? {
            WireToAgent::Assign(assign) => Self::Assign(Box::new(Assignment {
                header: match assign.full_header.map(Header::try_from) {
                    Some(Ok(header)) => header,
                    _ => convert_required(assign.header, "header")?,
                },
                part: convert_required(assign.part, "part")?,
                start: AttemptStart {
                    first_step: assign.first_step,
                    resumes: assign.resumes,
                    ledgers: assign
                        .ledgers
                        .into_iter()
                        .map(v1::Ledger::into_record)
                        .collect::<Result<_, _>>()?,
                    bays_with_missed_cuts: assign.bays_with_missed_cuts.into_iter().collect(),
                    bays_with_paused_steps: assign.bays_with_paused_steps.into_iter().collect(),
                },
                drives: convert_all(assign.drives)?,
            })),
            WireToAgent::Acknowledge(ack) => {
                Self::Acknowledge { part: convert_required(ack.part, "part")?, count: ack.count }
            }
            WireToAgent::Stop(stop) => Self::Stop(
                convert_required(stop.part, "part")?,
                Halt::new(Outcome::from_number(stop.outcome)?, stop.reason),
            ),
            WireToAgent::Release(release) => {
                let part = convert_required(release.part, "part")?;
                if release.ends_rounds {
                    Self::EndRounds(part, release.step)
                } else {
                    Self::Release(part, release.step)
                }
            }
            WireToAgent::Disown(part) => Self::Disown(part.try_into()?),
            WireToAgent::DriveCall(_) => return Err(Malformed("message")),
        })
    }
}
