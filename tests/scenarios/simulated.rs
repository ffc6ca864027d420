//! The built-in plans on the built-in models, stripes, and scheduled faults.

use std::collections::HashSet;

use serde_json::Value;
use ssdrig_tests::{Home, column, home, list, number, row};

use crate::ENDLESS;

fn near(value: &Value, expected: f64) -> bool {
    (number(value) / expected - 1.0).abs() < 0.02
}

/// Saves `textbook` with a fault as `faulty.toml`.
fn schedule(home: &Home, fault: &str) {
    let model = home.run("models textbook", 0).stdout.replace("\"textbook\"", "\"faulty\"");
    home.write("faulty.toml", format!("fault = [{{ {fault} }}]\n{model}"));
}

#[test]
fn bay_scaling_counts_up_to_the_rigs_bays_and_finds_where_the_host_is_the_limit() {
    let home = home!();
    let _coordinator = home.coordinator();
    let _agent = home.agent("--name mac --sim mac-pro-2009");
    let plan = "bay-scaling --set write.span=1GB --set read.span=1GB --seed 1";
    let report = home.json(&format!("submit {plan} --on host=mac --wait"));
    let [write, read] = list(&report["reports"][0]["lines"]) else { panic!("{report}") };
    assert_eq!((&write["limited_from_bays"], &read["limited_from_bays"]), (&3.into(), &4.into()));
    let (writing, reading) = (&write["levels"][3], &read["levels"][3]);
    assert!(
        near(&writing["efficiency"], 656.0 / 1024.0) && near(&writing["fairness"], 1.0),
        "{writing}"
    );
    assert!(near(&reading["mb_per_s"], 810.0) && number(&reading["fairness"]) < 0.7, "{reading}");

    let local = home.run(&format!("run {plan} --sim mac-pro-2009"), 0).stdout;
    assert!(local.contains("write (simulated): The host is the limit from 3 bays"), "{local}");
    assert_eq!(home.json("report 2")["reports"], report["reports"]);
}

#[test]
fn four_corners_reads_only_what_it_wrote_and_compression_shows() {
    let report = home!().json("run four-corners --sim vertex2-50 --shorten 60");
    assert!(!report.to_string().contains("read-unwritten"));
    let at_depth_1 = |data| {
        let is_wanted =
            |it: &&Value| it["step"] == "sequential-write" && it["point"]["data"] == data;
        number(&list(&report["results"]).iter().find(is_wanted).unwrap()["write"]["mb_per_s"])
    };
    assert!(at_depth_1("compressible") > 3.0 * at_depth_1("incompressible"));
    assert!(list(&report["reports"]).iter().all(|table| list(&table["lines"]).len() == 4));
}

#[test]
fn power_gives_watts_and_joules_and_a_disk_has_no_write_amplification() {
    let report = home!().json(
        "run power --sim textbook --sim hdd-7200 --shorten 10 --set purge.fallback=overwrite",
    );
    let [watts, joules] = [0, 1].map(|table| &report["reports"][table]["lines"][0]["values"]);
    assert!(near(&watts[0], 0.5) && near(&watts[1], 0.5 + 16.0 * 0.1), "{watts}");
    assert!(near(&joules[0], 2.1 / 0.328), "{joules}");
    let disk = list(&report["results"]).last().unwrap();
    assert!(near(&disk["watts"], 8.5) && disk["write_amplification"].is_null(), "{disk}");
}

#[test]
fn a_stripe_is_one_volume_and_a_point_with_too_few_drives_is_skipped() {
    let report = home!().json("run stripe --sim textbook --sim textbook --sim textbook");
    assert_eq!(
        column(&report["results"], "status"),
        ["done", "done", "done", "skipped", "skipped", "skipped"]
    );
    let write = row(&report, "write");
    assert_eq!(
        (&write["drive"], &write["write"]["bytes"]),
        (&"textbook-1+textbook-2".into(), &(16u64 << 30).into())
    );
    assert!(near(&write["write"]["mb_per_s"], 2.0 * 327.7) && write["write_amplification"] == 1.0);
    assert_eq!(list(&report["totals"][0]["drives"]).len(), 2);
}

