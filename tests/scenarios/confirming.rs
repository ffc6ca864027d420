//! The dashboard asks before it queues anything that may erase a drive, and what is confirmed runs
//! on the drives that were listed, or not at all.

use ssdrig_tests::{Process, column, eventually, list};

use crate::assertions::{assert_contains, assert_lacks};
use crate::outputs::is_all_zeros;
use crate::person::{Person, hidden_field};
use crate::test_lab::{TestLab, await_states};

const CONFLICT: u16 = 409;

const WRITE: &str = "[[step]]\r\ndo = 'sequential-write'\r\nbytes = '1MiB'\r\n";
const WRITE_ALL: [(&str, &str); 3] = [("text", WRITE), ("on", "host=rig"), ("count", "all")];

/// Returns a lab whose host `rig` has one enrolled file, `a`, and whose campaign `n` takes them
/// all.
fn lab_with_a_disk() -> (TestLab, Process, Person) {
    let lab = TestLab::start();
    lab.home.enroll_file("a", "8MiB");
    let agent = lab.home.start_agent("--name rig");
    apply_campaign(&lab, "");
    let olga = Person::new(&lab, "olga", "operator");
    (lab, agent, olga)
}

fn apply_campaign(lab: &TestLab, plan_keys: &str) {
    let text = format!(
        "name = 'n'\nschedule = '0 0 1 1 *'\ntime_zone = 'UTC'\nselect.host = 'rig'\n\
         [[plan]]\nname = 'plan.toml'\n{plan_keys}"
    );
    lab.home.write("n.toml", text);
    lab.home.run("campaign apply n.toml", 0);
}

fn run_count(lab: &TestLab) -> usize {
    list(&lab.home.json("runs")["runs"]).len()
}

#[test]
fn nothing_is_queued_until_it_is_confirmed_and_then_only_once() {
    let (lab, _agent, olga) = lab_with_a_disk();
    let page = olga.act("submit", &WRITE_ALL, 200);
    assert_contains(&page, "The data on 1 drive will be erased.");
    assert_contains(&page, "rig/a");
    let night_page = olga.act("run-campaign", &[("campaign", "n")], 200);
    assert_eq!(run_count(&lab), 0);

    Person::new(&lab, "otto", "operator").confirm(&page, CONFLICT);
    assert_eq!(run_count(&lab), 0);
    for _ in 0..2 {
        olga.confirm(&page, 303);
        olga.confirm(&night_page, 303);
    }
    assert_eq!(column(&lab.home.json("runs")["runs"], "submitter"), ["campaign:n", "olga"]);
}

#[test]
fn a_drive_that_joins_after_the_preview_is_not_erased() {
    let (lab, _agent, olga) = lab_with_a_disk();
    let of_all = olga.act("submit", &WRITE_ALL, 200);
    let of_any_one = olga.act("submit", &WRITE_ALL[..2], 200);
    let night = olga.act("run-campaign", &[("campaign", "n")], 200);

    // The new drive is free and the listed one is not, so a scheduler with the choice would take
    // it.
    lab.home.enroll_file("b", "8MiB");
    await_states(&lab.home, &["free", "free"]);
    Person::new(&lab, "otto", "operator").act("reserve", &[("host", "rig"), ("drive", "a")], 303);

    assert_contains(&olga.confirm(&night, CONFLICT), "now selects rig/b too");
    olga.confirm(&of_all, 303);
    olga.confirm(&of_any_one, 303);
    lab.home.run("reserve rig/a --undo", 0);
    for run in [1, 2] {
        assert_eq!(column(&lab.home.json(&format!("watch {run}"))["drives"], "drive"), ["a"]);
    }
    assert!(is_all_zeros(&lab.home.read("b.img")));
}

#[test]
fn another_disk_in_the_same_slot_is_not_erased() {
    let (lab, _agent, olga) = lab_with_a_disk();
    lab.home.run("submit plan.toml --on host=rig --wait", 0);
    let pages = [
        olga.act("submit", &WRITE_ALL, 200),
        olga.act("rerun", &[("run", "1")], 200),
        olga.act("run-campaign", &[("campaign", "n")], 200),
    ];

    lab.home.run("unenroll a", 0);
    lab.home.run("enroll other.img --name a --create 4MiB --yes", 0);
    eventually("the new disk", || {
        lab.home.json("drives")["drives"][0]["capacity_bytes"] == 4 << 20
    });
    for page in pages {
        assert_contains(&olga.confirm(&page, CONFLICT), "rig/a has been removed or replaced");
    }
    assert_eq!(run_count(&lab), 1);
}

