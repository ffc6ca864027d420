//! The dashboard lets in only those who may read the lab, and its pages show the lab's state. These
//! scenarios use plain HTTP requests, and no browser.

use ssdrig_tests::web::{self, get, try_get};
use ssdrig_tests::{Signal, eventually, home};

use crate::assertions::{assert_contains, assert_lacks};
use crate::inputs::ENDLESS_PLAN;
use crate::outputs::chart;
use crate::person::routes;
use crate::test_lab::read_connection_info;

/// Returns every page of the dashboard, with values for its parameters.
fn pages() -> Vec<String> {
    let with_values = |route: &str| match route {
        "/drive" => "/drive?address=rig/textbook-1".to_owned(),
        "/host" => "/host?name=rig".to_owned(),
        "/compare" => "/compare?run=1".to_owned(),
        _ => route.replace("{id}", "1").replace("{format}", "json").replace("{name}", "n"),
    };
    routes("get").into_iter().map(with_values).collect()
}

/// The status that [`route_statuses`] gives for any success, from 200 to 204.
const SUCCESS: u16 = 204;

/// Requests every route with `header`, and returns the HTTP statuses. Equal neighbours are merged,
/// so the result has one status if all the routes agree.
fn route_statuses(origin: &str, header: Option<(&str, &str)>) -> Vec<u16> {
    let mut statuses = Vec::new();
    for route in pages() {
        // The sign-in page takes its ticket from the link, and not from a header.
        if header.is_some() && route == "/sign-in" {
            continue;
        }
        let reply = try_get(&format!("{origin}{route}"), header).unwrap();
        statuses.push(reply.status.max(SUCCESS));
    }
    assert!(statuses.len() >= 15, "too few routes were found in the dashboard's source");
    statuses.dedup();
    statuses
}

#[test]
fn every_route_needs_a_readers_token_or_a_ticket_that_dies_with_it() {
    let home = home!();
    let (coordinator, origin) = home.start_coordinator_with_dashboard();
    let _agent = home.start_agent("--name rig --sim textbook --sim textbook");
    home.write_plan(&["do = 'flush'"]);
    home.write(
        "n.toml",
        "name = 'n'\nschedule = '0 0 1 1 *'\ntime_zone = 'UTC'\nselect.host = '*'\n\
         simulated = true\nplan = [{ name = 'plan.toml' }]",
    );
    home.run("campaign apply n.toml", 0);
    home.run("campaign run n --wait", 0);
    let viewer = home.create_token("create dana --role viewer");
    let address = read_connection_info(&home).address;

    // The link has a ticket in place of the viewer's token, and sets a cookie.
    let link = home.spawn_remote("dashboard", &address, &viewer).assert_exit(0).stdout;
    let signed_in = try_get(link.trim(), None).unwrap();
    let cookie = signed_in.headers["set-cookie"].to_str().unwrap();
    let ticket = link.trim().split_once('=').unwrap().1;
    assert_eq!(signed_in.status, 303);
    assert_contains(cookie, "HttpOnly");
    assert_lacks(&link, &viewer);
    assert_lacks(&coordinator.stderr(), ticket);

    let with_token =
        |token: &str| route_statuses(&origin, Some(("authorization", &format!("Bearer {token}"))));
    let cookie_header = Some(("cookie", cookie.split(';').next().unwrap()));
    assert_eq!(route_statuses(&origin, None), [401]);
    assert_eq!(with_token("ssdrig_guess"), [401]);
    assert_eq!(with_token(ticket), [401]);
    assert_eq!(with_token(&home.create_token("join")), [403]);
    assert_eq!(with_token(&home.create_token("create other --role agent")), [403]);
    assert_eq!(with_token(&viewer), [SUCCESS]);
    assert_eq!(route_statuses(&origin, cookie_header), [SUCCESS]);

    // A page takes no form.
    let post = web::client(None).post(&origin).header("authorization", format!("Bearer {viewer}"));
    assert_eq!(post.send_empty().unwrap().status(), 405);

    home.run("token revoke dana", 0);
    assert_eq!(with_token(&viewer), [401]);
    assert_eq!(route_statuses(&origin, cookie_header), [401]);
    assert_eq!(try_get(link.trim(), None).unwrap().status, 401);
}

