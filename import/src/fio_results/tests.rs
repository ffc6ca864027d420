//! Tests of reading fio's output, on small documents that have the layout of each of its versions.

use proptest::prelude::*;
use serde_json::{Value, json};
use ssdrig_model::event::{Outcome, StepStatus};
use ssdrig_model::fixtures::seeded;
use ssdrig_model::measurement::{FioLatency, Measurement};
use ssdrig_model::metric::{Direction, Metric, MetricKind};
use ssdrig_model::percentile::Percentile;
use ssdrig_model::results::Results;
use ssdrig_model::run::Run;

use super::*;

/// Returns version 3's statistics of 1,000 I/Os of 4 KiB in two seconds.
fn stats() -> Value {
    json!({
        "io_bytes": 4_096_000, "io_kbytes": 4000, "bw_bytes": 2_048_000, "bw": 2000,
        "iops": 500.0, "runtime": 2000, "total_ios": 1000,
        "clat_ns": {
            "max": 900_000, "mean": 80_000.5, "N": 1000,
            "percentile": {"50.000000": 70_144, "99.000000": 301_056, "99.990000": 905_216},
        },
        "lat_ns": {"max": 902_000, "mean": 82_000.25, "N": 1000},
    })
}

/// Returns a job that reads. `options` is like `bs=4k iodepth=8`, and adds to `rw=randread` and
/// `direct=1`.
fn job(name: &str, options: &str) -> Value {
    let mut job = json!({"jobname": name, "groupid": 0, "error": 0, "read": stats()});
    job["job options"] = json!({"rw": "randread", "direct": "1"});
    for (key, value) in options.split_whitespace().filter_map(|option| option.split_once('=')) {
        job["job options"][key] = json!(value);
    }
    job
}

/// Returns `object` with the keys of `changes` replaced.
fn with(mut object: Value, changes: Value) -> Value {
    object.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    object
}

fn report(jobs: &[Value]) -> Value {
    json!({"fio version": "fio-3.33", "timestamp_ms": 1_700_000_000_000u64, "jobs": jobs})
}

fn try_import(texts: &[String], drive: Option<&str>) -> Result<Run, Complaint> {
    let mut results = FioResults::default();
    for (index, text) in texts.iter().enumerate() {
        results.add_file(&format!("{index}.json"), text)?;
    }
    let (header, entries) = results.into_run(drive, RunKey([0; 16]), SystemTime::UNIX_EPOCH);
    Ok(Run::from_entries(header, entries))
}

fn import_text(text: String) -> Run {
    try_import(&[text], None).unwrap()
}

fn import(jobs: &[Value]) -> Run {
    import_text(format!("{:#}", report(jobs)))
}

/// Imports a file for each of `jobs`, as if fio had run once a minute.
fn import_apart(jobs: &[Value]) -> Run {
    let mut texts = Vec::new();
    for (minute, job) in jobs.iter().enumerate() {
        let time = json!({"timestamp_ms": 60_000 * minute});
        texts.push(with(report(std::slice::from_ref(job)), time).to_string());
    }
    try_import(&texts, None).unwrap()
}

fn refusal(text: &str) -> String {
    try_import(&[text.to_owned()], None).unwrap_err().to_string()
}

fn first_measurement(run: &Run) -> &Measurement {
    run.step_results.values().flatten().next().unwrap().measurement.as_ref().unwrap()
}

fn figure(run: &Run, kind: MetricKind) -> Option<f64> {
    Metric::from(kind).value_from(first_measurement(run))
}

fn labels(run: &Run) -> Vec<String> {
    Results::from_run(run).rows.iter().map(|row| row.step.label()).collect()
}

fn point(run: &Run) -> String {
    run.header.outline.steps[0].point.to_string()
}

fn note_codes(run: &Run) -> Vec<&str> {
    let notes = run.step_results.values().flatten().flat_map(|result| &result.notes);
    notes.map(|note| note.code.as_str()).collect()
}

#[test]
fn the_figures_are_the_files_own() {
    // These rates differ from what the counts would give, as they do when a direction ends early.
    let read = with(stats(), json!({"iops": 499.123456, "bw_bytes": 2_044_409}));
    let run = import(&[with(job("a", ""), json!({"read": read}))]);
    assert_eq!(figure(&run, MetricKind::Iops), Some(499.123456));
    assert_eq!(figure(&run, MetricKind::MbPerS), Some(2.044409));
    assert_eq!(figure(&run, MetricKind::MeanLatency), Some(82.00025));
    assert_eq!(figure(&run, MetricKind::MaxLatency), Some(902.0));
    assert_eq!(figure(&run, MetricKind::P99Latency), Some(301.056));
    // This is above the maximum, and has too few I/Os by ssdrig's rule, but it is what fio said.
    assert_eq!(figure(&run, MetricKind::P9999Latency), Some(905.216));
}

