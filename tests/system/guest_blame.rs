//! Tests of healthy drives in unusual circumstances, in a qemu guest. ssdrig must not report such a
//! drive as failed, lose track of it, or overwrite data that belongs to something else.

use std::fs;
use std::os::unix::fs::chown;
use std::os::unix::process::CommandExt;

use ssdrig_tests::host::run_program;
use ssdrig_tests::{column, note_codes, row};

use crate::guest_drives::{
    ROOT_PORT_1, ROOT_PORT_2, device_path, enroll, in_guest, is_first_mib_blank, plug_in_order,
    scan_drive, unplug,
};

#[test]
#[ignore = "needs qemu and mdadm"]
fn a_member_of_an_array_whose_superblock_is_at_the_end_is_refused() {
    in_guest(&["nvme,serial=v0.90,drive=a", "nvme,serial=v1.0,drive=b"], 2, |home| {
        home.write_plan(&["do = 'fill'"]);
        // These two versions of md's metadata leave the start of a member blank.
        for version in ["0.90", "1.0"] {
            let name = format!("v{version}");
            let path = enroll(&home, &name);
            run_program(&format!(
                "mdadm --create /dev/md0 --run -e {version} -l 1 -n 2 {path} missing"
            ));
            run_program("mdadm --stop /dev/md0");

            home.run(&format!("run plan.toml --drive {name}"), 4)
                .assert_stderr_has("a member of an md array");
            assert!(is_first_mib_blank(&path));
        }
    });
}

#[test]
#[ignore = "needs qemu"]
fn an_erase_that_is_refused_gives_way_to_the_fallback_and_quarantines_nothing() {
    const USER_ID: u32 = 1000;

    in_guest(&["nvme,serial=nvme,drive=a"], 1, |home| {
        // The kernel lets any user who owns a drive identify it, but refuses that user's Format.
        let path = device_path(&home, "nvme");
        chown(home.path(""), Some(USER_ID), None).unwrap();
        chown(&path, Some(USER_ID), None).unwrap();
        // Any state that the scans have left belongs to root.
        run_program(&format!("rm -rf {}", home.path("state").display()));
        let run_as_user = |arguments: &str, status| {
            home.start(home.command(arguments).uid(USER_ID)).assert_exit(status)
        };
        run_as_user(&format!("enroll {path} --name nvme --yes"), 0);

        home.write_plan(&["do = 'purge'", "do = 'fill', span = '1MiB'"]);
        assert!(run_as_user("run plan.toml --drive nvme", 4).stdout.contains("Format NVM"));

        // This run would be refused too if the first had quarantined the drive.
        home.write_plan(&["do = 'purge', fallback = ['discard']", "do = 'fill', span = '1MiB'"]);
        let report = run_as_user("run plan.toml --drive nvme --json", 0).json();
        assert_eq!(note_codes(&report, "purge"), ["purged-by-discard", "erase-refused"]);
        assert!(note_codes(&report, "fill").contains(&"purged-by-discard"));
    });
}

#[test]
#[ignore = "needs qemu"]
fn a_hot_moment_is_a_caveat_on_its_steps_and_the_link_is_recorded() {
    in_guest(&[ROOT_PORT_1, "nvme,serial=nvme,drive=a,bus=p1"], 1, |home| {
        enroll(&home, "nvme");
        // The emulated drive is always at 323 K. A temperature threshold below that makes it warn.
        let set_threshold = |kelvin| {
            format!("['/bin/nvme', 'set-feature', '/dev/nvme0', '-f', '4', '--value', '{kelvin}']")
        };
        home.write_agent_config(&format!(
            "hook.heat.command = {}\nhook.cool.command = {}",
            set_threshold(300),
            set_threshold(350)
        ));
        let write_step = |name| format!("name = '{name}', do = 'sequential-write', bytes = '1MiB'");
        home.write_plan(&[
            &write_step("cold"),
            "do = 'hook', hook = 'heat'",
            &write_step("hot"),
            "do = 'hook', hook = 'cool'",
            &write_step("cooling"),
            &write_step("cooled"),
            "do = 'hook', hook = 'heat'",
        ]);

        let report = home.json("run plan.toml --drive nvme");

        assert!(!note_codes(&report, "cold").contains(&"ran-hot"));
        assert!(note_codes(&report, "hot").contains(&"ran-hot"));
        assert!(!note_codes(&report, "cooled").contains(&"ran-hot"));
        // The drive is still warning when the run ends, and yet it is not quarantined.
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
        ROOT_PORT_1,
        ROOT_PORT_2,
        "nvme,id=m,serial=one,bus=p1",
        "nvme-ns,drive=a,bus=m,eui64=0x0100000000000001",
        "nvme,id=n,serial=two,bus=p2",
        "nvme-ns,drive=b,bus=n,eui64=0x0100000000000001",
    ];
    in_guest(&devices, 2, |home| {
        let reattach_in_order = |ports: [u32; 2]| {
            for port in ports {
                unplug(port);
            }
            plug_in_order(&home, ports);
        };
        let wwid_of_drive_one = || {
            let sysfs_folder = device_path(&home, "one").replace("/dev", "/sys/block");
            fs::read_to_string(format!("{sysfs_folder}/wwid")).unwrap()
        };
        // Linux has a quirk that makes it ignore the EUIs of qemu's drives. This adds an entry for
        // the same PCI ids with no quirks, which applies once the drives are attached again.
        fs::write("/sys/bus/pci/drivers/nvme/new_id", "1b36 0010 ffffffff ffffffff 0 0 0").unwrap();
        reattach_in_order([1, 2]);
        enroll(&home, "one");
        let enrolled_wwid = wwid_of_drive_one();

        // The test proves nothing unless the new order changes the drive's WWID.
        reattach_in_order([2, 1]);
        assert_ne!(wwid_of_drive_one(), enrolled_wwid);

        home.write_plan(&["do = 'fill', span = '1MiB'"]);
        home.run("run plan.toml --drive one", 0);
        assert!(!is_first_mib_blank(&device_path(&home, "one")));
        assert!(is_first_mib_blank(&device_path(&home, "two")));
    });
}

#[test]
#[ignore = "needs qemu"]
fn a_zoned_drive_is_listed_and_is_refused_before_the_first_write() {
    let devices = ["nvme,id=n,serial=zoned", "nvme-ns,drive=a,bus=n,zoned=true,zoned.zone_size=4M"];
    in_guest(&devices, 1, |home| {
        assert_eq!(scan_drive(&home, "zoned")["state"], "unwritable");
        enroll(&home, "zoned");

        // A plan that writes is refused, and the drive is not quarantined.
        home.write_plan(&["do = 'random-write', bytes = '1MiB'"]);
        home.run("run plan.toml --drive zoned", 4).assert_stderr_has("it is a zoned drive");
        assert_eq!(column(&home.json("drives")["drives"], "state"), ["local"]);

        home.write_plan(&["do = 'random-read', bytes = '1MiB'"]);
        let report = home.json("run plan.toml --drive zoned");
        assert_eq!(row(&report, "random-read")["status"], "done");
    });
}
