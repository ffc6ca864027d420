//! Checking that a drive built from a model's tables can work, before anything is built.

use std::fmt::Display;
use std::ops::RangeInclusive;

use super::{
    BridgeSpec, BusSpec, DiskSpec, DriveSpec, FaultKind, FaultSpec, FlashSpec, LinkSpec,
    MediumSpec, RigSpec, SsdSpec,
};
use crate::model::ModelError;
use crate::ssd::{Geometry, UNIT_BYTES};

const MAX_BAYS: usize = 64;
const MAX_FAULTS: usize = 1000;

/// The most flash in one model. Its maps take a thousandth of that in memory, once it is written.
const MAX_FLASH_BYTES: u64 = 16 << 40;

/// The most superblocks and buffer pages in one model. Each takes memory from the start.
const MAX_TRACKED: u64 = 1 << 22;

const RATES: RangeInclusive<f64> = 0.1..=1e6;
const MICROSECONDS: RangeInclusive<f64> = 0.0..=1e7;
const WATTS: RangeInclusive<f64> = 0.0..=1e3;

type Checked = Result<(), ModelError>;

/// Checks the keys of one table, and names the one at fault in full.
pub(crate) struct Keys(pub String);

impl Keys {
    fn table(&self, name: impl Display) -> Self {
        Self(format!("{}{name}.", self.0))
    }

    pub fn error(&self, key: &str, reason: impl Display) -> ModelError {
        ModelError(format!("`{}{key}` {reason}", self.0))
    }

    fn require(&self, key: &str, holds: bool, reason: impl Display) -> Checked {
        if holds { Ok(()) } else { Err(self.error(key, reason)) }
    }

    /// A value that is absent passes.
    fn within<T: PartialOrd + Display>(
        &self,
        key: &str,
        value: impl Into<Option<T>>,
        range: RangeInclusive<T>,
    ) -> Checked {
        let (Some(value), low, high) = (value.into(), range.start(), range.end()) else {
            return Ok(());
        };
        self.require(
            key,
            range.contains(&value),
            format_args!("is {value}, and must be from {low} to {high}"),
        )
    }

    fn whole_units(&self, key: &str, bytes: u64) -> Checked {
        self.require(
            key,
            bytes > 0 && bytes.is_multiple_of(UNIT_BYTES),
            "must be a positive multiple of 4096",
        )
    }

    fn name(&self, name: &str) -> Checked {
        let plain = name.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '-' | '_' | '.'));
        let starts_well = name.starts_with(|c: char| c.is_ascii_alphanumeric());
        let rule =
            "must be 1 to 48 letters, digits, `-`, `_` and `.`, starting with a letter or digit";
        self.require("name", plain && starts_well && name.len() <= 48, rule)
    }

    /// Checks the memory that all of a model's `drives` would take together.
    pub fn total_size<'a>(
        &self,
        key: &str,
        drives: impl Iterator<Item = &'a DriveSpec>,
    ) -> Checked {
        let (mut flash_bytes, mut tracked) = (0, 0);
        for drive in drives {
            let MediumSpec::Ssd(ssd) = drive.medium() else { continue };
            let geometry = Geometry::new(drive.member_bytes(), ssd);
            let buffer_pages = ssd.controller.write_buffer_bytes / u64::from(ssd.flash.page_bytes);
            flash_bytes += drive.members() * geometry.superblocks * geometry.superblock_bytes();
            tracked += drive.members() * (geometry.superblocks + buffer_pages);
        }
        let reason =
            format_args!("makes {} TiB of flash, and a model has at most 16", flash_bytes >> 40);
        self.require(key, flash_bytes <= MAX_FLASH_BYTES, reason)?;
        let reason = format_args!(
            "makes {tracked} superblocks and buffer pages, and a model has at most {MAX_TRACKED}"
        );
        self.require(key, tracked <= MAX_TRACKED, reason)
    }
}

