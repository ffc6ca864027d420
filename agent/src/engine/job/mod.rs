//! A job is one worker doing one step on one drive. This file keeps the job's queue full and
//! records its completions. [`ending`] decides when and why the job ends, and [`cutting`] takes
//! over if the step ends with a power cut.

mod cutting;
mod ending;

use std::io;
use std::time::Duration;

use ssdrig_model::event::{Halt, Outcome};
use ssdrig_model::measurement::StepLimit;

use self::cutting::JobCut;
use super::queue::{BusyByDirection, Queue, Slot};
use super::recorder::{Recorder, SAMPLE_NS};
use super::sequencer::Sequencer;
use super::target_misses::TargetMisses;
use super::{
    Completion, Device, DriveCounters, JobEnd, Observer, OverlapWindow, Phase, Workload,
    is_transient,
};
use crate::ledger::IoTracker;
use crate::operation::{Io, Op};

/// One worker doing one step on one drive, as a state machine with no clock and no thread.
///
/// # Calling contract
///
/// The caller makes a job and gives it to [`run`](super::run), which does all the rest. `run` calls
/// [`start`](Self::start) once. Then it repeats the following until [`is_over`](Self::is_over):
///
/// 1. Wait in [`Device::reap`], until [`wake_ns`](Self::wake_ns) at the latest. If that fails, call
///    [`abandon`](Self::abandon).
/// 2. Call [`notice_pause`](Self::notice_pause), if the periodic check is due.
/// 3. Call [`advance`](Self::advance) with the time. The later calls all use that time.
/// 4. Call [`complete`](Self::complete) for each of this job's completions.
/// 5. Call [`periodic_check`](Self::periodic_check), if it is due.
/// 6. Call [`refill`](Self::refill).
///
/// Last, `run` calls [`finish`](Self::finish). In return, the job guarantees that:
///
/// - no more I/Os than the queue depth are outstanding;
/// - no new I/O is sent once the job has a reason to end;
/// - the job ends even if the drive never answers. I/Os may then still be in flight;
/// - the observer gets the samples in order, and then exactly one result, whose totals are the sum
///   of the samples.
///
/// All the times in a job are on the device's clock.
#[derive(Debug)]
pub(crate) struct Job<'a> {
    /// The index by which the [`Device`] addresses the job's drive.
    lane: usize,
    workload: Workload,
    /// What stands between the workload and the queue, in the few steps that need it.
    sequencer: Option<Box<Sequencer>>,
    /// The period in which all the drives that run together are working. It is `None` if the job
    /// takes no part in such a period.
    overlap_window: Option<&'a OverlapWindow>,
    /// The job's connection to the ledger (the record of what each address should hold), if its
    /// writes or its reads are verified.
    tracker: Option<IoTracker<'a>>,
    /// How much of its share of the step the worker has finished, for the ledger.
    finished: FinishedAmount,
    /// The cut of the drive's power that ends the step, if one does.
    power_cut: Option<Box<JobCut<'a>>>,
    /// How long a read or a write may take before the drive counts as hung.
    io_timeout: Duration,
    queue: Queue,
    /// Whether the job announces each write to its device ahead of submitting it, so that the
    /// device can generate the data early.
    looks_ahead: bool,
    /// Busy time for reads and for writes. Only a trace replay reports it.
    busy_by_direction: Option<BusyByDirection>,
    /// The I/Os that missed the step's latency target, if it has one.
    target_misses: Option<TargetMisses>,
    recorder: Recorder,
    phase: Phase,
    /// Why the job is ending. Once this is set, the job only waits for its outstanding I/Os.
    end: Option<JobEnd>,
    /// The limit that the job reached, if it reached one.
    ended_by: Option<StepLimit>,
    /// Whether the job has stopped waiting for its outstanding I/Os.
    is_abandoned: bool,
    /// The drive's running totals at the start of the current phase.
    counters_before: DriveCounters,
    /// When the job began, which is before any warm-up.
    began_ns: u64,
    /// When the warm-up ends and measuring starts. With no warm-up, this equals `began_ns`.
    measured_from_ns: u64,
    /// When the step's `duration` runs out, or `u64::MAX` if it has none.
    deadline_ns: u64,
    /// The next time at which a sample is due or a phase ends. Before then, `advance` has nothing
    /// to do.
    next_timer_ns: u64,
    /// The total time for which the host had been paused (suspended, or ssdrig stopped by a signal)
    /// when the job began.
    paused_at_start: Duration,
    /// The host's total paused time at the last periodic check.
    paused_at_last_check: Duration,
    /// When the host's last pause ended. No wait before then counts towards an I/O's timeout.
    resumed_ns: u64,
    /// The time that `start` or `advance` last set.
    now_ns: u64,
}

