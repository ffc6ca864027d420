//! A list that is cut short says how much is missing, and where to find it. Each scenario makes
//! more of something than a list has room for.

use ssdrig_tests::{eventually, home};

use crate::assertions::assert_contains;
use crate::outputs::unwrap_lines;
use crate::test_lab::TestLab;

/// Asserts that `text` has `words` in it, wherever its lines are wrapped.
#[track_caller]
fn assert_says(text: &str, words: &str) {
    assert_contains(&unwrap_lines(text), words);
}

/// Returns a lab with this many `runs`, all waiting for a host that is offline.
fn lab_with_stuck_runs(runs: usize) -> TestLab {
    let lab = TestLab::start();
    lab.add_offline_host("away", 1);
    for _ in 0..runs {
        lab.home.run("submit plan.toml --on host=away", 0);
    }
    lab
}

/// Returns a lab whose campaign has had this many `nights`. None of its `drives` could run in any
/// of them, because their host is offline.
fn lab_with_nights(nights: usize, drives: usize) -> TestLab {
    let lab = TestLab::start();
    lab.add_offline_host("away", drives);
    lab.apply_campaign("1s", "");
    for _ in 1..nights {
        lab.home.spawn("campaign run nightly").wait();
    }
    lab.home.run("campaign run nightly --wait", 3);
    lab
}

#[test]
fn runs_counts_those_past_its_limit() {
    let lab = lab_with_stuck_runs(3);
    let table = lab.home.run("runs --limit 1", 0).stdout;
    assert_says(&table, "Older runs left out: 2. `ssdrig runs --limit 3` lists them all.");
    assert_eq!(lab.home.json("runs --limit 1")["left_out"], 2);
}

#[test]
fn runs_counts_them_without_a_coordinator_too() {
    let home = home!();
    home.write_plan(&["do = 'flush'"]);
    for _ in 0..2 {
        home.run("run plan.toml --sim textbook", 0);
    }
    assert_eq!(home.json("runs --limit 1")["left_out"], 1);
    assert_eq!(home.json("runs --limit 2")["left_out"], 0);
}

#[test]
fn audit_counts_the_entries_past_its_limit() {
    let lab = lab_with_stuck_runs(3);
    let all = lab.home.json("audit")["audit"].as_array().unwrap().len();
    for limit in [0, 2] {
        let table = lab.home.run(&format!("audit --limit {limit}"), 0).stdout;
        assert_says(&table, &format!("left out: {}. `ssdrig audit --limit {all}`", all - limit));
    }
}

#[test]
fn needs_a_look_counts_the_stuck_runs_that_it_leaves_out() {
    // The first page's list of what needs a look has room for 4 problems of each kind.
    lab_with_stuck_runs(10).assert_shows("/", "href=\"/queue\">and 6 more stuck runs<");
}

#[test]
fn needs_a_look_has_room_for_a_stuck_run_among_many_offline_hosts() {
    let lab = lab_with_stuck_runs(1);
    for number in 0..8 {
        lab.add_offline_host(&format!("rig{number}"), 1);
    }

    // With `away`, 9 hosts are offline, and the page lists 4 of them.
    lab.assert_shows("/", "<li>run <a href=\"/runs/1\">");
    lab.assert_shows("/", "href=\"/hosts\">and 5 more offline hosts<");
}

#[test]
fn the_first_page_counts_the_failed_runs_that_it_leaves_out() {
    let lab = TestLab::start();
    let _agent = lab.home.start_agent("--name rig --sim faulty.toml");
    for _ in 0..9 {
        lab.home.run("submit plan.toml --on host=rig --wait", 1);
    }

    // The page lists 8 failed runs.
    lab.assert_shows("/", "href=\"/runs?state=failed\">and 1 more failed run<");
}

#[test]
fn the_first_page_counts_the_busy_drives_that_have_no_card() {
    let lab = TestLab::start();
    let _agent = lab
        .home
        .start_agent(&format!("--name rig --sim-speed 0.01 {}", "--sim textbook ".repeat(13)));
    lab.home.run("submit endless.toml --on host=rig --count all", 0);
    eventually("every drive to be busy", || lab.home.json("agents")["agents"][0]["busy"] == 13);

    // The page has cards for 12 drives.
    lab.assert_shows("/", "href=\"/hosts?find=busy\">and 1 more busy drive<");
}

#[test]
fn the_history_counts_its_older_runs() {
    // A page of the history has 50 runs.
    lab_with_stuck_runs(52).assert_shows("/runs", "2 older runs");
}

#[test]
fn a_run_on_many_drives_counts_those_that_it_does_not_name() {
    let lab = TestLab::start();
    lab.add_offline_host("away", 100);
    lab.home.run("submit plan.toml --on host=away --count all", 0);

    // The history names 8 of a run's drives, and the run's own page has cards for 96.
    lab.assert_shows("/runs", "and 92 more on the run");
    lab.assert_shows("/runs/1", "href=\"/runs/1/html\">and 4 more drives<");
    assert_says(&lab.home.run("runs", 0).stdout, "`ssdrig report RUN` has all of a run's drives");
}

