//! Asking a run to stop, from any thread.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, OnceLock};

use ssdrig_model::event::{Halt, Outcome};

/// Clones share one request. The first reason stands.
#[derive(Debug, Clone, Default)]
pub struct Stop(Arc<OnceLock<Halt>>);

impl Stop {
    pub fn request(&self, halt: Halt) {
        let _ = self.0.set(halt);
    }

    pub fn requested(&self) -> Option<&Halt> {
        self.0.get()
    }
}

/// Does `work`, and turns a panic in it into a halt that has the panic's message.
pub(crate) fn halt_on_panic<T>(work: impl FnOnce() -> Result<T, Halt>) -> Result<T, Halt> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str);
        let message = text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("no message");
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
