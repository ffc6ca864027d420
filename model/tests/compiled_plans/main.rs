//! The model's tests that start from a plan's text. They need the plan compiler, which depends on
//! this crate, so they cannot be unit tests.

mod fingerprint;
mod outcome;
mod results;
mod steady;
mod task;
mod validity;
mod verdict;
