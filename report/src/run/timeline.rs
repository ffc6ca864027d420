//! How a run went over time: rates and latencies with the steps marked, rates across the capacity, temperature and power.

use std::time::Duration;

use ssdrig_model::event::Status;
use ssdrig_model::note::Validity;
use ssdrig_model::plan::Metric;
use ssdrig_model::results::Row;
use ssdrig_model::run::Run;
use ssdrig_model::timeline::{Flow, Rollup, StepTimeline};
use ssdrig_model::units::rough_duration;

use crate::chart::{self, Axis, Band, Chart, Curve, Lines, Look, MAX_SERIES, Plot, left_out};
use crate::words;

/// The letters that fit across a chart, and how many steps that have no room are named below it.
const LETTERS: f64 = 88.0;
const MAX_LISTED: usize = 6;

/// Of more bands than this, only those that are wider than the average of this many are drawn.
const MAX_BANDS: usize = 125;

const SPARKS: usize = 10;

const DIRECTIONS: [(&str, Direction); 2] = [("write", |it| it.write), ("read", |it| it.read)];

type Direction = fn(&Rollup) -> Flow;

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
                .or_else(|| Some(row.timeline?.rollups.last()?.end))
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
fn shown<'a>(row: &Row<'a>) -> Option<&'a StepTimeline> {
    if row.status == Status::Done && row.validity() == Validity::Invalid {
        None
    } else {
        row.timeline
    }
}

/// The timelines of some streams, added up.
fn sum(rows: &[&Row]) -> StepTimeline {
    // Each stream's clock starts after its own warm-up.
    let first = rows.iter().map(|row| warmup(row)).min().unwrap_or_default();
    let mut streams =
        Vec::from_iter(rows.iter().filter_map(|row| Some((warmup(row) - first, shown(row)?))));
    streams.sort_by_key(|(delay, _)| *delay);
    StepTimeline::sum(&streams)
}

/// Seconds into its step. A sample is drawn at its end, and a roll-up of many at its middle.
fn drawn_at(timeline: &StepTimeline, rollup: &Rollup) -> f64 {
    let before_end = if timeline.level == 0 { Duration::ZERO } else { rollup.length / 2 };
    rollup.end.saturating_sub(before_end).as_secs_f64()
}

/// Adds a roll-up's lowest and highest rate in MB/s to a line, at `x`. The one that is nearer to the
/// line comes first, so that a cliff is drawn as one edge.
fn add_range(points: &mut Vec<(f64, Option<f64>)>, x: f64, flow: Flow) {
    let mut rates = [flow.lowest_bytes_per_s, flow.highest_bytes_per_s].map(|it| it as f64 / 1e6);
    let before = points.last().and_then(|point| point.1);
    if before.is_none_or(|before| before > rates[0].midpoint(rates[1])) {
        rates.reverse();
    }
    points.push((x, Some(rates[0])));
    if rates[1] != rates[0] {
        points.push((x, Some(rates[1])));
    }
}

/// A sparkline of a step's rate, from zero to its highest.
pub(super) fn course(row: &Row) -> String {
    let Some(timeline) = shown(row).filter(|it| it.samples >= SPARKS as u64) else {
        return String::new();
    };
    let count = timeline.rollups.len();
    let mean = |spark: usize| {
        let first = spark * count / SPARKS;
        let stretch = &timeline.rollups[first..((spark + 1) * count / SPARKS).max(first + 1)];
        let bytes: f64 = stretch.iter().map(|it| it.transfers().bytes as f64).sum();
        bytes / stretch.iter().map(|it| it.length.as_secs_f64()).sum::<f64>()
    };
    words::sparkline(&Vec::from_iter((0..SPARKS).map(mean)))
}

