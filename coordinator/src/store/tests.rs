use std::fs;
use std::io::Write as _;
use std::path::Path;
use std::time::{Duration, SystemTime};

use ssdrig_model::event::{Cell, Entry, Event, Outcome};
use ssdrig_model::fixtures::{drive, ended};
use ssdrig_model::ids::{PartId, RunId, RunKey};
use ssdrig_model::measurement::Sample;
use ssdrig_model::run::{Header, Run};
use ssdrig_model::timeline::Detail;
use ssdrig_plan_compiler::fixtures::{finished_run, header};

use super::folder::files_in;
use super::layout::StreamPlace;
use super::*;
use crate::fleet::Write;

fn open(home: &Path) -> Store {
    Store::try_open(home, Purpose::Command).unwrap().unwrap()
}

fn import_entries(store: &Store, header: Header, entries: &[Entry]) -> RunId {
    let mut import = store.begin_import(header).unwrap();
    entries.iter().for_each(|entry| import.add(entry).unwrap());
    import.finish(None).unwrap()
}

fn import(store: &Store, key: u8) -> RunId {
    let (header, entries) = finished_run();
    import_entries(store, Header { key: RunKey([key; 16]), ..header }, &entries)
}

fn samples(store: &Store, id: u64) -> Vec<(Cell, Sample)> {
    store.samples(RunId(id)).unwrap().0.map(Result::unwrap).collect()
}

/// The first three runs, each with its samples.
type RunWithSamples = (Option<Run>, Vec<(Cell, Sample)>);

fn contents(store: &Store) -> [RunWithSamples; 3] {
    [1, 2, 3].map(|id| (store.run(RunId(id)).unwrap(), samples(store, id)))
}

/// A new home with the files that a kill would leave of this one.
fn as_killed(home: &Path) -> tempfile::TempDir {
    let copy = tempfile::tempdir().unwrap();
    for path in files_in(home).unwrap() {
        let to = copy.path().join(path.strip_prefix(home).unwrap());
        fs::create_dir_all(to.parent().unwrap()).unwrap();
        fs::copy(path, to).unwrap();
    }
    copy
}

fn flip(path: &Path, offset: usize) {
    let mut bytes = fs::read(path).unwrap();
    bytes[offset] ^= 1;
    fs::write(path, bytes).unwrap();
}

fn second(step: u32, number: u64) -> (Cell, Sample) {
    let length = Duration::from_secs(1);
    let mut sample = Sample { end: length * (number as u32 + 1), length, ..Sample::default() };
    sample.tallies.write.ios = 1 + number * 7919 % 100;
    sample.tallies.write.bytes = sample.tallies.write.ios * 4096;
    (Cell { bay: 0, step, attempt: 1 }, sample)
}

/// Commits the header of an open run 1, whose two steps are streams.
fn open_run(store: &Store) -> Header {
    let plan = "step = [{ do = 'random-write', duration = '1d', stream = [{ name = 'a' }, { name = 'b' }] }]";
    let (header, mut batch) = (header(plan, 1), Batch::default());
    for write in
        [Write::Opened(header.clone().into()), Write::Summary(Run::new(header.clone()).summary())]
    {
        batch.write(store, write, SystemTime::now()).unwrap();
    }
    store.commit(batch).unwrap();
    header
}

fn append(store: &Store, samples: &[(Cell, Sample)], events: u64) {
    let mut batch = Batch::default();
    let samples = samples.iter().map(|(cell, sample)| (*cell, sample));
    batch.add_samples(RunId(1), samples, StreamPlace { attempt: 1, events });
    store.commit(batch).unwrap();
}

#[test]
fn a_large_run_comes_back_whole_and_never_spills_into_sleds_blobs() {
    let home = tempfile::tempdir().unwrap();
    let (mut header, mut entries) = finished_run();
    header.source.text += &"# a long plan\n".repeat(10_000);
    entries.splice(3..3, std::iter::repeat_n(entries[3].clone(), 49_999));
    import_entries(&open(home.path()), header.clone(), &entries);

    let store = open(home.path());
    let expected = Run::replay(header.clone(), entries);
    let timeline = store.timeline(&header, &store.bays(RunId(1)).unwrap()[0]).unwrap().0;
    let mut run = store.run(RunId(1)).unwrap().unwrap();
    run.timelines.insert(0, timeline);
    assert!(run == expected);
    assert_eq!(samples(&store, 1).len(), 50_000);
    assert_eq!(fs::read_dir(home.path().join("store/sled/blobs")).unwrap().count(), 0);
}

#[test]
fn an_import_is_stored_once_and_never_over_another_run() {
    let home = tempfile::tempdir().unwrap();
    let store = open(home.path());
    assert_eq!([1, 1, 2, 2].map(|key| import(&store, key).0), [1, 1, 2, 2]);
    let listed = |before| {
        Vec::from_iter(store.summaries(RunId(before), 10).unwrap().iter().map(|it| it.id.0))
    };
    assert_eq!((listed(u64::MAX), listed(2)), (vec![2, 1], vec![1]));
}

