//! A note goes with every figure that depends on it, in every kind of report and every format.

use serde_json::Value;
use ssdrig_tests::{Home, column, eventually, home, list};

use crate::inputs::write_stalling_model;
use crate::outputs::{charts, output_as, parse_csv};
use crate::test_lab::TestLab;

/// The code of the note that a step earns when it writes less than its `min_drive_writes`.
const NOTE_CODE: &str = "too-few-writes";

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
        { do = "rounds", track = [{}], step = [
            { name = "round", do = "sequential-write", rate = "1MB/s" },
        ] },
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

/// Returns a home with two runs of [`PLAN`]. Run 1 has the note, and run 2 does not.
fn runs_with_and_without_note() -> Home {
    let home = home!();
    home.write("plan.toml", PLAN);
    home.run(RUN, 0);
    home.run(&format!("{RUN} --set prepare.min_drive_writes=0"), 0);
    home
}

/// Returns the notes of each derived figure in a run's JSON.
fn notes_of_figures(report: &Value) -> Vec<&Value> {
    let mut lists = vec![&report["totals"], &report["stream_totals"], &report["gates"]];
    for summary in list(&report["reports"]) {
        lists.push(&summary["lines"]);
    }
    assert!(lists.iter().all(|figures| !list(figures).is_empty()));
    lists.into_iter().flat_map(list).map(|figure| &figure["notes"]).collect()
}

#[test]
fn every_derived_figure_in_the_json_has_the_note_of_the_step_that_prepared_the_drive() {
    let home = runs_with_and_without_note();
    for notes in notes_of_figures(&home.json("report 1")) {
        assert_eq!(column(notes, "code"), [NOTE_CODE]);
    }
    for notes in notes_of_figures(&home.json("report 2")) {
        assert_eq!(list(notes).len(), 0, "{notes}");
    }
}

#[test]
fn every_derived_table_and_finding_marks_it() {
    let home = runs_with_and_without_note();
    let page = output_as(&home, "report 1", "markdown");

    let derived_sections =
        ["Together", "Summary", "Recovery", "Scaling", "Cliff", "Steady", "Gates"];
    let mut titles = Vec::new();
    for section in page.split("\n## ").skip(1) {
        let title = section.lines().next().unwrap();
        if !derived_sections.iter().any(|start| title.starts_with(start)) {
            continue;
        }
        titles.push(title);
        // A Markdown table starts with a line of headings and a rule.
        let figures = section.lines().filter(|line| line.starts_with('|')).skip(2);
        let findings = section.lines().filter(|line| line.starts_with("- "));
        for line in figures.chain(findings) {
            // The note is footnote 1, and Markdown escapes its brackets.
            assert!(line.contains(r"\[1\]"), "in {title}: {line}");
        }
    }
    assert_eq!(titles.len(), 7, "{titles:?}");

    // The terminal and the page are made from the same tables, and have every mark too.
    for format in ["table", "html"] {
        let marks = output_as(&home, "report 1", format).matches("[1]").count();
        assert!(marks >= page.matches(r"\[1\]").count(), "{format}");
    }
}

#[test]
fn every_chart_names_it() {
    let home = runs_with_and_without_note();
    for command in ["report 1", "compare 2 1"] {
        let page = output_as(&home, command, "html");
        assert!(!charts(&page).is_empty());
        for chart in charts(&page) {
            assert!(chart.markup.contains(NOTE_CODE), "{}", chart.title);
        }
    }
}

#[test]
fn every_line_of_csv_and_every_junit_case_names_it() {
    let home = runs_with_and_without_note();
    for command in ["report 1", "report 1 --samples"] {
        for line in parse_csv(&output_as(&home, command, "csv")) {
            assert_eq!(line["notes"].clone() + &line["inherited_notes"], NOTE_CODE, "{line:?}");
        }
    }

    let junit = output_as(&home, "report 1", "junit");
    for case in junit.split("<testcase ").skip(1).filter(|case| !case.contains("\"verdict\"")) {
        assert!(case.contains(NOTE_CODE), "{case}");
    }
}

