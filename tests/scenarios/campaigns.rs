//! Campaigns, their gates, and the webhook.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::mpsc;

use serde_json::Value;
use ssdrig_tests::{Ended, Home, column, eventually, home, list};

const NEW_YEAR: &str = "0 0 1 1 *";
const EVERY_SECOND: &str = "* * * * * *";

/// Applies a campaign of one write of a tenth of each drive. `keys` come before its plan, and `more` in it.
fn apply(home: &Home, schedule: &str, keys: &str, more: &str) -> Ended {
    home.plan(&["name = 'w', do = 'sequential-write', bytes = '0.1x'"]);
    let top = format!(
        "name = 'nightly'\nschedule = '{schedule}'\ntime_zone = 'Europe/Berlin'\nselect = {{ host = '*' }}\nsimulated = true"
    );
    home.write("nightly.toml", format!("{top}\n{keys}\n[[plan]]\nname = 'plan.toml'\n{more}"));
    home.run("campaign apply nightly.toml", 0)
}

fn night(home: &Home, status: i32) -> Value {
    home.run("campaign run nightly --wait --json", status).json()
}

fn await_night(home: &Home, words: &str) -> Value {
    let find = || {
        list(&home.json("campaign show nightly --limit 1000")["nights"])
            .iter()
            .rfind(|it| it.to_string().contains(words))
            .cloned()
    };
    eventually(words, || find().is_some());
    find().unwrap()
}

#[test]
fn a_night_is_inconclusive_with_no_baseline_or_half_the_pool_and_fails_on_a_slower_drive() {
    let home = home!();
    let _coordinator = home.coordinator();
    let _agent = home.agent("--name rig1 --sim textbook");
    let second = home.agent("--name rig2 --sim textbook");
    let gate = "[[plan.gate]]\nstep = 'w'\nbaseline = 'golden'";
    apply(&home, NEW_YEAR, "", gate).said("is not pinned");
    assert!(night(&home, 3)["reasons"].to_string().contains("is not pinned"));
    home.run("baseline pin golden 1", 0);
    assert_eq!(night(&home, 0)["passed"], 2);

    drop(second);
    assert_eq!(apply(&home, NEW_YEAR, "finish_by = '4s'", gate).stderr, "");
    let half = night(&home, 3);
    assert!(
        half["passed"] == 1 && half["reasons"].to_string().contains("rig2 is offline"),
        "{half}"
    );
    apply(&home, NEW_YEAR, "finish_by = '4s'\nmin_drives = 1", gate);
    night(&home, 0);

    home.write(
        "slow.toml",
        home.run("models textbook", 0)
            .stdout
            .replace("write_mb_per_s = 550", "write_mb_per_s = 200"),
    );
    let _slower = home.agent("--name rig2 --sim slow.toml");
    apply(&home, NEW_YEAR, "min_drives = 1", gate);
    assert!(night(&home, 1)["reasons"].to_string().contains("worse than the baseline"));
    assert_eq!(column(&home.run("watch 5 --json", 1).json()["gates"], "verdict"), ["pass", "fail"]);
}

