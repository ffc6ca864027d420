//! A submitter's operations: queueing, cancelling and tagging runs, uploading I/O traces, and
//! storing the results of local runs (those that `ssdrig run` carried out, without the queue).

use std::io;
use std::time::{Duration, SystemTime};

use sha2::{Digest, Sha256};
use ssdrig_import::trace::PackedTraceWriter;
use ssdrig_model::annotations::{AnnotationChange, Annotations};
use ssdrig_model::drive::Drive;
use ssdrig_model::header::{Header, QueueOptions};
use ssdrig_model::ids::{RunId, RunKey, TraceHash};
use ssdrig_model::plan::{PlanSource, Target};
use ssdrig_model::run::Run;
use ssdrig_model::selector::Selector;
use ssdrig_proto::v1::{Role, SubmitRunResponse, VerifyRunRequest};

use super::access::Submitter;
use super::lab::Lab;
use crate::error::Error;
use crate::fleet::{Fleet, MAX_PRIORITY, Selection, SelectionError, Submission};
use crate::owner::{Command, Submitted};
use crate::store::{RunImport, Store};

/// The largest upload of a packed trace (an I/O trace in ssdrig's binary format). The limit leaves
/// room for a trace with the maximum number of I/Os.
const MAX_PACKED_TRACE_BYTES: u64 = 64 << 30;

/// [`Fleet::select`] or [`Fleet::select_now`].
type Select = fn(&Fleet, &Target) -> Result<Selection, SelectionError>;

/// A submitter's request for a new run.
#[derive(Debug)]
pub(crate) struct RunRequest {
    pub source: PlanSource,
    /// Patterns that pick drives, such as `host=rig1`. If there are any, they replace the plan's
    /// own.
    pub select: Selector,
    /// The run's seed. Without one, the run gets a random seed.
    pub seed: Option<u64>,
    pub priority: i32,
    /// A key that makes the request safe to repeat. All of one submitter's requests with the same
    /// key make a single run.
    pub idempotency_key: Option<String>,
    /// The run is stopped if it has not ended this long after its submission. Time in the queue
    /// counts.
    pub finish_within: Option<Duration>,
    /// The client's OpenTelemetry span, as a W3C `traceparent` header.
    pub trace_parent: Option<String>,
    pub annotations: Annotations,
}

impl Lab {
    /// Checks that a plan compiles and that the store has its traces. Returns the plan's
    /// `[target]`.
    pub(super) fn check_plan(&self, source: &PlanSource) -> Result<Target, Error> {
        let plan = ssdrig_plan_compiler::compile(source)?;
        // A trace's path in a plan is a path on the submitter's machine, so the submitter must have
        // uploaded each trace first.
        for trace in plan.traces() {
            if trace.is_synthetic() {
                continue;
            }
            let is_uploaded = trace.hash.is_some_and(|hash| self.store.library().has(hash));
            if !is_uploaded {
                return Err(Error::Invalid(format!(
                    "the trace {} is missing at the coordinator; submit the plan's file again. \
                     A program must send the trace with PutTrace, and give its hash with the plan",
                    trace.name
                )));
            }
        }
        Ok(self.store.target_of(&plan))
    }

    pub(super) fn enqueue(&self, submission: Submission) -> Result<Submitted, Error> {
        let submission = Box::new(submission);
        self.owner()?.request(|reply| Command::Submit { submission, reply })
    }
}

