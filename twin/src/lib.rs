//! Fits a simulator model to a drive's measurements, and checks a model against measurements. A
//! fitted model is the drive's *twin*.
//!
//! 1. `table` reads a measurements file, and `runs` reads stored runs. Either gives a [`Dataset`]:
//!    the measured *points*, and the *experiments* that would reproduce them.
//! 2. `simulate` carries an experiment out on a model. Every prediction comes from there.
//! 3. [`check`] sets those predictions beside the measurements.
//! 4. [`fit`] searches for the parameters whose predictions are nearest to the measurements, and
//!    writes them as a model file.
//!
//! The crate is internal to ssdrig, and its interface may change in any release.

mod advice;
mod check;
mod dataset;
mod experiment;
mod fit;
mod plausibility;
mod runs;
mod simulate;
mod table;

pub use check::{Check, CheckedPoint, Errors, check};
pub use dataset::{Dataset, Figures, Point, State, Traffic};
pub use fit::{Fit, FitRequest, fit};
pub use runs::RunDrive;
