//! A run is one OpenTelemetry trace, whose ID is in the logs, and its I/O is counted in the
//! metrics. Each scenario exports to an OTLP receiver of its own.

use std::net::TcpListener;

use serde_json::Value;
use ssdrig_tests::otlp::{OtlpReceiver, spawn_exporting};
use ssdrig_tests::{Home, Process, Signal, home, number, row};
use tonic::transport::{Certificate, Identity, ServerTlsConfig};

use crate::assertions::{assert_contains, assert_near};
use crate::test_lab::TestLab;

const PLAN: &str = "step = [{ name = 'write', do = 'sequential-write', bytes = '64MiB' }]";

#[test]
fn a_run_in_the_lab_is_one_trace_whose_id_is_in_the_logs_and_its_bytes_are_counted() {
    let home = home!();
    let receiver = OtlpReceiver::start();
    home.write("plan.toml", PLAN);
    let start = |arguments| spawn_exporting(&home, arguments, &receiver.address, "grpc");
    let coordinator = start("coordinator --listen 127.0.0.1:0");
    let agent = start("agent --name rig --sim textbook");
    agent.await_stderr("\"connected\"");

    let report = start("submit plan.toml --on host=rig --wait --json").assert_exit(0).json();
    let trace_id = receiver.await_nested_spans(&["run", "submit", "part", "step"]);
    assert_eq!(report["trace_id"], trace_id);
    receiver.await_sum("ssdrig.drive.io", 64 << 20);
    // 64 MiB is 512 writes of 128 KiB.
    receiver.await_sum("ssdrig.drive.latency.count", 512);
    receiver.await_sum("ssdrig.agents", 1);
    receiver.await_sum("ssdrig.spool.backlog", 0);
    assert_eq!(
        home.json("rerun 1 --wait")["trace_id"],
        receiver.await_nested_spans(&["submit", "part", "step"])
    );

    for (daemon, message) in
        [(agent, "work on the assigned drives ended"), (coordinator, "the run ended")]
    {
        daemon.signal(Signal::TERM);
        let log = daemon.assert_exit(0).stderr;
        let lines = log.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
        let mut with_message = lines.filter(|line| line["message"] == message);
        let has_trace_id =
            |line: Value| line["trace_id"] == trace_id || line["span"]["trace_id"] == trace_id;
        assert!(with_message.any(has_trace_id), "{log}");
    }
}

#[test]
fn a_local_run_is_one_trace_and_its_bytes_are_counted() {
    let home = home!();
    let receiver = OtlpReceiver::start();
    home.write_plan(&[
        "do = 'sequential-write', bytes = '4MiB', rate = '2MB/s'",
        "do = 'idle', duration = '3s'",
    ]);
    home.enroll_file("disk", "4MiB");

    let run = spawn_exporting(&home, "run plan.toml --drive disk", &receiver.address, "grpc");
    receiver.await_sum("ssdrig.drive.io", 4 << 20);
    run.assert_exit(0);
    receiver.await_nested_spans(&["run", "part", "step"]);
}

#[test]
fn a_receiver_that_never_answers_does_not_fail_a_run() {
    let home = home!();
    home.write("plan.toml", PLAN);
    for protocol in ["http/protobuf", "grpc"] {
        let silent = TcpListener::bind("127.0.0.1:0").unwrap();
        let mut run = home.command("run plan.toml --sim textbook --json");
        run.env("OTEL_EXPORTER_OTLP_ENDPOINT", format!("http://{}", silent.local_addr().unwrap()));
        // If the run waited for the exporter's timeout of an hour, the test would give up first.
        run.envs([
            ("OTEL_EXPORTER_OTLP_PROTOCOL", protocol),
            ("OTEL_EXPORTER_OTLP_TIMEOUT", "3600000"),
        ]);

        assert_eq!(home.start(&mut run).assert_exit(0).json()["verdict"], "pass");
        silent.set_nonblocking(true).unwrap();
        assert!(silent.accept().is_ok(), "nothing was sent over {protocol}");
    }
}

/// Each protocol, with the content type of its requests.
const PROTOCOLS: [(&str, &str); 3] = [
    ("grpc", "application/grpc"),
    ("http/protobuf", "application/x-protobuf"),
    ("http/json", "application/json"),
];

/// Starts `arguments` with these variables. A name that starts with `_` follows
/// `OTEL_EXPORTER_OTLP`.
fn start_with(home: &Home, arguments: &str, variables: &[(&str, &str)]) -> Process {
    let mut command = home.command(arguments);
    command.envs([("OTEL_BSP_SCHEDULE_DELAY", "100"), ("OTEL_METRIC_EXPORT_INTERVAL", "100")]);
    for (name, value) in variables {
        let prefix = if name.starts_with('_') { "OTEL_EXPORTER_OTLP" } else { "" };
        command.env(format!("{prefix}{name}"), value);
    }
    home.start(&mut command)
}

