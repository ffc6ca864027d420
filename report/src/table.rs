//! A run for the terminal: a table for each drive, the notes, and then what the plan asked for.

use std::time::Duration;

use comfy_table::{CellAlignment, LineStyle, Table, TableStyle};
use ssdrig_model::event::Status;
use ssdrig_model::measurement::Measurement;
use ssdrig_model::note::Validity;
use ssdrig_model::plan::ReportKind;
use ssdrig_model::results::{Results, Row, Total};
use ssdrig_model::text::printable;
use ssdrig_model::units::{rough_duration, rough_size};

use crate::exhibit::Exhibit;
use crate::footnotes::Footnotes;
use crate::words::{self, NOT_AVAILABLE, count, figure, percent};
use crate::{gates, health, replay};

const TEXT_COLUMNS: usize = 100;

/// What a drive's table gives up, in this order, to fit a narrow terminal.
const DISPENSABLE: [&str; 3] = [">mean", ">p99", ">IOPS"];

/// `columns` is the terminal's width, if there is one.
pub fn run(results: &Results, columns: Option<usize>) -> String {
    let mut page = Page { columns: columns.unwrap_or(usize::MAX), footnotes: Footnotes::default() };
    let mut blocks = vec![heading(results, &page)];
    blocks.extend(
        results
            .rows
            .chunk_by(|a, b| (a.cell.bay, a.drive) == (b.cell.bay, b.drive))
            .map(|it| bay(it, &mut page)),
    );
    let history = |(drive, checkups): (_, Vec<_>)| {
        let line = health::history_line(drive, &checkups)?;
        Some(page.paragraph("", &format!("Health of {}: {line}", words::drive(Some(drive)))))
    };
    let histories: Vec<_> = results.run.histories().filter_map(history).collect();
    blocks.extend((!histories.is_empty()).then(|| histories.join("\n")));
    let reports = &results.run.header.outline.reports;
    let is_scaled = |total: &&Total| {
        reports
            .iter()
            .any(|it| it.kind == ReportKind::Scaling && it.steps.contains(&total.step.name))
    };
    let other_totals: Vec<_> =
        results.totals.iter().filter(|total| total.is_latest && !is_scaled(total)).collect();
    blocks.extend((!other_totals.is_empty()).then(|| totals(&other_totals)));
    blocks.extend(replay::table(&results.rows));
    for report in reports {
        let exhibit = Exhibit::of(report, results, &mut page.footnotes);
        blocks.push(page.exhibit(exhibit));
    }
    blocks.extend(gates::table(results.run));
    blocks.extend(notes(&page.footnotes, page.columns));
    blocks.join("\n\n") + "\n"
}

/// Lays out `rows` under `columns`. A column whose name starts with `>` is aligned to the right, and
/// one with nothing in it is left out.
pub fn grid(columns: &[impl AsRef<str>], rows: Vec<Vec<String>>) -> String {
    let columns: Vec<_> = columns.iter().map(AsRef::as_ref).collect();
    let is_used = |index: &usize| rows.iter().any(|row| !row[*index].is_empty());
    let used: Vec<_> = (0..columns.len()).filter(is_used).collect();
    let mut table = Table::new();
    table.load_style(TableStyle::new().header_separator(LineStyle::none().fill('─')));
    table.set_header(used.iter().map(|index| printable(columns[*index].trim_start_matches('>'))));
    table.add_rows(rows.iter().map(|row| used.iter().map(|index| printable(&row[*index]))));
    for (column, index) in table.column_iter_mut().zip(&used) {
        if columns[*index].starts_with('>') {
            column.set_cell_alignment(CellAlignment::Right);
        }
    }
    table.trim_fmt()
}

fn heading(results: &Results, page: &Page) -> String {
    let (run, header) = (results.run, &results.run.header);
    let standing = match words::standing(run.state(), run.outcome()) {
        "refused" if !run.cells.is_empty() => "refused on some drives",
        standing => standing,
    };
    let title =
        format!("Run {}: {}, {standing} (seed {})", header.id, header.outline.name, header.seed);
    let sets =
        header.source.sets.iter().map(|set| format!("--set {set}")).collect::<Vec<_>>().join(" ");
    let description = header.outline.description.iter().map(|it| it.replace('\n', " "));
    let lines = [title].into_iter().chain(description).chain((!sets.is_empty()).then_some(sets));
    let reasons = run.reasons().into_iter().map(|reason| page.paragraph("Why: ", reason));
    lines.map(|line| page.paragraph("", &line)).chain(reasons).collect::<Vec<_>>().join("\n")
}

