//! The lab's vocabulary: units, drives, plans, measurements and results. Nothing here does I/O or
//! reads a clock.
//!
//! This crate is internal to ssdrig, and its interface may change in any release.

pub mod damage;
pub mod drive;
pub mod estimate;
pub mod event;
pub mod health;
pub mod histogram;
pub mod ids;
pub mod measurement;
pub mod night;
pub mod note;
pub mod plan;
pub mod profile;
pub mod results;
pub mod run;
pub mod selector;
pub mod session;
pub mod steady;
pub mod task;
pub mod text;
pub mod timeline;
pub mod units;
pub mod validity;
pub mod verdict;
pub mod verification;

#[cfg(any(test, feature = "fixtures"))]
pub mod fixtures;
