//! Everything that happens on a test machine: the guard, the I/O engine, the runner, the spool, and
//! the agent that connects them to a coordinator.
//!
//! This crate is internal to ssdrig, and its interface may change in any release.

pub mod daemon;
mod device;
mod engine;
mod files;
pub mod guard;
pub mod inventory;
mod journal;
pub mod local;
mod metrics;
mod pattern;
mod runner;
pub mod session;
pub mod spool;
mod stop;

pub use stop::Stop;
