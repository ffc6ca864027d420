//! Asking libblkid what a drive holds. It is the library behind `blkid -p` and `wipefs`, so the guard
//! knows every signature that this machine's own tools know.

#![allow(unsafe_code)]

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::fs::File;
use std::io;
use std::marker::PhantomData;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::ptr::{self, NonNull};

/// These are from `blkid.h`.
const SUBLKS_UUID: c_int = 1 << 3;
const SUBLKS_TYPE: c_int = 1 << 5;
const SUBLKS_MAGIC: c_int = 1 << 9;
const PARTS_MAGIC: c_int = 1 << 3;

/// ZFS has 512 copies of its signature, and a drive that cannot be read fails each of about 100 probes.
const MOST_PROBES: usize = 2000;

// Every Linux system has the library under this name, so building needs no development package.
#[link(name = "libblkid.so.1", modifiers = "+verbatim")]
unsafe extern "C" {
    fn blkid_new_probe() -> *mut c_void;
    fn blkid_free_probe(probe: *mut c_void);
    fn blkid_probe_set_device(probe: *mut c_void, fd: c_int, offset: i64, size: i64) -> c_int;
    fn blkid_probe_set_sectorsize(probe: *mut c_void, bytes: c_uint) -> c_int;
    fn blkid_probe_enable_superblocks(probe: *mut c_void, enable: c_int) -> c_int;
    fn blkid_probe_set_superblocks_flags(probe: *mut c_void, flags: c_int) -> c_int;
    fn blkid_probe_enable_partitions(probe: *mut c_void, enable: c_int) -> c_int;
    fn blkid_probe_set_partitions_flags(probe: *mut c_void, flags: c_int) -> c_int;
    fn blkid_do_probe(probe: *mut c_void) -> c_int;
    fn blkid_probe_lookup_value(
        probe: *mut c_void,
        name: *const c_char,
        data: *mut *const c_char,
        length: *mut usize,
    ) -> c_int;
    fn blkid_probe_hide_range(probe: *mut c_void, offset: u64, length: u64) -> c_int;
    fn blkid_probe_step_back(probe: *mut c_void) -> c_int;
    fn blkid_probe_get_partitions(probe: *mut c_void) -> *mut c_void;
    fn blkid_partlist_numof_partitions(list: *mut c_void) -> c_int;
    fn blkid_partlist_get_partition(list: *mut c_void, index: c_int) -> *mut c_void;
    fn blkid_partition_get_start(partition: *mut c_void) -> i64;
    fn blkid_partition_get_size(partition: *mut c_void) -> i64;
}

/// A file system, a volume or a partition table.
#[derive(Debug)]
pub(super) struct Match {
    /// As `blkid` prints it after `TYPE=` or `PTTYPE=`.
    pub kind: String,
    pub uuid: Option<String>,
    /// Where its magic number is, from the start of the drive.
    pub offset: u64,
}

/// Some formats keep spare copies of their signature, which show once the first is overwritten.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Copies {
    First,
    All,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Chain {
    Superblocks,
    PartitionTables,
}

/// All that lies in `range` of `file`, which must not be open for direct I/O.
pub(super) fn matches(file: &File, range: &Range<u64>, copies: Copies) -> io::Result<Vec<Match>> {
    let mut found = Vec::new();
    for chain in [Chain::Superblocks, Chain::PartitionTables] {
        let [kind, uuid, magic, magic_offset] = match chain {
            Chain::Superblocks => [c"TYPE", c"UUID", c"SBMAGIC", c"SBMAGIC_OFFSET"],
            Chain::PartitionTables => [c"PTTYPE", c"PTUUID", c"PTMAGIC", c"PTMAGIC_OFFSET"],
        };
        let mut probe = Probe::new(file, range, chain)?;
        for _ in 0..MOST_PROBES {
            match probe.next() {
                Step::Done => break,
                // A bad sector hides only what lies in it, from `blkid` as from us.
                Step::Unreadable => continue,
                Step::Found => {}
            }
            let offset = probe.text(magic_offset).and_then(|text| text.parse::<u64>().ok());
            found.push(Match {
                kind: probe.text(kind).unwrap_or_default(),
                uuid: probe.text(uuid),
                offset: range.start + offset.unwrap_or(0),
            });
            if copies == Copies::All
                && let Some((offset, magic)) = offset.zip(probe.value(magic))
            {
                probe.try_again_without(offset, magic.len() as u64);
            }
        }
    }
    Ok(found)
}

