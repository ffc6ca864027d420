//! `run` and `check`: a plan on this machine's drives, with no daemon.

use std::path::Path;
use std::time::SystemTime;

use ssdrig_agent::Stop;
use ssdrig_agent::local::{Finished, LocalRun};
use ssdrig_coordinator::RunIds;
use ssdrig_model::event::{Halt, Outcome};
use ssdrig_model::ids::{RunId, RunKey};
use ssdrig_model::run::{Header, Run};
use ssdrig_model::task::fit;
use ssdrig_proto::contact::{ContactFile, Whereabouts};
use ssdrig_report::lists;

use crate::archive::Archive;
use crate::exit::{Exit, Failure};
use crate::output::{Output, say};
use crate::progress::Progress;
use crate::signals::Interrupts;
use crate::{args, inputs};

pub fn check(args: args::Check, output: Output) -> Result<Exit, Failure> {
    let (_, plan) = inputs::plan(args.plan)?;
    let bays = &args.bays.in_order;
    let drives =
        if bays.is_empty() { Vec::new() } else { inputs::drives(&inputs::home()?, bays)?.1 };
    let count = drives.len() as u32;
    let fitted =
        (0..).zip(drives).map(|(bay, drive)| fit(&plan, &drive, bay, count).map(|it| (drive, it)));
    output.list(lists::preview(&plan.outline(), &fitted.collect::<Result<Vec<_>, _>>()?))
}

pub async fn run(args: args::Run, output: Output) -> Result<Exit, Failure> {
    let (seed, (source, plan), home) = (args.plan.seed, inputs::plan(args.plan)?, inputs::home()?);
    let (inventory, drives) = inputs::drives(&home, &args.bays.in_order)?;
    let prepared = LocalRun::prepare(&inventory, &plan, &drives)?;

    let cannot_keep =
        |error| Failure::rig(format!("cannot keep results in {}: {error}", home.display()));
    let id = RunIds::in_home(&home).next(RunId(0)).map_err(cannot_keep)?;
    let mut key = RunKey([0; 16]);
    getrandom::fill(&mut key.0).map_err(Failure::rig)?;
    let span = tracing::info_span!("run", run = id.0, plan = plan.name);
    let header = Header::new(id, key, SystemTime::now(), source, &plan, drives.len() as u32);
    let trace_parent = ssdrig_telemetry::trace_parent(&span);
    let header = Header { seed: seed.unwrap_or(header.seed), trace_parent, ..header };

    let (mut run, mut progress, stop) =
        (Run::new(header.clone()), Progress::new(), stop_on_interrupt());
    let finished = prepared.execute(header, &home, &stop, |entry| {
        progress.show(&run, entry);
        run.apply(entry.clone());
    });
    drop(progress);
    match hand_over(&home, finished.map_err(cannot_keep)?).await {
        Ok(id) => {
            run.header.id = id;
            output.conclude(&run)
        }
        Err(warning) => {
            let exit = output.conclude(&run)?;
            say(format_args!("ssdrig: {}", warning.message));
            Ok(if exit == Exit::Passed { warning.exit } else { exit })
        }
    }
}

/// The first Ctrl-C stops the I/O. A second leaves at once, and the spool has the rest.
fn stop_on_interrupt() -> Stop {
    let (stop, mut interrupts) = (Stop::default(), Interrupts::catch());
    let requester = stop.clone();
    tokio::spawn(async move {
        interrupts.next().await;
        requester.request(Halt::new(Outcome::Cancelled, "the run was cancelled"));
        interrupts.next().await;
        std::process::exit(Exit::Cancelled as i32);
    });
    stop
}

/// Stores the run. A failure has the status for a run that passed: a run that is safe in its spool
/// still has.
async fn hand_over(home: &Path, mut finished: Finished) -> Result<RunId, Failure> {
    let (spooled, path) = (finished.spool.sync().is_ok(), finished.spool.path().to_owned());
    let store = async {
        let coordinator = Whereabouts::Home(ContactFile::in_home(home));
        Archive::open(home, &coordinator).await?.store(finished).await
    };
    store.await.map_err(|Failure { message, .. }| match spooled {
        true => Failure::new(
            Exit::Passed,
            format!(
                "{message}. The run is safe in {}, and a later command will store it",
                path.display()
            ),
        ),
        false => {
            Failure::rig(format!("{message}. The run could not be kept whole: save this report"))
        }
    })
}