#[test]
fn a_percentile_that_fio_did_not_state_is_absent() {
    assert_eq!(figure(&import(&[job("a", "")]), MetricKind::P90Latency), None);
}

#[test]
fn bins_give_the_percentiles_that_fio_did_not_state() {
    let mut job = job("a", "");
    job["read"]["clat_ns"]["bins"] = json!({"70144": 899, "110080": 1, "301056": 100});
    assert_eq!(figure(&import(&[job]), MetricKind::P90Latency), Some(110.08));
}

#[test]
fn version_2_is_in_kib_and_microseconds() {
    let read = json!({
        "io_bytes": 4000, "bw": 2000, "iops": 500, "runtime": 2000,
        "clat": {"max": 900, "mean": 80.5, "percentile": {"99.00": 302, "0.00": 0}},
        "lat": {"max": 902, "mean": 82.25},
    });
    let run = import(&[json!({"jobname": "old", "read": read})]);
    assert_eq!(first_measurement(&run).tallies.read.bytes, 4_096_000);
    assert_eq!(figure(&run, MetricKind::MbPerS), Some(2.048));
    assert_eq!(figure(&run, MetricKind::MeanLatency), Some(82.25));
    assert_eq!(figure(&run, MetricKind::P99Latency), Some(302.0));
    assert!(!first_measurement(&run).fio.as_ref().unwrap().has_counts());
    assert_eq!(labels(&run), ["old"]);
}

#[test]
fn version_2s_bins_are_indices() {
    let bins = json!({"0": 0, "127": 5, "128": 3, "200": 2, "FIO_IO_U_PLAT_BITS": 6});
    let read = json!({"io_bytes": 40, "total_ios": 10, "clat": {"max": 300, "bins": bins}});
    let run = import(&[json!({"jobname": "old", "read": read})]);
    let buckets: Vec<_> = first_measurement(&run).histograms.read.buckets().collect();
    // Bin 128 holds 128 to 130 µs, and bin 200 holds 288 to 292 µs.
    assert_eq!(buckets, [(127_000, 5), (129_000, 3), (290_000, 2)]);
}

#[test]
fn lat_percentiles_are_preferred_wherever_a_version_prints_them() {
    let kind = |run: &Run| first_measurement(run).fio.as_ref()?.figures.read?.percentiles_of;
    assert_eq!(kind(&import(&[job("a", "")])), Some(FioLatency::Clat));

    let mut job = job("a", "lat_percentiles=1");
    assert_eq!(kind(&import(&[job.clone()])), Some(FioLatency::Lat));

    job["read"]["lat_ns"]["percentile"] = json!({"99.000000": 305_152});
    assert_eq!(figure(&import(&[job]), MetricKind::P99Latency), Some(305.152));
}

#[test]
fn latencies_that_were_turned_off_are_absent() {
    let zeros = json!({"max": 0, "mean": 0.0, "N": 0, "percentile": {"99.000000": 0}});
    let mut job = job("a", "");
    job["read"]["lat_ns"] = zeros.clone();
    assert_eq!(figure(&import(&[job.clone()]), MetricKind::MeanLatency), Some(80.0005));

    job["read"]["clat_ns"] = zeros;
    let run = import(&[job]);
    for kind in [MetricKind::MeanLatency, MetricKind::P99Latency, MetricKind::MaxLatency] {
        assert_eq!(figure(&run, kind), None);
    }
    assert_eq!(figure(&run, MetricKind::Iops), Some(500.0));
}

#[test]
fn a_number_that_is_not_finite_is_absent() {
    for spelling in ["-nan", "inf", "NaN", "-nan(ind)", "-1.#IND00"] {
        let text = format!("{:#}", report(&[job("rate: inf\t", "")]));
        let run = import_text(text.replace("82000.25", spelling).replace("\\t", "\t"));
        assert_eq!(figure(&run, MetricKind::MeanLatency), None);
        assert_eq!(run.header.outline.steps[0].name, "rate: inf ");
    }
}

