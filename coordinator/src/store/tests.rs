use std::fs;
use std::time::{Duration, SystemTime};

use ssdrig_model::event::Event;
use ssdrig_model::fixtures::{drive, finished_run};
use ssdrig_model::ids::{PartId, RunId, RunKey};
use ssdrig_model::run::{Header, Run};
use ssdrig_model::session::{FromAgent, Hello};

use super::*;
use crate::fleet::{SessionId, Write};

fn open(home: &Path) -> Store {
    Store::try_open(home).unwrap().unwrap()
}

fn commit(store: &Store, writes: Vec<Write>) {
    store
        .change(|batch| writes.into_iter().try_for_each(|write| batch.write(store, write)))
        .unwrap();
}

fn import(store: &Store, key: u8) -> RunId {
    let (header, entries) = finished_run();
    store.import(Header { key: RunKey([key; 16]), ..header }, entries).unwrap()
}

#[test]
fn a_large_run_comes_back_whole_and_never_spills_into_unsynced_blobs() {
    let home = tempfile::tempdir().unwrap();
    let (mut header, mut entries) = finished_run();
    header.source.text += &"# a long plan\n".repeat(10_000);
    entries.splice(3..3, std::iter::repeat_n(entries[3].clone(), 50_000));
    open(home.path()).import(header.clone(), entries.clone()).unwrap();

    let store = open(home.path());
    let expected = Run::replay(header, entries);
    assert!(store.sampled_run(RunId(1), u32::MAX).unwrap().unwrap() == expected);
    assert!(store.run(RunId(1)).unwrap().unwrap().cells.values().all(|it| it.samples.is_empty()));
    assert_eq!(fs::read_dir(home.path().join("store/sled/blobs")).unwrap().count(), 0);
}

#[test]
fn an_import_is_stored_once_and_never_over_another_run() {
    let (home, (header, entries)) = (tempfile::tempdir().unwrap(), finished_run());
    let store = open(home.path());
    let other = Header { key: RunKey([2; 16]), ..header.clone() };
    let ids = [&header, &header, &other, &other]
        .map(|it| store.import(it.clone(), entries.clone()).unwrap().0);
    assert_eq!(ids, [1, 1, 2, 2]);
    let listed = |before| {
        store.summaries(RunId(before), 10).unwrap().iter().map(|it| it.id.0).collect::<Vec<_>>()
    };
    assert_eq!((listed(u64::MAX), listed(2)), (vec![2, 1], vec![1]));
}

#[test]
fn the_fleet_comes_back_with_its_leases_and_its_place_in_each_stream() {
    let (home, (header, entries)) = (tempfile::tempdir().unwrap(), finished_run());
    let now = SystemTime::UNIX_EPOCH;
    let session = SessionId(1);
    let part = PartId { run: header.key, index: 0, attempt: 1 };
    let mut pooled = drive("a");
    pooled.labels.insert("pool".into(), "a".into());
    let hello = Hello {
        host: "rig1".into(),
        agent_id: "1".into(),
        version: "0".into(),
        serial: 0,
        drives: vec![pooled],
        parts: vec![part],
    };
    let exchange = |first: Option<&Header>, count: usize| {
        let store = open(home.path());
        let mut fleet = store.fleet().unwrap();
        fleet.greet(session, hello.clone(), now).unwrap();
        first.inspect(|header| {
            fleet.submit((*header).clone(), fleet.select(&header.target).unwrap(), now)
        });
        commit(&store, fleet.poll(now).writes);
        assert_eq!(fleet.hosts()[0].leases["a"], RunId(1));
        fleet.hear(
            "rig1",
            session,
            FromAgent::Events { part, first: 0, entries: entries[2..][..count].into() },
            now,
        );
        commit(&store, fleet.poll(now).writes);
        (store.is_complete(part).unwrap(), store.sampled_run(RunId(1), u32::MAX).unwrap().unwrap())
    };
    assert!(!exchange(Some(&header), 2).0);
    let (complete, run) = exchange(None, entries.len() - 2);
    assert!(complete && run.cells == Run::replay(header.clone(), entries.clone()).cells);
    assert_eq!(open(home.path()).fleet().unwrap().open_runs().count(), 0);
}

