//! Implements `RunService`, which submits, cancels, tags, reads and imports runs, pins baselines
//! (names the runs that later results are compared with), and receives I/O traces.

use std::time::Duration;

use futures_util::TryStreamExt;
use prost::Message;
use ssdrig_model::annotations::AnnotationChange;
use ssdrig_model::ids::RunId;
use ssdrig_model::run::{RunFilter, RunSummary};
use ssdrig_proto::transport::MAX_MESSAGE_BYTES;
use ssdrig_proto::v1::run_service_server::RunService;
use ssdrig_proto::v1::{
    CancelRunRequest, CancelRunResponse, HasTraceRequest, HasTraceResponse, ImportRunRequest,
    ImportRunResponse, ListBaselinesRequest, ListBaselinesResponse, ListReferencesRequest,
    ListReferencesResponse, ListRunsRequest, ListRunsResponse, PinBaselineRequest,
    PinBaselineResponse, PutTraceRequest, PutTraceResponse, ReadRunRequest, ReadRunResponse,
    RerunRunRequest, RerunRunResponse, ResumeRunRequest, ResumeRunResponse, SelectorTerm,
    SubmitRunRequest, SubmitRunResponse, TagRunRequest, TagRunResponse, VerifyRunRequest,
    VerifyRunResponse,
};
use ssdrig_proto::{Malformed, parse_trace_hash, v1};
use tonic::{Request, Status, Streaming};

use super::call::{
    ListRange, ResponseStream, RpcResult, Services, add_to_import, authorize, respond,
    respond_with_stream,
};
use crate::service::{
    Caller, ReadOptions, RunReader, RunRequest, Submitter, TraceUpload, run_blocking,
};
use crate::store::RunImport;

#[tonic::async_trait]
impl RunService for Services {
    type ReadRunStream = ResponseStream<ReadRunResponse>;

    async fn submit_run(&self, request: Request<SubmitRunRequest>) -> RpcResult<SubmitRunResponse> {
        let trace_parent = trace_parent_header(&request);
        let (submitter, request) = authorize(request, Caller::submitter)?;
        let run_request = RunRequest {
            source: request.plan.ok_or(Malformed("plan"))?.try_into()?,
            select: SelectorTerm::parse_selector(&request.select)?,
            seed: request.seed,
            priority: request.priority,
            idempotency_key: request.key,
            finish_within: request.finish_within_ns.map(Duration::from_nanos),
            trace_parent,
            annotations: request.annotations.unwrap_or_default().into(),
        };
        respond(move || submitter.submit(run_request)).await
    }

    async fn rerun_run(&self, request: Request<RerunRunRequest>) -> RpcResult<RerunRunResponse> {
        let (submitter, request) = authorize(request, Caller::submitter)?;
        respond(move || {
            let new_id = submitter.rerun(RunId(request.run))?;
            Ok(RerunRunResponse { run: new_id.0 })
        })
        .await
    }

    async fn verify_run(&self, request: Request<VerifyRunRequest>) -> RpcResult<VerifyRunResponse> {
        let (submitter, request) = authorize(request, Caller::submitter)?;
        respond(move || Ok(VerifyRunResponse { run: submitter.verify(request)?.0 })).await
    }

    async fn resume_run(&self, request: Request<ResumeRunRequest>) -> RpcResult<ResumeRunResponse> {
        let (submitter, request) = authorize(request, Caller::submitter)?;
        respond(move || {
            submitter.resume(RunId(request.run), request.check_only)?;
            Ok(ResumeRunResponse {})
        })
        .await
    }

    async fn cancel_run(&self, request: Request<CancelRunRequest>) -> RpcResult<CancelRunResponse> {
        let (submitter, request) = authorize(request, Caller::submitter)?;
        respond(move || {
            let was_open = submitter.cancel(RunId(request.run))?;
            Ok(CancelRunResponse { already_ended: !was_open })
        })
        .await
    }

    async fn tag_run(&self, request: Request<TagRunRequest>) -> RpcResult<TagRunResponse> {
        let (submitter, request) = authorize(request, Caller::submitter)?;
        let TagRunRequest { run, set, remove, note } = request;
        respond(move || {
            let annotations =
                submitter.annotate(RunId(run), AnnotationChange { set, remove, note })?;
            Ok(TagRunResponse { annotations: Some((&annotations).into()) })
        })
        .await
    }

    async fn read_run(&self, request: Request<ReadRunRequest>) -> RpcResult<Self::ReadRunStream> {
        let (viewer, request) = authorize(request, Caller::viewer)?;
        let ReadRunRequest { run, follow, samples, timelines, accepts_damage, ledgers } = request;
        let options = ReadOptions { timelines, samples, follow, accepts_damage, ledgers };
        let reader = run_blocking({
            let viewer = viewer.clone();
            move || viewer.open_run_reader(RunId(run), options)
        })
        .await?;

        let responses = futures_util::stream::try_unfold(reader, RunReader::next_message);
        respond_with_stream(&viewer, responses.map_err(Status::from))
    }

