//! Measures the demand for CPU time of a worker (a thread that submits a step's I/O). A high demand
//! shows that the host and not the drive is the limit.
//!
//! Demand is the time that a thread spent running or waiting on a run queue. A worker's demand
//! includes that of its *I/O threads*. io_uring hands an I/O that would block to such a thread, as
//! it does most large writes, and where io_uring is not used, a pool of such threads does all the
//! I/O.

use std::fs;
use std::path::Path;
use std::time::{Duration, Instant};

use super::sysfs::list_folder;

/// The kernel names each of io_uring's threads with this prefix and the id of the thread it serves.
const IO_THREAD_PREFIX: &str = "iou-wrk-";

/// The scheduler's statistics are too coarse to measure a shorter time than this.
const MIN_MEASURED_TIME: Duration = Duration::from_millis(500);

/// The calling thread's folder in `/proc`.
const THIS_THREAD: &str = "/proc/thread-self";

/// Measures one worker's demand for CPU time. Call [`start`](Self::start) and
/// [`busy_share`](Self::busy_share) on the worker's own thread, and call `busy_share` before the
/// worker's I/O threads exit.
#[derive(Debug)]
pub(crate) struct CpuMeter {
    started: Instant,
    demand_at_start: Option<Duration>,
}

/// Returns the name that a thread must have for its CPU time to count as the calling worker's.
pub(crate) fn io_thread_name() -> String {
    // The link's target is `PID/task/TID`.
    let target = fs::read_link(THIS_THREAD).unwrap_or_default();
    let thread_id = target.file_name().unwrap_or_default();
    format!("{IO_THREAD_PREFIX}{}", thread_id.display())
}

impl CpuMeter {
    pub fn start() -> Self {
        Self { started: Instant::now(), demand_at_start: cpu_demand(Path::new(THIS_THREAD)) }
    }

    /// Returns the share of the elapsed time in which the worker wanted a CPU. The demand used is
    /// the larger of two: that of the worker's busiest thread, and the total of all its threads
    /// divided by the number of CPUs that they could use at once. Returns `None` if the time was
    /// too short, or the kernel keeps no statistics.
    pub fn busy_share(&self, queue_depth: usize) -> Option<f64> {
        let elapsed = self.started.elapsed();
        if elapsed < MIN_MEASURED_TIME {
            return None;
        }
        let own_demand = cpu_demand(Path::new(THIS_THREAD))?.checked_sub(self.demand_at_start?)?;
        let mut demands = io_thread_demands();
        demands.push(own_demand);

        // No more threads can be busy at once than there are I/Os in flight.
        let cpus = std::thread::available_parallelism().map_or(1, usize::from);
        let usable_cpus = cpus.min(demands.len()).min(queue_depth).max(1);
        let demand_per_cpu = demands.iter().sum::<Duration>() / usable_cpus as u32;
        let busiest_thread = demands.into_iter().max().unwrap_or_default();
        Some(demand_per_cpu.max(busiest_thread).div_duration_f64(elapsed))
    }
}

/// Returns the CPU demand of each I/O thread that serves the calling thread.
fn io_thread_demands() -> Vec<Duration> {
    let threads_folder = Path::new("/proc/self/task");
    let own_io_thread_name = io_thread_name();

    let mut demands = Vec::new();
    for thread_folder in list_folder(threads_folder) {
        let comm = fs::read_to_string(thread_folder.join("comm")).unwrap_or_default();
        let name = comm.trim_end();
        let Some(served_id) = name.strip_prefix(IO_THREAD_PREFIX) else { continue };

        // In a container, the name has the thread's id outside the container, which matches no
        // thread in `/proc`. So an I/O thread counts as this worker's unless it clearly serves
        // another thread.
        let serves_another = name != own_io_thread_name && threads_folder.join(served_id).exists();
        if !serves_another && let Some(demand) = cpu_demand(&thread_folder) {
            demands.push(demand);
        }
    }
    demands
}

/// Returns the total time for which a thread has run, or has waited on a run queue.
fn cpu_demand(thread_folder: &Path) -> Option<Duration> {
    // The first two fields of `schedstat` are those two times, in nanoseconds.
    let schedstat = fs::read_to_string(thread_folder.join("schedstat")).ok()?;
    let mut demand = Duration::ZERO;
    for field in schedstat.split_whitespace().take(2) {
        demand += Duration::from_nanos(field.parse().ok()?);
    }
    Some(demand)
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicBool, Ordering};

    use super::*;

    /// Returns the hundredths of a second that a hypervisor has taken from this machine's CPUs.
    fn steal_ticks() -> u64 {
        let stat = fs::read_to_string("/proc/stat").unwrap();
        stat.split_whitespace().nth(8).unwrap().parse().unwrap()
    }

    /// Repeats `measure` until it runs with almost no steal time. Linux counts stolen time as
    /// neither running nor waiting, so in a virtual machine even a spinning thread can seem idle.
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
            while meter.started.elapsed() < 2 * MIN_MEASURED_TIME {}
            meter.busy_share(1).unwrap()
        });
        assert!(share >= 0.95, "{share}");
    }

    #[test]
    fn a_sleeping_worker_is_busy_only_if_its_own_io_thread_is() {
        let share_while_sleeping = || {
            let meter = CpuMeter::start();
            std::thread::sleep(2 * MIN_MEASURED_TIME);
            meter.busy_share(32).unwrap()
        };
        let (with_io_thread, alone) = without_steal(|| {
            let is_over = AtomicBool::new(false);
            let spin = || {
                while !is_over.load(Ordering::Relaxed) {
                    std::hint::spin_loop()
                }
            };
            std::thread::scope(|scope| {
                std::thread::Builder::new()
                    .name(io_thread_name())
                    .spawn_scoped(scope, spin)
                    .unwrap();
                let other_worker = scope.spawn(share_while_sleeping);
                let with_io_thread = share_while_sleeping();
                let alone = other_worker.join().unwrap();
                is_over.store(true, Ordering::Relaxed);
                (with_io_thread, alone)
            })
        });
        assert!(with_io_thread >= 0.95, "{with_io_thread}");
        assert!(alone < 0.95, "{alone}");
    }
}
