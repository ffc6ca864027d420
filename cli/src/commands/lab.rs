//! `submit`, `watch` and `cancel`: runs in the lab's queue.

use std::path::Path;
use std::time::Duration;

use serde_json::json;
use ssdrig_import::trace::Library;
use ssdrig_model::ids::RunId;
use ssdrig_model::run::Run;
use ssdrig_model::selector::Selector;
use ssdrig_proto::contact::Whereabouts;
use ssdrig_proto::v1;

use crate::archive::{Archive, News, connect};
use crate::args::{OneRun, Submit};
use crate::exit::{Exit, Failure};
use crate::output::{Output, say};
use crate::progress::Progress;
use crate::signals::Interrupts;
use crate::{inputs, traces};

/// How often a watcher looks again for a coordinator, or at a local run's spool.
const POLL_INTERVAL: Duration = Duration::from_millis(500);

pub fn no_coordinator() -> Failure {
    Failure::rig("no coordinator is running in this home; start one with `ssdrig coordinator`")
}

pub async fn submit(mut args: Submit, output: Output) -> Result<Exit, Failure> {
    args.plan.sets.extend(args.count.iter().map(|count| format!("target.count={count}")));
    let (seed, (source, plan), home) = (args.plan.seed, inputs::plan(args.plan)?, inputs::home()?);
    let select =
        if args.on.is_empty() { Selector::default() } else { Selector::parse(&args.on.join(","))? };
    let coordinator = inputs::coordinator(&home, &args.lab)?;
    let connection = connect(&coordinator).await?.ok_or_else(no_coordinator)?;
    for hash in source.traces.values() {
        traces::send(&Library::in_home(&home), *hash, &connection).await?;
    }

    let span = tracing::info_span!("run", plan = plan.name);
    let (plan, select) = (Some((&source).into()), v1::SelectorTerm::list(&select));
    let mut request = tonic::Request::new(v1::SubmitRunRequest { plan, select, seed });
    if let Some(Ok(parent)) = ssdrig_telemetry::trace_parent(&span).map(|parent| parent.parse()) {
        request.metadata_mut().insert("traceparent", parent);
    }
    let v1::SubmitRunResponse { run, bays, matched } =
        connection.runs().submit_run(request).await?.into_inner();
    let interrupts = args.wait.then(Interrupts::catch);
    if matched > bays && args.count.is_none() {
        say(format_args!(
            "{matched} drives match, and {bays} will run. For every one, add --count all."
        ));
    }
    let queued = format!("Run {run} is queued.");
    let Some(interrupts) = interrupts else {
        return output.answer(
            format!("{queued} Follow it with: ssdrig watch {run}\n"),
            json!({"run": run.to_string()}),
        );
    };
    say(queued);
    wait(&home, &coordinator, RunId(run), interrupts, output).await
}

pub async fn watch(args: OneRun, output: Output) -> Result<Exit, Failure> {
    let home = inputs::home()?;
    wait(&home, &inputs::coordinator(&home, &args.lab)?, args.run, Interrupts::catch(), output)
        .await
}

async fn wait(
    home: &Path,
    coordinator: &Whereabouts,
    id: RunId,
    mut interrupts: Interrupts,
    output: Output,
) -> Result<Exit, Failure> {
    tokio::select! {
        run = follow(home, coordinator, id) => output.conclude(&run?),
        () = interrupts.next() => Err(Failure::new(
            Exit::Detached,
            format!("run {id} goes on. Follow it with `ssdrig watch {id}`, or stop it with `ssdrig cancel {id}`"),
        )),
    }
}

/// Shows a run's progress until it ends, riding out a coordinator that is away.
async fn follow(home: &Path, coordinator: &Whereabouts, id: RunId) -> Result<Run, Failure> {
    let mut progress = Progress::new();
    loop {
        let mut hear = |news: News| match news {
            News::Entry(run, entry) => progress.show(run, entry),
            News::Waiting(reason) => progress.waiting(reason),
        };
        let read = async {
            let archive = Archive::open(home, coordinator).await?;
            let request = v1::ReadRunRequest { run: id.0, follow: true, samples: false };
            Ok::<_, Failure>((archive.is_local(id), archive.read(request, &mut hear).await?))
        };
        let is_local = match read.await {
            Ok((_, run)) if run.outcome().is_some() => return Ok(run),
            Ok((is_local, _)) => is_local,
            Err(failure) if failure.is_passing => false,
            Err(failure) => return Err(failure),
        };
        progress
            .waiting((!is_local).then_some("the coordinator is away; the run goes on without it"));
        tokio::time::sleep(POLL_INTERVAL).await;
        // The store cannot change without a coordinator, so there is no use in opening it again.
        while !is_local && matches!(coordinator.find(), Ok(None)) {
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }
}

pub async fn cancel(OneRun { run: id, lab }: OneRun, output: Output) -> Result<Exit, Failure> {
    let home = inputs::home()?;
    let archive = Archive::open(&home, &inputs::coordinator(&home, &lab)?).await?;
    if archive.is_local(id) {
        return Err(Failure::usage(format!(
            "run {id} belongs to an `ssdrig run`; press Ctrl-C there"
        )));
    }
    let already_ended = match archive.connection() {
        Some(it) => {
            it.runs()
                .cancel_run(v1::CancelRunRequest { run: id.0 })
                .await?
                .into_inner()
                .already_ended
        }
        None => {
            let run = archive
                .read(v1::ReadRunRequest { run: id.0, ..Default::default() }, &mut |_| {})
                .await?;
            run.outcome().map(|_| true).ok_or_else(no_coordinator)?
        }
    };
    let text = match already_ended {
        true => format!("Run {id} had already ended.\n"),
        false => {
            format!(
                "Run {id} was told to stop. It ends as cancelled once each of its agents has answered.\n"
            )
        }
    };
    output.answer(text, json!({"run": id.to_string(), "already_ended": already_ended}))
}
