//! What the dashboard's pages say about runs, drives, hosts and campaigns, and how things are
//! found.

use ssdrig_tests::web::try_get;
use ssdrig_tests::{eventually, number, row};

use crate::assertions::{assert_contains, assert_lacks};
use crate::outputs::{chart, charts};
use crate::person::Person;
use crate::test_lab::{TestLab, read_connection_info};

#[track_caller]
fn await_words(lab: &TestLab, path: &str, words: &str) {
    eventually(words, || lab.page(path).contains(words));
}

/// Returns the numbers of the runs that a page has in its table of runs.
fn listed_runs(lab: &TestLab, path: &str) -> Vec<u32> {
    let page = lab.page(path);
    let rows = page.split("<tr id=\"run-").skip(1);
    rows.map(|row| row.split('"').next().unwrap().parse().unwrap()).collect()
}

#[test]
fn a_live_run_shows_its_steps_its_time_left_its_course_and_its_retry() {
    let lab = TestLab::start();
    let agent = lab.home.start_agent("--name rig --sim textbook --sim-speed 1");
    lab.home.write_plan(&[
        "name = 'first', do = 'sequential-write', rate = '50MB/s', bytes = '50MB', block_size = '4KiB'",
        "name = 'long', do = 'random-write', rate = '100 IOPS', duration = '10h'",
        "name = 'rest', do = 'idle', duration = '20h'",
    ]);
    lab.home.run("submit plan.toml --on host=rig", 0);

    // The simulated clock's speed is measured, so the estimate of 30 hours is not exact.
    let hours_left = || {
        let page = lab.page("/runs/1");
        page.split_once("About ")?.1.split_once(" h left")?.0.parse::<f64>().ok()
    };
    eventually("the time left", || hours_left().is_some_and(|hours| (27.0..33.0).contains(&hours)));
    let page = lab.page("/runs/1");
    assert_contains(&page, "<td>50.0 MB/s</td>");
    assert_contains(&page, ">rest</td><td><span class=\"faint\">to come");
    assert_contains(&chart(&page, "Rate over time").text(), "Time (s)");

    drop(agent);
    let _agent = lab.home.start_agent("--name rig --sim textbook --sim-speed 1");
    await_words(&lab, "/runs/1", "Attempt 2 on rig/textbook");
    lab.assert_shows("/runs/1", "it starts again from <code>first</code>");
}

#[test]
fn the_queue_says_what_a_run_wants_and_how_to_clear_its_way() {
    let lab = TestLab::start();
    let agent = lab.home.start_agent("--name rig --sim textbook --sim-speed 1");
    let olga = Person::new(&lab, "olga", "operator");
    olga.act("reserve", &[("host", "rig"), ("drive", "textbook")], 303);
    lab.home.run("submit endless.toml --on host=rig", 0);
    lab.assert_shows("/queue", "a drive with <code>host=rig</code>");
    lab.assert_shows("/queue", "ssdrig reserve rig/textbook --undo");
    assert_contains(&olga.get("/queue").body, ">Give back<");

    olga.act("drain", &[("host", "rig")], 303);
    lab.assert_shows("/queue", "ssdrig drain rig --undo");
    assert_eq!(listed_runs(&lab, "/search?words=stuck"), [1]);
    lab.home.run("drain rig --undo", 0);
    lab.home.run("reserve rig/textbook --undo", 0);
    lab.home.run("submit plan.toml --on host=rig --count all", 0);
    lab.assert_shows("/queue", "Wait for run <a href=\"/runs/1\">1</a> to end, or cancel it.");
    lab.assert_shows("/queue", ">rig/textbook</a>");

    drop(agent);
    await_words(&lab, "/queue", "ssdrig abandon rig");
}

#[test]
fn a_hosts_page_says_who_drained_it_and_since_when_it_is_offline_even_after_a_restart() {
    let lab = TestLab::start();
    lab.add_offline_host("rig", 1);
    Person::new(&lab, "olga", "operator").act("drain", &[("host", "rig")], 303);
    lab.home.run("drain rig", 0);

    let lab = lab.restart_coordinator();
    lab.assert_shows("/host?name=rig", "<b>Drained</b> by <b>olga</b> at 2");
    lab.assert_shows("/host?name=rig", "<b>Offline since </b>2");

    let _agent = lab.home.start_agent("--name rig --sim textbook");
    lab.home.run("drain rig --undo", 0);
    let page = lab.page("/host?name=rig");
    assert_lacks(&page, "Offline");
    assert_lacks(&page, "olga");
}

