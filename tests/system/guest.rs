//! The kernel's NVMe, AHCI, SCSI and USB drivers, on the emulated drives of a guest.

use std::fs;
use std::os::unix::fs::{FileExt, PermissionsExt};

use serde_json::{Value, json};
use ssdrig_tests::host::{Loop, Mount, system};
use ssdrig_tests::{Home, Signal, codes, column, eventually, guest, home, list, number, row};

/// Runs `test` in a guest, once it has found this many `drives` on its `devices`.
pub fn in_guest(devices: &[&str], drives: usize, test: impl FnOnce(Home)) {
    guest::run(env!("CARGO_BIN_EXE_ssdrig"), devices, || {
        let home = home!();
        await_drives(&home, drives);
        test(home);
    });
}

pub fn await_drives(home: &Home, count: usize) {
    eventually("the drives", || list(&home.json("scan")["drives"]).len() == count);
}

/// What `scan` says of the first drive with this serial number.
pub fn scanned(home: &Home, serial: &str) -> Value {
    list(&home.json("scan")["drives"])
        .iter()
        .find(|drive| drive["serial"] == serial)
        .expect(serial)
        .clone()
}

/// Enrolls the drive with this serial number under that name, and returns its path.
pub fn enroll(home: &Home, serial: &str) -> String {
    let path = scanned(home, serial)["path"].as_str().unwrap().to_owned();
    home.run(&format!("enroll {path} --name {serial} --yes"), 0);
    path
}

pub fn first_mebibyte(path: &str) -> Vec<u8> {
    let mut data = vec![0; 1 << 20];
    fs::File::open(path).unwrap().read_exact_at(&mut data, 0).map(|()| data).unwrap()
}

pub const PORTS: [&str; 2] =
    ["pcie-root-port,id=p1,chassis=1,addr=1", "pcie-root-port,id=p2,chassis=2,addr=2"];
const UNPLUG: &str = "/sys/bus/pci/devices/0000:01:00.0/remove";
const RESCAN: &str = "/sys/bus/pci/rescan";

