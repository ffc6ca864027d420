//! Tests of the whole compiler, from a plan's text to its steps or its list of mistakes.

use std::time::Duration;

use proptest::prelude::*;

use ssdrig_model::drive::Isolation;
use ssdrig_model::fixtures::{seeded, source};
use ssdrig_model::plan::*;

use crate::fixtures::plan;
use crate::{PlanError, builtin, compile, compile_for};

/// Returns a line for each step of `plan`, with the step's label and its summary.
fn summaries(plan: &Plan) -> Vec<String> {
    plan.outline().steps.iter().map(|step| format!("{}: {}", step.label(), step.summary)).collect()
}

/// Compiles `source` as if each of `sets` had been given with `--set`.
fn compile_with_sets(mut source: PlanSource, sets: &[&str]) -> Result<Plan, PlanError> {
    source.sets = sets.iter().map(|set| set.to_string()).collect();
    compile(&source)
}

fn torture_plan() -> PlanSource {
    builtin::find("torture").unwrap()
}

/// Compiles a plan that must have exactly one mistake, and returns the cause of that mistake. This
/// also checks that the mistake comes with a suggestion.
fn only_cause(text: &str) -> String {
    let error = compile(&source(text)).unwrap_err();
    assert_eq!(error.problems.len(), 1, "{error}");
    assert!(error.problems[0].complaint.help.is_some(), "{error}");
    error.problems[0].complaint.cause.clone()
}

#[test]
fn every_built_in_plan_compiles_under_its_own_name_and_selects_nothing() {
    for name in builtin::names() {
        let plan = compile(&builtin::find(name).unwrap()).unwrap();
        assert_eq!(plan.name, name);
        assert!(plan.description.is_some(), "{name}");
        assert!(plan.target.select.is_empty(), "{name}");
    }
}

#[test]
fn a_key_comes_from_the_step_then_the_matrix_then_the_workload_then_the_defaults() {
    let plan = plan(
        r#"
        matrix = { queue_depth = [8] }
        defaults = { queue_depth = 2, block_size = "8k", data = "zeros", duration = "1s" }
        workload.w = { do = "random-write", queue_depth = 4, block_size = "16k" }
        step = [{ use = "w" }, { use = "w", queue_depth = 16 }, { do = "idle" }, { do = "flush" }]
        "#,
    );
    assert_eq!(
        summaries(&plan),
        [
            "random-write-1 queue_depth=8: random-write, 16KiB at depth 8, zeros data, for 1s",
            "random-write-2 queue_depth=8: random-write, 16KiB at depth 16, zeros data, for 1s",
            "idle queue_depth=8: idle for 1s",
            "flush queue_depth=8: flush",
        ]
    );
}

#[test]
fn the_plans_matrix_repeats_all_steps_and_a_steps_matrix_repeats_that_step() {
    let plan = plan(
        r#"
        matrix = { data = ["zeros", "40%"] }
        [[step]]
        do = "fill"
        [[step]]
        name = "r"
        do = "random-read"
        bytes = "1x"
        matrix = { block_size = ["4k", 8192], queue_depth = [1, 32] }
        "#,
    );
    let labels: Vec<_> = plan.outline().steps.iter().map(StepOutline::label).collect();
    assert_eq!(labels.len(), 10);
    assert_eq!(
        labels[..6],
        [
            "fill data=zeros",
            "r data=zeros block_size=4KiB queue_depth=1",
            "r data=zeros block_size=4KiB queue_depth=32",
            "r data=zeros block_size=8KiB queue_depth=1",
            "r data=zeros block_size=8KiB queue_depth=32",
            "fill data=40%",
        ]
    );
}

#[test]
fn a_default_name_never_collides_with_a_chosen_one() {
    let plan = plan("step = [{ do = 'flush' }, { do = 'fill', name = 'flush' }]");
    assert_eq!(plan.steps[0].name, "flush-1");
    assert_eq!(plan.steps[1].name, "flush");
}

#[test]
fn the_target_defaults_to_one_drive_with_its_link_to_itself() {
    let target = plan("step = [{ do = 'flush' }]").target;
    assert_eq!(target.count, DriveCount::Exactly(1));
    assert_eq!(target.isolate, Isolation::Link);
}

