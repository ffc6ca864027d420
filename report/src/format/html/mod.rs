//! A report as one HTML page that needs no other file. The dashboard builds its own pages from the
//! same components.
//!
//! Charts are drawn as SVG when the page is made, so they print sharply, follow the reader's theme,
//! and need no script.

mod article;
mod figure;

use std::sync::LazyLock;

use base64::prelude::{BASE64_STANDARD, Engine};
use maud::{DOCTYPE, Markup, PreEscaped, Render, html};
use sha2::{Digest, Sha256};
use ssdrig_model::text::printable;

pub use self::article::article;
pub use self::figure::{chart_figure, sparkline};
use super::Reportable;
use crate::chart::dark_theme_css;
use crate::document::{Fragment, split_at_backticks};
use crate::status::{Badge, Tone};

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
        let style = [include_str!("page.css"), &dark_theme_css(), extra_style].concat();
        let script = [include_str!("charts.js"), extra_script].concat();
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
        html! { span.badge.(tone_class(tone)) { (Text(text)) } }
    }
}

fn tone_class(tone: Tone) -> &'static str {
    match tone {
        Tone::Good => "good",
        Tone::Bad => "bad",
        Tone::Unsure => "unsure",
        Tone::Active => "active",
        Tone::Neutral => "quiet",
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
pub(super) fn render(report: &dyn Reportable) -> String {
    static TEMPLATE: LazyLock<PageTemplate> = LazyLock::new(|| PageTemplate::new("", ""));
    TEMPLATE.page(&report.title(), html! { main { (article(report)) } })
}
