//! One drive doing one step: keeping its queue full, and deciding when and why it ends.

use std::io;
use std::time::Duration;

use ssdrig_model::event::{Halt, Outcome};
use ssdrig_model::measurement::{Limit, Measurement, Overlap};
use ssdrig_model::note::Note;

use super::recorder::{Recorder, SAMPLE_NS};
use super::{Completion, Device, Io, Meters, Observer, Op, Window, Workload};
use crate::stop::Stop;

/// How long a drive may go without a completion before it is given up. The first is well past the
/// 30 s after which Linux resets a drive by itself.
const TRANSFER_PATIENCE: Duration = Duration::from_secs(120);
const COMMAND_PATIENCE: Duration = Duration::from_secs(3600);

/// How long a job that is ending early waits for the I/Os that it has already sent.
const DRAIN_PATIENCE: Duration = Duration::from_secs(5);

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum End {
    Reached(Limit),
    Stopped(Halt),
    /// The drive failed, as the note says.
    Failed(Note),
}

#[derive(Debug)]
pub(crate) struct Report {
    pub end: End,
    pub measurement: Measurement,
    /// On the device's clock.
    pub started_ns: u64,
    pub ended_ns: u64,
}

#[derive(Debug)]
pub(crate) struct Job<'a> {
    lane: usize,
    workload: Workload,
    window: Option<&'a Window>,
    /// What each slot holds, and when that was sent.
    slots: Vec<(Io, u64)>,
    /// The slots that hold nothing.
    free: Vec<usize>,
    recorder: Recorder,
    /// Set once nothing more will be sent.
    end: Option<End>,
    abandoned: bool,
    meters_before: Meters,
    started_ns: u64,
    deadline_ns: u64,
    now_ns: u64,
    heard_ns: u64,
    longest_silence_ns: u64,
    /// The time in which nothing was outstanding.
    idle_ns: u64,
}

impl<'a> Job<'a> {
    pub fn new(lane: usize, workload: Workload, window: Option<&'a Window>) -> Self {
        Self {
            lane,
            window,
            slots: vec![(Io { op: Op::Flush, offset: 0, bytes: 0 }, 0); workload.depth],
            free: (0..workload.depth).collect(),
            workload,
            recorder: Recorder::default(),
            end: None,
            abandoned: false,
            meters_before: Meters::default(),
            started_ns: 0,
            deadline_ns: u64::MAX,
            now_ns: 0,
            heard_ns: 0,
            longest_silence_ns: 0,
            idle_ns: 0,
        }
    }

    pub fn depth(&self) -> usize {
        self.slots.len()
    }

    /// Fills the queue. The step's clock starts when its first data is ready.
    pub(super) fn start(&mut self, device: &mut impl Device) {
        self.meters_before = device.meters(self.lane);
        let now_ns = self.send(device);
        (self.started_ns, self.now_ns, self.heard_ns) = (now_ns, now_ns, now_ns);
        if let Some(duration) = self.workload.duration {
            self.deadline_ns = now_ns + duration.as_nanos() as u64;
        }
        self.window.inspect(|window| window.bay_started(now_ns));
    }

    #[inline]
    pub(super) fn refill(&mut self, device: &mut impl Device) {
        if self.end.is_none() && !self.free.is_empty() {
            let was_idle = self.is_drained();
            let sent_ns = self.send(device);
            self.idle_ns += if was_idle { sent_ns - self.now_ns } else { 0 };
        }
    }

    /// Fills the free slots, and returns the time. That is read after their data is made, so that
    /// making it is no part of their latency.
    #[inline]
    fn send(&mut self, device: &mut impl Device) -> u64 {
        let mut left = self.free.len();
        while left > 0 && !self.workload.is_spent() {
            left -= 1;
            let (slot, io) = (self.free[left], self.workload.next());
            self.slots[slot].0 = io;
            device.submit(self.lane, slot, io);
        }
        if self.workload.is_spent() {
            self.end = Some(End::Reached(Limit::Bytes));
        }
        let now_ns = device.now_ns();
        self.free[left..].iter().for_each(|slot| self.slots[*slot].1 = now_ns);
        self.free.truncate(left);
        now_ns
    }

    /// When the job must be woken even if nothing completes.
    #[inline]
    pub(super) fn wake_ns(&self) -> u64 {
        if self.slots.is_empty() { self.deadline_ns } else { u64::MAX }
    }

    #[inline]
    pub(super) fn advance(&mut self, now_ns: u64, observer: &mut dyn Observer) {
        self.now_ns = now_ns;
        // The moment in which a timed step drains belongs to its last sample, not to one of its own.
        let sample_until_ns = now_ns.min(self.deadline_ns) - self.started_ns;
        while self.recorder.sampled_ns + SAMPLE_NS < sample_until_ns {
            self.sample(self.recorder.sampled_ns + SAMPLE_NS, observer);
        }
        if now_ns >= self.deadline_ns && self.end.is_none() {
            self.end = Some(End::Reached(Limit::Duration));
        }
    }

