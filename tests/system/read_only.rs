//! Tests of `ssdrig bench` and of read-only enrolments, on devices and file systems that each test
//! makes for itself.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::process::Command;

use ssdrig_tests::host::{LoopDevice, Mount, run_program};
use ssdrig_tests::{Home, column, home, list, note_codes, row};

use crate::guest_drives::{device_path, in_guest, read_first_mib};

/// The id of the user `nobody`.
const USER_ID: u32 = 65534;

/// The kinds of step that a read-only device must refuse, and that `--do` can make by itself.
const CHANGING_KINDS: [&str; 6] = ["random-write", "fill", "trim", "random-trim", "purge", "flush"];

/// Returns the kernel's counts of the writes, discards and flushes that a device has been sent.
fn count_changes(device_path: &str) -> [u64; 3] {
    let name = device_path.trim_start_matches("/dev/");
    let stat = fs::read_to_string(format!("/sys/block/{name}/stat")).unwrap();
    let fields: Vec<u64> = stat.split_whitespace().map(|word| word.parse().unwrap()).collect();
    // The kernel's Documentation/block/stat.rst lists the fields.
    [fields[4], fields[11], fields[15]]
}

/// Benches `path` in every way, with and without a change, and asserts that the changes are refused.
fn bench_in_every_way(home: &Home, path: &str) {
    let report = home.json(&format!("bench {path} --duration 50ms"));
    assert_eq!(column(&report["results"], "status"), ["done"; 4]);
    for kind in CHANGING_KINDS {
        home.run(&format!("bench {path} --do {kind}"), 4).assert_stderr_has("ssdrig enroll");
    }
}

/// Attaches a loop device with one partition, and returns it with the partition's path.
fn attach_partitioned_disk(home: &Home) -> (LoopDevice, String) {
    let device = LoopDevice::new(home.path("backing.img"), 32 << 20, "--partscan");
    home.write("table", "label: gpt\n,\n");
    let table = File::open(home.path("table")).unwrap();
    let sfdisk = Command::new("sfdisk").args(["--quiet", &device.path]).stdin(table).status();
    assert!(sfdisk.unwrap().success());
    run_program(&format!("partx --update {}", device.path));
    let partition = format!("{}p1", device.path);
    (device, partition)
}

#[test]
#[ignore = "needs root and losetup"]
fn a_blank_device_gets_no_write_discard_or_flush_whether_or_not_it_is_enrolled() {
    let home = home!();
    let device = LoopDevice::new(home.path("backing.img"), 16 << 20, "--sector-size 4096");
    let path = &device.path;
    let changes_before = count_changes(path);

    let reads_before = device.counts();
    let report = home.json(&format!("bench {path} --do random-read --set bench.bytes=1MiB"));
    assert_eq!(row(&report, "bench")["read"]["ios"], 256);
    assert_eq!(device.counts().since(reads_before).reads, 256.0);
    assert_eq!(report["drives"][0]["sector_bytes"], 4096);

    bench_in_every_way(&home, path);
    home.run(&format!("health {path}"), 0);
    home.run(&format!("enroll {path} --name disk --yes"), 0);
    bench_in_every_way(&home, path);
    home.run(&format!("enroll {path} --name disk --read-only"), 0);
    bench_in_every_way(&home, path);
    home.run("run quick --drive disk --set plan.reads_only=true --shorten 100", 0);
    home.run("run quick --drive disk", 4);

    assert_eq!(count_changes(path), changes_before);
    assert_eq!(device.backing_file.metadata().unwrap().blocks(), 0);
}