#[test]
fn streams_that_came_in_turns_are_read_one_after_the_other_whether_filed_or_not() {
    let home = tempfile::tempdir().unwrap();
    let store = open(home.path());
    open_run(&store);
    for number in 0..700 {
        append(&store, &[second(0, number), second(1, number)], 2 * number + 2);
        if number == 400 {
            store.file_samples(0).unwrap();
        }
    }
    let expected = Vec::from_iter(
        [0, 1].into_iter().flat_map(|step| (0..700).map(move |it| second(step, it))),
    );
    assert!(samples(&store, 1) == expected);
    let killed = as_killed(home.path());
    assert!(samples(&open(killed.path()), 1) == expected);
    assert_eq!(open(killed.path()).open_runs().unwrap()[0].stored, [1400]);
}

#[test]
fn a_follower_gets_each_sample_once_though_they_are_filed_under_it() {
    let home = tempfile::tempdir().unwrap();
    let (store, mut bookmark, mut heard) = (open(home.path()), Bookmark::default(), Vec::new());
    open_run(&store);
    let all = Vec::from_iter((0..3000).map(|number| second(0, number)));
    for (round, samples) in all.chunks(100).enumerate() {
        append(&store, samples, 0);
        if round % 4 == 3 {
            store.file_samples(0).unwrap();
        }
        if round % 3 == 2 {
            let bay = store.bays(RunId(1)).unwrap().remove(0);
            while let (new, _) = bay.read_on(&mut bookmark, 150).unwrap()
                && !new.is_empty()
            {
                heard.extend(new);
            }
        }
    }
    assert!(heard == all);
}

#[test]
fn a_chart_of_a_long_run_reads_its_saved_timeline_and_not_its_early_samples() {
    let home = tempfile::tempdir().unwrap();
    let store = open(home.path());
    let detail = Detail::for_one_bay(&open_run(&store));
    for part in 0..4 {
        append(&store, &Vec::from_iter((0..10_000).map(|it| second(0, part * 10_000 + it))), 0);
        store.file_samples(0).unwrap();
    }
    append(&store, &[second(0, 40_000)], 0);
    let bay = store.bays(RunId(1)).unwrap().remove(0);
    let whole = bay.timeline(detail).unwrap();
    flip(&bay.path(), 100);
    assert!(bay.timeline(detail).unwrap() == whole);
    flip(&bay.path(), 100);
    fs::remove_file(bay.timeline_path()).unwrap();
    assert!(bay.timeline(detail).unwrap() == whole);
}

#[test]
fn a_log_that_is_rewritten_while_commits_go_on_has_them_all() {
    let home = tempfile::tempdir().unwrap();
    let store = open(home.path());
    open_run(&store);
    let all = Vec::from_iter((0..200).map(|number| second(0, number)));
    std::thread::scope(|scope| {
        let writer = scope.spawn(|| {
            for (number, sample) in all.iter().enumerate() {
                append(&store, &[*sample], 0);
                if number % 7 == 0 {
                    store.file_samples(0).unwrap();
                }
            }
        });
        while !writer.is_finished() {
            store.0.records.rewrite_log().unwrap();
        }
    });
    assert!(samples(&open(as_killed(home.path()).path()), 1) == all);
}

#[test]
fn a_store_in_use_or_of_a_newer_format_is_left_alone() {
    let home = tempfile::tempdir().unwrap();
    let store = open(home.path());
    assert!(Store::try_open(home.path(), Purpose::Command).unwrap().is_none());
    drop(store);
    fs::remove_dir_all(home.path().join("store/sled")).unwrap();
    for name in ["store/format", "store/format.copy"] {
        fs::write(home.path().join(name), "3\n").unwrap();
    }
    let refusal = Store::try_open(home.path(), Purpose::Repair).unwrap_err();
    assert!(refusal.to_string().contains("has format 3"));
    assert!(!home.path().join("store/sled").exists());
}

#[test]
fn the_log_alone_brings_back_every_commit_and_never_half_of_one() {
    let home = tempfile::tempdir().unwrap();
    let store = open(home.path());
    let log = |home: &Path, copy| files_in(&home.join("store/log")).unwrap().remove(copy);
    (1..=2).for_each(|key| _ = import(&store, key));
    let (expected, second_copy) = (contents(&store), fs::read(log(home.path(), 1)).unwrap());
    import(&store, 3);
    let killed = as_killed(home.path());
    let first_copy = fs::read(log(home.path(), 0)).unwrap();
    fs::write(log(killed.path(), 0), &first_copy[..first_copy.len() - 1]).unwrap();
    fs::write(log(killed.path(), 1), second_copy).unwrap();
    let recovered = open(killed.path());
    assert!(contents(&recovered) == expected);
    assert_eq!(recovered.check(|| {}).unwrap().damage, []);
}