/// Follows how much of its work a job has finished, with no gaps, at no cost for each I/O.
#[derive(Debug, Default)]
struct FinishedAmount {
    amount: u64,
    /// An amount that had been sent at some time. It is finished once no older I/O is in flight.
    candidate: u64,
    candidate_ns: u64,
    /// Whether an I/O has failed, and so left a gap.
    has_gap: bool,
}

impl<'a> Job<'a> {
    pub fn new(
        lane: usize,
        mut workload: Workload,
        overlap_window: Option<&'a OverlapWindow>,
        tracker: Option<IoTracker<'a>>,
        io_timeout: Duration,
    ) -> Self {
        let busy_by_direction =
            if workload.is_replay() { Some(BusyByDirection::default()) } else { None };
        let phase = workload.first_phase();
        let mut sequencer = workload.sequencer.take();
        if let Some(sequencer) = &mut sequencer {
            sequencer.avoids_conflicts |= tracker.as_ref().is_some_and(IoTracker::needs_ordering);
        }

        Self {
            lane,
            overlap_window,
            tracker,
            finished: FinishedAmount::default(),
            power_cut: None,
            io_timeout,
            queue: Queue::new(workload.depth),
            looks_ahead: false,
            busy_by_direction,
            target_misses: workload
                .latency_target_ns
                .map(|target_ns| TargetMisses::new(target_ns, workload.measures_trims)),
            recorder: Recorder::default(),
            phase,
            workload,
            sequencer,
            end: None,
            ended_by: None,
            is_abandoned: false,
            counters_before: DriveCounters::default(),
            began_ns: 0,
            measured_from_ns: 0,
            deadline_ns: u64::MAX,
            next_timer_ns: 0,
            paused_at_start: Duration::ZERO,
            paused_at_last_check: Duration::ZERO,
            resumed_ns: 0,
            now_ns: 0,
        }
    }

    /// Makes the job [announce](Device::announce_write) each write to its device while the I/O
    /// before it is still in flight.
    pub fn enable_look_ahead(&mut self) {
        self.looks_ahead = true;
    }

    /// Returns the queue depth.
    pub fn depth(&self) -> usize {
        self.queue.depth()
    }

    /// Returns the size of the largest buffer that any of the job's I/Os needs.
    pub fn buffer_bytes(&self) -> usize {
        self.workload.buffer_bytes()
    }

    /// Fills the queue for the first time, and starts the step's clock.
    pub(super) fn start(&mut self, device: &mut impl Device) {
        self.counters_before = device.counters(self.lane);
        self.paused_at_start = device.host_paused();
        self.paused_at_last_check = self.paused_at_start;

        self.now_ns = device.now_ns();
        let first_io_ns = match &mut self.sequencer {
            Some(sequencer) => sequencer.start(self.now_ns),
            None => self.now_ns,
        };
        self.workload.begin_phase(self.phase, first_io_ns);
        self.refill(device);

        // The step's clock starts when the first I/Os are sent, which leaves out the time to
        // generate their data. The exception is a step whose I/Os have due times: `begin_phase` has
        // fixed those from `now_ns`, so the clock must start there too.
        if let Some(first) = self.queue.oldest()
            && first.due_ns.is_none()
        {
            self.now_ns = first.sent_ns;
        }
        self.began_ns = self.now_ns;

        let warmup = self.workload.warmup.unwrap_or_default();
        self.measured_from_ns = self.began_ns + warmup.as_nanos() as u64;
        if let Some(duration) = self.workload.duration {
            self.deadline_ns = self.measured_from_ns + duration.as_nanos() as u64;
        }
        if let Some(window) = self.overlap_window {
            window.worker_started(self.measured_from_ns);
        }
    }

