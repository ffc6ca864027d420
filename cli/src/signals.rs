//! Ctrl-C, SIGTERM, and a terminal that has gone.

use std::task::Poll;

use tokio::signal::unix::{Signal, SignalKind, signal};

/// From the moment that it is made, these signals do not end the process.
#[derive(Debug)]
pub struct Interrupts(Vec<Signal>);

impl Interrupts {
    pub fn catch() -> Self {
        let hangup = (!is_under_nohup()).then(SignalKind::hangup);
        let kinds = [SignalKind::interrupt(), SignalKind::terminate()].into_iter().chain(hangup);
        Self(kinds.map(|kind| signal(kind).expect("these signals can be caught")).collect())
    }

    pub async fn next(&mut self) {
        std::future::poll_fn(|context| {
            let came = self.0.iter_mut().any(|signal| signal.poll_recv(context).is_ready());
            if came { Poll::Ready(()) } else { Poll::Pending }
        })
        .await;
    }
}

/// Whether SIGHUP is ignored. Catching it would undo that.
fn is_under_nohup() -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let ignored = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
    ignored
        .and_then(|mask| u64::from_str_radix(mask.trim(), 16).ok())
        .is_none_or(|mask| mask & 1 != 0)
}
