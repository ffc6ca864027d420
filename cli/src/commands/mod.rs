//! Carries out the commands. Each child module has the commands that work on one kind of thing.

mod access;
mod backup;
mod baseline;
mod bench;
mod campaign;
mod daemons;
mod demo;
mod drive;
mod enroll;
mod fio_results;
mod going_on;
mod hardware;
mod hosts;
mod import;
mod lists;
mod local;
mod manual;
mod queue;
mod report;
mod store;
mod tag;
mod twin;
mod watch;

use crate::args::{Command, ImportCommand, TraceCommand, TwinCommand};
use crate::exit::{Exit, Failure};
use crate::output::Output;

/// Runs `command`, and prints its result. A run that does not pass is a result too, so `Ok` can
/// have any exit status.
pub async fn run(command: Command, output: Output) -> Result<Exit, Failure> {
    match command {
        Command::Bench(args) => bench::bench(args, output).await,
        Command::Run(args) => local::run(args, output).await,
        Command::Check(args) => local::check(args, output),
        Command::Enroll(args) => enroll::enroll(args, output),
        Command::Unenroll { name } => enroll::unenroll(&name, output),
        Command::Release(args) => drive::release(args, output).await,
        Command::Label(args) => drive::label(args, output).await,
        Command::Scan => hardware::scan(output),
        Command::Health(args) => hardware::health(args, output).await,
        Command::Coordinator(args) => daemons::coordinator(args).await,
        Command::Agent(args) => daemons::agent(args).await,
        Command::Dashboard(lab) => access::dashboard(lab, output).await,
        Command::Demo(args) => demo::demo(args, output).await,
        Command::Submit(args) => queue::submit(args, output).await,
        Command::Watch(args) => watch::watch(args, output).await,
        Command::Cancel(args) => queue::cancel(args, output).await,
        Command::Rerun(args) => queue::rerun(args, output).await,
        Command::Resume(args) => going_on::resume(args, output).await,
        Command::Verify(args) => going_on::verify(args, output).await,
        Command::Campaign(args) => campaign::campaign(args, output).await,
        Command::Baseline(args) => baseline::baseline(args, output).await,
        Command::Drain(args) => hosts::drain(args, output).await,
        Command::Abandon(args) => hosts::abandon(args, output).await,
        Command::Reserve(args) => hosts::reserve(args, output).await,
        Command::Token(args) => access::token(args, output).await,
        Command::Audit(args) => access::audit(args, output).await,
        Command::Backup(args) => backup::backup(args, output).await,
        Command::Restore(args) => backup::restore(args, output),
        Command::Prune(args) => store::prune(args, output).await,
        Command::Store(args) => store::check_or_repair(args, output).await,
        Command::Report(args) => report::report(args, output).await,
        Command::Compare(args) => report::compare(args, output).await,
        Command::Runs(args) => lists::runs(args, output).await,
        Command::Tag(args) => tag::tag(args, output).await,
        Command::Drives(lab) => lists::drives(lab, output).await,
        Command::Agents(lab) => lists::agents(lab, output).await,
        Command::Plans { name: None } => lists::plans(output),
        Command::Plans { name: Some(name) } => lists::print_plan(&name, output),
        Command::Models { name: None } => lists::models(output),
        Command::Models { name: Some(name) } => lists::print_model(&name, output),
        Command::Twin(TwinCommand::Fit(args)) => twin::fit(args, output).await,
        Command::Twin(TwinCommand::Check(args)) => twin::check(args, output).await,
        Command::Schema => import::schema(),
        Command::Import(ImportCommand::Fio { jobfile, arguments }) => {
            import::fio(jobfile.as_deref(), &arguments, output)
        }
        Command::Import(ImportCommand::FioResults(args)) => fio_results::import(args, output).await,
        Command::Trace(TraceCommand::Stats(args)) => {
            import::trace_stats(&args.file, args.options(), output)
        }
        Command::Completions { shell } => manual::completions(shell, output),
        Command::Man { folder } => manual::man(&folder, output),
    }
}
