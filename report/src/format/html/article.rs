//! The layout of a report on a page. The answer comes first: what failed, or else the key figures.
//! The findings, the charts and the tables follow, and a long report has contents and folds.

use indexmap::IndexMap;
use maud::{Markup, html};

use super::{Text, chart_figure, prose, tone_class};
use crate::chart::{Chart, Topic};
use crate::display::{printable_lines, unit_after_figure};
use crate::document::{Document, FailedGate, Finding, Footnote, KeyFigure, Section, Warning};
use crate::format::Reportable;
use crate::status::Tone;
use crate::table::{Content, TableCell};

/// A cell's text may wrap if it is longer than this.
const LONG_CELL_BYTES: usize = 40;

/// A list shows this many failures, warnings or findings, and folds the rest away.
const MAX_UNFOLDED_ITEMS: usize = 4;

/// A report is long if it has more charts and tables than this.
const MAX_SHORT_REPORT_ITEMS: usize = 8;

/// The contents name at most this many parts.
const MAX_CONTENTS_ENTRIES: usize = 16;

/// A titled part of the page.
struct Part {
    title: String,
    body: Markup,
    /// Whether a long report hides the part until its title is clicked.
    is_folded: bool,
}

/// Renders a report without the page around it, so that the dashboard can put the report in a page
/// of its own.
pub fn article(report: &dyn Reportable) -> Markup {
    let document = report.document();
    let charts = report.charts();
    let key_figures = report.key_figures();
    let table_count = document.sections.iter().filter(|it| !it.table.is_empty()).count();
    let is_long = charts.len() + table_count > MAX_SHORT_REPORT_ITEMS;
    let parts = parts(&document, &charts, is_long);
    let findings = document.findings();
    // A warning that judges a drive is part of the answer, and any other qualifies the answer.
    let (caveats, verdicts): (Vec<_>, Vec<_>) =
        document.page_warnings().into_iter().partition(|warning| warning.tone == Tone::Neutral);
    html! {
        h1 {
            (Text(&document.title))
            @if let Some(status) = document.page_status() { " " (status) }
        }
        @for paragraph in &document.introduction { p.lead { (prose(paragraph)) } }
        (with_rest_folded(&verdicts, "warnings", |it| warning(it)))
        (with_rest_folded(&document.failed_gates, "failed gates", failed_gate))
        @if !key_figures.is_empty() {
            .key-figures { @for figure in &key_figures { (key_figure(figure)) } }
        }
        (with_rest_folded(&caveats, "warnings", |it| warning(it)))
        @if !findings.is_empty() {
            .findings { (with_rest_folded(&findings, "findings", |it| finding(it))) }
        }
        @if is_long { (contents(&parts)) }
        @for chart in charts.iter().filter(|chart| chart.topic == Topic::Overall) {
            (chart_figure(chart))
        }
        @for (index, part) in parts.iter().enumerate() {
            @if is_long && part.is_folded {
                details.part id={ "part-" (index) } {
                    summary { h2 { (Text(&part.title)) } }
                    (part.body)
                }
            } @else {
                section id={ "part-" (index) } { h2 { (Text(&part.title)) } (part.body) }
            }
        }
    }
}

fn parts(document: &Document, charts: &[Chart], is_long: bool) -> Vec<Part> {
    let open = |title: &str, body| Part { title: title.to_owned(), body, is_folded: false };
    let folded = |title: &str, body| Part { is_folded: true, ..open(title, body) };
    let shown = || document.sections.iter().filter(|section| !section.table.is_empty());

    let mut parts = Vec::new();
    for section in shown().filter(|section| section.is_verdict) {
        parts.push(open(&section.title, table(section)));
    }

    let mut by_topic: IndexMap<&Topic, Vec<Markup>> = IndexMap::new();
    for chart in charts.iter().filter(|chart| chart.topic != Topic::Overall) {
        by_topic.entry(&chart.topic).or_default().push(chart_figure(chart));
    }
    by_topic
        .sort_by_cached_key(|topic, _| (matches!(topic, Topic::Drive(_)), **topic != Topic::Tests));
    let drive_count = by_topic.keys().filter(|topic| matches!(topic, Topic::Drive(_))).count();
    let mut drive_parts = Vec::new();
    for (topic, figures) in by_topic {
        let body = html! { @for figure in figures { (figure) } };
        match topic {
            Topic::Drive(_) if drive_count == 1 => parts.push(open("Through the run", body)),
            Topic::Drive(name) => drive_parts.push(folded(name, body)),
            Topic::Curves => parts.push(open("Curves", body)),
            Topic::Tests | Topic::Overall => parts.push(open("Tests", body)),
        }
    }

    for section in shown().filter(|section| !section.is_verdict && !section.is_detail) {
        parts.push(open(&section.title, table(section)));
    }
    if !document.footnotes.is_empty() {
        parts.push(open("Notes", footnotes(&document.footnotes)));
    }
    if !drive_parts.is_empty() {
        parts.push(open("Charts of each drive", subparts(&drive_parts, is_long)));
    }

    let details = shown().filter(|section| section.is_detail);
    let details: Vec<Part> = details.map(|it| open(&it.title, table(it))).collect();
    if !details.is_empty() {
        parts.push(folded("Every step", subparts(&details, is_long)));
    }
    let mut appendix: Vec<Part> =
        document.appendix.iter().map(|it| open(&it.title, table(it))).collect();
    for block in &document.code_blocks {
        appendix.push(open(&block.title, html! { pre { (printable_lines(&block.text)) } }));
    }
    if !appendix.is_empty() {
        parts.push(folded("How it was run", subparts(&appendix, is_long)));
    }
    parts
}

