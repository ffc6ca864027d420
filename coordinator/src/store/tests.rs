//! Tests of the store as a whole, each in a temporary home.

use std::fs;
use std::io::Write as _;
use std::ops::Range;
use std::path::Path;
use std::time::{Duration, SystemTime};

use ssdrig_model::event::{Entry, Event, Outcome, RowId};
use ssdrig_model::fixtures::{drive, ended};
use ssdrig_model::header::Header;
use ssdrig_model::ids::{PartId, RunId, RunKey};
use ssdrig_model::measurement::Sample;
use ssdrig_model::run::Run;
use ssdrig_model::timeline::TimelineDetail;
use ssdrig_plan_compiler::fixtures::{finished_run, header};

use super::folder::{copy_files, files_in};
use super::layout::EventPosition;
use super::*;
use crate::fleet::FleetWrite;

fn open(home: &Path) -> Store {
    Store::try_open(home, OpenedFor::Command).unwrap().unwrap()
}

fn import_entries(store: &Store, header: Header, entries: &[Entry]) -> RunId {
    let mut import = store.begin_import(header).unwrap();
    for entry in entries {
        import.add(entry).unwrap();
    }
    import.finish(None).unwrap()
}

/// Imports a finished run whose key is made of the byte `key`.
fn import_run(store: &Store, key: u8) -> RunId {
    let (header, entries) = finished_run();
    import_entries(store, Header { key: RunKey([key; 16]), ..header }, &entries)
}

fn read_samples(store: &Store, id: u64) -> Vec<(RowId, Sample)> {
    let (samples, _) = store.samples(RunId(id)).unwrap();
    samples.map(Result::unwrap).collect()
}

type RunWithSamples = (Option<Run>, Vec<(RowId, Sample)>);

fn first_three_runs(store: &Store) -> [RunWithSamples; 3] {
    std::array::from_fn(|index| {
        let id = index as u64 + 1;
        (store.run(RunId(id)).unwrap(), read_samples(store, id))
    })
}

/// Copies a home whose store is open, which gives the files that killing its process would leave.
fn copy_as_if_killed(home: &Path) -> tempfile::TempDir {
    let copy = tempfile::tempdir().unwrap();
    copy_files(home, copy.path()).unwrap();
    copy
}

fn flip_bit(path: &Path, offset: usize) {
    let mut bytes = fs::read(path).unwrap();
    bytes[offset] ^= 1;
    fs::write(path, bytes).unwrap();
}

/// Makes up the sample for the given `second` of a step in bay 0.
fn sample_at(step: u32, second: u64) -> (RowId, Sample) {
    let length = Duration::from_secs(1);
    let mut sample = Sample { end: length * (second as u32 + 1), length, ..Sample::default() };
    sample.tallies.write.ios = 1 + second * 7919 % 100;
    sample.tallies.write.bytes = sample.tallies.write.ios * 4096;
    (RowId { bay: 0, step, attempt: 1 }, sample)
}

fn samples_during(step: u32, seconds: Range<u64>) -> Vec<(RowId, Sample)> {
    seconds.map(|second| sample_at(step, second)).collect()
}

/// Commits run 1 as an open run, whose two steps are streams.
fn start_run(store: &Store) -> Header {
    let plan = "step = [{ do = 'random-write', duration = '1d', \
                stream = [{ name = 'a' }, { name = 'b' }] }]";
    let header = header(plan, 1);
    let summary = Run::new(header.clone()).summary();

    let mut batch = Batch::default();
    batch
        .add_fleet_write(store, FleetWrite::RunOpened(header.clone().into()), SystemTime::now())
        .unwrap();
    batch.add_fleet_write(store, FleetWrite::Summary(summary), SystemTime::now()).unwrap();
    store.commit(batch).unwrap();
    header
}

