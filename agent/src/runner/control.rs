//! Defines the two traits behind which real and simulated drives offer all that a step needs besides
//! I/O. Every drive has [`DriveControl`], which changes nothing on the drive. Only a drive that may
//! be destroyed has [`WriteControl`], with its erase, write cache and hooks. A new command that does
//! anything to a drive, such as a self-test or a power cut, belongs in the second.

use std::process::Command;
use std::time::Duration;

use ssdrig_model::drive::EraseMethod;
use ssdrig_model::event::{Halt, Outcome};
use ssdrig_model::health::Health;
use ssdrig_model::self_test::{SelfTest, SelfTestLength, SelfTestResult};

use crate::config::{CommandTemplate, HookEffect};
use crate::guard::Quarantine;
use crate::hardware::{EraseError, SelfTestLog};

/// The commands, checks and records of one drive, real or simulated. I/O is not among them: it
/// goes through an engine [`Device`](crate::engine::Device).
///
/// An implementation only carries out what it is asked. The modules that call this trait decide
/// when to ask and what an answer means for the run, in the same way for all drives.
///
/// No method waits on a hung drive for ever. An error of type `String` is worded to fit inside a
/// longer message that names the drive, such as "it is gone".
pub(super) trait DriveControl {
    /// Returns the drive's name on its host.
    fn name(&self) -> &str;

    /// Returns the time since the run started on this drive, on the clock that also times the
    /// drive's I/O.
    fn now(&self) -> Duration;

    /// Returns the commands that change the drive, or refuses if the drive has none because it is
    /// not enrolled for writing.
    fn write_control(&self) -> Result<&dyn WriteControl, Halt>;

    /// Does the same as [`write_control`](Self::write_control), mutably.
    fn write_control_mut(&mut self) -> Result<&mut dyn WriteControl, Halt>;

    // Health.

    /// Reads the drive's health. The runner calls this before the first step and after the last.
    fn health(&self) -> Health;

    /// Reads the drive's health between two steps, or returns `None` if that fails. The runner
    /// calls this only for a drive that has thermal throttling counters.
    fn health_after_step(&self) -> Option<Health>;

    /// Returns a function with which another thread can read the drive's health during a step, or
    /// `None` if the drive's health is not to be polled.
    fn health_poller(&self) -> Option<HealthPoller>;

    // The safety checks.

    /// Proves again that the open drive is the one that the user enrolled (permitted ssdrig to
    /// overwrite).
    fn confirm_identity(&self) -> Result<(), String>;

    /// Checks that the host still allows writes to the drive. The error names the drive.
    fn confirm_writable(&self) -> Result<(), String>;

    /// Returns whether the drive has been unenrolled since the run took it.
    fn is_unenrolled(&self) -> bool;

    /// Removes from the drive's enrolment the signatures that a step has overwritten.
    fn forget_overwritten_signatures(&mut self);

    // Records that outlive a crash. A record is durable by the time its setter returns.

    /// Returns whether a quarantine would have any effect. A quarantine only keeps later runs off
    /// an enrolled drive.
    fn can_be_quarantined(&self) -> bool;

    /// Quarantines the drive, or with `None` lifts its quarantine.
    fn set_quarantine(&self, quarantine: Option<Quarantine>) -> Result<(), String>;

    /// Returns whether an erase was begun and not seen to end, so that it may still be running.
    fn has_unfinished_erase(&self) -> bool;
}

/// The commands that change a drive, and the external programs that could. Only a drive that is
/// enrolled for writing implements this trait, and a simulated one. The rules of [`DriveControl`]
/// apply here too.
pub(super) trait WriteControl {
    // Erasing.

    /// Checks that the drive can be erased by `method` now, and changes nothing. `timeout`
    /// replaces the default deadline. An error is a refusal, which is no fault of the drive.
    fn prepare_erase(
        &self,
        method: EraseMethod,
        timeout: Option<Duration>,
    ) -> Result<EraseRoute, String>;

    // Self-tests.