#[test]
#[ignore = "needs qemu"]
fn scan_describes_every_kind_of_drive_and_an_ambiguous_one_is_refused() {
    let devices = [
        PORTS[0],
        PORTS[1],
        "nvme,serial=plain,drive=a,bus=p1,logical_block_size=4096,physical_block_size=4096",
        "nvme-subsys,id=subsystem",
        "nvme,id=n,serial=shared,subsys=subsystem,bus=p2",
        "nvme-ns,drive=b,bus=n",
        "ide-hd,drive=c,bus=ide.0,serial=sata,model=A name of over sixteen letters,ver=FW123456,wwn=0x5000000000000001",
        "ide-hd,drive=d,bus=ide.1,serial=samewwn,wwn=0x5000000000000001",
        "ide-hd,drive=e,bus=ide.2,serial=twin",
        "ide-hd,drive=f,bus=ide.3,serial=twin",
        "qemu-xhci,addr=3",
        "usb-storage,drive=g,serial=stick",
        "virtio-blk-pci,drive=h,addr=4",
    ];
    in_guest(&devices, 8, |home| {
        println!("{}", home.run("scan", 0).stdout);
        let keys = ["bus", "sector_bytes", "can_trim", "erase_methods", "write_cache", "link"];
        let facts = |serial| json!(keys.map(|key| scanned(&home, serial)[key].clone()));
        assert_eq!(
            facts("plain"),
            json!(["nvme", 4096, true, ["format"], "switchable", "0000:00:01.0"])
        );
        assert_eq!(
            facts("shared"),
            json!(["nvme", 512, true, ["format"], "switchable", "0000:00:02.0"])
        );
        assert_eq!(facts("sata"), json!(["sata", 512, true, [], "switchable", "0000:00:1f.2"]));
        let sata = scanned(&home, "sata");
        assert_eq!(
            [&sata["model"], &sata["firmware"]],
            ["A name of over sixteen letters", "FW123456"]
        );

        let twin = scanned(&home, "twin");
        assert_eq!(twin["state"], "ambiguous");
        home.run(&format!("enroll {} --name twin --yes", twin["path"].as_str().unwrap()), 4)
            .said("same identity");
        home.run("enroll /dev/vda --name blank --yes", 4).said("no serial number");
        let paths = ["sata", "samewwn", "shared"].map(|serial| enroll(&home, serial));
        home.run(&format!("enroll {} --name sata --yes --link backplane", paths[0]), 0);
        assert_eq!(scanned(&home, "sata")["link"], "backplane");
        home.plan(&["do = 'fill', span = '1MiB'"]);
        home.run("run plan.toml --drive samewwn --drive shared", 0);
        assert_eq!(
            paths.map(|path| first_mebibyte(&path) == vec![0; 1 << 20]),
            [true, false, false]
        );

        let usb = list(&home.json("scan")["drives"])
            .iter()
            .find(|it| it["bus"] == "usb")
            .unwrap()
            .clone();
        home.run(&format!("enroll {} --name usb --yes", usb["path"].as_str().unwrap()), 0);
        let report = home.json("run plan.toml --drive usb");
        assert_eq!(
            [&home.json("health usb")["status"], &report["health"][0]["after"]["status"]],
            ["unknown"; 2]
        );
        for action in ["unbind", "bind"] {
            fs::write(format!("/sys/bus/pci/drivers/xhci_hcd/{action}"), "0000:00:03.0").unwrap();
        }
        await_drives(&home, 8);
        home.run("run plan.toml --drive usb", 4).said("enroll it again");
    });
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
        let (ours, sata) = (enroll(&home, "nvme"), enroll(&home, "sata"));
        let neighbour = if ours.ends_with('1') { "/dev/nvme0n2" } else { "/dev/nvme0n1" };
        fs::write(neighbour, vec![7; 1 << 20]).unwrap();
        let sector_bytes = scanned(&home, "nvme")["sector_bytes"].clone();
        home.plan(&["do = 'fill', span = '1MiB'", "do = 'purge', method = 'sanitize'"]);
        home.run("run plan.toml --drive nvme", 4).said("cannot be erased by sanitize");
        home.run("run plan.toml --drive sata --set purge.method=secure-erase", 4)
            .said("cannot be erased");
        assert_eq!([first_mebibyte(&ours), first_mebibyte(&sata)].concat(), vec![0; 2 << 20]);

        let report = home.json("run plan.toml --drive nvme --set purge.method=format");
        assert_eq!(
            [&row(&report, "purge")["erased_by"], &row(&report, "purge")["validity"]],
            ["format", "valid"]
        );
        assert_eq!(
            [first_mebibyte(&ours), first_mebibyte(neighbour)],
            [vec![0; 1 << 20], vec![7; 1 << 20]]
        );
        assert_eq!(scanned(&home, "nvme")["sector_bytes"], sector_bytes);

        for (name, notes) in [("nvme", vec![]), ("sata", vec!["purged-by-discard"])] {
            let report = home.json(&format!(
                "run torture --drive {name} --set torture.duration=1s --set probe.bytes=1MiB"
            ));
            assert_eq!(
                (column(&report["results"], "status"), codes(&report, "purge")),
                (vec!["done"; 7], notes)
            );
            assert_eq!(row(&report, "torture")["engine"], "io_uring");
        }
    });
}

