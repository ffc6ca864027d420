//! `run` and `check` apply a plan to this machine's drives, without an agent or a coordinator.
//!
//! Such a *local run* writes its results to a file, its *spool*, as it goes. When the run ends, the
//! results move to the *store*, which is the database in ssdrig's home folder.

use std::io;
use std::path::Path;
use std::sync::mpsc::{self, Sender};
use std::thread::JoinHandle;
use std::time::SystemTime;

use ssdrig_agent::Stop;
use ssdrig_agent::local::{FinishedRun, LocalRun};
use ssdrig_coordinator::store::{OpenedFor, Store};
use ssdrig_coordinator::{HistogramSpill, LiveStats, RunIdCounter};
use ssdrig_import::trace::TraceLibrary;
use ssdrig_model::annotations::Annotations;
use ssdrig_model::baseline::BaselineFigure;
use ssdrig_model::event::{Entry, Halt};
use ssdrig_model::header::Header;
use ssdrig_model::ids::{RunId, RunKey};
use ssdrig_model::plan::{Plan, PlanSource};
use ssdrig_model::run::Run;
use ssdrig_model::verified_run::VerifiedRun;
use ssdrig_report::preview;

use crate::args::{CheckArgs, RunArgs};
use crate::client::Client;
use crate::exit::{Exit, Failure};
use crate::output::Output;
use crate::progress::ProgressDisplay;
use crate::signals::Interrupts;
use crate::{inputs, stderr};

/// What the user has asked a local run to do.
pub(super) struct RunRequest {
    pub source: PlanSource,
    /// What `source` compiles to, for `drive_count` drives.
    pub plan: Plan,
    pub drive_count: u32,
    pub seed: Option<u64>,
    pub annotations: Annotations,
    /// The earlier run whose data this one checks, if it does.
    pub verified_run: Option<Box<VerifiedRun>>,
}

pub fn check(args: CheckArgs, output: Output) -> Result<Exit, Failure> {
    let (source, plan) = inputs::plan(args.plan)?;
    if args.drives.in_order.is_empty() {
        ssdrig_model::task::check_on_any_drive(&plan)?;
        return output.print_listing(preview::plan(&plan.outline(), &[]));
    }
    let home = inputs::home()?;
    let (inventory, drives) = inputs::drives(&home, &args.drives.in_order)?;
    // A plan's steps can depend on the number of drives, so it is compiled again for that number.
    let plan = ssdrig_plan_compiler::compile_for(&source, drives.len() as u32)?;
    let library = TraceLibrary::in_home(&home);
    let prepared = LocalRun::prepare(&inventory, &library, &plan, &drives)?;
    output.print_listing(preview::plan(&plan.outline(), &prepared.tasks()))
}

pub async fn run(args: RunArgs, output: Output) -> Result<Exit, Failure> {
    let annotations = args.annotations.check()?;
    let seed = args.plan.seed;
    let (source, _) = inputs::plan(args.plan)?;
    let home = inputs::home()?;
    let (inventory, drives) = inputs::drives(&home, &args.drives.in_order)?;
    let drive_count = drives.len() as u32;
    // A plan's steps can depend on the number of drives, so it is compiled again for that number.
    let plan = ssdrig_plan_compiler::compile_for(&source, drive_count)?;
    let library = TraceLibrary::in_home(&home);
    let prepared = LocalRun::prepare(&inventory, &library, &plan, &drives)?;
    let request = RunRequest { source, plan, drive_count, seed, annotations, verified_run: None };
    execute(prepared, request, &home, output).await
}

/// Carries out a run whose drives are held, and then stores it and prints its report.
pub(super) async fn execute(
    prepared: LocalRun<'_>,
    request: RunRequest,
    home: &Path,
    output: Output,
) -> Result<Exit, Failure> {
    let RunRequest { source, plan, drive_count, seed, annotations, verified_run } = request;
    let baseline_figures = baseline_figures(home, &plan).await?;
    let id = allocate_run_id(home).map_err(|error| cannot_keep_results(home, error))?;
    let key = random_run_key()?;
    let span = tracing::info_span!("run", run = id.0, plan = plan.name);
    let mut header = Header::new(id, key, SystemTime::now(), source, &plan, drive_count);
    header.trace_parent = ssdrig_telemetry::trace_parent(&span);
    header.baseline_figures = baseline_figures;
    header.annotations = annotations;
    header.verified_run = verified_run;
    if let Some(seed) = seed {
        header.seed = seed;
    }
    carry_out(prepared, Run::new(header), home, output).await
}

