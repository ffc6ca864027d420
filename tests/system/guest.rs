//! Tests through the kernel's NVMe, AHCI, SCSI and USB drivers, on the emulated drives of a qemu
//! guest. The body of each test runs inside its own guest.

use std::fs::{self, File};
use std::os::unix::fs::{FileExt, PermissionsExt};

use serde_json::json;
use ssdrig_tests::host::{LoopDevice, Mount, run_program};
use ssdrig_tests::{Home, Signal, column, eventually, list, note_codes, number, row};

use crate::guest_drives::{
    ROOT_PORT_1, ROOT_PORT_2, await_drives, device_path, enroll, in_guest, is_first_mib_blank,
    plug_in_order, read_first_mib, scan_drive, unplug, unplug_file,
};

#[test]
#[ignore = "needs qemu"]
fn scan_describes_every_kind_of_drive_and_an_ambiguous_one_is_refused() {
    let devices = [
        ROOT_PORT_1,
        ROOT_PORT_2,
        // An ordinary NVMe drive, and one whose namespace belongs to a subsystem.
        "nvme,serial=plain,drive=a,bus=p1,logical_block_size=4096,physical_block_size=4096",
        "nvme-subsys,id=subsystem",
        "nvme,id=n,serial=shared,subsys=subsystem,bus=p2",
        "nvme-ns,drive=b,bus=n",
        // Two SATA drives that share a WWN, and two that share a serial number.
        "ide-hd,drive=c,bus=ide.0,serial=sata,model=A name of over sixteen letters,ver=FW123456,\
         wwn=0x5000000000000001",
        "ide-hd,drive=d,bus=ide.1,serial=samewwn,wwn=0x5000000000000001",
        "ide-hd,drive=e,bus=ide.2,serial=twin",
        "ide-hd,drive=f,bus=ide.3,serial=twin",
        // A USB stick, and a virtio disk that has no serial number.
        "qemu-xhci,addr=3",
        "usb-storage,drive=g,serial=stick",
        "virtio-blk-pci,drive=h,addr=4",
    ];
    in_guest(&devices, 8, |home| {
        println!("{}", home.run("scan", 0).stdout);
        assert_scan_describes_nvme_and_sata_drives(&home);

        // A drive that cannot be told from another cannot be enrolled.
        let twin = scan_drive(&home, "twin");
        assert_eq!(twin["state"], "ambiguous");
        let twin_path = twin["path"].as_str().unwrap();
        home.run(&format!("enroll {twin_path} --name twin --yes"), 4)
            .assert_stderr_has("same identity");
        home.run("enroll /dev/vda --name blank --yes", 4).assert_stderr_has("no serial number");

        let sata = enroll(&home, "sata");
        let same_wwn = enroll(&home, "samewwn");
        let shared = enroll(&home, "shared");
        home.run(&format!("enroll {sata} --name sata --yes --link backplane"), 0);
        assert_eq!(scan_drive(&home, "sata")["link"], "backplane");

        // Of the two drives that share a WWN, only the one that the run names is written.
        home.write_plan(&["do = 'fill', span = '1MiB'"]);
        home.run("run plan.toml --drive samewwn --drive shared", 0);
        assert!(is_first_mib_blank(&sata));
        assert!(!is_first_mib_blank(&same_wwn));
        assert!(!is_first_mib_blank(&shared));

        assert_usb_drive_runs_until_it_is_plugged_in_again(&home);
    });
}

fn assert_scan_describes_nvme_and_sata_drives(home: &Home) {
    let expected_drives = json!({
        "plain": {
            "bus": "nvme", "sector_bytes": 4096, "can_trim": true, "erase_methods": ["format"],
            "write_cache": "switchable", "link": "0000:00:01.0",
        },
        "shared": {
            "bus": "nvme", "sector_bytes": 512, "can_trim": true, "erase_methods": ["format"],
            "write_cache": "switchable", "link": "0000:00:02.0",
        },
        "sata": {
            "bus": "sata", "sector_bytes": 512, "can_trim": true, "erase_methods": [],
            "write_cache": "switchable", "link": "0000:00:1f.2",
            "model": "A name of over sixteen letters", "firmware": "FW123456",
        },
    });
    for (serial, expected_drive) in expected_drives.as_object().unwrap() {
        let drive = scan_drive(home, serial);
        for (key, expected) in expected_drive.as_object().unwrap() {
            assert_eq!(&drive[key], expected, "the {key} of {serial}");
        }
    }
}

