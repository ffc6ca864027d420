//! A run's tables: one for each drive, and then what the plan asked for.

use std::time::Duration;

use ssdrig_model::event::Status;
use ssdrig_model::histogram::Histogram;
use ssdrig_model::measurement::{Latencies, Measurement, Tally};
use ssdrig_model::note::Validity;
use ssdrig_model::plan::ReportKind;
use ssdrig_model::results::{Results, Row, StreamTotal, Total};
use ssdrig_model::units::{rough_duration, rough_size};

use super::{by_drive, gates, replay, timeline};
use crate::chart::left_out;
use crate::document::{COURSE, Section};
use crate::exhibit::Exhibit;
use crate::footnotes::Footnotes;
use crate::health;
use crate::words::{self, NOT_AVAILABLE, count, figure, percent};

/// The columns of a drive's table.
const COLUMNS: [&str; 13] = [
    "step",
    ">time",
    "I/O",
    ">MB/s",
    ">IOPS",
    ">mean",
    ">p99",
    ">write amp",
    ">watts",
    COURSE,
    "found",
    "status",
    "notes",
];

pub(super) fn sections(results: &Results) -> (Vec<Section>, Footnotes) {
    let reports = &results.run.header.outline.reports;
    let mut footnotes = Footnotes::default();
    let mut sections = Vec::from_iter(by_drive(results).map(|rows| bay(rows, &mut footnotes)));
    let history = |(drive, checkups): (_, Vec<_>)| {
        Some((
            format!("Health of {}", words::drive(Some(drive))),
            health::history_line(drive, &checkups)?,
        ))
    };
    sections.push(Section {
        findings: results.run.histories().filter_map(history).collect(),
        ..Section::default()
    });
    let is_scaled = |total: &Total| {
        reports
            .iter()
            .any(|it| it.kind == ReportKind::Scaling && it.steps.contains(&total.step.name))
    };
    sections.push(totals(results.totals.iter().filter(|total| !is_scaled(total)), &mut footnotes));
    sections.push(replay::section(&results.rows, &mut footnotes));
    sections
        .extend(reports.iter().map(|report| Exhibit::of(report, results, &mut footnotes).into()));
    sections.push(gates::section(results.run, &mut footnotes));
    (sections, footnotes)
}

fn bay<'a>(rows: &'a [Row<'a>], footnotes: &mut Footnotes) -> Section {
    let mut title = words::drive(rows[0].drive);
    if let Some(drive) = rows[0].drive {
        title += &format!(": {}, {}", drive.model, rough_size(drive.capacity_bytes));
        let mut engines: Vec<_> =
            rows.iter().filter_map(|it| it.measurement?.engine.as_deref()).collect();
        engines.sort_unstable();
        engines.dedup();
        if !engines.is_empty() && !drive.is_simulated() {
            title += &format!(", through {}", engines.join(" and "));
        }
    }
    let mut lines = Vec::new();
    let mut other_rounds = Vec::new();
    let mut has_total = false;
    let mut lacks_total = false;
    for streams in Row::by_step(rows) {
        if !streams[0].is_latest {
            other_rounds.extend(streams);
            continue;
        }
        for row in streams {
            // The line of a rounds step carries the notes of those of its rounds that have no line.
            let hidden = if row.step.rounds.is_some() {
                std::mem::take(&mut other_rounds)
            } else {
                Vec::new()
            };
            lines.extend(step(row, footnotes.mark_rows(hidden.into_iter().chain([row]))));
        }
        if let Some(total) = StreamTotal::of(streams) {
            lines.extend(stream_total(&total, footnotes));
            has_total = true;
        }
        lacks_total |= StreamTotal::has_uneven_warmups(streams);
    }
    let setup = rows[0].drive.and_then(|drive| drive.setup.as_ref());
    let mut remarks = Vec::from_iter(setup.map(|it| format!("Set-up: {}.", words::setup(it))));
    let shown = rows.iter().filter(|row| row.is_latest).count();
    let the_rest = "Only the latest round is shown, with the notes of the others on the line of its \
                    `rounds` step. The CSV and the JSON have every round.";
    remarks.extend(left_out(shown, rows.len(), "rows", the_rest));
    if has_total {
        remarks.push(
            "A total is over the whole step, even if one of its streams ended early.".to_owned(),
        );
    }
    if lacks_total {
        remarks.push("Streams whose warm-ups differ have no total, and their rates cannot be added. Give them one warm-up to get it.".to_owned());
    }
    Section { is_detail: true, remarks, ..Section::new(title, &COLUMNS, lines) }
}

/// A line for each direction in which a step's streams moved data or flushed.
fn stream_total(total: &StreamTotal, footnotes: &mut Footnotes) -> Vec<Vec<String>> {
    let step = total.rows[0].step;
    let label =
        words::joined([&step.name, &step.point.to_string(), "total"]) + &step.place.to_string();
    let mut ends = Some(([label, rough_duration(total.elapsed)], footnotes.mark(&total.doubts())));
    let mut lines = Vec::new();
    let mut both = Latencies::default();
    if total.read.tally.timed_ios() > 0 && total.write.tally.timed_ios() > 0 {
        both = total.read.clone();
        both.add(&total.write.tally, &total.write.histogram);
    }
    for (name, Latencies { tally, histogram }) in
        [("read", &total.read), ("write", &total.write), ("both", &both), ("flush", &total.flush)]
    {
        if tally.timed_ios() > 0 {
            let (before, notes) = ends.take().unwrap_or_default();
            let mut line = Vec::from(before);
            line.push(name.to_owned());
            line.extend(
                rates_and_latencies(tally, histogram, total.elapsed).map(Option::unwrap_or_default),
            );
            line.resize(COLUMNS.len() - 1, String::new());
            line.push(notes);
            lines.push(line);
        }
    }
    lines
}

