//! `RunService`: submitting, cancelling, reading and importing runs.

use std::time::SystemTime;

use prost::Message;
use ssdrig_model::event::Entry;
use ssdrig_model::ids::{RunId, RunKey};
use ssdrig_model::plan::{Plan, PlanError, PlanSource, Target};
use ssdrig_model::run::{Header, MAX_ROWS, Run};
use ssdrig_proto::transport::PAGE_BYTES;
use ssdrig_proto::v1::run_service_server::RunService;
use ssdrig_proto::v1::{
    self, CancelRunRequest, CancelRunResponse, HasTraceRequest, HasTraceResponse, ImportRunRequest,
    ImportRunResponse, ListRunsRequest, ListRunsResponse, PutTraceRequest, PutTraceResponse,
    ReadRunRequest, ReadRunResponse, RunHeader, SelectorTerm, SubmitRunRequest, SubmitRunResponse,
};
use ssdrig_proto::{Malformed, convert_all, trace_hash};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Response, Status, Streaming};
use tracing::Instrument;

use super::{Reply, Services, Streamed};
use crate::owner::{Changes, Core};
use crate::store::{Cursor, Store, StoreError};

const MAX_LISTED: u32 = 1000;

/// The most events in an imported run: four months of one drive's samples.
const MAX_IMPORTED: usize = 10_000_000;

#[tonic::async_trait]
impl RunService for Services {
    type ReadRunStream = Streamed<ReadRunResponse>;

    async fn submit_run(&self, request: Request<SubmitRunRequest>) -> Reply<SubmitRunResponse> {
        let span = tracing::info_span!("submit", run = tracing::field::Empty);
        let parent = request.metadata().get("traceparent").and_then(|it| it.to_str().ok());
        ssdrig_telemetry::adopt_parent(&span, parent);
        let trace_parent = ssdrig_telemetry::trace_parent(&span).or(parent.map(str::to_owned));

        let SubmitRunRequest { plan, select, seed } = request.into_inner();
        let source = PlanSource::try_from(plan.ok_or(Malformed("plan"))?)?;
        let mut plan = source.compile().map_err(bad_plan)?;
        self.check_traces(&plan)?;
        if !select.is_empty() {
            plan.target.select = SelectorTerm::selector(&select)?;
        }
        let submit = move |core: &mut Core| submit(core, source, plan.target, seed, trace_parent);
        let submitted = self.owner.ask(submit).instrument(span.clone()).await??;
        span.record("run", submitted.run).in_scope(|| tracing::info!("a run was queued"));
        Ok(Response::new(submitted))
    }

    async fn cancel_run(&self, request: Request<CancelRunRequest>) -> Reply<CancelRunResponse> {
        let id = RunId(request.into_inner().run);
        self.header(id).await?;
        let was_open = self.owner.ask(move |core| core.fleet.cancel(id, SystemTime::now())).await?;
        Ok(Response::new(CancelRunResponse { already_ended: !was_open }))
    }

    async fn read_run(&self, request: Request<ReadRunRequest>) -> Reply<Self::ReadRunStream> {
        let request = request.into_inner();
        let id = RunId(request.run);
        let header = self.header(id).await?;
        let changes = self.owner.ask(move |core| core.watch(id)).await?;
        // Each reader pulls from the store at its own pace, so a slow one holds nobody up.
        let (services, (sender, messages)) = (self.clone(), mpsc::channel(1));
        tokio::spawn(async move {
            if let Err(status) = services.stream(request, header, changes, &sender).await {
                let _ = sender.send(Err(status)).await;
            }
        });
        Ok(Response::new(Box::pin(ReceiverStream::new(messages))))
    }

    async fn list_runs(&self, request: Request<ListRunsRequest>) -> Reply<ListRunsResponse> {
        let ListRunsRequest { before, limit } = request.into_inner();
        let limit = if limit == 0 { MAX_LISTED } else { limit.min(MAX_LISTED) };
        let before = RunId(before.unwrap_or(u64::MAX));
        let runs = self.read(move |store| store.summaries(before, limit as usize)).await?;
        Ok(Response::new(ListRunsResponse { runs: runs.iter().map(Into::into).collect() }))
    }

    async fn has_trace(&self, request: Request<HasTraceRequest>) -> Reply<HasTraceResponse> {
        Ok(Response::new(HasTraceResponse {
            has: self.has_intact_trace(trace_hash(&request.into_inner().hash)?).await?,
        }))
    }