#[test]
fn reads_and_writes_have_no_joint_percentile_unless_fio_gave_one() {
    let apart = with(job("a", "rw=randrw"), json!({"write": stats()}));
    let run = import(std::slice::from_ref(&apart));
    assert_eq!(figure(&run, MetricKind::Iops), Some(1000.0));
    assert_eq!(figure(&run, MetricKind::P99Latency), None);

    let run = import(&[with(apart, json!({"mixed": stats()}))]);
    assert_eq!(figure(&run, MetricKind::P99Latency), Some(301.056));
}

#[test]
fn unified_figures_belong_to_a_direction_only_if_the_job_has_just_one() {
    let writes = Metric { direction: Some(Direction::Write), ..Metric::IOPS };
    for (rw, write_iops) in [("rw=randwrite", Some(500.0)), ("rw=randrw", None)] {
        let run = import(&[with(job("a", rw), json!({"read": null, "mixed": stats()}))]);
        assert_eq!(writes.value_from(first_measurement(&run)), write_iops);
        assert_eq!(figure(&run, MetricKind::Iops), Some(500.0));
    }
}

#[test]
fn trims_and_syncs_are_kept() {
    let trims = with(job("a", "rw=randtrim"), json!({"read": {"io_bytes": 0}, "trim": stats()}));
    assert_eq!(figure(&import(&[trims]), MetricKind::Iops), Some(500.0));

    let lat_ns = json!({"max": 5000, "mean": 4000.0, "N": 31, "percentile": {"50.000000": 3984}});
    let run = import(&[with(job("a", ""), json!({"sync": {"total_ios": 0, "lat_ns": lat_ns}}))]);
    let flushes = first_measurement(&run).flush_latencies();
    assert_eq!(flushes.tally.ios, 31);
    assert_eq!(Percentile::P50.latency_ns(&flushes.tally, &flushes.histogram), Some(3984));
}

#[test]
fn verifying_takes_time_of_its_own() {
    let run = import(&[with(job("a", "rw=write verify=crc32c"), json!({"write": stats()}))]);
    assert_eq!(first_measurement(&run).elapsed.as_secs(), 4);
}

#[test]
fn the_options_give_the_workload() {
    let options = "rw=randrw rwmixwrite=30 ioengine=libaio iodepth=8 numjobs=4 fsync=16";
    let run = import(&[job("a", options)]);
    assert_eq!(
        point(&run),
        "do=random-mixed reads=70% flush_every=16 block_size=4KiB workers=4 queue_depth=8"
    );
    assert!(run.header.outline.steps[0].workload.is_some());
}

#[test]
fn a_synchronous_engine_has_a_depth_of_one() {
    assert!(point(&import(&[job("a", "iodepth=32")])).ends_with("queue_depth=1"));
}

#[test]
fn a_block_size_is_believed_only_if_the_figures_agree() {
    assert!(!point(&import(&[job("a", "bs=64k")])).contains("block_size"));

    let mut decimal = job("a", "bs=4k kb_base=1000");
    decimal["read"]["io_bytes"] = json!(4_000_000);
    assert!(point(&import(&[decimal])).contains("block_size=4KB"));

    let mut after_ramp = job("a", "bs=4k ioengine=libaio iodepth=32");
    after_ramp["read"]["io_bytes"] = json!(1031 * 4096);
    assert!(point(&import(&[after_ramp])).contains("block_size=4KiB"));
}

