//! Validation of a simulator model's TOML file. It rejects a drive that could not work, or that
//! would take too much memory, before anything is built.

use std::fmt::Display;
use std::ops::RangeInclusive;

use ssdrig_toml_reader::TomlFile;

use super::{
    BridgeSpec, BusSpec, ControllerSpec, DiskSpec, DriveSpec, FaultKind, FaultSpec, FlashSpec,
    GcSpec, LinkSpec, MediumSpec, PowerSpec, RigSpec, SlcCacheSpec, SsdSpec, ThermalSpec,
};
use crate::ssd::{BASE_UNIT_BYTES, Geometry};

pub(crate) const MAX_BAYS: usize = 64;
const MAX_DIES: u32 = 1024;
const MAX_FAULTS: usize = 1000;
const MAX_NAME_BYTES: usize = 48;

/// The limit on the flash in one model. Once the flash is written, the FTL's mapping tables take a
/// thousandth of the flash's size in memory. Flash with a larger map unit counts for that much
/// less.
const MAX_FLASH_TIB: u64 = 16;

/// The limit on the superblocks and write-buffer pages in one model, added together. Each takes
/// memory from the start.
const MAX_SUPERBLOCKS_AND_BUFFER_PAGES: u64 = 1 << 22;

/// The keys and tables of a drive from which an SSD's geometry is computed.
const GEOMETRY_KEYS: [&str; 6] =
    ["capacity_bytes", "bridge", "controller", "cleaning", "flash", "slc_cache"];

const RATE_RANGE_MB_PER_S: RangeInclusive<f64> = 0.1..=1e6;
const TIME_RANGE_US: RangeInclusive<f64> = 0.0..=1e7;
const POWER_RANGE_WATTS: RangeInclusive<f64> = 0.0..=1e3;

/// Checks the values of one TOML table, and adds their mistakes to the file's. A message gives the
/// full path of the key at fault, such as `bus[1].link.command_us`.
///
/// Checking goes on after a mistake. A check that relies on another key must therefore first ask
/// whether that key [is sound](Self::are_sound).
pub(crate) struct TableChecker<'a> {
    file: &'a TomlFile<'a>,
    /// The table's path with a trailing dot, or an empty string for the top level of the file.
    key_prefix: String,
}

impl<'a> TableChecker<'a> {
    /// Returns the checker for the keys at the top level of a file.
    pub fn top_level(file: &'a TomlFile<'a>) -> Self {
        Self { file, key_prefix: String::new() }
    }

    /// Returns the checker for the table called `name` inside this one.
    fn table(&self, name: impl Display) -> Self {
        Self { file: self.file, key_prefix: format!("{}{name}.", self.key_prefix) }
    }

    /// Adds a mistake in `key`. The message is the key followed by `reason`, so `reason` starts
    /// with a verb, as in "must be a power of two".
    pub fn reject(&self, key: &str, reason: impl Display) {
        let path = format!("{}{key}", self.key_prefix);
        self.file.complain(&path, format_args!("`{path}` {reason}"));
    }

    /// Whether no mistake has been found in any of these keys or tables.
    pub fn are_sound(&self, keys: &[&str]) -> bool {
        keys.iter().all(|key| self.file.is_sound(&format!("{}{key}", self.key_prefix)))
    }

    /// Rejects `key` unless `condition` is true.
    fn require(&self, key: &str, condition: bool, reason: impl Display) {
        if !condition {
            self.reject(key, reason);
        }
    }

    /// Rejects `key` unless `value` is in `range`. An optional key that is absent passes.
    fn in_range<T: PartialOrd + Display>(
        &self,
        key: &str,
        value: impl Into<Option<T>>,
        range: RangeInclusive<T>,
    ) {
        if let Some(value) = value.into()
            && !range.contains(&value)
        {
            let (min, max) = range.into_inner();
            self.reject(key, format!("is {value}, and must be from {min} to {max}"));
        }
    }

