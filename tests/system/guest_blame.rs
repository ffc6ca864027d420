//! Healthy drives in odd circumstances, in a guest. None of them may be failed, lost or overwritten.

use std::fs;
use std::os::unix::fs::chown;
use std::os::unix::process::CommandExt;

use ssdrig_tests::host::system;
use ssdrig_tests::{codes, column, row};

use crate::guest::{PORTS, await_drives, enroll, first_mebibyte, in_guest, scanned};

#[test]
#[ignore = "needs qemu and mdadm"]
fn a_member_of_an_array_whose_superblock_is_at_the_end_is_refused() {
    in_guest(&["nvme,serial=v0.90,drive=a", "nvme,serial=v1.0,drive=b"], 2, |home| {
        home.plan(&["do = 'fill'"]);
        for name in ["v0.90", "v1.0"] {
            let (path, version) = (enroll(&home, name), &name[1..]);
            system(&format!("mdadm --create /dev/md0 --run -e {version} -l 1 -n 2 {path} missing"));
            system("mdadm --stop /dev/md0");
            home.run(&format!("run plan.toml --drive {name}"), 4).said("a member of an md array");
            assert_eq!(first_mebibyte(&path), vec![0; 1 << 20]);
        }
    });
}

#[test]
#[ignore = "needs qemu"]
fn an_erase_that_is_refused_gives_way_to_the_fallback_and_quarantines_nothing() {
    in_guest(&["nvme,serial=nvme,drive=a"], 1, |home| {
        // The kernel lets any user who owns a drive identify it, and refuses that user's Format.
        let path = scanned(&home, "nvme")["path"].as_str().unwrap().to_owned();
        for owned in [home.path(""), path.clone().into()] {
            chown(owned, Some(1000), None).unwrap();
        }
        system(&format!("rm -rf {}", home.path("state").display()));
        let run = |arguments: &str, status| {
            home.start(home.command(arguments).uid(1000)).ends_with(status)
        };
        run(&format!("enroll {path} --name nvme --yes"), 0);

        home.plan(&["do = 'purge'", "do = 'fill', span = '1MiB'"]);
        assert!(run("run plan.toml --drive nvme", 4).stdout.contains("Format NVM"));
        home.plan(&["do = 'purge', fallback = ['discard']", "do = 'fill', span = '1MiB'"]);
        let report = run("run plan.toml --drive nvme --json", 0).json();
        assert_eq!(codes(&report, "purge"), ["purged-by-discard", "erase-refused"]);
        assert!(codes(&report, "fill").contains(&"purged-by-discard"));
    });
}

#[test]
#[ignore = "needs qemu"]
fn a_hot_moment_is_a_caveat_on_its_steps_and_the_link_is_recorded() {
    in_guest(&[PORTS[0], "nvme,serial=nvme,drive=a,bus=p1"], 1, |home| {
        enroll(&home, "nvme");
        // The drive is at 323 K. A threshold below that makes it warn.
        let threshold = |kelvin| {
            format!("['/bin/nvme', 'set-feature', '/dev/nvme0', '-f', '4', '--value', '{kelvin}']")
        };
        home.configure(&format!(
            "hook.heat.command = {}\nhook.cool.command = {}",
            threshold(300),
            threshold(350)
        ));
        let write = |name| format!("name = '{name}', do = 'sequential-write', bytes = '1MiB'");
        home.plan(&[
            &write("cold"),
            "do = 'hook', hook = 'heat'",
            &write("hot"),
            "do = 'hook', hook = 'cool'",
            &write("cooling"),
            &write("cooled"),
            "do = 'hook', hook = 'heat'",
        ]);
        let report = home.json("run plan.toml --drive nvme");
        let is_noted = |step| codes(&report, step).contains(&"ran-hot");
        assert_eq!(["cold", "hot", "cooled"].map(is_noted), [false, true, false]);
        assert_eq!(report["health"][0]["after"]["temperature_warning"], true);
        assert_eq!(home.json("drives")["drives"][0]["state"], "local");

        let link = &report["drives"][0]["setup"]["pcie"];
        let lanes = fs::read_to_string("/sys/bus/pci/devices/0000:01:00.0/current_link_width");
        assert_eq!(link["lanes"].to_string(), lanes.unwrap().trim());
    });
}

#[test]
#[ignore = "needs qemu"]
fn drives_that_share_an_eui_are_found_again_when_the_kernel_meets_them_in_another_order() {
    let devices = [
        PORTS[0],
        PORTS[1],
        "nvme,id=m,serial=one,bus=p1",
        "nvme-ns,drive=a,bus=m,eui64=0x0100000000000001",
        "nvme,id=n,serial=two,bus=p2",
        "nvme-ns,drive=b,bus=n,eui64=0x0100000000000001",
    ];
    in_guest(&devices, 2, |home| {
        let attach_in_order = |ports: [u32; 2]| {
            for port in ports {
                fs::write(format!("/sys/bus/pci/devices/0000:0{port}:00.0/remove"), "1").unwrap();
            }
            for (count, port) in (1..).zip(ports) {
                let bus = format!("/sys/bus/pci/devices/0000:00:0{port}.0/pci_bus/0000:0{port}");
                fs::write(format!("{bus}/rescan"), "1").unwrap();
                await_drives(&home, count);
            }
        };
        let wwid = || {
            let path =
                scanned(&home, "one")["path"].as_str().unwrap().replace("/dev", "/sys/block");
            fs::read_to_string(format!("{path}/wwid")).unwrap()
        };
        // Linux has a quirk by which it ignores the EUIs of qemu's drives. This entry has none.
        fs::write("/sys/bus/pci/drivers/nvme/new_id", "1b36 0010 ffffffff ffffffff 0 0 0").unwrap();
        attach_in_order([1, 2]);
        enroll(&home, "one");
        let first_wwid = wwid();
        attach_in_order([2, 1]);
        assert_ne!(wwid(), first_wwid);

        home.plan(&["do = 'fill', span = '1MiB'"]);
        home.run("run plan.toml --drive one", 0);
        let is_blank = |serial| {
            first_mebibyte(scanned(&home, serial)["path"].as_str().unwrap()) == vec![0; 1 << 20]
        };
        assert_eq!(["one", "two"].map(is_blank), [false, true]);
    });
}

#[test]
#[ignore = "needs qemu"]
fn a_zoned_drive_is_listed_and_is_refused_before_the_first_write() {
    in_guest(
        &["nvme,id=n,serial=zoned", "nvme-ns,drive=a,bus=n,zoned=true,zoned.zone_size=4M"],
        1,
        |home| {
            assert_eq!(scanned(&home, "zoned")["state"], "unwritable");
            enroll(&home, "zoned");
            home.plan(&["do = 'random-write', bytes = '1MiB'"]);
            home.run("run plan.toml --drive zoned", 4).said("it is a zoned drive");
            assert_eq!(column(&home.json("drives")["drives"], "state"), ["local"]);
            home.plan(&["do = 'random-read', bytes = '1MiB'"]);
            assert_eq!(
                row(&home.json("run plan.toml --drive zoned"), "random-read")["status"],
                "done"
            );
        },
    );
}
