//! Catches the signals that ask a command to stop: Ctrl-C, SIGTERM, and the SIGHUP of a closed
//! terminal.

use std::task::Poll;

use tokio::signal::unix::{Signal, SignalKind, signal};

/// The bit for SIGHUP, which is signal 1, in the kernel's masks of signals.
const SIGHUP_BIT: u64 = 1;

/// The stream of stop signals. Once an `Interrupts` has been made, the signals no longer end the
/// process.
#[derive(Debug)]
pub struct Interrupts(Vec<Signal>);

impl Interrupts {
    pub fn catch() -> Self {
        let mut kinds = vec![SignalKind::interrupt(), SignalKind::terminate()];
        // `nohup` works by ignoring SIGHUP, and catching the signal would undo that.
        if !is_sighup_ignored() {
            kinds.push(SignalKind::hangup());
        }
        let catch = |kind| signal(kind).expect("these signals can be caught");
        Self(kinds.into_iter().map(catch).collect())
    }

    /// Waits for any of the signals.
    pub async fn next(&mut self) {
        std::future::poll_fn(|context| {
            for signal in &mut self.0 {
                if signal.poll_recv(context).is_ready() {
                    return Poll::Ready(());
                }
            }
            Poll::Pending
        })
        .await;
    }
}

/// Returns whether the process ignores SIGHUP. Also returns `true` if `/proc` cannot tell.
fn is_sighup_ignored() -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let Some(hex_mask) = status.lines().find_map(|line| line.strip_prefix("SigIgn:")) else {
        return true;
    };
    match u64::from_str_radix(hex_mask.trim(), 16) {
        Ok(mask) => mask & SIGHUP_BIT != 0,
        Err(_) => true,
    }
}
