//! What a [`Job`] does from the moment that a cut of its drive's power begins. The job's measurement
//! ends there. It goes on sending I/O, so that the power goes with I/O in flight, and takes any
//! error for the cut.

use std::time::Duration;

use ssdrig_model::measurement::{Measurement, StepLimit};
use ssdrig_model::note::Note;
use ssdrig_model::units::rough_duration;

use super::Job;
use crate::engine::{Completion, Device, JobEnd, Observer, PowerCut};

/// No drive loses its power and answers again in less than this. So a flush that completes without
/// such a silence before it has reached the drive before the cut.
const MIN_RESTART_NS: u64 = 200_000_000;

/// A silence of the drive is an *outage* if it lasts for this long, and for twice as long as any
/// silence before the cut.
const MIN_OUTAGE: Duration = Duration::from_secs(2);

/// If the drive is still working when the hook has ended, the job goes on for this long, because
/// some power switches act a little after they have answered.
const WAIT_AFTER_HOOK: Duration = Duration::from_secs(1);

/// A job's share in a power cut.
#[derive(Debug)]
pub(super) struct JobCut<'a> {
    pub shared: &'a PowerCut,
    /// What the job measured before the cut. This is set once the job knows that the cut has begun.
    pub measurement: Option<Measurement>,
    last_completion_ns: u64,
    /// The shortest silence that is an outage.
    outage_ns: u64,
    hook_ended_ns: Option<u64>,
}

impl<'a> Job<'a> {
    /// Makes the job end with `cut`, unless it has ended by then.
    pub fn end_with_power_cut(&mut self, cut: &'a PowerCut) {
        let duration = self.workload.duration.map_or(cut.after, |own| own.min(cut.after));
        self.workload.duration = Some(duration);
        self.power_cut = Some(Box::new(JobCut {
            shared: cut,
            measurement: None,
            last_completion_ns: 0,
            outage_ns: u64::MAX,
            hook_ended_ns: None,
        }));
    }

    #[inline]
    pub(super) fn is_in_power_cut(&self) -> bool {
        self.power_cut.as_ref().is_some_and(|cut| cut.measurement.is_some())
    }

    /// Begins the power cut if the job's duration is meant to end with it. Returns whether it is.
    pub(super) fn begin_power_cut(&mut self, device: &mut impl Device) -> bool {
        let Some(cut) = &self.power_cut else { return false };
        if self.workload.duration != Some(cut.shared.after) {
            return false;
        }
        if cut.shared.begin() {
            device.cut_power(self.lane);
        }
        true
    }

    /// Ends the job's measurement, if any worker has just begun the power cut.
    #[inline]
    pub(super) fn notice_power_cut(
        &mut self,
        device: &mut impl Device,
        observer: &mut dyn Observer,
    ) {
        let Some(cut) = &self.power_cut else { return };
        if cut.measurement.is_some() || !cut.shared.has_begun() {
            return;
        }

        self.ended_by.get_or_insert(StepLimit::Duration);
        let is_done = matches!(self.end, None | Some(JobEnd::Done));
        let measurement = self.end_measurement(is_done, device, observer);
        self.deadline_ns = u64::MAX;
        self.measured_from_ns = u64::MAX;
        self.next_timer_ns = u64::MAX;
        if let Some(cut) = &mut self.power_cut {
            cut.measurement = Some(measurement);
            // The worker may have been blocked in the kernel for the whole of the cut, so the silence
            // that is going on counts from its start.
            cut.last_completion_ns = self.now_ns - self.queue.silence_ns(self.now_ns);
            cut.outage_ns = (2 * self.queue.longest_silence_ns).max(MIN_OUTAGE.as_nanos() as u64);
        }
    }

    /// Handles a completion once the power cut has begun.
    #[cold]
    pub(super) fn complete_in_power_cut(&mut self, completion: &Completion) {
        let Some(cut) = &mut self.power_cut else { return };
        let shared = cut.shared;
        if self.now_ns - std::mem::replace(&mut cut.last_completion_ns, self.now_ns)
            >= MIN_RESTART_NS
        {
            shared.record_stall();
        }
        if self.queue.silence_ns(self.now_ns) >= cut.outage_ns {
            shared.record_outage();
        }
        let io = self.queue.complete(completion.slot, self.now_ns).io;
        let has_succeeded = matches!(completion.result, Ok(bytes) if bytes == io.bytes);
        if !has_succeeded {
            shared.record_loss();
        }

        if let Some(tracker) = &mut self.tracker {
            if shared.has_stalled() || shared.was_seen() {
                tracker.doubt_power();
            }
            if has_succeeded {
                tracker.record_completion(completion.slot, io);
            }
        }
        if shared.was_seen() {
            self.end_at_limit(StepLimit::Duration);
        }
    }

    /// Ends the job if the power is gone, or if the hook has ended and the power has not gone.
    pub(super) fn check_power_cut(&mut self, device: &mut impl Device) {
        let Some(cut) = &mut self.power_cut else { return };
        let shared = cut.shared;
        if device.check_present(self.lane).is_err() {
            shared.record_loss();
        }
        let mut since_hook = Duration::ZERO;
        if shared.has_hook_ended() {
            let ended_ns = *cut.hook_ended_ns.get_or_insert(self.now_ns);
            since_hook = Duration::from_nanos(self.now_ns - ended_ns.max(self.resumed_ns));
        }
        let is_back_from_outage = shared.has_hook_ended() && shared.had_outage();
        if shared.was_seen() || is_back_from_outage || since_hook >= WAIT_AFTER_HOOK {
            self.end_at_limit(StepLimit::Duration);
        }

        // The kernel may send a waiting write again when the drive is back. So the job must see each
        // I/O end, or a late write could replace a newer one.
        if since_hook >= self.io_timeout.max(WAIT_AFTER_HOOK * 2)
            && !self.queue.has_none_in_flight()
        {
            let cause =
                format!("its I/Os still had no answer {} later", rough_duration(since_hook));
            self.end_early(JobEnd::DriveFailed(Note::not_back(&cause)));
            self.is_abandoned = true;
        }
    }
}