#[test]
fn a_matrix_of_bays_asks_for_as_many_drives_as_its_largest_value() {
    let plan = plan("target.together = true\nstep = [{ do = 'flush', matrix.bays = [1, 3] }]");
    assert_eq!(plan.target.count, DriveCount::Exactly(3));
}

#[test]
fn bays_each_repeats_a_step_for_every_count_up_to_the_number_of_drives() {
    let text = "target.stripe = '64k'\nstep = [{ do = 'flush', matrix.bays = 'each' }]";
    let plan = compile_for(&source(text), 3).unwrap();
    assert_eq!(
        summaries(&plan),
        ["flush bays=1: flush", "flush bays=2: flush", "flush bays=3: flush"]
    );
    assert_eq!(plan.target.count, DriveCount::All);
    assert!(plan.target.together);
    assert_eq!(plan.target.stripe_bytes, Some(65_536));
}

#[test]
fn set_changes_steps_workloads_and_the_target() {
    let sets =
        ["torture.duration=10s", "probe.bytes=64MiB", "clean.queue_depth=4", "target.count=all"];
    let plan = compile_with_sets(torture_plan(), &sets).unwrap();
    let lines = summaries(&plan);
    assert!(lines[1].ends_with("depth 4, incompressible data, for 64MiB"), "{lines:?}");
    assert!(lines[3].ends_with("for 10s"), "{lines:?}");
    assert!(lines[6].contains("depth 1,"), "{lines:?}");
    assert_eq!(plan.target.count, DriveCount::All);
}

#[test]
fn set_can_add_a_matrix_to_a_step() {
    let plan = compile_with_sets(torture_plan(), &["torture.matrix={queue_depth=[1,2]}"]).unwrap();
    assert_eq!(plan.steps.len(), 8);
}

#[test]
fn set_replaces_a_matrixs_list_with_one_value() {
    let text = "step = [{ do = 'fill', matrix.queue_depth = [1, 2] }]";
    let plan = compile_with_sets(source(text), &["fill.queue_depth=7"]).unwrap();
    assert_eq!(summaries(&plan), ["fill: fill, 128KiB at depth 7, incompressible data"]);
}

#[test]
fn shorten_divides_durations_and_leaves_bytes() {
    let plan = compile(&PlanSource { shorten: 600, ..torture_plan() }).unwrap();
    let StepAction::Transfer(transfer) = &plan.steps[3].action else {
        panic!("step 3 of `torture` should read or write")
    };
    assert_eq!(transfer.duration, Some(Duration::from_secs(6)));
    assert_eq!(plan.steps[3].shortened_by, Some(600));

    assert_eq!(plan.steps[1].shortened_by, None);
    assert!(plan.steps[1].to_string().ends_with("for 1GB"));
}

#[test]
fn letter_case_changes_nothing_but_names() {
    let mixed_case = plan("[[STEP]]\nDo = 'Random-Write'\nBYTES = '1 gb'\nData = 'ZEROS'");
    assert_eq!(mixed_case, plan("[[step]]\ndo = 'random-write'\nbytes = '1GB'\ndata = 'zeros'"));
}

#[test]
fn every_mistake_is_reported_at_once_with_its_line_and_a_suggestion() {
    let text = r#"name = "broken"
[target]
isolation = "link"

[workload.probe]
do = "sequential-write"
bytes = "8G"

[[step]]
use = "prob"

[[step]]
do = "random-wrte"
iodepth = 32

[[step]]
do = "random-read"
span = 0
queue_depth = [1, 32]
duration = 60

[[step]]
do = "flush"
bytes = "1GB"

[[step]]
do = "idle"

[[report]]
kind = "recovery"
steps = ["flush", "clean"]
"#;
    let error = compile_with_sets(source(text), &["idel.duration=1s", "nonsense"]).unwrap_err();
    assert!(error.problems.iter().all(|problem| problem.complaint.help.is_some()));
    insta::assert_snapshot!(error.to_string());
}

