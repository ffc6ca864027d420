//! Prometheus with the alerts and the Grafana dashboard, and an OTLP collector.

use std::fs::File;
use std::process::Command;

use ssdrig_tests::otlp::{Receiver, exporting};
use ssdrig_tests::{Home, Process, eventually, home, list, number, web};

use crate::{in_repository, peer};

struct Prometheus {
    origin: String,
    _process: Process,
}

impl Prometheus {
    /// `keys` are the rest of its one scrape's.
    fn scraping(home: &Home, target: &str, token: &str, keys: &str) -> Self {
        let job = format!(
            "job_name: ssdrig, scrape_interval: 1s, authorization: {{ credentials: {token} }}, static_configs: [{{ targets: ['{target}'] }}], {keys}"
        );
        home.write("prometheus.yml", format!("scrape_configs: [{{ {job} }}]"));
        let address = format!("127.0.0.1:{}", web::free_port());
        let mut command = Command::new("prometheus");
        command
            .args([
                "--config.file=prometheus.yml",
                "--storage.tsdb.path=tsdb",
                "--web.listen-address",
                &address,
            ])
            .current_dir(home.path(""));
        Self { origin: format!("http://{address}"), _process: home.start(&mut command) }
    }

    fn query(&self, query: &str) -> Vec<f64> {
        let reply = web::client(None)
            .get(format!("{}/api/v1/query", self.origin))
            .query("query", query)
            .call()
            .ok()
            .filter(|it| it.status() != 503);
        let Some(reply) = reply else { return Vec::new() };
        let answer: serde_json::Value =
            serde_json::from_reader(reply.into_body().into_reader()).unwrap();
        list(&answer["data"]["result"])
            .iter()
            .map(|it| it["value"][1].as_str().unwrap().parse().unwrap())
            .collect()
    }
}

#[test]
#[ignore = "needs Prometheus"]
fn prometheus_scrapes_a_run_over_tls_and_its_bytes_are_the_reports() {
    let (home, port) = (home!(), web::free_port());
    let coordinator =
        home.spawn(&format!("coordinator --listen 127.0.0.1:0 --http 127.0.0.1:{port} --tls"));
    coordinator.says("listening");
    let _agent = home.agent("--name rig --sim textbook --sim-speed 50");
    let token = home.token("create prometheus --role viewer");
    let prometheus = Prometheus::scraping(
        &home,
        &format!("127.0.0.1:{port}"),
        &token,
        "scheme: https, tls_config: { ca_file: state/certificate.pem, server_name: ssdrig }",
    );
    let written = "ssdrig_drive_io_bytes_total{ssdrig_drive='textbook', ssdrig_simulated='true', disk_io_direction='write'}";
    eventually("the first scrape", || prometheus.query(written) == [0.0]);

    let report = home.json("submit torture --on host=rig --shorten 60 --wait");
    let bytes: f64 = list(&report["results"])
        .iter()
        .map(|row| &row["write"]["bytes"])
        .filter(|it| !it.is_null())
        .map(number)
        .sum();
    eventually("the report's bytes", || prometheus.query(written) == [bytes]);
    assert!(
        bytes > 8e9 && prometheus.query("ssdrig_runs_ended_total{ssdrig_verdict='pass'}") == [1.0]
    );

    let request = web::client(Some(&home.read("state/certificate.pem")))
        .get(format!("https://localhost:{port}/metrics"));
    home.write(
        "metrics",
        request
            .header("authorization", format!("Bearer {token}"))
            .call()
            .unwrap()
            .into_body()
            .read_to_vec()
            .unwrap(),
    );
    home.start(
        Command::new("promtool")
            .args(["check", "metrics"])
            .stdin(File::open(home.path("metrics")).unwrap()),
    )
    .ends_with(0);
}

/// The rest of the alerts' tests are `promtool`'s own.
#[test]
#[ignore = "needs Prometheus"]
fn every_query_of_grafana_and_the_alerts_finds_data_in_the_demo() {
    let (home, address) = (home!(), format!("127.0.0.1:{}", web::free_port()));
    let folder = in_repository("deploy/monitoring");
    let mut promtool = Command::new("promtool");
    home.start(promtool.args(["test", "rules", "alerts.test.yml"]).current_dir(&folder))
        .ends_with(0);

    let demo = home
        .start(home.command(&format!("demo --http {address} --json")).env("TMPDIR", home.path("")));
    eventually("the demo", || demo.output().ends_with("}\n"));
    let started: serde_json::Value = serde_json::from_str(&demo.output()).unwrap();
    std::os::unix::fs::symlink(started["home"].as_str().unwrap(), home.path("state")).unwrap();
    let token = home.token("create prometheus --role viewer");
    let prometheus = Prometheus::scraping(&home, &address, &token, "");

    let grafana: serde_json::Value =
        serde_json::from_reader(File::open(folder.join("grafana.json")).unwrap()).unwrap();
    let targets = list(&grafana["panels"]).iter().flat_map(|panel| list(&panel["targets"]));
    let panels = targets.map(|it| {
        it["expr"].as_str().unwrap().replace("$host", ".*").replace("$__rate_interval", "1m")
    });

    // Each alert without its threshold. The demo's drives are simulated, and so have no temperature.
    let rules = std::fs::read_to_string(folder.join("alerts.yml")).unwrap();
    let alerts = rules.lines().filter_map(|line| line.trim().strip_prefix("expr: "));
    let alerts = alerts
        .filter(|it| !it.contains("temperature"))
        .map(|it| it.rsplitn(3, ' ').last().unwrap().replace("\"false\"", "\"true\""));

    let queries: Vec<_> = panels.chain(alerts).collect();
    assert!(queries.len() >= 25);
    for query in queries {
        eventually(&query, || prometheus.query(&query).iter().any(|it| it.is_finite()));
    }
}

/// rotel takes each protocol, and hands what it has understood to the test.
#[test]
#[ignore = "needs rotel"]
fn a_collector_gets_one_connected_trace_and_the_metrics_over_each_protocol() {
    for protocol in ["grpc", "http/protobuf"] {
        let home = home!();
        let receiver = Receiver::start();
        let [grpc, http] = [(); 2].map(|()| format!("127.0.0.1:{}", web::free_port()));
        let mut rotel = Command::new(peer("rotel/rotel-agent"));
        rotel.args(["start", "--otlp-grpc-endpoint", &grpc, "--otlp-http-endpoint", &http]);
        let _rotel = home.start(
            rotel.args(["--otlp-exporter-endpoint", &format!("http://{}", receiver.address)]),
        );
        let address = if protocol == "grpc" { grpc } else { http };
        eventually("rotel", || std::net::TcpStream::connect(&address).is_ok());

        home.plan(&["do = 'sequential-write', bytes = '64MiB'"]);
        let start = |arguments| exporting(&home, arguments, &address, protocol);
        let _coordinator = start("coordinator --listen 127.0.0.1:0");
        let agent = start("agent --name rig --sim textbook");
        agent.says("\"connected\"");
        let report = start("submit plan.toml --on host=rig --wait --json").ends_with(0).json();
        assert_eq!(report["trace_id"], receiver.chain(&["run", "submit", "part", "step"]));
        receiver.await_sum("ssdrig.drive.io", 64 << 20);
    }
}
