//! A drive's health is read, its labels are changed and its quarantine is ended from another
//! machine of the lab. The drive's agent refuses whatever only its own machine may do.

use std::fs;

use serde_json::{Value, json};
use ssdrig_tests::{Home, Process, ProcessOutput, Signal, column, eventually, home};

use crate::assertions::assert_contains;
use crate::test_lab::read_connection_info;

/// A lab whose coordinator and test machine have different homes. The machine `rig` has the
/// enrolled drive `a`, with the labels `pool=review` and `outlet=3`, and a simulated drive.
struct RemoteLab {
    agent: Process,
    _coordinator: Process,
    server: Home,
    rig: Home,
}

impl RemoteLab {
    fn start() -> Self {
        let server = home!();
        let rig = home!();
        rig.run(
            "enroll a.img --name a --create 4MiB --yes --label pool=review --label outlet=3",
            0,
        );
        let coordinator = server.start_coordinator();
        let address = read_connection_info(&server).address;
        let arguments = "agent --name rig --sim textbook --sim-speed 1";
        let agent = rig.spawn_remote(arguments, &address, &server.create_token("join"));
        agent.await_stderr(" connected coordinator");
        Self { agent, _coordinator: coordinator, server, rig }
    }

    fn drive(&self) -> Value {
        self.server.json("drives")["drives"][0].clone()
    }

    fn last_audit_entry(&self) -> Value {
        self.server.json("audit")["audit"][0]["what"].clone()
    }

    /// Runs a command with a new token that has this `role`.
    fn run_as(&self, role: &str, arguments: &str, status: i32) -> ProcessOutput {
        let token = self.server.create_token(&format!("create someone --role {role}"));
        let address = read_connection_info(&self.server).address;
        let output = home!().spawn_remote(arguments, &address, &token).assert_exit(status);
        self.server.run("token revoke someone", 0);
        output
    }

    /// Writes the record that a failed run, or an erase that was cut short, leaves for drive `a`.
    fn quarantine(&self, reason: &str, erasing: bool) {
        let record = format!("reason = '{reason}'\nerasing = {erasing}");
        self.rig.write("state/drives/a.quarantine", record);
        self.rig.write("state/drives/a.quarantined", "");
    }
}

#[test]
fn an_operator_labels_a_drive_from_afar_and_the_next_submission_sees_it() {
    let lab = RemoteLab::start();
    lab.run_as("submitter", "label rig/a pool=soak", 2).assert_stderr_has("the role operator");

    let labels = json!({"pool": "soak", "rack": "7"});
    assert_eq!(lab.server.json("label rig/a Pool=soak rack=7 --remove outlet")["labels"], labels);
    assert_eq!(lab.drive()["labels"], labels);
    assert_eq!(
        lab.last_audit_entry(),
        "labelled rig/a: set pool=soak (was review), set rack=7, removed outlet (was 3)"
    );
    lab.server.write_plan(&["do = 'fill'"]);
    lab.server.run("submit plan.toml --on pool=soak --wait", 0);

    for (arguments, cause) in [
        ("rig/a serial=1", "a property of every drive"),
        ("rig/a --remove rakc", "did you mean `rack`?"),
        ("rig/b pool=x", "rig offers no drive `b`"),
        ("rigg/a pool=x", "did you mean `rig`?"),
        ("rig/textbook pool=x", "is simulated"),
        ("rig/../a pool=x", "neither a drive's name nor HOST/DRIVE"),
    ] {
        lab.server.run(&format!("label {arguments}"), 2).assert_stderr_has(cause);
    }
    assert_eq!(lab.rig.json("drives")["drives"][0]["labels"], labels);
}

#[test]
fn a_label_that_a_hook_or_a_meter_takes_changes_only_on_its_own_machine() {
    let lab = RemoteLab::start();
    lab.rig.write_agent_config(
        "hook.cut.command = ['pdu', '{label.Outlet}']\nmeter.rail.command = ['watts', '{label.rail}']",
    );
    for change in ["outlet=4", "--remove outlet", "rail=1", "pool=soak outlet=4"] {
        lab.server.run(&format!("label rig/a {change}"), 4).assert_stderr_has("ssdrig label a");
    }
    // If the settings cannot be read, there is no telling which labels they take.
    lab.rig.write_agent_config("hook.cut.command = ['pdu', '{label.outlet}'");
    lab.server.run("label rig/a pool=soak", 4).assert_stderr_has("agent.toml");
    assert_eq!(lab.drive()["labels"], json!({"outlet": "3", "pool": "review"}));

    lab.rig.run("label a outlet=4", 0);
    eventually("the lab to see the label", || lab.drive()["labels"]["outlet"] == "4");
}

