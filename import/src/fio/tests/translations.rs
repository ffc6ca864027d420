//! Tests of what each family of options becomes.

use std::fs;

use super::*;

/// Checks that each job's plan has the expected run of lines.
#[track_caller]
fn assert_translations(cases: &[(&str, &str)]) {
    for (options, expected) in cases {
        let lines =
            plan_lines(&import_one_line(&format!("[global] ioengine=libaio [a] {options}")));
        assert!(format!("{lines},").contains(&format!("{expected},")), "{options}: {lines}");
    }
}

#[test]
fn block_sizes_can_be_ranges_and_can_differ_by_direction() {
    assert_translations(&[
        ("bsrange=64k-4k", "block_size=4KiB..64KiB"),
        ("bssplit=4k/60:8k/30", "block_size={ 4KiB=70, 8KiB=30 }"),
        ("bssplit=4k/90:8k/30", "block_size={ 4KiB=70, 8KiB=30 }"),
        ("rw=rw bs=4k,64k", "read_block_size=4KiB, write_block_size=64KiB"),
        ("rw=rw bs=8k bs=,64k", "read_block_size=8KiB, write_block_size=64KiB"),
        ("rw=rw rwmixread=0 bs=4k,64k", "reads=0%, block_size=64KiB"),
        ("rw=write bs=4k-512k", "block_size=512KiB"),
        ("rw=trim bs=4k,8k,1m", "do=sequential-trim, block_size=1024KiB"),
        ("rw=randtrim bs=,64k", "do=random-trim, block_size=64KiB"),
        ("rw=randtrim bs=,64k,", "do=random-trim, block_size=4KiB"),
        ("rw=randtrimwrite", "do=random-write, trim_first=true"),
    ]);
}

#[test]
fn addresses_follow_fios_distributions_and_skips() {
    assert_translations(&[
        ("rw=randread random_distribution=zipf", "zipf=1.1, bytes=1x"),
        ("rw=randread random_distribution=zipf:0.8:0.25", "zipf=0.8"),
        ("rw=randread random_distribution=pareto:0.3", "pareto=0.3"),
        ("rw=randread random_distribution=normal", "normal=8.33%"),
        (
            "rw=randread size=8g random_distribution=zoned_abs:90/1g:10/3g",
            "hot_zones=[{ ios=90%, span=25% }], span=4GiB, bytes=8GiB",
        ),
        ("rw=randwrite percentage_random=0,25,0", "random=25%, bytes=1x"),
        ("rw=randrw percentage_random=100,0", "random={ reads=100%, writes=0% }"),
        ("rw=read:12k", "stride=16KiB, bytes=0.25x"),
        ("rw=read:-8k", "backwards=true, bytes=1x"),
        ("offset=10% offset_align=1m", "offset=10%, offset_align=1024KiB"),
    ]);
    assert!(!import_one_line("[a] offset=4k offset_align=1m").plan.contains("offset_align"));
}

/// Row I2.
#[test]
fn filesize_is_the_span_and_size_is_the_amount_of_io() {
    assert_translations(&[
        ("rw=randread filesize=32m size=2m", "span=32MiB, bytes=2MiB"),
        ("rw=randread filesize=32m size=1g", "span=32MiB, bytes=1x"),
        ("rw=randread filesize=32m offset=8m", "span=24MiB, bytes=1x, offset=8MiB"),
        ("rw=randread filesize=32m size=50%", "span=16MiB, bytes=1x"),
        ("rw=read filesize=32m size=2m loops=2", "span=2MiB, bytes=2x"),
    ]);
}

