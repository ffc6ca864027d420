//! The error of the lab's operations. gRPC turns each variant into a status code, and the dashboard
//! turns it into an HTTP status.

use std::io;

use ssdrig_model::text::Complaint;
use ssdrig_plan_compiler::PlanError;
use ssdrig_proto::Malformed;

use crate::campaign::CampaignError;
use crate::fleet::{HostError, SelectionError};
use crate::store::StoreError;

/// Why an operation on the lab failed. Code acts on the variant, and the text is only for people.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// The request has a mistake.
    #[error("{0}")]
    Invalid(String),
    /// The request names a run, a host or something else that the lab does not have.
    #[error("{0}")]
    NotFound(String),
    /// The caller has no token that works, nor a ticket (a browser's stand-in for a token).
    #[error("{0}")]
    Unauthenticated(String),
    /// The caller is known, but may not do what the request asks.
    #[error("{0}")]
    Forbidden(String),
    /// Another host already has the name that the request asks for.
    #[error("{0}")]
    NameTaken(String),
    /// The request is valid, but the lab is not in the state that the request needs.
    #[error("{0}")]
    FailedPrecondition(String),
    /// The request would do something to a drive that the drive's enrolment does not permit.
    #[error("{0}")]
    Refused(String),
    /// The request needs an answer from a host, and the host cannot give one.
    #[error("{0}")]
    HostUnavailable(String),
    /// A limit has been reached, or the disk is full.
    #[error("{0}")]
    LimitReached(String),
    /// Stored data that the request needs is corrupt or lost.
    #[error("{0}")]
    Damaged(String),
    /// The operation needs a coordinator, but none is running, and the command has opened the
    /// database directly.
    #[error("no coordinator is running in this home; start one with `ssdrig coordinator`")]
    NoCoordinator,
    #[error("the coordinator is stopping")]
    Stopping,
    /// The coordinator or its machine failed, through no fault of the request.
    #[error("{0}")]
    Internal(String),
}

impl From<StoreError> for Error {
    fn from(error: StoreError) -> Self {
        let message = error.to_string();
        match error {
            StoreError::InvalidRequest(_) | StoreError::Protected(_) => Self::Invalid(message),
            StoreError::NotFound(_) => Self::NotFound(message),
            StoreError::Full(_) => Self::LimitReached(message),
            StoreError::Damaged(_) | StoreError::Lost(_) => Self::Damaged(message),
            StoreError::Closed => Self::Stopping,
            StoreError::Io(_)
            | StoreError::Failed(_)
            | StoreError::Format { .. }
            | StoreError::Unwritable(_) => Self::Internal(message),
        }
    }
}

impl From<HostError> for Error {
    fn from(error: HostError) -> Self {
        match error {
            HostError::NotFound(complaint) => Self::NotFound(complaint.to_string()),
            HostError::Refused(complaint) => complaint.into(),
        }
    }
}

impl From<SelectionError> for Error {
    fn from(error: SelectionError) -> Self {
        match error {
            SelectionError::Unsatisfiable(message) => Self::Invalid(message),
            SelectionError::ReadOnly(message) => Self::Refused(message),
        }
    }
}

impl From<CampaignError> for Error {
    fn from(error: CampaignError) -> Self {
        let message = error.to_string();
        match error {
            CampaignError::NotFound(_) => Self::NotFound(message),
            CampaignError::BadSelection(_) => Self::Invalid(message),
            CampaignError::TooMany => Self::LimitReached(message),
            CampaignError::Unreadable { .. } => Self::Internal(message),
        }
    }
}

impl From<Complaint> for Error {
    fn from(complaint: Complaint) -> Self {
        Self::Invalid(complaint.to_string())
    }
}

impl From<PlanError> for Error {
    fn from(error: PlanError) -> Self {
        Self::Invalid(error.to_string())
    }
}

impl From<Malformed> for Error {
    fn from(error: Malformed) -> Self {
        Self::Invalid(error.to_string())
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        Self::Internal(error.to_string())
    }
}
