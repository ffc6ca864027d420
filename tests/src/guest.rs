//! Running a test inside a qemu guest, which has the kernel's own drivers for emulated drives.
//!
//! The test's binary boots a guest that holds a copy of itself, and there runs the same test again.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

use crate::host::system;

/// The guest has this variable, and its value is the test to run.
const INSIDE: &str = "SSDRIG_GUEST_TEST";

/// What the guest has besides busybox.
const PROGRAMS: [&str; 7] =
    ["dmsetup", "hdparm", "losetup", "mdadm", "mkfs.ext4", "nvme", "smartctl"];

const IMAGE_BYTES: u64 = 64 << 20;

const INIT: &str = r#"#!/busybox/busybox sh
/busybox/busybox --install -s /busybox
export PATH=/bin:/busybox
mount -t proc proc /proc; mount -t sysfs sysfs /sys; mount -t devtmpfs dev /dev; mount -t tmpfs -o size=400m tmp /tmp
ip link set lo up
for module in /modules/*; do insmod "$module"; done
/bin/tests --exact --ignored --nocapture "$SSDRIG_GUEST_TEST"
poweroff -f
"#;

/// Runs `test` in a guest with these qemu `devices`. Each `drive=NAME` in them gets a blank image.
/// The one named `bad` cannot read or write its sector 4096, and `slow` does 20 I/Os a second.
pub fn run(binary: &str, devices: &[&str], test: impl FnOnce()) {
    if std::env::var_os(INSIDE).is_some() {
        return test();
    }
    let guest = PathBuf::from(
        std::env::var_os("SSDRIG_GUEST").expect("tests/system/run prepares the guest"),
    );
    let name = std::thread::current().name().unwrap().to_owned();
    let folder = tempfile::tempdir().unwrap();
    let mut qemu = Command::new("timeout");
    qemu.args("600 qemu-system-x86_64 -accel tcg -nic none -M q35 -cpu max -m 1024 -nodefaults -display none -serial stdio -no-reboot".split(' '));
    qemu.arg("-kernel").arg(guest.join("vmlinuz")).arg("-initrd").arg(initramfs(binary, &guest));
    qemu.arg("-append")
        .arg(format!("console=ttyS0 loglevel=1 panic=-1 {INSIDE}={name}"))
        .current_dir(&folder);
    let rule = |event| {
        format!("[inject-error]\nevent = \"{event}_aio\"\nerrno = \"5\"\nsector = \"4096\"\n")
    };
    fs::write(folder.path().join("bad.conf"), rule("read") + &rule("write")).unwrap();
    for device in devices {
        if let Some(id) = device.split(',').find_map(|option| option.strip_prefix("drive=")) {
            File::create(folder.path().join(id)).unwrap().set_len(IMAGE_BYTES).unwrap();
            let file = match id {
                "bad" => "blkdebug:bad.conf:bad",
                "slow" => "slow,throttling.iops-total=20",
                plain => plain,
            };
            qemu.arg("-drive").arg(format!(
                "id={id},file={file},if=none,format=raw,discard=unmap,werror=report,cache=unsafe"
            ));
        }
        qemu.args(["-device", device]);
    }
    let output = qemu.output().unwrap();
    let console = String::from_utf8_lossy(&output.stdout) + String::from_utf8_lossy(&output.stderr);
    println!("{console}");
    assert!(console.contains("test result: ok. 1 passed"), "the test failed in the guest");
}

fn initramfs(binary: &str, guest: &Path) -> &'static Path {
    static PATH: OnceLock<PathBuf> = OnceLock::new();
    PATH.get_or_init(|| {
        let root = tempfile::tempdir().unwrap();
        let place = |at: &str| {
            let path = root.path().join(at.trim_start_matches('/'));
            fs::create_dir_all(path.parent().unwrap()).map(|()| path).unwrap()
        };
        let tests = std::env::current_exe().unwrap().display().to_string();
        let found = |name: &str| system(&format!("which {name}"));
        let mut programs = vec![(binary.to_owned(), binary.to_owned()), (tests, "bin/tests".to_owned()), (found("busybox"), "busybox/busybox".to_owned())];
        programs.extend(PROGRAMS.map(|name| (found(name), format!("bin/{name}"))));
        let mut libraries = BTreeSet::new();
        for (from, to) in programs {
            system(&format!("strip -o {} {from}", place(&to).display()));
            let needs = String::from_utf8(Command::new("ldd").arg(from).output().unwrap().stdout).unwrap();
            libraries.extend(needs.split_whitespace().filter(|word| word.starts_with('/')).map(str::to_owned));
        }
        libraries.iter().for_each(|library| _ = fs::copy(library, place(library)).unwrap());
        ["proc", "sys", "dev", "tmp", "run"].iter().for_each(|it| fs::create_dir_all(place(it)).unwrap());
        fs::write(place("init"), INIT).unwrap();
        let pack = r#"chmod +x init && ln -s /busybox/busybox bin/sh && cp -r "$1/modules" . && find . | cpio --quiet -o -H newc > "$1/initramfs""#;
        assert!(Command::new("sh").args(["-c", pack, "sh"]).arg(guest).current_dir(&root).status().unwrap().success());
        guest.join("initramfs")
    })
}
