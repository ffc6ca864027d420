//! Reaching the lab's operations: at its coordinator if one is up, and otherwise in this process, which
//! then holds the home's store for as long as the client lives. Local runs that are under way are in their spools.

mod reading;

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

pub use reading::{News, tail};
use ssdrig_agent::local::{Finished, spool_folder};
use ssdrig_agent::spool::{self, Reader};
use ssdrig_coordinator::store::{Purpose, Store};
use ssdrig_model::ids::RunId;
use ssdrig_model::night::Night;
use ssdrig_model::plan::Outline;
use ssdrig_model::run::{Header, Summary};
use ssdrig_model::verdict::Reference;
use ssdrig_proto::contact::Whereabouts;
use ssdrig_proto::transport::Connection;
use ssdrig_proto::{convert_all, pages, v1};

use crate::args::Lab;
use crate::exit::Failure;
use crate::inputs;
use crate::output::say;

/// How long to wait for another command that has the store, or a coordinator that is starting.
const STORE_PATIENCE: Duration = Duration::from_secs(60);

#[derive(Debug)]
pub struct Client {
    pub connection: Connection,
    pub has_coordinator: bool,
    /// The spools of this home's local runs that are under way.
    live: Vec<PathBuf>,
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
    Failure::rig(ssdrig_coordinator::Error::NoCoordinator)
}

/// For a command that only a coordinator can do.
pub async fn connection(lab: &Lab) -> Result<Connection, Failure> {
    connect(&inputs::coordinator(&inputs::home()?, lab, None)?).await?.ok_or_else(no_coordinator)
}

impl Client {
    pub async fn of(lab: &Lab) -> Result<Self, Failure> {
        let home = inputs::home()?;
        Self::open(&home, &inputs::coordinator(&home, lab, None)?, Purpose::Command).await
    }

    /// Also stores the home's local runs that were killed, or could not be stored when they ended.
    pub async fn open(
        home: &Path,
        coordinator: &Whereabouts,
        purpose: Purpose,
    ) -> Result<Self, Failure> {
        let mut client = Self::reach(home, coordinator, purpose).await?;
        if let Whereabouts::Given(_) = coordinator {
            return Ok(client);
        }
        let folder = spool_folder(home);
        let unreadable = |error| Failure::rig(format!("{}: {error}", folder.display()));
        for path in spool::list(&folder).map_err(unreadable)? {
            let stored = match Finished::recover(&path) {
                Ok(Some(finished)) => {
                    client.store(finished).await.map(drop).map_err(|it| it.message)
                }
                Ok(None) => {
                    client.live.push(path);
                    continue;
                }
                Err(error) => Err(error.to_string()),
            };
            if let Err(why) = stored {
                say(format_args!("ssdrig: {} is left alone: {why}", path.display()));
            }
        }
        for damage in spool::missing(&folder).map_err(unreadable)? {
            say(format_args!("ssdrig: {damage}; `ssdrig store repair` gives it up"));
        }
        Ok(client)
    }

