//! Tests of the current coordinator with the first release's agent, command line and home.
//!
//! In each test, `home` runs the current binary, and `old` runs the first release's.

use ssdrig_proto::discovery::{ConnectionFile, ConnectionInfo};
use ssdrig_tests::host::LoopDevice;
use ssdrig_tests::{Home, Process, Signal, column, flip_bit, home, includes, list, row};

use crate::{installed_tool, read_store_files};

const PLAN: &str = "
    step = [
        { name = 'w', do = 'random-write', rate = '100 IOPS', duration = '60s' },
        { do = 'replay', trace = 'my.log' },
    ]";

/// Makes a home for the first release's binary, with `plan.toml` and the trace that it replays.
fn first_release_home() -> Home {
    let home = Home::new(installed_tool("ssdrig-released").to_str().unwrap());
    home.write("my.log", "fio version 3 iolog\n0 f write 0 4096\n");
    home.write("plan.toml", PLAN);
    home
}

/// Starts a coordinator at the address of an earlier one, so that its clients can find it.
fn restart_coordinator(home: &Home, connection_info: &ConnectionInfo) -> Process {
    let coordinator = home.spawn(&format!("coordinator --listen {}", connection_info.address));
    coordinator.await_stderr("listening");
    coordinator
}

#[test]
#[ignore = "needs a build of the first release"]
fn a_released_agent_and_command_line_work_with_todays_coordinator() {
    let home = home!();
    let old = first_release_home();
    let coordinator = home.start_coordinator();
    let connection_info =
        ConnectionFile::in_home(&home.path("state")).read_even_if_stale().unwrap();
    let start_old = |arguments: &str| {
        old.spawn_remote(arguments, &connection_info.address, &connection_info.token)
    };
    let old_json =
        |arguments: &str| start_old(&format!("{arguments} --json")).assert_exit(0).json();
    let agent = start_old("agent --name rig --sim textbook --sim textbook --sim-speed 20");
    agent.await_stderr(" connected coordinator");

    // The old agent is sent no request that it does not know, which would end its session.
    for command in ["health rig/textbook-1", "label rig/textbook-1 a=b", "release rig/textbook-1"] {
        home.run(command, 3).assert_stderr_has("the agent on rig is too old");
    }

    // The old agent loses no sample when the coordinator is killed in the middle of run 1.
    old_json("submit plan.toml --on host=rig --count all --seed 7");
    home.await_samples(1, "w", 5);
    drop(coordinator);
    let coordinator = restart_coordinator(&home, &connection_info);
    old_json("watch 1");
    let old_report = old_json("report 1 --samples");
    assert_eq!(list(&row(&old_report, "w")["samples"]).len(), 60);
    assert!(includes(&home.json("report 1 --samples"), &old_report));
    assert!(start_old("report 1 --format html").assert_exit(0).stdout.contains("Rate over time"));

    // A gate finds its baseline, both in a submitted run and in a local run in the current home.
    old_json("baseline pin golden 1");
    old.write("plan.toml", format!("{PLAN}\ngate = [{{ step = 'w', baseline = 'golden' }}]"));
    let submitted = old_json("submit plan.toml --on host=rig --wait");
    assert_eq!(column(&submitted["gates"], "verdict"), ["pass"]);
    let mut local_run = old.command("run plan.toml --sim textbook --json");
    local_run.env("SSDRIG_HOME", home.path("state"));
    let local = old.start(&mut local_run).assert_exit(0).json();
    assert_eq!(column(&local["gates"], "verdict"), ["pass"]);

    // The campaign's night is run 4, and the rerun is run 5.
    old.write_campaign("host = 'rig'");
    for command in
        ["campaign apply nightly.toml", "campaign run nightly --wait", "rerun 1", "watch 5"]
    {
        old_json(command);
    }

    // The current JSON has everything that the first release's has.
    for command in
        ["runs", "drives", "agents", "audit", "token list", "baseline list", "compare 1 2"]
    {
        assert!(includes(&home.json(command), &old_json(command)), "{command}");
    }

    old_json("backup lab.backup");
    let checked = home.json(&format!("restore {} --check", old.path("lab.backup").display()));
    assert_eq!(checked["runs"], 5);

    // The old command line cannot say that a run is damaged. So the coordinator gives it an error,
    // and not a report that silently lacks samples.
    coordinator.signal(Signal::TERM);
    coordinator.assert_exit(0);
    flip_bit(&home.path("state/store/bays/0/1-0.samples"), 50);
    let _coordinator = restart_coordinator(&home, &connection_info);
    start_old("report 1 --samples --json").assert_exit(3).assert_stderr_has("has lost");
    start_old("backup lab.backup").assert_exit(3);
}

