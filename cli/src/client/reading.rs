//! Reads one run from the lab. A local run that has not ended is read from its spool instead, which
//! is the file that `ssdrig run` writes its results to.

use std::io;

use ssdrig_model::event::{Entry, Event, RowId};
use ssdrig_model::ids::RunId;
use ssdrig_model::measurement::Sample;
use ssdrig_model::run::Run;
use ssdrig_proto::{Malformed, v1};
use ssdrig_report::Format;
use ssdrig_report::run::SampleStream;
use tokio::runtime::Handle;
use tonic::Streaming;

use super::Client;
use super::assembly::{RunAssembler, RunUpdate};
use crate::exit::Failure;

/// What to do with the timelines in the lab's responses. A timeline is a condensed time series of
/// one drive's samples, from which charts are drawn.
#[derive(Clone, Copy, PartialEq)]
enum Timelines {
    Keep,
    Discard,
}

impl Client {
    /// Reads a run as it is now, without its timelines.
    pub async fn read_run(&self, id: RunId) -> Result<Run, Failure> {
        self.read_to_end(basic_request(id), Timelines::Discard, &mut |_| {}).await
    }

    /// Reads a run with its ledgers, which say what each of its drives should hold. Also returns all
    /// of its events but the samples.
    pub async fn read_run_with_ledgers(&self, id: RunId) -> Result<(Run, Vec<Entry>), Failure> {
        let request = v1::ReadRunRequest { ledgers: true, ..basic_request(id) };
        let mut entries = Vec::new();
        let mut keep_entry = |update: RunUpdate| {
            if let RunUpdate::Entry(_, entry) = update {
                entries.push(entry.clone());
            }
        };
        let run = self.read_to_end(request, Timelines::Discard, &mut keep_entry).await?;
        Ok((run, entries))
    }

    /// Reads a run as it is now, with all that a report in `format` needs.
    pub async fn read_run_for_report(
        &self,
        id: RunId,
        format: Format,
        on_update: &mut impl FnMut(RunUpdate),
    ) -> Result<Run, Failure> {
        // The timelines are requested even for a format that draws none, because reading them finds
        // any damage to the run's samples.
        let request = v1::ReadRunRequest { timelines: true, ..basic_request(id) };
        let timelines = if format.draws_timelines() { Timelines::Keep } else { Timelines::Discard };
        self.read_to_end(request, timelines, on_update).await
    }

    async fn read_to_end(
        &self,
        request: v1::ReadRunRequest,
        timelines: Timelines,
        on_update: &mut impl FnMut(RunUpdate),
    ) -> Result<Run, Failure> {
        if let Some(spooled) = self.spooled_run(RunId(request.run)) {
            return spooled.read();
        }
        let (mut assembler, mut messages) = self.start_reading(request, on_update).await?;
        while let Some(mut message) = messages.message().await? {
            if timelines == Timelines::Discard && !assembler.run.header.outline.needs_timelines() {
                message.timelines.clear();
            }
            assembler.apply_message(message, on_update)?;
        }
        Ok(assembler.run)
    }

    /// Calls `on_update` as a run goes on, and returns the run when it ends. Without a coordinator
    /// the stored run cannot change, so the run is returned at once, even if it has not ended.
    pub async fn follow_run(
        &self,
        id: RunId,
        on_update: &mut impl FnMut(RunUpdate),
    ) -> Result<Run, Failure> {
        let request = v1::ReadRunRequest { follow: true, ..basic_request(id) };
        let (mut assembler, mut messages) = self.start_reading(request, on_update).await?;
        while let Some(message) = messages.message().await? {
            assembler.apply_message(message, on_update)?;
        }
        Ok(assembler.run)
    }

    /// Reads a run, and returns it with an iterator that fetches its samples on demand.
    ///
    /// The iterator blocks, so use it in `block_in_place`. It does not keep the store locked.
    pub async fn read_run_with_samples(
        self,
        id: RunId,
        on_update: &mut impl FnMut(RunUpdate),
    ) -> Result<(Run, SampleStream<'static>), Failure> {
        // The spool is read once for the run and again for its samples, so that the samples need
        // not be held in memory.
        if let (Some(for_run), Some(for_samples)) = (self.spooled_run(id), self.spooled_run(id)) {
            let run = for_run.read()?;
            let samples = for_samples.reader.into_samples().map_err(Failure::rig)?;
            return Ok((run, SampleStream::new(samples)));
        }

        let request = v1::ReadRunRequest { samples: true, ..basic_request(id) };
        let (mut assembler, mut messages) = self.start_reading(request, on_update).await?;
        // The lab sends the samples last, so the rest of the run has been read when the first
        // sample arrives.
        let mut first_samples = Vec::new();
        while first_samples.is_empty()
            && let Some(mut message) = messages.message().await?
        {
            first_samples = message.entries.extract_if(.., |entry| is_sample(entry)).collect();
            assembler.apply_message(message, on_update)?;
        }

        let mut fetcher = SampleFetcher {
            received: first_samples.into_iter(),
            messages,
            runtime: Handle::current(),
        };
        let samples = std::iter::from_fn(move || match fetcher.next_sample() {
            Ok(sample) => sample.map(Ok),
            Err(failure) => Some(Err(io::Error::other(failure.message))),
        });
        Ok((assembler.run, SampleStream::new(samples)))
    }

    /// Sends `request`, and applies the first response, which has the run's header. Returns the run
    /// so far, and the responses that are still to come.
    async fn start_reading(
        &self,
        request: v1::ReadRunRequest,
        on_update: &mut impl FnMut(RunUpdate),
    ) -> Result<(RunAssembler, Streaming<v1::ReadRunResponse>), Failure> {
        let mut messages = self.connection.runs().read_run(request).await?.into_inner();
        let mut first = messages.message().await?.unwrap_or_default();
        let header = first.header.take().ok_or(Malformed("header"))?;
        let mut assembler = RunAssembler::new(header.try_into()?);
        assembler.apply_message(first, on_update)?;
        Ok((assembler, messages))
    }
}

/// Makes a request for the results of a run, or for as much of them as is intact.
fn basic_request(id: RunId) -> v1::ReadRunRequest {
    v1::ReadRunRequest { run: id.0, accepts_damage: true, ..Default::default() }
}

fn is_sample(entry: &v1::Entry) -> bool {
    matches!(entry.event, Some(v1::entry::Event::Sampled(_)))
}

/// A blocking reader of the samples at the end of a `ReadRun` call.
struct SampleFetcher {
    /// The entries of the latest message that have not been returned yet.
    received: std::vec::IntoIter<v1::Entry>,
    messages: Streaming<v1::ReadRunResponse>,
    runtime: Handle,
}

impl SampleFetcher {
    fn next_sample(&mut self) -> Result<Option<(RowId, Sample)>, Failure> {
        loop {
            for entry in &mut self.received {
                if let Event::Sampled(row_id, sample) = Entry::try_from(entry)?.event {
                    return Ok(Some((row_id, sample)));
                }
            }
            let Some(message) = self.runtime.block_on(self.messages.message())? else {
                return Ok(None);
            };
            self.received = message.entries.into_iter();
        }
    }
}
