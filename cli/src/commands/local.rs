//! `run` and `check`: a plan on this machine's drives, with no daemon.

use std::path::Path;
use std::sync::mpsc::{self, Sender};
use std::thread::JoinHandle;
use std::time::SystemTime;

use ssdrig_agent::Stop;
use ssdrig_agent::local::{Finished, LocalRun};
use ssdrig_coordinator::store::Purpose;
use ssdrig_coordinator::{RunIds, Vitals};
use ssdrig_import::trace::Library;
use ssdrig_model::event::{Entry, Halt};
use ssdrig_model::ids::{RunId, RunKey};
use ssdrig_model::plan::Plan;
use ssdrig_model::run::{Header, Run};
use ssdrig_model::verdict::Reference;
use ssdrig_proto::contact::{ContactFile, Whereabouts};
use ssdrig_report::preview;

use crate::client::Client;
use crate::exit::{Exit, Failure};
use crate::output::{Output, say};
use crate::progress::Progress;
use crate::signals::Interrupts;
use crate::{args, inputs};

pub fn check(args: args::Check, output: Output) -> Result<Exit, Failure> {
    let (source, plan) = inputs::plan(args.plan)?;
    if args.bays.in_order.is_empty() {
        return output.list(preview::plan(&plan.outline(), &[]));
    }
    let home = inputs::home()?;
    let (inventory, drives) = inputs::drives(&home, &args.bays.in_order)?;
    let library = Library::in_home(&home);
    let plan = ssdrig_plan_compiler::compile_for(&source, drives.len() as u32)?;
    output.list(preview::plan(
        &plan.outline(),
        &LocalRun::prepare(&inventory, &library, &plan, &drives)?.tasks(),
    ))
}

pub async fn run(args: args::Run, output: Output) -> Result<Exit, Failure> {
    let seed = args.plan.seed;
    let (source, _) = inputs::plan(args.plan)?;
    let home = inputs::home()?;
    let (inventory, drives) = inputs::drives(&home, &args.bays.in_order)?;
    let plan = ssdrig_plan_compiler::compile_for(&source, drives.len() as u32)?;
    let library = Library::in_home(&home);
    let prepared = LocalRun::prepare(&inventory, &library, &plan, &drives)?;

    let references = references(&home, &plan).await?;
    let cannot_keep =
        |error| Failure::rig(format!("cannot keep results in {}: {error}", home.display()));
    let ids = RunIds::in_home(&home);
    if ids.last().map_err(cannot_keep)? == RunId(0) && home.join("store").exists() {
        // The file of numbers may have been lost, and opening the store puts it right.
        let _ = ssdrig_coordinator::store::Store::try_open(&home, Purpose::Command);
    }
    let id = ids.next(RunId(0)).map_err(cannot_keep)?;
    let mut key = RunKey([0; 16]);
    getrandom::fill(&mut key.0).map_err(Failure::rig)?;
    let span = tracing::info_span!("run", run = id.0, plan = plan.name);
    let header = Header::new(id, key, SystemTime::now(), source, &plan, drives.len() as u32);
    let trace_parent = ssdrig_telemetry::trace_parent(&span);
    let header = Header { seed: seed.unwrap_or(header.seed), trace_parent, references, ..header };

    if prepared.takes_turns(plan.target.isolate) {
        say("Some of these drives are isolated from each other by the plan, and will take turns.");
    }
    let (entries, shown) = show_progress(header.clone());
    let stop = stop_on_interrupt();
    let finished = prepared.execute(header, &home, &stop, move |entry| drop(entries.send(entry)));
    let mut finished = finished.map_err(cannot_keep)?;
    let spooled = finished.spool.sync().is_ok();
    let path = finished.spool.path().to_owned();
    let stored = hand_over(&home, finished).await;

    let mut run = shown.join().expect("showing progress does not panic");
    run.header.id = *stored.as_ref().unwrap_or(&id);
    let exit = output.conclude(&run)?;
    match stored {
        Ok(_) => {}
        Err(failure) if spooled => say(format_args!(
            "ssdrig: {}. The run is safe in {}, and a later command will store it",
            failure.message,
            path.display()
        )),
        Err(failure) => {
            say(format_args!(
                "ssdrig: {}. The run could not be kept whole: save this report",
                failure.message
            ));
            return Ok(if exit == Exit::Passed { Exit::RigFailed } else { exit });
        }
    }
    Ok(exit)
}

/// The figures that the gates of `plan` need from the home's baselines.
async fn references(home: &Path, plan: &Plan) -> Result<Vec<Reference>, Failure> {
    if plan.gates.iter().all(|gate| gate.baseline.is_none()) {
        return Ok(Vec::new());
    }
    let client =
        Client::open(home, &Whereabouts::Home(ContactFile::in_home(home)), Purpose::Command)
            .await?;
    client.references(&plan.outline()).await
}

/// Shows the entries that it is sent, and then gives their run. It has its own thread, so that a
/// terminal that has stalled holds up no result.
fn show_progress(header: Header) -> (Sender<Entry>, JoinHandle<Run>) {
    let (sender, entries) = mpsc::channel();
    let show = move || {
        let (mut run, mut shelf) = (Run::new(header), ssdrig_coordinator::Shelf::default());
        let mut progress = Progress::new();
        let vitals = Vitals::default();
        vitals.export();
        for entry in entries {
            progress.show(&run, &entry);
            vitals.take_in(&run, [&entry]);
            run.apply(shelf.lighten(entry));
        }
        run
    };
    (sender, std::thread::spawn(show))
}

/// The first Ctrl-C stops the I/O. A second leaves at once, and the spool has the rest.
fn stop_on_interrupt() -> Stop {
    let (stop, mut interrupts) = (Stop::default(), Interrupts::catch());
    let requester = stop.clone();
    tokio::spawn(async move {
        interrupts.next().await;
        requester.request(Halt::cancelled());
        interrupts.next().await;
        std::process::exit(Exit::Cancelled as i32);
    });
    stop
}

async fn hand_over(home: &Path, finished: Finished) -> Result<RunId, Failure> {
    let coordinator = Whereabouts::Home(ContactFile::in_home(home));
    Client::open(home, &coordinator, Purpose::Command).await?.store(finished).await
}