/// Carries out the next attempt at `run`, and then stores the run and prints its report.
pub(super) async fn carry_out(
    prepared: LocalRun<'_>,
    run: Run,
    home: &Path,
    output: Output,
) -> Result<Exit, Failure> {
    let header = run.header.clone();
    if prepared.has_waiting_parts(header.target.isolate) {
        stderr::line(
            "The plan isolates some of these drives from each other, so they will take turns.",
        );
    }
    let (to_display, display_thread) = spawn_progress_display(run);
    let stop = stop_on_interrupt();
    let show_entry = move |entry| drop(to_display.send(entry));
    let finished = prepared
        .execute(header, home, &stop, show_entry)
        .map_err(|error| cannot_keep_results(home, error))?;
    store_and_print(home, finished, display_thread, output).await
}

fn cannot_keep_results(home: &Path, error: io::Error) -> Failure {
    Failure::rig(format!("cannot keep results in {}: {error}", home.display()))
}

/// Stores a run that has ended, and prints its report even if it could not be stored.
async fn store_and_print(
    home: &Path,
    mut finished: FinishedRun,
    display_thread: JoinHandle<Run>,
    output: Output,
) -> Result<Exit, Failure> {
    let is_spool_durable = finished.spool.sync().is_ok();
    let spool_path = finished.spool.path().to_owned();
    // A client, as it opens, imports every spool that no process owns. `finished` still owns this
    // run's spool, so that spool is left for `store_local_run`.
    let stored = async move { Client::for_home(home).await?.store_local_run(finished).await }.await;

    let mut run = display_thread.join().expect("showing progress does not panic");
    if let Ok(stored_id) = stored {
        // The store gives the run another number if its own is already taken.
        run.header.id = stored_id;
    }
    let exit = output.print_ended_run(&run)?;

    if std::env::var_os("SSDRIG_COORDINATOR").is_some_and(|address| !address.is_empty()) {
        stderr::warn(format_args!(
            "run {} is stored on this machine. While SSDRIG_COORDINATOR is set, a run's number and \
             `latest` mean that coordinator's runs",
            run.header.id
        ));
    }

    let Err(failure) = stored else { return Ok(exit) };
    if is_spool_durable {
        stderr::warn(format_args!(
            "{}. The run is safe in {}, and a later command will store it",
            failure.message,
            spool_path.display()
        ));
        return Ok(exit);
    }
    stderr::warn(format_args!(
        "{}. Not all of the run's results could be written to disk, so save this report",
        failure.message
    ));
    Ok(if exit == Exit::Passed { Exit::RigFailed } else { exit })
}

/// Returns the figures that the gates (pass-or-fail limits) of `plan` need from the home's
/// baselines.
async fn baseline_figures(home: &Path, plan: &Plan) -> Result<Vec<BaselineFigure>, Failure> {
    // Most plans use no baseline, and those plans can start without waiting for the store.
    if plan.gates.iter().all(|gate| gate.baseline.is_none()) {
        return Ok(Vec::new());
    }
    let client = Client::for_home(home).await?;
    client.baseline_figures(&plan.outline()).await
}

fn allocate_run_id(home: &Path) -> io::Result<RunId> {
    let counter = RunIdCounter::in_home(home);
    if counter.last()? == RunId(0) && home.join("store").exists() {
        // The counter's file may have been lost. Opening the store sets the counter from the stored
        // runs.
        let _ = Store::try_open(home, OpenedFor::Command);
    }
    // The argument is a floor for the new number, and 0 means that there is none.
    counter.next(RunId(0))
}

pub(super) fn random_run_key() -> Result<RunKey, Failure> {
    let mut key = RunKey([0; 16]);
    getrandom::fill(&mut key.0).map_err(Failure::rig)?;
    Ok(key)
}

/// Starts a thread that shows each entry that it is sent. When the sender is dropped, the thread
/// returns the whole run. The display has its own thread so that a stalled terminal delays no I/O.
fn spawn_progress_display(mut run: Run) -> (Sender<Entry>, JoinHandle<Run>) {
    let (sender, entries) = mpsc::channel();
    let thread = std::thread::spawn(move || {
        let mut histogram_spill = HistogramSpill::default();
        let mut display = ProgressDisplay::new();
        // A local run has no coordinator to export its drives' metrics, so this thread does that.
        let live_stats = LiveStats::default();
        live_stats.register_metrics();
        for entry in entries {
            display.show_entry(&run, &entry);
            live_stats.record_entries(&run, [&entry]);
            run.apply(histogram_spill.spill_histograms(entry));
        }
        run
    });
    (sender, thread)
}

/// Makes the first Ctrl-C stop the I/O. A second Ctrl-C exits at once, and a later command then
/// stores the run from its spool.
fn stop_on_interrupt() -> Stop {
    let mut interrupts = Interrupts::catch();
    let stop = Stop::default();
    let requester = stop.clone();
    tokio::spawn(async move {
        interrupts.next().await;
        requester.request(Halt::cancelled());
        interrupts.next().await;
        std::process::exit(Exit::Cancelled as i32);
    });
    stop
}
