//! The lab's web pages, and `/metrics` for Prometheus.
//!
//! The dashboard only reads, and every route needs a token, or a ticket (a signed stand-in for a
//! token, which browsers use). Each page is rendered here as whole HTML. A small script, `live.js`,
//! keeps a page fresh by fetching it again.
//!
//! | modules | what they have |
//! |---|---|
//! | [`overview`], [`queue`], [`hosts`], [`drive`], [`run_list`], [`run`], [`campaigns`] | pages |
//! | [`download`], [`sign_in`] | the other routes |
//! | [`problems`], [`trend`], [`cards`], [`runs_table`] | larger sections of pages |
//! | [`layout`], [`widgets`], [`badges`] | the HTML that all pages share |
//! | [`handler`], [`report_threads`] | the threads on which pages and reports are rendered |

mod badges;
mod campaigns;
mod cards;
mod download;
mod drive;
mod handler;
mod hosts;
mod layout;
mod overview;
mod problems;
mod queue;
mod report_threads;
mod run;
mod run_list;
mod runs_table;
mod sign_in;
mod trend;
mod widgets;

use std::io;

use axum::http::{HeaderValue, StatusCode, header};
use axum::middleware::{from_fn_with_state, map_response};
use axum::response::Response;
use axum::routing::get;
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
        .route("/drive", get(drive::page))
        .route("/runs", get(run_list::page))
        .route("/runs/{id}", get(run::page))
        .route("/runs/{id}/{format}", get(download::report))
        .route("/campaigns", get(campaigns::list_page))
        .route("/campaigns/{name}", get(campaigns::campaign_page))
        .route("/metrics", get(metrics))
        // On a page that is never refreshed, `live.js` polls this route to learn whether the
        // coordinator is up.
        .route("/alive", get(StatusCode::NO_CONTENT))
        .fallback(no_such_page)
        // A layer covers only the routes above it. So `/sign-in`, which checks its own ticket, is
        // the one route that a browser can reach before it is signed in.
        .layer(from_fn_with_state(lab.clone(), sign_in::require_viewer))
        .route("/sign-in", get(sign_in::exchange_link_for_cookie))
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
    headers.insert(header::REFERRER_POLICY, HeaderValue::from_static("no-referrer"));
    headers.insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    headers.insert(header::X_FRAME_OPTIONS, HeaderValue::from_static("DENY"));
    response
}
