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
use ssdrig_model::run::Run;
use ssdrig_model::task::Task;
use ssdrig_model::verified_run::VerifiedRun;

use crate::inventory::{BenchTarget, Inventory};
use crate::runner::{Attempt, Precedent, Runner, check_memory};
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
    parts: Vec<LocalPart<'a>>,
    /// The events of the run's earlier attempts, without their samples, if it is being resumed.
    earlier_entries: Vec<Entry>,
}

/// One attempt at one part of a local run.
#[derive(Debug)]
struct LocalPart<'a> {
    index: u32,
    runner: Runner<'a>,
    attempt: Attempt,
    /// The event that opens the attempt, unless it is the first.
    opening: Option<Event>,
}

impl<'a> LocalPart<'a> {
    fn first_attempt(index: usize, runner: Runner<'a>) -> Self {
        Self { index: index as u32, runner, attempt: Attempt::first(), opening: None }
    }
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
        Self::prepare_after(inventory, library, plan, drives, Precedent::None)
    }

    /// Does the same as [`prepare`](Self::prepare), for a run that checks the data of `verified`.
    pub fn prepare_verify(
        inventory: &'a Inventory,
        library: &'a TraceLibrary,
        plan: &Plan,
        drives: &[Drive],
        verified: &VerifiedRun,
    ) -> Result<Self, Halt> {
        Self::prepare_after(inventory, library, plan, drives, Precedent::Run(verified))
    }

    fn prepare_after(
        inventory: &'a Inventory,
        library: &'a TraceLibrary,
        plan: &Plan,
        drives: &[Drive],
        precedent: Precedent,
    ) -> Result<Self, Halt> {
        let bay_count = drives.len() as u32;
        let drives_per_part = if plan.target.together { drives.len() } else { 1 };

        let mut parts = Vec::new();
        for (index, wanted) in drives.chunks(drives_per_part).enumerate() {
            let first_bay = (index * drives_per_part) as u32;
            let runner =
                Runner::prepare(inventory, library, plan, wanted, first_bay, bay_count, precedent)?;
            parts.push(LocalPart::first_attempt(index, runner));
        }
        Self::from_parts(parts, Vec::new())
    }

    /// Takes the drives of the interrupted parts of `run`, and checks that each can go on. `entries`
    /// are all of the run's events so far, apart from its samples.
    pub fn prepare_resume(
        inventory: &'a Inventory,
        library: &'a TraceLibrary,
        plan: &Plan,
        run: &Run,
        entries: Vec<Entry>,
    ) -> Result<Self, Halt> {
        let header = &run.header;
        let (enrolled, _) = inventory.drives();
        let mut resumed = run.clone();
        let mut parts = Vec::new();
        for index in run.resumable_parts()? {
            let mut wanted = Vec::new();
            for then in &run.parts[index as usize].drives {
                let now = enrolled.iter().find(|now| now.identity == then.identity);
                wanted.push(now.cloned().ok_or_else(|| {
                    let reason = format!(
                        "the drive that run {} had as {} is not enrolled here",
                        header.id, then.name
                    );
                    Halt::new(Outcome::Refused, reason)
                })?);
            }

            let opening = run.next_attempt(index..index + 1, true);
            resumed.apply(Entry { part: index, event: opening.clone() });
            let start = resumed.attempt_start(index);
            let first_bay = header.bays_of(index).start;
            let precedent = Precedent::of(header, &start);
            let runner = Runner::prepare(
                inventory,
                library,
                plan,
                &wanted,
                first_bay,
                header.bays,
                precedent,
            )?;

            let number = resumed.parts[index as usize].attempt();
            let attempt = Attempt { number, first_step: start.first_step, ..Attempt::first() };
            parts.push(LocalPart { index, runner, attempt, opening: Some(opening) });
        }
        Self::from_parts(parts, entries)
    }

    fn from_parts(parts: Vec<LocalPart<'a>>, earlier_entries: Vec<Entry>) -> Result<Self, Halt> {
        // Each part has checked that its own ledgers (its records of what was written) fit in
        // memory. The parts may run at the same time, so the total must fit too.
        check_memory(parts.iter().map(|part| part.runner.ledger_bytes()).sum())?;
        Ok(Self { parts, earlier_entries })
    }

    /// Takes the folder, device or file of an `ssdrig bench`, and checks that it can run `plan`.
    pub fn prepare_bench(
        inventory: &'a Inventory,
        library: &'a TraceLibrary,
        plan: &Plan,
        target: &BenchTarget,
    ) -> Result<Self, Halt> {
        let taken = inventory.take_bench_target(target)?;
        let runner = Runner::with_drives(inventory, library, plan, taken, 0, 1, Precedent::None)?;
        Self::from_parts(vec![LocalPart::first_attempt(0, runner)], Vec::new())
    }

    /// Returns whether the data of any of the run's real drives is in RAM, as it is on a tmpfs.
    pub fn is_in_memory(&self) -> bool {
        self.parts.iter().any(|part| part.runner.is_in_memory())
    }

    /// Returns each drive or striped volume, with its tasks (the plan's steps, fitted to it).
    pub fn tasks(&self) -> Vec<(Drive, Vec<Task>)> {
        self.parts.iter().flat_map(|part| part.runner.tasks()).collect()
    }

    /// Returns whether any part will have to wait for another. `isolation` says what only one part
    /// may use at a time: a drive, a link that drives share, or the whole host.
    pub fn has_waiting_parts(&self, isolation: Isolation) -> bool {
        self.parts_to_wait_for(isolation).iter().any(|earlier_parts| !earlier_parts.is_empty())
    }

    /// Returns, for each part, the indexes of the earlier parts that `isolation` forbids it to run
    /// beside.
    fn parts_to_wait_for(&self, isolation: Isolation) -> Vec<Vec<usize>> {
        let leases: Vec<Lease> = self
            .parts
            .iter()
            .map(|part| Lease { drives: part.runner.drives(), isolation })
            .collect();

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
        mut self,
        header: Header,
        home: &Path,
        stop: &Stop,
        mut on_entry: impl FnMut(Entry),
    ) -> io::Result<FinishedRun> {
        // The spool of a resumed run starts with its earlier events, so that it reads as a whole run.
        let earlier_entries = std::mem::take(&mut self.earlier_entries);
        let name = header.key.to_string();
        let mut spool = Spool::create_with(&spool_folder(home), &name, &header, &earlier_entries)?;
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
            for (position, (part, earlier_parts)) in self.parts.into_iter().zip(waits).enumerate() {
                let LocalPart { index, runner, attempt, opening } = part;
                let emit_for_part = move |event| emit(index, event);
                if let Some(event) = opening {
                    emit_for_part(event);
                }
                emit_for_part(Event::Placed(runner.drives()));
                scope.spawn(move || {
                    for earlier in earlier_parts {
                        ended[earlier].wait();
                    }
                    emit_for_part(Event::Started(SystemTime::now()));
                    runner.run(header, &attempt, stop, &emit_for_part);
                    ended[position].get_or_init(|| ());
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
