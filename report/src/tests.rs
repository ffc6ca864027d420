use serde_json::json;
use ssdrig_model::drive::{Drive, Medium};
use ssdrig_model::event::{Cell, Entry, Event, Outcome, Status, StepResult};
use ssdrig_model::fixtures::{drive, ended, wrote};
use ssdrig_model::note::Note;
use ssdrig_model::results::Results;
use ssdrig_model::run::Run;
use ssdrig_plan_compiler::fixtures::header;

use crate::{Format, words};

const PLAN: &str = r#"
    description = "Terminal escapes stay text: \u001b[2J"
    defaults = { do = "sequential-write", bytes = "1GB" }
    step = [{ name = "clean" }, { name = "worn" }, { name = "trimmed" }]
    report = [{ kind = "recovery", steps = ["clean", "worn", "trimmed"] }]
"#;

fn run(drive: Drive, steps: [(u64, Option<Note>); 3]) -> Run {
    run_of(PLAN, drive, steps)
}

fn run_of<const N: usize>(plan: &str, drive: Drive, steps: [(u64, Option<Note>); N]) -> Run {
    let results = (0..).zip(steps).map(|(step, (mb, note))| {
        let result = StepResult {
            status: Status::Done,
            notes: note.into_iter().collect(),
            measurement: Some(wrote(mb)),
        };
        Event::StepEnded(Cell { bay: 0, step, attempt: 1 }, Box::new(result))
    });
    let events =
        [Event::Placed(vec![drive])].into_iter().chain(results).chain([ended(Outcome::Passed)]);
    Run::replay(header(plan, 1), events.map(|event| Entry { part: 0, event }))
}

fn finding(drive: Drive, steps: [(u64, Option<Note>); 3]) -> String {
    let json = json(&run(drive, steps));
    json["reports"][0]["lines"][0]["finding"].as_str().unwrap().to_owned()
}

fn render(run: &Run, format: Format, columns: Option<usize>) -> String {
    let mut out = Vec::new();
    format.write(&Results::of(run), columns, &mut out).unwrap();
    String::from_utf8(out).unwrap()
}

fn json(run: &Run) -> serde_json::Value {
    serde_json::from_str(&render(run, Format::Json, None)).unwrap()
}

#[test]
fn the_finding_follows_the_figures() {
    let plain = |rates: [u64; 3]| finding(drive("a"), rates.map(|mb| (mb, None)));
    assert!(
        plain([200, 50, 180]).ends_with("It recovered: 90% of its `clean` speed at `trimmed`.")
    );
    assert!(plain([200, 50, 120]).contains("It did not recover: 60%"));
    assert_eq!(plain([200, 190, 200]), "It did not slow down: 95% of its `clean` speed at `worn`.");
}

#[test]
fn no_finding_is_drawn_from_too_little_wear_or_from_a_file() {
    let unworn = [(200, None), (200, Some(Note::too_few_writes(0.08, 1.0))), (200, None)];
    assert!(finding(drive("a"), unworn).contains("proves little"));
    let file = Drive { medium: Medium::File, ..drive("a") };
    assert!(finding(file, [200, 50, 200].map(|mb| (mb, None))).contains("nothing follows"));
}

#[test]
fn a_recovery_says_how_much_idle_time_it_took() {
    let plan = r#"
        defaults = { do = "sequential-write", bytes = "1GB", duration = "1s" }
        step = [{ name = "clean" }, { name = "worn" }, { do = "idle" }, { name = "soon" }, { do = "idle" }, { name = "later" }, { do = "idle" }, { name = "last" }]
        report = [{ kind = "recovery", steps = ["clean", "worn", "soon", "later", "last"] }]
    "#;
    let run = run_of(plan, drive("a"), [200, 50, 0, 100, 0, 190, 0, 200].map(|mb| (mb, None)));
    let finding = &json(&run)["reports"][0]["lines"][0]["finding"];
    assert!(
        finding.as_str().unwrap().ends_with(
            "It recovered after 2.00 s of idle time: 95% of its `clean` speed at `later`."
        ),
        "{finding}"
    );
}

#[test]
fn a_table_labels_a_simulated_drive_and_shows_no_figure_after_a_skipped_trim() {
    let simulated = Drive { medium: Medium::Simulated, ..drive("a") };
    let steps = [
        (200, None),
        (50, Some(Note::purged_by_discard())),
        (77, Some(Note::trim_skipped().invalidating())),
    ];
    let run = run(simulated, steps);
    let table = |columns| render(&run, Format::Table, columns);
    insta::assert_snapshot!(table(None));
    assert!(table(Some(60)).lines().all(|line| line.chars().count() <= 60));
}

#[test]
fn a_row_has_rates_derived_from_its_counts_and_null_for_what_was_not_measured() {
    let json = json(&run(drive("a"), [200, 50, 200].map(|mb| (mb, None))));
    let row = &json["results"][0];
    let latency = json!({"mean": 100.0, "p50": 100.0, "p99": 100.0, "p99_9": 100.0, "max": 150.0});
    let write = json!({"ios": 10_000, "bytes": 200_000_000, "iops": 10_000.0, "mb_per_s": 200.0, "latency_us": latency});
    assert_eq!(
        (&row["write"], &row["write_amplification"], &row["mean_queue_depth"]),
        (&write, &json!(2.0), &json!(1.0))
    );
    assert_eq!(row["watts"], 3.0);
    assert!(["read", "trim"].iter().all(|key| row.get(key).unwrap().is_null()));
}

#[test]
fn a_note_that_keeps_coming_with_other_figures_is_printed_three_times() {
    let mut footnotes = crate::footnotes::Footnotes::default();
    let mark = |rounds| {
        let run =
            run_of("step = [{ do = 'fill' }]", drive("a"), [(1, Some(Note::not_steady(rounds)))]);
        footnotes.mark_rows(&Results::of(&run).rows)
    };
    assert_eq!([1, 2, 3, 4, 5, 1].map(mark), ["[1]", "[2]", "[3]", "[4]", "[4]", "[1]"]);
}

#[test]
fn counts_have_their_thousands_marked() {
    assert_eq!(
        [7.126, 999.4, 1000.0, 1_234_567.0].map(words::count),
        ["7.13", "999", "1,000", "1,234,567"]
    );
}
