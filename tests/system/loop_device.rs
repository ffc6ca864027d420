//! Real block I/O, on loop devices that each test makes over a file of its own.

use std::collections::HashSet;
use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::process::Command;

use serde_json::Value;
use ssdrig_tests::host::{Loop, Mount, system};
use ssdrig_tests::{Home, codes, column, home, list, number, row};

/// A loop device over `backing.img`, of 64 MiB.
fn attach(home: &Home, flags: &str) -> Loop {
    Loop::new(home.path("backing.img"), 64 << 20, flags)
}

fn enrolled(home: &Home, flags: &str) -> Loop {
    let device = attach(home, flags);
    home.run(&format!("enroll {} --name disk --yes", device.device), 0);
    device
}

fn sum(report: &Value, direction: &str, key: &str) -> f64 {
    list(&report["results"]).iter().filter_map(|row| row[direction][key].as_f64()).sum()
}

#[test]
#[ignore = "needs root and losetup"]
fn torture_takes_the_tuned_path_and_its_counts_are_the_kernels() {
    let home = home!();
    let device = enrolled(&home, "");
    let before = device.counts();
    let report =
        home.json("run torture --drive disk --set torture.duration=2s --set probe.bytes=32MiB");
    assert_eq!(row(&report, "torture")["engine"], "io_uring");
    assert!(!report.to_string().contains("page-cache"));
    assert_eq!(list(&row(&home.json("report 1 --samples"), "torture")["samples"]).len(), 2);

    let after = device.counts();
    let ours = [
        sum(&report, "write", "ios"),
        sum(&report, "write", "bytes"),
        sum(&report, "trim", "bytes"),
    ];
    assert_eq!(
        ["writes", "bytes written", "bytes discarded"].map(|key| after[key] - before[key]),
        ours
    );
    assert!(device.backing.metadata().unwrap().blocks() * 512 < 33 << 20);
    assert_eq!(
        HashSet::<&[u8]>::from_iter(home.read("backing.img")[..32 << 20].chunks(512)).len(),
        65_536
    );
    home.run("run torture --drive disk --shorten 36000 --set probe.bytes=1MiB", 0);
}

#[test]
#[ignore = "needs root and losetup"]
fn blocks_smaller_than_the_sector_are_skipped_with_the_reason() {
    let home = home!();
    let _device = enrolled(&home, "--sector-size 4096");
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
    let device = enrolled(&home, "");
    let path = device.device.clone();
    system(&format!("mkfs.ext4 -q {path}"));
    home.run("run torture --drive disk", 4)
        .said("ext4 file system, made or used since it was enrolled");
    home.run(&format!("enroll {path} --name disk --yes"), 4).said("ext4").said("--overwrite");
    home.run(&format!("enroll {path} --name disk --yes --overwrite"), 0);

    let _mount = Mount::new(&path, home.path("mounted"));
    std::os::unix::fs::symlink(&path, home.path("link")).unwrap();
    home.write("mounted/precious", "data");
    home.run("run torture --drive disk", 4).said("is mounted on");
    home.run("enroll link --name other --yes --overwrite", 4).said("is mounted on");
    home.run("enroll backing.img --name other --yes --overwrite", 4)
        .said(&format!("{path} is attached"));
    assert_eq!(home.read("mounted/precious"), b"data");
}

#[test]
#[ignore = "needs root, losetup, sfdisk and mkfs.ext4"]
fn a_disk_with_a_mounted_partition_is_refused() {
    let home = home!();
    let device = attach(&home, "--partscan");
    let (path, partition) = (device.device.clone(), format!("{}p1", device.device));
    home.write("table", "label: gpt\n,\n");
    let table = File::open(home.path("table")).unwrap();
    assert!(
        Command::new("sfdisk").args(["--quiet", &path]).stdin(table).status().unwrap().success()
    );
    system(&format!("partx --update {path}"));
    home.run(&format!("enroll {path} --name disk --yes"), 4).said("a GPT partition table");
    home.run(&format!("enroll {partition} --name disk --yes"), 4).said("is a partition");
    system(&format!("mkfs.ext4 -q {partition}"));
    let _mount = Mount::new(&partition, home.path("mounted"));
    home.run(&format!("enroll {path} --name disk --yes --overwrite"), 4)
        .said(&format!("{partition} is mounted"));
}

#[test]
#[ignore = "needs root and losetup"]
fn a_stranger_that_takes_the_devices_name_is_untouched() {
    let home = home!();
    let device = enrolled(&home, "");
    home.write("stranger.img", vec![7; 64 << 20]);
    system(&format!("losetup --detach {}", device.device));
    system(&format!("losetup {} {}", device.device, home.path("stranger.img").display()));
    home.run("run torture --drive disk", 4).said("was detached");
    assert!(home.read("stranger.img").iter().all(|byte| *byte == 7));
}

