//! Defines the exit statuses, and decides which one each kind of error leads to.

use std::process::ExitCode;

use ssdrig_coordinator::ServeError;
use ssdrig_coordinator::store::StoreError;
use ssdrig_model::event::{Halt, Outcome};
use ssdrig_model::run::{Run, RunState};
use ssdrig_model::text::{Complaint, printable};
use ssdrig_plan_compiler::{PlanError, Problem};
use ssdrig_proto::{Malformed, REFUSAL_METADATA_KEY};
use tonic::{Code, Status};

/// The process's exit status. Scripts depend on these numbers.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Exit {
    /// The run passed, or the command succeeded.
    Passed = 0,
    /// A drive failed, or a figure broke one of the plan's gates (its pass-or-fail limits).
    DriveFailed = 1,
    /// The command line, or a file that it names, has a mistake.
    BadUsage = 2,
    /// The run was inconclusive, or the rig (everything in the test except the drive) failed.
    RigFailed = 3,
    /// ssdrig refused for safety, or because the drive lacks a command that the plan needs.
    Refused = 4,
    Cancelled = 5,
    /// Ctrl-C ended the command, but the run goes on. A shell reports SIGINT with the same number.
    Detached = 130,
}

impl From<Exit> for ExitCode {
    fn from(exit: Exit) -> Self {
        Self::from(exit as u8)
    }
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
    /// Returns the exit status for a run that has ended.
    pub fn for_run(run: &Run) -> Self {
        match run.outcome() {
            // Cancelling a run must not hide a failure that it had already found.
            Some(Outcome::GateFailed | Outcome::DriveFailed) => Self::DriveFailed,
            _ if matches!(run.state(), RunState::Cancelled) => Self::Cancelled,
            Some(outcome) => outcome.into(),
            None => Self::RigFailed,
        }
    }
}

/// The reason that a command could not do its job.
#[derive(Debug)]
pub struct Failure {
    pub exit: Exit,
    /// The text for the user. Its control characters are escaped, so it is safe on a terminal.
    pub message: String,
    /// The mistakes in a plan, if those are the reason. `--json` lists them one by one.
    pub problems: Vec<Problem>,
    /// Whether trying again may help, because the coordinator was unreachable or went away.
    pub is_transient: bool,
}

impl Failure {
    pub fn new(exit: Exit, message: impl ToString) -> Self {
        // Each line is escaped separately, so that the line breaks survive.
        let message = message.to_string().lines().map(printable).collect::<Vec<_>>().join("\n");
        Self { exit, message, problems: Vec::new(), is_transient: false }
    }

    /// Makes a failure for a mistake in what the user gave.
    pub fn usage(message: impl ToString) -> Self {
        Self::new(Exit::BadUsage, message)
    }

    /// Makes a failure for which neither the user nor the drive is to blame.
    pub fn rig(message: impl ToString) -> Self {
        Self::new(Exit::RigFailed, message)
    }

    /// Makes a failure to reach the coordinator, after which a command may try again.
    pub fn transient(message: impl ToString) -> Self {
        Self { is_transient: true, ..Self::rig(message) }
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
        // A gRPC status has an `Error::source` only if tonic made it from a transport error. A
        // status that the coordinator sent has no source.
        //
        // The message for a transport error mentions the token, because a token ends with the hash
        // of the coordinator's certificate. If that hash is cut short or missing, TLS fails.
        if std::error::Error::source(&status).is_some() {
            return Self::transient(
                "the connection to the coordinator broke; if that happens straight away, check \
                 that the whole token was copied",
            );
        }
        if status.metadata().contains_key(REFUSAL_METADATA_KEY) {
            return Self::new(Exit::Refused, status.message());
        }
        match status.code() {
            Code::Unavailable => Self::transient(status.message()),
            Code::InvalidArgument
            | Code::NotFound
            | Code::Unauthenticated
            | Code::PermissionDenied => Self::usage(status.message()),
            Code::Unimplemented => {
                Self::rig("the coordinator is too old for this command; upgrade it first")
            }
            _ => Self::rig(status.message()),
        }
    }
}

impl From<ServeError> for Failure {
    fn from(error: ServeError) -> Self {
        match error {
            ServeError::AlreadyRunning(_) | ServeError::Config(_) => Self::usage(error),
            _ => Self::rig(error),
        }
    }
}

impl From<StoreError> for Failure {
    fn from(error: StoreError) -> Self {
        match error {
            StoreError::InvalidRequest(_) | StoreError::NotFound(_) => Self::usage(error),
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