#[test]
#[ignore = "needs a build of the first release"]
fn a_lab_that_is_upgraded_in_the_middle_of_a_run_loses_nothing() {
    let home = home!();
    let old = first_release_home();
    let old_coordinator = old.start_coordinator();
    let _agent = old.start_agent("--name rig --sim textbook --sim-speed 10");
    // Run 1 is the reference for run 2, which has the same seed.
    let old_report = old.json("run plan.toml --sim textbook --seed 7");
    old.json("submit plan.toml --on host=rig --seed 7");
    old.await_samples(2, "w", 5);

    // The current coordinator takes over the old one's state, while the old agent keeps running.
    drop(old_coordinator);
    std::os::unix::fs::symlink(old.path("state"), home.path("state")).unwrap();
    let coordinator = home.start_coordinator();
    home.run("watch 2", 0);

    assert!(includes(&home.json("report 1"), &old_report));
    assert_eq!(column(&home.json("runs --on host=rig")["runs"], "run"), ["2"]);
    assert_eq!(column(&home.json("runs --on drive=textbook")["runs"], "run"), ["2", "1"]);
    let samples = |run| row(&home.json(&format!("report {run} --samples")), "w")["samples"].clone();
    assert_eq!(samples(1), samples(2));

    // The first release refuses the upgraded store, and leaves it as it is.
    drop(coordinator);
    let files_before = read_store_files(&old);
    old.run("runs", 3).assert_stderr_has("format 2");
    assert!(read_store_files(&old) == files_before, "the store's files have changed");
}

#[test]
#[ignore = "needs a build of the first release"]
fn a_released_agent_refuses_a_newer_report_or_metric_and_stays_online() {
    let home = home!();
    let old = first_release_home();
    let _coordinator = home.start_coordinator();
    let ConnectionInfo { address, token, .. } =
        ConnectionFile::in_home(&home.path("state")).read_even_if_stale().unwrap();
    let agent = old.spawn_remote("agent --name rig --sim textbook", &address, &token);
    agent.await_stderr(" connected coordinator");

    let steps = "step = [{ name = 'w', do = 'random-write', bytes = '1MiB' }]";
    for (tables, unknown_word) in [
        ("report = [{ kind = 'grid' }]", "grid"),
        ("gate = [{ step = 'w', direction = 'write', at_least = 1 }]", "direction"),
        ("[[step]]\ndo = 'rounds'\ntrack = [{ metric = 'max_latency_us' }]", "max_latency_us"),
    ] {
        home.write("plan.toml", format!("{tables}\n{steps}"));
        let report = home.spawn("submit plan.toml --on host=rig --wait --json").wait().json();
        assert_eq!(report["verdict"], "inconclusive");
        assert!(report["reasons"].to_string().contains(unknown_word), "{}", report["reasons"]);
    }

    // The old command line would judge the gate without its direction, so it must not read the run.
    old.spawn_remote("report 2", &address, &token).wait().assert_stderr_has("a newer ssdrig");
    home.write("plan.toml", steps);
    home.run("submit plan.toml --on host=rig --wait", 0);
}

