//! A campaign runs its plans on schedule, gives each night a verdict that its gates and its drives
//! justify, and sends the night's summary to the webhook.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::mpsc;
use std::time::{SystemTime, UNIX_EPOCH};

use serde_json::Value;
use ssdrig_tests::{Home, ProcessOutput, column, eventually, home, list};

use crate::assertions::{assert_contains, assert_lacks};

/// A schedule for the scenarios that start each night by hand.
const NEW_YEAR: &str = "0 0 1 1 *";
const EVERY_SECOND: &str = "* * * * * *";

/// Applies the campaign `nightly`, whose plan writes a tenth of each drive. `campaign_keys` go at
/// the top level of its file, and `plan_keys` in its `[[plan]]` table.
fn apply_campaign(
    home: &Home,
    schedule: &str,
    campaign_keys: &str,
    plan_keys: &str,
) -> ProcessOutput {
    home.write_plan(&["name = 'w', do = 'sequential-write', bytes = '0.1x'"]);
    let campaign = format!(
        "name = 'nightly'\n\
         schedule = '{schedule}'\n\
         time_zone = 'Europe/Berlin'\n\
         select = {{ host = '*' }}\n\
         simulated = true\n\
         {campaign_keys}\n\
         [[plan]]\n\
         name = 'plan.toml'\n\
         {plan_keys}"
    );
    home.write("nightly.toml", campaign);
    home.run("campaign apply nightly.toml", 0)
}

/// Runs a night now, asserts the command's exit `status`, and returns the night's summary.
fn run_night(home: &Home, status: i32) -> Value {
    home.run("campaign run nightly --wait --json", status).json()
}

/// Waits for a night whose JSON has `words` in it, and returns the earliest such night.
fn await_night(home: &Home, words: &str) -> Value {
    let find = || {
        let campaign = home.json("campaign show nightly --limit 1000");
        list(&campaign["nights"]).iter().rfind(|night| night.to_string().contains(words)).cloned()
    };
    eventually(words, || find().is_some());
    find().unwrap()
}

fn unix_time_ms() -> u128 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_millis()
}

/// Answers one HTTP request with each of the `statuses` in turn, on a thread of its own. The
/// returned channel gets each request's JSON body, and closes after the last.
fn serve_webhook(listener: TcpListener, statuses: [u16; 2]) -> mpsc::Receiver<Value> {
    let (sender, bodies) = mpsc::channel();
    std::thread::spawn(move || {
        for (status, stream) in statuses.into_iter().zip(listener.incoming()) {
            let mut stream = BufReader::new(stream.unwrap());
            let lines = stream.by_ref().lines().map(Result::unwrap);
            let headers: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
            let content_length = headers.iter().find_map(|header| {
                header.to_lowercase().strip_prefix("content-length: ")?.parse().ok()
            });

            let mut body = vec![0; content_length.unwrap()];
            stream.read_exact(&mut body).unwrap();
            sender.send(serde_json::from_slice::<Value>(&body).unwrap()).unwrap();
            write!(stream.get_mut(), "HTTP/1.1 {status} X\r\ncontent-length: 0\r\n\r\n").unwrap();
        }
    });
    bodies
}

#[test]
fn a_night_is_inconclusive_with_no_baseline_or_half_the_pool_and_fails_on_a_slower_drive() {
    let home = home!();
    let _coordinator = home.start_coordinator();
    let _agent = home.start_agent("--name rig1 --sim textbook");
    let second_agent = home.start_agent("--name rig2 --sim textbook");
    let gate = "[[plan.gate]]\nstep = 'w'\nbaseline = 'golden'";

    apply_campaign(&home, NEW_YEAR, "", gate).assert_stderr_has("is not pinned");
    assert_contains(&run_night(&home, 3)["reasons"].to_string(), "is not pinned");
    home.run("baseline pin golden 1", 0);
    assert_eq!(run_night(&home, 0)["passed"], 2);

    // With one of its two drives offline, a night passes only if `min_drives` allows it.
    drop(second_agent);
    assert_eq!(apply_campaign(&home, NEW_YEAR, "finish_by = '4s'", gate).stderr, "");
    let half = run_night(&home, 3);
    assert_eq!(half["passed"], 1, "{half}");
    assert_contains(&half["reasons"].to_string(), "rig2 is offline");
    apply_campaign(&home, NEW_YEAR, "finish_by = '4s'\nmin_drives = 1", gate);
    run_night(&home, 0);

    // A drive that fails its gate fails the night, although `min_drives` others pass.
    let model = home.run("models textbook", 0).stdout;
    home.write("slow.toml", model.replace("write_mb_per_s = 550", "write_mb_per_s = 200"));
    let _slower = home.start_agent("--name rig2 --sim slow.toml");
    apply_campaign(&home, NEW_YEAR, "min_drives = 1", gate);
    assert_contains(&run_night(&home, 1)["reasons"].to_string(), "% below the baseline `golden`");
    assert_eq!(column(&home.run("watch 5 --json", 1).json()["gates"], "verdict"), ["pass", "fail"]);
}