#[test]
#[ignore = "needs root, losetup, sfdisk and mkfs.ext4"]
fn a_mounted_disk_its_partition_and_a_file_on_it_are_read_and_get_no_write() {
    let home = home!();
    let (device, partition) = attach_partitioned_disk(&home);
    let path = &device.path;
    run_program(&format!("mkfs.ext4 -q -E lazy_itable_init=0,lazy_journal_init=0 {partition}"));
    let _mount = Mount::new(&format!("-o strictatime {partition}"), home.path("mounted"));
    home.write("mounted/precious", vec![7; 2 << 20]);
    let sync = format!("sync --file-system {}", home.path("mounted").display());
    run_program(&sync);
    let changes_before = count_changes(path);

    for target in [path, &partition, "mounted/precious"] {
        bench_in_every_way(&home, target);
    }
    home.run(&format!("enroll {path} --name disk --read-only"), 0);
    home.run("run quick --drive disk --set plan.reads_only=true --shorten 100", 0);
    assert_eq!(count_changes(path), changes_before);

    // The file system has nothing waiting to be written either, such as an access time.
    let before_sync = device.counts();
    run_program(&sync);
    assert_eq!(device.counts().since(before_sync).bytes_written, 0.0);
    // A GPT takes 1 MiB at each end of the disk.
    assert_eq!(home.json("report 2")["drives"][0]["capacity_bytes"], 30 << 20);
}

#[test]
#[ignore = "needs root and losetup"]
fn a_read_only_enrolment_covers_the_devices_above_it_and_the_file_under_it() {
    let home = home!();
    let assert_refused = |path: &str| {
        home.run(&format!("enroll {path} --name other --yes --overwrite"), 4)
            .assert_stderr_has("enrolled read-only, as disk");
    };
    let device = LoopDevice::new(home.path("backing.img"), 4 << 20, "");
    let attach = |backing: &str| LoopDevice {
        path: run_program(&format!("losetup --find --show {backing}")),
        backing_file: backing.into(),
    };
    let twin = attach(home.path("backing.img").to_str().unwrap());
    let stacked = attach(&device.path);
    // This is a second node for the same device.
    let number = fs::read_to_string(device.attribute("dev")).unwrap().replace(':', " ");
    run_program(&format!("mknod {} b {number}", home.path("node").display()));

    for enrolled in [device.path.as_str(), "backing.img"] {
        home.run(&format!("enroll {enrolled} --name disk --read-only"), 0);
        for path in [&device.path, &twin.path, &stacked.path, "node", "backing.img"] {
            assert_refused(path);
        }
        home.run("unenroll disk", 0);
    }
}

#[test]
#[ignore = "needs root, losetup and sfdisk"]
fn a_partition_of_a_drive_that_a_run_holds_is_not_read_even_from_another_home() {
    let home = home!();
    let (device, partition) = attach_partitioned_disk(&home);
    home.run(&format!("enroll {} --name disk --yes --overwrite", device.path), 0);
    home.write_plan(&["name = 'wait', do = 'random-read', rate = '10 IOPS', duration = '60s'"]);
    let _run = home.spawn("run plan.toml --drive disk");
    home.await_samples(1, "wait", 1);

    home.run("bench backing.img", 4).assert_stderr_has("because of drive disk");
    for home in [&home, &home!()] {
        home.run(&format!("bench {partition}"), 4).assert_stderr_has("run plan.toml");
    }
}