fn assert_usb_drive_runs_until_it_is_plugged_in_again(home: &Home) {
    let scan = home.json("scan");
    let usb = list(&scan["drives"]).iter().find(|drive| drive["bus"] == "usb").unwrap();
    home.run(&format!("enroll {} --name usb --yes", usb["path"].as_str().unwrap()), 0);

    let report = home.json("run plan.toml --drive usb");
    assert_eq!(home.json("health usb")["status"], "unknown");
    assert_eq!(report["health"][0]["after"]["status"], "unknown");

    // Rebinding the USB controller's driver has the effect of pulling the stick and replacing it.
    for action in ["unbind", "bind"] {
        fs::write(format!("/sys/bus/pci/drivers/xhci_hcd/{action}"), "0000:00:03.0").unwrap();
    }
    await_drives(home, 8);
    home.run("run plan.toml --drive usb", 4).assert_stderr_has("enroll it again");
}

#[test]
#[ignore = "needs qemu"]
fn a_format_takes_only_its_own_namespace_and_an_erase_that_a_drive_lacks_is_refused() {
    let devices = [
        "nvme,id=n,serial=nvme",
        "nvme-ns,drive=a,bus=n,logical_block_size=4096,physical_block_size=4096",
        "nvme-ns,drive=b,bus=n",
        "ide-hd,drive=c,serial=sata",
    ];
    in_guest(&devices, 3, |home| {
        let nvme = enroll(&home, "nvme");
        let sata = enroll(&home, "sata");
        let other_namespace = if nvme.ends_with('1') { "/dev/nvme0n2" } else { "/dev/nvme0n1" };
        let other_data = vec![7; 1 << 20];
        fs::write(other_namespace, &other_data).unwrap();
        let sector_bytes = scan_drive(&home, "nvme")["sector_bytes"].clone();

        // The fill comes before the purge, so a refusal that came late would leave its data.
        home.write_plan(&["do = 'fill', span = '1MiB'", "do = 'purge', method = 'sanitize'"]);
        home.run("run plan.toml --drive nvme", 4).assert_stderr_has("cannot be erased by sanitize");
        home.run("run plan.toml --drive sata --set purge.method=secure-erase", 4)
            .assert_stderr_has("cannot be erased");
        assert!(is_first_mib_blank(&nvme));
        assert!(is_first_mib_blank(&sata));

        // A format erases the enrolled namespace, and keeps its sector size.
        let report = home.json("run plan.toml --drive nvme --set purge.method=format");
        assert_eq!(row(&report, "purge")["erased_by"], "format");
        assert_eq!(row(&report, "purge")["validity"], "valid");
        assert!(is_first_mib_blank(&nvme));
        assert_eq!(read_first_mib(other_namespace), other_data);
        assert_eq!(scan_drive(&home, "nvme")["sector_bytes"], sector_bytes);

        // The torture plan falls back to a discard on the drive that has no erase command.
        for (name, purge_notes) in [("nvme", vec![]), ("sata", vec!["purged-by-discard"])] {
            let report = home.json(&format!(
                "run torture --drive {name} --set torture.duration=1s --set probe.bytes=1MiB"
            ));
            assert_eq!(column(&report["results"], "status"), ["done"; 7]);
            assert_eq!(note_codes(&report, "purge"), purge_notes);
            assert_eq!(row(&report, "torture")["engine"], "io_uring");
        }
    });
}

/// A stand-in for smartctl that reports one more uncorrectable error each time that it is run. The
/// emulated drives themselves count no errors.
const SMARTCTL_WITH_RISING_ERRORS: &str = concat!(
    "#!/bin/sh\n",
    r#"echo >> asked; echo '{"smart_status": {"passed": true}, "ata_smart_attributes": "#,
    r#"{"table": [{"name": "Reported_Uncorrect", "raw": {"value": '$(wc -l < asked)'}}]}}'"#,
);

