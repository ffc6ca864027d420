//! Taking over a spool whose writer is gone.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File, TryLockError};
use std::io::{self, Read};
use std::ops::Range;
use std::path::Path;
use std::time::SystemTime;

use ssdrig_model::event::{Cell, Entry, Event, Halt, Outcome, Status, StepResult};
use ssdrig_model::measurement::Measurement;
use ssdrig_model::note::Note;
use ssdrig_model::run::Header;
use ssdrig_proto::{frames, v1};

use super::reader::decode;
use super::{Reader, Spool, receipt, start_of};
use crate::files;

/// The extension under which a damaged spool is kept.
pub(crate) const DAMAGED: &str = "damaged";

/// What a spool's events leave unfinished.
#[derive(Default)]
struct Unfinished {
    /// The steps that have no result, each with what its samples measured.
    steps: BTreeMap<Cell, Option<Measurement>>,
    ended_parts: BTreeSet<u32>,
}

impl Spool {
    /// Takes over the spool at `path`, and ends what its writer left open with `halt`. The spool is
    /// of just one part if `only_part` says so. `None` if it has a writer, or has just been removed.
    ///
    /// A damaged spool is kept aside, and its sound events make a new one. Its parts then end with a
    /// reason that says so.
    pub fn recover(
        path: &Path,
        only_part: Option<u32>,
        halt: &Halt,
    ) -> io::Result<Option<(Self, Header)>> {
        let file = match File::options().read(true).write(true).open(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            file => file?,
        };
        match file.try_lock() {
            Ok(()) if path.exists() => {}
            Ok(()) | Err(TryLockError::WouldBlock) => return Ok(None),
            Err(TryLockError::Error(error)) => return Err(error),
        }
        let (mut reader, header) = Reader::open(path)?;
        let (mut unfinished, mut count) = (Unfinished::default(), 0);
        while let Some(entry) = reader.frame::<v1::Entry, Entry>()? {
            unfinished.take_in(&entry);
            count += 1;
        }
        let mut rest = Vec::new();
        reader.file.read_to_end(&mut rest)?;
        let parts = only_part.map_or(0..header.parts(), |part| part..part + 1);
        // After a crash, what follows is part of a write that was never synced, and may have gaps.
        // A spool of the first release has no receipt, and there a later event is taken for damage.
        let is_damaged = match receipt::durable_bytes(path) {
            0 => sound_entries(&rest).next().is_some(),
            durable_bytes => reader.offset < durable_bytes,
        };
        if is_damaged {
            return Self::salvage(path, header, parts).map(Some);
        }
        file.set_len(reader.offset)?;
        file.sync_data()?;
        let mut spool = Self::of_file(path, file, &header, reader.offset, count)?;
        for entry in unfinished.endings(&header, parts, |_| halt.clone()) {
            spool.append(&entry);
        }
        spool.sync()?;
        Ok(Some((spool, header)))
    }

    fn salvage(path: &Path, header: Header, parts: Range<u32>) -> io::Result<(Self, Header)> {
        let damaged = fs::read(path)?;
        let kept = path.with_extension(DAMAGED);
        files::write_whole(&kept, &damaged)?;
        tracing::warn!(run = header.id.0, kept = %kept.display(), "a spool is damaged");

        let first_offset = Reader::open(path)?.0.offset as usize;
        let (mut bytes, mut count) = (start_of(&header), 0);
        let mut add = |entry: &Entry| {
            frames::push(&mut bytes, &v1::Entry::from(entry));
            count += 1;
        };
        let (mut unfinished, mut endings) = (Unfinished::default(), BTreeMap::new());
        let sound = Vec::from_iter(sound_entries(&damaged[first_offset..]));
        let durable_bytes = (receipt::durable_bytes(path) as usize).saturating_sub(first_offset);
        let stand_ins = stand_ins(&sound, durable_bytes, receipt::durable_events(path));
        for (index, (_, entry)) in sound.into_iter().enumerate() {
            if let Some(StandIns { entry, count, .. }) =
                stand_ins.as_ref().filter(|it| it.index == index)
            {
                for _ in 0..*count {
                    add(entry);
                }
            }
            if let Event::Ended(ending) = entry.event {
                endings.insert(entry.part, ending);
            } else {
                unfinished.take_in(&entry);
                add(&entry);
            }
        }
        // What is left still proves a failure, but not a pass. A retry could hide a failure that was lost.
        let halt = |part: u32| {
            let lost = "its spool was damaged, and some of its results are lost";
            match endings.get(&part).filter(|ending| ending.outcome > Outcome::RigFailed) {
                Some(ending) => {
                    let reason = ending.reason.as_deref().unwrap_or_default();
                    Halt::new(ending.outcome, format!("{reason}; {lost}"))
                }
                None => Halt::new(Outcome::RigFailed, lost),
            }
        };
        unfinished.endings(&header, parts, halt).iter().for_each(add);
        let file = files::write_whole(path, &bytes)?;
        Ok((Self::of_file(path, file, &header, bytes.len() as u64, count)?, header))
    }
}

