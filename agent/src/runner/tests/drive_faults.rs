//! Runs whole plans on simulated drives with injected faults. These tests exercise the logic that
//! guards real drives: erase fallback, quarantine, health checks, the write cache and power cycles.

use std::sync::{Arc, Mutex};
use std::time::Instant;

use ssdrig_import::trace::TraceLibrary;
use ssdrig_model::drive::EraseMethod::{Format, Sanitize};
use ssdrig_model::drive::{Medium, StripeSet, WriteCacheSupport};
use ssdrig_model::event::{Event, Halt, Outcome, StepResult, StepStatus};
use ssdrig_model::health::HealthPhase;
use ssdrig_model::task::{fit, fit_stripe_set};
use ssdrig_plan_compiler::fixtures::{header, plan};
use ssdrig_sim_core::Model;

use super::faulty_drive::DriveCall::{
    self, Close, Erase, LiftQuarantine, Quarantine, RecordWriteCache, Reopen, SetWriteCache,
};
use super::faulty_drive::{CallLog, FaultyDrive, InjectedFaults};
use crate::config::AgentConfig;
use crate::hardware::EraseError;
use crate::inventory::{Inventory, TakenDrive, TakenDrives};
use crate::runner::part::OpenPart;
use crate::runner::preflight::Preflight;
use crate::runner::progress::BayProgress;
use crate::runner::real::RealBays;
use crate::runner::simulated::SimulatedBays;
use crate::runner::volume::{BayDrives, StripedVolume};
use crate::runner::{Attempt, PartContext, Precedent};
use crate::stop::Stop;

const AGENT_TOML: &str = "
    health_interval = '1ms'
    hook.cut = { command = ['true'], effect = 'power-cycle' }
";

/// A fault of the simulator's own, with which the drive's first read or write fails.
const MEDIA_ERROR: &str = "[[fault]]\nkind = 'media-error'\nat_s = 0";

const POWER_CYCLE: &str = "{ do = 'hook', hook = 'cut' }";
const WRITE: &str = "{ do = 'sequential-write', bytes = '1MiB' }";
const UNCACHED_WRITE: &str = "{ do = 'random-write', bytes = '1MiB', write_cache = 'off' }";

/// The calls with which a run tries out turning the write cache off, before its first step.
const WRITE_CACHE_TRIAL: [DriveCall; 4] = [
    RecordWriteCache(Some(true)),
    SetWriteCache(false),
    SetWriteCache(true),
    RecordWriteCache(None),
];

/// One drive of a test.
#[derive(Default)]
struct TestDrive {
    /// `[[fault]]` tables to add to the drive's model.
    model_faults: &'static str,
    injected: InjectedFaults,
}

/// All that can be seen of a part once it has ended, and its drives are free.
struct EndedPart {
    result: Result<(), Halt>,
    events: Vec<Event>,
    /// The calls that each drive had.
    calls: Vec<Vec<DriveCall>>,
}

impl EndedPart {
    fn halt(&self) -> &Halt {
        self.result.as_ref().unwrap_err()
    }

    fn steps(&self) -> Vec<&StepResult> {
        let mut steps = Vec::new();
        for event in &self.events {
            if let Event::StepEnded(_, result) = event {
                steps.push(&**result);
            }
        }
        steps
    }

    fn statuses(&self) -> Vec<StepStatus> {
        self.steps().iter().map(|step| step.status).collect()
    }

    fn has_note(&self, step: usize, code: &str) -> bool {
        self.steps()[step].notes.iter().any(|note| note.code == code)
    }

    fn has_health_reading(&self, phase: HealthPhase) -> bool {
        let is_wanted =
            |event: &Event| matches!(event, Event::HealthRead(reading) if reading.phase == phase);
        self.events.iter().any(is_wanted)
    }
}

/// Runs `steps` on one drive that has the `injected` faults.
fn run(steps: &[&str], injected: InjectedFaults) -> EndedPart {
    run_on(steps, vec![TestDrive { injected, ..TestDrive::default() }])
}

