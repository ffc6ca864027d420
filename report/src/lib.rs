//! Results for people and for programs. A run, a comparison and a campaign are each a [`Subject`], and
//! each [`Format`] can show any of them.
//!
//! This crate is internal to ssdrig, and its interface may change in any release.

pub mod campaign;
pub mod chart;
pub mod compare;
mod document;
mod exhibit;
mod footnotes;
mod format;
pub mod health;
pub mod lists;
pub mod preview;
pub mod run;
pub mod schema;
#[cfg(test)]
mod tests;
pub mod trace;
pub mod words;

pub use format::{Format, Subject, html};

/// The version of every JSON document.
pub const SCHEMA: u32 = 1;
