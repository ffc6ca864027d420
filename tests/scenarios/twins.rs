//! A twin is fitted to a drive's measurements, predicts what was not measured, and says how far it
//! can be trusted.

use serde_json::{Value, json};
use ssdrig_tests::{Home, column, home, list, note_codes, number, row};

use crate::assertions::{assert_contains, assert_lacks, assert_near};

/// A drive of 4 GiB with an SLC cache, whose pages, dies and buffer are not those that a twin
/// assumes.
const SECRET_DRIVE: &str = "
name = 'secret'
capacity_bytes = 4_294_967_296
sector_bytes = 512
host = { command_us = 4 }
link = { read_mb_per_s = 1700, write_mb_per_s = 1700, command_us = 0.3, full_duplex = true }
controller = { command_us = 2, write_buffer_bytes = 2_097_152, trim = true, erase = true }
cleaning = { policy = 'greedy', blocks_at_once = 24, reserve = 6 }
slc_cache = { bits_per_cell = 3, program_us = 170, size_bytes = 500_000_000 }

[flash]
channels = 4
channel_mb_per_s = 600
dies = 24
blocks_per_die = 1080
pages_per_block = 24
page_bytes = 8192
read_us = 45
program_us = 600
erase_us = 250
rated_cycles = 3000
";

/// Points of random reads at three depths, as from a review.
const READS: &str = "do,block_size,queue_depth,iops\n\
                     random-read,4KiB,1,9000\n\
                     random-read,4KiB,4,33000\n\
                     random-read,4KiB,32,95000\n";

fn predicted<'a>(check: &'a Value, index: usize, figure: &str) -> &'a Value {
    &check["points"][index]["predicted"][figure]
}

fn fit_to_reads(home: &Home) -> Value {
    home.write("reads.csv", READS);
    home.json("twin fit --from reads.csv --capacity 8GB --out reader.toml")
}

#[test]
fn a_twin_fitted_to_characterize_predicts_other_plans() {
    let home = home!();
    home.write("secret.toml", SECRET_DRIVE);
    let run = home.json("run characterize --sim secret.toml --seed 1 --shorten 10");
    let written: f64 = list(&run["results"])
        .iter()
        .filter(|row| row["do"] != "rounds")
        .filter_map(|row| row["write"]["bytes"].as_f64())
        .sum();
    assert!(written < 2.0 * 4_294_967_296.0, "{written}");

    let fit = home.json("twin fit 1 --out twin.toml");
    assert!(number(&fit["left_out_errors"]["median"]) < 0.05, "{fit:#}");
    assert_eq!(fit["to_measure"], json!([]));

    let plans = [
        ("torture --set torture.bytes=1.5x", ["clean", "torture", "after-trim"].as_slice()),
        ("write-cliff", &["write"]),
        ("storage-bench-2010 --set defaults.span=100%", &["synthetic-heavy"]),
    ];
    for (plan, steps) in plans {
        let real = home.json(&format!("run {plan} --sim secret.toml --seed 1"));
        let twin = home.json(&format!("run {plan} --sim twin.toml --seed 1"));
        for step in steps {
            let rate = number(&row(&real, step)["write"]["mb_per_s"]);
            assert_near(&row(&twin, step)["write"]["mb_per_s"], rate, 0.1);
            assert!(!note_codes(&twin, step).contains(&"twin-assumed"), "{step}");
        }
    }

    // The real drive's own model is the best twin that there can be.
    let check = home.json("twin check secret.toml 1");
    assert!(number(&check["errors"]["iops"]["p90"]) < 0.03, "{:#}", check["errors"]);
}

