//! The parts that an agent holds: each is a spool, and a thread while it runs.

use std::collections::HashMap;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};
use std::{fs, io, thread};

use ssdrig_model::event::{Entry, Event, Halt, Outcome};
use ssdrig_model::ids::PartId;
use ssdrig_model::session::Assignment;
use tokio::sync::mpsc::UnboundedSender;

use super::courier::Courier;
use crate::inventory::Inventory;
use crate::runner::{Attempt, Release, Rendezvous, Runner};
use crate::session::Input;
use crate::spool::{self, DISOWNED, Reader, Spool};
use crate::stop::{Stop, halt_on_panic};
use crate::{files, journal};

/// How often a spool that cannot be written is tried again.
const RETRY_INTERVAL: Duration = Duration::from_secs(1);

pub(super) struct Parts {
    folder: PathBuf,
    inventory: Arc<Inventory>,
    courier: Arc<Courier>,
    /// A running part sends at most ten of these a second, so the queue needs no bound of its own.
    spooled: UnboundedSender<Input>,
    held: HashMap<PartId, Held>,
}

struct Held {
    path: PathBuf,
    reader: Reader,
    stop: Stop,
    rendezvous: Rendezvous,
    is_being_salvaged: bool,
}

impl Parts {
    /// Takes over the spools that an earlier agent left, and ends the parts that it left open.
    pub fn recover(
        folder: PathBuf,
        inventory: Arc<Inventory>,
        courier: Courier,
        spooled: UnboundedSender<Input>,
    ) -> io::Result<Self> {
        let mut parts =
            Self { folder, inventory, courier: Arc::new(courier), spooled, held: HashMap::new() };
        // The coordinator that disowned one may have been the wrong one.
        for path in files::list(&parts.folder, DISOWNED)? {
            fs::rename(&path, path.with_extension(spool::EXTENSION))?;
        }
        for damage in spool::missing(&parts.folder)? {
            tracing::error!(%damage, "a spool is missing");
        }
        spool::forget_missing(&parts.folder)?;
        for path in spool::list(&parts.folder)? {
            if let Err(error) = parts.recover_one(&path) {
                tracing::error!(spool = %path.display(), %error, "a spool cannot be read, and is left alone");
            }
        }
        Ok(parts)
    }

    fn recover_one(&mut self, path: &Path) -> io::Result<()> {
        let (part, mut spool) = recover_spool(path)?;
        self.hold(part, path)?;
        let _ = self.spooled.send(Input::Spooled { part, count: spool.sync()?, ended: true });
        Ok(())
    }

    /// Stops a part whose spool cannot be read, and then saves what is sound of that. The session
    /// hears of the new spool, or that there will be none.
    pub fn salvage(&mut self, part: PartId) {
        let Some(held) = self.held.get_mut(&part).filter(|held| !held.is_being_salvaged) else {
            return;
        };
        let halt = Halt::new(Outcome::RigFailed, "its spool cannot be read");
        held.is_being_salvaged = true;
        held.stop.request(halt.clone());
        let (path, spooled) = (held.path.clone(), self.spooled.clone());
        let recover = move || loop {
            // The part's thread holds the spool until it has stopped.
            thread::sleep(RETRY_INTERVAL);
            if let Some((mut spool, _)) = Spool::recover(&path, Some(part.index), &halt)? {
                return spool.sync();
            }
            fs::metadata(&path)?;
        };
        thread::spawn(move || {
            let _ = spooled.send(match recover() {
                Ok(count) => Input::Salvaged { part, count },
                Err(error) => {
                    tracing::error!(%part, %error, "a spool cannot be saved, so its part is given up");
                    Input::Abandoned(part)
                }
            });
        });
    }

    /// Goes on with the spool that has taken the place of a damaged one.
    pub fn reopen(&mut self, part: PartId) -> io::Result<()> {
        let path = self.held.remove(&part).ok_or(io::ErrorKind::NotFound)?.path;
        self.hold(part, &path).map(drop)
    }

    fn hold(&mut self, part: PartId, path: &Path) -> io::Result<&Held> {
        let held = Held {
            path: path.to_owned(),
            reader: Reader::open(path)?.0,
            stop: Stop::default(),
            rendezvous: Rendezvous::default(),
            is_being_salvaged: false,
        };
        Ok(self.held.entry(part).insert_entry(held).into_mut())
    }

