//! Tests of real block I/O. Each makes its own loop devices, over files of its own.

use std::collections::HashSet;
use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::process::Command;

use serde_json::Value;
use ssdrig_tests::host::{LoopDevice, Mount, run_program, without_reclaim};
use ssdrig_tests::{Home, column, home, list, note_codes, number, row};

/// Attaches a loop device of 64 MiB to a new file, `backing.img`.
fn attach_disk(home: &Home, losetup_flags: &str) -> LoopDevice {
    LoopDevice::new(home.path("backing.img"), 64 << 20, losetup_flags)
}

/// Attaches a loop device of 64 MiB to a new file, `backing.img`, and enrolls it as `disk`.
pub fn enroll_disk(home: &Home, losetup_flags: &str) -> LoopDevice {
    let device = attach_disk(home, losetup_flags);
    home.run(&format!("enroll {} --name disk --yes", device.path), 0);
    device
}

/// Adds up one figure over all the rows of a report. `direction` is `read`, `write` or `trim`.
fn total(report: &Value, direction: &str, key: &str) -> f64 {
    list(&report["results"]).iter().filter_map(|row| row[direction][key].as_f64()).sum()
}

#[test]
#[ignore = "needs root and losetup"]
fn torture_takes_the_tuned_path_and_its_counts_are_the_kernels() {
    let home = home!();
    let device = enroll_disk(&home, "");
    let before = device.counts();

    let report =
        home.json("run torture --drive disk --set torture.duration=2s --set probe.bytes=32MiB");

    // The run used io_uring and direct I/O, and has a sample for each of its two seconds.
    assert_eq!(row(&report, "torture")["engine"], "io_uring");
    assert!(!report.to_string().contains("page-cache"));
    assert_eq!(list(&row(&home.json("report 1 --samples"), "torture")["samples"]).len(), 2);

    let kernel = device.counts().since(before);
    assert_eq!(kernel.writes, total(&report, "write", "ios"));
    assert_eq!(kernel.bytes_written, total(&report, "write", "bytes"));
    assert_eq!(kernel.bytes_discarded, total(&report, "trim", "bytes"));

    // The plan ends with a trim and a probe, so only the probe's 32 MiB are still allocated. No two
    // of their 65,536 sectors are alike.
    let allocated_bytes = device.backing_file.metadata().unwrap().blocks() * 512;
    assert!(allocated_bytes < 33 << 20);
    let contents = home.read("backing.img");
    let distinct_sectors: HashSet<&[u8]> = contents[..32 << 20].chunks(512).collect();
    assert_eq!(distinct_sectors.len(), 65_536);

    // The data that ssdrig itself has written does not stop the next run.
    home.run("run torture --drive disk --shorten 36000 --set probe.bytes=1MiB", 0);
}

#[test]
#[ignore = "needs root and losetup"]
fn blocks_smaller_than_the_sector_are_skipped_with_the_reason() {
    let home = home!();
    let _device = enroll_disk(&home, "--sector-size 4096");
    home.write(
        "plan.toml",
        "step = [{ do = 'random-write', bytes = '1MiB', matrix.block_size = [512, 4096] }]",
    );

    let report = home.json("run plan.toml --drive disk");

    assert_eq!(column(&report["results"], "status"), ["skipped", "done"]);
    assert!(report["results"][0]["write"].is_null());
}

#[test]
#[ignore = "needs root, losetup and mkfs.ext4"]
fn a_file_system_is_shown_and_a_mounted_one_is_always_refused() {
    let home = home!();
    let device = enroll_disk(&home, "");
    let path = &device.path;

    // A file system that is not mounted can be given up with `--overwrite`.
    run_program(&format!("mkfs.ext4 -q {path}"));
    home.run("run torture --drive disk", 4)
        .assert_stderr_has("ext4 file system, made or used since it was enrolled");
    home.run(&format!("enroll {path} --name disk --yes"), 4)
        .assert_stderr_has("ext4")
        .assert_stderr_has("--overwrite");
    home.run(&format!("enroll {path} --name disk --yes --overwrite"), 0);

    // A mounted one cannot, even through a symbolic link or through the device's backing file.
    let _mount = Mount::new(path, home.path("mounted"));
    std::os::unix::fs::symlink(path, home.path("link")).unwrap();
    home.write("mounted/precious", "data");
    home.run("run torture --drive disk", 4).assert_stderr_has("is mounted on");
    home.run("enroll link --name other --yes --overwrite", 4).assert_stderr_has("is mounted on");
    home.run("enroll backing.img --name other --yes --overwrite", 4)
        .assert_stderr_has(&format!("{path} is attached"));
    assert_eq!(home.read("mounted/precious"), b"data");
}