#[test]
#[ignore = "needs root, losetup and mkfs.ext4"]
fn a_user_benches_a_folder_and_a_killed_bench_gives_all_its_space_back() {
    let home = home!();
    let device = LoopDevice::new(home.path("backing.img"), 64 << 20, "");
    run_program(&format!("mkfs.ext4 -q {}", device.path));
    let _mount = Mount::new(&device.path, home.path("mounted"));
    fs::create_dir(home.path("mounted/own")).unwrap();
    home.write("mounted/shared", vec![7; 1 << 20]);
    for folder in ["", "mounted/own"] {
        chown(home.path(folder), Some(USER_ID), None).unwrap();
    }
    // The user may not be allowed into the folder in which the binary was built.
    fs::copy(env!("CARGO_BIN_EXE_ssdrig"), home.path("ssdrig")).unwrap();
    fs::set_permissions(home.path("ssdrig"), Permissions::from_mode(0o755)).unwrap();
    let as_user = |arguments: &str| {
        let mut command = Command::new(home.path("ssdrig"));
        command.args(arguments.split(' ')).current_dir(home.path(""));
        home.start(command.env("SSDRIG_HOME", home.path("state")).uid(USER_ID).gid(USER_ID))
    };
    let free_blocks = || rustix::fs::statvfs(home.path("mounted")).unwrap().f_bfree;
    let free_before = free_blocks();

    let report =
        as_user("bench mounted/own --size 8MiB --duration 50ms --json").assert_exit(0).json();
    assert_eq!(list(&report["results"]).len(), 9);
    assert!(!note_codes(&report, "fill").contains(&"page-cache"));
    as_user("bench mounted/shared --duration 50ms").assert_exit(0);
    as_user("bench mounted --size 8MiB").assert_exit(4).assert_stderr_has("that you can write to");
    as_user("bench mounted/own --size 48MiB").assert_exit(4).assert_stderr_has("nearly fill");
    for command in ["bench", "health"] {
        as_user(&format!("{command} {}", device.path))
            .assert_exit(4)
            .assert_stderr_has("such as root");
    }

    let bench = as_user("bench mounted/own --size 16MiB --do idle --duration 60s");
    bench.await_stderr("Testing");
    assert!(free_blocks() < free_before);
    drop(bench);
    ssdrig_tests::eventually("the space to come back", || free_blocks() == free_before);
    assert_eq!(fs::read_dir(home.path("mounted/own")).unwrap().count(), 0);
}

#[test]
#[ignore = "needs root, losetup and mkfs.ext4"]
fn a_file_system_whose_device_is_in_ram_is_pointed_out_too() {
    let home = home!();
    let _tmpfs = Mount::new("-t tmpfs -o size=64m tmpfs", home.path("ram"));
    home.run("bench ram --size 60MiB", 4).assert_stderr_has("give --size 57MiB or less");

    let device = LoopDevice::new(home.path("ram/backing.img"), 32 << 20, "");
    run_program(&format!("mkfs.ext4 -q {}", device.path));
    let _mount = Mount::new(&device.path, home.path("mounted"));
    for path in [device.path.as_str(), "mounted"] {
        let report =
            home.json(&format!("bench {path} --do random-read --size 2MiB --duration 20ms"));
        assert!(note_codes(&report, "bench").contains(&"in-ram"), "{path}");
    }
}

#[test]
#[ignore = "needs root"]
fn a_file_system_that_cannot_make_a_file_with_no_name_is_refused() {
    let home = home!();
    let _mount = Mount::new("-t mqueue none", home.path("queues"));
    home.run("bench queues --size 1MiB", 4).assert_stderr_has("cannot make a file with no name");
}

#[test]
#[ignore = "needs qemu"]
fn an_nvme_drive_gives_its_health_and_its_reads_by_path_and_is_never_formatted() {
    let devices = ["nvme,serial=fast,drive=a", "virtio-blk-pci,drive=b,addr=4"];
    in_guest(&devices, 2, |home| {
        let path = device_path(&home, "fast");
        let mut data = vec![7; 1 << 20];
        data[0] = 1;
        fs::write(&path, &data).unwrap();
        File::open(&path).unwrap().sync_all().unwrap();
        let changes_before = count_changes(&path);

        assert_eq!(home.json(&format!("health {path}"))["status"], "good");
        let report = home.json(&format!("bench {path} --do random-read --set bench.bytes=64KiB"));
        assert_eq!(report["drives"][0]["serial"], "fast");
        home.run(&format!("bench {path} --do purge"), 4);
        home.run(&format!("enroll {path} --name fast --read-only"), 0);
        assert_eq!(home.json("health fast")["status"], "good");
        for step in ["do = 'purge'", "do = 'random-read', bytes = '4KiB', write_cache = 'off'"] {
            home.write_plan(&[step]);
            home.run("run plan.toml --drive fast", 4).assert_stderr_has("enrolled read-only");
        }
        assert_eq!(count_changes(&path), changes_before);
        assert_eq!(read_first_mib(&path), data);

        // A disk with no serial number cannot be enrolled, but it can be read.
        home.run("bench /dev/vda --do random-read --set bench.bytes=64KiB", 0);
        home.run("bench /dev/vda --do fill", 4).assert_stderr_has("no serial number");
    });
}
