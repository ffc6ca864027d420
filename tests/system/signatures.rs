//! A drive that has become something else since its enrolment, by the real tools' own hands.

use std::fs::File;
use std::os::unix::fs::FileExt;

use ssdrig_tests::host::{Loop, system};
use ssdrig_tests::{Home, home};

use crate::bash;

/// The daemon gets its own copies of the folders in which it keeps its socket and its list of pools.
const MAKE_POOL: &str = r#"unshare --mount bash -euc '
    mount -t tmpfs none /run && mount -t tmpfs none /var/lib/zfs && mkdir /run/lock
    zfs-fuse --no-daemon --no-kstat-mount &
    trap "kill $!; wait" EXIT
    until zpool list; do kill -0 $!; sleep 0.1; done
    zpool create -m none tank "$DEVICE" && zpool export tank'"#;

const MAKE_OSD: &str = r#"mkdir osd && ln -s "$DEVICE" osd/block
    ceph-osd --mkfs --id 0 --osd-data "$PWD/osd" --fsid 00000000-0000-0000-0000-000000000001 \
        --no-mon-config --conf /dev/null --log-file /dev/null --admin-socket ''"#;

/// A blank loop device that is enrolled as `disk`, with a `plan.toml` that overwrites its start.
fn enrolled(home: &Home, bytes: u64) -> Loop {
    let device = Loop::new(home.path("backing.img"), bytes, "");
    home.run(&format!("enroll {} --name disk --yes --label bay=3", device.device), 0);
    home.plan(&["do = 'fill', span = '2MiB'"]);
    device
}

fn run_script(home: &Home, device: &Loop, script: &str) {
    let mut command = bash(script);
    home.start(command.env("DEVICE", &device.device).current_dir(home.path(""))).ends_with(0);
}

/// Once `script` has made a volume that `blkid` calls `kind`, the drive is refused as holding `what`,
/// and is not written. The command in the refusal then gives it up for good.
fn assert_refused_after(script: &str, kind: &str, what: &str) {
    let home = home!();
    let device = enrolled(&home, 2 << 30);
    run_script(&home, &device, script);
    assert!(system(&format!("blkid -p {}", device.device)).contains(kind));

    let written = device.counts()["bytes written"];
    let refusal = home.run("run plan.toml --drive disk", 4).said(what).stderr.clone();
    assert_eq!(device.counts()["bytes written"], written);

    let renewal = refusal.split("enroll it again: ssdrig ").nth(1).unwrap().replace('\'', "");
    home.run(&format!("{renewal} --yes"), 0);
    assert_eq!(home.json("drives")["drives"][0]["labels"]["bay"], "3");
    // The first run lays bare any spare copy of the signature, which must not count as new.
    for _ in 0..2 {
        home.run("run plan.toml --drive disk", 0);
    }
}

#[test]
#[ignore = "needs root, losetup and zfs-fuse"]
fn a_zfs_member_is_refused() {
    assert_refused_after(MAKE_POOL, "zfs_member", "a member of a ZFS pool");
}

#[test]
#[ignore = "needs root, losetup and ceph-osd"]
fn a_ceph_osd_is_refused() {
    assert_refused_after(MAKE_OSD, "ceph_bluestore", "a Ceph BlueStore OSD");
}

