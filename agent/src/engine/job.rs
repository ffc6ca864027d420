//! One worker doing one step on one drive: keeping its queue full, and deciding when and why it ends.

use std::io;
use std::time::Duration;

use ssdrig_model::event::{Halt, Outcome};
use ssdrig_model::measurement::{Limit, Measurement, Stretch};
use ssdrig_model::note::Note;

use super::blame::{self, is_transient};
use super::queue::{BusyByDirection, Queue, Slot};
use super::recorder::{Recorder, SAMPLE_NS};
use super::{Completion, Device, End, Io, JobResult, Meters, Observer, Op, Window, Workload};
use crate::ledger::Tracker;

/// A TRIM, a flush or an erase may take this many times as long as a read or a write.
const COMMAND_PATIENCE: u32 = 30;

/// How long a job that is ending early waits for the I/Os that it has already sent.
const DRAIN_PATIENCE: Duration = Duration::from_secs(5);

#[derive(Debug)]
pub(crate) struct Job<'a> {
    lane: usize,
    workload: Workload,
    window: Option<&'a Window>,
    tracker: Option<Tracker<'a>>,
    /// How long a read or a write may take before the drive is given up.
    patience: Duration,
    queue: Queue,
    /// Whether it tells its device of each write before that is due.
    looks_ahead: bool,
    /// Busy time for reads and for writes. Only a trace replay reports it.
    busy: Option<BusyByDirection>,
    recorder: Recorder,
    is_warming: bool,
    /// Set once nothing more will be sent.
    end: Option<End>,
    ended_by: Option<Limit>,
    abandoned: bool,
    meters_before: Meters,
    /// When it began, when its warm-up ends and its figures start, and when it is to end.
    began_ns: u64,
    started_ns: u64,
    deadline_ns: u64,
    /// The next time at which a sample is due or the step ends. Before it, `advance` has nothing to do.
    quiet_until_ns: u64,
    /// The device's total of the host's pauses, when the job began and when it last looked.
    paused_before: Duration,
    paused: Duration,
    /// When the last pause ended. A drive is not blamed for any wait before that.
    resumed_ns: u64,
    now_ns: u64,
}

impl<'a> Job<'a> {
    pub fn new(
        lane: usize,
        workload: Workload,
        window: Option<&'a Window>,
        tracker: Option<Tracker<'a>>,
        patience: Duration,
    ) -> Self {
        Self {
            lane,
            window,
            tracker,
            patience,
            queue: Queue::new(workload.depth),
            looks_ahead: false,
            busy: workload.is_replay().then(BusyByDirection::default),
            recorder: Recorder::default(),
            is_warming: workload.warmup.is_some(),
            workload,
            end: None,
            ended_by: None,
            abandoned: false,
            meters_before: Meters::default(),
            began_ns: 0,
            started_ns: 0,
            deadline_ns: u64::MAX,
            quiet_until_ns: 0,
            paused_before: Duration::ZERO,
            paused: Duration::ZERO,
            resumed_ns: 0,
            now_ns: 0,
        }
    }

    /// Has it [tell](Device::expect) its device of each write while the one before is in flight.
    pub fn look_ahead(&mut self) {
        self.looks_ahead = true;
    }

    pub fn depth(&self) -> usize {
        self.queue.depth()
    }

    /// The largest buffer that one of its I/Os needs.
    pub fn buffer_bytes(&self) -> usize {
        self.workload.buffer_bytes()
    }

    /// Fills the queue. Unless it keeps to a rate, its clock starts when its first data is ready.
    pub(super) fn start(&mut self, device: &mut impl Device) {
        self.meters_before = device.meters(self.lane);
        self.paused_before = device.host_paused();
        self.paused = self.paused_before;
        self.now_ns = device.now_ns();
        self.workload.restart(self.now_ns, self.is_warming);
        self.refill(device);
        if let Some(first) = self.queue.oldest().filter(|first| first.due_ns.is_none()) {
            self.now_ns = first.sent_ns;
        }
        let ns = |duration: Duration| duration.as_nanos() as u64;
        self.began_ns = self.now_ns;
        self.started_ns = self.began_ns + self.workload.warmup.map_or(0, ns);
        self.deadline_ns = self.workload.duration.map_or(u64::MAX, |it| self.started_ns + ns(it));
        self.window.inspect(|window| window.worker_started(self.started_ns));
    }

    /// Fills the free slots. The time is read after their data is made, so that making it is no part
    /// of their latency.
    #[inline]
    pub(super) fn refill(&mut self, device: &mut impl Device) {
        if self.end.is_some() {
            return;
        }
        while let Some(slot) = self.queue.vacancy()
            && let Some((mut io, due_ns)) = self.workload.propose(self.now_ns, self.queue.len())
        {
            if let Some(tracker) = &mut self.tracker {
                if tracker.needs_order() && self.queue.has_clash_with(io) {
                    self.workload.hold(io);
                    break;
                }
                tracker.send(slot, &mut io);
            }
            self.workload.count(io);
            self.queue.fill(slot, io, due_ns, self.is_warming);
            device.submit(self.lane, slot, io);
        }
        self.queue.sent(|| device.now_ns());
        if self.looks_ahead
            && let Some(mut io @ Io { op: Op::Write { .. }, .. }) = self.workload.peek()
        {
            if let Some(tracker) = &self.tracker {
                tracker.predict(&mut io);
            }
            device.expect(self.lane, io);
        }
        // Under a rate, the last I/O has its whole interval, or a few I/Os would seem to pass the limit.
        if self.workload.is_spent() && self.workload.due_ns() <= Some(self.now_ns) {
            match self.workload.error() {
                Some(error) => self.stop(Halt::new(
                    Outcome::RigFailed,
                    format!("its trace could not be read: {error}"),
                )),
                None => self.reach(Limit::Bytes),
            }
        }
    }

