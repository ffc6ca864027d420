//! The tables of a simulator model's TOML file, as serde reads them. A model describes one drive,
//! or a rig of drives on shared links. `docs/simulator.md` documents their keys for users.

mod check;
mod scale;

use std::collections::BTreeMap;

pub(crate) use check::{MAX_BAYS, TableChecker};
use serde::Deserialize;

use crate::ssd::BASE_UNIT_BYTES;
use crate::twin::Twin;

/// A drive: the top level of a drive's file, or a `[drive.NAME]` table in a rig's file.
///
/// A drive with a bridge (a RAID-0 chip) has several SSDs or hard disks, its *members*. The tables
/// for the controller, the flash, the disk and the power then describe each member.
#[derive(Debug, Clone, PartialEq, Deserialize)]
pub(crate) struct DriveSpec {
    pub name: String,
    #[serde(default)]
    pub description: String,
    pub capacity_bytes: u64,
    pub sector_bytes: u32,
    pub host: Option<HostSpec>,
    /// The link between the drive and the host.
    pub link: LinkSpec,
    pub bridge: Option<BridgeSpec>,
    controller: Option<ControllerSpec>,
    #[serde(rename = "cleaning")]
    gc: Option<GcSpec>,
    flash: Option<FlashSpec>,
    slc_cache: Option<SlcCacheSpec>,
    #[serde(default)]
    pub quirks: QuirksSpec,
    disk: Option<DiskSpec>,
    pub power: Option<PowerSpec>,
    thermal: Option<ThermalSpec>,
    #[serde(default, rename = "fault")]
    pub faults: Vec<FaultSpec>,
    pub twin: Option<Twin>,
}

/// The tables that describe what stores a drive's data.
#[derive(Debug, Clone, Copy)]
pub(crate) enum MediumSpec<'a> {
    Ssd(SsdSpec<'a>),
    Disk(&'a DiskSpec),
}

/// The tables of a [`DriveSpec`] that together describe an SSD.
#[derive(Debug, Clone, Copy)]
pub(crate) struct SsdSpec<'a> {
    pub controller: &'a ControllerSpec,
    pub gc: &'a GcSpec,
    pub flash: &'a FlashSpec,
    pub slc_cache: Option<&'a SlcCacheSpec>,
    pub quirks: &'a QuirksSpec,
    pub power: Option<PowerSpec>,
    pub thermal: Option<ThermalSpec>,
}

/// The `[host]` table: the time that the host's workers spend on the drive's commands.
#[derive(Debug, Clone, Copy, PartialEq, Deserialize)]
pub(crate) struct HostSpec {
    /// The CPU time that a worker takes for each command, which limits that worker's IOPS.
    pub command_us: f64,
    /// The time that a worker takes to wake up, if it had no other command to keep it busy.
    #[serde(default)]
    pub wake_us: f64,
}

/// A `[link]` table, which describes a connection such as SATA or PCIe.
#[derive(Debug, Clone, PartialEq, Deserialize)]
pub(crate) struct LinkSpec {
    pub read_mb_per_s: f64,
    pub write_mb_per_s: f64,
    /// The time for which each command occupies the link, on top of its data.
    pub command_us: f64,
    /// Whether reads and writes have a wire each, as on PCIe, or share one, as on SATA.
    pub full_duplex: bool,
}

/// The `[bridge]` table: a RAID-0 chip that presents several members as one drive.
#[derive(Debug, Clone, PartialEq, Deserialize)]
pub(crate) struct BridgeSpec {
    pub members: u32,
    /// The bytes that go to one member before the next member takes over.
    pub stripe_bytes: u64,
    /// The time that the bridge itself takes for each command.
    pub command_us: f64,
    /// The bridge's own limit on the read rate. Without this key, only the links limit reads.
    pub read_mb_per_s: Option<f64>,
    /// The bridge's own limit on the write rate. Without this key, only the links limit writes.
    pub write_mb_per_s: Option<f64>,
    /// Whether the bridge passes TRIM on to its members.
    pub passes_trim: bool,
    /// Whether the bridge passes an erase of the whole drive on to its members.
    pub passes_erase: bool,
    /// The constant power that the bridge draws.
    #[serde(default)]
    pub watts: f64,
    /// The link from the bridge to each member.
    pub link: LinkSpec,
}

