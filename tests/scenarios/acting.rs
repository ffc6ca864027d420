//! Who may act through the dashboard. Every route that takes a form is tried with every role, and
//! with everything that must not be able to act.

use serde_json::Value;
use ssdrig_tests::web::{post_form, try_get};
use ssdrig_tests::{Process, column, eventually, list};

use crate::assertions::{assert_contains, assert_lacks};
use crate::person::{Person, cookie_in, hidden_field, routes};
use crate::test_lab::{TestLab, read_connection_info};

const FORBIDDEN: u16 = 403;

/// The routes that only an operator may use.
const OPERATORS_ACTIONS: [&str; 6] =
    ["pin", "drain", "reserve", "release", "pause", "run-campaign"];

/// The routes that a submitter may use only on their own runs.
const OWNERS_ACTIONS: [&str; 3] = ["cancel", "priority", "tag"];

/// Returns the name of every route that acts, with `cancel` last so that the others still have a
/// run.
fn actions() -> Vec<&'static str> {
    let posted = routes("post").into_iter().filter(|route| !route.starts_with("/sign-"));
    let mut actions: Vec<_> = posted.map(|it| it.strip_prefix("/actions/").unwrap()).collect();
    actions.sort_by_key(|action| *action == "cancel");
    assert!(actions.len() >= 12, "too few routes were found in the dashboard's source");
    actions
}

/// Returns a form that an operator could send to `action` in a [`busy_lab`].
fn valid_form<'a>(action: &str, proposal: &'a str) -> Vec<(&'static str, &'a str)> {
    match action {
        "submit" => vec![("plan", "quick"), ("on", "drive=textbook")],
        "rerun" => vec![("run", "1")],
        "confirm" => vec![("proposal", proposal)],
        "cancel" => vec![("run", "2")],
        "priority" => vec![("run", "2"), ("priority", "7")],
        "tag" => vec![("run", "2"), ("tag", "a=b")],
        "pin" => vec![("run", "1"), ("baseline", "golden")],
        "drain" => vec![("host", "rig")],
        "reserve" | "release" => vec![("host", "rig"), ("drive", "disk")],
        "pause" | "run-campaign" => vec![("campaign", "nightly")],
        _ => panic!("give the new route `{action}` a form here"),
    }
}

/// Returns a lab in which the home's user has an ended run 1, a running run 2 and a campaign.
fn busy_lab() -> (TestLab, Process) {
    let lab = TestLab::start();
    lab.home.enroll_file("disk", "8MiB");
    let agent = lab.home.start_agent("--name rig --sim textbook --sim-speed 5");
    lab.home.run("submit plan.toml --on drive=textbook --wait", 0);
    lab.home.run("submit endless.toml --on drive=textbook", 0);
    lab.apply_campaign("23:59", "");
    (lab, agent)
}

fn propose(person: &Person) -> String {
    hidden_field(&person.act("rerun", &[("run", "1")], 200), "proposal").unwrap()
}

fn audit_log(lab: &TestLab) -> Value {
    lab.home.json("audit")["audit"].take()
}

/// Returns everything that an action could change.
fn lab_state(lab: &TestLab) -> Vec<Value> {
    let commands = ["audit", "runs", "drives", "baseline list", "campaign list"];
    commands.map(|command| lab.home.json(command)).into()
}

#[test]
fn a_viewer_a_link_a_header_and_a_stranger_can_change_nothing() {
    let (lab, _agent) = busy_lab();
    let operator = Person::new(&lab, "olga", "operator");
    let viewer = Person::new(&lab, "vera", "viewer");
    let proposal = propose(&operator);
    // The link and the header both stand for an operator's token, and have an operator's form key.
    let link_cookie = cookie_in(&try_get(&lab.home.sign_in_link(), None).unwrap());
    let bearer = format!("Bearer {}", read_connection_info(&lab.home).token);
    eventually("run 2", || column(&lab.home.json("runs")["runs"], "state")[0] == "running");
    let before = lab_state(&lab);

    for action in actions() {
        let mut fields = valid_form(action, &proposal);
        assert_contains(&viewer.act(action, &fields, FORBIDDEN), "the token has the role viewer");

        fields.push(("form_key", &operator.form_key));
        let url = format!("{}/actions/{action}", lab.origin);
        assert_eq!(post_form(&url, &[("cookie", &link_cookie)], &fields).status, FORBIDDEN);
        assert_eq!(post_form(&url, &[("authorization", &bearer)], &fields).status, FORBIDDEN);
        assert_eq!(post_form(&url, &[], &fields).status, 401);
        let query = Vec::from_iter(fields.iter().map(|(name, value)| format!("{name}={value}")));
        assert_eq!(operator.get(&format!("/actions/{action}?{}", query.join("&"))).status, 405);
    }
    assert_eq!(lab_state(&lab), before);

    for path in ["/", "/queue", "/runs/1", "/runs/2", "/host?name=rig", "/campaigns/nightly"] {
        assert_lacks(&viewer.get(path).body, "action=\"/actions/");
        let by_link = try_get(&format!("{}{path}", lab.origin), Some(("cookie", &link_cookie)));
        assert_lacks(&by_link.unwrap().body, "action=\"/actions/");
    }
}