impl DriveSpec {
    pub fn check(&self, keys: &Keys) -> Checked {
        keys.name(&self.name)?;
        keys.require(
            "sector_bytes",
            matches!(self.sector_bytes, 512 | 4096),
            "must be 512 or 4096",
        )?;
        keys.whole_units("capacity_bytes", self.capacity_bytes)?;
        keys.within("capacity_bytes", self.capacity_bytes, 0..=1 << 50)?;
        self.link.check(&keys.table("link"))?;
        self.bridge.iter().try_for_each(|bridge| bridge.check(&keys.table("bridge")))?;
        match self.try_medium() {
            Some(MediumSpec::Ssd(ssd)) => ssd.check(self.member_bytes(), keys)?,
            Some(MediumSpec::Disk(disk)) => disk.check(&keys.table("disk"))?,
            None => {
                let rule =
                    "must come with [controller] and [cleaning], or else give way to [disk] alone";
                return Err(keys.error("flash", rule));
            }
        }
        let key = if self.bridge.is_some() { "bridge.members" } else { "flash.blocks_per_die" };
        keys.total_size(key, [self].into_iter())?;
        if let Some(power) = self.power {
            let watts = [
                ("idle_watts", power.idle_watts),
                ("busy_watts", power.busy_watts),
                ("die_watts", power.die_watts),
            ];
            watts
                .into_iter()
                .try_for_each(|(key, watts)| keys.table("power").within(key, watts, WATTS))?;
        }
        keys.require(
            "fault",
            self.faults.len() <= MAX_FAULTS,
            format_args!("has over {MAX_FAULTS} entries"),
        )?;
        (1..).zip(&self.faults).try_for_each(|(number, fault)| {
            fault.check(self.capacity_bytes, &keys.table(format!("fault[{number}]")))
        })
    }
}

impl SsdSpec<'_> {
    fn check(self, capacity_bytes: u64, keys: &Keys) -> Checked {
        self.flash.check(&keys.table("flash"))?;

        let (controller, table) = (self.controller, keys.table("controller"));
        table.within("command_us", controller.command_us, MICROSECONDS)?;
        table.within(
            "write_buffer_bytes",
            controller.write_buffer_bytes,
            self.flash.page_bytes.into()..=1 << 32,
        )?;
        table.within("compresses_to", controller.compresses_to, 0.0..=1.0)?;
        table.within("encode_mb_per_s", controller.encode_mb_per_s, RATES)?;

        let (cleaning, table) = (self.cleaning, keys.table("cleaning"));
        table.within("blocks_at_once", cleaning.blocks_at_once, 1..=self.flash.dies)?;
        table.within("reserve", cleaning.reserve, 3..=100_000)?;
        table.within("idle.after_ms", cleaning.idle.map(|it| it.after_ms), 1.0..=1e9)?;
        table.within("idle.up_to_valid", cleaning.idle.map(|it| it.up_to_valid), 0.0..=0.95)?;

        keys.within("slc_cache.bits_per_cell", self.slc_cache.map(|it| it.bits_per_cell), 2..=4)?;
        keys.within("slc_cache.program_us", self.slc_cache.map(|it| it.program_us), MICROSECONDS)?;
        keys.within("quirks.sandforce_trim_fault", self.quirks.sandforce_trim_fault, 0.0..=0.7)?;
        Geometry::new(capacity_bytes, self).check(keys)
    }
}

impl LinkSpec {
    fn check(&self, keys: &Keys) -> Checked {
        keys.within("read_mb_per_s", self.read_mb_per_s, RATES)?;
        keys.within("write_mb_per_s", self.write_mb_per_s, RATES)?;
        keys.within("command_us", self.command_us, MICROSECONDS)
    }
}

impl BridgeSpec {
    fn check(&self, keys: &Keys) -> Checked {
        keys.within("members", self.members, 1..=16)?;
        keys.whole_units("stripe_bytes", self.stripe_bytes)?;
        keys.within("stripe_bytes", self.stripe_bytes, 0..=1 << 30)?;
        keys.within("command_us", self.command_us, MICROSECONDS)?;
        keys.within("read_mb_per_s", self.read_mb_per_s, RATES)?;
        keys.within("write_mb_per_s", self.write_mb_per_s, RATES)?;
        keys.within("watts", self.watts, WATTS)?;
        self.link.check(&keys.table("link"))
    }
}

