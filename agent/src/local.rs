//! Runs a plan in this process, as `ssdrig run` does, with no agent or coordinator. A local run
//! writes its results only to its spool (a file of events), which the caller then imports into the
//! store (the database of results).
//!
//! A run is divided into *parts*, each with its own [`Runner`], which carries out the plan's steps.
//! Each drive is a part, unless the plan sets `together` to keep its drives in step. All the drives
//! are then one part.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::SystemTime;

use ssdrig_import::trace::TraceLibrary;
use ssdrig_model::drive::{Drive, Isolation, Lease};
use ssdrig_model::event::{Entry, Event, Halt, Outcome};
use ssdrig_model::header::Header;
use ssdrig_model::plan::Plan;
use ssdrig_model::task::Task;

use crate::inventory::{BenchTarget, Inventory};
use crate::runner::{Attempt, Runner, check_memory};
use crate::spool::Spool;
use crate::spool_writer;
use crate::stop::Stop;

/// Returns the folder in which local runs keep their spools, under ssdrig's state folder `home`.
pub fn spool_folder(home: &Path) -> PathBuf {
    home.join("spool")
}

/// A local run that holds all its drives, and has not written to any yet.
///
/// Call [`prepare`](Self::prepare), and then [`execute`](Self::execute). Dropping the run instead
/// frees the drives untouched.
#[derive(Debug)]
pub struct LocalRun<'a> {
    parts: Vec<Runner<'a>>,
}

/// A local run that has ended, and is not in the store yet.
#[derive(Debug)]
pub struct FinishedRun {
    pub spool: Spool,
    pub header: Header,
}

impl<'a> LocalRun<'a> {
    /// Takes all of `drives`, and checks that each can run `plan`.
    pub fn prepare(
        inventory: &'a Inventory,
        library: &'a TraceLibrary,
        plan: &Plan,
        drives: &[Drive],
    ) -> Result<Self, Halt> {
        let bay_count = drives.len() as u32;
        let drives_per_part = if plan.target.together { drives.len() } else { 1 };

        let mut parts = Vec::new();
        for (index, wanted) in drives.chunks(drives_per_part).enumerate() {
            let first_bay = (index * drives_per_part) as u32;
            parts.push(Runner::prepare(inventory, library, plan, wanted, first_bay, bay_count)?);
        }

        // Each part has checked that its own ledgers (its records of what was written) fit in
        // memory. The parts may run at the same time, so the total must fit too.
        check_memory(parts.iter().map(Runner::ledger_bytes).sum())?;
        Ok(Self { parts })
    }

    /// Takes the folder, device or file of an `ssdrig bench`, and checks that it can run `plan`.
    pub fn prepare_bench(
        inventory: &'a Inventory,
        library: &'a TraceLibrary,
        plan: &Plan,
        target: &BenchTarget,
    ) -> Result<Self, Halt> {
        let taken = inventory.take_bench_target(target)?;
        Ok(Self { parts: vec![Runner::with_drives(inventory, library, plan, taken, 0, 1)?] })
    }

    /// Returns whether the data of any of the run's real drives is in RAM, as it is on a tmpfs.
    pub fn is_in_memory(&self) -> bool {
        self.parts.iter().any(Runner::is_in_memory)
    }

    /// Returns each drive or striped volume, with its tasks (the plan's steps, fitted to it).
    pub fn tasks(&self) -> Vec<(Drive, Vec<Task>)> {
        self.parts.iter().flat_map(Runner::tasks).collect()
    }

    /// Returns whether any part will have to wait for another. `isolation` says what only one part
    /// may use at a time: a drive, a link that drives share, or the whole host.
    pub fn has_waiting_parts(&self, isolation: Isolation) -> bool {
        self.parts_to_wait_for(isolation).iter().any(|earlier_parts| !earlier_parts.is_empty())
    }

    /// Returns, for each part, the indexes of the earlier parts that `isolation` forbids it to run
    /// beside.
    fn parts_to_wait_for(&self, isolation: Isolation) -> Vec<Vec<usize>> {
        let leases: Vec<Lease> =
            self.parts.iter().map(|part| Lease { drives: part.drives(), isolation }).collect();

        let mut waits = Vec::new();
        for (index, lease) in leases.iter().enumerate() {
            let conflicting = (0..index).filter(|earlier| leases[*earlier].conflicts_with(lease));
            waits.push(conflicting.collect());
        }
        waits
    }

    /// Runs the parts at the same time, except that each first waits for the earlier parts that it
    /// conflicts with. `on_entry` gets each event once it is spooled, and must not block.
    pub fn execute(
        self,
        header: Header,
        home: &Path,
        stop: &Stop,
        mut on_entry: impl FnMut(Entry),
    ) -> io::Result<FinishedRun> {
        let mut spool = Spool::create(&spool_folder(home), &header.key.to_string(), &header)?;
        let on_batch = |batch: Vec<Entry>, _durable_count| {
            for entry in batch {
                on_entry(entry);
            }
        };
        spool_writer::spool_events(&mut spool, stop, on_batch, |emit| {
            self.run_parts(&header, stop, emit)
        });
        Ok(FinishedRun { spool, header })
    }

    /// Runs each part on a thread of its own, and returns when all have ended.
    fn run_parts(self, header: &Header, stop: &Stop, emit: &(dyn Fn(u32, Event) + Sync)) {
        let waits = self.parts_to_wait_for(header.target.isolate);
        // Each part sets its own cell when it ends, which wakes the parts that wait for it.
        let ended = &vec![OnceLock::new(); self.parts.len()];

        std::thread::scope(|scope| {
            for (index, (part, earlier_parts)) in self.parts.into_iter().zip(waits).enumerate() {
                let emit_for_part = move |event| emit(index as u32, event);
                emit_for_part(Event::Placed(part.drives()));
                scope.spawn(move || {
                    for earlier in earlier_parts {
                        ended[earlier].wait();
                    }
                    emit_for_part(Event::Started(SystemTime::now()));
                    part.run(header, &Attempt::first(), stop, &emit_for_part);
                    ended[index].get_or_init(|| ());
                });
            }
        });
    }
}

impl FinishedRun {
    /// Takes over the spool at `path`, and ends any part that it left unfinished as interrupted.
    /// Returns `None` if the process that owns the spool is still running.
    pub fn recover(path: &Path) -> io::Result<Option<Self>> {
        let halt = Halt::new(Outcome::Interrupted, "ssdrig was killed, or its machine went down");
        let recovered = Spool::recover(path, None, &halt)?;
        Ok(recovered.map(|(spool, header)| Self { spool, header }))
    }
}
