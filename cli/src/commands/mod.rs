//! The commands, grouped by what they work on.

pub mod daemons;
pub mod enroll;
pub mod hardware;
pub mod import;
pub mod lab;
pub mod local;
pub mod show;
