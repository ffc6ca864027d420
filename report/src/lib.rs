//! Results for people and for programs: one module for each format.
//!
//! This crate is internal to ssdrig, and its interface may change in any release.

pub mod compare;
mod exhibit;
mod footnotes;
mod gates;
pub mod health;
pub mod json;
pub mod lists;
pub mod preview;
mod replay;
pub mod schema;
pub mod table;
#[cfg(test)]
mod tests;
pub mod trace;
pub mod words;
