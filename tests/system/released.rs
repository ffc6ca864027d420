//! The first release's agent, command line and home, with today's coordinator.

use std::fs;

use serde_json::Value;
use ssdrig_proto::contact::ContactFile;
use ssdrig_tests::{Home, Signal, column, files_in, flip_bit, home, includes, list, row};

const PLAN: &str = "
    step = [
        { name = 'w', do = 'random-write', rate = '100 IOPS', duration = '60s' },
        { do = 'replay', trace = 'my.log' },
    ]";

fn released() -> Home {
    let home = Home::new(crate::peer("ssdrig-released").to_str().unwrap());
    home.write("my.log", "fio version 3 iolog\n0 f write 0 4096\n");
    home.write("plan.toml", PLAN);
    home
}

#[test]
#[ignore = "needs a build of the first release"]
fn a_released_agent_and_command_line_work_with_todays_coordinator() {
    let (home, old) = (home!(), released());
    let coordinator = home.coordinator();
    let contact = ContactFile::in_home(&home.path("state")).last().unwrap();
    let start = |arguments: &str| old.remote(arguments, &contact.address, &contact.token);
    let json = |arguments: &str| start(&format!("{arguments} --json")).ends_with(0).json();
    let agent = start("agent --name rig --sim textbook --sim textbook --sim-speed 20");
    agent.says(" connected coordinator");

    json("submit plan.toml --on host=rig --count all --seed 7");
    home.await_samples(1, "w", 5);
    drop(coordinator);
    let coordinator = home.spawn(&format!("coordinator --listen {}", contact.address));
    coordinator.says("listening");
    json("watch 1");
    let report = json("report 1 --samples");
    assert_eq!(list(&row(&report, "w")["samples"]).len(), 60);
    assert!(includes(&home.json("report 1 --samples"), &report));
    assert!(start("report 1 --format html").ends_with(0).stdout.contains("Rate over time"));

    json("baseline pin golden 1");
    old.write("plan.toml", format!("{PLAN}\ngate = [{{ step = 'w', baseline = 'golden' }}]"));
    let gated = json("submit plan.toml --on host=rig --wait");
    assert_eq!(column(&gated["gates"], "verdict"), ["pass"]);
    let mut local = old.command("run plan.toml --sim textbook --json");
    let local = old.start(local.env("SSDRIG_HOME", home.path("state"))).ends_with(0).json();
    assert_eq!(column(&local["gates"], "verdict"), ["pass"]);
    old.campaign("host = 'rig'");
    for command in
        ["campaign apply nightly.toml", "campaign run nightly --wait", "rerun 1", "watch 5"]
    {
        json(command);
    }
    for command in
        ["runs", "drives", "agents", "audit", "token list", "baseline list", "compare 1 2"]
    {
        assert!(includes(&home.json(command), &json(command)), "{command}");
    }
    json("backup lab.backup");
    assert_eq!(
        home.json(&format!("restore {} --check", old.path("lab.backup").display()))["runs"],
        5
    );

    // It cannot show damage beside a run, so it is given an error in place of fewer samples.
    coordinator.signal(Signal::TERM);
    coordinator.ends_with(0);
    flip_bit(&home.path("state/store/bays/0/1-0.samples"), 50);
    let coordinator = home.spawn(&format!("coordinator --listen {}", contact.address));
    coordinator.says("listening");
    start("report 1 --samples --json").ends_with(3).said("has lost");
    start("backup lab.backup").ends_with(3);
}

#[test]
#[ignore = "needs a build of the first release"]
fn a_lab_that_is_upgraded_in_the_middle_of_a_run_loses_nothing() {
    let (home, old) = (home!(), released());
    let coordinator = old.coordinator();
    let _agent = old.agent("--name rig --sim textbook --sim-speed 10");
    let local = old.json("run plan.toml --sim textbook --seed 7");
    old.json("submit plan.toml --on host=rig --seed 7");
    old.await_samples(2, "w", 5);
    drop(coordinator);

    std::os::unix::fs::symlink(old.path("state"), home.path("state")).unwrap();
    let coordinator = home.coordinator();
    home.run("watch 2", 0);
    assert!(includes(&home.json("report 1"), &local));
    let samples = |run| -> Value {
        row(&home.json(&format!("report {run} --samples")), "w")["samples"].clone()
    };
    assert_eq!(samples(1), samples(2));

    drop(coordinator);
    let store = || {
        Vec::from_iter(files_in(&old.path("state/store")).iter().map(|it| fs::read(it).unwrap()))
    };
    let before = store();
    old.run("runs", 3).said("format 2");
    assert!(store() == before);
}
