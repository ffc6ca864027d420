//! Exit statuses, and the failures that lead to them.

use ssdrig_coordinator::ServeError;
use ssdrig_coordinator::store::StoreError;
use ssdrig_model::event::{Halt, Outcome};
use ssdrig_model::run::{Run, State};
use ssdrig_model::text::{Complaint, printable};
use ssdrig_plan_compiler::{PlanError, Problem};
use ssdrig_proto::Malformed;
use tonic::{Code, Status};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Exit {
    Passed = 0,
    DriveFailed = 1,
    BadUsage = 2,
    RigFailed = 3,
    Refused = 4,
    Cancelled = 5,
    /// Ctrl-C ended the command, and not the run. This is how a shell reports that signal.
    Detached = 130,
}

impl From<Outcome> for Exit {
    fn from(outcome: Outcome) -> Self {
        match outcome {
            Outcome::Passed => Self::Passed,
            Outcome::GateFailed | Outcome::DriveFailed => Self::DriveFailed,
            Outcome::BadPlan => Self::BadUsage,
            Outcome::Unproven | Outcome::Interrupted | Outcome::RigFailed => Self::RigFailed,
            Outcome::Refused => Self::Refused,
            Outcome::Cancelled => Self::Cancelled,
        }
    }
}

impl Exit {
    pub fn of(run: &Run) -> Self {
        match (run.outcome(), run.state()) {
            (Some(Outcome::GateFailed | Outcome::DriveFailed), _) => Self::DriveFailed,
            (_, State::Cancelled) => Self::Cancelled,
            (outcome, _) => outcome.map_or(Self::RigFailed, Self::from),
        }
    }
}

#[derive(Debug)]
pub struct Failure {
    pub exit: Exit,
    /// Fit for a terminal.
    pub message: String,
    pub problems: Vec<Problem>,
    /// The coordinator could not be reached, or went away, so trying again may help.
    pub is_transient: bool,
}

impl Failure {
    pub fn new(exit: Exit, message: impl ToString) -> Self {
        let message = message.to_string().lines().map(printable).collect::<Vec<_>>().join("\n");
        Self { exit, message, problems: Vec::new(), is_transient: false }
    }

    pub fn usage(message: impl ToString) -> Self {
        Self::new(Exit::BadUsage, message)
    }

    pub fn rig(message: impl ToString) -> Self {
        Self::new(Exit::RigFailed, message)
    }
}

impl From<Halt> for Failure {
    fn from(halt: Halt) -> Self {
        Self::new(halt.outcome.into(), halt.reason)
    }
}

impl From<Complaint> for Failure {
    fn from(complaint: Complaint) -> Self {
        Self::usage(complaint)
    }
}

impl From<PlanError> for Failure {
    fn from(error: PlanError) -> Self {
        Self { problems: error.problems.clone(), ..Self::usage(error) }
    }
}

impl From<Status> for Failure {
    fn from(status: Status) -> Self {
        // Only a status that the transport made has a source.
        let broke = std::error::Error::source(&status).is_some();
        match status.code() {
            _ if broke => Self {
                is_transient: true,
                ..Self::rig(
                    "the connection to the coordinator broke; if it does so at once, check that the token is whole",
                )
            },
            Code::Unavailable => Self { is_transient: true, ..Self::rig(status.message()) },
            Code::InvalidArgument
            | Code::NotFound
            | Code::Unauthenticated
            | Code::PermissionDenied => Self::usage(status.message()),
            Code::Unimplemented => {
                Self::rig("the coordinator is too old for this; upgrade it first")
            }
            _ => Self::rig(status.message()),
        }
    }
}

impl From<ServeError> for Failure {
    fn from(error: ServeError) -> Self {
        if matches!(error, ServeError::Running(_) | ServeError::Config(_)) {
            Self::usage(error)
        } else {
            Self::rig(error)
        }
    }
}

impl From<StoreError> for Failure {
    fn from(error: StoreError) -> Self {
        match error {
            StoreError::Refused(_) | StoreError::NotFound(_) => Self::usage(error),
            StoreError::Protected(_) => Self::new(Exit::Refused, error),
            _ => Self::rig(error),
        }
    }
}

impl From<Malformed> for Failure {
    fn from(error: Malformed) -> Self {
        Self::rig(error)
    }
}
