use std::time::Duration;

use proptest::prelude::*;

use ssdrig_model::drive::Isolation;
use ssdrig_model::fixtures::{seeded, source};
use ssdrig_model::plan::*;

use crate::fixtures::plan;
use crate::{PlanError, builtin, compile, compile_for};

fn summaries(plan: &Plan) -> Vec<String> {
    plan.outline().steps.iter().map(|step| format!("{}: {}", step.label(), step.summary)).collect()
}

fn with_sets(mut source: PlanSource, sets: &[&str]) -> Result<Plan, PlanError> {
    source.sets = sets.iter().map(|set| set.to_string()).collect();
    compile(&source)
}

fn torture() -> PlanSource {
    builtin::find("torture").unwrap()
}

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
        assert!(plan.description.is_some() && plan.target.select.is_empty());
    }
}

#[test]
fn a_steps_own_key_beats_the_matrix_which_beats_its_workload_which_beats_the_defaults() {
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
    assert_eq!([&plan.steps[0].name, &plan.steps[1].name], ["flush-1", "flush"]);
}

#[test]
fn the_target_defaults_to_one_drive_with_its_link_to_itself() {
    let target = plan("step = [{ do = 'flush' }]").target;
    assert_eq!((target.count, target.isolate), (Count::Exactly(1), Isolation::Link));
    let bays = plan("target.together = true\nstep = [{ do = 'flush', matrix.bays = [1, 3] }]");
    assert_eq!(bays.target.count, Count::Exactly(3));
}

#[test]
fn each_counts_the_bays_up_to_however_many_drives_run() {
    let text = "target.stripe = '64k'\nstep = [{ do = 'flush', matrix.bays = 'each' }]";
    let plan = compile_for(&source(text), 3).unwrap();
    assert_eq!(
        summaries(&plan),
        ["flush bays=1: flush", "flush bays=2: flush", "flush bays=3: flush"]
    );
    let Target { count, together, stripe_bytes, .. } = plan.target;
    assert_eq!((count, together, stripe_bytes), (Count::All, true, Some(65_536)));
}

#[test]
fn set_reaches_steps_workloads_and_the_target() {
    let sets =
        ["torture.duration=10s", "probe.bytes=64MiB", "clean.queue_depth=4", "target.count=all"];
    let plan = with_sets(torture(), &sets).unwrap();
    let lines = summaries(&plan);
    assert!(lines[1].ends_with("depth 4, incompressible data, for 64MiB"), "{lines:?}");
    assert!(lines[3].ends_with("for 10s") && lines[6].contains("depth 1,"), "{lines:?}");
    assert_eq!(plan.target.count, Count::All);
}

#[test]
fn set_pins_a_swept_key_and_sweeps_a_pinned_one() {
    let swept = with_sets(torture(), &["torture.matrix={queue_depth=[1,2]}"]).unwrap();
    assert_eq!(swept.steps.len(), 8);
    let text = "step = [{ do = 'fill', matrix.queue_depth = [1, 2] }]";
    let pinned = with_sets(source(text), &["fill.queue_depth=7"]).unwrap();
    assert_eq!(summaries(&pinned), ["fill: fill, 128KiB at depth 7, incompressible data"]);
}

#[test]
fn shorten_divides_durations_and_leaves_bytes() {
    let plan = compile(&PlanSource { shorten: 600, ..torture() }).unwrap();
    let Action::Transfer(transfer) = &plan.steps[3].action else { panic!() };
    assert_eq!(transfer.duration, Some(Duration::from_secs(6)));
    assert_eq!((plan.steps[3].shortened_by, plan.steps[1].shortened_by), (Some(600), None));
    assert!(plan.steps[1].to_string().ends_with("for 1GB"));
}