#[test]
fn a_syntax_error_does_not_hide_the_mistakes_on_other_lines() {
    let text = "[[step]]\ndo = 'idle'\nduration = 60s\n[[step]]\ndo = 'fil'\n";
    let error = compile(&source(text)).unwrap_err();
    let lines: Vec<_> = error.problems.iter().map(|problem| problem.line).collect();
    assert_eq!(lines, [Some(3), Some(5)], "{error}");
}

#[test]
fn a_misspelt_default_does_not_hide_a_steps_own_mistake() {
    let error =
        compile(&source("defaults.blocksize = '4k'\nstep = [{ do = 'idle' }]")).unwrap_err();
    assert_eq!(error.problems.len(), 2, "{error}");
}

#[test]
fn each_kind_of_mistake_is_reported_once() {
    let cases = [
        ("", "no steps"),
        ("[[step]]", "does not say what to do"),
        ("step = [{ do = 'random-read' }]", "never ends"),
        ("step = [{ do = 'random-read', duration = '0s' }]", "duration is zero"),
        ("step = [{ do = 'fill', block_size = 1000 }]", "cannot be a block size"),
        ("step = [{ do = 'fill', block_size = '64M' }]", "more than 1GiB"),
        ("step = [{ do = 'fill', queue_depth = 0 }]", "not allowed"),
        ("step = [{ do = 'fill', data = '1%' }]", "cannot compress"),
        ("step = [{ do = 'fill', data = '0xabc' }]", "bytes in hex"),
        ("step = [{ do = 'fill', block_size = '4k..6k' }]", "cannot be a range"),
        ("step = [{ do = 'fill', block_size = '8k..4k' }]", "cannot be a range"),
        ("step = [{ do = 'random-trim', bytes = '1x', sync = true }]", "means nothing"),
        ("step = [{ do = 'random-mixed', bytes = '1x', trims = '60%' }]", "over 100%"),
        ("step = [{ do = 'random-mixed', bytes = '1x', read_rate = '5 IOPS' }]", "only one"),
        ("step = [{ do = 'random-read', bytes = '1x', zipf = -1 }]", "not a number above 0"),
        ("step = [{ do = 'random-read', bytes = '1x', zipf = 1, pareto = 0.2 }]", "two ways"),
        ("step = [{ do = 'random-read', bytes = '1x', latency_target = '1ms' }]", "only by its"),
        (
            "step = [{ do = 'random-read', bytes = '1x', latency_percentile = 99 }]",
            "has no latency",
        ),
        ("step = [{ do = 'fill', DO = 'trim' }]", "given twice"),
        ("step = [{ do = 'fill', bays = 2 }]", "unknown key"),
        ("step = [{ do = 'fill', matrix.bays = [1] }]", "run together"),
        ("step = [{ do = 'fill', matrix.data = [] }]", "no list"),
        ("step = [{ do = 'fill', matrix.block_size = ['4k', 4096] }]", "4KiB twice"),
        ("step = [{ do = 'fill', span = '1GB', matrix.span = ['2GB'] }]", "both swept"),
        ("matrix.reads = ['1%']\nstep = [{ do = 'fill' }]", "no step takes `reads`"),
        ("step = [{ do = 'fill', name = 'a' }, { do = 'trim', name = 'A' }]", "two steps"),
        ("step = [{ do = 'fill', name = \"\\u001b[2J\" }]", "not one plain line"),
        ("target.stripe = 1000\nstep = [{ do = 'fill' }]", "cannot be a stripe"),
        ("report.kind = 'scaling'\nstep = [{ do = 'fill' }]", "run together"),
        ("target.select = {}\nstep = [{ do = 'fill' }]", "selector is empty"),
        ("defaults.span = '0%'\nstep = [{ do = 'fill' }, { do = 'trim' }]", "`span` is zero"),
    ];
    for (text, expected) in cases {
        let cause = only_cause(text);
        assert!(cause.contains(expected), "{text}: {cause}");
    }
}

