//! Reading one run: from the lab, or from its spool if it is a local one that is under way.

use std::io;
use std::time::{Duration, Instant};

use ssdrig_agent::spool::Reader;
use ssdrig_coordinator::Shelf;
use ssdrig_model::event::{Cell, Entry, Event};
use ssdrig_model::ids::RunId;
use ssdrig_model::measurement::Sample;
use ssdrig_model::run::{Header, Run};
use ssdrig_proto::{Malformed, v1};
use ssdrig_report::Format;
use ssdrig_report::run::Samples;
use tokio::runtime::Handle;
use tonic::Streaming;

use super::Client;
use crate::exit::Failure;

const LONGEST_SILENCE: Duration = Duration::from_secs(5);

/// What a reader of a run hears.
#[derive(Debug)]
pub enum News<'a> {
    Entry(&'a Run, &'a Entry),
    /// The run has taken in all the entries that have come so far.
    Updated(&'a Run),
    Waiting(Option<&'a str>),
}

impl Client {
    /// A run as it is now, without its timelines.
    pub async fn run(&self, id: RunId) -> Result<Run, Failure> {
        self.fetch(request(id), false, &mut |_| {}).await
    }

    /// A run for a report in `format`. Its timelines are read even if that draws none, to find any
    /// damage to its samples.
    pub async fn read(
        &self,
        id: RunId,
        format: Format,
        hear: &mut impl FnMut(News),
    ) -> Result<Run, Failure> {
        self.fetch(
            v1::ReadRunRequest { timelines: true, ..request(id) },
            format.draws_timelines(),
            hear,
        )
        .await
    }

    async fn fetch(
        &self,
        request: v1::ReadRunRequest,
        keeps_timelines: bool,
        hear: &mut impl FnMut(News),
    ) -> Result<Run, Failure> {
        if let Some((reader, header)) = self.spool_of(RunId(request.run)) {
            return replay(reader, header);
        }
        let (mut fold, mut messages) = self.begin(request, hear).await?;
        while let Some(mut message) = messages.message().await? {
            if !keeps_timelines {
                message.timelines.clear();
            }
            fold.take_in(message, hear)?;
        }
        Ok(fold.run)
    }

    /// Tells `hear` of a run until it ends. With no coordinator, nothing more can happen in it.
    pub async fn follow(&self, id: RunId, hear: &mut impl FnMut(News)) -> Result<Run, Failure> {
        let (mut fold, mut messages) =
            self.begin(v1::ReadRunRequest { follow: true, ..request(id) }, hear).await?;
        while let Some(message) = messages.message().await? {
            fold.take_in(message, hear)?;
        }
        Ok(fold.run)
    }

    /// A run, with its samples still to come. They block, and do not keep the home's store from others.
    pub async fn read_with_samples(
        self,
        id: RunId,
        hear: &mut impl FnMut(News),
    ) -> Result<(Run, Samples<'static>), Failure> {
        if let (Some((reader, header)), Some((samples, _))) = (self.spool_of(id), self.spool_of(id))
        {
            return Ok((
                replay(reader, header)?,
                Samples::new(samples.into_samples().map_err(Failure::rig)?),
            ));
        }
        let (mut fold, mut messages) =
            self.begin(v1::ReadRunRequest { samples: true, ..request(id) }, hear).await?;
        let is_sample =
            |entry: &v1::Entry| matches!(entry.event, Some(v1::entry::Event::Sampled(_)));
        let mut first_samples = Vec::new();
        while first_samples.is_empty()
            && let Some(mut message) = messages.message().await?
        {
            first_samples = message.entries.extract_if(.., |entry| is_sample(entry)).collect();
            fold.take_in(message, hear)?;
        }
        let (mut entries, runtime) = (first_samples.into_iter(), Handle::current());
        let mut next = move || -> Result<Option<(Cell, Sample)>, Failure> {
            loop {
                match entries.next().map(Entry::try_from).transpose()? {
                    Some(Entry { event: Event::Sampled(cell, sample), .. }) => {
                        return Ok(Some((cell, sample)));
                    }
                    Some(_) => {}
                    None => match runtime.block_on(messages.message())? {
                        Some(message) => entries = message.entries.into_iter(),
                        None => return Ok(None),
                    },
                }
            }
        };
        let samples = std::iter::from_fn(move || {
            next().map_err(|it| io::Error::other(it.message)).transpose()
        });
        Ok((fold.run, Samples::new(samples)))
    }

    async fn begin(
        &self,
        request: v1::ReadRunRequest,
        hear: &mut impl FnMut(News),
    ) -> Result<(Fold, Streaming<v1::ReadRunResponse>), Failure> {
        let mut messages = self.connection.runs().read_run(request).await?.into_inner();
        let mut first = messages.message().await?.unwrap_or_default();
        let run = Run::new(first.header.take().ok_or(Malformed("header"))?.try_into()?);
        let mut fold = Fold { run, shelf: Shelf::default() };
        fold.take_in(first, hear)?;
        Ok((fold, messages))
    }
}

fn request(id: RunId) -> v1::ReadRunRequest {
    v1::ReadRunRequest { run: id.0, accepts_damage: true, ..Default::default() }
}

/// A run as far as its messages have come.
struct Fold {
    run: Run,
    shelf: Shelf,
}

impl Fold {
    fn take_in(
        &mut self,
        message: v1::ReadRunResponse,
        hear: &mut impl FnMut(News),
    ) -> Result<(), Malformed> {
        let run = &mut self.run;
        for entry in message.entries {
            let entry = entry.try_into()?;
            hear(News::Entry(run, &entry));
            run.apply(self.shelf.lighten(entry));
        }
        for timeline in message.timelines {
            run.timelines.insert(timeline.bay, timeline.try_into()?);
        }
        run.damage.extend(message.damage.into_iter().map(Into::into));
        hear(News::Updated(run));
        hear(News::Waiting(message.waiting.as_deref()));
        Ok(())
    }
}

/// A local run as far as its spool has it.
pub(super) fn replay(mut reader: Reader, header: Header) -> Result<Run, Failure> {
    let (mut run, mut shelf) = (Run::new(header), Shelf::default());
    while let Some(entry) = reader.next_entry().map_err(Failure::rig)? {
        run.apply(shelf.lighten(entry));
    }
    Ok(run)
}

/// Tells `hear` of a local run until it ends, or is silent for so long that it may have been killed. It
/// leaves the store alone, because this machine is measuring.
pub async fn tail(
    (mut reader, header): (Reader, Header),
    hear: &mut impl FnMut(News),
) -> Result<(), Failure> {
    let (mut run, mut last_heard) = (Run::new(header), Instant::now());
    while run.outcome().is_none() && last_heard.elapsed() < LONGEST_SILENCE {
        while let Some(entry) = reader.next_entry().map_err(Failure::rig)? {
            hear(News::Entry(&run, &entry));
            run.apply(entry);
            last_heard = Instant::now();
        }
        hear(News::Updated(&run));
        tokio::time::sleep(LONGEST_SILENCE / 20).await;
    }
    Ok(())
}