    async fn list_runs(&self, request: Request<ListRunsRequest>) -> RpcResult<ListRunsResponse> {
        let (viewer, request) = authorize(request, Caller::viewer)?;
        let range = ListRange::new(request.before, request.limit);
        let before = RunId(range.before);
        let filter = RunFilter::try_from(request.filter.unwrap_or_default())?;
        respond(move || {
            let is_wanted =
                |run: &RunSummary| !request.own || viewer.owns(run.submitter.as_deref());
            let runs = viewer.runs(&filter, is_wanted, before, range.limit)?;
            let total = if !request.count {
                None
            } else if filter.is_empty() && !request.own {
                Some(viewer.count_runs(before, usize::MAX)? as u64)
            } else {
                Some(viewer.count_matching_runs(&filter, is_wanted, before)? as u64)
            };
            Ok(ListRunsResponse { runs: fit_in_one_message(&runs), total, filtered: true })
        })
        .await
    }

    async fn pin_baseline(
        &self,
        request: Request<PinBaselineRequest>,
    ) -> RpcResult<PinBaselineResponse> {
        let (operator, request) = authorize(request, Caller::operator)?;
        respond(move || {
            match request.run {
                Some(run) => operator.pin_baseline(&request.name, RunId(run))?,
                None => operator.unpin_baseline(&request.name)?,
            }
            Ok(PinBaselineResponse {})
        })
        .await
    }

    async fn list_baselines(
        &self,
        request: Request<ListBaselinesRequest>,
    ) -> RpcResult<ListBaselinesResponse> {
        let (viewer, _) = authorize(request, Caller::viewer)?;
        respond(move || Ok(ListBaselinesResponse { baselines: viewer.baselines()? })).await
    }

    async fn list_references(
        &self,
        request: Request<ListReferencesRequest>,
    ) -> RpcResult<ListReferencesResponse> {
        let (viewer, request) = authorize(request, Caller::viewer)?;
        let outline = request.outline.ok_or(Malformed("outline"))?.try_into()?;
        respond(move || {
            let references = viewer.baseline_figures(&outline)?.iter().map(Into::into).collect();
            Ok(ListReferencesResponse { references })
        })
        .await
    }

    async fn has_trace(&self, request: Request<HasTraceRequest>) -> RpcResult<HasTraceResponse> {
        let (submitter, request) = authorize(request, Caller::submitter)?;
        respond(move || {
            let hash = parse_trace_hash(&request.hash)?;
            Ok(HasTraceResponse { has: submitter.has_trace(hash)? })
        })
        .await
    }

    async fn put_trace(
        &self,
        request: Request<Streaming<PutTraceRequest>>,
    ) -> RpcResult<PutTraceResponse> {
        let (submitter, messages) = authorize(request, Caller::submitter)?;
        let upload = submitter.begin_trace_upload()?;
        let upload = submitter.unless_revoked(receive_trace(upload, messages)).await?;
        respond(move || {
            let hash = upload.finish()?;
            Ok(PutTraceResponse { hash: hash.0.into() })
        })
        .await
    }

    async fn import_run(
        &self,
        request: Request<Streaming<ImportRunRequest>>,
    ) -> RpcResult<ImportRunResponse> {
        let (submitter, messages) = authorize(request, Caller::submitter)?;
        let import = submitter.unless_revoked(receive_run(submitter.clone(), messages)).await?;
        respond(move || {
            let id = submitter.finish_import(import)?;
            Ok(ImportRunResponse { run: id.0, keeps_annotations: true })
        })
        .await
    }
}

/// Converts the first of `runs`, as many as fit well within a message. That is all of them, unless
/// their tags and notes are very long.
fn fit_in_one_message(runs: &[RunSummary]) -> Vec<v1::RunSummary> {
    let mut page = Vec::new();
    let mut page_bytes = 0;
    for run in runs {
        let summary = v1::RunSummary::from(run);
        page_bytes += summary.encoded_len();
        page.push(summary);
        if page_bytes >= MAX_MESSAGE_BYTES / 8 {
            break;
        }
    }
    page
}

/// Returns the W3C `traceparent` header, which names the client's OpenTelemetry span.
fn trace_parent_header<T>(request: &Request<T>) -> Option<String> {
    let header = request.metadata().get("traceparent")?;
    Some(header.to_str().ok()?.to_owned())
}

/// Adds every chunk that the client sends to `upload`, and hands `upload` back.
async fn receive_trace(
    mut upload: TraceUpload,
    mut messages: Streaming<PutTraceRequest>,
) -> Result<TraceUpload, Status> {
    while let Some(PutTraceRequest { chunk }) = messages.message().await? {
        upload = run_blocking(move || {
            upload.add(&chunk)?;
            Ok(upload)
        })
        .await?;
    }
    Ok(upload)
}

/// Collects all the events of a local run (one that `ssdrig run` carried out, without the queue).
/// The first message has the run's header.
async fn receive_run(
    submitter: Submitter,
    mut messages: Streaming<ImportRunRequest>,
) -> Result<RunImport, Status> {
    let first = messages.message().await?.unwrap_or_default();
    let header = first.header.ok_or(Malformed("header"))?.try_into()?;
    let mut import = run_blocking(move || submitter.begin_import(header)).await?;

    import = add_to_import(import, first.entries).await?;
    while let Some(message) = messages.message().await? {
        import = add_to_import(import, message.entries).await?;
    }
    Ok(import)
}
