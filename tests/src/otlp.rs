//! An OpenTelemetry collector for tests. It receives OTLP over gRPC and HTTP, with or without TLS,
//! and keeps every span and metric for the test to look at.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use axum::body::Bytes;
use axum::http::{HeaderMap, Uri};
use axum::routing::post;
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
use opentelemetry_proto::tonic::common::v1::any_value::Value as AttributeValue;
use opentelemetry_proto::tonic::metrics::v1::Metric;
use opentelemetry_proto::tonic::metrics::v1::metric::Data;
use opentelemetry_proto::tonic::metrics::v1::number_data_point::Value as PointValue;
use opentelemetry_proto::tonic::resource::v1::Resource;
use opentelemetry_proto::tonic::trace::v1::Span;
use prost::Message;
use tonic::codec::CompressionEncoding::Gzip;
use tonic::service::Routes;
use tonic::transport::server::TcpIncoming;
use tonic::transport::{Server, ServerTlsConfig};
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
    exports: Arc<Mutex<Vec<Export>>>,
}

/// How one request arrived, and what it said about its sender.
#[derive(Debug, Clone)]
pub struct Export {
    /// Either `traces` or `metrics`.
    pub signal: &'static str,
    /// The path of an HTTP request. A gRPC request has none.
    pub path: Option<String>,
    pub headers: HeaderMap,
    /// The attributes of the resource whose values are text.
    pub resource: BTreeMap<String, String>,
}

impl OtlpReceiver {
    /// Starts a server on a free port. It runs until the test's process ends.
    pub fn start() -> Self {
        Self::serve(Server::builder())
    }

    /// Starts a server that accepts only TLS.
    pub fn start_with_tls(tls: ServerTlsConfig) -> Self {
        Self::serve(Server::builder().tls_config(tls).unwrap())
    }

    fn serve(server: Server) -> Self {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let incoming =
            runtime.block_on(async { TcpIncoming::bind("127.0.0.1:0".parse().unwrap()).unwrap() });
        let receiver =
            Self { address: incoming.local_addr().unwrap().to_string(), ..Self::default() };

        let shared = receiver.clone();
        let handler = move |uri: Uri, headers: HeaderMap, body: Bytes| async move {
            shared.receive_http(uri.path(), headers, &body);
        };
        let http = axum::Router::new().route("/v1/{*signal}", post(handler));
        let server = server
            .accept_http1(true)
            .add_routes(Routes::from(http))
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

    /// Waits for an export of `signal`, which is `traces` or `metrics`, and returns the first.
    #[track_caller]
    pub fn await_export(&self, signal: &str) -> Export {
        let find = || self.exports().into_iter().find(|export| export.signal == signal);
        eventually(signal, || find().is_some());
        find().unwrap()
    }

    pub fn exports(&self) -> Vec<Export> {
        self.exports.lock().unwrap().clone()
    }

    /// Decodes a request as its content type says. Its path must end with the name of its signal.
    fn receive_http(&self, path: &str, headers: HeaderMap, body: &[u8]) {
        let is_json = headers["content-type"] == "application/json";
        match (path.ends_with("traces"), is_json) {
            (true, true) => {
                self.add_spans(serde_json::from_slice(body).unwrap(), Some(path), &headers)
            }
            (true, false) => self.add_spans(Message::decode(body).unwrap(), Some(path), &headers),
            (false, true) => {
                self.add_metrics(serde_json::from_slice(body).unwrap(), Some(path), &headers)
            }
            (false, false) => {
                self.add_metrics(Message::decode(body).unwrap(), Some(path), &headers)
            }
        }
    }

    fn add_spans(
        &self,
        request: ExportTraceServiceRequest,
        path: Option<&str>,
        headers: &HeaderMap,
    ) {
        for batch in request.resource_spans {
            let spans = batch.scope_spans.into_iter().flat_map(|scope| scope.spans);
            self.spans.lock().unwrap().extend(spans);
            self.add_export("traces", path, headers, batch.resource);
        }
    }

    fn add_metrics(
        &self,
        request: ExportMetricsServiceRequest,
        path: Option<&str>,
        headers: &HeaderMap,
    ) {
        for batch in request.resource_metrics {
            let metrics = batch.scope_metrics.into_iter().flat_map(|scope| scope.metrics);
            self.metrics.lock().unwrap().extend(metrics);
            self.add_export("metrics", path, headers, batch.resource);
        }
    }

    fn add_export(
        &self,
        signal: &'static str,
        path: Option<&str>,
        headers: &HeaderMap,
        sender: Option<Resource>,
    ) {
        let mut resource = BTreeMap::new();
        for attribute in sender.unwrap_or_default().attributes {
            if let Some(AttributeValue::StringValue(text)) =
                attribute.value.and_then(|any| any.value)
            {
                resource.insert(attribute.key, text);
            }
        }
        let export =
            Export { signal, path: path.map(str::to_owned), headers: headers.clone(), resource };
        self.exports.lock().unwrap().push(export);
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
        let (metadata, _, request) = request.into_parts();
        self.add_spans(request, None, &metadata.into_headers());
        Ok(Response::new(Default::default()))
    }
}

#[tonic::async_trait]
impl MetricsService for OtlpReceiver {
    async fn export(
        &self,
        request: Request<ExportMetricsServiceRequest>,
    ) -> Result<Response<ExportMetricsServiceResponse>, Status> {
        let (metadata, _, request) = request.into_parts();
        self.add_metrics(request, None, &metadata.into_headers());
        Ok(Response::new(Default::default()))
    }
}

/// Starts the binary with `arguments`. It exports its spans and metrics to the collector at
/// `address` every 100 ms, and logs as JSON. `protocol` is one of OTLP's, such as `"grpc"`.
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
