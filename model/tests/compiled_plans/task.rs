//! Tests of fitting a plan to a drive, and of what the plan will then cost.

use ssdrig_model::drive::{Drive, EraseMethod, EraseSupport, Medium, StripeSet, WriteCacheSupport};
use ssdrig_model::event::{Halt, Outcome};
use ssdrig_model::fixtures::drive;
use ssdrig_model::plan::Plan;
use ssdrig_model::task::{
    Load, PlanCost, Task, TaskAction, TypicalSpeed, fit, fit_stripe_set, replace_refused_erase,
};
use ssdrig_model::units::{GIB, MIB};
use ssdrig_plan_compiler::fixtures::plan;
use ssdrig_plan_compiler::{builtin, compile};

fn torture_plan() -> Plan {
    compile(&builtin::find("torture").unwrap()).unwrap()
}

fn torture_on(drive: &Drive) -> Vec<Task> {
    fit(&torture_plan(), drive, 0, 1).unwrap()
}

/// Fits the step that has these TOML keys to `drive`.
fn step_on(drive: &Drive, keys: &str) -> Result<Vec<Task>, Halt> {
    fit(&plan(&format!("step = [{{ {keys} }}]")), drive, 0, 1)
}

/// The load of the step that has these TOML keys, on a 1 GiB drive.
fn load(keys: &str) -> Load {
    match step_on(&drive("a"), keys).unwrap().remove(0).action {
        TaskAction::Transfer(load) => load,
        other => panic!("{other:?}"),
    }
}

fn codes(task: &Task) -> Vec<&str> {
    task.notes.iter().map(|note| note.code.as_str()).collect()
}

#[test]
fn a_capable_drive_is_erased_and_gets_no_notes() {
    let tasks = torture_on(&drive("a"));
    assert_eq!(tasks[0].action, TaskAction::Erase { method: EraseMethod::Format, timeout: None });
    assert!(tasks.iter().all(|task| task.notes.is_empty()));
}

/// The cost of `plan` on a 1 GiB drive that does 100 MB/s and 1000 IOPS.
fn cost(plan: &Plan) -> PlanCost {
    let tasks = fit(plan, &drive("a"), 0, 1).unwrap();
    PlanCost::estimate(&plan.outline(), &tasks, TypicalSpeed { mb_per_s: 100.0, iops: 1000.0 })
}

#[test]
fn the_cost_adds_up_sized_writes_and_timed_steps() {
    let cost = cost(&torture_plan());
    assert!(cost.destroys_data);
    // The plan has three probes of 1 GB, a fill, and an hour of 4 KiB random writes.
    assert_eq!(cost.fixed_write_bytes, 3_000_000_000 + GIB);
    assert_eq!(cost.fixed_duration.as_secs(), 3600);
    assert_eq!(cost.max.write_bytes.round() as u64 - cost.fixed_write_bytes, 3600 * 4_096_000);
    assert_eq!(cost.min, cost.max);
}

#[test]
fn rounds_cost_at_least_their_window_and_at_most_all_of_them() {
    let nested = "step = [{ do = 'random-read', duration = '2s' }]";
    let cost = cost(&plan(&format!("step = [{{ do = 'rounds', track = [{{}}], {nested} }}]")));
    assert!(!cost.destroys_data);
    assert_eq!(cost.min.seconds, 10.0);
    assert_eq!(cost.max.seconds, 50.0);
}

#[test]
fn streams_take_as_long_as_the_longest_of_them() {
    let cost = cost(&plan(
        "step = [{ do = 'random-read', stream = [{ duration = '1s' }, { duration = '9s' }] }]",
    ));
    assert_eq!(cost.fixed_duration.as_secs(), 9);
    assert_eq!(cost.max.seconds, 9.0);
}

#[test]
fn every_point_of_the_step_after_a_skipped_trim_is_invalid_and_the_next_step_is_not() {
    let steps = "{ do = 'trim', if_unsupported = 'skip' }, { matrix.queue_depth = [1, 2] }, {}";
    let plan =
        plan(&format!("defaults = {{ do = 'random-read', bytes = '1MB' }}\nstep = [{steps}]"));
    let tasks = fit(&plan, &Drive { can_trim: false, ..drive("a") }, 0, 1).unwrap();
    let are_invalid: Vec<_> = tasks[1..].iter().map(|task| task.notes[0].invalidates).collect();
    assert_eq!(are_invalid, [true, true, false]);
}

