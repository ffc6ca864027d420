//! Tests of ssdrig's metrics and traces against a real Prometheus and a real OTLP collector. They
//! also try the alerts and the Grafana dashboard in `deploy/monitoring`.

use std::fs::{self, File};
use std::net::TcpStream;
use std::process::Command;

use serde_json::Value;
use ssdrig_tests::otlp::{OtlpReceiver, spawn_exporting};
use ssdrig_tests::{Home, Process, eventually, home, list, number, web};

use crate::{in_repository, installed_tool};

/// A Prometheus server that scrapes one coordinator every second.
struct Prometheus {
    /// The server's own address, as `http://HOST:PORT`.
    origin: String,
    _process: Process,
}

impl Prometheus {
    /// Starts a server that scrapes the address `target` with a bearer `token`. `extra_keys` are
    /// added to the scrape's configuration, as YAML on one line.
    fn start(home: &Home, target: &str, token: &str, extra_keys: &str) -> Self {
        let job = format!(
            "job_name: ssdrig, scrape_interval: 1s, authorization: {{ credentials: {token} }}, \
             static_configs: [{{ targets: ['{target}'] }}], {extra_keys}"
        );
        home.write("prometheus.yml", format!("scrape_configs: [{{ {job} }}]"));

        let address = free_address();
        let mut command = Command::new("prometheus");
        command.args(["--config.file=prometheus.yml", "--storage.tsdb.path=tsdb"]);
        command.args(["--web.listen-address", &address]).current_dir(home.path(""));
        Self { origin: format!("http://{address}"), _process: home.start(&mut command) }
    }

    /// Returns the current value of each series that a PromQL `query` finds. While the server is
    /// still starting, it returns no values.
    fn query(&self, query: &str) -> Vec<f64> {
        let request = web::client(None).get(format!("{}/api/v1/query", self.origin));
        let Ok(response) = request.query("query", query).call() else { return Vec::new() };
        if response.status() == 503 {
            return Vec::new();
        }

        let body: Value = serde_json::from_reader(response.into_body().into_reader()).unwrap();
        // Each series' `value` is a timestamp, and then a number in a string.
        list(&body["data"]["result"])
            .iter()
            .map(|series| series["value"][1].as_str().unwrap().parse().unwrap())
            .collect()
    }
}

fn free_address() -> String {
    format!("127.0.0.1:{}", web::free_port())
}

/// Fetches `/metrics` from the dashboard on `port` over TLS, and has `promtool` lint it.
fn assert_promtool_accepts_metrics(home: &Home, port: u16, token: &str) {
    let client = web::client(Some(&home.read("state/certificate.pem")));
    let request = client.get(format!("https://localhost:{port}/metrics"));
    let response = request.header("authorization", format!("Bearer {token}")).call().unwrap();
    home.write("metrics", response.into_body().read_to_vec().unwrap());

    let mut promtool = Command::new("promtool");
    promtool.args(["check", "metrics"]).stdin(File::open(home.path("metrics")).unwrap());
    home.start(&mut promtool).assert_exit(0);
}

#[test]
#[ignore = "needs Prometheus"]
fn prometheus_scrapes_a_run_over_tls_and_its_bytes_are_the_reports() {
    const BYTES_WRITTEN: &str = "ssdrig_drive_io_bytes_total{ssdrig_drive='textbook', \
        ssdrig_simulated='true', disk_io_direction='write'}";

    let home = home!();
    let port = web::free_port();
    let coordinator =
        home.spawn(&format!("coordinator --listen 127.0.0.1:0 --http 127.0.0.1:{port} --tls"));
    coordinator.await_stderr("listening");
    let _agent = home.start_agent("--name rig --sim textbook --sim-speed 50");
    let token = home.create_token("create prometheus --role viewer");
    let tls_keys =
        "scheme: https, tls_config: { ca_file: state/certificate.pem, server_name: ssdrig }";
    let prometheus = Prometheus::start(&home, &format!("127.0.0.1:{port}"), &token, tls_keys);
    eventually("the first scrape", || prometheus.query(BYTES_WRITTEN) == [0.0]);

    let report = home.json("submit torture --on host=rig --shorten 60 --wait");

    let reported_bytes: f64 = list(&report["results"])
        .iter()
        .map(|row| &row["write"]["bytes"])
        .filter(|bytes| !bytes.is_null())
        .map(number)
        .sum();
    eventually("the report's bytes", || prometheus.query(BYTES_WRITTEN) == [reported_bytes]);
    assert!(reported_bytes > 8e9);
    assert_eq!(prometheus.query("ssdrig_runs_ended_total{ssdrig_verdict='pass'}"), [1.0]);
    assert_promtool_accepts_metrics(&home, port, &token);
}