#[test]
fn variables_keywords_and_arithmetic_are_worked_out() {
    assert_translations(&[
        ("bs=${BS}", "block_size=16KiB"),
        ("size=512*$mb_memory", "span=1MiB"),
        ("size=(2*$pagesize+8k)", "span=16KiB"),
        ("rw=randread numjobs=$ncpus", "workers=4"),
        ("bs=(2^3*(3-1)k)", "block_size=16KiB"),
        ("size=(7/2*1m)", "span=3MiB"),
        ("size=(1.5*2m)", "span=3MiB"),
        // fio's own parser gives these four.
        ("size=(1m/4k)", "span=256MiB"),
        ("size=(2^3k)", "span=8KiB"),
        ("size=(2*7%4*4k)", "span=24KiB"),
        ("size=(1.5*4096+7/2*4096)", "span=20KiB"),
        ("runtime=(2*15)", "duration=30s"),
        ("runtime=(1m-500ms)", "duration=59.5s"),
    ]);
}

#[test]
fn data_patterns_have_fios_byte_order() {
    assert_translations(&[
        ("rw=write buffer_pattern=0xC0FFEE", "data=0xc0ffee"),
        ("rw=write buffer_pattern=0xabc", "data=0x0abc"),
        ("rw=write buffer_pattern=258", "data=0x0201"),
        ("rw=write buffer_pattern=\"Hi\"0x0a0x0b-2", "data=0x48690a0bfeffffff"),
        ("rw=write buffer_pattern=0x0000", "data=zeros"),
        ("rw=write buffer_pattern=1 buffer_compress_percentage=25", "data=75%"),
        ("rw=write verify_pattern=0x5a5a5a", "data=0x5a, bytes=1x, [[step]], do=verify"),
        ("rw=write sync=dsync", "sync=true"),
    ]);
}

#[test]
fn pacing_keeps_fios_units_and_applies_to_each_copy() {
    assert_translations(&[
        ("rw=randrw rate=1m,3m numjobs=2", "read_rate=2MiB/s, write_rate=6MiB/s"),
        ("rw=randrw rwmixread=100 rate_iops=50", "rate=50 IOPS"),
        ("thinktime=2000 thinktime_blocks=8", "think_time=2ms, think_every=8"),
        ("rate_iops=50 rate_process=poisson", "rate=50 IOPS, arrivals=poisson"),
        ("bsrange=4k-64k rate_iops=256", "rate=1MiB/s"),
        ("bsrange=4k-64k rate=1m rate_process=poisson", "rate=256 IOPS"),
        ("rate_process=poisson", "bytes=1x"),
        ("rw=randread:8", "random_every=8"),
        ("prioclass=2 prio=1 [b] prioclass=2 prio=1", "name=b"),
        ("rate_iops_min=9 [b] rate_iops_min=9", "step=a+b, metric=iops, at_least=9"),
        ("iodepth=32 iodepth_low=8", "refill_at=8"),
        ("rw=write iodepth=2 serialize_overlap=1", "serialize_overlaps=true"),
        ("rw=randread iodepth=2048 size=1g", "queue_depth=1024, workers=2"),
        ("rw=randread iodepth=2048 size=1g", "bytes=1x"),
        (
            "rw=randread numjobs=100 iodepth=1",
            "queue_depth=2, workers=50, permutation=true, bytes=100x",
        ),
        (
            "latency_target=1500 latency_window=2s latency_percentile=99.9 runtime=600",
            "latency_target=1.5ms, latency_percentile=99.9, duration=2s",
        ),
        ("max_latency=2ms", "[[gate]], step=a, metric=max_latency_us, at_most=2000"),
        ("rw=randread numjobs=2 rate_iops_min=50", "metric=iops, at_least=100"),
    ]);
}

#[test]
fn a_job_reads_back_its_own_writes_where_a_verify_step_cannot() {
    assert_translations(&[
        ("rw=write verify=md5 verify_backlog=64", "bytes=1x, read_back=64"),
        ("rw=write verify=md5 verify_backlog=1m size=1m", "read_back=256"),
        ("rw=randwrite verify=md5 io_size=1m", "bytes=1MiB, read_back=256"),
        ("rw=write verify=md5 size=1m bssplit=4k/50:12k/50", "do=verify, queue_depth=1, span=1MiB"),
        ("rw=write verify=md5 size=1m bssplit=4k/50:12k/50 verify_backlog=1m", "read_back=128"),
        ("rw=write verify=md5 size=1m numjobs=2 offset_increment=1m", "offset=1MiB, read_back=256"),
        // fio counts the verifying reads towards `io_size`.
        ("rw=write verify=md5 verify_backlog=8 size=1m io_size=4m", "bytes=2MiB"),
        (
            "rw=write verify=md5 do_verify=0 [b] stonewall rw=write verify=md5 verify_only",
            "name=b, do=verify",
        ),
    ]);
}