/// The `[controller]` table of an SSD.
#[derive(Debug, Clone, PartialEq, Deserialize)]
pub(crate) struct ControllerSpec {
    /// The time that the controller takes for each command, which limits its IOPS.
    pub command_us: f64,
    /// The same for a write, if that differs.
    pub write_command_us: Option<f64>,
    /// The time from when the buffer accepts a write until the controller says so. The controller
    /// is free to work on other commands meanwhile.
    #[serde(default)]
    pub write_latency_us: f64,
    /// The time that the controller takes for each map unit of a read after the first.
    #[serde(default)]
    pub read_unit_us: f64,
    /// How far the controller reads ahead of a sequential reader.
    pub read_ahead_bytes: Option<u64>,
    /// The addresses that one entry of the map covers, if that is not 4 KiB.
    pub map_unit_bytes: Option<u32>,
    /// What the controller writes to flash to record in its map a write that does not start where
    /// the previous one ended.
    #[serde(default)]
    pub map_bytes_per_write: u32,
    pub write_buffer_bytes: u64,
    /// Whether the controller supports TRIM.
    pub trim: bool,
    /// Whether the controller supports erasing the whole drive.
    pub erase: bool,
    /// The smallest fraction of its size that data can be compressed to. Without this key, the
    /// controller does not compress.
    pub compresses_to: Option<f64>,
    /// The rate of *encoding*, which stands for all the work that turns a write's data into what
    /// goes on the flash, such as compression. The rate counts the bytes after compression. Without
    /// this key, encoding takes no time.
    pub encode_mb_per_s: Option<f64>,
    /// Whether capacitors keep the write buffer safe in a power cut, so that a flush need not
    /// program anything.
    #[serde(default)]
    pub power_loss_protection: bool,
}

/// The `[cleaning]` table, which configures garbage collection (GC).
#[derive(Debug, Clone, PartialEq, Deserialize)]
pub(crate) struct GcSpec {
    pub policy: VictimPolicy,
    /// The number of blocks in a superblock, which is filled, collected and erased as one.
    pub blocks_at_once: u32,
    /// GC starts when fewer superblocks than this are free.
    pub reserve: u32,
    /// The settings for GC in idle time. Without them, GC runs only when writes need the space.
    pub idle: Option<IdleGcSpec>,
}

/// The rule by which garbage collection chooses its next victim superblock.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum VictimPolicy {
    /// The victim is the superblock with the least valid data.
    Greedy,
    /// The victim is the superblock that was filled longest ago.
    Fifo,
}

/// The `[cleaning.idle]` table, which turns on garbage collection in idle time.
#[derive(Debug, Clone, Copy, PartialEq, Deserialize)]
pub(crate) struct IdleGcSpec {
    /// How long the drive must be idle before it starts to collect.
    pub after_ms: f64,
    /// Idle GC collects a superblock only if at most this fraction of it holds valid data.
    pub up_to_valid: f64,
}

