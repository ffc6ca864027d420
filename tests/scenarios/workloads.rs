//! Each key that shapes a workload does what the manual says: workers, rates, warm-ups, mixes of
//! block sizes, streams, spans and limits.

use std::collections::HashSet;

use ssdrig_tests::{Signal, column, eventually, home, list, note_codes, number, row};

use crate::assertions::assert_near;
use crate::outputs::distinct_sectors;

#[test]
fn workers_share_a_step_and_have_one_row() {
    let home = home!();
    home.enroll_file("disk", "4MiB");
    let write = "do = 'random-write', permutation = true, bytes = '1x', workers = 3, \
                 queue_depth = 2, flush_every = 100";
    home.write_plan(&[write, "do = 'verify', workers = 5"]);
    home.run("run plan.toml --drive disk", 0);

    let report = home.json("report 1 --samples");
    let written = row(&report, "random-write");
    assert_eq!(written["write"]["ios"], 1024);
    // Each of the three workers does about 341 writes, and so flushes three times.
    assert_eq!(written["flush"]["ios"], 9);
    let samples = list(&written["samples"]);
    let sampled_ios: u64 =
        samples.iter().filter_map(|sample| sample["write"]["ios"].as_u64()).sum();
    assert_eq!(sampled_ios, 1024);
    assert_eq!(row(&report, "verify")["verify"]["intact_bytes"], 4 << 20);
    assert_eq!(distinct_sectors(&home.read("disk.img")), 8192);
}

#[test]
fn a_rate_is_kept_or_its_miss_is_noted_and_a_warm_up_is_left_out() {
    let home = home!();
    home.write_plan(&[
        "name = 'kept', do = 'random-write', rate = '4 MB/s', workers = 2, warmup = '60s', \
         duration = '45s'",
        "name = 'missed', do = 'sequential-write', rate = '1GB/s', duration = '2s'",
    ]);
    let report = home.json("run plan.toml --sim textbook");

    let kept = row(&report, "kept");
    assert!((number(&kept["write"]["mb_per_s"]) - 4.0).abs() < 0.001);
    assert!(note_codes(&report, "kept").is_empty());
    assert_eq!(kept["seconds"], 45.0);
    assert_eq!(kept["warmup"]["seconds"], 60.0);
    assert_eq!(kept["lag_us"]["max"], 0.0);

    // Latency counts from when an I/O was due, so it grows as the drive falls behind the rate.
    let missed = row(&report, "missed");
    assert!(number(&missed["write"]["latency_us"]["max"]) > 1e6);
    assert_eq!(note_codes(&report, "missed"), ["rate-not-reached", "never-sent"]);
}

#[test]
fn a_real_drive_is_never_sent_an_io_before_it_is_due() {
    let home = home!();
    home.enroll_file("disk", "1MiB");
    home.write_plan(&["do = 'random-write', rate = '200 IOPS', queue_depth = 8, bytes = '404KiB'"]);
    let report = home.json("run plan.toml --drive disk");

    // At 200 IOPS, the last of 101 writes is due after 0.5 s.
    let result = &report["results"][0];
    assert_eq!(result["write"]["ios"], 101);
    assert!(number(&result["seconds"]) >= 0.5);
}

#[test]
fn the_same_step_twice_goes_to_other_addresses_and_four_drives_share_no_block() {
    let home = home!();
    for name in ["a", "b", "c", "d"] {
        home.enroll_file(name, "16MiB");
    }
    home.write_plan(&["do = 'random-write', bytes = '64KiB'"; 2]);
    home.run(
        "run plan.toml --drive a --drive b --drive c --drive d --set target.together=true --seed 1",
        0,
    );

    let files = ["a", "b", "c", "d"].map(|name| home.read(&format!("{name}.img")));
    let written = files
        .iter()
        .flat_map(|data| data.chunks(4096).enumerate())
        .filter(|(_, block)| *block != [0; 4096]);
    let (addresses, blocks): (HashSet<_>, HashSet<_>) = written.unzip();
    // There are 128 writes in all, and a few may go to the same address by chance.
    assert!(blocks.len() >= 126, "{}", blocks.len());
    assert!(addresses.len() >= 120, "{}", addresses.len());
}

#[test]
fn a_mix_has_each_size_as_often_as_its_weight_says() {
    let home = home!();
    home.write_plan(&[
        "do = 'random-write', block_size = { 4KiB = 3, 64KiB = 1 }, bytes = '1GiB', workers = 2",
    ]);
    let write = &home.json("run plan.toml --sim textbook --seed 1")["results"][0]["write"];

    // Three writes of 4 KiB to each one of 64 KiB have a mean size of 19,456 bytes.
    let mean_bytes = number(&write["bytes"]) / number(&write["ios"]);
    assert!((mean_bytes / 19_456.0 - 1.0).abs() < 0.02);
    // Each of the two workers may pass the byte limit by less than one write of 64 KiB.
    let excess_bytes = number(&write["bytes"]) - f64::from(1 << 30);
    assert!((0.0..131_072.0).contains(&excess_bytes));
}