#[test]
fn a_schedule_fires_and_a_time_that_the_coordinator_missed_is_run_or_skipped_as_it_says() {
    for (missed, words, expected_runs) in
        [("skip", "the coordinator was down when the night was due", 0), ("run", "earlier time", 1)]
    {
        let home = home!();
        let coordinator = home.start_coordinator();
        let _agent = home.start_agent("--name rig --sim textbook");
        apply_campaign(
            &home,
            "*/2 * * * * *",
            &format!("missed = '{missed}'\noverlap = 'queue'"),
            "",
        );
        await_night(&home, r#""verdict":"pass""#);

        drop(coordinator);
        let killed_at_ms = unix_time_ms();
        // The campaign is due every two seconds. The coordinator comes back just after one such
        // time, and well before the next, so that the last one was missed.
        eventually("two times to pass", || {
            unix_time_ms() > killed_at_ms + 4000 && unix_time_ms() % 2000 < 300
        });
        let _coordinator = home.start_coordinator();

        assert_eq!(list(&await_night(&home, words)["runs"]).len(), expected_runs);
        let campaign = home.json("campaign show nightly --limit 1000");
        let mut due_times = column(&campaign["nights"], "due");
        let night_count = due_times.len();
        due_times.dedup();
        assert_eq!(due_times.len(), night_count, "two nights were due at the same time");
    }
}

#[test]
fn an_overlapping_time_is_skipped_or_replaces_the_last_and_a_paused_campaign_has_no_next() {
    let home = home!();
    let _coordinator = home.start_coordinator();

    // The drive is so slow that each run is still going when the next night is due.
    let _agent = home.start_agent("--name rig --sim textbook --sim-speed 0.01");

    apply_campaign(&home, EVERY_SECOND, "", "");
    await_night(&home, "run 1, from an earlier night, had not finished");

    apply_campaign(&home, EVERY_SECOND, "overlap = 'replace'", "");
    home.run("watch 1", 5);

    // The list shows a campaign's next three times.
    assert_eq!(list(&home.json("campaign list")["campaigns"][0]["next"]).len(), 3);
    home.run("campaign pause nightly", 0);
    assert!(list(&home.json("campaign list")["campaigns"][0]["next"]).is_empty());

    home.run("campaign remove nightly", 0);
    home.run("campaign run nightly", 2).assert_stderr_has("unknown campaign");
}

#[test]
fn a_drive_is_left_out_before_it_would_pass_its_budget_of_wear() {
    let home = home!();
    let _coordinator = home.start_coordinator();
    let _agent = home.start_agent("--name rig --sim textbook");
    apply_campaign(&home, NEW_YEAR, "wear_budget = 0.25", "");

    // Each night costs 0.1 drive writes, so the budget allows two.
    run_night(&home, 0);
    run_night(&home, 0);
    let third = run_night(&home, 3);
    assert!(list(&third["runs"]).is_empty(), "{third}");
    assert_contains(&third["reasons"].to_string(), "has had 0.20 drive writes");

    // Each mistake in the campaign's file is named.
    let text = String::from_utf8(home.read("nightly.toml")).unwrap();
    for (right, wrong, complaint) in [
        ("simulated = true", "", "only simulated drives"),
        ("Berlin", "Berlim", "not a time zone"),
        ("1 1 *", "31 2 *", "never comes"),
        ("wear_", "ware_", "line 6"),
        ("0.25", "'10TB'", "in drive writes"),
    ] {
        home.write("wrong.toml", text.replace(right, wrong));
        home.run("campaign apply wrong.toml", 2).assert_stderr_has(complaint);
    }
}

#[test]
fn the_webhook_gets_the_summary_after_a_refusal_and_its_address_reaches_no_log() {
    let home = home!();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    home.write_agent_config("");
    home.write(
        "state/lab.toml",
        format!("webhook = 'http://{}/hush'", listener.local_addr().unwrap()),
    );
    let bodies = serve_webhook(listener, [503, 200]);
    let coordinator =
        home.start(home.command("coordinator --listen 127.0.0.1:0").env("SSDRIG_LOG", "trace"));
    coordinator.await_stderr("listening");
    let _agent = home.start_agent("--name rig --sim textbook");
    apply_campaign(&home, NEW_YEAR, "", "");

    let summary = run_night(&home, 0);

    assert_eq!(await_night(&home, r#""delivered":true"#)["webhook"]["attempts"], 2);
    assert_eq!(Vec::from_iter(bodies), [summary.clone(), summary]);
    assert_contains(&coordinator.stderr(), "503");
    assert_lacks(&coordinator.stderr(), "hush");
}

#[test]
fn an_https_webhook_is_greeted_with_a_tls_handshake() {
    const TLS_HANDSHAKE_RECORD: u8 = 22;
    let home = home!();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    home.write_agent_config("");
    home.write("state/lab.toml", format!("webhook = 'https://{}'", listener.local_addr().unwrap()));
    let first_byte = std::thread::spawn(move || {
        let mut byte = [0];
        listener.accept().unwrap().0.read_exact(&mut byte).unwrap();
        byte[0]
    });
    let _coordinator = home.start_coordinator();
    let _agent = home.start_agent("--name rig --sim textbook");
    apply_campaign(&home, NEW_YEAR, "", "");

    run_night(&home, 0);

    eventually("the webhook is called", || first_byte.is_finished());
    assert_eq!(first_byte.join().unwrap(), TLS_HANDSHAKE_RECORD);
}

#[test]
fn a_local_run_has_gates_too_and_a_simulated_baseline_passes_no_real_drive() {
    let home = home!();
    home.enroll_file("disk", "1MiB");
    home.write(
        "plan.toml",
        "step = [{ do = 'fill', span = '1MiB' }]\n\
         gate = [{ step = 'fill', baseline = 'b', tolerance = '100%' }]",
    );

    home.run("run plan.toml --sim textbook", 3);
    home.run("baseline pin b 1", 0);
    home.run("run plan.toml --sim textbook", 0);
    let on_a_real_drive = home.run("run plan.toml --drive disk", 3).stdout;
    assert_contains(&on_a_real_drive, "is simulated, and this drive is real");
    home.run("run plan.toml --sim textbook --set plan.gate={step='fill',at_least=1e6}", 1);

    // The newest run is listed first.
    assert_eq!(
        column(&home.json("runs")["runs"], "verdict"),
        ["fail", "inconclusive", "pass", "inconclusive"]
    );
}

#[test]
fn a_drive_that_is_away_costs_the_others_no_night_and_one_that_has_left_is_missed() {
    let home = home!();
    let _coordinator = home.start_coordinator();
    let _agent = home.start_agent("--name rig1 --sim textbook");
    drop(home.start_agent("--name rig2 --sim textbook"));
    eventually("rig2 to be offline", || home.json("agents")["agents"][1]["online"] == false);

    apply_campaign(&home, EVERY_SECOND, "min_drives = 1", "");
    assert_eq!(await_night(&home, "by the next night: rig2 is offline")["verdict"], "pass");

    // A drive that has left the lab is missed until the campaign is applied again.
    apply_campaign(&home, NEW_YEAR, "overlap = 'queue'", "");
    home.run("abandon rig2", 0);
    assert_contains(
        &run_night(&home, 3)["reasons"].to_string(),
        "the campaign had 2 drives, and has 1 now",
    );
    apply_campaign(&home, NEW_YEAR, "overlap = 'queue'", "");
    run_night(&home, 0);
}

#[test]
fn a_baseline_must_have_prepared_the_drive_alike_since_the_last_purge() {
    let home = home!();
    let _coordinator = home.start_coordinator();
    let _agent = home.start_agent("--name rig --sim textbook");
    home.write(
        "aged.toml",
        "defaults = { do = 'sequential-write', bytes = '0.1x' }
        step = [{ name = 'before' }, { do = 'purge' }, { name = 'age' }, { name = 'w' }]
        gate = [{ step = 'w', baseline = 'golden' }]",
    );
    home.run("run aged.toml --sim textbook", 3);
    home.run("baseline pin golden 1", 0);

    // A change before the purge does not matter to the gate.
    home.run("run aged.toml --sim textbook --set before.bytes=0.2x --repeat 2", 0);

    // A change after the purge does, both in a local run and in a campaign.
    let unlike = "the baseline `golden` prepared the drive with other steps";
    let ended = home.run("run aged.toml --sim textbook --set age.bytes=0.2x", 3);
    assert_contains(&ended.stdout, unlike);
    apply_campaign(&home, NEW_YEAR, "", "[[plan.gate]]\nstep = 'w'\nbaseline = 'golden'")
        .assert_stderr_has(unlike);
    assert_contains(&run_night(&home, 3)["reasons"].to_string(), unlike);
}