#[test]
fn a_global_option_with_two_values_is_unknown() {
    let jobs = json!([job("a", "ioengine=libaio")]);
    let globals = r#"{"iodepth": "1", "iodepth": "32"}"#;
    let run = import_text(format!(r#"{{"global options": {globals}, "jobs": {jobs}}}"#));
    assert_eq!(point(&run), "do=random-read block_size=4KiB workers=1");
    assert_eq!(run.header.outline.steps[0].workload, None);
}

#[test]
fn a_throttled_job_has_no_simple_workload() {
    let run = import(&[job("a", "rate_iops=500")]);
    assert!(point(&run).contains("rate_iops=500"));
    assert_eq!(run.header.outline.steps[0].workload, None);
}

#[test]
fn a_groups_time_reveals_jobs_that_its_options_hide() {
    let run = import(&[with(job("a", ""), json!({"job_runtime": 5998}))]);
    assert!(point(&run).contains("workers=3"));
    assert_eq!(note_codes(&run), ["unlisted-jobs"]);
}

#[test]
fn the_copies_of_a_job_are_streams_with_a_total() {
    let run = import(&[job("a", "numjobs=2"), job("a", "numjobs=2")]);
    let results = Results::from_run(&run);
    assert_eq!(results.rows.len(), 2);
    assert_eq!(results.stream_totals().next().unwrap().mb_per_s(), Some(4.096));
    assert_eq!(results.rows[0].step.workload, None);
}

#[test]
fn jobs_that_shared_a_drive_are_noted() {
    assert_eq!(note_codes(&import(&[job("a", ""), job("b", "")])), ["concurrent-jobs"; 2]);

    let later = with(job("b", "direct=0"), json!({"groupid": 1}));
    assert_eq!(note_codes(&import(&[job("a", ""), later])), ["buffered"]);
}

#[test]
fn namesakes_are_repeats_only_if_their_options_are_the_same() {
    let run = import_apart(&[
        job("a", "size=1g write_bw_log=first"),
        job("a", "size=2g"),
        job("a", "size=1g write_bw_log=second"),
    ]);
    let load = "do=random-read block_size=4KiB workers=1 queue_depth=1";
    let expected = [
        format!("a size=1g {load} repeat=1"),
        format!("a size=2g {load}"),
        format!("a size=1g {load} repeat=2"),
    ];
    assert_eq!(labels(&run), expected);
}

#[test]
fn a_copy_of_a_file_is_no_repeat() {
    let text = report(&[job("a", "")]).to_string();
    assert_eq!(labels(&try_import(&[text.clone(), text], None).unwrap()).len(), 1);
}

#[test]
fn each_device_is_a_drive_unless_the_user_names_one() {
    let jobs = [job("a", "filename=/dev/sdb"), job("a", "filename=/dev/sdc"), job("b", "")];
    let addresses = |run: &Run| run.drives().map(|drive| drive.address()).collect::<Vec<_>>();
    let run = import(&jobs);
    assert_eq!(addresses(&run), ["fio/sdb", "fio/sdc", "fio/unnamed"]);
    assert_eq!(labels(&run).len(), 3);

    let run = try_import(&[report(&jobs).to_string()], Some("mine")).unwrap();
    assert_eq!(addresses(&run), ["fio/mine"]);
    assert!(labels(&run)[1].starts_with("a filename=/dev/sdc "));
}

#[test]
fn all_clients_is_kept_only_as_the_total_of_several_hosts() {
    let on = |name: &str, host: &str| with(job(name, ""), json!({"hostname": host}));
    let hosts = |entries: &[Value]| {
        let run = import_text(json!({"client_stats": entries}).to_string());
        run.drives().map(|drive| drive.host.clone()).collect::<Vec<_>>()
    };
    assert_eq!(hosts(&[on("a", "x"), on("All clients", "x")]), ["x"]);
    assert_eq!(
        hosts(&[on("a", "x"), on("a", "y"), on("All clients", "y")]),
        ["x", "y", "all-clients"]
    );
}

#[test]
fn a_job_with_an_error_has_no_usable_figures_and_blames_no_drive() {
    let run = import(&[with(job("a", ""), json!({"error": 5}))]);
    let results = Results::from_run(&run);
    assert_eq!(results.rows[0].status, StepStatus::Interrupted);
    assert!(results.rows[0].usable_measurement().is_none());
    assert_eq!(run.outcome(), Some(Outcome::Unproven));
}

#[test]
fn only_the_last_report_of_each_run_of_fio_counts() {
    let at = |ms: u64, iops: f64| {
        let mut report = with(report(&[job("a", "")]), json!({"timestamp_ms": ms}));
        report["jobs"][0]["read"]["iops"] = json!(iops);
        format!("{report:#}\n")
    };
    // Each report is of a job that has run for two seconds.
    let interval = import_text(at(10_000, 1.0) + &at(11_000, 2.0));
    assert_eq!(labels(&interval).len(), 1);
    assert_eq!(figure(&interval, MetricKind::Iops), Some(2.0));
    assert_eq!(labels(&import_text(at(10_000, 1.0) + &at(12_300, 2.0))).len(), 2);
}

#[test]
fn each_wrong_kind_of_file_is_named() {
    let whole = format!("note: a warning\n{:#}", report(&[job("a", "")]));
    let terse = format!("3;fio-3.33;a;{}", "0;".repeat(120));
    for (text, words) in [
        ("", "it is empty"),
        ("a: (groupid=0, jobs=1): err= 0: pid=1\n", "plain text"),
        (&terse, "terse"),
        ("[global]\nrw=read\n", "`ssdrig import fio`"),
        (r#"{"name": 1}"#, "no JSON from fio"),
        ("fio: bad option\n{\"jobs\": []}", "no jobs, and it says \"fio: bad option\""),
        (&whole[..200], "line 2 is cut short"),
        (&whole.replace("  \"jobs\"", "Killed\n\"jobs\""), "line 5 is not as fio writes"),
        (&whole.replace("4096000", "-1"), "`io_bytes`"),
    ] {
        let message = refusal(text);
        assert!(message.contains(words), "{message}");
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn text_around_the_json_changes_nothing(before in "[ -~\n]{0,80}", after in "[ -~\n]{0,80}") {
        let json = format!("{:#}", report(&[job("a", "")]));
        let run = import_text(format!("{before}\n{json}\n{after}"));
        prop_assert_eq!(run, import_text(json));
    }

    #[test]
    fn no_number_causes_a_panic(index in 0usize..64, number in "-?[0-9]{1,22}(e[0-9]{1,2})?") {
        let mut job = job("a", "bs=4096 numjobs=2 iodepth=2 ioengine=libaio");
        job["job_runtime"] = json!(4000);
        job["read"]["clat_ns"]["bins"] = json!({"70144": 899, "FIO_IO_U_PLAT_BITS": 6});
        let text = report(&[job.clone(), job]).to_string().replace("70144\":", "144\":");

        let is_digit = |c: char| c.is_ascii_digit();
        let starts: Vec<usize> = (1..text.len())
            .filter(|at| text[*at..].starts_with(is_digit) && !text[..*at].ends_with(is_digit))
            .collect();
        let start = starts[index % starts.len()];
        let rest = text[start..].trim_start_matches(is_digit);
        if let Ok(run) = try_import(&[format!("{}{number}{rest}", &text[..start])], None) {
            let results = Results::from_run(&run);
            prop_assert!(results.stream_totals().count() <= 1);
            figure(&run, MetricKind::P90Latency);
        }
    }
}

#[test]
fn different_jobs_with_one_name_keep_their_own_loads() {
    let run = import(&[job("a", ""), job("a", "rw=read")]);
    assert_eq!(
        labels(&run),
        [
            "a do=random-read block_size=4KiB workers=1 queue_depth=1",
            "a do=sequential-read block_size=4KiB workers=1 queue_depth=1"
        ]
    );
}

#[test]
fn an_impossible_runtime_is_refused() {
    let job = with(job("a", ""), json!({"read": with(stats(), json!({"runtime": 1e30}))}));
    assert!(refusal(&report(&[job]).to_string()).contains("`runtime` is 1e30"));
}

#[test]
fn options_that_the_figures_contradict_are_not_believed() {
    let levels = json!({"iodepth_level": {"1": 97.0, "8": 3.0, ">=64": 0.0}});
    let run = import(&[with(job("a", "ioengine=libaio iodepth=8"), levels.clone())]);
    assert_eq!(note_codes(&run), ["fio-other-depth"]);
    assert!(!point(&run).contains("queue_depth"));
    assert!(note_codes(&import(&[with(job("a", "ioengine=libaio"), levels)])).is_empty());

    let mut group = with(job("a", "name=b rw=randwrite"), json!({"mixed": stats()}));
    group.as_object_mut().unwrap().remove("read");
    let run = import(&[group]);
    assert_eq!(note_codes(&run), ["unlisted-jobs"]);
    assert_eq!(first_measurement(&run).tallies.write.ios, 0);
}

#[test]
fn a_job_that_did_not_measure_what_it_seems_to_gets_a_note() {
    assert_eq!(note_codes(&import(&[job("a", "time_based=1 runtime=1m")])), ["fio-cut-short"]);
    assert!(note_codes(&import(&[job("a", "time_based=1 runtime=2")])).is_empty());
    assert_eq!(note_codes(&import(&[job("a", "ioengine=null")])), ["fio-no-drive"]);

    let copy = |start_ms: u64| with(job("a", "numjobs=2"), json!({"job_start": start_ms}));
    assert_eq!(note_codes(&import(&[copy(1000), copy(1700)])), ["staggered-copies"; 2]);
    assert!(note_codes(&import(&[copy(1000), copy(1010)])).is_empty());
}
