//! How a [`Job`] ends: at a limit, on request, or because its drive or the host failed. This file
//! also builds the job's result.

use std::io;
use std::time::Duration;

use ssdrig_model::event::{Halt, Outcome};
use ssdrig_model::measurement::{Measurement, StepLimit, TransferPeriod};
use ssdrig_model::note::Note;

use super::Job;
use crate::engine::queue::BusyByDirection;
use crate::engine::{Device, JobEnd, JobResult, Observer, Phase, io_errors};
use crate::ledger::IoTracker;
use crate::operation::{Io, Op};

/// The timeout of a TRIM, a flush or an erase is this many times that of a read or a write.
const COMMAND_TIMEOUT_FACTOR: u32 = 30;

/// A job that is ending early abandons its outstanding I/Os once none has completed for this long.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(5);

impl Job<'_> {
    /// Starts to end the job if its drive is lost or hung, or if there is a `requested_halt` (a
    /// reason to stop early, such as a cancelled run).
    pub(in crate::engine) fn periodic_check(
        &mut self,
        requested_halt: Option<Halt>,
        device: &mut impl Device,
    ) {
        if self.is_in_power_cut() {
            self.check_power_cut(device);
            self.publish_progress();
        } else {
            self.end_if_drive_is_lost(device);
            self.end_if_drive_is_hung();
            self.update_finished_amount();
        }

        let silence = Duration::from_nanos(self.queue.silence_ns(self.now_ns));
        let is_stuck = silence >= DRAIN_TIMEOUT;

        // A job that has reached its limit ignores a halt and ends as `Done`, unless its last I/Os
        // are stuck.
        if let Some(halt) = requested_halt
            && (self.end.is_none() || is_stuck)
        {
            self.stop(halt);
        }
        if is_stuck && matches!(self.end, Some(JobEnd::Stopped(_) | JobEnd::DriveFailed(_))) {
            self.is_abandoned = true;
        }
    }

    fn end_if_drive_is_lost(&mut self, device: &mut impl Device) {
        // Another worker may have begun a power cut that this one has yet to notice.
        if let Err(cause) = device.check_present(self.lane)
            && !self.power_cut.as_ref().is_some_and(|cut| cut.shared.has_begun())
        {
            self.end_early(JobEnd::DriveFailed(Note::drive_lost(&cause)));
        }
    }

    fn end_if_drive_is_hung(&mut self) {
        let Some(oldest) = self.queue.oldest() else { return };
        let timeout = match oldest.io.op {
            Op::Read | Op::Write { .. } => self.io_timeout,
            Op::Trim | Op::Flush | Op::Erase => self.io_timeout * COMMAND_TIMEOUT_FACTOR,
        };
        let waited = self.time_waited_for(oldest);
        if waited >= timeout {
            self.end_early(io_errors::classify_timeout(oldest.io, waited));
        }
    }

    /// Starts to end the job because `io` returned an error, or transferred too few bytes.
    #[cold]
    pub(super) fn end_for_failed_io(
        &mut self,
        io: Io,
        result: &io::Result<u32>,
        device: &mut impl Device,
    ) {
        // Only the first failure is reported. A lost drive is the better explanation of a failed
        // I/O, so that is checked first.
        self.end_if_drive_is_lost(device);
        self.end_early(io_errors::classify_failure(io, result, device.write_obstacle(self.lane)));
    }

    /// Ends the job at once, because the host can no longer wait for completions.
    pub(in crate::engine) fn abandon(&mut self, error: &io::Error) {
        let reason = format!("the host could not wait for I/O: {error}");
        self.stop(Halt::new(Outcome::RigFailed, reason));
        self.is_abandoned = true;
    }

    /// Starts to end the job normally, at the step's `limit` of time or of bytes, unless the job is
    /// already ending.
    pub(super) fn end_at_limit(&mut self, limit: StepLimit) {
        if self.end.is_none() {
            self.end = Some(JobEnd::Done);
            self.ended_by = Some(limit);
        }
    }

    /// Starts to end the job for a reason that is not a failure of the drive.
    pub(super) fn stop(&mut self, halt: Halt) {
        self.end_early(JobEnd::Stopped(halt));
    }

    /// Makes `end` the job's reason for ending, unless the job already has a reason that is at
    /// least as bad.
    pub(super) fn end_early(&mut self, end: JobEnd) {
        if self.end.as_ref().is_none_or(|earlier| end.is_worse_than(earlier)) {
            self.end = Some(end);
        }
    }

    /// Returns whether the job has a reason to end, and no I/O left to wait for.
    #[inline]
    pub(in crate::engine) fn is_over(&self) -> bool {
        self.end.is_some() && (self.queue.has_none_in_flight() || self.is_abandoned)
    }

    /// Gives `observer` the last sample and the result. The job must be [over](Self::is_over).
    pub(in crate::engine) fn finish(
        mut self,
        device: &mut impl Device,
        observer: &mut dyn Observer,
    ) {
        self.end_if_drive_is_lost(device);
        let measurement = match self.power_cut.as_mut().and_then(|cut| cut.measurement.take()) {
            Some(before_cut) => before_cut,
            None => self.end_measurement(self.end == Some(JobEnd::Done), device, observer),
        };
        self.publish_progress();

        let result = JobResult {
            end: self.end.expect("a job that is over has a reason to end"),
            measurement,
            began_ns: self.began_ns,
            ended_ns: self.now_ns,
            failed_members: device.failed_members(self.lane),
            target_misses: self.target_misses.map_or(0, |misses| misses.count),
        };
        observer.finished(self.lane, result);
    }

    /// Gives `observer` the last sample, and returns all that the job has measured. `is_done` says
    /// whether the job has reached its limit.
    pub(super) fn end_measurement(
        &mut self,
        is_done: bool,
        device: &mut impl Device,
        observer: &mut dyn Observer,
    ) -> Measurement {
        let overlap_length = self.overlap_window.map(|window| window.worker_ended(self.now_ns));

        // I/Os that were due but never sent still count in the latencies. Otherwise a stall at the
        // end of a timed step would hide all the waiting that it caused.
        if is_done && self.ended_by == Some(StepLimit::Duration) {
            let deadline_ns = self.deadline_ns.min(self.now_ns);
            self.workload.report_unsent(deadline_ns, self.now_ns, |op, wait_ns, count| {
                self.recorder.record_unsent(op, wait_ns, count)
            });
        }
        let elapsed_ns = self.now_ns.saturating_sub(self.measured_from_ns);
        self.emit_sample(elapsed_ns, observer);

        let mut measurement = self.recorder.take_measurement();
        measurement.measures_trims = self.workload.measures_trims;

        let busy_ns = self.queue.busy_ns(self.now_ns).min(elapsed_ns);
        measurement.busy = Some(Duration::from_nanos(busy_ns));
        measurement.busy_reading_and_writing =
            self.busy_by_direction.as_ref().map(BusyByDirection::reading_and_writing);
        measurement.longest_completion_wait =
            Some(Duration::from_nanos(self.queue.longest_silence_ns));

        // A job that ended in its warm-up has no measured phase for the counters to describe.
        let before = self.counters_before;
        let after = device.counters(self.lane);
        if self.phase == Phase::Measured {
            measurement.flash_bytes = increase(before.flash_bytes, after.flash_bytes);
            measurement.microjoules = increase(before.microjoules, after.microjoules);
        }

        if let Some(window) = self.overlap_window {
            measurement.head_start = window.opened_after(self.measured_from_ns);
        }
        if let Some(length) = overlap_length {
            measurement.overlap = Some(TransferPeriod { length, ..self.recorder.overlap });
        }

        let paused = device.host_paused() - self.paused_at_start;
        if !paused.is_zero() {
            measurement.paused = Some(paused);
        }
        if self.workload.warmup.is_some() {
            let warmup_end_ns = self.now_ns.min(self.measured_from_ns);
            let length = Duration::from_nanos(warmup_end_ns - self.began_ns);
            measurement.warmup = Some(TransferPeriod { length, ..self.recorder.warmup });
        }
        if self.workload.due_ns().is_some() {
            measurement.lag = Some(self.recorder.lag);
        }
        if is_done && self.workload.transfers_data {
            measurement.ended_by = self.ended_by;
        }
        measurement.verification = self.tracker.as_mut().and_then(IoTracker::take_verification);
        if let Some(sequencer) = &mut self.sequencer
            && let Some(read_back) = &mut sequencer.read_back
        {
            let verification = std::mem::take(&mut read_back.verification);
            measurement.verification.get_or_insert_default().merge(verification);
        }
        measurement
    }
}

/// Returns how much a drive's counter has grown, if the drive reported both readings.
fn increase(before: Option<u64>, after: Option<u64>) -> Option<u64> {
    Some(after? - before?)
}