    /// Rejects `key` unless `bytes` is one or more whole 4 KiB mapping units.
    fn require_whole_units(&self, key: &str, bytes: u64) {
        let is_whole_units = bytes > 0 && bytes.is_multiple_of(BASE_UNIT_BYTES);
        self.require(key, is_whole_units, "must be a positive multiple of 4096")
    }

    /// Rejects the table's `name` key unless `name` is acceptable.
    fn require_valid_name(&self, name: &str) {
        let is_allowed = |c: char| c.is_ascii_alphanumeric() || matches!(c, '-' | '_' | '.');
        let is_valid = name.chars().all(is_allowed)
            && name.starts_with(|c: char| c.is_ascii_alphanumeric())
            && name.len() <= MAX_NAME_BYTES;
        let reason = format!(
            "must be 1 to {MAX_NAME_BYTES} letters, digits, `-`, `_` and `.`, starting with a \
             letter or digit"
        );
        self.require("name", is_valid, reason)
    }

    /// Rejects `key` if all of a model's `drives`, which must be sound, would take too much memory.
    pub fn require_size_within_limits<'d>(
        &self,
        key: &str,
        drives: impl IntoIterator<Item = &'d DriveSpec>,
    ) {
        let mut flash_bytes = 0;
        let mut superblocks_and_pages = 0;
        for drive in drives {
            let Some(MediumSpec::Ssd(ssd)) = drive.try_medium() else { continue };
            let members = drive.member_count();
            let geometry = Geometry::new(drive.member_capacity_bytes(), ssd);
            let buffer_pages = ssd.controller.write_buffer_bytes / u64::from(ssd.flash.page_bytes);
            let member_bytes = geometry.superblocks * geometry.superblock_bytes();
            flash_bytes += members * member_bytes / (geometry.unit_bytes() / BASE_UNIT_BYTES);
            superblocks_and_pages += members * (geometry.superblocks + buffer_pages);
        }

        if flash_bytes > MAX_FLASH_TIB << 40 {
            let reason = format!(
                "makes {} TiB of flash, and a model may have at most {MAX_FLASH_TIB} TiB",
                flash_bytes >> 40
            );
            self.reject(key, reason);
        }
        if superblocks_and_pages > MAX_SUPERBLOCKS_AND_BUFFER_PAGES {
            let reason = format!(
                "makes {superblocks_and_pages} superblocks and buffer pages, and a model may have \
                 at most {MAX_SUPERBLOCKS_AND_BUFFER_PAGES}"
            );
            self.reject(key, reason);
        }
    }
}

impl DriveSpec {
    /// Checks all of a drive's keys and tables.
    pub fn check(&self, checker: &TableChecker) {
        checker.require_valid_name(&self.name);
        let is_known_sector_size = matches!(self.sector_bytes, 512 | 4096);
        checker.require("sector_bytes", is_known_sector_size, "must be 512 or 4096");
        checker.require_whole_units("capacity_bytes", self.capacity_bytes);
        checker.in_range("capacity_bytes", self.capacity_bytes, 0..=1 << 50);
        self.link.check(&checker.table("link"));
        if let Some(host) = &self.host {
            checker.in_range("host.command_us", host.command_us, TIME_RANGE_US);
            checker.in_range("host.wake_us", host.wake_us, TIME_RANGE_US);
        }

        if let Some(bridge) = &self.bridge {
            bridge.check(&checker.table("bridge"));
        }
        self.check_medium(checker);

        if let Some(power) = &self.power {
            power.check(&checker.table("power"));
        }
        if let Some(thermal) = &self.thermal {
            thermal.check(&checker.table("thermal"));
            let has_power = self.power.is_some() || !checker.are_sound(&["power"]);
            checker.require(
                "thermal",
                has_power,
                "needs a [power] table, to say what heats the drive",
            );
        }
        if let Some(twin) = &self.twin {
            checker.in_range("twin.left_out_error", twin.left_out_error, 0.0..=1e6);
        }

        let faults = self.faults.len();
        let reason = format!("has {faults} entries, and may have at most {MAX_FAULTS}");
        checker.require("fault", faults <= MAX_FAULTS, reason);
        let capacity_bytes =
            if checker.are_sound(&["capacity_bytes"]) { self.capacity_bytes } else { u64::MAX };
        for (number, fault) in (1..).zip(&self.faults).take(MAX_FAULTS) {
            fault.check(capacity_bytes, &checker.table(format!("fault[{number}]")));
        }
    }

