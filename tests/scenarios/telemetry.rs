//! A run is one OpenTelemetry trace, whose ID is in the logs, and its I/O is counted in the
//! metrics. Each scenario exports to an OTLP receiver of its own.

use std::net::TcpListener;

use serde_json::Value;
use ssdrig_tests::otlp::{OtlpReceiver, spawn_exporting};
use ssdrig_tests::{Signal, home};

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
