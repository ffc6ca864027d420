//! The lab's operations. They are the only way in for gRPC, for the dashboard, and for a command
//! that runs without a coordinator.
//!
//! Each operation is a method of the role that it needs: [`Viewer`], [`Submitter`], [`Operator`],
//! [`AgentCaller`] or `Joiner`. The only way to get one of those is to ask a [`Caller`] for it,
//! which checks the role. So no operation can be called without its check.
//!
//! An operation blocks unless it is `async`. Async code calls it through [`run_blocking`].
//!
//! | module | what it has |
//! |---|---|
//! | [`lab`] | the store and the coordinator's state, on which all operations work |
//! | [`access`] | callers and their roles |
//! | [`tokens`], [`tickets`], [`sessions`] | the credentials for gRPC, and for the dashboard |
//! | [`queries`], [`run_reader`] | a viewer's operations |
//! | [`submissions`], [`going_on`] | a submitter's operations |
//! | [`proposals`] | choosing a run's drives first, and queueing it once a person has confirmed them |
//! | [`admin`] | an operator's operations on hosts and on the store |
//! | [`campaigns`] | all the operations on campaigns |
//! | [`drives`], [`agent_calls`] | the operations that a drive's agent carries out, and how they reach it |
//! | [`agents`] | an agent's operations |

mod access;
mod admin;
mod agent_calls;
mod agents;
mod campaigns;
mod drives;
mod going_on;
mod lab;
mod proposals;
mod queries;
mod run_reader;
mod sessions;
mod submissions;
mod tickets;
mod tokens;

pub use self::access::role_name;
pub(crate) use self::access::{AgentCaller, Caller, Operator, Submitter, Viewer};
pub(crate) use self::agents::AgentSession;
pub(crate) use self::lab::{CoordinatorState, DashboardAddress, Lab, run_blocking};
pub(crate) use self::proposals::{Fitting, Forecast, Proposal, Started};
pub(crate) use self::queries::{DriveHistory, StoreHealth, Timelines};
pub(crate) use self::run_reader::{ReadOptions, RunReader};
pub(crate) use self::sessions::{SESSION_LIFETIME, Session};
pub(crate) use self::submissions::{RunRequest, TraceUpload};
pub(crate) use self::tickets::TicketKind;
