//! A deterministic simulator of SSDs, hard disks and the links that connect them, in virtual time.
//!
//! The simulator models mechanisms. A model gives physical parameters, such as the time to program
//! a page. Throughput, latency and write amplification then follow from the links, the controller,
//! the flash channels and dies, and garbage collection. The same commands at the same times always
//! give the same completions.
//!
//! # Getting started
//!
//! 1. Choose a [`Model`]: take one that is [built in](Model::builtin), or [parse](Model::parse)
//!    your own TOML. A model is one drive, or a *rig* of drives that share links. Each drive sits
//!    in a numbered *bay*.
//! 2. Build a [`Simulation`] from one or more models.
//! 3. [Submit](Simulation::submit) any number of [`Command`]s, and call
//!    [`Simulation::next_completion`] to advance virtual time to each [`Completion`].
//! 4. Read a drive's [`Counters`] for its flash writes, wear and energy.
//!
//! ```
//! use ssdrig_sim_core::{Command, Model, Simulation};
//!
//! let model = Model::builtin("textbook").unwrap();
//! let mut sim = Simulation::new(&[model])?;
//!
//! let bay = 0;
//! let tag = 7;
//! sim.submit(bay, tag, Command::write(0, 128 * 1024));
//!
//! let completion = sim.next_completion(u64::MAX).unwrap();
//! assert_eq!(completion.tag, tag);
//! assert_eq!(completion.result, Ok(()));
//! println!("the write took {} ns", sim.now_ns());
//! # Ok::<(), std::io::Error>(())
//! ```
//!
//! `cargo run --release --example wear` shows a full drive slowing down under random writes, as
//! garbage collection sets in.
//!
//! # Limits
//!
//! - Drives store no data. To check which write an address holds, give each write a
//!   [stamp](Command::stamped).
//! - Dies and channels serve requests in order, apart from reads that suspend other work, and a
//!   hard disk does not reorder its queue. Do not rely on tail latencies.
//! - The host takes no time for a command, unless the model has a `[host]` table.

#![warn(missing_docs)]

mod command;
mod disk;
mod drive;
mod event_queue;
mod faults;
mod host;
mod link;
mod model;
mod simulation;
mod spec;
mod ssd;
mod timing;
mod twin;
mod volatile;

pub use command::{Command, CommandError, Completion, Counters};
pub use faults::MediaFault;
pub use model::{Bay, Model, ModelError};
pub use simulation::Simulation;
pub use twin::{Twin, TwinGap, TwinLoad};