    #[inline]
    pub(super) fn complete(&mut self, completion: &Completion, device: &mut impl Device) {
        let (io, sent_ns) = self.slots[completion.slot];
        self.free.push(completion.slot);
        self.longest_silence_ns = self.longest_silence_ns.max(self.now_ns - self.heard_ns);
        self.heard_ns = self.now_ns;
        match &completion.result {
            Ok(bytes) if *bytes == io.bytes => {
                let together = self.window.is_some_and(|window| window.contains(self.now_ns));
                self.recorder.record(io, self.now_ns - sent_ns, together);
            }
            result => {
                self.check(device);
                let is_full =
                    result.as_ref().is_err_and(|it| it.kind() == io::ErrorKind::StorageFull);
                let note = if is_full { Note::no_space } else { Note::io_error };
                self.fail(note(&describe(io, result)));
            }
        }
    }

    pub(super) fn patrol(&mut self, stop: &Stop, device: &mut impl Device) {
        self.check(device);
        let silence = Duration::from_nanos(self.now_ns - self.heard_ns);
        let patience = if self.workload.transfers { TRANSFER_PATIENCE } else { COMMAND_PATIENCE };
        if !self.is_drained() && silence >= patience {
            self.fail(Note::drive_hung(silence));
        }
        if let Some(halt) = stop.requested()
            && (self.end.is_none() || (silence >= DRAIN_PATIENCE && !self.is_drained()))
            && !matches!(self.end, Some(End::Failed(_)))
        {
            self.end = Some(End::Stopped(halt.clone()));
        }
        let ending_early = matches!(self.end, Some(End::Stopped(_) | End::Failed(_)));
        self.abandoned |= ending_early && silence >= DRAIN_PATIENCE;
    }

    /// Ends at once, because the host cannot go on.
    pub(super) fn abandon(&mut self, error: &io::Error) {
        let reason = format!("the host could not wait for I/O: {error}");
        self.end = Some(End::Stopped(Halt::new(Outcome::RigFailed, reason)));
        self.abandoned = true;
    }

    #[inline]
    pub(super) fn is_over(&self) -> bool {
        self.end.is_some() && (self.is_drained() || self.abandoned)
    }

    pub(super) fn finish(mut self, device: &mut impl Device, observer: &mut dyn Observer) {
        let shared = self.window.map(|window| window.bay_ended(self.now_ns));
        self.check(device);
        let elapsed_ns = self.now_ns - self.started_ns;
        self.sample(elapsed_ns, observer);
        let end = self.end.expect("it is over");
        let busy_ns =
            if self.slots.is_empty() { 0 } else { elapsed_ns.saturating_sub(self.idle_ns) };
        let (before, after) = (self.meters_before, device.meters(self.lane));
        let growth = |before: Option<u64>, after: Option<u64>| Some(after? - before?);
        let measurement = Measurement {
            busy: Some(Duration::from_nanos(busy_ns)),
            longest_silence: Some(Duration::from_nanos(self.longest_silence_ns)),
            flash_bytes: growth(before.flash_bytes, after.flash_bytes),
            microjoules: growth(before.microjoules, after.microjoules),
            overlap: shared.map(|length| Overlap { length, ..self.recorder.overlap }),
            ended_by: match end {
                End::Reached(limit) if self.workload.transfers => Some(limit),
                _ => None,
            },
            ..self.recorder.measurement()
        };
        let (started_ns, ended_ns) = (self.started_ns, self.now_ns);
        observer.finished(self.lane, Report { end, measurement, started_ns, ended_ns });
    }

    #[inline]
    fn is_drained(&self) -> bool {
        self.free.len() == self.slots.len()
    }

    fn sample(&mut self, end_ns: u64, observer: &mut dyn Observer) {
        let by_time = self.workload.duration.map(|all| end_ns as f64 / all.as_nanos() as f64);
        let progress = by_time.into_iter().chain(self.workload.progress()).fold(0.0, f64::max);
        observer.sampled(self.lane, self.recorder.sample(end_ns, progress));
    }

    fn check(&mut self, device: &mut impl Device) {
        if let Err(cause) = device.check(self.lane) {
            self.fail(Note::drive_lost(&cause));
        }
    }

    /// The first failure stands: the later ones follow from it.
    fn fail(&mut self, note: Note) {
        if !matches!(self.end, Some(End::Failed(_))) {
            self.end = Some(End::Failed(note));
        }
    }
}

#[cold]
fn describe(Io { op, offset, bytes }: Io, result: &io::Result<u32>) -> String {
    let what = match op {
        Op::Read => format!("A read of {bytes} bytes at byte {offset}"),
        Op::Write { .. } => format!("A write of {bytes} bytes at byte {offset}"),
        Op::Trim => format!("A TRIM of {bytes} bytes at byte {offset}"),
        Op::Flush => "A flush".to_owned(),
        Op::Erase => "The erase".to_owned(),
    };
    match result {
        Ok(moved) => format!("{what} moved only {moved} bytes"),
        Err(error) => format!("{what} failed: {error}"),
    }
}
