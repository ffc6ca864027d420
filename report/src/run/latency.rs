//! Charts of latency by percentile.

use indexmap::IndexMap;
use ssdrig_model::measurement::{Latencies, Measurement};
use ssdrig_model::results::Series;

use crate::chart::{Axis, Chart, Curve, Lines, Look, MAX_SERIES, Plot, all_saying, left_out};
use crate::words;

const PERCENTILES: [f64; 6] = [50.0, 90.0, 99.0, 99.9, 99.99, 99.999];

/// The bays of a run share about this many charts.
const MAX_CHARTS: usize = 6;

/// One chart of all of a bay's steps if they fit, and otherwise one for each step's matrix.
pub(super) fn charts(of_bay: &[Series], bays: usize) -> Vec<Chart> {
    let mut curves = Vec::new();
    let mut wanted = 0;
    for series in of_bay {
        let title = series.last().step.title();
        let has = |of: fn(&Measurement) -> u64| {
            series.0.iter().any(|row| row.measurement.map(of) > Some(0))
        };
        if !has(|it| it.tallies.transfers().timed_ios()) {
            continue;
        }
        wanted += 1;
        curves
            .extend(curve(&title, series, Measurement::transfer_latencies).map(|it| (series, it)));
        if has(|it| it.tallies.flush.ios) {
            wanted += 1;
            let name = format!("{title}, flush");
            curves
                .extend(curve(&name, series, Measurement::flush_latencies).map(|it| (series, it)));
        }
    }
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
    let mut charts = Vec::new();
    let mut shown = 0;
    for family in families.into_values().take(MAX_CHARTS.div_ceil(bays)) {
        let stride = family.len().div_ceil(MAX_SERIES);
        let (series, curves): (Vec<_>, Vec<_>) = family.into_iter().step_by(stride).unzip();
        shown += curves.len();
        charts.push(chart(&series, curves));
    }
    let the_rest = "The CSV and the JSON have the percentiles of every step.";
    all_saying(charts, left_out(shown, wanted, "latency curves of this drive", the_rest))
}

fn chart(series: &[&Series], curves: Vec<Curve>) -> Chart {
    let x = Axis::of_names("percentile", PERCENTILES.map(|it| it.to_string()));
    let drive = series[0].last().drive;
    let mut lines = Lines::new(x, "latency", curves).logarithmic();
    lines.y.ticks.iter_mut().for_each(|(us, label)| *label = tick(*us));
    let rows = series.iter().flat_map(|it| it.0.iter().copied());
    Chart::of(format!("Latency, on {}", words::drive_of(rows.clone())), rows, Plot::Lines(lines))
        .saying(drive.filter(|it| it.is_simulated()).map(|_| crate::words::SIMULATED_TAIL))
}

fn tick(us: f64) -> String {
    match us {
        ..999.0 => format!("{us} µs"),
        ..999_000.0 => format!("{} ms", us / 1e3),
        _ => format!("{} s", us / 1e6),
    }
}

/// The curve goes as far into the tail as there were enough I/Os for.
fn curve(name: &str, series: &Series, of: fn(&Measurement) -> Latencies) -> Option<Curve> {
    let mut all = Latencies::default();
    for one in series.0.iter().filter_map(|row| row.trusted()).map(of) {
        all.add(&one.tally, &one.histogram);
    }
    let shares = PERCENTILES
        .into_iter()
        .map(|it| it / 100.0)
        .take_while(|share| (1.0 - share) * all.tally.timed_ios() as f64 >= 0.999);
    let points = (0..)
        .map(f64::from)
        .zip(shares.map(|share| all.quantile_ns(share).map(|ns| ns as f64 / 1e3)));
    Some(Curve::with_gaps(name, Look::Marked, points)).filter(|it| !it.dots.is_empty())
}