#[test]
#[ignore = "needs root, losetup and a build of the first release"]
fn the_first_release_can_neither_write_under_a_read_only_enrolment_nor_replace_it() {
    let home = home!();
    let old = first_release_home();
    std::os::unix::fs::symlink(home.path("state"), old.path("state")).unwrap();
    let data = vec![7; 2 << 20];
    home.write("data.img", &data);
    let device = LoopDevice::new(home.path("backing.img"), 2 << 20, "");
    old.write_plan(&["do = 'fill'"]);

    for (name, path) in [("file", home.path("data.img")), ("device", device.path.clone().into())] {
        home.run(&format!("enroll {} --name {name} --read-only", path.display()), 0);
        let enrolment = home.read(&format!("state/drives/{name}.toml"));
        let link = old.path(&format!("{name}-link"));
        std::os::unix::fs::symlink(&path, &link).unwrap();

        old.run(&format!("release {name}"), 0);
        old.run(&format!("run plan.toml --drive {name}"), 4);
        for path in [path.display(), link.display()] {
            old.run(&format!("enroll {path} --name {name} --yes --overwrite"), 2)
                .assert_stderr_has("is taken by read-only:");
            old.run(&format!("enroll {path} --name other --yes --overwrite"), 2)
                .assert_stderr_has("enrolled already");
        }
        assert_eq!(home.read(&format!("state/drives/{name}.toml")), enrolment);
    }

    // The old agent does not say that its drives are read-only, so it is given the run, and refuses.
    let coordinator = home.start_coordinator();
    let agent = old.start_agent("--name rig");
    home.write_plan(&["do = 'fill'"]);
    home.run("submit plan.toml --on host=rig --count all --wait", 4);
    drop((agent, coordinator));

    // The first release takes a hard link for another file. The current one does not, so it refuses
    // to write under the enrolment that the first has made.
    std::fs::hard_link(home.path("data.img"), old.path("hard.img")).unwrap();
    old.run("enroll hard.img --name hard --yes --overwrite", 0);
    home.run("run plan.toml --drive hard", 4).assert_stderr_has("enrolled read-only, as file");
    assert_eq!(home.read("data.img"), data);
    assert_eq!(home.read("backing.img"), vec![0; 2 << 20]);

    // Once the enrolment is withdrawn, nothing of it is left in the way.
    old.run("unenroll device", 0);
    old.run(&format!("enroll {} --name device --yes", device.path), 0);
    home.run("run plan.toml --drive device", 0);
}

#[test]
#[ignore = "needs a build of the first release"]
fn the_first_release_keeps_off_a_held_drive_and_reads_resumed_and_verifying_runs() {
    let home = home!();
    let old = first_release_home();
    let in_this_home =
        |arguments: &str| old.start(old.command(arguments).env("SSDRIG_HOME", home.path("state")));
    home.enroll_file("disk", "1MiB");
    home.write_plan(&[
        "do = 'fill'",
        "name = 'w', do = 'random-write', bytes = '1x', rate = '100iops'",
    ]);
    let _coordinator = home.start_coordinator();
    let agent = home.start_agent("--name rig");
    home.run("submit plan.toml --on drive=disk --set plan.verifiable=true --set target.on_interrupt=resume", 0);
    home.await_samples(1, "w", 1);
    drop(agent);
    let _agent = home.start_agent("--name rig");
    let resumed = in_this_home("watch 1 --json").assert_exit(0).json();
    assert_eq!(column(&resumed["results"], "status"), ["done", "interrupted", "done"]);

    old.write("fill.toml", "step = [{ do = 'fill' }]");
    in_this_home("run fill.toml --drive disk")
        .assert_exit(4)
        .assert_stderr_has("holds the data of run 1");
    assert_eq!(
        in_this_home("drives --json").assert_exit(0).json()["drives"][0]["state"],
        "quarantined"
    );
    home.run("verify 1 --wait", 0);
    assert_eq!(in_this_home("report 2 --json").assert_exit(0).json()["verdict"], "pass");

    // The first release keeps no list of writers, but its run is in the drive's history.
    in_this_home("run fill.toml --drive disk").assert_exit(0);
    home.run("verify 1 --wait", 4).assert_stderr_has("run 3 has written");
}
