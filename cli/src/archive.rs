//! Where results are kept: with the coordinator if one is up, and otherwise in the home's store,
//! which is then held only as long as this is. Local runs that are under way are in their spools.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use ssdrig_agent::local::{Finished, spool_folder};
use ssdrig_agent::spool::{self, Reader};
use ssdrig_coordinator::store::{Store, StoreError};
use ssdrig_model::event::Entry;
use ssdrig_model::ids::RunId;
use ssdrig_model::night::Night;
use ssdrig_model::plan::Outline;
use ssdrig_model::results::Results;
use ssdrig_model::run::{Header, Run, Summary};
use ssdrig_model::verdict::{self, Reference};
use ssdrig_proto::contact::Whereabouts;
use ssdrig_proto::transport::Connection;
use ssdrig_proto::{Malformed, convert_all, pages, v1};
use ssdrig_report::Format;
use ssdrig_report::run::CHARTED_BAYS;

use crate::args::Lab;
use crate::exit::Failure;
use crate::inputs;
use crate::output::say;

/// How long to wait for another command that has the store, or a coordinator that is starting.
const STORE_PATIENCE: Duration = Duration::from_secs(60);

const LONGEST_SILENCE: Duration = Duration::from_secs(5);

#[derive(Debug)]
pub struct Archive {
    pub keeper: Keeper,
    /// The spools of this home's local runs that are under way.
    live: Vec<PathBuf>,
}

#[derive(Debug)]
pub enum Keeper {
    Coordinator(Connection),
    Store(Store),
}

