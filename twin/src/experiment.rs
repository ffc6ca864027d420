//! An *experiment* is what must be done to a new simulated drive to reproduce some points. It is a
//! list of *stages*, such as a fill and then a load to measure.
//!
//! Addresses and amounts are shares of the capacity, so that an experiment means the same on a
//! model that has been scaled down.

use std::time::Duration;

use ssdrig_model::units::Share;
use ssdrig_sim_core::TwinLoad;

use crate::dataset::{Dataset, Point, State, Traffic};

/// Random writes of this many times the capacity bring a filled drive to its steady state. With a
/// hot zone it takes longer, because the cold data is rewritten slowly.
pub(crate) const STEADYING_DRIVE_WRITES: f64 = 2.0;
const SKEWED_STEADYING_DRIVE_WRITES: f64 = 4.0;

/// A steady state is measured over this share of the capacity.
const STEADY_MEASURED_SHARE: f64 = 0.2;

const MIN_STEADY_SHARE: f64 = 1.0 / 16.0;

/// The stages that one new drive goes through.
#[derive(Debug, Clone)]
pub(crate) struct Experiment {
    /// Whether the stages write much of the drive, and so run on a scaled model. Any other
    /// experiment uses a little of the whole model.
    pub is_scaled: bool,
    pub stages: Vec<Stage>,
}

#[derive(Debug, Clone)]
pub(crate) enum Stage {
    Trim(Region),
    Idle(Duration),
    Transfer(Transfer),
}

/// A stage that reads or writes.
#[derive(Debug, Clone)]
pub(crate) struct Transfer {
    pub traffic: Traffic,
    pub region: Region,
    /// How much the stage reads and writes, as a share of the capacity. A stage that is measured
    /// goes on for longer if that is too little to measure.
    pub share: f64,
    /// Whether a sequential stage starts where the previous one ended.
    pub carries_on: bool,
    /// The index of the point that the stage measures.
    pub point: Option<usize>,
}

/// A range of addresses, as shares of the capacity.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Region {
    pub start: f64,
    pub end: f64,
}

impl Region {
    pub const WHOLE: Self = Self { start: 0.0, end: 1.0 };

    pub fn share(self) -> f64 {
        self.end - self.start
    }
}

impl Stage {
    pub fn transfer(&self) -> Option<&Transfer> {
        if let Self::Transfer(transfer) = self { Some(transfer) } else { None }
    }

    /// Returns a stage that is not measured.
    pub fn preparing(traffic: Traffic, region: Region, share: f64) -> Self {
        Self::Transfer(Transfer { traffic, region, share, carries_on: false, point: None })
    }

    pub fn filling(region: Region) -> Self {
        Self::preparing(Traffic::filling(), region, region.share())
    }

    /// Returns the stage that brings a filled `region` to the steady state of `traffic`'s writes.
    pub fn steadying(traffic: &Traffic, region: Region) -> Self {
        let share = if traffic.hot_zone.is_some() {
            SKEWED_STEADYING_DRIVE_WRITES
        } else {
            STEADYING_DRIVE_WRITES
        };
        Self::preparing(steadying_traffic(traffic), region, share)
    }

    fn measuring(index: usize, point: &Point, share: f64) -> Self {
        let Point { traffic, region, .. } = *point;
        Self::Transfer(Transfer { traffic, region, share, carries_on: false, point: Some(index) })
    }
}

/// Returns the writes of `traffic` alone. Its steady state does not depend on its depth.
pub(crate) fn steadying_traffic(traffic: &Traffic) -> Traffic {
    Traffic { reads: Share::NONE, queue_depth: 32, workers: 1, ..*traffic }
}

/// Returns the addresses on which a steady state is simulated. On a scaled drive, a tiny span would
/// lie on just a few dies. A wider one leaves garbage collection just as little to copy.
fn steady_region(region: Region) -> Region {
    Region { end: region.end.max(region.start + MIN_STEADY_SHARE).min(1.0), ..region }
}

impl Experiment {
    pub fn transfers(&self) -> impl Iterator<Item = &Transfer> {
        self.stages.iter().filter_map(Stage::transfer)
    }

    /// Returns the index of each point that the experiment measures.
    pub fn points(&self) -> impl Iterator<Item = usize> {
        self.transfers().filter_map(|transfer| transfer.point)
    }

    /// Whether the experiment is a short one that measures only reads.
    pub fn is_short_read(&self) -> bool {
        !self.is_scaled && self.transfers().all(|it| it.point.is_none() || !it.traffic.has_writes())
    }

    pub fn has_sync_writes(&self) -> bool {
        self.transfers().any(|transfer| transfer.traffic.sync)
    }

    /// Whether the experiment is a short one that measures writes.
    pub fn is_short_write(&self) -> bool {
        !self.is_scaled && !self.is_short_read()
    }
}

impl Dataset {
    /// Adds a point whose state says all that is known of the drive's past, and its experiment. A
    /// point that is [as run](State::AsRun) is taken to be one stretch of a single pass over an
    /// erased drive.
    pub(crate) fn add_lone_point(&mut self, point: Point) {
        let index = self.points.len();
        let Point { traffic, region, state, .. } = point;
        let brief_stage = Stage::measuring(index, &point, 0.0);

        if state == State::Fresh && !traffic.has_reads() {
            self.experiments.push(Experiment { is_scaled: false, stages: vec![brief_stage] });
        } else if let State::AsRun { .. } = state {
            let before = Stage::filling(Region { start: 0.0, end: region.start });
            let stages = vec![before, Stage::measuring(index, &point, region.share())];
            self.experiments.push(Experiment { is_scaled: true, stages });
        } else if state == State::Steady && traffic.has_writes() {
            let widened = Point { region: steady_region(region), ..point.clone() };
            let stage = Stage::measuring(index, &widened, STEADY_MEASURED_SHARE);
            self.steady_experiment(&point).stages.push(stage);
        } else {
            // Reads need data to read, even on a fresh drive, and do not depend on how full the
            // rest of it is. Nor do writes, until enough has been written to fill a cache.
            let is_scaled = traffic.has_writes()
                && state == State::Filled
                && region.share() > TwinLoad::FRESH_DRIVE_WRITES;
            self.experiments
                .push(Experiment { is_scaled, stages: vec![Stage::filling(region), brief_stage] });
        }
        self.points.push(point);
    }

    /// Returns the experiment that reaches the steady state of `point`. Points that differ only in
    /// their depth, workers or reads share one, since reaching the state is most of the work.
    fn steady_experiment(&mut self, point: &Point) -> &mut Experiment {
        let has_same_state = |index: usize| {
            let other = &self.points[index];
            other.state == State::Steady
                && other.region == point.region
                && steadying_traffic(&other.traffic) == steadying_traffic(&point.traffic)
        };
        let known =
            self.experiments.iter().position(|it| it.points().next().is_some_and(has_same_state));
        let position = known.unwrap_or_else(|| {
            let region = steady_region(point.region);
            let stages = vec![Stage::filling(region), Stage::steadying(&point.traffic, region)];
            self.experiments.push(Experiment { is_scaled: true, stages });
            self.experiments.len() - 1
        });
        &mut self.experiments[position]
    }
}
