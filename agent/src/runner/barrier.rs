//! A barrier that cannot be left waiting: a thread that fails before it gets there counts as there.

use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex};

/// One thread's place at a barrier. Nothing is ever sent: the channel closes when every ticket has
/// been waited on or dropped.
#[derive(Debug, Clone)]
pub(super) struct Ticket(Sender<()>, Arc<Mutex<Receiver<()>>>);

impl Ticket {
    /// The first place at a new barrier. Each clone is another.
    pub fn new() -> Self {
        let (sender, receiver) = mpsc::channel();
        Self(sender, Arc::new(Mutex::new(receiver)))
    }

    pub fn wait(self) {
        let Self(sender, receiver) = self;
        drop(sender);
        let _ = receiver.lock().map(|receiver| receiver.recv());
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicU32, Ordering};

    use super::*;

    #[test]
    fn nobody_passes_until_everyone_has_come_or_dropped_out() {
        let (mut tickets, arrived) = (vec![Ticket::new(); 4], &AtomicU32::new(0));
        let failed = tickets.pop();
        std::thread::scope(|scope| {
            for ticket in tickets {
                scope.spawn(move || {
                    arrived.fetch_add(1, Ordering::SeqCst);
                    ticket.wait();
                    assert_eq!(arrived.load(Ordering::SeqCst), 4);
                });
            }
            arrived.fetch_add(1, Ordering::SeqCst);
            drop(failed);
        });
    }
}
