//! ssdrig writes only to a drive that is enrolled, is still the same drive, and is not in use. No
//! other output of ssdrig may overwrite an enrolled drive.

use std::fs::{self, File};

use ssdrig_tests::{column, home};

use crate::assertions::assert_contains;
use crate::inputs::{ENDLESS_PLAN, SMALL_TORTURE_FLAGS};
use crate::outputs::is_all_zeros;

/// The contents of a file that holds someone's data, and must come through unchanged.
const USER_DATA: &[u8] = &[7; 1 << 20];

#[test]
fn a_mistyped_path_creates_nothing() {
    let home = home!();
    home.run("enroll typo.img --name disk --yes --overwrite", 2)
        .assert_stderr_has("does not exist");
    home.run("run torture --drive typo.img", 4).assert_stderr_has("enroll it first");
    home.run("enroll typo.img --name disk --create 8G --yes", 2).assert_stderr_has("8GiB");
    home.run("enroll typo.img --name disk --create 8MiB", 4).assert_stderr_has("--yes");
    assert!(!home.path("typo.img").exists());
}

#[test]
fn data_needs_overwrite_and_every_enrolment_needs_a_yes() {
    let home = home!();
    home.write("disk.img", USER_DATA);

    home.run("enroll disk.img --name disk --yes", 4).assert_stderr_has("--overwrite");
    home.run("enroll disk.img --name disk --create 2MiB --yes --overwrite", 4)
        .assert_stderr_has("exists already");
    home.run("run torture --drive disk", 4);

    // Without `--yes`, the command asks on its standard input.
    for (answer, status) in [("no\n", 4), ("yes\n", 0)] {
        home.write("answer", answer);
        let mut enroll =
            home.command("enroll disk.img --name disk --overwrite --label pool=review");
        home.start(enroll.stdin(File::open(home.path("answer")).unwrap())).assert_exit(status);
    }
    assert_eq!(home.json("drives")["drives"][0]["labels"]["pool"], "review");

    home.run("unenroll disk", 0);
    home.run("run torture --drive disk", 4);
    assert_eq!(home.read("disk.img"), USER_DATA);
}

#[test]
fn a_stranger_in_an_enrolled_files_place_is_untouched_and_so_are_the_runs_other_drives() {
    let home = home!();
    for name in ["good", "disk"] {
        home.enroll_file(name, "1MiB");
    }
    fs::remove_file(home.path("disk.img")).unwrap();
    home.write("disk.img", USER_DATA);

    home.run("run torture --drive good --drive disk", 4)
        .assert_stderr_has("not the one that was enrolled");
    assert_eq!(home.read("disk.img"), USER_DATA);
    assert_eq!(home.read("good.img"), vec![0; 1 << 20]);
}

#[test]
fn a_drive_in_use_is_refused_and_its_user_is_named() {
    let home = home!();
    let other_home = home!();
    home.enroll_file("disk", "8MiB");
    home.write("plan.toml", ENDLESS_PLAN);
    let run = home.spawn("run plan.toml --drive disk");
    run.await_stderr("endless");

    let holder = format!("process {} (", run.id());
    home.run(&format!("run torture --drive disk {SMALL_TORTURE_FLAGS}"), 4)
        .assert_stderr_has(&holder);
    let enroll =
        format!("enroll {} --name mine --yes --overwrite", home.path("disk.img").display());
    other_home.run(&enroll, 4).assert_stderr_has(&holder);
    assert_eq!(column(&home.json("runs")["runs"], "state"), ["running"]);
}

#[test]
fn a_writer_is_seen_under_any_of_the_files_names_and_check_says_so_too() {
    let home = home!();
    home.enroll_file("disk", "1MiB");
    fs::hard_link(home.path("disk.img"), home.path("alias")).unwrap();
    let _writer = File::options().write(true).open(home.path("alias")).unwrap();

    for command in ["run", "check"] {
        home.run(&format!("{command} torture --drive disk"), 4)
            .assert_stderr_has("has it open for writing");
    }
}

#[test]
fn a_drive_is_refused_while_the_record_of_its_write_cache_is_damaged() {
    let home = home!();
    home.enroll_file("disk", "1MiB");
    home.write_plan(&["do = 'fill'"]);
    // The record has been cut off in the middle of a word.
    home.write("state/drives/disk.write-cache", "was_o");

    assert_contains(&home.run("run plan.toml --drive disk", 4).stdout, "disk.write-cache");
    assert!(is_all_zeros(&home.read("disk.img")));

    fs::remove_file(home.path("state/drives/disk.write-cache")).unwrap();
    home.run("run plan.toml --drive disk", 0);
}

#[test]
fn a_report_is_not_written_over_an_enrolled_file_under_any_of_its_names() {
    let home = home!();
    home.enroll_file("disk", "1MiB");
    home.write_plan(&["do = 'flush'"]);
    home.run("run plan.toml --sim textbook", 0);
    fs::hard_link(home.path("disk.img"), home.path("hard.html")).unwrap();
    std::os::unix::fs::symlink("hard.html", home.path("soft.html")).unwrap();

    for name in ["hard.html", "soft.html"] {
        home.run(&format!("report 1 --out {name}"), 4).assert_stderr_has("it is the drive disk");
    }
    fs::rename(home.path("disk.img"), home.path("moved.html")).unwrap();
    home.run("report 1 --out moved.html", 4).assert_stderr_has("it is the drive disk");
    assert_eq!(home.read("hard.html"), vec![0; 1 << 20]);
}

#[test]
fn a_manual_page_is_not_written_over_an_enrolled_file() {
    let home = home!();
    home.enroll_file("disk", "1MiB");
    fs::hard_link(home.path("disk.img"), home.path("ssdrig-run.1")).unwrap();
    home.run("man .", 4).assert_stderr_has("it is the drive disk");
    assert_eq!(home.read("disk.img"), vec![0; 1 << 20]);
}

#[test]
fn a_file_system_that_was_given_up_and_overwritten_is_new_when_it_is_restored() {
    let home = home!();
    let mut image = vec![0; 1 << 20];
    // These four bytes are the signature of an XFS file system.
    image[..4].copy_from_slice(b"XFSB");
    home.write("disk.img", &image);
    home.run("enroll disk.img --name disk --yes --overwrite", 0);

    // The enrolment covers the signature for as long as it stays. The second plan overwrites it.
    home.write_plan(&["do = 'fill', offset = '50%'"]);
    home.run("run plan.toml --drive disk", 0);
    home.write_plan(&["do = 'fill'"]);
    home.run("run plan.toml --drive disk", 0);

    home.write("disk.img", &image);
    home.run("run plan.toml --drive disk", 4).assert_stderr_has("an XFS file system");
    assert_eq!(home.read("disk.img"), image);
}

#[test]
fn enrolling_again_keeps_the_link() {
    let home = home!();
    home.run("enroll a.img --name a --create 4MiB --link shelf --yes", 0);
    assert_eq!(home.json("enroll a.img --name a --yes")["link"], "shelf");
}