/// The `[flash]` table: the geometry and the timing of the NAND behind one controller.
#[derive(Debug, Clone, PartialEq, Deserialize)]
pub(crate) struct FlashSpec {
    pub channels: u32,
    pub channel_mb_per_s: f64,
    /// The number of dies on all the channels together.
    pub dies: u32,
    pub blocks_per_die: u32,
    pub pages_per_block: u32,
    pub page_bytes: u32,
    /// The time for a die to sense one page (tR).
    pub read_us: f64,
    /// The time for a die to sense just one map unit, if it can do that faster than a page.
    pub partial_read_us: Option<f64>,
    /// The time that a read takes to suspend a die's programs and erases. Without this key, a read
    /// waits for them.
    pub suspend_us: Option<f64>,
    /// The share of all the pages programmed that hold parity.
    #[serde(default)]
    pub parity_share: f64,
    /// The time for a die to program one page (tPROG).
    pub program_us: f64,
    /// The time for a die to erase one block (tBERS).
    pub erase_us: f64,
    /// The number of program/erase cycles that a block is rated for.
    pub rated_cycles: u32,
    /// Whether the model has been scaled down. Its superblocks may then have too few pages to cover
    /// the dies evenly.
    #[serde(skip)]
    pub is_scaled: bool,
}

/// The `[slc_cache]` table. Free superblocks take the host's writes at one bit per cell, which is
/// faster but uses more flash.
#[derive(Debug, Clone, PartialEq, Deserialize)]
pub(crate) struct SlcCacheSpec {
    /// The bits that a cell holds outside the cache, such as 3 for TLC.
    pub bits_per_cell: u32,
    /// The time for a die to program one page in SLC mode.
    pub program_us: f64,
    /// The most data that the cache holds. Without this key, it takes all the free flash.
    pub size_bytes: Option<u64>,
    /// The part of the cache that idle time brings back however full the drive is.
    #[serde(default)]
    pub static_bytes: u64,
}

/// The `[quirks]` table: things that real firmware does, and that no correct FTL would.
#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
pub(crate) struct QuirksSpec {
    /// This imitates SandForce drives whose speed TRIM does not fully restore. The fault starts
    /// once incompressible data has filled every address and the spare area. From then until the
    /// drive is erased, garbage collection copies at least this fraction of each victim superblock,
    /// even if the data has been trimmed or overwritten.
    pub sandforce_trim_fault: Option<f64>,
    /// Whether the drive completes a flush at once, and leaves its volatile buffer as it is.
    #[serde(default)]
    pub ignores_flush: bool,
}

/// The `[disk]` table, which describes a hard disk.
#[derive(Debug, Clone, PartialEq, Deserialize)]
pub(crate) struct DiskSpec {
    pub rpm: f64,
    /// The number of bands of tracks, each with its own transfer rate. The rates fall in equal
    /// steps from `outer_mb_per_s` to `inner_mb_per_s`.
    pub zones: u32,
    pub outer_mb_per_s: f64,
    pub inner_mb_per_s: f64,
    pub shortest_seek_ms: f64,
    pub longest_seek_ms: f64,
    pub cache_bytes: u64,
}

/// The `[power]` table: the power that one SSD or hard disk draws.
#[derive(Debug, Clone, Copy, PartialEq, Deserialize)]
pub(crate) struct PowerSpec {
    /// The power that is drawn at all times.
    pub idle_watts: f64,
    /// The extra power that is drawn while the controller or the disk's mechanism is working.
    pub busy_watts: f64,
    /// The extra power that each die draws while it is working.
    #[serde(default)]
    pub die_watts: f64,
}

/// The `[thermal]` table: how an SSD's power heats it, and how it protects itself.
#[derive(Debug, Clone, Copy, PartialEq, Deserialize)]
pub(crate) struct ThermalSpec {
    pub ambient_celsius: f64,
    /// How far above the ambient temperature the SSD settles for each watt that it draws.
    pub celsius_per_watt: f64,
    /// The time in which the temperature goes 63% of the way to where it will settle.
    pub time_constant_s: f64,
    pub throttle_celsius: f64,
    /// The limit on reads and writes together while the SSD throttles.
    pub throttled_mb_per_s: f64,
}

/// A `[[fault]]` table, which schedules one fault.
#[derive(Debug, Clone, PartialEq, Deserialize)]
pub(crate) struct FaultSpec {
    pub kind: FaultKind,
    /// The virtual time from which the fault applies.
    pub at_s: f64,
    /// The address that a command must touch to trigger the fault. Without this key, a command at
    /// any address triggers it.
    pub offset_bytes: Option<u64>,
    /// The length of a stall. No other kind of fault has a duration.
    pub duration_s: Option<f64>,
}

