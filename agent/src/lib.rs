//! This crate holds everything that runs on a test machine: the guard (the safety checks before a
//! drive is written), the I/O engine, the runner of a plan's steps, the spool (a file that holds
//! results until they are in the database), and the agent daemon, which does all this on behalf of
//! a coordinator.
//!
//! This crate is internal to ssdrig, and its interface may change in any release.

pub mod config;
pub mod daemon;
mod device;
mod engine;
mod files;
pub mod guard;
mod hardware;
mod inspection;
pub mod inventory;
mod ledger;
pub mod local;
mod operation;
mod pattern;
mod pause;
mod program;
mod runner;
pub mod session;
pub mod spool;
mod spool_writer;
mod stop;
mod timeout;

pub use device::run_on_null_device;
pub use hardware::smartctl::parse as health_from_smartctl;
pub use inspection::inspect_home;
pub use stop::Stop;