#[test]
fn rounds_that_track_a_figure_which_the_drive_cannot_give_are_refused() {
    for (track, keys) in [("metric = 'watts'", ""), ("", ", matrix.block_size = [512]")] {
        let nested = format!("step = [{{ do = 'random-read', bytes = '1MB'{keys} }}]");
        let plan =
            plan(&format!("step = [{{ do = 'rounds', track = [{{ {track} }}], {nested} }}]"));
        let halt = fit(&plan, &Drive { sector_bytes: 4096, ..drive("a") }, 0, 1).unwrap_err();
        assert!(halt.reason.contains("tracks"), "{halt}");
    }
}

#[test]
fn a_weaker_purge_is_noted_on_its_whole_chain() {
    let tasks = torture_on(&Drive { erase_support: EraseSupport::default(), ..drive("a") });
    assert_eq!(tasks[0].action, TaskAction::Trim(0..GIB));
    assert!(tasks.iter().all(|task| codes(task) == ["purged-by-discard"]));
}

#[test]
fn a_refused_erase_gives_way_to_the_next_method_and_then_to_the_plans_fallback() {
    let erase_support =
        EraseSupport { methods: vec![EraseMethod::Format, EraseMethod::Sanitize], obstacle: None };
    let mut tasks = torture_on(&Drive { erase_support, ..drive("a") });
    replace_refused_erase(&mut tasks, "it refused Format NVM").unwrap();
    assert_eq!(tasks[0].action, TaskAction::Erase { method: EraseMethod::Sanitize, timeout: None });
    assert_eq!(codes(&tasks[0]), ["erase-refused"]);
    assert!(tasks[1].notes.is_empty());

    replace_refused_erase(&mut tasks, "it refused Sanitize").unwrap();
    assert_eq!(tasks[0].action, TaskAction::Trim(0..GIB));
    assert!(tasks.iter().all(|task| codes(task)[0] == "purged-by-discard"));
}

#[test]
fn a_refused_erase_with_no_fallback_is_a_refusal_that_says_why() {
    let mut tasks = step_on(&drive("a"), "do = 'purge'").unwrap();
    let halt = replace_refused_erase(&mut tasks, "it refused Format NVM").unwrap_err();
    assert_eq!(halt.outcome, Outcome::Refused);
    assert!(halt.reason.contains("because it refused Format NVM"));
}

#[test]
fn the_probe_after_a_skipped_trim_is_invalid() {
    let tasks = torture_on(&Drive {
        erase_support: EraseSupport::default(),
        can_trim: false,
        ..drive("a")
    });
    assert_eq!(codes(&tasks[4]), ["purged-by-overwrite"]);
    assert_eq!(tasks[5].action, TaskAction::Skip);
    assert_eq!(codes(&tasks[6]), ["purged-by-overwrite", "trim-skipped"]);
    assert!(tasks[6].notes[1].invalidates);
}

#[test]
fn what_the_drive_lacks_is_refused_unless_the_plan_allows_for_it() {
    let weak = Drive { erase_support: EraseSupport::default(), can_trim: false, ..drive("a") };
    for keys in ["do = 'purge'", "do = 'purge', fallback = ['discard']", "do = 'trim'"] {
        assert_eq!(step_on(&weak, keys).unwrap_err().outcome, Outcome::Refused, "{keys}");
    }
}

#[test]
fn shares_and_multiples_become_addresses_and_bytes() {
    let load = load("do = 'random-read', offset = '25%', span = '50%', bytes = '2x'");
    assert_eq!((load.range, load.bytes), (256 * MIB..768 * MIB, Some(GIB)));
}

#[test]
fn a_region_is_rounded_inwards_to_aligned_blocks() {
    let load = load("do = 'random-write', offset = '1MB', span = '1MB', bytes = '1x'");
    assert_eq!(load.range, 245 * 4096..488 * 4096);
}

#[test]
fn a_span_larger_than_the_drive_is_cut_and_noted() {
    let tasks = step_on(&drive("a"), "do = 'fill', span = '8GB'").unwrap();
    assert_eq!(codes(&tasks[0]), ["shortened"]);
    assert_eq!(load("do = 'fill', span = '8GB'").range, 0..GIB);
    let past_the_end = step_on(&drive("a"), "do = 'fill', offset = '2GB'").unwrap_err();
    assert_eq!(past_the_end.outcome, Outcome::BadPlan);
}

#[test]
fn blocks_smaller_than_a_sector_are_skipped_in_a_matrix_and_refused_alone() {
    let drive = Drive { sector_bytes: 4096, ..drive("a") };
    let read = "do = 'random-read', duration = '1s'";
    let swept = step_on(&drive, &format!("{read}, matrix.block_size = [512, 4096]")).unwrap();
    assert_eq!(codes(&swept[0]), ["block-size-skipped"]);
    assert!(swept[1].action.runs());
    assert!(step_on(&drive, &format!("{read}, block_size = 512")).is_err());
}