/// What a scheduled fault does, from its start time on.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum FaultKind {
    /// The next read or write fails. If the fault has an address, every read or write that touches
    /// the address fails.
    MediaError,
    /// The drive completes nothing until the fault's duration has passed.
    Stall,
    /// Every command fails.
    Lost,
    /// The next write succeeds, but is not stored.
    DroppedWrite,
    /// The next write succeeds, but one of its 4 KiB units is stored wrongly.
    FlippedBit,
}

/// The top level of a rig's file. A rig is a set of drives on shared links.
#[derive(Debug, Deserialize)]
pub(crate) struct RigSpec {
    pub name: String,
    #[serde(default)]
    pub description: String,
    pub bus: Vec<BusSpec>,
    /// The drives that the file defines, which its bays may name as well as the built-in ones.
    #[serde(default)]
    pub drive: BTreeMap<String, DriveSpec>,
}

/// A `[[bus]]` table: a link that several bays share. A bay is the place of one drive.
#[derive(Debug, Clone, PartialEq, Deserialize)]
pub(crate) struct BusSpec {
    /// The name of the drive in each bay.
    pub bays: Vec<String>,
    /// Each bay's relative share of the link for reads, when the link is the bottleneck. Without
    /// weights, the bays share equally.
    pub read_weights: Option<Vec<f64>>,
    /// Each bay's relative share of the link for writes, when the link is the bottleneck. Without
    /// weights, the bays share equally.
    pub write_weights: Option<Vec<f64>>,
    pub link: LinkSpec,
}

impl FlashSpec {
    /// Returns the time that a page of data takes, with its share of the parity, if a page alone
    /// takes `page_us`.
    pub fn with_parity_us(&self, page_us: f64) -> f64 {
        page_us / (1.0 - self.parity_share)
    }
}

impl ControllerSpec {
    /// Returns the bytes of addresses that one entry of the map covers.
    pub fn unit_bytes(&self) -> u64 {
        self.map_unit_bytes.map_or(BASE_UNIT_BYTES, u64::from)
    }
}

impl DriveSpec {
    /// Returns the drive's medium, or `None` unless it has the tables of exactly one medium.
    fn try_medium(&self) -> Option<MediumSpec<'_>> {
        let slc_cache = self.slc_cache.as_ref();
        let quirks = &self.quirks;
        match (&self.controller, &self.gc, &self.flash, &self.disk) {
            (Some(controller), Some(gc), Some(flash), None) => {
                let Self { power, thermal, .. } = *self;
                let ssd = SsdSpec { controller, gc, flash, slc_cache, quirks, power, thermal };
                Some(MediumSpec::Ssd(ssd))
            }
            (None, None, None, Some(disk))
                if slc_cache.is_none()
                    && self.thermal.is_none()
                    && quirks.sandforce_trim_fault.is_none() =>
            {
                Some(MediumSpec::Disk(disk))
            }
            _ => None,
        }
    }

    /// Returns the medium of a drive that has passed [`check`](Self::check).
    pub fn medium(&self) -> MediumSpec<'_> {
        self.try_medium().expect("the model was checked")
    }

    /// Returns the number of SSDs or hard disks in the drive, which is 1 without a bridge.
    pub fn member_count(&self) -> u64 {
        self.bridge.as_ref().map_or(1, |bridge| bridge.members.into())
    }

    /// Returns the capacity that each member needs. Behind a bridge, the capacity is rounded up to
    /// whole stripes.
    pub fn member_capacity_bytes(&self) -> u64 {
        let Some(bridge) = &self.bridge else { return self.capacity_bytes };
        let stripes = self.capacity_bytes.div_ceil(bridge.stripe_bytes * self.member_count());
        stripes * bridge.stripe_bytes
    }
}
