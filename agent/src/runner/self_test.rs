//! Runs a drive's own self-test, and decides what its result means for the run.
//!
//! A drive runs its self-test in the background, and adds an entry to a log when the test ends. An
//! entry does not say who started its test. So the log is read before the test, and only an entry
//! that is new since then counts. A test that has no such entry never passes.

use std::time::Duration;

use ssdrig_model::event::{Halt, Outcome};
use ssdrig_model::note::Note;
use ssdrig_model::self_test::{SelfTest, SelfTestLength, SelfTestOutcome, SelfTestResult};
use ssdrig_model::units::rough_duration;

use super::control::{DriveControl, SelfTestCommands, SelfTestRoute};
use super::volume::{MemberError, OpenDrive};
use crate::engine::{JobEnd, JobResult};
use crate::hardware::SelfTestLog;
use crate::pause::Stopwatch;

/// How often the runner reports progress, and looks for a request to stop.
const TICK: Duration = Duration::from_millis(if cfg!(test) { 1 } else { 100 });

/// The drive is asked less and less often, down to this, because each command may suspend its test.
const MAX_POLL_INTERVAL: Duration = Duration::from_secs(10);

/// How long a drive that is not testing may take to log a result, or to show that it has begun.
const RESULT_TIMEOUT: Duration = Duration::from_millis(if cfg!(test) { 100 } else { 15_000 });

/// The default deadline is the drive's estimate times this factor, plus [`DEADLINE_MARGIN`]. It is
/// generous because an ATA drive's estimate is only the time before which polling is pointless.
const DEADLINE_FACTOR: u32 = 3;
const DEADLINE_MARGIN: Duration = Duration::from_secs(10 * 60);

/// The default deadline of an extended test on a drive that gives no estimate.
const UNESTIMATED_DEADLINE: Duration = Duration::from_secs(24 * 3600);

/// The result of a bay's self-test. For a volume, it is that of the first member that did not pass.
pub(super) struct BaySelfTest {
    result: SelfTestResult,
    member: usize,
    drive_name: String,
    /// Whether the drives are simulated, so that the engine has yet to let the test's time pass.
    pub is_left_to_engine: bool,
}

/// Tests the `drives` of a bay one after another, until one does not pass.
///
/// `on_progress` is called while a test runs, with the share of the whole that is done. It returns
/// why the run must stop, if it must. A drive that cannot be polled for `io_timeout` has failed.
pub(super) fn test_drives<D: DriveControl>(
    drives: &[OpenDrive<D>],
    test: &SelfTest,
    io_timeout: Duration,
    mut on_progress: impl FnMut(f64) -> Option<Halt>,
) -> Result<BaySelfTest, MemberError> {
    let mut tested = None;
    for (member, drive) in drives.iter().enumerate() {
        let write_control = drive.control.write_control().map_err(MemberError::stopped)?;
        let on_member_progress =
            |share_done: f64| on_progress((member as f64 + share_done) / drives.len() as f64);

        let (result, is_left_to_engine) = match write_control.prepare_self_test(test) {
            SelfTestRoute::ByEngine(result) => (result, true),
            SelfTestRoute::Commands(commands) => {
                let result = test_drive(commands, test, io_timeout, on_member_progress);
                (result.map_err(|end| MemberError { end, member })?, false)
            }
        };
        let has_passed = result.outcome == SelfTestOutcome::Passed;
        let drive_name = drive.control.name().to_owned();
        tested = Some(BaySelfTest { result, member, drive_name, is_left_to_engine });
        if !has_passed {
            break;
        }
    }
    Ok(tested.expect("a bay has a working drive"))
}

impl BaySelfTest {
    /// Makes the test's result that of its step, unless something else has ended the step first.
    pub fn apply_to(&self, step: &mut JobResult) {
        if step.end != JobEnd::Done {
            return;
        }
        let Self { result, member, drive_name, .. } = self;
        step.measurement.self_test = Some(Box::new(result.clone()));
        step.measurement.ended_by = None;
        match result.outcome {
            SelfTestOutcome::Passed => {}
            SelfTestOutcome::Failed => {
                step.end = JobEnd::DriveFailed(Note::self_test_failed(drive_name, result));
                step.failed_members = vec![*member];
            }
            SelfTestOutcome::Unfinished => {
                let reason = format!("drive {drive_name}'s {result}");
                step.end = JobEnd::Stopped(Halt::new(Outcome::Unproven, reason));
            }
        }
    }
}

/// Returns the result of a test that ssdrig gave up after `deadline`.
pub(super) fn timed_out(length: SelfTestLength, deadline: Duration) -> SelfTestResult {
    let cause = format!(
        "it was still running after {}, and was aborted. To allow more, set the step's `timeout`",
        rough_duration(deadline)
    );
    SelfTestResult::unfinished(length, cause)
}