fn bay<'a>(rows: &'a [Row], page: &mut Page<'a>) -> String {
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
    let columns = [
        "step",
        ">time",
        "I/O",
        ">MB/s",
        ">IOPS",
        ">mean",
        ">p99",
        ">write amp",
        ">watts",
        "found",
        "status",
        "notes",
    ];
    let mut lines: Vec<_> =
        rows.iter().filter(|row| row.is_latest).flat_map(|row| step(row, page)).collect();
    let mut table = grid(&columns, lines.clone());
    for index in DISPENSABLE.iter().filter_map(|name| columns.iter().position(|it| it == name)) {
        if table.lines().any(|line| line.chars().count() > page.columns) {
            lines.iter_mut().for_each(|line| line[index].clear());
            table = grid(&columns, lines.clone());
        }
    }
    format!("{}\n{table}", printable(&title))
}

/// A line for each direction in which the step moved data, or else one with its time alone.
fn step<'a>(row: &'a Row, page: &mut Page<'a>) -> Vec<Vec<String>> {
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
        [watts, found, status.to_owned(), page.footnotes.mark(&row.notes)],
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
    let latency = |ns: u64| rough_duration(Duration::from_nanos(ns));
    let Measurement { tallies, histograms, elapsed, .. } = measurement;
    let directions = [
        ("read", tallies.read, &histograms.read, None),
        ("write", tallies.write, &histograms.write, measurement.write_amplification()),
        ("trim", tallies.trim, &histograms.trim, None),
        ("flush", tallies.flush, &histograms.flush, None),
    ];
    let lines = directions
        .into_iter()
        .filter(|(_, tally, ..)| tally.ios > 0 && tallies.transfers().ios > 0);
    let lines = lines.map(|(name, tally, histogram, amplification)| {
        vec![
            name.to_owned(),
            show(tally.mb_per_s(*elapsed).filter(|_| tally.bytes > 0).map(figure)),
            show(tally.iops(*elapsed).map(count)),
            show(tally.mean_latency_ns().map(|ns| latency(ns as u64))),
            show(tally.quantile_ns(histogram, 0.99).map(latency)),
            show(amplification.map(|it| format!("{it:.2}"))),
        ]
    });
    lines.collect()
}

fn totals(totals: &[&Total]) -> String {
    let mut lines = Vec::new();
    for total in totals {
        let show = |rate: Option<f64>| {
            rate.filter(|_| total.validity != Validity::Invalid)
                .map_or(NOT_AVAILABLE.to_owned(), figure)
        };
        for (name, rates) in [("read", &total.read), ("write", &total.write)] {
            let Some(rates) = rates else { continue };
            let simulated = if total.is_simulated() { " simulated" } else { "" };
            let (bays, overlap) =
                (format!("{}{simulated}", total.drives.len()), percent(total.overlap));
            let (at_once, sum) = (show(rates.mb_per_s), show(Some(rates.sum_mb_per_s)));
            lines.push(vec![
                total.step.label(),
                bays,
                name.to_owned(),
                at_once,
                sum,
                overlap,
                total.skew.filter(|it| !it.is_zero()).map(rough_duration).unwrap_or_default(),
            ]);
        }
    }
    let columns = ["step", "bays", "I/O", ">all at once", ">sum of averages", ">overlap", ">skew"];
    format!("Together (MB/s)\n{}", grid(&columns, lines))
}

struct Page<'a> {
    columns: usize,
    footnotes: Footnotes<'a>,
}

impl Page<'_> {
    fn paragraph(&self, lead: &str, text: &str) -> String {
        wrap(lead, text, self.columns)
    }

    /// Its title and table, and then each finding after what it is about.
    fn exhibit(&self, Exhibit { title, unit, columns, rows, findings, .. }: Exhibit) -> String {
        let findings: String = findings
            .iter()
            .map(|(about, text)| format!("\n{}", self.paragraph("", &format!("{about}: {text}"))))
            .collect();
        let unit = unit.map(|unit| format!(" ({unit})")).unwrap_or_default();
        format!("{}{unit}\n{}\n{findings}", printable(&title), grid(&columns, rows))
            .trim_end()
            .to_owned()
    }
}

/// `None` if nothing was marked.
pub(crate) fn notes(footnotes: &Footnotes, columns: usize) -> Option<String> {
    let lines: Vec<_> = footnotes
        .list()
        .map(|(number, code, text)| {
            wrap(&format!(" [{number}] "), &format!("{code}: {text}"), columns)
        })
        .collect();
    (!lines.is_empty()).then(|| format!("Notes\n{}", lines.join("\n")))
}

/// Wraps `text` after `lead`, with its later lines indented to match.
pub(crate) fn wrap(lead: &str, text: &str, columns: usize) -> String {
    let indent = " ".repeat(lead.len());
    let options = textwrap::Options::new(columns.min(TEXT_COLUMNS))
        .initial_indent(lead)
        .subsequent_indent(&indent);
    textwrap::fill(&printable(text), options.word_splitter(textwrap::WordSplitter::NoHyphenation))
}
