//! A page that needs no other file, and the parts that the dashboard's pages share with it.
//!
//! Charts are SVG that is drawn here. So they print sharply, follow the reader's theme, and need no script.

mod svg;

use std::sync::LazyLock;

use base64::prelude::{BASE64_STANDARD, Engine};
use maud::{DOCTYPE, Markup, PreEscaped, Render, html};
use sha2::{Digest, Sha256};
use ssdrig_model::text::printable;

pub use self::svg::{figure, sparkline};
use crate::chart::Chart;
use crate::document::{COURSE, Content, Document, Footnote, Section, pieces};
use crate::words::printable_lines;

/// Past this many bytes, a cell may wrap.
const LONG_CELL: usize = 40;

const ICON: &str = "data:image/svg+xml,\
    %3Csvg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 16 16'%3E\
    %3Cpath d='M1 4h6l2 8h6' fill='none' stroke='%230072b2' stroke-width='3'/%3E%3C/svg%3E";

/// The style and the script of some pages, and the policy that lets them run nothing else.
#[derive(Debug)]
pub struct Shell {
    style: String,
    script: String,
    policy: String,
}

impl Shell {
    /// That of a report, with more.
    pub fn with(style: &str, script: &str) -> Self {
        let style = [include_str!("page.css"), style].concat();
        let script = [include_str!("save.js"), script].concat();
        let hash = BASE64_STANDARD.encode(Sha256::digest(&script));
        let policy = format!(
            "default-src 'none'; style-src 'unsafe-inline'; script-src 'sha256-{hash}'; \
             img-src data:; connect-src 'self'; form-action 'self'; base-uri 'none'"
        );
        Self { style, script, policy }
    }

    pub fn page(&self, title: &str, body: Markup) -> String {
        let page = html! {
            (DOCTYPE)
            html lang="en" {
                head {
                    meta charset="utf-8";
                    meta name="viewport" content="width=device-width, initial-scale=1";
                    meta http-equiv="Content-Security-Policy" content=(self.policy);
                    title { (Text(title)) }
                    link rel="icon" href=(ICON);
                    style { (PreEscaped(&self.style)) }
                }
                body { (body) script type="module" { (PreEscaped(&self.script)) } }
            }
        };
        page.0 + "\n"
    }
}

/// Text from a user or a drive.
#[derive(Debug)]
pub struct Text<T>(pub T);

impl<T: AsRef<str>> Render for Text<T> {
    fn render_to(&self, buffer: &mut String) {
        printable(self.0.as_ref()).render_to(buffer);
    }
}

pub(super) fn render(document: &Document, charts: &[Chart]) -> String {
    static SHELL: LazyLock<Shell> = LazyLock::new(|| Shell::with("", ""));
    SHELL.page(&document.title, html! { main { (article(document, charts)) } })
}

pub fn article(document: &Document, charts: &[Chart]) -> Markup {
    let Document { title, standing, lead, doubts, notes, appendix, listings, .. } = document;
    html! {
        h1 { (Text(title)) @if let Some(standing) = standing { " " (badge(standing)) } }
        @for line in lead { p.lead { (Text(line)) } }
        @for (word, doubt) in doubts { p.doubt { b { (word) ": " } (prose(doubt)) } }
        @if document.findings().next().is_some() {
            h2 { "Findings" }
            ul.findings {
                @for (about, finding) in document.findings() { li { b { (Text(about)) ": " } (prose(finding)) } }
            }
        }
        @if !notes.is_empty() {
            h2 { "Notes" }
            ol.notes {
                @for Footnote { code, text, places } in notes {
                    li { b { (Text(code)) ": " } (prose(text)) " " small { (Text(places)) } }
                }
             }
        }
        @if !charts.is_empty() { h2 { "Charts" } }
        @for chart in charts { (figure(chart)) }
        @for section in document.tables().chain(appendix) { (table(section)) }
        @for code in listings { h2 { (Text(&code.title)) } pre { (printable_lines(&code.text)) } }
    }
}

/// A state, which its colour and its sign only repeat.
pub fn badge(word: &str) -> Markup {
    let tone = match word.split(' ').next().unwrap_or_default() {
        "pass" | "passed" | "good" => "good",
        "fail" | "failed" | "failing" | "quarantined" | "missing" | "offline" => "bad",
        "inconclusive" | "refused" | "doubtful" | "unready" | "stuck" => "unsure",
        "running" | "busy" | "held" | "under" => "active",
        _ => "quiet",
    };
    html! { span.badge.(tone) { (Text(word)) } }
}

pub fn prose(sentence: &str) -> Markup {
    html! {
        @for (piece, is_name) in pieces(sentence) {
            @if is_name { code { (Text(piece)) } } @else { (Text(piece)) }
        }
    }
}

fn table(section: &Section) -> Markup {
    let columns = section.columns_but(&[COURSE]);
    html! {
        h2 { (Text(&section.title)) }
        .scrolls { table {
            thead { tr { @for it in &columns { th.number[it.content == Content::Figures] { (Text(it.name)) } } } }
            tbody { @for row in &section.rows { tr {
                @for it in &columns {
                    @let cell = &row[it.index];
                    @match it.content {
                        Content::Verdicts if !cell.is_empty() => { td { (badge(cell)) } }
                        Content::Figures => { td.number { (Text(cell)) } }
                        _ if cell.len() > LONG_CELL => { td.long { (Text(cell)) } }
                        _ => { td { (Text(cell)) } }
                    }
                }
            } } }
        } }
        @for remark in &section.remarks { p { small { (prose(remark)) } } }
    }
}