    /// Submits an I/O for each free slot, as far as the workload has I/Os that are due.
    #[inline]
    pub(super) fn refill(&mut self, device: &mut impl Device) {
        if self.end.is_some() {
            return;
        }
        if self.sequencer.is_some() {
            return self.refill_through_sequencer(device);
        }

        while let Some(slot) = self.queue.next_free_slot()
            && let Some((mut io, due_ns)) =
                self.workload.propose(self.now_ns, self.queue.occupied_slots())
        {
            if let Some(tracker) = &mut self.tracker {
                if tracker.needs_ordering() && self.queue.has_conflict_with(io) {
                    self.workload.defer(io);
                    break;
                }
                tracker.record_send(slot, &mut io);
            }
            self.workload.count_sent(io);
            self.queue.stage(slot, io, due_ns, self.phase);
            device.submit(self.lane, slot, io);
        }
        // The clock is read only now, after `submit` has generated the writes' data, so that
        // generating the data does not count in their latency.
        self.queue.mark_staged_as_sent(|| device.now_ns());

        if self.looks_ahead {
            self.announce_next_write(device);
        }
        self.end_if_exhausted();
    }

    #[inline]
    fn announce_next_write(&mut self, device: &mut impl Device) {
        if let Some(mut io) = self.workload.peek()
            && matches!(io.op, Op::Write { .. })
        {
            if let Some(tracker) = &self.tracker {
                tracker.predict_serial(&mut io);
            }
            device.announce_write(self.lane, io);
        }
    }

    /// Does what [`refill`](Self::refill) does, for a job that has a sequencer.
    #[inline(never)]
    fn refill_through_sequencer(&mut self, device: &mut impl Device) {
        let Some(sequencer) = &mut self.sequencer else { return };
        while let Some(slot) = self.queue.next_free_slot()
            && let Some(mut next) = sequencer.propose(&mut self.workload, &self.queue, self.now_ns)
        {
            if let Some(tracker) = &mut self.tracker {
                tracker.record_send(slot, &mut next.io);
            }
            sequencer.record_send(next, slot, &mut self.workload, &self.queue);
            self.queue.stage(slot, next.io, next.due_ns, self.phase);
            device.submit(self.lane, slot, next.io);
        }
        self.queue.mark_staged_as_sent(|| device.now_ns());

        let has_backlog = sequencer.has_backlog();
        if self.looks_ahead && !sequencer.moves_addresses() {
            self.announce_next_write(device);
        }
        if !has_backlog {
            self.end_if_exhausted();
        }
    }

    #[inline(always)]
    fn end_if_exhausted(&mut self) {
        // Under a rate limit, the step lasts until the last I/O's interval is over. Otherwise a
        // step of only a few I/Os would seem to exceed the rate.
        if self.workload.is_exhausted()
            && self.workload.due_ns().is_none_or(|due_ns| due_ns <= self.now_ns)
        {
            match self.workload.trace_error() {
                Some(error) => {
                    let reason = format!("the step's trace could not be read: {error}");
                    self.stop(Halt::new(Outcome::RigFailed, reason));
                }
                None => self.end_at_limit(StepLimit::Bytes),
            }
        }
    }

    /// Returns the time by which the job must be woken, even if no I/O completes.
    #[inline]
    pub(super) fn wake_ns(&self) -> u64 {
        if self.end.is_some() {
            return if self.is_over() { self.now_ns } else { u64::MAX };
        }

        let phase_end_ns = match self.phase {
            Phase::WarmUp => self.measured_from_ns,
            Phase::Measured => self.deadline_ns,
        };
        if let Some(sequencer) = &self.sequencer
            && let Some(held_until_ns) = sequencer.held_until_ns()
        {
            return held_until_ns.min(phase_end_ns);
        }
        // An I/O that needs a free slot, or that is deferred, can go only after a completion, and a
        // completion wakes the job anyway.
        if let Some(due_ns) = self.workload.due_ns()
            && self.queue.next_free_slot().is_some()
            && !self.workload.is_deferred()
        {
            return due_ns.min(phase_end_ns);
        }
        phase_end_ns
    }

