//! Finds signatures: the magic numbers that show that a drive holds a partition table, a file
//! system or a volume.
//!
//! libblkid finds them, on the whole drive and in each partition. A short built-in table adds what
//! libblkid ignores: qcow images, and any of the common formats that is too damaged to mount.
//!
//! A drive's enrolment (the user's permission to overwrite it) lists the signatures that the user
//! agreed to lose. Any other signature stops a run. So a false match matters too: if ssdrig's or
//! fio's test data passed for a signature, it would lock the user out of a test drive.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;

use rustix::fs::{Advice, fadvise};
use serde::{Deserialize, Serialize};

use super::blkid::{self, BlkidSignature, Copies};

/// A signature's checksum covers this many bytes, whatever the drive's own sector size.
const SECTOR_BYTES: usize = 512;

/// Partitioning tools begin the first partition at this offset.
const FIRST_PARTITION_OFFSET: u64 = 1 << 20;

/// Every offset in [`MAGIC_NUMBERS`] is within this many bytes of the start of a drive or
/// partition.
const HEAD_BYTES: usize = 128 << 10;

const EXT_SUPERBLOCK_OFFSET: usize = 1024;

/// The built-in table, which has each format's name, the offset of its magic number, and that
/// number. No magic number here is so short that test data would match it by chance.
const MAGIC_NUMBERS: [(&str, usize, &[u8]); 19] = [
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

/// The types that libblkid recognises by so few bits that random data matches them now and then.
const WEAK_MAGIC_TYPES: [&str; 13] = [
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

/// One partition table, file system or volume on a drive. The field names are keys of the enrolment
/// file.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Signature {
    /// A description for messages, such as "an XFS file system".
    pub name: String,
    /// The checksum of the sector that holds the magic number. It tells this signature from a later
    /// one of the same format.
    crc32: u32,
    /// The volume's UUID, for the formats that keep it outside the sector of their magic number. An
    /// enrolment that ssdrig's first release wrote has no UUIDs.
    uuid: Option<String>,
}

impl Signature {
    /// Returns whether `known` has this signature. UUIDs are compared only where both signatures
    /// have one. Names are not compared, because two releases may describe one format differently.
    pub fn is_among(&self, known: &[Self]) -> bool {
        known.iter().any(|other| {
            let uuids_conflict =
                self.uuid.is_some() && other.uuid.is_some() && self.uuid != other.uuid;
            self.crc32 == other.crc32 && !uuids_conflict
        })
    }
}

/// Returns the signatures in `found` that are also `enrolled`, with their backup copies, which
/// share their UUIDs. An enrolment that ssdrig's first release wrote has neither copies nor UUIDs,
/// and gains both when this function's result is saved in it.
pub(super) fn still_enrolled(enrolled: &[Signature], mut found: Vec<Signature>) -> Vec<Signature> {
    let enrolled_uuids: Vec<_> = found
        .iter()
        .filter(|signature| signature.is_among(enrolled))
        .filter_map(|signature| signature.uuid.clone())
        .collect();
    found.retain(|signature| {
        let is_copy = signature.uuid.as_ref().is_some_and(|uuid| enrolled_uuids.contains(uuid));
        signature.is_among(enrolled) || is_copy
    });
    found
}

/// Returns the signatures on `drive`. An enrolment must record [`Copies::All`], so that a backup
/// copy is not taken for new data once ssdrig has overwritten the first copy.
pub(super) fn find(drive: &File, size_bytes: u64, copies: Copies) -> io::Result<Vec<Signature>> {
    // libblkid cannot read through an `O_DIRECT` descriptor. Reopening through `/proc` gives a
    // buffered one for the very same drive, which reopening its path would not guarantee.
    let file = File::open(format!("/proc/self/fd/{}", drive.as_raw_fd()))?;
    let drop_cached_pages = || fadvise(&file, 0, None, Advice::DontNeed);

    // Pages that were cached earlier may be stale.
    drop_cached_pages()?;
    // The probes are small and scattered, so read-ahead is turned off.
    fadvise(&file, 0, None, Advice::Random)?;
    let found = find_in_buffered_file(&file, size_bytes, copies);
    // Any page that stayed in the cache would slow the run's direct writes.
    drop_cached_pages()?;
    found
}

fn find_in_buffered_file(
    file: &File,
    size_bytes: u64,
    copies: Copies,
) -> io::Result<Vec<Signature>> {
    let mut found = find_built_in(file, 0)?;
    for signature in find_built_in(file, FIRST_PARTITION_OFFSET).unwrap_or_default() {
        let name = format!("{} in its first partition", signature.name);
        found.push(Signature { name, ..signature });
    }

    let whole_drive = 0..size_bytes;
    let partitions = blkid::find_partitions(file, &whole_drive)?;
    add_blkid_signatures(&mut found, file, &whole_drive, copies)?;
    for partition in &partitions {
        add_blkid_signatures(&mut found, file, partition, copies)?;
    }
    Ok(found)
}

/// Adds to `found` the signatures that libblkid finds in one `range` of the drive.
fn add_blkid_signatures(
    found: &mut Vec<Signature>,
    file: &File,
    range: &Range<u64>,
    copies: Copies,
) -> io::Result<()> {
    for signature in blkid::find_signatures(file, range, copies)? {
        let BlkidSignature { type_name, uuid, magic_offset } = signature;
        let mut sector = [0; SECTOR_BYTES];
        file.read_at(&mut sector, magic_offset - magic_offset % SECTOR_BYTES as u64)?;
        if WEAK_MAGIC_TYPES.contains(&type_name.as_str()) && looks_like_test_data(&sector) {
            continue;
        }

        // If the built-in table has found this signature already, libblkid only adds its UUID.
        let crc32 = crc32fast::hash(&sector);
        let same = found.iter_mut().find(|known| known.crc32 == crc32 && known.uuid.is_none());
        if let Some(same) = same {
            same.uuid = uuid;
            continue;
        }

        let mut name = describe_blkid_type(&type_name);
        if range.start != 0 {
            name += &format!(" in its partition at byte {}", range.start);
        }
        found.push(Signature { name, crc32, uuid });
    }
    Ok(())
}

/// Returns whether `sector` looks like ssdrig's or fio's test data, and not like a real superblock
/// or partition table. Real ones consist mostly of small numbers, so they have many zero bytes
/// throughout.
fn looks_like_test_data(sector: &[u8]) -> bool {
    const MAX_PATTERN_BYTES: usize = 64;
    const MIN_ZEROS_IN_SECTOR: usize = 64;
    const START_BYTES: usize = 48;
    const MIN_ZEROS_AT_START: usize = 4;
    let count_zeros = |bytes: &[u8]| bytes.iter().filter(|byte| **byte == 0).count();

    // A short pattern that repeats, as fio's `buffer_pattern` does, may have any number of zeros.
    let is_repeating = (1..=MAX_PATTERN_BYTES).any(|period| sector.starts_with(&sector[period..]));
    let is_random = count_zeros(sector) < MIN_ZEROS_IN_SECTOR;
    // Compressible test data is random only at its start.
    let starts_random = count_zeros(&sector[..START_BYTES]) < MIN_ZEROS_AT_START;
    is_repeating || is_random || starts_random
}

fn describe_blkid_type(type_name: &str) -> String {
    match type_name {
        "bcache" => "a bcache device".to_owned(),
        "ceph_bluestore" => "a Ceph BlueStore OSD".to_owned(),
        "crypto_LUKS" => "a LUKS volume".to_owned(),
        "gpt" | "PMBR" => "a GPT partition table".to_owned(),
        "linux_raid_member" => "a member of an md array".to_owned(),
        "zfs_member" => "a member of a ZFS pool".to_owned(),
        _ => format!("a signature of type {type_name}"),
    }
}

/// Looks, without libblkid, for the signatures of a drive or partition that begins at `start`.
fn find_built_in(file: &File, start: u64) -> io::Result<Vec<Signature>> {
    let mut head = vec![0; HEAD_BYTES];
    file.read_at(&mut head, start)?;
    let signature_at = |offset: usize, name: &str| {
        let sector_start = offset - offset % SECTOR_BYTES;
        let crc32 = crc32fast::hash(&head[sector_start..sector_start + SECTOR_BYTES]);
        Signature { name: name.to_owned(), crc32, uuid: None }
    };

    let mut found = Vec::new();
    for (name, offset, magic) in MAGIC_NUMBERS {
        if head[offset..].starts_with(magic) {
            found.push(signature_at(offset, name));
        }
    }
    if is_mbr(&head) {
        found.push(signature_at(0, "an MBR partition table"));
    }
    if is_ext_superblock(&head[EXT_SUPERBLOCK_OFFSET..]) {
        found.push(signature_at(EXT_SUPERBLOCK_OFFSET, "an ext2, ext3 or ext4 file system"));
    }
    Ok(found)
}

/// Returns whether `sector` is an MBR with a partition. Its two-byte magic number would match one
/// in 65,536 sectors of test data, so the partition entries must be plausible too.
fn is_mbr(sector: &[u8]) -> bool {
    const ENTRY_BYTES: usize = 16;
    const BOOT_FLAG_OFFSET: usize = 0;
    const TYPE_OFFSET: usize = 4;
    const TYPE_UNUSED: u8 = 0x00;
    const TYPE_GPT_PROTECTIVE: u8 = 0xee;
    let entries = || sector[446..510].chunks(ENTRY_BYTES);

    let has_magic = sector[510..512] == [0x55, 0xaa];
    let has_valid_boot_flags = entries().all(|entry| matches!(entry[BOOT_FLAG_OFFSET], 0 | 0x80));
    let has_partition =
        entries().any(|entry| !matches!(entry[TYPE_OFFSET], TYPE_UNUSED | TYPE_GPT_PROTECTIVE));
    has_magic && has_valid_boot_flags && has_partition
}

/// Returns whether `superblock` is that of ext2, ext3 or ext4. Its magic number has only two bytes,
/// so three more little-endian fields must be plausible too.
fn is_ext_superblock(superblock: &[u8]) -> bool {
    let s_log_block_size = &superblock[24..28];
    let s_magic = &superblock[56..58];
    let s_state = &superblock[58..60];
    let s_rev_level = &superblock[76..80];
    matches!(s_magic, [0x53, 0xef])
        && matches!(s_state, [0..=7, 0])
        && matches!(s_log_block_size, [0..=6, 0, 0, 0])
        && matches!(s_rev_level, [0..=1, 0, 0, 0])
}