#[test]
fn a_form_from_another_site_changes_nothing() {
    let (lab, _agent) = busy_lab();
    let operator = Person::new(&lab, "olga", "operator");
    let proposal = propose(&operator);
    let before = audit_log(&lab);

    let from_elsewhere = [
        ("sec-fetch-site", "cross-site"),
        ("sec-fetch-site", "same-site"),
        ("origin", "http://127.0.0.1:1"),
        ("origin", "null"),
    ];
    for header in from_elsewhere {
        for action in actions() {
            let reply = operator.post(
                &format!("/actions/{action}"),
                &[header],
                &valid_form(action, &proposal),
            );
            assert_eq!(reply.status, FORBIDDEN, "{action} {header:?}");
        }
        for path in ["/sign-in", "/sign-out"] {
            assert_eq!(operator.post(path, &[header], &[]).status, FORBIDDEN);
        }
    }
    // An old browser says nothing about the site, and then the form's key is what is missing.
    for action in actions() {
        let fields = [valid_form(action, &proposal), vec![("form_key", "a guess")]].concat();
        operator.act(action, &fields, FORBIDDEN);
    }
    assert_eq!(audit_log(&lab), before);

    let own_origin = [("origin", lab.origin.as_str())];
    assert_eq!(operator.post("/actions/drain", &own_origin, &[("host", "rig")]).status, 303);
}

#[test]
fn a_submitter_submits_and_changes_only_their_own_runs() {
    let (lab, _agent) = busy_lab();
    let sam = Person::new(&lab, "sam", "submitter");
    let proposal = propose(&sam);
    for action in actions() {
        let reply = sam.post(&format!("/actions/{action}"), &[], &valid_form(action, &proposal));
        let is_refused = OPERATORS_ACTIONS.contains(&action) || OWNERS_ACTIONS.contains(&action);
        assert_eq!(reply.status == FORBIDDEN, is_refused, "{action}: {}", reply.status);
    }

    // The confirmed rerun is run 3, which waits behind run 2.
    sam.act("priority", &[("run", "3"), ("priority", "-4")], 303);
    sam.act("tag", &[("run", "3"), ("tag", "a=b")], 303);
    sam.act("cancel", &[("run", "3")], 303);
    let log = audit_log(&lab);
    assert_eq!(column(&log, "who")[..5], ["sam", "sam", "sam", "sam", "operator"]);
    assert_eq!(log[2]["what"], "changed the priority of run 3 from 0 to -4");
}

#[test]
fn an_operator_may_use_every_route_and_each_change_is_audited() {
    let (lab, _agent) = busy_lab();
    let olga = Person::new(&lab, "olga", "operator");
    let proposal = propose(&olga);
    for action in actions() {
        let only_asks = ["submit", "rerun", "run-campaign"].contains(&action);
        let before = list(&audit_log(&lab)).len();
        olga.act(action, &valid_form(action, &proposal), if only_asks { 200 } else { 303 });

        let log = audit_log(&lab);
        let new_entries = &column(&log, "who")[..list(&log).len() - before];
        assert_eq!(new_entries, if only_asks { &[][..] } else { &["olga"] }, "{action}");
    }
}

#[test]
fn a_session_ends_with_signing_out_and_with_its_token() {
    let lab = TestLab::start();
    let sam = Person::new(&lab, "sam", "submitter");
    assert_contains(&sam.get("/").body, "<b>sam</b> submitter");
    // A copy of the cookie is no use afterwards.
    assert_eq!(sam.post("/sign-out", &[], &[]).status, 303);
    assert_eq!(sam.get("/").status, 401);

    let olga = Person::new(&lab, "olga", "operator");
    lab.home.run("token revoke olga", 0);
    assert_eq!(olga.get("/").status, 401);

    let sign_in =
        |token: &str| post_form(&format!("{}/sign-in", lab.origin), &[], &[("token", token)]);
    assert_eq!(sign_in("ssdrig_guess").status, 401);
    assert_eq!(sign_in(&lab.home.create_token("join")).status, FORBIDDEN);
    let pasted = format!("  {}\n", lab.home.create_token("create ada --role viewer"));
    assert_eq!(sign_in(&pasted).status, 303);
}

#[test]
fn a_new_priority_reorders_the_queue_and_outlasts_a_restart() {
    let lab = TestLab::start();
    lab.add_offline_host("rig", 1);
    for _ in 0..2 {
        lab.home.run("submit plan.toml --on host=rig", 0);
    }
    let olga = Person::new(&lab, "olga", "operator");
    assert_contains(
        &olga.act("priority", &[("run", "2"), ("priority", "101")], 400),
        "-100 to 100",
    );
    olga.act("priority", &[("run", "2"), ("priority", "5")], 303);

    let lab = lab.restart_coordinator();
    let _agent = lab.home.start_agent("--name rig --sim textbook");
    let ended = |run: u32| lab.home.json(&format!("watch {run}"))["ended"].to_string();
    assert!(ended(2) < ended(1));
    let olga = Person::new(&lab, "olga2", "operator");
    assert_contains(
        &olga.act("priority", &[("run", "2"), ("priority", "1")], 409),
        "already ended",
    );
}
