//! The `ssdrig` binary: arguments in, a library call, output.

mod args;
mod client;
mod commands;
mod exit;
mod inputs;
mod output;
mod progress;
mod signals;
mod traces;

use std::process::ExitCode;

use ssdrig_telemetry::Telemetry;
use tracing::Level;

use crate::args::{Arguments, Command, Import, Trace};
use crate::exit::{Exit, Failure};
use crate::output::Output;

#[tokio::main]
async fn main() -> ExitCode {
    let Arguments { command, json } = match Arguments::read() {
        Err(error) if error.use_stderr() && std::env::args_os().any(|it| it == "--json") => {
            return ExitCode::from(Output { json: true }.failure(&Failure::usage(error)) as u8);
        }
        arguments => arguments.unwrap_or_else(|error| error.exit()),
    };
    // The HTTP client takes its cryptography for HTTPS from this process-wide default.
    #[expect(
        deprecated,
        reason = "ring has no post-quantum algorithms, but tonic is built with it"
    )]
    let provider = rustls::crypto::ring::default_provider();
    provider.install_default().expect("nothing has used TLS yet");
    let _telemetry = match &command {
        Command::Coordinator(args) => {
            Telemetry::start("ssdrig-coordinator", Level::INFO, args.http.is_some())
        }
        Command::Agent(_) => Telemetry::start("ssdrig-agent", Level::INFO, false),
        Command::Demo(_) => Telemetry::start("ssdrig-demo", Level::ERROR, true),
        _ => Telemetry::start("ssdrig", Level::WARN, false),
    };
    let output = Output { json };
    let exit = perform(command, output).await.unwrap_or_else(|failure| output.failure(&failure));
    ExitCode::from(exit as u8)
}

async fn perform(command: Command, output: Output) -> Result<Exit, Failure> {
    match command {
        Command::Run(args) => commands::local::run(args, output).await,
        Command::Check(args) => commands::local::check(args, output),
        Command::Enroll(args) => commands::enroll::enroll(args, output),
        Command::Unenroll { name } => commands::enroll::unenroll(&name, output),
        Command::Release { name } => commands::enroll::release(&name, output),
        Command::Scan => commands::hardware::scan(output),
        Command::Health(args) => commands::hardware::health(args, output),
        Command::Coordinator(args) => commands::daemons::coordinator(args).await,
        Command::Agent(args) => commands::daemons::agent(args).await,
        Command::Dashboard(lab) => commands::access::dashboard(lab, output).await,
        Command::Demo(args) => commands::demo::demo(args, output).await,
        Command::Submit(args) => commands::lab::submit(args, output).await,
        Command::Watch(args) => commands::lab::watch(args, output).await,
        Command::Cancel(args) => commands::lab::cancel(args, output).await,
        Command::Rerun(args) => commands::lab::rerun(args, output).await,
        Command::Campaign(args) => commands::campaign::perform(args, output).await,
        Command::Baseline(args) => commands::store::baseline(args, output).await,
        Command::Drain(args) => commands::hosts::drain(args, output).await,
        Command::Abandon(args) => commands::hosts::abandon(args, output).await,
        Command::Reserve(args) => commands::hosts::reserve(args, output).await,
        Command::Token(args) => commands::access::token(args, output).await,
        Command::Audit(args) => commands::access::audit(args, output).await,
        Command::Backup(args) => commands::store::backup(args, output).await,
        Command::Restore(args) => commands::store::restore(args, output),
        Command::Prune(args) => commands::store::prune(args, output).await,
        Command::Store(args) => commands::store::check_or_repair(args, output).await,
        Command::Report(args) => commands::report::report(args, output).await,
        Command::Compare(args) => commands::report::compare(args, output).await,
        Command::Runs(args) => commands::lists::runs(args, output).await,
        Command::Drives(lab) => commands::lists::drives(lab, output).await,
        Command::Agents(lab) => commands::lists::agents(lab, output).await,
        Command::Plans { name } => commands::lists::plans(name, output),
        Command::Models { name } => commands::lists::models(name, output),
        Command::Schema => commands::import::schema(),
        Command::Import(Import::Fio { jobfile }) => commands::import::fio(&jobfile, output),
        Command::Trace(Trace::Stats { file }) => commands::import::trace_stats(&file, output),
        Command::Completions { shell } => commands::manual::completions(shell, output),
        Command::Man { folder } => commands::manual::man(&folder, output),
    }
}
