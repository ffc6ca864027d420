//! The signs that a drive holds a partition table, a file system or a volume.
//!
//! libblkid finds them, on the whole drive and in each partition. A short table of our own adds what
//! it passes over: qcow images, and the common kinds when they are too damaged to mount.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;

use rustix::fs::{Advice, fadvise};
use serde::{Deserialize, Serialize};

use super::blkid::{self, Copies, Match};

const SECTOR_BYTES: usize = 512;

/// Partitioning tools begin the first partition here.
const FIRST_PARTITION: u64 = 1 << 20;

/// Each name, offset and magic number. None is so short that test data would match it by chance.
const MAGIC: [(&str, usize, &[u8]); 19] = [
    ("a GPT partition table", 512, b"EFI PART"),
    ("a GPT partition table", 4096, b"EFI PART"),
    ("an XFS file system", 0, b"XFSB"),
    ("a Btrfs file system", 0x10040, b"_BHRfS_M"),
    ("an F2FS file system", 1024, b"\x10\x20\xf5\xf2"),
    ("an NTFS file system", 3, b"NTFS    "),
    ("an exFAT file system", 3, b"EXFAT   "),
    ("a FAT file system", 54, b"FAT12   "),
    ("a FAT file system", 54, b"FAT16   "),
    ("a FAT file system", 82, b"FAT32   "),
    ("an APFS container", 32, b"NXSB"),
    ("an ISO 9660 image", 32769, b"CD001"),
    ("a qcow image", 0, b"QFI\xfb"),
    ("a BitLocker volume", 3, b"-FVE-FS-"),
    ("a LUKS volume", 0, b"LUKS\xba\xbe"),
    ("an LVM physical volume", 512, b"LABELONE"),
    ("a member of an md array", 0, b"\xfc\x4e\x2b\xa9"),
    ("a member of an md array", 4096, b"\xfc\x4e\x2b\xa9"),
    ("swap space", 4086, b"SWAPSPACE2"),
];

/// The kinds that libblkid knows by so few bits that random data matches them now and then.
const WEAK_KINDS: [&str; 13] = [
    "LVM1_member",
    "atari",
    "ext2",
    "ext3",
    "ext4",
    "ext4dev",
    "hfs",
    "hfsplus",
    "jbd",
    "jmicron_raid_member",
    "minix",
    "via_raid_member",
    "xenix",
];

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Signature {
    pub name: String,
    /// The checksum of the sector that its magic number is in tells it from a later one of its kind.
    crc32: u32,
    /// Some kinds keep their UUID in another sector. The first release recorded none.
    uuid: Option<String>,
}

impl Signature {
    /// Names play no part, because two releases may call one thing by different names.
    pub fn is_among(&self, known: &[Self]) -> bool {
        known.iter().any(|other| {
            let uuids = self.uuid.as_ref().zip(other.uuid.as_ref());
            self.crc32 == other.crc32 && uuids.is_none_or(|(ours, theirs)| ours == theirs)
        })
    }
}

/// Those of `found` that were given up as `known`, with their spare copies. An enrolment of the first
/// release has neither copies nor UUIDs, and gains them here.
pub(super) fn remaining(known: &[Signature], mut found: Vec<Signature>) -> Vec<Signature> {
    let still_there = found.iter().filter(|signature| signature.is_among(known));
    let uuids = Vec::from_iter(still_there.filter_map(|signature| signature.uuid.clone()));
    found.retain(|signature| {
        signature.is_among(known) || signature.uuid.as_ref().is_some_and(|it| uuids.contains(it))
    });
    found
}

/// An enrolment records [all the copies](Copies::All), so that a spare one which our own writes
/// have laid bare is never taken for something new.
pub(super) fn find(drive: &File, size_bytes: u64, copies: Copies) -> io::Result<Vec<Signature>> {
    // libblkid cannot read through a descriptor for direct I/O. This one is of the very same drive.
    let file = File::open(format!("/proc/self/fd/{}", drive.as_raw_fd()))?;
    // Pages that are cached from before may be stale, and any that stay would slow direct writes.
    let drop_cache = || fadvise(&file, 0, None, Advice::DontNeed);
    drop_cache()?;
    fadvise(&file, 0, None, Advice::Random)?;
    let found = find_in(&file, size_bytes, copies);
    drop_cache()?;
    found
}

