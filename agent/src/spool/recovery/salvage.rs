//! Rebuilds a damaged spool (the append-only file of a run's events) from the events that are still
//! intact.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::Path;
use std::{fs, io};

use ssdrig_model::event::{Ending, Entry, Event, Halt, Outcome};
use ssdrig_model::header::Header;
use ssdrig_proto::{frames, v1};

use super::UnfinishedWork;
use crate::files;
use crate::spool::reader::decode;
use crate::spool::{DAMAGED_EXTENSION, Spool, SpoolReader, encode_empty_spool, receipt};

/// An event whose frame has passed its checksum.
pub(super) struct IntactEntry {
    /// Where the frame is, within the bytes that were searched.
    frame: Range<usize>,
    entry: Entry,
}

/// Events that fill the places of those that were lost.
///
/// The coordinator drops any event whose number it already has, so the events after the damage must
/// keep their numbers. Each placeholder is a `StepStarted` event, because repeating one changes
/// nothing.
struct Placeholders {
    /// The index of the intact event before which the placeholders go.
    before_index: usize,
    count: u64,
    entry: Entry,
}

/// Keeps a copy of the damaged spool at `path`, and replaces the spool with one that has its intact
/// events. Each of `parts` (the shares of the run that the spool holds) gets a new `Ended` event,
/// which says that results were lost.
pub(super) fn rebuild(path: &Path, header: &Header, parts: Range<u32>) -> io::Result<Spool> {
    let damaged_bytes = fs::read(path)?;
    let copy_path = path.with_extension(DAMAGED_EXTENSION);
    files::write_atomically(&copy_path, &damaged_bytes)?;
    tracing::warn!(run = header.id.0, kept = %copy_path.display(), "a spool is damaged");

    let (reader, _) = SpoolReader::open(path)?;
    let events_offset = reader.next.offset as usize;
    let intact: Vec<_> = intact_entries(&damaged_bytes[events_offset..]).collect();
    let durable_bytes = (receipt::durable_bytes(path) as usize).saturating_sub(events_offset);
    let placeholders = placeholders(&intact, durable_bytes, receipt::durable_events(path));

    let mut new_bytes = encode_empty_spool(header);
    let mut event_count = 0;
    let mut append = |entry: &Entry| {
        frames::push(&mut new_bytes, &v1::Entry::from(entry));
        event_count += 1;
    };

    let mut unfinished = UnfinishedWork::default();
    let mut original_endings = BTreeMap::new();
    for (index, IntactEntry { entry, .. }) in intact.into_iter().enumerate() {
        if let Some(placeholders) = &placeholders
            && placeholders.before_index == index
        {
            for _ in 0..placeholders.count {
                append(&placeholders.entry);
            }
        }
        if let Event::Ended(ending) = entry.event {
            original_endings.insert(entry.part, ending);
        } else {
            unfinished.record(&entry);
            append(&entry);
        }
    }
    for part in parts {
        let halt = halt_after_damage(original_endings.get(&part));
        for entry in unfinished.closing_entries(header, part, &halt) {
            append(&entry);
        }
    }

    let file = files::write_atomically(path, &new_bytes)?;
    Spool::from_locked_file(path, file, header, new_bytes.len() as u64, event_count)
}

/// Returns how a part with a damaged spool ends. `original` is the part's own `Ended` event, if
/// that survived.
///
/// The part ends as `RigFailed` (a failure of the test machine), unless its original outcome was
/// worse. The events that are left can still prove a failure, but they cannot prove a pass. The
/// part is not marked as interrupted either, because an interrupted part can be retried, and a
/// retry that passes could hide a failure whose events were lost.
fn halt_after_damage(original: Option<&Ending>) -> Halt {
    let damage = "its spool was damaged, and some of its results are lost";
    match original {
        Some(ending) if ending.outcome > Outcome::RigFailed => {
            let reason = ending.reason.as_deref().unwrap_or_default();
            Halt::new(ending.outcome, format!("{reason}; {damage}"))
        }
        _ => Halt::new(Outcome::RigFailed, damage),
    }
}

/// Returns the intact events in `bytes`, wherever their frames begin.
pub(super) fn intact_entries(bytes: &[u8]) -> impl Iterator<Item = IntactEntry> {
    frames::salvage(bytes).filter_map(|(frame, payload)| {
        let entry = decode::<v1::Entry, _>(&payload).ok()?;
        Some(IntactEntry { frame, entry })
    })
}

/// Works out the placeholders for a spool that had `durable_events` events in the first
/// `durable_bytes` after its header. Returns `None` if none are needed, or if they cannot be worked
/// out.
///
/// A *gap* is a stretch of damaged bytes between intact events. The placeholders all go in the last
/// gap, so that no event gets a higher number than it had. A higher number could make the
/// coordinator store the event twice.
fn placeholders(
    intact: &[IntactEntry],
    durable_bytes: usize,
    durable_events: u64,
) -> Option<Placeholders> {
    let durable = &intact[..intact.partition_point(|event| event.frame.end <= durable_bytes)];
    // If the last durable event is lost too, nothing says how many events each gap had.
    if durable.last()?.frame.end != durable_bytes {
        return None;
    }

    let mut after_last_gap = None;
    let mut previous_end = 0;
    for (index, event) in durable.iter().enumerate() {
        if event.frame.start != previous_end {
            after_last_gap = Some(index);
        }
        previous_end = event.frame.end;
    }
    let before_index = after_last_gap?;

    // The placeholders name the next step that the intact events mention.
    for IntactEntry { entry, .. } in &intact[before_index..] {
        if let Event::StepStarted(row_id)
        | Event::Sampled(row_id, _)
        | Event::StepEnded(row_id, _) = entry.event
        {
            return Some(Placeholders {
                before_index,
                count: durable_events.saturating_sub(durable.len() as u64),
                entry: Entry { part: entry.part, event: Event::StepStarted(row_id) },
            });
        }
    }
    None
}