#[test]
#[ignore = "needs qemu"]
fn health_agrees_with_smartctl_and_a_rise_in_media_errors_fails_the_run() {
    in_guest(&["nvme,serial=nvme,drive=a", "ide-hd,drive=b,serial=sata"], 2, |home| {
        let (nvme, _) = (enroll(&home, "nvme"), enroll(&home, "sata"));
        home.configure("health_interval = '0.3s'");
        home.plan(&["do = 'fill'", "do = 'idle', duration = '3s'"]);
        let report = home.json("run plan.toml --drive nvme --drive sata");
        let [native, by_smartctl] = ["nvme", "sata"]
            .map(|name| list(&report["health"]).iter().find(|it| it["drive"] == name).unwrap());
        let written = |moment: &str| native[moment]["host_bytes_written"].as_f64().unwrap_or(0.0);
        assert!((written("after") - written("before") - f64::from(64 << 20)).abs() <= 512_000.0);
        assert!(!list(&native["during"]).is_empty() && by_smartctl["after"]["passed"] == true);
        home.write(
            "smartctl.json",
            system(&format!("smartctl --json --health --attributes {nvme}")),
        );
        assert_eq!(home.json("health nvme"), home.json("health --from smartctl.json"));

        // The emulated drives count no errors, so this smartctl does: one more each time that it is asked.
        let table = r#"{"name": "Reported_Uncorrect", "raw": {"value": '$(wc -l < asked)'}}"#;
        home.write("smartctl", format!(r#"#!/bin/sh{}echo >> asked; echo '{{"smart_status": {{"passed": true}}, "ata_smart_attributes": {{"table": [{table}]}}}}'"#, '\n'));
        fs::set_permissions(home.path("smartctl"), PermissionsExt::from_mode(0o755)).unwrap();
        let path = format!("{}:/busybox", home.path("").display());
        let ended = home
            .start(home.command("run plan.toml --drive sata --shorten 100").env("PATH", path))
            .ends_with(1);
        assert!(
            ended.stdout.contains("its media errors rose from 1 to")
                && ended.stdout.contains("doubtful"),
            "{}",
            ended.stdout
        );
        home.run("run plan.toml --drive sata", 4).said("quarantined");
    });
}

#[test]
#[ignore = "needs qemu"]
fn the_write_cache_is_set_recorded_and_restored_even_after_a_kill() {
    in_guest(&["nvme,serial=nvme,drive=a", "ide-hd,drive=b,serial=sata"], 2, |home| {
        for (name, ask, on) in
            [("nvme", "nvme get-feature -f 6", "0x00000001"), ("sata", "hdparm -W", "(on)")]
        {
            let path = enroll(&home, name);
            let is_on = || system(&format!("{ask} {path}")).contains(on);
            home.plan(&[
                "do = 'fill', span = '1MiB', matrix.write_cache = ['on', 'off']",
                "do = 'verify'",
                "do = 'random-write', bytes = '4KiB', write_cache = 'off'",
            ]);
            let report = home.json(&format!("run plan.toml --drive {name}"));
            assert_eq!(
                (column(&report["results"], "write_cache"), is_on()),
                (vec!["on", "off", "on", "off"], true)
            );

            let run = home.spawn(&format!("run plan.toml --drive {name} --set random-write.bytes=1TB --set random-write.rate=10iops"));
            run.says("[4/4]");
            eventually("the cache to be off", || !is_on());
            run.signal(Signal::KILL);
            drop(run);
            home.plan(&["do = 'flush'"]);
            home.run(&format!("run plan.toml --drive {name}"), 0);
            assert!(is_on());
        }
    });
}

#[test]
#[ignore = "needs qemu"]
fn a_drive_is_followed_through_a_pull_a_new_name_and_a_power_cycle() {
    let devices = [
        PORTS[0],
        PORTS[1],
        "nvme,serial=ours,drive=slow,bus=p1",
        "nvme,serial=stranger,drive=b,bus=p2",
    ];
    in_guest(&devices, 2, |home| {
        let before = enroll(&home, "ours");
        let _daemons = (home.coordinator(), home.agent("--name rig"));
        home.plan(&["do = 'random-write', duration = '1h', queue_depth = 4"]);
        let run = home.spawn("submit plan.toml --on drive=ours --wait --json");
        // The slow drive must be the limit, so our polling yields the guest's one CPU to the agent.
        rustix::process::nice(19).unwrap();
        home.await_samples(1, "random-write", 1);
        fs::write(UNPLUG, "1").unwrap();
        let report = run.ends_with(1).json();
        let cut_short = row(&report, "random-write");
        assert_eq!(codes(&report, "random-write"), ["drive-lost"], "{cut_short}");
        assert!(number(&cut_short["write"]["ios"]) > 0.0, "{cut_short}");
        home.run("release ours", 0);
        eventually("it to be missed", || home.json("drives")["drives"][0]["state"] == "missing");

        // Whichever is found first gets the first name.
        fs::write("/sys/bus/pci/devices/0000:02:00.0/remove", "1").unwrap();
        for (count, port) in (1..).zip(if before == "/dev/nvme0n1" { [2, 1] } else { [1, 2] }) {
            fs::write(
                format!("/sys/bus/pci/devices/0000:00:0{port}.0/pci_bus/0000:0{port}/rescan"),
                "1",
            )
            .unwrap();
            await_drives(&home, count);
        }
        assert_eq!(scanned(&home, "stranger")["path"], before);
        home.configure(&format!("hook.cut = {{ command = ['sh', '-c', 'echo 1 > {UNPLUG}; echo 1 > {RESCAN}'], effect = 'power-cycle' }}"));
        home.plan(&[
            "do = 'fill', span = '4MiB'",
            "do = 'flush'",
            "do = 'hook', hook = 'cut'",
            "do = 'verify'",
        ]);
        let report = home.json("submit plan.toml --on drive=ours --wait");
        assert_eq!(row(&report, "verify")["verify"]["intact_bytes"], 4 << 20);
        assert_eq!(first_mebibyte(&before), vec![0; 1 << 20]);
    });
}

#[test]
#[ignore = "needs qemu"]
fn a_bad_sector_is_reported_with_its_address_and_a_dropped_write_is_found() {
    in_guest(&["nvme,serial=nvme,drive=bad", "nvme,serial=under,drive=b"], 2, |home| {
        let path = scanned(&home, "nvme")["path"].as_str().unwrap().to_owned();
        home.run(&format!("enroll {path} --name nvme --yes"), 4).said("--overwrite");
        home.run(&format!("enroll {path} --name nvme --yes --overwrite"), 0);
        home.plan(&["do = 'fill', queue_depth = 1"]);
        let report = home.run("run plan.toml --drive nvme --json", 1).json();
        assert!(
            report["results"][0]["notes"][0]["text"]
                .as_str()
                .unwrap()
                .contains("at byte 2097152 failed")
        );

        // A loop device gives the flaky volume an identity. From the second table on, it drops writes.
        let under = scanned(&home, "under")["path"].as_str().unwrap().to_owned();
        home.write("sound", format!("0 16384 linear {under} 0"));
        home.write(
            "flaky",
            format!("0 8192 linear {under} 0\n8192 8192 flakey {under} 8192 0 600 1 drop_writes"),
        );
        system(&format!("dmsetup --noudevsync create volume {}", home.path("sound").display()));
        let device = system("losetup --find --show --direct-io=on /dev/dm-0");
        home.run(&format!("enroll {device} --name flaky --yes"), 0);
        home.configure("hook.break.command = ['sh', '-c', '/bin/dmsetup reload volume flaky && /bin/dmsetup --noudevsync resume volume']");
        home.plan(&["do = 'fill'", "do = 'hook', hook = 'break'", "do = 'fill'", "do = 'verify'"]);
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
        let refused = |user: &str| {
            home.run("run torture --drive nvme", 4).said(user);
            home.run(&format!("enroll {path} --name nvme --yes --overwrite"), 4).said(user);
            assert!(scanned(&home, "nvme")["users"].to_string().contains(user));
        };
        home.write("table", format!("0 8192 linear {path} 0"));
        system(&format!("dmsetup --noudevsync create vg-data {}", home.path("table").display()));
        refused("is part of vg-data");
        system("dmsetup --noudevsync remove vg-data");

        fs::write("/sys/module/md_mod/parameters/new_array", "md7").unwrap();
        fs::write("/sys/block/md7/md/metadata_version", "none").unwrap();
        fs::write("/sys/block/md7/md/new_dev", fs::read("/sys/block/nvme0n1/dev").unwrap())
            .unwrap();
        refused("is part of md7");
        fs::write("/sys/block/md7/md/array_state", "clear").unwrap();
        assert_eq!(first_mebibyte(&path), vec![0; 1 << 20]);

        home.write("bench.sh", "export PATH=/bin:/busybox; mkfs.ext4 -qF $1 && mkdir -p app && mount $1 app && umount app && echo 42");
        home.configure("hook.app = { command = ['sh', 'bench.sh', '{device}'], effect = 'uses', score = 'points' }");
        home.plan(&["do = 'hook', hook = 'app'", "do = 'sequential-read', bytes = '1MiB'"]);
        for _ in 0..2 {
            assert_eq!(
                home.json("run plan.toml --drive nvme")["results"][0]["score"]["value"],
                42.0
            );
        }
        let mount = Mount::new(&path, home.path("mounted"));
        refused("is mounted on");
        drop(mount);
        system(&format!("mkswap {path}"));
        system(&format!("swapon {path}"));
        refused("is swap");
    });
}

#[test]
#[ignore = "needs qemu"]
fn a_trim_of_terabytes_is_split_and_covers_its_span_exactly() {
    in_guest(&[], 0, |home| {
        let (bytes, edge) = (3_840_755_982_336, 4096);
        let device = Loop::new(home.path("huge.img"), bytes, "");
        fs::write(device.attribute("queue/discard_max_bytes"), (2u64 << 30).to_string()).unwrap();
        let file = fs::File::options().read(true).write(true).open(&device.device).unwrap();
        let places = [0, edge, 1 << 32, 1 << 41, bytes - 2 * edge, bytes - edge];
        places.iter().for_each(|place| file.write_all_at(&[7; 4096], *place).unwrap());
        drop(file);
        home.run(&format!("enroll {} --name disk --yes --overwrite", device.device), 0);
        home.plan(&[&format!("do = 'trim', offset = '4KiB', span = '{}B'", bytes - 2 * edge)]);
        let trimmed =
            number(&home.json("run plan.toml --drive disk")["results"][0]["trim"]["bytes"]);
        assert_eq!([trimmed, device.counts()["bytes discarded"]], [(bytes - 2 * edge) as f64; 2]);
        let byte_at = |place| {
            let mut byte = [0];
            fs::File::open(&device.backing)
                .unwrap()
                .read_exact_at(&mut byte, place)
                .map(|()| byte[0])
                .unwrap()
        };
        assert_eq!(places.map(byte_at), [7, 0, 0, 0, 0, 7]);
    });
}