fn subparts(parts: &[Part], is_long: bool) -> Markup {
    html! {
        @for part in parts {
            @if is_long && part.is_folded {
                details { summary { h3 { (Text(&part.title)) } } (part.body) }
            } @else {
                h3 { (Text(&part.title)) }
                (part.body)
            }
        }
    }
}

fn contents(parts: &[Part]) -> Markup {
    html! {
        nav.contents aria-label="Contents" {
            b { "Contents" }
            @for (index, part) in parts.iter().enumerate().take(MAX_CONTENTS_ENTRIES) {
                a href={ "#part-" (index) } { (Text(&part.title)) }
            }
        }
    }
}

/// Renders the first few of `items`, and the others behind a line that counts them.
fn with_rest_folded<T>(items: &[T], plural_noun: &str, render: impl Fn(&T) -> Markup) -> Markup {
    let is_short = items.len() <= MAX_UNFOLDED_ITEMS + 1;
    let (shown, rest) = items.split_at(if is_short { items.len() } else { MAX_UNFOLDED_ITEMS });
    html! {
        @for item in shown { (render(item)) }
        @if !rest.is_empty() {
            details.more {
                summary { (rest.len()) " more " (plural_noun) }
                @for item in rest { (render(item)) }
            }
        }
    }
}

fn failed_gate(gate: &FailedGate) -> Markup {
    html! {
        .failed-gate {
            .measured {
                p.value { (gate.figure) " " small { (Text(unit_after_figure(&gate.unit))) } }
                p { "It needs " b { (gate.limit) } }
            }
            div {
                p { b { (Text(&gate.drive)) " failed the gate on " code { (Text(&gate.step)) } } }
                p { (prose(&gate.reason)) " " (gate.notes) }
            }
        }
    }
}

fn warning(warning: &Warning) -> Markup {
    html! { p.doubt.(tone_class(warning.tone)) { b { (warning.label) ": " } (prose(&warning.text)) } }
}

fn key_figure(figure: &KeyFigure) -> Markup {
    html! {
        div {
            p.label { (Text(&figure.label)) }
            p.value { (figure.value) " " small { (Text(unit_after_figure(&figure.unit))) } }
            @if let Some((name, pen)) = &figure.leader {
                p {
                    svg width="10" height="10" aria-hidden="true" {
                        rect width="10" height="10" rx="2" fill=(pen.colour.hex()) {}
                    }
                    " " (Text(name))
                }
            }
            @for detail in &figure.details { p { small { (Text(detail)) } } }
            @if !figure.note_codes.is_empty() {
                p.unsure { "See the notes: " (Text(figure.note_codes.join(", "))) }
            }
        }
    }
}

fn finding(finding: &Finding) -> Markup {
    html! { p { b { (Text(&finding.subject)) ": " } (prose(&finding.text)) } }
}

fn footnotes(footnotes: &[Footnote]) -> Markup {
    html! {
        ol.notes {
            @for footnote in footnotes {
                li {
                    b { (Text(&footnote.code)) ": " }
                    (prose(&footnote.text)) " "
                    small { (Text(&footnote.locations)) }
                }
            }
        }
    }
}

fn table(section: &Section) -> Markup {
    let columns = section.table.filled_columns_without_sparklines();
    html! {
        .scrolls {
            table {
                thead {
                    tr {
                        @for filled in &columns {
                            @let has_figures = filled.column.content == Content::Figures;
                            th.number[has_figures] { (Text(&filled.column.title)) }
                        }
                    }
                }
                tbody {
                    @for row in section.table.rows() {
                        tr {
                            @for filled in &columns {
                                (cell(&row[filled.index], filled.column.content))
                            }
                        }
                    }
                }
            }
        }
        @for remark in &section.remarks {
            p { small { (prose(remark)) } }
        }
    }
}

fn cell(cell: &TableCell, content: Content) -> Markup {
    match cell {
        TableCell::Badge(badge) => html! { td { (badge) } },
        TableCell::Text(text) if content == Content::Figures => {
            html! { td.number { (Text(text)) } }
        }
        TableCell::Text(text) if text.len() > LONG_CELL_BYTES => html! { td.long { (Text(text)) } },
        TableCell::Text(text) => html! { td { (Text(text)) } },
    }
}