#[test]
fn a_store_in_use_or_of_a_newer_format_is_left_alone() {
    let home = tempfile::tempdir().unwrap();
    let store = open(home.path());
    assert!(Store::try_open(home.path()).unwrap().is_none());
    drop(store);
    fs::remove_dir_all(home.path().join("store/sled")).unwrap();
    fs::write(home.path().join("store/format"), "2\n").unwrap();
    assert!(Store::try_open(home.path()).unwrap_err().to_string().contains("has format 2"));
    assert!(!home.path().join("store/sled").exists());
}

#[test]
fn the_journal_alone_brings_back_every_commit_and_never_half_of_one() {
    let home = tempfile::tempdir().unwrap();
    let after_power_cut = tempfile::tempdir().unwrap();
    let store = open(home.path());
    (1..=3).for_each(|key| _ = import(&store, key));
    let journal = fs::read(home.path().join("store/journal/1")).unwrap();
    fs::create_dir_all(after_power_cut.path().join("store/journal")).unwrap();
    fs::write(after_power_cut.path().join("store/journal/1"), &journal[..journal.len() - 1])
        .unwrap();
    let runs = |store: &Store| [1, 2, 3].map(|id| store.sampled_run(RunId(id), u32::MAX).unwrap());
    let [first, second, _] = runs(&store);
    assert!(first.is_some() && runs(&open(after_power_cut.path())) == [first, second, None]);
    assert_eq!(fs::read_dir(after_power_cut.path().join("store/journal")).unwrap().count(), 0);
}

#[test]
fn a_backup_has_what_was_committed_while_it_was_taken_and_a_damaged_one_restores_nothing() {
    let home = tempfile::tempdir().unwrap();
    let other = tempfile::tempdir().unwrap();
    let mut backup = Vec::new();
    let store = open(home.path());
    store.pin("a", "kept", Some(import(&store, 1))).unwrap();
    import(&store, 2);
    let mut chunks = 0;
    let send = |chunk: &[u8]| {
        // By the second chunk, the walk has been through everything.
        chunks += 1;
        if chunks == 2 {
            assert_eq!(
                (store.prune("a", SystemTime::now()).unwrap(), import(&store, 3)),
                (1, RunId(3))
            );
        }
        backup.write_all(chunk)
    };
    store.back_up(send).unwrap();
    for end in [10, backup.len() / 2, backup.len() - 1] {
        assert!(restore(&backup[..end], other.path(), true).is_err());
    }
    assert!(
        restore(&b"ssdrig backup 2\n"[..], other.path(), true)
            .unwrap_err()
            .to_string()
            .contains("has format 2")
    );
    assert_eq!(
        restore(&backup[..], other.path(), true).unwrap(),
        Restored { runs: 2, open_runs: 0 }
    );
    let runs = |store: &Store| [1, 2, 3].map(|id| store.sampled_run(RunId(id), u32::MAX).unwrap());
    assert_eq!(runs(&open(other.path())), runs(&store));
    assert!(
        restore(&backup[..], other.path(), true)
            .unwrap_err()
            .to_string()
            .contains("has a store already")
    );
}

#[test]
fn a_runs_age_counts_from_its_end() {
    let home = tempfile::tempdir().unwrap();
    let (store, (header, mut entries)) = (open(home.path()), finished_run());
    let day = |number: u64| header.submitted + Duration::from_secs(number * 86_400);
    let Event::Ended(ending) = &mut entries.last_mut().unwrap().event else { panic!() };
    ending.at = day(100);
    store.import(header.clone(), entries).unwrap();
    assert_eq!([99, 101].map(|it| store.prune("a", day(it)).unwrap()), [0, 1]);
}

#[test]
fn pruning_leaves_no_record_or_file_of_a_run_that_is_old_enough() {
    let home = tempfile::tempdir().unwrap();
    let store = open(home.path());
    import(&store, 1);
    let prune =
        |seconds| store.prune("a", SystemTime::UNIX_EPOCH + Duration::from_secs(seconds)).unwrap();
    assert_eq!([prune(0), prune(1)], [0, 1]);
    let tables: Vec<_> = store.records.keys(&[0], &[0xff]).map(|key| key.unwrap()[0]).collect();
    assert!(tables == [Table::Audit as u8] && !home.path().join("store/samples/0/1").exists());
}
