//! A note goes with every figure that depends on it, in every kind of report and every format.

use serde_json::Value;
use ssdrig_tests::{Home, column, eventually, home, list};

use crate::failures::Lab;
use crate::figures::stalling_model;
use crate::formats::{charts, csv};

const CODE: &str = "too-few-writes";

/// Only `prepare` earns a note. Every report, total and gate is of the steps after it.
const PLAN: &str = r#"
    target = { together = true, count = 2 }
    defaults = { duration = "6s" }
    step = [
        { name = "prepare", do = "random-write", rate = "10 IOPS", min_drive_writes = 1 },
        { name = "first", do = "sequential-write", rate = "10MB/s" },
        { name = "second", do = "sequential-write", rate = "5MB/s" },
        { name = "third", do = "sequential-write", rate = "10MB/s" },
        { name = "bays", do = "sequential-write", rate = "1MB/s", matrix.bays = [1, 2] },
        { name = "streams", do = "sequential-write", rate = "1MB/s", stream = [{}, {}] },
        { do = "rounds", track = [{}], step = [{ name = "round", do = "sequential-write", rate = "1MB/s" }] },
    ]
    report = [
        { kind = "table", steps = ["first"] },
        { kind = "recovery", steps = ["first", "second", "third"] },
        { kind = "scaling", steps = ["bays"] },
        { kind = "cliff", steps = ["first"] },
        { kind = "steady-state" },
    ]
    gate = [{ step = "first", at_least = 1 }]
"#;

const RUN: &str = "run plan.toml --sim textbook --sim textbook";

/// Run 1 has the note, and run 2 does not.
fn with_and_without() -> Home {
    let home = home!();
    home.write("plan.toml", PLAN);
    home.run(RUN, 0);
    home.run(&format!("{RUN} --set prepare.min_drive_writes=0"), 0);
    home
}

fn text(home: &Home, command: &str, format: &str) -> String {
    home.run(&format!("{command} --format {format}"), 0).stdout
}

/// The notes of each derived figure in a run's JSON.
fn notes_of_figures(report: &Value) -> Vec<&Value> {
    let mut lists = vec![&report["totals"], &report["stream_totals"], &report["gates"]];
    lists.extend(list(&report["reports"]).iter().map(|it| &it["lines"]));
    assert!(lists.iter().all(|figures| !list(figures).is_empty()));
    lists.into_iter().flat_map(list).map(|figure| &figure["notes"]).collect()
}

#[test]
fn every_derived_figure_in_the_json_has_the_note_of_the_step_that_prepared_the_drive() {
    let home = with_and_without();
    for notes in notes_of_figures(&home.json("report 1")) {
        assert_eq!(column(notes, "code"), [CODE]);
    }
    for notes in notes_of_figures(&home.json("report 2")) {
        assert_eq!(list(notes).len(), 0, "{notes}");
    }
}

#[test]
fn every_derived_table_and_finding_marks_it() {
    let home = with_and_without();
    let page = text(&home, "report 1", "markdown");
    let mut titles = Vec::new();
    for section in page.split("\n## ").skip(1) {
        let title = section.lines().next().unwrap();
        if ["Together", "Summary", "Recovery", "Scaling", "Cliff", "Steady", "Gates"]
            .iter()
            .any(|it| title.starts_with(it))
        {
            titles.push(title);
            let figures = section.lines().filter(|line| line.starts_with('|')).skip(2);
            let findings = section.lines().filter(|line| line.starts_with("- "));
            for line in figures.chain(findings) {
                assert!(line.contains(r"\[1\]"), "in {title}: {line}");
            }
        }
    }
    assert_eq!(titles.len(), 7, "{titles:?}");

    // The terminal and the page are made from the same tables, and have every mark too.
    for format in ["table", "html"] {
        let marks = text(&home, "report 1", format).matches("[1]").count();
        assert!(marks >= page.matches(r"\[1\]").count(), "{format}");
    }
}

#[test]
fn every_chart_names_it() {
    let home = with_and_without();
    for command in ["report 1", "compare 2 1"] {
        let page = text(&home, command, "html");
        assert!(!charts(&page).is_empty());
        for (title, chart) in charts(&page) {
            assert!(chart.contains(CODE), "{title}");
        }
    }
}

#[test]
fn every_line_of_csv_and_every_junit_case_names_it() {
    let home = with_and_without();
    for command in ["report 1", "report 1 --samples"] {
        for line in csv(&text(&home, command, "csv")) {
            assert_eq!(line["notes"].clone() + &line["inherited_notes"], CODE, "{line:?}");
        }
    }
    let junit = text(&home, "report 1", "junit");
    for case in junit.split("<testcase ").skip(1).filter(|case| !case.contains("\"verdict\"")) {
        assert!(case.contains(CODE), "{case}");
    }
}

