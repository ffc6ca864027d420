//! Sets up and shuts down a process's logs, and its OpenTelemetry spans and metrics.
//!
//! This crate is internal to ssdrig, and its interface may change in any release.

mod delivery;
mod environment;
mod exporters;
mod otlp;
mod propagation;
mod resource;
mod scrape;
mod tls;

use std::io::IsTerminal;

use opentelemetry::trace::TracerProvider;
pub use otlp::unscraped_meter;
pub use propagation::{adopt_parent, continue_trace, trace_parent};
pub use scrape::scrape;
use tracing::Level;
use tracing_subscriber::filter::{FilterExt, LevelFilter, Targets, filter_fn};
use tracing_subscriber::prelude::*;
use tracing_subscriber::{EnvFilter, fmt};

use self::otlp::Providers;
use self::scrape::Scraping;

/// The name of the instrumentation scope that all of ssdrig's spans and metrics have.
const SCOPE_NAME: &str = "ssdrig";

/// Keeps a process's telemetry running. Dropping this value exports the spans and metrics that are
/// still queued, with a short timeout.
#[derive(Debug)]
#[must_use]
pub struct Telemetry(Providers);

impl Telemetry {
    /// Starts logging, and starts any export of spans and metrics.
    ///
    /// - Logs go to standard error. They include ssdrig's messages from `level` up, unless
    ///   `SSDRIG_LOG` gives another filter. They are JSON if `SSDRIG_LOG_FORMAT` is `json`.
    /// - Spans and metrics are exported under the name `service`, if the `OTEL_*` variables ask for
    ///   that.
    /// - If `is_scraped` is true, metrics are also kept for [`scrape()`].
    ///
    /// Call this function once, inside a multi-threaded Tokio runtime that outlives the result.
    /// rustls must already have its default provider of cryptography.
    pub fn start(service: &'static str, level: Level, is_scraped: bool) -> Self {
        let scraping = if is_scraped { Scraping::Enabled } else { Scraping::Disabled };
        let mut providers = Providers::from_env(service, scraping);
        install_subscriber(level, &providers);

        // A variable that applies to both signals gives the same warning twice.
        for warning in std::collections::BTreeSet::from_iter(providers.warnings.drain(..)) {
            tracing::warn!("{warning}");
        }
        Self(providers)
    }
}

impl Drop for Telemetry {
    fn drop(&mut self) {
        std::mem::take(&mut self.0).shut_down();
    }
}

/// Installs the global `tracing` subscriber, which writes the logs and passes spans to `providers`.
fn install_subscriber(default_level: Level, providers: &Providers) {
    let env_filter = EnvFilter::try_from_env("SSDRIG_LOG")
        .unwrap_or_else(|_| EnvFilter::new(format!("error,ssdrig={default_level}")));
    // `max_level` is one limit for the whole subscriber, on top of each layer's own filter. Without
    // it, each of the HTTP/2 library's spans would be created and then ignored. The limit must
    // admit the INFO spans that are exported.
    let max_level =
        env_filter.max_level_hint().unwrap_or(LevelFilter::TRACE).max(LevelFilter::INFO);
    // ureq, the HTTP client that calls the webhook, would log the webhook's URL, which may be a
    // secret.
    let log_filter = env_filter.and(filter_fn(|metadata| !metadata.target().starts_with("ureq")));

    let log_layer = fmt::layer().with_writer(std::io::stderr).log_internal_errors(false);
    let log_layer = if std::env::var("SSDRIG_LOG_FORMAT").as_deref() == Ok("json") {
        log_layer.json().flatten_event(true).boxed()
    } else if std::io::stderr().is_terminal() {
        log_layer.with_target(false).boxed()
    } else {
        log_layer.with_target(false).with_ansi(false).boxed()
    };

    let span_layer = providers.tracer_provider.as_ref().map(|provider| {
        let only_ssdrig = Targets::new().with_target("ssdrig", Level::INFO);
        tracing_opentelemetry::layer()
            .with_tracer(provider.tracer(SCOPE_NAME))
            .with_filter(only_ssdrig)
    });

    tracing_subscriber::registry()
        .with(max_level)
        .with(log_layer.with_filter(log_filter))
        .with(span_layer)
        .init();
}

/// Returns the OpenTelemetry meter from which ssdrig makes its instruments. The meter records
/// nothing unless metrics are exported or scraped.
pub fn meter() -> opentelemetry::metrics::Meter {
    opentelemetry::global::meter(SCOPE_NAME)
}
