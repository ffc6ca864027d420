//! Keeps track of an agent's parts. A *part* is one agent's share of a run. Each part has a thread
//! while it runs, and a *spool* (a local file of its events) until the coordinator has stored those
//! events.

use std::collections::HashMap;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use std::{fs, io, thread};

use ssdrig_model::event::{Entry, Halt, Outcome};
use ssdrig_model::ids::PartId;
use ssdrig_model::session::Assignment;
use tokio::sync::mpsc::UnboundedSender;

use super::part_thread::PartThread;
use super::trace_fetcher::TraceFetcher;
use crate::files;
use crate::inventory::Inventory;
use crate::runner::{Attempt, BarrierRelease, HostBarrier};
use crate::session::SessionInput;
use crate::spool::{self, DISOWNED_EXTENSION, Spool, SpoolReader};
use crate::stop::Stop;

/// How often the thread that salvages a damaged spool checks whether the part's thread has unlocked
/// that spool.
const SALVAGE_POLL_INTERVAL: Duration = Duration::from_secs(1);

/// Owns the agent's parts, and carries out the session's actions on them.
///
/// # Calling contract
///
/// A part enters through [`recover`](Self::recover) or [`start`](Self::start). Its progress is then
/// reported as `Spooled` inputs on the channel to the session, and the last of those says that it
/// has ended. The events that have been reported can be fetched with
/// [`read_events`](Self::read_events). The part leaves through [`discard`](Self::discard) or
/// [`mark_disowned`](Self::mark_disowned).
///
/// If `read_events` fails, call [`salvage`](Self::salvage). The channel later gives either
/// `Abandoned` or `Salvaged`. After `Salvaged`, call [`reopen_salvaged`](Self::reopen_salvaged).
pub(super) struct PartSupervisor {
    spool_folder: PathBuf,
    inventory: Arc<Inventory>,
    trace_fetcher: Arc<TraceFetcher>,
    /// A running part sends at most ten inputs a second, so this channel needs no bound.
    to_session: UnboundedSender<SessionInput>,
    parts: HashMap<PartId, PartHandle>,
}

/// The means to read one part's events, and to signal its thread.
struct PartHandle {
    spool_path: PathBuf,
    reader: SpoolReader,
    stop: Stop,
    host_barrier: HostBarrier,
    is_being_salvaged: bool,
}

impl PartSupervisor {
    /// Takes over the spools that an earlier agent left, and ends the parts that it left
    /// unfinished.
    pub fn recover(
        spool_folder: PathBuf,
        inventory: Arc<Inventory>,
        trace_fetcher: TraceFetcher,
        to_session: UnboundedSender<SessionInput>,
    ) -> io::Result<Self> {
        // A disowned spool is one whose run the coordinator did not know. It is offered again,
        // because the coordinator that disowned it may have been the wrong one.
        for path in files::list(&spool_folder, DISOWNED_EXTENSION)? {
            fs::rename(&path, path.with_extension(spool::EXTENSION))?;
        }
        for damage in spool::find_missing(&spool_folder)? {
            tracing::error!(%damage, "a spool is missing");
        }
        spool::forget_missing(&spool_folder)?;

        let spool_paths = spool::list(&spool_folder)?;
        let mut supervisor = Self {
            spool_folder,
            inventory,
            trace_fetcher: Arc::new(trace_fetcher),
            to_session,
            parts: HashMap::new(),
        };
        for path in spool_paths {
            if let Err(error) = supervisor.recover_part(&path) {
                let spool = path.display();
                tracing::error!(%spool, %error, "a spool cannot be read, and is left alone");
            }
        }
        Ok(supervisor)
    }

    fn recover_part(&mut self, spool_path: &Path) -> io::Result<()> {
        let (part, mut spool) = recover_spool(spool_path)?;
        self.add_handle(part, spool_path)?;
        let count = spool.sync()?;
        let _ = self.to_session.send(SessionInput::Spooled { part, count, ended: true });
        Ok(())
    }

    fn add_handle(&mut self, part: PartId, spool_path: &Path) -> io::Result<&PartHandle> {
        let (reader, _) = SpoolReader::open(spool_path)?;
        let handle = PartHandle {
            spool_path: spool_path.to_owned(),
            reader,
            stop: Stop::default(),
            host_barrier: HostBarrier::default(),
            is_being_salvaged: false,
        };
        Ok(self.parts.entry(part).insert_entry(handle).into_mut())
    }

    /// Creates a part's spool, and starts its thread. If there is a `halt`, the part ends for that
    /// reason, and writes nothing to its drives.
    pub fn start(&mut self, assignment: Assignment, halt: Option<Halt>) -> io::Result<()> {
        let header = &assignment.header;
        let part = assignment.part;
        tracing::info!(
            run = header.id.0,
            trace_id = header.trace_id(),
            plan = header.outline.name,
            "starting"
        );

        let spool = Spool::create(&self.spool_folder, &part.to_string(), header)?;
        let handle = self.add_handle(part, spool.path())?;
        let stop = handle.stop.clone();
        let attempt = Attempt {
            number: part.attempt,
            first_step: assignment.start.first_step,
            host_barrier: handle.host_barrier.clone(),
        };
        if let Some(halt) = halt {
            stop.request(halt);
        }

        let part_thread = PartThread {
            assignment,
            attempt,
            stop,
            inventory: Arc::clone(&self.inventory),
            trace_fetcher: Arc::clone(&self.trace_fetcher),
            to_session: self.to_session.clone(),
        };
        thread::Builder::new().name("part".into()).spawn(move || part_thread.run(spool))?;
        Ok(())
    }

