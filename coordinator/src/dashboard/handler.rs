//! What the dashboard's request handlers share: their types, and the limits on how many of them
//! render at once.
//!
//! A run's report has limits of its own, in [`report_threads`](super::report_threads).

use std::ops::Deref;

use axum::Extension;
use axum::response::{IntoResponse, Response};
use ssdrig_model::run::RunSummary;
use tokio::sync::Semaphore;

use super::layout::ErrorPage;
use crate::error::Error;
use crate::service::{Session, Viewer, run_blocking};

/// Two pages are rendered at a time, and other requests wait. That limits the CPU time that
/// browsers can take from the lab, however many there are.
static PAGE_PERMITS: Semaphore = Semaphore::const_new(2);

/// `/metrics` has a permit of its own, so that a scrape never waits behind pages.
static METRICS_PERMITS: Semaphore = Semaphore::const_new(1);

/// Whoever has sent a request. Any visitor can do what a [`Viewer`] can.
#[derive(Debug, Clone)]
pub(super) struct Visitor {
    pub viewer: Viewer,
    /// A visitor without a session is read-only, whatever the role of its token.
    pub session: Option<Session>,
    /// The path and the query of the request, to which a form on its page comes back.
    pub path: String,
}

impl Deref for Visitor {
    type Target = Viewer;

    fn deref(&self) -> &Viewer {
        &self.viewer
    }
}

impl Visitor {
    pub fn may_submit(&self) -> bool {
        self.session.as_ref().is_some_and(|session| session.caller.clone().submitter().is_ok())
    }

    pub fn may_operate(&self) -> bool {
        self.session.as_ref().is_some_and(|session| session.caller.clone().operator().is_ok())
    }

    pub fn may_change(&self, run: &RunSummary) -> bool {
        self.may_operate() || (self.may_submit() && self.owns(run.submitter.as_deref()))
    }
}

/// Extracts the visitor that [`require_viewer`](super::sign_in::require_viewer) has attached to a
/// request.
pub(super) type SignedIn = Extension<Visitor>;

pub(super) type HttpResult = Result<Response, ErrorPage>;

/// Calls `render` on a thread that may block, as soon as few enough other pages are being rendered.
pub(super) async fn render_page<T: IntoResponse>(
    render: impl FnOnce() -> Result<T, Error> + Send + 'static,
) -> HttpResult {
    render_with_permit(&PAGE_PERMITS, render).await
}

/// Calls `render` on a thread that may block, as soon as no other scrape is in progress.
pub(super) async fn render_metrics<T: IntoResponse>(
    render: impl FnOnce() -> Result<T, Error> + Send + 'static,
) -> HttpResult {
    render_with_permit(&METRICS_PERMITS, render).await
}

async fn render_with_permit<T: IntoResponse>(
    permits: &'static Semaphore,
    render: impl FnOnce() -> Result<T, Error> + Send + 'static,
) -> HttpResult {
    let permit = permits.acquire().await;
    let response = run_blocking(move || {
        // The thread holds the permit, because it goes on rendering even if the client has left.
        let _permit = permit;
        Ok(render()?.into_response())
    });
    Ok(response.await?)
}