#[test]
fn characterize_does_not_time_reads_while_the_fill_is_still_being_written_out() {
    let home = home!();
    // This flash takes a quarter of a second to empty the buffer.
    let slow_drive = SECRET_DRIVE
        .replace("2_097_152", "16_777_216")
        .replace("program_us = 600", "program_us = 3000");
    home.write("slow.toml", slow_drive);
    let run = home.json("run characterize --sim slow.toml --seed 1");
    let first_read = list(&run["results"]).iter().find(|row| row["step"] == "read").unwrap();

    home.write("read.csv", "do,block_size,queue_depth\nrandom-read,4KiB,1");
    let check = home.json("twin check slow.toml --from read.csv");
    assert_near(&first_read["read"]["iops"], number(predicted(&check, 0, "iops")), 0.02);
}

#[test]
fn a_model_checked_against_its_own_runs_agrees_with_them_at_every_point_that_it_keeps() {
    let home = home!();
    let small = home
        .run("models textbook", 0)
        .stdout
        .replace("8_589_934_592", "2_147_483_648")
        .replace("= 551", "= 140");
    home.write("small.toml", small);
    for (plan, least_points) in [
        ("pts-iops --shorten 200", 5.0),
        ("pts-saturation", 20.0),
        ("pts-idle-recovery --shorten 400", 1.0),
        ("depth-sweep --shorten 20", 20.0),
    ] {
        home.run(&format!("run {plan} --sim small.toml --seed 1"), 0);
        let errors = &home.json("twin check small.toml latest")["errors"]["iops"];
        assert!(number(&errors["count"]) >= least_points, "{plan}: {errors}");
        assert!(number(&errors["p90"]) < 0.1, "{plan}: {errors}");
    }
}

#[test]
fn a_question_is_answered_as_a_run_of_the_whole_drive_would_answer_it() {
    let home = home!();
    let cases = [
        ("samsung-980-pro", "random-read,4KiB,1,fresh,128MiB,", "span = '128MiB'", None),
        (
            "samsung-980-pro",
            "random-mixed,4KiB,128,filled,128MiB,90%",
            "span = '128MiB', reads = '90%'",
            None,
        ),
        ("vertex2-60", "random-write,4MiB,4,steady,,", "span = '100%'", Some("2x")),
    ];
    for (model, question, keys, wear) in cases {
        home.write("ask.csv", format!("do,block_size,queue_depth,state,span,reads\n{question}"));
        let check = home.json(&format!("twin check {model} --from ask.csv"));

        let cells: Vec<&str> = question.split(',').collect();
        let load = format!(
            "do = '{}', block_size = '{}', queue_depth = {}, {keys}",
            cells[0], cells[1], cells[2]
        );
        let fill = format!("do = 'fill', {}", keys.split(',').next().unwrap());
        let wearing = format!("name = 'wear', {load}, bytes = '{}'", wear.unwrap_or("0.1x"));
        home.write_plan(&[&fill, &wearing, &format!("name = 'asked', {load}, bytes = '0.5x'")]);
        let run = home.json(&format!("run plan.toml --sim {model} --seed 1"));
        let iops: f64 = ["read", "write"]
            .iter()
            .filter_map(|direction| row(&run, "asked")[direction]["iops"].as_f64())
            .sum();
        assert_near(predicted(&check, 0, "iops"), iops, 0.08);
    }
}

#[test]
fn steady_writes_over_two_spans_predict_a_third_and_a_hot_zone() {
    let home = home!();
    let loads = ["50%,", "100%,", "80%,", "100%,80% on 20%"]
        .map(|span| format!("random-write,4KiB,32,steady,{span}"));
    let header = "do,block_size,queue_depth,state,span,hot_zone";
    home.write("all.csv", format!("{header}\n{}", loads.join("\n")));
    let truth = home.json("twin check datacenter-400 --from all.csv");
    assert_eq!(truth["points"][0]["measured"]["iops"], Value::Null);

    let mut measured = format!("{header},iops,write_amplification\n");
    for (index, load) in loads[..2].iter().enumerate() {
        measured += &format!(
            "{load},{},{}\n",
            predicted(&truth, index, "iops"),
            predicted(&truth, index, "write_amplification")
        );
    }
    home.write("two.csv", measured);
    let fit = home.json("twin fit --from two.csv --capacity 400GB --out twin.toml");
    assert!(!list(&fit["assumed"]).contains(&json!("flash.blocks_per_die")));

    let check = home.json("twin check twin.toml --from all.csv");
    for index in 2..4 {
        for figure in ["iops", "write_amplification"] {
            assert_near(
                predicted(&check, index, figure),
                number(predicted(&truth, index, figure)),
                0.05,
            );
        }
    }
    assert!(number(predicted(&check, 3, "iops")) < number(predicted(&check, 1, "iops")));
}