#[test]
#[ignore = "needs qemu"]
fn health_agrees_with_smartctl_and_a_rise_in_media_errors_fails_the_run() {
    in_guest(&["nvme,serial=nvme,drive=a", "ide-hd,drive=b,serial=sata"], 2, |home| {
        let nvme = enroll(&home, "nvme");
        enroll(&home, "sata");
        home.write_agent_config("health_interval = '0.3s'");
        home.write_plan(&["do = 'fill'", "do = 'idle', duration = '3s'"]);

        // ssdrig reads an NVMe drive's health itself, and asks smartctl for a SATA drive's.
        let report = home.json("run plan.toml --drive nvme --drive sata");
        let health = |name: &str| {
            list(&report["health"]).iter().find(|health| health["drive"] == name).unwrap()
        };
        let bytes_written =
            |phase: &str| health("nvme")[phase]["host_bytes_written"].as_f64().unwrap_or(0.0);
        let counted_bytes = bytes_written("after") - bytes_written("before");
        // The fill writes 64 MiB, and NVMe counts in units of 512,000 bytes.
        assert!((counted_bytes - f64::from(64 << 20)).abs() <= 512_000.0);
        assert!(!list(&health("nvme")["during"]).is_empty());
        assert_eq!(health("sata")["after"]["passed"], true);

        let smartctl_json = run_program(&format!("smartctl --json --health --attributes {nvme}"));
        home.write("smartctl.json", smartctl_json);
        assert_eq!(home.json("health nvme"), home.json("health --from smartctl.json"));

        home.write("smartctl", SMARTCTL_WITH_RISING_ERRORS);
        fs::set_permissions(home.path("smartctl"), PermissionsExt::from_mode(0o755)).unwrap();
        let mut command = home.command("run plan.toml --drive sata --shorten 100");
        command.env("PATH", format!("{}:/busybox", home.path("").display()));
        let stdout = home.start(&mut command).assert_exit(1).stdout;
        assert!(stdout.contains("its media errors rose from 1 to"), "{stdout}");
        assert!(stdout.contains("doubtful"), "{stdout}");
        home.run("run plan.toml --drive sata", 4).assert_stderr_has("quarantined");
    });
}

#[test]
#[ignore = "needs qemu"]
fn the_write_cache_is_set_recorded_and_restored_even_after_a_kill() {
    in_guest(&["nvme,serial=nvme,drive=a", "ide-hd,drive=b,serial=sata"], 2, |home| {
        // Another program reads each drive's setting, so the test does not rely on ssdrig for it.
        for (name, query, output_if_on) in
            [("nvme", "nvme get-feature -f 6", "0x00000001"), ("sata", "hdparm -W", "(on)")]
        {
            let path = enroll(&home, name);
            let is_cache_on = || run_program(&format!("{query} {path}")).contains(output_if_on);
            home.write_plan(&[
                "do = 'fill', span = '1MiB', matrix.write_cache = ['on', 'off']",
                "do = 'verify'",
                "do = 'random-write', bytes = '4KiB', write_cache = 'off'",
            ]);

            let report = home.json(&format!("run plan.toml --drive {name}"));
            assert_eq!(column(&report["results"], "write_cache"), ["on", "off", "on", "off"]);
            assert!(is_cache_on());

            // This time the last step is endless, and the run is killed while the cache is off.
            let run = home.spawn(&format!(
                "run plan.toml --drive {name} --set random-write.bytes=1TB \
                 --set random-write.rate=10iops"
            ));
            run.await_stderr("[4/4]");
            eventually("the cache to be off", || !is_cache_on());
            run.signal(Signal::KILL);
            drop(run);

            // The next run on the drive restores the setting.
            home.write_plan(&["do = 'flush'"]);
            home.run(&format!("run plan.toml --drive {name}"), 0);
            assert!(is_cache_on());
        }
    });
}