    async fn reach(
        home: &Path,
        coordinator: &Whereabouts,
        purpose: Purpose,
    ) -> Result<Self, Failure> {
        let deadline = Instant::now() + STORE_PATIENCE;
        while Instant::now() < deadline {
            if let Some(connection) = connect(coordinator).await? {
                return Ok(Self { connection, has_coordinator: true, live: Vec::new() });
            }
            if let Some(store) = Store::try_open(home, purpose)? {
                let connection = ssdrig_coordinator::serve_in_process(store);
                return Ok(Self { connection, has_coordinator: false, live: Vec::new() });
            }
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        Err(Failure::rig(format!(
            "another process keeps the store in {}; stop it and try again",
            home.display()
        )))
    }

    /// Stores a local run and deletes its spool. Returns the number under which it is stored.
    pub async fn store(&self, Finished { spool, header }: Finished) -> Result<RunId, Failure> {
        let first = v1::ImportRunRequest { header: Some((&header).into()), entries: Vec::new() };
        // If the spool cannot be read to its end, the run has no ending, and is refused.
        let entries =
            spool.entries().map_err(Failure::rig)?.map_while(|entry| Some((&entry.ok()?).into()));
        let rest = pages(entries).map(|entries| v1::ImportRunRequest { header: None, entries });
        let messages = tokio_stream::iter([first].into_iter().chain(rest));
        let id = self.connection.runs().import_run(messages).await?.into_inner().run;
        // If it stays, it is handed over again, and that stores nothing more.
        let _ = spool.remove();
        Ok(RunId(id))
    }

    /// The figures that the gates of `plan` need, from those of their baselines that are pinned.
    pub async fn references(&self, plan: &Outline) -> Result<Vec<Reference>, Failure> {
        let request = v1::ListReferencesRequest { outline: Some(plan.into()) };
        Ok(convert_all(
            self.connection.runs().list_references(request).await?.into_inner().references,
        )?)
    }

    /// A spool that has just been handed over is gone, and its run is then in the store.
    fn live(&self) -> impl Iterator<Item = (Reader, Header)> {
        self.live.iter().filter_map(|path| match Reader::open(path) {
            Err(error) if error.kind() != std::io::ErrorKind::NotFound => {
                say(format_args!("ssdrig: {} is left out: {error}", path.display()));
                None
            }
            opened => opened.ok(),
        })
    }

    /// That of a local run that is under way.
    pub fn spool_of(&self, id: RunId) -> Option<(Reader, Header)> {
        self.live().find(|(_, header)| header.id == id)
    }

    pub async fn baselines(&self) -> Result<Vec<v1::Baseline>, Failure> {
        Ok(self
            .connection
            .runs()
            .list_baselines(v1::ListBaselinesRequest {})
            .await?
            .into_inner()
            .baselines)
    }

    /// The newest `limit` of a campaign's nights.
    pub async fn nights(&self, name: &str, limit: usize) -> Result<Vec<Night>, Failure> {
        let mut nights = Vec::<Night>::new();
        while nights.len() < limit && nights.last().is_none_or(|it| it.number > 1) {
            let before = nights.last().map(|night| night.number);
            let limit = (limit - nights.len()) as u32;
            let request = v1::ListNightsRequest { name: name.to_owned(), before, limit };
            let page = self.connection.campaigns().list_nights(request).await?.into_inner().nights;
            if page.is_empty() {
                break;
            }
            nights.extend(convert_all(page)?);
        }
        Ok(nights)
    }

    /// The newest `limit` runs.
    pub async fn summaries(&self, limit: usize) -> Result<Vec<Summary>, Failure> {
        let mut runs: Vec<Summary> = Vec::new();
        while runs.len() < limit {
            let before = runs.last().map(|run| run.id.0);
            let limit = (limit - runs.len()).try_into().unwrap_or(0);
            let request = v1::ListRunsRequest { before, limit, count: false };
            let page = self.connection.runs().list_runs(request).await?.into_inner().runs;
            if page.is_empty() {
                break;
            }
            runs.extend(convert_all(page)?);
        }
        for (reader, header) in self.live() {
            runs.push(reading::replay(reader, header)?.summary());
        }
        runs.sort_by_key(|run| std::cmp::Reverse(run.id));
        runs.dedup_by_key(|run| run.id);
        runs.truncate(limit);
        Ok(runs)
    }

    /// How many runs have numbers below `before`. `None` if there are some, but the coordinator is
    /// of a version that cannot count them.
    pub async fn count_runs(&self, before: RunId) -> Result<Option<u64>, Failure> {
        let request = v1::ListRunsRequest { before: Some(before.0), limit: 1, count: true };
        let answer = self.connection.runs().list_runs(request).await?.into_inner();
        let stored = answer.total.or(answer.runs.is_empty().then_some(0));
        let under_way = self.live().filter(|(_, header)| header.id < before).count();
        Ok(stored.map(|stored| stored + under_way as u64))
    }
}
