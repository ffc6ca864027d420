use ssdrig_model::event::{Event, Halt, Outcome, Status};
use ssdrig_model::results::Results;
use ssdrig_model::run::Run;
use ssdrig_plan_compiler::fixtures::finished_run;

use super::*;

fn spool_of(home: &Path, entries: &[Entry]) -> Spool {
    let folder = home.join("spool");
    let _ = fs::remove_file(folder.join("a.spool"));
    let mut spool = Spool::create(&folder, "a", &finished_run().0).unwrap();
    assert!(Spool::create(&folder, "a", &finished_run().0).is_err());
    entries.iter().for_each(|entry| spool.append(entry));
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

fn recovered_run(path: &Path) -> Run {
    Run::replay(finished_run().0, recovered_entries(path))
}

#[test]
fn a_write_that_a_crash_tore_is_dropped_and_is_not_called_damage() {
    let (home, (_, entries)) = (tempfile::tempdir().unwrap(), finished_run());
    let whole = fs::read(spool_of(home.path(), &entries[..5]).path()).unwrap();
    let durable_bytes = spool_of(home.path(), &entries[..4]).durable_bytes as usize;
    for cut in (durable_bytes..whole.len() - 8).step_by(7) {
        let path = spool_of(home.path(), &entries[..4]).path;
        fs::write(&path, [&whole[..cut], &[0; 40]].concat()).unwrap();
        let found = recovered_entries(&path);
        assert_eq!(found[..4], entries[..4]);
        assert_eq!(Run::replay(finished_run().0, found).reasons(), ["the agent died"]);
    }
}

#[test]
fn a_flipped_bit_costs_one_event_and_the_run_says_so() {
    let (home, (_, entries)) = (tempfile::tempdir().unwrap(), finished_run());
    let first_offset = spool_of(home.path(), &[]).durable_bytes as usize;
    let whole = fs::read(spool_of(home.path(), &entries).path()).unwrap();
    for offset in (first_offset..whole.len()).step_by(5) {
        let (path, mut bytes) = (spool_of(home.path(), &entries).path, whole.clone());
        bytes[offset] ^= 1 << (offset % 8);
        fs::write(&path, &bytes).unwrap();
        let found = recovered_entries(&path);
        let is_kept =
            |entry: &&Entry| found.contains(entry) || matches!(entry.event, Event::Ended(_));
        assert!(entries.iter().filter(is_kept).count() >= entries.len() - 1, "{offset}");
        assert!(Run::replay(finished_run().0, found).reasons()[0].contains("damaged"));
        assert_eq!(fs::read(path.with_extension("damaged")).unwrap(), bytes);
    }
}

#[test]
fn the_events_after_a_gap_keep_their_numbers() {
    let home = tempfile::tempdir().unwrap();
    let cell = ssdrig_model::event::Cell { bay: 0, step: 0, attempt: 1 };
    let sample = |progress| ssdrig_model::measurement::Sample { progress, ..Default::default() };
    let entries = Vec::from_iter(
        (0..100).map(|it| Entry { part: 0, event: Event::Sampled(cell, sample(it)) }),
    );
    let path = spool_of(home.path(), &entries).path;
    let mut bytes = fs::read(&path).unwrap();
    let end = bytes.len() - 500;
    bytes[end - 300..end].fill(0);
    fs::write(&path, bytes).unwrap();
    let found = recovered_entries(&path);
    let kept = (0..100).filter(|number| found[*number] == entries[*number]).count();
    assert!((60..100).contains(&kept) && found[99] == entries[99], "{kept}");
}

#[test]
fn a_spool_that_was_cut_between_two_events_is_damaged() {
    let (home, (_, entries)) = (tempfile::tempdir().unwrap(), finished_run());
    let cut = spool_of(home.path(), &entries[..3]).durable_bytes;
    let spool = spool_of(home.path(), &entries);
    spool.file.set_len(cut).unwrap();
    assert!(Reader::open(spool.path()).unwrap().0.read(0..100).is_err());
    let path = spool.path.clone();
    drop(spool);
    assert!(recovered_run(&path).reasons()[0].contains("damaged"));
}

#[test]
fn a_spool_is_missing_if_it_was_deleted_and_not_if_it_was_handed_over() {
    let home = tempfile::tempdir().unwrap();
    let missing = || missing(&home.path().join("spool")).unwrap().len();
    fs::remove_file(spool_of(home.path(), &[]).path()).unwrap();
    assert_eq!(missing(), 1);
    spool_of(home.path(), &[]).remove().unwrap();
    assert_eq!(missing(), 0);
}

#[test]
fn a_reader_follows_a_growing_spool_and_can_go_back() {
    let (folder, (_, entries)) = (tempfile::tempdir().unwrap(), finished_run());
    let mut spool = spool_of(folder.path(), &entries[..2]);
    let (mut reader, _) = Reader::open(spool.path()).unwrap();
    assert_eq!(reader.read(0..100).unwrap(), entries[..2]);
    entries[2..].iter().for_each(|entry| spool.append(entry));
    spool.sync().unwrap();
    assert_eq!(reader.read(3..100).unwrap(), entries[3..]);
    assert_eq!(reader.read(1..3).unwrap(), entries[1..3]);
}

#[test]
fn a_spool_with_a_writer_or_a_newer_format_is_left_alone() {
    let folder = tempfile::tempdir().unwrap();
    let spool = spool_of(folder.path(), &finished_run().1);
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
    let path = spool_of(home.path(), &finished_run().1[..4]).path;
    let run = recovered_run(&path);
    let row = Results::of(&run).rows.remove(0);
    assert_eq!((row.status, run.outcome()), (Status::Interrupted, Some(Outcome::RigFailed)));
    assert_eq!(row.measurement.unwrap().tallies.write.bytes, 100_000_000);
}
