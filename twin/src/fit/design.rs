//! The family of drives that a twin is chosen from. A *design* is one member: a value for each
//! parameter, and a choice of which mechanisms it has.
//!
//! The parameters are chosen to show alone in a measurement. So the flash has a rate of
//! programming, from which a page's program time follows, whatever the number of dies turns out to
//! be.

use std::ops::{Index, IndexMut, RangeInclusive};

use crate::experiment::Experiment;

pub(super) const SATA_MAX_MB_PER_S: f64 = 600.0;

/// A number that a fit can change.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Parameter {
    HostCommandUs,
    HostWakeUs,
    LinkCommandUs,
    LinkReadRate,
    LinkWriteRate,
    ReadCommandUs,
    ReadUnitUs,
    ReadAheadBytes,
    WriteCommandUs,
    WriteLatencyUs,
    MapBytes,
    Dies,
    /// The time to sense 4 KiB.
    ReadUs,
    /// How much longer a whole page takes to sense than 4 KiB, as a share of that.
    PageReadExtra,
    /// The rate of all the channels together.
    ChannelRate,
    /// The rate at which all the dies together take data, outside any cache.
    ProgramRate,
    /// The time to erase a page's worth of flash, as a share of the time to program it.
    EraseShare,
    SuspendUs,
    /// The flash beyond the capacity, as a share of the capacity.
    Spare,
    Parity,
    CacheRate,
    /// The size of the SLC cache, as a share of the capacity.
    CacheShare,
}

/// A value for each [`Parameter`].
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(super) struct Values([f64; Parameter::ALL.len()]);

/// One drive of the family.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct Design {
    pub values: Values,
    pub capacity_bytes: u64,
    pub is_sata: bool,
    pub page_bytes: u64,
    pub cache: Cache,
    pub reads_ahead: bool,
    pub suspends: bool,
    pub has_capacitors: bool,
}

/// The kind of a design's SLC cache.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Cache {
    None,
    /// The cache has a set size, and further writes go straight to the other flash.
    Sized {
        bits_per_cell: u32,
    },
    /// The cache takes all the free flash, so further writes wait for it to be folded.
    AllFreeFlash {
        bits_per_cell: u32,
    },
}

impl Parameter {
    pub const ALL: [Self; 22] = [
        Self::HostCommandUs,
        Self::HostWakeUs,
        Self::LinkCommandUs,
        Self::LinkReadRate,
        Self::LinkWriteRate,
        Self::ReadCommandUs,
        Self::ReadUnitUs,
        Self::ReadAheadBytes,
        Self::WriteCommandUs,
        Self::WriteLatencyUs,
        Self::MapBytes,
        Self::Dies,
        Self::ReadUs,
        Self::PageReadExtra,
        Self::ChannelRate,
        Self::ProgramRate,
        Self::EraseShare,
        Self::SuspendUs,
        Self::Spare,
        Self::Parity,
        Self::CacheRate,
        Self::CacheShare,
    ];

    /// Returns the values that the parameter may take.
    pub fn range(self) -> RangeInclusive<f64> {
        match self {
            Self::HostCommandUs | Self::HostWakeUs | Self::LinkCommandUs | Self::SuspendUs => {
                0.001..=1e3
            }
            Self::ReadCommandUs
            | Self::ReadUnitUs
            | Self::WriteCommandUs
            | Self::WriteLatencyUs
            | Self::ReadUs => 0.001..=1e6,
            Self::LinkReadRate
            | Self::LinkWriteRate
            | Self::ChannelRate
            | Self::ProgramRate
            | Self::CacheRate => 1.0..=1e5,
            Self::ReadAheadBytes => 4096.0..=8e6,
            Self::MapBytes => 1.0..=65_536.0,
            Self::Dies => 1.0..=512.0,
            Self::PageReadExtra => 0.001..=3.0,
            Self::EraseShare => 0.001..=1.0,
            Self::Spare => 0.02..=0.8,
            Self::Parity => 0.0001..=0.2,
            Self::CacheShare => 0.002..=0.7,
        }
    }

    /// Whether the parameter can change the results of `experiment` on `design`. A search need not
    /// simulate an experiment again after changing a parameter that cannot.
    pub fn affects(self, experiment: &Experiment, design: &Design) -> bool {
        let measures = |is_wanted: fn(&crate::Traffic) -> bool| {
            experiment.transfers().any(|it| it.point.is_some() && is_wanted(&it.traffic))
        };
        let reads = measures(|traffic| traffic.has_reads());
        let writes = measures(|traffic| traffic.has_writes());
        let has_cache = design.cache != Cache::None;
        match self {
            Self::HostCommandUs | Self::LinkCommandUs | Self::Dies | Self::ChannelRate => true,
            Self::HostWakeUs => measures(|traffic| traffic.queue_depth == 1),
            Self::LinkReadRate => reads,
            Self::ReadCommandUs => reads || measures(|traffic| traffic.sync),
            Self::ReadUnitUs => {
                measures(|traffic| traffic.has_reads() && traffic.block_bytes > 4096)
            }
            Self::ReadAheadBytes => {
                design.reads_ahead
                    && measures(|traffic| traffic.has_reads() && traffic.is_sequential)
            }
            Self::ReadUs | Self::PageReadExtra => reads || experiment.is_scaled,
            Self::LinkWriteRate | Self::WriteCommandUs | Self::WriteLatencyUs | Self::Parity => {
                writes
            }
            Self::MapBytes => measures(|traffic| traffic.has_writes() && !traffic.is_sequential),
            Self::ProgramRate => writes && (experiment.is_scaled || !has_cache),
            Self::SuspendUs => {
                design.suspends && measures(|traffic| traffic.has_reads() && traffic.has_writes())
            }
            Self::EraseShare | Self::Spare => experiment.is_scaled,
            Self::CacheRate => writes && has_cache,
            Self::CacheShare => experiment.is_scaled && matches!(design.cache, Cache::Sized { .. }),
        }
    }
}

impl Cache {
    pub fn bits_per_cell(self) -> Option<u32> {
        match self {
            Self::None => None,
            Self::Sized { bits_per_cell } | Self::AllFreeFlash { bits_per_cell } => {
                Some(bits_per_cell)
            }
        }
    }
}

impl Index<Parameter> for Values {
    type Output = f64;

    fn index(&self, parameter: Parameter) -> &f64 {
        &self.0[parameter as usize]
    }
}

impl IndexMut<Parameter> for Values {
    fn index_mut(&mut self, parameter: Parameter) -> &mut f64 {
        &mut self.0[parameter as usize]
    }
}

impl Design {
    /// Returns the design with one parameter changed, to as near to `value` as it may be.
    pub fn with(mut self, parameter: Parameter, value: f64) -> Self {
        let mut range = parameter.range();
        if self.is_sata && matches!(parameter, Parameter::LinkReadRate | Parameter::LinkWriteRate) {
            range = *range.start()..=SATA_MAX_MB_PER_S;
        }
        self.values[parameter] = value.clamp(*range.start(), *range.end());
        self
    }

    /// Returns the design with one parameter multiplied by `factor`.
    pub fn times(self, parameter: Parameter, factor: f64) -> Self {
        self.with(parameter, self.values[parameter] * factor)
    }
}
