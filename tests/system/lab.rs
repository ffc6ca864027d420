//! Tests of a lab whose network is cut, and of a lab whose disks fill up.
//!
//! Where a test has two homes, `home` is the coordinator's machine and `rig` is the agent's.

use std::fs::{self, File};
use std::io::Write;

use ssdrig_proto::discovery::ConnectionFile;
use ssdrig_tests::host::{Mount, Namespace, run_program};
use ssdrig_tests::{Home, copy_folder, eventually, home, list, row};

use crate::{in_repository, read_store_files};

/// Joins two namespaces with a virtual cable, whose interface is called `cable` in both. The first
/// namespace gets the address 192.0.2.1, and the second gets 192.0.2.2.
fn connect_with_cable(first: &Namespace, second: &Namespace) {
    run_program(&format!(
        "ip link add cable netns {} type veth peer name cable netns {}",
        first.name, second.name
    ));
    for (name, address) in [(&first.name, "192.0.2.1"), (&second.name, "192.0.2.2")] {
        run_program(&format!("ip -n {name} address add {address}/24 dev cable"));
        run_program(&format!("ip -n {name} link set cable up"));
    }
}

#[test]
#[ignore = "needs root and iproute2"]
fn a_run_goes_on_through_a_partition_and_its_numbers_are_those_of_an_undisturbed_one() {
    let home = home!();
    let rig = home!();
    let coordinator_network = Namespace::new("coordinator");
    let rig_network = Namespace::new("rig");
    connect_with_cable(&coordinator_network, &rig_network);
    let start = |arguments: &str| coordinator_network.start(&home, &home.command(arguments));
    let json = |arguments: &str| start(&format!("{arguments} --json")).assert_exit(0).json();

    let coordinator = start("coordinator --listen 192.0.2.1:7447");
    coordinator.await_stderr("tls=true");
    let mut agent_command =
        rig.command("agent --name rig --sim textbook --sim-speed 10 --coordinator 192.0.2.1:7447");
    agent_command.env("SSDRIG_TOKEN", json("token join")["token"].as_str().unwrap());
    let agent = rig_network.start(&rig, &agent_command);
    agent.await_stderr(" connected coordinator");

    // At ten times real speed, the step takes 45 s.
    home.write_plan(&["name = 'w', do = 'random-write', rate = '1000 IOPS', duration = '450s'"]);
    json("submit plan.toml --on host=rig --seed 7");
    eventually("samples", || list(&row(&json("report 1 --samples"), "w")["samples"]).len() > 5);

    // The run keeps its lease on the drive while the agent cannot be reached.
    run_program(&format!("ip -n {} link set cable down", rig_network.name));
    coordinator.await_stderr("an agent left");
    assert_eq!(json("drives")["drives"][0]["run"], "1");
    run_program(&format!("ip -n {} link set cable up", rig_network.name));
    json("watch 1");

    // A simulated drive gives the same figures for the same seed, so run 2 is the reference.
    json("run plan.toml --sim textbook --seed 7");
    let partitioned = json("report 1 --samples")["results"][0].take();
    let undisturbed = json("report 2 --samples")["results"][0].take();
    assert_eq!(partitioned["samples"], undisturbed["samples"]);
    assert_eq!(partitioned["write"], undisturbed["write"]);
    assert_eq!(partitioned["attempt"], 1);
}

/// Puts the state of `home` on a file system of 64 MiB, which a test can fill.
fn mount_small_disk(home: &Home) -> Mount {
    Mount::new("-t tmpfs -o size=64m tmpfs", home.path("state"))
}

/// Fills the small disk of `home` with one file, and then frees `spare_bytes` of it.
fn fill_disk(home: &Home, spare_bytes: u64) {
    let mut ballast = File::create(home.path("state/ballast")).unwrap();
    while ballast.write_all(&[1; 4096]).is_ok() {}
    ballast.set_len(ballast.metadata().unwrap().len() - spare_bytes).unwrap();
}

/// Deletes the file that [`fill_disk`] wrote.
fn free_disk(home: &Home) {
    fs::remove_file(home.path("state/ballast")).unwrap();
}

