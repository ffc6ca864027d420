//! Tests of how the runner follows a self-test, against a drive whose log is scripted.

use std::cell::RefCell;
use std::time::Duration;

use ssdrig_model::event::Halt;
use ssdrig_model::fixtures::drive;
use ssdrig_model::self_test::SelfTestLength::{self, Extended, Short};
use ssdrig_model::self_test::SelfTestOutcome::{self, Failed, Passed, Unfinished};
use ssdrig_model::self_test::{SelfTest, SelfTestResult};

use crate::engine::JobEnd;
use crate::hardware::{LoggedSelfTest, SelfTestLog};
use crate::runner::control::SelfTestCommands;
use crate::runner::self_test::test_drive;

/// A drive that gives these readings in turn, and then the last for ever.
///
/// A reading has a letter for each entry of a log of three, with the newest first: `p` and `f` for a
/// short test that passed or failed, and `e` for an extended one that passed. `*` says that a test
/// is running, and `?` that the drive does not answer.
struct ScriptedDrive {
    readings: RefCell<Vec<&'static str>>,
    /// A letter for each call: `r` to read, `s` to start and `a` to abort.
    calls: RefCell<String>,
    refuses_commands: bool,
}

impl ScriptedDrive {
    fn new(readings: &'static str) -> Self {
        let readings = RefCell::new(readings.split(' ').rev().collect());
        Self { readings, calls: RefCell::default(), refuses_commands: false }
    }

    fn command(&self, letter: char) -> Result<(), String> {
        self.calls.borrow_mut().push(letter);
        if self.refuses_commands { Err("it refused".to_owned()) } else { Ok(()) }
    }

    fn test(
        &self,
        timeout: Option<Duration>,
        stop: Option<Halt>,
    ) -> Result<SelfTestOutcome, JobEnd> {
        let test = SelfTest::new(Short, timeout, &drive("a"));
        Ok(test_drive(self, &test, Duration::from_millis(300), |_| stop.clone())?.outcome)
    }
}

impl SelfTestCommands for ScriptedDrive {
    fn read_log(&self) -> Result<SelfTestLog, String> {
        self.calls.borrow_mut().push('r');
        let mut readings = self.readings.borrow_mut();
        let reading = if readings.len() > 1 { readings.pop().unwrap() } else { readings[0] };

        let mut log = SelfTestLog::default();
        for letter in reading.bytes() {
            let result = match letter {
                b'?' => return Err("it did not answer".to_owned()),
                b'*' => {
                    log.share_done = Some(0.5);
                    continue;
                }
                b'p' => SelfTestResult::passed(Short),
                b'e' => SelfTestResult::passed(Extended),
                _ => SelfTestResult::failed(Short, "a fault"),
            };
            log.entries.push(LoggedSelfTest { bytes: vec![letter], results: vec![result] });
        }
        log.is_full = log.entries.len() == 3;
        Ok(log)
    }

    fn start(&self, _: SelfTestLength) -> Result<(), String> {
        self.command('s')
    }

    fn abort(&self) -> Result<(), String> {
        self.command('a')
    }
}

#[test]
fn only_the_entry_of_the_test_that_was_started_counts() {
    for (readings, outcome) in [
        ("p *p fp", Failed),
        ("f pf", Passed),
        // The drive is slow to show that it has begun, and a reset fails one poll.
        ("p p ? *p pp", Passed),
        // The test vanished, as at a power cycle.
        ("p *p p", Unfinished),
        ("ppf *ppf ppf", Unfinished),
        // A full log of equal entries cannot change, so the test must have been seen to run.
        ("ppp *ppp ppp", Passed),
        ("ppp ppp", Unfinished),
        // Another test followed this one, or took its place.
        ("p *p pfp", Failed),
        ("f *f ef", Unfinished),
    ] {
        assert_eq!(ScriptedDrive::new(readings).test(None, None), Ok(outcome), "{readings}");
    }
}

#[test]
fn a_test_that_is_already_running_is_waited_for_and_never_aborted() {
    let drive = ScriptedDrive::new("* * p fp");
    assert_eq!(drive.test(None, None), Ok(Failed));
    assert_eq!(*drive.calls.borrow(), "rrrsr");

    let drive = ScriptedDrive::new("*");
    assert_eq!(drive.test(Some(Duration::from_millis(5)), None), Ok(Unfinished));
    assert!(drive.calls.borrow().chars().all(|call| call == 'r'));
}

#[test]
fn a_timeout_and_a_cancel_each_abort_the_test() {
    let drive = ScriptedDrive::new("p *p");
    assert_eq!(drive.test(Some(Duration::from_millis(5)), None), Ok(Unfinished));
    assert!(drive.calls.borrow().ends_with('a'));

    let drive = ScriptedDrive::new("p *p");
    assert_eq!(drive.test(None, Some(Halt::cancelled())), Err(JobEnd::Stopped(Halt::cancelled())));
    assert_eq!(*drive.calls.borrow(), "rsra");
}

#[test]
fn a_refusal_proves_nothing_but_a_drive_that_stops_answering_has_failed() {
    let drive = ScriptedDrive { refuses_commands: true, ..ScriptedDrive::new("p") };
    assert_eq!(drive.test(None, None), Ok(Unfinished));
    assert_eq!(ScriptedDrive::new("?").test(None, None), Ok(Unfinished));

    let ending = ScriptedDrive::new("p *p ?").test(None, None);
    assert!(matches!(ending, Err(JobEnd::DriveFailed(_))), "{ending:?}");
}
