//! A report as one HTML page that needs no other file. The dashboard builds its own pages from the
//! same components.
//!
//! Charts are drawn as SVG when the page is made, so they print sharply, follow the reader's theme,
//! and need no script.

mod svg;

use std::sync::LazyLock;

use base64::prelude::{BASE64_STANDARD, Engine};
use maud::{DOCTYPE, Markup, PreEscaped, Render, html};
use sha2::{Digest, Sha256};
use ssdrig_model::text::printable;

pub use self::svg::{chart_figure, sparkline};
use crate::chart::Chart;
use crate::display::printable_lines;
use crate::document::{Document, Finding, Footnote, Fragment, Section, split_at_backticks};
use crate::status::{Badge, Tone};
use crate::table::{Content, TableCell};

/// A cell's text may wrap if it is longer than this.
const LONG_CELL_BYTES: usize = 40;

const FAVICON_URL: &str = "data:image/svg+xml,\
    %3Csvg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 16 16'%3E\
    %3Cpath d='M1 4h6l2 8h6' fill='none' stroke='%230072b2' stroke-width='3'/%3E%3C/svg%3E";

/// What surrounds the body of a page: its style sheet, its script, and a content security policy
/// that lets no other script run.
#[derive(Debug)]
pub struct PageTemplate {
    style: String,
    script: String,
    security_policy: String,
}

impl PageTemplate {
    /// Makes a template that has a report's own style and script, followed by the extra ones.
    pub fn new(extra_style: &str, extra_script: &str) -> Self {
        let style = [include_str!("page.css"), extra_style].concat();
        let script = [include_str!("save.js"), extra_script].concat();
        let script_hash = BASE64_STANDARD.encode(Sha256::digest(&script));
        let security_policy = format!(
            "default-src 'none'; style-src 'unsafe-inline'; script-src 'sha256-{script_hash}'; \
             img-src data:; connect-src 'self'; form-action 'self'; base-uri 'none'"
        );
        Self { style, script, security_policy }
    }

    /// Returns the whole HTML document for a page with this `title` and `body`.
    pub fn page(&self, title: &str, body: Markup) -> String {
        let page = html! {
            (DOCTYPE)
            html lang="en" {
                head {
                    meta charset="utf-8";
                    meta name="viewport" content="width=device-width, initial-scale=1";
                    meta http-equiv="Content-Security-Policy" content=(self.security_policy);
                    title { (Text(title)) }
                    link rel="icon" href=(FAVICON_URL);
                    style { (PreEscaped(&self.style)) }
                }
                body {
                    (body)
                    script type="module" { (PreEscaped(&self.script)) }
                }
            }
        };
        page.into_string() + "\n"
    }
}

/// Text that came from a user or a drive. It is rendered with its control characters spelt out, as
/// well as with HTML's usual escapes.
#[derive(Debug)]
pub struct Text<T>(pub T);

impl<T: AsRef<str>> Render for Text<T> {
    fn render_to(&self, buffer: &mut String) {
        printable(self.0.as_ref()).render_to(buffer);
    }
}

impl Render for Badge {
    /// Renders the badge. Its colour and its sign only repeat what its text says.
    fn render(&self) -> Markup {
        let Self { text, tone } = *self;
        let tone_class = match tone {
            Tone::Good => "good",
            Tone::Bad => "bad",
            Tone::Unsure => "unsure",
            Tone::Active => "active",
            Tone::Neutral => "quiet",
        };
        html! { span.badge.(tone_class) { (Text(text)) } }
    }
}

/// Renders a sentence, with the names that it has between backticks as code.
pub fn prose(sentence: &str) -> Markup {
    html! {
        @for fragment in split_at_backticks(sentence) {
            @match fragment {
                Fragment::Text(text) => { (Text(text)) }
                Fragment::Code(name) => { code { (Text(name)) } }
            }
        }
    }
}

/// Renders a report as a whole page.
pub(super) fn render(document: &Document, charts: &[Chart]) -> String {
    static TEMPLATE: LazyLock<PageTemplate> = LazyLock::new(|| PageTemplate::new("", ""));
    TEMPLATE.page(&document.title, html! { main { (article(document, charts)) } })
}

/// Renders a report without the page around it, so that the dashboard can put the report in a page
/// of its own.
pub fn article(document: &Document, charts: &[Chart]) -> Markup {
    let findings = document.findings();
    let (verdicts, other_sections): (Vec<_>, Vec<_>) =
        document.sections_in_page_order().into_iter().partition(|section| section.is_verdict);
    html! {
        h1 {
            (Text(&document.title))
            @if let Some(status) = document.status { " " (status) }
        }
        @for paragraph in &document.introduction {
            p.lead { (Text(paragraph)) }
        }
        @for warning in &document.warnings {
            p.doubt { b { (warning.label) ": " } (prose(&warning.text)) }
        }

        @if !findings.is_empty() { (render_findings(&findings)) }
        @for section in verdicts { (render_section(section)) }
        @if !document.footnotes.is_empty() { (render_footnotes(&document.footnotes)) }
        @if !charts.is_empty() {
            h2 { "Charts" }
            @for chart in charts { (chart_figure(chart)) }
        }

        @for section in other_sections { (render_section(section)) }
        @for block in &document.code_blocks {
            h2 { (Text(&block.title)) }
            pre { (printable_lines(&block.text)) }
        }
    }
}

fn render_findings(findings: &[&Finding]) -> Markup {
    html! {
        h2 { "Findings" }
        ul.findings {
            @for finding in findings {
                li { b { (Text(&finding.subject)) ": " } (prose(&finding.text)) }
            }
        }
    }
}

fn render_footnotes(footnotes: &[Footnote]) -> Markup {
    html! {
        h2 { "Notes" }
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

fn render_section(section: &Section) -> Markup {
    let columns = section.table.filled_columns_without_sparklines();
    html! {
        h2 { (Text(&section.title)) }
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
                                (render_cell(&row[filled.index], filled.column.content))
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

fn render_cell(cell: &TableCell, content: Content) -> Markup {
    match cell {
        TableCell::Badge(badge) => html! { td { (badge) } },
        TableCell::Text(text) if content == Content::Figures => {
            html! { td.number { (Text(text)) } }
        }
        TableCell::Text(text) if text.len() > LONG_CELL_BYTES => html! { td.long { (Text(text)) } },
        TableCell::Text(text) => html! { td { (Text(text)) } },
    }
}
