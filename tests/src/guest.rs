//! Running a test inside a qemu guest, where the kernel's real drivers talk to emulated drives.
//!
//! A test that calls [`run`] is started twice:
//!
//! 1. On the host, [`run`] boots a guest whose initramfs holds a copy of the test binary.
//! 2. The guest's init script starts that copy, and has it run only the same test. This time
//!    [`run`] sees that it is in the guest, and calls the test's body.
//! 3. The guest powers off, and the host reads the result from the guest's console.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::OnceLock;

use crate::host::run_program;
use crate::nbd_drive::NbdDrive;

/// The environment variable that names the test to run. It is set only inside the guest.
const GUEST_TEST_VARIABLE: &str = "SSDRIG_GUEST_TEST";

/// The programs that the guest has in `/bin`. It also has busybox's commands, in `/busybox`.
const GUEST_PROGRAMS: [&str; 7] =
    ["dmsetup", "hdparm", "losetup", "mdadm", "mkfs.ext4", "nvme", "smartctl"];

/// The capacity of each emulated drive.
const IMAGE_BYTES: u64 = 64 << 20;

/// The start of a line of the console that asks the host to switch a drive's power.
const POWER_REQUEST: &str = "switch the power of ";

const GUEST_TIMEOUT_SECONDS: u32 = 600;

/// The guest is fully emulated, so it needs no KVM. It has no network, and its console is qemu's
/// standard output.
const QEMU_FLAGS: &str = "-accel tcg -nic none -M q35 -cpu max -m 1024 -nodefaults -display none \
    -serial stdio -no-reboot";

