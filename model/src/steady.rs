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