#[test]
#[ignore = "needs qemu"]
fn a_drive_is_followed_through_a_pull_a_new_name_and_a_power_cycle() {
    let devices = [
        ROOT_PORT_1,
        ROOT_PORT_2,
        "nvme,serial=ours,drive=slow,bus=p1",
        "nvme,serial=stranger,drive=b,bus=p2",
    ];
    in_guest(&devices, 2, |home| {
        let original_path = enroll(&home, "ours");
        let _daemons = (home.start_coordinator(), home.start_agent("--name rig"));
        home.write_plan(&["do = 'random-write', duration = '1h', queue_depth = 4"]);
        let run = home.spawn("submit plan.toml --on drive=ours --wait --json");
        // The slow drive must be the limit, so the test's polling yields the guest's one CPU to the
        // agent.
        rustix::process::nice(19).unwrap();
        home.await_samples(1, "random-write", 1);

        // Pulling the drive fails the run, which keeps what it had measured.
        unplug(1);
        let report = run.assert_exit(1).json();
        let cut_short = row(&report, "random-write");
        assert_eq!(note_codes(&report, "random-write"), ["drive-lost"], "{cut_short}");
        assert!(number(&cut_short["write"]["ios"]) > 0.0, "{cut_short}");
        home.run("release ours", 0);
        eventually("the drive to be listed as missing", || {
            home.json("drives")["drives"][0]["state"] == "missing"
        });

        // Both drives come back in the order that gives the other one the enrolled drive's name.
        unplug(2);
        let ports = if original_path == "/dev/nvme0n1" { [2, 1] } else { [1, 2] };
        plug_in_order(&home, ports);
        assert_eq!(scan_drive(&home, "stranger")["path"], original_path);

        // A hook then removes the enrolled drive and brings it back, in the middle of a run.
        let power_cycle = format!("echo 1 > {}; echo 1 > /sys/bus/pci/rescan", unplug_file(1));
        home.write_agent_config(&format!(
            "hook.cut = {{ command = ['sh', '-c', '{power_cycle}'], effect = 'power-cycle' }}"
        ));
        home.write_plan(&[
            "do = 'fill', span = '4MiB'",
            "do = 'flush'",
            "do = 'hook', hook = 'cut'",
            "do = 'verify'",
        ]);
        let report = home.json("submit plan.toml --on drive=ours --wait");
        assert_eq!(row(&report, "verify")["verify"]["intact_bytes"], 4 << 20);
        assert!(is_first_mib_blank(&original_path), "the other drive was written");
    });
}

#[test]
#[ignore = "needs qemu"]
fn a_bad_sector_is_reported_with_its_address_and_a_dropped_write_is_found() {
    in_guest(&["nvme,serial=nvme,drive=bad", "nvme,serial=under,drive=b"], 2, |home| {
        // The image called `bad` fails at sector 4096, which is byte 2,097,152.
        let path = device_path(&home, "nvme");
        home.run(&format!("enroll {path} --name nvme --yes"), 4).assert_stderr_has("--overwrite");
        home.run(&format!("enroll {path} --name nvme --yes --overwrite"), 0);
        home.write_plan(&["do = 'fill', queue_depth = 1"]);

        let report = home.run("run plan.toml --drive nvme --json", 1).json();
        let note = report["results"][0]["notes"][0]["text"].as_str().unwrap();
        assert!(note.contains("at byte 2097152 failed"), "{note}");

        // These are two tables for a device-mapper volume of 8 MiB. With the second, the volume
        // silently drops writes to its last 4 MiB.
        let under = device_path(&home, "under");
        home.write("healthy", format!("0 16384 linear {under} 0"));
        home.write(
            "flaky",
            format!("0 8192 linear {under} 0\n8192 8192 flakey {under} 8192 0 600 1 drop_writes"),
        );
        let healthy_table = home.path("healthy");
        run_program(&format!("dmsetup --noudevsync create volume {}", healthy_table.display()));

        // A loop device gives the volume an identity, so that it can be enrolled.
        let device = run_program("losetup --find --show --direct-io=on /dev/dm-0");
        home.run(&format!("enroll {device} --name flaky --yes"), 0);
        home.write_agent_config(
            "hook.break.command = ['sh', '-c', \
             '/bin/dmsetup reload volume flaky && /bin/dmsetup --noudevsync resume volume']",
        );
        home.write_plan(&[
            "do = 'fill'",
            "do = 'hook', hook = 'break'",
            "do = 'fill'",
            "do = 'verify'",
        ]);

        let report = home.run("run plan.toml --drive flaky --json", 1).json();
        assert_eq!(
            row(&report, "verify")["verify"]["stale"],
            json!([{"offset": 4 << 20, "bytes": 4 << 20, "belongs_at": null}])
        );
    });
}