/// Commits samples of run 1, after which `events` of its part's events are stored.
fn commit_samples(store: &Store, samples: &[(RowId, Sample)], events: u64) {
    let mut batch = Batch::default();
    let samples = samples.iter().map(|(row_id, sample)| (*row_id, sample));
    batch.add_samples(RunId(1), samples, EventPosition { attempt: 1, events });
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
    let expected = Run::from_entries(header.clone(), entries);
    let (timeline, _) = store.timeline(&header, &store.bays(RunId(1)).unwrap()[0]).unwrap();
    let mut run = store.run(RunId(1)).unwrap().unwrap();
    run.timelines.insert(0, timeline);
    assert!(run == expected);
    assert_eq!(read_samples(&store, 1).len(), 50_000);
    assert_eq!(fs::read_dir(home.path().join("store/sled/blobs")).unwrap().count(), 0);
}

#[test]
fn an_import_is_stored_once_and_never_over_another_run() {
    let home = tempfile::tempdir().unwrap();
    let store = open(home.path());
    assert_eq!(import_run(&store, 1), RunId(1));
    assert_eq!(import_run(&store, 1), RunId(1));
    assert_eq!(import_run(&store, 2), RunId(2));
    assert_eq!(import_run(&store, 2), RunId(2));

    let listed_before = |before| -> Vec<u64> {
        store.summaries(RunId(before), 10).unwrap().iter().map(|summary| summary.id.0).collect()
    };
    assert_eq!(listed_before(u64::MAX), [2, 1]);
    assert_eq!(listed_before(2), [1]);
}

#[test]
fn interleaved_streams_are_read_one_after_the_other_whether_flushed_or_not() {
    let home = tempfile::tempdir().unwrap();
    let store = open(home.path());
    start_run(&store);
    for second in 0..700 {
        commit_samples(&store, &[sample_at(0, second), sample_at(1, second)], 2 * second + 2);
        if second == 400 {
            store.flush_samples(0).unwrap();
        }
    }

    let expected = [samples_during(0, 0..700), samples_during(1, 0..700)].concat();
    assert!(read_samples(&store, 1) == expected);
    let killed = copy_as_if_killed(home.path());
    assert!(read_samples(&open(killed.path()), 1) == expected);
    assert_eq!(open(killed.path()).open_runs().unwrap()[0].stored_events, [1400]);
}

#[test]
fn a_cursor_gets_each_sample_once_although_samples_are_flushed_between_reads() {
    let home = tempfile::tempdir().unwrap();
    let store = open(home.path());
    start_run(&store);
    let all_samples = samples_during(0, 0..3000);

    let mut cursor = SampleCursor::default();
    let mut received = Vec::new();
    for (round, samples) in all_samples.chunks(100).enumerate() {
        commit_samples(&store, samples, 0);
        if round % 4 == 3 {
            store.flush_samples(0).unwrap();
        }
        if round % 3 == 2 {
            let bay = store.bays(RunId(1)).unwrap().remove(0);
            loop {
                let (new_samples, _) = bay.read_after(&mut cursor, 150).unwrap();
                if new_samples.is_empty() {
                    break;
                }
                received.extend(new_samples);
            }
        }
    }
    assert!(received == all_samples);
}

#[test]
fn a_chart_of_a_long_run_reads_its_saved_timeline_and_not_its_early_samples() {
    let home = tempfile::tempdir().unwrap();
    let store = open(home.path());
    let detail = TimelineDetail::for_one_bay(&start_run(&store));
    for samples in samples_during(0, 0..40_000).chunks(10_000) {
        commit_samples(&store, samples, 0);
        store.flush_samples(0).unwrap();
    }
    commit_samples(&store, &[sample_at(0, 40_000)], 0);
    let bay = store.bays(RunId(1)).unwrap().remove(0);
    let expected = bay.timeline(detail).unwrap();

    // Damage to an early sample goes unnoticed, because the saved timeline covers it.
    flip_bit(&bay.samples_path(), 100);
    assert!(bay.timeline(detail).unwrap() == expected);

    // With the damage undone, the samples alone give the same timeline.
    flip_bit(&bay.samples_path(), 100);
    fs::remove_file(bay.timeline_path()).unwrap();
    assert!(bay.timeline(detail).unwrap() == expected);
}