    /// When the job must be woken even if nothing completes.
    #[inline]
    pub(super) fn wake_ns(&self) -> u64 {
        match self.end {
            Some(_) if self.is_over() => self.now_ns,
            Some(_) => u64::MAX,
            None => {
                let due_ns = self
                    .workload
                    .due_ns()
                    .filter(|_| self.queue.vacancy().is_some() && !self.workload.is_held());
                due_ns.unwrap_or(u64::MAX).min(if self.is_warming {
                    self.started_ns
                } else {
                    self.deadline_ns
                })
            }
        }
    }

    /// Must be called soon after any pause of the host, and before what completed meanwhile is taken in.
    pub(super) fn notice_pause(&mut self, now_ns: u64, device: &impl Device) {
        let paused = device.host_paused();
        if paused > self.paused {
            self.paused = paused;
            self.resumed_ns = now_ns;
            self.queue.listen_from(now_ns);
        }
    }

    #[inline]
    pub(super) fn advance(
        &mut self,
        now_ns: u64,
        device: &mut impl Device,
        observer: &mut dyn Observer,
    ) {
        self.now_ns = now_ns;
        if now_ns >= self.quiet_until_ns {
            self.pass_time(device, observer);
        }
    }

    #[cold]
    fn pass_time(&mut self, device: &mut impl Device, observer: &mut dyn Observer) {
        if self.now_ns < self.started_ns {
            self.quiet_until_ns = self.started_ns;
            return;
        }
        if std::mem::take(&mut self.is_warming) {
            self.workload.restart(self.started_ns, false);
            self.queue.restart(self.started_ns);
            self.meters_before = device.meters(self.lane);
        }
        // The moment in which a timed step drains belongs to its last sample, not to one of its own.
        let sample_until_ns = self.now_ns.min(self.deadline_ns) - self.started_ns;
        while self.recorder.sampled_ns + SAMPLE_NS < sample_until_ns {
            self.sample(self.recorder.sampled_ns + SAMPLE_NS, observer);
        }
        if self.now_ns >= self.deadline_ns {
            self.reach(Limit::Duration);
        }
        self.quiet_until_ns =
            self.deadline_ns.min(self.started_ns + self.recorder.sampled_ns + SAMPLE_NS);
    }

    #[inline]
    pub(super) fn complete(&mut self, completion: &Completion, device: &mut impl Device) {
        if let Err(error) = &completion.result
            && self.send_again(completion.slot, error, device)
        {
            return;
        }
        let slot @ Slot { io, sent_ns, due_ns, is_from_warmup } =
            self.queue.complete(completion.slot, self.now_ns);
        if let Some(busy) = &mut self.busy {
            busy.completed(slot, &self.queue, self.now_ns);
        }
        if !matches!(completion.result, Ok(bytes) if bytes == io.bytes) {
            return self.blame(io, &completion.result, device);
        }
        if let Some(tracker) = &mut self.tracker {
            tracker.completed(completion.slot, io);
            if io.op == Op::Read && tracker.checks_reads() {
                device.inspect(self.lane, completion.slot, io, &mut |range, found| {
                    tracker.found(range, found)
                });
            }
        }
        if is_from_warmup {
            // Flat out, an I/O counts in the time in which it completes, or the step would be charged
            // for draining the warm-up's queue. Under a rate, it counts in the time in which it was due.
            if self.now_ns <= self.started_ns || self.workload.due_ns().is_some() {
                return self.recorder.record_warming(io);
            }
            self.workload.count_carried_over(io);
            self.recorder.latency_in_warmup_ns += self.started_ns.saturating_sub(sent_ns);
        }
        if let Some(due_ns) = due_ns {
            self.recorder.record_lag(sent_ns - due_ns);
        }
        let together = self.window.is_some_and(|window| window.contains(self.now_ns));
        self.recorder.record(io, self.now_ns - due_ns.unwrap_or(sent_ns), together);
    }

    /// Sends the I/O in `slot` again if the kernel only turned it away. Its latency goes on counting.
    /// It gives up well before the drive would be taken for hung, since the drive never saw it.
    #[cold]
    fn send_again(&mut self, slot: usize, error: &io::Error, device: &mut impl Device) -> bool {
        let held = self.queue.get(slot);
        let is_sent_again = is_transient(error) && self.waited(held) < self.patience / 2;
        if is_sent_again {
            device.submit(self.lane, slot, held.io);
        }
        is_sent_again
    }

