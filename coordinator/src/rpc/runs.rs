//! `RunService`: submitting, cancelling, reading and importing runs, and pinning baselines.

use std::time::{Duration, SystemTime};

use sha2::{Digest, Sha256};
use ssdrig_model::event::Entry;
use ssdrig_model::ids::{RunId, RunKey};
use ssdrig_model::plan::{PlanSource, Target};
use ssdrig_model::run::{Header, Run, Terms};
use ssdrig_proto::v1::run_service_server::RunService;
use ssdrig_proto::v1::{
    CancelRunRequest, CancelRunResponse, HasTraceRequest, HasTraceResponse, ImportRunRequest,
    ImportRunResponse, ListBaselinesRequest, ListBaselinesResponse, ListRunsRequest,
    ListRunsResponse, PinBaselineRequest, PinBaselineResponse, PutTraceRequest, PutTraceResponse,
    ReadRunRequest, ReadRunResponse, RerunRunRequest, RerunRunResponse, Role, RunSummary,
    SelectorTerm, SubmitRunRequest, SubmitRunResponse,
};
use ssdrig_proto::{Malformed, convert_all, trace_hash};
use tonic::{Request, Response, Status, Streaming};

use super::{Reply, Services, Streamed, blocking, page, stream_to};
use crate::access::Caller;
use crate::fleet::Selection;
use crate::owner::Core;
use crate::store::StoreError;
use crate::submission::{MAX_PRIORITY, Submission, bad_plan};

/// The largest run that is imported: four months of one drive's samples.
const MAX_IMPORTED: usize = 10_000_000;
const MAX_IMPORTED_BYTES: usize = 1 << 30;

#[tonic::async_trait]
impl RunService for Services {
    type ReadRunStream = Streamed<ReadRunResponse>;

    async fn submit_run(&self, request: Request<SubmitRunRequest>) -> Reply<SubmitRunResponse> {
        let trace_parent = request
            .metadata()
            .get("traceparent")
            .and_then(|it| it.to_str().ok())
            .map(str::to_owned);
        let (caller, SubmitRunRequest { plan, select, seed, priority, key, finish_within_ns }) =
            Caller::of(request);
        if !(-MAX_PRIORITY..=MAX_PRIORITY).contains(&priority) {
            return Err(Status::invalid_argument(format!(
                "a priority is from -{MAX_PRIORITY} to {MAX_PRIORITY}"
            )));
        }
        let source = PlanSource::try_from(plan.ok_or(Malformed("plan"))?)?;
        let mut target = self.check_plan(source.clone()).await?;
        if !select.is_empty() {
            target.select = SelectorTerm::selector(&select)?;
        }
        let deadline = finish_within_ns.map(|ns| SystemTime::now() + Duration::from_nanos(ns));
        let terms = Terms { submitter: Some(caller.name().to_owned()), priority, deadline };
        let key = key.map(|key| self.run_key(caller.name(), &key));
        let submit = move |core: &mut Core| {
            if let Some(earlier) = key.map(|key| earlier_run(core, key)).transpose()?.flatten() {
                let is_same = (&earlier.source, &earlier.target) == (&source, &target)
                    && seed.is_none_or(|it| it == earlier.seed);
                let differs = Status::invalid_argument(format!(
                    "that key has made run {}, which asked for something else",
                    earlier.id
                ));
                return is_same
                    .then_some(SubmitRunResponse {
                        run: earlier.id.0,
                        bays: earlier.bays,
                        matched: earlier.bays,
                        repeated: true,
                    })
                    .ok_or(differs);
            }
            let selection = core.fleet.select(&target).map_err(Status::invalid_argument)?;
            let Selection { bays, matched, .. } = selection;
            let admitted = core.admit(Submission {
                source,
                target,
                selection,
                terms,
                key,
                seed,
                trace_parent,
            })?;
            Ok(SubmitRunResponse { run: core.queue(admitted).0, bays, matched, repeated: false })
        };
        self.owner.try_ask(submit).await.map(Response::new)
    }

    async fn rerun_run(&self, request: Request<RerunRunRequest>) -> Reply<RerunRunResponse> {
        let (caller, RerunRunRequest { run: id }) = Caller::of(request);
        let run = self.read(move |store| store.run(RunId(id))).await?;
        let run = run.ok_or_else(|| StoreError::no_run(RunId(id)))?;
        self.check_plan(run.header.source.clone()).await?;
        let rerun = move |core: &mut Core| {
            let find = |it| {
                core.fleet.find(it).cloned().ok_or_else(|| {
                    format!("the lab does not have the drive that run {id} had as {}", it.address())
                })
            };
            let drives: Vec<_> = run
                .drives()
                .map(find)
                .collect::<Result<_, _>>()
                .map_err(Status::invalid_argument)?;
            let Header { source, target, seed, terms, bays, .. } = run.header;
            let selection = if drives.len() == bays as usize {
                Selection::of(drives, &target)
            } else {
                core.fleet.select(&target)
            };
            let selection = selection.map_err(Status::invalid_argument)?;
            let terms =
                Terms { submitter: Some(caller.name().to_owned()), deadline: None, ..terms };
            let admitted = core.admit(Submission {
                source,
                target,
                selection,
                terms,
                key: None,
                seed: Some(seed),
                trace_parent: None,
            })?;
            Ok(RerunRunResponse { run: core.queue(admitted).0 })
        };
        self.owner.try_ask(rerun).await.map(Response::new)
    }