pub(super) fn rates(rows: &[&Row]) -> Option<Chart> {
    let turns = turns(rows);
    let sums = Vec::from_iter(turns.iter().map(|turn| sum(turn.rows)));
    let mut is_range_of_sums = false;
    let curves = DIRECTIONS.map(|(name, direction)| {
        let moves =
            |timeline: &StepTimeline| timeline.rollups.iter().any(|it| direction(it).bytes > 0);
        let mut points = Vec::new();
        for (turn, sum) in turns.iter().zip(&sums).filter(|(_, sum)| moves(sum)) {
            let streams = turn.rows.iter().filter(|row| shown(row).is_some_and(moves));
            is_range_of_sums |= sum.level > 0 && streams.count() > 1;
            points.push((turn.start, None));
            add_range(&mut points, turn.start, direction(&sum.rollups[0]));
            for rollup in &sum.rollups {
                add_range(&mut points, turn.start + drawn_at(sum, rollup), direction(rollup));
            }
        }
        Curve::with_gaps(name, Look::Line, points)
    });
    let range = "Where streams run side by side, the line spans the sum of their slowest seconds \
                 to the sum of their fastest.";
    let lines = over_steps(&turns, "MB/s", curves.into())?;
    Some(over_time("Rate", rows, &turns, lines).saying(is_range_of_sums.then_some(range)))
}

/// The 99th percentile of each second. Where seconds are rolled up, it is that of the worst.
pub(super) fn latencies(rows: &[&Row]) -> Option<Chart> {
    let turns = turns(rows);
    let sums = Vec::from_iter(turns.iter().map(|turn| sum(turn.rows)));
    let curves = DIRECTIONS.map(|(name, direction)| {
        let mut points = Vec::new();
        for (turn, sum) in turns.iter().zip(&sums) {
            points.push((turn.start, None));
            for rollup in &sum.rollups {
                let p99_us = direction(rollup).worst.map(|it| it.p99_ns as f64 / 1e3);
                points.push((turn.start + drawn_at(sum, rollup), p99_us));
            }
        }
        Curve::with_gaps(name, Look::Line, points)
    });
    let is_long_enough = sums.iter().any(|sum| sum.samples >= SPARKS as u64);
    let lines = over_steps(&turns, "p99 (µs)", curves.into()).filter(|_| is_long_enough)?;
    let is_simulated = rows.iter().any(|row| row.drive.is_some_and(|it| it.is_simulated()));
    let method = "Each point is the 99th percentile of a second, or of the worst second or stream \
                  that it stands for.";
    Some(
        over_time("Latency", rows, &turns, lines)
            .saying(is_simulated.then_some(words::SIMULATED_TAIL))
            .saying(Some(method)),
    )
}

fn over_time(what: &str, rows: &[&Row], turns: &[Turn], lines: Lines) -> Chart {
    let unnamed = unnamed(&lines, turns);
    let title = format!("{what} over time, on {}", words::drive_of(rows.iter().copied()));
    let sampled = rows.iter().filter(|row| row.timeline.is_some()).count();
    let drawn = rows.iter().filter_map(|row| shown(row)).count();
    let why = "Invalid steps are not drawn, and their notes say why.";
    Chart::of(title, rows.iter().copied(), Plot::Lines(lines))
        .saying(left_out(drawn, sampled, "steps", why))
        .saying(unnamed)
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
        let is_whole =
            (0.95..=1.05).contains(&(measured.tallies.transfers().bytes as f64 / capacity));
        let timeline = shown(row).filter(|it| it.samples >= SPARKS as u64)?;
        if !row.step.goes_through_drive || !is_whole {
            return None;
        }
        let (mut points, mut moved) = (Vec::new(), 0.0);
        for flow in timeline.rollups.iter().map(Rollup::transfers) {
            moved += flow.bytes as f64;
            add_range(&mut points, moved / capacity * 100.0, flow);
        }
        Some(Curve::with_gaps(row.step.label(), Look::Line, points))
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
    let mut curves = Vec::from_iter(run.histories().map(|(drive, checkups)| {
        let points = checkups
            .iter()
            .map(|it| (it.elapsed.as_secs_f64(), it.health.temperature_c.map(|it| it as f64)));
        // Each attempt's clock starts again.
        let latest =
            Vec::from_iter(points).chunk_by(|a, b| a.0 <= b.0).last().unwrap_or_default().to_vec();
        (drive, Curve::with_gaps(words::drive(Some(drive)), Look::Line, latest))
    }));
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
