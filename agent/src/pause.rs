//! Detects the times when the host did not run ssdrig at all: Ctrl-Z, a frozen container or a
//! suspended machine. Every timeout that would blame a drive must leave such time out.
//!
//! A background thread reads the clock ten times a second, and a long gap between two readings is a
//! pause. That thread does no I/O, so a drive that blocks other threads never looks like a pause.

use std::sync::{LazyLock, Mutex};
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

/// How often the background thread reads the clock.
const HEARTBEAT_INTERVAL: Duration = Duration::from_millis(100);

/// A gap between two readings counts as a pause if it is at least this long. A busy machine delays
/// a sleeping thread by much less.
const MIN_PAUSE: Duration = Duration::from_millis(500);

/// One reading of the clock, with the sum of the pauses that were detected up to then.
#[derive(Clone, Copy)]
struct ClockReading {
    since_boot: Duration,
    total_paused: Duration,
}

/// The latest reading by any thread. Its first use starts the background thread.
static LATEST_READING: LazyLock<Mutex<ClockReading>> = LazyLock::new(|| {
    std::thread::spawn(|| {
        loop {
            std::thread::sleep(HEARTBEAT_INTERVAL);
            read_clock();
        }
    });
    Mutex::new(ClockReading { since_boot: time_since_boot(), total_paused: Duration::ZERO })
});

/// Reads `CLOCK_BOOTTIME`, which unlike `Instant` keeps running while the machine is suspended.
fn time_since_boot() -> Duration {
    clock_gettime(ClockId::Boottime).try_into().expect("the time since boot is not negative")
}

/// Reads the clock, and counts a long gap since the previous reading as a pause. Every caller looks
/// for the gap, because after a pause any thread may run before the background thread does.
fn read_clock() -> ClockReading {
    let mut latest = LATEST_READING.lock().expect("nothing panics while it reads the clock");
    let now = time_since_boot();
    let gap = now - latest.since_boot;
    if gap >= MIN_PAUSE {
        latest.total_paused += gap;
    }
    latest.since_boot = now;
    *latest
}

/// Returns a time that advances only while the host is running ssdrig.
fn unpaused_time() -> Duration {
    let reading = read_clock();
    reading.since_boot - reading.total_paused
}

/// Returns the sum of all the pauses so far. Only the difference between two calls is meaningful.
pub(crate) fn total() -> Duration {
    read_clock().total_paused
}

/// Measures elapsed time, less any time for which the host was paused.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Stopwatch {
    started: Duration,
}

impl Stopwatch {
    pub fn start() -> Self {
        Self { started: unpaused_time() }
    }

    pub fn elapsed(self) -> Duration {
        unpaused_time() - self.started
    }
}