#[test]
fn a_twin_is_an_ordinary_model_whose_keys_are_marked_and_whose_run_agrees_with_its_check() {
    let home = home!();
    let fit = fit_to_reads(&home);
    assert!(number(&fit["errors"]["worst"]) < 0.03, "{fit:#}");

    let text = String::from_utf8(home.read("reader.toml")).unwrap();
    assert_contains(&text, "Each measurement was also left out of a fit");
    let mark_of = |key: &str| {
        text.lines().find(|line| line.starts_with(key)).unwrap().rsplit("# ").next().unwrap()
    };
    assert_eq!(mark_of("partial_read_us"), "fitted");
    assert_eq!(mark_of("program_us"), "assumed");
    assert_lacks(&text, "95000");

    fit_to_reads(&home);
    assert_eq!(home.read("reader.toml"), text.as_bytes());

    home.write("ask.csv", "do,block_size,queue_depth\nrandom-read,4KiB,8\n");
    let check = home.json("twin check reader.toml --from ask.csv");
    home.write_plan(&["do = 'fill'", "do = 'random-read', queue_depth = 8, duration = '1s'"]);
    let run = home.json("run plan.toml --sim reader.toml");
    assert_near(
        &row(&run, "random-read")["read"]["iops"],
        number(predicted(&check, 0, "iops")),
        0.02,
    );
}

#[test]
fn a_result_under_a_load_that_was_not_measured_says_so() {
    let home = home!();
    home.write(
        "ask.csv",
        "do,block_size,queue_depth,state\n\
         random-read,4KiB,8,\nrandom-read,128KiB,8,\n\
         sequential-read,4KiB,8,\nrandom-write,4KiB,8,steady\n",
    );
    let check = home.json("twin check samsung-pm883 --from ask.csv");
    let codes: Vec<_> =
        list(&check["points"]).iter().map(|point| column(&point["notes"], "code")).collect();
    assert_eq!(codes, [&[][..], &["twin-extrapolated"], &["twin-assumed"], &["twin-assumed"]]);

    home.write_plan(&[
        "do = 'fill', span = '1GB'",
        "name = 'near', do = 'random-read', span = '1GB', queue_depth = 8, duration = '100ms'",
        "name = 'far', do = 'random-read', span = '1GB', block_size = '128KiB', duration = '100ms'",
        "name = 'sync', do = 'random-write', sync = true, duration = '100ms'",
    ]);
    let run = home.json("run plan.toml --sim samsung-pm883");
    assert_eq!(note_codes(&run, "fill"), ["twin-assumed"]);
    assert_eq!(note_codes(&run, "near"), [""; 0]);
    assert_eq!(row(&run, "near")["inherited_notes"], json!([]));
    assert_eq!(note_codes(&run, "far"), ["twin-extrapolated"]);
    assert_contains(&row(&run, "sync")["notes"].to_string(), "did not cover flushed writes");
}