#[test]
fn a_comparison_has_it_in_every_format() {
    let home = home!();
    home.plan(&[
        "name = 'prepare', do = 'random-write', bytes = '1MiB', min_drive_writes = 1",
        "name = 'probe', do = 'sequential-write', bytes = '1MiB'",
    ]);
    home.run("run plan.toml --sim textbook --set prepare.min_drive_writes=0", 0);
    home.run("run plan.toml --sim textbook", 0);
    let probe = &home.json("compare 1 2")["lines"][1]["values"][1];
    assert_eq!([&probe["notes"][0], &probe["difference"]["notes"][0]], [CODE; 2]);
    for (format, sign) in [("table", "[1]"), ("markdown", r"\[1\]"), ("csv", CODE)] {
        let page = text(&home, "compare 1 2", format);
        let marked = |line: &str| line.contains("probe") && line.contains(sign);
        assert!(page.lines().any(marked), "{page}");
    }
    let junit = text(&home, "compare 1 2", "junit");
    assert!(
        junit.split("<testcase ").any(|case| case.contains("\"probe\"") && case.contains(CODE))
    );
}

#[test]
fn a_gate_has_the_notes_of_its_baseline() {
    let home = with_and_without();
    home.run("baseline pin old 1", 0);
    home.write("plan.toml", PLAN.replace("at_least = 1", "baseline = 'old', tolerance = '5%'"));
    let report = home.json(&format!("{RUN} --set prepare.min_drive_writes=0"));
    let note = &report["gates"][0]["notes"][0];
    assert_eq!([&note["code"], &note["source"]], [CODE, "baseline"]);
}

#[test]
fn a_trend_has_the_notes_of_a_step_that_it_does_not_draw_and_counts_such_steps() {
    let lab = Lab::start();
    let _agent = lab.home.agent("--name rig --sim textbook");
    let mut steps = ["do = 'sequential-write', bytes = '1MiB'"; 10];
    steps[1] = "do = 'random-write', bytes = '1MiB', min_drive_writes = 1";
    lab.home.plan(&steps);
    for _ in 0..2 {
        lab.home.run("submit plan.toml --on host=rig --wait", 0);
    }
    let path = "/drive?address=rig/textbook";
    eventually("the trend", || lab.page(path).contains("<figure"));
    lab.shows(path, CODE);
    lab.shows(path, "5 of the 10 steps are left out");
}

#[test]
fn a_purge_ends_the_doubts_about_what_came_before_it() {
    let home = home!();
    home.plan(&[
        "do = 'random-write', bytes = '1MiB', min_drive_writes = 1",
        "do = 'sequential-write', bytes = '1MiB'",
        "do = 'purge'",
        "do = 'sequential-write', bytes = '1MiB'",
    ]);
    let report = home.json("run plan.toml --sim textbook");
    let inherited = |row: usize| column(&report["results"][row]["inherited_notes"], "code");
    assert_eq!([inherited(1), inherited(3)], [vec![CODE], vec![]]);
}

#[test]
fn a_stall_in_a_round_that_has_no_line_is_in_every_format() {
    let home = home!();
    stalling_model(&home, 6.0, 3.0);
    home.plan(&["do = 'rounds', rounds = 8, step = [{ do = 'sequential-read', duration = '5s' }]"]);
    home.run("run plan.toml --sim stalls.toml", 0);
    for format in ["table", "markdown", "html", "json", "junit"] {
        let page = text(&home, "report 1", format);
        assert!(page.contains("No I/O completed for 3"), "{format}");
    }
}

#[test]
fn a_night_has_the_notes_of_its_gates_in_every_format_whether_it_passes_or_fails() {
    for (limit, status) in [("at_least = 1", 0), ("at_most = 1", 1)] {
        let lab = Lab::start();
        let _agent = lab.home.agent("--name rig --sim textbook");
        let steps = "step = [{ do = 'random-write', bytes = '1MiB', min_drive_writes = 1 }, { do = 'fill', span = '1MiB' }]";
        lab.home.write("plan.toml", format!("{steps}\ngate = [{{ step = 'fill', {limit} }}]"));
        lab.apply_campaign("1h", "");
        lab.home.run("campaign run nightly --wait", status);
        for format in ["table", "markdown", "html", "csv", "junit"] {
            assert!(text(&lab.home, "campaign show nightly", format).contains(CODE), "{format}");
        }
        let night = &lab.home.json("campaign show nightly")["nights"][0];
        assert_eq!(night["notes"][CODE], 1);
        assert_eq!(night["reasons"].to_string().contains(CODE), status == 1);
    }
}
