//! An OpenTelemetry collector for tests. It receives OTLP over gRPC, and keeps every span and
//! metric for the test to look at.

use std::sync::{Arc, Mutex};

use opentelemetry_proto::tonic::collector::metrics::v1::metrics_service_server::{
    MetricsService, MetricsServiceServer,
};
use opentelemetry_proto::tonic::collector::metrics::v1::{
    ExportMetricsServiceRequest, ExportMetricsServiceResponse,
};
use opentelemetry_proto::tonic::collector::trace::v1::trace_service_server::{
    TraceService, TraceServiceServer,
};
use opentelemetry_proto::tonic::collector::trace::v1::{
    ExportTraceServiceRequest, ExportTraceServiceResponse,
};
use opentelemetry_proto::tonic::metrics::v1::Metric;
use opentelemetry_proto::tonic::metrics::v1::metric::Data;
use opentelemetry_proto::tonic::metrics::v1::number_data_point::Value as PointValue;
use opentelemetry_proto::tonic::trace::v1::Span;
use tonic::codec::CompressionEncoding::Gzip;
use tonic::transport::Server;
use tonic::transport::server::TcpIncoming;
use tonic::{Request, Response, Status};

use crate::{Home, Process, eventually};

/// An OTLP server on a thread of the test's process. Its clones share what it has received.
#[derive(Debug, Clone, Default)]
pub struct OtlpReceiver {
    /// The address that the server listens on, as `HOST:PORT`.
    pub address: String,
    spans: Arc<Mutex<Vec<Span>>>,
    /// Every export of every metric, oldest first.
    metrics: Arc<Mutex<Vec<Metric>>>,
}

impl OtlpReceiver {
    /// Starts a server on a free port. It runs until the test's process ends.
    pub fn start() -> Self {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let incoming =
            runtime.block_on(async { TcpIncoming::bind("127.0.0.1:0".parse().unwrap()).unwrap() });
        let receiver =
            Self { address: incoming.local_addr().unwrap().to_string(), ..Self::default() };

        let server = Server::builder()
            .add_service(TraceServiceServer::new(receiver.clone()).accept_compressed(Gzip))
            .add_service(MetricsServiceServer::new(receiver.clone()).accept_compressed(Gzip));
        std::thread::spawn(move || runtime.block_on(server.serve_with_incoming(incoming)));
        receiver
    }

    /// Waits for a trace whose root span is named `names[0]`, and has a child named `names[1]`, and
    /// so on. Returns the trace's id in hexadecimal.
    #[track_caller]
    pub fn await_nested_spans(&self, names: &[&str]) -> String {
        eventually(&names.join(" > "), || self.find_trace(names).is_some());
        self.find_trace(names).unwrap()
    }

    /// Waits until the data points in the latest export of the metric `name` add up to `expected`.
    /// The metric must be a counter or a gauge of integers.
    #[track_caller]
    pub fn await_sum(&self, name: &str, expected: i64) {
        eventually(name, || self.latest_sum(name) == Some(expected));
    }

    fn find_trace(&self, names: &[&str]) -> Option<String> {
        let spans = self.spans.lock().unwrap();
        let mut roots =
            spans.iter().filter(|span| span.name == names[0] && span.parent_span_id.is_empty());
        let root = roots.find(|root| has_descendants(&spans, root, &names[1..]))?;
        Some(root.trace_id.iter().map(|byte| format!("{byte:02x}")).collect())
    }

    fn latest_sum(&self, name: &str) -> Option<i64> {
        let metrics = self.metrics.lock().unwrap();
        let latest = metrics.iter().rfind(|metric| metric.name == name)?;
        let points = match latest.data.as_ref()? {
            Data::Sum(sum) => &sum.data_points,
            Data::Gauge(gauge) => &gauge.data_points,
            _ => return None,
        };

        let mut sum = 0;
        for point in points {
            let Some(PointValue::AsInt(value)) = point.value else { return None };
            sum += value;
        }
        Some(sum)
    }
}

/// Returns whether `root` has a child named `names[0]`, that has a child named `names[1]`, and so
/// on. Only the first child with each name is followed.
fn has_descendants(spans: &[Span], root: &Span, names: &[&str]) -> bool {
    let mut parent = root;
    for name in names {
        let child = spans.iter().find(|span| {
            span.name == *name
                && span.trace_id == parent.trace_id
                && span.parent_span_id == parent.span_id
        });
        let Some(child) = child else { return false };
        parent = child;
    }
    true
}

#[tonic::async_trait]
impl TraceService for OtlpReceiver {
    async fn export(
        &self,
        request: Request<ExportTraceServiceRequest>,
    ) -> Result<Response<ExportTraceServiceResponse>, Status> {
        let mut spans = self.spans.lock().unwrap();
        for resource in request.into_inner().resource_spans {
            for scope in resource.scope_spans {
                spans.extend(scope.spans);
            }
        }
        Ok(Response::new(Default::default()))
    }
}

#[tonic::async_trait]
impl MetricsService for OtlpReceiver {
    async fn export(
        &self,
        request: Request<ExportMetricsServiceRequest>,
    ) -> Result<Response<ExportMetricsServiceResponse>, Status> {
        let mut metrics = self.metrics.lock().unwrap();
        for resource in request.into_inner().resource_metrics {
            for scope in resource.scope_metrics {
                metrics.extend(scope.metrics);
            }
        }
        Ok(Response::new(Default::default()))
    }
}

/// Starts the binary with `arguments`. It exports its spans and metrics to the collector at
/// `address` every 100 ms, and logs as JSON. `protocol` is `"grpc"` or `"http/protobuf"`.
pub fn spawn_exporting(home: &Home, arguments: &str, address: &str, protocol: &str) -> Process {
    let mut command = home.command(arguments);
    command
        .env("OTEL_EXPORTER_OTLP_ENDPOINT", format!("http://{address}"))
        .env("OTEL_EXPORTER_OTLP_PROTOCOL", protocol)
        .env("OTEL_BSP_SCHEDULE_DELAY", "100")
        .env("OTEL_METRIC_EXPORT_INTERVAL", "100")
        .env("SSDRIG_LOG_FORMAT", "json");
    home.start(&mut command)
}
