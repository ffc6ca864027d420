//! The dashboard and a report, in Chromium.

use ssdrig_tests::browser::Browser;
use ssdrig_tests::{HOSTILE, Home, eventually, home, web};

/// Its step writes for this long. Its names and labels are hostile.
fn plan(home: &Home, duration: &str) {
    let name = serde_json::to_string(HOSTILE).unwrap();
    home.write("plan.toml", format!("name = {name}\nstep = [{{ name = {name}, do = 'random-write', duration = '{duration}' }}]\nreport = [{{ kind = 'table' }}]\ngate = [{{ step = {name}, at_least = 1e9 }}]"));
}

#[track_caller]
fn check(browser: &Browser, words: &str) {
    browser.shows(words);
    assert_eq!(browser.evaluate("document.images.length"), 0);
    assert!(browser.fits_a_phone(), "{words}");
    assert_eq!(browser.complaints(), [""; 0]);
}

#[test]
#[ignore = "needs Chromium"]
fn the_dashboard_can_be_clicked_through_follows_a_run_and_rides_out_its_coordinator() {
    let (home, http) = (home!(), web::free_port());
    let start = || {
        let coordinator =
            home.spawn(&format!("coordinator --listen 127.0.0.1:0 --http 127.0.0.1:{http}"));
        coordinator.says("listening");
        coordinator
    };
    let (coordinator, browser) = (start(), Browser::new(&home));
    browser.open(&home.link());
    for (tab, words) in [
        ("Queue", "Nothing is waiting"),
        ("Hosts", "No machine"),
        ("Runs", "no such run"),
        ("Campaigns", "no campaign"),
        ("Now", "No machine"),
    ] {
        browser.click(tab);
        check(&browser, words);
    }

    home.start(
        home.command("enroll disk.img --name disk --create 1MiB --yes --label")
            .arg(format!("a={HOSTILE}")),
    )
    .ends_with(0);
    let _agent = home.agent("--name rig --sim textbook --sim-speed 5");
    plan(&home, "12s");
    home.write("n.toml", "name = 'nightly'\nschedule = '0 0 1 1 *'\ntime_zone = 'UTC'\nselect.host = '*'\nsimulated = true\nplan = [{ name = 'plan.toml' }]");
    home.run("campaign apply n.toml", 0);
    (0..2).for_each(|_| drop(home.run("campaign run nightly --wait", 1)));
    plan(&home, "1d");
    home.json("submit plan.toml --on drive=textbook");
    check(&browser, " MB/s");
    let line = || browser.evaluate("document.querySelector('.sparkline path')?.getAttribute('d')");
    let first = line();
    eventually("the chart to move", || line() != first);

    let walk = [
        ("Campaigns", "nightly"),
        ("nightly", "it is under"),
        ("rig/textbook", "Save image"),
        ("1", HOSTILE),
        ("Hosts", HOSTILE),
        ("disk", HOSTILE),
        ("Runs", HOSTILE),
    ];
    for (link, words) in walk {
        browser.click(link);
        check(&browser, words);
    }
    browser.type_in("plan", "<img");
    browser.click("running");
    browser.click("Filter");
    eventually("one run", || browser.evaluate("document.querySelectorAll('tbody tr').length") == 1);
    browser.click("3");
    check(&browser, "The report so far");

    drop(coordinator);
    browser.shows("cannot be reached");
    let _coordinator = start();
    eventually("it to recover", || {
        browser.evaluate("document.getElementById('trouble').hidden") == true
    });
    assert!(browser.complaints().iter().all(|it| it.contains("net::ERR_")));
    home.run("cancel 3", 0);
    check(&browser, "To repeat it");
}

#[test]
#[ignore = "needs Chromium"]
fn a_report_needs_nothing_else_and_its_charts_can_be_saved() {
    let home = home!();
    plan(&home, "30s");
    home.run("run plan.toml --sim textbook --sim hdd-7200", 1);
    home.run("report 1 --out run.html", 0);
    let browser = Browser::new(&home);
    browser.open(&format!("file://{}", home.path("run.html").display()));
    check(&browser, HOSTILE);
    assert_eq!(browser.evaluate("performance.getEntriesByType('resource').length"), 0);
    browser.click("Save image");
    let saved = || {
        home.path("")
            .read_dir()
            .unwrap()
            .map(|it| it.unwrap().path())
            .find(|it| it.extension().is_some_and(|it| it == "png"))
    };
    eventually("the image", || saved().is_some());
    let image = std::fs::read(saved().unwrap()).unwrap();
    assert!(
        image.starts_with(b"\x89PNG")
            && image[16..20] == 1800u32.to_be_bytes()
            && image.len() > 20_000
    );
    assert_eq!(browser.complaints(), [""; 0]);
}
