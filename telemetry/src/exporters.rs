//! Builds the OTLP exporters, which send over gRPC or HTTP as the `OTEL_*` variables say.

use std::time::Duration;

use async_trait::async_trait;
use opentelemetry_http::{Bytes, HttpClient, HttpError, Request, Response};
use opentelemetry_otlp::{
    ExporterBuildError, MetricExporter, OTEL_EXPORTER_OTLP_TIMEOUT_DEFAULT, SpanExporter,
    WithHttpConfig,
};

use crate::environment::Signal;

pub(crate) fn span_exporter() -> Result<SpanExporter, ExporterBuildError> {
    if uses_grpc(Signal::Traces) {
        return SpanExporter::builder().with_tonic().build();
    }
    SpanExporter::builder().with_http().with_http_client(UreqClient::new(Signal::Traces)).build()
}

pub(crate) fn metric_exporter() -> Result<MetricExporter, ExporterBuildError> {
    if uses_grpc(Signal::Metrics) {
        return MetricExporter::builder().with_tonic().build();
    }
    MetricExporter::builder().with_http().with_http_client(UreqClient::new(Signal::Metrics)).build()
}

fn uses_grpc(signal: Signal) -> bool {
    let protocol = signal.exporter_setting("PROTOCOL");
    protocol.is_some_and(|protocol| protocol.eq_ignore_ascii_case("grpc"))
}

/// The HTTP client of an exporter. It uses ureq, because ssdrig already depends on that to call
/// webhooks. A request blocks, and that is safe because each exporter has a thread of its own.
#[derive(Debug)]
struct UreqClient(ureq::Agent);

impl UreqClient {
    fn new(signal: Signal) -> Self {
        let timeout_ms = signal.exporter_setting("TIMEOUT").and_then(|text| text.parse().ok());
        let timeout = timeout_ms.map_or(OTEL_EXPORTER_OTLP_TIMEOUT_DEFAULT, Duration::from_millis);
        // The exporter looks at the HTTP status itself, to decide whether to send again.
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
