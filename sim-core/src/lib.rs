//! A deterministic simulator of SSDs, hard disks and the links that they hang on, in virtual time.
//!
//! It models mechanisms, not results: every figure comes out of links, controllers, channels, dies
//! and garbage collection. The same commands at the same times always give the same completions.
//!
//! ```
//! use ssdrig_sim_core::{Command, Model, Simulation};
//!
//! let model = Model::builtin("textbook").unwrap();
//! let mut sim = Simulation::new(&[model])?;
//!
//! sim.submit(0, 7, Command::write(0, 128 * 1024));
//! let done = sim.next_completion(u64::MAX).unwrap();
//! assert_eq!((done.tag, done.result), (7, Ok(())));
//! println!("the write took {} ns", sim.now_ns());
//! # Ok::<(), std::io::Error>(())
//! ```
//!
//! `cargo run --release --example wear` shows a drive slowing down as its spare area runs out.

#![warn(missing_docs)]

mod agenda;
mod command;
mod disk;
mod drive;
mod faults;
mod link;
mod model;
mod simulation;
mod spec;
mod ssd;
mod timing;

pub use command::{Command, CommandError, Completion, Counters};
pub use model::{Bay, Model, ModelError};
pub use simulation::Simulation;