#[test]
fn a_drives_figures_and_charts_outlive_its_host() {
    let lab = TestLab::start();
    let agent = lab.home.start_agent("--name rig --sim textbook");
    lab.home.write_plan(&[
        "do = 'fill', span = '8MiB'",
        "name = 'r', do = 'random-read', span = '8MiB', rate = '50 IOPS', duration = '2s'",
    ]);
    let mut latency_us = 0.0;
    for _ in 0..2 {
        let report = lab.home.json("submit plan.toml --on host=rig --wait");
        latency_us = number(&row(&report, "r")["read"]["latency_us"]["mean"]);
    }
    drop(agent);
    eventually("the host to go", || lab.home.spawn("abandon rig").wait().status == Some(0));

    let path = "/drive?address=rig/textbook";
    await_words(&lab, path, "id=\"run-2\"");
    let page = lab.page(path);
    assert_contains(&page, "not in the lab");
    assert_contains(
        &page,
        &format!("50.0 IOPS<div class=\"faint\" title=\"mean latency\">{latency_us:.0} µs"),
    );
    let titles = Vec::from_iter(charts(&page).iter().map(|it| it.title.split(',').next().unwrap()));
    assert_eq!(titles, ["Speed", "Latency", "Wear", "Data written"]);
    assert_eq!(chart(&page, "Speed").curves().len(), 1, "the fill is no test");
}

#[test]
fn a_drive_that_failed_is_marked_until_its_next_run() {
    let lab = TestLab::start();
    let _agent = lab.home.start_agent("--name rig --sim faulty.toml");
    lab.home.run("submit plan.toml --on host=rig --wait", 1);
    lab.assert_shows("/hosts?find=failed", "failed</span> in run <a href=\"/runs/1\">");
    await_words(&lab, "/drive?address=rig/faulty", "id=\"run-1\"");
    lab.restart_coordinator().assert_shows("/hosts", "failed</span> in run");
}

#[test]
fn history_is_filtered_and_searched_and_its_runs_are_compared() {
    let lab = TestLab::start();
    let _one = lab.home.start_agent("--name one --sim textbook");
    let _two = lab.home.start_agent("--name two --sim textbook --sim vertex2-50");
    lab.home.run("submit plan.toml --on host=one --tag fw=1 --wait", 0);
    lab.home.run("submit plan.toml --on drive=two/textbook --note Überhitzt --wait", 0);
    lab.home.run("submit plan.toml --on drive=vertex2-50 --wait", 0);
    lab.home.run("baseline pin golden 2", 0);

    for (query, runs) in [
        ("find=golden", &[2][..]),
        ("host=two", &[3, 2]),
        ("drive=textbook", &[2, 1]),
        ("drive=two/textbook", &[2]),
        ("model=VERTEX", &[3]),
        ("host=two&model=text", &[2]),
        ("tag=fw%3D1", &[1]),
        ("from=2001-01-01&to=8000-01-01", &[3, 2, 1]),
        ("to=2001-01-01", &[]),
        ("from=8000-01-01", &[]),
        ("find=%C3%BCberhitzt+PASSED", &[2]),
        ("find=simulated+operator+fw", &[1]),
        ("find=href", &[]),
    ] {
        assert_eq!(listed_runs(&lab, &format!("/runs?{query}")), runs, "{query}");
    }
    for word in ["online", "good", "worn", "50.0+GB", "free", "simulated", "two+vertex"] {
        lab.assert_shows(&format!("/hosts?find={word}"), ">vertex2-50</a>");
    }
    assert_lacks(&lab.page("/hosts?find=one+vertex"), ">vertex2-50</a>");
    assert_eq!(listed_runs(&lab, "/search?words=vertex2"), [3]);
    lab.assert_shows("/search?words=vertex2", "50.0 GB");

    let page = lab.page("/compare?run=3&run=1&name.1=Ours&highlight=1");
    let bars = chart(&page, "128 KiB sequential write").bars();
    assert_eq!(
        Vec::from_iter(bars.iter().map(|it| (&*it.name, it.is_faded))),
        [("Ours", false), ("vertex2-50", true)]
    );
}

