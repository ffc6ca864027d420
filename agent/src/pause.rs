//! Noticing that the host did not run ssdrig: Ctrl-Z, a frozen container, a suspended machine.
//!
//! Every deadline that ends in blaming a drive must leave such time out. A thread looks at the clock
//! ten times a second, and a long gap between two looks is a pause. That tells a pause from a worker
//! that is merely blocked on its drive.

use std::sync::{LazyLock, Mutex};
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

const HEARTBEAT: Duration = Duration::from_millis(100);

/// A busy machine delays a sleeping thread by much less than this.
const SHORTEST_PAUSE: Duration = Duration::from_millis(500);

#[derive(Clone, Copy)]
struct Reading {
    since_boot: Duration,
    paused: Duration,
}

static LAST: LazyLock<Mutex<Reading>> = LazyLock::new(|| {
    std::thread::spawn(|| {
        loop {
            std::thread::sleep(HEARTBEAT);
            read_clock();
        }
    });
    Mutex::new(Reading { since_boot: since_boot(), paused: Duration::ZERO })
});

/// Unlike `Instant`, this clock goes on while the machine is suspended.
fn since_boot() -> Duration {
    clock_gettime(ClockId::Boottime).try_into().expect("the time since boot is not negative")
}

/// Any thread may be the first to run after a pause, so each one that asks also looks for a gap.
fn read_clock() -> Reading {
    let mut last = LAST.lock().expect("nothing panics while it reads the clock");
    let now = since_boot();
    let gap = now - last.since_boot;
    if gap >= SHORTEST_PAUSE {
        last.paused += gap;
    }
    last.since_boot = now;
    *last
}

/// The sum of all the pauses so far. Only the difference between two calls means anything.
pub(crate) fn total() -> Duration {
    read_clock().paused
}

/// Measures time, and stands still while the host is paused.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Stopwatch(Duration);

impl Stopwatch {
    pub fn start() -> Self {
        let Reading { since_boot, paused } = read_clock();
        Self(since_boot - paused)
    }

    pub fn elapsed(self) -> Duration {
        Self::start().0 - self.0
    }
}
