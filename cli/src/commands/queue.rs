//! `submit`, `rerun`, `watch` and `cancel`: runs in the lab's queue.

use std::path::Path;
use std::time::{Duration, Instant};

use serde_json::json;
use ssdrig_coordinator::store::Purpose;
use ssdrig_import::trace::Library;
use ssdrig_model::ids::RunId;
use ssdrig_model::plan::PlanSource;
use ssdrig_model::run::Run;
use ssdrig_model::selector::Selector;
use ssdrig_proto::contact::Whereabouts;
use ssdrig_proto::transport::Connection;
use ssdrig_proto::{ns, v1};
use ssdrig_report::Format;

use crate::args::{Lab, OneRun, Rerun, Submit};
use crate::client::{Client, News, connect, connection, no_coordinator, tail};
use crate::exit::{Exit, Failure};
use crate::output::{Output, say};
use crate::progress::Progress;
use crate::signals::Interrupts;
use crate::{inputs, traces};

/// How often a watcher looks again for a coordinator.
const POLL_INTERVAL: Duration = Duration::from_millis(500);

const RESUBMIT_PATIENCE: Duration = Duration::from_secs(30);

pub async fn submit(mut args: Submit, output: Output) -> Result<Exit, Failure> {
    args.plan.sets.extend(args.count.iter().map(|count| format!("target.count={count}")));
    let seed = args.plan.seed;
    let (source, plan) = inputs::plan(args.plan)?;
    let home = inputs::home()?;
    let select =
        if args.on.is_empty() { Selector::default() } else { Selector::parse(&args.on.join(","))? };
    let coordinator = inputs::coordinator(&home, &args.lab, None)?;
    let connection = connect(&coordinator).await?.ok_or_else(no_coordinator)?;

    let span = tracing::info_span!("run", plan = plan.name);
    let (plan, select) = (Some((&source).into()), v1::SelectorTerm::list(&select));
    let key = args
        .key
        .map_or_else(|| getrandom::u64().map(|it| format!("{it:016x}")), Ok)
        .map_err(Failure::rig)?;
    let message = v1::SubmitRunRequest {
        plan,
        select,
        seed,
        priority: args.priority,
        key: Some(key),
        finish_within_ns: args.finish_within.map(ns),
    };
    let mut request = tonic::Request::new(message);
    if let Some(Ok(parent)) = ssdrig_telemetry::trace_parent(&span).map(|parent| parent.parse()) {
        request.metadata_mut().insert("traceparent", parent);
    }
    let v1::SubmitRunResponse { run, bays, matched, repeated } =
        submit_once(request, &Library::in_home(&home), &source, connection, &coordinator).await?;
    if matched > bays && args.count.is_none() {
        say(format_args!(
            "{matched} drives match, and {bays} will run. For every one, add --count all."
        ));
    }
    let news = if repeated {
        format!("Run {run} was already submitted with that key.")
    } else {
        format!("Run {run} is queued.")
    };
    conclude(news, RunId(run), args.wait, &args.lab, output).await
}

/// Sends the plan's traces, and then the `request`. If the connection breaks, nothing says whether the run
/// was queued. Its key makes it safe to ask again.
async fn submit_once(
    request: tonic::Request<v1::SubmitRunRequest>,
    library: &Library,
    source: &PlanSource,
    first: Connection,
    coordinator: &Whereabouts,
) -> Result<v1::SubmitRunResponse, Failure> {
    let (mut first_failure, mut connection) = (None, Some(first));
    loop {
        let again = tonic::Request::from_parts(
            request.metadata().clone(),
            Default::default(),
            request.get_ref().clone(),
        );
        let send = async |connection: Connection| {
            for hash in source.traces.values() {
                traces::send(library, *hash, &connection).await?;
            }
            Ok(connection.runs().submit_run(again).await?)
        };
        let answer = match connection {
            Some(connection) => send(connection).await,
            None => Err(Failure {
                is_transient: true,
                ..Failure::rig(
                    "the coordinator went away; `ssdrig runs` will show whether it had queued the run",
                )
            }),
        };
        match answer {
            Err(failure)
                if failure.is_transient
                    && first_failure.get_or_insert_with(Instant::now).elapsed()
                        < RESUBMIT_PATIENCE =>
            {
                tokio::time::sleep(POLL_INTERVAL).await
            }
            answer => return answer.map(tonic::Response::into_inner),
        }
        connection = connect(coordinator).await.ok().flatten();
    }
}

