//! Asking a run to stop, from any thread.

use std::sync::{Arc, OnceLock};

use ssdrig_model::event::Halt;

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
