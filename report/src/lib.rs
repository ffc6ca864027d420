//! This crate presents results to people and to programs.
//!
//! A run, a comparison and a campaign each implement [`Reportable`], and any [`Format`] can write
//! any of them. For people, each gives a `Document` of tables and sentences, and some
//! [`Chart`](chart::Chart)s. Those hold raw text, which each format escapes in its own way.
//!
//! The crate is internal to ssdrig, and its interface may change in any release.

pub mod campaign;
pub mod chart;
pub mod compare;
pub mod display;
mod document;
mod footnotes;
mod format;
pub mod health;
pub mod json;
pub mod lineup;
pub mod lists;
pub mod preview;
mod report_table;
mod rollups;
pub mod run;
pub mod schema;
pub mod status;
pub mod step;
mod step_summary;
mod table;
#[cfg(test)]
mod tests;
pub mod trace;
pub mod twin;

pub use format::{Format, Reportable, html, svg};
pub use table::Column;
