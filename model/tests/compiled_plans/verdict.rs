//! Tests of checking a run's gates, against fixed limits and against baselines.

use std::time::Duration;

use ssdrig_model::drive::{Drive, Medium};
use ssdrig_model::event::{Entry, Event, Outcome, RowId, StepResult, StepStatus};
use ssdrig_model::fixtures::{drive, ended, wrote};
use ssdrig_model::header::Header;
use ssdrig_model::measurement::{Lag, Measurement};
use ssdrig_model::note::Note;
use ssdrig_model::results::Results;
use ssdrig_model::run::Run;
use ssdrig_model::verdict;
use ssdrig_plan_compiler::fixtures::header;

/// Makes a finished run of one `fill` step, whose gate has the TOML keys `gate`. The plan is
/// repeated once for each of `rates`, which are in MB/s. Any `baseline` is pinned under the name
/// `b`.
fn run(gate: &str, drive: Drive, rates: &[u64], notes: &[Note], baseline: Option<&Run>) -> Run {
    let repeats = rates.len();
    let plan = format!(
        "repeat = {repeats}\nstep = [{{ do = 'fill' }}]\ngate = [{{ step = 'fill', {gate} }}]"
    );
    let mut header = header(&plan, 1);
    if let Some(baseline) = baseline {
        header.baseline_figures =
            verdict::baseline_figures(&header.outline, "b", &Results::from_run(baseline));
    }

    let measurements = rates.iter().map(|mb| wrote(*mb)).collect();
    finished_run(header, drive, measurements, notes)
}

/// Makes a run on one drive that has completed a step for each of `measurements`, and then passed.
fn finished_run(
    header: Header,
    drive: Drive,
    measurements: Vec<Measurement>,
    notes: &[Note],
) -> Run {
    let mut events = vec![Event::Placed(vec![drive])];
    for (step, measurement) in (0..).zip(measurements) {
        let measurement = Some(measurement);
        let result = StepResult { status: StepStatus::Done, notes: notes.into(), measurement };
        events.push(Event::StepEnded(RowId { bay: 0, step, attempt: 1 }, result.into()));
    }
    events.push(ended(Outcome::Passed));
    Run::from_entries(header, events.into_iter().map(|event| Entry { part: 0, event }))
}

#[test]
fn a_fixed_limit_passes_an_equal_figure_and_never_an_invalid_or_uncertain_one() {
    let verdict = |gate, rates: &[u64], notes: &[Note]| {
        run(gate, drive("a"), rates, notes, None).outcome().unwrap().verdict()
    };
    assert_eq!(verdict("at_least = 100", &[100], &[]), "pass");
    assert_eq!(verdict("at_least = 100", &[99], &[]), "fail");
    assert_eq!(verdict("at_least = 1, at_most = 50", &[100], &[]), "fail");
    assert_eq!(verdict("at_least = 100", &[150], &[Note::page_cache()]), "inconclusive");
    assert_eq!(verdict("at_least = 100", &[90, 130], &[]), "inconclusive");
    assert_eq!(verdict("metric = 'score', at_most = 1", &[100], &[]), "inconclusive");
}

#[test]
fn a_baseline_counts_only_if_it_is_of_the_same_kind_of_drive() {
    let pinned = |drive| run("at_least = 0", drive, &[200], &[], None);
    let verdict = |mb, baseline: Option<Run>| {
        run("baseline = 'b', tolerance = '10%'", drive("a"), &[mb], &[], baseline.as_ref())
            .outcome()
            .unwrap()
            .verdict()
    };
    assert_eq!(verdict(180, Some(pinned(drive("twin")))), "pass");
    assert_eq!(verdict(179, Some(pinned(drive("twin")))), "fail");

    let simulated = Drive { medium: Medium::Simulated, ..drive("a") };
    let other_model = Drive { model: "Other".into(), ..drive("a") };
    assert_eq!(verdict(999, Some(pinned(simulated))), "inconclusive");
    assert_eq!(verdict(999, Some(pinned(other_model))), "inconclusive");
    assert_eq!(verdict(999, None), "inconclusive");
}

#[test]
fn a_baseline_of_the_first_release_can_be_used_however_its_step_was_worded() {
    let mut baseline = run("at_least = 0", drive("a"), &[200], &[], None);
    baseline.header.outline.steps[0].fingerprint = None;
    baseline.header.outline.steps[0].summary = "in other words".into();
    ssdrig_plan_compiler::add_fingerprints(&mut baseline.header);
    let verdict = |mb| {
        let run = run("baseline = 'b'", drive("a"), &[mb], &[], Some(&baseline));
        run.outcome().unwrap().verdict()
    };
    assert_eq!(verdict(200), "pass");
    assert_eq!(verdict(100), "fail");
}

#[test]
fn a_short_pause_of_the_host_makes_a_latency_gate_inconclusive_only_under_a_rate() {
    let outcome = |paused, lag| {
        let gate = "gate = [{ step = 'fill', metric = 'mean_latency_us', at_most = 1000 }]";
        let header = header(&format!("step = [{{ do = 'fill' }}]\n{gate}"), 1);
        let mut measurement =
            Measurement { elapsed: Duration::from_secs(100), paused, lag, ..wrote(100) };
        measurement.tallies.write.latency_sum_ns = measurement.tallies.write.ios * 3_000_000;
        finished_run(header, drive("a"), vec![measurement], &[]).outcome().unwrap()
    };
    let pause = Some(Duration::from_millis(700));
    let under_rate = Some(Lag::default());
    assert_eq!(outcome(pause, under_rate), Outcome::Unproven);
    assert_eq!(outcome(None, under_rate), Outcome::GateFailed);
    assert_eq!(outcome(pause, None), Outcome::GateFailed);
}

#[test]
fn a_gate_needs_every_repeat() {
    let mut run = run("at_least = 1", drive("a"), &[100, 100, 100], &[], None);
    assert_eq!(run.gate_results[0].outcome, Outcome::Passed);
    run.step_results.pop_last();
    assert_eq!(verdict::check_gates(&Results::from_run(&run))[0].outcome, Outcome::Unproven);
}
