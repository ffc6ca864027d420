//! Putting runs in the queue and taking them out, and storing what submitters bring: traces and local runs.

use std::io;
use std::time::{Duration, SystemTime};

use sha2::{Digest, Sha256};
use ssdrig_import::trace::Incoming;
use ssdrig_model::ids::{RunId, RunKey, TraceHash};
use ssdrig_model::plan::{PlanSource, Target};
use ssdrig_model::run::{Header, Terms};
use ssdrig_model::selector::Selector;
use ssdrig_proto::v1::{Role, SubmitRunResponse};

use super::{Lab, Result, Submitter};
use crate::Error;
use crate::fleet::{MAX_PRIORITY, Selection, Submission};
use crate::owner::{Command, Submitted};
use crate::store::{Import, Store};

/// Room for the most requests that a trace may have.
const MAX_PACKED_BYTES: u64 = 64 << 30;

/// What a submitter asks for.
#[derive(Debug)]
pub(crate) struct Request {
    pub source: PlanSource,
    /// It replaces the plan's, unless it is empty.
    pub select: Selector,
    pub seed: Option<u64>,
    pub priority: i32,
    /// Requests of one submitter with the same key make one run.
    pub key: Option<String>,
    pub finish_within: Option<Duration>,
    pub trace_parent: Option<String>,
}

impl Lab {
    /// Gives the target of a plan that is sound, and whose traces are here.
    pub(super) fn check_plan(&self, source: &PlanSource) -> Result<Target> {
        let plan = ssdrig_plan_compiler::compile(source)?;
        // A path in a plan means nothing here, so each trace must have been put first.
        for trace in plan.traces() {
            if !trace.is_synthetic()
                && !trace.hash.is_some_and(|hash| self.store.library().has(hash))
            {
                return Err(Error::Invalid(format!(
                    "the trace {} is missing at the coordinator; submit the plan's file again. \
                     A program must send the trace with PutTrace, and give its hash with the plan",
                    trace.name
                )));
            }
        }
        Ok(plan.target)
    }

    fn queue(&self, submission: Submission) -> Result<Submitted> {
        self.owner()?.ask(|reply| Command::Submit { submission: Box::new(submission), reply })
    }
}

impl Submitter {
    pub fn submit(&self, request: Request) -> Result<SubmitRunResponse> {
        let Request { source, select, seed, priority, key, finish_within, trace_parent } = request;
        if !(-MAX_PRIORITY..=MAX_PRIORITY).contains(&priority) {
            return Err(Error::Invalid(format!(
                "a priority is from -{MAX_PRIORITY} to {MAX_PRIORITY}"
            )));
        }
        let mut target = self.lab.check_plan(&source)?;
        if !select.is_empty() {
            target.select = select;
        }
        let key = key.map(|key| self.run_key(&key)).transpose()?;
        let repeated = |id: RunId| {
            let earlier = self.lab.store.header(id)?.ok_or_else(|| self.lab.store.no_run(id))?;
            let earlier = Header::try_from(earlier)?;
            if (&earlier.source, &earlier.target) != (&source, &target)
                || seed.is_some_and(|it| it != earlier.seed)
            {
                return Err(Error::Invalid(format!(
                    "that key has made run {id}, which asked for something else"
                )));
            }
            Ok(SubmitRunResponse {
                run: id.0,
                bays: earlier.bays,
                matched: earlier.bays,
                repeated: true,
            })
        };
        // The lab may no longer have the drives that the earlier one had.
        if let Some(id) = key.map(|key| self.lab.store.id_of(key)).transpose()?.flatten() {
            return repeated(id);
        }

        let selection = self.lab.fleet()?.select(&target).map_err(Error::Invalid)?;
        let Selection { bays, matched, .. } = selection;
        let deadline = finish_within.map(|limit| SystemTime::now() + limit);
        let terms = Terms { submitter: Some(self.name.clone()), priority, deadline };
        let mut submission =
            Submission::prepare(&self.lab.store, source.clone(), target.clone(), selection, terms)?;
        let header = &mut submission.header;
        (header.key, header.seed) = (key.unwrap_or(header.key), seed.unwrap_or(header.seed));
        header.trace_parent = trace_parent;
        match self.lab.queue(submission)? {
            Submitted::Queued(id) => {
                Ok(SubmitRunResponse { run: id.0, bays, matched, repeated: false })
            }
            Submitted::Repeated(id) => repeated(id),
        }
    }

