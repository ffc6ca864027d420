//! Tests of whole reports, which are made from runs with invented results.

use serde_json::{Value, json};
use ssdrig_model::drive::{Drive, Medium};
use ssdrig_model::event::{Entry, Event, Outcome, RowId, StepResult, StepStatus};
use ssdrig_model::fixtures::{drive, ended, wrote};
use ssdrig_model::health::{Health, HealthPhase, HealthReading};
use ssdrig_model::note::Note;
use ssdrig_model::results::Results;
use ssdrig_model::run::Run;
use ssdrig_plan_compiler::fixtures::header;

use crate::footnotes::Footnotes;
use crate::format::terminal;
use crate::table::{Column, Table};
use crate::{Format, display};

const RECOVERY_PLAN: &str = r#"
    description = "Terminal escapes stay text: \u001b[2J"
    defaults = { do = "sequential-write", bytes = "1GB" }
    step = [{ name = "clean" }, { name = "worn" }, { name = "trimmed" }]
    report = [{ kind = "recovery", steps = ["clean", "worn", "trimmed"] }]
"#;

/// Returns the result of a step that wrote at `mb_per_s` for one second.
fn step_at(mb_per_s: u64) -> StepResult {
    StepResult { status: StepStatus::Done, notes: Vec::new(), measurement: Some(wrote(mb_per_s)) }
}

fn noted_step_at(mb_per_s: u64, note: Note) -> StepResult {
    StepResult { notes: vec![note], ..step_at(mb_per_s) }
}

/// Returns a run of `plan` on one drive, which passed with these results for its steps.
fn passed_run(plan: &str, drive: Drive, steps: impl IntoIterator<Item = StepResult>) -> Run {
    let mut events = vec![Event::Placed(vec![drive])];
    for (step, result) in (0..).zip(steps) {
        events.push(Event::StepEnded(RowId { bay: 0, step, attempt: 1 }, Box::new(result)));
    }
    events.push(ended(Outcome::Passed));
    Run::from_entries(header(plan, 1), events.into_iter().map(|event| Entry { part: 0, event }))
}

pub(crate) fn health_read(bay: u32, health: Health) -> Event {
    let phase = HealthPhase::During;
    Event::HealthRead(Box::new(HealthReading { bay, phase, elapsed: Default::default(), health }))
}

pub(crate) fn render(run: &Run, format: Format, terminal_width: Option<usize>) -> String {
    let mut out = Vec::new();
    format.write(&Results::from_run(run), terminal_width, &mut out).unwrap();
    String::from_utf8(out).unwrap()
}

pub(crate) fn render_json(run: &Run) -> Value {
    serde_json::from_str(&render(run, Format::Json, None)).unwrap()
}

fn first_finding(run: &Run) -> String {
    render_json(run)["reports"][0]["lines"][0]["finding"].as_str().unwrap().to_owned()
}

/// Returns the finding for a drive that ran [`RECOVERY_PLAN`] at these rates, in MB/s.
fn recovery_finding(rates: [u64; 3]) -> String {
    first_finding(&passed_run(RECOVERY_PLAN, drive("a"), rates.map(step_at)))
}

#[test]
fn a_drive_that_is_back_at_90_percent_has_recovered() {
    assert_eq!(
        recovery_finding([200, 50, 180]),
        "The drive slowed down from 200.0 MB/s at `clean` to 50.0 MB/s at `worn` (25% of its \
         `clean` speed). It recovered, to 180.0 MB/s at `trimmed` (90% of its `clean` speed)."
    );
}

#[test]
fn a_drive_that_stays_slow_has_not_recovered() {
    let finding = recovery_finding([200, 50, 120]);
    assert!(
        finding.contains("It did not recover: it had 120.0 MB/s at `trimmed` (60%"),
        "{finding}"
    );
}

#[test]
fn a_drive_that_keeps_95_percent_has_not_slowed_down() {
    assert_eq!(
        recovery_finding([200, 190, 200]),
        "The drive did not slow down: it had 200.0 MB/s at `clean` and 190.0 MB/s at `worn` (95% \
         of its `clean` speed)."
    );
}

#[test]
fn no_conclusion_is_drawn_from_too_little_wear() {
    let steps = [step_at(200), noted_step_at(200, Note::too_few_writes(0.08, 1.0)), step_at(200)];
    let finding = first_finding(&passed_run(RECOVERY_PLAN, drive("a"), steps));
    assert!(finding.contains("proves little"), "{finding}");
}

#[test]
fn no_conclusion_is_drawn_from_a_file() {
    let file = Drive { medium: Medium::File, ..drive("a") };
    let finding = first_finding(&passed_run(RECOVERY_PLAN, file, [200, 50, 200].map(step_at)));
    assert!(finding.contains("say nothing about a drive"), "{finding}");
}