const INIT_SCRIPT: &str = r#"#!/busybox/busybox sh
/busybox/busybox --install -s /busybox
export PATH=/bin:/busybox
mount -t proc proc /proc; mount -t sysfs sysfs /sys; mount -t devtmpfs dev /dev; mount -t tmpfs -o size=400m tmp /tmp
ip link set lo up
for module in /modules/*; do insmod "$module"; done
/bin/tests --exact --ignored --nocapture "$SSDRIG_GUEST_TEST"
poweroff -f
"#;

/// Packs the working directory, and the kernel modules in the folder `$1`, into the file `$2`.
const PACK_SCRIPT: &str = "chmod +x init && ln -s /busybox/busybox bin/sh && \
    cp -r \"$1/modules\" . && find . | cpio --quiet -o -H newc > \"$2\"";

/// Runs `test` in a guest, and fails if it fails there. `binary` is the path of ssdrig.
///
/// Each of the `devices` is the value of one qemu `-device` option, such as
/// `"nvme,serial=one,drive=a"`. Each `drive=NAME` in them gets a blank image of 64 MiB. Some names
/// are special:
///
/// - `bad` fails every read and write of sector 4096, which is at byte 2,097,152.
/// - `slow` does only 20 I/Os a second.
/// - `honest`, `lying` and `stalling` have 8 MiB, and a volatile cache that [`switch_power`] empties.
///   `lying` ignores flushes. While the power is off, the I/Os of `stalling` wait, and are then sent
///   again. Those of the other two fail.
///
/// The calling test must be marked `#[ignore]`, and must call this on its own thread.
pub fn run(binary: &str, devices: &[&str], test: impl FnOnce()) {
    if is_inside() {
        test();
        return;
    }

    let kernel_folder =
        std::env::var_os("SSDRIG_GUEST").expect("tests/system/run prepares the guest");
    let images_folder = tempfile::tempdir().unwrap();
    let mut qemu = qemu_command(binary, Path::new(&kernel_folder));
    qemu.current_dir(&images_folder);
    let mut nbd_drives = add_devices(&mut qemu, devices, images_folder.path());

    let mut qemu = qemu.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let mut keyboard = qemu.stdin.take().unwrap();
    let mut console = String::new();
    for line in BufReader::new(qemu.stdout.take().unwrap()).split(b'\n') {
        let line = String::from_utf8_lossy(&line.unwrap()).into_owned();
        if let Some((_, request)) = line.trim_end().split_once(POWER_REQUEST) {
            let (name, state) = request.split_once(' ').unwrap();
            let drive = nbd_drives.iter_mut().find(|drive| drive.name == name).unwrap();
            if state == "on" {
                drive.switch_on()
            } else {
                drive.switch_off()
            }
            writeln!(keyboard).unwrap();
        }
        console += &line;
        console.push('\n');
    }
    qemu.wait().unwrap();
    println!("{console}");
    assert!(console.contains("test result: ok. 1 passed"), "the test failed in the guest");
}

/// Returns a shell command for the guest, which has the host switch the power of the drive `name`,
/// and waits until that is done. `state` is `on` or `off`.
pub fn switch_power(name: &str, state: &str) -> String {
    format!("echo {POWER_REQUEST}{name} {state} >/dev/console; read answer </dev/console")
}

/// Returns whether this process is the copy of the test that runs in the guest.
pub(crate) fn is_inside() -> bool {
    std::env::var_os(GUEST_TEST_VARIABLE).is_some()
}

/// Prepares a command that boots a guest, with no drives yet, to run the current test.
fn qemu_command(binary: &str, kernel_folder: &Path) -> Command {
    // Rust's test runner names each test's thread after the test.
    let test_name = std::thread::current().name().unwrap().to_owned();
    // The kernel passes any parameter that it does not know to init, as an environment variable.
    let mut kernel_parameters =
        format!("console=ttyS0 loglevel=1 panic=-1 {GUEST_TEST_VARIABLE}={test_name}");
    if let Ok(count) = std::env::var("CUTS") {
        kernel_parameters += &format!(" CUTS={count}");
    }

    let mut qemu = Command::new("timeout");
    qemu.arg(GUEST_TIMEOUT_SECONDS.to_string());
    qemu.arg("qemu-system-x86_64").args(QEMU_FLAGS.split(' '));
    qemu.arg("-kernel").arg(kernel_folder.join("vmlinuz"));
    qemu.arg("-initrd").arg(shared_initramfs(binary, kernel_folder));
    qemu.arg("-append").arg(kernel_parameters);
    qemu
}

/// Adds `devices` to the `qemu` command, and creates their drives' images in `images_folder`.
/// Returns the drives whose power can be switched.
fn add_devices(qemu: &mut Command, devices: &[&str], images_folder: &Path) -> Vec<NbdDrive> {
    // These rules make qemu's blkdebug driver return EIO for one sector.
    let error_rule = |event| {
        format!("[inject-error]\nevent = \"{event}_aio\"\nerrno = \"5\"\nsector = \"4096\"\n")
    };
    fs::write(images_folder.join("bad.conf"), error_rule("read") + &error_rule("write")).unwrap();

    let mut nbd_drives = Vec::new();
    for device in devices {
        let id = device.split(',').find_map(|option| option.strip_prefix("drive="));
        if let Some(id @ ("honest" | "lying" | "stalling")) = id {
            let drive = NbdDrive::new(id, images_folder);
            qemu.arg("-drive").arg(drive.qemu_options());
            nbd_drives.push(drive);
        } else if let Some(id) = id {
            File::create(images_folder.join(id)).unwrap().set_len(IMAGE_BYTES).unwrap();
            let file = match id {
                "bad" => "blkdebug:bad.conf:bad",
                "slow" => "slow,throttling.iops-total=20",
                _ => id,
            };
            qemu.arg("-drive").arg(format!(
                "id={id},file={file},if=none,format=raw,discard=unmap,werror=report,cache=unsafe"
            ));
        }
        qemu.args(["-device", device]);
    }
    nbd_drives
}

/// Returns the path of the initramfs. The first test to ask builds it for all the others.
fn shared_initramfs(binary: &str, kernel_folder: &Path) -> &'static Path {
    static INITRAMFS: OnceLock<PathBuf> = OnceLock::new();
    INITRAMFS.get_or_init(|| build_initramfs(binary, kernel_folder))
}

/// Builds the guest's root file system, and returns its path. The file is beside `binary`, so that
/// several builds can share one `kernel_folder`.
fn build_initramfs(binary: &str, kernel_folder: &Path) -> PathBuf {
    let root_folder = tempfile::tempdir().unwrap();
    let root = root_folder.path();

    // The test binary has ssdrig's path compiled in, so ssdrig has the same path in the guest.
    let mut libraries = install_program(root, binary, binary);
    let test_binary = std::env::current_exe().unwrap().display().to_string();
    libraries.extend(install_program(root, &test_binary, "bin/tests"));
    libraries.extend(install_program(root, &which("busybox"), "busybox/busybox"));
    for name in GUEST_PROGRAMS {
        libraries.extend(install_program(root, &which(name), &format!("bin/{name}")));
    }

    for library in &libraries {
        fs::copy(library, prepare_path(root, library)).unwrap();
    }
    for mount_point in ["proc", "sys", "dev", "tmp", "run"] {
        fs::create_dir_all(root.join(mount_point)).unwrap();
    }
    fs::write(root.join("init"), INIT_SCRIPT).unwrap();

    let initramfs = Path::new(binary).with_file_name("initramfs");
    let mut pack = Command::new("sh");
    pack.args(["-c", PACK_SCRIPT, "sh"]).arg(kernel_folder).arg(&initramfs).current_dir(root);
    assert!(pack.status().unwrap().success());
    initramfs
}

/// Copies a program to `guest_path` under `root`, without its symbols. Returns the paths of the
/// shared libraries that it needs.
fn install_program(root: &Path, host_path: &str, guest_path: &str) -> BTreeSet<String> {
    run_program(&format!("strip -o {} {host_path}", prepare_path(root, guest_path).display()));

    // `ldd` fails on a static program such as busybox, so its exit status is ignored.
    let ldd = Command::new("ldd").arg(host_path).output().unwrap();
    let listing = String::from_utf8(ldd.stdout).unwrap();
    listing.split_whitespace().filter(|word| word.starts_with('/')).map(str::to_owned).collect()
}

/// Returns where `guest_path` lies under `root`, after creating its parent folders.
fn prepare_path(root: &Path, guest_path: &str) -> PathBuf {
    let path = root.join(guest_path.trim_start_matches('/'));
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    path
}

fn which(program: &str) -> String {
    run_program(&format!("which {program}"))
}