    fn check_medium(&self, checker: &TableChecker) {
        match self.try_medium() {
            Some(MediumSpec::Ssd(ssd)) => {
                ssd.check(checker);
                // The geometry's arithmetic relies on the ranges of all these keys.
                if checker.are_sound(&GEOMETRY_KEYS) {
                    Geometry::new(self.member_capacity_bytes(), ssd).check(checker);
                }
                if checker.are_sound(&GEOMETRY_KEYS) {
                    let has_bridge = self.bridge.is_some();
                    let key = if has_bridge { "bridge.members" } else { "flash.blocks_per_die" };
                    checker.require_size_within_limits(key, [self]);
                }
            }
            Some(MediumSpec::Disk(disk)) => disk.check(&checker.table("disk")),
            None if checker.are_sound(&["controller", "cleaning", "flash", "disk"]) => {
                let reason = "must come with [controller] and [cleaning] to describe an SSD. A \
                              hard disk has [disk] instead, and none of an SSD's tables";
                checker.reject("flash", reason);
            }
            None => {}
        }
    }
}

impl SsdSpec<'_> {
    /// Checks an SSD's tables. `checker` is the checker for the drive's table, which contains the
    /// SSD's tables.
    fn check(self, checker: &TableChecker) {
        self.flash.check(&checker.table("flash"));
        let has_page_size = checker.are_sound(&["flash.page_bytes"]);
        let page_bytes = if has_page_size { Some(self.flash.page_bytes.into()) } else { None };
        self.controller.check(page_bytes, &checker.table("controller"));
        let dies = if checker.are_sound(&["flash.dies"]) { self.flash.dies } else { MAX_DIES };
        self.gc.check(dies, &checker.table("cleaning"));

        if let Some(cache) = self.slc_cache {
            cache.check(self.gc, &checker.table("slc_cache"));
        }
        let trim_fault = self.quirks.sandforce_trim_fault;
        checker.in_range("quirks.sandforce_trim_fault", trim_fault, 0.0..=0.7);
    }
}

impl SlcCacheSpec {
    fn check(&self, gc: &GcSpec, checker: &TableChecker) {
        checker.in_range("bits_per_cell", self.bits_per_cell, 2..=4);
        checker.in_range("program_us", self.program_us, TIME_RANGE_US);
        checker.in_range("size_bytes", self.size_bytes, 1..=1 << 50);
        checker.in_range("static_bytes", self.static_bytes, 0..=self.size_bytes.unwrap_or(1 << 50));
        let reason = "needs a [cleaning.idle] table, to say when the drive folds its cache";
        checker.require("static_bytes", self.static_bytes == 0 || gc.idle.is_some(), reason);
    }
}

impl ThermalSpec {
    fn check(&self, checker: &TableChecker) {
        checker.in_range("ambient_celsius", self.ambient_celsius, -50.0..=150.0);
        checker.in_range("celsius_per_watt", self.celsius_per_watt, 0.0..=1e3);
        checker.in_range("time_constant_s", self.time_constant_s, 0.1..=1e6);
        checker.in_range("throttle_celsius", self.throttle_celsius, 0.0..=1e3);
        checker.in_range("throttled_mb_per_s", self.throttled_mb_per_s, RATE_RANGE_MB_PER_S);
    }
}