#[test]
fn a_selector_that_matches_nothing_counts_the_drives_that_it_does_not_name() {
    let lab = TestLab::start();
    lab.add_offline_host("away", 15);
    lab.home
        .run("submit plan.toml --on host=other", 2)
        .assert_stderr_has("and 3 more that `ssdrig drives` lists");
}

#[test]
fn a_campaign_counts_its_earlier_nights() {
    let lab = lab_with_nights(16, 1);

    // The grid and the dashboard show 14 nights, and `--limit` is 10 by default.
    let table = lab.home.run("campaign show nightly --limit 15", 0).stdout;
    assert_says(&table, "Earlier nights left out: 1. `ssdrig campaign show nightly --limit 16`");
    assert_says(&table, "Nights left out of the grid: 1.");
    assert_eq!(lab.home.json("campaign show nightly")["left_out"], 6);
    lab.assert_shows("/campaigns/nightly", "Earlier nights left out: 2.");
}

#[test]
fn a_campaigns_grid_counts_the_drives_that_it_leaves_out() {
    let lab = lab_with_nights(1, 203);

    // The grid has room for 100 drives in a terminal, and for 200 on the dashboard.
    assert_says(
        &lab.home.run("campaign show nightly", 0).stdout,
        "Drives left out of the grid: 103. `ssdrig campaign show nightly --limit 1 --format csv`",
    );
    lab.assert_shows("/campaigns/nightly", "Drives left out of the grid: 3.");
}

#[test]
fn a_night_counts_the_reasons_that_each_view_of_it_leaves_out() {
    // The night has 61 reasons: one for each drive, and one that says that too few passed. Its text
    // gives 3 of them, its JSON 50 about drives, and the list of campaigns only the first.
    let lab = lab_with_nights(1, 60);
    let night = &lab.home.json("campaign show nightly")["nights"][0];
    assert_says(
        night["text"].as_str().unwrap(),
        "and 58 more reasons: see `ssdrig campaign show nightly`",
    );
    assert_eq!(night["reasons"][51], "and 10 more: see `ssdrig report 1`");
    lab.assert_shows("/campaigns", "href=\"/campaigns/nightly#night-1\">and 60 more reasons<");
}

#[test]
fn a_night_counts_the_worn_drives_that_it_does_not_name() {
    let lab = TestLab::start();
    let _agent = lab.home.start_agent(&format!("--name rig {}", "--sim textbook ".repeat(52)));
    lab.apply_campaign("1h", "");
    lab.home.write(
        "nightly.toml",
        [b"wear_budget = 1e-9\n".to_vec(), lab.home.read("nightly.toml")].concat(),
    );
    lab.home.run("campaign apply nightly.toml", 0);

    // The first night uses up every drive's wear budget. The second names 50 of the 52 drives.
    lab.home.run("campaign run nightly --wait", 0);
    assert_says(
        &lab.home.run("campaign run nightly --wait", 3).stdout,
        "also left out 2 more drives",
    );
}

#[test]
fn a_page_of_hosts_says_how_many_of_them_it_has() {
    let lab = TestLab::start();
    for number in 0..26 {
        drop(lab.home.start_agent(&format!("--name rig{number}")));
    }
    lab.assert_shows("/hosts", "25 of 26 hosts");
}

/// Runs a plan of these `steps` on a simulated drive, and returns the HTML report.
fn html_report(steps: &str) -> String {
    let home = home!();
    home.write("plan.toml", format!("step = [{steps}]\n"));
    home.run("run plan.toml --sim textbook", 0);
    home.run("report 1 --format html", 0).stdout
}

#[test]
fn latency_charts_count_the_steps_that_they_leave_out() {
    let page = html_report(&"{ do = 'random-write', bytes = '1MiB' },".repeat(20));
    assert_says(&page, "13 of the 20 latency curves of this drive are left out. The CSV");
}

#[test]
fn a_drives_table_counts_the_rounds_that_it_leaves_out() {
    let rounds = "{ do = 'rounds', rounds = 7, step = [{ do = 'random-write', bytes = '1MiB' }] }";
    assert_says(&html_report(rounds), "6 of the 8 rows are left out");
}

#[test]
fn a_drives_page_counts_the_trends_that_it_leaves_out() {
    let lab = TestLab::start();
    let _agent = lab.home.start_agent("--name rig --sim textbook");

    // Each size of write is run twice, which makes five trends. The page has room for four.
    for run in 0..10 {
        let mebibytes = 1 + run / 2;
        lab.home
            .run(&format!("submit plan.toml --on host=rig --set w.bytes={mebibytes}MiB --wait"), 0);
    }

    let path = "/drive?address=rig/textbook";
    eventually("the last run", || lab.page(path).contains("href=\"/runs/10\""));
    lab.assert_shows(path, "1 of the 5 trends is left out");
}
