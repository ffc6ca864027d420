//! Finding, enrolling, reading and unplugging the emulated drives of a qemu guest. All the tests
//! that run in a guest use these functions.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;

use serde_json::Value;
use ssdrig_tests::{Home, eventually, guest, home, list};

/// PCIe root port 1, as a qemu device. A drive with `bus=p1` is behind it, at `0000:01:00.0`.
pub const ROOT_PORT_1: &str = "pcie-root-port,id=p1,chassis=1,addr=1";
/// PCIe root port 2, as a qemu device. A drive with `bus=p2` is behind it, at `0000:02:00.0`.
pub const ROOT_PORT_2: &str = "pcie-root-port,id=p2,chassis=2,addr=2";

/// Runs `test` with a new home, in a guest that has these qemu `devices`. The test starts once the
/// guest's kernel has found `drive_count` drives. [`guest::run`] describes the devices.
pub fn in_guest(devices: &[&str], drive_count: usize, test: impl FnOnce(Home)) {
    guest::run(env!("CARGO_BIN_EXE_ssdrig"), devices, || {
        let home = home!();
        await_drives(&home, drive_count);
        test(home);
    });
}

/// Waits until `ssdrig scan` lists exactly `count` drives.
pub fn await_drives(home: &Home, count: usize) {
    eventually("the drives", || list(&home.json("scan")["drives"]).len() == count);
}

/// Returns what `ssdrig scan` says about the first drive that has this serial number.
pub fn scan_drive(home: &Home, serial: &str) -> Value {
    let scan = home.json("scan");
    list(&scan["drives"]).iter().find(|drive| drive["serial"] == serial).expect(serial).clone()
}

/// Returns the current device node of the first drive that has this serial number.
pub fn device_path(home: &Home, serial: &str) -> String {
    scan_drive(home, serial)["path"].as_str().unwrap().to_owned()
}

/// Enrolls a drive with its serial number as its name, and returns its device node.
pub fn enroll(home: &Home, serial: &str) -> String {
    let path = device_path(home, serial);
    home.run(&format!("enroll {path} --name {serial} --yes"), 0);
    path
}

/// Reads the first MiB of the device at `path`.
pub fn read_first_mib(path: &str) -> Vec<u8> {
    let mut data = vec![0; 1 << 20];
    File::open(path).unwrap().read_exact_at(&mut data, 0).unwrap();
    data
}

/// Returns whether the first MiB of the device at `path` is all zeros, as that of a new drive is.
pub fn is_first_mib_blank(path: &str) -> bool {
    read_first_mib(path) == vec![0; 1 << 20]
}

/// Returns the sysfs file that removes the drive behind a root `port`, when 1 is written to it.
pub fn unplug_file(port: u32) -> String {
    format!("/sys/bus/pci/devices/0000:0{port}:00.0/remove")
}

/// Makes the drive behind a root `port` disappear, as if it had been pulled out.
pub fn unplug(port: u32) {
    fs::write(unplug_file(port), "1").unwrap();
}

/// Brings back the drives behind both root `ports`, one at a time. The kernel gives the first name,
/// `/dev/nvme0n1`, to whichever it finds first. Both drives must have been unplugged.
pub fn plug_in_order(home: &Home, ports: [u32; 2]) {
    for (index, port) in ports.into_iter().enumerate() {
        let bus = format!("/sys/bus/pci/devices/0000:00:0{port}.0/pci_bus/0000:0{port}");
        fs::write(format!("{bus}/rescan"), "1").unwrap();
        await_drives(home, index + 1);
    }
}