/// Starts `test` on one drive, and waits for its result. `on_progress` is called with the share
/// that is done, and returns why the run must stop, if it must.
pub(super) fn test_drive(
    drive: &dyn SelfTestCommands,
    test: &SelfTest,
    io_timeout: Duration,
    on_progress: impl FnMut(f64) -> Option<Halt>,
) -> Result<SelfTestResult, JobEnd> {
    let length = test.length;
    let mut poller = LogPoller { drive, io_timeout, on_progress, stopwatch: Stopwatch::start() };

    // A drive that declares self-tests and then withholds their log has not failed one.
    let mut before = match drive.read_log() {
        Ok(log) => log,
        Err(why) => return Ok(SelfTestResult::unfinished(length, why)),
    };
    // Another test may be running, for another namespace or for a run that was killed. It may not
    // be ours to abort, so ours waits for it.
    loop {
        if before.share_done.is_none() {
            let Err(refusal) = drive.start(length) else { break };
            before = poller.read(0.0)?;
            if before.share_done.is_none() {
                return Ok(SelfTestResult::unfinished(length, refusal));
            }
        }
        let deadline = test.timeout.unwrap_or(default_deadline(&before, SelfTestLength::Extended));
        if poller.stopwatch.elapsed() >= deadline {
            let cause = format!("another was still running after {}", rough_duration(deadline));
            return Ok(SelfTestResult::unfinished(length, cause));
        }
        poller.wait(0.0, deadline)?;
        before = poller.read(0.0)?;
    }

    let waited = poller.stopwatch.elapsed();
    let deadline = test.timeout.unwrap_or(waited + default_deadline(&before, length));
    match poller.wait_for_result(&before, length, deadline) {
        Ok(Some(result)) => Ok(result),
        Ok(None) => match drive.abort() {
            Ok(()) => Ok(timed_out(length, deadline)),
            Err(why) => {
                let cause = format!("it passed its deadline, and may still be running: {why}");
                Ok(SelfTestResult::unfinished(length, cause))
            }
        },
        Err(JobEnd::Stopped(mut halt)) => {
            if let Err(why) = drive.abort() {
                halt.reason += &format!(", and the self-test may still be running: {why}");
            }
            Err(JobEnd::Stopped(halt))
        }
        // A drive that does not answer would not take an abort either.
        Err(end) => Err(end),
    }
}

fn default_deadline(log: &SelfTestLog, length: SelfTestLength) -> Duration {
    let estimate = match length {
        SelfTestLength::Short => Some(log.short_estimate),
        SelfTestLength::Extended => log.extended_estimate,
    };
    estimate.map_or(UNESTIMATED_DEADLINE, |estimate| estimate * DEADLINE_FACTOR + DEADLINE_MARGIN)
}

/// Reads one drive's self-test log again and again, for one step.
struct LogPoller<'a, F> {
    drive: &'a dyn SelfTestCommands,
    io_timeout: Duration,
    on_progress: F,
    /// The time since the step began on this drive.
    stopwatch: Stopwatch,
}

impl<F: FnMut(f64) -> Option<Halt>> LogPoller<'_, F> {
    /// Waits for the end of the test that has just been started, when the log was as in `before`.
    /// Returns `None` if the test is still running at the `deadline`.
    fn wait_for_result(
        &mut self,
        before: &SelfTestLog,
        length: SelfTestLength,
        deadline: Duration,
    ) -> Result<Option<SelfTestResult>, JobEnd> {
        let mut share_done = 0.0;
        let mut was_seen_running = false;
        let mut idle_since = None;
        loop {
            let log = self.read(share_done)?;
            if let Some(share) = log.share_done {
                share_done = share;
                was_seen_running = true;
                idle_since = None;
            } else if let Some(result) = log.result_since(before, length, was_seen_running) {
                return Ok(Some(result));
            } else if idle_since.get_or_insert_with(Stopwatch::start).elapsed() >= RESULT_TIMEOUT {
                let cause = "the drive accepted it, but logged no result for it";
                return Ok(Some(SelfTestResult::unfinished(length, cause)));
            }

            if self.stopwatch.elapsed() >= deadline {
                return Ok(None);
            }
            self.wait(share_done, deadline)?;
        }
    }

    /// Reads the log. A controller reset can fail a read, so only a lasting failure counts.
    fn read(&mut self, share_done: f64) -> Result<SelfTestLog, JobEnd> {
        let failing_for = Stopwatch::start();
        loop {
            match self.drive.read_log() {
                Ok(log) => return Ok(log),
                Err(why) if failing_for.elapsed() >= self.io_timeout => {
                    let cause = format!("its self-test log cannot be read, because {why}");
                    return Err(JobEnd::DriveFailed(Note::drive_lost(&cause)));
                }
                Err(_) => self.wait(share_done, Duration::MAX)?,
            }
        }
    }

    /// Waits until the next poll is due, or the `deadline` has come.
    fn wait(&mut self, share_done: f64, deadline: Duration) -> Result<(), JobEnd> {
        let elapsed = self.stopwatch.elapsed();
        let due = deadline.min(elapsed + MAX_POLL_INTERVAL.min(elapsed / 20));
        loop {
            std::thread::sleep(TICK);
            if let Some(halt) = (self.on_progress)(share_done) {
                return Err(JobEnd::Stopped(halt));
            }
            if self.stopwatch.elapsed() >= due {
                return Ok(());
            }
        }
    }
}
