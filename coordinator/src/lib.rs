//! The lab's server: the fleet and the campaigns as state machines, the store, and one set of operations
//! on them, which gRPC, the dashboard and a command with no coordinator all use.
//!
//! This crate is internal to ssdrig, and its interface may change in any release.

pub mod campaign;
mod chores;
mod config;
mod dashboard;
mod error;
pub mod fleet;
mod metrics;
pub mod owner;
mod random;
mod rpc;
mod run_ids;
mod server;
mod service;
mod shelf;
pub mod store;
mod tls;
mod vitals;

pub use config::ConfigError;
pub use error::Error;
pub use rpc::serve_in_process;
pub use run_ids::RunIds;
pub use server::{Coordinator, Listen, ServeError};
pub use service::role_name;
pub use shelf::Shelf;
pub use vitals::Vitals;