/// Starts a run that has spans and metrics to export, and lasts until it is dropped.
fn start_long_run(home: &Home, variables: &[(&str, &str)]) -> Process {
    home.write_plan(&[
        "do = 'sequential-write', bytes = '1MiB'",
        "do = 'idle', duration = '10min'",
    ]);
    home.enroll_file("disk", "1MiB");
    start_with(home, "run plan.toml --drive disk", variables)
}

/// Starts a receiver that accepts only clients with a certificate. Writes `ca.pem`, which signed
/// both sides' certificates, and `client.pem` and `client.key`.
fn start_tls_receiver(home: &Home) -> OtlpReceiver {
    let mut authority = rcgen::CertificateParams::default();
    authority.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
    authority.distinguished_name.push(rcgen::DnType::CommonName, "The collector's authority");
    let authority =
        rcgen::CertifiedIssuer::self_signed(authority, rcgen::KeyPair::generate().unwrap())
            .unwrap();
    let issue = |name: &str| {
        let key = rcgen::KeyPair::generate().unwrap();
        let parameters = rcgen::CertificateParams::new([name.to_owned()]).unwrap();
        (parameters.signed_by(&key, &authority).unwrap().pem(), key.serialize_pem())
    };

    let (client_certificate, client_key) = issue("client");
    home.write("ca.pem", authority.pem());
    home.write("client.pem", client_certificate);
    home.write("client.key", client_key);
    let (certificate, key) = issue("127.0.0.1");
    let tls = ServerTlsConfig::new()
        .identity(Identity::from_pem(certificate, key))
        .client_ca_root(Certificate::from_pem(authority.pem()));
    OtlpReceiver::start_with_tls(tls)
}

#[test]
fn every_protocol_works_over_tls_with_a_client_certificate_and_headers() {
    for (protocol, content_type) in PROTOCOLS {
        // The authority is trusted either by OpenTelemetry's variable, or as one of the system's.
        for trust in ["_CERTIFICATE", "SSL_CERT_FILE"] {
            let home = home!();
            let receiver = start_tls_receiver(&home);
            let _run = start_long_run(
                &home,
                &[
                    ("_ENDPOINT", &format!("https://{}", receiver.address)),
                    ("_PROTOCOL", protocol),
                    (trust, "ca.pem"),
                    ("_CLIENT_CERTIFICATE", "client.pem"),
                    ("_CLIENT_KEY", "client.key"),
                    ("_HEADERS", "authorization=Basic%20YQ==, team = ssd"),
                    ("_TRACES_HEADERS", ""),
                ],
            );

            receiver.await_sum("ssdrig.drive.io", 1 << 20);
            for signal in ["traces", "metrics"] {
                let headers = receiver.await_export(signal).headers;
                assert_eq!(headers["content-type"], content_type);
                assert_eq!(Vec::from_iter(headers.get_all("authorization")), ["Basic YQ=="]);
                assert_eq!(headers["team"], "ssd");
            }
        }
    }
}

#[test]
fn a_receiver_that_is_not_trusted_gets_nothing_and_causes_a_warning() {
    for (protocol, _) in PROTOCOLS {
        let home = home!();
        let receiver = start_tls_receiver(&home);
        let stranger = rcgen::generate_simple_self_signed(["other".to_owned()]).unwrap();
        home.write("other.pem", stranger.cert.pem());
        let run = start_long_run(
            &home,
            &[
                ("_ENDPOINT", &format!("https://{}", receiver.address)),
                ("_PROTOCOL", protocol),
                ("_CERTIFICATE", "other.pem"),
                ("_CLIENT_CERTIFICATE", "client.pem"),
                ("_CLIENT_KEY", "client.key"),
            ],
        );

        run.await_stderr("spans are not reaching the OTLP receiver");
        assert_contains(&run.stderr(), "certificate");
        assert!(receiver.exports().is_empty());
    }
}