impl ControllerSpec {
    fn check(&self, page_bytes: Option<u64>, checker: &TableChecker) {
        checker.in_range("command_us", self.command_us, TIME_RANGE_US);
        checker.in_range("write_command_us", self.write_command_us, TIME_RANGE_US);
        checker.in_range("write_latency_us", self.write_latency_us, TIME_RANGE_US);
        checker.in_range("read_unit_us", self.read_unit_us, TIME_RANGE_US);
        checker.in_range("read_ahead_bytes", self.read_ahead_bytes, BASE_UNIT_BYTES..=1 << 26);
        checker.in_range("map_bytes_per_write", self.map_bytes_per_write, 0..=1 << 20);
        let unit_bytes = self.unit_bytes();
        let is_valid_unit = unit_bytes.is_power_of_two()
            && (BASE_UNIT_BYTES..=page_bytes.unwrap_or(u64::MAX)).contains(&unit_bytes);
        let reason = "must be a power of two, from 4096 to the size of a page";
        checker.require("map_unit_bytes", is_valid_unit, reason);
        let one_page_bytes = page_bytes.unwrap_or(BASE_UNIT_BYTES);
        checker.in_range("write_buffer_bytes", self.write_buffer_bytes, one_page_bytes..=1 << 32);
        checker.in_range("compresses_to", self.compresses_to, 0.0..=1.0);
        checker.in_range("encode_mb_per_s", self.encode_mb_per_s, RATE_RANGE_MB_PER_S)
    }
}

impl GcSpec {
    fn check(&self, dies: u32, checker: &TableChecker) {
        checker.in_range("blocks_at_once", self.blocks_at_once, 1..=dies);
        checker.in_range("reserve", self.reserve, 3..=100_000);
        if let Some(idle) = self.idle {
            checker.in_range("idle.after_ms", idle.after_ms, 1.0..=1e9);
            checker.in_range("idle.up_to_valid", idle.up_to_valid, 0.0..=0.95);
        }
    }
}

impl LinkSpec {
    fn check(&self, checker: &TableChecker) {
        checker.in_range("read_mb_per_s", self.read_mb_per_s, RATE_RANGE_MB_PER_S);
        checker.in_range("write_mb_per_s", self.write_mb_per_s, RATE_RANGE_MB_PER_S);
        checker.in_range("command_us", self.command_us, TIME_RANGE_US)
    }
}

impl BridgeSpec {
    fn check(&self, checker: &TableChecker) {
        checker.in_range("members", self.members, 1..=16);
        checker.require_whole_units("stripe_bytes", self.stripe_bytes);
        checker.in_range("stripe_bytes", self.stripe_bytes, 0..=1 << 30);
        checker.in_range("command_us", self.command_us, TIME_RANGE_US);
        checker.in_range("read_mb_per_s", self.read_mb_per_s, RATE_RANGE_MB_PER_S);
        checker.in_range("write_mb_per_s", self.write_mb_per_s, RATE_RANGE_MB_PER_S);
        checker.in_range("watts", self.watts, POWER_RANGE_WATTS);
        self.link.check(&checker.table("link"))
    }
}

impl FlashSpec {
    fn check(&self, checker: &TableChecker) {
        checker.in_range("dies", self.dies, 1..=MAX_DIES);
        let dies = if checker.are_sound(&["dies"]) { self.dies } else { MAX_DIES };
        checker.in_range("channels", self.channels, 1..=dies);
        checker.in_range("channel_mb_per_s", self.channel_mb_per_s, RATE_RANGE_MB_PER_S);
        checker.in_range("blocks_per_die", self.blocks_per_die, 1..=1 << 20);
        checker.in_range("pages_per_block", self.pages_per_block, 4..=1 << 14);
        checker.in_range("page_bytes", self.page_bytes, 4096..=1 << 17);
        checker.require("page_bytes", self.page_bytes.is_power_of_two(), "must be a power of two");
        checker.in_range("read_us", self.read_us, TIME_RANGE_US);
        checker.in_range("partial_read_us", self.partial_read_us, TIME_RANGE_US);
        checker.in_range("suspend_us", self.suspend_us, TIME_RANGE_US);
        checker.in_range("parity_share", self.parity_share, 0.0..=0.5);
        checker.in_range("program_us", self.program_us, TIME_RANGE_US);
        checker.in_range("erase_us", self.erase_us, TIME_RANGE_US);
        checker.in_range("rated_cycles", self.rated_cycles, 1..=10_000_000)
    }
}

