//! Tests of the guard on a drive that has been put to another use since it was enrolled. The real
//! tools of ZFS, Ceph, bcache and LUKS write the signatures that the guard must find.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;

use ssdrig_tests::host::{LoopDevice, run_program};
use ssdrig_tests::{Home, home};

use crate::bash;

/// A script that makes `$DEVICE` a member of a ZFS pool. The ZFS daemon gets its own copies of the
/// folders in which it keeps its socket and its list of pools.
const MAKE_ZFS_POOL: &str = r#"unshare --mount bash -euc '
    mount -t tmpfs none /run && mount -t tmpfs none /var/lib/zfs && mkdir /run/lock
    zfs-fuse --no-daemon --no-kstat-mount &
    trap "kill $!; wait" EXIT
    until zpool list; do kill -0 $!; sleep 0.1; done
    zpool create -m none tank "$DEVICE" && zpool export tank'"#;

/// A script that makes `$DEVICE` a Ceph OSD, with no cluster to join.
const MAKE_CEPH_OSD: &str = r#"mkdir osd && ln -s "$DEVICE" osd/block
    ceph-osd --mkfs --id 0 --osd-data "$PWD/osd" --fsid 00000000-0000-0000-0000-000000000001 \
        --no-mon-config --conf /dev/null --log-file /dev/null --admin-socket ''"#;

/// A script that makes `$DEVICE` a LUKS volume. Few iterations keep the key derivation quick.
const MAKE_LUKS_VOLUME: &str = r#"echo key |
    cryptsetup luksFormat --pbkdf pbkdf2 --pbkdf-force-iterations 1000 "$DEVICE" -"#;

/// Enrolls a blank loop device of `bytes` as `disk`, with the label `bay=3`. Also writes a
/// `plan.toml` that overwrites the start of the device.
fn set_up_disk(home: &Home, bytes: u64) -> LoopDevice {
    let device = LoopDevice::new(home.path("backing.img"), bytes, "");
    home.run(&format!("enroll {} --name disk --yes --label bay=3", device.path), 0);
    home.write_plan(&["do = 'fill', span = '2MiB'"]);
    device
}

/// Runs a shell script that must succeed, with the path of `device` in `$DEVICE`.
fn run_script(home: &Home, device: &LoopDevice, script: &str) {
    let mut command = bash(script);
    home.start(command.env("DEVICE", &device.path).current_dir(home.path(""))).assert_exit(0);
}

/// Runs `script` on an enrolled drive, to make a volume that `blkid` calls `blkid_type`. Asserts
/// that a run is then refused with `description` in its message, and writes nothing. Also asserts
/// that the command which the refusal suggests makes the drive usable again, for good.
fn assert_refused_after(script: &str, blkid_type: &str, description: &str) {
    let home = home!();
    let device = set_up_disk(&home, 2 << 30);
    run_script(&home, &device, script);
    assert!(run_program(&format!("blkid -p {}", device.path)).contains(blkid_type));

    let bytes_written_before = device.counts().bytes_written;
    let refusal =
        home.run("run plan.toml --drive disk", 4).assert_stderr_has(description).stderr.clone();
    assert_eq!(device.counts().bytes_written, bytes_written_before);

    // The suggested command must keep the drive's label. Its shell quotes are removed, because the
    // harness does not use a shell.
    let suggestion = refusal.split("enroll it again: ssdrig ").nth(1).unwrap().replace('\'', "");
    home.run(&format!("{suggestion} --yes"), 0);
    assert_eq!(home.json("drives")["drives"][0]["labels"]["bay"], "3");

    // The first run overwrites the signature. That exposes any spare copy of it, which the second
    // run must not take for a new volume.
    for _ in 0..2 {
        home.run("run plan.toml --drive disk", 0);
    }
}

#[test]
#[ignore = "needs root, losetup and zfs-fuse"]
fn a_zfs_member_is_refused() {
    assert_refused_after(MAKE_ZFS_POOL, "zfs_member", "a member of a ZFS pool");
}

#[test]
#[ignore = "needs root, losetup and ceph-osd"]
fn a_ceph_osd_is_refused() {
    assert_refused_after(MAKE_CEPH_OSD, "ceph_bluestore", "a Ceph BlueStore OSD");
}

