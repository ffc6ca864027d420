//! Keeps this process's metrics for Prometheus to scrape.

use std::sync::LazyLock;

use opentelemetry_prometheus::PrometheusExporter;
use prometheus::{Registry, TextEncoder};

static REGISTRY: LazyLock<Registry> = LazyLock::new(Registry::new);

/// Whether the process keeps its metrics for [`scrape`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Scraping {
    Enabled,
    Disabled,
}

/// Returns the reader through which a meter provider's metrics reach [`scrape`]. A process may call
/// this only once.
pub(crate) fn reader() -> PrometheusExporter {
    let builder = opentelemetry_prometheus::exporter()
        .with_registry(REGISTRY.clone())
        .scope_info_enabled(false);
    builder.build().expect("only one reader is registered")
}

/// Returns the current value of each metric, in Prometheus's text format.
pub fn scrape() -> String {
    TextEncoder::new()
        .encode_to_string(&REGISTRY.gather())
        .expect("each family has a name and a metric")
}