fn find_in(file: &File, size_bytes: u64, copies: Copies) -> io::Result<Vec<Signature>> {
    let mut found = from_table(file, 0)?;
    for inner in from_table(file, FIRST_PARTITION).unwrap_or_default() {
        found.push(Signature { name: format!("{} in its first partition", inner.name), ..inner });
    }
    let whole = 0..size_bytes;
    for range in [vec![whole.clone()], blkid::partitions(file, &whole)?].concat() {
        for Match { kind, uuid, offset } in blkid::matches(file, &range, copies)? {
            let mut sector = [0; SECTOR_BYTES];
            file.read_at(&mut sector, offset - offset % SECTOR_BYTES as u64)?;
            if WEAK_KINDS.contains(&kind.as_str()) && looks_like_test_data(&sector) {
                continue;
            }
            let crc32 = crc32fast::hash(&sector);
            let place = match range.start {
                0 => String::new(),
                start => format!(" in its partition at byte {start}"),
            };
            match found.iter_mut().find(|it| it.crc32 == crc32 && it.uuid.is_none()) {
                Some(same) => same.uuid = uuid,
                None => found.push(Signature { name: describe(&kind) + &place, crc32, uuid }),
            }
        }
    }
    Ok(found)
}

/// A real superblock or table is mostly small numbers, and so has many zero bytes, from its very start.
/// Test data, ours or fio's, has almost none. If it is compressible, that holds only of its start.
/// A short pattern that repeats, as fio's `buffer_pattern` does, is test data whatever its bytes are.
fn looks_like_test_data(sector: &[u8]) -> bool {
    let zeros = |bytes: &[u8]| bytes.iter().filter(|byte| **byte == 0).count();
    let repeats = (1..=64).any(|period| sector.starts_with(&sector[period..]));
    repeats || zeros(sector) < 64 || zeros(&sector[..48]) < 4
}

fn describe(kind: &str) -> String {
    match kind {
        "bcache" => "a bcache device".to_owned(),
        "ceph_bluestore" => "a Ceph BlueStore OSD".to_owned(),
        "crypto_LUKS" => "a LUKS volume".to_owned(),
        "gpt" | "PMBR" => "a GPT partition table".to_owned(),
        "linux_raid_member" => "a member of an md array".to_owned(),
        "zfs_member" => "a member of a ZFS pool".to_owned(),
        _ => format!("a signature of type {kind}"),
    }
}

fn from_table(file: &File, start: u64) -> io::Result<Vec<Signature>> {
    let mut head = vec![0; 128 << 10];
    file.read_at(&mut head, start)?;
    let mut places = Vec::new();
    for (name, offset, magic) in MAGIC {
        if head[offset..].starts_with(magic) {
            places.push((name, offset));
        }
    }
    if is_mbr(&head) {
        places.push(("an MBR partition table", 0));
    }
    if is_ext(&head[1024..]) {
        places.push(("an ext2, ext3 or ext4 file system", 1024));
    }
    let signature = |(name, offset): (&str, usize)| Signature {
        name: name.to_owned(),
        crc32: crc32fast::hash(&head[offset - offset % SECTOR_BYTES..][..SECTOR_BYTES]),
        uuid: None,
    };
    Ok(places.into_iter().map(signature).collect())
}

/// Two bytes of magic would match one in 65,536 of our own blocks, so its entries must be sane too.
fn is_mbr(sector: &[u8]) -> bool {
    let entries = || sector[446..510].chunks(16);
    sector[510..512] == [0x55, 0xaa]
        && entries().all(|entry| matches!(entry[0], 0 | 0x80))
        && entries().any(|entry| entry[4] != 0 && entry[4] != 0xee)
}

/// Likewise, its block size and revision must be sane, and it must have a state.
fn is_ext(superblock: &[u8]) -> bool {
    matches!(superblock[56..60], [0x53, 0xef, 0..=7, 0])
        && matches!(superblock[24..28], [0..=6, 0, 0, 0])
        && matches!(superblock[76..80], [0..=1, 0, 0, 0])
}
