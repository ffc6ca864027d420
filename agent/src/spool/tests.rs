//! Tests of reading a spool, and of recovering one after a crash or damage.

use ssdrig_model::event::{Event, Halt, Outcome, RowId, StepStatus};
use ssdrig_model::ledger::{LedgerUpdate, Occasion};
use ssdrig_model::measurement::Sample;
use ssdrig_model::results::Results;
use ssdrig_model::run::Run;
use ssdrig_plan_compiler::fixtures::finished_run;

use super::*;

/// Writes a spool with these `entries` in `home`, in place of any that an earlier call wrote.
fn write_spool(home: &Path, entries: &[Entry]) -> Spool {
    let (header, _) = finished_run();
    let folder = home.join("spool");
    let _ = fs::remove_file(folder.join("a.spool"));

    let mut spool = Spool::create(&folder, "a", &header).unwrap();
    assert!(Spool::create(&folder, "a", &header).is_err(), "a spool is never overwritten");
    for entry in entries {
        spool.append(entry);
    }
    spool.sync().unwrap();
    spool
}

fn recover(path: &Path) -> io::Result<Option<(Spool, Header)>> {
    Spool::recover(path, None, &Halt::new(Outcome::RigFailed, "the agent died"))
}

fn recovered_entries(path: &Path) -> Vec<Entry> {
    let (spool, _) = recover(path).unwrap().unwrap();
    spool.entries().unwrap().map(Result::unwrap).collect()
}

fn replay(entries: Vec<Entry>) -> Run {
    let (header, _) = finished_run();
    Run::from_entries(header, entries)
}

#[test]
fn a_write_that_a_crash_tore_is_dropped_and_is_not_called_damage() {
    let home = tempfile::tempdir().unwrap();
    let (_, entries) = finished_run();
    let five_events = fs::read(write_spool(home.path(), &entries[..5]).path()).unwrap();
    let durable_bytes = write_spool(home.path(), &entries[..4]).durable_bytes as usize;

    // The receipt covers four events. The fifth is cut short at various places, and zeros follow
    // it.
    for cut in (durable_bytes..five_events.len() - 8).step_by(7) {
        let path = write_spool(home.path(), &entries[..4]).path;
        fs::write(&path, [&five_events[..cut], &[0; 40]].concat()).unwrap();

        let recovered = recovered_entries(&path);
        assert_eq!(recovered[..4], entries[..4]);
        assert_eq!(replay(recovered).reasons(), ["the agent died"]);
    }
}

#[test]
fn a_flipped_bit_costs_one_event_and_the_run_says_so() {
    let home = tempfile::tempdir().unwrap();
    let (_, entries) = finished_run();
    let first_event_offset = write_spool(home.path(), &[]).durable_bytes as usize;
    let intact_bytes = fs::read(write_spool(home.path(), &entries).path()).unwrap();

    for offset in (first_event_offset..intact_bytes.len()).step_by(5) {
        let path = write_spool(home.path(), &entries).path;
        let mut damaged_bytes = intact_bytes.clone();
        damaged_bytes[offset] ^= 1 << (offset % 8);
        fs::write(&path, &damaged_bytes).unwrap();

        // An ending is always replaced, so it does not count as lost.
        let recovered = recovered_entries(&path);
        let is_kept =
            |entry: &&Entry| recovered.contains(entry) || matches!(entry.event, Event::Ended(_));
        assert!(entries.iter().filter(is_kept).count() >= entries.len() - 1, "{offset}");
        assert!(replay(recovered).reasons()[0].contains("damaged"));
        assert_eq!(fs::read(path.with_extension("damaged")).unwrap(), damaged_bytes);
    }
}

#[test]
fn the_events_after_a_gap_keep_their_numbers() {
    let home = tempfile::tempdir().unwrap();
    let row_id = RowId { bay: 0, step: 0, attempt: 1 };
    let mut entries = Vec::new();
    for progress in 0..100 {
        let sample = Sample { progress_permille: progress, ..Sample::default() };
        entries.push(Entry { part: 0, event: Event::Sampled(row_id, sample) });
    }
    let path = write_spool(home.path(), &entries).path;

    let mut bytes = fs::read(&path).unwrap();
    let gap_end = bytes.len() - 500;
    bytes[gap_end - 300..gap_end].fill(0);
    fs::write(&path, bytes).unwrap();

    let recovered = recovered_entries(&path);
    let kept = (0..100).filter(|number| recovered[*number] == entries[*number]).count();
    assert!((60..100).contains(&kept), "{kept}");
    assert_eq!(recovered[99], entries[99]);
}

