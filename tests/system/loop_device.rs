//! Real block I/O, on loop devices that each test makes over a file of its own.

use std::collections::HashSet;
use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::process::Command;
use std::sync::{Mutex, MutexGuard, PoisonError};

use serde_json::Value;
use ssdrig_tests::{Home, column, home, list, number, row};

/// One test at a time, so that a loop device that one detaches is not given to another meanwhile.
static TURN: Mutex<()> = Mutex::new(());

#[track_caller]
fn system(command: &str) -> String {
    let mut words = command.split_whitespace();
    let output = Command::new(words.next().unwrap()).args(words).output().unwrap();
    assert!(output.status.success(), "{command}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap().trim().to_owned()
}

struct Loop {
    device: String,
    backing: PathBuf,
    mount: Option<PathBuf>,
    _turn: MutexGuard<'static, ()>,
}

impl Loop {
    /// A 64 MiB device.
    fn new(home: &Home, flags: &str) -> Self {
        let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
        let backing = home.path("backing.img");
        File::create(&backing).unwrap().set_len(64 << 20).unwrap();
        let device = system(&format!("losetup --find --show {flags} {}", backing.display()));
        Self { device, backing, mount: None, _turn }
    }

    fn enrolled(home: &Home, flags: &str) -> Self {
        let device = Self::new(home, flags);
        home.run(&format!("enroll {} --name disk --yes", device.device), 0);
        device
    }

    fn mount(&mut self, home: &Home, device: &str) {
        let folder = self.mount.insert(home.path("mounted"));
        fs::create_dir(&folder).unwrap();
        system(&format!("mount {device} {}", folder.display()));
    }

    /// The kernel's own counts: writes (merged ones too), bytes written, and bytes discarded.
    fn counts(&self) -> [f64; 3] {
        let stat = fs::read_to_string(format!("/sys/block/{}/stat", &self.device[5..])).unwrap();
        let fields: Vec<f64> = stat.split_whitespace().map(|it| it.parse().unwrap()).collect();
        [fields[4] + fields[5], fields[6] * 512.0, fields[13] * 512.0]
    }
}

impl Drop for Loop {
    fn drop(&mut self) {
        self.mount.iter().for_each(|folder| drop(Command::new("umount").arg(folder).status()));
        let _ = Command::new("losetup").args(["--detach", &self.device]).status();
    }
}

fn sum(report: &Value, direction: &str, key: &str) -> f64 {
    list(&report["results"]).iter().filter_map(|row| row[direction][key].as_f64()).sum()
}

#[test]
#[ignore = "needs root and losetup"]
fn torture_takes_the_tuned_path_and_its_counts_are_the_kernels() {
    let home = home!();
    let device = Loop::enrolled(&home, "");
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
    assert_eq!([0, 1, 2].map(|index| after[index] - before[index]), ours);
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
    let _device = Loop::enrolled(&home, "--sector-size 4096");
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
    let mut device = Loop::enrolled(&home, "");
    let path = device.device.clone();
    system(&format!("mkfs.ext4 -q {path}"));
    home.run("run torture --drive disk", 4)
        .said("ext4 file system, made or used since it was enrolled");
    home.run(&format!("enroll {path} --name disk --yes"), 4).said("ext4").said("--overwrite");
    home.run(&format!("enroll {path} --name disk --yes --overwrite"), 0);

    device.mount(&home, &path);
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
    let mut device = Loop::new(&home, "--partscan");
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
    device.mount(&home, &partition);
    home.run(&format!("enroll {path} --name disk --yes --overwrite"), 4)
        .said(&format!("{partition} is mounted"));
}

#[test]
#[ignore = "needs root and losetup"]
fn a_stranger_that_takes_the_devices_name_is_untouched() {
    let home = home!();
    let device = Loop::enrolled(&home, "");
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
    let device = Loop::enrolled(&home, "");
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