#[test]
fn with_tls_it_has_the_coordinators_certificate() {
    let home = home!();
    let coordinator = home.spawn("coordinator --listen 127.0.0.1:0 --http 127.0.0.1:0 --tls");
    coordinator.await_stderr("listening");
    let link = home.sign_in_link().replace("127.0.0.1", "localhost");

    let reply = web::client(Some(&home.read("state/certificate.pem"))).get(&link).call().unwrap();
    assert!(reply.headers()["set-cookie"].to_str().unwrap().ends_with("; Secure"));
    assert!(try_get(&link.replace("https", "http"), None).is_none());

    // A coordinator that was started without a dashboard has no link to give.
    drop(coordinator);
    let _coordinator = home.start_coordinator();
    home.run("dashboard", 2).assert_stderr_has("--http");
}

#[test]
fn it_shows_what_is_stuck_and_a_drives_trend_and_health_outlive_a_restart() {
    let home = home!();
    home.write("plan.toml", ENDLESS_PLAN);
    let (coordinator, origin) = home.start_coordinator_with_dashboard();
    let agent = home.start_agent("--name rig --sim textbook --sim-speed 5");
    let token = home.create_token("create dana --role viewer");
    for seconds in [1, 1, 2] {
        home.json(&format!(
            "submit plan.toml --on host=rig --set endless.duration={seconds}s --wait"
        ));
    }
    // Run 4 never ends, so run 5 waits for its drive.
    for _ in 0..2 {
        home.json("submit plan.toml --on host=rig");
    }
    let await_page = |origin: &str, path: &str, words: &str| {
        eventually(words, || get(&format!("{origin}{path}"), &token).contains(words))
    };

    await_page(&origin, "/", "endless (step 2 of 3)");
    await_page(&origin, "/queue", "run 4 is using rig/textbook");
    assert!(!get(&format!("{origin}/queue"), &token).contains(">stuck<"));
    let passed_runs = get(&format!("{origin}/runs?state=passed&plan=PLA"), &token);
    assert_eq!(passed_runs.matches("href=\"/runs/").count(), 3);
    await_page(&origin, "/drive?address=rig/textbook", "href=\"/runs/3\"");

    // Once its host is offline, run 5 is waiting for more than another run, and so it is stuck.
    drop(agent);
    drop(coordinator);
    let (_coordinator, origin) = home.start_coordinator_with_dashboard();
    await_page(&origin, "/queue", ">stuck<");
    await_page(&origin, "/hosts?find=OFFLINE", "% worn");
    // Run 3 had another duration, so it is no part of the others' trend. That leaves a point for
    // each of the two writing steps of runs 1 and 2.
    let drive_page = get(&format!("{origin}/drive?address=rig/textbook"), &token);
    let curves = chart(&drive_page, "Speed").curves();
    assert_eq!(
        Vec::from_iter(curves.iter().map(|(_, path)| path.matches(['M', 'L']).count())),
        [2, 2]
    );
}

#[test]
fn the_demo_has_work_under_way_and_leaves_nothing_behind() {
    let home = home!();
    std::fs::create_dir(home.path("tmp")).unwrap();
    let demo = home.start(home.command("demo").env("TMPDIR", home.path("tmp")));
    eventually("the link", || demo.stdout().ends_with('\n'));

    let link = demo.stdout();
    let signed_in = try_get(link.trim(), None).unwrap();
    let origin = link.split("sign-in").next().unwrap();
    let cookie = signed_in.headers["set-cookie"].to_str().unwrap();
    for words in ["</b> MB/s", "spare is drained", "nightly"] {
        eventually(words, || {
            try_get(origin, Some(("cookie", cookie))).unwrap().body.contains(words)
        });
    }

    demo.signal(Signal::INT);
    demo.assert_exit(0);
    assert_eq!(home.path("tmp").read_dir().unwrap().count(), 0);
    assert!(!home.path("state").exists());
}
