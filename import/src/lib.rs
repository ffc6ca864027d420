//! Reads what users bring from other tools: I/O traces, and fio's job files and results.
//!
//! This crate is internal to ssdrig, and its interface may change in any release.

pub mod fio;
pub mod fio_results;
pub mod trace;