#[test]
#[ignore = "needs root, losetup, sfdisk and mkfs.ext4"]
fn a_disk_with_a_mounted_partition_is_refused() {
    let home = home!();
    let device = attach_disk(&home, "--partscan");
    let path = &device.path;
    let partition = format!("{path}p1");

    // This script for sfdisk makes one partition that covers the whole disk.
    home.write("table", "label: gpt\n,\n");
    let table = File::open(home.path("table")).unwrap();
    let sfdisk = Command::new("sfdisk").args(["--quiet", path]).stdin(table).status().unwrap();
    assert!(sfdisk.success());
    run_program(&format!("partx --update {path}"));
    home.run(&format!("enroll {path} --name disk --yes"), 4)
        .assert_stderr_has("a GPT partition table");
    home.run(&format!("enroll {partition} --name disk --yes"), 4)
        .assert_stderr_has("is a partition");

    run_program(&format!("mkfs.ext4 -q {partition}"));
    let _mount = Mount::new(&partition, home.path("mounted"));
    home.run(&format!("enroll {path} --name disk --yes --overwrite"), 4)
        .assert_stderr_has(&format!("{partition} is mounted"));
}

#[test]
#[ignore = "needs root and losetup"]
fn another_drive_that_takes_the_devices_name_is_untouched() {
    let home = home!();
    let device = enroll_disk(&home, "");
    // The enrolled device's node is given to another file of the same size.
    home.write("stranger.img", vec![7; 64 << 20]);
    run_program(&format!("losetup --detach {}", device.path));
    run_program(&format!("losetup {} {}", device.path, home.path("stranger.img").display()));

    home.run("run torture --drive disk", 4).assert_stderr_has("was detached");

    assert!(home.read("stranger.img").iter().all(|byte| *byte == 7));
}

#[test]
#[ignore = "needs root, losetup and mkfs.ext4"]
fn a_running_drive_cannot_be_formatted_and_one_that_is_pulled_fails_its_run() {
    let home = home!();
    let device = enroll_disk(&home, "");
    let run =
        home.spawn("run torture --drive disk --set probe.bytes=1MiB --set torture.span=50% --json");
    home.await_samples(1, "torture", 1);

    let mkfs = Command::new("mkfs.ext4").args(["-q", &device.path]).output().unwrap();
    assert!(!mkfs.status.success());

    // Truncating the file imitates a pull. Writes may grow the file again before the device takes
    // its new size, but they keep to the first half, so the device always shrinks.
    File::create(&device.backing_file).unwrap();
    run_program(&format!("losetup --set-capacity {}", device.path));

    let report = run.assert_exit(1).json();
    assert_eq!(row(&report, "torture")["notes"][0]["code"], "drive-lost");
    assert!(number(&row(&report, "torture")["write"]["ios"]) > 0.0);
}

#[test]
#[ignore = "needs root and losetup"]
fn workers_warm_ups_and_verifying_are_counted_as_the_kernel_counts_them() {
    let home = home!();
    let device = enroll_disk(&home, "");
    home.write_plan(&[
        "do = 'fill'",
        "do = 'random-mixed', workers = 3, queue_depth = 8, warmup = '0.2s', duration = '0.5s', \
         verify = true",
        "do = 'verify'",
    ]);

    // Before its first step, a run reads the drive to see what it holds. `check` does only that, so
    // its counts are subtracted from the run's.
    let (report, kernel) = without_reclaim(|| {
        let at_start = device.counts();
        home.run("check plan.toml --drive disk", 0);
        let after_check = device.counts();
        let report = home.json("run plan.toml --drive disk");
        let check_counts = after_check.since(at_start);
        let run_counts = device.counts().since(after_check);
        (report, run_counts.since(check_counts))
    });

    // A row's figures leave out its warm-up, whose I/Os are of 4 KiB.
    let warmup = &row(&report, "random-mixed")["warmup"];
    let warmup_read_bytes = number(&warmup["read_bytes"]);
    let warmup_write_bytes = number(&warmup["write_bytes"]);
    assert_eq!(kernel.reads, total(&report, "read", "ios") + warmup_read_bytes / 4096.0);
    assert_eq!(kernel.bytes_read, total(&report, "read", "bytes") + warmup_read_bytes);
    // A run that verifies ends with one flush, which the kernel also counts as a write.
    assert_eq!(kernel.flushes, 1.0);
    assert_eq!(kernel.writes, total(&report, "write", "ios") + warmup_write_bytes / 4096.0 + 1.0);
    assert_eq!(kernel.bytes_written, total(&report, "write", "bytes") + warmup_write_bytes);
}

