//! A safe wrapper round libblkid, the library behind `blkid -p` and `wipefs`. Through it, ssdrig's
//! safety checks recognise every signature (the on-disk mark of a file system, volume or partition
//! table) that this machine's own tools recognise.

#![allow(unsafe_code)]

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::fs::File;
use std::io;
use std::marker::PhantomData;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::ptr::{self, NonNull};

// These flags from `blkid.h` choose the values that a probe reports.
const BLKID_SUBLKS_UUID: c_int = 1 << 3;
const BLKID_SUBLKS_TYPE: c_int = 1 << 5;
const BLKID_SUBLKS_MAGIC: c_int = 1 << 9;
const BLKID_PARTS_MAGIC: c_int = 1 << 3;

/// libblkid gives a partition's start and size in this unit, whatever the drive's sector size.
const BLKID_SECTOR_BYTES: u64 = 512;

/// A search gives up after this many calls to `blkid_do_probe`. The limit leaves room for the 512
/// copies of ZFS's signature, and for a read error in each of the hundred or so formats that
/// libblkid tries.
const MAX_PROBES: usize = 2000;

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

/// A file system, volume or partition table that libblkid found.
#[derive(Debug)]
pub(super) struct BlkidSignature {
    /// The format's name, as `blkid` prints it after `TYPE=` or `PTTYPE=`.
    pub type_name: String,
    pub uuid: Option<String>,
    /// The byte offset of the magic number from the start of the drive.
    pub magic_offset: u64,
}

/// Which copies of a signature to find. Some formats keep backup copies, which libblkid reports
/// only once the first copy has been overwritten.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Copies {
    First,
    All,
}

/// What a [`Probe`] looks for. libblkid calls each of these a probing chain.
#[derive(Clone, Copy, PartialEq, Eq)]
enum ProbeKind {
    /// The probe looks for file systems, and for members of volumes and arrays.
    Superblocks,
    PartitionTables,
}

/// The names under which libblkid reports the values of one result.
struct ValueNames {
    type_name: &'static CStr,
    uuid: &'static CStr,
    magic: &'static CStr,
    magic_offset: &'static CStr,
}

impl ProbeKind {
    fn value_names(self) -> ValueNames {
        match self {
            Self::Superblocks => ValueNames {
                type_name: c"TYPE",
                uuid: c"UUID",
                magic: c"SBMAGIC",
                magic_offset: c"SBMAGIC_OFFSET",
            },
            Self::PartitionTables => ValueNames {
                type_name: c"PTTYPE",
                uuid: c"PTUUID",
                magic: c"PTMAGIC",
                magic_offset: c"PTMAGIC_OFFSET",
            },
        }
    }
}

/// Returns the signatures in a byte `range` of `file`, which must not be open for direct I/O.
pub(super) fn find_signatures(
    file: &File,
    range: &Range<u64>,
    copies: Copies,
) -> io::Result<Vec<BlkidSignature>> {
    let mut found = Vec::new();
    for kind in [ProbeKind::Superblocks, ProbeKind::PartitionTables] {
        let names = kind.value_names();
        let mut probe = Probe::new(file, range, kind)?;
        for _ in 0..MAX_PROBES {
            match probe.advance() {
                ProbeResult::Done => break,
                // A bad sector hides only the signatures in it, so the search goes on.
                ProbeResult::Unreadable => continue,
                ProbeResult::Found => {}
            }

            let offset_in_range: Option<u64> =
                probe.text(names.magic_offset).and_then(|text| text.parse().ok());
            found.push(BlkidSignature {
                type_name: probe.text(names.type_name).unwrap_or_default(),
                uuid: probe.text(names.uuid),
                magic_offset: range.start + offset_in_range.unwrap_or(0),
            });

            // Hiding this magic number makes libblkid report the format's next copy of it.
            if copies == Copies::All
                && let Some(offset) = offset_in_range
                && let Some(magic) = probe.value(names.magic)
            {
                probe.hide_and_step_back(offset, magic.len() as u64);
            }
        }
    }
    Ok(found)
}

/// Returns the byte ranges of the partitions in `range` of `file`, nested ones included.
pub(super) fn find_partitions(file: &File, range: &Range<u64>) -> io::Result<Vec<Range<u64>>> {
    // Both sector sizes are tried, because the data may be an image of another drive.
    let mut partitions = find_partitions_with_sector_size(file, range, 512)?;
    partitions.extend(find_partitions_with_sector_size(file, range, 4096)?);
    Ok(partitions)
}