#[test]
fn a_stripe_of_files_puts_each_stripe_on_its_own_member() {
    let home = home!();
    ["a", "b", "c"].iter().for_each(|name| home.enroll_file(name, "2MiB"));
    let step = "do = 'fill', offset = '96KiB', span = '224KiB', block_size = '160KiB'";
    home.write(
        "plan.toml",
        format!("target.stripe = '64KiB'\nstep = [{{ {step} }}, {{ do = 'flush' }}]"),
    );
    home.run("run plan.toml --drive a --drive b --drive c", 0);
    let written = |name| {
        let halves = home
            .read(name)
            .chunks(32 << 10)
            .map(|it| it.iter().any(|byte| *byte != 0))
            .collect::<Vec<_>>();
        Vec::from_iter((0..halves.len()).filter(|index| halves[*index]))
    };
    assert_eq!(["a.img", "b.img", "c.img"].map(written), [vec![2, 3], vec![1, 2, 3], vec![0, 1]]);

    let report = home.json("run stripe --drive a --drive b");
    assert_eq!(row(&report, "read")["read"]["bytes"], 4 << 20);
    let both = [home.read("a.img"), home.read("b.img")].concat();
    assert_eq!(HashSet::<&[u8]>::from_iter(both.chunks(512)).len(), 8192);
    home.run("run stripe --drive a --sim textbook", 2).said("cannot be striped");
}

#[test]
fn a_scheduled_fault_fails_its_own_drive_and_the_other_bay_goes_on() {
    let home = home!();
    home.write("plan.toml", format!("target.together = true\n{ENDLESS}"));
    let faults = [
        ("'media-error'", "io-error"),
        ("'lost'", "drive-lost"),
        ("'stall', duration_s = 200", "drive-hung"),
    ];
    for (kind, code) in faults {
        schedule(&home, &format!("at_s = 2, kind = {kind}"));
        let run = "run plan.toml --sim faulty.toml --sim textbook --set endless.duration=5s --json";
        let report = home.run(run, 1).json();
        assert_eq!(
            column(&report["results"], "status"),
            ["done", "failed", "skipped", "done", "done", "done"]
        );
        assert_eq!(row(&report, "endless")["notes"][0]["code"], code);
    }
}

#[test]
fn a_short_stall_is_only_noted_and_a_stripe_names_the_member_that_failed() {
    let home = home!();
    home.write("plan.toml", ENDLESS);
    schedule(&home, "at_s = 2, kind = 'stall', duration_s = 1.5");
    let report = home.json("run plan.toml --sim faulty.toml --set endless.duration=5s");
    assert_eq!(column(&row(&report, "endless")["notes"], "code"), ["stall"]);

    schedule(&home, "at_s = 2, kind = 'media-error'");
    let failed = home
        .run("run plan.toml --sim textbook --sim faulty.toml --set target.stripe=64k --json", 1);
    assert!(failed.stdout.contains("failed: faulty: media error"), "{}", failed.stdout);
}

#[test]
fn an_impossible_model_is_refused_with_its_file_and_key() {
    let home = home!();
    let model = home.run("models electra-max-960", 0).stdout;
    home.write("huge.toml", model.replace("blocks_per_die = 4096", "blocks_per_die = 1_000_000"));
    home.run("run torture --sim huge.toml", 2).said("huge.toml: `flash.blocks_per_die`");
}

#[test]
fn a_slow_drive_is_not_blamed_on_the_host_and_a_plan_with_nothing_to_run_does_not_pass() {
    let home = home!();
    let spans = "--set write.span=1GB --set read.span=1GB";
    let report = home.json(&format!("run bay-scaling --sim vertex3-120 --sim mercury-pro {spans}"));
    let write = &report["reports"][0]["lines"][0];
    assert!(write["limited_from_bays"].is_null(), "{write}");
    assert!(write["finding"].as_str().unwrap().contains("the added drive may be slow"), "{write}");
    home.run("run stripe --sim textbook", 2).said("needs 2 bays");
}