    fn run_key(&self, key: &str) -> Result<RunKey> {
        let salt = &self.lab.live()?.salt;
        let digest = Sha256::digest([salt, self.name.as_bytes(), &[0], key.as_bytes()].concat());
        Ok(RunKey(*digest.first_chunk().expect("a digest is longer than a key")))
    }

    /// Queues a run again, with its plan, its seed and its drives.
    pub fn rerun(&self, id: RunId) -> Result<RunId> {
        let run = self.lab.store.run(id)?.ok_or_else(|| self.lab.store.no_run(id))?;
        self.lab.check_plan(&run.header.source)?;
        let (fleet, mut drives) = (self.lab.fleet()?, Vec::new());
        for drive in run.drives() {
            let gone = || {
                format!("the lab does not have the drive that run {id} had as {}", drive.address())
            };
            drives.push(fleet.find(drive).cloned().ok_or_else(gone).map_err(Error::Invalid)?);
        }
        let Header { source, target, seed, terms, bays, .. } = run.header;
        let selection = if drives.len() == bays as usize {
            Selection::of(drives, &target)
        } else {
            fleet.select(&target)
        };
        drop(fleet);
        let terms = Terms { submitter: Some(self.name.clone()), deadline: None, ..terms };
        let mut submission = Submission::prepare(
            &self.lab.store,
            source,
            target,
            selection.map_err(Error::Invalid)?,
            terms,
        )?;
        submission.header.seed = seed;
        let (Submitted::Queued(id) | Submitted::Repeated(id)) = self.lab.queue(submission)?;
        Ok(id)
    }

    /// Returns whether the run was open.
    pub fn cancel(&self, id: RunId) -> Result<bool> {
        let store = &self.lab.store;
        let header = store.header(id)?.ok_or_else(|| store.no_run(id))?;
        if header.submitter.as_ref() != Some(&self.name) && self.role != Role::Operator {
            return Err(Error::Forbidden(format!(
                "run {id} is not yours, so only an operator can cancel it"
            )));
        }
        if store.has_ended(id)? {
            return Ok(false);
        }
        self.lab.owner()?.ask(|reply| Command::Cancel { who: self.name.clone(), id, reply })
    }

    pub fn begin_import(&self, header: Header) -> Result<Import> {
        Ok(self.lab.store.begin_import(header)?)
    }

    pub fn finish_import(&self, import: Import) -> Result<RunId> {
        Ok(import.finish(self.lab.live.is_some().then_some(&self.name))?)
    }

    pub fn has_trace(&self, hash: TraceHash) -> Result<bool> {
        self.lab.store.library().has_intact(hash).map_err(cannot_keep)
    }

    pub fn receive_trace(&self) -> Result<IncomingTrace> {
        let store = self.lab.store.clone();
        Ok(IncomingTrace {
            incoming: store.library().receive().map_err(cannot_keep)?,
            store,
            bytes: 0,
        })
    }
}

#[derive(Debug)]
pub(crate) struct IncomingTrace {
    store: Store,
    incoming: Incoming,
    bytes: u64,
}

impl IncomingTrace {
    pub fn add(&mut self, chunk: &[u8]) -> Result<()> {
        self.store.check_room()?;
        self.bytes += chunk.len() as u64;
        if self.bytes > MAX_PACKED_BYTES {
            return Err(Error::Invalid(format!(
                "a packed trace is at most {} GiB",
                MAX_PACKED_BYTES >> 30
            )));
        }
        self.incoming.add(chunk).map_err(cannot_keep)
    }

    pub fn finish(self) -> Result<TraceHash> {
        self.incoming.finish().map_err(cannot_keep)
    }
}

fn cannot_keep(error: io::Error) -> Error {
    Error::Internal(format!("the coordinator cannot keep the trace: {error}"))
}