#[test]
#[ignore = "needs root"]
fn a_full_disk_on_either_side_stops_new_work_and_loses_nothing() {
    let home = home!();
    let rig = home!();
    let _disks = [mount_small_disk(&home), mount_small_disk(&rig)];
    let _coordinator = home.start_coordinator();
    let connection_info =
        ConnectionFile::in_home(&home.path("state")).read_even_if_stale().unwrap();
    let agent_arguments = "agent --name rig --sim textbook --sim-speed 10";
    let agent = rig.spawn_remote(agent_arguments, &connection_info.address, &connection_info.token);
    agent.await_stderr(" connected coordinator");
    home.write_plan(&["name = 'w', do = 'random-write', rate = '100 IOPS', duration = '40s'"]);
    let stored_samples =
        |run| list(&row(&home.json(&format!("report {run} --samples")), "w")["samples"]).len();

    // While the coordinator's disk is nearly full, the agent finishes the run and keeps the samples
    // in its spool. They are all stored once there is room.
    home.json("submit plan.toml --on host=rig");
    home.await_samples(1, "w", 2);
    fill_disk(&home, 2 << 20);
    home.run("submit plan.toml --on host=rig", 3).assert_stderr_has("disk has under");
    agent.await_stderr("work on the assigned drives ended");
    assert!(stored_samples(1) < 40);
    free_disk(&home);
    home.run("watch 1", 0);
    assert_eq!(stored_samples(1), 40);

    // When the agent's disk is full, the run stops. It has a sample for each second that it ran.
    home.json("submit plan.toml --on host=rig --set w.duration=1h");
    home.await_samples(2, "w", 2);
    fill_disk(&rig, 0);
    eventually("the run to be stopped", || agent.stderr().contains("results cannot be written"));
    free_disk(&rig);
    let stopped = home.run("watch 2 --json", 3).json();
    let seconds_run = row(&stopped, "w")["seconds"].as_f64().unwrap();
    assert_eq!(seconds_run.ceil() as usize, stored_samples(2));

    // An agent whose disk is nearly full starts nothing new.
    fill_disk(&rig, 1 << 20);
    let stdout = home.run("submit plan.toml --on host=rig --wait", 3).stdout;
    assert!(stdout.contains("its disk has under"), "{stdout}");
}

#[test]
#[ignore = "needs root"]
fn reading_and_pruning_work_on_a_full_disk_with_no_coordinator() {
    // A store that a killed coordinator has left must also be recovered on the full disk.
    for was_killed in [false, true] {
        let home = home!();
        let _disk = mount_small_disk(&home);
        let coordinator = if was_killed { Some(home.start_coordinator()) } else { None };
        home.write_plan(&["name = 'w', do = 'random-write', rate = '1 IOPS', duration = '1h'"]);
        for _ in 0..3 {
            home.run("run plan.toml --sim textbook", 0);
        }
        home.run("baseline pin golden 2", 0);
        let golden = home.json("report 2 --samples");
        drop(coordinator);

        fill_disk(&home, 0);
        assert_eq!(list(&home.json("runs")["runs"]).len(), 3);
        assert_eq!(home.json("report 2 --samples"), golden);
        home.run("backup lab.backup", 0);
        home.run("store check", 0);
        // Pruning keeps only the run that is a baseline.
        assert_eq!(home.json("prune --older-than 1ms")["runs"], 2);
        assert_eq!(list(&home.json("runs")["runs"]).len(), 1);

        free_disk(&home);
        assert_eq!(home.json("report 2 --samples"), golden);
        home.run("store check", 0);
        assert_eq!(home.json("restore lab.backup --check")["runs"], 3);
    }
}

#[test]
#[ignore = "needs root"]
fn an_upgrade_that_has_no_room_says_so_and_changes_nothing() {
    let home = home!();
    let _disk = mount_small_disk(&home);
    copy_folder(&in_repository("tests/fixtures/format-1/home"), &home.path("state"));
    let files_before = read_store_files(&home);

    fill_disk(&home, 1 << 20);
    home.run("runs", 3).assert_stderr_has("upgrading the store needs");
    assert!(read_store_files(&home) == files_before, "the store's files have changed");

    free_disk(&home);
    assert_eq!(list(&home.json("runs")["runs"]).len(), 3);
}
