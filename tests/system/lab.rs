//! A lab across network namespaces, and on disks that fill up.

use std::fs::{self, File};
use std::io::Write;

use ssdrig_tests::host::{Mount, Namespace, system};
use ssdrig_tests::{Home, copy_folder, eventually, files_in, home, list, row};

#[test]
#[ignore = "needs root and iproute2"]
fn a_run_goes_on_through_a_partition_and_its_numbers_are_those_of_an_undisturbed_one() {
    let (home, rig) = (home!(), home!());
    let (office, bench) = (Namespace::new("office"), Namespace::new("bench"));
    system(&format!(
        "ip link add cable netns {} type veth peer name cable netns {}",
        office.0, bench.0
    ));
    for (Namespace(name), last) in [(&office, 1), (&bench, 2)] {
        system(&format!("ip -n {name} address add 192.0.2.{last}/24 dev cable"));
        system(&format!("ip -n {name} link set cable up"));
    }
    let json = |arguments: &str| {
        office.start(&home, &home.command(&format!("{arguments} --json"))).ends_with(0).json()
    };
    let coordinator = office.start(&home, &home.command("coordinator --listen 192.0.2.1:7447"));
    coordinator.says("tls=true");
    let agent = bench.start(
        &rig,
        rig.command("agent --name rig --sim textbook --sim-speed 10 --coordinator 192.0.2.1:7447")
            .env("SSDRIG_TOKEN", json("token join")["token"].as_str().unwrap()),
    );
    agent.says(" connected coordinator");

    home.plan(&["name = 'w', do = 'random-write', rate = '1000 IOPS', duration = '450s'"]);
    json("submit plan.toml --on host=rig --seed 7");
    eventually("samples", || list(&row(&json("report 1 --samples"), "w")["samples"]).len() > 5);
    system(&format!("ip -n {} link set cable down", bench.0));
    coordinator.says("an agent left");
    assert_eq!(json("drives")["drives"][0]["run"], "1");
    system(&format!("ip -n {} link set cable up", bench.0));
    json("watch 1");
    json("run plan.toml --sim textbook --seed 7");
    let [parted, calm] =
        [1, 2].map(|run| json(&format!("report {run} --samples"))["results"][0].take());
    assert!(
        parted["samples"] == calm["samples"]
            && parted["write"] == calm["write"]
            && parted["attempt"] == 1
    );
}

/// Fills the file system of `home`'s state, but for `spare_bytes`.
fn fill(home: &Home, spare_bytes: u64) {
    let mut ballast = File::create(home.path("state/ballast")).unwrap();
    while ballast.write_all(&[1; 4096]).is_ok() {}
    ballast.set_len(ballast.metadata().unwrap().len() - spare_bytes).unwrap();
}

#[test]
#[ignore = "needs root"]
fn a_full_disk_on_either_side_stops_new_work_and_loses_nothing() {
    let (home, rig) = (home!(), home!());
    let _mounts =
        [&home, &rig].map(|it| Mount::new("-t tmpfs -o size=64m tmpfs", it.path("state")));
    let _coordinator = home.coordinator();
    let contact = ssdrig_proto::contact::ContactFile::in_home(&home.path("state")).last().unwrap();
    let agent = rig.remote(
        "agent --name rig --sim textbook --sim-speed 10",
        &contact.address,
        &contact.token,
    );
    agent.says(" connected coordinator");
    home.plan(&["name = 'w', do = 'random-write', rate = '100 IOPS', duration = '40s'"]);
    let samples =
        |run| list(&row(&home.json(&format!("report {run} --samples")), "w")["samples"]).len();

    home.json("submit plan.toml --on host=rig");
    home.await_samples(1, "w", 2);
    fill(&home, 2 << 20);
    home.run("submit plan.toml --on host=rig", 3).said("disk has under");
    agent.says("the part ended");
    assert!(samples(1) < 40);
    fs::remove_file(home.path("state/ballast")).unwrap();
    home.run("watch 1", 0);
    assert_eq!(samples(1), 40);

    home.json("submit plan.toml --on host=rig --set w.duration=1h");
    home.await_samples(2, "w", 2);
    fill(&rig, 0);
    eventually("the run to be stopped", || agent.log().contains("results cannot be written"));
    fs::remove_file(rig.path("state/ballast")).unwrap();
    let stopped = home.run("watch 2 --json", 3).json();
    assert_eq!(row(&stopped, "w")["seconds"].as_f64().unwrap().ceil() as usize, samples(2));
    fill(&rig, 1 << 20);
    assert!(
        home.run("submit plan.toml --on host=rig --wait", 3).stdout.contains("its disk has under")
    );
}

#[test]
#[ignore = "needs root"]
fn reading_and_pruning_work_on_a_full_disk_with_no_coordinator() {
    for was_killed in [false, true] {
        let home = home!();
        let _mount = Mount::new("-t tmpfs -o size=64m tmpfs", home.path("state"));
        let coordinator = was_killed.then(|| home.coordinator());
        home.plan(&["name = 'w', do = 'random-write', rate = '1 IOPS', duration = '1h'"]);
        (0..3).for_each(|_| drop(home.run("run plan.toml --sim textbook", 0)));
        home.run("baseline pin golden 2", 0);
        let golden = home.json("report 2 --samples");
        drop(coordinator);

        fill(&home, 0);
        assert_eq!(list(&home.json("runs")["runs"]).len(), 3);
        assert_eq!(home.json("report 2 --samples"), golden);
        home.run("backup lab.backup", 0);
        home.run("store check", 0);
        assert_eq!(home.json("prune --older-than 1ms")["runs"], 2);
        assert_eq!(list(&home.json("runs")["runs"]).len(), 1);

        fs::remove_file(home.path("state/ballast")).unwrap();
        assert_eq!(home.json("report 2 --samples"), golden);
        home.run("store check", 0);
        assert_eq!(home.json("restore lab.backup --check")["runs"], 3);
    }
}

#[test]
#[ignore = "needs root"]
fn an_upgrade_that_has_no_room_says_so_and_changes_nothing() {
    let home = home!();
    let _mount = Mount::new("-t tmpfs -o size=64m tmpfs", home.path("state"));
    copy_folder(&crate::in_repository("tests/fixtures/format-1/home"), &home.path("state"));
    let store = || {
        Vec::from_iter(files_in(&home.path("state/store")).iter().map(|it| fs::read(it).unwrap()))
    };
    let before = store();
    fill(&home, 1 << 20);
    home.run("runs", 3).said("upgrading the store needs");
    assert!(store() == before);
    fs::remove_file(home.path("state/ballast")).unwrap();
    assert_eq!(list(&home.json("runs")["runs"]).len(), 3);
}