    /// Checks whether the host has been paused, so that the pause is not taken for a stall or a
    /// hang of the drive. Call this soon after any pause, and before passing on the completions
    /// that arrived during it.
    pub(super) fn notice_pause(&mut self, now_ns: u64, device: &impl Device) {
        let paused = device.host_paused();
        if paused > self.paused_at_last_check {
            self.paused_at_last_check = paused;
            self.resumed_ns = now_ns;
            self.queue.restart_silence(now_ns);
        }
    }

    /// Moves the job's time on to `now_ns`, and does whatever has come due by then.
    #[inline]
    pub(super) fn advance(
        &mut self,
        now_ns: u64,
        device: &mut impl Device,
        observer: &mut dyn Observer,
    ) {
        self.now_ns = now_ns;
        if now_ns >= self.next_timer_ns {
            self.handle_timers(device, observer);
        }
        self.notice_power_cut(device, observer);
    }

    /// Ends the warm-up, emits samples and ends a timed step, as each comes due.
    #[cold]
    fn handle_timers(&mut self, device: &mut impl Device, observer: &mut dyn Observer) {
        if self.now_ns < self.measured_from_ns {
            self.next_timer_ns = self.measured_from_ns;
            return;
        }

        if self.phase == Phase::WarmUp {
            self.phase = Phase::Measured;
            if let Some(tracker) = &mut self.tracker {
                tracker.record_end_of_warmup(self.workload.position());
            }
            self.workload.begin_phase(Phase::Measured, self.measured_from_ns);
            self.queue.reset_statistics(self.measured_from_ns);
            self.counters_before = device.counters(self.lane);
        }

        // The time in which a timed step drains its queue, after its deadline, belongs to the
        // step's last sample, and does not get a sample of its own.
        let sample_until_ns = self.now_ns.min(self.deadline_ns) - self.measured_from_ns;
        while self.recorder.sampled_until_ns + SAMPLE_NS < sample_until_ns {
            self.emit_sample(self.recorder.sampled_until_ns + SAMPLE_NS, observer);
        }

        if self.now_ns >= self.deadline_ns && !self.begin_power_cut(device) {
            self.end_at_limit(StepLimit::Duration);
        }
        let next_sample_ns = self.measured_from_ns + self.recorder.sampled_until_ns + SAMPLE_NS;
        self.next_timer_ns = self.deadline_ns.min(next_sample_ns);
    }

    /// Brings the amount of work that is finished up to date.
    fn update_finished_amount(&mut self) {
        let finished = &mut self.finished;
        if self.phase == Phase::WarmUp || finished.has_gap {
            return;
        }
        match self.queue.oldest() {
            None => finished.amount = self.workload.amount_sent(),
            Some(oldest) if oldest.sent_ns >= finished.candidate_ns => {
                finished.amount = finished.candidate
            }
            Some(_) => return,
        }
        finished.candidate = self.workload.amount_sent();
        finished.candidate_ns = self.now_ns;
    }

    /// Tells the ledger how far the job has got.
    fn publish_progress(&mut self) {
        self.update_finished_amount();
        if let Some(tracker) = &mut self.tracker {
            tracker.publish(self.finished.amount);
        }
    }

    /// Ends the current sample `end_ns` after the start of measuring, and gives it to `observer`.
    fn emit_sample(&mut self, end_ns: u64, observer: &mut dyn Observer) {
        self.publish_progress();
        let read_back = self.sequencer.as_ref().and_then(|sequencer| sequencer.read_back.as_ref());
        if self.tracker.as_ref().is_some_and(IoTracker::has_found_wrong_data)
            || read_back.is_some_and(|read_back| read_back.verification.flawed_bytes() > 0)
        {
            observer.found_wrong_data(self.lane);
        }
        // A step ends at whichever limit it reaches first, so its progress is the greater share.
        let mut progress = self.workload.progress().unwrap_or(0.0);
        if let Some(duration) = self.workload.duration {
            progress = progress.max(end_ns as f64 / duration.as_nanos() as f64);
        }
        observer.sampled(self.lane, self.recorder.take_sample(end_ns, progress));
    }

