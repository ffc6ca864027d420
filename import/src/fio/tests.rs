use proptest::prelude::*;
use ssdrig_model::fixtures::seeded;
use ssdrig_plan_compiler::fixtures::plan;

use super::*;

/// What each step of the import does. The options of `text` are set apart by spaces.
fn steps(text: &str) -> Vec<String> {
    let imported =
        import("job", &text.replace(' ', "\n")).unwrap_or_else(|error| panic!("{error}"));
    plan(&imported.plan)
        .outline()
        .steps
        .iter()
        .map(|step| format!("{}: {}", step.label(), step.summary))
        .collect()
}

#[test]
fn a_job_has_fios_defaults_and_units() {
    for (options, expected) in [
        ("", "sequential-read, 4KiB at depth 1, for 1x"),
        (
            "rw=randread iodepth=32 size=1g runtime=30",
            "random-read over 1GiB, 4KiB at depth 1, for 30s or 1x, each block in turn",
        ),
        (
            "rw=randread ioengine=libaio iodepth=32 norandommap time_based runtime=2m ramp_time=500ms",
            "random-read, 4KiB at depth 32, for 2min, after 0.5s of warm-up",
        ),
        (
            "rw=write bs=8k,1M size=1GiB io_size=10mb loops=3 rate=,2m",
            "sequential-write over 1GB, 1MiB at depth 1, incompressible data, for 30MiB, at 2MiB/s",
        ),
        (
            "kb_base=1000 bs=4KiB size=1g offset=10% number_ios=1000",
            "sequential-read over 1GB from 10%, 4KiB at depth 1, for 4000KiB",
        ),
        (
            "rw=rw rwmixread=10 rwmixwrite=30 buffer_compress_percentage=60 fsync=8",
            "sequential-mixed, 4KiB at depth 1, 70% reads, 40% data, for 1x, flushing every 8",
        ),
        (
            "rw=randread bssplit=64k/20:4k/:512/ numjobs=4 rate_iops=100",
            "random-read, 512B:40 4KiB:40 64KiB:20 at depth 1, for 4x, 4 workers, at 400 IOPS",
        ),
    ] {
        assert_eq!(steps(&format!("[a] {options}")), [format!("a: {expected}")]);
    }
}

#[test]
fn jobs_run_side_by_side_until_a_stonewall_and_take_only_the_globals_above_them() {
    let found = steps(
        "[global] bs=8k [a] [b] rw=write end_fsync=1 [global] bs=16k [a] stonewall numjobs=2 offset_increment=1m size=1m",
    );
    assert_eq!(
        found,
        [
            "a+b/a: sequential-read, 8KiB at depth 1, for 1x",
            "a+b/b: sequential-write, 8KiB at depth 1, incompressible data, for 1x",
            "flush: flush",
            "a-2/a-1: sequential-read over 1MiB, 16KiB at depth 1, for 1x",
            "a-2/a-2-2: sequential-read over 1MiB from 1MiB, 16KiB at depth 1, for 1x",
        ]
    );
}

#[test]
fn what_fio_would_do_differently_is_warned_of() {
    for (options, warning) in [
        ("numjobs=2", "own file"),
        ("filename=a:b", "own file"),
        ("ramp_time=5", "warms up"),
        ("rw=write verify=md5", "verifies once"),
        ("iodepth=8", "depth of 1"),
    ] {
        let warnings =
            import("job", &format!("[a] direct=1 {options}").replace(' ', "\n")).unwrap().warnings;
        assert!(
            matches!(&warnings[..], [only] if only.contains(warning)),
            "{options}: {warnings:?}"
        );
    }
    assert_eq!(steps("[global] bs=64k [a] rw=write bs=8k,"), steps("[a] rw=write bsrange=64k-64k"));
    assert_eq!(steps("[a] rw=randread random_distribution=zoned:50/5:50/").len(), 1);
    assert_eq!(steps("[w] rw=write verify=md5 do_verify=0 [r] stonewall verify=md5").len(), 2);
    assert!(import("job", "[r]\nverify=md5").is_err());
}

#[test]
fn what_changes_the_workload_is_refused_by_name_and_the_rest_is_a_comment() {
    let error = import("job", "[a]\nthinktime=5\nrandom_distribution=zipf:1.2\ndirect=0\nrw=randtrim\nsize=${SIZE}\nbsrange=4k-8k").unwrap_err();
    let names = ["thinktime", "random_distribution", "direct", "rw", "size", "bsrange"];
    assert!(
        (2..)
            .zip(names)
            .zip(error.lines())
            .all(|((line, name), text)| text.starts_with(&format!("line {line}: `{name}"))),
        "{error}"
    );
    assert_eq!(error.lines().count(), names.len());
    let imported =
        import("job", "[a \"b\"]\ndirect=1\nfilename=/dev/sda ; the boot disk\ngroup_reporting")
            .unwrap();
    assert!(
        imported.plan.contains("# Left to fio: filename=/dev/sda\n")
            && imported.warnings.is_empty()
    );
    assert_eq!(plan(&imported.plan).steps[0].name, "a \"b\"");
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn any_job_file_gives_a_valid_plan_or_a_complaint_whatever_its_case(
        options in prop::collection::vec(
            "(\\[(a|global)\\]|(rw|bs|size|io_size|offset|offset_increment|numjobs|loops|runtime|rate|bssplit|number_ios|verify|stonewall)(=(randrw|write|[0-9]{1,20}[kgp%]?([,:/][0-9]k?)?))?)",
            0..6,
        ),
    ) {
        let text = format!("[a]\n{}", options.join("\n"));
        let outlines = [text.clone(), text.to_uppercase().replace('\n', "  \n\n")].map(|text| {
            let steps = import("job", &text).ok().map(|it| plan(&it.plan).outline().steps);
            steps.map(|steps| Vec::from_iter(steps.into_iter().map(|step| step.summary)))
        });
        prop_assert_eq!(&outlines[0], &outlines[1]);
    }
}
