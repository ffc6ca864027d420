//! The guard: nothing is written unless it was enrolled on this machine, is held exclusively, and
//! has proved its identity on the very descriptor that is written through.

mod blkid;
mod claim;
mod contents;
mod enrolment;
mod enrolments;
mod facts;
mod identity;
mod records;
mod scan;
mod signatures;
mod target;
#[cfg(test)]
pub(crate) mod tests;
mod users;

use std::fmt::Display;

pub(crate) use claim::{Claim, Watch};
pub use contents::Contents;
pub use enrolment::Enrolment;
pub use enrolments::{Candidate, Enrolments};
pub(crate) use records::Quarantine;
pub use scan::Sighting;
use ssdrig_model::event::{Halt, Outcome};

fn refused(reason: impl Display) -> Halt {
    Halt::new(Outcome::Refused, reason)
}

fn mistaken(reason: impl Display) -> Halt {
    Halt::new(Outcome::BadPlan, reason)
}

fn rig_failed(reason: impl Display) -> Halt {
    Halt::new(Outcome::RigFailed, reason)
}
