//! The dashboard's access and its pages, without a browser.

use ssdrig_tests::web::{self, get, try_get};
use ssdrig_tests::{Signal, eventually, home};

use crate::ENDLESS;

/// Each route of the dashboard's own source, with values for its parameters.
fn routes() -> Vec<String> {
    let routes = include_str!("../../coordinator/src/dashboard/mod.rs")
        .split(".route(\"")
        .skip(1)
        .map(|it| it.split('"').next().unwrap());
    routes
        .map(|it| {
            it.replace("{id}", "1")
                .replace("{format}", "json")
                .replace("{name}", "n")
                .replace("/drive", "/drive?address=rig/textbook")
        })
        .collect()
}

#[test]
fn every_route_needs_a_readers_token_or_a_ticket_that_dies_with_it() {
    let home = home!();
    let (coordinator, origin) = home.coordinator_with_dashboard();
    let _agent = home.agent("--name rig --sim textbook");
    home.plan(&["do = 'flush'"]);
    home.write("n.toml", "name = 'n'\nschedule = '0 0 1 1 *'\ntime_zone = 'UTC'\nselect.host = '*'\nsimulated = true\nplan = [{ name = 'plan.toml' }]");
    ["campaign apply n.toml", "campaign run n --wait"].iter().for_each(|it| drop(home.run(it, 0)));
    let viewer = home.token("create dana --role viewer");
    let address = crate::api::contact(&home).address;
    let link = home.remote("dashboard", &address, &viewer).ends_with(0).stdout;
    let signed_in = try_get(link.trim(), None).unwrap();
    let cookie = signed_in.headers["set-cookie"].to_str().unwrap();
    let ticket = link.trim().split_once('=').unwrap().1;
    assert!(
        signed_in.status == 303
            && cookie.contains("HttpOnly")
            && !link.contains(&viewer)
            && !coordinator.log().contains(ticket)
    );

    let statuses = |header: Option<(&str, &str)>| {
        let status =
            |route: &String| try_get(&format!("{origin}{route}"), header).unwrap().status.max(204);
        let mut all = Vec::from_iter(
            routes().iter().filter(|it| header.is_none() || *it != "/sign-in").map(status),
        );
        assert!(all.len() >= 11);
        all.dedup();
        all
    };
    let bearing = |token: &str| statuses(Some(("authorization", &format!("Bearer {token}"))));
    let cookie = Some(("cookie", cookie.split(';').next().unwrap()));
    assert_eq!([statuses(None), bearing("ssdrig_guess"), bearing(ticket)], [[401]; 3]);
    assert_eq!(
        [bearing(&home.token("join")), bearing(&home.token("create other --role agent"))],
        [[403]; 2]
    );
    assert_eq!([bearing(&viewer), statuses(cookie)], [[204]; 2]);
    assert_eq!(
        web::client(None)
            .post(&origin)
            .header("authorization", format!("Bearer {viewer}"))
            .send_empty()
            .unwrap()
            .status(),
        405
    );
    home.run("token revoke dana", 0);
    assert_eq!(
        [bearing(&viewer), statuses(cookie), vec![try_get(link.trim(), None).unwrap().status]],
        [[401]; 3]
    );
}

#[test]
fn with_tls_it_has_the_coordinators_certificate() {
    let home = home!();
    let coordinator = home.spawn("coordinator --listen 127.0.0.1:0 --http 127.0.0.1:0 --tls");
    coordinator.says("listening");
    let link = home.link().replace("127.0.0.1", "localhost");
    let reply = web::client(Some(&home.read("state/certificate.pem"))).get(&link).call().unwrap();
    assert!(
        reply.headers()["set-cookie"].to_str().unwrap().ends_with("; Secure")
            && try_get(&link.replace("https", "http"), None).is_none()
    );
    drop(coordinator);
    let _coordinator = home.coordinator();
    home.run("dashboard", 2).said("--http");
}

#[test]
fn it_shows_what_is_stuck_and_a_drives_trend_and_health_outlive_a_restart() {
    let home = home!();
    home.write("plan.toml", ENDLESS);
    let (coordinator, origin) = home.coordinator_with_dashboard();
    let agent = home.agent("--name rig --sim textbook --sim-speed 5");
    let token = home.token("create dana --role viewer");
    for seconds in [1, 1, 2] {
        home.json(&format!(
            "submit plan.toml --on host=rig --set endless.duration={seconds}s --wait"
        ));
    }
    (0..2).for_each(|_| drop(home.json("submit plan.toml --on host=rig")));
    let shows = |origin: &str, path: &str, words: &str| {
        eventually(words, || get(&format!("{origin}{path}"), &token).contains(words))
    };
    shows(&origin, "/", "endless (step 2 of 3)");
    shows(&origin, "/queue", "run 4 has rig/textbook");
    assert!(!get(&format!("{origin}/queue"), &token).contains(">stuck<"));
    assert_eq!(
        get(&format!("{origin}/runs?state=passed&plan=PLA"), &token)
            .matches("href=\"/runs/")
            .count(),
        3
    );
    shows(&origin, "/drive?address=rig/textbook", "href=\"/runs/3\"");
    drop((agent, coordinator));

    let (_coordinator, origin) = home.coordinator_with_dashboard();
    shows(&origin, "/queue", ">stuck<");
    shows(&origin, "/hosts?find=OFFLINE", "% worn");
    // Run 3 had another duration, so it is no part of the others' trend.
    assert_eq!(
        get(&format!("{origin}/drive?address=rig/textbook"), &token).matches("<circle").count(),
        2 * 2
    );
}

#[test]
fn the_demo_has_work_under_way_and_leaves_nothing_behind() {
    let home = home!();
    std::fs::create_dir(home.path("tmp")).unwrap();
    let demo = home.start(home.command("demo").env("TMPDIR", home.path("tmp")));
    eventually("the link", || demo.output().ends_with('\n'));
    let (link, output) = (try_get(demo.output().trim(), None).unwrap(), demo.output());
    let origin = output.split("sign-in").next().unwrap();
    let cookie = link.headers["set-cookie"].to_str().unwrap();
    for words in ["</b> MB/s", "spare is drained", "nightly"] {
        eventually(words, || {
            try_get(origin, Some(("cookie", cookie))).unwrap().body.contains(words)
        });
    }
    demo.signal(Signal::INT);
    demo.ends_with(0);
    assert!(home.path("tmp").read_dir().unwrap().count() == 0 && !home.path("state").exists());
}