/// What a reader of a run hears.
#[derive(Debug)]
pub enum News<'a> {
    Entry(&'a Run, &'a Entry),
    /// The run has taken in all the entries that have come so far.
    Updated(&'a Run),
    Waiting(Option<&'a str>),
}

/// `None` if the home's coordinator is not up.
pub async fn connect(coordinator: &Whereabouts) -> Result<Option<Connection>, Failure> {
    let contact = coordinator
        .find()
        .map_err(|it| Failure::rig(format!("cannot find the coordinator: {it}")))?;
    let Some(contact) = contact else { return Ok(None) };
    Ok(Some(Connection::open(&contact).await?))
}

pub fn no_coordinator() -> Failure {
    Failure::rig("no coordinator is running in this home; start one with `ssdrig coordinator`")
}

/// For a command that only a coordinator can do.
pub async fn connection(lab: &Lab) -> Result<Connection, Failure> {
    connect(&inputs::coordinator(&inputs::home()?, lab, None)?).await?.ok_or_else(no_coordinator)
}

impl Archive {
    pub async fn of(lab: &Lab) -> Result<Self, Failure> {
        let home = inputs::home()?;
        Self::open(&home, &inputs::coordinator(&home, lab, None)?).await
    }

    /// Also stores the home's local runs that were killed, or could not be stored when they ended.
    pub async fn open(home: &Path, coordinator: &Whereabouts) -> Result<Self, Failure> {
        let mut archive = Self { keeper: keeper(home, coordinator).await?, live: Vec::new() };
        let folder = spool_folder(home);
        if let Whereabouts::Given(_) = coordinator {
            return Ok(archive);
        }
        for path in spool::list(&folder)
            .map_err(|it| Failure::rig(format!("{}: {it}", folder.display())))?
        {
            let stored = match Finished::recover(&path) {
                Ok(Some(finished)) => {
                    archive.store(finished).await.map(drop).map_err(|it| it.message)
                }
                Ok(None) => {
                    archive.live.push(path);
                    continue;
                }
                Err(error) => Err(error.to_string()),
            };
            stored.unwrap_or_else(|why| {
                say(format_args!("ssdrig: {} is left alone: {why}", path.display()))
            });
        }
        Ok(archive)
    }

    pub fn connection(&self) -> Option<&Connection> {
        if let Keeper::Coordinator(connection) = &self.keeper { Some(connection) } else { None }
    }

    /// Stores a local run and deletes its spool. Returns the number under which it is stored.
    pub async fn store(
        &self,
        Finished { spool, header, entries }: Finished,
    ) -> Result<RunId, Failure> {
        let id = match &self.keeper {
            Keeper::Store(store) => store.import(header, entries)?,
            Keeper::Coordinator(connection) => {
                let first =
                    v1::ImportRunRequest { header: Some((&header).into()), entries: Vec::new() };
                let rest = pages(entries.iter().map(Into::into))
                    .map(|entries| v1::ImportRunRequest { header: None, entries });
                let messages: Vec<_> = [first].into_iter().chain(rest).collect();
                RunId(
                    connection
                        .runs()
                        .import_run(tokio_stream::iter(messages))
                        .await?
                        .into_inner()
                        .run,
                )
            }
        };
        // If it stays, it is handed over again, and that stores nothing more.
        let _ = spool.remove();
        Ok(id)
    }

    /// The figures that the gates of `plan` need, from those of their baselines that are pinned.
    pub async fn references(&self, plan: &Outline) -> Result<Vec<Reference>, Failure> {
        let mut found = Vec::new();
        for v1::Baseline { name, run } in self.baselines().await? {
            if plan.gates.iter().any(|gate| gate.uses(&name)) {
                let run = self.run(RunId(run)).await?;
                found.extend(verdict::references(plan, &name, &Results::of(&run)));
            }
        }
        Ok(found)
    }

    /// A spool that has just been handed over is gone, and its run is then in the store.
    fn live(&self) -> impl Iterator<Item = (Reader, Header)> {
        self.live.iter().filter_map(|path| Reader::open(path).ok())
    }

    /// That of a local run that is under way.
    pub fn spool_of(&self, id: RunId) -> Option<(Reader, Header)> {
        self.live().find(|(_, header)| header.id == id)
    }

    /// Reads a run with the samples of its first `sampled_bays`, telling `hear` of it. Only a coordinator can
    /// `follow` one.
    pub async fn read(
        &self,
        id: RunId,
        sampled_bays: u32,
        follow: bool,
        hear: &mut impl FnMut(News),
    ) -> Result<Run, Failure> {
        if let Some((mut reader, header)) = self.spool_of(id) {
            let mut run = Run::new(header);
            take_in(&mut run, reader.read(0..u64::MAX).map_err(Failure::rig)?, sampled_bays, hear);
            return Ok(run);
        }
        let mut messages = match &self.keeper {
            Keeper::Coordinator(connection) => connection
                .runs()
                .read_run(v1::ReadRunRequest { run: id.0, follow, samples: sampled_bays > 0 })
                .await?
                .into_inner(),
            Keeper::Store(store) => {
                return Ok(store
                    .sampled_run(id, sampled_bays)?
                    .ok_or_else(|| StoreError::no_run(id))?);
            }
        };
        let mut run = None;
        while let Some(message) = messages.message().await? {
            if let Some(header) = message.header {
                run = Some(Run::new(header.try_into()?));
            }
            take_in(
                run.as_mut().ok_or(Malformed("header"))?,
                convert_all(message.entries)?,
                sampled_bays,
                hear,
            );
            hear(News::Waiting(message.waiting.as_deref()));
        }
        Ok(run.ok_or(Malformed("header"))?)
    }

    pub async fn baselines(&self) -> Result<Vec<v1::Baseline>, Failure> {
        Ok(match &self.keeper {
            Keeper::Store(store) => store.baselines()?,
            Keeper::Coordinator(connection) => {
                connection
                    .runs()
                    .list_baselines(v1::ListBaselinesRequest {})
                    .await?
                    .into_inner()
                    .baselines
            }
        })
    }

    /// A run as it is now, without its samples.
    pub async fn run(&self, id: RunId) -> Result<Run, Failure> {
        self.read(id, 0, false, &mut |_| {}).await
    }

    /// `run` with the samples that `format` draws. A table of many drives does without, rather than wait.
    pub async fn for_showing(&self, run: Run, format: Format) -> Result<Run, Failure> {
        match format.draws_samples() && (format == Format::Html || run.header.bays <= CHARTED_BAYS)
        {
            true => self.read(run.header.id, CHARTED_BAYS, false, &mut |_| {}).await,
            false => Ok(run),
        }
    }

    /// The newest `limit` of a campaign's nights.
    pub async fn nights(&self, name: &str, limit: usize) -> Result<Vec<Night>, Failure> {
        let mut nights = Vec::<Night>::new();
        while nights.len() < limit && nights.last().is_none_or(|it| it.number > 1) {
            let before = nights.last().map_or(u64::MAX, |it| it.number);
            let wanted = limit - nights.len();
            let page = match &self.keeper {
                Keeper::Store(store) => Some(store.nights(name, before, wanted)?)
                    .filter(|it| !it.is_empty())
                    .ok_or_else(no_coordinator)?,
                Keeper::Coordinator(connection) => {
                    let request = v1::ListNightsRequest {
                        name: name.to_owned(),
                        before: Some(before),
                        limit: wanted as u32,
                    };
                    connection.campaigns().list_nights(request).await?.into_inner().nights
                }
            };
            if page.is_empty() {
                break;
            }
            nights.extend(convert_all(page)?);
        }
        Ok(nights)
    }

    /// The newest `limit` runs.
    pub async fn summaries(&self, limit: usize) -> Result<Vec<Summary>, Failure> {
        let summarise = |(mut reader, header): (Reader, Header)| {
            Some(Run::replay(header, reader.read(0..u64::MAX).ok()?).summary())
        };
        let live: Vec<_> = self.live().filter_map(summarise).collect();
        let mut runs: Vec<Summary> = Vec::new();
        while runs.len() < limit {
            let before = runs.last().map_or(RunId(u64::MAX), |run| run.id);
            let wanted = limit - runs.len();
            let page = match &self.keeper {
                Keeper::Store(store) => store.summaries(before, wanted)?,
                Keeper::Coordinator(connection) => {
                    let request = v1::ListRunsRequest {
                        before: Some(before.0),
                        limit: wanted.try_into().unwrap_or(0),
                        count: false,
                    };
                    convert_all(connection.runs().list_runs(request).await?.into_inner().runs)?
                }
            };
            if page.is_empty() {
                break;
            }
            runs.extend(page);
        }
        runs.extend(live);
        runs.sort_by_key(|run| std::cmp::Reverse(run.id));
        runs.dedup_by_key(|run| run.id);
        runs.truncate(limit);
        Ok(runs)
    }

    /// How many runs have numbers below `before`. `None` if there are some, but the coordinator is
    /// of a version that cannot count them.
    pub async fn count_runs(&self, before: RunId) -> Result<Option<u64>, Failure> {
        let stored = match &self.keeper {
            Keeper::Store(store) => store.count_runs(before, usize::MAX)? as u64,
            Keeper::Coordinator(connection) => {
                let request = v1::ListRunsRequest { before: Some(before.0), limit: 1, count: true };
                let answer = connection.runs().list_runs(request).await?.into_inner();
                match answer.total {
                    Some(total) => total,
                    None if answer.runs.is_empty() => 0,
                    None => return Ok(None),
                }
            }
        };
        let under_way = self.live().filter(|(_, header)| header.id < before).count();
        Ok(Some(stored + under_way as u64))
    }
}

/// Tells `hear` of a local run until it ends, or is silent for so long that it may have been killed. It
/// leaves the store alone, because this machine is measuring.
pub async fn tail(
    (mut reader, header): (Reader, Header),
    hear: &mut impl FnMut(News),
) -> Result<(), Failure> {
    let mut run = Run::new(header);
    let (mut count, mut last_heard) = (0, Instant::now());
    while run.outcome().is_none() && last_heard.elapsed() < LONGEST_SILENCE {
        let entries = reader.read(count..u64::MAX).map_err(Failure::rig)?;
        if !entries.is_empty() {
            (count, last_heard) = (count + entries.len() as u64, Instant::now());
        }
        take_in(&mut run, entries, 0, hear);
        tokio::time::sleep(LONGEST_SILENCE / 20).await;
    }
    Ok(())
}

fn take_in(run: &mut Run, entries: Vec<Entry>, sampled_bays: u32, hear: &mut impl FnMut(News)) {
    for entry in entries {
        hear(News::Entry(run, &entry));
        if entry.is_within(sampled_bays) {
            run.apply(entry);
        }
    }
    hear(News::Updated(run));
}

async fn keeper(home: &Path, coordinator: &Whereabouts) -> Result<Keeper, Failure> {
    let deadline = Instant::now() + STORE_PATIENCE;
    while Instant::now() < deadline {
        if let Some(connection) = connect(coordinator).await? {
            return Ok(Keeper::Coordinator(connection));
        }
        if let Some(store) = Store::try_open(home)? {
            return Ok(Keeper::Store(store));
        }
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    Err(Failure::rig(format!(
        "another process keeps the store in {}; stop it and try again",
        home.display()
    )))
}
