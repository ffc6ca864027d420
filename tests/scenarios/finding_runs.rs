//! Runs are tagged, are found again by their tags, plans, drives, verdicts and ages, and can be
//! named as `latest`.

use std::fs;

use serde_json::{Value, json};
use ssdrig_tests::{HOSTILE, Home, ProcessOutput, Signal, column, home};

use crate::assertions::{assert_contains, assert_lacks};
use crate::inputs::ENDLESS_PLAN;
use crate::test_lab::{TestLab, read_connection_info};

const SHORT_WRITE: &str = "do = 'sequential-write', bytes = '1MiB'";

/// Returns the numbers of the runs that `ssdrig runs` lists with these `filters`.
fn found(home: &Home, filters: &str) -> String {
    column(&home.json(&format!("runs {filters}"))["runs"], "run").join(" ")
}

/// Returns the tags and the note in the JSON of a run, as a pair.
fn annotations(run: &Value) -> Value {
    json!([run["tags"], run["note"]])
}

/// Runs a command in the lab of `home`, from another machine, as the holder of `token`.
fn run_as(home: &Home, token: &str, arguments: &str, status: i32) -> ProcessOutput {
    home.spawn_remote(arguments, &read_connection_info(home).address, token).assert_exit(status)
}

#[test]
fn tags_and_a_note_are_changed_without_a_coordinator_and_survive_a_restore_and_a_repair() {
    let home = home!();
    home.write_plan(&[SHORT_WRITE]);
    let run = home.json("run plan.toml --sim textbook --tag fw=1 --tag rack=3 --note first");
    assert_eq!(annotations(&run), json!([{"fw": "1", "rack": "3"}, "first"]));
    assert_eq!(annotations(&home.json("run plan.toml --sim textbook")), json!([{}, null]));

    let expected = json!([{"fw": "2", "Job": "a=b,c"}, "second"]);
    let changed = home.json("tag 1 fw=2 Job=a=b,c --remove rack --note second");
    assert_eq!(annotations(&changed), expected);
    assert_contains(&home.run("report 1", 0).stdout, "Tags: Job=a=b,c, fw=2\nNote: second\n");

    home.run("backup lab.backup", 0);
    let restored = home!();
    restored.run(&format!("restore {}", home.path("lab.backup").display()), 0);
    fs::remove_dir_all(home.path("state/store/sled")).unwrap();
    home.run("store repair", 0);
    for home in [home, restored] {
        assert_eq!(annotations(&home.json("report 1")), expected);
        assert_eq!(annotations(&home.json("runs")["runs"][1]), expected);
        assert_eq!(found(&home, "--tag fw=2 --on drive=textbook"), "1");
        let _coordinator = home.start_coordinator();
        let audit = home.json("audit");
        assert!(column(&audit["audit"], "what").contains(
            &"tagged run 1: set Job=a=b,c, set fw=2 (was 1), removed rack (was 3), \
              replaced the note (was \"first\")"
        ));
    }
}

#[test]
fn a_bad_tag_or_note_is_refused_and_changes_nothing() {
    let home = home!();
    home.write_plan(&[SHORT_WRITE]);
    let too_many: String = (0..33).map(|number| format!(" --tag k{number}=v")).collect();
    for (options, cause) in [
        ("--tag fw", "a tag is KEY=VALUE"),
        ("--tag fw=1 --tag fw=2", "both `1` and `2`"),
        (&too_many, "at most 32 tags"),
        (&format!("--note {}", "x".repeat(4001)), "at most 4000"),
    ] {
        home.run(&format!("run plan.toml --sim textbook {options}"), 2).assert_stderr_has(cause);
    }
    home.run("tag latest fw=1", 2).assert_stderr_has("you have none");
    home.run("report latest", 2).assert_stderr_has("no run yet");

    home.run("run plan.toml --sim textbook --tag rack=3", 0);
    home.run("tag 1 fw=1 --remove rakc", 2).assert_stderr_has("did you mean `rack`?");
    home.run("tag 2 fw=1", 2).assert_stderr_has("there is no run 2");
    home.run("tag 1", 2);
    assert_eq!(home.json("report 1")["tags"], json!({"rack": "3"}));
}