/// Cycles the power of one drive that has the `injected` faults, and then writes to the drive. The
/// drive has almost no time to come back, so that the test does not wait.
fn run_power_cycle(injected: InjectedFaults) -> EndedPart {
    let agent_toml = format!("io_timeout = '1ms'\n{AGENT_TOML}");
    let drive = TestDrive { injected, ..TestDrive::default() };
    run_with_config(&[POWER_CYCLE, WRITE], vec![drive], &agent_toml)
}

/// Runs `steps` on one drive, or on the striped volume of several.
fn run_on(steps: &[&str], test_drives: Vec<TestDrive>) -> EndedPart {
    run_with_config(steps, test_drives, AGENT_TOML)
}

fn run_with_config(steps: &[&str], test_drives: Vec<TestDrive>, agent_toml: &str) -> EndedPart {
    let target = if test_drives.len() > 1 { "target.stripe = '64KiB'" } else { "" };
    let text = format!("{target}\nstep = [{}]", steps.join(", "));
    let plan = plan(&text);
    let header = header(&text, test_drives.len() as u32);

    let home = tempfile::tempdir().unwrap();
    std::fs::write(home.path().join("agent.toml"), agent_toml).unwrap();
    let config = AgentConfig::in_home(home.path()).unwrap();
    let library = TraceLibrary::in_home(home.path());

    let textbook = Model::builtin_text("textbook").unwrap();
    let model_of = |drive: &TestDrive| Model::parse(&format!("{textbook}\n{}", drive.model_faults));
    let models = test_drives.iter().map(|drive| model_of(drive).unwrap()).collect();
    let inventory = Inventory::new("rig1".to_owned(), models, None);
    let TakenDrives { mut drives, mut handles, .. } =
        inventory.take(&inventory.drives().0, None).unwrap();
    // The plan is fitted as it would be to real drives, so that it keeps its hooks and settings.
    for drive in &mut drives {
        drive.medium = Medium::Device;
        drive.cache = WriteCacheSupport::Switchable;
    }

    let (description, tasks, bay_drives) = match plan.target.stripe_bytes {
        Some(stripe_bytes) => {
            let stripe_set = StripeSet { members: &drives, stripe_bytes };
            let volume = BayDrives::Striped(StripedVolume::new(handles, stripe_bytes));
            (stripe_set.to_drive(), fit_stripe_set(&plan, stripe_set), volume)
        }
        None => {
            (drives[0].clone(), fit(&plan, &drives[0], 0, 1), BayDrives::Single(handles.remove(0)))
        }
    };
    let progress = BayProgress::new(0, description, &plan, tasks.unwrap());
    let preflight = Preflight::new(&plan, &config, &library).unwrap();
    let bay = preflight.check_bay(progress, bay_drives, &drives, Precedent::None).unwrap();

    let logs: Vec<CallLog> = test_drives.iter().map(|_| CallLog::default()).collect();
    let mut injections = test_drives.into_iter().zip(&logs);
    let bays = vec![bay.map_drives(TakenDrive::expect_simulated)];
    let opened = SimulatedBays::open(&inventory, bays, |drive| {
        let (test_drive, log) = injections.next().unwrap();
        FaultyDrive::new(drive, test_drive.injected, Arc::clone(log))
    });

    let events = Mutex::new(Vec::new());
    let emit = &|event| events.lock().unwrap().push(event);
    let stop = &Stop::default();
    let context = PartContext { header: &header, config: &config, library: &library, stop, emit };
    let result = opened.and_then(|simulated| {
        let part = OpenPart { real: RealBays::default(), simulated, epoch: Instant::now() };
        part.run(&Attempt::first(), &context)
    });

    let calls = logs.iter().map(|log| log.lock().unwrap().clone()).collect();
    EndedPart { result, events: events.into_inner().unwrap(), calls }
}

fn erases(erase_results: Vec<Result<(), EraseError>>) -> InjectedFaults {
    InjectedFaults { erase_results, ..InjectedFaults::default() }
}

fn refused() -> Result<(), EraseError> {
    Err(EraseError::Refused("it is locked".to_owned()))
}

fn failed() -> Result<(), EraseError> {
    Err(EraseError::Failed("it erased nothing".to_owned()))
}

#[test]
fn a_drive_is_quarantined_for_just_as_long_as_its_erase_runs() {
    let part = run(&["{ do = 'purge' }"], erases(vec![Ok(())]));

    assert_eq!(part.result, Ok(()));
    assert_eq!(part.calls[0], [Quarantine { erasing: true }, Erase(Format), LiftQuarantine]);
}