    /// Returns the way to run `test` on the drive, and starts nothing.
    fn prepare_self_test(&self, test: &SelfTest) -> SelfTestRoute<'_>;

    // The write cache.

    /// Returns whether the volatile write cache is on, or `None` if the drive does not say.
    fn write_cache(&self) -> Option<bool>;

    /// Turns the volatile write cache on or off, until the next power cycle.
    fn set_write_cache(&self, on: bool) -> Result<(), String>;

    /// Returns the write cache setting that is on record to be restored, if there is one.
    fn original_write_cache(&self) -> Result<Option<bool>, String>;

    /// Records the write cache setting to be restored, or with `None` deletes the record.
    fn record_original_write_cache(&self, was_on: Option<bool>) -> Result<(), String>;

    // Power and hooks. The operator's own programs meter a drive's power, and cycle it.

    /// Builds the command line that runs one of the operator's programs for this drive of `host`.
    fn command(&self, template: &CommandTemplate, host: &str) -> Result<Command, String>;

    /// Closes the drive, so that a hook (an external program that a plan runs) can use it or cut
    /// its power. No other run can take the drive meanwhile.
    fn close(&mut self);

    /// Tries once to open the drive again, after a hook that had this `effect`.
    fn reopen(&mut self, effect: HookEffect) -> Result<(), Halt>;

    /// Returns whether the drive is attached, but something else on the host has taken it.
    fn is_used_by_another(&self) -> bool;

    /// Refuses the drive if it holds a signature (the mark of a partition table, file system or
    /// volume) that the user has not agreed to lose.
    fn refuse_new_signatures(&self) -> Result<(), Halt>;
}

/// Returns the refusal of a [`WriteControl`] for the drive called `name`. The checks before a run
/// refuse every plan that would need one, so this is only a second line of defence.
pub(super) fn no_write_control(name: &str) -> Halt {
    Halt::new(Outcome::Refused, format!("drive {name} is not enrolled for writing"))
}

/// A function that reads one drive's health, from any thread.
pub(super) type HealthPoller = Box<dyn Fn() -> Health + Send + Sync>;

/// How an erase will reach a drive that has not refused it.
pub(super) enum EraseRoute {
    /// The drive has an erase command, such as NVMe Sanitize, which the runner starts and waits
    /// for.
    Command(EraseCommand),
    /// The engine is to send the erase as it would an I/O. A simulated erase must go this way,
    /// because it shares its virtual time with whatever the other simulated drives are doing.
    ByEngine,
}

/// An erase command that is ready to be sent. Once sent, it cannot be stopped.
pub(super) struct EraseCommand {
    /// How long the erase may take.
    pub deadline: Duration,
    /// What the operator must know if the erase is not seen to end, worded to fit inside a longer
    /// message.
    pub advice_if_unfinished: String,
    /// Sends the command, waits for it, and checks that the data is gone. This function may never
    /// return, so the runner calls it on a thread that can be left behind.
    pub perform: Box<dyn FnOnce() -> Result<(), EraseError> + Send>,
    /// Returns how much of the erase is done, from 0 to 1, given how long it has been running.
    pub share_done: Box<dyn Fn(Duration) -> f64>,
}

/// How a self-test will be run.
pub(super) enum SelfTestRoute<'a> {
    /// The runner starts the test, and polls the drive for its end.
    Commands(&'a dyn SelfTestCommands),
    /// The drive is simulated, and its test will have this result once the engine has let the
    /// test's time pass. As with an erase, that time is shared with the other simulated drives.
    ByEngine(SelfTestResult),
}

/// The commands of a drive's self-test. The rules of [`DriveControl`] apply here too.
pub(super) trait SelfTestCommands {
    fn read_log(&self) -> Result<SelfTestLog, String>;

    /// Starts a test, and returns while it runs.
    fn start(&self, length: SelfTestLength) -> Result<(), String>;

    /// Aborts the test that is running, if there is one.
    fn abort(&self) -> Result<(), String>;
}