    /// Handles one completion: frees its slot, checks its result and its data, and records it.
    #[inline]
    pub(super) fn complete(&mut self, completion: &Completion, device: &mut impl Device) {
        if let Err(error) = &completion.result
            && self.resubmit_if_transient(completion.slot, error, device)
        {
            return;
        }

        if self.is_in_power_cut() {
            return self.complete_in_power_cut(completion);
        }

        let completed = self.queue.complete(completion.slot, self.now_ns);
        let Slot { io, sent_ns, due_ns, phase_when_sent } = completed;
        if let Some(busy) = &mut self.busy_by_direction {
            busy.record(completed, &self.queue, self.now_ns);
        }
        if let Some(misses) = &mut self.target_misses {
            misses.record(completed, &self.queue, self.now_ns);
        }

        let has_succeeded = matches!(completion.result, Ok(bytes) if bytes == io.bytes);
        if !has_succeeded {
            self.finished.has_gap = true;
            self.end_for_failed_io(io, &completion.result, device);
            return;
        }

        if let Some(tracker) = &mut self.tracker {
            tracker.record_completion(completion.slot, io);
        }
        if io.op == Op::Read && (self.tracker.is_some() || self.sequencer.is_some()) {
            self.check_read(completion.slot, io, device);
        }

        if phase_when_sent == Phase::WarmUp {
            // With no rate limit, an I/O belongs to the phase in which it completes. Otherwise the
            // step would be charged for the time in which the warm-up's queue drains. Under a rate
            // limit, an I/O belongs to the phase in which it was due.
            if self.now_ns <= self.measured_from_ns || self.workload.due_ns().is_some() {
                self.recorder.record_warmup(io);
                return;
            }
            self.workload.count_carried_over(io);
            self.recorder.latency_in_warmup_ns += self.measured_from_ns.saturating_sub(sent_ns);
        }

        if let Some(due_ns) = due_ns {
            self.recorder.record_lag(sent_ns - due_ns);
        }
        if self.overlap_window.is_some_and(|window| window.contains(self.now_ns)) {
            self.recorder.record_overlap(io);
        }
        // Latency runs from when the I/O was due, if it had a due time, so that a stall shows in
        // every I/O that it delayed.
        self.recorder.record(io, self.now_ns - due_ns.unwrap_or(sent_ns));
    }

    /// Checks the data of the read in `slot`, if it reads a write back or the step verifies it.
    fn check_read(&mut self, slot: usize, io: Io, device: &mut impl Device) {
        if let Some(sequencer) = &mut self.sequencer
            && let Some(read_back) = &mut sequencer.read_back
            && read_back.expects_data_in(slot)
        {
            device.recognise_read(self.lane, slot, io, &mut |range, found| {
                read_back.check_read(slot, range, found)
            });
        } else if let Some(tracker) = &mut self.tracker
            && tracker.checks_reads()
        {
            device.recognise_read(self.lane, slot, io, &mut |range, found| {
                tracker.check_read(range, found)
            });
        }
    }

    /// Submits the I/O in `slot` again if the kernel only refused it for now. Returns whether the
    /// I/O was submitted again. The I/O's latency still counts from the first try.
    #[cold]
    fn resubmit_if_transient(
        &mut self,
        slot: usize,
        error: &io::Error,
        device: &mut impl Device,
    ) -> bool {
        let refused = self.queue.get(slot);
        // The retries end well before the timeout. The drive never saw this I/O, so it must not be
        // reported as hung.
        if !is_transient(error) || self.time_waited_for(refused) >= self.io_timeout / 2 {
            return false;
        }
        device.submit(self.lane, slot, refused.io);
        true
    }

    /// Returns how long the job has waited for the I/O in `slot`. Any wait before the end of the
    /// host's last pause is left out.
    fn time_waited_for(&self, slot: Slot) -> Duration {
        let since_ns = slot.sent_ns.max(self.resumed_ns);
        Duration::from_nanos(self.now_ns.saturating_sub(since_ns))
    }
}