#[test]
fn an_erase_that_cannot_be_recorded_is_not_sent() {
    let faults = InjectedFaults { records_are_unwritable: true, ..erases(vec![Ok(())]) };
    let part = run(&["{ do = 'purge' }"], faults);

    assert_eq!(part.halt().outcome, Outcome::RigFailed);
    assert_eq!(part.calls[0], []);
}

#[test]
fn a_refused_erase_is_followed_by_the_next_method() {
    let part = run(&["{ do = 'purge' }"], erases(vec![refused(), Ok(())]));

    assert_eq!(part.result, Ok(()));
    assert_eq!(part.steps()[0].measurement.as_ref().unwrap().erased_by, Some(Sanitize));
    assert!(part.has_note(0, "erase-refused"));
}

#[test]
fn a_refused_erase_falls_back_and_the_later_steps_say_so() {
    let purge = "{ do = 'purge', method = 'format', fallback = ['discard'] }";
    let part = run(&[purge, WRITE], erases(vec![refused()]));

    assert_eq!(part.statuses(), [StepStatus::Done, StepStatus::Done]);
    assert!(part.has_note(1, "purged-by-discard"));
    assert_eq!(part.calls[0].last(), Some(&LiftQuarantine));
}

#[test]
fn a_refused_erase_with_no_fallback_refuses_the_run_and_does_not_blame_the_drive() {
    let part = run(&["{ do = 'purge', method = 'format' }", WRITE], erases(vec![refused()]));

    assert_eq!(part.halt().outcome, Outcome::Refused);
    assert_eq!(part.statuses(), [StepStatus::Interrupted]);
    assert_eq!(part.calls[0].last(), Some(&LiftQuarantine));
}

#[test]
fn a_failed_erase_fails_the_drive_and_does_not_fall_back() {
    let part = run(&["{ do = 'purge', fallback = ['discard'] }", WRITE], erases(vec![failed()]));

    assert_eq!(part.halt().outcome, Outcome::DriveFailed);
    assert_eq!(part.statuses(), [StepStatus::Failed]);
    assert!(part.has_note(0, "erase-failed"));
}

#[test]
fn a_drive_that_may_still_be_erasing_gets_no_more_commands() {
    let part = run(&[UNCACHED_WRITE, "{ do = 'purge' }"], erases(vec![failed()]));

    let calls = &part.calls[0];
    assert!(calls.ends_with(&[Erase(Format), Quarantine { erasing: true }]), "{calls:?}");
    assert!(part.has_health_reading(HealthPhase::Before));
    assert!(!part.has_health_reading(HealthPhase::After));
}

#[test]
fn only_the_member_whose_erase_failed_is_quarantined() {
    let member = |result| TestDrive { injected: erases(vec![result]), ..TestDrive::default() };
    let part =
        run_on(&["{ do = 'purge' }"], vec![member(Ok(())), member(failed()), member(Ok(()))]);

    assert_eq!(part.calls[0].last(), Some(&LiftQuarantine));
    assert_eq!(part.calls[1].last(), Some(&Quarantine { erasing: true }));
    assert_eq!(part.calls[2], []);
}

#[test]
fn only_the_member_whose_io_failed_is_quarantined() {
    let faulty = TestDrive { model_faults: MEDIA_ERROR, ..TestDrive::default() };
    let part = run_on(&[WRITE], vec![TestDrive::default(), faulty]);

    assert_eq!(part.calls, [vec![], vec![Quarantine { erasing: false }]]);
}

#[test]
fn new_media_errors_fail_a_drive_whose_steps_all_completed() {
    let part = run(&[WRITE], InjectedFaults { gains_media_errors: true, ..Default::default() });

    assert_eq!(part.statuses(), [StepStatus::Done]);
    assert_eq!(part.halt().outcome, Outcome::DriveFailed);
    assert!(part.halt().reason.contains("from 0 to 1"), "{}", part.halt());
    assert_eq!(part.calls[0], [Quarantine { erasing: false }]);
}

