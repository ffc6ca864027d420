//! Putting a run in the queue, for a user or for a campaign.

use std::time::SystemTime;

use ssdrig_model::ids::{RunId, RunKey};
use ssdrig_model::plan::{Plan, PlanError, PlanSource, Target};
use ssdrig_model::run::{Header, MAX_ROWS, Terms};
use tonic::Status;

use crate::fleet::Selection;
use crate::owner::Core;

const MAX_OPEN_RUNS: usize = 20_000;
pub(crate) const MAX_PRIORITY: i32 = 100;

#[derive(Debug)]
pub(crate) struct Submission {
    pub source: PlanSource,
    pub target: Target,
    pub selection: Selection,
    pub terms: Terms,
    /// Each is random if it is absent.
    pub key: Option<RunKey>,
    pub seed: Option<u64>,
    pub trace_parent: Option<String>,
}

pub(crate) fn bad_plan(error: PlanError) -> Status {
    Status::invalid_argument(error.to_string())
}

pub(crate) fn random<const N: usize>() -> std::io::Result<[u8; N]> {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).map(|()| bytes).map_err(std::io::Error::other)
}

impl Core {
    /// Checks a submission, and gives it its number. [`queue`](Self::queue) then cannot fail.
    pub fn admit(&mut self, submission: Submission) -> Result<(Header, Selection), Status> {
        let Submission { source, target, selection, terms, key, seed, trace_parent } = submission;
        self.store
            .room()?
            .shortage()
            .map_or(Ok(()), |shortage| Err(Status::resource_exhausted(shortage)))?;
        if self.fleet.open_runs().len() >= MAX_OPEN_RUNS {
            return Err(Status::resource_exhausted(format!(
                "the queue is full, with {MAX_OPEN_RUNS} runs; wait, or cancel some"
            )));
        }
        let plan = Plan { target, ..source.compile_for(selection.bays).map_err(bad_plan)? };
        if selection.bays as usize * plan.steps.len() > MAX_ROWS {
            return Err(Status::invalid_argument(format!(
                "a run has at most {MAX_ROWS} rows; use fewer drives"
            )));
        }
        let references = self.store.references(&plan.outline())?;
        let key = key.map_or_else(|| random().map(RunKey), Ok)?;
        let header = Header::new(
            self.store.next_id()?,
            key,
            SystemTime::now(),
            source,
            &plan,
            selection.bays,
        );
        let span = tracing::info_span!(
            "submit",
            run = header.id.0,
            plan = plan.name,
            submitter = terms.submitter
        );
        let trace_parent =
            Some(ssdrig_telemetry::continue_trace(&span, trace_parent.as_deref(), key.0));
        let who = terms.submitter.as_deref().unwrap_or_default();
        self.audit(
            who,
            format!("submitted run {}: {} on {}", header.id, plan.name, plan.target.select),
        )?;
        Ok((
            Header { seed: seed.unwrap_or(header.seed), trace_parent, terms, references, ..header },
            selection,
        ))
    }

    pub fn queue(&mut self, (header, selection): (Header, Selection)) -> RunId {
        let id = header.id;
        tracing::info!(run = id.0, trace_id = header.trace_id(), "a run was queued");
        self.fleet.submit(header, selection, SystemTime::now());
        id
    }
}
