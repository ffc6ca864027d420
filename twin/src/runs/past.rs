//! Follows what a run has done to its drive, and decides how each step's state can be reproduced.

use ssdrig_sim_core::TwinLoad;

use crate::dataset::{State, Traffic};
use crate::experiment::{
    Experiment, Region, STEADYING_DRIVE_WRITES, Stage, Transfer, steadying_traffic,
};

/// Every trial of a fit goes through a history, so one is followed for at most this many stages,
/// and this many drive writes.
const MAX_STAGES: usize = 150;
const MAX_DRIVE_WRITES: f64 = 8.0;

/// A stage is cut short after this many drive writes, by when the drive has long been steady.
const MAX_STAGE_DRIVE_WRITES: f64 = 4.0;

/// A scaled drive is written by about this share of its capacity to measure a step, however little
/// the step wrote. The excess is harmless up to a limit, and only once random writes have worn the
/// drive so far that its rate changes slowly.
const LEAST_MEASURED_SHARE: f64 = 0.025;
const MAX_EXCESS_SHARE: f64 = 0.2;
const WORN_DRIVE_WRITES: f64 = 0.5;

/// What is known of what has been done to the drive.
#[derive(Debug, Default)]
pub(super) struct Past {
    /// The stages since the drive was erased, if they are known and still being followed.
    history: Option<Vec<Stage>>,
    /// Whether the drive has been seen erased, and so cannot be in a state that the user gave.
    was_erased: bool,
    /// The histories that have ended, and have a point.
    pub experiments: Vec<Experiment>,
    /// How many times its capacity the drive has been written since it was erased.
    pub drive_writes: f64,
    random_drive_writes: f64,
    /// How much more a scaled drive has been written, to measure short steps.
    excess_share: f64,
    /// The load of the latest writes, its addresses, and for how many drive writes it has gone on.
    streak: Option<(Traffic, Region, f64)>,
}

/// How the drive's state during a step can be reproduced.
#[derive(Debug, Clone, Copy)]
pub(super) enum Placement {
    /// The state says all that matters.
    Alone(State),
    InHistory,
    Unknown,
}

impl Past {
    /// Starts again with a drive that is erased, or of which nothing is known.
    pub fn restart(&mut self, is_erased: bool) {
        self.end_history();
        let experiments = std::mem::take(&mut self.experiments);
        let history = if is_erased { Some(Vec::new()) } else { None };
        *self = Self { history, was_erased: is_erased, experiments, ..Self::default() };
    }

    pub fn is_followed(&self) -> bool {
        self.history.is_some()
    }

    /// Decides how to reproduce the next step, which writes this share of the capacity. `stated` is
    /// the state that the user gave for writes whose past is not known.
    pub fn place(
        &self,
        traffic: &Traffic,
        region: Region,
        written_share: f64,
        stated: Option<State>,
    ) -> Placement {
        let is_in_order = self.random_drive_writes <= TwinLoad::FRESH_DRIVE_WRITES;
        if !traffic.has_writes() {
            // Random writes scatter the data, which slows only reads of more than one unit.
            if is_in_order || (traffic.block_bytes <= 4096 && !traffic.is_sequential) {
                return Placement::Alone(State::Filled);
            }
            return if self.is_followed() { Placement::InHistory } else { Placement::Unknown };
        }
        if self.streak_of(traffic, region) >= STEADYING_DRIVE_WRITES && !traffic.is_sequential {
            return Placement::Alone(State::Steady);
        }

        let is_fresh = self.drive_writes + written_share <= TwinLoad::FRESH_DRIVE_WRITES;
        if !self.is_followed() {
            let is_untouched = self.drive_writes <= TwinLoad::FRESH_DRIVE_WRITES;
            return match stated {
                Some(state) if !self.was_erased => Placement::Alone(state),
                _ if is_untouched => Placement::Alone(State::default_for(traffic)),
                _ => Placement::Unknown,
            };
        }
        if is_fresh && !traffic.has_reads() {
            return Placement::Alone(State::Fresh);
        }
        // The mean of a step that is cut short would have too much of its fast start on erased
        // flash.
        if written_share > MAX_STAGE_DRIVE_WRITES
            && self.drive_writes < 1.0
            && !traffic.is_sequential
        {
            return Placement::Unknown;
        }
        let excess = excess_share(written_share);
        let is_worn = self.random_drive_writes >= WORN_DRIVE_WRITES;
        let can_lengthen = is_worn && self.excess_share + excess <= MAX_EXCESS_SHARE;
        if excess == 0.0 || can_lengthen { Placement::InHistory } else { Placement::Unknown }
    }

    /// Returns for how many drive writes the drive has had just the writes of this load.
    fn streak_of(&self, traffic: &Traffic, region: Region) -> f64 {
        match self.streak {
            Some((latest, addresses, length))
                if latest == steadying_traffic(traffic) && addresses == region =>
            {
                length
            }
            _ => 0.0,
        }
    }

    /// Records a stage that has been done to the drive.
    pub fn follow(&mut self, mut stage: Stage) {
        if let Stage::Transfer(transfer) = &mut stage {
            let Transfer { traffic, region, share, point, .. } = *transfer;
            let written_share = share * (1.0 - traffic.reads.fraction());
            if written_share > 0.0 {
                let length = self.streak_of(&traffic, region) + written_share;
                self.streak = Some((steadying_traffic(&traffic), region, length));
                self.drive_writes += written_share;
                self.random_drive_writes += if traffic.is_sequential { 0.0 } else { written_share };
                self.excess_share +=
                    if point.is_some() { excess_share(written_share) } else { 0.0 };
            } else if point.is_none() {
                return;
            }
            transfer.share *= f64::min(1.0, MAX_STAGE_DRIVE_WRITES / written_share);
        } else {
            self.streak = None;
        }

        let Some(history) = &mut self.history else { return };
        history.push(stage);
        let shares = history.iter().filter_map(Stage::transfer).map(|transfer| transfer.share);
        if history.len() >= MAX_STAGES || shares.sum::<f64>() > MAX_DRIVE_WRITES {
            self.end_history();
        }
    }

    /// Makes the history an experiment, without the stages after its last point.
    fn end_history(&mut self) {
        let Some(mut stages) = self.history.take() else { return };
        let is_measured = |stage: &Stage| stage.transfer().is_some_and(|it| it.point.is_some());
        if let Some(last) = stages.iter().rposition(is_measured) {
            stages.truncate(last + 1);
            self.experiments.push(Experiment { is_scaled: true, stages });
        }
    }
}

fn excess_share(written_share: f64) -> f64 {
    (LEAST_MEASURED_SHARE - written_share).max(0.0)
}