#[test]
fn streams_run_at_once_and_each_has_its_row() {
    let home = home!();
    home.enroll_file("disk", "2MiB");
    let streams = "stream = [{ name = 'log', do = 'sequential-write', span = '1MiB' }, \
                   { name = 'scan', do = 'sequential-read', offset = '1MiB', span = '1MiB' }]";
    home.write_plan(&[
        "do = 'fill', span = '2MiB'",
        &format!("name = 'both', bytes = '4x', {streams}"),
    ]);
    let real = home.json("run plan.toml --drive disk --set log.bytes=2x");
    assert_eq!(column(&real["results"], "stream"), ["null", "log", "scan"]);
    // One pass over a stream's span is 8 I/Os of 128 KiB.
    assert_eq!(real["results"][1]["write"]["ios"], 16);
    assert_eq!(real["results"][2]["read"]["ios"], 32);

    home.write_plan(&[
        "do = 'sequential-read', queue_depth = 32, duration = '1s', stream = [{}, {}]",
    ]);
    let shared = home.json("run plan.toml --sim textbook");
    // Each stream gets half of the drive's link, which carries 550 MB/s.
    assert_eq!(list(&shared["results"]).len(), 2);
    for stream in list(&shared["results"]) {
        assert_near(&stream["read"]["mb_per_s"], 275.0, 0.05);
    }
}

#[test]
fn a_step_wraps_round_a_small_span_and_says_which_limit_ended_it() {
    let home = home!();
    home.write_plan(&[
        "do = 'sequential-write', span = '1MiB', duration = '1s', bytes = '1TB'",
        "do = 'sequential-write', span = '1MiB', duration = '1h', bytes = '3x'",
    ]);
    let report = home.json("run plan.toml --sim textbook");

    assert_eq!(column(&report["results"], "ended_by"), ["duration", "bytes"]);
    assert!(number(&report["results"][0]["write"]["bytes"]) > 1e8);
    // Three passes over 1 MiB are 24 writes of 128 KiB.
    assert_eq!(report["results"][1]["write"]["ios"], 24);
}

#[test]
fn a_sync_write_costs_a_flush_unless_the_drive_has_power_loss_protection() {
    let home = home!();
    let write = "do = 'sequential-write', block_size = '4KiB', bytes = '2MiB'";
    home.write_plan(&[
        &format!("name = 'cached', {write}"),
        &format!("name = 'synced', {write}, sync = true"),
    ]);
    let slowdown = |model: &str| {
        let report = home.json(&format!("run plan.toml --sim {model}"));
        let mean_us = |step| number(&row(&report, step)["write"]["latency_us"]["mean"]);
        assert!(row(&report, "synced")["flush"].is_null());
        mean_us("synced") / mean_us("cached")
    };
    assert!(slowdown("nvme-slc-1tb") > 10.0);
    assert!(slowdown("datacenter-400") < 3.0);
}

#[test]
fn a_trim_workload_empties_just_its_blocks_and_is_measured_by_its_trims() {
    let home = home!();
    home.enroll_file("disk", "4MiB");
    home.write_plan(&[
        "do = 'fill'",
        "do = 'random-trim', offset = '1MiB', span = '2MiB', permutation = true, bytes = '1x'",
        "do = 'sequential-read', bytes = '1x'",
    ]);
    let report = home.json("run plan.toml --drive disk");

    assert_eq!(row(&report, "random-trim")["trim"]["ios"], 512);
    assert!(note_codes(&report, "sequential-read").contains(&"read-unwritten"));
    let data = home.read("disk.img");
    let is_empty: Vec<_> =
        data.chunks(1 << 20).map(|mebibyte| mebibyte.iter().all(|byte| *byte == 0)).collect();
    assert_eq!(is_empty, [false, true, true, false]);
}

#[test]
fn a_drive_with_no_trim_refuses_a_mix_that_has_some() {
    let home = home!();
    home.write_plan(&["do = 'random-mixed', trims = '5%', duration = '1s'"]);
    home.run("run plan.toml --sim hdd-7200", 4);
}

