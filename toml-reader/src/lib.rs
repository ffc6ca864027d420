//! Reads every TOML file that a user writes, so that all of them follow the same rules:
//!
//! - Keys, and the words that a key chooses among, may be in upper or lower case.
//! - A number or a boolean may be in quotes, and a list of one needs no brackets.
//! - All of a file's mistakes are reported at once, each with its line and a suggestion.
//!
//! [`document`] parses a file into a tree. The plan compiler walks that tree by hand, because a
//! plan's keys depend on each other. Any other file goes through [`TomlFile`], which fills in a
//! serde type.
//!
//! This crate is internal to ssdrig, and its interface may change in any release. It uses none of
//! ssdrig's other crates, because the public simulator library depends on it.

pub mod complaint;
mod deserializer;
pub mod document;
mod file;
mod problems;
mod stand_in;
#[cfg(test)]
mod tests;

pub use complaint::Complaint;
pub use file::{Mistakes, TomlFile};
pub use problems::{MAX_SHOWN, Origin, Problems, end_of_line};