#[test]
#[ignore = "needs root, losetup, mkfs.ext4 and fsfreeze"]
fn a_hung_drive_is_quarantined_and_the_other_bay_and_the_agent_go_on() {
    // The drive `hangs` is backed by a file on a file system that the test can freeze.
    let home = home!();
    let outer_device = attach_disk(&home, "");
    run_program(&format!("mkfs.ext4 -q {}", outer_device.path));
    let mount = Mount::new(&outer_device.path, home.path("mounted"));
    let device = LoopDevice::new(home.path("mounted/inner.img"), 16 << 20, "");
    home.run(&format!("enroll {} --name hangs --yes", device.path), 0);
    home.enroll_file("works", "8MiB");

    home.write_agent_config("io_timeout = '5s'");
    let _daemons = (home.start_coordinator(), home.start_agent("--name rig"));
    home.write_plan(&[
        "do = 'random-write', queue_depth = 4, rate = '500 IOPS', duration = '10s'",
        "do = 'flush'",
    ]);
    let run = home.spawn(
        "submit plan.toml --on host=rig --count all --set target.together=true --wait --json",
    );
    home.await_samples(1, "random-write", 1);

    let _frozen = mount.freeze();
    let report = run.assert_exit(1).json();

    // The first two rows are the hung drive's, and the last two are the other drive's.
    assert_eq!(column(&report["results"], "status"), ["failed", "skipped", "done", "done"]);
    assert_eq!(note_codes(&report, "random-write")[0], "drive-hung");
    assert!(number(&row(&report, "random-write")["write"]["ios"]) > 0.0);

    // The agent takes more work while the hung drive's I/O is still outstanding.
    home.run("submit plan.toml --on drive=works --shorten 100 --wait", 0);
    assert!(home.run("submit plan.toml --on drive=hangs --wait", 4).stdout.contains("quarantined"));
}

#[test]
#[ignore = "needs root"]
fn a_full_file_system_is_the_rigs_failure_and_not_the_drives() {
    // The drive is a sparse file that is twice the size of its file system.
    let home = home!();
    let _mount = Mount::new("-t tmpfs -o size=4m tmpfs", home.path("small"));
    home.run("enroll small/disk.img --name disk --create 8MiB --yes", 0);
    home.write_plan(&["do = 'fill'"]);

    assert!(home.run("run plan.toml --drive disk", 3).stdout.contains("is full"));

    // The drive has not been quarantined, so a fill that fits can run.
    home.run("run plan.toml --drive disk --set fill.span=1MiB", 0);
}

#[test]
#[ignore = "needs root"]
fn a_drive_of_122_tb_takes_no_more_memory_and_one_whose_ledger_cannot_fit_is_refused() {
    let home = home!();
    let _mount = Mount::new("-t tmpfs tmpfs", home.path("memory"));
    let random_write = "do = 'random-write', queue_depth = 32, bytes = '64MiB'";
    home.write_plan(&[
        "do = 'sequential-write', bytes = '8MiB'",
        "do = 'verify'",
        random_write,
        &format!("{random_write}, permutation = true"),
    ]);
    let peak_bytes_on_new_drive = |name: &str, size: &str| {
        home.run(&format!("enroll memory/{name} --name {name} --create {size} --yes"), 0);
        home.measure_usage(&mut home.command(&format!("run plan.toml --drive {name}"))).peak_bytes
    };

    let small_peak = peak_bytes_on_new_drive("small", "64MiB");
    let huge_peak = peak_bytes_on_new_drive("huge", "122TB");
    assert!(huge_peak < small_peak + (8 << 20), "{huge_peak} against {small_peak}");

    // Verifying these random writes would need a ledger with an entry for each block of the drive.
    home.write_plan(&[
        &format!("{random_write}, matrix.data = ['10%', '20%', '30%', '40%', '50%']"),
        "do = 'verify'",
    ]);
    home.run("run plan.toml --drive huge", 4).assert_stderr_has("4 bytes for each block");
}

#[test]
#[ignore = "needs root and losetup"]
fn a_read_only_device_is_named_before_the_first_write_and_can_still_be_read() {
    let home = home!();
    let device = attach_disk(&home, "--read-only");
    home.run(&format!("enroll {} --name disk --yes", device.path), 0)
        .assert_stderr_has("it is read-only");

    home.write_plan(&["do = 'sequential-read', bytes = '1MiB'", "do = 'fill'"]);
    for command in ["check", "run"] {
        home.run(&format!("{command} plan.toml --drive disk"), 4)
            .assert_stderr_has("it is read-only");
    }

    home.write_plan(&["do = 'sequential-read', bytes = '1MiB'"]);
    home.run("run plan.toml --drive disk", 0);
}