    async fn put_trace(
        &self,
        request: Request<Streaming<PutTraceRequest>>,
    ) -> Reply<PutTraceResponse> {
        Ok(Response::new(PutTraceResponse {
            hash: self.receive_trace(request.into_inner()).await?.0.into(),
        }))
    }

    async fn import_run(
        &self,
        request: Request<Streaming<ImportRunRequest>>,
    ) -> Reply<ImportRunResponse> {
        let mut messages = request.into_inner();
        let (mut header, mut entries) = (None, Vec::<Entry>::new());
        while let Some(message) = messages.message().await? {
            header = header.or(message.header);
            entries.extend(convert_all(message.entries)?);
            if entries.len() > MAX_IMPORTED {
                return Err(Status::invalid_argument(format!(
                    "a run has at most {MAX_IMPORTED} events"
                )));
            }
        }
        let header = Header::try_from(header.ok_or(Malformed("header"))?)?;
        let run = Run::replay(header.clone(), entries.iter().cloned());
        if run.outcome().is_none() || !entries.iter().all(|entry| run.admits(entry)) {
            return Err(Status::invalid_argument(
                "only a whole run that has ended can be imported",
            ));
        }
        let id = self.owner.ask(|core| core.store.import(header, entries)).await??;
        Ok(Response::new(ImportRunResponse { run: id.0 }))
    }
}

fn bad_plan(error: PlanError) -> Status {
    Status::invalid_argument(error.to_string())
}

fn submit(
    core: &mut Core,
    source: PlanSource,
    target: Target,
    seed: Option<u64>,
    trace_parent: Option<String>,
) -> Result<SubmitRunResponse, Status> {
    let selection = core.fleet.select(&target).map_err(Status::invalid_argument)?;
    let (bays, matched) = (selection.bays, selection.matched.len() as u32);
    let plan = Plan { target, ..source.compile_for(bays).map_err(bad_plan)? };
    if bays as usize * plan.steps.len() > MAX_ROWS {
        return Err(Status::invalid_argument(format!(
            "a run has at most {MAX_ROWS} rows; use fewer drives"
        )));
    }
    let mut key = RunKey([0; 16]);
    getrandom::fill(&mut key.0).map_err(|error| Status::internal(error.to_string()))?;
    let id = core.store.next_id()?;
    let header = Header::new(id, key, SystemTime::now(), source, &plan, bays);
    core.fleet
        .submit(Header { seed: seed.unwrap_or(header.seed), trace_parent, ..header }, selection);
    Ok(SubmitRunResponse { run: id.0, bays, matched })
}

impl Services {
    async fn header(&self, id: RunId) -> Result<RunHeader, Status> {
        let header = self.read(move |store| store.header(id)).await?;
        header.ok_or_else(|| {
            Status::not_found(format!("there is no run {id}; `ssdrig runs` lists them"))
        })
    }

    async fn stream(
        &self,
        request: ReadRunRequest,
        header: RunHeader,
        mut changes: Option<Changes>,
        sender: &mpsc::Sender<Result<ReadRunResponse, Status>>,
    ) -> Result<(), Status> {
        let id = RunId(request.run);
        let mut cursor = self.read(move |store| store.cursor(id, request.samples)).await?;
        let mut header = Some(header);
        loop {
            let waiting = changes.as_mut().and_then(|changes| changes.borrow_and_update().clone());
            let (entries, is_all);
            (entries, cursor, is_all) = self.read(move |store| read_on(store, id, cursor)).await?;
            let message = ReadRunResponse { header: header.take(), entries, waiting };
            if sender.send(Ok(message)).await.is_err() {
                return Ok(());
            }
            match &mut changes {
                _ if !is_all => {}
                Some(open) if request.follow => tokio::select! {
                    // The run has ended when this closes, and one more read gets the last of it.
                    changed = open.changed() => changes = changes.filter(|_| changed.is_ok()),
                    () = sender.closed() => return Ok(()),
                },
                _ => return Ok(()),
            }
        }
    }
}

/// A message's worth of entries from `cursor` on, the cursor after them, and whether that was all.
fn read_on(
    store: &Store,
    id: RunId,
    mut cursor: Cursor,
) -> Result<(Vec<v1::Entry>, Cursor, bool), StoreError> {
    let (mut entries, mut bytes) = (Vec::new(), 0);
    while bytes < PAGE_BYTES {
        let Some(page) = store.next_page(id, &mut cursor)? else {
            return Ok((entries, cursor, true));
        };
        bytes += page.iter().map(Message::encoded_len).sum::<usize>();
        entries.extend(page);
    }
    Ok((entries, cursor, false))
}