#[test]
fn a_log_that_is_rewritten_while_commits_go_on_has_them_all() {
    let home = tempfile::tempdir().unwrap();
    let store = open(home.path());
    start_run(&store);
    let all_samples = samples_during(0, 0..200);

    std::thread::scope(|scope| {
        let writer = scope.spawn(|| {
            for (index, sample) in all_samples.iter().enumerate() {
                commit_samples(&store, &[*sample], 0);
                if index % 7 == 0 {
                    store.flush_samples(0).unwrap();
                }
            }
        });
        while !writer.is_finished() {
            store.records().rewrite_log().unwrap();
        }
    });

    let killed = copy_as_if_killed(home.path());
    assert!(read_samples(&open(killed.path()), 1) == all_samples);
}

#[test]
fn a_store_in_use_or_of_a_newer_format_is_left_alone() {
    let home = tempfile::tempdir().unwrap();
    let store = open(home.path());
    assert!(Store::try_open(home.path(), OpenedFor::Command).unwrap().is_none());
    drop(store);

    fs::remove_dir_all(home.path().join("store/sled")).unwrap();
    for name in ["store/format", "store/format.copy"] {
        fs::write(home.path().join(name), "3\n").unwrap();
    }
    let refusal = Store::try_open(home.path(), OpenedFor::Repair).unwrap_err();
    assert!(refusal.to_string().contains("has format 3"));
    assert!(!home.path().join("store/sled").exists());
}

#[test]
fn the_log_alone_brings_back_every_commit_and_never_half_of_one() {
    let home = tempfile::tempdir().unwrap();
    let store = open(home.path());
    let log_copy = |home: &Path, copy| files_in(&home.join("store/log")).unwrap().remove(copy);
    import_run(&store, 1);
    import_run(&store, 2);
    let expected = first_three_runs(&store);
    let second_copy = fs::read(log_copy(home.path(), 1)).unwrap();

    // The third run's commit is torn in the first copy, and has not reached the second.
    import_run(&store, 3);
    let killed = copy_as_if_killed(home.path());
    let first_copy = fs::read(log_copy(home.path(), 0)).unwrap();
    fs::write(log_copy(killed.path(), 0), &first_copy[..first_copy.len() - 1]).unwrap();
    fs::write(log_copy(killed.path(), 1), second_copy).unwrap();

    let recovered = open(killed.path());
    assert!(first_three_runs(&recovered) == expected);
    assert_eq!(recovered.check(|| {}).unwrap().damage, []);
}

#[test]
fn a_commit_that_both_copies_have_lost_needs_a_repair_which_saves_the_other_runs() {
    let home = tempfile::tempdir().unwrap();
    let store = open(home.path());
    import_run(&store, 1);
    let second_run_offset = store.records().lock_writer().unwrap().log.bytes as usize;
    import_run(&store, 2);
    import_run(&store, 3);
    let killed = copy_as_if_killed(home.path());
    let [first_run, _, third_run] = first_three_runs(&store);
    for copy in files_in(&killed.path().join("store/log")).unwrap() {
        flip_bit(&copy, second_run_offset);
    }

    let refusal = Store::try_open(killed.path(), OpenedFor::Command);
    assert!(matches!(refusal, Err(StoreError::Damaged(_))));

    let repaired = Store::try_open(killed.path(), OpenedFor::Repair).unwrap().unwrap();
    let report = repaired.repair("a").unwrap();
    let damaged_runs: Vec<_> = report.damage.iter().filter_map(|damage| damage.run).collect();
    assert_eq!(damaged_runs, [RunId(2)]);
    assert!(first_three_runs(&repaired) == [first_run, (None, Vec::new()), third_run]);
    assert!(matches!(repaired.missing_run_error(RunId(2)), StoreError::Lost(_)));
    let kept_files = files_in(&repaired.damaged_folder()).unwrap();
    assert!(kept_files.iter().any(|path| path.ends_with("a")));
}

