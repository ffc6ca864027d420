//! Writes a design as the tables of an ordinary model file, with each key marked fitted or assumed.

use std::fmt::Display;

use ssdrig_model::units::MIB;
use ssdrig_sim_core::Model;

use super::design::{Cache, Design, Parameter};

/// A twin has about this many superblocks, as real drives do.
const SUPERBLOCKS: f64 = 2048.0;
const RESERVE_SUPERBLOCKS: u64 = 4;

/// The superblocks that are open for writing are half full on average, and do not act as spare
/// area.
const OPEN_SUPERBLOCKS: u64 = 1;

/// The column at which a key's comment starts.
const COMMENT_COLUMN: usize = 36;

/// Which of a design's values and choices the measurements determined.
#[derive(Debug, Clone, Default)]
pub(super) struct Determined {
    pub parameters: Vec<Parameter>,
    pub capacity: bool,
    pub page_size: bool,
    pub capacitors: bool,
}

/// The text of a model's keys and tables, without its name and its `[twin]` table.
#[derive(Debug, Default)]
pub(super) struct ModelText {
    pub text: String,
    /// The full path of each key that is marked as assumed.
    pub assumed_keys: Vec<String>,
    table: &'static str,
}

/// How a design's flash is divided up.
struct Geometry {
    channels: u64,
    dies: u64,
    blocks_per_die: u64,
    pages_per_block: u64,
}

impl Geometry {
    fn of(design: &Design) -> Self {
        // Every channel has the same number of dies.
        let wanted_dies = design.values[Parameter::Dies];
        let channels = if wanted_dies >= 30.0 { 8 } else { (wanted_dies.round() as u64).min(4) };
        let dies = (wanted_dies / channels as f64).round() as u64 * channels;

        // A multiple of 12 pages can be divided exactly by any number of bits per cell.
        let stripe_bytes = (dies * design.page_bytes) as f64;
        let dozens = design.capacity_bytes as f64 / (SUPERBLOCKS * stripe_bytes * 12.0);
        let pages_per_block = 12 * (dozens.round() as u64).clamp(1, 1024);

        let superblocks_of_data =
            design.capacity_bytes as f64 / (stripe_bytes * pages_per_block as f64);
        let spare_superblocks = (superblocks_of_data * design.values[Parameter::Spare]).max(3.0);
        let superblocks = superblocks_of_data
            + spare_superblocks
            + (RESERVE_SUPERBLOCKS + OPEN_SUPERBLOCKS) as f64;
        let blocks_per_die = (superblocks.round() / (1.0 - parity_share(design))).ceil() as u64;
        Self { channels, dies, blocks_per_die, pages_per_block }
    }
}

/// Returns the parity's share as the file gives it.
fn parity_share(design: &Design) -> f64 {
    (design.values[Parameter::Parity] * 1e3).round() / 1e3
}

/// Returns the model of `design`, or `None` if the simulator cannot build such a drive.
pub(super) fn model_of(design: &Design) -> Option<Model> {
    let ModelText { text, .. } = ModelText::new(design, &Determined::default());
    Model::parse(&format!("name = \"trial\"\n{text}")).ok()
}

impl ModelText {
    pub fn new(design: &Design, determined: &Determined) -> Self {
        let mut file = Self::default();
        file.marked("capacity_bytes", design.capacity_bytes, determined.capacity);
        file.assumed("sector_bytes", 512);

        let geometry = Geometry::of(design);
        let mut writer = Writer { file, design, determined, geometry };
        writer.write_host_and_link();
        writer.write_controller();
        writer.write_flash();
        writer.write_cleaning_and_cache();
        writer.file
    }

    fn start_table(&mut self, name: &'static str) {
        self.table = name;
        self.text += &format!("\n[{name}]\n");
    }

    fn assumed(&mut self, key: &str, value: impl Display) {
        self.marked(key, value, false);
    }

    fn marked(&mut self, key: &str, value: impl Display, is_fitted: bool) {
        self.text += &marked_line(key, value, if is_fitted { "fitted" } else { "assumed" });
        if !is_fitted {
            self.assumed_keys
                .push(format!("{}.{key}", self.table).trim_start_matches('.').to_owned());
        }
    }
}

/// Returns a line that sets `key`, with a comment that says where its value came from.
pub(super) fn marked_line(key: &str, value: impl Display, mark: &str) -> String {
    let setting = format!("{key} = {value} ");
    format!("{setting:COMMENT_COLUMN$}# {mark}\n")
}

struct Writer<'a> {
    file: ModelText,
    design: &'a Design,
    determined: &'a Determined,
    geometry: Geometry,
}

