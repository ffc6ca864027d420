//! The tables of a model file, and the checks that a drive built from them can work.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::ops::RangeInclusive;

use serde::Deserialize;

use crate::model::ModelError;
use crate::ssd::{Geometry, UNIT_BYTES};

const MAX_BAYS: usize = 64;
const RATES: RangeInclusive<f64> = 0.1..=1e6;
const MICROSECONDS: RangeInclusive<f64> = 0.0..=1e7;

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct DriveSpec {
    pub name: String,
    #[serde(default)]
    pub description: String,
    pub capacity_bytes: u64,
    pub sector_bytes: u32,
    pub link: LinkSpec,
    pub controller: ControllerSpec,
    pub cleaning: CleaningSpec,
    pub flash: FlashSpec,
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

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct ControllerSpec {
    pub command_us: f64,
    pub write_buffer_bytes: u64,
    pub trim: bool,
    pub erase: bool,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct CleaningSpec {
    /// How many blocks are filled and cleaned as one: a superblock.
    pub blocks_at_once: u32,
    /// Cleaning begins when fewer superblocks than this are free.
    pub reserve: u32,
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
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct BusSpec {
    pub bays: Vec<String>,
    pub link: LinkSpec,
}

/// Checks the keys of one table, and names the one at fault in full.
pub(crate) struct Keys(pub String);

impl Keys {
    pub fn table(&self, name: impl Display) -> Self {
        Self(format!("{}{name}.", self.0))
    }

    pub fn error(&self, key: &str, reason: impl Display) -> ModelError {
        ModelError(format!("`{}{key}` {reason}", self.0))
    }

    fn within<T: PartialOrd + Display>(
        &self,
        key: &str,
        value: T,
        range: RangeInclusive<T>,
    ) -> Result<(), ModelError> {
        let (low, high) = (range.start(), range.end());
        let reason = format!("is {value}, and must be from {low} to {high}");
        self.require(key, range.contains(&value), reason)
    }

    fn require(&self, key: &str, holds: bool, reason: impl Display) -> Result<(), ModelError> {
        if holds { Ok(()) } else { Err(self.error(key, reason)) }
    }

    fn name(&self, name: &str) -> Result<(), ModelError> {
        let plain = name.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '-' | '_' | '.'));
        let starts_well = name.starts_with(|c: char| c.is_ascii_alphanumeric());
        let rule =
            "must be 1 to 48 letters, digits, `-`, `_` and `.`, starting with a letter or digit";
        self.require("name", plain && starts_well && name.len() <= 48, rule)
    }
}

impl DriveSpec {
    pub fn check(&self, keys: &Keys) -> Result<(), ModelError> {
        keys.name(&self.name)?;
        keys.require(
            "sector_bytes",
            matches!(self.sector_bytes, 512 | 4096),
            "must be 512 or 4096",
        )?;
        let whole_units = self.capacity_bytes > 0 && self.capacity_bytes.is_multiple_of(UNIT_BYTES);
        keys.require("capacity_bytes", whole_units, "must be a positive multiple of 4096")?;
        self.link.check(&keys.table("link"))?;
        self.flash.check(&keys.table("flash"))?;

        let controller = keys.table("controller");
        controller.within("command_us", self.controller.command_us, MICROSECONDS)?;
        let buffers = self.flash.page_bytes.into()..=1 << 32;
        controller.within("write_buffer_bytes", self.controller.write_buffer_bytes, buffers)?;

        let cleaning = keys.table("cleaning");
        cleaning.within("blocks_at_once", self.cleaning.blocks_at_once, 1..=self.flash.dies)?;
        cleaning.within("reserve", self.cleaning.reserve, 3..=100_000)?;
        Geometry::new(self.capacity_bytes, &self.flash, &self.cleaning).check(keys)
    }
}

impl LinkSpec {
    fn check(&self, keys: &Keys) -> Result<(), ModelError> {
        keys.within("read_mb_per_s", self.read_mb_per_s, RATES)?;
        keys.within("write_mb_per_s", self.write_mb_per_s, RATES)?;
        keys.within("command_us", self.command_us, MICROSECONDS)
    }
}

impl FlashSpec {
    fn check(&self, keys: &Keys) -> Result<(), ModelError> {
        keys.within("dies", self.dies, 1..=1024)?;
        keys.within("channels", self.channels, 1..=self.dies)?;
        keys.within("channel_mb_per_s", self.channel_mb_per_s, RATES)?;
        keys.within("blocks_per_die", self.blocks_per_die, 1..=1 << 20)?;
        keys.within("pages_per_block", self.pages_per_block, 4..=1 << 14)?;
        keys.within("page_bytes", self.page_bytes, 4096..=1 << 17)?;
        keys.require("page_bytes", self.page_bytes.is_power_of_two(), "must be a power of two")?;
        keys.within("read_us", self.read_us, MICROSECONDS)?;
        keys.within("program_us", self.program_us, MICROSECONDS)?;
        keys.within("erase_us", self.erase_us, MICROSECONDS)
    }
}

impl RigSpec {
    pub fn check(&self, keys: &Keys) -> Result<(), ModelError> {
        keys.name(&self.name)?;
        let bays: usize = self.bus.iter().map(|bus| bus.bays.len()).sum();
        let reason = format!("has {bays} bays in all, and must have 1 to {MAX_BAYS}");
        keys.require("bus", (1..=MAX_BAYS).contains(&bays), reason)?;
        for bus in &self.bus {
            bus.link.check(&keys.table("bus.link"))?;
        }
        let drives = keys.table("drive");
        self.drive.iter().try_for_each(|(name, drive)| drive.check(&drives.table(name)))
    }
}
