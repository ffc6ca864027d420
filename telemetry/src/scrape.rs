//! The metrics as Prometheus's text.

use std::sync::LazyLock;

use opentelemetry_prometheus::PrometheusExporter;
use prometheus::{Registry, TextEncoder};

static REGISTRY: LazyLock<Registry> = LazyLock::new(Registry::new);

pub(crate) fn reader() -> PrometheusExporter {
    let exporter = opentelemetry_prometheus::exporter()
        .with_registry(REGISTRY.clone())
        .scope_info_enabled(false);
    exporter.build().expect("it is registered once")
}

pub fn scrape() -> String {
    TextEncoder::new()
        .encode_to_string(&REGISTRY.gather())
        .expect("each family has a name and a metric")
}
