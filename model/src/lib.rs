//! The data that all of ssdrig shares, and the pure rules that apply to it: what a plan asks for,
//! what happened when it ran, and what follows from that. Nothing here does I/O or reads a clock,
//! so an agent, the coordinator and a report all reach the same result from the same events.
//!
//! The modules are in layers. Each uses only the modules that are listed before it.
//!
//! | layer | modules |
//! |---|---|
//! | Basic values | [`text`], [`units`], [`ids`], [`annotations`], [`estimate`], [`histogram`] |
//! | Drives | [`drive`], [`health`], [`selector`], [`labels`] |
//! | What happens in a run | [`verification`], [`ledger`], [`measurement`], [`percentile`], [`note`], [`doubt`], [`event`] |
//! | What a run is asked to do | [`metric`], [`plan`], [`baseline`], [`header`] |
//! | Running a plan on one drive | [`steady`], [`task`], [`validity`] |
//! | A run's data | [`damage`], [`timeline`], [`gate_result`], [`run`] |
//! | What is derived from a run | [`results`] (its rows and totals), [`verdict`] (its gates) |
//! | Updating a run | `apply`, which has [`Run::apply`](run::Run::apply) |
//! | A lab | [`session`], [`night`] |
//!
//! Reading a plan's TOML is the job of the `ssdrig-plan-compiler` crate.
//!
//! This crate is internal to ssdrig, and its interface may change in any release.
//!
//! A *part* is one agent's share of a run, and a *bay* is a drive's position in the run. A *note*
//! is a warning on a row of results. A *gate* is a pass-or-fail limit on a step's figure.
//! `docs/glossary.md` defines the other terms.

pub mod annotations;
mod apply;
pub mod baseline;
pub mod damage;
pub mod doubt;
pub mod drive;
pub mod estimate;
pub mod event;
pub mod gate_result;
pub mod header;
pub mod health;
pub mod histogram;
pub mod ids;
pub mod labels;
pub mod ledger;
pub mod measurement;
pub mod metric;
pub mod night;
pub mod note;
pub mod percentile;
pub mod plan;
pub mod results;
pub mod run;
pub mod selector;
pub mod self_test;
pub mod session;
pub mod steady;
pub mod task;
pub mod text;
pub mod timeline;
pub mod trace_options;
pub mod units;
pub mod validity;
pub mod verdict;
pub mod verification;
pub mod verified_run;

#[cfg(any(test, feature = "fixtures"))]
pub mod fixtures;
