//! Searches for the highest rate at which a step meets its latency target.
//!
//! The search is a series of *trials*. Each is a short run of the step at one rate, which leaves no
//! samples and no row of its own:
//!
//! 1. Two trials run flat out, at half the step's queue depth and at all of it. They give the
//!    *peak* rate, and show whether a deeper queue would raise it.
//! 2. From just under the peak, the rate is halved until a trial meets the target, or raised until
//!    one misses it. Bisection then finds the highest rate that meets it.
//! 3. A longer trial confirms a rate a little below that. If it misses, the rate is lowered again.
//!
//! Every trial after the first two keeps to a fixed schedule, so a rate that the drive cannot
//! sustain shows as latency, and is never hidden by a queue that pushes back.

use std::time::Duration;

use ssdrig_model::measurement::{Measurement, RateSearch, RateTrial};
use ssdrig_model::note::Note;
use ssdrig_model::plan::LatencyTarget;
use ssdrig_model::task::{Load, Task, TaskAction};
use ssdrig_model::units::Rate;

/// A trial takes this share of the step's duration, but within these limits.
const TRIAL_SHARE: f64 = 0.1;
const MIN_TRIAL: Duration = Duration::from_millis(200);
const MAX_TRIAL: Duration = Duration::from_secs(30);

/// A trial at a low rate is lengthened, up to this many times, until it has enough I/Os for
/// [`IOS_ABOVE_PERCENTILE`] of them to lie above the percentile.
const MAX_LENGTHENING: f64 = 4.0;
const IOS_ABOVE_PERCENTILE: f64 = 20.0;

/// The trial that confirms a rate is this many times as long as the others.
const CONFIRMATION_LENGTHENING: f64 = 3.0;
const MAX_CONFIRMATIONS: u32 = 5;

/// A fixed schedule at the peak rate itself would never catch up after any delay.
const FIRST_SHARE_OF_PEAK: f64 = 0.98;

/// If the first rate meets the target, the next is this many times as high, which a drive at its
/// peak cannot keep up with. A drive that can has sped up, so later rates rise faster.
const FIRST_RISE: f64 = 1.04;
const LATER_RISE: f64 = 1.5;

/// The search gives up below this share of the peak. The drive is then nearly always idle, so a
/// lower rate would not lower its latency.
const LOWEST_SHARE_OF_PEAK: f64 = 0.005;

/// Bisection ends when the rates that meet and miss the target differ by less than this share.
const RESOLUTION: f64 = 0.02;

/// The rate to confirm is this share of the highest that met the target. Right at the limit, a
/// measurement would miss the target half of the time.
const SAFETY_MARGIN: f64 = 0.98;

/// A rate that was not confirmed is lowered to this share of itself.
const BACK_OFF: f64 = 0.95;

/// A trial has kept up if it sent this share of the I/Os that were due.
const MIN_SENT_SHARE: f64 = 0.99;

/// The drive is saturated if half the queue depth gives this share of the peak rate.
const SATURATED_SHARE: f64 = 0.9;

/// From this share of the peak, whatever limited the peak has also limited the search.
const NEAR_PEAK_SHARE: f64 = 0.8;

/// A measurement is invalid if its latency is more than this many times the target.
const MAX_OVERSHOOT: f64 = 1.1;

/// The search of one step on one drive, as a state machine that does no I/O.
///
/// While [`trial_number`](Self::trial_number) is not 0, run [`task`](Self::task), and pass what it
/// measured to [`record`](Self::record). Then `task` is the step's own measurement, which goes to
/// [`conclude`](Self::conclude).
#[derive(Debug)]
pub(super) struct RateSearcher {
    /// The step as the plan gave it.
    task: Task,
    target: LatencyTarget,
    stage: Stage,
    /// How many trials have ended.
    trial_count: u32,
    half_depth_iops: f64,
    peak_iops: f64,
    is_peak_host_bound: bool,
    /// The trials that had a rate to keep to.
    trials: Vec<RateTrial>,
    /// Whether the host was to blame for the last trial that missed the target.
    was_miss_the_hosts: bool,
}

/// The trial that is to run next.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Stage {
    HalfDepth,
    FullDepth,
    Bisect {
        iops: u64,
    },
    Confirm {
        iops: u64,
        attempt: u32,
    },
    /// The search is over, and the step is measured at this rate.
    Measure {
        iops: u64,
    },
}

/// What one trial showed.
#[derive(Debug, Clone, Copy)]
pub(super) struct TrialOutcome<'a> {
    pub measurement: &'a Measurement,
    /// How many I/Os missed the target through no lateness of the host.
    pub target_misses: u64,
    /// Whether a worker was short of CPU.
    pub is_host_bound: bool,
}

impl RateSearcher {
    /// Begins the search of `task`, or returns `None` if it has no latency target.
    pub fn begin(task: &Task) -> Option<Self> {
        let load = task.load()?;
        Some(Self {
            target: load.options.latency_target?,
            stage: if load.queue_depth > 1 { Stage::HalfDepth } else { Stage::FullDepth },
            task: task.clone(),
            trial_count: 0,
            half_depth_iops: 0.0,
            peak_iops: 0.0,
            is_peak_host_bound: false,
            trials: Vec::new(),
            was_miss_the_hosts: false,
        })
    }