impl Submitter {
    /// Puts a run in the queue. If the request's idempotency key has already made a run, the
    /// response names that run instead.
    pub fn submit(&self, request: RunRequest) -> Result<SubmitRunResponse, Error> {
        let target = self.check_request(&request)?;

        // A repeated request is recognised before any drives are selected, because the lab may no
        // longer have the drives that the first request got.
        let mut run_key = None;
        if let Some(idempotency_key) = &request.idempotency_key {
            let key = self.derive_run_key(idempotency_key)?;
            if let Some(id) = self.lab.store.find_run_id(key)? {
                return self.respond_to_repeat(id, &request, &target);
            }
            run_key = Some(key);
        }

        let selection = self.lab.fleet()?.select(&target)?;
        let Selection { bays, matched, read_only_left_out, .. } = selection;
        let mut submission = self.prepare_submission(&request, target.clone(), selection)?;
        if let Some(key) = run_key {
            submission.header.key = key;
        }

        match self.lab.enqueue(submission)? {
            Submitted::Queued(id) => Ok(SubmitRunResponse {
                run: id.0,
                bays,
                matched,
                read_only_left_out,
                repeated: false,
                keeps_annotations: true,
            }),
            // Another request with the same key was queued while this one was being prepared.
            Submitted::Repeated(id) => self.respond_to_repeat(id, &request, &target),
        }
    }

    /// Checks all of `request` but its drives, and returns the `[target]` by which to select those.
    pub(super) fn check_request(&self, request: &RunRequest) -> Result<Target, Error> {
        check_priority(request.priority)?;
        request.annotations.check()?;
        let mut target = self.lab.check_plan(&request.source)?;
        if !request.select.is_empty() {
            target.select = request.select.clone();
        }
        Ok(target)
    }

    pub(super) fn prepare_submission(
        &self,
        request: &RunRequest,
        target: Target,
        selection: Selection,
    ) -> Result<Submission, Error> {
        let queue_options = QueueOptions {
            submitter: Some(self.name.clone()),
            priority: request.priority,
            deadline: request.finish_within.map(|limit| SystemTime::now() + limit),
        };
        let source = request.source.clone();
        let mut submission =
            Submission::prepare(&self.lab.store, source, target, selection, queue_options)?;
        if let Some(seed) = request.seed {
            submission.header.seed = seed;
        }
        submission.header.trace_parent = request.trace_parent.clone();
        submission.header.annotations = request.annotations.clone();
        Ok(submission)
    }

    /// Turns an idempotency key into a run's key, which is specific to this lab and this submitter.
    fn derive_run_key(&self, idempotency_key: &str) -> Result<RunKey, Error> {
        let digest = Sha256::new()
            .chain_update(&self.lab.coordinator()?.salt)
            .chain_update(&self.name)
            .chain_update([0])
            .chain_update(idempotency_key)
            .finalize();
        Ok(RunKey(*digest.first_chunk().expect("a digest is longer than a key")))
    }

    /// Makes the response to a `request` whose idempotency key has already made the run `id`. Fails
    /// if the two requests differ in their plan, their selector or their seed.
    fn respond_to_repeat(
        &self,
        id: RunId,
        request: &RunRequest,
        target: &Target,
    ) -> Result<SubmitRunResponse, Error> {
        let store = &self.lab.store;
        let earlier =
            Header::try_from(store.header(id)?.ok_or_else(|| store.missing_run_error(id))?)?;
        let is_same_request = earlier.source == request.source
            && earlier.target.select == target.select
            && request.seed.is_none_or(|seed| seed == earlier.seed);
        if !is_same_request {
            return Err(Error::Invalid(format!(
                "that key was already used for run {id}, which asked for something else; use a new \
                 key for a different plan, selector or seed"
            )));
        }
        Ok(SubmitRunResponse {
            run: id.0,
            bays: earlier.bays,
            matched: earlier.bays,
            read_only_left_out: 0,
            repeated: true,
            keeps_annotations: true,
        })
    }

    /// Queues a new run with the plan, the seed, the drives and the tags of the run `id`. Returns
    /// the new run's number. The note is not copied, because it usually tells of the earlier run.
    pub fn rerun(&self, id: RunId) -> Result<RunId, Error> {
        let run = self.run_to_repeat(id)?;
        if let Some(verified) = &run.header.verified_run {
            let drives = run.drives().map(Drive::address).collect();
            let sets = run.header.source.sets;
            return self.verify(VerifyRunRequest {
                run: verified.id.0,
                drives,
                sets,
                check_only: false,
            });
        }
        match self.lab.enqueue(self.prepare_rerun(run, Fleet::select)?)? {
            Submitted::Queued(new_id) | Submitted::Repeated(new_id) => Ok(new_id),
        }
    }