#[test]
fn a_campaign_shows_its_gates_its_older_nights_and_each_figure_against_its_limit() {
    let lab = TestLab::start();
    let _agent = lab.home.start_agent("--name rig --sim textbook");
    lab.home
        .write_plan(&["name = 'w', do = 'sequential-write', rate = '40MB/s', duration = '20s'"]);
    lab.home.run("submit plan.toml --on host=rig --wait", 0);
    lab.home.run("baseline pin golden 1", 0);
    lab.apply_campaign("23:59", "gate = [{ step = 'w', at_least = 45 }]");
    lab.home.run("campaign run nightly --wait", 1);
    lab.apply_campaign("23:59", "gate = [{ step = 'w', baseline = 'golden', tolerance = '25%' }]");
    for _ in 0..14 {
        lab.home.run("campaign run nightly --wait", 0);
    }

    let path = "/campaigns/nightly";
    lab.assert_shows(path, "no more than 25% worse than the baseline golden");
    lab.assert_shows(path, "<b>40.0</b> MB/s</td><td>at least 30.0</td>");
    lab.assert_shows(path, "href=\"/campaigns/nightly?before=2\">Older nights");
    for older in ["?before=2", "?night=1"] {
        lab.assert_shows(&format!("{path}{older}"), "<b>40.0</b> MB/s</td><td>at least 45.0</td>");
    }
}

#[test]
fn the_first_page_counts_each_run_once() {
    let lab = TestLab::start();
    lab.add_offline_host("away", 1);
    let _agent = lab
        .home
        .start_agent("--name rig --sim faulty.toml --sim textbook --sim vertex2-50 --sim-speed 1");
    // Run 1 has failed, is running and is stuck. Run 2 is running and stuck. Run 3 only waits.
    lab.home.run("submit endless.toml --on model=faulty,model=textbook --count all", 0);
    lab.home.run("submit endless.toml --on drive=vertex2-50,drive=away/* --count all", 0);
    lab.home.run("submit plan.toml --on drive=vertex2-50", 0);
    await_words(&lab, "/", "failed (still running)");

    let page = lab.page("/");
    let tiles = page.split("<a class=\"tile\"").skip(1);
    let counts: Vec<&str> =
        tiles.map(|it| it.split("</b>").next().unwrap().rsplit('>').next().unwrap()).collect();
    // The tiles are: running, waiting, stuck, failed, inconclusive and passed.
    assert_eq!(counts, ["0", "1", "1", "1", "0", "0"]);
}

#[test]
fn a_bad_address_gets_a_page_that_says_what_is_wrong() {
    let lab = TestLab::start();
    let bearer = format!("Bearer {}", read_connection_info(&lab.home).token);
    for (path, status, words) in [
        ("/runs?before=abc", 400, "before"),
        ("/runs?state=pased", 400, "passed"),
        ("/runs?from=1/2/2026", 400, "write it like 2026-12-25"),
        ("/runs?from=2026-02-01&to=2026-01-01", 400, "after the last"),
        ("/runs/%FF", 400, "cannot be read"),
        ("/hosts?skip=-1", 400, "skip"),
        ("/hosts?find=a&find=b", 400, "duplicate"),
        ("/compare", 400, "Tick"),
        ("/compare?run=x", 400, "not the number of a run"),
        ("/compare?run=1&run=2", 404, "no run 1"),
        ("/host?name=nobody", 404, "nobody"),
        ("/drive", 404, "no such drive"),
        ("/drive?address=*", 404, "no such drive"),
        ("/campaigns/none?night=x", 400, "night"),
        ("/actions/drain", 405, "Nothing has changed"),
    ] {
        let reply =
            try_get(&format!("{}{path}", lab.origin), Some(("authorization", &bearer))).unwrap();
        assert_eq!(reply.status, status, "{path}");
        let (navigation, content) = reply.body.split_once("<main").unwrap();
        assert_contains(navigation, "href=\"/queue\"");
        assert_contains(content.split("</main>").next().unwrap(), words);
    }
}
