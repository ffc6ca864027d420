//! Tests of the dashboard's pages, in Chromium.

use ssdrig_tests::browser::Browser;
use ssdrig_tests::{HOSTILE, Home, Process, eventually, home, web};

/// Writes a `plan.toml` whose one step writes for `duration`, and whose gate can never pass. The
/// plan and its step both have [`HOSTILE`] as their name.
pub fn write_hostile_plan(home: &Home, duration: &str) {
    // A JSON string is also a TOML string.
    let name = serde_json::to_string(HOSTILE).unwrap();
    let plan = format!(
        "name = {name}\n\
         step = [{{ name = {name}, do = 'random-write', duration = '{duration}' }}]\n\
         report = [{{ kind = 'table' }}]\n\
         gate = [{{ step = {name}, at_least = 1e9 }}]"
    );
    home.write("plan.toml", plan);
}

/// Waits until the page shows `text`, and then checks what must be true of every page.
#[track_caller]
pub fn check_page(browser: &Browser, text: &str) {
    browser.await_text(text);
    // No page has an image of its own, so any image would be the unescaped `<img>` of `HOSTILE`.
    assert_eq!(browser.evaluate("document.images.length"), 0);
    assert!(browser.fits_a_phone(), "{text}");
    assert_eq!(browser.take_console_warnings(), [""; 0]);
}

/// Clicks each link in turn, and checks the page that it leads to for the text that goes with it.
#[track_caller]
fn click_through(browser: &Browser, links_and_texts: &[(&str, &str)]) {
    for (link, text) in links_and_texts {
        browser.click(link);
        check_page(browser, text);
    }
}

/// Starts a coordinator whose dashboard has a fixed port, so that an open page can find it again
/// after a restart.
fn start_coordinator_on(home: &Home, http_port: u16) -> Process {
    let coordinator =
        home.spawn(&format!("coordinator --listen 127.0.0.1:0 --http 127.0.0.1:{http_port}"));
    coordinator.await_stderr("listening");
    coordinator
}

/// Gives every page of the dashboard something to show, and returns the lab's agent. The lab gets a
/// drive with a hostile label, two nights that fail their gate (runs 1 and 2), and run 3, which
/// goes on until it is cancelled.
fn populate_lab(home: &Home) -> Process {
    let mut enroll = home.command("enroll disk.img --name disk --create 1MiB --yes --label");
    home.start(enroll.arg(format!("a={HOSTILE}"))).assert_exit(0);
    let agent = home.start_agent("--name rig --sim textbook --sim-speed 5");

    write_hostile_plan(home, "12s");
    home.write(
        "n.toml",
        "name = 'nightly'\nschedule = '0 0 1 1 *'\ntime_zone = 'UTC'\nselect.host = '*'\n\
         simulated = true\nplan = [{ name = 'plan.toml' }]",
    );
    home.run("campaign apply n.toml", 0);
    for _ in 0..2 {
        home.run("campaign run nightly --wait", 1);
    }

    write_hostile_plan(home, "1d");
    home.json("submit plan.toml --on drive=textbook");
    agent
}

#[test]
#[ignore = "needs Chromium"]
fn the_dashboard_can_be_clicked_through_follows_a_run_and_survives_a_coordinator_restart() {
    let home = home!();
    let http_port = web::free_port();
    let coordinator = start_coordinator_on(&home, http_port);
    let browser = Browser::new(&home);
    browser.open(&home.sign_in_link());
    let empty_tabs = [
        ("Queue", "Nothing is waiting"),
        ("Hosts", "No machine"),
        ("Runs", "no such run"),
        ("Campaigns", "no campaign"),
        ("Now", "No machine"),
    ];
    click_through(&browser, &empty_tabs);

    // The open page shows the new run and redraws its chart, without being reloaded.
    let _agent = populate_lab(&home);
    check_page(&browser, " MB/s");
    let sparkline =
        || browser.evaluate("document.querySelector('.sparkline path')?.getAttribute('d')");
    let first_sparkline = sparkline();
    eventually("the chart to move", || sparkline() != first_sparkline);

    let pages = [
        ("Campaigns", "nightly"),
        ("nightly", "below the gate's minimum"),
        ("rig/textbook", "Save PNG"),
        ("1", HOSTILE),
        ("Hosts", HOSTILE),
        ("disk", HOSTILE),
        ("Runs", HOSTILE),
    ];
    click_through(&browser, &pages);

    // All three runs match the plan's name, but only run 3 is still running.
    browser.type_in("plan", "<img");
    browser.click("running");
    browser.click("Filter");
    eventually("one run", || browser.evaluate("document.querySelectorAll('tbody tr').length") == 1);
    browser.click("3");
    check_page(&browser, "The report so far");

    // The page says when its coordinator has gone, and carries on when a new one starts.
    drop(coordinator);
    browser.await_text("cannot be reached");
    let _coordinator = start_coordinator_on(&home, http_port);
    eventually("the page to recover", || {
        browser.evaluate("document.getElementById('trouble').hidden") == true
    });
    for warning in browser.take_console_warnings() {
        assert!(warning.contains("net::ERR_"), "{warning}");
    }
    home.run("cancel 3", 0);
    check_page(&browser, "To repeat it");
}
