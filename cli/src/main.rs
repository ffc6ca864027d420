//! The `ssdrig` binary. It parses the command line, calls the other crates, and prints the result.
//!
//! [`args`] defines the command line, and [`commands`] has a function for each command. Such a
//! function checks what the user named with [`inputs`], reaches the lab through [`client`], and
//! prints with [`output`].

mod args;
mod chart_files;
mod client;
mod commands;
mod exit;
mod inputs;
mod output;
mod progress;
mod signals;
mod stderr;
mod traces;

use std::process::ExitCode;

use ssdrig_telemetry::Telemetry;
use tracing::Level;

use crate::args::{Command, CommandLine};
use crate::exit::{Exit, Failure};
use crate::output::Output;

#[tokio::main]
async fn main() -> ExitCode {
    let CommandLine { command, json } = match CommandLine::parse_and_check() {
        Ok(command_line) => command_line,
        Err(error) => return print_help_or_usage_error(error).into(),
    };

    install_tls_provider();
    let _telemetry = start_telemetry(&command);

    let output = Output { json };
    match commands::run(command, output).await {
        Ok(exit) => exit.into(),
        Err(failure) => output.print_failure(&failure).into(),
    }
}

/// Prints what clap returned in place of a command: the help, the version, or a usage error.
fn print_help_or_usage_error(error: clap::Error) -> Exit {
    // A script that asks for JSON must get JSON, even if its command line cannot be parsed.
    let wants_json = std::env::args_os().any(|argument| argument == "--json");
    if error.use_stderr() && wants_json {
        return Output { json: true }.print_failure(&Failure::usage(error));
    }
    error.exit()
}

/// Sets the process-wide default from which the HTTP client takes its cryptography for HTTPS.
fn install_tls_provider() {
    #[expect(
        deprecated,
        reason = "ring has no post-quantum algorithms, but tonic is built with it"
    )]
    let provider = rustls::crypto::ring::default_provider();
    provider.install_default().expect("nothing has used TLS yet");
}

/// Starts logging and OpenTelemetry. Only the daemons log their routine work.
fn start_telemetry(command: &Command) -> Telemetry {
    let (service_name, log_level) = match command {
        Command::Coordinator(_) => ("ssdrig-coordinator", Level::INFO),
        Command::Agent(_) => ("ssdrig-agent", Level::INFO),
        Command::Demo(_) => ("ssdrig-demo", Level::ERROR),
        _ => ("ssdrig", Level::WARN),
    };
    // Only a process with an HTTP address has a `/metrics` page for Prometheus to scrape.
    let is_scraped = match command {
        Command::Coordinator(args) => args.http.is_some(),
        Command::Demo(_) => true,
        _ => false,
    };
    Telemetry::start(service_name, log_level, is_scraped)
}
