//! The guard: nothing is written unless it was enrolled on this machine, is held exclusively, and
//! has proved its identity on the very descriptor that is written through.

mod claim;
mod contents;
mod enrolments;
mod identity;
mod sysfs;
mod target;
#[cfg(test)]
pub(crate) mod tests;
mod users;

use std::fmt::Display;

pub(crate) use claim::{Claim, Watch};
pub use contents::Contents;
pub use enrolments::{Candidate, Enrolment, Enrolments};
use ssdrig_model::event::{Halt, Outcome};

fn refused(reason: impl Display) -> Halt {
    Halt::new(Outcome::Refused, reason)
}

fn mistaken(reason: impl Display) -> Halt {
    Halt::new(Outcome::BadPlan, reason)
}
