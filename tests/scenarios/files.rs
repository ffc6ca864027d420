//! Real I/O, on files.

use std::collections::HashSet;
use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;

use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};
use ssdrig_tests::{column, home, list, number, row};

use crate::{ENDLESS, SMALL, TOGETHER};

#[test]
fn torture_on_a_file_writes_it_trims_it_and_draws_no_finding() {
    let home = home!();
    home.enroll_file("disk", "32MiB");
    let report = home.json(&format!("run torture --drive disk {SMALL}"));
    assert_eq!(column(&report["results"], "status"), ["done"; 7]);
    let torture = row(&report, "torture");
    assert_eq!((&torture["simulated"], &torture["ended_by"]), (&false.into(), &"duration".into()));
    assert!(number(&torture["seconds"]) >= 1.0 && torture["write_amplification"].is_null());
    assert_eq!(
        column(&row(&report, "clean")["notes"], "code")[..],
        ["purged-by-discard", "file-backed"]
    );
    assert!(report["reports"][0]["lines"][0]["finding"].as_str().unwrap().contains("is a file"));

    // The last probe wrote the first half, and the TRIM before it left the rest a hole.
    let data = home.read("disk.img");
    assert_eq!(HashSet::<&[u8]>::from_iter(data[..16 << 20].chunks(512)).len(), 32_768);
    assert!(data.len() == 32 << 20 && data[16 << 20..].iter().all(|byte| *byte == 0));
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
    let forbidden = || {
        let rules = [(libc::SYS_io_uring_setup, vec![])];
        let deny = SeccompAction::Errno(libc::EPERM as u32);
        let arch = std::env::consts::ARCH.try_into().unwrap();
        let filter = SeccompFilter::new(rules.into(), SeccompAction::Allow, deny, arch).unwrap();
        // It holds for this thread, and for the process that it starts.
        seccompiler::apply_filter(&BpfProgram::try_from(filter).unwrap()).unwrap();
        home.json("run plan.toml --drive disk")
    };
    let report = std::thread::scope(|scope| scope.spawn(forbidden).join().unwrap());
    assert_eq!(column(&report["results"], "engine"), ["threads"; 2]);
    let mixed = row(&report, "random-mixed");
    assert_eq!(number(&mixed["read"]["ios"]) + number(&mixed["write"]["ios"]), 2048.0);
    assert_eq!(HashSet::<&[u8]>::from_iter(home.read("disk.img").chunks(512)).len(), 16_384);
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
    let all = |bytes: &[u8], value| bytes.iter().all(|byte| *byte == value);
    assert!(
        all(&data[..1 << 20], 7) && all(&data[2 << 20..5 << 19], 0) && all(&data[5 << 19..], 7)
    );
    assert!(
        data[1 << 20..2 << 20].chunks(512).all(|it| !all(&it[112..128], 0) && all(&it[128..], 0))
    );
}

#[test]
fn files_that_run_together_overlap_and_share_no_block() {
    let home = home!();
    ["a", "b"].iter().for_each(|name| home.enroll_file(name, "1MiB"));
    home.write("plan.toml", TOGETHER);
    let report = home.json("run plan.toml --drive b --drive a");
    assert_eq!(column(&report["results"], "drive"), ["b", "b", "a"]);
    let total = &report["totals"][1];
    assert!(list(&total["drives"]).len() == 2 && number(&total["overlap"]) > 0.0);
    let both = [home.read("a.img"), home.read("b.img")].concat();
    assert_eq!(HashSet::<&[u8]>::from_iter(both.chunks(512)).len(), 4096);
}

#[test]
fn a_file_that_is_deleted_or_truncated_fails_its_step_and_keeps_its_samples() {
    for deletes in [true, false] {
        let home = home!();
        home.enroll_file("disk", "256MiB");
        home.write("plan.toml", ENDLESS);
        let run = home.spawn("run plan.toml --drive disk --json");
        home.await_samples(1, "endless", 1);
        match deletes {
            true => fs::remove_file(home.path("disk.img")).unwrap(),
            false => drop(File::create(home.path("disk.img")).unwrap()),
        }
        let report = run.ends_with(1).json();
        assert_eq!(column(&report["results"], "status"), ["done", "failed", "skipped"]);
        assert_eq!(
            (&report["verdict"], &row(&report, "endless")["notes"][0]["code"]),
            (&"fail".into(), &"drive-lost".into())
        );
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
    let noted = || {
        home.json("run plan.toml --drive disk")["results"][0].to_string().contains("read-unwritten")
    };
    assert_eq!([noted(), noted()], [true, false]);
}