#[test]
#[ignore = "needs root, losetup and make-bcache"]
fn a_bcache_device_is_refused() {
    assert_refused_after(r#"make-bcache --bdev "$DEVICE""#, "bcache", "a bcache device");
}

#[test]
#[ignore = "needs root, losetup and cryptsetup"]
fn a_luks_volume_with_only_its_spare_header_is_refused() {
    // Zeroing the first 4 KiB destroys the primary header.
    let zero_header = r#"dd if=/dev/zero of="$DEVICE" bs=4096 count=1 conv=fsync"#;
    let script = format!("{MAKE_LUKS_VOLUME}\n{zero_header}");
    assert_refused_after(&script, "crypto_LUKS", "a LUKS volume");
}

#[test]
#[ignore = "needs root and losetup"]
fn a_kind_that_only_blkid_knows_is_refused() {
    assert_refused_after(r#"mkfs.minix "$DEVICE""#, "minix", "minix");
}

#[test]
#[ignore = "needs root, losetup, sfdisk and make-bcache"]
fn a_volume_that_is_new_in_any_partition_of_an_old_table_is_refused() {
    let home = home!();
    let device = set_up_disk(&home, 64 << 20);
    // The enrolment accepts a table of two partitions. The first starts at 1 MiB and has 8 MiB, so
    // the second starts at 9 MiB.
    run_script(&home, &device, r#"printf 'label: gpt\n,8M\n,\n' | sfdisk --no-reread "$DEVICE""#);
    home.run(&format!("enroll {} --name disk --yes --overwrite", device.path), 0);
    home.run("check plan.toml --drive disk", 0);

    run_script(&home, &device, "truncate --size 8M volume && make-bcache --bdev volume");
    let drive = File::options().write(true).open(&device.path).unwrap();
    drive.write_all_at(&home.read("volume"), 9 << 20).unwrap();
    drop(drive);

    home.run("run plan.toml --drive disk", 4)
        .assert_stderr_has("a bcache device in its partition at byte 9437184");
}

#[test]
#[ignore = "needs root, losetup and fio"]
fn raw_data_from_fio_locks_nothing_out() {
    let home = home!();
    let device = set_up_disk(&home, 16 << 20);
    for buffer_flags in [
        "",
        "--refill_buffers",
        "--zero_buffers",
        "--buffer_compress_percentage=50 --buffer_compress_chunk=512 --refill_buffers",
        "--buffer_pattern=0x55aa",
        "--verify=crc32c --verify_state_save=0",
    ] {
        let fio = r#"fio --name=raw --filename="$DEVICE" --direct=1 --rw=write --bs=64k"#;
        run_script(&home, &device, &format!("{fio} {buffer_flags}"));
        home.run("run plan.toml --drive disk", 0);
    }
}

#[test]
#[ignore = "needs fdisk and make-bcache"]
fn a_volume_that_is_new_in_an_image_of_a_drive_with_large_sectors_is_refused() {
    let home = home!();
    let run_in_home = |script| home.start(bash(script).current_dir(home.path(""))).assert_exit(0);
    // The table counts in sectors of 4,096 bytes, so its one partition starts at 16 MiB.
    run_in_home(
        r"truncate --size 64M disk.img; printf 'g\nn\n1\n4096\n\nw\n' | fdisk -b 4096 disk.img",
    );
    home.run("enroll disk.img --name disk --yes --overwrite", 0);

    run_in_home(
        "truncate --size 8M volume && make-bcache --bdev volume
        dd if=volume of=disk.img bs=1M seek=16 conv=notrunc",
    );

    home.run("run torture --drive disk", 4)
        .assert_stderr_has("a bcache device in its partition at byte 16777216");
}

#[test]
#[ignore = "needs root and losetup"]
fn a_loop_devices_file_is_known_after_it_has_lost_its_first_name() {
    let home = home!();
    let _device = set_up_disk(&home, 16 << 20);
    // The file's only name is now one that a report could be written to.
    fs::hard_link(home.path("backing.img"), home.path("other.html")).unwrap();
    fs::remove_file(home.path("backing.img")).unwrap();
    home.run("run plan.toml --sim textbook", 0);

    home.run("report 1 --out other.html", 4).assert_stderr_has("it is the drive disk");
    home.run("enroll other.html --name file --yes", 4).assert_stderr_has("is attached to");
}

#[test]
#[ignore = "needs root, losetup and cryptsetup"]
fn an_enrolment_without_spare_copies_survives_our_own_writes_exposing_one() {
    let home = home!();
    let device = set_up_disk(&home, 64 << 20);
    run_script(&home, &device, MAKE_LUKS_VOLUME);
    home.run(&format!("enroll {} --name disk --yes --overwrite", device.path), 0);

    // The enrolment is cut down to what the first release wrote. That had no checksum line, and
    // recorded only the first signature and no UUID.
    let enrolment = String::from_utf8(home.read("state/drives/disk.toml")).unwrap();
    let (_checksum, enrolment) = enrolment.split_once('\n').unwrap();
    home.write("state/drives/disk.toml", enrolment.split("\nuuid").next().unwrap());

    // The first run overwrites only the primary header, so the second run finds the spare one.
    home.write_plan(&["do = 'fill', block_size = '4KiB', span = '4KiB'"]);
    for _ in 0..2 {
        home.run("run plan.toml --drive disk", 0);
    }
}