/// The cells under MB/s, IOPS, mean and p99.
fn rates_and_latencies(
    tally: &Tally,
    histogram: &Histogram,
    elapsed: Duration,
) -> [Option<String>; 4] {
    let latency = |ns: u64| rough_duration(Duration::from_nanos(ns));
    [
        tally.mb_per_s(elapsed).filter(|_| tally.bytes > 0 || tally.ios == 0).map(figure),
        tally.iops(elapsed).map(count),
        tally.mean_latency_ns().map(|ns| latency(ns as u64)),
        tally.quantile_ns(histogram, 0.99).map(latency),
    ]
}

/// A line for each direction in which the step moved data, or else one with its time alone.
fn step(row: &Row, notes: String) -> Vec<Vec<String>> {
    let mut figures = row.measurement.map(|it| figures(row, it)).unwrap_or_default();
    figures.resize(figures.len().max(1), vec![String::new(); 6]);
    let time = row.measurement.map(|it| rough_duration(it.elapsed)).unwrap_or_default();
    let status = if row.status == Status::Done { "" } else { row.status.name() };
    let trusted = row.trusted();
    let is_metered = row.drive.is_some_and(|drive| !drive.is_simulated());
    let watts =
        trusted.and_then(Measurement::watts).filter(|_| is_metered).map(figure).unwrap_or_default();
    let found = row.measurement.and_then(finding).unwrap_or_default();
    let attempt = if row.stands && row.cell.attempt == 1 {
        String::new()
    } else {
        format!("attempt={}", row.cell.attempt)
    };
    let mut ends = Some((
        [words::joined([&row.step.label(), &attempt]), time],
        [watts, timeline::course(row), found, status.to_owned(), notes],
    ));
    let line = |figures: Vec<String>| {
        let (before, after) = ends.take().unwrap_or_default();
        before.into_iter().chain(figures).chain(after).collect()
    };
    figures.into_iter().map(line).collect()
}

/// What a step has to show besides its rates.
fn finding(measurement: &Measurement) -> Option<String> {
    let Measurement { score, erased_by, verification, rounds, .. } = measurement;
    let verified = verification.as_ref().map(|it| match it.flawed_bytes() {
        0 => format!("{} intact", rough_size(it.intact_bytes)),
        bytes => format!("{} wrong", rough_size(bytes)),
    });
    (score.as_ref().map(|it| format!("{} {}", it.printed, it.unit)))
        .or(erased_by.map(|it| format!("erased by {}", it.name())))
        .or(verified)
        .or(rounds.map(|it| match it.steady {
            Some(true) => format!("steady at round {}", it.count),
            Some(false) => "not steady".to_owned(),
            None => format!("{} rounds", it.count),
        }))
}

fn figures(row: &Row, measurement: &Measurement) -> Vec<Vec<String>> {
    // What a broken step measured is shown in brackets. What measures the wrong thing is not shown.
    let show = |text: Option<String>| match text {
        None => String::new(),
        Some(text) if row.status != Status::Done => format!("({text})"),
        Some(_) if row.validity() == Validity::Invalid => NOT_AVAILABLE.to_owned(),
        Some(text) => text,
    };
    let Measurement { tallies, histograms, elapsed, .. } = measurement;
    let directions = [
        ("read", tallies.read, &histograms.read, None),
        ("write", tallies.write, &histograms.write, measurement.write_amplification()),
        ("trim", tallies.trim, &histograms.trim, None),
        ("flush", tallies.flush, &histograms.flush, None),
    ];
    let lines = directions
        .into_iter()
        .filter(|(_, tally, ..)| tally.timed_ios() > 0 && tallies.transfers().timed_ios() > 0);
    let lines = lines.map(|(name, tally, histogram, amplification)| {
        let mut cells = vec![name.to_owned()];
        cells.extend(rates_and_latencies(&tally, histogram, *elapsed).map(show));
        cells.push(show(amplification.map(|it| format!("{it:.2}"))));
        cells
    });
    lines.collect()
}

fn totals<'a>(totals: impl Iterator<Item = &'a Total<'a>>, footnotes: &mut Footnotes) -> Section {
    let mut totals = Vec::from_iter(totals);
    let all = totals.len();
    totals.retain(|total| total.is_latest);
    let mut lines = Vec::new();
    for total in &totals {
        let show = |rate: Option<f64>| {
            rate.filter(|_| total.validity != Validity::Invalid)
                .map_or(NOT_AVAILABLE.to_owned(), figure)
        };
        for (name, rates) in [("read", &total.read), ("write", &total.write)] {
            let Some(rates) = rates else { continue };
            let simulated = if total.is_simulated() { " simulated" } else { "" };
            let bays = format!("{}{simulated}", total.drives.len());
            let overlap = percent(total.overlap);
            let (at_once, sum) = (show(rates.mb_per_s), show(Some(rates.sum_mb_per_s)));
            lines.push(vec![
                total.step.label(),
                bays,
                name.to_owned(),
                at_once,
                sum,
                overlap,
                total.skew.filter(|it| !it.is_zero()).map(rough_duration).unwrap_or_default(),
                footnotes.mark(&total.doubts),
            ]);
        }
    }
    let columns =
        ["step", "bays", "I/O", ">all at once", ">sum of averages", ">overlap", ">skew", "notes"];
    let the_rest = "Only the latest round is shown. The JSON has every round.";
    let remarks = Vec::from_iter(left_out(totals.len(), all, "totals", the_rest));
    Section { remarks, ..Section::new("Together (MB/s)", &columns, lines) }
}
