//! `submit`, `rerun` and `cancel` add runs to the lab's queue, and stop them.

use std::time::{Duration, Instant};

use serde_json::json;
use ssdrig_import::trace::TraceLibrary;
use ssdrig_model::ids::RunId;
use ssdrig_model::plan::PlanSource;
use ssdrig_model::selector::Selector;
use ssdrig_model::text::counted;
use ssdrig_proto::discovery::CoordinatorEndpoint;
use ssdrig_proto::transport::Connection;
use ssdrig_proto::{duration_to_ns, v1};

use super::watch::follow_and_print;
use crate::args::{LabArgs, RerunArgs, RunIdArgs, SubmitArgs};
use crate::client::{
    Client, Whose, connect, no_coordinator, resolve_run, try_connect, warn_of_lost_annotations,
};
use crate::exit::{Exit, Failure};
use crate::output::Output;
use crate::signals::Interrupts;
use crate::{inputs, stderr, traces};

/// How long `submit` keeps trying after it first loses the coordinator.
const RESUBMIT_TIMEOUT: Duration = Duration::from_secs(30);

const RESUBMIT_INTERVAL: Duration = Duration::from_millis(500);

pub async fn submit(mut args: SubmitArgs, output: Output) -> Result<Exit, Failure> {
    if let Some(count) = &args.count {
        args.plan.sets.push(format!("target.count={count}"));
    }
    let annotations = args.annotations.check()?;
    let seed = args.plan.seed;
    let (source, plan) = inputs::plan(args.plan)?;
    let home = inputs::home()?;
    let selector = Selector::parse_all(&args.on)?;
    let coordinator = inputs::coordinator(&home, &args.lab)?;
    let connection = try_connect(&coordinator).await?.ok_or_else(no_coordinator)?;

    let span = tracing::info_span!("run", plan = plan.name);
    let key = match args.key {
        Some(key) => key,
        None => format!("{:016x}", getrandom::u64().map_err(Failure::rig)?),
    };
    let submission = Submission {
        message: v1::SubmitRunRequest {
            plan: Some((&source).into()),
            select: v1::SelectorTerm::from_selector(&selector),
            seed,
            priority: args.priority,
            key: Some(key),
            finish_within_ns: args.finish_within.map(duration_to_ns),
            annotations: Some((&annotations).into()),
        },
        trace_parent: ssdrig_telemetry::trace_parent(&span),
        source,
        library: TraceLibrary::in_home(&home),
    };
    let v1::SubmitRunResponse {
        run,
        bays,
        matched,
        read_only_left_out,
        repeated,
        keeps_annotations,
    } = submission.send_with_retries(connection, &coordinator).await?;

    if !annotations.is_empty() && !keeps_annotations {
        warn_of_lost_annotations(run);
    }
    if !annotations.is_empty() && repeated {
        stderr::line(format_args!(
            "Run {run} keeps the tags and the note that it had. `ssdrig tag` changes them."
        ));
    }
    if read_only_left_out > 0 {
        stderr::line(format_args!(
            "The plan does more than read, so it leaves out {}.",
            counted(read_only_left_out as usize, "matching read-only drive")
        ));
    }
    if matched > bays && args.count.is_none() {
        stderr::line(format_args!(
            "{matched} drives match, and {bays} will run. To run on all of them, add --count all."
        ));
    }
    let confirmation = if repeated {
        format!("Run {run} was already submitted with that key.")
    } else {
        format!("Run {run} is queued.")
    };
    confirm_queued_run(RunId(run), &confirmation, args.wait, &args.lab, output).await
}

/// Everything that `submit` sends to the coordinator.
struct Submission {
    message: v1::SubmitRunRequest,
    /// The OpenTelemetry span under which the coordinator and the agents record the run.
    trace_parent: Option<String>,
    /// The plan, which names the I/O traces to upload from `library`.
    source: PlanSource,
    library: TraceLibrary,
}

impl Submission {
    /// Sends the submission, and reconnects to `coordinator` if the connection breaks.
    ///
    /// After a break, there is no telling whether the run was queued. Sending it again is safe,
    /// because the coordinator creates only one run for the message's idempotency key.
    async fn send_with_retries(
        &self,
        connection: Connection,
        coordinator: &CoordinatorEndpoint,
    ) -> Result<v1::SubmitRunResponse, Failure> {
        let mut result = self.send(connection).await;
        let deadline = Instant::now() + RESUBMIT_TIMEOUT;
        while let Err(failure) = &result
            && failure.is_transient
            && Instant::now() < deadline
        {
            tokio::time::sleep(RESUBMIT_INTERVAL).await;
            result = match try_connect(coordinator).await {
                Ok(Some(connection)) => self.send(connection).await,
                Ok(None) | Err(_) => Err(Failure::transient(
                    "the coordinator went away; `ssdrig runs` will show whether it had queued the \
                     run",
                )),
            };
        }
        result
    }

    async fn send(&self, connection: Connection) -> Result<v1::SubmitRunResponse, Failure> {
        traces::upload_all(&self.source, &self.library, &connection).await?;
        let mut request = tonic::Request::new(self.message.clone());
        if let Some(trace_parent) = &self.trace_parent
            && let Ok(value) = trace_parent.parse()
        {
            request.metadata_mut().insert("traceparent", value);
        }
        Ok(connection.runs().submit_run(request).await?.into_inner())
    }
}

pub async fn rerun(args: RerunArgs, output: Output) -> Result<Exit, Failure> {
    let RunIdArgs { run, lab } = args.original;
    let original_id = resolve_run(run, Whose::Own, &lab).await?;
    let request = v1::RerunRunRequest { run: original_id.0 };
    let response = connect(&lab).await?.runs().rerun_run(request).await?.into_inner();

    let id = RunId(response.run);
    let confirmation = format!("Run {id} is queued, to repeat run {original_id}.");
    confirm_queued_run(id, &confirmation, args.wait, &lab, output).await
}

/// Tells the user that a run is queued. With `wait`, this also follows the run to its end.
pub(super) async fn confirm_queued_run(
    id: RunId,
    confirmation: &str,
    wait: bool,
    lab: &LabArgs,
    output: Output,
) -> Result<Exit, Failure> {
    if !wait {
        let text = format!("{confirmation} Follow it with: ssdrig watch {id}\n");
        return output.print(text, json!({"run": id.to_string()}));
    }

    // The user may press Ctrl-C as soon as the confirmation shows, so signals are caught first.
    let interrupts = Interrupts::catch();
    let home = inputs::home()?;
    stderr::line(confirmation);
    let coordinator = inputs::coordinator(&home, lab)?;
    follow_and_print(&home, &coordinator, id, interrupts, output).await
}

pub async fn cancel(args: RunIdArgs, output: Output) -> Result<Exit, Failure> {
    let client = Client::for_lab(&args.lab).await?;
    let id = client.resolve(args.run, Whose::Own).await?;
    if client.spooled_run(id).is_some() {
        return Err(Failure::usage(format!(
            "run {id} is a local run; to stop it, press Ctrl-C where its `ssdrig run` is running"
        )));
    }
    let request = v1::CancelRunRequest { run: id.0 };
    let response = client.connection.runs().cancel_run(request).await?.into_inner();

    let text = if response.already_ended {
        format!("Run {id} had already ended.\n")
    } else {
        format!(
            "Run {id} was told to stop. It ends as cancelled once each of its agents has \
             answered.\n"
        )
    };
    output.print(text, json!({"run": id.to_string(), "already_ended": response.already_ended}))
}