impl FlashSpec {
    fn check(&self, keys: &Keys) -> Checked {
        keys.within("dies", self.dies, 1..=1024)?;
        keys.within("channels", self.channels, 1..=self.dies)?;
        keys.within("channel_mb_per_s", self.channel_mb_per_s, RATES)?;
        keys.within("blocks_per_die", self.blocks_per_die, 1..=1 << 20)?;
        keys.within("pages_per_block", self.pages_per_block, 4..=1 << 14)?;
        keys.within("page_bytes", self.page_bytes, 4096..=1 << 17)?;
        keys.require("page_bytes", self.page_bytes.is_power_of_two(), "must be a power of two")?;
        keys.within("read_us", self.read_us, MICROSECONDS)?;
        keys.within("program_us", self.program_us, MICROSECONDS)?;
        keys.within("erase_us", self.erase_us, MICROSECONDS)?;
        keys.within("rated_cycles", self.rated_cycles, 1..=10_000_000)
    }
}

impl DiskSpec {
    fn check(&self, keys: &Keys) -> Checked {
        keys.within("rpm", self.rpm, 1000.0..=30_000.0)?;
        keys.within("zones", self.zones, 1..=1000)?;
        keys.within("outer_mb_per_s", self.outer_mb_per_s, 1.0..=1e4)?;
        keys.within("inner_mb_per_s", self.inner_mb_per_s, 1.0..=self.outer_mb_per_s)?;
        keys.within("longest_seek_ms", self.longest_seek_ms, 0.0..=1e3)?;
        keys.within("shortest_seek_ms", self.shortest_seek_ms, 0.0..=self.longest_seek_ms)?;
        keys.within("cache_bytes", self.cache_bytes, 0..=1 << 32)
    }
}

impl FaultSpec {
    fn check(&self, capacity_bytes: u64, keys: &Keys) -> Checked {
        let whole_drive = matches!(self.kind, FaultKind::Stall | FaultKind::Lost);
        keys.within("at_s", self.at_s, 0.0..=1e9)?;
        keys.within("offset_bytes", self.offset_bytes, 0..=capacity_bytes - 1)?;
        keys.require(
            "offset_bytes",
            !whole_drive || self.offset_bytes.is_none(),
            "is not for this kind",
        )?;
        keys.within("duration_s", self.duration_s, 0.0..=1e9)?;
        let stalls = self.kind == FaultKind::Stall;
        keys.require(
            "duration_s",
            stalls == self.duration_s.is_some(),
            "is needed by a stall, and only by that",
        )
    }
}

impl RigSpec {
    pub fn check(&self, keys: &Keys) -> Checked {
        keys.name(&self.name)?;
        let bays: usize = self.bus.iter().map(|bus| bus.bays.len()).sum();
        let reason = format!("has {bays} bays in all, and must have 1 to {MAX_BAYS}");
        keys.require("bus", (1..=MAX_BAYS).contains(&bays), reason)?;
        (1..)
            .zip(&self.bus)
            .try_for_each(|(number, bus)| bus.check(&keys.table(format!("bus[{number}]"))))?;
        let drives = keys.table("drive");
        self.drive.iter().try_for_each(|(name, drive)| drive.check(&drives.table(name)))
    }
}

impl BusSpec {
    fn check(&self, keys: &Keys) -> Checked {
        for (key, weights) in
            [("read_weights", &self.read_weights), ("write_weights", &self.write_weights)]
        {
            let Some(weights) = weights else { continue };
            keys.require(
                key,
                weights.len() == self.bays.len(),
                "must have one weight for each bay",
            )?;
            weights.iter().try_for_each(|weight| keys.within(key, *weight, 0.01..=100.0))?;
        }
        self.link.check(&keys.table("link"))
    }
}