#[test]
fn a_campaign_whose_plans_have_changed_must_be_looked_at_again() {
    let (lab, _agent, olga) = lab_with_a_disk();
    let page = olga.act("run-campaign", &[("campaign", "n")], 200);
    apply_campaign(&lab, "set = ['w.bytes=8MiB']");
    assert_contains(&olga.confirm(&page, CONFLICT), "applied again");
    assert_eq!(run_count(&lab), 0);
}

#[test]
fn drives_that_run_together_are_chosen_from_one_host() {
    let lab = TestLab::start();
    let _small = lab.home.start_agent("--name alpha --sim textbook");
    let _large = lab.home.start_agent("--name beta --sim textbook --sim textbook --sim textbook");
    let fields = [("plan", "stripe"), ("on", "host=*"), ("count", "2"), ("set", "")];
    let page = Person::new(&lab, "sam", "submitter").act("submit", &fields, 200);
    assert_contains(&page, "beta/textbook-2");
    assert_lacks(&page, "alpha");
}

#[test]
fn only_a_plan_that_only_reads_is_called_harmless() {
    let (_lab, _agent, olga) = lab_with_a_disk();
    let preview = |step: &str| {
        olga.act("submit", &[("text", &format!("step = [{{ {step} }}]")), ("on", "drive=a")], 200)
    };
    assert_contains(&preview("do = 'random-read', bytes = '1MiB'"), "This only reads,");
    assert_contains(&preview("do = 'flush'"), "Do not run it on data that you need.");
    for step in [
        "do = 'trim'",
        "do = 'hook', hook = 'anything'",
        "do = 'random-mixed', reads = '99%', bytes = '1MiB'",
        "do = 'replay', trace = 'synthetic-2010-light', fit = 'wrap'",
        "do = 'fill', span = '1TB'",
    ] {
        assert_contains(&preview(step), "will be erased");
    }
}

#[test]
fn a_mistake_brings_the_form_back_as_it_was_typed() {
    let (_lab, _agent, olga) = lab_with_a_disk();
    let page = olga.act(
        "submit",
        &[("text", "[[step]]\ndo = 'fil' # </textarea>"), ("on", "drive=a")],
        400,
    );
    assert_contains(&page, "fill");
    assert_contains(&page, "# &lt;/textarea&gt;</textarea>");
    assert_contains(&page, "value=\"drive=a\"");
    assert_contains(
        &olga.act("submit", &[("plan", "quick"), ("on", "host=no")], 400),
        "no drive matches",
    );
    assert_contains(&olga.act("submit", &[("plan", "quick"), ("shorten", "0")], 400), "shorten");
}

#[test]
fn a_drive_that_is_taken_out_of_its_pool_after_the_preview_is_not_erased() {
    let (lab, _agent, olga) = lab_with_a_disk();
    lab.home.run("label rig/a pool=scratch", 0);
    let page =
        olga.act("submit", &[("text", "step = [{ do = 'fill' }]"), ("on", "pool=scratch")], 200);
    lab.home.run("label rig/a pool=keep", 0);
    assert_contains(&olga.confirm(&page, CONFLICT), "rig/a no longer matches");
    assert_eq!(run_count(&lab), 0);
}

#[test]
fn a_release_ends_only_the_hold_that_its_page_showed() {
    let (lab, _agent, olga) = lab_with_a_disk();
    let hold = || {
        lab.home.run("submit retention --on drive=a --wait", 0);
        eventually("the hold", || lab.page("/hosts").contains("holding"));
        hidden_field(&olga.get("/drive?address=rig/a").body, "seen").unwrap()
    };
    let release = |seen: &str, status| {
        olga.act("release", &[("host", "rig"), ("drive", "a"), ("seen", seen)], status)
    };
    let first = hold();
    let preview = olga.act("submit", &[("plan", "quick"), ("on", "drive=a")], 200);
    assert_contains(&preview, "A run is refused on this drive");
    release(&first, 303);

    let second = hold();
    assert_contains(&release(&first, CONFLICT), "rig/a has changed");
    assert_eq!(lab.home.json("drives")["drives"][0]["state"], "holding");
    release(&second, 303);
}