#[test]
fn every_write_begins_the_repeated_bytes_afresh() {
    let home = home!();
    home.enroll_file("disk", "4MiB");
    home.write_plan(&["do = 'fill', block_size = '4KiB', data = '0xC0FFEE'"]);
    home.run("run plan.toml --drive disk", 0);

    let expected: Vec<u8> = [0xc0, 0xff, 0xee].into_iter().cycle().take(4096).collect();
    assert!(home.read("disk.img").chunks(4096).all(|block| block == expected));
}

/// Returns the CPUs that each thread of a process may use, as Linux lists them.
fn cpus_of_threads(process: &str) -> Vec<String> {
    let mut lists = Vec::new();
    for thread in std::fs::read_dir(format!("/proc/{process}/task")).unwrap().flatten() {
        let status = std::fs::read_to_string(thread.path().join("status")).unwrap_or_default();
        if let Some(list) = status.lines().find_map(|line| line.strip_prefix("Cpus_allowed_list:"))
        {
            lists.push(list.trim().to_owned());
        }
    }
    lists
}

#[test]
fn workers_stay_on_the_cpus_that_the_configuration_gives_their_drive() {
    let home = home!();
    home.enroll_file("disk", "1MiB");
    home.write_plan(&["do = 'random-read', workers = 3, rate = '100 IOPS', duration = '1h'"]);
    home.write_agent_config("cpus = '0,1023'");
    home.run("run plan.toml --drive disk", 2).assert_stderr_has("the CPUs 0,1023");

    let all_cpus = cpus_of_threads("self").remove(0);
    let last_cpu = all_cpus.rsplit([',', '-']).next().unwrap();
    home.write_agent_config(&format!("cpus = '1023'\n[drive.disk]\ncpus = {last_cpu}"));
    let run = home.spawn("run plan.toml --drive disk --json");
    eventually("the workers are on their CPU", || {
        cpus_of_threads(&run.id().to_string()).iter().filter(|cpus| *cpus == last_cpu).count() >= 3
    });
    run.signal(Signal::INT);

    let report = run.assert_exit(5).json();
    let expected = if all_cpus == last_cpu { None } else { Some(last_cpu) };
    assert_eq!(report["results"][0]["cpus"].as_str(), expected);
}

#[test]
fn poisson_arrivals_keep_the_mean_rate_and_make_ios_queue() {
    let home = home!();
    let read = "do = 'random-read', span = '8MiB', rate = '2000 IOPS', duration = '20s'";
    home.write_plan(&[
        "do = 'fill', span = '8MiB'",
        "do = 'idle', duration = '5s'",
        &format!("name = 'even', {read}"),
        &format!("name = 'poisson', {read}, arrivals = 'poisson'"),
    ]);
    let report = home.json("run plan.toml --sim textbook --seed 1");

    let poisson = &row(&report, "poisson")["read"];
    assert!((number(&poisson["iops"]) - 2000.0).abs() < 40.0, "{poisson}");
    assert!(note_codes(&report, "poisson").is_empty());
    // With even arrivals nothing waits, so their latency is the service time. The
    // Pollaczek-Khinchine formula gives the mean wait for random arrivals at such a server.
    let service_us = number(&row(&report, "even")["read"]["latency_us"]["mean"]);
    let load = service_us * 2000.0 / 1e6;
    let expected_wait_us = service_us * load / (2.0 * (1.0 - load));
    let wait_us = number(&poisson["latency_us"]["mean"]) - service_us;
    assert!((wait_us / expected_wait_us - 1.0).abs() < 0.1, "{wait_us} {expected_wait_us}");
}

#[test]
fn reads_and_trims_that_a_step_adds_do_not_count_towards_its_rate() {
    let home = home!();
    let write = "do = 'random-write', span = '8MiB', bytes = '2MiB'";
    for key in ["read_back = 1", "trim_first = true"] {
        home.write_plan(&[&format!("{write}, {key}")]);
        let flat_out = home.json("run plan.toml --sim textbook");
        let iops = (number(&row(&flat_out, "random-write")["write"]["iops"]) * 1.5).round();

        home.write_plan(&[&format!("{write}, {key}, rate = '{iops} IOPS'")]);
        let report = home.json("run plan.toml --sim textbook");
        assert_eq!(note_codes(&report, "random-write"), ["held-back", "rate-not-reached"], "{key}");
    }
}

#[test]
fn a_mix_that_reads_what_it_has_trimmed_says_so() {
    let home = home!();
    let mix = "do = 'random-mixed', reads = '50%', trims = '50%', span = '1MiB', bytes = '2x'";
    home.write_plan(&["do = 'fill', span = '1MiB'", mix]);
    let report = home.json("run plan.toml --sim textbook");
    assert_eq!(note_codes(&report, "random-mixed"), ["read-unwritten"]);
}
