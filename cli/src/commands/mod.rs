//! The commands, grouped by what they work on.

pub mod access;
pub mod campaign;
pub mod daemons;
pub mod enroll;
pub mod hardware;
pub mod hosts;
pub mod import;
pub mod lab;
pub mod local;
pub mod show;
pub mod store;
