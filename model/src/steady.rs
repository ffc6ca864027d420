//! The steady-state rule, and following one drive through the rounds of a plan.

use std::ops::Range;
use std::time::Duration;

use crate::measurement::{Measurement, RoundsRun};
use crate::note::Note;
use crate::plan::{Access, Action, Plan, Rounds, Step};
use crate::units::Share;

/// How many rounds the rule looks back over.
pub const WINDOW: usize = 5;

/// The most that the figures may range, and their line rise or fall, as shares of their mean.
pub const MAX_RANGE: f64 = 0.2;
pub const MAX_DRIFT: f64 = 0.1;

/// Random writes have usually settled for good after this many drive writes.
const WORN_IN: f64 = 1.0;

/// Equality passes, whatever the rounding.
const ROUNDING: f64 = 1e-9;

/// The last [`WINDOW`] figures of a series.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Window {
    pub mean: f64,
    pub range: f64,
    /// Of the least-squares line, from the first round to the last.
    pub drift: f64,
}

impl Window {
    /// `None` if there are too few, or the drive did nothing.
    pub fn of(series: &[f64]) -> Option<Self> {
        let last: &[f64; WINDOW] = series.last_chunk()?;
        let mean = Some(last.iter().sum::<f64>() / WINDOW as f64).filter(|mean| *mean > 0.0)?;
        let (least, most) = last
            .iter()
            .fold((f64::MAX, f64::MIN), |(least, most), it| (least.min(*it), most.max(*it)));
        let from_middle = (0..WINDOW).map(|round| round as f64 - (WINDOW - 1) as f64 / 2.0);
        let slope = from_middle.clone().zip(last).map(|(x, y)| x * y).sum::<f64>()
            / from_middle.map(|x| x * x).sum::<f64>();
        Some(Self { mean, range: (most - least) / mean, drift: slope * (WINDOW - 1) as f64 / mean })
    }

    pub fn is_steady(self) -> bool {
        self.range <= MAX_RANGE + ROUNDING && self.drift.abs() <= MAX_DRIFT + ROUNDING
    }
}

/// Decides, for one drive, when each `rounds` step has had enough.
#[derive(Debug)]
pub struct Referee {
    /// Those that are still to end.
    matches: Vec<Match>,
}

#[derive(Debug)]
struct Match {
    /// Those of its rounds. The next is its own.
    steps: Range<u32>,
    rounds: Rounds,
    min_drive_writes: f64,
    drive_writes: f64,
    /// For each tracked figure. One that was not measured is 0, which is never steady.
    series: Vec<Vec<f64>>,
    tracks_random_writes: bool,
    played: u32,
    when_ns: Option<Range<u64>>,
}

impl Referee {
    pub fn new(plan: &Plan) -> Self {
        let of_step = |(index, step): (usize, &Step)| {
            let Action::Rounds { rounds, min_drive_writes } = &step.action else { return None };
            let steps = rounds.steps_before(index as u32);
            let series = vec![vec![0.0; rounds.most as usize]; rounds.tracked.len()];
            let writes_at_random =
                |(place, _): &(u32, _)| match &plan.steps[(steps.start + place) as usize].action {
                    Action::Transfer(it) => it.access == Access::Random && it.reads != Share::ALL,
                    _ => false,
                };
            Some(Match {
                tracks_random_writes: rounds.tracked.iter().any(writes_at_random),
                steps,
                rounds: rounds.clone(),
                min_drive_writes: min_drive_writes.unwrap_or(0.0),
                drive_writes: 0.0,
                series,
                played: 0,
                when_ns: None,
            })
        };
        Self { matches: plan.steps.iter().enumerate().filter_map(of_step).collect() }
    }

    /// Whether this drive needs `step`, which is the next. It does, unless that is in a round too many.
    pub fn wants(&self, step: u32) -> bool {
        let Some(game) = self.matches.iter().find(|it| it.steps.contains(&step)) else {
            return true;
        };
        game.round_of(step) == game.played
            || (game.round_of(step) == game.played + 1 && !game.is_steady())
    }

    /// Hears that `step` begins, whether or not this drive wanted it.
    pub fn begin(&mut self, step: u32) {
        self.matches.retain(|it| it.steps.end >= step);
        self.current(step).into_iter().for_each(|game| game.played = game.round_of(step));
    }

    /// Hears what `step` measured, and `when` on the drive's clock.
    pub fn record(
        &mut self,
        step: u32,
        measurement: &Measurement,
        when_ns: Range<u64>,
        capacity_bytes: u64,
    ) {
        let Some(game) = self.current(step) else { return };
        game.drive_writes += measurement.tallies.write.bytes as f64 / capacity_bytes as f64;
        let so_far = game.when_ns.get_or_insert(when_ns.clone());
        so_far.end = so_far.end.max(when_ns.end);
        let place = (step - game.steps.start) % game.rounds.steps_per_round;
        for ((_, metric), series) in
            game.rounds.tracked.iter().zip(&mut game.series).filter(|((at, _), _)| *at == place)
        {
            series[game.played as usize - 1] = metric.of(measurement).unwrap_or(0.0);
        }
    }

    /// How the rounds went whose own step has just begun, on a drive that has had this `wear` in
    /// drive writes at random.
    pub fn verdict(&self, wear: f64) -> (Measurement, Vec<Note>) {
        let game = self.matches.first().expect("a rounds step has its match");
        let steady = (!game.series.is_empty()).then(|| game.is_steady());
        let notes = [
            (steady == Some(true) && game.tracks_random_writes && wear < WORN_IN)
                .then(|| Note::early_plateau(wear)),
            (steady == Some(false)).then(|| Note::not_steady(game.played)),
            (game.drive_writes < game.min_drive_writes)
                .then(|| Note::too_few_writes(game.drive_writes, game.min_drive_writes)),
        ];
        let elapsed = Duration::from_nanos(game.when_ns.as_ref().map_or(0, |it| it.end - it.start));
        let rounds = Some(RoundsRun { count: game.played, steady });
        (
            Measurement { elapsed, rounds, ..Measurement::default() },
            notes.into_iter().flatten().collect(),
        )
    }

    fn current(&mut self, step: u32) -> Option<&mut Match> {
        self.matches.first_mut().filter(|it| it.steps.contains(&step))
    }
}

impl Match {
    fn round_of(&self, step: u32) -> u32 {
        (step - self.steps.start) / self.rounds.steps_per_round + 1
    }

    fn is_steady(&self) -> bool {
        let has_settled = |series: &Vec<f64>| {
            Window::of(&series[..self.played as usize]).is_some_and(Window::is_steady)
        };
        !self.series.is_empty()
            && self.drive_writes >= self.min_drive_writes
            && self.series.iter().all(has_settled)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{plan, wrote};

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
        assert_eq!(
            play(&format!("{track}\nmin_drive_writes = 0.52"), cliff),
            (10, Some(true), vec![])
        );
        assert_eq!(
            play(track, |round| 100 << (round % 2)),
            (12, Some(false), vec!["not-steady".to_owned()])
        );
        assert_eq!(play("", cliff), (12, None, vec![]));
    }
}
