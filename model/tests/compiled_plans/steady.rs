use ssdrig_model::fixtures::wrote;
use ssdrig_model::steady::*;
use ssdrig_plan_compiler::fixtures::plan;

#[test]
fn the_rule_passes_on_its_limits_and_never_for_a_dead_drive() {
    for (series, is_steady) in [
        ([108.0, 104.0, 100.0, 96.0, 92.0], false),
        ([105.0, 102.5, 100.0, 97.5, 95.0], true),
        ([90.0, 110.0, 100.0, 110.0, 90.0], true),
        ([89.0, 111.0, 100.0, 111.0, 89.0], false),
        ([100.0, 100.0, 115.0, 100.0, 100.0], true),
        ([0.0; 5], false),
    ] {
        for scale in [1.0, 0.1, 3e7] {
            assert_eq!(
                Window::of(&series.map(|it| it * scale)).is_some_and(Window::is_steady),
                is_steady,
                "{series:?}"
            );
        }
    }
}

/// How rounds of an idle and a write go on a drive of 1000 MB, if each write moves these megabytes.
fn play(keys: &str, megabytes: impl Fn(u32) -> u64) -> (u32, Option<bool>, Vec<String>) {
    let plan = plan(&format!(
        "[[step]]\ndo = 'rounds'\nrounds = 12\nduration = '1s'\nstep = [{{ do = 'idle' }}, {{ do = 'random-write' }}]\n{keys}"
    ));
    let (mut referee, mut admitted) = (Referee::new(&plan), 0);
    for step in 0..plan.steps.len() as u32 {
        if referee.wants(step) {
            admitted += 1;
            referee.begin(step);
            referee.record(
                step,
                &wrote(megabytes(step / 2) * u64::from(step % 2)),
                0..1,
                1_000_000_000,
            );
        }
    }
    let (measurement, notes) = referee.verdict(1.0);
    let run = measurement.rounds.unwrap();
    assert_eq!(admitted, 2 * run.count + 1);
    (run.count, run.steady, notes.into_iter().map(|it| it.code).collect())
}

#[test]
fn rounds_end_when_steady_and_a_plateau_before_the_cliff_need_not_count() {
    let track = "track = [{ metric = 'mb_per_s' }]";
    let cliff = |round| if round < 5 { 100 } else { 50 };
    assert_eq!(play(track, cliff), (5, Some(true), vec![]));
    assert_eq!(play(&format!("{track}\nmin_drive_writes = 0.52"), cliff), (10, Some(true), vec![]));
    assert_eq!(
        play(track, |round| 100 << (round % 2)),
        (12, Some(false), vec!["not-steady".to_owned()])
    );
    assert_eq!(play("", cliff), (12, None, vec![]));
}