    /// Returns the number of the next trial, from 1, or 0 if the search is over.
    pub fn trial_number(&self) -> u32 {
        if matches!(self.stage, Stage::Measure { .. }) { 0 } else { self.trial_count + 1 }
    }

    fn load(&self) -> &Load {
        self.task.load().expect("a step with a latency target has a load")
    }

    /// Returns the task to run next: a trial, or at last the step itself at the rate that was found.
    pub fn task(&self) -> Task {
        let mut load = self.load().clone();
        let length = match self.stage {
            Stage::HalfDepth => {
                load.queue_depth /= 2;
                self.trial_length(1.0)
            }
            Stage::FullDepth => self.trial_length(1.0),
            Stage::Bisect { iops } => {
                load.options.rate = Some(Rate::Ios(iops));
                self.trial_length(self.lengthening_at(iops))
            }
            Stage::Confirm { iops, .. } => {
                load.options.rate = Some(Rate::Ios(iops));
                self.trial_length(self.lengthening_at(iops).max(CONFIRMATION_LENGTHENING))
            }
            Stage::Measure { iops } => {
                load.options.rate = Some(Rate::Ios(iops));
                return Task { action: TaskAction::Transfer(load), ..self.task.clone() };
            }
        };

        // A warm-up lets the drive work off what the trial before left in its buffers. The first
        // trial has the step's own warm-up, so that the search meets the drive as the step will.
        if self.trial_count > 0 || load.options.warmup.is_none() {
            load.options.warmup = Some(self.trial_length(1.0) / 4);
        }
        load.duration = Some(length);
        load.options.verifies = false;
        load.options.order.start_delay = None;
        let action = TaskAction::Transfer(load);
        Task { action, meter: None, needs_profile: false, ..self.task.clone() }
    }

    /// Returns `lengthening` times the length of an ordinary trial, but at most the step's duration.
    fn trial_length(&self, lengthening: f64) -> Duration {
        let duration = self.load().duration.expect("a step with a latency target has a duration");
        duration.mul_f64(TRIAL_SHARE).clamp(MIN_TRIAL, MAX_TRIAL).mul_f64(lengthening).min(duration)
    }

    /// Returns how much longer than usual a trial at `iops` must be to estimate the percentile.
    fn lengthening_at(&self, iops: u64) -> f64 {
        let wanted_ios = IOS_ABOVE_PERCENTILE / (1.0 - self.target.percentile.fraction());
        let usual_ios = iops as f64 * self.trial_length(1.0).as_secs_f64();
        (wanted_ios / usual_ios).clamp(1.0, MAX_LENGTHENING)
    }

    /// Takes in what the current trial showed, and chooses the next.
    pub fn record(&mut self, outcome: TrialOutcome) {
        self.trial_count += 1;
        let measurement = outcome.measurement;
        let reached_iops = self.load().own_ios(measurement).ios as f64
            / measurement.elapsed.as_secs_f64().max(1e-9);

        self.stage = match self.stage {
            Stage::HalfDepth => {
                self.half_depth_iops = reached_iops;
                Stage::FullDepth
            }
            Stage::FullDepth => {
                self.peak_iops = reached_iops.max(self.half_depth_iops);
                self.is_peak_host_bound = outcome.is_host_bound;
                Stage::Bisect { iops: self.first_iops() }
            }
            Stage::Bisect { iops } => {
                self.judge(iops, outcome);
                self.next_bisection(iops)
            }
            Stage::Confirm { iops, attempt } => {
                let lowered = scale(iops, BACK_OFF);
                if self.judge(iops, outcome) {
                    Stage::Measure { iops }
                } else if attempt < MAX_CONFIRMATIONS {
                    Stage::Confirm { iops: lowered, attempt: attempt + 1 }
                } else {
                    Stage::Measure { iops: lowered }
                }
            }
            Stage::Measure { .. } => unreachable!("no trial runs once the search is over"),
        };
    }

    /// Returns the step's own `rate`, which no trial may exceed.
    fn cap_iops(&self) -> u64 {
        let load = self.load();
        load.options
            .rate
            .map_or(u64::MAX, |rate| scale(rate.iops(load.mean_block_bytes()) as u64, 1.0))
    }

    /// Returns whether the step's own `rate`, and not the drive, set the peak.
    fn is_peak_capped(&self) -> bool {
        self.peak_iops >= self.cap_iops() as f64 * FIRST_SHARE_OF_PEAK
    }

    fn first_iops(&self) -> u64 {
        if self.is_peak_capped() {
            self.cap_iops()
        } else {
            scale(self.peak_iops as u64, FIRST_SHARE_OF_PEAK)
        }
    }