impl DiskSpec {
    fn check(&self, checker: &TableChecker) {
        checker.in_range("rpm", self.rpm, 1000.0..=30_000.0);
        checker.in_range("zones", self.zones, 1..=1000);
        checker.in_range("outer_mb_per_s", self.outer_mb_per_s, 1.0..=1e4);
        if checker.are_sound(&["outer_mb_per_s"]) {
            checker.in_range("inner_mb_per_s", self.inner_mb_per_s, 1.0..=self.outer_mb_per_s);
        }
        checker.in_range("longest_seek_ms", self.longest_seek_ms, 0.0..=1e3);
        if checker.are_sound(&["longest_seek_ms"]) {
            checker.in_range("shortest_seek_ms", self.shortest_seek_ms, 0.0..=self.longest_seek_ms);
        }
        checker.in_range("cache_bytes", self.cache_bytes, 0..=1 << 32)
    }
}

impl PowerSpec {
    fn check(&self, checker: &TableChecker) {
        checker.in_range("idle_watts", self.idle_watts, POWER_RANGE_WATTS);
        checker.in_range("busy_watts", self.busy_watts, POWER_RANGE_WATTS);
        checker.in_range("die_watts", self.die_watts, POWER_RANGE_WATTS)
    }
}

impl FaultSpec {
    fn check(&self, capacity_bytes: u64, checker: &TableChecker) {
        checker.in_range("at_s", self.at_s, 0.0..=1e9);
        checker.in_range("offset_bytes", self.offset_bytes, 0..=capacity_bytes - 1);
        checker.in_range("duration_s", self.duration_s, 0.0..=1e9);
        if !checker.are_sound(&["kind"]) {
            return;
        }

        let affects_whole_drive = matches!(self.kind, FaultKind::Stall | FaultKind::Lost);
        if affects_whole_drive && self.offset_bytes.is_some() {
            let reason = "does not apply to a `stall` or `lost` fault, which affects every address";
            checker.reject("offset_bytes", reason);
        }

        let is_stall = self.kind == FaultKind::Stall;
        if is_stall && self.duration_s.is_none() {
            checker.reject("duration_s", "is needed for a `stall` fault");
        }
        if !is_stall && self.duration_s.is_some() {
            checker.reject("duration_s", "applies only to a `stall` fault");
        }
    }
}

impl RigSpec {
    /// Checks a rig's buses and the drives that its file defines.
    pub fn check(&self, checker: &TableChecker) {
        checker.require_valid_name(&self.name);

        let bays: usize = self.bus.iter().map(|bus| bus.bays.len()).sum();
        if checker.are_sound(&["bus"]) && !(1..=MAX_BAYS).contains(&bays) {
            checker.reject("bus", format!("has {bays} bays in all, and must have 1 to {MAX_BAYS}"));
        }
        for (number, bus) in (1..).zip(&self.bus) {
            bus.check(&checker.table(format!("bus[{number}]")));
        }

        for (name, drive) in &self.drive {
            drive.check(&checker.table("drive").table(name));
        }
    }
}

impl BusSpec {
    fn check(&self, checker: &TableChecker) {
        if let Some(weights) = &self.read_weights {
            self.check_weights("read_weights", weights, checker);
        }
        if let Some(weights) = &self.write_weights {
            self.check_weights("write_weights", weights, checker);
        }
        self.link.check(&checker.table("link"))
    }

    fn check_weights(&self, key: &str, weights: &[f64], checker: &TableChecker) {
        let has_one_per_bay =
            weights.len() == self.bays.len() || !checker.are_sound(&["bays", key]);
        checker.require(key, has_one_per_bay, "must have one weight for each bay");
        for weight in weights {
            checker.in_range(key, *weight, 0.01..=100.0);
        }
    }
}
