use std::time::Duration;

use ssdrig_model::drive::Drive;
use ssdrig_model::drive::Medium;
use ssdrig_model::event::Outcome;
use ssdrig_model::event::{Cell, Entry, Event, Status, StepResult};
use ssdrig_model::fixtures::{drive, ended, wrote};
use ssdrig_model::measurement::{Lag, Measurement};
use ssdrig_model::note::Note;
use ssdrig_model::results::Results;
use ssdrig_model::run::{Header, Run};
use ssdrig_model::verdict::*;
use ssdrig_plan_compiler::fixtures::header;

/// A run of one step with this `gate`, and a repeat for each of the rates.
fn run(gate: &str, drive: Drive, rates: &[u64], notes: &[Note], baseline: Option<&Run>) -> Run {
    let header = header(
        &format!(
            "repeat = {}\nstep = [{{ do = 'fill' }}]\ngate = [{{ step = 'fill', {gate} }}]",
            rates.len()
        ),
        1,
    );
    let references =
        baseline.map(|it| references(&header.outline, "b", &Results::of(it))).unwrap_or_default();
    let steps = (0..).zip(rates).map(|(step, mb)| {
        let result =
            StepResult { status: Status::Done, notes: notes.into(), measurement: Some(wrote(*mb)) };
        Event::StepEnded(Cell { bay: 0, step, attempt: 1 }, result.into())
    });
    let events =
        [Event::Placed(vec![drive])].into_iter().chain(steps).chain([ended(Outcome::Passed)]);
    Run::replay(Header { references, ..header }, events.map(|event| Entry { part: 0, event }))
}

#[test]
fn a_fixed_limit_passes_on_the_line_and_never_on_a_figure_that_is_in_doubt() {
    let verdict = |gate, rates: &[u64], notes: &[Note]| {
        run(gate, drive("a"), rates, notes, None).outcome().unwrap().verdict()
    };
    assert_eq!([100, 99].map(|mb| verdict("at_least = 100", &[mb], &[])), ["pass", "fail"]);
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
    assert_eq!([180, 179].map(|mb| verdict(mb, Some(pinned(drive("twin"))))), ["pass", "fail"]);
    let others = [
        Drive { medium: Medium::Simulated, ..drive("a") },
        Drive { model: "Other".into(), ..drive("a") },
    ];
    assert_eq!(
        (others.map(|it| verdict(999, Some(pinned(it)))), verdict(999, None)),
        (["inconclusive"; 2], "inconclusive")
    );
}

#[test]
fn a_baseline_of_the_first_release_holds_its_gate_however_its_step_was_worded() {
    let mut baseline = run("at_least = 0", drive("a"), &[200], &[], None);
    baseline.header.outline.steps[0].fingerprint = None;
    baseline.header.outline.steps[0].summary = "in other words".into();
    ssdrig_plan_compiler::add_fingerprints(&mut baseline.header);
    let verdict = |mb| {
        let run = run("baseline = 'b'", drive("a"), &[mb], &[], Some(&baseline));
        run.outcome().unwrap().verdict()
    };
    assert_eq!([200, 100].map(verdict), ["pass", "fail"]);
}

#[test]
fn a_short_pause_of_the_host_excuses_a_latency_only_under_a_rate() {
    let outcome = |paused, lag| {
        let gate = "gate = [{ step = 'fill', metric = 'mean_latency_us', at_most = 1000 }]";
        let header = header(&format!("step = [{{ do = 'fill' }}]\n{gate}"), 1);
        let mut measurement =
            Measurement { elapsed: Duration::from_secs(100), paused, lag, ..wrote(100) };
        measurement.tallies.write.latency_sum_ns = measurement.tallies.write.ios * 3_000_000;
        let result =
            StepResult { status: Status::Done, notes: Vec::new(), measurement: Some(measurement) };
        let events = [
            Event::Placed(vec![drive("a")]),
            Event::StepEnded(Cell { bay: 0, step: 0, attempt: 1 }, result.into()),
            ended(Outcome::Passed),
        ];
        Run::replay(header, events.map(|event| Entry { part: 0, event })).outcome().unwrap()
    };
    let (pause, under_rate) = (Some(Duration::from_millis(700)), Some(Lag::default()));
    assert_eq!(outcome(pause, under_rate), Outcome::Unproven);
    assert_eq!(outcome(None, under_rate), Outcome::GateFailed);
    assert_eq!(outcome(pause, None), Outcome::GateFailed);
}

#[test]
fn a_gate_wants_every_repeat() {
    let mut run = run("at_least = 1", drive("a"), &[100, 100, 100], &[], None);
    assert_eq!(run.answers[0].outcome, Outcome::Passed);
    run.cells.pop_last();
    assert_eq!(answers(&Results::of(&run))[0].outcome, Outcome::Unproven);
}
