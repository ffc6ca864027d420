//! The built-in plans give the figures that the built-in models should have. A stripe acts as one
//! volume, and a fault that a model schedules is blamed on its own drive.

use ssdrig_tests::{Home, column, home, list, number, row, rows};

use crate::assertions::{assert_contains, assert_lacks, assert_near};
use crate::inputs::ENDLESS_PLAN;
use crate::outputs::{distinct_sectors, is_all_zeros};

/// A simulated figure must be within 2% of the expected one.
const TOLERANCE: f64 = 0.02;

/// Writes `faulty.toml`, a model of the textbook drive with one fault that has these keys.
fn write_faulty_model(home: &Home, fault: &str) {
    let model = home.run("models textbook", 0).stdout.replace("\"textbook\"", "\"faulty\"");
    home.write("faulty.toml", format!("fault = [{{ {fault} }}]\n{model}"));
}

#[test]
fn bay_scaling_counts_up_to_the_rigs_bays_and_finds_where_the_host_is_the_limit() {
    let home = home!();
    let _coordinator = home.start_coordinator();
    let _agent = home.start_agent("--name mac --sim mac-pro-2009");
    let plan = "bay-scaling --set write.span=1GB --set read.span=1GB --seed 1";

    let report = home.json(&format!("submit {plan} --on host=mac --wait"));
    let [write, read] = list(&report["reports"][0]["lines"]) else { panic!("{report}") };
    assert_eq!(write["limited_from_bays"], 3);
    assert_eq!(read["limited_from_bays"], 4);

    // The rig's link carries 656 MB/s of writes, which four drives share equally. Without the link
    // they would write 1,024 MB/s.
    let four_writing = &write["levels"][3];
    assert_near(&four_writing["efficiency"], 656.0 / 1024.0, TOLERANCE);
    assert_near(&four_writing["fairness"], 1.0, TOLERANCE);
    // The link carries 810 MB/s of reads, and the model shares them unequally.
    let four_reading = &read["levels"][3];
    assert_near(&four_reading["mb_per_s"], 810.0, TOLERANCE);
    assert!(number(&four_reading["fairness"]) < 0.7, "{four_reading}");

    let local = home.run(&format!("run {plan} --sim mac-pro-2009"), 0).stdout;
    assert!(
        local.contains("write (simulated): The host limits the throughput, starting at 3 bays"),
        "{local}"
    );
    assert_eq!(home.json("report 2")["reports"], report["reports"]);
}

#[test]
fn four_corners_reads_only_what_it_wrote_and_compression_shows() {
    let report = home!().json("run four-corners --sim vertex2-50 --shorten 60");
    assert_lacks(&report.to_string(), "read-unwritten");

    // The first row for each kind of data is the one at queue depth 1.
    let mb_per_s = |data: &str| {
        let writes = rows(&report, "sequential-write");
        let first = writes.iter().find(|row| row["point"]["data"] == data).unwrap();
        number(&first["write"]["mb_per_s"])
    };
    assert!(mb_per_s("compressible") > 3.0 * mb_per_s("incompressible"));
    assert!(list(&report["reports"]).iter().all(|table| list(&table["lines"]).len() == 4));
}

#[test]
fn power_gives_watts_and_joules_and_a_disk_has_no_write_amplification() {
    let report = home!().json(
        "run power --sim textbook --sim hdd-7200 --shorten 10 --set purge.fallback=overwrite",
    );

    // The textbook drive draws 0.5 W when idle, and 0.1 W more for each busy die. It has 16.
    let watts = &report["reports"][0]["lines"][0]["values"];
    assert_near(&watts[0], 0.5, TOLERANCE);
    assert_near(&watts[1], 0.5 + 16.0 * 0.1, TOLERANCE);
    // It writes 0.328 GB/s at those 2.1 W.
    let joules_per_gb = &report["reports"][1]["lines"][0]["values"];
    assert_near(&joules_per_gb[0], 2.1 / 0.328, TOLERANCE);

    let disk = list(&report["results"]).last().unwrap();
    assert_near(&disk["watts"], 8.5, TOLERANCE);
    assert!(disk["write_amplification"].is_null(), "{disk}");
}

