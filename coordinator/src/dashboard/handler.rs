//! What the dashboard's request handlers share: their types, and the limits on how many of them
//! render at once.
//!
//! A run's report has limits of its own, in [`report_threads`](super::report_threads).

use axum::Extension;
use axum::response::{IntoResponse, Response};
use tokio::sync::Semaphore;

use super::layout::ErrorPage;
use crate::error::Error;
use crate::service::{Viewer, run_blocking};

/// Two pages are rendered at a time, and other requests wait. That limits the CPU time that
/// browsers can take from the lab, however many there are.
static PAGE_PERMITS: Semaphore = Semaphore::const_new(2);

/// `/metrics` has a permit of its own, so that a scrape never waits behind pages.
static METRICS_PERMITS: Semaphore = Semaphore::const_new(1);

/// Extracts the viewer that [`require_viewer`](super::sign_in::require_viewer) has attached to a
/// request.
pub(super) type SignedIn = Extension<Viewer>;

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
