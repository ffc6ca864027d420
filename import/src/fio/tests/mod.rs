//! Tests that import small job files, and look at the plans, warnings and errors that result.

mod command_lines;
mod refusals;
mod translations;

use proptest::prelude::*;
use ssdrig_model::fixtures::seeded;
use ssdrig_plan_compiler::fixtures::plan;

use super::*;

/// Returns a machine with 2 GiB and 4 CPUs, on which `BS` is `16k`.
fn environment() -> Environment {
    Environment {
        variables: HashMap::from([("BS".to_owned(), "16k".to_owned())]),
        memory_mib: 2048,
        cpus: 4,
        page_bytes: 4096,
        read_file: |path| std::fs::read_to_string(path).map_err(|error| error.to_string()),
    }
}

fn import_text(text: &str) -> Result<ImportedPlan, String> {
    import(Path::new("job"), text, &environment())
}

/// Returns the lines of a plan after its heading, without comments and quotes, joined by commas.
fn plan_lines(imported: &ImportedPlan) -> String {
    let lines = imported.plan.lines().skip(2);
    let lines: Vec<&str> =
        lines.filter(|line| !line.is_empty() && !line.starts_with('#')).collect();
    lines.join(", ").replace('"', "").replace(" = ", "=")
}

/// Imports a job file that is written on one line, with a space in place of each line break.
fn import_one_line(text: &str) -> ImportedPlan {
    import_text(&text.replace(' ', "\n")).unwrap_or_else(|error| panic!("{error}"))
}

/// Imports a one-line job file, and returns the label and the summary of each step of its plan.
fn step_summaries(text: &str) -> Vec<String> {
    let outline = plan(&import_one_line(text).plan).outline();
    outline.steps.iter().map(|step| format!("{}: {}", step.label(), step.summary)).collect()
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
            "random-read, 512B:40 4KiB:40 64KiB:20 at depth 1, for 4x, 4 workers, at 200KiB/s",
        ),
    ] {
        assert_eq!(step_summaries(&format!("[a] {options}")), [format!("a: {expected}")]);
    }
}

#[test]
fn jobs_run_side_by_side_until_a_stonewall_and_take_only_the_globals_above_them() {
    let found = step_summaries(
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
fn the_import_warns_where_fio_would_behave_differently() {
    for (options, expected) in [
        ("numjobs=2", "own file"),
        ("filename=a:b", "fio runs on a, b."),
        ("ioengine=spdk_bdev spdk_json_conf=b.json", "bypasses the kernel"),
        ("ioengine=libblkio libblkio_driver=io_uring", "bypasses the kernel"),
        ("ioengine=external:/opt/spdk/build/fio/spdk_nvme", "bypasses the kernel"),
        ("ioengine=libaio rw=trim iodepth=8", "waits for each TRIM"),
        ("filename=${DRIVE}", "DRIVE is not set"),
        ("rw=write runtime=1", "gets a note"),
        ("rw=randrw rwmixread=70 rate_iops=100", "overrides rwmixread"),
        ("latency_target=900 latency_window=5s", "highest rate"),
        ("continue_on_error=all", "first one"),
        ("ramp_time=5", "warms up"),
        ("rw=write verify=md5", "verifies once"),
        ("iodepth=8", "depth of 1"),
    ] {
        let warnings = import_one_line(&format!("[a] direct=1 {options}")).warnings;
        assert_eq!(warnings.len(), 1, "{options}: {warnings:?}");
        assert!(warnings[0].contains(expected), "{options}: {warnings:?}");
    }
}

#[test]
fn a_direction_that_is_left_empty_keeps_its_earlier_value() {
    assert_eq!(
        step_summaries("[global] bs=64k [a] rw=write bs=8k,"),
        step_summaries("[a] rw=write bsrange=64k-64k")
    );
}

#[test]
fn the_last_zone_may_have_no_size() {
    assert_eq!(step_summaries("[a] rw=randread random_distribution=zoned:50/5:50/").len(), 1);
}

#[test]
fn a_read_job_can_verify_only_after_a_job_has_written() {
    let summaries = step_summaries("[w] rw=write verify=md5 do_verify=0 [r] stonewall verify=md5");
    assert_eq!(summaries.len(), 2);
    assert!(import_text("[r]\nverify=md5").is_err());
}

#[test]
fn an_option_that_does_not_change_the_workload_becomes_a_comment() {
    let text = "[a \"b\"]\ndirect=1\nfilename=/dev/sda ; the boot disk\ngroup_reporting";
    let imported = import_text(text).unwrap();
    assert!(imported.plan.contains("# Ignored fio option: filename=/dev/sda\n"));
    assert!(imported.warnings.is_empty());
    assert_eq!(plan(&imported.plan).steps[0].name, "a \"b\"");
}

/// Returns the summary of each step that a job file becomes, or `None` if the file is refused.
fn summaries_if_imported(text: &str) -> Option<Vec<String>> {
    let imported = import_text(text).ok()?;
    let steps = plan(&imported.plan).outline().steps;
    Some(steps.into_iter().map(|step| step.summary).collect())
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn any_job_file_gives_a_valid_plan_or_a_complaint_whatever_its_case(
        lines in prop::collection::vec(
            "(\\[(a|global)\\]|(rw|bs|size|io_size|offset|offset_increment|numjobs|loops|runtime|rate|bssplit|number_ios|verify|stonewall|bsrange|filesize|thinktime|startdelay|verify_backlog|buffer_pattern|iodepth|iodepth_low|ioengine|time_based|ss|ss_dur)(=(randrw|write|trim|libaio|iops:5%|\\([0-9][-+*/^][0-9]{1,20}k?\\)|[0-9]{1,20}[kgp%]?([,:/][0-9]k?)?))?)",
            0..9,
        ),
    ) {
        let text = format!("[a]\n{}", lines.join("\n"));
        let upper_case_and_spaced = text.to_uppercase().replace('\n', "  \n\n");
        prop_assert_eq!(
            summaries_if_imported(&text),
            summaries_if_imported(&upper_case_and_spaced)
        );
    }
}