    /// Reads the run `id`, if it has a plan that can be run again.
    pub(super) fn run_to_repeat(&self, id: RunId) -> Result<Run, Error> {
        let store = &self.lab.store;
        let run = store.run(id)?.ok_or_else(|| store.missing_run_error(id))?;
        if run.is_imported() {
            return Err(Error::Invalid(format!(
                "run {id} was imported from fio, and has no plan to run again; make one from its \
                 job file with `ssdrig import fio`"
            )));
        }
        Ok(run)
    }

    /// `select` chooses the drives, if `run` never got all of its own.
    pub(super) fn prepare_rerun(&self, mut run: Run, select: Select) -> Result<Submission, Error> {
        let store = &self.lab.store;
        // The header of a local run, or of an old one, does not say whether its plan only reads.
        run.header.target.only_reads = self.lab.check_plan(&run.header.source)?.only_reads;
        let selection = select_for_rerun(&*self.lab.fleet()?, &run, select)?;

        let Header { source, target, seed, queue_options, annotations, .. } = run.header;
        let queue_options =
            QueueOptions { submitter: Some(self.name.clone()), deadline: None, ..queue_options };
        let mut submission = Submission::prepare(store, source, target, selection, queue_options)?;
        submission.header.seed = seed;
        submission.header.annotations.tags = annotations.tags;
        Ok(submission)
    }

    /// Cancels a run, and returns whether the run was still queued or running. Only an operator may
    /// cancel a run that someone else submitted.
    pub fn cancel(&self, id: RunId) -> Result<bool, Error> {
        self.check_may_change(id, "cancel")?;
        if self.lab.store.has_ended(id)? {
            return Ok(false);
        }

        let who = self.name.clone();
        self.lab.owner()?.request(|reply| Command::Cancel { who, id, reply })
    }

    /// Changes the priority of a run that has not ended. Only an operator may change a run that
    /// someone else submitted.
    pub fn set_priority(&self, id: RunId, priority: i32) -> Result<(), Error> {
        check_priority(priority)?;
        self.check_may_change(id, "change")?;
        let who = self.name.clone();
        self.lab.owner()?.request(|reply| Command::SetPriority { who, id, priority, reply })
    }

    /// Changes a run's tags and note, and returns them as they now are. Only an operator may change
    /// a run that someone else submitted.
    pub fn annotate(&self, id: RunId, change: AnnotationChange) -> Result<Annotations, Error> {
        self.check_may_change(id, "tag")?;
        if self.lab.has_coordinator() && !self.lab.store.has_ended(id)? {
            let who = self.name.clone();
            let change = change.clone();
            let command = |reply| Command::Annotate { who, id, change, reply };
            // There is no answer if the run has just ended. Its end is in the store by then.
            if let Some(annotations) = self.lab.owner()?.request(command)? {
                return Ok(annotations);
            }
        }
        Ok(self.lab.store.annotate(&self.name, id, &change)?)
    }

    /// Fails unless the run `id` is the caller's own, or the caller is an operator. `verb` names
    /// the change, for the message.
    pub(super) fn check_may_change(&self, id: RunId, verb: &str) -> Result<(), Error> {
        let store = &self.lab.store;
        let header = store.header(id)?.ok_or_else(|| store.missing_run_error(id))?;
        if self.owns(header.submitter.as_deref()) || self.role == Role::Operator {
            return Ok(());
        }
        Err(Error::Forbidden(format!("run {id} is not yours, so only an operator can {verb} it")))
    }

