//! Times a step that the engine does not run, such as an erase or a hook (an external program).

use std::time::Duration;

use ssdrig_model::measurement::{Measurement, Sample};

use super::Emit;
use super::progress::BayProgress;
use super::volume::MemberError;
use crate::engine::{JobEnd, JobResult};

const SAMPLE_LENGTH: Duration = Duration::from_secs(1);

/// Gives a step one sample for each second, and then a result, as the engine would.
///
/// Call [`tick`](Self::tick) while the step runs, and [`finish`](Self::finish) when it ends. Each
/// `now` is the time since the run started on this drive, on the drive's clock.
#[derive(Clone, Copy)]
pub(super) struct StepTimer {
    step: u32,
    began: Duration,
    /// How much of the step the samples so far cover.
    sampled: Duration,
}

impl StepTimer {
    pub fn start(step: u32, now: Duration) -> Self {
        Self { step, began: now, sampled: Duration::ZERO }
    }

    pub fn step(&self) -> u32 {
        self.step
    }

    /// Emits a sample for each whole second that has passed since the last sample.
    pub fn tick(&mut self, now: Duration, share_done: f64, bay: &BayProgress, emit: Emit) {
        while now - self.began > self.sampled + SAMPLE_LENGTH {
            self.sample_until(self.sampled + SAMPLE_LENGTH, share_done, bay, emit);
        }
    }

    /// Emits the last sample, and returns the step's `outcome` in the form of an engine's result.
    pub fn finish(
        mut self,
        now: Duration,
        outcome: Result<Measurement, MemberError>,
        bay: &BayProgress,
        emit: Emit,
    ) -> JobResult {
        let elapsed = now - self.began;
        let share_done = if outcome.is_ok() { 1.0 } else { 0.0 };
        self.sample_until(elapsed, share_done, bay, emit);

        let (end, measurement, blamed_members) = match outcome {
            Ok(measurement) => (JobEnd::Done, measurement, Vec::new()),
            Err(MemberError { end, member }) => (end, Measurement::default(), vec![member]),
        };
        JobResult {
            end,
            measurement: Measurement { elapsed, ..measurement },
            began_ns: self.began.as_nanos() as u64,
            ended_ns: now.as_nanos() as u64,
            failed_members: blamed_members,
            target_misses: 0,
        }
    }

    fn sample_until(&mut self, end: Duration, share_done: f64, bay: &BayProgress, emit: Emit) {
        let length = end - self.sampled;
        self.sampled = end;
        let thousandths_done = (share_done * 1000.0) as u32;
        let sample =
            Sample { end, length, progress_permille: thousandths_done, ..Sample::default() };
        bay.emit_sample(self.step, sample, emit);
    }
}
