//! Why an operation on the lab was not done. gRPC and the dashboard each turn this into their own status.

use std::io;

use ssdrig_model::text::Complaint;
use ssdrig_plan_compiler::PlanError;
use ssdrig_proto::Malformed;

use crate::fleet::HostError;
use crate::store::StoreError;

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// The request has a mistake.
    #[error("{0}")]
    Invalid(String),
    #[error("{0}")]
    NotFound(String),
    /// Nothing says who the caller is.
    #[error("{0}")]
    Unauthenticated(String),
    /// The caller may not do this.
    #[error("{0}")]
    Forbidden(String),
    /// Another has the name that it asks for.
    #[error("{0}")]
    Taken(String),
    /// The request is sound, but the lab is in no state for it.
    #[error("{0}")]
    NotExpected(String),
    /// A limit has been reached, or the disk is full.
    #[error("{0}")]
    Exhausted(String),
    #[error("{0}")]
    Damaged(String),
    #[error("no coordinator is running in this home; start one with `ssdrig coordinator`")]
    NoCoordinator,
    #[error("the coordinator is stopping")]
    Stopping,
    #[error("{0}")]
    Internal(String),
}

impl From<StoreError> for Error {
    fn from(error: StoreError) -> Self {
        let message = error.to_string();
        match error {
            StoreError::Refused(_) | StoreError::Protected(_) => Self::Invalid(message),
            StoreError::NotFound(_) => Self::NotFound(message),
            StoreError::Full(_) => Self::Exhausted(message),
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
