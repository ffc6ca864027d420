//! The dashboard and `/metrics`. It only reads, and every route needs a token or a ticket. Pages are whole
//! HTML, and a small script keeps them fresh by asking for them again.

mod campaigns;
mod download;
mod drive;
mod frame;
mod history;
mod hosts;
mod now;
mod reporters;
mod run;
mod sign_in;

use std::io;
use std::net::SocketAddr;

use axum::http::{HeaderValue, StatusCode, header};
use axum::middleware::{from_fn_with_state, map_response};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Extension, Router};
use axum_server::tls_rustls::RustlsConfig;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;

use self::frame::Problem;
use crate::Error;
use crate::service::{Lab, Viewer, blocking};
use crate::tls::Tls;

/// How many may make a page and read the metrics at once. Others wait, so that no crowd of browsers holds
/// up the lab, and nothing holds up a scrape. Reports have [threads of their own](reporters).
static MAKERS: Semaphore = Semaphore::const_new(2);
static SCRAPERS: Semaphore = Semaphore::const_new(1);

#[derive(Debug)]
pub(crate) struct Dashboard {
    listener: TcpListener,
    tls: Option<RustlsConfig>,
    pub site: Site,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Site {
    address: SocketAddr,
    has_tls: bool,
}

/// Whoever is signed in.
type SignedIn = Extension<Viewer>;
type Answer = Result<Response, Problem>;

impl Site {
    /// `host` is the machine's name, in case it listens on every address.
    pub fn origin(self, host: &str) -> String {
        let place = if self.address.ip().is_unspecified() {
            format!("{host}:{}", self.address.port())
        } else {
            self.address.to_string()
        };
        format!("{}://{place}", if self.has_tls { "https" } else { "http" })
    }
}

impl Dashboard {
    pub async fn new(listener: TcpListener, tls: Option<&Tls>) -> io::Result<Self> {
        let tls = match tls {
            Some(Tls { certificate, key, .. }) => {
                Some(RustlsConfig::from_pem(certificate.clone().into(), key.clone().into()).await?)
            }
            None => None,
        };
        Ok(Self {
            site: Site { address: listener.local_addr()?, has_tls: tls.is_some() },
            listener,
            tls,
        })
    }

    pub async fn serve(self, lab: Lab) -> io::Result<()> {
        let routes = Router::new()
            .route("/", get(now::page))
            .route("/queue", get(now::queue))
            .route("/hosts", get(hosts::page))
            .route("/drive", get(drive::page))
            .route("/runs", get(history::page))
            .route("/runs/{id}", get(run::page))
            .route("/runs/{id}/{format}", get(download::report))
            .route("/campaigns", get(campaigns::list))
            .route("/campaigns/{name}", get(campaigns::page))
            .route("/metrics", get(metrics))
            .route("/alive", get(StatusCode::NO_CONTENT))
            .fallback(async || Problem::from(Error::NotFound("There is no such page.".into())))
            .layer(from_fn_with_state(lab.clone(), sign_in::guard))
            .route("/sign-in", get(sign_in::redeem))
            .layer(map_response(with_headers))
            .with_state(lab)
            .into_make_service();
        let listener = self.listener.into_std()?;
        match self.tls {
            Some(tls) => axum_server::from_tcp_rustls(listener, tls)?.serve(routes).await,
            None => axum_server::from_tcp(listener)?.serve(routes).await,
        }
    }
}

async fn with_headers(mut response: Response) -> Response {
    let headers = [
        (header::CACHE_CONTROL, "no-store"),
        (header::REFERRER_POLICY, "no-referrer"),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::X_FRAME_OPTIONS, "DENY"),
    ];
    response
        .headers_mut()
        .extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}

/// Makes a page, off the threads that serve the network.
async fn make<T: IntoResponse>(work: impl FnOnce() -> Result<T, Error> + Send + 'static) -> Answer {
    in_turn(&MAKERS, work).await
}

async fn in_turn<T: IntoResponse>(
    turns: &'static Semaphore,
    work: impl FnOnce() -> Result<T, Error> + Send + 'static,
) -> Answer {
    let turn = turns.acquire().await;
    let work = move || {
        let _turn = turn;
        work().map(IntoResponse::into_response)
    };
    Ok(blocking(work).await?)
}

async fn metrics(Extension(viewer): SignedIn) -> Answer {
    let kind = [(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")];
    in_turn(&SCRAPERS, move || Ok((kind, viewer.vitals()?.scrape() + &ssdrig_telemetry::scrape())))
        .await
}
