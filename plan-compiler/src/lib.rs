//! The plan compiler turns a plan's TOML into a checked, flat list of steps.
//!
//! A plan passes through these modules in order:
//!
//! 1. `document`, from `toml-reader`, parses the TOML into a tree that remembers where each key was
//!    written.
//! 2. `tables` sorts the tree into steps, workloads and defaults, and applies each `--set`.
//! 3. `expand` multiplies out the matrices, rounds and repeats. For each resulting step, `layers`
//!    picks the value of each key, `keys` reads the values into a `Draft`, and `draft` turns that
//!    into the step's action.
//! 4. `target`, `report` and `gate` read the rest of the plan.
//!
//! No stage stops at a mistake. Each adds it to `problem::Problems` and goes on, so that the user
//! sees all of a plan's mistakes at once.
//!
//! This crate is internal to ssdrig, and its interface may change in any release.

pub mod bench;
pub mod builtin;
mod compile;
mod draft;
mod expand;
mod gate;
mod keys;
mod layers;
mod matrix;
mod overrides;
mod problem;
mod reads_only;
mod report;
mod rounds;
mod tables;
mod target;
mod values;

#[cfg(any(test, feature = "fixtures"))]
pub mod fixtures;
#[cfg(test)]
mod tests;

pub use compile::{add_fingerprints, compile, compile_for};
pub use keys::{Key, ValueType, step_keys};
pub use problem::{PlanError, Problem};
use ssdrig_toml_reader::document;