#[test]
fn a_commit_that_both_copies_have_lost_needs_a_repair_which_saves_the_other_runs() {
    let home = tempfile::tempdir().unwrap();
    let store = open(home.path());
    import(&store, 1);
    let second_commit = store.0.records.writer().unwrap().log.bytes as usize;
    (2..=3).for_each(|key| _ = import(&store, key));
    let (killed, [first, _, third]) = (as_killed(home.path()), contents(&store));
    for copy in files_in(&killed.path().join("store/log")).unwrap() {
        flip(&copy, second_commit);
    }
    assert!(matches!(
        Store::try_open(killed.path(), Purpose::Command),
        Err(StoreError::Damaged(_))
    ));
    let repaired = Store::try_open(killed.path(), Purpose::Repair).unwrap().unwrap();
    let named = Vec::from_iter(repaired.repair("a").unwrap().damage.iter().filter_map(|it| it.run));
    assert_eq!(named, [RunId(2)]);
    assert!(contents(&repaired) == [first, (None, Vec::new()), third]);
    assert!(matches!(repaired.no_run(RunId(2)), StoreError::Lost(_)));
    assert!(files_in(&repaired.damaged_folder()).unwrap().iter().any(|it| it.ends_with("a")));
}

#[test]
fn a_backup_is_of_one_moment_though_runs_come_and_go_while_it_is_taken() {
    let (home, other) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let (store, path) = (open(home.path()), home.path().join("backup"));
    store.pin("a", "kept", import(&store, 1)).unwrap();
    import(&store, 2);
    let (mut file, mut is_first) = (fs::File::create(&path).unwrap(), true);
    let send = |chunk: &[u8]| {
        if std::mem::take(&mut is_first) {
            assert_eq!(store.prune("a", SystemTime::now()).unwrap(), 1);
            assert_eq!(import(&store, 3), RunId(3));
        }
        file.write_all(chunk)
    };
    assert_eq!(store.back_up(send).unwrap(), []);
    let restored = restore(&path, other.path(), true).unwrap();
    assert_eq!((restored.runs, restored.damage), (1, Vec::new()));
    assert!(contents(&open(other.path()))[0] == contents(&store)[0]);
    assert!(
        restore(&path, other.path(), true).unwrap_err().to_string().contains("has a store already")
    );
    fs::write(&path, "ssdrig backup 3\n").unwrap();
    assert!(restore(&path, other.path(), false).unwrap_err().to_string().contains("has format 3"));
}

#[test]
fn a_runs_age_counts_from_when_the_store_got_its_end() {
    let home = tempfile::tempdir().unwrap();
    let (store, hour) = (open(home.path()), Duration::from_secs(3600));
    // By its own clock, this run ended in 1970.
    import(&store, 1);
    let pruned = [SystemTime::now() - hour, SystemTime::now() + hour]
        .map(|it| store.prune("a", it).unwrap());
    assert_eq!(pruned, [0, 1]);
}

#[test]
fn pruning_leaves_nothing_of_a_run_but_that_its_number_is_used() {
    let home = tempfile::tempdir().unwrap();
    let store = open(home.path());
    import(&store, 1);
    store.prune("a", SystemTime::now()).unwrap();
    let tables: Vec<_> = store.0.records.keys(&[0], &[0xff]).map(|key| key.unwrap()[0]).collect();
    assert_eq!(tables, [Table::Audit as u8, Table::LastUsedId as u8]);
    assert_eq!(store.last_used_id().unwrap(), RunId(1));
    assert_eq!(files_in(&home.path().join("store/bays")).unwrap(), [] as [PathBuf; 0]);
}

#[test]
fn the_parts_of_a_forgotten_run_make_one_run_in_any_order_and_only_from_their_own_hosts() {
    let home = tempfile::tempdir().unwrap();
    let (store, header) = (open(home.path()), header("step = [{ do = 'fill' }]", 2));
    let deliver = |index, attempt, host| {
        let mut import = store.begin_import(header.clone()).unwrap();
        let sample = Event::Sampled(Cell { bay: index, step: 0, attempt }, second(0, 0).1);
        for event in [Event::Placed(vec![drive("a")]), sample, ended(Outcome::Passed)] {
            import.add(&Entry { part: index, event }).unwrap();
        }
        import.finish_part(PartId { run: header.key, index, attempt }, host, "agent")
    };
    let run = || store.run(RunId(1)).unwrap().unwrap();
    assert!(deliver(1, 2, "another").is_err());
    deliver(1, 2, "rig1").unwrap();
    assert_eq!((run().outcome(), run().parts[1].attempt()), (Some(Outcome::RigFailed), 2));
    for _ in 0..2 {
        assert_eq!(deliver(0, 1, "rig1").unwrap(), RunId(1));
    }
    assert_eq!((run().outcome(), samples(&store, 1).len()), (Some(Outcome::Passed), 2));
}
