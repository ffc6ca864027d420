//! Wraps a page's content in a whole HTML document, with the style sheet, the script and the
//! navigation bar. This module also renders the page for a request that has failed.

use std::sync::LazyLock;

use axum::body::Body;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use maud::{Markup, html};
use ssdrig_report::display::{as_sentence, printable_lines};
use ssdrig_report::html::{PageTemplate, Text, prose};

use super::handler::Visitor;
use super::widgets::sign_in_link;
use crate::error::Error;

static TEMPLATE: LazyLock<PageTemplate> =
    LazyLock::new(|| PageTemplate::new(include_str!("dashboard.css"), include_str!("live.js")));

/// The text of an error that axum has made is no longer than this.
const MAX_REJECTION_BYTES: usize = 4096;

/// A link in the navigation bar. Most pages belong to one tab.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Tab {
    Now,
    Queue,
    Hosts,
    Runs,
    Campaigns,
}

impl Tab {
    /// Every tab, with its label and its path.
    const ALL: [(Self, &str, &str); 5] = [
        (Self::Now, "Now", "/"),
        (Self::Queue, "Queue", "/queue"),
        (Self::Hosts, "Hosts", "/hosts"),
        (Self::Runs, "Runs", "/runs"),
        (Self::Campaigns, "Campaigns", "/campaigns"),
    ];
}

/// One page of the dashboard, which a handler returns as its response.
#[derive(Clone)]
pub(super) struct HtmlPage {
    tab: Option<Tab>,
    title: String,
    /// Whether `live.js` fetches the page again every few seconds.
    pub is_refreshed: bool,
    content: Markup,
}

impl HtmlPage {
    /// Makes a page that the browser keeps up to date.
    pub fn refreshed(tab: Tab, title: impl Into<String>, content: Markup) -> Self {
        Self { is_refreshed: true, ..Self::unchanging(tab, title, content) }
    }

    /// Makes a page that the browser fetches only once.
    pub fn unchanging(tab: Tab, title: impl Into<String>, content: Markup) -> Self {
        Self { tab: Some(tab), ..Self::outside_tabs(title, content) }
    }

    /// Makes an unchanging page that belongs to no tab.
    pub fn outside_tabs(title: impl Into<String>, content: Markup) -> Self {
        Self { tab: None, title: title.into(), is_refreshed: false, content }
    }

    fn into_document(self, visitor: Option<&Visitor>) -> String {
        let body = html! {
            @if let Some(visitor) = visitor {
                (render_navigation(self.tab, visitor))
                // `live.js` shows this banner when it cannot refresh the page.
                p #trouble role="alert" hidden {}
            }
            main data-live[self.is_refreshed] { (self.content) }
        };
        TEMPLATE.page(&format!("{} · ssdrig", self.title), body)
    }
}

/// The response has no body until [`finish_page`] gives it one.
impl IntoResponse for HtmlPage {
    fn into_response(self) -> Response {
        axum::Extension(self).into_response()
    }
}

/// Turns a response's [`HtmlPage`] into its body. An error that axum has made itself, such as for a
/// query that it cannot read, gets a page too.
pub(super) async fn finish_page(response: Response) -> Response {
    let (mut head, body) = response.into_parts();
    let page = match head.extensions.remove::<HtmlPage>() {
        Some(page) => page,
        None if head.status.is_client_error() => {
            let text = axum::body::to_bytes(body, MAX_REJECTION_BYTES).await.unwrap_or_default();
            rejection_page(head.status, &String::from_utf8_lossy(&text))
        }
        None => return Response::from_parts(head, body),
    };

    let document = page.into_document(head.extensions.get());
    head.headers.remove(header::CONTENT_LENGTH);
    head.headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("text/html; charset=utf-8"));
    Response::from_parts(head, Body::from(document))
}

fn rejection_page(status: StatusCode, text: &str) -> HtmlPage {
    if status == StatusCode::METHOD_NOT_ALLOWED {
        let message = "This address does not take that kind of request. Nothing has changed.";
        return error_page("Not here", message);
    }
    let cause = text.trim_start_matches("Failed to deserialize query string: ");
    error_page("There is a mistake", &format!("The address cannot be read ({cause})."))
}

fn render_navigation(current: Option<Tab>, visitor: &Visitor) -> Markup {
    html! {
        nav.tabs {
            b { "ssdrig" }
            @for (tab, label, path) in Tab::ALL {
                @let is_current = if Some(tab) == current { Some("page") } else { None };
                a href=(path) aria-current=[is_current] { (label) }
            }
            @if visitor.may_submit() { a.new-run href="/submit" { "New run" } }
            form role="search" action="/search" {
                input type="search" name="words" placeholder="Search" aria-label="Search the lab";
            }
            .who {
                @if visitor.session.is_some() {
                    span { b { (Text(visitor.name())) } " " (visitor.role_name()) }
                } @else {
                    span title={ "As " (Text(visitor.name())) } { "read-only" }
                    (sign_in_link(visitor))
                }
                form method="post" action="/sign-out" { button { "Sign out" } }
            }
        }
    }
}

fn error_page(title: &str, message: &str) -> HtmlPage {
    let content = html! {
        h1 { (title) }
        @if message.contains('\n') {
            pre { (printable_lines(message)) }
        } @else {
            p { (prose(&as_sentence(message))) }
        }
        a href="/" data-goes-back { "Go back" }
    };
    HtmlPage::outside_tabs(title, content)
}

/// The page that explains why a request has failed, with the HTTP status that fits the error.
pub(super) struct ErrorPage(Error);

impl From<Error> for ErrorPage {
    fn from(error: Error) -> Self {
        Self(error)
    }
}

impl IntoResponse for ErrorPage {
    fn into_response(self) -> Response {
        let Self(error) = self;
        let (status, title) = match error {
            Error::Invalid(_) => (StatusCode::BAD_REQUEST, "There is a mistake"),
            Error::Unauthenticated(_) => (StatusCode::UNAUTHORIZED, "Sign in"),
            Error::Forbidden(_) => (StatusCode::FORBIDDEN, "Not allowed"),
            Error::NotFound(_) => (StatusCode::NOT_FOUND, "Not found"),
            Error::FailedPrecondition(_) | Error::Refused(_) | Error::NameTaken(_) => {
                (StatusCode::CONFLICT, "That was not done")
            }
            Error::HostUnavailable(_) => {
                (StatusCode::SERVICE_UNAVAILABLE, "The host did not answer")
            }
            Error::Damaged(_) => (StatusCode::INTERNAL_SERVER_ERROR, "Damaged"),
            Error::LimitReached(_) => (StatusCode::SERVICE_UNAVAILABLE, "A limit was reached"),
            Error::NoCoordinator | Error::Stopping | Error::Internal(_) => {
                (StatusCode::INTERNAL_SERVER_ERROR, "Something went wrong")
            }
        };
        (status, error_page(title, &error.to_string())).into_response()
    }
}