#[test]
#[ignore = "needs root, losetup and mkfs.ext4"]
fn a_running_drive_cannot_be_formatted_and_one_that_is_pulled_fails_its_run() {
    let home = home!();
    let device = enrolled(&home, "");
    let run =
        home.spawn("run torture --drive disk --set probe.bytes=1MiB --set torture.span=50% --json");
    home.await_samples(1, "torture", 1);
    assert!(
        !Command::new("mkfs.ext4").args(["-q", &device.device]).output().unwrap().status.success()
    );

    File::create(&device.backing).unwrap();
    // Writes may grow the file again, but they keep to its first half.
    system(&format!("losetup --set-capacity {}", device.device));
    let report = run.ends_with(1).json();
    assert_eq!(row(&report, "torture")["notes"][0]["code"], "drive-lost");
    assert!(number(&row(&report, "torture")["write"]["ios"]) > 0.0);
}

#[test]
#[ignore = "needs root and losetup"]
fn workers_warm_ups_and_verifying_are_counted_as_the_kernel_counts_them() {
    let home = home!();
    let device = enrolled(&home, "");
    let mixed = "do = 'random-mixed', workers = 3, queue_depth = 8, warmup = '0.2s', duration = '0.5s', verify = true";
    home.plan(&["do = 'fill'", mixed, "do = 'verify'"]);
    // What a run reads to see what the drive holds is not a step's.
    let before = device.counts();
    home.run("check plan.toml --drive disk", 0);
    let checked = device.counts();
    let report = home.json("run plan.toml --drive disk");
    let (after, warmup) = (device.counts(), &row(&report, "random-mixed")["warmup"]);
    for (direction, ios, bytes) in
        [("read", "reads", "bytes read"), ("write", "writes", "bytes written")]
    {
        let warmed = number(&warmup[format!("{direction}_bytes")]);
        let ours = [
            sum(&report, direction, "ios") + warmed / 4096.0,
            sum(&report, direction, "bytes") + warmed,
        ];
        assert_eq!(
            [ios, bytes].map(|key| after[key] - 2.0 * checked[key] + before[key]),
            ours,
            "{direction}"
        );
    }
}

#[test]
#[ignore = "needs root, losetup, mkfs.ext4 and fsfreeze"]
fn a_hung_drive_is_quarantined_and_the_other_bay_and_the_agent_go_on() {
    let home = home!();
    let under = attach(&home, "");
    system(&format!("mkfs.ext4 -q {}", under.device));
    let mount = Mount::new(&under.device, home.path("mounted"));
    let device = Loop::new(home.path("mounted/inner.img"), 16 << 20, "");
    home.run(&format!("enroll {} --name hangs --yes", device.device), 0);
    home.enroll_file("works", "8MiB");
    home.configure("io_timeout = '5s'");
    let _daemons = (home.coordinator(), home.agent("--name rig"));
    home.plan(&[
        "do = 'random-write', queue_depth = 4, rate = '500 IOPS', duration = '10s'",
        "do = 'flush'",
    ]);
    let run = home.spawn(
        "submit plan.toml --on host=rig --count all --set target.together=true --wait --json",
    );
    home.await_samples(1, "random-write", 1);

    let _frozen = mount.freeze();
    let report = run.ends_with(1).json();
    assert_eq!(column(&report["results"], "status"), ["failed", "skipped", "done", "done"]);
    assert!(
        codes(&report, "random-write")[0] == "drive-hung"
            && number(&row(&report, "random-write")["write"]["ios"]) > 0.0
    );
    home.run("submit plan.toml --on drive=works --shorten 100 --wait", 0);
    assert!(home.run("submit plan.toml --on drive=hangs --wait", 4).stdout.contains("quarantined"));
}

#[test]
#[ignore = "needs root"]
fn a_full_file_system_is_the_rigs_failure_and_not_the_drives() {
    let home = home!();
    let _mount = Mount::new("-t tmpfs -o size=4m tmpfs", home.path("small"));
    home.run("enroll small/disk.img --name disk --create 8MiB --yes", 0);
    home.plan(&["do = 'fill'"]);
    assert!(home.run("run plan.toml --drive disk", 3).stdout.contains("is full"));
    home.run("run plan.toml --drive disk --set fill.span=1MiB", 0);
}

