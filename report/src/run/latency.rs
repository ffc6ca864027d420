//! Charts of latency by percentile.

use indexmap::IndexMap;
use ssdrig_model::histogram::Histogram;
use ssdrig_model::measurement::Tally;
use ssdrig_model::results::Series;

use crate::chart::{Axis, Chart, Curve, Lines, Look, MAX_SERIES, Plot};
use crate::words;

const PERCENTILES: [f64; 6] = [50.0, 90.0, 99.0, 99.9, 99.99, 99.999];

/// The bays of a run share about this many charts.
const MAX_CHARTS: usize = 6;

/// One chart of all of a bay's steps if they fit, and otherwise one for each step's matrix.
pub(super) fn charts(bay: u32, all: &[Series], bays: usize) -> Vec<Chart> {
    let own = all.iter().filter(|series| series.last().cell.bay == bay);
    let curves = Vec::from_iter(own.filter_map(|series| Some((series, curve(series)?))));
    let is_crowded = curves.len() > MAX_SERIES;
    let mut families = IndexMap::<_, Vec<_>>::new();
    for (series, curve) in curves {
        let step = series.last().step;
        families
            .entry((is_crowded && !step.point.is_empty()).then_some(&step.name))
            .or_default()
            .push((series, curve));
    }
    families.sort_by_key(|name, _| name.is_none());
    families.into_values().take(MAX_CHARTS.div_ceil(bays)).map(chart).collect()
}

fn chart(family: Vec<(&Series, Curve)>) -> Chart {
    let count = family.len();
    let (series, curves): (Vec<_>, Vec<_>) =
        family.into_iter().step_by(count.div_ceil(MAX_SERIES)).unzip();
    let x = Axis::of_names("percentile", PERCENTILES.map(|it| it.to_string()));
    let drive = series[0].last().drive;
    let some = (curves.len() < count).then(|| format!("This shows {} of {count}.", curves.len()));
    let mut lines = Lines::new(x, "latency", curves).logarithmic();
    lines.y.ticks.iter_mut().for_each(|(us, label)| *label = tick(*us));
    let rows = series.iter().flat_map(|it| it.0.iter().copied());
    Chart::of(format!("Latency, on {}", words::drive_of(rows.clone())), rows, Plot::Lines(lines))
        .saying(drive.filter(|it| it.is_simulated()).map(|_| crate::words::SIMULATED_TAIL))
        .saying(some)
}

fn tick(us: f64) -> String {
    match us {
        ..999.0 => format!("{us} µs"),
        ..999_000.0 => format!("{} ms", us / 1e3),
        _ => format!("{} s", us / 1e6),
    }
}

/// Of reads and writes together, as far as there were enough of them.
fn curve(series: &Series) -> Option<Curve> {
    let (mut tally, mut histogram) = (Tally::default(), Histogram::default());
    for measurement in series.0.iter().filter_map(|row| row.trusted()) {
        tally.add(&measurement.tallies.transfers());
        histogram.merge(&measurement.histograms.read);
        histogram.merge(&measurement.histograms.write);
    }
    let shares = PERCENTILES
        .into_iter()
        .map(|it| it / 100.0)
        .take_while(|share| (1.0 - share) * tally.ios as f64 >= 0.999);
    let points = (0..)
        .map(f64::from)
        .zip(shares.map(|share| tally.quantile_ns(&histogram, share).map(|ns| ns as f64 / 1e3)));
    Some(Curve::with_gaps(series.last().step.title(), Look::Marked, points))
        .filter(|it| !it.dots.is_empty())
}