#[test]
#[ignore = "needs root and losetup"]
fn a_device_that_is_made_read_only_in_a_run_is_the_rigs_failure() {
    let home = home!();
    let device = enroll_disk(&home, "");
    home.write_agent_config("hook.protect.command = ['/usr/sbin/blockdev', '--setro', '{device}']");
    home.write_plan(&["do = 'hook', hook = 'protect'", "do = 'fill'"]);

    let output = home.spawn("run plan.toml --drive disk").wait();
    // The read-only flag outlives the device, and would pass to the next one that gets its name. So
    // the flag is cleared before any assertion can fail.
    run_program(&format!("blockdev --setrw {}", device.path));

    assert_eq!(output.status, Some(3));
    assert!(output.stdout.contains("read-only"), "{}", output.stdout);
    assert_eq!(home.json("drives")["drives"][0]["state"], "local");
}

/// A temporary value for one of a loop device's attributes in sysfs. Dropping it restores the old
/// value, which matters because a loop device's queue outlives its file.
struct SysfsOverride {
    path: PathBuf,
    old_value: String,
}

impl SysfsOverride {
    fn new(device: &LoopDevice, attribute: &str, value: &str) -> Self {
        let path = device.attribute(attribute);
        let old_value = fs::read_to_string(&path).unwrap();
        fs::write(&path, value).unwrap();
        Self { path, old_value }
    }
}

impl Drop for SysfsOverride {
    fn drop(&mut self) {
        let _ = fs::write(&self.path, &self.old_value);
    }
}

/// Returns the text of the `io-resized` note on `step`, if the step has one.
fn resize_note<'a>(report: &'a Value, step: &str) -> Option<&'a str> {
    let notes = list(&row(report, step)["notes"]);
    let note = notes.iter().find(|note| note["code"] == "io-resized")?;
    note["text"].as_str()
}

#[test]
#[ignore = "needs root and losetup"]
fn a_run_records_the_kernels_settings_and_notes_the_sizes_that_the_drive_got() {
    let home = home!();
    let device = enroll_disk(&home, "");
    home.write_plan(&[
        "name = 'small', do = 'sequential-write', block_size = '4KiB', queue_depth = 32, \
         bytes = '32MiB'",
        "name = 'large', do = 'sequential-write', block_size = '1MiB', bytes = '32MiB'",
    ]);

    // With these settings, the kernel merges the small writes and splits the large ones.
    let _size_limit = SysfsOverride::new(&device, "queue/max_sectors_kb", "128");
    let _merging = SysfsOverride::new(&device, "queue/nomerges", "0");
    let report = home.json("run plan.toml --drive disk");
    let small_note = resize_note(&report, "small").unwrap();
    assert!(small_note.contains("merged the I/Os: the plan asked for 4KiB"), "{small_note}");
    let large_note = resize_note(&report, "large").unwrap();
    assert!(large_note.contains("asked for 1MiB, and the drive got 128KiB"), "{large_note}");

    let _no_merging = SysfsOverride::new(&device, "queue/nomerges", "2");
    let report = home.json("run plan.toml --drive disk");
    assert_eq!(resize_note(&report, "small"), None);

    let setup = &report["drives"][0]["setup"];
    assert_eq!(setup["nomerges"], 2);
    assert_eq!(setup["max_sectors_kb"], 128);
    // The kernel lists all of its schedulers, and puts brackets round the one in use.
    let schedulers = fs::read_to_string(device.attribute("queue/scheduler")).unwrap();
    assert!(schedulers.contains(&format!("[{}]", setup["scheduler"].as_str().unwrap())));
    assert!(home.run("report 2", 0).stdout.contains("nomerges 2, max_sectors_kb 128"));
}

#[test]
#[ignore = "needs root and losetup"]
fn each_sync_write_and_each_trim_of_a_mix_reaches_the_kernel() {
    let home = home!();
    let device = enroll_disk(&home, "");
    // A step with TRIMs runs on the thread pool, and one without runs on io_uring.
    for trims in ["0%", "10%"] {
        home.write_plan(&[&format!(
            "do = 'random-mixed', trims = '{trims}', sync = true, bytes = '2MiB'"
        )]);
        let before = device.counts();
        let report = home.json("run plan.toml --drive disk");
        let kernel = device.counts().since(before);

        // A loop device has no FUA, so Linux flushes it after each sync write.
        assert!(kernel.flushes >= total(&report, "write", "ios"), "{kernel:?}");
        assert_eq!(kernel.bytes_written, total(&report, "write", "bytes"));
        assert_eq!(kernel.bytes_discarded, total(&report, "trim", "bytes"));
        assert_eq!(resize_note(&report, "random-mixed"), None);
    }
}
