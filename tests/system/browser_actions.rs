//! Each action of the dashboard, done in Chromium, with its effect checked through the command
//! line.

use serde_json::{Value, json};
use ssdrig_tests::browser::Browser;
use ssdrig_tests::{HOSTILE, Home, Process, column, eventually, home, includes, list};

use crate::browser::check_page;

const SHORT_PLAN: &str = "step = [{ name = 'w', do = 'sequential-write', bytes = '1MiB' }]";

/// A lab with the file `rig/disk` and the simulated `rig/textbook`, and a browser in which the
/// operator `olga` has signed in.
struct SignedInLab {
    browser: Browser,
    origin: String,
    _processes: [Process; 2],
    home: Home,
}

impl SignedInLab {
    fn start() -> Self {
        let home = home!();
        home.enroll_file("disk", "4MiB");
        home.write("plan.toml", SHORT_PLAN);
        let (coordinator, origin) = home.start_coordinator_with_dashboard();
        let agent = home.start_agent("--name rig --sim textbook --sim-speed 5");

        let browser = Browser::new(&home);
        browser.open(&home.sign_in_link());
        check_page(&browser, "read-only");
        browser.click("Sign in");
        browser.type_in("token", &home.create_token("create olga --role operator"));
        browser.click("Sign in");
        check_page(&browser, "olga operator");
        Self { browser, origin, _processes: [agent, coordinator], home }
    }

    fn open(&self, path: &str) {
        self.browser.open(&format!("{}{path}", self.origin));
    }

    /// Clicks each of `buttons`, and waits until the JSON of `command` includes `expected`.
    #[track_caller]
    fn act(&self, buttons: &[&str], command: &str, expected: Value) {
        for button in buttons {
            self.browser.click(button);
        }
        eventually(&format!("{command}: {expected}"), || {
            includes(&self.home.json(command), &expected)
        });
    }

    /// Returns what the audit log says that `olga` has done, oldest first.
    fn audited(&self) -> Vec<String> {
        let log = self.home.json("audit");
        let own = list(&log["audit"]).iter().rev().filter(|entry| entry["who"] == "olga");
        own.map(|entry| entry["what"].as_str().unwrap().to_owned()).collect()
    }
}

#[test]
#[ignore = "needs Chromium"]
fn a_run_is_submitted_tagged_pinned_run_again_and_compared() {
    let lab = SignedInLab::start();
    let browser = &lab.browser;
    browser.click("New run");
    browser.type_in("text", SHORT_PLAN);
    browser.type_in("on", "drive=disk");
    browser.type_in("note", HOSTILE);
    browser.click("Check…");
    browser.click("No, go back");
    browser.click("Check…");
    check_page(browser, "The data on 1 drive will be erased.");
    assert_eq!(lab.home.json("runs")["runs"], json!([]));
    lab.act(
        &["Erase 1 drive and run"],
        "runs",
        json!({"runs": [{"submitter": "olga", "note": HOSTILE}]}),
    );
    assert_eq!(column(&lab.home.json("watch 1")["drives"], "drive"), ["disk"]);
    check_page(browser, "Save as");

    browser.click("Tags and note…");
    browser.type_in("tag", "fw=2");
    lab.act(&["Add the tag"], "report 1", json!({"tags": {"fw": "2"}}));
    check_page(browser, "Tags: fw=2");
    browser.click("Baseline…");
    browser.type_in("baseline", "golden");
    lab.act(&["Pin"], "baseline list", json!({"baselines": [{"name": "golden", "run": "1"}]}));
    check_page(browser, "This run is the baseline golden.");

    browser.click("Rerun…");
    check_page(browser, "Run 1 again?");
    lab.act(&["Erase 1 drive and run"], "runs", json!({"runs": [{"tags": {"fw": "2"}}, {}]}));
    lab.home.run("watch 2", 0);
    assert_eq!(lab.audited().len(), 4);

    // A tick stays with its run when a newer run arrives above it.
    browser.click("Runs");
    browser.click_at("//input[@value='1']");
    lab.home.run("submit plan.toml --on drive=disk --wait", 0);
    browser.click_at("//input[@value='3']");
    browser.click("Compare the ticked runs");
    check_page(browser, "Comparison of runs 1, 3");
    browser.click("Name and highlight…");
    browser.type_in("name.3:rig/disk", HOSTILE);
    browser.click("Redraw");
    check_page(browser, &format!("{HOSTILE} against"));

    browser.click("Sign out");
    check_page(browser, "read-only");
    lab.open("/runs/1");
    assert_eq!(browser.evaluate("document.querySelectorAll('main form[method]').length"), 0);
}

