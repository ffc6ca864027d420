use ssdrig_model::drive::{Cache, Erasing};
use ssdrig_model::drive::{Drive, EraseMethod, Medium};
use ssdrig_model::event::{Halt, Outcome};
use ssdrig_model::fixtures::drive;
use ssdrig_model::plan::Plan;
use ssdrig_model::task::*;
use ssdrig_model::units::{GIB, MIB};
use ssdrig_plan_compiler::builtin;
use ssdrig_plan_compiler::fixtures::plan;

fn torture_on(drive: &Drive) -> Vec<Task> {
    fit(&ssdrig_plan_compiler::compile(&builtin::find("torture").unwrap()).unwrap(), drive, 0, 1)
        .unwrap()
}

fn step_on(drive: &Drive, keys: &str) -> Result<Vec<Task>, Halt> {
    fit(&plan(&format!("step = [{{ {keys} }}]")), drive, 0, 1)
}

fn load(keys: &str) -> Load {
    match step_on(&drive("a"), keys).unwrap().remove(0).work {
        Work::Transfer(load) => load,
        other => panic!("{other:?}"),
    }
}

fn codes(task: &Task) -> Vec<&str> {
    task.notes.iter().map(|note| note.code.as_str()).collect()
}

#[test]
fn a_capable_drive_is_erased_and_earns_no_notes() {
    let tasks = torture_on(&drive("a"));
    assert_eq!(tasks[0].work, Work::Erase { method: EraseMethod::Format, timeout: None });
    assert!(tasks.iter().all(|task| task.notes.is_empty()));
}

#[test]
fn the_cost_adds_up_sized_writes_and_timed_steps() {
    let cost = |plan: Plan| {
        Cost::of(
            &plan.outline(),
            &fit(&plan, &drive("a"), 0, 1).unwrap(),
            Pace { mb_per_s: 100.0, iops: 1000.0 },
        )
    };
    let torture = cost(ssdrig_plan_compiler::compile(&builtin::find("torture").unwrap()).unwrap());
    assert_eq!(
        (torture.sized_bytes, torture.timed.as_secs(), torture.destroys),
        (3_000_000_000 + GIB, 3600, true)
    );
    assert_eq!(
        (torture.most.bytes.round() as u64 - torture.sized_bytes, torture.least),
        (3600 * 4_096_000, torture.most)
    );
    let rounds = cost(plan(
        "step = [{ do = 'rounds', track = [{}], step = [{ do = 'random-read', duration = '2s' }] }]",
    ));
    assert_eq!((rounds.destroys, rounds.least.seconds, rounds.most.seconds), (false, 10.0, 50.0));
    let streams = cost(plan(
        "step = [{ do = 'random-read', stream = [{ duration = '1s' }, { duration = '9s' }] }]",
    ));
    assert_eq!((streams.timed.as_secs(), streams.most.seconds), (9, 9.0));
}

#[test]
fn every_point_of_the_step_after_a_skipped_trim_is_invalid_and_the_next_step_is_not() {
    let steps = "{ do = 'trim', if_unsupported = 'skip' }, { matrix.queue_depth = [1, 2] }, {}";
    let plan =
        plan(&format!("defaults = {{ do = 'random-read', bytes = '1MB' }}\nstep = [{steps}]"));
    let tasks = fit(&plan, &Drive { can_trim: false, ..drive("a") }, 0, 1).unwrap();
    assert_eq!(
        Vec::from_iter(tasks[1..].iter().map(|it| it.notes[0].invalidates)),
        [true, true, false]
    );
}

#[test]
fn rounds_that_track_a_figure_which_the_drive_cannot_give_are_refused() {
    for (track, keys) in [("metric = 'watts'", ""), ("", ", matrix.block_size = [512]")] {
        let plan = plan(&format!(
            "step = [{{ do = 'rounds', track = [{{ {track} }}], step = [{{ do = 'random-read', bytes = '1MB'{keys} }}] }}]"
        ));
        assert!(
            fit(&plan, &Drive { sector_bytes: 4096, ..drive("a") }, 0, 1)
                .unwrap_err()
                .reason
                .contains("tracks")
        );
    }
}

#[test]
fn a_weaker_purge_is_noted_on_its_whole_chain() {
    let tasks = torture_on(&Drive { erasing: Erasing::default(), ..drive("a") });
    assert_eq!(tasks[0].work, Work::Trim(0..GIB));
    assert!(tasks.iter().all(|task| codes(task) == ["purged-by-discard"]));
}

