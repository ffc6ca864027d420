//! The commands, grouped by what they work on.

pub mod access;
pub mod campaign;
pub mod daemons;
pub mod demo;
pub mod enroll;
pub mod hardware;
pub mod hosts;
pub mod import;
pub mod lab;
pub mod lists;
pub mod local;
pub mod manual;
pub mod report;
pub mod store;
