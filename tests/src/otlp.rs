//! A receiver of OTLP over gRPC, which keeps all that it gets.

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
use opentelemetry_proto::tonic::metrics::v1::number_data_point::Value as Point;
use opentelemetry_proto::tonic::trace::v1::Span;
use tonic::codec::CompressionEncoding::Gzip;
use tonic::transport::Server;
use tonic::transport::server::TcpIncoming;
use tonic::{Request, Response, Status};

use crate::{Home, Process, eventually};

#[derive(Debug, Clone, Default)]
pub struct Receiver {
    pub address: String,
    spans: Arc<Mutex<Vec<Span>>>,
    metrics: Arc<Mutex<Vec<Metric>>>,
}

#[tonic::async_trait]
impl TraceService for Receiver {
    async fn export(
        &self,
        request: Request<ExportTraceServiceRequest>,
    ) -> Result<Response<ExportTraceServiceResponse>, Status> {
        let scopes = request.into_inner().resource_spans.into_iter().flat_map(|it| it.scope_spans);
        self.spans.lock().unwrap().extend(scopes.flat_map(|it| it.spans));
        Ok(Response::new(Default::default()))
    }
}

#[tonic::async_trait]
impl MetricsService for Receiver {
    async fn export(
        &self,
        request: Request<ExportMetricsServiceRequest>,
    ) -> Result<Response<ExportMetricsServiceResponse>, Status> {
        let scopes =
            request.into_inner().resource_metrics.into_iter().flat_map(|it| it.scope_metrics);
        self.metrics.lock().unwrap().extend(scopes.flat_map(|it| it.metrics));
        Ok(Response::new(Default::default()))
    }
}

impl Receiver {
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

    /// Waits for spans with these `names`, each a child of the one before, and returns their trace's id.
    #[track_caller]
    pub fn chain(&self, names: &[&str]) -> String {
        let find = || {
            let spans = self.spans.lock().unwrap();
            let child = |parent: &Span, name: &&str| {
                spans.iter().find(|it| {
                    it.name == *name
                        && (&it.trace_id, &it.parent_span_id) == (&parent.trace_id, &parent.span_id)
                })
            };
            let mut roots =
                spans.iter().filter(|it| it.name == names[0] && it.parent_span_id.is_empty());
            let last = roots.find_map(|root| names[1..].iter().try_fold(root, child))?;
            Some(last.trace_id.iter().map(|byte| format!("{byte:02x}")).collect())
        };
        eventually(&names.join(" > "), || find().is_some());
        find().unwrap()
    }

    /// Waits until the latest points of a metric add up to `value`.
    #[track_caller]
    pub fn await_sum(&self, name: &str, value: i64) {
        let latest = || {
            let metrics = self.metrics.lock().unwrap();
            let points = match metrics.iter().rfind(|it| it.name == name)?.data.as_ref()? {
                Data::Sum(sum) => &sum.data_points,
                Data::Gauge(gauge) => &gauge.data_points,
                _ => return None,
            };
            points
                .iter()
                .map(|it| if let Point::AsInt(value) = it.value? { Some(value) } else { None })
                .sum::<Option<i64>>()
        };
        eventually(name, || latest() == Some(value));
    }
}

/// Starts the binary, which exports promptly to `address`, and logs as JSON.
pub fn exporting(home: &Home, arguments: &str, address: &str, protocol: &str) -> Process {
    let mut command = home.command(arguments);
    command
        .env("OTEL_EXPORTER_OTLP_ENDPOINT", format!("http://{address}"))
        .env("OTEL_EXPORTER_OTLP_PROTOCOL", protocol);
    home.start(command.envs([
        ("OTEL_BSP_SCHEDULE_DELAY", "100"),
        ("OTEL_METRIC_EXPORT_INTERVAL", "100"),
        ("SSDRIG_LOG_FORMAT", "json"),
    ]))
}