    /// Records a trial at `iops`, and returns whether it met the target.
    fn judge(&mut self, iops: u64, outcome: TrialOutcome) -> bool {
        let sent = outcome.measurement.transfers_and_trims();
        // Each worker may miss the one I/O that fell due just as the trial ended.
        let behind = sent.unsent.saturating_sub(self.load().options.workers.into());
        let has_kept_up = behind as f64 <= sent.timed_ios() as f64 * (1.0 - MIN_SENT_SHARE);

        let latency = self.latency_in(outcome.measurement);
        let met_target = has_kept_up && latency <= self.target.latency;
        if !met_target {
            let timed_ios = outcome.measurement.headline().timed_ios();
            let allowed_misses = timed_ios - self.target.percentile.of(timed_ios);
            let has_drive_met_target = has_kept_up && outcome.target_misses < allowed_misses.max(1);
            self.was_miss_the_hosts = outcome.is_host_bound || has_drive_met_target;
        }
        self.trials.push(RateTrial { iops, latency_ns: latency.as_nanos() as u64, met_target });
        met_target
    }

    /// Returns the latency at the target's percentile. With no I/O, nothing has missed the target.
    fn latency_in(&self, measurement: &Measurement) -> Duration {
        let latencies = measurement.headline_latencies();
        Duration::from_nanos(latencies.quantile_ns(self.target.percentile.fraction()).unwrap_or(0))
    }

    fn highest_met(&self) -> Option<u64> {
        self.trials.iter().filter(|trial| trial.met_target).map(|trial| trial.iops).max()
    }

    fn lowest_miss(&self) -> Option<RateTrial> {
        self.trials.iter().filter(|trial| !trial.met_target).min_by_key(|trial| trial.iops).copied()
    }

    /// Chooses the trial that follows one at `last_iops`.
    fn next_bisection(&self, last_iops: u64) -> Stage {
        let Some(RateTrial { iops: missed, .. }) = self.lowest_miss() else {
            if last_iops == self.cap_iops() {
                return Stage::Confirm { iops: last_iops, attempt: 1 };
            }
            let rise = if self.trials.len() == 1 { FIRST_RISE } else { LATER_RISE };
            return Stage::Bisect {
                iops: scale(last_iops, rise).clamp(last_iops + 1, self.cap_iops()),
            };
        };
        let Some(met) = self.highest_met() else {
            if missed / 2 < scale(self.first_iops(), LOWEST_SHARE_OF_PEAK) {
                return Stage::Measure { iops: missed };
            }
            return Stage::Bisect { iops: missed / 2 };
        };

        if missed - met <= scale(met, RESOLUTION) {
            return Stage::Confirm { iops: scale(met, SAFETY_MARGIN), attempt: 1 };
        }
        Stage::Bisect { iops: met.midpoint(missed) }
    }

    /// Adds the search to the step's own `measurement`, and returns the notes that the step needs.
    /// Does nothing if the search was cut short.
    pub fn conclude(self, measurement: &mut Measurement) -> Vec<Note> {
        let Stage::Measure { iops } = self.stage else { return Vec::new() };
        let mut notes = Vec::new();

        let latency = self.latency_in(measurement);
        if self.highest_met().is_none()
            && let Some(lowest) = self.lowest_miss()
        {
            let latency = Duration::from_nanos(lowest.latency_ns);
            notes.push(Note::no_rate_meets_target(self.target, lowest.iops, latency));
        } else if latency > self.target.latency {
            let invalidates = latency > self.target.latency.mul_f64(MAX_OVERSHOOT);
            notes.push(Note::latency_target_missed(self.target, latency, invalidates));
        }
        notes.extend(self.note_on_own_limit(iops));

        // A target of 100% is on the maximum, which any number of I/Os has.
        let tail_share = 1.0 - self.target.percentile.fraction();
        let ios = measurement.headline().timed_ios();
        if tail_share > 0.0 {
            let min_ios = (1.0 / tail_share).round() as u64;
            if ios < min_ios {
                notes.push(Note::too_few_ios_for_target(self.target, ios, min_ios));
            }
        }

        measurement.rate_search = Some(RateSearch { iops, trials: self.trials });
        notes
    }

    /// Returns a note if the plan or the host, and not the drive, kept the rate down to `iops`.
    fn note_on_own_limit(&self, iops: u64) -> Option<Note> {
        if iops == self.cap_iops() && self.highest_met().is_some() {
            return Some(Note::search_limited_by_rate());
        }
        let is_near_peak =
            !self.is_peak_capped() && iops as f64 >= self.peak_iops * NEAR_PEAK_SHARE;
        if self.was_miss_the_hosts || (is_near_peak && self.is_peak_host_bound) {
            return Some(Note::search_limited_by_host());
        }
        if is_near_peak && self.half_depth_iops < self.peak_iops * SATURATED_SHARE {
            let load = self.load();
            return Some(Note::search_limited_by_depth(load.queue_depth * load.options.workers));
        }
        None
    }
}

/// Returns a `share` of a rate, which is at least 1 IOPS.
fn scale(iops: u64, share: f64) -> u64 {
    ((iops as f64 * share) as u64).max(1)
}
