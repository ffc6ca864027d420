//! The threads that hold a whole run in memory to make its report.
//!
//! They are few, which bounds the memory. They are also always the same ones, because the allocator keeps
//! what a thread has freed for that thread.

use std::sync::LazyLock;
use std::time::Duration;

use ssdrig_model::ids::RunId;
use ssdrig_report::Format;
use tokio::runtime::{Builder, Runtime};
use tokio::sync::{Semaphore, SemaphorePermit};

use crate::Error;
use crate::service::{Viewer, blocking};

/// A report takes up to 5 KiB for each row. Those of more rows than this are made one at a time.
const LARGE_ROWS: usize = 20_000;

/// Past this, only the formats that are written as they are made are served.
const MAX_ROWS_LAID_OUT: usize = 250_000;

static FOR_SMALL_RUNS: LazyLock<Reporters> = LazyLock::new(|| Reporters::new(2));
static FOR_LARGE_RUNS: LazyLock<Reporters> = LazyLock::new(|| Reporters::new(1));

struct Reporters {
    turns: Semaphore,
    threads: Runtime,
}

impl Reporters {
    fn new(count: usize) -> Self {
        let threads = Builder::new_multi_thread()
            .worker_threads(1)
            .max_blocking_threads(count)
            .thread_keep_alive(Duration::from_secs(u32::MAX.into()))
            .enable_time()
            .build();
        Self { turns: Semaphore::new(count), threads: threads.expect("a thread can be started") }
    }
}

/// The use of one of the threads.
pub(super) struct Turn {
    threads: &'static Runtime,
    permit: SemaphorePermit<'static>,
}

impl Turn {
    pub async fn wait_for(viewer: &Viewer, id: RunId, format: Format) -> Result<Self, Error> {
        let viewer = viewer.clone();
        let rows = blocking(move || viewer.count_rows(id)).await?;
        if rows > MAX_ROWS_LAID_OUT && !matches!(format, Format::Json | Format::Csv) {
            return Err(Error::Exhausted(format!(
                "Run {id} has {rows} rows, and the dashboard lays out at most {MAX_ROWS_LAID_OUT}. \
                 Use `ssdrig report {id}`, or fetch /runs/{id}/json or /runs/{id}/csv."
            )));
        }
        let reporters = if rows > LARGE_ROWS { &FOR_LARGE_RUNS } else { &FOR_SMALL_RUNS };
        let permit = reporters.turns.acquire().await.map_err(|_| Error::Stopping)?;
        Ok(Self { threads: &reporters.threads, permit })
    }

    /// Starts `work`, which goes on even if nobody waits for its result.
    pub fn run<T: Send + 'static>(
        self,
        work: impl FnOnce() -> Result<T, Error> + Send + 'static,
    ) -> impl Future<Output = Result<T, Error>> {
        let Self { threads, permit } = self;
        let task = threads.spawn_blocking(move || {
            let _permit = permit;
            work()
        });
        async { task.await.map_err(|error| Error::Internal(error.to_string()))? }
    }
}