    /// Asks a part to stop. This does nothing if the part has not been started.
    pub fn stop(&self, part: PartId, halt: Halt) {
        if let Some(handle) = self.parts.get(&part) {
            handle.stop.request(halt);
        }
    }

    pub fn stop_all(&self, halt: &Halt) {
        for handle in self.parts.values() {
            handle.stop.request(halt.clone());
        }
    }

    /// Lets a part pass the barrier at which it waits for the other hosts that run in step with it.
    pub fn release(&self, part: PartId, release: BarrierRelease) {
        if let Some(handle) = self.parts.get(&part) {
            handle.host_barrier.release(release);
        }
    }

    /// Reads the events with these `numbers` from a part's spool, and fails unless it has them all.
    pub fn read_events(&mut self, part: PartId, numbers: Range<u64>) -> io::Result<Vec<Entry>> {
        let handle = self.parts.get_mut(&part).ok_or(io::ErrorKind::NotFound)?;
        let expected_count = numbers.end - numbers.start;
        let entries = handle.reader.read(numbers)?;
        if entries.len() as u64 != expected_count {
            return Err(io::ErrorKind::InvalidData.into());
        }
        Ok(entries)
    }

    /// Stops a part whose spool cannot be read, and then saves the spool's intact events on another
    /// thread. That thread tells the session that there is a new spool, or that there will be none.
    pub fn salvage(&mut self, part: PartId) {
        let Some(handle) = self.parts.get_mut(&part) else { return };
        if handle.is_being_salvaged {
            return;
        }
        handle.is_being_salvaged = true;
        let halt = Halt::new(Outcome::RigFailed, "its spool cannot be read");
        handle.stop.request(halt.clone());

        let spool_path = handle.spool_path.clone();
        let to_session = self.to_session.clone();
        thread::spawn(move || {
            let input = match recover_once_unlocked(&spool_path, part, &halt) {
                Ok(count) => SessionInput::Salvaged { part, count },
                Err(error) => {
                    tracing::error!(
                        %part,
                        %error,
                        "a spool cannot be salvaged, so its work is abandoned"
                    );
                    SessionInput::Abandoned(part)
                }
            };
            let _ = to_session.send(input);
        });
    }

    /// Switches to the new spool that has replaced a part's damaged one.
    pub fn reopen_salvaged(&mut self, part: PartId) -> io::Result<()> {
        let spool_path = self.parts.remove(&part).ok_or(io::ErrorKind::NotFound)?.spool_path;
        self.add_handle(part, &spool_path)?;
        Ok(())
    }

    /// Forgets a part, and deletes its spool.
    pub fn discard(&mut self, part: PartId) -> io::Result<()> {
        match self.parts.remove(&part) {
            Some(handle) => spool::remove(&handle.spool_path),
            None => Ok(()),
        }
    }

    /// Forgets a part, and renames its spool to show that it is disowned. Returns the new path.
    pub fn mark_disowned(&mut self, part: PartId) -> io::Result<PathBuf> {
        let old_path = self.parts.remove(&part).ok_or(io::ErrorKind::NotFound)?.spool_path;
        let new_path = old_path.with_extension(DISOWNED_EXTENSION);
        let kept = new_path.display();
        tracing::warn!(%kept, "the coordinator is not expecting these results");
        fs::rename(old_path, &new_path)?;
        Ok(new_path)
    }
}

/// Waits for the thread of `part` to stop and unlock its spool, and then recovers the spool.
/// Returns how many events the recovered spool has.
fn recover_once_unlocked(spool_path: &Path, part: PartId, halt: &Halt) -> io::Result<u64> {
    loop {
        thread::sleep(SALVAGE_POLL_INTERVAL);
        if let Some((mut spool, _)) = Spool::recover(spool_path, Some(part.index), halt)? {
            return spool.sync();
        }
        // `recover` also returns `None` if the spool has been deleted, which must end the wait.
        fs::metadata(spool_path)?;
    }
}

/// Takes over a spool that an earlier agent left, and ends its part if the part is unfinished.
pub(crate) fn recover_spool(path: &Path) -> io::Result<(PartId, Spool)> {
    let (_, header) = SpoolReader::open(path)?;

    // The header says which run the spool belongs to. Only the file's name, which is
    // RUN-INDEX-ATTEMPT, says which part.
    let name = path.file_stem().and_then(|name| name.to_str()).unwrap_or_default();
    let numbers: Vec<u32> =
        name.split('-').skip(1).filter_map(|field| field.parse().ok()).collect();
    let part = match numbers[..] {
        [index, attempt] if index < header.part_count() => {
            PartId { run: header.key, index, attempt }
        }
        _ => return Err(io::ErrorKind::InvalidFilename.into()),
    };

    let halt = Halt::new(Outcome::Interrupted, "the agent was killed, or its machine went down");
    match Spool::recover(path, Some(part.index), &halt)? {
        Some((spool, _)) => Ok((part, spool)),
        None => Err(io::ErrorKind::ResourceBusy.into()),
    }
}
