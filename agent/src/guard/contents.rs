//! What a drive holds, as far as can be told without understanding it.

use std::fmt;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use memmap2::MmapMut;
use rustix::fs::{SeekFrom, seek};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

const CHUNK_BYTES: u64 = 1 << 20;

/// A larger device than this many chunks is sampled at this many places. A file with more than this
/// allocated is taken to hold data.
const MAX_CHUNKS: u64 = 1024;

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

/// A sign of a partition table, a file system or a volume.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Signature {
    pub name: String,
    /// Of the sector that it is in, which tells this file system from a later one.
    crc32: u32,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Contents {
    pub(super) signatures: Vec<Signature>,
    pub holds_data: bool,
}

impl Contents {
    pub(super) fn of(file: &File, capacity_bytes: u64) -> io::Result<Self> {
        let signatures = signatures(file)?;
        let holds_data = !signatures.is_empty() || has_anything_but_zeros(file, capacity_bytes)?;
        Ok(Self { signatures, holds_data })
    }
}

impl fmt::Display for Contents {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names: Vec<_> = self.signatures.iter().map(|it| it.name.as_str()).collect();
        match (names.is_empty(), self.holds_data) {
            (false, _) => f.write_str(&names.join(" and ")),
            (true, true) => f.write_str("data of no known kind"),
            (true, false) => f.write_str("no data that a quick look finds"),
        }
    }
}

/// Those at the start of the drive, and where partitioning tools begin the first partition.
pub(super) fn signatures(file: &File) -> io::Result<Vec<Signature>> {
    let inner = signatures_at(file, 1 << 20).unwrap_or_default().into_iter();
    let inner =
        inner.map(|it| Signature { name: format!("{} in its first partition", it.name), ..it });
    Ok(signatures_at(file, 0)?.into_iter().chain(inner).collect())
}

fn signatures_at(file: &File, start: u64) -> io::Result<Vec<Signature>> {
    let mut head = MmapMut::map_anon(128 << 10)?;
    file.read_at(&mut head, start)?;
    let magic = MAGIC.into_iter().filter(|(_, offset, magic)| head[*offset..].starts_with(magic));
    let found = (magic.map(|(name, offset, _)| (name, offset)))
        .chain(is_mbr(&head).then_some(("an MBR partition table", 0)))
        .chain(is_ext(&head[1024..]).then_some(("an ext2, ext3 or ext4 file system", 1024)));
    let signature = |(name, offset): (&str, usize)| Signature {
        name: name.to_owned(),
        crc32: crc32fast::hash(&head[offset / 512 * 512..][..512]),
    };
    Ok(found.map(signature).collect())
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

fn has_anything_but_zeros(file: &File, capacity_bytes: u64) -> io::Result<bool> {
    let mut chunk = MmapMut::map_anon(CHUNK_BYTES as usize)?;
    let mut has_data_at = |offset| {
        let read = file.read_at(&mut chunk, offset)?;
        io::Result::Ok(chunk[..read].iter().any(|byte| *byte != 0))
    };
    // A file knows where its holes are, so all the rest of it is read.
    let chunks = if file.metadata()?.is_file() {
        1
    } else {
        capacity_bytes.div_ceil(MAX_CHUNKS * CHUNK_BYTES)
    };
    let (mut offset, mut chunks_read) = (0, 0);
    while offset < capacity_bytes {
        offset = match seek(file, SeekFrom::Data(offset)) {
            Err(Errno::NXIO) => return Ok(false),
            found => found.unwrap_or(offset) / CHUNK_BYTES * CHUNK_BYTES,
        };
        // What cannot be read may well hold data.
        if chunks_read == MAX_CHUNKS || has_data_at(offset).unwrap_or(true) {
            return Ok(true);
        }
        (offset, chunks_read) = (offset + chunks * CHUNK_BYTES, chunks_read + 1);
    }
    has_data_at(capacity_bytes.saturating_sub(CHUNK_BYTES).next_multiple_of(4096)).or(Ok(true))
}
