use std::time::SystemTime;

use ssdrig_model::fixtures::{drive, finished_run};
use ssdrig_model::ids::RunKey;
use ssdrig_model::session::{FromAgent, Hello};

use super::*;
use crate::fleet::SessionId;

fn open(home: &Path) -> Store {
    Store::try_open(home).unwrap().unwrap()
}

#[test]
fn a_large_run_comes_back_whole_and_never_spills_into_unsynced_blobs() {
    let (home, (mut header, mut entries)) = (tempfile::tempdir().unwrap(), finished_run());
    header.source.text += &"# a long plan\n".repeat(10_000);
    entries.splice(3..3, std::iter::repeat_n(entries[3].clone(), 50_000));
    open(home.path()).import(header.clone(), entries.clone()).unwrap();

    let store = open(home.path());
    let expected = Run::replay(header, entries);
    assert!(store.run(RunId(1), true).unwrap().unwrap() == expected);
    assert!(
        store.run(RunId(1), false).unwrap().unwrap().cells.values().all(|it| it.samples.is_empty())
    );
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
    let (now, session, part) = (SystemTime::UNIX_EPOCH, SessionId(1), header.part_id(0));
    let mut pooled = drive("a");
    pooled.labels.insert("pool".into(), "a".into());
    let hello = Hello {
        host: "rig1".into(),
        agent_id: "1".into(),
        version: "0".into(),
        drives: vec![pooled],
        parts: vec![part],
    };
    let exchange = |first: Option<&Header>, count: usize| {
        let store = open(home.path());
        let mut fleet = store.fleet().unwrap();
        fleet.greet(session, hello.clone(), now).unwrap();
        first.inspect(|header| {
            fleet.submit((*header).clone(), fleet.select(&header.target).unwrap())
        });
        store.commit(fleet.poll(now).writes).unwrap();
        assert_eq!(fleet.hosts()[0].leases["a"], RunId(1));
        fleet.hear(
            "rig1",
            session,
            FromAgent::Events { part, first: 0, entries: entries[2..][..count].into() },
            now,
        );
        store.commit(fleet.poll(now).writes).unwrap();
        (store.is_complete(part).unwrap(), store.run(RunId(1), true).unwrap().unwrap())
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
