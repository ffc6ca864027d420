//! `watch` follows a run until it ends, even if the coordinator restarts meanwhile. `submit --wait`
//! and `rerun --wait` use the same code.

use std::path::Path;
use std::time::Duration;

use ssdrig_coordinator::store::OpenedFor;
use ssdrig_model::event::Outcome;
use ssdrig_model::ids::RunId;
use ssdrig_model::run::Run;
use ssdrig_proto::discovery::CoordinatorEndpoint;
use ssdrig_report::Format;

use crate::args::RunIdArgs;
use crate::client::{Client, RunUpdate, Whose, resolve_run, try_connect};
use crate::exit::{Exit, Failure};
use crate::output::Output;
use crate::progress::ProgressDisplay;
use crate::signals::Interrupts;
use crate::{inputs, stderr};

const RECONNECT_INTERVAL: Duration = Duration::from_millis(500);

pub async fn watch(args: RunIdArgs, output: Output) -> Result<Exit, Failure> {
    let interrupts = Interrupts::catch();
    let home = inputs::home()?;
    let coordinator = inputs::coordinator(&home, &args.lab)?;
    // The first connection must succeed. Otherwise a wrong address or certificate would look like a
    // coordinator that is restarting, and the command would wait for ever.
    if let CoordinatorEndpoint::Given(_) = coordinator {
        try_connect(&coordinator).await?;
    }
    let id = resolve_run(args.run, Whose::Anyones, &args.lab).await?;
    follow_and_print(&home, &coordinator, id, interrupts, output).await
}

/// Shows a run's progress, and then its report. A signal ends the command, but not the run.
pub async fn follow_and_print(
    home: &Path,
    coordinator: &CoordinatorEndpoint,
    id: RunId,
    mut interrupts: Interrupts,
    output: Output,
) -> Result<Exit, Failure> {
    let following = follow_to_end(home, coordinator, id, output.default_format());
    tokio::select! {
        run = following => {
            let run = run?;
            let exit = output.print_ended_run(&run)?;
            if run.outcome() == Some(Outcome::BadPlan) {
                stderr::line(format_args!(
                    "If `ssdrig check` accepts this plan for such a drive, its agent may be too \
                     old to know the plan's keys. `ssdrig agents` shows each one's version."
                ));
            }
            Ok(exit)
        }
        () = interrupts.next() => {
            let message = format!(
                "run {id} goes on. Follow it with `ssdrig watch {id}`, or stop it with \
                 `ssdrig cancel {id}`"
            );
            Err(Failure::new(Exit::Detached, message))
        }
    }
}

/// The reason that [`follow_once`] returned.
enum FollowEnd {
    RunEnded(Box<Run>),
    /// The run is a local one, from `ssdrig run`, and its spool (its file of results) has ended or
    /// stopped growing. A new client will find the run in the store (the database) if it has ended
    /// or was killed, and in its spool if it is still running.
    SpoolStopped,
    /// The run has not ended, and no coordinator is there to report on it.
    CoordinatorUnreachable,
}

/// Shows a run's progress until it ends. Returns the run, with all that a report in `format` needs.
async fn follow_to_end(
    home: &Path,
    coordinator: &CoordinatorEndpoint,
    id: RunId,
    format: Format,
) -> Result<Run, Failure> {
    let mut display = ProgressDisplay::new();
    loop {
        let end = match follow_once(home, coordinator, id, format, &mut display).await {
            Ok(end) => end,
            Err(failure) if failure.is_transient => FollowEnd::CoordinatorUnreachable,
            Err(failure) => return Err(failure),
        };
        match end {
            FollowEnd::RunEnded(run) => return Ok(*run),
            FollowEnd::SpoolStopped => {
                display.show_wait_reason(None);
                tokio::time::sleep(RECONNECT_INTERVAL).await;
            }
            FollowEnd::CoordinatorUnreachable => {
                let reason = "the coordinator is unreachable; the run goes on without it";
                display.show_wait_reason(Some(reason));
                tokio::time::sleep(RECONNECT_INTERVAL).await;
                // The stored run cannot change without a coordinator, so there is no use in opening
                // the store again before one starts.
                while matches!(coordinator.resolve(), Ok(None)) {
                    tokio::time::sleep(RECONNECT_INTERVAL).await;
                }
            }
        }
    }
}

/// Opens one client, and shows the run's progress for as long as that client can follow it.
async fn follow_once(
    home: &Path,
    coordinator: &CoordinatorEndpoint,
    id: RunId,
    format: Format,
    display: &mut ProgressDisplay,
) -> Result<FollowEnd, Failure> {
    let mut on_update = |update: RunUpdate| match update {
        RunUpdate::Entry(run, entry) => display.show_entry(run, entry),
        RunUpdate::Applied(run) => display.show_failures(run),
        RunUpdate::Waiting(reason) => display.show_wait_reason(reason),
    };
    let client = Client::open(home, coordinator, OpenedFor::Command).await?;
    if let Some(spooled) = client.spooled_run(id) {
        // The local run will need the store when it ends, so the client is dropped to unlock the
        // store.
        drop(client);
        spooled.follow(&mut on_update).await?;
        return Ok(FollowEnd::SpoolStopped);
    }

    let mut run = client.follow_run(id, &mut on_update).await?;
    if run.outcome().is_none() {
        return Ok(FollowEnd::CoordinatorUnreachable);
    }
    if format.draws_timelines() || run.header.outline.needs_timelines() {
        // Following a run does not fetch the time series that the report draws, so the run is read
        // again with them.
        run = client.read_run_for_report(id, format, &mut |_| {}).await?;
    }
    Ok(FollowEnd::RunEnded(Box::new(run)))
}
