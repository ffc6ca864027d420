//! How a run went over time: rates with the steps marked, across the capacity, temperature and power.

use std::time::Duration;

use ssdrig_model::event::Status;
use ssdrig_model::measurement::{ByDirection, Sample, Tally};
use ssdrig_model::note::Validity;
use ssdrig_model::plan::Metric;
use ssdrig_model::results::Row;
use ssdrig_model::run::Run;
use ssdrig_model::units::rough_duration;

use crate::chart::{self, Axis, Band, Chart, Curve, Lines, Look, MAX_SERIES, Plot, left_out};
use crate::words;

/// A last sample that is shorter than this has too few I/Os for a rate, and joins the one before.
const SLIVER: Duration = Duration::from_millis(250);

/// The letters that fit across a chart, and how many steps that have no room are named below it.
const LETTERS: f64 = 88.0;
const MAX_LISTED: usize = 6;

/// Of more bands than this, only those that are wider than the average of this many are drawn.
const MAX_BANDS: usize = 125;

const SPARKS: usize = 10;

/// The streams of a step, when they began, and how long they took, in seconds.
struct Turn<'a> {
    rows: &'a [&'a Row<'a>],
    start: f64,
    length: f64,
}

impl Turn<'_> {
    /// Neighbours that have the same share a band.
    fn name(&self) -> String {
        let step = self.rows[0].step;
        let broken = self.rows.iter().find(|row| {
            matches!(row.status, Status::Failed | Status::Interrupted | Status::Cancelled)
        });
        match (step.place.round, step.point.bays()) {
            _ if let Some(row) = broken => format!("{} ({})", step.name, row.status.name()),
            (Some(round), _) => format!("round {round}"),
            (None, Some(bays)) => format!("{} ×{bays}", step.name),
            (None, None) => step.name.clone(),
        }
    }
}

/// `rows` are those of one bay.
fn turns<'a>(rows: &'a [&'a Row<'a>]) -> Vec<Turn<'a>> {
    let mut end = 0.0;
    let turn = |rows: &'a [&'a Row<'a>]| {
        let length = |row: &&Row| {
            row.measurement
                .map(|it| it.elapsed + warmup(row))
                .or(row.samples.last().map(|it| it.end))
        };
        let length = rows
            .iter()
            .filter(|row| row.step.rounds.is_none())
            .filter_map(length)
            .max()?
            .as_secs_f64();
        end += rows[0].measurement.and_then(|it| it.gap).unwrap_or_default().as_secs_f64() + length;
        let length = length - rows.iter().map(|row| warmup(row)).min()?.as_secs_f64();
        Some(Turn { rows, start: end - length, length })
    };
    rows.chunk_by(|_, row| row.step.place.joins).filter_map(turn).collect()
}

fn warmup(row: &Row) -> Duration {
    row.measurement.and_then(|it| it.warmup).unwrap_or_default().length
}

/// What a step that broke off did is shown. What measures the wrong thing is not.
fn shown<'a>(row: &Row<'a>) -> &'a [Sample] {
    if row.status == Status::Done && row.validity() == Validity::Invalid {
        &[]
    } else {
        row.samples
    }
}

/// The seconds of some streams, added up.
fn seconds(rows: &[&Row]) -> Vec<Sample> {
    let mut all = Vec::<Sample>::new();
    // Each stream's clock starts after its own warm-up.
    let (mut rows, first) =
        (rows.to_vec(), rows.iter().map(|row| warmup(row)).min().unwrap_or_default());
    rows.sort_by_key(|row| warmup(row));
    let shifted = rows.iter().flat_map(|row| {
        shown(row)
            .iter()
            .map(|it| Sample { end: it.end + warmup(row) - first, ..*it })
            .zip((warmup(row) - first).as_secs_f64().round() as usize..)
    });
    for (sample, index) in shifted {
        match all.get_mut(index) {
            Some(sum) => {
                sum.tallies.add(&sample.tallies);
                (sum.end, sum.length) = (sum.end.max(sample.end), sum.length.max(sample.length));
            }
            None => all.push(sample),
        }
    }
    if let [.., before, last] = &mut all[..]
        && last.length < SLIVER
    {
        before.tallies.add(&last.tallies);
        (before.end, before.length) = (last.end, before.length + last.length);
        all.pop();
    }
    all
}

