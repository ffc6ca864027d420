//! What a user can say about a trace file when its contents do not say it: its format and its
//! units.

use std::fmt;

use crate::text::{Complaint, name_of};
use crate::units::{MIB, format_size, parse_block_size};

/// Trace formats count in sectors of this size, whatever the drive's own sector size is.
pub const TRACE_SECTOR_BYTES: u64 = 512;

/// How to read a trace file. Whatever is `None` is taken from the file, or from its format.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct TraceOptions {
    pub format: Option<TraceFormat>,
    pub address_unit: Option<AddressUnit>,
    pub time_unit: Option<TimeUnit>,
}

impl TraceOptions {
    /// Refuses any option, for a trace that ssdrig generates.
    pub fn check_none_for_built_in(self) -> Result<(), Complaint> {
        if self == Self::default() {
            return Ok(());
        }
        Err(Complaint::new("a built-in trace has no format or units to choose")
            .help("leave them out, or name a trace file"))
    }
}

/// Writes each option that is set, with a space before it. A plan's packed traces are stored under
/// this text, so it must not change.
impl fmt::Display for TraceOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(format) = self.format {
            write!(f, " trace_format={}", format.name())?;
        }
        if let Some(unit) = self.address_unit {
            write!(f, " address_unit={unit}")?;
        }
        if let Some(unit) = self.time_unit {
            write!(f, " time_unit={}", unit.symbol())?;
        }
        Ok(())
    }
}

/// The format of a trace file.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum TraceFormat {
    /// Version 2 of fio's iolog, which has no timestamps.
    Iolog2,
    /// Version 3 of fio's iolog, which has a timestamp on each line.
    Iolog3,
    /// The default text output of blkparse.
    Blkparse,
    /// The CSV format of the MSR Cambridge traces.
    Msr,
    /// The Storage Performance Council's format, which the UMass traces use.
    Spc,
    /// The CSV format of Alibaba's cloud block storage traces.
    Alibaba,
    /// The CSV format of Tencent's cloud block storage traces.
    Tencent,
    /// The format of Florida International University's traces.
    Fiu,
    /// CloudPhysics's traces of virtual SCSI disks, as CSV.
    CloudPhysics,
    /// DiskSim's ASCII format, whose times are in milliseconds.
    DiskSim,
    /// DiskSim's ASCII format as MQSim uses it, with times in nanoseconds.
    MqSim,
}

impl TraceFormat {
    pub const NAMES: [(&str, Self); 11] = [
        ("fio-iolog-2", Self::Iolog2),
        ("fio-iolog-3", Self::Iolog3),
        ("blkparse", Self::Blkparse),
        ("msr-cambridge", Self::Msr),
        ("spc", Self::Spc),
        ("alibaba", Self::Alibaba),
        ("tencent", Self::Tencent),
        ("fiu", Self::Fiu),
        ("cloudphysics", Self::CloudPhysics),
        ("disksim", Self::DiskSim),
        ("mqsim", Self::MqSim),
    ];

    pub fn parse(text: &str) -> Result<Self, Complaint> {
        parse_name("trace format", &Self::NAMES, text)
    }

    pub fn name(self) -> &'static str {
        name_of(&Self::NAMES, self)
    }
}

/// The number of bytes that one unit of a trace's addresses stands for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct AddressUnit(pub u64);

impl AddressUnit {
    pub const BYTES: Self = Self(1);
    pub const SECTORS: Self = Self(TRACE_SECTOR_BYTES);

    /// Reads `bytes`, `sectors`, or the size of a block, such as `4KiB`.
    pub fn parse(text: &str) -> Result<Self, Complaint> {
        match (text.trim().to_lowercase().as_str(), parse_block_size(text)) {
            ("bytes" | "byte", _) => Ok(Self::BYTES),
            ("sectors" | "sector", _) => Ok(Self::SECTORS),
            (_, Ok(bytes @ 1..=MIB)) => Ok(Self(bytes)),
            _ => Err(Complaint::new(format!("`{text}` is not a unit of addresses"))
                .help("use bytes, sectors, or a block's size up to 1MiB, such as 4KiB")),
        }
    }
}

impl fmt::Display for AddressUnit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::BYTES => f.write_str("bytes"),
            Self::SECTORS => f.write_str("sectors"),
            Self(bytes) => f.write_str(&format_size(bytes)),
        }
    }
}

/// A unit in which a trace gives its times.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum TimeUnit {
    Nanoseconds,
    /// The 100 ns of a Windows file time.
    Ticks,
    Microseconds,
    Milliseconds,
    Seconds,
}

impl TimeUnit {
    pub const SYMBOLS: [(&str, Self); 5] = [
        ("ns", Self::Nanoseconds),
        ("100ns", Self::Ticks),
        ("us", Self::Microseconds),
        ("ms", Self::Milliseconds),
        ("s", Self::Seconds),
    ];

    pub fn parse(text: &str) -> Result<Self, Complaint> {
        parse_name("unit of time", &Self::SYMBOLS, &text.replace('µ', "u"))
    }

    pub fn symbol(self) -> &'static str {
        name_of(&Self::SYMBOLS, self)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Nanoseconds => "nanoseconds",
            Self::Ticks => "ticks of 100 ns",
            Self::Microseconds => "microseconds",
            Self::Milliseconds => "milliseconds",
            Self::Seconds => "seconds",
        }
    }

    /// Returns the number of decimal places that a time in this unit needs to show nanoseconds.
    pub fn decimal_places(self) -> usize {
        match self {
            Self::Nanoseconds => 0,
            Self::Ticks => 2,
            Self::Microseconds => 3,
            Self::Milliseconds => 6,
            Self::Seconds => 9,
        }
    }
}

fn parse_name<T: Copy>(what: &str, names: &[(&str, T)], text: &str) -> Result<T, Complaint> {
    match names.iter().find(|(name, _)| name.eq_ignore_ascii_case(text.trim())) {
        Some((_, value)) => Ok(*value),
        None => Err(Complaint::unknown(what, text, names.iter().map(|(name, _)| *name))),
    }
}