#[test]
fn a_backup_is_of_one_moment_although_runs_come_and_go_while_it_is_taken() {
    let home = tempfile::tempdir().unwrap();
    let store = open(home.path());
    store.pin("a", "kept", import_run(&store, 1)).unwrap();
    import_run(&store, 2);

    let path = home.path().join("backup");
    let mut file = fs::File::create(&path).unwrap();
    let mut is_first_chunk = true;
    let send = |chunk: &[u8]| {
        if is_first_chunk {
            is_first_chunk = false;
            assert_eq!(store.prune("a", SystemTime::now()).unwrap(), 1);
            assert_eq!(import_run(&store, 3), RunId(3));
        }
        file.write_all(chunk)
    };
    assert_eq!(store.back_up(send).unwrap(), []);

    let other_home = tempfile::tempdir().unwrap();
    let report = restore(&path, other_home.path(), true).unwrap();
    assert_eq!(report.runs, 1);
    assert_eq!(report.damage, []);
    assert!(first_three_runs(&open(other_home.path()))[0] == first_three_runs(&store)[0]);

    let second_restore = restore(&path, other_home.path(), true).unwrap_err();
    assert!(second_restore.to_string().contains("has a store already"));

    fs::write(&path, "ssdrig backup 3\n").unwrap();
    let newer_format = restore(&path, other_home.path(), false).unwrap_err();
    assert!(newer_format.to_string().contains("has format 3"));
}

#[test]
fn a_runs_age_counts_from_when_the_store_got_its_end() {
    let home = tempfile::tempdir().unwrap();
    let store = open(home.path());
    // By its own clock, this run ended in 1970.
    import_run(&store, 1);

    let hour = Duration::from_secs(3600);
    assert_eq!(store.prune("a", SystemTime::now() - hour).unwrap(), 0);
    assert_eq!(store.prune("a", SystemTime::now() + hour).unwrap(), 1);
}

#[test]
fn pruning_leaves_nothing_of_a_run_except_that_its_number_is_used() {
    let home = tempfile::tempdir().unwrap();
    let store = open(home.path());
    import_run(&store, 1);
    store.prune("a", SystemTime::now()).unwrap();

    let tables: Vec<_> = store.records().all_keys().map(|key| key.unwrap()[0]).collect();
    assert_eq!(tables, [Table::Audit as u8, Table::HighestRetiredRunId as u8]);
    assert_eq!(store.highest_retired_run_id().unwrap(), RunId(1));
    assert_eq!(files_in(&home.path().join("store/bays")).unwrap(), [] as [PathBuf; 0]);
}

#[test]
fn the_parts_of_a_forgotten_run_make_one_run_in_any_order_and_only_from_their_own_hosts() {
    let home = tempfile::tempdir().unwrap();
    let store = open(home.path());
    let header = header("step = [{ do = 'fill' }]", 2);
    let deliver = |index, attempt, host| {
        let mut import = store.begin_import(header.clone()).unwrap();
        let (_, sample) = sample_at(0, 0);
        let sampled = Event::Sampled(RowId { bay: index, step: 0, attempt }, sample);
        for event in [Event::Placed(vec![drive("a")]), sampled, ended(Outcome::Passed)] {
            import.add(&Entry { part: index, event }).unwrap();
        }
        import.finish_part(PartId { run: header.key, index, attempt }, host, "agent")
    };
    let run = || store.run(RunId(1)).unwrap().unwrap();

    assert!(deliver(1, 2, "another").is_err());
    deliver(1, 2, "rig1").unwrap();
    assert_eq!(run().outcome(), Some(Outcome::RigFailed));
    assert_eq!(run().parts[1].attempt(), 2);

    // Delivering the same part again changes nothing.
    for _ in 0..2 {
        assert_eq!(deliver(0, 1, "rig1").unwrap(), RunId(1));
    }
    assert_eq!(run().outcome(), Some(Outcome::Passed));
    assert_eq!(read_samples(&store, 1).len(), 2);
}