impl Writer<'_> {
    /// Writes a key whose `value` follows from `parameter`, and is fitted if that is.
    fn derived(&mut self, key: &str, value: impl Display, parameter: Parameter) {
        self.file.marked(key, value, self.determined.parameters.contains(&parameter));
    }

    /// Writes a key that has the value of `parameter`.
    fn direct(&mut self, key: &str, parameter: Parameter) {
        self.derived(key, rounded(self.design.values[parameter]), parameter);
    }

    /// Returns the time to program a page, if all the dies together take data at the rate of
    /// `parameter`.
    fn program_us(&self, parameter: Parameter) -> f64 {
        let stripe_bytes = (self.geometry.dies * self.design.page_bytes) as f64;
        stripe_bytes * (1.0 - parity_share(self.design)) / self.design.values[parameter]
    }

    fn write_host_and_link(&mut self) {
        self.file.start_table("host");
        self.direct("command_us", Parameter::HostCommandUs);
        self.direct("wake_us", Parameter::HostWakeUs);

        self.file.start_table("link");
        self.direct("read_mb_per_s", Parameter::LinkReadRate);
        self.direct("write_mb_per_s", Parameter::LinkWriteRate);
        self.direct("command_us", Parameter::LinkCommandUs);
        self.file.assumed("full_duplex", !self.design.is_sata);
    }

    fn write_controller(&mut self) {
        let design = self.design;
        self.file.start_table("controller");
        self.direct("command_us", Parameter::ReadCommandUs);
        self.direct("read_unit_us", Parameter::ReadUnitUs);
        if design.reads_ahead {
            let bytes = (design.values[Parameter::ReadAheadBytes] / 4096.0).round() as u64 * 4096;
            self.derived("read_ahead_bytes", bytes, Parameter::ReadAheadBytes);
        }
        self.direct("write_command_us", Parameter::WriteCommandUs);
        self.direct("write_latency_us", Parameter::WriteLatencyUs);
        self.derived(
            "map_bytes_per_write",
            design.values[Parameter::MapBytes].round(),
            Parameter::MapBytes,
        );

        // The buffer holds a few pages for each die, which keeps them all busy.
        let buffer_bytes = (4 * self.geometry.dies * design.page_bytes).max(4 * MIB);
        self.file.assumed("write_buffer_bytes", buffer_bytes);
        self.file.marked(
            "power_loss_protection",
            design.has_capacitors,
            self.determined.capacitors,
        );
        self.file.assumed("trim", true);
        self.file.assumed("erase", true);
    }

    fn write_flash(&mut self) {
        let design = self.design;
        let Geometry { channels, dies, blocks_per_die, pages_per_block } = self.geometry;
        self.file.start_table("flash");
        self.file.assumed("channels", channels);
        let channel_rate = design.values[Parameter::ChannelRate] / channels as f64;
        self.derived("channel_mb_per_s", rounded(channel_rate), Parameter::ChannelRate);
        self.derived("dies", dies, Parameter::Dies);
        self.derived("blocks_per_die", blocks_per_die, Parameter::Spare);
        self.file.assumed("pages_per_block", pages_per_block);
        self.file.marked("page_bytes", design.page_bytes, self.determined.page_size);

        let read_us =
            design.values[Parameter::ReadUs] * (1.0 + design.values[Parameter::PageReadExtra]);
        let is_page_read_fitted = self.determined.parameters.contains(&Parameter::PageReadExtra);
        self.derived(
            "read_us",
            rounded(read_us),
            if is_page_read_fitted { Parameter::PageReadExtra } else { Parameter::ReadUs },
        );
        self.direct("partial_read_us", Parameter::ReadUs);
        if design.suspends {
            self.direct("suspend_us", Parameter::SuspendUs);
        }

        let program_us = self.program_us(Parameter::ProgramRate);
        self.derived("program_us", rounded(program_us), Parameter::ProgramRate);
        let erase_us = program_us * pages_per_block as f64 * design.values[Parameter::EraseShare];
        self.derived("erase_us", rounded(erase_us), Parameter::EraseShare);
        self.derived("parity_share", parity_share(design), Parameter::Parity);
        self.file.assumed("rated_cycles", 3000);
    }

    fn write_cleaning_and_cache(&mut self) {
        let design = self.design;
        self.file.start_table("cleaning");
        self.file.assumed("policy", "\"greedy\"");
        self.file.assumed("blocks_at_once", self.geometry.dies);
        self.file.assumed("reserve", RESERVE_SUPERBLOCKS);

        let Some(bits_per_cell) = design.cache.bits_per_cell() else { return };
        // A drive that has a cache folds it in idle time.
        self.file.start_table("cleaning.idle");
        self.file.assumed("after_ms", 1000);
        self.file.assumed("up_to_valid", 0.5);

        self.file.start_table("slc_cache");
        let is_sized = matches!(design.cache, Cache::Sized { .. });
        self.file.assumed("bits_per_cell", bits_per_cell);
        self.derived(
            "program_us",
            rounded(self.program_us(Parameter::CacheRate)),
            Parameter::CacheRate,
        );
        if is_sized {
            let bytes = design.capacity_bytes as f64 * design.values[Parameter::CacheShare];
            self.derived("size_bytes", rounded(bytes), Parameter::CacheShare);
        }
    }
}

/// Rounds `value` to four significant digits, and to at most three decimals.
fn rounded(value: f64) -> f64 {
    let decimals = (3.0 - value.log10().floor()).min(3.0) as i32;
    let unit = 10f64.powi(decimals.abs());
    if decimals >= 0 { (value * unit).round() / unit } else { (value / unit).round() * unit }
}
