//! The charts and the key figures that set drives beside each other, test by test. A run and a
//! comparison both use them, so they look the same for drives of one run as for drives of several.
//!
//! A *side* is one drive in one run. A *test* is a step that measures the drive, and does not just
//! prepare it, together with the figure that suits that step.

mod bar_charts;
mod courses;
mod explanation;
mod key_figures;
mod looks;
mod overall;
mod preparation;
mod recovery;
mod roles;
mod side;
mod sweeps;
mod tests_of;

use std::collections::HashMap;

use indexmap::IndexMap;
use ssdrig_model::metric::{Direction, Metric};
use ssdrig_model::plan::Coordinate;
use ssdrig_model::units::Share;

pub use self::looks::{DriveSelector, Wishes, assign_looks};
pub use self::roles::{Role, Roles};
pub(crate) use self::side::Side;
use self::tests_of::Test;
pub use self::tests_of::usual_metric;
use crate::chart::Chart;
use crate::document::KeyFigure;
use crate::step::PointKey;

/// A matrix is drawn as a line only if it gives a number at least this many values.
const MIN_SWEEP_VALUES: usize = 3;

/// What the user has asked to see.
#[derive(Debug, Default, Clone)]
pub struct Scope {
    /// The figures to show for every test. With none, each test gets those that suit it.
    pub metrics: Vec<Metric>,
    /// The only I/Os that count, if there are no `metrics` to say so.
    pub direction: Option<Direction>,
    /// The names of the only steps to show. Each then counts as a test.
    pub steps: Vec<String>,
}

/// Some sides, with the tests that they ran.
pub(crate) struct Lineup<'a> {
    sides: &'a [Side<'a>],
    scope: &'a Scope,
    /// The tests that are not part of a sweep.
    singles: Vec<Test<'a>>,
    sweeps: Vec<Sweep<'a>>,
}

/// The tests of one step whose matrix sweeps a number, such as the queue depth.
struct Sweep<'a> {
    /// The swept key's values, in ascending order.
    values: Vec<Coordinate>,
    tests: Vec<Test<'a>>,
}

impl<'a> Lineup<'a> {
    pub fn new(sides: &'a [Side<'a>], scope: &'a Scope) -> Self {
        let mut by_step: IndexMap<_, Vec<Test>> = IndexMap::new();
        for test in tests_of::find(sides, scope) {
            let key = (test.step.name.clone(), test.measure.metric.to_string());
            by_step.entry((key, test.measure.is_of_flushes)).or_default().push(test);
        }

        let mut lineup = Self { sides, scope, singles: Vec::new(), sweeps: Vec::new() };
        for tests in by_step.into_values() {
            match longest_numeric_sweep(&tests) {
                Some(values) => lineup.sweeps.push(Sweep { values, tests }),
                None => lineup.singles.extend(tests),
            }
        }
        lineup
    }

    /// Returns the charts, with the one that sums up first.
    pub fn charts(&self) -> Vec<Chart> {
        let mut charts = overall::charts(self);
        charts.extend(recovery::charts(self));
        charts.extend(bar_charts::all(self));
        charts.extend(sweeps::figure_charts(self));
        charts.extend(sweeps::latency_charts(self));
        charts.extend(courses::all(self));
        charts
    }

    pub fn key_figures(&self) -> Vec<KeyFigure> {
        key_figures::all(self)
    }

    fn all_tests(&self) -> impl Iterator<Item = &Test<'a>> {
        self.singles.iter().chain(self.sweeps.iter().flat_map(|sweep| &sweep.tests))
    }

    fn is_one_run(&self) -> bool {
        self.sides.iter().all(|side| std::ptr::eq(side.run, self.sides[0].run))
    }

    fn has_one_side(&self) -> bool {
        self.sides.len() == 1
    }
}

/// Returns a swept value as a number, if it is a count or a share of the span or of the I/Os.
fn magnitude(value: &Coordinate) -> Option<u32> {
    const STEPS_OF_A_SHARE: u64 = 1_000_000;

    match value.key.as_str() {
        "span" | "reads" if value.text.ends_with('%') => {
            Some(Share::parse(&value.text).ok()?.of(STEPS_OF_A_SHARE) as u32)
        }
        _ => value.number,
    }
}

/// Finds the numeric matrix key that has the most values among one step's `tests`, and returns
/// those values in ascending order. Returns `None` if no key has enough values for a line.
fn longest_numeric_sweep(tests: &[Test]) -> Option<Vec<Coordinate>> {
    let mut sweeps = Vec::new();
    for Coordinate { key, .. } in &tests[0].step.point.0 {
        let values: Option<Vec<Coordinate>> =
            tests.iter().map(|test| test.step.point.get(key).cloned()).collect();
        let Some(mut values) = values else { continue };
        values.sort_by_key(magnitude);
        values.dedup();

        // Two plans may each give one step a few values, which do not add up to a line.
        let mut line_lengths = HashMap::<_, usize>::new();
        for Test { step, .. } in tests {
            let line = (&step.position.stream, PointKey::new(&step.point.without(key)));
            *line_lengths.entry(line).or_default() += 1;
        }
        let has_a_line = line_lengths.values().any(|length| *length >= MIN_SWEEP_VALUES);
        if has_a_line && values.iter().all(|value| magnitude(value).is_some()) {
            sweeps.push(values);
        }
    }
    sweeps.into_iter().max_by_key(Vec::len)
}