#[test]
fn a_comparison_has_it_in_every_format() {
    let home = home!();
    home.write_plan(&[
        "name = 'prepare', do = 'random-write', bytes = '1MiB', min_drive_writes = 1",
        "name = 'probe', do = 'sequential-write', bytes = '1MiB'",
    ]);
    home.run("run plan.toml --sim textbook --set prepare.min_drive_writes=0", 0);
    home.run("run plan.toml --sim textbook", 0);

    let probe = &home.json("compare 1 2")["lines"][1]["values"][1];
    assert_eq!(probe["notes"][0], NOTE_CODE);
    assert_eq!(probe["difference"]["notes"][0], NOTE_CODE);
    for (format, mark) in [("table", "[1]"), ("markdown", r"\[1\]"), ("csv", NOTE_CODE)] {
        let page = output_as(&home, "compare 1 2", format);
        let is_marked_probe = |line: &str| line.contains("probe") && line.contains(mark);
        assert!(page.lines().any(is_marked_probe), "{page}");
    }
    let junit = output_as(&home, "compare 1 2", "junit");
    let mut probe_cases = junit.split("<testcase ").filter(|case| case.contains("\"probe\""));
    assert!(probe_cases.any(|case| case.contains(NOTE_CODE)), "{junit}");
}

#[test]
fn a_gate_has_the_notes_of_its_baseline() {
    let home = runs_with_and_without_note();
    home.run("baseline pin old 1", 0);
    home.write("plan.toml", PLAN.replace("at_least = 1", "baseline = 'old', tolerance = '5%'"));

    // This run earns no note of its own.
    let report = home.json(&format!("{RUN} --set prepare.min_drive_writes=0"));
    let note = &report["gates"][0]["notes"][0];
    assert_eq!(note["code"], NOTE_CODE);
    assert_eq!(note["source"], "baseline");
}

#[test]
fn a_trend_has_the_notes_of_a_step_that_it_does_not_draw_and_counts_such_steps() {
    let lab = TestLab::start();
    let _agent = lab.home.start_agent("--name rig --sim textbook");
    let mut steps = ["do = 'sequential-write', bytes = '1MiB'"; 10];
    steps[1] = "do = 'random-write', bytes = '1MiB', min_drive_writes = 1";
    lab.home.write_plan(&steps);
    for _ in 0..2 {
        lab.home.run("submit plan.toml --on host=rig --wait", 0);
    }

    let path = "/drive?address=rig/textbook";
    eventually("the trend", || lab.page(path).contains("<figure"));
    lab.assert_shows(path, NOTE_CODE);
    lab.assert_shows(path, "5 of the 10 steps are left out");
}

#[test]
fn a_purge_ends_the_doubts_about_what_came_before_it() {
    let home = home!();
    home.write_plan(&[
        "do = 'random-write', bytes = '1MiB', min_drive_writes = 1",
        "do = 'sequential-write', bytes = '1MiB'",
        "do = 'purge'",
        "do = 'sequential-write', bytes = '1MiB'",
    ]);
    let report = home.json("run plan.toml --sim textbook");
    let inherited = |row: usize| column(&report["results"][row]["inherited_notes"], "code");
    assert_eq!(inherited(1), [NOTE_CODE]);
    assert!(inherited(3).is_empty());
}

#[test]
fn a_stall_in_a_round_that_has_no_line_is_in_every_format() {
    let home = home!();

    // The stall comes in the second of the eight rounds.
    write_stalling_model(&home, 6.0, 3.0);
    home.write_plan(&[
        "do = 'rounds', rounds = 8, step = [{ do = 'sequential-read', duration = '5s' }]",
    ]);
    home.run("run plan.toml --sim stalls.toml", 0);

    for format in ["table", "markdown", "html", "json", "junit"] {
        let page = output_as(&home, "report 1", format);
        assert!(page.contains("No I/O completed for 3"), "{format}");
    }
}

#[test]
fn a_night_has_the_notes_of_its_gates_in_every_format_whether_it_passes_or_fails() {
    for (limit, status) in [("at_least = 1", 0), ("at_most = 1", 1)] {
        let lab = TestLab::start();
        let _agent = lab.home.start_agent("--name rig --sim textbook");
        let steps = "step = [{ do = 'random-write', bytes = '1MiB', min_drive_writes = 1 }, \
                     { do = 'fill', span = '1MiB' }]";
        lab.home.write("plan.toml", format!("{steps}\ngate = [{{ step = 'fill', {limit} }}]"));
        lab.apply_campaign("1h", "");

        lab.home.run("campaign run nightly --wait", status);

        for format in ["table", "markdown", "html", "csv", "junit"] {
            assert!(
                output_as(&lab.home, "campaign show nightly", format).contains(NOTE_CODE),
                "{format}"
            );
        }
        let night = &lab.home.json("campaign show nightly")["nights"][0];
        assert_eq!(night["notes"][NOTE_CODE], 1);
        // Only a night that fails has reasons to put the note in.
        assert_eq!(night["reasons"].to_string().contains(NOTE_CODE), status == 1);
    }
}