    async fn cancel_run(&self, request: Request<CancelRunRequest>) -> Reply<CancelRunResponse> {
        let (caller, CancelRunRequest { run }) = Caller::of(request);
        let id = RunId(run);
        if self.header(id).await?.submitter.as_deref() != Some(caller.name())
            && caller.grant.info.role() != Role::Operator
        {
            return Err(Status::permission_denied(format!(
                "run {id} is not yours, so only an operator can cancel it"
            )));
        }
        let cancel = move |core: &mut Core| {
            if core.fleet.is_open(id) {
                core.audit(caller.name(), format!("cancelled run {id}"))?;
            }
            Ok(CancelRunResponse { already_ended: !core.fleet.cancel(id, SystemTime::now()) })
        };
        self.owner.try_ask(cancel).await.map(Response::new)
    }

    async fn read_run(&self, request: Request<ReadRunRequest>) -> Reply<Self::ReadRunStream> {
        let (caller, request) = Caller::of(request);
        stream_to(caller, self.read_stream(request).await?)
    }

    async fn list_runs(&self, request: Request<ListRunsRequest>) -> Reply<ListRunsResponse> {
        let (before, limit) = page(request.get_ref().before, request.get_ref().limit);
        let summaries = self.read(move |store| store.summaries(RunId(before), limit)).await?;
        let mut runs = Vec::from_iter(summaries.iter().map(RunSummary::from));
        let mut total = None;
        if request.get_ref().count {
            let count = self.read(move |store| store.count_runs(RunId(before), usize::MAX)).await?;
            total = Some(count as u64);
        }
        let explain = move |core: &mut Core| {
            runs.iter_mut().for_each(|run| run.waiting = core.fleet.waiting(RunId(run.id)));
            ListRunsResponse { runs, total }
        };
        self.owner.ask(explain).await.map(Response::new)
    }

    async fn pin_baseline(
        &self,
        request: Request<PinBaselineRequest>,
    ) -> Reply<PinBaselineResponse> {
        let (caller, PinBaselineRequest { name, run }) = Caller::of(request);
        self.owner
            .try_ask(move |core| {
                Ok(core.store.pin_into(&mut core.batch, caller.name(), &name, run.map(RunId))?)
            })
            .await?;
        Ok(Response::new(PinBaselineResponse {}))
    }

    async fn list_baselines(
        &self,
        _: Request<ListBaselinesRequest>,
    ) -> Reply<ListBaselinesResponse> {
        Ok(Response::new(ListBaselinesResponse {
            baselines: self.read(|store| store.baselines()).await?,
        }))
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
        let (caller, chunks) = Caller::of(request);
        Ok(Response::new(PutTraceResponse {
            hash: caller.while_trusted(self.receive_trace(chunks)).await?.0.into(),
        }))
    }

    async fn import_run(
        &self,
        request: Request<Streaming<ImportRunRequest>>,
    ) -> Reply<ImportRunResponse> {
        let (caller, messages) = Caller::of(request);
        let (header, entries) = caller.clone().while_trusted(receive_run(messages)).await?;
        let import = move |core: &mut Core| {
            let id = core.store.import_into(&mut core.batch, header, entries)?;
            if !core.batch.is_empty() {
                core.audit(caller.name(), format!("stored the local run {id}"))?;
            }
            Ok(ImportRunResponse { run: id.0 })
        };
        self.owner.try_ask(import).await.map(Response::new)
    }
}

impl Services {
    /// Gives the target of a plan that is sound, and whose traces are here.
    pub(super) async fn check_plan(&self, source: PlanSource) -> Result<Target, Status> {
        let plan = blocking(move || source.compile()).await?.map_err(bad_plan)?;
        self.check_traces(&plan).map(|()| plan.target)
    }

    fn run_key(&self, submitter: &str, key: &str) -> RunKey {
        let digest =
            Sha256::digest([&self.salt, submitter.as_bytes(), &[0], key.as_bytes()].concat());
        RunKey(*digest.first_chunk().expect("a digest is longer than a key"))
    }
}

fn earlier_run(core: &Core, key: RunKey) -> Result<Option<Header>, Status> {
    let header = core.store.id_of(key)?.map(|id| core.store.header(id)).transpose()?.flatten();
    Ok(header.map(Header::try_from).transpose()?)
}

async fn receive_run(
    mut messages: Streaming<ImportRunRequest>,
) -> Result<(Header, Vec<Entry>), Status> {
    let mut header = None;
    let mut entries = Vec::<Entry>::new();
    let mut bytes = 0;
    while let Some(message) = messages.message().await? {
        bytes += prost::Message::encoded_len(&message);
        header = header.or(message.header);
        entries.extend(convert_all(message.entries)?);
        if entries.len() > MAX_IMPORTED || bytes > MAX_IMPORTED_BYTES {
            return Err(Status::invalid_argument(format!(
                "a coordinator takes a local run of at most {MAX_IMPORTED} events, in 1 GiB; \
                 stop it, and run `ssdrig runs`"
            )));
        }
    }
    let mut run = Run::new(header.ok_or(Malformed("header"))?.try_into()?);
    let is_whole = entries.iter().all(|entry| run.admits(entry));
    entries.iter().filter(|_| is_whole).for_each(|entry| run.track(entry));
    run.outcome()
        .map(|_| (run.header, entries))
        .ok_or(Status::invalid_argument("only a whole run that has ended can be imported"))
}