#[test]
fn a_drive_that_is_failing_in_the_middle_of_a_run_fails_even_if_it_recovers() {
    let part = run(&[WRITE], InjectedFaults { fails_when_polled: true, ..Default::default() });

    assert!(part.has_health_reading(HealthPhase::During));
    assert_eq!(part.halt().outcome, Outcome::DriveFailed);
}

#[test]
fn throttling_is_noted_on_its_step_and_does_not_fail_the_drive() {
    let faults = InjectedFaults { throttles_in_first_step: true, ..Default::default() };
    let part = run(&[WRITE, UNCACHED_WRITE], faults);

    assert_eq!(part.result, Ok(()));
    assert!(part.has_note(0, "ran-hot"));
    assert!(!part.has_note(1, "ran-hot"));
}

#[test]
fn the_write_cache_is_on_record_before_it_changes_and_is_restored_after_a_failed_step() {
    let faulty = TestDrive { model_faults: MEDIA_ERROR, ..TestDrive::default() };
    let part = run_on(&[UNCACHED_WRITE], vec![faulty]);

    assert_eq!(part.statuses(), [StepStatus::Failed]);
    let (trial, rest) = part.calls[0].split_at(WRITE_CACHE_TRIAL.len());
    assert_eq!(trial, WRITE_CACHE_TRIAL);
    let expected = [
        RecordWriteCache(Some(true)),
        SetWriteCache(false),
        Quarantine { erasing: false },
        SetWriteCache(true),
        RecordWriteCache(None),
    ];
    assert_eq!(rest, expected);
}

#[test]
fn a_step_that_sets_no_write_cache_runs_with_the_original_setting() {
    let part = run(&[UNCACHED_WRITE, WRITE], InjectedFaults::default());

    let setting = |step: usize| part.steps()[step].measurement.as_ref().unwrap().write_cache;
    assert_eq!(setting(0), Some(false));
    assert_eq!(setting(1), Some(true));
}

#[test]
fn a_write_cache_that_will_not_change_refuses_the_run_before_its_first_step() {
    let faults = InjectedFaults { write_cache_is_stuck: true, ..Default::default() };
    let part = run(&[WRITE, UNCACHED_WRITE], faults);

    assert_eq!(part.halt().outcome, Outcome::Refused);
    assert_eq!(part.events, []);
}

#[test]
fn a_write_cache_that_a_killed_run_left_off_is_restored() {
    let faults = InjectedFaults { write_cache_was_left_off: true, ..Default::default() };
    let part = run(&[WRITE], faults);

    assert_eq!(part.calls[0], [SetWriteCache(true), RecordWriteCache(None)]);
}

#[test]
fn a_drive_that_was_swapped_between_steps_is_not_written_to() {
    let faults = InjectedFaults { swapped_after_steps: Some(1), ..Default::default() };
    let part = run(&[WRITE, UNCACHED_WRITE], faults);

    assert_eq!(part.statuses(), [StepStatus::Done, StepStatus::Failed]);
    assert!(part.has_note(1, "drive-lost"));
    assert_eq!(part.steps()[1].measurement.as_ref().unwrap().tallies.write.bytes, 0);
}

#[test]
fn a_signature_that_appears_during_a_power_cycle_stops_the_run() {
    let faults = InjectedFaults { gains_a_signature: true, ..Default::default() };
    let part = run(&[POWER_CYCLE, WRITE], faults);

    assert_eq!(part.calls[0], [Close, Reopen]);
    assert_eq!(part.halt().outcome, Outcome::Refused);
    assert_eq!(part.statuses(), [StepStatus::Interrupted]);
}

#[test]
fn a_drive_that_does_not_come_back_from_a_power_cycle_is_quarantined() {
    let part = run_power_cycle(InjectedFaults { stays_away: true, ..Default::default() });

    assert_eq!(part.halt().outcome, Outcome::DriveFailed);
    assert!(part.has_note(0, "drive-lost"));
    assert_eq!(part.calls[0].last(), Some(&Quarantine { erasing: false }));
}

#[test]
fn a_drive_that_the_host_mounts_after_a_power_cycle_is_not_blamed() {
    let part = run_power_cycle(InjectedFaults { is_mounted_on_return: true, ..Default::default() });

    assert_eq!(part.halt().outcome, Outcome::RigFailed);
    assert_eq!(part.calls[0].last(), Some(&Reopen));
}