#[test]
fn a_recovery_says_how_much_idle_time_it_took() {
    let plan = r#"
        defaults = { do = "sequential-write", bytes = "1GB", duration = "1s" }
        step = [
            { name = "clean" },
            { name = "worn" },
            { do = "idle" },
            { name = "soon" },
            { do = "idle" },
            { name = "later" },
            { do = "idle" },
            { name = "last" },
        ]
        report = [{ kind = "recovery", steps = ["clean", "worn", "soon", "later", "last"] }]
    "#;
    let run = passed_run(plan, drive("a"), [200, 50, 0, 100, 0, 190, 0, 200].map(step_at));

    let finding = first_finding(&run);
    let expected = "It recovered after 2.00 s of idle time, to 190.0 MB/s at `later` (95% of its \
                    `clean` speed).";
    assert!(finding.ends_with(expected), "{finding}");
}

#[test]
fn a_table_labels_a_simulated_drive_and_shows_no_figure_after_a_skipped_trim() {
    let simulated = Drive { medium: Medium::Simulated, ..drive("a") };
    let steps = [
        step_at(200),
        noted_step_at(50, Note::purged_by_discard()),
        noted_step_at(77, Note::trim_skipped().invalidating()),
    ];
    let run = passed_run(RECOVERY_PLAN, simulated, steps);

    let table = |terminal_width| render(&run, Format::Table, terminal_width);
    insta::assert_snapshot!(table(None));
    assert!(table(Some(60)).lines().all(|line| line.chars().count() <= 60));
}

#[test]
fn a_narrow_terminal_wraps_a_long_label_before_it_drops_the_tail_percentiles() {
    let plan = "step = [{ do = 'sequential-write', bytes = '1GB', \
        matrix = { block_size = ['1MiB'], queue_depth = [8] } }]";
    let text = render(&passed_run(plan, drive("a"), [step_at(200)]), Format::Table, Some(80));

    assert!(text.lines().all(|line| line.chars().count() <= 80), "{text}");
    assert!(text.contains("p99.9  p99.99  p99.999"), "{text}");
}

#[test]
fn the_name_of_a_step_does_not_change_how_its_column_is_shown() {
    let plan = r#"
        defaults = { do = "sequential-write", bytes = "1GB" }
        step = [{ name = ">x" }, { name = "?x" }, { name = "course" }, { name = "rate over time" }]
        report = [{ kind = "table" }]
    "#;
    let run = passed_run(plan, drive("a"), [10, 20, 30, 40].map(step_at));

    let markdown = render(&run, Format::Markdown, None);
    let expected = "| drive | \\>x | ?x | course | rate over time |\n\
                    | --- | --: | --: | --: | --: |\n\
                    | rig1/a | 10.0 | 20.0 | 30.0 | 40.0 |";
    assert!(markdown.contains(expected), "{markdown}");
}

#[test]
fn a_list_wraps_a_long_title_only_if_it_is_wider_than_80_columns() {
    let render_with_cell_of = |width: usize| {
        let long_title = Column::text("real or simulated").with_wrappable_title();
        let mut table = Table::new([Column::text("run"), long_title]);
        table.add_row(["x".repeat(width), "simulated".to_owned()]);
        terminal::render_list(&table)
    };

    assert!(render_with_cell_of(10).contains("real or simulated"));
    let wide = render_with_cell_of(65);
    assert!(wide.lines().all(|line| line.chars().count() <= 80), "{wide}");
}

#[test]
fn a_row_has_rates_derived_from_its_counts_and_null_for_what_was_not_measured() {
    let report = render_json(&passed_run(RECOVERY_PLAN, drive("a"), [200, 50, 200].map(step_at)));
    let row = &report["results"][0];

    let expected_write = json!({
        "ios": 10_000,
        "bytes": 200_000_000,
        "iops": 10_000.0,
        "mb_per_s": 200.0,
        "latency_us": {
            "mean": 100.0, "p50": 100.0, "p90": 100.0, "p99": 100.0, "p99_9": 100.0,
            "p99_99": 100.0, "p99_999": null, "max": 150.0,
        },
    });
    assert_eq!(row["write"], expected_write);
    assert_eq!(row["write_amplification"], json!(2.0));
    assert_eq!(row["mean_queue_depth"], json!(1.0));
    assert_eq!(row["watts"], 3.0);
    assert_eq!(row.get("read"), Some(&Value::Null));
    assert_eq!(row.get("trim"), Some(&Value::Null));
}

#[test]
fn a_note_that_keeps_coming_with_other_figures_is_printed_three_times() {
    let mut footnotes = Footnotes::default();
    let mut marks = Vec::new();
    for rounds in [1, 2, 3, 4, 5, 1] {
        let step = noted_step_at(1, Note::not_steady(rounds));
        let run = passed_run("step = [{ do = 'fill' }]", drive("a"), [step]);
        marks.push(footnotes.mark_rows(&Results::from_run(&run).rows));
    }
    assert_eq!(marks, ["[1]", "[2]", "[3]", "[4]", "[4]", "[1]"]);
}

#[test]
fn counts_have_their_thousands_marked() {
    assert_eq!(display::count(7.126), "7.13");
    assert_eq!(display::count(999.4), "999");
    assert_eq!(display::count(1000.0), "1,000");
    assert_eq!(display::count(1_234_567.0), "1,234,567");
}
