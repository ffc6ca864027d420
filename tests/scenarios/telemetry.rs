//! Logs, and OTLP to a receiver of the test's own.

use std::net::TcpListener;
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
use ssdrig_tests::{Signal, eventually, home};
use tonic::transport::Server;
use tonic::transport::server::TcpIncoming;
use tonic::{Request, Response, Status};

const PLAN: &str = "step = [{ name = 'write', do = 'sequential-write', bytes = '64MiB' }]";

#[derive(Clone, Default)]
struct Receiver {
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
    fn span(&self, name: &str) -> Span {
        let find = || self.spans.lock().unwrap().iter().find(|span| span.name == name).cloned();
        eventually(name, || find().is_some());
        find().unwrap()
    }

    fn latest(&self, name: &str) -> Option<Point> {
        match self.metrics.lock().unwrap().iter().rfind(|it| it.name == name)?.data.as_ref()? {
            Data::Sum(sum) => sum.data_points[0].value,
            Data::Gauge(gauge) => gauge.data_points[0].value,
            _ => None,
        }
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_run_in_the_lab_is_one_trace_and_its_bytes_are_counted() {
    let (receiver, incoming) =
        (Receiver::default(), TcpIncoming::bind("127.0.0.1:0".parse().unwrap()).unwrap());
    let endpoint = format!("http://{}", incoming.local_addr().unwrap());
    let server = (Server::builder().add_service(TraceServiceServer::new(receiver.clone())))
        .add_service(MetricsServiceServer::new(receiver.clone()));
    tokio::spawn(server.serve_with_incoming(incoming));

    let home = home!();
    home.write("plan.toml", PLAN);
    let start = |arguments| {
        home.start(home.command(arguments).envs([
            ("OTEL_EXPORTER_OTLP_ENDPOINT", endpoint.as_str()),
            ("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc"),
            ("OTEL_BSP_SCHEDULE_DELAY", "100"),
            ("OTEL_METRIC_EXPORT_INTERVAL", "100"),
            ("SSDRIG_LOG_FORMAT", "json"),
        ]))
    };
    let (_coordinator, agent) =
        (start("coordinator --listen 127.0.0.1:0"), start("agent --name rig --sim textbook"));
    agent.says("\"connected\"");
    start("submit plan.toml --on host=rig --wait").ends_with(0);

    let chain = ["run", "submit", "part", "step"].map(|name| receiver.span(name));
    assert!(chain.windows(2).all(|it| (&it[1].trace_id, &it[1].parent_span_id) == (&it[0].trace_id, &it[0].span_id)));
    eventually("the bytes", || receiver.latest("ssdrig.drive.io") == Some(Point::AsInt(64 << 20)));
    eventually("the agent", || receiver.latest("ssdrig.agents.connected") == Some(Point::AsInt(1)));

    agent.signal(Signal::TERM);
    let log = agent.ends_with(0).stderr;
    let lines: Vec<serde_json::Value> =
        log.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(
        lines.iter().any(|line| line["message"] == "the part ended" && line["span"]["run"] == 1),
        "{log}"
    );
}

#[test]
fn a_receiver_that_never_answers_does_not_fail_a_run() {
    let home = home!();
    home.write("plan.toml", PLAN);
    for protocol in ["http/protobuf", "grpc"] {
        let silent = TcpListener::bind("127.0.0.1:0").unwrap();
        let mut run = home.command("run plan.toml --sim textbook --json");
        run.env("OTEL_EXPORTER_OTLP_ENDPOINT", format!("http://{}", silent.local_addr().unwrap()));
        // An exporter that was waited for would outlast the test's patience.
        run.envs([
            ("OTEL_EXPORTER_OTLP_PROTOCOL", protocol),
            ("OTEL_EXPORTER_OTLP_TIMEOUT", "3600000"),
        ]);
        assert_eq!(home.start(&mut run).ends_with(0).json()["verdict"], "pass");
        silent.set_nonblocking(true).unwrap();
        assert!(silent.accept().is_ok(), "nothing was sent over {protocol}");
    }
}