#[test]
fn a_refused_erase_gives_way_to_the_next_method_and_then_to_the_plans_fallback() {
    let erasing =
        Erasing { methods: vec![EraseMethod::Format, EraseMethod::Sanitize], obstacle: None };
    let mut tasks = torture_on(&Drive { erasing, ..drive("a") });
    replace_refused_erase(&mut tasks, "it refused Format NVM").unwrap();
    assert_eq!(tasks[0].work, Work::Erase { method: EraseMethod::Sanitize, timeout: None });
    assert_eq!([codes(&tasks[0]), codes(&tasks[1])], [vec!["erase-refused"], vec![]]);

    replace_refused_erase(&mut tasks, "it refused Sanitize").unwrap();
    assert_eq!(tasks[0].work, Work::Trim(0..GIB));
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
    let tasks = torture_on(&Drive { erasing: Erasing::default(), can_trim: false, ..drive("a") });
    assert_eq!(codes(&tasks[4]), ["purged-by-overwrite"]);
    assert_eq!(tasks[5].work, Work::Skip);
    assert_eq!(codes(&tasks[6]), ["purged-by-overwrite", "trim-skipped"]);
    assert!(tasks[6].notes[1].invalidates);
}

#[test]
fn what_the_drive_lacks_is_refused_unless_the_plan_allows_for_it() {
    let weak = Drive { erasing: Erasing::default(), can_trim: false, ..drive("a") };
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
    assert_eq!((codes(&swept[0]), swept[1].work.runs()), (vec!["block-size-skipped"], true));
    assert!(step_on(&drive, &format!("{read}, block_size = 512")).is_err());
}

#[test]
fn a_step_that_keeps_its_own_value_says_that_its_point_is_not_what_it_ran_at() {
    let plan = plan(
        "matrix.queue_depth = [8]\nstep = [{ do = 'fill' }, { do = 'fill', queue_depth = 1 }]",
    );
    let tasks = fit(&plan, &drive("a"), 0, 1).unwrap();
    assert_eq!([codes(&tasks[0]), codes(&tasks[1])], [vec![], vec!["point-overridden"]]);
}

#[test]
fn a_volume_has_the_first_bays_and_as_many_whole_stripes_of_each_as_its_smallest() {
    let plan = plan("target.stripe = '1MiB'\nstep = [{ do = 'trim', matrix.bays = [1, 2, 3] }]");
    let small = Drive { capacity_bytes: 5 * MIB + 512, ..drive("b") };
    let tasks = fit_volume(&plan, &[drive("a"), small], MIB).unwrap();
    let work: Vec<_> = tasks.into_iter().map(|task| task.work).collect();
    assert_eq!(work, [Work::Trim(0..GIB), Work::Trim(0..10 * MIB), Work::Skip]);
    let simulated = Drive { medium: Medium::Simulated, ..drive("b") };
    assert!(fit_volume(&plan, &[drive("a"), simulated], MIB).is_err());
}

#[test]
fn only_the_first_bays_work_and_a_point_with_too_many_is_skipped() {
    let plan = plan("target.together = true\nstep = [{ do = 'flush', matrix.bays = [1, 2, 3] }]");
    let work: Vec<_> =
        fit(&plan, &drive("b"), 1, 2).unwrap().into_iter().map(|task| task.work).collect();
    assert_eq!(work, [Work::SitOut, Work::Flush, Work::Skip]);
}

#[test]
fn a_frozen_drive_is_refused_with_the_reason_or_its_weaker_purge_records_that() {
    let erasing = Erasing { methods: vec![], obstacle: Some("it is frozen".into()) };
    let frozen = Drive { erasing, ..drive("a") };
    assert!(step_on(&frozen, "do = 'purge'").unwrap_err().reason.contains("because it is frozen"));
    assert_eq!(codes(&torture_on(&frozen)[0]), ["purged-by-discard", "erase-refused"]);
    let other_method = step_on(&drive("a"), "do = 'purge', method = 'sanitize'").unwrap_err();
    assert!(other_method.reason.contains("cannot be erased by sanitize"));
}

#[test]
fn a_write_cache_that_cannot_be_set_is_refused_unless_the_plan_allows_for_it() {
    let with =
        |cache, keys| step_on(&Drive { cache, ..drive("a") }, &format!("do = 'fill', {keys}"));
    assert_eq!(with(Cache::Absent, "write_cache = 'off'").unwrap()[0].write_cache, Some(false));
    assert_eq!(with(Cache::Absent, "write_cache = 'on'").unwrap_err().outcome, Outcome::Refused);
    let allowed = with(Cache::Unknown, "write_cache = 'off', if_unsupported = 'skip'").unwrap();
    assert_eq!((allowed[0].write_cache, codes(&allowed[0])), (None, vec!["write-cache-unset"]));
}

#[test]
fn writes_are_remembered_from_the_last_purge_to_the_last_check_of_them() {
    let steps =
        "do = 'fill' }, { do = 'purge' }, { do = 'fill' }, { do = 'verify' }, { do = 'fill'";
    let remembered: Vec<_> =
        step_on(&drive("a"), steps).unwrap().iter().map(|it| it.remembered).collect();
    assert_eq!(remembered, [false, true, true, true, false]);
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
    assert_eq!((load.range.clone(), load.blocks()), (8192..MIB + 512, 128));
}