#[test]
fn a_schedule_fires_and_a_time_that_the_coordinator_missed_is_run_or_skipped_as_it_says() {
    for (missed, words) in
        [("skip", "the coordinator was down at its time"), ("run", "earlier time")]
    {
        let home = home!();
        let coordinator = home.coordinator();
        let _agent = home.agent("--name rig --sim textbook");
        apply(&home, "*/2 * * * * *", &format!("missed = '{missed}'\noverlap = 'queue'"), "");
        await_night(&home, r#""verdict":"pass""#);
        drop(coordinator);
        let second = || {
            std::time::SystemTime::now().duration_since(std::time::UNIX_EPOCH).unwrap().as_millis()
        };
        let down_at = second();
        // Well before its next time, so that the last one was missed.
        eventually("two times to pass", || second() > down_at + 4000 && second() % 2000 < 300);
        let _coordinator = home.coordinator();
        assert_eq!(list(&await_night(&home, words)["runs"]).len(), usize::from(missed == "run"));
        let mut times = Vec::from_iter(
            column(&home.json("campaign show nightly --limit 1000")["nights"], "due")
                .into_iter()
                .map(str::to_owned),
        );
        let count = times.len();
        times.dedup();
        assert_eq!(times.len(), count);
    }
}

#[test]
fn an_overlapping_time_is_skipped_or_replaces_the_last_and_a_paused_campaign_has_no_next() {
    let home = home!();
    let _coordinator = home.coordinator();
    let _agent = home.agent("--name rig --sim textbook --sim-speed 0.01");
    apply(&home, EVERY_SECOND, "", "");
    await_night(&home, "run 1, of an earlier night, was still going");
    apply(&home, EVERY_SECOND, "overlap = 'replace'", "");
    home.run("watch 1", 5);
    assert_eq!(list(&home.json("campaign list")["campaigns"][0]["next"]).len(), 3);
    home.run("campaign pause nightly", 0);
    assert!(list(&home.json("campaign list")["campaigns"][0]["next"]).is_empty());
    home.run("campaign remove nightly", 0);
    home.run("campaign run nightly", 2).said("unknown campaign");
}

#[test]
fn a_drive_is_left_out_before_it_would_pass_its_budget_of_wear() {
    let home = home!();
    let _coordinator = home.coordinator();
    let _agent = home.agent("--name rig --sim textbook");
    apply(&home, NEW_YEAR, "wear_budget = 0.25", "");
    let [.., third] = [0, 0, 3].map(|status| night(&home, status));
    assert!(
        list(&third["runs"]).is_empty()
            && third["reasons"].to_string().contains("has had 0.20 drive writes"),
        "{third}"
    );

    let text = String::from_utf8(home.read("nightly.toml")).unwrap();
    for (right, wrong, complaint) in [
        ("simulated = true", "", "only simulated drives"),
        ("Berlin", "Berlim", "not a time zone"),
        ("1 1 *", "31 2 *", "never comes"),
        ("wear_", "ware_", "line 6"),
        ("0.25", "'10TB'", "in drive writes"),
    ] {
        home.write("wrong.toml", text.replace(right, wrong));
        home.run("campaign apply wrong.toml", 2).said(complaint);
    }
}

#[test]
fn the_webhook_gets_the_summary_after_a_refusal_and_its_address_reaches_no_log() {
    let home = home!();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (sender, bodies) = mpsc::channel();
    home.configure("");
    home.write(
        "state/lab.toml",
        format!("webhook = 'http://{}/hush'", listener.local_addr().unwrap()),
    );
    std::thread::spawn(move || {
        for (status, stream) in [503, 200].into_iter().zip(listener.incoming()) {
            let mut stream = BufReader::new(stream.unwrap());
            let head: Vec<_> = stream
                .by_ref()
                .lines()
                .map(Result::unwrap)
                .take_while(|it| !it.is_empty())
                .collect();
            let mut body = vec![
                0;
                head.iter()
                    .find_map(|it| it.to_lowercase().strip_prefix("content-length: ")?.parse().ok())
                    .unwrap()
            ];
            stream.read_exact(&mut body).unwrap();
            sender.send(serde_json::from_slice::<Value>(&body).unwrap()).unwrap();
            write!(stream.get_mut(), "HTTP/1.1 {status} X\r\ncontent-length: 0\r\n\r\n").unwrap();
        }
    });
    let coordinator =
        home.start(home.command("coordinator --listen 127.0.0.1:0").env("SSDRIG_LOG", "trace"));
    coordinator.says("listening");
    let _agent = home.agent("--name rig --sim textbook");
    apply(&home, NEW_YEAR, "", "");
    let summary = night(&home, 0);
    assert_eq!(await_night(&home, r#""delivered":true"#)["webhook"]["attempts"], 2);
    assert_eq!(Vec::from_iter(bodies), [summary.clone(), summary]);
    assert!(coordinator.log().contains("503") && !coordinator.log().contains("hush"));
}

#[test]
fn a_local_run_has_gates_too_and_a_simulated_baseline_passes_no_real_drive() {
    let home = home!();
    home.enroll_file("disk", "1MiB");
    home.write("plan.toml", "step = [{ do = 'fill', span = '1MiB' }]\ngate = [{ step = 'fill', baseline = 'b', tolerance = '100%' }]");
    home.run("run plan.toml --sim textbook", 3);
    home.run("baseline pin b 1", 0);
    home.run("run plan.toml --sim textbook", 0);
    assert!(
        home.run("run plan.toml --drive disk", 3)
            .stdout
            .contains("is simulated, and this drive is real")
    );
    home.run("run plan.toml --sim textbook --set plan.gate={step='fill',at_least=1e6}", 1);
    assert_eq!(
        column(&home.json("runs")["runs"], "verdict"),
        ["fail", "inconclusive", "pass", "inconclusive"]
    );
}

#[test]
fn a_drive_that_is_away_costs_the_others_no_night_and_one_that_has_left_is_missed() {
    let home = home!();
    let _coordinator = home.coordinator();
    let _agent = home.agent("--name rig1 --sim textbook");
    drop(home.agent("--name rig2 --sim textbook"));
    eventually("it to be offline", || home.json("agents")["agents"][1]["online"] == false);
    apply(&home, EVERY_SECOND, "min_drives = 1", "");
    assert_eq!(await_night(&home, "by the next night: rig2 is offline")["verdict"], "pass");

    apply(&home, NEW_YEAR, "overlap = 'queue'", "");
    home.run("abandon rig2", 0);
    assert!(night(&home, 3)["reasons"].to_string().contains("it had 2 drives, and has 1 now"));
    apply(&home, NEW_YEAR, "overlap = 'queue'", "");
    night(&home, 0);
}

#[test]
fn a_baseline_must_have_prepared_the_drive_alike_since_the_last_purge() {
    let home = home!();
    let _coordinator = home.coordinator();
    let _agent = home.agent("--name rig --sim textbook");
    home.write(
        "aged.toml",
        "defaults = { do = 'sequential-write', bytes = '0.1x' }
        step = [{ name = 'before' }, { do = 'purge' }, { name = 'age' }, { name = 'w' }]
        gate = [{ step = 'w', baseline = 'golden' }]",
    );
    home.run("run aged.toml --sim textbook", 3);
    home.run("baseline pin golden 1", 0);
    home.run("run aged.toml --sim textbook --set before.bytes=0.2x --repeat 2", 0);

    let unlike = "the baseline `golden` prepared the drive with other steps";
    let ended = home.run("run aged.toml --sim textbook --set age.bytes=0.2x", 3);
    assert!(ended.stdout.contains(unlike), "{}", ended.stdout);
    apply(&home, NEW_YEAR, "", "[[plan.gate]]\nstep = 'w'\nbaseline = 'golden'").said(unlike);
    assert!(night(&home, 3)["reasons"].to_string().contains(unlike));
}
