//! A run for the terminal: a table for each drive, the notes, and then what the plan asked for.

use std::time::Duration;

use comfy_table::{CellAlignment, LineStyle, Table, TableStyle};
use ssdrig_model::event::Status;
use ssdrig_model::measurement::Measurement;
use ssdrig_model::note::{Note, Validity};
use ssdrig_model::plan::{Metric, Report, ReportKind};
use ssdrig_model::results::{Results, Row, Total};
use ssdrig_model::text::printable;
use ssdrig_model::units::{rough_duration, rough_size};

use crate::health;
use crate::scaling::{self, Curve};
use crate::section::{Line, Section, title, unit};
use crate::words::{self, NOT_AVAILABLE, count, figure, percent};

pub(crate) const TEXT_COLUMNS: usize = 100;

/// What a drive's table gives up, in this order, to fit a narrow terminal.
const DISPENSABLE: [&str; 3] = [">mean", ">p99", ">IOPS"];

/// `columns` is the terminal's width, if there is one.
pub fn run(results: &Results, columns: Option<usize>) -> String {
    let page = Page::new(results, columns.unwrap_or(usize::MAX));
    let mut blocks = vec![heading(results, &page)];
    blocks.extend(
        results
            .rows
            .chunk_by(|a, b| (a.cell.bay, a.drive) == (b.cell.bay, b.drive))
            .map(|it| bay(it, &page)),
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
    let other_totals: Vec<_> = results.totals.iter().filter(|total| !is_scaled(total)).collect();
    blocks.extend((!other_totals.is_empty()).then(|| totals(&other_totals)));
    blocks.extend(reports.iter().map(|report| match report.kind {
        ReportKind::Scaling => curves(report, &scaling::curves(report, results), &page),
        ReportKind::Table | ReportKind::Recovery => section(&Section::new(report, results), &page),
    }));
    blocks.extend((!page.notes.is_empty()).then(|| page.footnotes()));
    blocks.join("\n\n") + "\n"
}

/// Lays out `rows` under `columns`. A column whose name starts with `>` is aligned to the right, and
/// one with nothing in it is left out.
pub fn grid(columns: &[&str], rows: Vec<Vec<String>>) -> String {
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

fn bay(rows: &[Row], page: &Page) -> String {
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
    let mut lines: Vec<_> = rows.iter().flat_map(|row| step(row, page)).collect();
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
fn step(row: &Row, page: &Page) -> Vec<Vec<String>> {
    let mut figures = row.measurement.map(|it| figures(row, it)).unwrap_or_default();
    figures.resize(figures.len().max(1), vec![String::new(); 6]);
    let time = row.measurement.map(|it| rough_duration(it.elapsed)).unwrap_or_default();
    let status = if row.status == Status::Done { "" } else { row.status.name() };
    let trusted = row.trusted();
    let is_metered = row.drive.is_some_and(|drive| !drive.is_simulated());
    let watts =
        trusted.and_then(Measurement::watts).filter(|_| is_metered).map(figure).unwrap_or_default();
    let found = row.measurement.and_then(finding).unwrap_or_default();
    let mut ends =
        Some(([row.step.label(), time], [watts, found, status.to_owned(), page.marks(row)]));
    let line = |figures: Vec<String>| {
        let (before, after) = ends.take().unwrap_or_default();
        before.into_iter().chain(figures).chain(after).collect()
    };
    figures.into_iter().map(line).collect()
}

/// What a step has to show besides its rates.
fn finding(measurement: &Measurement) -> Option<String> {
    let Measurement { score, erased_by, verification, .. } = measurement;
    let verified = verification.as_ref().map(|it| match it.flawed_bytes() {
        0 => format!("{} intact", rough_size(it.intact_bytes)),
        bytes => format!("{} wrong", rough_size(bytes)),
    });
    (score.as_ref().map(|it| format!("{} {}", it.printed, it.unit)))
        .or(erased_by.map(|it| format!("erased by {}", it.name())))
        .or(verified)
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
        for (name, rates) in [("read", total.read), ("write", total.write)] {
            let Some(rates) = rates else { continue };
            let simulated = if total.is_simulated() { " simulated" } else { "" };
            let (bays, overlap) =
                (format!("{}{simulated}", total.drives.len()), percent(total.overlap));
            let (at_once, sum) = (show(rates.mb_per_s), show(Some(rates.sum_mb_per_s)));
            lines.push(vec![total.step.label(), bays, name.to_owned(), at_once, sum, overlap]);
        }
    }
    let columns = ["step", "bays", "I/O", ">all at once", ">sum of averages", ">overlap"];
    format!("Together (MB/s)\n{}", grid(&columns, lines))
}

fn section(section: &Section, page: &Page) -> String {
    let report = section.report;
    let cell = |line: &Line, column: usize| {
        let Some(row) = line.rows[column] else { return String::new() };
        let show = if report.metric == Metric::Iops { count } else { figure };
        let mut text = line.values[column].map_or(NOT_AVAILABLE.to_owned(), show);
        if let Some(share) =
            line.share(column).filter(|_| report.kind == ReportKind::Recovery && column > 0)
        {
            text += &format!(" ({})", percent(share));
        }
        format!("{text} {}", page.marks(row)).trim_end().to_owned()
    };
    let cells = |line: &Line| {
        [line.label()].into_iter().chain((0..report.steps.len()).map(|it| cell(line, it))).collect()
    };
    let names: Vec<_> = report.steps.iter().map(|name| format!(">{name}")).collect();
    let columns: Vec<_> = ["drive"].into_iter().chain(names.iter().map(String::as_str)).collect();
    let findings =
        section.lines.iter().filter_map(|line| Some((line.label(), line.finding.clone()?)));
    page.report(report, &grid(&columns, section.lines.iter().map(cells).collect()), findings)
}

fn curves(report: &Report, curves: &[Curve], page: &Page) -> String {
    let mut lines = Vec::new();
    for curve in curves {
        let mut label = curve.label();
        lines.extend(curve.levels.iter().map(|level| {
            let each: Vec<_> =
                level.each_mb_per_s.iter().map(|rate| format!("{rate:.0}")).collect();
            vec![
                std::mem::take(&mut label),
                level.bays.to_string(),
                figure(level.mb_per_s),
                figure(level.sum_mb_per_s),
                percent(level.efficiency),
                level.fairness().map(percent).unwrap_or_default(),
                each.join(" "),
            ]
        }));
    }
    let columns = ["step", ">bays", ">total", ">sum", ">efficiency", ">fairness", "each bay"];
    let findings = curves.iter().filter_map(|curve| Some((curve.label(), curve.finding()?)));
    page.report(report, &grid(&columns, lines), findings)
}

struct Page<'a> {
    columns: usize,
    /// Each distinct note once, numbered in the order of its first row.
    notes: indexmap::IndexSet<(&'a str, &'a str)>,
}

impl<'a> Page<'a> {
    fn new(results: &'a Results, columns: usize) -> Self {
        Self {
            columns,
            notes: results.rows.iter().flat_map(|row| &row.notes).map(Self::key).collect(),
        }
    }

    /// Wraps `text` after `lead`, with its later lines indented to match.
    fn paragraph(&self, lead: &str, text: &str) -> String {
        let indent = " ".repeat(lead.len());
        let options = textwrap::Options::new(self.columns.min(TEXT_COLUMNS))
            .initial_indent(lead)
            .subsequent_indent(&indent);
        textwrap::fill(
            &printable(text),
            options.word_splitter(textwrap::WordSplitter::NoHyphenation),
        )
    }

    /// A report's title and table, and then each finding after what it is about.
    fn report(
        &self,
        report: &Report,
        table: &str,
        findings: impl Iterator<Item = (String, String)>,
    ) -> String {
        let findings: String = findings
            .map(|(about, text)| format!("\n{}", self.paragraph("", &format!("{about}: {text}"))))
            .collect();
        let text =
            format!("{} ({})\n{table}\n{findings}", printable(title(report)), unit(report.metric));
        text.trim_end().to_owned()
    }

    fn key(note: &Note) -> (&str, &str) {
        (&note.code, &note.text)
    }

    fn marks(&self, row: &Row) -> String {
        let mut numbers: Vec<_> =
            row.notes.iter().filter_map(|it| self.notes.get_index_of(&Self::key(it))).collect();
        numbers.sort_unstable();
        let numbers: Vec<_> = numbers.iter().map(|index| (index + 1).to_string()).collect();
        if numbers.is_empty() { String::new() } else { format!("[{}]", numbers.join(",")) }
    }

    fn footnotes(&self) -> String {
        let note = |(number, (code, text))| {
            self.paragraph(&format!(" [{number}] "), &format!("{code}: {text}"))
        };
        let lines: Vec<_> = (1..).zip(self.notes.iter().copied()).map(note).collect();
        format!("Notes\n{}", lines.join("\n"))
    }
}