/// A sparkline of a step's rate, from zero to its highest.
pub(super) fn course(row: &Row) -> String {
    let seconds = seconds(&[row]);
    let mean = |part: usize| {
        let part = &seconds[part * seconds.len() / SPARKS..(part + 1) * seconds.len() / SPARKS];
        part.iter().filter_map(|it| it.tallies.transfers().mb_per_s(it.length)).sum::<f64>()
            / part.len() as f64
    };
    if seconds.len() < SPARKS {
        String::new()
    } else {
        words::sparkline(&Vec::from_iter((0..SPARKS).map(mean)))
    }
}

pub(super) fn rates(rows: &[&Row]) -> Option<Chart> {
    let turns = turns(rows);
    let all = Vec::from_iter(turns.iter().map(|turn| (turn.start, seconds(turn.rows))));
    let curve = |name: &str, direction: fn(&ByDirection<Tally>) -> Tally| {
        let mut points = Vec::new();
        for (start, seconds) in all
            .iter()
            .filter(|(_, seconds)| seconds.iter().any(|it| direction(&it.tallies).ios > 0))
        {
            let rate = |it: &Sample| direction(&it.tallies).mb_per_s(it.length);
            points.extend([(*start, None), (*start, rate(&seconds[0]))]);
            points.extend(seconds.iter().map(|it| (start + it.end.as_secs_f64(), rate(it))));
        }
        Curve::with_gaps(name, Look::Line, points)
    };
    let lines = over_steps(
        &turns,
        "MB/s",
        vec![curve("write", |it| it.write), curve("read", |it| it.read)],
    )?;
    let unnamed = unnamed(&lines, &turns);
    let title = format!("Rate over time, on {}", words::drive_of(rows.iter().copied()));
    let sampled = || rows.iter().filter(|row| !row.samples.is_empty());
    let drawn = sampled().filter(|row| !shown(row).is_empty()).count();
    let why = "Invalid steps are not drawn, and their notes say why.";
    Some(
        Chart::of(title, rows.iter().copied(), Plot::Lines(lines))
            .saying(left_out(drawn, sampled().count(), "steps", why))
            .saying(unnamed),
    )
}

/// With a band for each step, or for each stretch of steps that have one name.
fn over_steps(turns: &[Turn], unit: &str, curves: Vec<Curve>) -> Option<Lines> {
    let end = turns.last().map(|it| it.start + it.length)?;
    let mut lines = Lines::new(Axis::of_time(end), unit, curves);
    let band = |turns: &[Turn]| {
        let (first, last) = (&turns[0], &turns[turns.len() - 1]);
        Band { name: first.name(), from: first.start, to: last.start + last.length }
    };
    lines.bands = turns.chunk_by(|a, b| a.name() == b.name()).map(band).collect();
    if lines.bands.len() > MAX_BANDS {
        lines.bands.retain(|band| band.to - band.from > end / MAX_BANDS as f64);
    }
    Some(lines).filter(|it| !it.curves.is_empty())
}

/// The sentence on those of `turns` whose names the chart has no room for.
fn unnamed(lines: &Lines, turns: &[Turn]) -> Option<String> {
    let short = Vec::from_iter(lines.bands.iter().filter(|band| !band.fits(&lines.x, LETTERS)));
    let name = |band: &&Band| match band.from == 0.0 {
        true => format!("{} at the start", band.name),
        false => format!("{} at {}", band.name, rough_duration(Duration::from_secs_f64(band.from))),
    };
    let mut names = Vec::from_iter(short.iter().take(MAX_LISTED).map(name));
    let without_band = turns.chunk_by(|a, b| a.name() == b.name()).count() - lines.bands.len();
    let more = short.len() - names.len() + without_band;
    if more > 0 {
        names.push(format!("{more} more steps or rounds, which the CSV has"));
    }
    if names.is_empty() { None } else { Some(format!("Too short to label: {}.", names.join(", "))) }
}

