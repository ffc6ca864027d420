//! The threads that build the reports of runs. To build a report, a thread holds the whole run in
//! memory, so this module decides how much memory the dashboard can take.
//!
//! Small runs have a pool of two threads, and large runs have a pool of one. So a large report
//! never holds up the small ones.
//!
//! A limit on the number of reports in progress would not be enough to bound the memory. The
//! allocator does not give freed memory back, but keeps it for the thread that freed it. If reports
//! ran on tokio's shared blocking threads, each of those threads could end up keeping a report's
//! worth of memory. The pools' threads never exit, so each report reuses the memory of the previous
//! report.

use std::sync::LazyLock;
use std::time::Duration;

use ssdrig_model::ids::RunId;
use ssdrig_report::Format;
use tokio::runtime::{Builder, Runtime};
use tokio::sync::{Semaphore, SemaphorePermit};

use crate::error::Error;
use crate::service::{Viewer, run_blocking};

/// A run with more rows than this counts as large. A row is one drive's result in one step. A
/// report takes up to 5 KiB for each row.
const MAX_ROWS_OF_SMALL_RUN: usize = 20_000;

/// A run with more rows than this is served only as JSON or CSV. Those formats are streamed while
/// they are being generated, whereas the others first lay out the whole report in memory.
const MAX_ROWS_TO_LAY_OUT: usize = 250_000;

/// An idle time of 136 years, which keeps a pool's threads for as long as the process lives.
const KEEP_THREADS_FOR_EVER: Duration = Duration::from_secs(u32::MAX as u64);

static SMALL_RUN_POOL: LazyLock<ThreadPool> = LazyLock::new(|| ThreadPool::new(2));
static LARGE_RUN_POOL: LazyLock<ThreadPool> = LazyLock::new(|| ThreadPool::new(1));

/// A fixed set of threads, which are the blocking threads of a tokio runtime of their own.
///
/// The runtime runs no async task. It is used as a pool because async code can await its jobs, it
/// catches a job's panic, and it has the timer that a download needs for its send timeout.
struct ThreadPool {
    runtime: Runtime,
    /// One permit for each thread. Requests wait for a permit, and not in the runtime's own queue,
    /// so that a request whose client leaves while it waits costs nothing.
    free_threads: Semaphore,
}

impl ThreadPool {
    fn new(threads: usize) -> Self {
        let runtime = Builder::new_multi_thread()
            // The one worker thread only drives the timer.
            .worker_threads(1)
            .enable_time()
            .max_blocking_threads(threads)
            .thread_keep_alive(KEEP_THREADS_FOR_EVER)
            .build()
            .expect("a thread can be started");
        Self { runtime, free_threads: Semaphore::new(threads) }
    }
}

/// The right to run one job on a report thread. A handler gets it from [`Self::reserve`], and
/// spends it with [`Self::spawn`].
pub(super) struct ReportThread {
    runtime: &'static Runtime,
    permit: SemaphorePermit<'static>,
}

impl ReportThread {
    /// Waits for a free thread in the pool that suits the size of the runs `ids` together. Fails if
    /// they are too large to be served in `format`.
    pub async fn reserve(viewer: &Viewer, ids: &[RunId], format: Format) -> Result<Self, Error> {
        let viewer = viewer.clone();
        let counted_ids = ids.to_vec();
        let count = move || counted_ids.into_iter().map(|id| viewer.count_rows(id)).sum();
        let rows: usize = run_blocking(count).await?;
        let is_streamed = matches!(format, Format::Json | Format::Csv);
        if rows > MAX_ROWS_TO_LAY_OUT && !is_streamed {
            let [id] = ids else {
                return Err(Error::LimitReached(format!(
                    "These runs have {rows} rows, and the dashboard compares at most \
                     {MAX_ROWS_TO_LAY_OUT}. Use `ssdrig compare`."
                )));
            };
            return Err(Error::LimitReached(format!(
                "Run {id} has {rows} rows, and the dashboard shows a report of at most \
                 {MAX_ROWS_TO_LAY_OUT}. Use `ssdrig report {id}`, or fetch /runs/{id}/json or \
                 /runs/{id}/csv."
            )));
        }

        let pool = if rows > MAX_ROWS_OF_SMALL_RUN { &LARGE_RUN_POOL } else { &SMALL_RUN_POOL };
        let permit = pool.free_threads.acquire().await.map_err(|_| Error::Stopping)?;
        Ok(Self { runtime: &pool.runtime, permit })
    }

    /// Starts `job` at once, and returns a future of its result. The job runs to its end even if
    /// that future is dropped.
    pub fn spawn<T: Send + 'static>(
        self,
        job: impl FnOnce() -> Result<T, Error> + Send + 'static,
    ) -> impl Future<Output = Result<T, Error>> {
        let Self { runtime, permit } = self;
        let task = runtime.spawn_blocking(move || {
            let _permit = permit;
            job()
        });
        async { task.await.map_err(|join_error| Error::Internal(join_error.to_string()))? }
    }
}