#[test]
#[ignore = "needs qemu"]
fn a_drive_under_a_volume_an_array_swap_or_a_mount_is_refused_and_a_hook_may_mount_it() {
    in_guest(&["nvme,serial=nvme,drive=a"], 1, |home| {
        let path = enroll(&home, "nvme");
        let assert_refused = |reason: &str| {
            home.run("run torture --drive nvme", 4).assert_stderr_has(reason);
            home.run(&format!("enroll {path} --name nvme --yes --overwrite"), 4)
                .assert_stderr_has(reason);
            assert!(scan_drive(&home, "nvme")["users"].to_string().contains(reason));
        };

        home.write("table", format!("0 8192 linear {path} 0"));
        let table = home.path("table");
        run_program(&format!("dmsetup --noudevsync create vg-data {}", table.display()));
        assert_refused("is part of vg-data");
        run_program("dmsetup --noudevsync remove vg-data");

        // This array has no metadata, so only the kernel knows that the drive belongs to it.
        fs::write("/sys/module/md_mod/parameters/new_array", "md7").unwrap();
        fs::write("/sys/block/md7/md/metadata_version", "none").unwrap();
        let device_number = fs::read("/sys/block/nvme0n1/dev").unwrap();
        fs::write("/sys/block/md7/md/new_dev", device_number).unwrap();
        assert_refused("is part of md7");
        fs::write("/sys/block/md7/md/array_state", "clear").unwrap();
        assert!(is_first_mib_blank(&path));

        home.write(
            "bench.sh",
            "export PATH=/bin:/busybox; \
             mkfs.ext4 -qF $1 && mkdir -p app && mount $1 app && umount app && echo 42",
        );
        home.write_agent_config(
            "hook.app = { command = ['sh', 'bench.sh', '{device}'], effect = 'uses', \
             score = 'points' }",
        );
        home.write_plan(&["do = 'hook', hook = 'app'", "do = 'sequential-read', bytes = '1MiB'"]);
        // The file system that the hook leaves behind must not stop the second run.
        for _ in 0..2 {
            let report = home.json("run plan.toml --drive nvme");
            assert_eq!(report["results"][0]["score"]["value"], 42.0);
        }

        let mount = Mount::new(&path, home.path("mounted"));
        assert_refused("is mounted on");
        drop(mount);

        run_program(&format!("mkswap {path}"));
        run_program(&format!("swapon {path}"));
        assert_refused("is swap");
    });
}

#[test]
#[ignore = "needs qemu"]
fn a_trim_of_terabytes_is_split_and_covers_its_span_exactly() {
    const CAPACITY_BYTES: u64 = 3_840_755_982_336;
    const BLOCK_BYTES: u64 = 4096;
    // The trim leaves out the first block and the last.
    const SPAN_BYTES: u64 = CAPACITY_BYTES - 2 * BLOCK_BYTES;

    in_guest(&[], 0, |home| {
        let device = LoopDevice::new(home.path("huge.img"), CAPACITY_BYTES, "");
        fs::write(device.attribute("queue/discard_max_bytes"), (2u64 << 30).to_string()).unwrap();

        // Blocks are marked on both sides of each end of the span, and where a count of bytes or of
        // sectors would overflow 32 bits.
        let last_block = CAPACITY_BYTES - BLOCK_BYTES;
        let offsets = [0, BLOCK_BYTES, 1 << 32, 1 << 41, last_block - BLOCK_BYTES, last_block];
        let file = File::options().read(true).write(true).open(&device.path).unwrap();
        for offset in offsets {
            file.write_all_at(&[7; BLOCK_BYTES as usize], offset).unwrap();
        }
        drop(file);
        home.run(&format!("enroll {} --name disk --yes --overwrite", device.path), 0);
        home.write_plan(&[&format!("do = 'trim', offset = '4KiB', span = '{SPAN_BYTES}B'")]);

        let report = home.json("run plan.toml --drive disk");

        assert_eq!(number(&report["results"][0]["trim"]["bytes"]), SPAN_BYTES as f64);
        assert_eq!(device.counts().bytes_discarded, SPAN_BYTES as f64);
        let backing_file = File::open(&device.backing_file).unwrap();
        let byte_at = |offset| {
            let mut byte = [0];
            backing_file.read_exact_at(&mut byte, offset).unwrap();
            byte[0]
        };
        assert_eq!(offsets.map(byte_at), [7, 0, 0, 0, 0, 7]);
    });
}