#[test]
fn a_plan_with_too_many_steps_is_refused_before_it_is_expanded() {
    let thousand_values = |unit: &str| {
        let values: Vec<_> = (1..=1000).map(|number| format!("'{number}{unit}'")).collect();
        values.join(",")
    };
    let sizes = thousand_values("GB");
    let durations = thousand_values("s");
    // This matrix has a billion points, so the test would not finish if it were expanded.
    let matrix = format!("{{ span = [{sizes}], offset = [{sizes}], duration = [{durations}] }}");
    let text = format!("step = [{{ do = 'random-read', matrix = {matrix} }}]");
    assert!(only_cause(&text).contains("over 10000 steps"));
}

#[test]
fn a_plan_with_too_much_text_is_refused() {
    assert!(only_cause(&"# padding\n".repeat(30_000)).contains("at most 256 KiB"));
}

#[test]
fn very_deep_nesting_is_refused_without_overflowing_the_stack() {
    assert!(compile(&source(&format!("a = {}", "[".repeat(100_000)))).is_err());
}

#[test]
fn a_nested_step_inherits_the_keys_around_it_and_set_can_change_it() {
    let text = "step = [{ do = 'rounds', rounds = 2, duration = '1s', step = [\
                { name = 'pair', do = 'random-read', stream = [{ name = 'a' }, { name = 'b' }] }\
                ] }]";
    let plan = compile_with_sets(source(text), &["b.queue_depth=4", "plan.repeat=2"]).unwrap();
    let lines = summaries(&plan);
    assert_eq!(lines.len(), 10);
    assert_eq!(lines[0], "pair/a round=1 repeat=1: random-read, 4KiB at depth 1, for 1s");
    assert_eq!(lines[8], "pair/b round=2 repeat=2: random-read, 4KiB at depth 4, for 1s");
    assert_eq!(lines[9], "rounds repeat=2: rounds, 2 of them");
}

#[test]
fn each_kind_of_mistake_in_nesting_is_reported_once() {
    let cases = [
        ("do = 'rounds'", "have no steps"),
        ("do = 'flush', step = [{ do = 'flush' }]", "only a `rounds` step"),
        (
            "do = 'rounds', step = [{ do = 'flush', step = [{ do = 'flush' }] }]",
            "nested too deeply",
        ),
        ("stream = [{ do = 'flush' }]", "must read or write"),
        ("stream = [{ do = 'fill', write_cache = 'on' }, { do = 'fill' }]", "same `write_cache`"),
        ("do = 'rounds', track = [{}], step = [{ do = 'fill' }, { do = 'fill' }]", "matches 2 of"),
        ("do = 'rounds', rounds = 4, track = [{}], step = [{ do = 'fill' }]", "at least 5 rounds"),
        (
            "do = 'rounds', rounds = 5000, step = [{ do = 'fill', matrix.queue_depth = [1, 2, 3] }]",
            "over 10000 steps",
        ),
        ("do = 'fill', block_size = { 4k = 1, 8k = 1 }", "one size"),
        ("do = 'replay'", "what to replay"),
    ];
    for (step, expected) in cases {
        let cause = only_cause(&format!("step = [{{ {step} }}]"));
        assert!(cause.contains(expected), "{step}: {cause}");
    }
}

const PLANS_TO_EDIT: &[&str] = &["torture", "spare-area", "pts-latency", "storage-bench-2010"];

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_randomly_edited_plan_compiles_or_each_of_its_mistakes_has_a_line_in_the_file(
        name in prop::sample::select(PLANS_TO_EDIT),
        offset_bytes in 0usize..900,
        removed_bytes in 0usize..40,
        inserted in "[\\[\\]{}=\"'.,#\n a-z0-9µ“]{0,12}",
    ) {
        let mut source = builtin::find(name).unwrap();
        let start = offset_bytes.min(source.text.len());
        let end = (offset_bytes + removed_bytes).min(source.text.len());
        source.text.replace_range(start..end, &inserted);
        match compile(&source) {
            Ok(plan) => prop_assert!(!plan.steps.is_empty()),
            Err(error) => {
                let last_line = source.text.matches('\n').count() + 1;
                for problem in &error.problems {
                    prop_assert!(problem.line.is_some_and(|line| line <= last_line));
                }
            }
        }
    }
}