/// The events in `bytes` whose frames are sound, wherever those begin.
fn sound_entries(bytes: &[u8]) -> impl Iterator<Item = (Range<usize>, Entry)> {
    frames::salvage(bytes)
        .filter_map(|(place, payload)| Some((place, decode::<v1::Entry, _>(&payload).ok()?)))
}

/// Events that take the numbers of those that were lost. The coordinator drops any event whose number it
/// has, so those after the damage must keep theirs. Each says again that a step has begun, which changes nothing.
struct StandIns {
    /// The sound event that they come before.
    index: usize,
    count: u64,
    entry: Entry,
}

/// They all go in the last gap, so that no event gets a higher number than it had, and is stored twice.
fn stand_ins(
    sound: &[(Range<usize>, Entry)],
    durable_bytes: usize,
    durable_events: u64,
) -> Option<StandIns> {
    let durable = &sound[..sound.partition_point(|(place, _)| place.end <= durable_bytes)];
    // If the end is lost too, nothing says how many events each gap had.
    if durable.last()?.0.end != durable_bytes {
        return None;
    }
    let end_before = |index: usize| index.checked_sub(1).map_or(0, |before| durable[before].0.end);
    let index = (0..durable.len()).rfind(|index| durable[*index].0.start != end_before(*index))?;
    let entry = sound[index..].iter().find_map(|(_, entry)| match entry.event {
        Event::StepStarted(cell) | Event::Sampled(cell, _) | Event::StepEnded(cell, _) => {
            Some(Entry { part: entry.part, event: Event::StepStarted(cell) })
        }
        _ => None,
    })?;
    Some(StandIns { index, count: durable_events.saturating_sub(durable.len() as u64), entry })
}

impl Unfinished {
    fn take_in(&mut self, entry: &Entry) {
        match &entry.event {
            Event::StepStarted(cell) => _ = self.steps.entry(*cell).or_default(),
            Event::Sampled(cell, sample) => {
                self.steps.entry(*cell).or_default().get_or_insert_default().add_sample(sample);
            }
            Event::StepEnded(cell, _) => _ = self.steps.remove(cell),
            Event::Ended(_) => _ = self.ended_parts.insert(entry.part),
            _ => {}
        }
    }

    /// The events that end each of `parts` that is open. A broken step keeps what its samples measured.
    fn endings(
        &self,
        header: &Header,
        parts: Range<u32>,
        halt: impl Fn(u32) -> Halt,
    ) -> Vec<Entry> {
        let mut entries = Vec::new();
        for part in parts.filter(|part| !self.ended_parts.contains(part)) {
            let (bays, halt) = (header.bays_of(part), halt(part));
            for (cell, measurement) in self.steps.iter().filter(|(it, _)| bays.contains(&it.bay)) {
                let result = StepResult {
                    status: Status::Interrupted,
                    notes: vec![Note::not_completed(&halt.reason)],
                    measurement: measurement.clone(),
                };
                entries.push(Entry { part, event: Event::StepEnded(*cell, Box::new(result)) });
            }
            entries.push(Entry { part, event: Event::Ended(halt.ending(SystemTime::now())) });
        }
        entries
    }
}
