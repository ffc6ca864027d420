//! How much of the host's CPU a worker wanted, with the threads that do I/O for it.
//!
//! io_uring hands an I/O that would block to threads of its own, as it does with most large writes,
//! and the thread pool does all of its I/O that way. Their time counts as the worker's.

use std::fs;
use std::path::Path;
use std::time::{Duration, Instant};

use super::sysfs::children;

/// The kernel names io_uring's threads by this, and then the id of the thread that they serve.
const HELPER_PREFIX: &str = "iou-wrk-";

/// The scheduler's counts are too coarse for a shorter time.
const SHORTEST: Duration = Duration::from_millis(500);

/// It must be started and read on the worker's own thread, while its helpers are still alive.
#[derive(Debug)]
pub(crate) struct CpuMeter {
    began: Instant,
    wanted_before: Option<Duration>,
}

/// The name for a thread that does I/O for the calling one.
pub(crate) fn helper_name() -> String {
    let own = fs::read_link("/proc/thread-self").unwrap_or_default();
    format!("{HELPER_PREFIX}{}", own.file_name().unwrap_or_default().display())
}

impl CpuMeter {
    pub fn start() -> Self {
        Self { began: Instant::now(), wanted_before: wanted(Path::new("/proc/thread-self")) }
    }

    /// The share of the time in which the CPU was in demand: by the busiest thread, or by all of them
    /// over as many CPUs as they could use at once with this queue `depth`.
    pub fn busy_share(&self, depth: usize) -> Option<f64> {
        let elapsed = Some(self.began.elapsed()).filter(|elapsed| *elapsed >= SHORTEST)?;
        let own = wanted(Path::new("/proc/thread-self"))?.checked_sub(self.wanted_before?)?;
        let threads = [vec![own], wanted_by_helpers()].concat();
        let cpus = std::thread::available_parallelism().map_or(1, usize::from);
        let at_once = cpus.min(threads.len()).min(depth).max(1);
        let shared = threads.iter().sum::<Duration>() / at_once as u32;
        Some(threads.into_iter().fold(shared, Duration::max).div_duration_f64(elapsed))
    }
}

fn wanted_by_helpers() -> Vec<Duration> {
    let (tasks, own_name) = (Path::new("/proc/self/task"), helper_name());
    let mut helpers = Vec::new();
    for task in children(tasks) {
        let name = fs::read_to_string(task.join("comm")).unwrap_or_default();
        let Some(served) = name.trim_end().strip_prefix(HELPER_PREFIX) else { continue };
        // In a container the name has an id from outside it, so a helper is ours unless it is clearly another's.
        if name.trim_end() == own_name || !tasks.join(served).exists() {
            helpers.extend(wanted(&task));
        }
    }
    helpers
}

/// The time for which a thread has run, or waited to.
fn wanted(task: &Path) -> Option<Duration> {
    let text = fs::read_to_string(task.join("schedstat")).ok()?;
    text.split_whitespace().take(2).map(|ns| ns.parse().ok().map(Duration::from_nanos)).sum()
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicBool, Ordering};

    use super::*;

    /// The hundredths of a second that a hypervisor has taken from this machine's CPUs.
    fn steal_ticks() -> u64 {
        let stat = fs::read_to_string("/proc/stat").unwrap();
        stat.split_whitespace().nth(8).unwrap().parse().unwrap()
    }

    /// Repeats `measure` until a hypervisor leaves it alone. Linux counts stolen time as neither
    /// running nor waiting, so in a virtual machine even a thread that spins can seem to rest.
    fn without_steal<T>(measure: impl Fn() -> T) -> T {
        for _ in 0..120 {
            let before = steal_ticks();
            let measured = measure();
            if steal_ticks() - before <= 3 {
                return measured;
            }
        }
        panic!("the hypervisor took CPU time during every attempt");
    }

    #[test]
    fn a_thread_that_never_waits_is_busy() {
        let share = without_steal(|| {
            let meter = CpuMeter::start();
            while meter.began.elapsed() < 2 * SHORTEST {}
            meter.busy_share(1).unwrap()
        });
        assert!(share >= 0.95, "{share}");
    }

    #[test]
    fn a_sleeping_worker_is_busy_only_if_its_own_helper_is() {
        let sleep = || {
            let meter = CpuMeter::start();
            std::thread::sleep(2 * SHORTEST);
            meter.busy_share(32).unwrap()
        };
        let (with_helper, alone) = without_steal(|| {
            let is_over = AtomicBool::new(false);
            std::thread::scope(|scope| {
                let helper = std::thread::Builder::new().name(helper_name());
                helper
                    .spawn_scoped(scope, || {
                        while !is_over.load(Ordering::Relaxed) {
                            std::hint::spin_loop()
                        }
                    })
                    .unwrap();
                let other_worker = scope.spawn(sleep);
                let shares = (sleep(), other_worker.join().unwrap());
                is_over.store(true, Ordering::Relaxed);
                shares
            })
        });
        assert!(with_helper >= 0.95, "{with_helper}");
        assert!(alone < 0.95, "{alone}");
    }
}
