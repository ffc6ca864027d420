//! Plans do real I/O on enrolled files. These scenarios read the files afterwards, to check that
//! ssdrig wrote what it reported and nothing else.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;

use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};
use ssdrig_tests::{column, home, list, number, row};

use crate::assertions::{assert_contains, assert_lacks};
use crate::inputs::{ENDLESS_PLAN, SMALL_TORTURE_FLAGS, TOGETHER_PLAN};
use crate::outputs::{distinct_sectors, is_all_zeros};

#[test]
fn torture_on_a_file_writes_it_trims_it_and_draws_no_finding() {
    let home = home!();
    home.enroll_file("disk", "32MiB");

    let report = home.json(&format!("run torture --drive disk {SMALL_TORTURE_FLAGS}"));
    assert_eq!(column(&report["results"], "status"), ["done"; 7]);
    let torture = row(&report, "torture");
    assert_eq!(torture["simulated"], false);
    assert_eq!(torture["ended_by"], "duration");
    assert!(number(&torture["seconds"]) >= 1.0);
    assert!(torture["write_amplification"].is_null());
    assert_eq!(
        column(&row(&report, "clean")["notes"], "code")[..],
        ["purged-by-discard", "file-backed"]
    );
    assert!(report["reports"][0]["lines"][0]["finding"].as_str().unwrap().contains("is a file"));

    // The last probe wrote the first half, and the TRIM before it left the rest a hole.
    let data = home.read("disk.img");
    assert_eq!(data.len(), 32 << 20);
    assert_eq!(distinct_sectors(&data[..16 << 20]), 32_768);
    assert!(is_all_zeros(&data[16 << 20..]));
    assert!(home.path("disk.img").metadata().unwrap().blocks() * 512 < 17 << 20);
}

#[test]
fn threads_stand_in_where_io_uring_is_forbidden() {
    let home = home!();
    home.enroll_file("disk", "8MiB");
    home.write(
        "plan.toml",
        "step = [{ do = 'fill' }, { do = 'random-mixed', queue_depth = 8, bytes = '1x' }]",
    );
    let run_without_io_uring = || {
        let rules = [(libc::SYS_io_uring_setup, vec![])];
        let deny = SeccompAction::Errno(libc::EPERM as u32);
        let arch = std::env::consts::ARCH.try_into().unwrap();
        let filter = SeccompFilter::new(rules.into(), SeccompAction::Allow, deny, arch).unwrap();
        // The filter holds only for this thread, and for the process that it starts.
        seccompiler::apply_filter(&BpfProgram::try_from(filter).unwrap()).unwrap();
        home.json("run plan.toml --drive disk")
    };

    let report = std::thread::scope(|scope| scope.spawn(run_without_io_uring).join().unwrap());

    assert_eq!(column(&report["results"], "engine"), ["threads"; 2]);
    let mixed = row(&report, "random-mixed");
    // The file has 2,048 blocks of 4 KiB, and 16,384 sectors.
    assert_eq!(number(&mixed["read"]["ios"]) + number(&mixed["write"]["ios"]), 2048.0);
    assert_eq!(distinct_sectors(&home.read("disk.img")), 16_384);
}

#[test]
fn a_step_touches_only_its_span_with_the_data_that_was_asked_for() {
    let home = home!();
    home.write("disk.img", vec![7; 4 << 20]);
    home.run("enroll disk.img --name disk --yes --overwrite", 0);
    let plan = r#"step = [
        { do = "random-write", offset = "25%", span = "1MiB", bytes = "30x", queue_depth = 8, data = "25%" },
        { do = "fill", offset = "2MiB", span = "512KiB", data = "zeros" },
        { do = "random-read", bytes = "1x" },
        { do = "flush" },
        { do = "idle", duration = "50ms" },
    ]"#;
    home.write("plan.toml", plan);

    home.run("run plan.toml --drive disk", 0);

    let data = home.read("disk.img");
    let (before, rest) = data.split_at(1 << 20);
    let (written_at_random, rest) = rest.split_at(1 << 20);
    let (filled_with_zeros, after) = rest.split_at(512 << 10);
    assert!(before.iter().all(|byte| *byte == 7));
    assert!(is_all_zeros(filled_with_zeros));
    assert!(after.iter().all(|byte| *byte == 7));
    // Data that compresses to 25% has 128 incompressible bytes in each sector, and then zeros.
    for sector in written_at_random.chunks(512) {
        assert!(!is_all_zeros(&sector[112..128]));
        assert!(is_all_zeros(&sector[128..]));
    }
}

#[test]
fn files_that_run_together_overlap_and_share_no_block() {
    let home = home!();
    for name in ["a", "b"] {
        home.enroll_file(name, "1MiB");
    }
    home.write("plan.toml", TOGETHER_PLAN);

    let report = home.json("run plan.toml --drive b --drive a");
    assert_eq!(column(&report["results"], "drive"), ["b", "b", "a"]);
    let total = &report["totals"][1];
    assert_eq!(list(&total["drives"]).len(), 2);
    assert!(number(&total["overlap"]) > 0.0);
    let both = [home.read("a.img"), home.read("b.img")].concat();
    assert_eq!(distinct_sectors(&both), 4096);
}

#[test]
fn a_file_that_is_deleted_or_truncated_fails_its_step_and_keeps_its_samples() {
    for is_deleted in [true, false] {
        let home = home!();
        home.enroll_file("disk", "256MiB");
        home.write("plan.toml", ENDLESS_PLAN);
        let run = home.spawn("run plan.toml --drive disk --json");
        home.await_samples(1, "endless", 1);

        if is_deleted {
            fs::remove_file(home.path("disk.img")).unwrap();
        } else {
            // Creating the file again truncates it.
            File::create(home.path("disk.img")).unwrap();
        }

        let report = run.assert_exit(1).json();
        assert_eq!(column(&report["results"], "status"), ["done", "failed", "skipped"]);
        assert_eq!(report["verdict"], "fail");
        assert_eq!(row(&report, "endless")["notes"][0]["code"], "drive-lost");
        assert!(number(&row(&report, "endless")["write"]["ios"]) > 0.0);
    }
}

#[test]
fn reading_a_files_holes_is_noted() {
    let home = home!();
    home.enroll_file("disk", "4MiB");
    home.write(
        "plan.toml",
        "defaults.bytes = '1x'\nstep = [{ do = 'random-read' }, { do = 'fill' }]",
    );

    let on_a_sparse_file = home.json("run plan.toml --drive disk");
    assert_contains(&on_a_sparse_file["results"][0].to_string(), "read-unwritten");

    // The first run's last step has filled the file.
    let on_a_full_file = home.json("run plan.toml --drive disk");
    assert_lacks(&on_a_full_file["results"][0].to_string(), "read-unwritten");
}
