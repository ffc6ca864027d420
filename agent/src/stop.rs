//! Lets any thread ask a run to stop, and turns a panic into a reason for stopping.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, OnceLock};

use ssdrig_model::event::{Halt, Outcome};

/// A request to stop a run, which all clones share. Only the first request counts, and it cannot
/// be withdrawn.
#[derive(Debug, Clone, Default)]
pub struct Stop(Arc<OnceLock<Halt>>);

impl Stop {
    /// Asks the run to stop for the reason in `halt`, unless it has been asked already.
    pub fn request(&self, halt: Halt) {
        let _ = self.0.set(halt);
    }

    /// Returns why the run was asked to stop, if it was.
    pub fn requested(&self) -> Option<&Halt> {
        self.0.get()
    }
}

/// Calls `work`. If that panics, returns a [`Halt`] that has the panic's message, and that blames
/// the test machine and not the drive.
pub(crate) fn halt_on_panic<T>(work: impl FnOnce() -> Result<T, Halt>) -> Result<T, Halt> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| {
        let message = if let Some(formatted) = panic.downcast_ref::<String>() {
            formatted.as_str()
        } else if let Some(literal) = panic.downcast_ref::<&str>() {
            literal
        } else {
            "no message"
        };
        Err(Halt::new(Outcome::RigFailed, format!("ssdrig hit a bug of its own: {message}")))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_becomes_a_halt_with_its_message() {
        let bay = 3;
        let halt = halt_on_panic::<()>(|| panic!("bay {bay} has no task")).unwrap_err();
        assert_eq!(
            halt,
            Halt::new(Outcome::RigFailed, "ssdrig hit a bug of its own: bay 3 has no task")
        );
    }
}
