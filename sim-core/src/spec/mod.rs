//! The tables of a model file.

mod check;

use std::collections::BTreeMap;

pub(crate) use check::Keys;
use serde::Deserialize;

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct DriveSpec {
    pub name: String,
    #[serde(default)]
    pub description: String,
    pub capacity_bytes: u64,
    pub sector_bytes: u32,
    pub link: LinkSpec,
    pub bridge: Option<BridgeSpec>,
    controller: Option<ControllerSpec>,
    cleaning: Option<CleaningSpec>,
    flash: Option<FlashSpec>,
    slc_cache: Option<SlcSpec>,
    #[serde(default)]
    quirks: Quirks,
    disk: Option<DiskSpec>,
    pub power: Option<PowerSpec>,
    #[serde(default, rename = "fault")]
    pub faults: Vec<FaultSpec>,
}

/// What stores the data: behind a bridge, each of its members.
#[derive(Debug, Clone, Copy)]
pub(crate) enum MediumSpec<'a> {
    Ssd(SsdSpec<'a>),
    Disk(&'a DiskSpec),
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct SsdSpec<'a> {
    pub controller: &'a ControllerSpec,
    pub cleaning: &'a CleaningSpec,
    pub flash: &'a FlashSpec,
    pub slc_cache: Option<&'a SlcSpec>,
    pub quirks: &'a Quirks,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct LinkSpec {
    pub read_mb_per_s: f64,
    pub write_mb_per_s: f64,
    pub command_us: f64,
    /// Whether reads and writes have a wire each, as on PCIe, or take turns, as on SATA.
    pub full_duplex: bool,
}

/// A chip that makes one drive of several by RAID-0.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct BridgeSpec {
    pub members: u32,
    pub stripe_bytes: u64,
    /// Its own time for each command, and its own ceilings if they are below its links'.
    pub command_us: f64,
    pub read_mb_per_s: Option<f64>,
    pub write_mb_per_s: Option<f64>,
    pub passes_trim: bool,
    pub passes_erase: bool,
    #[serde(default)]
    pub watts: f64,
    /// To each member.
    pub link: LinkSpec,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct ControllerSpec {
    pub command_us: f64,
    pub write_buffer_bytes: u64,
    pub trim: bool,
    pub erase: bool,
    /// The least share of its size that it can compress data to. Without it, it does not compress.
    pub compresses_to: Option<f64>,
    /// How fast it makes compressed data ready for flash, if that can be the limit.
    pub encode_mb_per_s: Option<f64>,
    /// Whether capacitors keep the write buffer safe, so that a flush need not program anything.
    #[serde(default)]
    pub power_loss_protection: bool,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct CleaningSpec {
    pub policy: Policy,
    /// How many blocks are filled and cleaned as one: a superblock.
    pub blocks_at_once: u32,
    /// Cleaning begins when fewer superblocks than this are free.
    pub reserve: u32,
    /// Without it, the drive is lazy: it cleans only when it must.
    pub idle: Option<IdleSpec>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Policy {
    Greedy,
    Fifo,
}

#[derive(Debug, Clone, Copy, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct IdleSpec {
    pub after_ms: f64,
    /// It leaves a superblock alone that has more valid data than this share.
    pub up_to_valid: f64,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct FlashSpec {
    pub channels: u32,
    pub channel_mb_per_s: f64,
    pub dies: u32,
    pub blocks_per_die: u32,
    pub pages_per_block: u32,
    pub page_bytes: u32,
    pub read_us: f64,
    pub program_us: f64,
    pub erase_us: f64,
    pub rated_cycles: u32,
}

/// Free superblocks take the host's writes at one bit to a cell: faster, and in more space.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct SlcSpec {
    pub bits_per_cell: u32,
    pub program_us: f64,
}

/// Things that real firmware does, and that no correct FTL would.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Quirks {
    /// Once incompressible data has filled every address and the spare area, cleaning copies at
    /// least this share of each superblock, valid or not, until the drive is erased.
    pub sandforce_trim_fault: Option<f64>,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct DiskSpec {
    pub rpm: f64,
    pub zones: u32,
    pub outer_mb_per_s: f64,
    pub inner_mb_per_s: f64,
    pub shortest_seek_ms: f64,
    pub longest_seek_ms: f64,
    pub cache_bytes: u64,
}

/// For one controller or disk.
#[derive(Debug, Clone, Copy, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct PowerSpec {
    pub idle_watts: f64,
    /// More, while the controller or the disk's mechanism is working.
    pub busy_watts: f64,
    /// More, for each die that is working.
    #[serde(default)]
    pub die_watts: f64,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct FaultSpec {
    pub kind: FaultKind,
    pub at_s: f64,
    /// The address that it waits for. Without it, any will do.
    pub offset_bytes: Option<u64>,
    pub duration_s: Option<f64>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum FaultKind {
    MediaError,
    Stall,
    Lost,
    DroppedWrite,
    FlippedBit,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct RigSpec {
    pub name: String,
    #[serde(default)]
    pub description: String,
    pub bus: Vec<BusSpec>,
    /// Drives that the bays may name, beside the built-in ones.
    #[serde(default)]
    pub drive: BTreeMap<String, DriveSpec>,
}

/// A link that several bays share.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct BusSpec {
    pub bays: Vec<String>,
    /// Each bay's claim on the link when it is the limit. Without them, it is shared fairly.
    pub read_weights: Option<Vec<f64>>,
    pub write_weights: Option<Vec<f64>>,
    pub link: LinkSpec,
}

impl DriveSpec {
    /// `None` unless it has the tables of just one medium.
    fn try_medium(&self) -> Option<MediumSpec<'_>> {
        let (slc_cache, quirks) = (self.slc_cache.as_ref(), &self.quirks);
        match (&self.controller, &self.cleaning, &self.flash, &self.disk) {
            (Some(controller), Some(cleaning), Some(flash), None) => {
                Some(MediumSpec::Ssd(SsdSpec { controller, cleaning, flash, slc_cache, quirks }))
            }
            (None, None, None, Some(disk))
                if slc_cache.is_none() && quirks.sandforce_trim_fault.is_none() =>
            {
                Some(MediumSpec::Disk(disk))
            }
            _ => None,
        }
    }

    pub fn medium(&self) -> MediumSpec<'_> {
        self.try_medium().expect("the model was checked")
    }

    pub fn members(&self) -> u64 {
        self.bridge.as_ref().map_or(1, |bridge| bridge.members.into())
    }

    /// The addresses that each member must hold.
    pub fn member_bytes(&self) -> u64 {
        self.bridge.as_ref().map_or(self.capacity_bytes, |bridge| {
            self.capacity_bytes.div_ceil(bridge.stripe_bytes * self.members()) * bridge.stripe_bytes
        })
    }
}