#[test]
fn a_step_that_overrides_a_key_of_the_matrix_gets_a_note() {
    let plan = plan(
        "matrix.queue_depth = [8]\nstep = [{ do = 'fill' }, { do = 'fill', queue_depth = 1 }]",
    );
    let tasks = fit(&plan, &drive("a"), 0, 1).unwrap();
    assert!(tasks[0].notes.is_empty());
    assert_eq!(codes(&tasks[1]), ["point-overridden"]);
}

#[test]
fn a_volume_has_the_first_bays_and_as_many_whole_stripes_of_each_as_its_smallest() {
    let plan = plan("target.stripe = '1MiB'\nstep = [{ do = 'trim', matrix.bays = [1, 2, 3] }]");
    let small = Drive { capacity_bytes: 5 * MIB + 512, ..drive("b") };
    let tasks =
        fit_stripe_set(&plan, StripeSet { members: &[drive("a"), small], stripe_bytes: MIB })
            .unwrap();
    let action: Vec<_> = tasks.into_iter().map(|task| task.action).collect();
    assert_eq!(action, [TaskAction::Trim(0..GIB), TaskAction::Trim(0..10 * MIB), TaskAction::Skip]);
    let simulated = Drive { medium: Medium::Simulated, ..drive("b") };
    let mixed = StripeSet { members: &[drive("a"), simulated], stripe_bytes: MIB };
    assert!(fit_stripe_set(&plan, mixed).is_err());
}

#[test]
fn only_the_first_bays_work_and_a_point_with_too_many_is_skipped() {
    let plan = plan("target.together = true\nstep = [{ do = 'flush', matrix.bays = [1, 2, 3] }]");
    let action: Vec<_> =
        fit(&plan, &drive("b"), 1, 2).unwrap().into_iter().map(|task| task.action).collect();
    assert_eq!(action, [TaskAction::NotForThisBay, TaskAction::Flush, TaskAction::Skip]);
}

#[test]
fn a_frozen_drive_is_refused_with_the_reason_or_its_weaker_purge_records_that() {
    let erase_support = EraseSupport { methods: vec![], obstacle: Some("it is frozen".into()) };
    let frozen = Drive { erase_support, ..drive("a") };
    assert!(step_on(&frozen, "do = 'purge'").unwrap_err().reason.contains("because it is frozen"));
    assert_eq!(codes(&torture_on(&frozen)[0]), ["purged-by-discard", "erase-refused"]);
    let other_method = step_on(&drive("a"), "do = 'purge', method = 'sanitize'").unwrap_err();
    assert!(other_method.reason.contains("cannot be erased by sanitize"));
}

#[test]
fn a_write_cache_that_cannot_be_set_is_refused_unless_the_plan_allows_for_it() {
    let with =
        |cache, keys| step_on(&Drive { cache, ..drive("a") }, &format!("do = 'fill', {keys}"));
    assert_eq!(
        with(WriteCacheSupport::Absent, "write_cache = 'off'").unwrap()[0].write_cache,
        Some(false)
    );
    assert_eq!(
        with(WriteCacheSupport::Absent, "write_cache = 'on'").unwrap_err().outcome,
        Outcome::Refused
    );
    let allowed =
        with(WriteCacheSupport::Unknown, "write_cache = 'off', if_unsupported = 'skip'").unwrap();
    assert_eq!(allowed[0].write_cache, None);
    assert_eq!(codes(&allowed[0]), ["write-cache-unset"]);
}

#[test]
fn the_ledger_records_writes_from_the_last_purge_before_a_check_of_them() {
    let steps =
        "do = 'fill' }, { do = 'purge' }, { do = 'fill' }, { do = 'verify' }, { do = 'fill'";
    let tasks = step_on(&drive("a"), steps).unwrap();
    let is_checked: Vec<_> = tasks.iter().map(|task| task.is_checked_in_run).collect();
    assert_eq!(is_checked, [false, true, true, true, false]);
    // The last fill is tracked too, for `ssdrig verify`.
    let needs_ledger: Vec<_> = tasks.iter().map(|task| task.needs_ledger).collect();
    assert_eq!(needs_ledger, [false, true, true, true, true]);
    for steps in ["do = 'verify'", "do = 'fill', span = '1MiB' }, { do = 'verify', offset = '1MiB'"]
    {
        assert!(step_on(&drive("a"), steps).unwrap_err().reason.contains("add a fill"), "{steps}");
    }
}

#[test]
fn an_alignment_sets_where_blocks_may_start() {
    let load = load(
        "do = 'random-read', block_size = 512, align = '8k', offset = '4KiB', span = '1MiB', bytes = '1x'",
    );
    assert_eq!((load.range.clone(), load.block_count()), (8192..MIB + 512, 128));
}