/// Returns the query of each panel of the Grafana dashboard, with Grafana's variables filled in.
fn grafana_queries() -> Vec<String> {
    let file = File::open(in_repository("deploy/monitoring/grafana.json")).unwrap();
    let dashboard: Value = serde_json::from_reader(file).unwrap();

    let mut queries = Vec::new();
    for panel in list(&dashboard["panels"]) {
        for target in list(&panel["targets"]) {
            let query = target["expr"].as_str().unwrap();
            queries.push(query.replace("$host", ".*").replace("$__rate_interval", "1m"));
        }
    }
    queries
}

/// Returns the query of each alert, changed so that it finds data in a healthy demo lab.
fn alert_queries() -> Vec<String> {
    let rules = fs::read_to_string(in_repository("deploy/monitoring/alerts.yml")).unwrap();

    let mut queries = Vec::new();
    for line in rules.lines() {
        let Some(expression) = line.trim().strip_prefix("expr: ") else { continue };
        // The demo's drives are simulated, and so have no temperature.
        if expression.contains("temperature") {
            continue;
        }
        // An expression ends with an operator and a threshold, which are left out.
        let query = expression.rsplitn(3, ' ').last().unwrap();
        // The alerts select real drives by `ssdrig_simulated="false"`.
        queries.push(query.replace("\"false\"", "\"true\""));
    }
    queries
}

#[test]
#[ignore = "needs Prometheus"]
fn every_query_of_grafana_and_the_alerts_finds_data_in_the_demo() {
    let home = home!();
    let address = free_address();

    // When each alert fires is tested by `promtool`, with the cases in `alerts.test.yml`.
    let mut promtool = Command::new("promtool");
    promtool.args(["test", "rules", "alerts.test.yml"]);
    home.start(promtool.current_dir(in_repository("deploy/monitoring"))).assert_exit(0);

    let mut demo_command = home.command(&format!("demo --http {address} --json"));
    let demo = home.start(demo_command.env("TMPDIR", home.path("")));
    eventually("the demo", || demo.stdout().ends_with("}\n"));

    // The demo makes a home of its own. With this link, the test's commands use that home too.
    let demo_json: Value = serde_json::from_str(&demo.stdout()).unwrap();
    std::os::unix::fs::symlink(demo_json["home"].as_str().unwrap(), home.path("state")).unwrap();
    let token = home.create_token("create prometheus --role viewer");
    let prometheus = Prometheus::start(&home, &address, &token, "");

    let queries = [grafana_queries(), alert_queries()].concat();
    assert!(queries.len() >= 25, "some queries were not found in their files");
    for query in queries {
        eventually(&query, || prometheus.query(&query).iter().any(|value| value.is_finite()));
    }
}

/// rotel is a third-party OTLP collector. It receives what ssdrig exports in each protocol, and
/// passes on what it has understood to the test's own receiver.
#[test]
#[ignore = "needs rotel"]
fn a_collector_gets_one_connected_trace_and_the_metrics_over_each_protocol() {
    for protocol in ["grpc", "http/protobuf", "http/json"] {
        let home = home!();
        let receiver = OtlpReceiver::start();
        let grpc_address = free_address();
        let http_address = free_address();

        let mut rotel = Command::new(installed_tool("rotel/rotel-agent"));
        rotel.args(["start", "--otlp-grpc-endpoint", &grpc_address]);
        rotel.args(["--otlp-http-endpoint", &http_address]);
        rotel.args(["--otlp-exporter-endpoint", &format!("http://{}", receiver.address)]);
        let _rotel = home.start(&mut rotel);
        let address = if protocol == "grpc" { grpc_address } else { http_address };
        eventually("rotel", || TcpStream::connect(&address).is_ok());

        home.write_plan(&["do = 'sequential-write', bytes = '64MiB'"]);
        let start = |arguments| spawn_exporting(&home, arguments, &address, protocol);
        let _coordinator = start("coordinator --listen 127.0.0.1:0");
        let agent = start("agent --name rig --sim textbook");
        agent.await_stderr("\"connected\"");

        let report = start("submit plan.toml --on host=rig --wait --json").assert_exit(0).json();

        assert_eq!(
            report["trace_id"],
            receiver.await_nested_spans(&["run", "submit", "part", "step"])
        );
        // This version of rotel accepts metrics in JSON, but does not pass on their integers. The
        // scenarios check those against the test's own receiver.
        if protocol != "http/json" {
            receiver.await_sum("ssdrig.drive.io", 64 << 20);
        }
    }
}
