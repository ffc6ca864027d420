//! A run here and now, with no daemon. It writes only its spool, which is then handed to the store.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::SystemTime;

use ssdrig_import::trace::Library;
use ssdrig_model::drive::{Drive, Isolation, Lease};
use ssdrig_model::event::{Entry, Event, Halt, Outcome};
use ssdrig_model::plan::Plan;
use ssdrig_model::run::Header;
use ssdrig_model::task::Task;

use crate::inventory::Inventory;
use crate::journal;
use crate::runner::{Attempt, Runner, check_memory};
use crate::spool::Spool;
use crate::stop::Stop;

/// Where the local runs of a home keep their spools.
pub fn spool_folder(home: &Path) -> PathBuf {
    home.join("spool")
}

/// A run whose drives are all held, and on which nothing has been written yet.
#[derive(Debug)]
pub struct LocalRun<'a> {
    parts: Vec<Runner<'a>>,
}

/// A local run that has ended, and is not in the store yet.
#[derive(Debug)]
pub struct Finished {
    pub spool: Spool,
    pub header: Header,
}

impl<'a> LocalRun<'a> {
    pub fn prepare(
        inventory: &'a Inventory,
        library: &'a Library,
        plan: &Plan,
        drives: &[Drive],
    ) -> Result<Self, Halt> {
        let per_part = if plan.target.together { drives.len() } else { 1 };
        let parts = (0..).zip(drives.chunks(per_part)).map(|(first_bay, part)| {
            Runner::prepare(inventory, library, plan, part, first_bay, drives.len() as u32)
        });
        let parts: Vec<_> = parts.collect::<Result<_, _>>()?;
        check_memory(parts.iter().map(Runner::ledger_bytes).sum()).map(|()| Self { parts })
    }

    /// What each drive or volume will do.
    pub fn tasks(&self) -> Vec<(Drive, Vec<Task>)> {
        self.parts.iter().flat_map(Runner::tasks).collect()
    }

    /// Whether any part will wait for another.
    pub fn takes_turns(&self, isolation: Isolation) -> bool {
        let leases: Vec<_> = self.leases(isolation).collect();
        (1..leases.len())
            .any(|index| leases[..index].iter().any(|it| it.conflicts_with(&leases[index])))
    }

    fn leases(&self, isolation: Isolation) -> impl Iterator<Item = Lease> {
        self.parts.iter().map(move |part| Lease { drives: part.drives(), isolation })
    }

    /// Runs the parts at once, except that each waits for earlier ones whose lease excludes it.
    /// `seen` gets each event once it is spooled, and must not block.
    pub fn execute(
        self,
        header: Header,
        home: &Path,
        stop: &Stop,
        mut seen: impl FnMut(Entry),
    ) -> io::Result<Finished> {
        let mut spool = Spool::create(&spool_folder(home), &header.key.to_string(), &header)?;
        let leases: Vec<(Lease, OnceLock<()>)> =
            self.leases(header.target.isolate).map(|it| (it, OnceLock::new())).collect();
        let pass_on = |batch: Vec<Entry>, _| batch.into_iter().for_each(&mut seen);
        journal::keep(&mut spool, stop, pass_on, |emit| {
            std::thread::scope(|scope| {
                for (index, part) in self.parts.into_iter().enumerate() {
                    let (header, (earlier, rest)) = (&header, leases.split_at(index));
                    let (lease, ended) = &rest[0];
                    emit(index as u32, Event::Placed(part.drives()));
                    scope.spawn(move || {
                        let rivals =
                            earlier.iter().filter(|(other, _)| other.conflicts_with(lease));
                        rivals.for_each(|(_, ended)| _ = ended.wait());
                        emit(index as u32, Event::Started(SystemTime::now()));
                        part.run(header, &Attempt::first(), stop, &|event| {
                            emit(index as u32, event)
                        });
                        ended.get_or_init(|| ());
                    });
                }
            });
        });
        Ok(Finished { spool, header })
    }
}

impl Finished {
    /// Takes over the spool at `path` if its process is gone, and ends what that left open.
    pub fn recover(path: &Path) -> io::Result<Option<Self>> {
        let halt = Halt::new(Outcome::Interrupted, "ssdrig was killed, or its machine went down");
        Ok(Spool::recover(path, None, &halt)?.map(|(spool, header)| Self { spool, header }))
    }
}