/// Of the sequential steps that went through about the whole drive once.
pub(super) fn across_capacity(rows: &[&Row]) -> Option<Chart> {
    let curve = |row: &Row| {
        let capacity = row.drive?.capacity_bytes as f64;
        let measured = row.trusted().filter(|it| it.warmup.is_none())?;

        let (seconds, mut moved) = (seconds(&[row]), 0.0);
        let point = |it: &Sample| {
            moved += it.tallies.transfers().bytes as f64;
            (moved / capacity * 100.0, it.tallies.transfers().mb_per_s(it.length))
        };
        let is_whole =
            (0.95..=1.05).contains(&(measured.tallies.transfers().bytes as f64 / capacity));
        (row.step.goes_through_drive && is_whole && seconds.len() >= SPARKS)
            .then(|| Curve::with_gaps(row.step.label(), Look::Line, seconds.iter().map(point)))
    };
    let passes = Vec::from_iter(rows.iter().filter_map(|row| Some((*row, curve(row)?))));
    let all = passes.len();
    let (rows, curves): (Vec<&Row>, _) = passes.into_iter().take(MAX_SERIES / 2).unzip();
    rows.first()?;
    let passes_left_out =
        left_out(rows.len(), all, "passes", "The chart of the rate over time has them all.");
    let title = format!("Rate across the capacity, on {}", words::drive_of(rows.iter().copied()));
    Some(
        Chart::of(
            title,
            rows,
            Plot::Lines(Lines::new(
                Axis::between("share of the capacity done (%)", 0.0, 100.0),
                "MB/s",
                curves,
            )),
        )
        .saying(passes_left_out),
    )
}

pub(super) fn temperatures(run: &Run) -> Vec<Chart> {
    let mut curves = Vec::from_iter(run.histories().take(super::CHARTED_BAYS as usize).map(
        |(drive, checkups)| {
            let points = checkups
                .iter()
                .map(|it| (it.elapsed.as_secs_f64(), it.health.temperature_c.map(|it| it as f64)));
            // Each attempt's clock starts again.
            let latest = Vec::from_iter(points)
                .chunk_by(|a, b| a.0 <= b.0)
                .last()
                .unwrap_or_default()
                .to_vec();
            (drive, Curve::with_gaps(words::drive(Some(drive)), Look::Line, latest))
        },
    ));
    curves.retain(|(_, curve)| curve.dots.len() > 1);
    let chart = |_| {
        let (drives, curves): (Vec<_>, Vec<_>) =
            curves.drain(..curves.len().min(MAX_SERIES)).unzip();
        let end = curves.iter().flat_map(|it| &it.dots).map(|dot| dot.x).reduce(f64::max)?;
        let plot = Plot::Lines(Lines::new(Axis::of_time(end), "temperature (°C)", curves));
        Some(Chart {
            title: "Temperature".to_owned(),
            simulated: chart::label(drives),
            caption: Vec::new(),
            plot,
        })
    };
    (0..).map_while(chart).collect()
}

/// A model's watts are shown only if the plan reports on power.
pub(super) fn power(run: &Run, bays: &[&[&Row]]) -> Vec<Chart> {
    let is_wanted = run
        .header
        .outline
        .reports
        .iter()
        .any(|it| matches!(it.metric, Metric::Watts | Metric::JoulesPerGb));
    let chart = |rows: &&[&Row]| {
        let drive = rows[0].drive.filter(|it| is_wanted || !it.is_simulated())?;
        let turns = turns(rows);
        let level = |Turn { rows, start, length }: &Turn| {
            let watts = rows[0].trusted().and_then(|it| it.watts());
            [(*start, None), (*start, watts), (start + length, watts)]
        };
        let lines = over_steps(
            &turns,
            "power (W)",
            vec![Curve::with_gaps("each step's mean", Look::Line, turns.iter().flat_map(level))],
        )?;
        let unnamed = unnamed(&lines, &turns);
        Some(
            Chart::of(
                format!("Power, on {}", words::drive(Some(drive))),
                rows.iter().copied(),
                Plot::Lines(lines),
            )
            .saying(unnamed),
        )
    };
    bays.iter().filter_map(chart).collect()
}