fn find_partitions_with_sector_size(
    file: &File,
    range: &Range<u64>,
    sector_bytes: u32,
) -> io::Result<Vec<Range<u64>>> {
    let probe = Probe::new(file, range, ProbeKind::PartitionTables)?;
    let to_bytes = |sectors: i64| (sectors as u64).saturating_mul(BLKID_SECTOR_BYTES);

    let mut partitions = Vec::new();
    // SAFETY: the list and its partitions belong to the probe, which outlives this block, and each
    // index is below their number.
    unsafe {
        blkid_probe_set_sectorsize(probe.pointer.as_ptr(), sector_bytes);
        let list = blkid_probe_get_partitions(probe.pointer.as_ptr());
        let count = if list.is_null() { 0 } else { blkid_partlist_numof_partitions(list) };
        for index in 0..count {
            let partition = blkid_partlist_get_partition(list, index);
            let start = to_bytes(blkid_partition_get_start(partition));
            let end = start.saturating_add(to_bytes(blkid_partition_get_size(partition)));
            // A table can describe partitions that reach past the end of the drive.
            partitions.push(start..end.min(range.end));
        }
    }
    partitions.retain(|partition| !partition.is_empty());
    Ok(partitions)
}

/// A `blkid_probe`: libblkid's state while it searches one range of a file. A probe never writes.
///
/// Call [`advance`](Self::advance) until it returns [`ProbeResult::Done`]. After each
/// [`ProbeResult::Found`], [`value`](Self::value) and [`text`](Self::text) describe what was found.
struct Probe<'a> {
    pointer: NonNull<c_void>,
    /// libblkid keeps the raw descriptor, so the file must outlive the probe.
    file: PhantomData<&'a File>,
}

/// The result of one call to `blkid_do_probe`.
enum ProbeResult {
    Found,
    Unreadable,
    Done,
}

impl<'a> Probe<'a> {
    fn new(file: &'a File, range: &Range<u64>, kind: ProbeKind) -> io::Result<Self> {
        // SAFETY: the function takes no arguments.
        let pointer =
            NonNull::new(unsafe { blkid_new_probe() }).ok_or(io::ErrorKind::OutOfMemory)?;
        // The probe is built at once, so that an early return frees the pointer.
        let probe = Self { pointer, file: PhantomData };

        let raw = pointer.as_ptr();
        let offset = range.start as i64;
        let size_bytes = (range.end - range.start) as i64;
        let superblock_flags = BLKID_SUBLKS_TYPE | BLKID_SUBLKS_UUID | BLKID_SUBLKS_MAGIC;
        // SAFETY: the probe is live, and the descriptor stays open for as long as it does.
        unsafe {
            if blkid_probe_set_device(raw, file.as_raw_fd(), offset, size_bytes) != 0 {
                return Err(io::Error::last_os_error());
            }
            blkid_probe_enable_superblocks(raw, (kind == ProbeKind::Superblocks).into());
            blkid_probe_set_superblocks_flags(raw, superblock_flags);
            blkid_probe_enable_partitions(raw, (kind == ProbeKind::PartitionTables).into());
            blkid_probe_set_partitions_flags(raw, BLKID_PARTS_MAGIC);
        }
        Ok(probe)
    }

    /// Looks for the next signature.
    fn advance(&mut self) -> ProbeResult {
        // SAFETY: the probe is live.
        match unsafe { blkid_do_probe(self.pointer.as_ptr()) } {
            0 => ProbeResult::Found,
            1 => ProbeResult::Done,
            _ => ProbeResult::Unreadable,
        }
    }

    /// Makes the next `advance` look for the same format again, as if these bytes were zero.
    fn hide_and_step_back(&mut self, offset: u64, length_bytes: u64) {
        // SAFETY: the probe is live. This changes only the library's copy of the data.
        unsafe {
            if blkid_probe_hide_range(self.pointer.as_ptr(), offset, length_bytes) == 0 {
                blkid_probe_step_back(self.pointer.as_ptr());
            }
        }
    }

    /// Returns the bytes of one value of the current result, if the result has that value.
    fn value(&self, name: &CStr) -> Option<Vec<u8>> {
        let mut data = ptr::null();
        let mut length = 0;
        // SAFETY: on success the library points `data` at `length` bytes that live until the probe
        // advances, and they are copied before that.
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

    /// Returns one value of the current result as text, if the result has that value.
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
