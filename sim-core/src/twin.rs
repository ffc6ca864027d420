//! The `[twin]` table of a model that was fitted to a real drive. It says which loads were
//! measured, so that a result under any other load can be given a warning. It holds no results, and
//! has no effect on the simulation.

use std::collections::BTreeMap;

use serde::Deserialize;

use crate::spec::HostSpec;

/// A block size or a number of I/Os in flight is far from the measured ones if it is outside their
/// range by more than this factor.
const NEAR_FACTOR: u64 = 2;

/// Once this many times its capacity has been written, any drive may be collecting garbage.
const FILLED_DRIVE_WRITES: f64 = 1.05;

/// A worker that is busy for this share of the time is what limits its load.
const HOST_BOUND_SHARE: f64 = 0.9;

/// What is known about how far a fitted model can be trusted.
#[derive(Debug, Clone, PartialEq, Deserialize)]
pub struct Twin {
    pub(crate) left_out_error: Option<f64>,
    #[serde(default)]
    assumed: Vec<String>,
    #[serde(default)]
    measured: Vec<MeasuredRange>,
    /// The measured loads that the model does not reproduce.
    #[serde(default)]
    missed: Vec<MeasuredRange>,
    /// A copy of the model's own `[host]` table.
    #[serde(skip)]
    pub(crate) host: Option<HostSpec>,
}

/// The range of the measured loads that share one aspect.
#[derive(Debug, Clone, PartialEq, Deserialize)]
struct MeasuredRange {
    load: Aspect,
    /// The least and the greatest size of an I/O.
    block_bytes: Vec<u64>,
    /// The least and the greatest number of I/Os in flight.
    outstanding: Vec<u64>,
}

/// One thing that a load asks of a drive. Each brings different parameters into play.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Aspect {
    RandomRead,
    SequentialRead,
    /// There are random writes, in whatever state.
    RandomWrite,
    FreshRandomWrite,
    FreshSequentialWrite,
    /// Writes go on for long enough to fill an SLC cache, but not to start garbage collection.
    SustainedWrite,
    /// Writes go on until most of the drive is full.
    FillingWrite,
    SteadyRandomWrite,
    SteadySequentialWrite,
    Mixed,
    DurableWrite,
    Trim,
    IdleRecovery,
}

/// A load that was measured on a real drive, or simulated on its twin. Start from the default, and
/// set the fields that apply.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
#[non_exhaustive]
pub struct TwinLoad {
    /// Whether the load has reads.
    pub reads: bool,
    /// Whether the load has writes.
    pub writes: bool,
    /// Whether the load has TRIMs that are timed.
    pub trims: bool,
    /// Whether each I/O starts where the one before it ended.
    pub is_sequential: bool,
    /// Whether the writes are flushed, or meet a power cut.
    pub is_durable: bool,
    /// Whether the drive has been left idle since it was last written.
    pub follows_idle: bool,
    /// How many times its capacity the drive has been written since it was erased, by the end of
    /// the load.
    pub drive_writes: f64,
    /// The mean size of an I/O.
    pub block_bytes: u64,
    /// The number of I/Os in flight, from all the workers together.
    pub outstanding: u64,
    /// The rate that each worker reached.
    pub iops_per_worker: f64,
}