#[test]
fn letter_case_changes_nothing_but_names() {
    let shouted = plan("[[STEP]]\nDo = 'Random-Write'\nBYTES = '1 gb'\nData = 'ZEROS'");
    assert_eq!(shouted, plan("[[step]]\ndo = 'random-write'\nbytes = '1GB'\ndata = 'zeros'"));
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
    let error = with_sets(source(text), &["idel.duration=1s", "nonsense"]).unwrap_err();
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
    for (text, cause) in cases {
        assert!(only_cause(text).contains(cause), "{text}: {}", only_cause(text));
    }
}

#[test]
fn oversized_plans_are_refused_before_they_are_expanded() {
    let values =
        |unit: &str| (1..=1000).map(|n| format!("'{n}{unit}'")).collect::<Vec<_>>().join(",");
    let matrix =
        format!("{{ span = [{0}], offset = [{0}], duration = [{1}] }}", values("GB"), values("s"));
    let text = format!("step = [{{ do = 'random-read', matrix = {matrix} }}]");
    assert!(only_cause(&text).contains("over 10000 steps"));
    assert!(only_cause(&"# padding\n".repeat(30_000)).contains("at most 256 KiB"));
    assert!(compile(&source(&format!("a = {}", "[".repeat(100_000)))).is_err());
}

#[test]
fn a_nested_step_takes_the_keys_around_it_and_set_reaches_it() {
    let text = "step = [{ do = 'rounds', rounds = 2, duration = '1s', step = [{ name = 'pair', do = 'random-read', stream = [{ name = 'a' }, { name = 'b' }] }] }]";
    let found = summaries(&with_sets(source(text), &["b.queue_depth=4", "plan.repeat=2"]).unwrap());
    assert_eq!(
        [found.len().to_string().as_str(), &found[0], &found[8], &found[9]],
        [
            "10",
            "pair/a round=1 repeat=1: random-read, 4KiB at depth 1, for 1s",
            "pair/b round=2 repeat=2: random-read, 4KiB at depth 4, for 1s",
            "rounds repeat=2: rounds, 2 of them"
        ]
    );
}

#[test]
fn mistakes_in_nesting_are_named() {
    for (step, cause) in [
        ("do = 'rounds'", "have no steps"),
        ("do = 'flush', step = [{ do = 'flush' }]", "only a `rounds` step"),
        (
            "do = 'rounds', step = [{ do = 'flush', step = [{ do = 'flush' }] }]",
            "nested too deeply",
        ),
        ("stream = [{ do = 'flush' }]", "must read or write"),
        ("stream = [{ do = 'fill', write_cache = 'on' }, { do = 'fill' }]", "one `write_cache`"),
        ("do = 'rounds', track = [{}], step = [{ do = 'fill' }, { do = 'fill' }]", "names 2 of"),
        ("do = 'rounds', rounds = 4, track = [{}], step = [{ do = 'fill' }]", "at least 5 rounds"),
        (
            "do = 'rounds', rounds = 5000, step = [{ do = 'fill', matrix.queue_depth = [1, 2, 3] }]",
            "over 10000 steps",
        ),
        ("do = 'fill', block_size = { 4k = 1, 8k = 1 }", "one size"),
        ("do = 'replay'", "what to replay"),
    ] {
        let found = only_cause(&format!("step = [{{ {step} }}]"));
        assert!(found.contains(cause), "{step}: {found}");
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_damaged_plan_compiles_or_points_into_its_file(
        name in prop::sample::select(&["torture", "spare-area", "pts-latency", "storage-bench-2010"][..]),
        at in 0usize..900,
        cut in 0usize..40,
        patch in "[\\[\\]{}=\"'.,#\n a-z0-9µ“]{0,12}",
    ) {
        let mut source = builtin::find(name).unwrap();
        let end = source.text.len();
        source.text.replace_range(at.min(end)..(at + cut).min(end), &patch);
        match compile(&source) {
            Ok(plan) => prop_assert!(!plan.steps.is_empty()),
            Err(error) => {
                let last = source.text.matches('\n').count() + 1;
                prop_assert!(error.problems.iter().all(|it| it.line.is_some_and(|line| line <= last)));
            }
        }
    }
}