    /// How long the host has been waiting for the I/O in `slot`, without a pause.
    fn waited(&self, slot: Slot) -> Duration {
        Duration::from_nanos(self.now_ns.saturating_sub(slot.sent_ns.max(self.resumed_ns)))
    }

    #[cold]
    fn blame(&mut self, io: Io, result: &io::Result<u32>, device: &mut impl Device) {
        self.check(device);
        self.end_early(blame::for_failure(io, result, device.obstacle(self.lane)));
    }

    pub(super) fn patrol(&mut self, halt: Option<Halt>, device: &mut impl Device) {
        self.check(device);
        if let Some(oldest) = self.queue.oldest() {
            let waited = self.waited(oldest);
            let transfers = matches!(oldest.io.op, Op::Read | Op::Write { .. });
            if waited >= self.patience * if transfers { 1 } else { COMMAND_PATIENCE } {
                self.end_early(blame::for_silence(oldest.io, waited));
            }
        }
        let is_stuck = Duration::from_nanos(self.queue.silence_ns(self.now_ns)) >= DRAIN_PATIENCE;
        if let Some(halt) = halt.filter(|_| self.end.is_none() || is_stuck) {
            self.stop(halt);
        }
        self.abandoned |= is_stuck && matches!(self.end, Some(End::Stopped(_) | End::Failed(_)));
    }

    /// Ends at once, because the host cannot go on.
    pub(super) fn abandon(&mut self, error: &io::Error) {
        self.stop(Halt::new(
            Outcome::RigFailed,
            format!("the host could not wait for I/O: {error}"),
        ));
        self.abandoned = true;
    }

    #[inline]
    pub(super) fn is_over(&self) -> bool {
        self.end.is_some() && (self.queue.is_empty() || self.abandoned)
    }

    pub(super) fn finish(mut self, device: &mut impl Device, observer: &mut dyn Observer) {
        let shared = self.window.map(|window| window.worker_ended(self.now_ns));
        self.check(device);
        if self.end == Some(End::Done) && self.ended_by == Some(Limit::Duration) {
            self.workload.tell_unsent(self.deadline_ns, self.now_ns, |op, wait_ns, count| {
                self.recorder.record_unsent(op, wait_ns, count)
            });
        }
        let elapsed_ns = self.now_ns.saturating_sub(self.started_ns);
        self.sample(elapsed_ns, observer);
        let (before, after) = (self.meters_before, device.meters(self.lane));
        let growth = |before: Option<u64>, after: Option<u64>| {
            Some(after? - before?).filter(|_| !self.is_warming)
        };
        let warmed = Duration::from_nanos(self.now_ns.min(self.started_ns) - self.began_ns);
        let end = self.end.expect("it is over");
        let measurement = Measurement {
            busy: Some(Duration::from_nanos(self.queue.busy_ns(self.now_ns).min(elapsed_ns))),
            busy_reading_and_writing: self.busy.as_ref().map(BusyByDirection::reading_and_writing),
            lead: self.window.and_then(|window| window.opened_after(self.started_ns)),
            longest_silence: Some(Duration::from_nanos(self.queue.longest_silence_ns)),
            paused: Some(device.host_paused() - self.paused_before).filter(|it| !it.is_zero()),
            flash_bytes: growth(before.flash_bytes, after.flash_bytes),
            microjoules: growth(before.microjoules, after.microjoules),
            overlap: shared.map(|length| Stretch { length, ..self.recorder.overlap }),
            warmup: self
                .workload
                .warmup
                .map(|_| Stretch { length: warmed, ..self.recorder.warmup }),
            lag: self.workload.due_ns().map(|_| self.recorder.lag),
            ended_by: self.ended_by.filter(|_| end == End::Done && self.workload.transfers),
            verification: self.tracker.and_then(Tracker::finish),
            ..self.recorder.measurement()
        };
        let began_ns = self.began_ns;
        let ended_ns = self.now_ns;
        let culprits = device.culprits(self.lane);
        observer.finished(self.lane, JobResult { end, measurement, began_ns, ended_ns, culprits });
    }

    fn sample(&mut self, end_ns: u64, observer: &mut dyn Observer) {
        let by_time = self.workload.duration.map(|all| end_ns as f64 / all.as_nanos() as f64);
        let progress = by_time.into_iter().chain(self.workload.progress()).fold(0.0, f64::max);
        observer.sampled(self.lane, self.recorder.sample(end_ns, progress));
    }

    fn check(&mut self, device: &mut impl Device) {
        if let Err(cause) = device.check(self.lane) {
            self.end_early(End::Failed(Note::drive_lost(&cause)));
        }
    }

    fn reach(&mut self, limit: Limit) {
        if self.end.is_none() {
            self.end = Some(End::Done);
            self.ended_by = Some(limit);
        }
    }

    fn stop(&mut self, halt: Halt) {
        self.end_early(End::Stopped(halt));
    }

    fn end_early(&mut self, end: End) {
        if self.end.as_ref().is_none_or(|earlier| end.is_worse_than(earlier)) {
            self.end = Some(end);
        }
    }
}
