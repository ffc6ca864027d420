//! Builds the OTLP exporters, over gRPC or HTTP as the `OTEL_*` variables say.

use std::time::Duration;

use async_trait::async_trait;
use opentelemetry_http::{Bytes, HttpClient, HttpError, Request, Response};
use opentelemetry_otlp::{
    ExporterBuildError, MetricExporter, OTEL_EXPORTER_OTLP_TIMEOUT_DEFAULT, SpanExporter,
    WithHttpConfig,
};

pub(crate) fn spans() -> Result<SpanExporter, ExporterBuildError> {
    if uses_grpc("TRACES") {
        return SpanExporter::builder().with_tonic().build();
    }
    SpanExporter::builder().with_http().with_http_client(UreqClient::new("TRACES")).build()
}

pub(crate) fn metrics() -> Result<MetricExporter, ExporterBuildError> {
    if uses_grpc("METRICS") {
        return MetricExporter::builder().with_tonic().build();
    }
    MetricExporter::builder().with_http().with_http_client(UreqClient::new("METRICS")).build()
}

fn uses_grpc(signal: &str) -> bool {
    setting(signal, "PROTOCOL").is_some_and(|protocol| protocol.eq_ignore_ascii_case("grpc"))
}

/// Reads an exporter's setting from the variable for this `signal`, or else from the general one.
fn setting(signal: &str, name: &str) -> Option<String> {
    let variables =
        [format!("OTEL_EXPORTER_OTLP_{signal}_{name}"), format!("OTEL_EXPORTER_OTLP_{name}")];
    variables.iter().filter_map(|name| std::env::var(name).ok()).find(|value| !value.is_empty())
}

/// Lets the exporters send with ureq, which ssdrig has for its webhook anyway. A request blocks,
/// and that is safe because each exporter has a thread of its own.
#[derive(Debug)]
struct UreqClient(ureq::Agent);

impl UreqClient {
    fn new(signal: &str) -> Self {
        let timeout_ms = setting(signal, "TIMEOUT").and_then(|text| text.parse().ok());
        let timeout = timeout_ms.map_or(OTEL_EXPORTER_OTLP_TIMEOUT_DEFAULT, Duration::from_millis);
        // The exporter looks at the status itself, to decide whether to send again.
        let config =
            ureq::Agent::config_builder().timeout_global(Some(timeout)).http_status_as_error(false);
        Self(config.build().new_agent())
    }
}

#[async_trait]
impl HttpClient for UreqClient {
    async fn send_bytes(&self, request: Request<Bytes>) -> Result<Response<Bytes>, HttpError> {
        let (head, mut body) = self.0.run(request.map(Vec::from))?.into_parts();
        Ok(Response::from_parts(head, body.read_to_vec()?.into()))
    }
}