#[test]
fn a_load_that_the_twin_missed_gets_a_note_and_a_flush_that_waits_for_flash_is_fitted() {
    let home = home!();
    // No drive of the simulator is slower at 2 KiB than at both 1 KiB and 4 KiB.
    let rows = "random-read,1KiB,1,9000\nrandom-read,2KiB,1,5000\n\
                sequential-write,128KiB,8,2500\nsequential-write,4KiB,1,40000\n\
                sequential-write,4KiB,1,4300,true";
    home.write("odd.csv", READS.replacen("iops", "iops,sync", 1) + rows);
    assert_contains(
        &home.run("twin fit --from odd.csv --out twin.toml", 0).stderr,
        "misses line 6 by over 30%",
    );

    let check = home.json("twin check twin.toml --from odd.csv");
    assert_eq!(column(&check["points"][4]["notes"], "code"), ["twin-missed"]);
    assert_eq!(check["points"][2]["notes"], json!([]));
    assert_near(predicted(&check, 7, "iops"), 4300.0, 0.05);
}

#[test]
fn a_twin_that_missed_one_mixed_load_has_a_note_on_all_of_them() {
    let home = home!();
    let missed = "{ load = 'mixed', block_bytes = [4096, 4096], outstanding = [2, 2] }";
    home.write("twin.toml", format!("{SECRET_DRIVE}\n[twin]\nmissed = [{missed}]"));
    home.write("mixed.csv", "do,block_size,queue_depth,reads\nrandom-mixed,64KiB,16,70%");

    let check = home.json("twin check twin.toml --from mixed.csv");
    assert_eq!(column(&check["points"][0]["notes"], "code"), ["twin-missed"]);
}

#[test]
fn a_prediction_does_not_depend_on_what_was_measured() {
    let home = home!();
    home.write("right.csv", READS);
    home.write("wrong.csv", READS.replace("000\n", "0\n"));
    let right = home.json("twin check textbook --from right.csv");
    let wrong = home.json("twin check textbook --from wrong.csv");
    for index in 0..3 {
        assert_eq!(right["points"][index]["predicted"], wrong["points"][index]["predicted"]);
    }
    assert_eq!(right["points"][1]["measured"]["iops"], 33000.0);
    assert_eq!(right["points"][1]["measured"]["mb_per_s"], Value::Null);
}

#[test]
fn a_check_has_a_table_and_a_chart_in_each_format() {
    let home = home!();
    home.write("reads.csv", READS);
    let table = home.run("twin check textbook --from reads.csv --charts charts", 0).stdout;
    assert_contains(&table, "random-read 4KiB at depth 4");
    assert_contains(&table, "The error over 3 points is");
    let chart = String::from_utf8(home.read("charts/01-measured-and-predicted-iops.svg")).unwrap();
    assert_contains(&chart, "predicted IOPS");

    assert_contains(
        &home.run("twin check textbook --from reads.csv --format html", 0).stdout,
        "<svg",
    );
    let csv = home.run("twin check textbook --from reads.csv --format csv", 0).stdout;
    assert_contains(&csv, "measured_iops,predicted_iops");
    assert_eq!(csv.lines().count(), 4);
}

#[test]
fn too_little_data_or_impossible_data_is_refused_with_what_to_measure() {
    let home = home!();
    let header = "do,block_size,queue_depth,iops,mb_per_s,mean_latency_us,write_amplification";
    let good = "random-read,4KiB,1,10000";
    let cases = [
        (good, "only one load has a usable rate"),
        ("random-read,4KiB,32,", "4KiB random reads at depth 32 or more"),
        ("random-read,4KiB,32,90000000", "measure it again with direct I/O"),
        ("random-read,4KiB,4,30000,900", "make 122.9 MB/s, but it gives 900"),
        ("random-read,4KiB,4,30000,,0.13", "latency is in microseconds"),
        ("random-read,4KiB,4,30000,,5000", "150.00 I/Os were in flight"),
        ("random-read,4KiB,2,200000", "20.00 times the rate of line 2"),
        ("random-read,4KiB,32,5000", "only one load has a usable rate"),
        ("random-write,4KiB,1,30000,,,0.3", "incompressible data"),
    ];
    for (second_row, message) in cases {
        home.write("bad.csv", format!("{header}\n{good}\n{second_row}\n"));
        assert_contains(&home.run("twin fit --from bad.csv --out twin.toml", 2).stderr, message);
        assert!(!home.path("twin.toml").exists());
    }
}

