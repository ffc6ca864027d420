//! The lab's server: the fleet's state machine, the store, and the gRPC services in front of them.
//!
//! This crate is internal to ssdrig, and its interface may change in any release.

mod access;
pub mod campaign;
mod chores;
mod config;
mod dashboard;
pub mod fleet;
mod metrics;
mod owner;
mod rpc;
mod run_ids;
mod server;
pub mod store;
mod submission;
mod tls;
mod vitals;

pub use access::role_name;
pub use run_ids::RunIds;
pub use server::{Coordinator, Listen, ServeError};
pub use vitals::Vitals;