pub async fn rerun(
    Rerun { which: OneRun { run: old, lab }, wait }: Rerun,
    output: Output,
) -> Result<Exit, Failure> {
    let run = connection(&lab)
        .await?
        .runs()
        .rerun_run(v1::RerunRunRequest { run: old.0 })
        .await?
        .into_inner()
        .run;
    conclude(format!("Run {run} is queued, to repeat run {old}."), RunId(run), wait, &lab, output)
        .await
}

/// Gives the `news` of a run that is in the queue, and follows it if it `waits`.
async fn conclude(
    news: String,
    id: RunId,
    waits: bool,
    lab: &Lab,
    output: Output,
) -> Result<Exit, Failure> {
    if !waits {
        return output.answer(
            format!("{news} Follow it with: ssdrig watch {id}\n"),
            json!({"run": id.to_string()}),
        );
    }
    let (interrupts, home) = (Interrupts::catch(), inputs::home()?);
    say(news);
    wait(&home, &inputs::coordinator(&home, lab, None)?, id, interrupts, output).await
}

pub async fn watch(args: OneRun, output: Output) -> Result<Exit, Failure> {
    let (interrupts, home) = (Interrupts::catch(), inputs::home()?);
    let coordinator = inputs::coordinator(&home, &args.lab, None)?;
    // A wrong address or certificate would otherwise pass for a coordinator that is away.
    if let Whereabouts::Given(_) = coordinator {
        connect(&coordinator).await?;
    }
    wait(&home, &coordinator, args.run, interrupts, output).await
}

async fn wait(
    home: &Path,
    coordinator: &Whereabouts,
    id: RunId,
    mut interrupts: Interrupts,
    output: Output,
) -> Result<Exit, Failure> {
    tokio::select! {
        run = follow(home, coordinator, id, output.format()) => output.conclude(&run?),
        () = interrupts.next() => Err(Failure::new(
            Exit::Detached,
            format!("run {id} goes on. Follow it with `ssdrig watch {id}`, or stop it with `ssdrig cancel {id}`"),
        )),
    }
}

/// Shows a run's progress until it ends, riding out a coordinator that is away.
async fn follow(
    home: &Path,
    coordinator: &Whereabouts,
    id: RunId,
    format: Format,
) -> Result<Run, Failure> {
    let mut progress = Progress::new();
    loop {
        let mut hear = |news: News| match news {
            News::Entry(run, entry) => progress.show(run, entry),
            News::Updated(run) => progress.failures(run),
            News::Waiting(reason) => progress.waiting(reason),
        };
        let read = async {
            let client = Client::open(home, coordinator, Purpose::Command).await?;
            if let Some(spool) = client.spool_of(id) {
                drop(client);
                return tail(spool, &mut hear).await.map(|()| (true, None));
            }
            let run = client.follow(id, &mut hear).await?;
            match run.outcome() {
                Some(_) if format.draws_timelines() => {
                    Ok((false, Some(client.read(id, format, &mut |_| {}).await?)))
                }
                Some(_) => Ok((false, Some(run))),
                None => Ok((false, None)),
            }
        };
        let is_local = match read.await {
            Ok((_, Some(run))) => return Ok(run),
            Ok((is_local, None)) => is_local,
            Err(failure) if failure.is_transient => false,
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
    let client = Client::of(&lab).await?;
    if client.spool_of(id).is_some() {
        return Err(Failure::usage(format!(
            "run {id} belongs to an `ssdrig run`; press Ctrl-C there"
        )));
    }
    let request = v1::CancelRunRequest { run: id.0 };
    let already_ended =
        client.connection.runs().cancel_run(request).await?.into_inner().already_ended;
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