#[test]
fn steadystate_becomes_rounds_of_which_five_make_its_window() {
    let timed = "time_based runtime=10m ss_dur=50";
    assert_translations(&[
        (
            &format!("rw=randwrite {timed} ss=iops:4%"),
            "do=rounds, rounds=60, max_range=8%, max_drift=100%, track=[{ step=a, metric=iops }]",
        ),
        (&format!("{timed} ss=lat:4%"), "metric=mean_latency_us }]"),
        (&format!("{timed} ss=bw_slope:0.1%"), "max_drift=4%, max_range=100%"),
        (&format!("{timed} ss=bw:4% numjobs=2"), "duration=10s, carry_on=true"),
        (
            &format!("{timed} ss=bw:4% ss_ramp=100"),
            "duration=1min40s, [[step]], name=a-rounds, do=rounds, rounds=50",
        ),
    ]);
}

#[test]
fn startdelay_counts_from_the_start_of_fio() {
    assert_translations(&[
        ("[b] startdelay=3", "bytes=1x, start_delay=3s"),
        ("time_based runtime=30 [b] stonewall startdelay=35", "do=idle, duration=5s"),
    ]);
}

#[test]
fn wait_for_starts_a_step_as_a_stonewall_does() {
    let summaries = step_summaries("[w] rw=write [r] wait_for=w [s] wait_for=w");
    let labels: Vec<&str> = summaries.iter().filter_map(|line| line.split(':').next()).collect();
    assert_eq!(labels, ["w", "r+s/r", "r+s/s"]);
}

#[test]
fn read_iolog_becomes_a_replay() {
    assert_translations(&[(
        "read_iolog=night.log iodepth=8 replay_no_stall=1 bs=1m",
        "do=replay, trace=night.log, timing=no-idle, queue_depth=8",
    )]);
}

/// Row I1.
#[test]
fn several_drives_are_all_named_with_the_way_to_run_on_them() {
    for jobs in [
        "[global] filename=/dev/p [a] filename=/dev/q filename=/dev/r",
        "[a] filename=/dev/p:/dev/q:/dev/r",
        "[a] filename=/dev/p [b] filename=/dev/q [c] filename=/dev/r",
        "[/dev/p] [/dev/q] [/dev/r]",
    ] {
        let imported = import_one_line(&format!("[global] direct=1 {jobs}"));
        let [warning] = &imported.warnings[..] else { panic!("{:?}", imported.warnings) };
        assert!(warning.contains("/dev/p, /dev/q, /dev/r"), "{warning}");
        assert!(warning.contains("--drive A --drive B"), "{warning}");
        assert_eq!(plan(&imported.plan).steps.len(), 1, "{jobs}");
    }
}

#[test]
fn a_variable_in_a_comment_is_not_replaced() {
    assert!(import_one_line("[a] description=${BS}").plan.contains("description=${BS}\n"));
}

#[test]
fn an_include_is_found_beside_the_file_that_includes_it() {
    let folder = tempfile::tempdir().unwrap();
    fs::create_dir(folder.path().join("parts")).unwrap();
    fs::write(folder.path().join("parts/load.inc"), "bs=8k\ninclude size.inc\nrw=read").unwrap();
    fs::write(folder.path().join("parts/size.inc"), "size=2m").unwrap();
    let text = "[a]\ninclude parts/load.inc\nrw=write";

    let imported = import(&folder.path().join("a.fio"), text, &environment()).unwrap();

    assert_eq!(
        plan_lines(&imported),
        "[[step]], name=a, do=sequential-write, block_size=8KiB, queue_depth=1, span=2MiB, bytes=1x"
    );
}