/// Why a twin's result deserves less trust than its others. Each variant has words for the load in
/// question, such as "sequential reads".
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum TwinGap {
    /// This was not measured at all, so the result rests on assumed parameters.
    Assumed(&'static str),
    /// This was measured under about the same load, and the model was far from the measurement.
    Missed(&'static str),
    /// This was measured, but only at quite different block sizes or queue depths.
    Extrapolated(&'static str),
}

impl MeasuredRange {
    /// Whether what was found for these loads also holds for `load`, which has the same aspect.
    fn covers(&self, load: &TwinLoad) -> bool {
        // These say whether a mechanism is there, which does not depend on the load's size.
        if matches!(self.load, Aspect::Mixed | Aspect::SustainedWrite | Aspect::FillingWrite) {
            return true;
        }
        let is_near = |value: u64, range: &[u64]| {
            range.iter().any(|least| value.saturating_mul(NEAR_FACTOR) >= *least)
                && range.iter().any(|greatest| value <= greatest.saturating_mul(NEAR_FACTOR))
        };
        is_near(load.block_bytes, &self.block_bytes) && is_near(load.outstanding, &self.outstanding)
    }
}

impl Aspect {
    /// Returns the aspect's name in a model file, and its description.
    fn words(self) -> (&'static str, &'static str) {
        match self {
            Self::RandomRead => ("random-read", "random reads"),
            Self::SequentialRead => ("sequential-read", "sequential reads"),
            Self::RandomWrite => ("random-write", "random writes"),
            Self::FillingWrite => ("filling-write", "writes that fill most of the drive"),
            Self::FreshRandomWrite => ("fresh-random-write", "random writes to an erased drive"),
            Self::FreshSequentialWrite => {
                ("fresh-sequential-write", "sequential writes to an erased drive")
            }
            Self::SustainedWrite => ("sustained-write", "writes that go on until a cache is full"),
            Self::SteadyRandomWrite => ("steady-random-write", "random writes to a full drive"),
            Self::SteadySequentialWrite => {
                ("steady-sequential-write", "sequential writes to a full drive")
            }
            Self::Mixed => ("mixed", "reads and writes together"),
            Self::DurableWrite => ("durable-write", "flushed writes"),
            Self::Trim => ("trim", "the speed of TRIMs"),
            Self::IdleRecovery => ("idle-recovery", "recovery in idle time"),
        }
    }
}

impl TwinLoad {
    /// Until this many times its capacity has been written, an erased drive counts as fresh. Most
    /// SLC caches are larger.
    pub const FRESH_DRIVE_WRITES: f64 = 0.025;

    fn aspects(&self) -> Vec<Aspect> {
        let mut aspects = Vec::new();
        if self.reads {
            aspects.push(if self.is_sequential {
                Aspect::SequentialRead
            } else {
                Aspect::RandomRead
            });
        }
        if self.writes {
            aspects.push(self.write_aspect());
        }
        if aspects.contains(&Aspect::SustainedWrite) && self.drive_writes > 0.5 {
            aspects.push(Aspect::FillingWrite);
        }
        if self.writes && !self.is_sequential {
            aspects.push(Aspect::RandomWrite);
        }
        if self.reads && self.writes {
            aspects.push(Aspect::Mixed);
        }
        if self.writes && self.follows_idle && self.drive_writes > Self::FRESH_DRIVE_WRITES {
            aspects.push(Aspect::IdleRecovery);
        }
        if self.trims {
            aspects.push(Aspect::Trim);
        }
        aspects
    }

    /// Returns the one aspect that describes the load best.
    fn main_aspect(&self) -> Option<Aspect> {
        if self.reads && self.writes {
            Some(Aspect::Mixed)
        } else {
            self.aspects().first().copied()
        }
    }

    fn write_aspect(&self) -> Aspect {
        if self.is_durable {
            return Aspect::DurableWrite;
        }
        let is_fresh = self.drive_writes <= Self::FRESH_DRIVE_WRITES;
        let is_steady = self.drive_writes > FILLED_DRIVE_WRITES;
        match (self.is_sequential, is_fresh, is_steady) {
            (true, true, _) => Aspect::FreshSequentialWrite,
            (false, true, _) => Aspect::FreshRandomWrite,
            (true, _, true) => Aspect::SteadySequentialWrite,
            (false, _, true) => Aspect::SteadyRandomWrite,
            _ => Aspect::SustainedWrite,
        }
    }
}

impl Twin {
    /// Returns the lines of TOML that list the loads that were `measured`, and those of them that
    /// the model `missed`.
    pub fn load_keys(measured: &[TwinLoad], missed: &[TwinLoad]) -> String {
        let mut text = "measured = [                        # fitted: to these loads\n".to_owned();
        text += &list_ranges(measured, TwinLoad::aspects);
        if !missed.is_empty() {
            text += "missed = [                          # fitted: but not well, to these loads\n";
            text += &list_ranges(missed, |load| Vec::from_iter(load.main_aspect()));
        }
        text
    }

    /// Returns the median error of the rate, as a fraction, on measurements that were left out of
    /// the fit.
    pub fn left_out_error(&self) -> Option<f64> {
        self.left_out_error
    }

    /// Returns the keys whose values the measurements did not determine, such as `flash.erase_us`.
    pub fn assumed(&self) -> &[String] {
        &self.assumed
    }

    /// Returns the worst reason to doubt the twin's result under `load`, if there is any.
    pub fn gap(&self, load: &TwinLoad) -> Option<TwinGap> {
        let is_assumed = |key: &str| self.assumed.iter().any(|assumed| assumed == key);

        if let Some(aspect) = load.main_aspect()
            && self.missed.iter().any(|range| range.load == aspect && range.covers(load))
        {
            return Some(TwinGap::Missed(aspect.words().1));
        }

        let mut gap = None;
        for aspect in load.aspects() {
            let (_, description) = aspect.words();
            let Some(range) = self.measured.iter().find(|range| range.load == aspect) else {
                return Some(TwinGap::Assumed(description));
            };
            if aspect == Aspect::SteadyRandomWrite && is_assumed("flash.blocks_per_die") {
                return Some(TwinGap::Assumed("the size of the spare area"));
            }
            if !range.covers(load) {
                gap.get_or_insert(TwinGap::Extrapolated(description));
            }
        }

        let host_us = self.host.map_or(0.0, |host| host.command_us);
        if is_assumed("host.command_us") && load.iops_per_worker * host_us / 1e6 > HOST_BOUND_SHARE
        {
            return Some(TwinGap::Assumed("the most IOPS that one worker can send"));
        }
        gap
    }
}

/// Returns the items and the end of a TOML array, with a [`MeasuredRange`] for each aspect of
/// `loads`.
fn list_ranges(loads: &[TwinLoad], aspects_of: fn(&TwinLoad) -> Vec<Aspect>) -> String {
    let mut loads_by_aspect = BTreeMap::<Aspect, Vec<&TwinLoad>>::new();
    for load in loads {
        for aspect in aspects_of(load) {
            loads_by_aspect.entry(aspect).or_default().push(load);
        }
    }

    let mut text = String::new();
    for (aspect, loads) in loads_by_aspect {
        let range = |value_of: fn(&TwinLoad) -> u64| {
            let values = || loads.iter().map(|load| value_of(load));
            format!("[{}, {}]", values().min().unwrap_or(0), values().max().unwrap_or(0))
        };
        text += &format!(
            "    {{ load = \"{}\", block_bytes = {}, outstanding = {} }}, # fitted\n",
            aspect.words().0,
            range(|load| load.block_bytes),
            range(|load| load.outstanding),
        );
    }
    text + "]\n"
}
