//! What every page has, and the pieces that several share.

use std::sync::LazyLock;
use std::time::SystemTime;

use axum::http::{StatusCode, header};
use axum::response::{Html, IntoResponse, Response};
use maud::{Markup, html};
use ssdrig_model::health::{Health, Standing};
use ssdrig_model::run::Summary;
use ssdrig_model::text::counted;
use ssdrig_report::html::{Shell, Text, badge, prose};
use ssdrig_report::{lists, words};

use crate::Error;

static SHELL: LazyLock<Shell> =
    LazyLock::new(|| Shell::with(include_str!("dashboard.css"), include_str!("live.js")));

const TABS: [(&str, &str); 5] = [
    ("Now", "/"),
    ("Queue", "/queue"),
    ("Hosts", "/hosts"),
    ("Runs", "/runs"),
    ("Campaigns", "/campaigns"),
];

pub(super) const NO_HOSTS: &str =
    "No machine has joined yet. Start `ssdrig agent` here, or run `ssdrig token join` for another.";

pub(super) struct Page {
    /// The one that it is under.
    pub tab: &'static str,
    pub title: String,
    /// Whether it can change.
    pub is_live: bool,
    pub body: Markup,
}

impl Page {
    pub fn live(tab: &'static str, title: impl Into<String>, body: Markup) -> Self {
        Self { tab, title: title.into(), is_live: true, body }
    }
}

impl IntoResponse for Page {
    fn into_response(self) -> Response {
        let body = html! {
            nav {
                b { "ssdrig" }
                @for (tab, path) in TABS { a href=(path) aria-current=[(tab == self.tab).then_some("page")] { (tab) } }
            }
            p #trouble role="alert" hidden {}
            main data-live[self.is_live] { (self.body) }
        };
        Html(SHELL.page(&format!("{} · ssdrig", self.title), body)).into_response()
    }
}

/// Why there is no page.
pub(super) struct Problem(Error);

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        Self(error)
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let (status, title) = match self.0 {
            Error::Unauthenticated(_) => (StatusCode::UNAUTHORIZED, "Sign in"),
            Error::Forbidden(_) => (StatusCode::FORBIDDEN, "Not allowed"),
            Error::NotFound(_) => (StatusCode::NOT_FOUND, "Not found"),
            Error::Damaged(_) => (StatusCode::INTERNAL_SERVER_ERROR, "Damaged"),
            Error::Exhausted(_) => (StatusCode::SERVICE_UNAVAILABLE, "Too large"),
            _ => (StatusCode::INTERNAL_SERVER_ERROR, "Something went wrong"),
        };
        let body = html! {
            main {
                h1 { (title) }
                p { (prose(&self.0.to_string())) }
                @if status == StatusCode::NOT_FOUND { a href="/" { "Back to the lab" } }
            }
        };
        let challenge =
            (status == StatusCode::UNAUTHORIZED).then_some([(header::WWW_AUTHENTICATE, "Bearer")]);
        (status, challenge, Html(SHELL.page(title, body))).into_response()
    }
}

pub(super) fn with_query(path: &str, query: impl serde::Serialize) -> String {
    format!("{path}?{}", serde_urlencoded::to_string(query).expect("its values are plain"))
}

pub(super) fn drive_link(address: &str, text: &str) -> Markup {
    html! { a href=(with_query("/drive", [("address", address)])) { (Text(text)) } }
}

pub(super) fn run_link(id: impl std::fmt::Display) -> Markup {
    html! { a href={ "/runs/" (id) } { (id) } }
}

pub(super) fn simulated(is_simulated: bool) -> Markup {
    html! { @if is_simulated { " " span.simulated { "simulated" } } }
}

pub(super) fn nothing(text: &str) -> Markup {
    html! { p.nothing { (prose(text)) } }
}

pub(super) fn table(columns: &[&str], rows: Markup) -> Markup {
    html! { .scrolls { table.full { thead { tr { @for name in columns { th { (name) } } } } tbody { (rows) } } } }
}

pub(super) fn ago(time: SystemTime) -> Markup {
    let text = match time.elapsed().unwrap_or_default().as_secs() / 60 {
        0 => "just now".to_owned(),
        minutes @ ..120 => format!("{minutes} min ago"),
        minutes @ ..2880 => format!("{} h ago", minutes / 60),
        _ => words::local_time(time),
    };
    html! { time title=(words::local_time(time)) { (text) } }
}

/// Each of the `runs` has a word for where it stands.
pub(super) fn runs_table<'a>(runs: impl IntoIterator<Item = (&'a Summary, &'a str)>) -> Markup {
    let rows = html! {
        @for (run, standing) in runs {
            tr {
                td { (run_link(run.id)) }
                td { (badge(standing)) }
                td { (Text(&run.plan)) @if run.priority != 0 { span.faint { " priority " (run.priority) } } }
                td {
                    @match &run.drives[..] {
                        [only] if run.bays == 1 => { (Text(only)) }
                        _ => { span title=(Text(drive_names(run))) { (counted(run.bays as usize, "drive")) } }
                    }
                    (simulated(run.simulated))
                }
                td { (Text(run.submitter.as_deref().unwrap_or("a local run"))) }
                td { (ago(run.submitted)) }
                td.long {
                    @if run.reason.is_some() { div { (worst_reason(run)) } }
                    @if let Some(waiting) = &run.waiting { div { (prose(waiting)) } }
                }
            }
        }
    };
    table(&["run", "state", "plan", "on", "by", "submitted", "why"], rows)
}

fn drive_names(run: &Summary) -> String {
    let names = run.drives.join(", ");
    match lists::unnamed_drives(run) {
        0 => names,
        more => format!("{names}, and {more} more on the run's page"),
    }
}

/// The worst reason why `run` does not pass, with a link to the others.
pub(super) fn worst_reason(run: &Summary) -> Markup {
    html! {
        (prose(run.reason.as_deref().unwrap_or_default()))
        (more_reasons(run.more_reasons as usize, &format!("/runs/{}", run.id)))
    }
}

/// Follows a reason, and links to the page that has `count` others.
pub(super) fn more_reasons(count: usize, link: &str) -> Markup {
    html! { @if count > 0 { ", " a href=(link) { "and " (counted(count, "more reason")) } } }
}

/// Follows a list that was cut, and links to the page that has the `count` others. `noun` is singular.
pub(super) fn more(count: usize, noun: &str, link: &str) -> Markup {
    html! { @if count > 0 { p.faint { a href=(link) { "and " (counted(count, &format!("more {noun}"))) } } } }
}

pub(super) fn standing(run: &Summary) -> &'static str {
    words::standing(run.state, run.outcome.or(run.failure))
}

pub(super) fn health(health: Option<&Health>) -> Markup {
    let Some(health) = health.filter(|it| it.standing() != Standing::Unknown) else {
        return html! { span.faint { "unknown" } };
    };
    let errors = health
        .media_errors
        .filter(|count| *count > 0)
        .map(|count| counted(count as usize, "media error"));
    let facts = [
        health.wear_percent().map(|it| format!("{it:.0}% worn")),
        health.temperature_c.map(|it| format!("{it} °C")),
        errors,
    ];
    html! { (badge(health.standing().name())) " " span.faint { (Vec::from_iter(facts.into_iter().flatten()).join(", ")) } }
}