    /// Begins to store a local run. The caller adds the run's events to the [`RunImport`], and then
    /// passes it to [`Self::finish_import`].
    pub fn begin_import(&self, mut header: Header) -> Result<RunImport, Error> {
        header.annotations.check()?;
        // A run with no submitter belongs to the user of the coordinator's home. Nobody else may
        // store a run under another's name.
        if !self.is_home_user() {
            header.queue_options.submitter = Some(self.name.clone());
        }
        Ok(self.lab.store.begin_import(header)?)
    }

    /// Commits an imported run, and returns its number. The audit log records the import only if it
    /// came through a coordinator.
    pub fn finish_import(&self, import: RunImport) -> Result<RunId, Error> {
        let audited_name = if self.lab.has_coordinator() { Some(self.name.as_str()) } else { None };
        Ok(import.finish(audited_name)?)
    }

    /// Whether the store has an undamaged copy of a trace, so that there is no need to upload it.
    pub fn has_trace(&self, hash: TraceHash) -> Result<bool, Error> {
        self.lab.store.library().has_intact(hash).map_err(cannot_store_trace)
    }

    pub fn begin_trace_upload(&self) -> Result<TraceUpload, Error> {
        let store = self.lab.store.clone();
        let file = store.library().create_writer().map_err(cannot_store_trace)?;
        Ok(TraceUpload { store, file, received_bytes: 0 })
    }
}

fn check_priority(priority: i32) -> Result<(), Error> {
    if (-MAX_PRIORITY..=MAX_PRIORITY).contains(&priority) {
        return Ok(());
    }
    Err(Error::Invalid(format!("a priority is from -{MAX_PRIORITY} to {MAX_PRIORITY}")))
}

/// Selects the drives that `run` had. If `run` never got all of its drives, its selector chooses
/// them afresh.
fn select_for_rerun(fleet: &Fleet, run: &Run, select: Select) -> Result<Selection, Error> {
    let mut drives: Vec<Drive> = Vec::new();
    for old_drive in run.drives() {
        let Some(drive) = fleet.find_drive(old_drive) else {
            if old_drive.benched_path().is_some() {
                return Err(Error::Invalid(format!(
                    "run {0} was made by `ssdrig bench`, which a lab cannot repeat; `ssdrig report \
                     {0} --format markdown` ends with the command that does",
                    run.header.id
                )));
            }
            return Err(Error::Invalid(format!(
                "the lab does not have the drive that run {} had as {}",
                run.header.id,
                old_drive.address()
            )));
        };
        drives.push(drive.clone());
    }

    let selection = if drives.len() == run.header.bays as usize {
        Selection::pinned_to(drives, &run.header.target)
    } else {
        select(fleet, &run.header.target)
    };
    Ok(selection?)
}

/// A packed trace that a submitter is uploading. The caller passes each chunk to [`Self::add`], and
/// the trace joins the store's library of traces when the caller calls [`Self::finish`].
#[derive(Debug)]
pub(crate) struct TraceUpload {
    store: Store,
    file: PackedTraceWriter,
    received_bytes: u64,
}

impl TraceUpload {
    pub fn add(&mut self, chunk: &[u8]) -> Result<(), Error> {
        self.store.check_free_space()?;
        self.received_bytes += chunk.len() as u64;
        if self.received_bytes > MAX_PACKED_TRACE_BYTES {
            return Err(Error::Invalid(format!(
                "a packed trace is at most {} GiB",
                MAX_PACKED_TRACE_BYTES >> 30
            )));
        }
        self.file.add(chunk).map_err(cannot_store_trace)
    }

    /// Stores the trace, and returns the hash by which a plan refers to it.
    pub fn finish(self) -> Result<TraceHash, Error> {
        self.file.finish().map_err(cannot_store_trace)
    }
}

fn cannot_store_trace(error: io::Error) -> Error {
    Error::Internal(format!("the coordinator cannot store the trace: {error}"))
}
