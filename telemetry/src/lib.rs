//! Logs, and OpenTelemetry's spans and metrics: setting them up, and shutting them down.
//!
//! This crate is internal to ssdrig, and its interface may change in any release.

mod exporters;
mod otlp;
mod propagation;
mod scrape;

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

/// Dropping it sends what is still waiting, with a short time limit.
#[derive(Debug)]
#[must_use]
pub struct Telemetry(Option<Providers>);

impl Telemetry {
    /// Logs to standard error from `level` up, unless `SSDRIG_LOG` gives a filter, and as JSON if
    /// `SSDRIG_LOG_FORMAT` is `json`. Exports as `service` if the `OTEL_*` variables ask for that,
    /// and keeps metrics for [`scrape`] if it `is_scraped`.
    ///
    /// Call it once, inside a multi-threaded Tokio runtime that outlives the result.
    pub fn start(service: &'static str, level: Level, is_scraped: bool) -> Self {
        let filter = EnvFilter::try_from_env("SSDRIG_LOG")
            .unwrap_or_else(|_| EnvFilter::new(format!("error,ssdrig={level}")));
        // Without one limit for all layers, each of HTTP/2's own spans would be made, and then ignored.
        let finest = filter.max_level_hint().unwrap_or(LevelFilter::TRACE).max(LevelFilter::INFO);
        // The webhook's client would log its address, which may be a secret.
        let filter = filter.and(filter_fn(|it| !it.target().starts_with("ureq")));
        let logs = fmt::layer().with_writer(std::io::stderr).log_internal_errors(false);
        let logs = match std::env::var("SSDRIG_LOG_FORMAT").as_deref() {
            Ok("json") => logs.json().flatten_event(true).boxed(),
            _ if std::io::stderr().is_terminal() => logs.with_target(false).boxed(),
            _ => logs.with_target(false).with_ansi(false).boxed(),
        };
        let (providers, failures) = Providers::from_env(service, is_scraped);
        let spans = providers.traces.as_ref().map(|traces| {
            let ours = Targets::new().with_target("ssdrig", Level::INFO);
            tracing_opentelemetry::layer().with_tracer(traces.tracer("ssdrig")).with_filter(ours)
        });
        tracing_subscriber::registry()
            .with(finest)
            .with(logs.with_filter(filter))
            .with(spans)
            .init();
        for error in failures {
            tracing::warn!(%error, "telemetry is off: check the OTEL_* variables");
        }
        Self(Some(providers))
    }
}

impl Drop for Telemetry {
    fn drop(&mut self) {
        self.0.take().into_iter().for_each(Providers::shut_down);
    }
}

/// The meter that all of ssdrig's instruments come from. It records nothing unless metrics are on.
pub fn meter() -> opentelemetry::metrics::Meter {
    opentelemetry::global::meter("ssdrig")
}