#[test]
#[ignore = "needs root"]
fn a_drive_of_122_tb_takes_no_more_memory_and_one_whose_ledger_cannot_fit_is_refused() {
    let home = home!();
    let _mount = Mount::new("-t tmpfs tmpfs", home.path("memory"));
    let random = "do = 'random-write', queue_depth = 32, bytes = '64MiB'";
    home.plan(&[
        "do = 'sequential-write', bytes = '8MiB'",
        "do = 'verify'",
        random,
        &format!("{random}, permutation = true"),
    ]);
    let [small, huge] = [("small", "64MiB"), ("huge", "122TB")].map(|(name, size)| {
        home.run(&format!("enroll memory/{name} --name {name} --create {size} --yes"), 0);
        home.usage(&mut home.command(&format!("run plan.toml --drive {name}"))).peak_bytes
    });
    assert!(huge < small + (8 << 20), "{huge} against {small}");
    home.plan(&[
        &format!("{random}, matrix.data = ['10%', '20%', '30%', '40%', '50%']"),
        "do = 'verify'",
    ]);
    home.run("run plan.toml --drive huge", 4).said("4 bytes for each block");
}

#[test]
#[ignore = "needs root and losetup"]
fn a_read_only_device_is_named_before_the_first_write_and_can_still_be_read() {
    let home = home!();
    let device = attach(&home, "--read-only");
    home.run(&format!("enroll {} --name disk --yes", device.device), 0).said("it is read-only");
    home.plan(&["do = 'sequential-read', bytes = '1MiB'", "do = 'fill'"]);
    for command in ["check", "run"] {
        home.run(&format!("{command} plan.toml --drive disk"), 4).said("it is read-only");
    }
    home.plan(&["do = 'sequential-read', bytes = '1MiB'"]);
    home.run("run plan.toml --drive disk", 0);
}

#[test]
#[ignore = "needs root and losetup"]
fn a_device_that_is_made_read_only_in_a_run_is_the_rigs_failure() {
    let home = home!();
    let device = enrolled(&home, "");
    home.configure("hook.protect.command = ['/usr/sbin/blockdev', '--setro', '{device}']");
    home.plan(&["do = 'hook', hook = 'protect'", "do = 'fill'"]);
    let ended = home.spawn("run plan.toml --drive disk").wait();
    // The flag outlives the device, and would be on the next one to get its name.
    system(&format!("blockdev --setrw {}", device.device));
    assert_eq!(ended.status, Some(3));
    assert!(ended.stdout.contains("read-only"), "{}", ended.stdout);
    assert_eq!(home.json("drives")["drives"][0]["state"], "local");
}

/// Sets an attribute of a device until it is dropped. A loop device's queue outlives its file.
struct Setting {
    path: PathBuf,
    before: String,
}

impl Setting {
    fn new(device: &Loop, attribute: &str, value: &str) -> Self {
        let path = device.attribute(attribute);
        let before = fs::read_to_string(&path).unwrap();
        fs::write(&path, value).unwrap();
        Self { path, before }
    }
}

impl Drop for Setting {
    fn drop(&mut self) {
        let _ = fs::write(&self.path, &self.before);
    }
}

#[test]
#[ignore = "needs root and losetup"]
fn a_run_records_the_kernels_settings_and_notes_the_sizes_that_the_drive_got() {
    let home = home!();
    let device = enrolled(&home, "");
    home.plan(&[
        "name = 'small', do = 'sequential-write', block_size = '4KiB', queue_depth = 32, bytes = '32MiB'",
        "name = 'large', do = 'sequential-write', block_size = '1MiB', bytes = '32MiB'",
    ]);
    let resized = |report: &Value, step| {
        let note =
            list(&row(report, step)["notes"]).iter().find(|it| it["code"] == "io-resized")?;
        note["text"].as_str().map(str::to_owned)
    };
    let _limit = Setting::new(&device, "queue/max_sectors_kb", "128");
    let _merging = Setting::new(&device, "queue/nomerges", "0");
    let report = home.json("run plan.toml --drive disk");
    assert!(
        resized(&report, "small").unwrap().contains("merged the I/Os: the plan asked for 4KiB")
    );
    assert!(
        resized(&report, "large").unwrap().contains("asked for 1MiB, and the drive got 128KiB")
    );

    let _no_merging = Setting::new(&device, "queue/nomerges", "2");
    let report = home.json("run plan.toml --drive disk");
    assert_eq!(resized(&report, "small"), None);
    let setup = &report["drives"][0]["setup"];
    assert_eq!([&setup["nomerges"], &setup["max_sectors_kb"]], [2, 128]);
    let schedulers = fs::read_to_string(device.attribute("queue/scheduler")).unwrap();
    assert!(schedulers.contains(&format!("[{}]", setup["scheduler"].as_str().unwrap())));
    assert!(home.run("report 2", 0).stdout.contains("nomerges 2, max_sectors_kb 128"));
}