#[test]
fn the_command_line_and_the_dashboard_find_the_same_runs() {
    let lab = TestLab::start();
    let home = &lab.home;
    home.run("enroll a.img --name a --create 4MiB --yes --label pool=review", 0);
    // The drive that run 4 is found by is past the eight that a list of runs names.
    let drives = "--sim textbook ".repeat(8);
    let _agent = home.start_agent(&format!("--name rig {drives} --sim faulty.toml"));
    home.write("other.toml", format!("name = 'other'\nstep = [{{ {SHORT_WRITE} }}]"));
    home.run("submit plan.toml --on drive=textbook-1 --tag fw=1.0 --wait", 0);
    home.run("submit other.toml --on drive=a --tag fw=1.1 --tag os=6 --wait", 0);
    home.run("run plan.toml --sim textbook --tag fw=2.0 --tag os=6", 0);
    home.run("submit plan.toml --on drive=textbook-*,drive=faulty --count all --wait", 1);

    for (filters, query, expected) in [
        ("--tag fw=1.1", "tag=fw%3D1.1", "2"),
        ("--tag fw=1", "tag=fw%3D1", ""),
        ("--tag fw=1.*", "tag=fw%3D1.*&tag=", "2 1"),
        ("--tag fw=1.* --tag os=6", "tag=fw%3D1.*&tag=os%3D6", "2"),
        ("--tag fw=1.0 --tag fw=2.0", "tag=fw%3D1.0&tag=fw%3D2.0", "3 1"),
        ("--plan other", "plan=other", "2"),
        ("--on host=rig", "on=host%3Drig", "4 2 1"),
        ("--on pool=review", "on=pool%3Dreview", "2"),
        ("--on drive=faulty", "on=drive%3Dfaulty", "4"),
        ("--on drive=a,pool=other", "on=drive%3Da,pool%3Dother", ""),
        ("--verdict fail", "verdict=fail", "4"),
        ("--verdict pass --on host=rig", "verdict=pass&on=host%3Drig", "2 1"),
        ("--since 1h", "since=1h", "4 3 2 1"),
        ("--since 1ms", "since=1ms", ""),
    ] {
        assert_eq!(found(home, filters), expected, "{filters}");
        let page = lab.page(&format!("/runs?{query}"));
        let links = page.split("<td><a href=\"/runs/").skip(1);
        let listed: Vec<_> = links.map(|link| link.split('"').next().unwrap()).collect();
        assert_eq!(listed.join(" "), expected, "{query}");
    }

    // The limit applies to the matches, and so does the count of what it leaves out.
    let limited = home.json("runs --on host=rig --limit 1");
    assert_eq!(limited["left_out"], 2);
    assert_contains(&home.run("runs --plan absent", 0).stdout, "No run matches");
    home.run("runs --verdict passed", 2).assert_stderr_has("pass, fail or inconclusive");
    lab.assert_shows("/runs/latest", "Run 4");
    assert_contains(&lab.page("/runs/latest/json"), "\"run\": \"4\"");
}

#[test]
fn a_queued_run_keeps_its_new_tags_to_its_end_and_a_rerun_copies_them() {
    let lab = TestLab::start();
    lab.add_offline_host("rig", 1);
    lab.home.run("submit plan.toml --on host=rig --tag fw=1 --note before", 0);
    let mut command = lab.home.command("tag 1 fw=2");
    command.arg(format!("x={HOSTILE}")).arg("--note").arg(format!("{HOSTILE}\n\x1b[2J"));
    assert_lacks(&lab.home.start(&mut command).assert_exit(0).stdout, "\x1b");
    for path in ["/queue", "/runs", "/runs/1", "/runs/1/html"] {
        lab.assert_shows(path, "fw=2");
        assert_lacks(&lab.page(path), "<img");
    }

    let lab = lab.restart_coordinator();
    let _agent = lab.home.start_agent("--name rig --sim textbook");
    let tags = json!({"fw": "2", "x": HOSTILE});
    assert_eq!(
        annotations(&lab.home.json("watch 1")),
        json!([tags, format!("{HOSTILE}\n\x1b[2J")])
    );
    assert_eq!(found(&lab.home, "--tag fw=2 --verdict pass"), "1");
    assert_lacks(&lab.home.run("report 1", 0).stdout, "\x1b");

    assert_eq!(annotations(&lab.home.json("rerun latest --wait")), json!([tags, null]));
}

#[test]
fn latest_is_anyones_run_to_read_and_the_callers_own_to_change() {
    let lab = TestLab::start();
    let home = &lab.home;
    let _agent = home.start_agent("--name rig --sim textbook");
    let [ann, bob, eve] = ["ann --role submitter", "bob --role submitter", "eve --role viewer"]
        .map(|arguments| home.create_token(&format!("create {arguments}")));
    home.run("run plan.toml --sim textbook", 0);
    run_as(home, &ann, "submit plan.toml --on host=rig --wait", 0);
    run_as(home, &bob, "cancel latest", 2).assert_stderr_has("you have none");
    run_as(home, &bob, "submit plan.toml --on host=rig --wait", 0);

    for (command, run) in [
        ("report latest", "3"),
        ("watch latest", "3"),
        ("tag latest a=1", "2"),
        ("cancel latest", "2"),
    ] {
        assert_eq!(run_as(home, &ann, &format!("{command} --json"), 0).json()["run"], run);
    }
    assert_eq!(home.json("baseline pin golden latest")["run"], "1");
    assert_eq!(home.json("compare 1 latest:textbook"), home.json("compare 1 3"));
    assert_contains(&run_as(home, &ann, "rerun latest", 0).stdout, "to repeat run 2");

    run_as(home, &bob, "tag 2 a=2", 2).assert_stderr_has("not yours");
    run_as(home, &eve, "tag 2 a=2", 2).assert_stderr_has("needs the role submitter");
    assert_eq!(home.json("report 2")["tags"], json!({"a": "1"}));
    home.run("tag 2 a=3", 0);
    assert_eq!(home.json("audit")["audit"][0]["who"], "operator");
}

#[test]
fn latest_and_the_filters_see_a_local_run_that_is_still_going() {
    let home = home!();
    home.write_plan(&[SHORT_WRITE]);
    home.run("run plan.toml --sim textbook", 0);
    home.enroll_file("disk", "8MiB");
    home.write("endless.toml", ENDLESS_PLAN);
    let run = home.spawn("run endless.toml --drive disk --tag fw=1 --set endless.rate=10IOPS");
    home.await_samples(2, "endless", 1);

    assert_eq!(home.json("report latest")["run"], "2");
    assert_eq!(found(&home, "--tag fw=1 --on drive=disk"), "2");
    assert_eq!(found(&home, "--on drive=textbook"), "1");
    home.run("tag latest fw=2", 2).assert_stderr_has("run 2 is a local run that is still going");
    run.signal(Signal::INT);
    run.assert_exit(5);
}