#[test]
#[ignore = "needs root, losetup and make-bcache"]
fn a_bcache_device_is_refused() {
    assert_refused_after(r#"make-bcache --bdev "$DEVICE""#, "bcache", "a bcache device");
}

#[test]
#[ignore = "needs root, losetup and cryptsetup"]
fn a_luks_volume_with_only_its_spare_header_is_refused() {
    let script = r#"echo key | cryptsetup luksFormat --pbkdf pbkdf2 --pbkdf-force-iterations 1000 "$DEVICE" -
        dd if=/dev/zero of="$DEVICE" bs=4096 count=1 conv=fsync"#;
    assert_refused_after(script, "crypto_LUKS", "a LUKS volume");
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
    let device = enrolled(&home, 64 << 20);
    run_script(&home, &device, r#"printf 'label: gpt\n,8M\n,\n' | sfdisk --no-reread "$DEVICE""#);
    home.run(&format!("enroll {} --name disk --yes --overwrite", device.device), 0);
    home.run("check plan.toml --drive disk", 0);

    run_script(&home, &device, "truncate --size 8M volume && make-bcache --bdev volume");
    let drive = File::options().write(true).open(&device.device).unwrap();
    drive.write_all_at(&home.read("volume"), 9 << 20).unwrap();
    drop(drive);
    home.run("run plan.toml --drive disk", 4)
        .said("a bcache device in its partition at byte 9437184");
}

#[test]
#[ignore = "needs root, losetup and fio"]
fn raw_data_from_fio_locks_nothing_out() {
    let home = home!();
    let device = enrolled(&home, 16 << 20);
    for data in [
        "",
        "--refill_buffers",
        "--zero_buffers",
        "--buffer_compress_percentage=50 --buffer_compress_chunk=512 --refill_buffers",
        "--buffer_pattern=0x55aa",
        "--verify=crc32c --verify_state_save=0",
    ] {
        let fio = r#"fio --name=raw --filename="$DEVICE" --direct=1 --rw=write --bs=64k"#;
        run_script(&home, &device, &format!("{fio} {data}"));
        home.run("run plan.toml --drive disk", 0);
    }
}

#[test]
#[ignore = "needs fdisk and make-bcache"]
fn a_volume_that_is_new_in_an_image_of_a_drive_with_large_sectors_is_refused() {
    let home = home!();
    let run_script = |script| home.start(bash(script).current_dir(home.path(""))).ends_with(0);
    run_script(
        r"truncate --size 64M disk.img; printf 'g\nn\n1\n4096\n\nw\n' | fdisk -b 4096 disk.img",
    );
    home.run("enroll disk.img --name disk --yes --overwrite", 0);
    run_script(
        "truncate --size 8M volume && make-bcache --bdev volume
        dd if=volume of=disk.img bs=1M seek=16 conv=notrunc",
    );
    home.run("run torture --drive disk", 4)
        .said("a bcache device in its partition at byte 16777216");
}

#[test]
#[ignore = "needs root and losetup"]
fn a_loop_devices_file_is_known_after_it_has_lost_its_first_name() {
    let home = home!();
    let _device = enrolled(&home, 16 << 20);
    std::fs::hard_link(home.path("backing.img"), home.path("other.html")).unwrap();
    std::fs::remove_file(home.path("backing.img")).unwrap();
    home.run("run plan.toml --sim textbook", 0);
    home.run("report 1 --out other.html", 4).said("it is the drive disk");
    home.run("enroll other.html --name file --yes", 4).said("is attached to");
}

#[test]
#[ignore = "needs root, losetup and cryptsetup"]
fn an_enrolment_without_spare_copies_survives_our_own_writes_laying_one_bare() {
    let home = home!();
    let device = enrolled(&home, 64 << 20);
    let format = r#"echo key | cryptsetup luksFormat --pbkdf pbkdf2 --pbkdf-force-iterations 1000 "$DEVICE" -"#;
    run_script(&home, &device, format);
    home.run(&format!("enroll {} --name disk --yes --overwrite", device.device), 0);
    // The first release wrote no checksum line, and recorded only the first signature and no UUID.
    let enrolment = String::from_utf8(home.read("state/drives/disk.toml")).unwrap();
    let (_checksum, enrolment) = enrolment.split_once('\n').unwrap();
    home.write("state/drives/disk.toml", enrolment.split("\nuuid").next().unwrap());
    home.plan(&["do = 'fill', block_size = '4KiB', span = '4KiB'"]);
    for _ in 0..2 {
        home.run("run plan.toml --drive disk", 0);
    }
}