#[test]
fn a_failed_drive_is_released_from_afar_but_one_that_may_be_erasing_is_not() {
    let lab = RemoteLab::start();
    lab.quarantine("it failed run 7", false);
    lab.run_as("submitter", "release rig/a", 2).assert_stderr_has("the role operator");
    assert_contains(&lab.server.run("release rig/a", 0).stdout, "quarantined: it failed run 7");
    assert_eq!(lab.drive()["state"], "free");
    assert_eq!(lab.last_audit_entry(), "released rig/a, which was quarantined: it failed run 7");
    assert_eq!(lab.server.json("release rig/a")["was_quarantined"], Value::Null);

    let assert_only_local = |reason: &str| {
        let refusal = lab.server.run("release rig/a", 4);
        refusal.assert_stderr_has(reason).assert_stderr_has("ssdrig release a");
        let health = lab.server.json("health rig/a");
        assert_eq!(health["unknown_because"], "it may still be erasing");
        assert_contains(&lab.rig.run("release a", 0).stdout, reason);
    };
    lab.quarantine("its format was cut short", true);
    assert_only_local("its format was cut short");
    lab.quarantine("it failed run 8", false);
    lab.rig.write("state/drives/a.quarantine", "erasing = fal");
    assert_only_local("damaged");
    lab.quarantine("it failed run 9", false);
    fs::remove_file(lab.rig.path("state/drives/a.quarantine")).unwrap();
    assert_only_local("missing");
}

#[test]
fn a_viewer_reads_the_health_that_the_drives_own_machine_reads_until_that_goes_offline() {
    let lab = RemoteLab::start();
    assert_eq!(lab.run_as("viewer", "health rig/a --json", 0).json(), lab.rig.json("health a"));
    assert_eq!(lab.server.json("health rig/textbook")["unknown_because"], "it is simulated");

    drop(lab.agent);
    eventually("the host to be offline", || {
        lab.server.json("agents")["agents"][0]["online"] == false
    });
    for command in ["health rig/a", "label rig/a pool=x", "release rig/a"] {
        lab.server.run(command, 3).assert_stderr_has("rig is offline");
    }
}

#[test]
fn a_change_that_a_frozen_agent_does_not_answer_times_out_and_is_audited() {
    let lab = RemoteLab::start();
    lab.agent.signal(Signal::STOP);
    lab.server.run("label rig/a pool=soak", 3).assert_stderr_has("may still make the change");
    assert_eq!(lab.last_audit_entry(), "asked to label rig/a (set pool=soak)");
}

#[test]
fn drain_waits_for_the_run_on_its_host_and_not_for_the_queue() {
    let lab = RemoteLab::start();
    lab.server.write_plan(&["do = 'idle', duration = '1d'"]);
    for _ in 0..2 {
        lab.server.run("submit plan.toml --on drive=textbook", 0);
    }
    let undone = lab.server.spawn("drain rig --wait");
    undone.await_stderr("rig is working on run 1");
    lab.server.run("drain rig --undo", 0);
    undone.assert_exit(3).assert_stderr_has("let new runs start on rig again");

    let mut drain = lab.server.spawn("drain rig --wait --json");
    drain.await_stderr("rig is working on run 1");
    assert!(!drain.has_ended());
    lab.server.run("cancel 1", 0);
    assert_eq!(drain.assert_exit(0).json(), json!({"host": "rig", "drained": true, "runs": []}));
    assert_eq!(column(&lab.server.json("runs")["runs"], "state"), ["queued", "cancelled"]);
}

#[test]
fn labels_are_changed_with_no_lab_and_enrolling_again_never_drops_them_silently() {
    let home = home!();
    home.run("enroll a.img --name a --create 4MiB --yes --label pool=review", 0);
    let labels = json!({"outlet": "3", "pool": "review"});
    assert_eq!(home.json("label a outlet=3")["labels"], labels);

    let again = home.run("enroll a.img --name a --yes --label pool=soak --json", 0);
    again.assert_stderr_has("keeps its labels outlet=3");
    assert_eq!(again.json()["labels"], json!({"outlet": "3", "pool": "soak"}));

    // A new file is another drive, which the old one's labels may not fit.
    fs::rename(home.path("a.img"), home.path("old.img")).unwrap();
    let other = home.run("enroll a.img --name a --create 4MiB --yes --json", 0);
    other.assert_stderr_has("ssdrig label a 'outlet=3' 'pool=soak'");
    assert_eq!(other.json()["labels"], json!({}));
}

#[test]
fn a_read_only_drive_that_is_labelled_from_afar_stays_read_only() {
    let lab = RemoteLab::start();
    lab.rig.write("b.img", vec![7; 1 << 20]);
    lab.rig.run("enroll b.img --name b --read-only", 0);
    lab.server.run("label rig/b pool=soak", 0);

    lab.rig.write_plan(&["do = 'fill'"]);
    lab.rig.run("run plan.toml --drive b", 4);
    assert!(lab.rig.read("b.img") == vec![7; 1 << 20]);
}

#[test]
fn a_bare_name_with_a_coordinator_is_not_taken_for_a_local_drive() {
    let home = home!();
    home.enroll_file("a", "1MiB");
    home.run("label a pool=soak --coordinator 127.0.0.1:1", 2).assert_stderr_has("write HOST/a");
}
