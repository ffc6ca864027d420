//! Wraps a page's content in a whole HTML document, with the style sheet, the script and the
//! navigation bar. This module also renders the page for a request that has failed.

use std::sync::LazyLock;

use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{Html, IntoResponse, Response};
use maud::{Markup, html};
use ssdrig_report::html::{PageTemplate, prose};

use crate::error::Error;

static TEMPLATE: LazyLock<PageTemplate> =
    LazyLock::new(|| PageTemplate::new(include_str!("dashboard.css"), include_str!("live.js")));

/// A link in the navigation bar. Each page belongs to one tab.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Tab {
    Now,
    Queue,
    Hosts,
    Runs,
    Campaigns,
}

impl Tab {
    const ALL: [Self; 5] = [Self::Now, Self::Queue, Self::Hosts, Self::Runs, Self::Campaigns];

    fn label(self) -> &'static str {
        match self {
            Self::Now => "Now",
            Self::Queue => "Queue",
            Self::Hosts => "Hosts",
            Self::Runs => "Runs",
            Self::Campaigns => "Campaigns",
        }
    }

    fn path(self) -> &'static str {
        match self {
            Self::Now => "/",
            Self::Queue => "/queue",
            Self::Hosts => "/hosts",
            Self::Runs => "/runs",
            Self::Campaigns => "/campaigns",
        }
    }
}

/// One page of the dashboard, which a handler returns as its response.
pub(super) struct HtmlPage {
    tab: Tab,
    title: String,
    /// Whether `live.js` fetches the page again every few seconds.
    is_refreshed: bool,
    content: Markup,
}

impl HtmlPage {
    /// Makes a page that the browser keeps up to date.
    pub fn refreshed(tab: Tab, title: impl Into<String>, content: Markup) -> Self {
        Self { tab, title: title.into(), is_refreshed: true, content }
    }

    /// Makes a page that the browser fetches only once.
    pub fn unchanging(tab: Tab, title: impl Into<String>, content: Markup) -> Self {
        Self { tab, title: title.into(), is_refreshed: false, content }
    }
}

impl IntoResponse for HtmlPage {
    fn into_response(self) -> Response {
        let body = html! {
            nav {
                b { "ssdrig" }
                @for tab in Tab::ALL {
                    @if tab == self.tab {
                        a href=(tab.path()) aria-current="page" { (tab.label()) }
                    } @else {
                        a href=(tab.path()) { (tab.label()) }
                    }
                }
            }
            // `live.js` shows this banner when it cannot refresh the page.
            p #trouble role="alert" hidden {}
            main data-live[self.is_refreshed] { (self.content) }
        };
        let title = format!("{} · ssdrig", self.title);
        Html(TEMPLATE.page(&title, body)).into_response()
    }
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
            Error::Unauthenticated(_) => (StatusCode::UNAUTHORIZED, "Sign in"),
            Error::Forbidden(_) => (StatusCode::FORBIDDEN, "Not allowed"),
            Error::NotFound(_) => (StatusCode::NOT_FOUND, "Not found"),
            Error::Damaged(_) => (StatusCode::INTERNAL_SERVER_ERROR, "Damaged"),
            Error::LimitReached(_) => (StatusCode::SERVICE_UNAVAILABLE, "Too large"),
            _ => (StatusCode::INTERNAL_SERVER_ERROR, "Something went wrong"),
        };
        let body = html! {
            main {
                h1 { (title) }
                p { (prose(&error.to_string())) }
                @if status == StatusCode::NOT_FOUND {
                    a href="/" { "Back to the lab" }
                }
            }
        };

        let mut response = (status, Html(TEMPLATE.page(title, body))).into_response();
        if status == StatusCode::UNAUTHORIZED {
            let scheme = HeaderValue::from_static("Bearer");
            response.headers_mut().insert(header::WWW_AUTHENTICATE, scheme);
        }
        response
    }
}