    /// With a `halt`, it writes nothing.
    pub fn start(&mut self, assignment: Assignment, halt: Option<Halt>) -> io::Result<()> {
        let (header, part) = (&assignment.header, assignment.part);
        tracing::info!(
            run = header.id.0,
            trace_id = header.trace_id(),
            plan = header.outline.name,
            "starting"
        );
        let mut spool = Spool::create(&self.folder, &part.to_string(), header)?;
        let held = self.hold(part, spool.path())?;
        let stop = held.stop.clone();
        let attempt = Attempt {
            number: part.attempt,
            first_step: assignment.first_step,
            rendezvous: held.rendezvous.clone(),
        };
        halt.into_iter().for_each(|halt| stop.request(halt));
        let inventory = Arc::clone(&self.inventory);
        let courier = Arc::clone(&self.courier);
        let spooled = self.spooled.clone();
        let report = move |count, ended| drop(spooled.send(Input::Spooled { part, count, ended }));
        let work = move || {
            let mut ended = false;
            let seen = |batch: Vec<Entry>, durable: Option<u64>| {
                ended |= batch.iter().any(|entry| matches!(entry.event, Event::Ended(_)));
                durable.into_iter().filter(|_| !ended).for_each(|count| report(count, false));
            };
            journal::keep(&mut spool, &stop, seen, |emit| {
                run(&inventory, &courier, &assignment, &attempt, &stop, &|event| {
                    emit(part.index, event)
                });
            });
            loop {
                match spool.sync() {
                    Ok(count) => return report(count, true),
                    Err(_) => thread::sleep(RETRY_INTERVAL),
                }
            }
        };
        thread::Builder::new().name("part".into()).spawn(work).map(drop)
    }

    pub fn stop(&self, part: PartId, halt: Halt) {
        self.held.get(&part).inspect(|held| held.stop.request(halt));
    }

    pub fn release(&self, part: PartId, release: Release) {
        self.held.get(&part).inspect(|held| held.rendezvous.release(release));
    }

    pub fn stop_all(&self, halt: &Halt) {
        self.held.values().for_each(|held| held.stop.request(halt.clone()));
    }

    pub fn read(&mut self, part: PartId, numbers: Range<u64>) -> io::Result<Vec<Entry>> {
        let wanted = numbers.end - numbers.start;
        let entries =
            self.held.get_mut(&part).ok_or(io::ErrorKind::NotFound)?.reader.read(numbers)?;
        if entries.len() as u64 == wanted {
            Ok(entries)
        } else {
            Err(io::ErrorKind::InvalidData.into())
        }
    }

    pub fn discard(&mut self, part: PartId) -> io::Result<()> {
        self.held.remove(&part).map_or(Ok(()), |held| spool::remove(&held.path))
    }

    /// Returns where the part's spool is now.
    pub fn set_aside(&mut self, part: PartId) -> io::Result<PathBuf> {
        let Held { path, .. } = self.held.remove(&part).ok_or(io::ErrorKind::NotFound)?;
        let aside = path.with_extension(DISOWNED);
        tracing::warn!(kept = %aside.display(), "the coordinator does not know this part of a run");
        fs::rename(path, &aside)?;
        Ok(aside)
    }
}

/// Takes over a spool that an earlier agent left, and ends its part if that is still open.
pub(crate) fn recover_spool(path: &Path) -> io::Result<(PartId, Spool)> {
    let (_, header) = Reader::open(path)?;
    let name = path.file_stem().and_then(|name| name.to_str());
    let numbers: Vec<u32> =
        name.into_iter().flat_map(|name| name.split('-').skip(1)).flat_map(str::parse).collect();
    let part = match numbers[..] {
        [index, attempt] if index < header.parts() => PartId { run: header.key, index, attempt },
        _ => return Err(io::ErrorKind::InvalidFilename.into()),
    };
    let halt = Halt::new(Outcome::Interrupted, "the agent was killed, or its machine went down");
    let (spool, _) =
        Spool::recover(path, Some(part.index), &halt)?.ok_or(io::ErrorKind::ResourceBusy)?;
    Ok((part, spool))
}

fn run(
    inventory: &Inventory,
    courier: &Courier,
    assignment: &Assignment,
    attempt: &Attempt,
    stop: &Stop,
    emit: &(dyn Fn(Event) + Sync),
) {
    let Assignment { header, part, drives, .. } = assignment;
    let differs = |how: &dyn std::fmt::Display| {
        let host = &inventory.host;
        let theirs = &header.version;
        let ours = env!("CARGO_PKG_VERSION");
        let reason =
            format!("the plan was checked by ssdrig {theirs}, and {host} has {ours}, where {how}");
        Halt::new(Outcome::BadPlan, reason)
    };
    // A part must end whatever happens, or it would keep its lease for ever.
    let prepared = halt_on_panic(|| {
        let plan = ssdrig_plan_compiler::compile_for(&header.source, header.bays);
        let plan = plan.map_err(|error| differs(&error.problems[0].complaint))?;
        if !plan.outline().agrees_with(&header.outline) {
            return Err(differs(&"it has other steps"));
        }
        courier.fetch(&plan, stop)?;
        Runner::prepare(
            inventory,
            &courier.library,
            &plan,
            drives,
            header.bays_of(part.index).start,
            header.bays,
        )
    });
    match prepared {
        Ok(runner) => runner.run(header, attempt, stop, emit),
        Err(halt) => {
            tracing::warn!(
                run = header.id.0,
                trace_id = header.trace_id(),
                reason = halt.reason,
                "the part cannot begin"
            );
            emit(Event::Ended(halt.ending(SystemTime::now())));
        }
    }
}
