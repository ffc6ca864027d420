//! Assembles a [`Run`] from its entries, each of which records one event of the run.
//!
//! The entries come from the lab's gRPC messages, or from a spool. A spool is the file that holds a
//! run's entries until they are in the store (the database of results).

use std::time::{Duration, Instant};

use ssdrig_agent::spool::SpoolReader;
use ssdrig_coordinator::HistogramSpill;
use ssdrig_model::event::Entry;
use ssdrig_model::header::Header;
use ssdrig_model::run::Run;
use ssdrig_proto::{Malformed, v1};

use crate::exit::Failure;

/// If a spool does not grow for this long, the process that writes it may have been killed.
const SPOOL_IDLE_TIMEOUT: Duration = Duration::from_secs(5);

const SPOOL_POLL_INTERVAL: Duration = Duration::from_millis(250);

/// What a caller is told while a run is being read.
#[derive(Debug)]
pub enum RunUpdate<'a> {
    /// This entry is about to be applied to the run.
    Entry(&'a Run, &'a Entry),
    /// All the entries that have arrived so far have been applied to the run.
    Applied(&'a Run),
    /// The run is waiting for this reason. `None` means that it is not waiting.
    Waiting(Option<&'a str>),
}

/// A run that is being assembled from the responses to a `ReadRun` call.
pub(super) struct RunAssembler {
    pub run: Run,
    /// Keeps the steps' latency histograms out of memory, because a long run has very many of them.
    histogram_spill: HistogramSpill,
}

impl RunAssembler {
    pub fn new(header: Header) -> Self {
        Self { run: Run::new(header), histogram_spill: HistogramSpill::default() }
    }

    pub fn apply_message(
        &mut self,
        message: v1::ReadRunResponse,
        on_update: &mut impl FnMut(RunUpdate),
    ) -> Result<(), Malformed> {
        for entry in message.entries {
            let entry = entry.try_into()?;
            on_update(RunUpdate::Entry(&self.run, &entry));
            self.apply_entry(entry);
        }
        for timeline in message.timelines {
            self.run.timelines.insert(timeline.bay, timeline.try_into()?);
        }
        self.run.damage.extend(message.damage.into_iter().map(Into::into));
        on_update(RunUpdate::Applied(&self.run));
        on_update(RunUpdate::Waiting(message.waiting.as_deref()));
        Ok(())
    }

    fn apply_entry(&mut self, entry: Entry) {
        self.run.apply(self.histogram_spill.spill_histograms(entry));
    }
}

/// The open spool of a local run that has not been stored yet.
pub struct SpooledRun {
    pub(super) reader: SpoolReader,
    pub(super) header: Header,
}

impl SpooledRun {
    /// Reads the run, as far as its spool goes now.
    pub(super) fn read(mut self) -> Result<Run, Failure> {
        let mut assembler = RunAssembler::new(self.header);
        while let Some(entry) = self.reader.next_entry().map_err(Failure::rig)? {
            assembler.apply_entry(entry);
        }
        Ok(assembler.run)
    }

    /// Calls `on_update` as the spool grows, until the run ends or the spool has been idle for
    /// [`SPOOL_IDLE_TIMEOUT`]. This does not touch the store, because the run is measuring drives
    /// on this machine, and the store's I/O could disturb it.
    pub async fn follow(mut self, on_update: &mut impl FnMut(RunUpdate)) -> Result<(), Failure> {
        let mut run = Run::new(self.header);
        let mut last_entry_at = Instant::now();
        while run.outcome().is_none() && last_entry_at.elapsed() < SPOOL_IDLE_TIMEOUT {
            while let Some(entry) = self.reader.next_entry().map_err(Failure::rig)? {
                on_update(RunUpdate::Entry(&run, &entry));
                run.apply(entry);
                last_entry_at = Instant::now();
            }
            on_update(RunUpdate::Applied(&run));
            tokio::time::sleep(SPOOL_POLL_INTERVAL).await;
        }
        Ok(())
    }
}
