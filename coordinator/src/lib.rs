//! The coordinator, which is the server of a lab. It queues runs, leases drives to them, runs
//! campaigns, and stores the results.
//!
//! The *fleet* is the lab's hosts, its queue of runs and their leases. A *campaign* is a set of
//! plans that runs on a schedule.
//!
//! The modules are in layers. A module imports from the rows of this table that are below its own,
//! and never from above.
//!
//! | modules | what they do |
//! |---|---|
//! | `server` | starts and stops the coordinator, and puts everything else together |
//! | `rpc`, `dashboard`, `background` | serve gRPC, serve web pages, and run the background tasks |
//! | `metrics`, `tls` | report the lab's metrics, and load the TLS certificate |
//! | `service` | has every operation on the lab, each behind the check of a role |
//! | [`owner`] | runs the one thread that changes the fleet and the campaigns |
//! | `error` | defines [`Error`], which every operation returns |
//! | [`store`] | keeps runs and the lab's records on disk |
//! | `config` | reads `lab.toml` |
//! | [`campaign`] | runs sets of plans on a schedule, and gives each execution its verdict |
//! | [`fleet`], `live_stats`, `latency_buckets` | decide which run gets which drives, and track what each drive is doing |
//! | `run_ids`, `histogram_spill`, `random` | number runs, spill histograms to a file, and make secrets |
//!
//! A command that finds no coordinator running uses the same operations directly on the database in
//! ssdrig's state folder, through [`serve_in_process`].
//!
//! This crate is internal to ssdrig, and its interface may change in any release.

mod background;
pub mod campaign;
mod config;
mod dashboard;
mod error;
pub mod fleet;
mod histogram_spill;
mod latency_buckets;
mod live_stats;
mod metrics;
pub mod owner;
mod random;
mod rpc;
mod run_ids;
mod server;
mod service;
pub mod store;
mod tls;

pub use config::ConfigError;
pub use error::Error;
pub use histogram_spill::HistogramSpill;
pub use live_stats::LiveStats;
pub use rpc::serve_in_process;
pub use run_ids::RunIdCounter;
pub use server::{Coordinator, ListenOptions, ServeError};
pub use service::role_name;
