//! Translates `steadystate` into a `rounds` step.
//!
//! fio ends a job once its one-second samples have been steady for `steadystate_duration`. Rounds
//! end once the last five are steady. So the job is cut into rounds, five of which make up fio's
//! window.

use std::time::Duration;

use ssdrig_model::steady::WINDOW_ROUNDS;
use ssdrig_model::text::Complaint;

use super::limits::Timing;
use super::option_reader::OptionReader;
use super::step_keys::StepKeys;
use super::values::{self, SECOND};

/// One job's rounds may expand to this many steps, which leaves room for other jobs in the plan.
const MAX_STEPS: u32 = 2000;

/// When a job ends before its `runtime`.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct SteadyState {
    pub criterion: Criterion,
    /// How long the job runs before its samples begin to count.
    pub ramp: Duration,
    /// How long the figure must be steady for.
    window: Duration,
    /// How long the job may run after its ramp.
    longest: Duration,
}

/// A value of `steadystate`.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct Criterion {
    pub metric: &'static str,
    /// Whether the limit is on the slope for each second, and not on the distance from the mean.
    is_slope: bool,
    /// The limit, as a percentage of the mean.
    percent: f64,
}

impl SteadyState {
    /// Takes the options. Returns `None` if they can never end the job early.
    pub fn take(options: &mut OptionReader, timing: &Timing) -> Option<Self> {
        let criterion = options.take("steadystate", parse_criterion);
        let window = options.take_nonzero_time("steadystate_duration", SECOND);
        let ramp = options.take_nonzero_time("steadystate_ramp_time", SECOND).unwrap_or_default();
        let (criterion, window) = criterion.zip(window)?;

        let Some(length) = timing.fixed_length() else {
            options.refuse_job(
                "`steadystate` can be imported only for a job that has time_based and a runtime, \
                 because rounds cannot end at a size",
            );
            return None;
        };
        let ramp = ramp.max(timing.ramp_time);
        let longest = length.saturating_sub(ramp);
        if longest <= window {
            return None;
        }
        options.warn(
            "For steadystate, fio judges each second of steadystate_duration. The plan runs the \
             job in rounds, and judges the means of the last five, which smooths out brief dips.",
        );
        Some(Self { criterion, ramp, window, longest })
    }

    /// Returns the length of a round, and the keys of the `rounds` step, for a step that has
    /// `stream_count` streams.
    pub fn rounds(&self, stream_count: usize) -> (Duration, StepKeys) {
        let max_rounds = (MAX_STEPS / stream_count as u32).max(WINDOW_ROUNDS as u32);
        let round = (self.window / WINDOW_ROUNDS as u32).max(self.longest / max_rounds);
        let round = Duration::from_millis((round.as_millis() as u64).max(1));

        let mut keys = StepKeys::default();
        keys.push_string("do", "rounds");
        keys.push("rounds", self.longest.as_millis() / round.as_millis());

        let Criterion { is_slope, percent, .. } = self.criterion;
        let (key, other_key, limit) = if is_slope {
            let first_to_last = round * (WINDOW_ROUNDS as u32 - 1);
            ("max_drift", "max_range", percent * first_to_last.as_secs_f64())
        } else {
            ("max_range", "max_drift", percent * 2.0)
        };
        keys.push_string(key, &format!("{}%", (limit.min(100.0) * 1e4).round() / 1e4));
        keys.push_string(other_key, "100%");
        (round, keys)
    }
}

/// Parses a value such as `iops_slope:0.3%`.
fn parse_criterion(text: &str) -> Result<Criterion, Complaint> {
    let (name, limit) = text.split_once(':').unwrap_or((text, ""));
    let figure = name.strip_suffix("_slope").unwrap_or(name);
    let metric = values::parse_choice(
        figure,
        &[("iops", "iops"), ("bw", "mb_per_s"), ("lat", "mean_latency_us")],
    )?;
    let Some(percent) = limit.strip_suffix('%') else {
        return Err(Complaint::new(
            "rounds can have only a limit that is a percentage of the mean",
        ));
    };
    Ok(Criterion { metric, is_slope: figure != name, percent: values::parse_decimal(percent)? })
}