#[test]
fn a_fit_never_writes_over_a_drive_or_its_own_measurements() {
    let home = home!();
    home.write("reads.csv", READS);
    home.enroll_file("scratch", "1MiB");
    home.run("twin fit --from reads.csv --out scratch.img", 4);
    assert_contains(
        &home.run("twin fit --from reads.csv --out ./reads.csv", 2).stderr,
        "it is the measurements file",
    );
    assert_eq!(home.read("reads.csv"), READS.as_bytes());
}

#[test]
fn imported_fio_results_are_fitted_and_the_copies_of_a_job_are_added_up() {
    let home = home!();
    for (name, depth, copies, iops) in
        [("a", 1, 1, 9000), ("b", 4, 1, 33_000), ("c", 16, 2, 47_000)]
    {
        let options = json!({
            "rw": "randread", "bs": "4k", "ioengine": "libaio", "direct": "1",
            "iodepth": depth.to_string(), "numjobs": copies.to_string(), "filename": "/dev/sdx",
        });
        let read = json!({
            "io_bytes": iops * 8192, "io_kbytes": iops * 8, "bw_bytes": iops * 4096, "iops": iops,
            "runtime": 2000, "total_ios": iops * 2,
            "lat_ns": {"max": 902_000, "mean": f64::from(depth) * 1e9 / f64::from(iops)},
        });
        let jobs = vec![json!({"jobname": "rr", "job options": options, "read": read}); copies];
        home.write(name, json!({"fio version": "fio-3.33", "jobs": jobs}).to_string());
    }
    home.run("import fio-results a b c", 0);
    let fit = home.run("twin fit 1 --out twin.toml", 0);
    assert_contains(&fit.stderr, "Give the real one with --capacity");

    let check = home.json("twin check twin.toml 1");
    assert_eq!(check["points"][2]["workers"], 2);
    assert_eq!(check["points"][2]["measured"]["iops"], 94_000.0);
    assert!(number(&check["errors"]["iops"]["worst"]) < 0.03, "{check:#}");
}

#[test]
fn a_run_of_several_drives_needs_one_to_be_named() {
    let home = home!();
    home.write_plan(&["do = 'random-write', duration = '10ms'"]);
    home.run("run plan.toml --sim textbook --sim vertex3-120", 0);
    assert_contains(&home.run("twin check textbook 1", 2).stderr, "1:textbook, 1:vertex3-120");
    assert_contains(
        &home.run("twin fit 1:textbook 1:vertex3-120 --out t.toml", 2).stderr,
        "two kinds of drive",
    );
    assert_eq!(list(&home.json("twin check textbook 1:textbook")["points"]).len(), 1);
}

#[test]
fn a_simulated_drive_that_throttles_gets_a_note_and_a_temperature_chart() {
    let home = home!();
    let thermal = "[thermal]\nambient_celsius = 25\ncelsius_per_watt = 25\ntime_constant_s = 20\n\
                   throttle_celsius = 70\nthrottled_mb_per_s = 100\n";
    home.write("hot.toml", home.run("models textbook", 0).stdout + thermal);
    home.write_plan(&[
        "name = 'cool', do = 'sequential-write', queue_depth = 8, duration = '2s'",
        "name = 'hot', do = 'sequential-write', queue_depth = 8, duration = '2min'",
    ]);
    let run = home.json("run plan.toml --sim hot.toml");
    assert_eq!(note_codes(&run, "cool"), [""; 0]);
    assert_eq!(note_codes(&run, "hot"), ["ran-hot"]);
    assert!(
        number(&row(&run, "hot")["write"]["mb_per_s"])
            < 0.9 * number(&row(&run, "cool")["write"]["mb_per_s"])
    );
    assert_contains(&home.run("report 1 --format html", 0).stdout, ">Temperature<");
}