#[test]
fn a_signals_own_variables_and_the_users_attributes_come_first() {
    let home = home!();
    let for_spans = OtlpReceiver::start();
    let for_metrics = OtlpReceiver::start();
    let _run = start_long_run(
        &home,
        &[
            ("_PROTOCOL", "GRPC"),
            ("_ENDPOINT", &for_metrics.address),
            ("_INSECURE", "true"),
            ("_HEADERS", "team=all"),
            ("_TRACES_PROTOCOL", "http/json"),
            ("_TRACES_ENDPOINT", &format!("http://{}/v1/my/traces", for_spans.address)),
            ("_TRACES_HEADERS", "team=spans"),
            ("OTEL_RESOURCE_ATTRIBUTES", "service.name=soak,host.name=rig%2C1,rack=b"),
        ],
    );

    let spans = for_spans.await_export("traces");
    assert_eq!(spans.path.unwrap(), "/v1/my/traces");
    assert_eq!(spans.headers["team"], "spans");
    let metrics = for_metrics.await_export("metrics");
    assert_eq!(metrics.path, None);
    assert_eq!(metrics.headers["team"], "all");
    for resource in [spans.resource, metrics.resource] {
        assert_eq!(resource["service.name"], "soak");
        assert_eq!(resource["host.name"], "rig,1");
        assert_eq!(resource["rack"], "b");
        assert_eq!(resource["service.version"], env!("CARGO_PKG_VERSION"));
    }
}

#[test]
fn the_service_name_variable_overrides_the_attribute_and_protobuf_is_the_default() {
    let home = home!();
    let receiver = OtlpReceiver::start();
    let _run = start_long_run(
        &home,
        &[
            ("_ENDPOINT", &format!("http://{}", receiver.address)),
            ("OTEL_RESOURCE_ATTRIBUTES", "service.name=soak"),
            ("OTEL_SERVICE_NAME", "mine"),
        ],
    );

    let export = receiver.await_export("traces");
    assert_eq!(export.resource["service.name"], "mine");
    assert_eq!(export.headers["content-type"], "application/x-protobuf");
}

#[test]
fn a_wrong_variable_is_named_and_does_not_stop_the_command() {
    let home = home!();
    let receiver = start_tls_receiver(&home);
    let endpoint = format!("https://{}", receiver.address);
    home.write("other.key", rcgen::KeyPair::generate().unwrap().serialize_pem());
    for (variables, warning) in [
        (&[("_PROTOCOL", "http")][..], "OTLP_PROTOCOL=\"http\" is ignored"),
        (&[("_METRICS_TIMEOUT", "5s")], "OTLP_METRICS_TIMEOUT=\"5s\" is ignored"),
        (&[("_COMPRESSION", "lz4")], "use one of: gzip, none"),
        (&[("OTEL_TRACES_EXPORTER", "zipkin")], "use one of: otlp, none"),
        (&[("_HEADERS", "hush")], "OTLP_HEADERS has an item that is not KEY=VALUE"),
        (&[("_ENDPOINT", &receiver.address)], "OTLP_ENDPOINT is not an address"),
        (&[("_CERTIFICATE", "gone.pem")], "cannot read OTEL_EXPORTER_OTLP_CERTIFICATE"),
        (&[("_CERTIFICATE", "client.key")], "is not a PEM file of certificates"),
        (&[("_CLIENT_KEY", "client.key")], "is set alone"),
        (&[("_CLIENT_KEY", "other.key"), ("_CLIENT_CERTIFICATE", "client.pem")], "cannot be used"),
    ] {
        let variables = [&[("_ENDPOINT", endpoint.as_str())], variables].concat();
        let stderr = start_with(&home, "models", &variables).assert_exit(0).stderr;
        assert_contains(&stderr, warning);
        assert!(!stderr.contains("hush"), "{stderr}");
    }
}

#[test]
fn the_latency_histogram_counts_each_io_once_and_more_runs_add_no_series() {
    let lab = TestLab::start();
    let _agent = lab.home.start_agent("--name rig --sim textbook");
    let values_of = |suffix: &str| -> Vec<f64> {
        let series = format!("ssdrig_drive_latency_seconds_{suffix}{{disk_io_direction=\"write\"");
        let metrics = lab.page("/metrics");
        let lines = metrics.lines().filter(|line| line.starts_with(&series));
        lines.map(|line| line.rsplit(' ').next().unwrap().parse().unwrap()).collect()
    };

    // Each run makes 32 writes of 128 KiB, which take this drive between 0.1 and 1 ms each.
    let report = lab.home.json("submit plan.toml --on host=rig --wait");
    let mean_us = number(&row(&report, "w")["write"]["latency_us"]["mean"]);
    assert_near(&values_of("sum")[0].into(), 32.0 * mean_us / 1e6, 1e-9);

    lab.home.run("rerun 1 --wait", 0);
    let buckets = values_of("bucket");
    assert_eq!(buckets[..3], [0.0; 3]);
    assert_eq!(buckets[4..], [64.0; 7]);
    assert_eq!(values_of("count"), [64.0]);
}
