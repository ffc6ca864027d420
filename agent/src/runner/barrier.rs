//! The barrier from which the threads on one host start a step at the same moment. Unlike
//! [`std::sync::Barrier`], it never waits for a thread that has failed: such a thread drops its
//! ticket, and so counts as having arrived.

use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex};

/// One thread's place at a barrier. Each clone is another place at the same barrier.
///
/// The barrier opens when every ticket has been waited on or dropped. It is built from a channel
/// on which nothing is ever sent: the channel closes when its last sender is dropped.
#[derive(Debug, Clone)]
pub(super) struct BarrierTicket {
    not_yet_arrived: Sender<()>,
    all_arrived: Arc<Mutex<Receiver<()>>>,
}

impl BarrierTicket {
    /// Returns the first ticket of a new barrier.
    pub fn new() -> Self {
        let (sender, receiver) = mpsc::channel();
        Self { not_yet_arrived: sender, all_arrived: Arc::new(Mutex::new(receiver)) }
    }

    /// Blocks until every other ticket of the barrier has been waited on or dropped.
    pub fn wait(self) {
        let Self { not_yet_arrived, all_arrived } = self;
        drop(not_yet_arrived);
        if let Ok(receiver) = all_arrived.lock() {
            let _closed = receiver.recv();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicU32, Ordering};

    use super::*;

    #[test]
    fn nobody_passes_until_everyone_has_come_or_dropped_out() {
        let mut tickets = vec![BarrierTicket::new(); 4];
        let arrived = &AtomicU32::new(0);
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