#[test]
fn a_spool_that_was_cut_between_two_events_is_damaged() {
    let home = tempfile::tempdir().unwrap();
    let (_, entries) = finished_run();
    let three_events_bytes = write_spool(home.path(), &entries[..3]).durable_bytes;
    let spool = write_spool(home.path(), &entries);
    spool.file.set_len(three_events_bytes).unwrap();

    let (mut reader, _) = SpoolReader::open(spool.path()).unwrap();
    assert!(reader.read(0..100).is_err());

    let path = spool.path.clone();
    drop(spool);
    assert!(replay(recovered_entries(&path)).reasons()[0].contains("damaged"));
}

#[test]
fn a_spool_is_missing_if_it_was_deleted_and_not_if_it_was_handed_over() {
    let home = tempfile::tempdir().unwrap();
    let missing_count = || find_missing(&home.path().join("spool")).unwrap().len();

    fs::remove_file(write_spool(home.path(), &[]).path()).unwrap();
    assert_eq!(missing_count(), 1);

    write_spool(home.path(), &[]).remove().unwrap();
    assert_eq!(missing_count(), 0);
}

#[test]
fn a_reader_follows_a_growing_spool_and_can_go_back() {
    let home = tempfile::tempdir().unwrap();
    let (_, entries) = finished_run();
    let mut spool = write_spool(home.path(), &entries[..2]);
    let (mut reader, _) = SpoolReader::open(spool.path()).unwrap();
    assert_eq!(reader.read(0..100).unwrap(), entries[..2]);

    for entry in &entries[2..] {
        spool.append(entry);
    }
    spool.sync().unwrap();
    assert_eq!(reader.read(3..100).unwrap(), entries[3..]);
    assert_eq!(reader.read(1..3).unwrap(), entries[1..3]);
}

#[test]
fn a_spool_with_a_writer_or_a_newer_format_is_left_alone() {
    let home = tempfile::tempdir().unwrap();
    let (_, entries) = finished_run();
    let spool = write_spool(home.path(), &entries);
    let path = spool.path().to_owned();
    assert!(recover(&path).unwrap().is_none());

    spool.file.write_all_at(&[2], MAGIC.len() as u64).unwrap();
    drop(spool);
    let before = fs::read(&path).unwrap();
    assert!(recover(&path).unwrap_err().to_string().contains("has format 2"));
    assert_eq!(fs::read(&path).unwrap(), before);
}

#[test]
fn an_interrupted_step_keeps_what_its_samples_measured() {
    let home = tempfile::tempdir().unwrap();
    let (_, entries) = finished_run();
    let path = write_spool(home.path(), &entries[..4]).path;

    let run = replay(recovered_entries(&path));
    let row = Results::from_run(&run).rows.remove(0);
    assert_eq!(row.status, StepStatus::Interrupted);
    assert_eq!(run.outcome(), Some(Outcome::RigFailed));
    assert_eq!(row.measurement.unwrap().tallies.write.bytes, 100_000_000);
}

#[test]
fn wrong_data_that_was_read_before_its_step_began_makes_the_run_inconclusive() {
    let home = tempfile::tempdir().unwrap();
    let (_, mut entries) = finished_run();
    let first_step = entries.iter().position(|entry| matches!(entry.event, Event::StepStarted(_)));
    entries.truncate(first_step.unwrap());
    let update = LedgerUpdate::without_changes(0, Occasion::WrongData(0));
    entries.push(Entry { part: 0, event: Event::LedgerUpdated(Box::new(update)) });
    let path = write_spool(home.path(), &entries).path;

    let run = replay(recovered_entries(&path));
    assert_eq!(run.outcome(), Some(Outcome::Unproven));
    assert!(run.reasons()[0].starts_with("a drive returned wrong data, and then the agent died"));
}