#[test]
fn a_stripe_is_one_volume_and_a_point_with_too_few_drives_is_skipped() {
    let report = home!().json("run stripe --sim textbook --sim textbook --sim textbook");

    // The plan stripes two drives and then four, and this run has only three.
    assert_eq!(
        column(&report["results"], "status"),
        ["done", "done", "done", "skipped", "skipped", "skipped"]
    );
    let write = row(&report, "write");
    assert_eq!(write["drive"], "textbook-1+textbook-2");
    // Each member holds 8 GiB, and writes 327.7 MB/s.
    assert_eq!(write["write"]["bytes"], 16u64 << 30);
    assert_near(&write["write"]["mb_per_s"], 2.0 * 327.7, TOLERANCE);
    assert_eq!(write["write_amplification"], 1.0);
    assert_eq!(list(&report["totals"][0]["drives"]).len(), 2);
}

#[test]
fn a_stripe_of_files_puts_each_stripe_on_its_own_member() {
    let home = home!();
    for name in ["a", "b", "c"] {
        home.enroll_file(name, "2MiB");
    }
    let step = "do = 'fill', offset = '96KiB', span = '224KiB', block_size = '160KiB'";
    home.write(
        "plan.toml",
        format!("target.stripe = '64KiB'\nstep = [{{ {step} }}, {{ do = 'flush' }}]"),
    );
    home.run("run plan.toml --drive a --drive b --drive c", 0);

    // The step covers the second half of stripe 1, and all of stripes 2 to 4. Stripe N is on member
    // N % 3, and each member is examined in half stripes of 32 KiB.
    let written_halves = |file: &str| -> Vec<usize> {
        let data = home.read(file);
        let halves = data.chunks(32 << 10).enumerate();
        halves.filter(|(_, half)| !is_all_zeros(half)).map(|(index, _)| index).collect()
    };
    assert_eq!(written_halves("a.img"), [2, 3]);
    assert_eq!(written_halves("b.img"), [1, 2, 3]);
    assert_eq!(written_halves("c.img"), [0, 1]);

    let report = home.json("run stripe --drive a --drive b");
    assert_eq!(row(&report, "read")["read"]["bytes"], 4 << 20);
    let both = [home.read("a.img"), home.read("b.img")].concat();
    assert_eq!(distinct_sectors(&both), 8192);
    home.run("run stripe --drive a --sim textbook", 2).assert_stderr_has("cannot be striped");
}

#[test]
fn a_scheduled_fault_fails_its_own_drive_and_the_other_bay_goes_on() {
    let home = home!();
    home.write("plan.toml", format!("target.together = true\n{ENDLESS_PLAN}"));
    let faults = [
        ("'media-error'", "io-error"),
        ("'lost'", "drive-lost"),
        ("'stall', duration_s = 200", "drive-hung"),
    ];
    for (kind, code) in faults {
        write_faulty_model(&home, &format!("at_s = 2, kind = {kind}"));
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
    home.write("plan.toml", ENDLESS_PLAN);
    write_faulty_model(&home, "at_s = 2, kind = 'stall', duration_s = 1.5");
    let report = home.json("run plan.toml --sim faulty.toml --set endless.duration=5s");
    assert_eq!(column(&row(&report, "endless")["notes"], "code"), ["stall"]);

    write_faulty_model(&home, "at_s = 2, kind = 'media-error'");
    let on_a_stripe = home
        .run("run plan.toml --sim textbook --sim faulty.toml --set target.stripe=64k --json", 1);
    assert_contains(&on_a_stripe.stdout, "failed: faulty: media error");
}

#[test]
fn an_impossible_model_is_refused_with_its_file_and_key() {
    let home = home!();
    let model = home.run("models electra-max-960", 0).stdout;
    home.write("huge.toml", model.replace("blocks_per_die = 4096", "blocks_per_die = 1_000_000"));
    let line = model.lines().position(|line| line.starts_with("blocks_per_die")).unwrap() + 1;
    home.run("run torture --sim huge.toml", 2)
        .assert_stderr_has(&format!("huge.toml: line {line}: `flash.blocks_per_die`"));
}

#[test]
fn a_slow_drive_is_not_blamed_on_the_host_and_a_plan_with_nothing_to_run_does_not_pass() {
    let home = home!();
    let spans = "--set write.span=1GB --set read.span=1GB";
    let report = home.json(&format!("run bay-scaling --sim vertex3-120 --sim mercury-pro {spans}"));

    let write = &report["reports"][0]["lines"][0];
    assert!(write["limited_from_bays"].is_null(), "{write}");
    assert!(write["finding"].as_str().unwrap().contains("the added drive may be slow"), "{write}");

    home.run("run stripe --sim textbook", 2).assert_stderr_has("needs 2 bays");
}
