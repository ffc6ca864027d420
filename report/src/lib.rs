//! Results for people and for programs: one module for each format.
//!
//! This crate is internal to ssdrig, and its interface may change in any release.

pub mod health;
pub mod json;
pub mod lists;
mod recovery;
mod scaling;
mod section;
pub mod table;
#[cfg(test)]
mod tests;
pub mod words;