/// The addresses of the partitions in `range` of `file`, nested ones too. An image may be of a drive
/// with either size of sector, whatever holds it now.
pub(super) fn partitions(file: &File, range: &Range<u64>) -> io::Result<Vec<Range<u64>>> {
    let mut partitions = partitions_in_sectors_of(512, file, range)?;
    partitions.extend(partitions_in_sectors_of(4096, file, range)?);
    Ok(partitions)
}

fn partitions_in_sectors_of(
    sector_bytes: u32,
    file: &File,
    range: &Range<u64>,
) -> io::Result<Vec<Range<u64>>> {
    let probe = Probe::new(file, range, Chain::PartitionTables)?;
    let mut partitions = Vec::new();
    // SAFETY: the list and its partitions belong to the probe, which outlives this block, and each
    // index is below their number.
    unsafe {
        blkid_probe_set_sectorsize(probe.pointer.as_ptr(), sector_bytes);
        let list = blkid_probe_get_partitions(probe.pointer.as_ptr());
        let count = if list.is_null() { 0 } else { blkid_partlist_numof_partitions(list) };
        for index in 0..count {
            let partition = blkid_partlist_get_partition(list, index);
            let in_bytes = |sectors: i64| (sectors as u64).saturating_mul(512);
            let start = in_bytes(blkid_partition_get_start(partition));
            let end = start.saturating_add(in_bytes(blkid_partition_get_size(partition)));
            partitions.push(start..end.min(range.end));
        }
    }
    partitions.retain(|partition| !partition.is_empty());
    Ok(partitions)
}

/// libblkid's state while it looks through one range of a file. It only ever reads.
struct Probe<'a> {
    pointer: NonNull<c_void>,
    file: PhantomData<&'a File>,
}

enum Step {
    Found,
    Unreadable,
    Done,
}

impl<'a> Probe<'a> {
    fn new(file: &'a File, range: &Range<u64>, chain: Chain) -> io::Result<Self> {
        // SAFETY: it takes no arguments.
        let pointer =
            NonNull::new(unsafe { blkid_new_probe() }).ok_or(io::ErrorKind::OutOfMemory)?;
        let probe = Self { pointer, file: PhantomData };
        let (raw, size) = (pointer.as_ptr(), range.end - range.start);
        // SAFETY: the probe is live, and the descriptor stays open for as long as it does.
        unsafe {
            if blkid_probe_set_device(raw, file.as_raw_fd(), range.start as i64, size as i64) != 0 {
                return Err(io::Error::last_os_error());
            }
            blkid_probe_enable_superblocks(raw, (chain == Chain::Superblocks).into());
            blkid_probe_set_superblocks_flags(raw, SUBLKS_TYPE | SUBLKS_UUID | SUBLKS_MAGIC);
            blkid_probe_enable_partitions(raw, (chain == Chain::PartitionTables).into());
            blkid_probe_set_partitions_flags(raw, PARTS_MAGIC);
        }
        Ok(probe)
    }

    fn next(&mut self) -> Step {
        // SAFETY: the probe is live.
        match unsafe { blkid_do_probe(self.pointer.as_ptr()) } {
            0 => Step::Found,
            1 => Step::Done,
            _ => Step::Unreadable,
        }
    }

    /// Has the next step look for the same kind again, as if these bytes were zero.
    fn try_again_without(&mut self, offset: u64, bytes: u64) {
        // SAFETY: the probe is live. This changes only the library's copy of the data.
        unsafe {
            if blkid_probe_hide_range(self.pointer.as_ptr(), offset, bytes) == 0 {
                blkid_probe_step_back(self.pointer.as_ptr());
            }
        }
    }

    fn value(&self, name: &CStr) -> Option<Vec<u8>> {
        let (mut data, mut length) = (ptr::null(), 0);
        // SAFETY: on success the library points `data` at `length` bytes that live until the
        // probe's next step, and they are copied before that.
        unsafe {
            let status = blkid_probe_lookup_value(
                self.pointer.as_ptr(),
                name.as_ptr(),
                &mut data,
                &mut length,
            );
            if status != 0 || data.is_null() {
                return None;
            }
            Some(std::slice::from_raw_parts(data.cast(), length).to_vec())
        }
    }

    fn text(&self, name: &CStr) -> Option<String> {
        let value = self.value(name)?;
        Some(CStr::from_bytes_until_nul(&value).ok()?.to_string_lossy().into_owned())
    }
}

impl Drop for Probe<'_> {
    fn drop(&mut self) {
        // SAFETY: the probe is live, and is not used again. It does not own the descriptor.
        unsafe { blkid_free_probe(self.pointer.as_ptr()) };
    }
}