#[test]
#[ignore = "needs Chromium"]
fn a_host_is_drained_and_its_queue_is_put_in_order_and_freed() {
    let lab = SignedInLab::start();
    let browser = &lab.browser;
    browser.click("Hosts");
    browser.click("rig");
    lab.act(&["Drain"], "agents", json!({"agents": [{"drained": true}]}));
    check_page(browser, "Drained by olga");

    // A half-typed priority survives the refresh that brings another run in above it.
    lab.home.run("submit plan.toml --on drive=textbook", 0);
    browser.click("Queue");
    browser.click("Priority…");
    browser.type_in("priority", "9");
    lab.home.run("submit plan.toml --on drive=disk --priority 3", 0);
    check_page(browser, "priority 3");
    browser.click_at("//tr[@id='waiting-1']//button[.='Set the priority']");
    lab.act(&[], "runs", json!({"runs": [{"priority": 3}, {"priority": 9}]}));
    check_page(browser, "priority 9");

    lab.act(&["Cancel…", "Cancel run 1"], "runs", json!({"runs": [{}, {"state": "cancelled"}]}));
    eventually("the page", || browser.evaluate("document.getElementById('waiting-1')").is_null());
    lab.act(&["Stop draining"], "runs", json!({"runs": [{"verdict": "pass"}, {}]}));
    assert_eq!(
        lab.audited(),
        [
            "drained rig",
            "changed the priority of run 1 from 0 to 9",
            "cancelled run 1",
            "stopped draining rig"
        ]
    );
}

#[test]
#[ignore = "needs Chromium"]
fn a_drive_is_reserved_given_back_and_released() {
    let lab = SignedInLab::start();
    let disk_is = |state: &str| json!({"drives": [{"drive": "disk", "state": state}, {}]});
    lab.open("/drive?address=rig/disk");
    lab.act(&["Reserve"], "drives", disk_is("reserved"));
    lab.act(&["Give back"], "drives", disk_is("free"));

    lab.home.run("submit retention --on drive=disk --wait", 0);
    check_page(&lab.browser, "holding");
    lab.act(&["Release…", "Release rig/disk"], "drives", disk_is("free"));
    assert!(lab.audited().last().unwrap().starts_with("released rig/disk, which was held"));
}

#[test]
#[ignore = "needs Chromium"]
fn a_campaign_is_paused_resumed_and_run() {
    let lab = SignedInLab::start();
    lab.home.write(
        "n.toml",
        "name = 'nightly'\nschedule = '0 0 1 1 *'\ntime_zone = 'UTC'\nselect.drive = 'disk'\n\
         plan = [{ name = 'plan.toml', gate = [{ step = 'w', at_least = 0.001 }] }]",
    );
    lab.home.run("campaign apply n.toml", 0);
    lab.open("/campaigns/nightly");
    lab.act(&["Pause"], "campaign list", json!({"campaigns": [{"paused": true}]}));
    lab.act(&["Resume"], "campaign list", json!({"campaigns": [{"paused": false}]}));

    check_page(&lab.browser, "Pause");
    lab.browser.click("Run now…");
    check_page(&lab.browser, "rig/disk");
    lab.act(
        &["Erase 1 drive and run"],
        "campaign show nightly",
        json!({"nights": [{"verdict": "pass"}]}),
    );
    check_page(&lab.browser, "The gated figures of night 1");
    assert_eq!(lab.audited().len(), 3);
}

#[test]
#[ignore = "needs Chromium"]
fn a_button_that_has_just_appeared_cannot_be_hit_and_a_half_typed_note_outlasts_its_run() {
    let lab = SignedInLab::start();
    let browser = &lab.browser;
    lab.open("/host?name=rig");
    // The button is put back to a third of a second after it appeared, which is within a double
    // click.
    let is_hit_at = |ms: u32| {
        browser.evaluate(&format!(
            "(() => {{ const form = document.querySelector('main form');
               form.replaceWith(form.cloneNode(true));
               const button = document.querySelector('main form button');
               button.getAnimations().forEach((animation) => (animation.currentTime = {ms}));
               const {{ x, y }} = button.getBoundingClientRect();
               return document.elementFromPoint(x + 9, y + 9) === button; }})()"
        ))
    };
    assert_eq!([is_hit_at(333), is_hit_at(1000)], [false, true]);

    lab.home.run("drain rig", 0);
    lab.home.run("submit plan.toml --on drive=textbook", 0);
    lab.open("/runs/1");
    browser.click("Tags and note…");
    browser.type_in("note", "half");
    lab.home.run("drain rig --undo", 0);
    browser.await_text("once you close the panel");
    lab.act(&["Save the note"], "runs", json!({"runs": [{"note": "half"}]}));
}
