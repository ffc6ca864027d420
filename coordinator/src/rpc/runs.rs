//! `RunService`: submitting, cancelling, reading and importing runs, and pinning baselines.

use std::time::Duration;

use futures_util::TryStreamExt;
use ssdrig_model::ids::RunId;
use ssdrig_proto::v1::run_service_server::RunService;
use ssdrig_proto::v1::{
    CancelRunRequest, CancelRunResponse, HasTraceRequest, HasTraceResponse, ImportRunRequest,
    ImportRunResponse, ListBaselinesRequest, ListBaselinesResponse, ListReferencesRequest,
    ListReferencesResponse, ListRunsRequest, ListRunsResponse, PinBaselineRequest,
    PinBaselineResponse, PutTraceRequest, PutTraceResponse, ReadRunRequest, ReadRunResponse,
    RerunRunRequest, RerunRunResponse, SelectorTerm, SubmitRunRequest, SubmitRunResponse,
};
use ssdrig_proto::{Malformed, trace_hash};
use tonic::{Request, Status, Streaming};

use super::{Reply, Services, Streamed, add_entries, answer, open, page, stream_to};
use crate::service::{self, Caller, IncomingTrace, Reading, Wanted, blocking};

#[tonic::async_trait]
impl RunService for Services {
    type ReadRunStream = Streamed<ReadRunResponse>;

    async fn submit_run(&self, request: Request<SubmitRunRequest>) -> Reply<SubmitRunResponse> {
        let trace_parent = request.metadata().get("traceparent").and_then(|it| it.to_str().ok());
        let trace_parent = trace_parent.map(str::to_owned);
        let (submitter, SubmitRunRequest { plan, select, seed, priority, key, finish_within_ns }) =
            open(request, Caller::submitter)?;
        let request = service::Request {
            source: plan.ok_or(Malformed("plan"))?.try_into()?,
            select: SelectorTerm::selector(&select)?,
            seed,
            priority,
            key,
            finish_within: finish_within_ns.map(Duration::from_nanos),
            trace_parent,
        };
        answer(move || submitter.submit(request)).await
    }

    async fn rerun_run(&self, request: Request<RerunRunRequest>) -> Reply<RerunRunResponse> {
        let (submitter, RerunRunRequest { run }) = open(request, Caller::submitter)?;
        answer(move || Ok(RerunRunResponse { run: submitter.rerun(RunId(run))?.0 })).await
    }

    async fn cancel_run(&self, request: Request<CancelRunRequest>) -> Reply<CancelRunResponse> {
        let (submitter, CancelRunRequest { run }) = open(request, Caller::submitter)?;
        answer(move || Ok(CancelRunResponse { already_ended: !submitter.cancel(RunId(run))? }))
            .await
    }

    async fn read_run(&self, request: Request<ReadRunRequest>) -> Reply<Self::ReadRunStream> {
        let (viewer, ReadRunRequest { run, follow, samples, timelines, accepts_damage }) =
            open(request, Caller::viewer)?;
        let (reader, wanted) =
            (viewer.clone(), Wanted { timelines, samples, follow, accepts_damage });
        let reading = blocking(move || reader.read_run(RunId(run), wanted)).await?;
        stream_to(
            &viewer,
            futures_util::stream::try_unfold(reading, Reading::next).map_err(Status::from),
        )
    }

    async fn list_runs(&self, request: Request<ListRunsRequest>) -> Reply<ListRunsResponse> {
        let (viewer, ListRunsRequest { before, limit, count }) = open(request, Caller::viewer)?;
        let (before, limit) = page(before, limit);
        answer(move || {
            let runs = viewer.runs(RunId(before), limit)?.iter().map(Into::into).collect();
            let total = if count {
                Some(viewer.count_runs(RunId(before), usize::MAX)? as u64)
            } else {
                None
            };
            Ok(ListRunsResponse { runs, total })
        })
        .await
    }

    async fn pin_baseline(
        &self,
        request: Request<PinBaselineRequest>,
    ) -> Reply<PinBaselineResponse> {
        let (operator, PinBaselineRequest { name, run }) = open(request, Caller::operator)?;
        answer(move || operator.pin(&name, run.map(RunId)).map(|()| PinBaselineResponse {})).await
    }

    async fn list_baselines(
        &self,
        request: Request<ListBaselinesRequest>,
    ) -> Reply<ListBaselinesResponse> {
        let (viewer, _) = open(request, Caller::viewer)?;
        answer(move || Ok(ListBaselinesResponse { baselines: viewer.baselines()? })).await
    }

    async fn list_references(
        &self,
        request: Request<ListReferencesRequest>,
    ) -> Reply<ListReferencesResponse> {
        let (viewer, ListReferencesRequest { outline }) = open(request, Caller::viewer)?;
        let outline = outline.ok_or(Malformed("outline"))?.try_into()?;
        answer(move || {
            let references = viewer.references(&outline)?.iter().map(Into::into).collect();
            Ok(ListReferencesResponse { references })
        })
        .await
    }

    async fn has_trace(&self, request: Request<HasTraceRequest>) -> Reply<HasTraceResponse> {
        let (submitter, HasTraceRequest { hash }) = open(request, Caller::submitter)?;
        answer(move || Ok(HasTraceResponse { has: submitter.has_trace(trace_hash(&hash)?)? })).await
    }

    async fn put_trace(
        &self,
        request: Request<Streaming<PutTraceRequest>>,
    ) -> Reply<PutTraceResponse> {
        let (submitter, mut chunks) = open(request, Caller::submitter)?;
        let mut incoming = submitter.receive_trace()?;
        let receive = async move {
            while let Some(PutTraceRequest { chunk }) = chunks.message().await? {
                incoming = blocking(move || incoming.add(&chunk).map(|()| incoming)).await?;
            }
            Ok::<IncomingTrace, Status>(incoming)
        };
        let incoming = submitter.while_trusted(receive).await?;
        answer(move || Ok(PutTraceResponse { hash: incoming.finish()?.0.into() })).await
    }

    async fn import_run(
        &self,
        request: Request<Streaming<ImportRunRequest>>,
    ) -> Reply<ImportRunResponse> {
        let (submitter, mut messages) = open(request, Caller::submitter)?;
        let importer = submitter.clone();
        let receive = async move {
            let first = messages.message().await?.unwrap_or_default();
            let header = first.header.ok_or(Malformed("header"))?.try_into()?;
            let import = blocking(move || importer.begin_import(header)).await?;
            let mut import = add_entries(import, first.entries).await?;
            while let Some(message) = messages.message().await? {
                import = add_entries(import, message.entries).await?;
            }
            Ok::<_, Status>(import)
        };
        let import = submitter.while_trusted(receive).await?;
        answer(move || Ok(ImportRunResponse { run: submitter.finish_import(import)?.0 })).await
    }
}
