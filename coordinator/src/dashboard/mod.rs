//! The lab's web pages, and `/metrics` for Prometheus.
//!
//! Each page is rendered here as whole HTML, and each change is a plain form that calls the service
//! layer. A small script, `live.js`, keeps a page fresh by fetching it again.
//!
//! | modules | what they have |
//! |---|---|
//! | [`overview`], [`queue`], [`hosts`], [`host`], [`drive`], [`search`] | pages about the lab |
//! | [`run_list`], [`run`], [`live_run`], [`compare`], [`download`] | pages about runs |
//! | [`campaigns`], [`campaign`] | pages about campaigns |
//! | [`sign_in`], [`forms`] | who may look, and who may act |
//! | [`actions`], [`submit`], [`confirm`], [`controls`] | the routes that act, and their buttons |
//! | [`problems`], [`cards`], [`runs_table`], [`drive_rows`], [`drive_figures`], [`trend`], [`live_steps`], [`time_left`], [`gated_figures`], [`looks_form`] | sections of pages |
//! | [`layout`], [`widgets`], [`badges`], [`words`] | what all pages share |
//! | [`handler`], [`report_threads`] | the threads on which pages and reports are rendered |

mod actions;
mod badges;
mod campaign;
mod campaigns;
mod cards;
mod compare;
mod confirm;
mod controls;
mod download;
mod drive;
mod drive_figures;
mod drive_rows;
mod forms;
mod gated_figures;
mod handler;
mod host;
mod hosts;
mod layout;
mod live_run;
mod live_steps;
mod looks_form;
mod overview;
mod problems;
mod queue;
mod report_threads;
mod run;
mod run_list;
mod runs_table;
mod search;
mod sign_in;
mod submit;
mod time_left;
mod trend;
mod widgets;
mod words;

use std::io;

use axum::http::{HeaderValue, StatusCode, header};
use axum::middleware::{from_fn_with_state, map_response};
use axum::response::Response;
use axum::routing::{get, post};
use axum::{Extension, Router};
use axum_server::tls_rustls::RustlsConfig;
use tokio::net::TcpListener;

use self::handler::{HttpResult, SignedIn, render_metrics};
use self::layout::ErrorPage;
use crate::error::Error;
use crate::service::{DashboardAddress, Lab};
use crate::tls::Tls;

const PROMETHEUS_CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

/// The dashboard's HTTP server, which has its port but does not serve yet.
#[derive(Debug)]
pub(crate) struct Dashboard {
    listener: TcpListener,
    tls: Option<RustlsConfig>,
    pub address: DashboardAddress,
}

impl Dashboard {
    pub async fn new(listener: TcpListener, tls: Option<&Tls>) -> io::Result<Self> {
        let tls = match tls {
            Some(tls) => {
                let certificate = tls.certificate_pem.clone().into_bytes();
                let key = tls.key_pem.clone().into_bytes();
                Some(RustlsConfig::from_pem(certificate, key).await?)
            }
            None => None,
        };
        let address = DashboardAddress { socket: listener.local_addr()?, has_tls: tls.is_some() };
        Ok(Self { listener, tls, address })
    }

    /// Serves the pages of `lab`, until the server fails or the future is dropped.
    pub async fn serve(self, lab: Lab) -> io::Result<()> {
        let service = router(lab).into_make_service();
        let listener = self.listener.into_std()?;
        match self.tls {
            Some(tls) => axum_server::from_tcp_rustls(listener, tls)?.serve(service).await,
            None => axum_server::from_tcp(listener)?.serve(service).await,
        }
    }
}

fn router(lab: Lab) -> Router {
    Router::new()
        .route("/", get(overview::page))
        .route("/queue", get(queue::page))
        .route("/hosts", get(hosts::page))
        .route("/host", get(host::page))
        .route("/search", get(search::page))
        .route("/compare", get(compare::page))
        .route("/submit", get(submit::page))
        .route("/drive", get(drive::page))
        .route("/runs", get(run_list::page))
        .route("/runs/{id}", get(run::page))
        .route("/runs/{id}/{format}", get(download::report))
        .route("/campaigns", get(campaigns::page))
        .route("/campaigns/{name}", get(campaign::page))
        .route("/actions/submit", post(submit::check))
        .route("/actions/rerun", post(confirm::rerun))
        .route("/actions/run-campaign", post(confirm::run_campaign))
        .route("/actions/confirm", post(confirm::confirm))
        .route("/actions/cancel", post(actions::cancel))
        .route("/actions/priority", post(actions::set_priority))
        .route("/actions/tag", post(actions::tag))
        .route("/actions/pin", post(actions::pin_baseline))
        .route("/actions/drain", post(actions::drain))
        .route("/actions/reserve", post(actions::reserve))
        .route("/actions/release", post(actions::release))
        .route("/actions/pause", post(actions::pause_campaign))
        .route("/metrics", get(metrics))
        // On a page that is never refreshed, `live.js` polls this route to learn whether the
        // coordinator is up.
        .route("/alive", get(StatusCode::NO_CONTENT))
        .fallback(no_such_page)
        // A layer covers only the routes above it. So signing in and out are all that a browser can
        // do before it is signed in.
        .layer(from_fn_with_state(lab.clone(), sign_in::require_viewer))
        .route("/sign-in", get(sign_in::page).post(sign_in::sign_in))
        .route("/sign-out", post(sign_in::sign_out))
        .layer(map_response(layout::finish_page))
        .layer(map_response(add_security_headers))
        .with_state(lab)
}

async fn no_such_page() -> ErrorPage {
    Error::NotFound("There is no such page.".into()).into()
}

async fn metrics(Extension(viewer): SignedIn) -> HttpResult {
    render_metrics(move || {
        let text = viewer.live_stats()?.prometheus_text() + &ssdrig_telemetry::scrape();
        Ok(([(header::CONTENT_TYPE, PROMETHEUS_CONTENT_TYPE)], text))
    })
    .await
}

/// Tells the browser not to cache the response, pass its URL to other sites, guess its content
/// type, or show it in a frame.
async fn add_security_headers(mut response: Response) -> Response {
    let headers = response.headers_mut();
    headers.insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
    // With `no-referrer`, a browser would also hide the `Origin` of the dashboard's own forms.
    headers.insert(header::REFERRER_POLICY, HeaderValue::from_static("same-origin"));
    headers.insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    headers.insert(header::X_FRAME_OPTIONS, HeaderValue::from_static("DENY"));
    response
}
